//! Homes that the real Barman wrote.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::process::Command;

use super::{archiving, at_once, copy_to, filled, story};
use crate::support::files::{entries, files, name, write};
use crate::support::installation::{Installation, majors_since, program};
use crate::support::process::{command, give_to_server};
use crate::support::{Cluster, Run, majors, scratch};
use crate::verify::{report, verify};

struct Barman {
    home: PathBuf,
    config: PathBuf,
}

impl Barman {
    /// With each of `servers`, a name and lines of configuration, for the one cluster.
    fn new(cluster: &Cluster, servers: &[(&str, &str)]) -> Self {
        let (home, own) = (scratch("barman"), scratch("settings"));
        let mut config = format!(
            "[barman]\nbarman_home = {}\nbarman_user = {}\nlog_file = {}/log\npath_prefix = {}\n\
             archiver = on\nimmediate_checkpoint = true\ncompression = gzip\n",
            home.display(),
            command("id").arg("-un").under_server_account().text(),
            own.display(),
            Installation::of(cluster.major).bin.display(),
        );
        let incoming = |server: &str| home.join(server).join("incoming");
        for (server, lines) in servers {
            config += &format!("[{server}]\nconninfo = {}\n{lines}\n", cluster.conninfo("postgres"));
            fs::create_dir_all(incoming(server)).unwrap();
            incoming(server).ancestors().take(2).for_each(give_to_server);
        }
        cluster.archive_with(servers.iter().map(|(server, _)| copy_to(&incoming(server))));
        // Barman takes no backup before it has archived a segment.
        cluster.archive_all();
        let barman = Self { config: write(&own.join("barman.conf"), config.as_bytes()), home };
        at_once(servers, |(server, _)| barman.archive(server));
        barman
    }

    fn command(&self) -> Command {
        let mut barman = command(program("barman/bin/barman"));
        barman.arg("-c").arg(&self.config).under_server_account();
        barman
    }

    fn archive(&self, server: &str) {
        self.command().args(["archive-wal", server]).bytes();
    }

    fn backups(&self, server: &str) -> PathBuf {
        self.home.join(server).join("base")
    }

    /// Returns its id.
    fn backup(&self, server: &str, arguments: &[&str]) -> String {
        self.command().args(["backup", "--wait", server]).args(arguments).bytes();
        name(entries(&self.backups(server)).last().unwrap()).into()
    }
}

#[test]
fn backups_by_rsync_and_by_pg_basebackup_give_the_servers_rows_wherever_the_home_is_mounted() {
    let servers = [
        ("rsync", "backup_method = local-rsync\nreuse_backup = link\nbackup_options = concurrent_backup"),
        ("plain", "backup_method = postgres"),
        ("packed", "backup_method = postgres\nbackup_compression = gzip\nbackup_compression_level = 1"),
    ];
    let database = filled(archiving(*majors().last().unwrap()));
    let barman = Barman::new(&database.cluster, &servers);
    let rounds = story(&database, 2, |_| at_once(&servers, |(server, _)| barman.backup(server, &[])));
    at_once(&servers, |(server, _)| barman.archive(server));
    assert!(files(&barman.backups("rsync")).iter().any(|file| file.metadata().unwrap().nlink() == 2));

    // The links to tablespaces name the old place.
    let home = scratch("mounted").join("barman");
    fs::rename(&barman.home, &home).unwrap();
    for (index, (server, _)) in servers.iter().enumerate() {
        let [(first, early), (second, late)] = [0, 1].map(|round| (&rounds[round].0[index], &rounds[round].1));
        early.assert_from(&mut early.export(home.join(server)), first);
        late.assert_from(late.export(&home).args(["--stanza", server]), second);
        let mut named = late.command();
        crate::export::assert_tables(
            named.arg("--backup").arg(home.join(server).join("base").join(first)),
            &late.tables,
        );

        let report = report(&mut verify(home.join(server)), 0);
        let files = if *server == "rsync" { "no checksums" } else { "checked" };
        assert!(report["backups"][1]["files"] == files && report["backups"][1]["recoverable"] == true, "{report}");
    }
}

#[test]
#[cfg(feature = "s3")]
fn a_home_or_a_plain_tar_backup_that_was_copied_to_a_bucket_is_read_there_needs_seaweedfs() {
    use super::needs_seaweedfs::in_s3;
    let (store, database) = (crate::support::store::Store::shared(), filled(archiving(*majors().last().unwrap())));
    let barman = Barman::new(&database.cluster, &[("app", "backup_method = local-rsync\nreuse_backup = link")]);
    let back_up = |_| (barman.backup("app", &[]), super::base_backup(&database.cluster, &["-Ft"]));
    let ((id, tar), moment) = story(&database, 2, back_up).remove(1);
    barman.archive("app");
    let (home, tar) = (store.upload(&barman.home, "barman"), store.upload(&tar, "tar"));
    moment.assert_from(&mut in_s3(moment.export(&home)), &id);
    crate::export::assert_tables(in_s3(moment.export(&home)).args(["--backup", &tar]), &moment.tables);
}

#[test]
fn increments_of_postgresql_17_are_followed_to_their_parents() {
    let database = filled(archiving(*majors_since(17).last().unwrap()).conf("summarize_wal = on"));
    let barman = Barman::new(&database.cluster, &[("app", "backup_method = postgres")]);
    let rounds = story(&database, 3, |round| barman.backup("app", &["--incremental=latest"][..round.min(1)]));
    barman.archive("app");
    for (id, moment) in &rounds[1..] {
        assert!(files(&barman.backups("app").join(id)).iter().any(|file| name(file).starts_with("INCREMENTAL.")));
        moment.assert_from(&mut moment.export(&barman.home), id);
    }
    let (parent, moment) = (&rounds[1].0, &rounds[2].1);
    fs::remove_dir_all(barman.backups("app").join(parent)).unwrap();
    moment.export(&barman.home).arg("--table=big").fails(1, &[parent]);
}
