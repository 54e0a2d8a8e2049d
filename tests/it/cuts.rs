//! A range that is cut at any record gives two parts whose union is the whole.

use walrow::{Decoder, FormatName, FormatOptions, Framing, Lsn, Options};

use crate::support::recording::Recording;
use crate::support::{Case, Random, Run, Seed, majors};

/// Three connections with a table each. Savepoints come early and are often rolled back, and checkpoints are frequent.
fn script(random: &mut Random) -> String {
    let table = |own| {
        format!("CREATE TABLE t{own} (id int, n int, doc text); ALTER TABLE t{own} ALTER doc SET STORAGE EXTERNAL;\n")
    };
    let mut script: String = (0..3).map(table).collect();
    script += "-- start\nINSERT INTO t0 VALUES (0, 0, repeat('first', 500));
               BEGIN; SAVEPOINT s; INSERT INTO t1 VALUES (0); ROLLBACK TO s; RELEASE s; INSERT INTO t1 VALUES (1); COMMIT;\n";
    let (mut depths, mut prepared) = ([None; 3], [false; 3]);
    for step in 1..=48 {
        let own = if step > 45 { step - 46 } else { random.below(3) };
        let change = match random.below(8) {
            0 => format!("INSERT INTO t{own} VALUES ({step}, 0, repeat('v{step}', 900))"),
            1 | 2 => format!("UPDATE t{own} SET n = {step}"),
            3 => format!("DELETE FROM t{own} WHERE id % 5 = 1"),
            4 if random.one_in(3) => format!("ALTER TABLE t{own} ADD c{step} int DEFAULT {step}"),
            _ => format!("INSERT INTO t{own} VALUES ({step})"),
        };
        let (sql, depth) = match (depths[own], if step > 45 { 0 } else { random.below(10) }) {
            _ if std::mem::take(&mut prepared[own]) => (format!("COMMIT PREPARED 'p{own}'"), None),
            (None, 0 | 1) => ("CHECKPOINT".into(), None),
            (None, 2..=6) => (format!("BEGIN; SAVEPOINT s0; {change}"), Some(1)),
            (None, _) => (format!("BEGIN; {change}"), Some(0)),
            (Some(_), 0..=2) => ("COMMIT".into(), None),
            (Some(_), 3) => {
                prepared[own] = random.one_in(2);
                (if prepared[own] { format!("PREPARE TRANSACTION 'p{own}'") } else { "ROLLBACK".into() }, None)
            }
            (Some(depth @ 1..), 4..=6) => (format!("ROLLBACK TO s{}", depth - 1), Some(depth)),
            (Some(depth), 7) => (format!("SAVEPOINT s{depth}; {change}"), Some(depth + 1)),
            (depth, _) => (change, depth),
        };
        (depths[own], script) = (depth, format!("{script}-- on c{own}\n{sql};\n"));
    }
    script + "CHECKPOINT; UPDATE t0 SET n = -1;"
}

fn assert_parts_add_up(wal: &Recording, old_rows: bool) {
    let cluster = &wal.database.cluster;
    let decode = |from: Lsn, to: Lsn| {
        let (mut options, mut output) = (Options::default(), Vec::new());
        (options.wal, options.catalog, options.old_rows) = (vec![cluster.wal()], Some(wal.catalog()), old_rows);
        (options.from, options.to, options.jobs) = (Some(from.into()), Some(to.into()), 1.try_into().ok());
        let mut format = FormatOptions::new(FormatName::TestDecoding);
        // This shows where each transaction is taken to begin.
        format.framing = Framing::LsnLength;
        let report = Decoder::open(options).and_then(|decoder| decoder.write(&format, &mut output)).unwrap();
        assert_eq!(report.losses, [], "{from} to {to} on {}", cluster.major);
        output.escape_ascii().to_string()
    };
    let whole = decode(wal.from, wal.to);
    assert!(whole.matches("UPDATE").count() > 1);
    let mut dump = cluster.command("pg_waldump");
    let records =
        dump.arg("-p").arg(cluster.wal()).args(["-s", &wal.from.to_string(), "-e", &wal.to.to_string()]).text();
    let cuts: Vec<Lsn> =
        records.lines().filter_map(|line| line.split_once("lsn: ")?.1.split_once(',')?.0.parse().ok()).collect();
    assert!(cuts.len() > 80);
    for cut in cuts {
        assert_eq!(decode(wal.from, cut) + &decode(cut, wal.to), whole, "cut at {cut} on {}", cluster.major);
    }
}

fn record(major: u8, level: &str, seed: u64) -> Recording {
    let case = Case::new(&format!("-- initdb: --wal-segsize=1\n{}", script(&mut Random::new(seed))));
    let wal = case.conf(&format!("wal_level = {level}")).seeds(&[Seed::Before]).record(major);
    if level == "logical" {
        wal.assert_same("test_decoding", &[]);
    }
    wal
}

#[test]
fn at_every_record_on_the_newest() {
    assert_parts_add_up(&record(*majors().last().unwrap(), "logical", 1), false);
}

#[test]
fn at_every_record_with_old_rows_on_the_oldest() {
    assert_parts_add_up(&record(majors()[0], "logical", 2), true);
}

#[test]
fn at_every_record_with_old_rows_at_replica() {
    assert_parts_add_up(&record(*majors().last().unwrap(), "replica", 3), true);
}
