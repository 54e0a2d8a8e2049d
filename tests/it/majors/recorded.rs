//! Clusters of builds that cannot be installed: 9.4.26, and 15 with pages of 32 kB.
//!
//! Each archive of tests/recordings has the stopped `data`, the `case.sql` that was played in its database `app`, a
//! `range` of two LSNs, and as `expected` what that server's own test_decoding printed for it.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::support::compare::assert_same_output;
use crate::support::process::command;
use crate::support::{Run, scratch, walrow};

struct Recorded {
    folder: PathBuf,
    range: Vec<String>,
}

impl Recorded {
    fn unpack(archive: &str) -> Self {
        let (root, file) = (scratch("recording"), format!("tests/recordings/{archive}.tar.zst"));
        let packed = fs::File::open(Path::new(env!("CARGO_MANIFEST_DIR")).join(file)).unwrap();
        fs::write(root.join("tar"), zstd::decode_all(packed).unwrap()).unwrap();
        command("tar").current_dir(&root).args(["xf", "tar"]).bytes();
        let folder = root.join(archive.split_once('-').unwrap().1);
        let range = fs::read_to_string(folder.join("range")).unwrap().split_whitespace().map(String::from).collect();
        Self { folder, range }
    }

    fn whole(&self, subcommand: &str) -> Command {
        let mut walrow = walrow();
        walrow.args([subcommand, "--database=app", "--pgdata"]).arg(self.folder.join("data"));
        walrow
    }

    fn command(&self, subcommand: &str) -> Command {
        let mut walrow = self.whole(subcommand);
        walrow.args(["--from", &self.range[0], "--to", &self.range[1]]);
        walrow
    }
}

const ALL: [&str; 6] = ["9.4-everyday", "9.4-evolving", "9.4-interleaved", "9.4-rows", "9.4-toast", "15-large_pages"];

#[test]
fn each_recording_decodes_to_what_its_server_printed() {
    for name in ALL {
        let recorded = Recorded::unpack(name);
        let expected = fs::read(recorded.folder.join("expected")).unwrap();
        for flags in [&[][..], &[], &["--no-shortcut"]] {
            let found = recorded.command("decode").args(["-f", "test_decoding"]).args(flags).bytes();
            assert_same_output(name, "test_decoding", &expected, &found);
        }
    }
}

#[test]
fn the_other_commands_read_them_too() {
    for name in ALL {
        let recorded = Recorded::unpack(name);
        println!("{name}");
        assert!(recorded.command("log").text().contains("insert"));
        assert!(recorded.command("inspect").text().contains("COMMIT"));
        assert!(recorded.command("inspect").arg("--summary").text().contains("Heap"));
    }
    let rows = Recorded::unpack("9.4-rows");
    // The table is also truncated, which takes a backup to undo.
    let undo = String::from_utf8(rows.command("undo").args(["--table=keyed"]).exits(3).0).unwrap();
    assert!(undo.contains("SELECT pg_temp.expect(") && !undo.contains("CALL") && !undo.contains("=>"), "{undo}");
}

/// Its `before.csv` and `after.csv` are what COPY printed at the two ends of the range.
#[test]
fn tables_with_large_pages_are_exported_and_their_old_rows_found() {
    let recorded = Recorded::unpack("15-large_pages");
    let sorted = |text: String| std::collections::BTreeSet::from_iter(text.lines().map(String::from));
    for (at, file) in recorded.range.iter().zip(["before.csv", "after.csv"]) {
        let expected = sorted(fs::read_to_string(recorded.folder.join(file)).unwrap());
        assert!(sorted(recorded.whole("export").args(["--table=t", "--at", at]).text()) == expected, "{file}");
    }
}
