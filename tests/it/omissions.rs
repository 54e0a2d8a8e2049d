//! Rows that cannot be given are named, and those that can are not left out.

use std::fs;

use serde_json::Value;
use walrow::{Decoder, FormatName, FormatOptions, Loss};

use crate::support::cluster::wait_for;
use crate::support::frozen::Frozen;
use crate::support::installation::majors_since;
use crate::support::process::command;
use crate::support::segments::Segments;
use crate::support::{Case, Cluster, Run, Seed, majors, scratch, walrow};

fn operations(json: &str) -> Vec<String> {
    let lines = json.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    lines.map(|line| format!("{} {}", line["op"].as_str().unwrap(), line["table"].as_str().unwrap())).collect()
}

#[test]
fn a_partition_belongs_to_its_parent_from_attach_until_it_is_wholly_detached() {
    let case = Case::new(
        "CREATE TABLE parent (n int) PARTITION BY LIST (n); CREATE TABLE part (n int);\n-- start
         ALTER TABLE parent ATTACH PARTITION part FOR VALUES IN (1, 2, 3);",
    );
    let cluster = Cluster::builder(*majors_since(14).last().unwrap()).start();
    let wal = case.record_with(cluster.database(), |database| {
        let mut writer = database.session();
        writer.run("BEGIN ISOLATION LEVEL REPEATABLE READ; INSERT INTO parent VALUES (1)");
        std::thread::scope(|scope| {
            scope.spawn(|| database.query("ALTER TABLE parent DETACH PARTITION part CONCURRENTLY"));
            wait_for("the detach", || database.query("SELECT inhdetachpending FROM pg_inherits") == "t");
            writer.run("INSERT INTO part VALUES (2); UPDATE parent SET n = 3 WHERE n = 1; COMMIT");
        });
        database.query("INSERT INTO part VALUES (1)");
    });
    for flags in [&[][..], &["--old-rows"]] {
        let json = wal.decode(Seed::Live, "json", &[]).args(["--table", "parent"]).args(flags).text();
        assert_eq!(
            operations(&json),
            ["alter_table part", "insert part", "insert part", "update part", "alter_table part"],
            "{flags:?}"
        );
    }
}

#[test]
fn a_range_within_a_stretch_of_minimal_wal_says_so_and_one_after_it_does_not() {
    for major in majors() {
        let cluster = Cluster::builder(major).wal_level("replica").start();
        let database = cluster.database();
        let keep = if major >= 13 { "wal_keep_size = '1GB'" } else { "wal_keep_segments = 64" };
        cluster.query(&format!(
            "SELECT pg_drop_replication_slot('keep_wal'); ALTER SYSTEM SET {keep};
             ALTER SYSTEM SET wal_level = minimal; ALTER SYSTEM SET max_wal_senders = 0"
        ));
        let load = |name: &str, before: &str| {
            let from = database.query(&format!("{before}; SELECT pg_current_wal_insert_lsn()"));
            database.query(&format!("CREATE TABLE {name} AS SELECT generate_series(1, 10) n"));
            [from, database.query("SELECT pg_current_wal_insert_lsn()")]
        };
        cluster.restart();
        let after_checkpoint = load("a", "CHECKPOINT");
        cluster.restart();
        let after_restart = load("b", "");
        cluster.query("ALTER SYSTEM RESET wal_level; ALTER SYSTEM RESET max_wal_senders");
        cluster.restart();
        let after_change = load("c", "");
        cluster.restart();
        let later = load("d", "");
        cluster.flushed_lsn();
        for ([from, to], status) in [(after_checkpoint, 3), (after_restart, 3), (after_change, 0), (later, 0)] {
            let mut decode = walrow();
            decode.arg("decode").arg(cluster.wal()).args(["-d", &database.conninfo(), "--from", &from, "--to", &to]);
            let (output, errors) = decode.exits(status);
            let rows = String::from_utf8(output).unwrap().matches(r#""op":"insert""#).count();
            assert!(
                if status == 3 { errors.contains("wal_level=minimal") } else { rows == 10 },
                "on {major}: {errors}"
            );
        }
    }
}

#[test]
fn a_copied_data_directory_is_not_read_through_its_link_to_a_live_tablespace() {
    let cluster = Cluster::builder(Cluster::newest().major).start();
    let (database, space, copies) = (cluster.database(), scratch("space"), scratch("copies"));
    database.query(&format!(
        "CREATE TABLESPACE space LOCATION '{}'; CREATE TABLE t TABLESPACE space AS SELECT generate_series(1, 5) n",
        space.display()
    ));
    cluster.stop();
    command("cp").arg("-a").args([cluster.data(), space.clone(), copies.clone()]).bytes();
    cluster.start();
    let from = cluster.flushed_lsn().to_string();
    database.query("TRUNCATE t");
    cluster.flushed_lsn();
    let decode = || {
        let mut decode = walrow();
        decode.arg("decode").arg(cluster.wal()).args(["-d", &database.conninfo(), "--from", &from, "--old-rows"]);
        decode.arg("--backup").arg(copies.join("data"));
        decode
    };
    decode().fails(1, &["pg_tblspc", space.to_str().unwrap(), "has changed since the copy", "remedy:"]);
    let link = fs::read_dir(copies.join("data/pg_tblspc")).unwrap().next().unwrap().unwrap().path();
    fs::remove_file(&link).unwrap();
    std::os::unix::fs::symlink(copies.join(space.file_name().unwrap()), link).unwrap();
    assert_eq!(decode().text().matches(r#""op":"delete""#).count(), 5);
}

#[test]
fn a_table_of_another_access_method_is_named_and_its_own_records_are_a_loss() {
    // No other method ships with PostgreSQL. This one logs as heap does.
    let wal = Case::new(
        "-- initdb: --wal-segsize=1\nCREATE EXTENSION bloom; CREATE ACCESS METHOD other TYPE TABLE HANDLER heap_tableam_handler;
         CREATE TABLE odd (n int) USING other; CREATE TABLE plain (n int); CREATE INDEX generic ON plain USING bloom (n);
         -- start
         INSERT INTO odd VALUES (1); INSERT INTO plain VALUES (1);",
    );
    let wal = wal.record(Cluster::newest().major);
    let (output, warnings) = wal.decode(Seed::Live, "json", &[]).exits(0);
    assert_eq!(operations(str::from_utf8(&output).unwrap()), ["insert odd", "insert plain"]);
    assert!(warnings.contains("public.odd has an access method other than heap") && !warnings.contains("plain"));
    assert_eq!(wal.decode(Seed::Live, "json", &[]).args(["--table", "plain"]).exits(0).1, "");
    // Once the catalog calls the index a table, its generic records are an access method's.
    let saved = scratch("catalog").join("saved");
    wal.database.query("UPDATE pg_class SET relkind = 'r' WHERE relname = 'generic'");
    walrow().args(["catalog", "save"]).arg(&saved).args(["-d", &wal.database.conninfo()]).bytes();
    let archive = Segments::copy(&wal);
    archive.cut(wal.to, true);
    let mut decode = walrow();
    decode.arg("decode").arg(&archive.folder).arg("--catalog").arg(saved).args(["--from", &wal.from.to_string()]);
    decode.arg("--assume-catalog").fails(3, &["changes to public.generic are left out"]);
}

#[test]
fn records_of_a_custom_resource_manager_are_a_loss() {
    let wal = Frozen::copy();
    let losses = || {
        let format = FormatOptions::new(FormatName::Json);
        Decoder::open(wal.options.clone()).and_then(|decoder| decoder.write(&format, std::io::sink())).unwrap().losses
    };
    assert_eq!(losses(), []);
    // The first insert into a user's table, and the first lock, which names no file.
    let word = |record: &[usize], at: usize| u32::from_le_bytes(std::array::from_fn(|byte| wal.wal[record[at + byte]]));
    let is_insert = |record: &&Vec<usize>| {
        wal.wal[record[17]] == 10 && wal.wal[record[16]] & 0x70 == 0 && word(record, 36) >= 16_384
    };
    let is_lock = |record: &&Vec<usize>| (wal.wal[record[17]], wal.wal[record[16]]) == (8, 0);
    wal.forge(wal.records.iter().find(is_insert).unwrap(), |bytes| bytes[17] = 128);
    assert!(matches!(losses()[..], [Loss::AccessMethod { .. }]), "{:?}", losses());
    wal.mend(wal.range.clone());
    wal.forge(wal.records.iter().find(is_lock).unwrap(), |bytes| bytes[17] = 129);
    assert!(matches!(losses()[..], [Loss::ResourceManager { id: 129, .. }]), "{:?}", losses());
}

#[test]
fn json_warns_of_a_change_that_does_not_say_which_row_it_is_of() {
    let wal = Cluster::newest().record(
        "CREATE TABLE keyed (n int PRIMARY KEY); CREATE TABLE bare (n int); CREATE TABLE log (n int);\n-- start
         INSERT INTO keyed VALUES (1); INSERT INTO bare VALUES (1); INSERT INTO log VALUES (1);
         UPDATE keyed SET n = n; DELETE FROM keyed; DELETE FROM bare;",
    );
    let warnings = wal.decode(Seed::Live, "json", &[]).exits(0).1;
    assert!(warnings.lines().count() == 1 && warnings.contains("public.bare has no replica identity"), "{warnings}");
    assert_eq!(wal.decode(Seed::Live, "json", &[]).arg("--old-rows").exits(0).1, "");
}
