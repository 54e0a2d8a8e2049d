//! A copy of a cluster's WAL, to take segments from or to damage.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::process::Command;

use walrow::Lsn;

use super::process::{scratch, walrow};
use super::recording::Recording;

pub struct Segments {
    pub folder: PathBuf,
    size: u64,
}

impl Segments {
    pub fn copy(wal: &Recording) -> Self {
        let (cluster, folder) = (&wal.database.cluster, scratch("wal copy"));
        for entry in
            fs::read_dir(cluster.wal()).unwrap().map(Result::unwrap).filter(|entry| entry.file_name().len() == 24)
        {
            fs::copy(entry.path(), folder.join(entry.file_name())).unwrap();
        }
        Self {
            folder,
            size: cluster.query("SELECT setting FROM pg_settings WHERE name = 'wal_segment_size'").parse().unwrap(),
        }
    }

    /// The name of the segment of timeline 1 that holds `lsn`.
    pub fn name(&self, lsn: Lsn) -> String {
        format!("00000001{:08X}{:08X}", lsn.0 >> 32, (lsn.0 & 0xFFFF_FFFF) / self.size)
    }

    pub fn path(&self, lsn: Lsn) -> PathBuf {
        self.folder.join(self.name(lsn))
    }

    /// The start of the next segment.
    pub fn after(&self, lsn: Lsn) -> Lsn {
        Lsn((lsn.0 + 1).next_multiple_of(self.size))
    }

    pub fn remove_before(&self, lsn: Lsn) {
        for entry in
            fs::read_dir(&self.folder).unwrap().map(Result::unwrap).filter(|entry| entry.path() < self.path(lsn))
        {
            fs::remove_file(entry.path()).unwrap();
        }
    }

    /// Flips the bits of `mask` in the byte at `lsn`. Doing it again mends the byte.
    pub fn flip(&self, lsn: Lsn, mask: u8) {
        let (file, mut byte) = (File::options().read(true).write(true).open(self.path(lsn)).unwrap(), [0]);
        file.read_exact_at(&mut byte, lsn.0 % self.size).unwrap();
        file.write_all_at(&[byte[0] ^ mask], lsn.0 % self.size).unwrap();
    }

    /// Ends the log at `lsn`, with zeros after it or with a short file.
    pub fn cut(&self, lsn: Lsn, zero_fill: bool) {
        for entry in
            fs::read_dir(&self.folder).unwrap().map(Result::unwrap).filter(|entry| entry.path() > self.path(lsn))
        {
            fs::remove_file(entry.path()).unwrap();
        }
        let file = File::options().write(true).open(self.path(lsn)).unwrap();
        file.set_len(lsn.0 % self.size).unwrap();
        if zero_fill {
            file.set_len(self.size).unwrap();
        }
    }

    /// `walrow decode -f test_decoding` of the copy, with the catalog from the server.
    pub fn decode(&self, wal: &Recording) -> Command {
        let mut command = walrow();
        command.arg("decode").arg(&self.folder).args(["-f", "test_decoding", "-d", &wal.database.conninfo()]);
        command
    }
}
