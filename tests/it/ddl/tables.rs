//! Changes to users' tables and types.

use std::os::unix::fs::PermissionsExt;

use super::{after_mark, assert_every_seed, case, check, extremes};
use crate::support::compare::assert_same_output;
use crate::support::{Cluster, Run, Seed, majors, scratch, walrow};

#[test]
fn each_row_has_the_names_of_its_moment() {
    check(
        "CREATE SCHEMA s; CREATE SCHEMA other;
         CREATE TYPE s.mood AS ENUM ('calm', 'wild'); CREATE TYPE s.pair AS (x int, y text); CREATE DOMAIN s.small AS int;
         CREATE TABLE s.t (id int PRIMARY KEY, m s.mood, p s.pair, d s.small, r regclass, ms s.mood[]);
         CREATE TABLE a (a int); CREATE TABLE b (b text);
         -- start
         INSERT INTO s.t VALUES (1, 'calm', (1, 'y'), 1, 's.t', '{wild}');
         ALTER TABLE s.t RENAME m TO feeling; UPDATE s.t SET id = id + 1;
         ALTER TABLE s.t RENAME TO u; UPDATE s.u SET id = id + 1;
         ALTER SCHEMA s RENAME TO z; UPDATE z.u SET id = id + 1;
         ALTER TYPE z.mood RENAME VALUE 'calm' TO 'still'; UPDATE z.u SET id = id + 1;
         ALTER TYPE z.mood RENAME TO temper; ALTER DOMAIN z.small RENAME TO tiny; UPDATE z.u SET id = id + 1;
         ALTER TYPE z.temper ADD VALUE 'new' BEFORE 'still'; UPDATE z.u SET feeling = 'new';
         ALTER TYPE z.pair RENAME ATTRIBUTE x TO w; ALTER TYPE z.pair ADD ATTRIBUTE v int; UPDATE z.u SET id = id + 1;
         ALTER TYPE z.pair DROP ATTRIBUTE y; UPDATE z.u SET id = id + 1;
         ALTER TYPE z.temper SET SCHEMA other; ALTER TABLE z.u SET SCHEMA other; UPDATE other.u SET id = id + 1;
         ALTER INDEX other.t_pkey RENAME TO k; DELETE FROM other.u;
         BEGIN; INSERT INTO a VALUES (1);
         ALTER TABLE a RENAME TO c; ALTER TABLE b RENAME TO a; ALTER TABLE c RENAME TO b;
         INSERT INTO a VALUES ('swapped'); INSERT INTO b VALUES (2); COMMIT;
         DROP SCHEMA z, other CASCADE",
    );
}

#[test]
fn children_and_partitions_keep_their_own_columns() {
    check(
        "CREATE TABLE parent (id int PRIMARY KEY, v text); CREATE TABLE child (extra int) INHERITS (parent);
         CREATE TABLE stray (v text, junk int, id int NOT NULL);
         CREATE TABLE p (id int PRIMARY KEY, v text) PARTITION BY RANGE (id);
         CREATE TABLE low PARTITION OF p FOR VALUES FROM (0) TO (10);
         -- start
         INSERT INTO child VALUES (1, 'c', 2); ALTER TABLE stray DROP junk; ALTER TABLE stray INHERIT parent;
         INSERT INTO stray VALUES ('s', 2); ALTER TABLE parent ADD w int DEFAULT 5; UPDATE parent SET v = 'all';
         ALTER TABLE stray NO INHERIT parent; ALTER TABLE parent DROP v; UPDATE parent SET w = 6; TRUNCATE parent;
         ALTER TABLE stray DROP w; UPDATE stray SET id = 12; ALTER TABLE p ATTACH PARTITION stray DEFAULT;
         INSERT INTO p VALUES (1, 'low'), (11, 'high'); UPDATE p SET id = 13 WHERE id = 1;
         ALTER TABLE p DETACH PARTITION stray; DELETE FROM stray; DROP TABLE p, parent CASCADE",
    );
}

#[test]
fn rewrites_print_no_rows_but_a_concurrent_refresh_does() {
    check(
        "CREATE TABLE t (id int PRIMARY KEY, v text); ALTER TABLE t ALTER v SET STORAGE EXTERNAL;
         CREATE MATERIALIZED VIEW mv AS SELECT id FROM t; CREATE UNIQUE INDEX ON mv (id);
         -- start
         INSERT INTO t VALUES (1, repeat('x', 3000));
         BEGIN; ALTER TABLE t ADD n serial; INSERT INTO t VALUES (2, repeat('y', 3000));
         ALTER TABLE t ALTER n TYPE numeric; CLUSTER t USING t_pkey; COMMIT; UPDATE t SET n = 1.5;
         REFRESH MATERIALIZED VIEW CONCURRENTLY mv; VACUUM FULL t; REFRESH MATERIALIZED VIEW mv;
         ALTER TABLE t SET UNLOGGED; DELETE FROM t WHERE id = 1; ALTER TABLE t SET LOGGED;
         ALTER TABLE t ADD g int GENERATED ALWAYS AS (id * 2) STORED; UPDATE t SET id = 3;
         BEGIN; TRUNCATE t; INSERT INTO t VALUES (4); TRUNCATE t; INSERT INTO t VALUES (5); COMMIT;
         CREATE TEMP TABLE scratch AS TABLE t; REFRESH MATERIALIZED VIEW CONCURRENTLY mv; DROP TABLE t CASCADE",
    );
}

#[test]
fn a_table_is_followed_from_tablespace_to_tablespace() {
    for major in extremes() {
        let folder = scratch("tablespace");
        std::fs::set_permissions(&folder, PermissionsExt::from_mode(0o700)).unwrap();
        let script = format!(
            "CREATE TABLE t (id int PRIMARY KEY, v text);
             -- start
             CREATE TABLESPACE far LOCATION '{}';
             INSERT INTO t VALUES (1); ALTER TABLE t SET TABLESPACE far; INSERT INTO t VALUES (2);
             BEGIN; CREATE TABLE u (a text) TABLESPACE far; INSERT INTO u VALUES ('u');
             ALTER TABLE u SET TABLESPACE pg_default; INSERT INTO u VALUES ('back'); COMMIT;
             ALTER TABLE t SET TABLESPACE pg_default; DELETE FROM t; DROP TABLESPACE far",
            folder.display()
        );
        assert_every_seed(&case(&script).record(major));
    }
}

#[test]
fn keys_built_concurrently_count_from_when_they_are_valid() {
    let script = "CREATE TABLE t (a int NOT NULL, b int NOT NULL); INSERT INTO t VALUES (1, 1), (2, 1), (3, 2), (4, 3);
         -- start
         \\set ON_ERROR_STOP off
         CREATE UNIQUE INDEX CONCURRENTLY failed ON t (b);
         \\set ON_ERROR_STOP on
         DELETE FROM t WHERE a = 1; CREATE UNIQUE INDEX CONCURRENTLY k ON t (a);
         ALTER TABLE t ADD PRIMARY KEY USING INDEX k; UPDATE t SET a = a + 10;
         REINDEX INDEX CONCURRENTLY k; UPDATE t SET a = a + 10;
         REINDEX INDEX failed; ALTER TABLE t REPLICA IDENTITY USING INDEX failed; UPDATE t SET b = b + 10;
         REINDEX TABLE CONCURRENTLY t; DELETE FROM t WHERE b = 11;
         DROP INDEX CONCURRENTLY failed; DELETE FROM t WHERE b = 12; DROP TABLE t";
    majors().into_iter().for_each(|major| assert_every_seed(&case(script).record(major)));
}

#[test]
fn ddl_that_was_rolled_back_leaves_no_trace_though_images_hold_its_rows() {
    check(
        "CREATE TABLE t (id int PRIMARY KEY, v text);
         BEGIN; ALTER TABLE t ADD ghost int; ALTER TABLE t RENAME TO ghost; ROLLBACK;
         -- start
         BEGIN; ALTER TABLE t RENAME v TO never; CHECKPOINT; ALTER TABLE t ADD x int; ROLLBACK;
         BEGIN; INSERT INTO t VALUES (1, 'a');
         SAVEPOINT a; ALTER TABLE t ADD lost int DEFAULT 1; INSERT INTO t VALUES (2, 'b');
         SAVEPOINT b; ALTER TABLE t ALTER id TYPE bigint; RELEASE b; ROLLBACK TO a;
         INSERT INTO t VALUES (3, 'c'); ALTER TABLE t ADD kept text DEFAULT 'k';
         SAVEPOINT c; DROP TABLE t; ROLLBACK TO c; ALTER TABLE t RENAME v TO w; RELEASE c;
         UPDATE t SET id = id + 10; COMMIT;
         DO $$ BEGIN FOR i IN 1..70 LOOP BEGIN
             EXECUTE format('ALTER TABLE t ADD c%s int DEFAULT %s', i, i); UPDATE t SET w = i WHERE id = 11;
             PERFORM 1 / (i % 3);
         EXCEPTION WHEN division_by_zero THEN END; END LOOP; END $$;
         DELETE FROM t; DROP TABLE t",
    );
}

#[test]
fn prepared_ddl_counts_from_its_commit() {
    check(
        "CREATE TABLE t (id int PRIMARY KEY); CREATE TABLE u (id int PRIMARY KEY); CREATE TYPE e AS ENUM ('a');
         CREATE TABLE w (e e);
         -- start
         BEGIN; ALTER TABLE t ADD v text DEFAULT 'v'; INSERT INTO t VALUES (1); PREPARE TRANSACTION 'commits';
         BEGIN; ALTER TABLE u ADD never int; INSERT INTO u VALUES (1); PREPARE TRANSACTION 'aborts';
         BEGIN; ALTER TYPE e RENAME VALUE 'a' TO 'b'; PREPARE TRANSACTION 'stays';
         CHECKPOINT;
         -- crash
         COMMIT PREPARED 'commits'; ROLLBACK PREPARED 'aborts';
         INSERT INTO t VALUES (2); INSERT INTO u VALUES (2); INSERT INTO w VALUES ('a')",
    );
}

#[test]
fn ddl_that_is_open_at_the_redo_point_moves_the_start_back() {
    for major in extremes() {
        let (pg, mut from) = (Cluster::builder(major).start(), None);
        let script = "CREATE TABLE t (v text); CREATE TYPE e AS ENUM ('a'); CREATE TABLE u (e e);\n-- start\n";
        let mut wal = case(script).record_with(pg.database(), |database| {
            let mut open = database.session();
            open.run("BEGIN; ALTER TYPE e RENAME VALUE 'a' TO 'b'");
            database.query("CHECKPOINT; INSERT INTO t VALUES ('mark'); CHECKPOINT");
            from = Some(pg.flushed_lsn());
            database.query("INSERT INTO u VALUES ('a')");
            let to = pg.flushed_lsn();
            open.run("COMMIT");
            database.query("INSERT INTO u VALUES ('b')");
            // The commit lies between the range and the seed.
            let mut decode = walrow();
            decode.arg("decode").arg(pg.wal()).args(["-d", &database.conninfo(), "-f", "test_decoding"]);
            let text = decode.args(["--from", &from.unwrap().to_string(), "--to", &to.to_string()]).text();
            assert!(text.contains("e[public.e]:'a'"), "{text}");
        });
        wal.from = from.unwrap();
        for seed in [Seed::Live, Seed::Before, Seed::Pgdata] {
            let actual = wal.decode(seed, "test_decoding", &[]).bytes();
            assert_same_output(&format!("{seed:?} on {major}"), "test_decoding", &after_mark(&wal), &actual);
        }
    }
}

#[test]
fn an_in_place_update_outlives_its_rollback_and_lends_its_bytes() {
    check(
        "CREATE TABLE t (id int, v text); INSERT INTO t SELECT generate_series(1, 300);
         -- start
         ALTER TABLE t RENAME TO t1;
         BEGIN; ANALYZE t1; CREATE INDEX ON t1 (id); ROLLBACK;
         ALTER TABLE t1 RENAME TO t2; DELETE FROM t2 WHERE id = 1; VACUUM FREEZE t2;
         ALTER TABLE t2 REPLICA IDENTITY FULL; DELETE FROM t2 WHERE id = 2; DROP TABLE t2",
    );
}

const DEFAULTS: &str = r#"
    ADD a numeric DEFAULT 1.50, ADD b jsonb DEFAULT '{"k": [1, null]}', ADD c int[] DEFAULT '[0:1]={1,NULL}',
    ADD d mood DEFAULT 'wild', ADD e short DEFAULT 'dom', ADD f timestamptz DEFAULT '2020-02-03 04:05:06.7+01',
    ADD g interval DEFAULT '-1 day +2 hours', ADD h float8 DEFAULT 0.1::float8 + 0.2, ADD i uuid DEFAULT md5('')::uuid,
    ADD j text DEFAULT repeat('long ', 2000), ADD k pair DEFAULT '(1,"x y")', ADD l mood[] DEFAULT '{calm}',
    ADD m numrange DEFAULT '[1.0,2.00)', ADD n bytea DEFAULT '\x00ff', ADD o bool DEFAULT false, ADD p name DEFAULT 'nm',
    ADD q money DEFAULT 1.25, ADD r char(4) DEFAULT 'é', ADD s inet DEFAULT '::1/64', ADD u point DEFAULT '(1,-2)',
    ADD v bit varying DEFAULT '101', ADD w tsvector DEFAULT 'a:1 b', ADD x regclass DEFAULT 'pg_class',
    ADD y text DEFAULT '', ADD z date DEFAULT '2020-03-02', ADD aa int2 DEFAULT -2, ADD ab timetz DEFAULT '01:02+03',
    ADD ac text[] DEFAULT '{}', ADD ad macaddr DEFAULT '01:02:03:04:05:06', ADD ae float4[] DEFAULT '{0.1}',
    ADD af list DEFAULT '{1,2}', ADD ag short[] DEFAULT '{a}', ADD ah "char" DEFAULT 'c', ADD ai oidvector DEFAULT '1 2'"#;

/// An old row that is shorter than its table is the one place where a default held in the catalog shows.
#[test]
fn old_rows_take_the_defaults_that_the_catalog_holds_whoever_reads_it() {
    let script = format!(
        "CREATE ROLE reader LOGIN; ALTER ROLE reader SET DateStyle = 'SQL, DMY'; ALTER ROLE reader SET extra_float_digits = -3;
         ALTER ROLE reader SET IntervalStyle = sql_standard; ALTER ROLE reader SET TimeZone = 'Asia/Kolkata';
         CREATE SCHEMA hidden; SET search_path = hidden;
         CREATE TYPE mood AS ENUM ('calm', 'wild'); CREATE DOMAIN short AS varchar(5); CREATE TYPE pair AS (x int, y text);
         CREATE DOMAIN list AS int[];
         CREATE TABLE early (id int); ALTER TABLE early REPLICA IDENTITY FULL; INSERT INTO early VALUES (1), (2);
         CREATE TABLE late (id int); ALTER TABLE late REPLICA IDENTITY FULL; INSERT INTO late VALUES (1), (2);
         ALTER TABLE early {DEFAULTS};
         -- start
         SET search_path = hidden;
         ALTER TABLE late {DEFAULTS};
         DELETE FROM early WHERE id = 1; UPDATE early SET id = 3; DELETE FROM late WHERE id = 1; VACUUM FULL late"
    );
    for major in majors() {
        let wal = case(&script).record(major);
        assert_every_seed(&wal);
        let mut decode = walrow();
        decode.arg("decode").arg(wal.database.cluster.wal());
        decode.args(["-d", &format!("{} user=reader", wal.database.conninfo()), "-f", "test_decoding"]);
        let actual = decode.args(["--from", &wal.from.to_string(), "--to", &wal.to.to_string()]).bytes();
        assert_same_output(
            &format!("as reader on {major}"),
            "test_decoding",
            &wal.server("test_decoding", &[]),
            &actual,
        );
    }
}
