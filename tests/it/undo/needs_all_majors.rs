//! Undo on the majors whose SQL is older or newer than the other tests'.

use super::{Accident, MODES, SIZES};
use crate::support::Cluster;

#[test]
fn each_kind_of_step_runs_in_each_mode() {
    for major in [5, 6, 10, 11, 19] {
        let cluster = Cluster::builder(major).wal_level(if major < 10 { "archive" } else { "replica" }).start();
        for (size, flags) in
            SIZES.into_iter().flat_map(|size| MODES.into_iter().chain([&["--merge"][..]]).map(move |it| (size, it)))
        {
            let setup = format!(
                "CREATE TABLE parent (id serial PRIMARY KEY, f float8, code int UNIQUE DEFERRABLE);
                 CREATE TABLE child (parent int REFERENCES parent ON DELETE CASCADE, f float8, note text);
                 INSERT INTO parent (f, code) SELECT g / 3.0, g FROM generate_series(1, {size}) g;
                 INSERT INTO child SELECT id, f, 'it''s' FROM parent;
                 ALTER TABLE parent ADD CHECK (id > 1) NOT VALID;
                 CREATE FUNCTION nothing() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NEW; END';
                 CREATE TRIGGER always AFTER INSERT ON child FOR EACH ROW EXECUTE PROCEDURE nothing();
                 ALTER TABLE child ENABLE ALWAYS TRIGGER always"
            );
            let accident = "UPDATE parent SET f = f / 7, code = -code WHERE id > 1; UPDATE child SET f = f / 7;
                            INSERT INTO child SELECT id, 0.1 FROM parent; DELETE FROM parent WHERE id % 2 = 1;
                            ALTER SEQUENCE parent_id_seq RESTART;";
            let accident = Accident::on(&cluster, &setup, accident);
            accident.assert_undone(flags);
            let is_past = "SELECT nextval('parent_id_seq') > max(id) FROM parent WHERE id % 2 = 1";
            assert_eq!(accident.database.query(is_past), "t", "on {major}");
        }
    }
}

#[test]
fn a_dropped_table_comes_back() {
    for major in [5, 6, 10, 11, 19] {
        let cluster = Cluster::builder(major).wal_level("hot_standby").start();
        let setup = "CREATE TABLE t (id serial PRIMARY KEY, note text NOT NULL DEFAULT 'none' CHECK (note <> ''));
                     CREATE INDEX ON t (lower(note));";
        let database = cluster.database();
        database.query(setup);
        let backup = cluster.base_backup(&[]);
        let accident = Accident::within(database, "SELECT", "DROP TABLE t");
        accident.assert_undone(&["--backup", backup.to_str().unwrap()]);
        assert_eq!(accident.database.query("INSERT INTO t DEFAULT VALUES RETURNING id, note"), "1|none");
        assert!(accident.database.query("SELECT pg_get_indexdef('t_lower_idx'::regclass)").contains("lower(note)"));
        assert!(accident.database.query("SELECT pg_get_constraintdef(oid) FROM pg_constraint").contains("note <> ''"));
    }
}
