//! The cache of summaries: a second question reads less WAL, and no answer depends on the cache.

use std::fs::{self, File};
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::support::recording::Recording;
use crate::support::segments::Segments;
use crate::support::{Case, Cluster, Random, Run, Seed, majors, scratch, walrow};

const SETUP: &str =
    "CREATE TABLE busy (id int PRIMARY KEY, pad text); CREATE TABLE docs (id int PRIMARY KEY, n int, doc text);
    CREATE TABLE parted (id int, pad text) PARTITION BY HASH (id);
    CREATE TABLE p0 PARTITION OF parted FOR VALUES WITH (MODULUS 2, REMAINDER 0);
    CREATE TABLE p1 PARTITION OF parted FOR VALUES WITH (MODULUS 2, REMAINDER 1);\n-- start\n";
const NOISE: &str = "(SELECT string_agg(md5(n || ' ' || g), '') FROM generate_series(1, 200) n)";

/// Two sessions' transactions, small and large, with savepoints, upserts, out-of-line values and DDL.
fn random_load(random: &mut Random) -> String {
    let mut script = format!("{SETUP}-- on main\n");
    for step in 0..70 {
        let (first, size) = (random.below(3000), *random.pick(&[1, 20, 900]));
        let ids = format!("generate_series({first}, {first} + {size}) g");
        let upsert = format!(
            "INSERT INTO busy SELECT g, repeat('{step}', 200) FROM {ids} ON CONFLICT (id) DO UPDATE SET pad = excluded.pad"
        );
        let statement = match random.below(16) {
            0 => "CHECKPOINT".into(),
            1 => format!("BEGIN; {upsert}; ROLLBACK"),
            2 => {
                format!("BEGIN; SAVEPOINT s; {upsert}; ROLLBACK TO s; SAVEPOINT t; UPDATE docs SET n = {step}; COMMIT")
            }
            3 | 4 => format!(
                "INSERT INTO docs SELECT g, 0, {NOISE} FROM generate_series({step}0, {step}9) g;
                 DELETE FROM docs WHERE id % 7 = {step} % 7"
            ),
            5 => format!("UPDATE docs SET n = {step} WHERE id % 3 = {step} % 3"),
            6 => format!("DELETE FROM busy WHERE id BETWEEN {first} AND {first} + {size}"),
            7 => format!(
                "ALTER TABLE docs ADD c{step} int DEFAULT {step}; CREATE TABLE made{step} AS SELECT g FROM {ids}"
            ),
            8 => (*random.pick(&["VACUUM FULL docs", "VACUUM FULL pg_class", "VACUUM busy", "TRUNCATE p0"])).into(),
            9 => format!(
                "SELECT 1;\n-- on other\nCOMMIT; BEGIN; CREATE TABLE IF NOT EXISTS own (id int); INSERT INTO own SELECT g FROM {ids};\n\
                 -- on main\nSELECT 1"
            ),
            10 => format!("INSERT INTO parted SELECT g, repeat('p', 300) FROM {ids}"),
            11 => "SELECT pg_switch_wal(); SELECT pg_logical_emit_message(true, 'in', 'it')".into(),
            _ => upsert,
        };
        script += &format!("{statement};\n");
    }
    script + "-- on other\nCOMMIT;\n-- on main\nSELECT pg_switch_wal();"
}

fn record(major: u8, level: &str, script: &str) -> Recording {
    let builder = Cluster::builder(major).initdb("--wal-segsize=1").wal_level(level);
    let cluster = builder.conf("autovacuum = off").conf("client_min_messages = error").start();
    Case::new(script).seeds(&[Seed::Before, Seed::Live]).record_in(cluster.database())
}

/// The exit status, and all that is printed.
fn answer(command: &mut Command) -> (Option<i32>, String) {
    let _deadline = crate::support::process::deadline(format!("{command:?}"));
    let output = command.output().unwrap();
    (output.status.code(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

fn files(folder: &Path) -> Vec<PathBuf> {
    let mut files: Vec<_> = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect();
    files.sort();
    files
}

#[test]
fn no_answer_depends_on_what_the_cache_holds() {
    let majors = majors();
    for (major, level) in
        [(majors[0], "replica"), (majors[majors.len() - 1], "logical"), (majors[majors.len() / 2], "replica")]
    {
        let mut random = Random::new(u64::from(major) + level.len() as u64);
        let wal = record(major, level, &random_load(&mut random));
        let (copy, shared) = (Segments::copy(&wal), scratch("cache"));
        let ask = |question: &str, seed: Seed| {
            let mut command = walrow();
            command.args(question.split(' ')).arg(&copy.folder).args(["--to", &wal.to.to_string()]);
            match seed {
                Seed::Before => command.arg("--catalog").arg(wal.catalog()),
                _ => command.args(["-d", &wal.database.conninfo()]),
            };
            command
        };
        let log = ask(&format!("log --json --no-cache --from={}", wal.from), Seed::Live).text();
        let lines: Vec<serde_json::Value> = log.lines().skip(1).map(|it| serde_json::from_str(it).unwrap()).collect();
        let mut questions: Vec<String> = ["log", "log --table=docs", "log --op=delete --json", "undo --table=docs"]
            .into_iter()
            .chain(["decode --table=parted", "decode --table=docs --old-rows", "decode --table=made* -f test_decoding"])
            .map(|question| format!("{question} --from={}", wal.from))
            .collect();
        for _ in 0..8 {
            let [one, other] = [(); 2].map(|()| random.pick(&lines));
            let [xid, other_xid] = [one, other].map(|line| &line["xid"]);
            let [commit, time] = ["commit_lsn", "commit_time"].map(|name| one[name].as_str().unwrap());
            questions.push(format!("undo --xid={xid} --from={}", wal.from));
            questions.push(format!("decode --old-rows --xid={xid} --xid={other_xid} --from={}", wal.from));
            questions.push(format!("log --from={}", random.pick(&[commit, time]).replace(' ', "T")));
        }
        let mut printed = 0;
        for question in questions {
            let (seed, own) = (*random.pick(&[Seed::Before, Seed::Live]), scratch("cache"));
            let expected = answer(ask(&question, seed).arg("--no-cache"));
            printed += usize::from(expected.0 == Some(0));
            for (cache, state) in [(&own, "empty"), (&own, "its own"), (&shared, "other questions'")] {
                let found = answer(ask(&question, seed).arg("--cache").arg(cache));
                assert!(
                    found == expected,
                    "{question} on {major} at {level}, cache {state}:\n{found:.999?}\n{expected:.999?}"
                );
            }
        }
        assert!(printed > 20, "only {printed} questions had an answer");
    }
}

/// Several finished segments. The first has a small transaction, and the rest a large one.
struct Archive {
    wal: Recording,
    copy: Segments,
    cache: PathBuf,
}

impl Archive {
    fn new() -> Self {
        let script = format!(
            "{SETUP}CHECKPOINT; INSERT INTO docs VALUES (1, 1, 'small'); SELECT pg_switch_wal();
             INSERT INTO busy SELECT g, repeat('x', 400) FROM generate_series(1, 9000) g; UPDATE busy SET id = 0 WHERE id = 1;
             SELECT pg_switch_wal();"
        );
        let wal = record(*majors().last().unwrap(), "replica", &script);
        Self { copy: Segments::copy(&wal), wal, cache: scratch("cache").join("new") }
    }

    fn ask(&self, question: &[&str]) -> Command {
        let (Recording { from, to, .. }, mut command) = (&self.wal, walrow());
        command.args(question).arg(&self.copy.folder).arg("--catalog").arg(self.wal.catalog());
        command.args([format!("--from={from}"), format!("--to={to}")]).arg("--cache").arg(&self.cache);
        command
    }

    /// Spoils the large transaction's segments after their first page. Returns the files.
    fn spoil_unnoticed(&self) -> Vec<File> {
        let large = self.copy.path(self.copy.after(self.wal.from))..self.copy.path(self.wal.to);
        let spoil = |path: PathBuf| {
            let file = File::options().write(true).open(path).unwrap();
            let time = file.metadata().unwrap().modified().unwrap();
            file.write_all_at(&vec![0xEE; (1 << 20) - 8192], 8192).unwrap();
            file.set_modified(time).unwrap();
            file
        };
        files(&self.copy.folder).into_iter().filter(|path| large.contains(path)).map(spoil).collect()
    }
}

#[test]
fn later_questions_read_only_the_segments_that_matter_until_a_file_changes() {
    let archive = Archive::new();
    let log = archive.ask(&["log"]).text();
    assert!(log.contains("public.busy: 9000 inserted") && log.contains("1 updated (id)"), "{log}");
    let spoilt = archive.spoil_unnoticed();
    assert!(spoilt.len() >= 4);

    assert_eq!(archive.ask(&["log"]).text(), log);
    let xid = archive.wal.database.query("SELECT xmin FROM docs");
    for question in [&["undo", "--xid", &xid][..], &["undo", "--table=docs"], &["decode", "--table=docs"]] {
        let mut live = walrow();
        live.args(archive.ask(question).get_args().filter(|it| *it != "--catalog" && *it != archive.wal.catalog()));
        assert!(live.args(["-d", &archive.wal.database.conninfo()]).text().contains("small"), "{question:?}");
    }

    spoilt[1].set_modified(std::time::SystemTime::now()).unwrap();
    archive.ask(&["log"]).fails(1, &["this is damage"]);
}

#[test]
fn a_cut_or_damaged_summary_is_made_again() {
    let (archive, mut random) = (Archive::new(), Random::new(1));
    let log = archive.ask(&["log"]).text();
    let summaries = files(&archive.cache);
    let contents = || summaries.iter().map(|path| fs::read(path).unwrap()).collect::<Vec<_>>();
    let sound = contents();
    assert!(sound.len() >= 5 && sound.iter().map(Vec::len).sum::<usize>() < 500_000);
    for round in 0..4 {
        for (index, (path, mut bytes)) in summaries.iter().zip(sound.clone()).enumerate() {
            let place = random.below(bytes.len());
            match (index + round) % 4 {
                0 => bytes.truncate(place),
                1 => bytes[place] ^= 0x10,
                2 => bytes.clone_from(&sound[(index + 1) % sound.len()]),
                _ => bytes.clear(),
            }
            fs::write(path, bytes).unwrap();
        }
        assert_eq!(archive.ask(&["log"]).text(), log);
        assert!(contents() == sound);
    }
}

#[test]
fn a_forged_summary_causes_no_panic() {
    let (archive, mut random) = (Archive::new(), Random::new(2));
    archive.ask(&["log"]).text();
    let summaries = files(&archive.cache);
    for _ in 0..150 {
        let path = random.pick(&summaries);
        let sound = fs::read(path).unwrap();
        let mut forged = sound[..sound.len() - 4].to_vec();
        // Its start has the lengths and places.
        let within = *random.pick(&[300, usize::MAX]);
        let place = random.below(forged.len().min(within));
        forged[place] ^= 1 << random.below(8);
        forged.extend(crc32c::crc32c(&forged).to_le_bytes());
        fs::write(path, forged).unwrap();
        let (status, printed) = answer(&mut archive.ask(&["log"]));
        assert!(matches!(status, Some(0 | 1 | 3)), "byte {place}: {printed}");
        fs::write(path, sound).unwrap();
    }
}

#[test]
fn the_cache_is_its_owners_alone_and_never_needed() {
    let archive = Archive::new();
    let log = archive.ask(&["log"]).text();
    let mode = |path: &Path| fs::metadata(path).unwrap().permissions().mode() & 0o777;
    assert_eq!((mode(&archive.cache), mode(&files(&archive.cache)[0])), (0o700, 0o600));

    let by_default = |home: &Path, flags: &[&str]| {
        let (with_cache, mut command) = (archive.ask(&["log"]), walrow());
        let arguments = with_cache.get_args();
        command.args(with_cache.get_args().take(arguments.len() - 2)).args(flags).env("XDG_CACHE_HOME", home).text()
    };
    let home = scratch("home");
    assert_eq!((by_default(&home, &["--no-cache"]), files(&home)), (log.clone(), vec![]));
    assert_eq!((by_default(&home, &[]), files(&home)), (log.clone(), vec![home.join("walrow")]));
    // The first cannot be made, and the second is where walrow never writes.
    for home in [files(&archive.cache).remove(0), archive.wal.database.cluster.data()] {
        assert_eq!(by_default(&home, &[]), log);
        assert!(!home.join("walrow").exists());
    }
    let inside = Archive { cache: archive.copy.folder.join("cache"), ..archive };
    inside.ask(&["log"]).fails(2, &["cache"]);
}
