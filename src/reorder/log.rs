//! One transaction's entries, in contiguous blocks, so that spilling them is a plain write.

use std::collections::VecDeque;
use std::io;

use super::spill::{Spill, SpillWriter, Spilled};
use crate::base::{Lsn, SpillError};

const BLOCK_SIZE: usize = 256 << 10;
/// Enough for most transactions, and worth keeping for the next.
const SMALL: usize = 8 << 10;

/// Whole entries.
pub(super) enum Block {
    Memory(Vec<u8>),
    Disk(Spilled),
}

impl Block {
    fn len(&self) -> usize {
        match self {
            Self::Memory(bytes) => bytes.len(),
            Self::Disk(spilled) => spilled.len,
        }
    }

    fn memory(&self) -> usize {
        if let Self::Memory(bytes) = self { bytes.capacity() } else { 0 }
    }
}

#[derive(Default)]
pub(super) struct Log {
    sealed: VecDeque<Block>,
    pub tail: Vec<u8>,
    /// How many bytes were drained before the first that is here. Positions count those too.
    start: u64,
    sealed_len: u64,
    sealed_memory: usize,
    pub first_lsn: Lsn,
    pub was_spilled: bool,
}

impl Log {
    pub fn start(&self) -> u64 {
        self.start
    }

    #[inline]
    pub fn len(&self) -> u64 {
        self.sealed_len + self.tail.len() as u64
    }

    #[inline]
    pub fn end(&self) -> u64 {
        self.start + self.len()
    }

    #[inline]
    pub fn memory(&self) -> usize {
        self.sealed_memory + self.tail.capacity()
    }

    /// Readies the tail for `size` bytes of entries from `lsn` on, and returns how much more memory the log now takes.
    #[inline]
    pub fn make_room(&mut self, lsn: Lsn, size: usize) -> usize {
        if self.len() == 0 {
            self.first_lsn = lsn;
        }
        if self.tail.capacity() - self.tail.len() < size { self.grow(size) } else { 0 }
    }

    #[cold]
    fn grow(&mut self, need: usize) -> usize {
        let before = self.memory();
        if self.tail.len() + need > BLOCK_SIZE && !self.tail.is_empty() {
            self.seal();
            self.tail.reserve_exact(need.max(BLOCK_SIZE));
        } else {
            self.tail.reserve_exact(need.max(self.tail.capacity().min(BLOCK_SIZE.saturating_sub(self.tail.len()))));
        }
        self.memory() - before
    }

    fn seal(&mut self) {
        let block = Block::Memory(std::mem::take(&mut self.tail));
        self.sealed_len += block.len() as u64;
        self.sealed_memory += block.memory();
        self.sealed.push_back(block);
    }

    /// Drops everything from `position` on, and returns the memory that this frees.
    pub fn truncate(&mut self, position: u64) -> usize {
        let (before, keep) = (self.memory(), position.saturating_sub(self.start));
        self.tail.truncate(keep.saturating_sub(self.sealed_len) as usize);
        while let Some(excess) = self.sealed_len.checked_sub(keep).filter(|&excess| excess > 0)
            && let Some(last) = self.sealed.back_mut()
        {
            let len = last.len().saturating_sub(excess as usize);
            self.sealed_len -= (last.len() - len) as u64;
            match last {
                _ if len == 0 => self.sealed_memory -= self.sealed.pop_back().map_or(0, |block| block.memory()),
                Block::Memory(bytes) => bytes.truncate(len),
                Block::Disk(spilled) => spilled.len = len,
            }
        }
        before - self.memory()
    }

    /// Moves all of it to disk, and returns how many bytes that was.
    pub fn spill(&mut self, writer: &mut SpillWriter<'_>) -> io::Result<u64> {
        if self.tail.is_empty() {
            self.tail = Vec::new();
        } else {
            self.sealed.reserve_exact(usize::from(self.sealed.is_empty()));
            self.seal();
        }
        let (mut written, first) =
            (0, self.sealed.iter().rposition(|block| block.memory() == 0).map_or(0, |last| last + 1));
        for block in self.sealed.range_mut(first..) {
            if let Block::Memory(bytes) = block {
                written += bytes.len() as u64;
                *block = Block::Disk(writer.append(bytes)?);
            }
        }
        (self.sealed_memory, self.was_spilled) = (0, self.was_spilled || written > 0);
        Ok(written)
    }

    /// Moves the first sealed block into `bytes`; false if only the tail is left.
    #[inline]
    pub fn pop_block(&mut self, spill: &Spill, bytes: &mut Vec<u8>) -> Result<bool, SpillError> {
        let Some(block) = self.sealed.pop_front() else { return Ok(false) };
        self.start += block.len() as u64;
        self.sealed_len -= block.len() as u64;
        self.sealed_memory -= block.memory();
        match block {
            Block::Memory(block) => *bytes = block,
            Block::Disk(spilled) => spill.read(&spilled, bytes)?,
        }
        Ok(true)
    }

    pub fn clear_tail(&mut self) {
        self.start += self.tail.len() as u64;
        self.tail.clear();
    }

    pub fn inspect<E: From<SpillError>>(
        &self,
        spill: &Spill,
        mut each: impl FnMut(&[u8]) -> Result<(), E>,
    ) -> Result<(), E> {
        let mut buffer = Vec::new();
        for block in &self.sealed {
            match block {
                Block::Memory(bytes) => each(bytes)?,
                Block::Disk(spilled) => {
                    spill.read(spilled, &mut buffer)?;
                    each(&buffer)?;
                }
            }
        }
        each(&self.tail)
    }

    /// Makes it a new log, with its buffer if that is small and `keeps_buffer`.
    #[inline]
    pub fn reset(&mut self, keeps_buffer: bool) {
        if keeps_buffer && self.tail.capacity() <= SMALL && self.sealed.capacity() == 0 {
            self.tail.clear();
            (self.start, self.first_lsn) = Default::default();
        } else {
            *self = Self::default();
        }
    }
}
