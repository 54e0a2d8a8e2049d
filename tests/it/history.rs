//! `walrow history`.

use serde_json::{Value, json};

use crate::support::{Cluster, Run, majors};
use crate::undo::{Accident, default_server};

const SETUP: &str = "
    CREATE TABLE t (id int, region text, note text, doc text, PRIMARY KEY (id, region)) PARTITION BY LIST (region);
    CREATE TABLE north PARTITION OF t FOR VALUES IN ('n');
    CREATE TABLE south (doc text, note text, region text NOT NULL, id int NOT NULL); ALTER TABLE t ATTACH PARTITION south DEFAULT;
    ALTER TABLE t ALTER doc SET STORAGE EXTERNAL; CREATE TABLE bare (a int, b text); INSERT INTO bare VALUES (1, 'x'), (1, 'x'), (2, 'y')";

/// Each line from its row's number on.
fn lines(text: &str) -> Vec<String> {
    text.lines().skip(1).map(|line| line.split_whitespace().skip(3).collect::<Vec<_>>().join(" ")).collect()
}

#[test]
fn a_row_is_followed_through_changes_of_key_and_partition_at_both_levels() {
    for cluster in majors().into_iter().map(default_server).chain([Cluster::newest()]) {
        let accident = Accident::on(
            &cluster,
            SETUP,
            "INSERT INTO t VALUES (7, 'n', NULL, repeat('d', 9000)), (8, 'n', 'other', NULL);
             UPDATE t SET note = E'two\\nlines' WHERE id = 7; UPDATE t SET id = 42 WHERE id = 7;
             BEGIN; UPDATE t SET note = 'never'; ROLLBACK;
             UPDATE t SET id = 7 WHERE id = 8; UPDATE t SET region = 's', id = 43 WHERE id = 42;
             ALTER TABLE t RENAME note TO remark; UPDATE t SET remark = '' WHERE id = 43; DELETE FROM t WHERE id = 43;
             INSERT INTO t VALUES (43, 's'), (42, 'n'); TRUNCATE t;",
        );
        let history =
            |flags: &[&str]| accident.command("history", &[&["--table=t", "--where=id = 42"], flags].concat()).text();
        let expected = [
            &format!("1 public.north (id=7, region=n) inserted: note=NULL, doc={}...", "d".repeat(60)),
            r"1 public.north (id=7, region=n) updated: note NULL -> 'two\nlines'",
            "1 public.north (id=42, region=n) updated: id 7 -> 42",
            "1 public.south (id=43, region=s) updated: id 42 -> 43, region n -> s",
            r"1 public.south (id=43, region=s) updated: remark 'two\nlines' -> ''",
            &format!("1 public.south (id=43, region=s) deleted: remark='', doc={}...", "d".repeat(60)),
            "2 public.north (id=42, region=n) inserted: remark=NULL, doc=NULL",
            "2 public.north (id=42, region=n) truncated",
        ];
        assert_eq!(lines(&history(&[])), expected, "on {}", cluster.major);

        let versions = history(&["--json", "--memory=100kB"]);
        let versions: Vec<Value> = versions.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
        let moved = &versions[3];
        assert_eq!(versions.len(), expected.len());
        assert_eq!(
            [&moved["op"], &moved["table"], &moved["changed"]],
            [&json!("update"), &json!("south"), &json!(["id", "region"])]
        );
        assert_eq!(moved["new"], json!({"id": 43, "region": "s", "note": "two\nlines", "doc": "d".repeat(9000)}));
        assert_eq!(moved["old"], versions[2]["new"]);
        assert!(versions.is_sorted_by_key(|it| (it["commit_time"].as_str(), it["xid"].as_u64())));
    }
}

#[test]
fn rows_with_no_key_are_told_apart_by_their_values() {
    let accident = Accident::new(
        SETUP,
        "UPDATE bare SET b = 'z' WHERE ctid = '(0,1)'; UPDATE bare SET a = 3 WHERE b <> 'x'; DELETE FROM bare WHERE b <> 'y';",
    );
    let history = |condition| accident.command("history", &["--table=bare", "--where", condition]).text();
    let expected =
        ["1 public.bare updated: b x -> z", "1 public.bare updated: a 1 -> 3", "1 public.bare deleted: a=3, b=z"];
    assert_eq!(lines(&history("a = 3 AND b = 'z'")), expected);
    assert!(history("a = 9").starts_with("No such row"));
    accident.command("history", &[]).fails(2, &["--table"]);
}
