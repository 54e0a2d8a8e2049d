//! WAL that is missing, damaged, cut short or of another cluster: a true prefix and a clear error, never a wrong row.

use std::fs;

use walrow::{Decoder, Error, FormatName, FormatOptions, Lsn, Options};

use crate::support::recording::Recording;
use crate::support::segments::Segments;
use crate::support::{Case, Cluster, Random, Run, Seed, majors, scratch, walrow};

/// Three segments of small transactions, each segment with a checkpoint in its middle.
fn three_segments() -> Recording {
    let rows = |name| {
        format!(
            "DO $$ BEGIN FOR i IN 1..200 LOOP INSERT INTO t VALUES (i, '{name}'); UPDATE t SET v = v || '.' WHERE id = i AND v = '{name}'; COMMIT; END LOOP; END $$;"
        )
    };
    let segment =
        |name: &str| format!("{} CHECKPOINT; {}", rows(format!("early {name}")), rows(format!("late {name}")));
    let body = ["one", "two", "three"].map(segment).join("SELECT pg_switch_wal();");
    let script = format!(
        "-- initdb: --wal-segsize=1\nCREATE TABLE t (id int, v text); SELECT pg_switch_wal();\n-- start\n{body}"
    );
    Case::new(&script).seeds(&[Seed::Before]).record(Cluster::newest().major)
}

fn range(wal: &Recording) -> [String; 4] {
    ["--from".into(), wal.from.to_string(), "--to".into(), wal.to.to_string()]
}

#[test]
fn each_kind_of_bad_input_names_the_file_the_lsn_and_the_remedy() {
    let wal = three_segments();
    let segments = Segments::copy(&wal);
    let (second, range) = (segments.after(wal.from), range(&wal));

    segments.flip(Lsn(second.0 + 5000), 0x10);
    let errors =
        segments.decode(&wal).args(&range).fails(1, &[&segments.name(second), "LSN 0/", "this is damage", "remedy:"]);
    // The remedy works.
    let stop = errors.split("--to ").nth(1).unwrap().split_whitespace().next().unwrap();
    let prefix = segments.decode(&wal).args(&range[..3]).arg(stop).bytes();
    assert!(prefix.len() > 10_000 && wal.server("test_decoding", &[]).starts_with(&prefix));

    fs::remove_file(segments.path(second)).unwrap();
    segments
        .decode(&wal)
        .args(&range)
        .fails(1, &[&segments.name(second), &second.to_string(), "is missing", "remedy:"]);
    segments.decode(&wal).args(&range[..2]).fails(1, &[&segments.name(second), "is missing"]);

    let empty = scratch("empty");
    walrow()
        .arg("decode")
        .arg(&empty)
        .args(["-d", &wal.database.conninfo()])
        .fails(1, &[empty.to_str().unwrap(), "no WAL", "remedy:"]);
    let other = Cluster::builder(wal.database.cluster.major).fresh().start();
    walrow()
        .arg("decode")
        .arg(other.wal())
        .args(["-d", &wal.database.conninfo()])
        .fails(1, &["000000010000000000000001", "another cluster", "remedy:"]);

    segments.remove_before(wal.to);
    segments.cut(wal.to, true);
    segments.flip(Lsn(wal.to.0 & !0xF_FFFF), 0x40);
    segments.decode(&wal).fails(1, &[&segments.name(wal.to), "page magic", "remedy:"]);
}

#[test]
fn skipping_damage_goes_on_at_the_next_sound_point_and_says_what_was_lost() {
    let wal = three_segments();
    let expected = String::from_utf8(wal.server("test_decoding", &[])).unwrap();
    let segments = Segments::copy(&wal);
    let second = segments.after(wal.from);
    let check = |present: &[&str], absent: &str| {
        let (output, errors) = segments.decode(&wal).args(range(&wal)).arg("--skip-damage").exits(3);
        let output = String::from_utf8(output).unwrap();
        let mut right = expected.split("BEGIN ");
        assert!(output.split("BEGIN ").all(|transaction| right.any(|whole| whole == transaction)));
        for name in present {
            assert_eq!(output.matches(&format!("'{name}'")).count(), 200, "{name}");
        }
        assert!(
            output.matches(&format!("'{absent}'")).count() < 200 && errors.contains(&segments.name(second)),
            "{errors}"
        );
    };
    segments.flip(Lsn(second.0 + 5000), 0x10);
    check(&["early one", "late one", "late two", "early three", "late three"], "early two");
    fs::remove_file(segments.path(second)).unwrap();
    check(&["early one", "late one", "late three"], "late two");
}

fn decode(wal: &Recording, segments: &Segments, to: Option<Lsn>) -> (Vec<u8>, Result<walrow::Report, Error>) {
    let mut options = Options::default();
    options.wal = vec![segments.folder.clone()];
    (options.catalog, options.from, options.to) = (Some(wal.catalog()), Some(wal.from.into()), to.map(Into::into));
    let mut output = Vec::new();
    let result = Decoder::open(options)
        .and_then(|decoder| decoder.write(&FormatOptions::new(FormatName::TestDecoding), &mut output));
    (output, result)
}

#[test]
fn flipped_bytes_and_cuts_give_a_true_prefix_of_whole_transactions() {
    let script = "-- initdb: --wal-segsize=1
        CREATE TABLE t (id int PRIMARY KEY, v text); SELECT pg_switch_wal();
        -- start
        INSERT INTO t SELECT g, repeat(md5(g::text), g * g) FROM generate_series(1, 30) g; ALTER TABLE t ADD w int DEFAULT 1;
        DO $$ BEGIN FOR i IN 1..30 LOOP UPDATE t SET w = i WHERE id = i; COMMIT; END LOOP; END $$; DELETE FROM t;";
    let wal = Case::new(script).seeds(&[Seed::Before]).record(Cluster::newest().major);
    let (expected, segments, mut random) = (wal.server("test_decoding", &[]), Segments::copy(&wal), Random::new(1));
    segments.remove_before(wal.from);
    let is_whole_prefix = |output: &[u8]| {
        let last = output.rsplit(|&byte| byte == b'\n').nth(1);
        expected.starts_with(output) && last.is_none_or(|line| line.starts_with(b"COMMIT"))
    };
    let rounds = std::env::var("WALROW_TEST_ROUNDS").map_or(60, |rounds| rounds.parse().unwrap());
    let mut places: Vec<_> =
        (0..rounds).map(|_| Lsn(random.range(wal.from.0 as i64..wal.to.0 as i64) as u64)).collect();
    // Page headers are a small target.
    places.extend((0..24).map(|offset| Lsn(wal.from.0.next_multiple_of(8192) + offset)));
    let mut refused = 0;
    for &lsn in &places {
        let mask = 1 << random.below(8);
        segments.flip(lsn, mask);
        let (output, result) = decode(&wal, &segments, Some(wal.to));
        // Padding and a few header bytes mean nothing.
        assert!(if result.is_ok() { output == expected } else { is_whole_prefix(&output) }, "at {lsn}: {result:?}");
        refused += usize::from(result.is_err_and(|error| error.to_string().contains("remedy:")));
        segments.flip(lsn, mask);
    }
    assert!(refused > places.len() / 2);

    places.sort();
    for &lsn in places.iter().rev().step_by(3) {
        segments.cut(lsn, random.one_in(2));
        let (output, result) = decode(&wal, &segments, None);
        assert!(
            is_whole_prefix(&output) && result.as_ref().is_ok_and(|report| report.to.0 <= lsn.0 + 8),
            "at {lsn}: {result:?}"
        );
    }
    let error = decode(&wal, &segments, Some(wal.to)).1.unwrap_err().to_string();
    assert!(error.contains("the WAL ends at") && error.contains(&segments.name(wal.from)), "{error}");
}

#[test]
fn a_record_that_a_crash_left_unfinished_is_passed_over() {
    for major in majors() {
        let cluster = Cluster::builder(major).initdb("--wal-segsize=1").start();
        let wal = Case::new("CREATE TABLE t (a int);\n-- start\nINSERT INTO t VALUES (1)").record_with(
            cluster.database(),
            |database| {
                // The message starts in one segment and ends in the next, which is then lost.
                let end = database
                    .query("SELECT pg_walfile_name(pg_logical_emit_message(true, 'torn', repeat('x', 1 << 20)))");
                cluster.crash();
                for entry in fs::read_dir(cluster.wal()).unwrap().map(Result::unwrap) {
                    if entry.file_name().len() == 24 && entry.file_name() >= *end {
                        fs::remove_file(entry.path()).unwrap();
                    }
                }
                cluster.start();
                database.query("INSERT INTO t VALUES (2)");
            },
        );
        wal.assert_same("test_decoding", &[]);
        assert_eq!(String::from_utf8(wal.walrow("test_decoding", &[])).unwrap().matches("INSERT").count(), 2);
    }
}
