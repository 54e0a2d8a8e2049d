//! The incremental backups of PostgreSQL 17 and later, with no `pg_combinebackup`.

use std::path::PathBuf;
use std::process::Command;
use std::sync::LazyLock;

use super::{Moment, archiving, base_backup, copy_to, filled, story};
use crate::export::assert_tables;
use crate::support::files::{copy_of, files, flip, name};
use crate::support::installation::majors_since;
use crate::support::{Run, scratch};
use crate::verify::{assert_problem, report, verify};

const FORMATS: [&[&str]; 3] = [&[], &["-Ft"], &["-Ft", "-Z1"]];

struct Chains {
    archive: PathBuf,
    /// A full backup and two increments, each in the plain format and in a tar format, and the moments after them.
    rounds: Vec<([PathBuf; 2], Moment)>,
    /// The path of the table `still` in a data directory.
    still: String,
}

static CHAINS: LazyLock<Chains> = LazyLock::new(|| {
    let major = *majors_since(17).last().unwrap();
    // So that nothing but the manifest tells of an altered page.
    let cluster = archiving(major).initdb(if major >= 18 { "--no-data-checksums" } else { "" });
    let (database, archive) = (filled(cluster.conf("summarize_wal = on")), scratch("archive"));
    database.cluster.archive_with([copy_to(&archive)]);
    let mut parents = [None, None];
    let rounds = story(&database, 3, |round| {
        [0, 1].map(|chain| {
            let format = FORMATS[chain * (1 + round % 2)].iter().copied();
            let backup = base_backup(&database.cluster, &Vec::from_iter(format.chain(parents[chain].as_deref())));
            parents[chain] = Some(format!("--incremental={}/backup_manifest", backup.display()));
            backup
        })
    });
    Chains { archive, rounds, still: database.query("SELECT pg_relation_filepath('still')") }
});

fn backups(chain: usize, rounds: &[usize]) -> Vec<PathBuf> {
    rounds.iter().flat_map(|&round| ["--backup".into(), CHAINS.rounds[round].0[chain].clone()]).collect()
}

fn export(round: usize, backups: &[PathBuf]) -> Command {
    let mut export = CHAINS.rounds[round].1.export(&CHAINS.archive);
    export.args(backups);
    export
}

#[test]
fn a_chain_in_any_order_and_format_gives_the_servers_rows_after_each_of_its_backups() {
    assert!(files(&CHAINS.rounds[2].0[0]).iter().any(|file| name(file).starts_with("INCREMENTAL.")));
    for chain in [0, 1] {
        for (round, order) in [[2, 1, 0], [1, 0, 2], [0, 2, 1]].iter().enumerate() {
            assert_tables(&mut export(round, &backups(chain, order)), &CHAINS.rounds[round].1.tables);
        }
        let report = report(verify(&CHAINS.archive).args(backups(chain, &[0, 1, 2])), 0);
        assert!((0..3).all(|index| report["backups"][index]["files"] == "checked"), "{report}");
    }
}

#[test]
fn a_chain_with_a_link_missing_is_refused() {
    for rounds in [&[2][..], &[1, 2], &[0, 2]] {
        export(2, &backups(0, rounds)).arg("--table=big").fails(1, &["incremental"]);
    }
    // An increment of another full backup.
    export(1, &[backups(0, &[0]), backups(1, &[1])].concat()).arg("--table=big").fails(1, &["incremental"]);
    assert_problem(verify(&CHAINS.archive).args(backups(0, &[0, 2])), "backup", "incremental");
}

#[test]
fn a_file_that_differs_from_its_manifest_is_named() {
    let full = copy_of(&CHAINS.rounds[0].0[0]);
    // Within the text of its one row.
    flip(&full.join(&CHAINS.still), 8192 - 20);
    let chain = [vec!["--backup".into(), full], backups(0, &[1, 2])].concat();
    for round in [0, 2] {
        let (rows, said) = export(round, &chain).arg("--table=still").exits(1);
        assert!(said.contains(&CHAINS.still) && rows.len() <= "note\n".len(), "{said}");
    }
    assert_problem(verify(&CHAINS.archive).args(&chain), "backup", &CHAINS.still);
}
