//! Catalogs that the WAL at hand does not connect to the range.

use super::{EVOLVING, assert_prints, decode, newest, save, segments, small_segments, switch};
use crate::ddl::{after_mark, extremes};
use crate::support::{Case, Cluster, Run, Seed, majors};

#[test]
fn across_a_gap_old_tables_are_trusted_with_a_note_and_others_stop_by_name() {
    for major in extremes() {
        let pg = small_segments(major).start();
        let script = "CREATE TYPE mood AS ENUM ('calm'); CREATE TABLE steady (id int PRIMARY KEY); CREATE TABLE altered (id int);
            CREATE TABLE typed (m mood); CREATE TABLE emptied (id int); CREATE TABLE followed (id int);
            SELECT pg_switch_wal();
            -- start
            INSERT INTO steady VALUES (1); INSERT INTO followed VALUES (1); ALTER TABLE followed RENAME id TO n;
            INSERT INTO altered VALUES (1); INSERT INTO typed VALUES ('calm'); INSERT INTO emptied VALUES (1)";
        let wal = Case::new(script).record_in(pg.database());
        switch(&pg);
        let archive = segments(&pg, wal.from, wal.to);
        wal.database.query("ALTER TABLE altered ADD more int; ALTER TYPE mood RENAME VALUE 'calm' TO 'still'");
        save(&wal.catalog()).args(["-d", &wal.database.conninfo()]).bytes();
        let table = |name: &str| {
            let mut command = decode(&wal, [&archive]);
            command.arg("--catalog").arg(wal.catalog()).args(["--table", name]);
            command
        };

        for (name, row) in
            [("steady", "steady: INSERT: id[integer]:1\n"), ("followed", "followed: INSERT: id[integer]:1\n")]
        {
            let (output, notes) = table(name).exits(0);
            assert!(String::from_utf8(output).unwrap().contains(row), "{name} on {major}");
            assert!(notes.contains("keys and publications are assumed"), "{notes}");
        }
        table("altered").fails(1, &["public.altered", "--assume-catalog"]);
        table("typed").fails(1, &["public.typed", "--assume-catalog"]);
        assert!(table("altered").arg("--assume-catalog").text().contains("id[integer]:1 more[integer]:null"));

        wal.database.query("TRUNCATE emptied");
        save(&wal.catalog()).args(["-d", &wal.database.conninfo()]).bytes();
        table("emptied").fails(1, &["no table in the catalog has the file number"]);
        table("emptied").arg("--assume-catalog").fails(3, &["are left out"]);
    }
}

#[test]
fn a_catalog_older_than_the_wal_at_hand_is_refused_unless_it_is_assumed() {
    let pg = small_segments(newest()).start();
    let (mut start, mut from) = Default::default();
    let case = Case::new("CREATE TABLE t (v text);\n-- start\nINSERT INTO t VALUES ('mark')").seeds(&[Seed::Before]);
    let mut wal = case.record_with(pg.database(), |database| {
        switch(&pg);
        start = switch(&pg);
        pg.query("CHECKPOINT");
        from = pg.flushed_lsn();
        database.query("INSERT INTO t VALUES ('a'); ALTER TABLE t ADD w int; INSERT INTO t VALUES ('b', 1)");
    });
    wal.from = from;
    let mut command = decode(&wal, [segments(&pg, start, wal.to)]);
    command.arg("--catalog").arg(wal.catalog()).fails(1, &["the WAL from there on is not at hand", "segment 00000001"]);
    assert_prints(command.arg("--assume-catalog"), &after_mark(&wal));
}

#[test]
fn ddl_that_began_before_the_wal_at_hand_stops_a_range_that_it_may_concern() {
    let pg = small_segments(newest()).start();
    let (mut start, mut from) = Default::default();
    let case = Case::new("CREATE TYPE e AS ENUM ('a'); CREATE TABLE t (e e, v text);\n-- start\n");
    let mut wal = case.record_with(pg.database(), |database| {
        let mut open = database.session();
        open.run("BEGIN; ALTER TYPE e RENAME VALUE 'a' TO 'b'");
        start = switch(&pg);
        pg.query("CHECKPOINT");
        from = pg.flushed_lsn();
        database.query("INSERT INTO t VALUES ('a', 'mark')");
        open.run("COMMIT");
        database.query("INSERT INTO t VALUES ('b')");
    });
    wal.from = from;
    save(&wal.catalog()).args(["-d", &wal.database.conninfo()]).bytes();
    let archive = segments(&pg, start, pg.flushed_lsn());
    decode(&wal, [&archive]).arg("--catalog").arg(wal.catalog()).fails(1, &["began before the earliest segment"]);

    let mut from_earliest = crate::support::walrow();
    from_earliest.args(["decode", "-f", "test_decoding", "--catalog"]).arg(wal.catalog()).arg(archive);
    let rows = from_earliest.text();
    assert!(rows.contains("e[public.e]:'b' v[text]:null") && !rows.contains("mark"), "{rows}");
}

#[test]
fn a_catalog_of_another_cluster_or_database_is_refused() {
    let wal = Case::new(EVOLVING).seeds(&[Seed::Before]).record(newest());
    let other = Cluster::builder(newest()).fresh().start();
    let id = other.query("SELECT system_identifier FROM pg_control_system()");
    let data = other.data().display().to_string();
    for seed in [["-d", &other.conninfo("postgres")], ["--pgdata", &data]] {
        let mut command = crate::support::walrow();
        command.arg("decode").arg(wal.database.cluster.wal()).args(seed).fails(1, &["another cluster", &id]);
    }
    wal.decode(Seed::Before, "json", &[])
        .args(["--database", "postgres"])
        .fails(1, &[&wal.database.name, "not postgres"]);
}

#[test]
fn a_catalog_of_another_timeline_branch_is_refused() {
    let primary = small_segments(majors()[0]).start();
    let standby = primary.standby();
    let wal = Case::new(EVOLVING).record_in(primary.database());
    standby.catch_up(&primary);
    standby.promote();
    let on_standby = standby.conninfo(&wal.database.name);
    standby.psql(&wal.database.name).args(["-c", "ALTER TABLE u RENAME m TO forked"]).bytes();
    let refused = |wal_of: &Cluster, conninfo: &str| {
        save(&wal.catalog()).args(["-d", conninfo]).bytes();
        // Each branch goes on past the other's catalog.
        (0..2).for_each(|_| _ = switch(wal_of));
        decode(&wal, [wal_of.wal()]).arg("--catalog").arg(wal.catalog()).fails(1, &["another timeline branch"]);
    };
    refused(&primary, &on_standby);
    refused(&standby, &wal.database.conninfo());
}

#[test]
fn without_full_page_writes_rows_decode_but_ddl_is_not_guessed_at() {
    for major in extremes() {
        let pg = Cluster::builder(major).conf("full_page_writes = off").start();
        if pg.query("SHOW data_checksums") == "on" {
            pg.stop();
            pg.command("pg_checksums").args(["--disable", "--no-sync"]).arg(pg.data()).under_server_account().bytes();
            pg.start();
        }
        let script = "CREATE TABLE t (id int PRIMARY KEY); CHECKPOINT;
            -- start
            INSERT INTO t VALUES (1); UPDATE t SET id = 2; CREATE TABLE u (a text); INSERT INTO u VALUES ('new')";
        let wal = Case::new(script).seeds(&[Seed::Live, Seed::Before, Seed::Pgdata]).record_in(pg.database());
        wal.assert_same("test_decoding", &[]);
        wal.database.query("ALTER TABLE t RENAME id TO n");
        for seed in [Seed::Live, Seed::Pgdata] {
            wal.decode(seed, "test_decoding", &[]).fails(1, &["full_page_writes", "--assume-catalog"]);
        }
    }
}
