import io.debezium.engine.DebeziumEngine;
import io.debezium.engine.format.Json;
import java.util.Properties;

/** Runs Debezium with the NAME=VALUE arguments, and prints the key and the value of each record on a line. */
public class Records {
    public static void main(String[] arguments) {
        var properties = new Properties();
        for (var argument : arguments) {
            var pair = argument.split("=", 2);
            properties.setProperty(pair[0], pair[1]);
        }
        DebeziumEngine.create(Json.class).using(properties).notifying(record -> {
            System.out.println("record " + record.key() + " " + record.value());
        }).using((success, message, error) -> {
            System.err.println(message);
            Runtime.getRuntime().halt(1);
        }).build().run();
    }
}
