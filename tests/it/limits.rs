//! The largest and deepest things that PostgreSQL writes are decoded, and claims beyond them are refused cheaply.

use std::fs;
use std::io::{self, Read};
use std::process::Command;

use crate::support::frozen::{Frozen, catalog_file};
use crate::support::process::command;
use crate::support::{Case, Cluster, Run, Seed, walrow};

/// The same command on one thread, with at most that many megabytes of heap and stack, and seconds of CPU time.
fn capped(walrow: &Command, megabytes: u32, seconds: u32) -> Command {
    let mut capped = command("sh");
    capped.args(["-c", &format!(r#"ulimit -d {} && ulimit -t {seconds} && exec "$@""#, megabytes << 10), "sh"]);
    // The allocator would otherwise map a gigabyte that it never touches.
    capped.env("MIMALLOC_ARENA_RESERVE", "32MiB");
    capped.arg(walrow.get_program()).args(walrow.get_args()).args(["--jobs", "1"]);
    capped
}

fn decode(wal: &Frozen) -> Command {
    let ([from, to], mut decode) = (crate::support::frozen::range(), walrow());
    decode.arg("decode").args(&wal.options.wal).arg("--catalog").args(&wal.options.catalog);
    capped(decode.args(["--from", &from.to_string(), "--to", &to.to_string()]), 500, 10)
}

#[test]
fn a_record_that_claims_a_huge_length_is_refused_in_little_memory() {
    let wal = Frozen::copy();
    decode(&wal).bytes();
    for (len, words) in
        [(1 << 30, "does not continue the record"), ((1 << 30) + 1, "is impossible"), (u32::MAX, "is impossible")]
    {
        wal.write(wal.records[0][0], &len.to_le_bytes());
        decode(&wal).fails(1, &[words, "remedy:"]);
    }
}

#[test]
fn a_value_that_claims_a_huge_size_is_refused_in_little_memory() {
    let (wal, size) = (Frozen::copy(), ("squeezed ".len() as u32 * 900).to_le_bytes());
    // The insert whose note pglz compressed: the size, a control byte, and the first letters.
    let start = [&size[..], b"\0squeezed"].concat();
    let at =
        wal.range.start + wal.wal[wal.range.clone()].windows(start.len()).position(|bytes| bytes == start).unwrap();
    let record = wal.records.iter().find(|record| record.contains(&at)).unwrap();
    let at = record.iter().position(|&place| place == at).unwrap();
    wal.forge(record, |bytes| bytes[at..at + 4].copy_from_slice(&((1_u32 << 30) - 1).to_le_bytes()));
    decode(&wal).fails(1, &["public.parcel", "impossible size", "remedy:"]);
}

#[test]
fn a_saved_catalog_that_expands_without_end_is_refused_in_little_memory() {
    let wal = Frozen::copy();
    let frame = zstd::encode_all(io::repeat(0xFF).take(64 << 20), 1).unwrap();
    fs::write(wal.options.catalog.as_ref().unwrap(), catalog_file(&frame.repeat(16))).unwrap();
    decode(&wal).fails(1, &["1,000 times its size", "remedy:"]);
}

#[test]
fn a_value_of_500_mb_is_decoded() {
    let (piece, count) = ("0123456789".repeat(100), 500_000);
    let script = format!("CREATE TABLE t (v text);\n-- start\nINSERT INTO t VALUES (repeat('{piece}', {count}))");
    let wal = Case::new(&script).record_in(Cluster::newest().database());
    let output = capped(&wal.decode(Seed::Live, "test_decoding", &["include-xids=off"]), 2500, 300).bytes();
    let value = output
        .strip_prefix(b"BEGIN\ntable public.t: INSERT: v[text]:'")
        .and_then(|rest| rest.strip_suffix(b"'\nCOMMIT\n"));
    assert_eq!(value.map(<[u8]>::len), Some(500_000_000));
    assert!(value.unwrap().chunks(piece.len()).all(|chunk| chunk == piece.as_bytes()));
}

#[test]
fn a_table_of_1600_columns_is_decoded() {
    let list = |item: fn(usize) -> String| (1..1600).map(item).collect::<Vec<_>>().join(", ");
    let columns = list(|n| format!("c{n} {}", ["int", "text", "bool", "int2"][n % 4]));
    let values = list(|n| if n % 7 == 0 { "NULL".into() } else { format!("'{}'", [n, n, n % 3 % 2, n][n % 4]) });
    let script = format!(
        "CREATE TABLE wide ({columns}, PRIMARY KEY (c1599));
         -- start
         INSERT INTO wide VALUES ({values}); ALTER TABLE wide ADD last int DEFAULT 5; UPDATE wide SET c1599 = 0;
         ALTER TABLE wide REPLICA IDENTITY FULL, DROP c8; UPDATE wide SET last = 6; DELETE FROM wide;"
    );
    let wal = Case::new(&script).published().seeds(&[Seed::Live, Seed::Before]).record(Cluster::newest().major);
    wal.assert_same("test_decoding", &[]);
    wal.assert_same("pgoutput", &["binary"]);
    for format in ["json", "sql", "wal2json", "debezium"] {
        assert!(wal.decode(Seed::Live, format, &[]).text().matches("c1598").count() >= 3, "{format}");
    }
}

/// Finds the greatest depth at which a statement does not exhaust the server's stack, and runs it at a share of that,
/// since the server's own decoding needs more.
const DEEPEST: &str = "
    CREATE FUNCTION deepest(statement text, opening text, closing text, share float8) RETURNS int LANGUAGE plpgsql AS $$
    DECLARE low int = 100; high int = 200000; middle int;
    BEGIN
        WHILE high > low * 1.01 LOOP
            middle = sqrt(low::float8 * high) + 0.5;
            BEGIN
                EXECUTE format(statement, repeat(opening, middle), repeat(closing, middle));
                RAISE 'it fits';
            EXCEPTION WHEN raise_exception THEN low = middle; WHEN statement_too_complex THEN high = middle;
            END;
        END LOOP;
        low = low * share;
        EXECUTE format(statement, repeat(opening, low), repeat(closing, low));
        RETURN low;
    END $$;";

#[test]
fn values_and_filters_thousands_of_levels_deep_are_decoded() {
    let pg = Cluster::since(15).last().unwrap();
    let script = format!(
        "{DEEPEST} CREATE TABLE t (n int, document jsonb);
         CREATE TABLE depths AS SELECT deepest('CREATE PUBLICATION everything FOR TABLE t WHERE (%s n %s > 0)', '', '+ 1', 0.2);
         -- start
         INSERT INTO depths SELECT deepest($$INSERT INTO t VALUES (1, '%s%s'::jsonb::text::jsonb)$$, '[', ']', 0.9);"
    );
    let wal = pg.record(&script);

    assert_eq!(wal.database.query("SELECT min(deepest) > 1000 AND max(deepest) < 40000 FROM depths"), "t");
    wal.assert_same("test_decoding", &[]);
    wal.assert_same("pgoutput", &[]);
}
