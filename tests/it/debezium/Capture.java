import io.debezium.engine.DebeziumEngine;
import io.debezium.engine.format.Json;
import java.io.PrintStream;
import java.util.Properties;

/** Runs Debezium with the NAME=VALUE arguments, and writes its records to a file up to a message with the prefix "end". */
public class Capture {
    public static void main(String[] arguments) throws Exception {
        var out = new PrintStream(arguments[0], "UTF-8");
        var properties = new Properties();
        for (int i = 1; i < arguments.length; i++) {
            var pair = arguments[i].split("=", 2);
            properties.setProperty(pair[0], pair[1]);
        }
        DebeziumEngine.create(Json.class).using(properties).notifying(record -> {
            out.printf("{\"topic\":\"%s\",\"key\":%s,\"value\":%s}%n", record.destination(), record.key(), record.value());
            if (record.key() != null && record.key().contains("{\"prefix\":\"end\"}")) {
                Runtime.getRuntime().halt(0);
            }
        }).using((success, message, error) -> {
            System.err.println(message);
            Runtime.getRuntime().halt(1);
        }).build().run();
    }
}
