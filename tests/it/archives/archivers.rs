//! What the real archivers write.

use std::fs;
use std::path::Path;

use super::{LOG, Log, cluster, name, record, segment_name};
use crate::support::installation::program;
use crate::support::pgbackrest::PgBackRest;
use crate::support::process::{command, give_to_server};
use crate::support::{Cluster, Run, scratch, walrow};

#[test]
fn an_archive_and_the_data_directory_together_give_the_whole_log() {
    let archive = scratch("archive");
    let gzip = format!("archive_command = 'gzip -1 <%p >{}/%f.gz'", archive.display());
    let cluster = cluster(&["archive_mode = on", &gzip]);
    let recording = record(&cluster);
    let log = Log::of(&recording);
    let (archived, _) = &log.segments[log.segments.len() - 2];
    cluster.wait_until(&format!("SELECT last_archived_wal >= '{archived}' FROM pg_stat_archiver"));
    cluster.stop();
    for (name, _) in &log.segments[..3] {
        fs::remove_file(cluster.wal().join(name)).unwrap();
    }
    log.assert_in(&[archive, cluster.data()]);
    cluster.start();
}

#[test]
fn pg_receivewal_is_read_up_to_the_end_of_its_partial_file() {
    let cluster = cluster(&[]);
    let recording = record(&cluster);
    let log = Log::of(&recording);
    // It stops only once it has something past the end.
    cluster.flushed_lsn();
    for flags in [&[][..], &["-Z", "1"]] {
        let folder = scratch("received");
        // It goes on from the last segment that it finds.
        super::write(&folder.join(&log.segments[0].0), &log.segments[0].1);
        let mut receive = cluster.command("pg_receivewal");
        receive.args(["-d", &cluster.conninfo("postgres"), "--no-sync", "--no-loop", "-E", &log.to.to_string()]);
        receive.args(flags).arg("-D").arg(&folder).bytes();
        let partial = format!("{}{}.partial", segment_name(log.to), if flags.is_empty() { "" } else { ".gz" });
        assert!(folder.join(partial).exists());
        log.assert_in(&[folder]);
    }
}

#[test]
fn a_base_backups_folder_gives_the_wal_in_its_tar_files() {
    let cluster = cluster(&[]);
    for flags in [&["-Ft"][..], &["-Ft", "-Z", "1"], &["-Ft", "-X", "fetch"]] {
        let backup = cluster.base_backup(flags);
        // The backup's WAL starts at its own checkpoint.
        let mut decode = walrow();
        decode.arg("decode").arg(&backup).args(["-d", &cluster.conninfo("postgres")]);
        let label = command("tar").arg("-xOf").arg(base_tar(&backup)).arg("backup_label").text();
        let start: walrow::Lsn = label.split_whitespace().nth(3).unwrap().parse().unwrap();
        decode.fails(0, &[&format!("starting at LSN {start},")]);
    }
}

fn base_tar(backup: &Path) -> std::path::PathBuf {
    ["base.tar", "base.tar.gz"].into_iter().map(|name| backup.join(name)).find(|path| path.exists()).unwrap()
}

#[test]
fn a_pgbackrest_archive_is_read_in_every_compression_and_with_its_passphrase_needs_pgbackrest() {
    let cluster = Cluster::builder(PgBackRest::major()).initdb("--wal-segsize=1").start();
    let recording = record(&cluster);
    let log = Log::of(&recording);
    let push = |options: &[&str]| {
        let folder = scratch("pgbackrest");
        let run = |arguments: &[&str]| {
            let mut run = command(PgBackRest::program());
            run.args(["--no-config", "--stanza=app", "--log-level-file=off"])
                .env("PGBACKREST_REPO1_CIPHER_PASS", "word");
            if options.is_empty() {
                run.env_remove("PGBACKREST_REPO1_CIPHER_PASS");
            }
            run.arg(format!("--pg1-path={}", cluster.data().display()));
            run.args(["repo1", "lock"].map(|name| format!("--{name}-path={}/{name}", folder.display())));
            run.args(options).args(arguments).under_server_account().bytes();
        };
        run(&["--no-online", "stanza-create"]);
        for ((name, _), packing) in log.segments.iter().zip(["gz", "lz4", "zst", "bz2", "none"].iter().cycle()) {
            let segment = cluster.wal().join(name);
            run(&[&format!("--compress-type={packing}"), "archive-push", segment.to_str().unwrap()]);
        }
        folder.join("repo1")
    };
    log.assert_in(&[push(&[])]);
    let mut encrypted = log.decode(&[push(&["--repo1-cipher-type=aes-256-cbc"])]);
    encrypted.fails(1, &["is encrypted", "PGBACKREST_REPO1_CIPHER_PASS"]);
    log.assert_output(encrypted.env("PGBACKREST_REPO1_CIPHER_PASS", "word"));
}

#[test]
fn a_barman_server_folder_is_read_needs_barman() {
    let (home, segments) = (scratch("barman"), LOG.plain().1);
    for compression in ["gzip", "pybzip2"] {
        let config = format!(
            "[barman]\nbarman_home = {home}\nbarman_user = {user}\nlog_file = {home}/log\ncompression = {compression}\n\
             [{compression}]\nconninfo = host={home}\nbackup_method = postgres\narchiver = on\n",
            home = home.display(),
            user = command("id").arg("-un").under_server_account().text(),
        );
        let (config, server) = (super::write(&home.join("barman.conf"), config.as_bytes()), home.join(compression));
        // The last stays where archive_command put it.
        let arrive = |segment: &Path| {
            let file = super::write(&server.join("incoming").join(name(segment)), &fs::read(segment).unwrap());
            file.ancestors().take(3).for_each(give_to_server);
        };
        let (last, earlier) = segments.split_last().unwrap();
        earlier.iter().for_each(|segment| arrive(segment));
        command(program("barman/bin/barman"))
            .arg("-c")
            .arg(config)
            .args(["archive-wal", compression])
            .under_server_account()
            .bytes();
        arrive(last);
        let archived = server.join("wals/0000000100000000").join(name(&earlier[2]));
        assert!(fs::metadata(archived).unwrap().len() < super::SEGMENT_SIZE);
        LOG.assert_in(&[server]);
    }
}
