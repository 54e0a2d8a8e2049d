//! Taking a large catalog from the server, beside the server's own time to copy out the same catalogs.

use crate::measure::{best, cluster, heading, newest};
use crate::support::{scratch, walrow};

pub fn run() {
    heading(&["tables", "catalog save s", "COPY of pg_class, pg_attribute, pg_type and pg_index s"]);
    let database = cluster(newest()).start().database();
    database.query(
        "DO $$ BEGIN FOR i IN 1..50000 LOOP
           EXECUTE format('CREATE TABLE t%s (id int PRIMARY KEY, a int, b date, c float8)', i);
           IF i % 500 = 0 THEN COMMIT; END IF;
         END LOOP; END $$",
    );
    database.query("VACUUM ANALYZE pg_class, pg_attribute, pg_type, pg_index");
    database.cluster.flushed_lsn();
    let mut save = walrow();
    save.args(["catalog", "save"]).arg(scratch("catalog").join("saved")).args(["-d", &database.conninfo()]);
    let mut copy = database.cluster.psql(&database.name);
    for catalog in ["pg_class", "pg_attribute WHERE attnum > 0", "pg_type", "pg_index"] {
        copy.args(["-c", &format!("COPY (SELECT * FROM {catalog}) TO STDOUT")]);
    }
    println!("| 50,000 | {:.2} | {:.2} |", best(&mut save).seconds, best(&mut copy).seconds);
}
