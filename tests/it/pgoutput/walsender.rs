//! Origins, prepared transactions, and the LSN that goes with each message.

use walrow::Lsn;

use super::kinds;
use crate::support::compare::split_pgoutput;
use crate::support::{Case, Run, Seed, majors};

const SCRIPT: &str = "CREATE TYPE mood AS ENUM ('ok'); CREATE TABLE t (id int PRIMARY KEY, m mood);
    SELECT pg_replication_origin_create('elsewhere');
    -- start
    INSERT INTO t VALUES (1), (2), (3);
    SELECT pg_logical_emit_message(true, 'p', 'inside');
    SELECT pg_logical_emit_message(false, 'p', 'outside');
    BEGIN; INSERT INTO t VALUES (4); PREPARE TRANSACTION 'kept'; COMMIT PREPARED 'kept';
    BEGIN; DELETE FROM t; PREPARE TRANSACTION 'undone'; ROLLBACK PREPARED 'undone';
    SELECT pg_replication_origin_session_setup('elsewhere');
    BEGIN; SELECT pg_replication_origin_xact_setup('0/ABC', '2020-01-01'); UPDATE t SET m = 'ok'; COMMIT;
    BEGIN; SELECT pg_replication_origin_xact_setup('0/DEF', '2021-01-01'); INSERT INTO t VALUES (5); PREPARE TRANSACTION 'far';
    COMMIT PREPARED 'far';
    SELECT pg_replication_origin_session_reset();
    TRUNCATE t;";

#[test]
fn each_message_has_the_lsn_that_a_walsender_gives_it() {
    for major in majors() {
        let (prologue, options): (_, &[&str]) = match major {
            ..=13 => ("CREATE PUBLICATION everything FOR ALL TABLES;", &[]),
            14 => ("CREATE PUBLICATION everything FOR ALL TABLES;\n-- flag: --two-phase", &["messages"]),
            _ => ("CREATE PUBLICATION everything FOR TABLE t WHERE (id > 1);\n-- flag: --two-phase", &["messages"]),
        };
        let wal = Case::new(&SCRIPT.replace("-- start", &format!("{prologue}\n-- start"))).record(major);
        wal.assert_same("pgoutput", options);
        if major >= 16 {
            wal.assert_same("pgoutput", &["origin=none", "messages"]);
        }

        // The SQL interface gives every message its LSN, and a walsender none to those that lead up to another.
        let messages = if options.is_empty() { "" } else { ", 'messages', 'on'" };
        let rows = wal.database.query(&format!(
            "SELECT chr(get_byte(data, 0)), CASE WHEN get_byte(lead(data, 1, data) OVER (), 0) = ascii('O') THEN '0/0' ELSE lsn END
             FROM pg_logical_slot_peek_binary_changes('{}', '{}', NULL, 'proto_version', '1', 'publication_names', 'everything'{messages})",
            wal.slot("pgoutput"),
            wal.to
        ));
        let framed = wal.decode(Seed::Live, "pgoutput", options).arg("--framing=lsn-length").bytes();
        let (mut rest, mut actual) = (&framed[..], Vec::new());
        for message in split_pgoutput(&wal.walrow("pgoutput", options)) {
            let lsn = Lsn(u64::from_be_bytes(*rest.first_chunk().unwrap()));
            rest = rest[12..].strip_prefix(message).unwrap();
            if b"RY".contains(&message[0]) {
                assert_eq!(lsn, Lsn(0));
            } else {
                actual.push(format!("{}|{lsn}", char::from(message[0])));
            }
        }
        let rows = rows.lines().filter(|row| !row.starts_with(['R', 'Y'])).map(|row| row.split_at(2));
        let expected = Vec::from_iter(rows.map(|(tag, lsn)| format!("{tag}{}", lsn.parse::<Lsn>().unwrap())));
        assert_eq!(actual, expected, "on {major}");
    }
}

#[test]
fn the_two_phase_option_does_what_a_two_phase_slot_does() {
    let major = *majors().last().unwrap();
    let wal = Case::new(&format!("-- flag: --two-phase\n{SCRIPT}")).published().record(major);
    let actual = super::bare(&wal, &["two_phase"]).bytes();
    assert!(kinds(&actual).contains("PK") && kinds(&actual).contains("Pr"));
    crate::support::compare::assert_same_output("two_phase", "pgoutput", &wal.server("pgoutput", &[]), &actual);
}
