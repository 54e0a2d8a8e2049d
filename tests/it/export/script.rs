//! `walrow export -f sql`: the table that it makes is the one that was there.

use super::{export, from_server, server};
use crate::support::database::{Database, feed};
use crate::support::{Run, majors};

pub const TABLE: &str = r#"
    CREATE SCHEMA "My schema"; CREATE TYPE mood AS ENUM ('low', 'it''s'); ALTER TYPE mood ADD VALUE 'a' BEFORE 'low';
    CREATE TABLE other (id int PRIMARY KEY);
    CREATE TABLE "My schema".t (
        id bigserial PRIMARY KEY, gone int, down int GENERATED ALWAYS AS IDENTITY (START -10 INCREMENT -2),
        "a b" varchar(9) COLLATE "POSIX" NOT NULL DEFAULT E'\\ :x '';', n numeric(8,2) DEFAULT 1.5 CHECK (n > 0 OR n IS NULL),
        twice numeric GENERATED ALWAYS AS (n * 2) STORED, m mood DEFAULT 'low' CHECK (m IN ('low', 'a')), tags text[], x xml,
        at timestamptz DEFAULT now(), UNIQUE (n, "a b") INCLUDE (m) DEFERRABLE INITIALLY DEFERRED,
        CONSTRAINT sane CHECK (CASE m WHEN 'a' THEN n < 9 ELSE (n = 0) IS NOT TRUE END AND at IS DISTINCT FROM '2000-01-01 00:00Z'));
    ALTER TABLE "My schema".t DROP gone, REPLICA IDENTITY FULL;
    CREATE INDEX ON "My schema".t (lower("a b") text_pattern_ops DESC, at NULLS FIRST, "a b" COLLATE "C") WHERE m <> 'a';
    CREATE UNIQUE INDEX "odd index" ON "My schema".t ((id + 1)) INCLUDE (n); CREATE INDEX ON "My schema".t USING gin (tags);
    INSERT INTO "My schema".t ("a b", n, tags, x) VALUES (E'\t\n\\.', 1, '{a,NULL}', '<?xml version="1.0"?><a/>'), ('', 2, NULL, NULL), ('\N', NULL, '{}', '');
    ALTER TABLE "My schema".t ADD CHECK (n <> 1) NOT VALID, ADD late int DEFAULT 7;
    CREATE FUNCTION stamp() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NEW; END';
    CREATE TRIGGER stamp BEFORE UPDATE ON "My schema".t FOR EACH ROW EXECUTE FUNCTION stamp()"#;

/// As the server describes it, with its rows.
pub fn definition(database: &Database, table: &str) -> String {
    database.query(&format!(
        "SELECT attname, format_type(atttypid, atttypmod), attnotnull, attidentity, attgenerated, attcollation,
                pg_get_expr(adbin, adrelid), pg_get_serial_sequence('{table}', attname)
         FROM pg_attribute LEFT JOIN pg_attrdef ON (adrelid, adnum) = (attrelid, attnum)
         WHERE attrelid = '{table}'::regclass AND attnum > 0 AND NOT attisdropped ORDER BY attnum;
         SELECT pg_get_indexdef(indexrelid) FROM pg_index WHERE indrelid = '{table}'::regclass ORDER BY 1;
         SELECT conname, pg_get_constraintdef(oid) FROM pg_constraint WHERE conrelid = '{table}'::regclass AND contype <> 'n' ORDER BY 1;
         SELECT relreplident, enum_range(NULL::mood) FROM pg_class WHERE oid = '{table}'::regclass; SELECT * FROM {table} ORDER BY 1"
    ))
}

#[test]
fn the_script_makes_the_table_as_it_was_by_either_road() {
    for major in majors() {
        let (database, table) = (server(major), "\"My schema\".t");
        database.query(TABLE);
        let (expected, backup) = (definition(&database, table), database.cluster.base_backup(&[]));
        let flags = ["--table=t", "-f", "sql", "--at", &database.cluster.flushed_lsn().to_string()];
        database.query(&format!("DELETE FROM {table} WHERE id = 2; ALTER TABLE {table} ALTER n DROP DEFAULT; DROP INDEX \"My schema\".\"odd index\""));
        let run = |target: &Database, script: &[u8]| feed(&mut target.cluster.psql(&target.name), script).bytes();
        let next = |target: &Database, table: &str| {
            target.query(&format!("INSERT INTO {table} DEFAULT VALUES RETURNING id, down"))
        };
        for mut command in [export(&database, &backup, &flags), from_server(&database, &flags)] {
            let ((script, said), fresh) = (command.exits(0), database.cluster.database());
            assert!(said.contains("without: trigger stamp; grants"), "{said}");
            run(&fresh, &script);
            assert_eq!(definition(&fresh, table), expected, "on {major}");
            assert_eq!(next(&fresh, table), "4|-16");
        }
        run(&database, &from_server(&database, &flags).args(["--into", "Public.\"Before\""]).bytes());
        let copy = definition(&database, "\"Before\"");
        assert!(copy.contains("\"Before_id_seq\"") && !copy.contains("My schema"), "{copy}");
        assert_eq!((copy.lines().count(), copy.lines().last()), (expected.lines().count(), expected.lines().last()));
        assert_eq!([next(&database, "\"Before\""), next(&database, table)], ["4|-16"; 2]);
        from_server(&database, &["--into=x"]).fails(2, &["-f sql"]);
        from_server(&database, &["--into=x", "-f", "sql"]).fails(2, &["one table"]);
    }
}
