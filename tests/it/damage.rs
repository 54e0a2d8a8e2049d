//! WAL that is missing, damaged, cut short or of another cluster: a true prefix and a clear error, never a wrong row.

use std::{fs, io};

use walrow::{
    Decoder, Error, FormatName, FormatOptions, InspectOptions, LogOptions, Lsn, Operation, Options, Report, UndoOptions,
};

use crate::support::frozen::{Frozen, fixture};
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

#[test]
fn the_segment_that_is_named_is_the_one_at_fault() {
    let wal = Case::new(
        "-- initdb: --wal-segsize=1\nCREATE TABLE t (id int); SELECT pg_switch_wal();\n-- start
         SELECT pg_logical_emit_message(false, 'in two segments', repeat('x', 1 << 20)); CHECKPOINT; SELECT pg_switch_wal();
         CHECKPOINT; INSERT INTO t VALUES (1);",
    );
    let wal = wal.seeds(&[Seed::Before]).record(Cluster::newest().major);
    let segments = Segments::copy(&wal);
    let (second, range) = (segments.after(wal.from), range(&wal));
    let skipping = || {
        let mut decode = segments.decode(&wal);
        decode.args(&range).arg("--skip-damage");
        decode
    };
    segments.flip(Lsn(second.0 - 5), 1);
    skipping().fails(3, &[&format!("the end of {}", segments.name(wal.from))]);
    segments.flip(Lsn(second.0 - 5), 1);

    fs::remove_file(segments.path(second)).unwrap();
    let mut offline = walrow();
    offline.arg("decode").arg(&segments.folder).arg("--catalog").arg(wal.catalog()).args(&range).arg("--skip-damage");
    offline.fails(1, &[&format!("segment {} is missing", segments.name(second))]);

    fs::remove_file(segments.path(wal.to)).unwrap();
    let errors = skipping().fails(3, &[&format!("{}: the segment is missing", segments.name(second))]);
    assert!(!errors.contains(&segments.name(wal.from)), "{errors}");
}

/// How many places each of the tests below damages, if not `WALROW_TEST_ROUNDS`.
fn rounds(usual: usize) -> usize {
    std::env::var("WALROW_TEST_ROUNDS").map_or(usual, |rounds| rounds.parse().unwrap())
}

fn decode(options: &Options, format: &FormatOptions) -> (Vec<u8>, Result<Report, Error>) {
    let mut output = Vec::new();
    let result = Decoder::open(options.clone()).and_then(|decoder| decoder.write(format, &mut output));
    (output, result)
}

/// Anywhere, or where the bytes say most: in a page's header, or near a record's start.
fn place(wal: &Frozen, headers: &[usize], random: &mut Random) -> usize {
    match random.below(5) {
        0 => *random.pick(headers),
        1 | 2 => {
            let record = random.pick(&wal.records);
            record[random.below(record.len().min(48))]
        }
        _ => wal.range.start + random.below(wal.range.len()),
    }
}

fn is_whole_prefix(output: &[u8], expected: &[u8]) -> bool {
    let last = output.rsplit(|&byte| byte == b'\n').nth(1);
    expected.starts_with(output) && last.is_none_or(|line| line.starts_with(b"COMMIT"))
}

fn is_clear(error: &Error) -> bool {
    ["0000000100000000000000", "\ncause: ", "\nremedy: "].iter().all(|words| error.to_string().contains(words))
}

#[test]
fn a_flipped_byte_gives_a_true_prefix_of_whole_transactions_and_a_clear_error() {
    let (wal, expected, random) =
        (Frozen::copy(), fs::read(fixture("test_decoding.out")).unwrap(), &mut Random::new(1));
    let (headers, rounds, mut refused) = (wal.headers(), rounds(2000), 0);
    for _ in 0..rounds {
        let (place, mask) =
            (place(&wal, &headers, random), [1 << random.below(8), random.bits() as u8][random.below(2)]);
        wal.write(place, &[wal.wal[place] ^ mask]);
        let (output, result) = decode(&wal.options, &FormatOptions::new(FormatName::TestDecoding));
        let is_right = match &result {
            // Padding and a few header bytes mean nothing.
            Ok(report) => output == expected && report.losses.is_empty(),
            Err(error) => is_whole_prefix(&output, &expected) && is_clear(error),
        };
        assert!(is_right, "{mask:02X} at {place}: {result:?}");
        refused += usize::from(result.is_err());
        wal.mend(place..place + 1);
    }
    assert!((rounds * 3 / 4..rounds).contains(&refused), "{refused}");
}

#[test]
fn a_cut_gives_every_transaction_before_it_and_an_error_if_more_was_asked_for() {
    let (wal, expected, random) =
        (Frozen::copy(), fs::read(fixture("test_decoding.out")).unwrap(), &mut Random::new(2));
    let is_commit = |record: &&Vec<usize>| wal.wal[record[17]] == 1 && matches!(wal.wal[record[16]] & 0x70, 0 | 0x30);
    let commits: Vec<_> = wal.records.iter().filter(is_commit).collect();
    let (headers, mut open_ended) = (wal.headers(), wal.options.clone());
    open_ended.to = None;
    for _ in 0..rounds(500) {
        let (place, has_end) = (place(&wal, &headers, random), random.one_in(2));
        wal.cut(place, random.one_in(2));
        let options = if has_end { &wal.options } else { &open_ended };
        let (output, result) = decode(options, &FormatOptions::new(FormatName::TestDecoding));
        assert!(is_whole_prefix(&output, &expected), "at {place}: {result:?}");
        match &result {
            Ok(_) if has_end => assert!(output == expected, "at {place}"),
            Ok(_) => {
                let whole = commits.iter().filter(|record| record[record.len() - 1] < place).count();
                assert!(String::from_utf8(output).unwrap().matches("\nCOMMIT ").count() >= whole, "at {place}");
            }
            Err(error) => assert!(has_end && is_clear(error), "at {place}: {error}"),
        }
        wal.mend(place..wal.range.end + 1000);
    }
}

/// Each way of reading, in turn.
fn read_somehow(options: &Options, turn: usize) -> Result<(), Error> {
    let mut options = options.clone();
    let with = |name, given: &[&str]| given.iter().fold(FormatOptions::new(name), |format, option| format.with(option));
    let pgoutput = |publications| with(FormatName::Pgoutput, &["proto_version=1", "messages", publications]);
    let formats = [
        with(FormatName::Json, &[]),
        with(FormatName::TestDecoding, &[]),
        with(FormatName::Sql, &[]),
        with(FormatName::Debezium, &[]),
        with(FormatName::Wal2json, &["include-default", "include-pk"]),
        pgoutput("publication_names=numbers,words,choices"),
        pgoutput("publication_names=everything").with("binary"),
    ];
    options.old_rows = turn.is_multiple_of(3);
    let mut undo = UndoOptions::default();
    undo.operations = vec![Operation::Update, Operation::Delete, Operation::Insert];
    match turn % 10 {
        7 => walrow::inspect(&options, &InspectOptions::default(), io::sink()).map(drop),
        8 => Decoder::open(options).and_then(|decoder| decoder.log(&LogOptions::default(), io::sink())).map(drop),
        9 => Decoder::open(options).and_then(|decoder| decoder.undo(&undo, io::sink())).map(drop),
        format => decode(&options, &formats[format]).1.map(drop),
    }
}

/// Changes a few bytes, at or just after the places that `choose` gives.
fn spoil(bytes: &mut [u8], random: &mut Random, choose: impl Fn(&mut Random) -> usize) {
    for _ in 0..=random.below(3) {
        let (place, edge) = (choose(random), *random.pick(&[0, 1, 0x7F, 0x80, 0xFF]));
        match random.below(3) {
            0 => bytes[place] ^= 1 << random.below(8),
            1 => bytes[place] = bytes[place].wrapping_add_signed(random.range(-3..4) as i8),
            _ => bytes[place..].iter_mut().take(1 << random.below(4)).for_each(|byte| *byte = edge),
        }
    }
}

#[test]
fn a_damaged_record_whose_checksum_is_right_makes_nothing_panic() {
    let (wal, random) = (Frozen::copy(), &mut Random::new(3));
    (0..10).for_each(|turn| read_somehow(&wal.options, turn).unwrap());
    // Index records are passed over.
    let records: Vec<_> = wal.records.iter().filter(|record| wal.wal[record[17]] != 11).collect();
    let rounds = rounds(300);
    let refused = (0..rounds).filter(|&turn| {
        let record = *random.pick(&records);
        let len = record.len();
        wal.forge(record, |bytes| {
            // The id, the kind, the start of the body, or its end, where the main data is.
            spoil(bytes, random, |random| match random.below(8) {
                0 => *random.pick(&[4, 16, 17]),
                1..4 => len - 1 - random.below((len - 24).min(40)),
                _ => 24 + random.below((len - 24).min(200)),
            });
        });
        let result = read_somehow(&wal.options, turn);
        wal.mend(record[0]..record[len - 1] + 1);
        result.is_err()
    });
    let refused = refused.count();
    assert!((1..rounds).contains(&refused), "{refused}");
}

#[test]
fn a_damaged_catalog_whose_checksum_is_right_makes_nothing_panic() {
    let (wal, random) = (Frozen::copy(), &mut Random::new(4));
    // Damage to a length only ends the reading, so it is mostly done to the cells of one, two or four bytes.
    let cells = wal.catalog.windows(4).enumerate().filter(|(_, len)| matches!(len, [1 | 2 | 4, 0, 0, 0]));
    let cells: Vec<_> =
        cells.map(|(at, len)| at + 3 + usize::from(len[0])).filter(|&at| at < wal.catalog.len()).collect();
    let rounds = rounds(150);
    let refused = (0..rounds).filter(|&turn| {
        let mut catalog = wal.catalog.clone();
        for _ in 0..=random.below(8) {
            let byte = &mut catalog[*random.pick(&cells)];
            *byte = *random.pick(&[0, 0xFF, byte.wrapping_add(1), byte.wrapping_sub(1)]);
        }
        if random.one_in(4) {
            spoil(&mut catalog, random, |random| 8 + random.below(40));
        }
        wal.write_catalog(&catalog);
        read_somehow(&wal.options, turn).is_err()
    });
    let refused = refused.count();
    assert!((1..rounds).contains(&refused), "{refused}");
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
