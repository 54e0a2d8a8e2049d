//! Streamed transactions. Blocks are cut at other places than the server's, so they are compared as a reader applies them.

use std::collections::HashMap;

use super::kinds;
use crate::support::compare::split_pgoutput;
use crate::support::{Case, Run, Seed, majors};

const SCRIPT: &str = "-- conf: logical_decoding_work_mem = 64kB
    CREATE TABLE t (id int PRIMARY KEY, v text); CREATE TABLE u (a int);
    CREATE PROCEDURE fill(first int) LANGUAGE sql AS 'INSERT INTO t SELECT g, repeat(''x'', 200) FROM generate_series(first, first + 999) g';
    SELECT pg_replication_origin_create('elsewhere');
    -- start
    BEGIN; CALL fill(0);
    -- on other
    INSERT INTO t VALUES (-1); INSERT INTO u VALUES (1);
    -- on main
    SAVEPOINT a; INSERT INTO u VALUES (2); CALL fill(1000); ROLLBACK TO a;
    INSERT INTO u VALUES (3); CALL fill(2000); RELEASE a;
    SELECT pg_logical_emit_message(true, 'in', 'stream'), pg_logical_emit_message(false, 'out', 'of it');
    ALTER TABLE t ADD extra int DEFAULT 7; UPDATE t SET v = 'y' WHERE id < 5; TRUNCATE u;
    COMMIT;
    DELETE FROM t WHERE id = 0;
    BEGIN; CALL fill(3000); ROLLBACK;
    DELETE FROM t WHERE id = 1;
    BEGIN; CALL fill(4000); PREPARE TRANSACTION 'kept'; COMMIT PREPARED 'kept';
    SELECT pg_replication_origin_session_setup('elsewhere');
    BEGIN; SELECT pg_replication_origin_xact_setup('0/ABC', '2020-01-01'); CALL fill(5000); COMMIT;";

/// What takes effect, in order: each change after the Relation by which it is read, without a stream's xids.
fn applied(output: &[u8]) -> Vec<Vec<u8>> {
    let mut waiting: HashMap<&[u8], Vec<(_, Vec<u8>)>> = HashMap::new();
    let (mut stream, mut ordered) = (None, Vec::new());
    for message in split_pgoutput(output) {
        match (message[0], stream) {
            (b'S', _) => stream = Some(&message[1..5]),
            (b'E', _) => stream = None,
            (b'O', Some(top)) => waiting.entry(top).or_default().push((top, message.to_vec())),
            (kind, Some(top)) => {
                waiting.entry(top).or_default().push((&message[1..5], [&[kind], &message[5..]].concat()))
            }
            (b'A', _) => waiting.entry(&message[1..5]).or_default().retain(|(xid, _)| *xid != &message[5..9]),
            (kind @ (b'c' | b'p'), _) => {
                let xid = if kind == b'c' { &message[1..5] } else { &message[26..30] };
                ordered.extend(waiting.remove(xid).unwrap().into_iter().map(|(_, message)| message));
                ordered.push(message.to_vec());
            }
            _ => ordered.push(message.to_vec()),
        }
    }
    let mut relations = HashMap::new();
    let resolve = |message: Vec<u8>| match message[0] {
        b'R' => relations.insert(message[1..5].to_vec(), message).and(None),
        b'I' | b'U' | b'D' => Some([&relations[&message[1..5]][..], &message].concat()),
        _ => Some(message),
    };
    ordered.into_iter().filter_map(resolve).collect()
}

#[test]
fn streamed_transactions_have_the_same_effect_as_the_servers() {
    for major in majors().into_iter().filter(|&major| major >= 14) {
        let flag = if major >= 15 { "-- flag: --two-phase\n" } else { "" };
        let wal = Case::new(&format!("{flag}{SCRIPT}")).published().record(major);
        let version = format!("proto_version={}", (major - 12).min(4));
        let choices: [&[&str]; 2] = [&["streaming=on"], &["streaming=parallel", "origin=none"]];
        for choice in &choices[..if major >= 16 { 2 } else { 1 }] {
            let options = [&[&version, "messages"], *choice].concat();
            let decode = |flags: &[&str]| {
                wal.decode(Seed::Live, "pgoutput", &options).arg("--stream-threshold=64kB").args(flags).bytes()
            };
            let (expected, actual) = (wal.server("pgoutput", &options), decode(&[]));
            assert!(kinds(&actual).contains("ES") && kinds(&actual).contains('A'), "on {major}");
            let [ours, theirs] = [&actual, &expected].map(|output| applied(output));
            let difference = ours.iter().zip(&theirs).find(|(ours, theirs)| ours != theirs);
            let difference =
                difference.map(|(ours, theirs)| format!("{}\n{}", ours.escape_ascii(), theirs.escape_ascii()));
            assert_eq!((difference, ours.len()), (None, theirs.len()), "{options:?} on {major}");
            // 18 does not stream what it knows to have aborted.
            let aborts =
                |output| split_pgoutput(output).into_iter().filter(|message| message[0] == b'A').collect::<Vec<_>>();
            assert!(aborts(&expected).iter().all(|abort| aborts(&actual).contains(abort)), "{options:?} on {major}");
            assert!(decode(&["--jobs=1", "--memory=1MB"]) == actual, "{options:?} on {major}");
        }
    }
}

/// The server itself can fail to stream this, so the expected value is what it sends without streaming.
#[test]
fn a_relation_that_was_streamed_and_rolled_back_describes_no_later_row() {
    let script = SCRIPT.replace("CALL fill(1000)", "ALTER TABLE t ADD gone int; CALL fill(1000)");
    let script = script.replace("CALL fill(3000)", "ALTER TABLE t DROP extra; CALL fill(3000)");
    let wal = Case::new(&script).published().record(*majors().last().unwrap());
    let actual =
        wal.decode(Seed::Live, "pgoutput", &["proto_version=2", "streaming"]).arg("--stream-threshold=64kB").bytes();
    let changes = |output| applied(output).into_iter().filter(|change| b"RT".contains(&change[0])).collect::<Vec<_>>();
    assert!(kinds(&actual).contains('A'));
    assert!(changes(&actual) == changes(&wal.server("pgoutput", &[])));
}
