//! Which tables, actions and columns publications send, and as what.

use super::{bare, kinds, refusal, server_error};
use crate::support::{Case, Cluster, Run};

/// A root, a partitioned partition in another schema, and leaves, each with its columns in another order.
const TREE: &str = "CREATE SCHEMA s;
    CREATE TABLE root (id int PRIMARY KEY, a text, b int) PARTITION BY RANGE (id);
    CREATE TABLE s.middle (b int, gone int, id int NOT NULL, a text) PARTITION BY RANGE (id);
    ALTER TABLE s.middle DROP gone;
    CREATE TABLE low (a text, b int, id int NOT NULL);
    ALTER TABLE root ATTACH PARTITION s.middle FOR VALUES FROM (0) TO (10);
    ALTER TABLE s.middle ATTACH PARTITION low DEFAULT;
    CREATE TABLE high PARTITION OF root DEFAULT;
    ALTER TABLE high REPLICA IDENTITY FULL;";

const CHANGES: &str = "
    -- start
    INSERT INTO root VALUES (1, 'a', 1), (2, 'b', 2), (11, 'c', 3), (12, NULL, 4);
    UPDATE root SET b = b + 1;
    UPDATE root SET id = id + 1 WHERE id IN (2, 12);
    UPDATE root SET id = 21 WHERE id = 1;
    DELETE FROM root WHERE id > 2;
    ALTER TABLE root RENAME a TO renamed;
    INSERT INTO root VALUES (5), (15);
    TRUNCATE low; TRUNCATE s.middle; TRUNCATE root;
    -- Before 15, the server's cache goes on publishing a partition that was detached.
    SELECT 'ALTER TABLE root DETACH PARTITION high' WHERE current_setting('server_version_num')::int >= 150000 \\gexec
    INSERT INTO high VALUES (30);
    INSERT INTO root VALUES (6);";

/// Compares each of `choices`, a value of `publication_names`, on the majors from `since`.
fn assert_choices(since: u8, script: &str, choices: &[&str]) {
    for pg in Cluster::since(since) {
        let wal = pg.record(script);
        for choice in choices {
            let names = format!("publication_names={choice}");
            match server_error(&wal, &["proto_version=1", &names]) {
                None => wal.assert_same("pgoutput", &[&names]),
                Some(error) => {
                    let ours = refusal(&mut bare(&wal, &[&names]));
                    assert!(error.contains("different") && ours.contains("different"), "{choice}: {error} {ours}");
                }
            }
        }
    }
}

#[test]
fn partitions_go_out_as_the_topmost_published_root() {
    let publications = "CREATE PUBLICATION leaves FOR TABLE root;
        CREATE PUBLICATION top FOR TABLE root WITH (publish_via_partition_root);
        CREATE PUBLICATION middle FOR TABLE s.middle WITH (publish_via_partition_root);
        CREATE PUBLICATION whole FOR ALL TABLES WITH (publish_via_partition_root, publish = 'insert');
        CREATE PUBLICATION low FOR TABLE low WITH (publish_via_partition_root, publish = 'delete, truncate');";
    let choices = ["leaves", "top", "middle", "whole", "low", "middle,leaves", "top,middle", "low,whole"];
    assert_choices(13, &format!("{TREE}{publications}{CHANGES}"), &choices);
}

#[test]
fn a_root_supplies_the_filter_and_the_columns_and_a_schema_lifts_the_filter() {
    let publications = "ALTER TABLE high REPLICA IDENTITY DEFAULT;
        CREATE PUBLICATION top FOR TABLE root (id, b) WHERE (id % 2 = 1) WITH (publish_via_partition_root);
        CREATE PUBLICATION middle FOR TABLE s.middle WHERE (id > 2) WITH (publish_via_partition_root);
        CREATE PUBLICATION low FOR TABLE low WHERE (id = 2), root;
        CREATE PUBLICATION inserts FOR TABLE low WHERE (b = 1) WITH (publish = 'insert');
        CREATE PUBLICATION s FOR TABLES IN SCHEMA s WITH (publish_via_partition_root, publish = 'update');
        CREATE PUBLICATION both_ways FOR TABLE low WHERE (false), TABLES IN SCHEMA public;";
    let choices = ["top", "middle", "low", "low,inserts", "s", "s,middle", "both_ways", "middle,top,low"];
    assert_choices(15, &format!("{TREE}{publications}{CHANGES}"), &choices);
}

#[test]
fn column_lists_have_to_agree() {
    let script =
        "CREATE TABLE t (id int PRIMARY KEY, gone int, a text, b text, g int GENERATED ALWAYS AS (id + 1) STORED);
        ALTER TABLE t DROP gone;
        CREATE PUBLICATION unlisted FOR TABLE t;
        CREATE PUBLICATION listed FOR TABLE t (b, a, id);
        CREATE PUBLICATION narrow FOR TABLE t (b, id);
        CREATE PUBLICATION same FOR TABLE t (id, b);
        CREATE PUBLICATION truncates FOR TABLE t (id) WITH (publish = 'truncate');
        -- start
        INSERT INTO t VALUES (1, 'a', 'b'); UPDATE t SET id = 2; DELETE FROM t; TRUNCATE t;";
    assert_choices(
        15,
        script,
        &["listed", "narrow,same", "narrow,listed", "narrow,unlisted", "listed,unlisted", "truncates"],
    );
}

#[test]
fn stored_generated_columns_are_sent_on_request() {
    let script = "CREATE TABLE t (id int PRIMARY KEY, v int GENERATED ALWAYS AS (id * 3) VIRTUAL, g int GENERATED ALWAYS AS (id + 1) STORED);
        CREATE PUBLICATION plain FOR TABLE t;
        CREATE PUBLICATION stored FOR ALL TABLES WITH (publish_generated_columns = stored);
        CREATE PUBLICATION listed FOR TABLE t (id, g);
        CREATE PUBLICATION filtered FOR TABLE t WHERE (v > 3 AND g < 4) WITH (publish = 'insert');
        -- start
        INSERT INTO t VALUES (1), (2), (3); UPDATE t SET id = id + 5; DELETE FROM t;";
    assert_choices(
        18,
        script,
        &["plain", "stored", "listed", "filtered", "stored,listed", "plain,stored", "plain,listed"],
    );
}

#[test]
fn a_publication_is_read_as_it_was_at_each_change() {
    let script = "CREATE TABLE t (id int PRIMARY KEY); CREATE TABLE u (id int PRIMARY KEY);
        CREATE PUBLICATION p FOR TABLE t;
        -- start
        INSERT INTO t VALUES (1); INSERT INTO u VALUES (1);
        BEGIN; INSERT INTO u VALUES (2); ALTER PUBLICATION p ADD TABLE u; INSERT INTO u VALUES (3); COMMIT;
        ALTER PUBLICATION p SET (publish = 'update, truncate');
        INSERT INTO t VALUES (2); UPDATE t SET id = -id; DELETE FROM u;
        ALTER PUBLICATION p DROP TABLE t;
        TRUNCATE t, u;
        DROP PUBLICATION p;";
    assert_choices(12, script, &["p"]);
}

#[test]
fn a_publication_younger_than_a_change_is_an_error_before_18_and_then_a_warning() {
    let case = Case::new(
        "CREATE TABLE t (a int);
        -- start
        INSERT INTO t VALUES (1); CREATE PUBLICATION everything FOR ALL TABLES; INSERT INTO t VALUES (2);",
    );
    for major in case.majors() {
        let wal = case.record(major);
        let mut decode = bare(&wal, &["publication_names=everything"]);
        let said = if server_error(&wal, &["proto_version=1", "publication_names=everything"]).is_some() {
            refusal(&mut decode)
        } else {
            wal.assert_same("pgoutput", &[]);
            String::from_utf8(decode.output().unwrap().stderr).unwrap()
        };
        assert!(said.contains("publication \"everything\" does not exist"), "on {major}: {said}");
    }
}

#[test]
fn a_delete_that_identifies_no_row_is_left_out_with_a_warning() {
    let wal = Cluster::newest().record("CREATE TABLE t (a int);\n-- start\nINSERT INTO t VALUES (1); DELETE FROM t;");
    let output = bare(&wal, &[]).output().unwrap();
    assert_eq!(kinds(&output.stdout), "BRIC");
    assert!(String::from_utf8_lossy(&output.stderr).contains("deletes from public.t"));
    assert_eq!(kinds(&bare(&wal, &[]).arg("--old-rows").bytes()), "BRICBDC");
}
