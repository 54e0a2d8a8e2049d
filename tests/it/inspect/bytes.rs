//! Records that have been changed, and given the checksum to match.

use std::fs;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::process::Command;

use serde_json::Value;
use walrow::Lsn;

use super::{WORKLOADS, Workload, objects, parse, text};
use crate::support::{Random, Run, scratch, walrow};

const SEGMENT: u64 = 16 << 20;
const PAGE: u64 = 8192;

/// A copy of a workload's WAL.
struct Copy {
    folder: PathBuf,
    wal: &'static Workload,
}

impl Copy {
    fn of(wal: &'static Workload) -> Self {
        let folder = scratch("edited");
        for file in fs::read_dir(wal.cluster.wal()).unwrap().flatten().filter(|file| file.file_name().len() == 24) {
            fs::copy(file.path(), folder.join(file.file_name())).unwrap();
        }
        Self { folder, wal }
    }

    /// Changes the record if it lies within one page, and says whether it does.
    fn edit(&self, record: &Value, change: impl FnOnce(&mut [u8])) -> bool {
        let (Lsn(lsn), length) = (text(&record["lsn"]).parse().unwrap(), record["length"].as_u64().unwrap());
        if lsn % PAGE + length > PAGE {
            return false;
        }
        let path = self.folder.join(format!("00000001{:016X}", lsn / SEGMENT));
        let (file, mut bytes) =
            (fs::File::options().read(true).write(true).open(path).unwrap(), vec![0; length as usize]);
        file.read_exact_at(&mut bytes, lsn % SEGMENT).unwrap();
        change(&mut bytes);
        let checksum = crc32c::crc32c_append(crc32c::crc32c(&bytes[24..]), &bytes[..20]);
        bytes[20..24].copy_from_slice(&checksum.to_le_bytes());
        file.write_all_at(&bytes, lsn % SEGMENT).unwrap();
        true
    }

    fn inspect(&self) -> Command {
        let mut command = walrow();
        command.arg("inspect").arg(&self.folder).args(["--from", &self.wal.from, "--to", &self.wal.to, "--json"]);
        command
    }
}

impl Drop for Copy {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.folder);
    }
}

#[test]
fn the_check_names_the_record_whose_result_differs() {
    let copy = Copy::of(WORKLOADS.last().unwrap());
    let locks = objects(copy.wal.bare().args(["--kind", "heap/lock"]));
    // The lock's strength is in the last byte but one.
    let weaken = |bytes: &mut [u8]| bytes[bytes.len() - 2] ^= 0x08;
    let lock =
        locks.iter().find(|lock| lock["blocks"][0]["image"]["apply"] == false && copy.edit(lock, weaken)).unwrap();
    let (stdout, stderr) = copy.inspect().arg("--check").exits(1);
    let [record, totals] = &parse(&stdout)[..] else { panic!("{stderr}") };
    assert_eq!((&record["lsn"], totals["different"].as_u64()), (&lock["lsn"], Some(1)));
    assert_ne!(record["differences"][0]["redo"]["infomask"], record["differences"][0]["image"]["infomask"]);
    assert!(stderr.contains(&format!("1 of {} tuples differ", totals["tuples_compared"])), "{stderr}");
}

#[test]
fn an_extensions_records_go_by_number() {
    let copy = Copy::of(WORKLOADS.last().unwrap());
    let inserts = objects(copy.wal.bare().args(["--kind", "insert_leaf"]));
    assert!(inserts.iter().any(|record| copy.edit(record, |bytes| bytes[17] = 130)));
    let found = parse(&copy.inspect().args(["--rmgr", "130"]).bytes());
    assert_eq!(
        found.iter().map(|record| [&record["rmgr"], &record["kind"]]).collect::<Vec<_>>(),
        [["custom130", "UNKNOWN (0)"]]
    );
}

#[test]
fn images_are_printed_as_whole_pages() {
    for wal in &*WORKLOADS {
        let insert = &objects(wal.bare().args(["--table", &wal.small_file, "--kind", "insert", "--hex"]))[0];
        let block = &insert["blocks"][0];
        let (page, data) = (text(&block["image"]["page"]), text(&block["data"]));
        // The row (1, 'one') is the page's last 8 bytes.
        assert_eq!((page.len(), &page[16384 - 16..]), (16384, "01000000096f6e65"));
        assert!(data.ends_with("01000000096f6e65") && insert["main"]["data"] == "010000");
    }
}

#[test]
fn records_that_make_no_sense_are_marked_and_nothing_panics() {
    for wal in [&WORKLOADS[0], WORKLOADS.last().unwrap()] {
        let (copy, mut random, records) = (Copy::of(wal), Random::new(5), objects(&mut wal.bare()));
        for record in &records {
            copy.edit(record, |bytes| match random.below(4) {
                // Any kind of any resource manager but the one that switches segments.
                0 => (bytes[16], bytes[17]) = (random.bits() as u8, 1 + random.below(22) as u8),
                1 if bytes.len() > 24 => bytes[24 + random.below(bytes.len() - 24)] = random.bits() as u8,
                2 if bytes.len() > 40 => bytes[bytes.len() - 1 - random.below(14)] = random.bits() as u8,
                _ => {}
            });
        }
        let catalog = ["--catalog", wal.catalog.to_str().unwrap(), "--assume-catalog"];
        for arguments in [&["--hex=main,blocks"][..], &["--summary"], &["--check"], &["--page", "*:0"]] {
            let (stdout, stderr) = copy.inspect().args(catalog).args(arguments).exits(1);
            let printed = parse(&stdout);
            assert!(
                stderr.contains("LSN") && printed.iter().any(|record| record.get("malformed").is_some()),
                "{stderr}"
            );
            assert!(arguments[0] != "--hex=main,blocks" || printed.len() == records.len());
        }
    }
}
