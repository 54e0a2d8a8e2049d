//! The pgoutput format, against the plugin of the same major.

mod filters;
mod options;
mod publications;
mod streaming;
mod walsender;

use std::process::Command;

use crate::support::compare::split_pgoutput;
use crate::support::recording::Recording;
use crate::support::{Case, Cluster, Run, Seed};

/// `walrow decode -f pgoutput` with only these options, none of the harness's defaults.
fn bare(wal: &Recording, options: &[&str]) -> Command {
    let mut command = wal.source("decode", Seed::Live);
    command.args(["--from", &wal.from.to_string(), "--to", &wal.to.to_string(), "-f", "pgoutput"]);
    command.args(options.iter().flat_map(|option| ["-o", option]));
    command
}

/// What a run that has to fail says.
#[track_caller]
fn refusal(command: &mut Command) -> String {
    let output = command.output().unwrap();
    let message = String::from_utf8_lossy(&output.stderr).into_owned();
    assert!(matches!(output.status.code(), Some(1 | 2)), "{command:?} ended with {}: {message}", output.status);
    message
}

/// What the server says when it refuses to decode with these options.
fn server_error(wal: &Recording, options: &[&str]) -> Option<String> {
    let pairs = options.iter().map(|option| format!(", '{}'", option.replacen('=', "', '", 1))).collect::<String>();
    let sql = format!(
        "SELECT FROM pg_logical_slot_peek_binary_changes('{}', '{}', NULL{pairs})",
        wal.slot("pgoutput"),
        wal.to
    );
    let output = wal.database.cluster.psql(&wal.database.name).args(["-c", &sql]).output().unwrap();
    (!output.status.success()).then(|| String::from_utf8_lossy(&output.stderr).into_owned())
}

/// The first byte of each message.
fn kinds(output: &[u8]) -> String {
    split_pgoutput(output).iter().map(|message| char::from(message[0])).collect()
}

fn assert_folder(folder: &str) {
    for case in Case::folder(folder) {
        let case = case.published();
        for major in case.majors() {
            let wal = case.record(major);
            wal.assert_same("pgoutput", &[]);
            if major >= 14 && folder == "core" {
                wal.assert_same_with("pgoutput", &["binary"], &[], &["--jobs=1", "--memory=1MB"]);
            }
        }
    }
}

#[test]
fn the_core_cases_match() {
    assert_folder("core");
}

#[test]
fn the_type_cases_match() {
    assert_folder("types");
}

#[test]
fn the_catalog_cases_match() {
    assert_folder("catalog");
}

#[test]
fn the_reported_cases_match() {
    assert_folder("reported");
}

#[test]
fn the_transaction_cases_match() {
    assert_folder("transactions");
}

#[test]
fn relation_is_repeated_exactly_when_the_server_repeats_it() {
    let steps = [
        "ANALYZE t",
        "GRANT SELECT ON t TO PUBLIC",
        "CREATE INDEX ON t (m)",
        "CREATE TABLE unrelated (a int)",
        "CREATE SCHEMA unrelated",
        "CREATE PUBLICATION unrelated FOR TABLE unrelated",
        "ALTER PUBLICATION unrelated ADD TABLE u",
        "ALTER PUBLICATION unrelated RENAME TO renamed",
        "CREATE PUBLICATION second FOR ALL TABLES",
        "TRUNCATE t",
        "TRUNCATE t, u RESTART IDENTITY CASCADE",
        "ALTER TABLE t ADD note text",
        "VACUUM FULL u",
        "BEGIN; ALTER TABLE t ADD gone int; ROLLBACK",
        "BEGIN; INSERT INTO t VALUES (0); ALTER TABLE t DROP note; INSERT INTO t VALUES (0); COMMIT",
        "BEGIN; INSERT INTO t VALUES (0); TRUNCATE t; INSERT INTO t VALUES (0); INSERT INTO u VALUES (0); COMMIT",
    ];
    let rows = "; INSERT INTO t VALUES (1, 'ok', 2); INSERT INTO u VALUES (1);\n";
    let script = format!(
        "CREATE TYPE mood AS ENUM ('ok');
         CREATE DOMAIN positive AS int;
         CREATE TABLE t (a int, m mood, p positive) WITH (autovacuum_enabled = off);
         CREATE TABLE u (a int) WITH (autovacuum_enabled = off);
         -- start
         {rows}{}{rows}",
        steps.join(rows)
    );
    for major in crate::support::majors() {
        let wal = Case::new(&script).published().record(major);
        let (expected, actual) = (wal.server("pgoutput", &[]), wal.walrow("pgoutput", &[]));
        assert_eq!(kinds(&actual), kinds(&expected), "on {major}");
        assert!(actual == expected, "on {major}");
    }
}

#[test]
fn names_and_values_are_sent_in_the_clients_encoding_and_message_bodies_are_not() {
    let script = "CREATE SCHEMA \"é\"; CREATE TYPE \"é\".\"à\" AS ENUM ('ü'); CREATE TABLE \"é\".\"ñ\" (\"ç\" text, e \"é\".\"à\");
        CREATE PUBLICATION \"Ö\" FOR ALL TABLES;
        -- start
        INSERT INTO \"é\".\"ñ\" VALUES ('crème', 'ü');
        SELECT pg_logical_emit_message(true, 'ß', 'ß');";
    let wal = Cluster::newest().record(script);
    for binary in ["binary=off", "binary=on"] {
        let options = ["publication_names=\"Ö\"", "messages", binary];
        wal.assert_same_with("pgoutput", &options, &["client_encoding=LATIN1"], &[]);
    }
}

#[test]
fn whole_old_rows_look_as_they_would_under_replica_identity_full() {
    let script = "CREATE TABLE t (id int PRIMARY KEY, note text, big text);
        ALTER TABLE t ALTER big SET STORAGE external;
        CREATE TABLE root (id int PRIMARY KEY, note text) PARTITION BY RANGE (id);
        CREATE TABLE leaf PARTITION OF root DEFAULT;
        ALTER TABLE leaf REPLICA IDENTITY FULL;
        CREATE PUBLICATION everything FOR ALL TABLES WITH (publish_via_partition_root);
        INSERT INTO t VALUES (1, 'was', NULL), (2, NULL, repeat('x', 5000));
        INSERT INTO root VALUES (1, 'r');
        -- start
        UPDATE t SET note = 'is';
        DELETE FROM root;";
    let output =
        Cluster::newest().record(script).decode(Seed::Live, "pgoutput", &[]).arg("--old-rows").output().unwrap();
    let messages = split_pgoutput(&output.stdout);
    let of_kind = |kind| messages.iter().filter(move |message| message[0] == kind).map(|message| &message[5..]);
    assert_eq!(
        of_kind(b'R')
            .map(|body| body[body.len().min(7)..].split(|&byte| byte == 0).nth(1).unwrap()[0])
            .collect::<Vec<_>>(),
        b"fff"
    );
    let updates: Vec<_> = of_kind(b'U').collect();
    assert_eq!(updates[0], b"O\0\x03t\0\0\0\x011t\0\0\0\x03wasnN\0\x03t\0\0\0\x011t\0\0\0\x02isn");
    // The value that the update left alone is found in the WAL before the range.
    let [old, new] = [&b"O\0\x03t\0\0\0\x012nt\0\0\x13\x88"[..], b"N\0\x03t\0\0\0\x012t\0\0\0\x02isu"];
    assert_eq!(updates[1], [old, &[b'x'; 5000], new].concat());
    assert_eq!(of_kind(b'D').collect::<Vec<_>>(), [b"O\0\x02t\0\0\0\x011t\0\0\0\x01r"]);
}

#[test]
fn every_table_is_sent_when_no_publication_is_named() {
    let script = "CREATE TABLE t (id int PRIMARY KEY, twice int GENERATED ALWAYS AS (2 * id) STORED);
        CREATE TABLE root (id int PRIMARY KEY) PARTITION BY RANGE (id);
        CREATE TABLE leaf PARTITION OF root DEFAULT;
        CREATE MATERIALIZED VIEW v AS SELECT id FROM t;
        CREATE UNIQUE INDEX ON v (id);
        -- start
        INSERT INTO t VALUES (1); UPDATE t SET id = 2; INSERT INTO root VALUES (1);
        REFRESH MATERIALIZED VIEW CONCURRENTLY v;
        DELETE FROM t; TRUNCATE root;";
    for major in crate::support::majors() {
        let wal = Case::new(script).published().record(major);
        let (expected, actual) = (wal.server("pgoutput", &[]), bare(&wal, &[]).bytes());
        crate::support::compare::assert_same_output(&format!("on {major}"), "pgoutput", &expected, &actual);
    }
}
