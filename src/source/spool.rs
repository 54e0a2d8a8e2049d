//! Keeps bytes that were dear to get, by unpacking or over the network, so that a second pass need not get them again.
//!
//! They go to one file that never has a name, so only this process can read it, and it is gone however the process
//! ends. Its blocks are reused once nothing refers to them. Blocks of zeros, which fill a segment after a switch, take
//! no room. Where the folder is too small for even the few segments that are being read, those are held in memory.

use std::collections::VecDeque;
use std::fs::File;
use std::io::ErrorKind::{FileTooLarge, QuotaExceeded, StorageFull};
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use super::SourceError;
use super::blob::{Blob, ReadAt};
use crate::base::lock;

const BLOCK_SIZE: usize = 256 << 10;
/// How many blocks may be held in memory: more than the segments of the usual size that are read at once.
const MAX_HELD: u64 = (256 << 20) / BLOCK_SIZE as u64;

pub(super) struct Spool {
    folder: PathBuf,
    space: Mutex<Space>,
}

#[derive(Default)]
struct Space {
    file: Option<Arc<File>>,
    blocks: u64,
    free: Vec<u64>,
    /// How many blocks the file should have at most.
    room: u64,
    /// How many are in memory.
    held: u64,
}

struct Block {
    spool: Arc<Spool>,
    place: Place,
}

enum Place {
    File(Arc<File>, u64),
    Memory(Mutex<Vec<u8>>),
}

impl Block {
    fn write(&self, bytes: &[u8], at: usize) -> io::Result<()> {
        match &self.place {
            Place::File(file, offset) => return file.write_all_at(bytes, offset + at as u64),
            Place::Memory(held) => lock(held)[at..][..bytes.len()].copy_from_slice(bytes),
        }
        Ok(())
    }

    fn read(&self, buffer: &mut [u8], at: usize) -> io::Result<()> {
        match &self.place {
            Place::File(file, offset) => return file.read_exact_at(buffer, offset + at as u64),
            Place::Memory(held) => buffer.copy_from_slice(&lock(held)[at..][..buffer.len()]),
        }
        Ok(())
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        let mut space = lock(&self.spool.space);
        match self.place {
            Place::File(_, offset) => space.free.push(offset),
            Place::Memory(_) => space.held -= 1,
        }
    }
}

impl Spool {
    /// One that takes up to half of the folder's free space, since large transactions spill there too.
    pub fn new(folder: &Path) -> Arc<Self> {
        let free = rustix::fs::statvfs(folder).map_or(u64::MAX, |space| space.f_bavail.saturating_mul(space.f_frsize));
        Self::with_room(folder, free / 2)
    }

    fn with_room(folder: &Path, bytes: u64) -> Arc<Self> {
        let space = Space { room: bytes / BLOCK_SIZE as u64, ..Space::default() };
        Arc::new(Self { folder: folder.to_owned(), space: Mutex::new(space) })
    }

    /// Takes the oldest of `recent` out if it has more than `keep`, and returns it if its bytes should be let go.
    ///
    /// What was read first thus stays, which is where the second pass begins. Half of the room is left for what is recent.
    pub fn evict<T>(&self, recent: &mut VecDeque<T>, keep: usize) -> Option<T> {
        (recent.len() > keep).then(|| recent.pop_front()).flatten().filter(|_| !self.has_room_for(0))
    }

    /// All of `input`, or as much as came before the error that is returned with it.
    pub fn keep(self: &Arc<Self>, mut input: impl Read) -> Result<(Spooled, Option<io::Error>), SourceError> {
        let (mut spooled, mut buffer) = (Spooled::default(), vec![0; BLOCK_SIZE]);
        loop {
            let (len, error) = fill(&mut input, &mut buffer);
            self.append(&mut spooled, &buffer[..len])?;
            if len < BLOCK_SIZE {
                return Ok((spooled, error));
            }
        }
    }

    /// All of `input`. A small file stays in memory, since it would take a whole block.
    pub fn keep_file(self: &Arc<Self>, mut input: impl Read) -> io::Result<Blob> {
        let mut head = Vec::new();
        if input.by_ref().take(BLOCK_SIZE as u64).read_to_end(&mut head)? < BLOCK_SIZE {
            return Ok(Arc::new(head));
        }
        let (spooled, error) = self.keep(head.chain(input)).map_err(io::Error::other)?;
        error.map_or(Ok(Arc::new(spooled)), Err)
    }

    /// Whether so many more bytes would leave half of the room free.
    pub fn has_room_for(&self, len: u64) -> bool {
        let space = lock(&self.space);
        space.blocks - space.free.len() as u64 + space.held + len.div_ceil(BLOCK_SIZE as u64) <= space.room / 2
    }

    pub fn append(self: &Arc<Self>, spooled: &mut Spooled, mut bytes: &[u8]) -> Result<(), SourceError> {
        let failed = |source| SourceError::Spool { folder: self.folder.clone(), source };
        while !bytes.is_empty() {
            let within = spooled.len as usize % BLOCK_SIZE;
            let piece;
            (piece, bytes) = bytes.split_at(bytes.len().min(BLOCK_SIZE - within));
            if within == 0 {
                let is_zeros = piece.len() == BLOCK_SIZE && piece.chunks(1024).all(|part| part == [0; 1024]);
                spooled.blocks.push((!is_zeros).then(|| self.allocate()).transpose().map_err(failed)?);
            }
            if let Some(Some(block)) = spooled.blocks.last_mut() {
                let written = block.write(piece, within).or_else(|error| {
                    *block = self.move_to_memory(block, within, error)?;
                    block.write(piece, within)
                });
                written.map_err(failed)?;
            }
            spooled.len += piece.len() as u64;
        }
        Ok(())
    }

    fn allocate(self: &Arc<Self>) -> io::Result<Arc<Block>> {
        let mut space = lock(&self.space);
        if space.free.is_empty() && space.blocks >= space.room && space.held < MAX_HELD {
            return Ok(self.hold(&mut space, vec![0; BLOCK_SIZE]));
        }
        let file = match &space.file {
            Some(file) => Arc::clone(file),
            None => Arc::clone(space.file.insert(Arc::new(tempfile::tempfile_in(&self.folder)?))),
        };
        let offset = space.free.pop().unwrap_or_else(|| {
            space.blocks += 1;
            (space.blocks - 1) * BLOCK_SIZE as u64
        });
        Ok(Arc::new(Block { spool: Arc::clone(self), place: Place::File(file, offset) }))
    }

    fn hold(self: &Arc<Self>, space: &mut Space, bytes: Vec<u8>) -> Arc<Block> {
        space.held += 1;
        Arc::new(Block { spool: Arc::clone(self), place: Place::Memory(Mutex::new(bytes)) })
    }

    /// Replaces a block that has `len` bytes, if `error` says that the folder has less room than it seemed to.
    #[cold]
    fn move_to_memory(self: &Arc<Self>, block: &Block, len: usize, error: io::Error) -> io::Result<Arc<Block>> {
        let mut space = lock(&self.space);
        if !matches!(error.kind(), StorageFull | QuotaExceeded | FileTooLarge) || space.held >= MAX_HELD {
            return Err(error);
        }
        space.room = space.room.min(space.blocks);
        let mut bytes = vec![0; BLOCK_SIZE];
        block.read(&mut bytes[..len], 0)?;
        Ok(self.hold(&mut space, bytes))
    }
}

/// Bytes in a [`Spool`]. A clone shares them, and does not see what is appended later.
#[derive(Clone, Default)]
pub(super) struct Spooled {
    blocks: Vec<Option<Arc<Block>>>,
    len: u64,
}

impl Spooled {
    pub fn len(&self) -> u64 {
        self.len
    }
}

/// It fills the buffer as far as there are bytes.
impl ReadAt for Spooled {
    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> io::Result<usize> {
        let len = self.len.saturating_sub(offset).min(buffer.len() as u64) as usize;
        let mut filled = 0;
        while filled < len {
            let at = offset as usize + filled;
            let within = at % BLOCK_SIZE;
            let piece = &mut buffer[filled..len.min(filled + BLOCK_SIZE - within)];
            match &self.blocks[at / BLOCK_SIZE] {
                Some(block) => block.read(piece, within)?,
                None => piece.fill(0),
            }
            filled += piece.len();
        }
        Ok(len)
    }
}

/// Reads until the buffer is full, or the input ends or fails.
pub(super) fn fill(mut input: impl Read, buffer: &mut [u8]) -> (usize, Option<io::Error>) {
    let mut filled = 0;
    while filled < buffer.len() {
        match input.read(&mut buffer[filled..]) {
            Ok(0) => break,
            Ok(len) => filled += len,
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) => return (filled, Some(error)),
        }
    }
    (filled, None)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bytes_come_back_from_any_offset_and_zeros_take_no_room() -> Result<(), Box<dyn std::error::Error>> {
        let spool = Spool::new(&std::env::temp_dir());
        let mut bytes: Vec<u8> = (0..3 * BLOCK_SIZE + 100).map(|at| (at % 251) as u8).collect();
        bytes[BLOCK_SIZE..2 * BLOCK_SIZE].fill(0);
        let (mut spooled, _) = spool.keep(&bytes[..2 * BLOCK_SIZE + 7])?;
        spool.append(&mut spooled, &bytes[2 * BLOCK_SIZE + 7..])?;
        for offset in [0, 1, BLOCK_SIZE - 1, 2 * BLOCK_SIZE, bytes.len()] {
            let mut buffer = vec![1; bytes.len()];
            let len = spooled.read_at(offset as u64, &mut buffer)?;
            assert!(buffer[..len] == bytes[offset..], "from {offset}");
        }
        assert_eq!(lock(&spool.space).blocks, 3);
        Ok(())
    }

    #[test]
    fn what_the_folder_has_no_room_for_is_held_in_memory() -> Result<(), Box<dyn std::error::Error>> {
        let spool = Spool::with_room(&std::env::temp_dir(), BLOCK_SIZE as u64);
        let bytes: Vec<u8> = (0..3 * BLOCK_SIZE).map(|at| (at % 251) as u8).collect();
        let (spooled, mut buffer) = (spool.keep(&bytes[..])?.0, vec![0; bytes.len()]);
        spooled.read_at(0, &mut buffer)?;
        assert!(buffer == bytes);
        assert_eq!(lock(&spool.space).blocks, 1);
        drop(spooled);
        assert_eq!(lock(&spool.space).held, 0);
        Ok(())
    }

    #[test]
    fn a_full_spool_keeps_what_came_first_and_stops_growing() -> Result<(), SourceError> {
        let spool = Spool::with_room(&std::env::temp_dir(), 10 * BLOCK_SIZE as u64);
        let (mut kept, mut recent) = (std::collections::BTreeMap::new(), VecDeque::new());
        for number in 1..=20 {
            kept.insert(number, spool.keep(&vec![number; BLOCK_SIZE][..])?.0);
            recent.push_back(number);
            spool.evict(&mut recent, 2).and_then(|old| kept.remove(&old));
        }
        assert_eq!(kept.into_keys().collect::<Vec<_>>(), [1, 2, 3, 19, 20]);
        assert_eq!(lock(&spool.space).blocks, 6);
        Ok(())
    }
}
