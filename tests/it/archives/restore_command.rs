//! `--restore-command`: segments that a shell command fetches one by one.

use std::fs;
use std::path::Path;
use std::process::Command;

use super::{LOG, Log, cluster, name, packed, record, write};
use crate::export::assert_tables;
use crate::repositories::FAILOVER;
use crate::support::files::entries;
use crate::support::{Run, scratch, walrow};

fn decode(places: &[&Path], restore: &str) -> Command {
    let mut decode = LOG.decode(places);
    decode.args(["--restore-command", restore]);
    decode
}

fn copy_from(folder: &Path) -> String {
    format!("cp {}/%f %p", folder.display())
}

#[test]
fn a_command_stands_for_the_archive_or_fills_its_holes() {
    let (folder, files) = LOG.plain();
    LOG.assert_output(&mut decode(&[], &copy_from(&folder)));

    let rest = scratch("archive");
    for file in [&files[2], files.last().unwrap()] {
        write(&rest.join(format!("{}.100%", name(file))), &packed("gzip", &fs::read(file).unwrap()));
        fs::remove_file(file).unwrap();
    }
    // What it prints is no part of the output.
    let unpack = format!("echo fetching %f && gzip -d <{}/%f.100%% >%p", rest.display());
    LOG.assert_output(&mut decode(&[&folder], &unpack));
}

#[test]
fn the_path_reaches_the_shell_as_data_whether_it_is_quoted_or_not() {
    let (folder, around) = (LOG.plain().0, scratch("around"));
    let temporary = around.join(r#"my "odd" $(touch ran) `touch ran` it's %f *"#);
    fs::create_dir(&temporary).unwrap();
    for path in ["%p", r#""%p""#, "'%p'"] {
        let mut decode = decode(&[], &format!("cp {}/%f {path}", folder.display()));
        LOG.assert_output(decode.arg("--temp-dir").arg(&temporary).current_dir(&around));
        assert!(entries(&around) == [temporary.clone()] && entries(&temporary).is_empty());
    }
}

#[test]
fn a_hole_is_named_and_a_command_that_always_fails_is_quoted() {
    let (folder, files) = LOG.plain();
    fs::remove_file(&files[3]).unwrap();
    decode(&[], &copy_from(&folder)).fails(1, &[name(&files[3])]);
    // The words are put together, so that a quotation of the command would not pass for its message.
    decode(&[], "printf 'the vault is %%s' locked >&2; false %f %p").fails(1, &["the vault is locked"]);
}

#[test]
fn a_server_or_its_data_directory_says_which_segments_to_ask_for() {
    let cluster = cluster(&[]);
    let recording = record(&cluster);
    let (log, database) = (Log::of(&recording), &recording.database);
    let restore = copy_from(&log.plain().0);
    let decode = |source: &[&str]| {
        let mut decode = walrow();
        decode.args(["decode", "-f", "test_decoding", "--restore-command", &restore]).args(source);
        decode.args(["--from", &log.from.to_string(), "--to", &log.to.to_string()]);
        decode
    };
    log.assert_output(&mut decode(&["-d", &database.conninfo()]));
    cluster.stop();
    for (name, _) in &log.segments[..3] {
        fs::remove_file(cluster.wal().join(name)).unwrap();
    }
    log.assert_output(&mut decode(&["--database", &database.name, "--pgdata", cluster.data().to_str().unwrap()]));
}

#[test]
fn from_a_backup_it_follows_the_history_files_to_the_newest_timeline() {
    let mut export = FAILOVER.moment.command();
    export.arg("--backup").arg(&FAILOVER.backup).args(["--restore-command", &copy_from(&FAILOVER.archive)]);
    assert_tables(&mut export, &FAILOVER.moment.tables);
}
