//! Seeds from data directories and base backups.

use std::fs;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use super::{EVOLVING, assert_prints, decode, newest, save, small_segments};
use crate::ddl::extremes;
use crate::support::database::Database;
use crate::support::process::command;
use crate::support::{Case, Cluster, Random, Run, Seed, majors, scratch, walrow};

/// The file of one of a database's relations.
fn file_of(database: &Database, relation: &str) -> PathBuf {
    database.cluster.data().join(database.query(&format!("SELECT pg_relation_filepath('{relation}')")))
}

/// Changes `pg_control`, and gives it the checksum to match.
fn forge_control(pg: &Cluster, change: impl FnOnce(&mut [u8])) {
    let (file, checked) = (pg.data().join("global/pg_control"), [288, 292, 308][usize::from(pg.major.max(17) - 17)]);
    let mut bytes = fs::read(&file).unwrap();
    let (fields, rest) = bytes.split_at_mut(checked);
    change(fields);
    rest[..4].copy_from_slice(&crc32c::crc32c(fields).to_le_bytes());
    fs::write(file, bytes).unwrap();
}

fn listing(folder: &Path) -> String {
    command("ls").args(["-lR", "--full-time"]).arg(folder).text()
}

#[test]
fn a_crashed_cluster_is_recovered_in_memory_and_left_untouched() {
    for major in majors() {
        let pg = small_segments(major).start();
        let wal = Case::new(&format!("{EVOLVING}; VACUUM FULL pg_class, pg_enum")).record_in(pg.database());
        let (expected, attributes) = (wal.server("test_decoding", &[]), file_of(&wal.database, "pg_attribute"));
        let block = wal
            .database
            .query("SELECT (ctid::text::point)[0] FROM pg_attribute WHERE attrelid = 'u'::regclass AND attname = 'w'");
        let mut open = wal.database.session();
        open.run(
            "BEGIN; ALTER TYPE mood RENAME TO prepared; PREPARE TRANSACTION 'p'; BEGIN; ALTER TABLE u RENAME m TO open",
        );
        pg.flushed_lsn();
        pg.crash();
        let torn = fs::File::options().write(true).open(attributes).unwrap();
        torn.write_all_at(&[0xAB; 4096], block.parse::<u64>().unwrap() * 8192).unwrap();
        let before = listing(&pg.data());
        assert_prints(&mut wal.decode(Seed::Pgdata, "test_decoding", &[]), &expected);
        assert_eq!(listing(&pg.data()), before);
    }
}

#[test]
fn pages_on_disk_that_are_later_than_the_redo_point_are_not_written_twice() {
    let pg = small_segments(majors()[0]).conf("full_page_writes = off").conf("shared_buffers = 256kB").start();
    let database = pg.database();
    let renames: String = (0..150)
        .map(|n| format!("ALTER TABLE t RENAME c{n} TO c{}; ALTER TABLE t ALTER id SET STATISTICS {n};", n + 1))
        .collect();
    database.query(&format!("CREATE TABLE t (id int, c0 int); CHECKPOINT; {renames} VACUUM pg_attribute; SELECT count(*) FROM pg_proc, (SELECT max(attname) FROM pg_attribute) _; ANALYZE"));
    let file = scratch("saved").join("catalog");
    pg.flushed_lsn();
    save(&file).arg("--pgdata").arg(pg.data()).bytes();
    let wal = Case::new("INSERT INTO t VALUES (1, 2)").record_in(database);
    assert_prints(decode(&wal, [pg.wal()]).arg("--catalog").arg(file), &wal.server("test_decoding", &[]));
}

#[test]
fn an_incremental_backup_is_refused() {
    let major = *crate::support::installation::majors_since(17).last().unwrap();
    let pg = small_segments(major).conf("summarize_wal = on").start();
    let manifest = pg.base_backup(&[]).join("backup_manifest");
    let backup = pg.base_backup(&["--incremental", manifest.to_str().unwrap()]);
    walrow().args(["decode", "--pgdata"]).arg(backup).fails(1, &["incremental backup", "repeat --backup"]);
}

#[test]
fn the_database_is_the_only_one_made_or_else_has_to_be_named() {
    let pg = small_segments(newest()).start();
    let decode = || {
        let mut command = walrow();
        command.args(["decode", "--pgdata"]).arg(pg.data());
        command
    };
    pg.query("CREATE TABLE in_postgres AS SELECT 1");
    assert!(decode().text().contains("in_postgres"));
    let one = pg.database();
    one.query("CREATE TABLE in_one AS SELECT 1");
    assert!(decode().text().contains("in_one"));
    let two = pg.database();
    decode().fails(1, &[&one.name, &two.name, "--database"]);
    decode().args(["--database", "absent"]).fails(1, &["there is no database absent", &one.name]);
}

#[test]
fn a_stopped_cluster_needs_no_wal_and_its_damage_is_named() {
    let pg = small_segments(newest()).start();
    let wal = Case::new(EVOLVING).record_in(pg.database());
    let expected = wal.server("test_decoding", &[]);
    let [types, attributes] = ["pg_type", "pg_attribute"].map(|catalog| file_of(&wal.database, catalog));
    pg.stop();
    let archive = scratch("archive").join("wal");
    fs::rename(pg.wal(), &archive).unwrap();
    let mut command = decode(&wal, [archive]);
    assert_prints(command.arg("--pgdata").arg(pg.data()), &expected);

    let map = types.with_file_name("pg_filenode.map");
    for (file, words) in
        [(types, "invalid header"), (map, "magic number"), (pg.data().join("global/pg_control"), "checksum")]
    {
        fs::File::options().write(true).open(&file).unwrap().write_all_at(&[0xFF; 32], 0).unwrap();
        command.fails(1, &[file.to_str().unwrap(), words]);
        if words == "invalid header" {
            fs::remove_file(&attributes).unwrap();
            command.fails(1, &[attributes.to_str().unwrap(), "missing"]);
        }
    }
    fs::write(pg.data().join("PG_VERSION"), "9.3\n").unwrap();
    command.fails(1, &["PostgreSQL 9.3"]);
    walrow().args(["decode", "--pgdata"]).arg(pg.root()).fails(1, &["not a data directory"]);
}

#[test]
fn a_catalog_in_several_segment_files_is_read_whole() {
    let pg = Cluster::builder(newest()).start();
    let wal = Case::new(EVOLVING).record_in(pg.database());
    let (expected, file) = (wal.server("test_decoding", &[]), file_of(&wal.database, "pg_attribute"));
    pg.stop();
    // Files of 40 pages stand in for those of a gigabyte.
    let relseg_size = if pg.major >= 19 { 228 } else { 220 };
    forge_control(&pg, |control| control[relseg_size..][..4].copy_from_slice(&40_u32.to_le_bytes()));
    let pages = fs::read(&file).unwrap();
    fs::write(file.with_extension("1"), &pages[40 * 8192..]).unwrap();
    fs::write(&file, &pages[..40 * 8192]).unwrap();
    assert_prints(&mut wal.decode(Seed::Pgdata, "test_decoding", &[]), &expected);
}

/// The range comes after the DDL here, so its rows are right only if the seed's own are.
#[test]
fn rows_are_judged_by_the_commit_log_and_multixacts_on_disk_and_in_the_wal() {
    for (major, checkpoint) in extremes().into_iter().flat_map(|major| [(major, "CHECKPOINT"), (major, "")]) {
        let pg = small_segments(major).start();
        let database = pg.database();
        database.play(&format!(
            "CREATE TYPE e AS ENUM ('a', 'b', 'c'); CREATE TABLE t (e e, es e[]); CHECKPOINT;
             -- on locker
             BEGIN; SELECT FROM pg_type WHERE typname IN ('e', '_e', 'int4') FOR KEY SHARE;
             -- on main
             SET lock_timeout = '20s'; UPDATE pg_type SET typispreferred = true WHERE typname = 'e';
             BEGIN; UPDATE pg_type SET typispreferred = true WHERE typname = '_e'; ROLLBACK;
             SELECT FROM pg_type WHERE typname = 'int4' FOR SHARE;
             -- on locker
             COMMIT;
             BEGIN; SAVEPOINT s; ALTER TABLE t ADD lost int; ROLLBACK TO s; ALTER TABLE t ADD kept int; COMMIT; {checkpoint}"
        ));
        let (file, from) = (scratch("saved").join("catalog"), pg.flushed_lsn());
        save(&file).arg("--pgdata").arg(pg.data()).bytes();
        let mut wal = Case::new("INSERT INTO t VALUES ('a', '{b,c}', 1)").record_in(database);
        wal.from = wal.from.max(from);
        assert_prints(decode(&wal, [pg.wal()]).arg("--catalog").arg(file), &wal.server("test_decoding", &[]));
    }
}

#[test]
fn a_base_backup_in_any_form_gives_the_catalog_of_a_database_since_dropped() {
    for major in extremes() {
        let (pg, tablespace) = (small_segments(major).start(), scratch("tablespace"));
        pg.query(&format!("CREATE TABLESPACE far LOCATION '{}'", tablespace.display()));
        let mapping = format!("-T{}={}", tablespace.display(), scratch("tablespace").display());
        let mut forms = vec![vec![&*mapping], vec!["-Ft", "-Xnone"], vec!["-Ft", "-Z1"]];
        if major >= 17 {
            forms.extend([vec!["-Ft", "--compress=lz4"], vec!["-Ft", "-Xfetch", "--compress=zstd:1"]]);
        }
        let mut backups = Vec::new();
        let wal = Case::new(EVOLVING).record_with(Database::create(&pg, "TABLESPACE far"), |database| {
            backups.extend(forms.iter().map(|form| pg.base_backup(form)));
            database.query("INSERT INTO u VALUES (3); ALTER TABLE u DROP m; INSERT INTO u VALUES (4)");
        });
        let expected = wal.server("test_decoding", &[]);
        pg.query(&format!("DROP DATABASE {}", wal.database.name));
        pg.flushed_lsn();
        for (backup, form) in backups.iter().zip(forms) {
            assert_prints(decode(&wal, [pg.wal()]).arg("--pgdata").arg(backup), &expected);
            let mut alone = walrow();
            alone.arg("decode").arg("--pgdata").arg(backup);
            if form.contains(&"-Xnone") {
                alone.fails(1, &["not consistent without the WAL"]);
            } else {
                assert!(alone.exits(0).1.contains("starting at LSN"));
            }
        }
        assert_prints(decode(&wal, [pg.wal()]).arg("--pgdata").arg(backups[2].join("base.tar.gz")), &expected);
    }
}

#[test]
fn a_flipped_bit_in_a_data_directory_fails_a_checksum() {
    for major in extremes() {
        let pg = small_segments(major).initdb("--data-checksums").start();
        let wal = Case::new(EVOLVING).record_in(pg.database());
        let [types, classes] = ["pg_type", "pg_class"].map(|catalog| file_of(&wal.database, catalog));
        let expected = wal.server("test_decoding", &[]);
        pg.stop();
        let mut command = decode(&wal, [pg.wal()]);
        assert_prints(command.arg("--pgdata").arg(pg.data()), &expected);

        let (map, control) = (types.with_file_name("pg_filenode.map"), pg.data().join("global/pg_control"));
        let random = &mut Random::new(major.into());
        for (file, len) in [(&types, 8192), (&classes, 8192), (&map, 500), (&control, 288)] {
            let (whole, place) = (fs::read(file).unwrap(), 8 + random.below(len - 8));
            let mut bytes = whole.clone();
            bytes[place] ^= 1 << random.below(8);
            fs::write(file, bytes).unwrap();
            command.fails(1, &[file.to_str().unwrap(), "checksum", "remedy:"]);
            fs::write(file, whole).unwrap();
        }
    }
}

#[test]
fn a_damaged_data_directory_that_no_checksum_gives_away_makes_nothing_panic() {
    let major = newest();
    let pg = small_segments(major).initdb(if major >= 18 { "--no-data-checksums" } else { "" }).start();
    let database = pg.database();
    let pages = ["pg_database", "pg_attribute", "pg_class", "pg_index"].map(|catalog| file_of(&database, catalog));
    pg.stop();
    let (mut options, saved, random) =
        (walrow::Options::default(), scratch("saved").join("catalog"), &mut Random::new(1));
    options.pgdata = Some(pg.data());
    let control = pg.data().join("global/pg_control");
    let mut spoil = |bytes: &mut [u8]| {
        (0..bytes.len() / 80).for_each(|_| bytes[random.below(bytes.len())] = *random.pick(&[0, 1, 0x80, 0xFF]));
    };
    let refused = pages.iter().chain([&control; 2]).cycle().take(18).filter(|&file| {
        let whole = fs::read(file).unwrap();
        if *file == control {
            forge_control(&pg, &mut spoil);
        } else {
            let mut bytes = whole.clone();
            spoil(&mut bytes);
            fs::write(file, bytes).unwrap();
        }
        let result = walrow::save_catalog(&options, &saved);
        fs::write(file, whole).unwrap();
        result.inspect_err(|error| assert!(error.to_string().contains("remedy:"), "{error}")).is_err()
    });
    assert!(refused.count() > 0 && walrow::save_catalog(&options, &saved).is_ok());
}
