//! Keeps the summaries of segments in a folder, a file a segment, for the next question to the same WAL.
//!
//! Invariant: the folder is disposable. A file that is missing, of another copy of the segment, cut, damaged or someone
//! else's counts as empty, and one that cannot be written is not missed.

use std::collections::VecDeque;
use std::fs::{self, DirBuilder};
use std::io::{self, Read, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::SystemTime;

use crate::base::{Cursor, Lsn, Set};
use crate::wal::{KeptFiles, Summaries, Summary};

/// The most that the folder holds. The files that were used longest ago go first.
const MAX_SIZE: u64 = 2 << 30;
/// More segments than a reader looks ahead are kept in memory, unless they take more than this.
const MAX_LOADED: (usize, usize) = (12, 32 << 20);
/// It changes with the layout of a summary, and with what is in one.
const MAGIC: &[u8] = b"walrow summaries 1\n";
const ENDING: &str = ".summary";

/// What ties summaries to the files that they are of.
pub(super) struct Identity {
    /// The cluster, the timeline and the segment.
    pub name: String,
    /// Where its copies are,
    pub places: String,
    /// and their sizes and times.
    pub versions: String,
    /// Whether it has to be unpacked or downloaded.
    pub is_dear: bool,
}

struct Loaded {
    start: Lsn,
    path: PathBuf,
    heading: Vec<u8>,
    is_dear: bool,
    summaries: Summaries,
}

pub(crate) struct Cache {
    folder: PathBuf,
    /// Whether to make summaries even of segments that are cheap to read.
    is_eager: bool,
    kept_files: KeptFiles,
    /// Oldest first.
    loaded: VecDeque<Loaded>,
    /// The segments that can have none.
    unfit: Set<Lsn>,
    /// The bytes that this run has written. It stops short of pushing out its own.
    written: u64,
    /// The segment whose file another thread is writing. That gives the size.
    saving: Option<(Lsn, JoinHandle<io::Result<u64>>)>,
}

impl Cache {
    pub fn new(folder: &Path, is_eager: bool, kept_files: KeptFiles) -> Self {
        Self {
            folder: folder.into(),
            is_eager,
            kept_files,
            loaded: VecDeque::new(),
            unfit: Set::default(),
            written: 0,
            saving: None,
        }
    }

    /// What a command has kept beside the summaries with [`Self::save_note`].
    pub fn note(folder: &Path, name: &str) -> Option<Vec<u8>> {
        fetch(&folder.join(format!("{name}{ENDING}")))
    }

    pub fn save_note(folder: &Path, name: &str, bytes: Vec<u8>) {
        _ = store(folder, &folder.join(format!("{name}{ENDING}")), bytes);
    }

    /// For the summaries that are made from now on.
    pub fn keep(&mut self, files: KeptFiles) {
        self.kept_files = files;
    }

    pub(super) fn get(&mut self, start: Lsn, identity: impl FnOnce() -> Option<Identity>) -> Option<&mut Summaries> {
        if self.unfit.contains(&start) {
            return None;
        }
        let at = self.loaded.iter().rposition(|loaded| loaded.start == start).or_else(|| {
            let Some(identity) = identity() else {
                self.unfit.insert(start);
                return None;
            };
            self.make_room();
            if self.saving.as_ref().is_some_and(|(saved, _)| *saved == start) {
                self.finish_saving();
            }
            self.loaded.push_back(self.load(start, identity));
            Some(self.loaded.len() - 1)
        })?;
        let Loaded { summaries, is_dear, .. } = &mut self.loaded[at];
        let is_wanted = (self.is_eager || *is_dear) && self.written < MAX_SIZE;
        summaries.kept_files = is_wanted.then(|| Arc::clone(&self.kept_files));
        Some(summaries)
    }

    fn make_room(&mut self) {
        let size = |loaded: &Loaded| loaded.summaries.known.values().map(|summary| summary.size()).sum::<usize>();
        while let count @ 2.. = self.loaded.len()
            && (count >= MAX_LOADED.0 || self.loaded.iter().map(size).sum::<usize>() > MAX_LOADED.1)
        {
            self.save_oldest();
        }
    }

    fn load(&self, start: Lsn, Identity { name, places, versions, is_dear }: Identity) -> Loaded {
        let path = self.folder.join(format!("{name}-{:08x}{ENDING}", crc32c::crc32c(places.as_bytes())));
        let heading = [MAGIC, places.as_bytes(), b"\0", versions.as_bytes(), b"\0"].concat();
        let known =
            read(&path, &heading).unwrap_or_default().into_iter().map(|it| (it.span.start, Arc::new(it))).collect();
        Loaded { start, path, heading, is_dear, summaries: Summaries { known, ..Summaries::default() } }
    }

    fn save_oldest(&mut self) {
        if let Some(oldest) = self.loaded.pop_front().filter(|oldest| oldest.summaries.has_changed) {
            self.finish_saving();
            let (start, folder) = (oldest.start, self.folder.clone());
            self.saving = thread::Builder::new().spawn(move || write(&folder, oldest)).ok().map(|it| (start, it));
        }
    }

    fn finish_saving(&mut self) {
        if let Some((_, saving)) = self.saving.take() {
            self.written = self.written.saturating_add(saving.join().ok().and_then(Result::ok).unwrap_or(MAX_SIZE));
        }
    }
}

fn write(folder: &Path, Loaded { path, heading: mut bytes, summaries, .. }: Loaded) -> io::Result<u64> {
    bytes.reserve(summaries.known.values().map(|summary| summary.size() + 64).sum());
    summaries.known.values().for_each(|summary| summary.write(&mut bytes));
    store(folder, &path, bytes)
}

fn store(folder: &Path, path: &Path, mut bytes: Vec<u8>) -> io::Result<u64> {
    bytes.extend_from_slice(&crc32c::crc32c(&bytes).to_le_bytes());
    DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    // One that a kill leaves behind is pushed out like any other.
    let mut file = tempfile::Builder::new().suffix(ENDING).tempfile_in(folder)?;
    file.write_all(&bytes)?;
    file.persist(path)?;
    Ok(bytes.len() as u64)
}

fn read(path: &Path, heading: &[u8]) -> Option<Vec<Summary>> {
    let bytes = fetch(path)?;
    let mut data = Cursor::new(bytes.strip_prefix(heading)?);
    std::iter::from_fn(|| (!data.is_empty()).then(|| Summary::read(&mut data).ok())).collect()
}

fn fetch(path: &Path) -> Option<Vec<u8>> {
    let (mut file, mut bytes) = (fs::File::open(path).ok()?, Vec::new());
    file.metadata().ok().filter(|it| it.uid() == rustix::process::geteuid().as_raw() && it.len() <= MAX_SIZE)?;
    file.read_to_end(&mut bytes).ok()?;
    bytes.split_last_chunk().filter(|(content, crc)| crc32c::crc32c(content).to_le_bytes() == **crc)?;
    bytes.truncate(bytes.len() - 4);
    _ = file.set_modified(SystemTime::now());
    Some(bytes)
}

/// Deletes the summaries that were used longest ago until the rest take at most `limit`.
fn prune(folder: &Path, limit: u64) -> io::Result<()> {
    let own = fs::read_dir(folder)?.flatten().filter(|entry| entry.file_name().to_string_lossy().ends_with(ENDING));
    let mut files: Vec<_> =
        own.filter_map(|entry| entry.metadata().ok().map(|it| (it.modified().ok(), it.len(), entry.path()))).collect();
    files.sort();
    let mut size: u64 = files.iter().map(|(_, len, _)| len).sum();
    for (_, len, path) in files {
        if size > limit {
            size -= len;
            fs::remove_file(path)?;
        }
    }
    Ok(())
}

impl Drop for Cache {
    fn drop(&mut self) {
        while !self.loaded.is_empty() {
            self.save_oldest();
        }
        self.finish_saving();
        if self.written > 0 {
            _ = prune(&self.folder, MAX_SIZE);
        }
    }
}

#[test]
fn only_summaries_are_pruned_and_the_oldest_first() {
    let folder = tempfile::tempdir().unwrap();
    for (name, age) in [("a.summary", 1), ("b.summary", 3), ("c.summary", 2), ("notes", 9)] {
        fs::write(folder.path().join(name), [0; 100]).unwrap();
        let time = SystemTime::now() - std::time::Duration::from_secs(age);
        fs::File::open(folder.path().join(name)).unwrap().set_modified(time).unwrap();
    }
    prune(folder.path(), 250).unwrap();
    let exists = ["a.summary", "b.summary", "c.summary", "notes"].map(|name| folder.path().join(name).exists());
    assert_eq!(exists, [true, false, true, true]);
}
