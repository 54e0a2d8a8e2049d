//! An archive that two clusters wrote, one before a pg_upgrade and one after.

use std::fs;
use std::path::Path;

use super::{Log, record, write};
use crate::support::installation::{Installation, majors_since};
use crate::support::{Cluster, Run, majors, scratch, walrow};

fn start(major: u8) -> Cluster {
    Cluster::builder(major).initdb("--wal-segsize=1 --data-checksums").start()
}

/// Copies its segments and history files as far as they are written.
fn archive(cluster: &Cluster, folders: &[&Path]) {
    let last = cluster.query(&format!("SELECT pg_walfile_name('{}')", cluster.flushed_lsn()));
    for entry in fs::read_dir(cluster.wal()).unwrap().map(Result::unwrap) {
        let name = entry.file_name().into_string().unwrap();
        if name.ends_with(".history") || name.len() == 24 && name <= last {
            folders.iter().for_each(|folder| _ = write(&folder.join(&name), &fs::read(entry.path()).unwrap()));
        }
    }
}

#[test]
fn the_catalog_chooses_its_cluster_in_an_archive_that_spans_an_upgrade() {
    let (flat, versioned) = (scratch("archive"), scratch("archive"));
    let first = start(majors()[0].min(17));
    let before = Log::of(&record(&first));
    // The old cluster ends on timeline 2, and the new one begins on 1 again.
    let old = first.standby();
    old.catch_up(&first);
    old.promote();
    [&first, &old].iter().for_each(|cluster| archive(cluster, &[&flat, &versioned.join("old")]));

    let new = start(*majors_since(old.major + 1).last().unwrap());
    for cluster in [&old, &new] {
        cluster.query("SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots");
        cluster.stop();
    }
    let mut upgrade = new.command("pg_upgrade");
    upgrade.args(["-U", "postgres", "--link", "-b"]).arg(&Installation::of(old.major).bin);
    upgrade.arg("-d").arg(old.data()).arg("-D").arg(new.data()).arg("--socketdir").arg(new.root());
    upgrade.under_server_account().current_dir(new.root()).bytes();
    new.start();
    new.query("SELECT pg_create_physical_replication_slot('keep_wal', true)");
    let recording = record(&new);
    let after = Log::of(&recording);
    archive(&new, &[&flat, &versioned.join("new")]);

    for folder in [&flat, &versioned] {
        before.assert_in(&[folder]);
        after.assert_in(&[folder]);
    }
    let mut follow = walrow();
    follow.args(["follow", "-f", "test_decoding", "-d", &recording.database.conninfo()]).arg(&flat);
    follow.args([format!("--from={}", after.from), format!("--to={}", after.to)]);
    after.assert_output(follow.arg("--state").arg(scratch("state")));

    // A last segment that only looks like another major's is damage, and not the end of the log.
    let (folder, files) = after.plain();
    let mut last = fs::read(files.last().unwrap()).unwrap();
    last[1] ^= 1;
    let damaged = write(files.last().unwrap(), &last);
    after.decode(&[&folder]).fails(1, &[super::name(&damaged)]);
}
