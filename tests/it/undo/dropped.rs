//! A dropped table is made again.

use super::Accident;
use crate::export::script::{TABLE, definition};
use crate::support::{Cluster, Run, majors};

#[test]
fn a_dropped_table_is_made_again_with_its_rows() {
    let majors = majors();
    for major in [majors[0], majors[majors.len() - 1]] {
        let database = Cluster::builder(major).wal_level("replica").start().database();
        database.query(&format!(
            "{TABLE}; CREATE TABLE empty (id bigint REFERENCES \"My schema\".t ON DELETE SET NULL DEFERRABLE, o int REFERENCES other)"
        ));
        let state = |database: &_| [definition(database, "\"My schema\".t"), definition(database, "empty")];
        let (before, backup) = (state(&database), database.cluster.base_backup(&[]));
        let accident = Accident::within(database, "SELECT", "DROP TABLE empty, \"My schema\".t;");
        accident.database.query("CHECKPOINT");
        let (script, said) = accident.command("undo", &["--table=t"]).exits(3);
        assert!(script.is_empty() && said.contains("--backup"), "{said}");

        let (script, said) = accident.command("undo", &["--backup", backup.to_str().unwrap()]).exits(0);
        assert!(said.contains("trigger stamp") && said.contains("grants"), "{said}");
        accident.psql(&script).bytes();
        assert_eq!(state(&accident.database), before, "on {major}");
        assert_eq!(accident.database.query("INSERT INTO \"My schema\".t DEFAULT VALUES RETURNING id, down"), "4|-16");
    }
}
