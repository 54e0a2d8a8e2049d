//! A file of which a backup holds only the pages that changed. PostgreSQL's counterpart: pg_combinebackup/reconstruct.c.

use std::io::{self, Read};
use std::sync::Arc;

use super::Kind;
use crate::source::blob::{Blob, ReadAt, Sequential};
use crate::wal::USUAL_BLOCK_SIZE;

const BLOCK: u64 = USUAL_BLOCK_SIZE as u64;
const INCREMENTAL_MAGIC: u32 = 0xD3AE_1F0D;
const WAL_G_MAGIC: u32 = u32::from_le_bytes(*b"wi1\x55");
/// 128 GB, where a server that is built as usual has files of 1 GB.
const MAX_BLOCKS: u32 = 1 << 24;

struct Patched {
    own: Blob,
    /// The blocks in `own`, in rising order.
    blocks: Vec<u32>,
    /// Where the first of them is.
    start: u64,
    earlier: Blob,
    /// A block from here on that `own` lacks holds zeros.
    kept: u64,
    len: u64,
}

pub(super) fn apply(kind: &Kind, own: Blob, earlier: Blob) -> io::Result<Blob> {
    let mut input = Sequential::buffered(&own);
    let mut word = || {
        let mut bytes = [0; 4];
        input
            .read_exact(&mut bytes)
            .map_err(|_| io::Error::other("it is cut short"))
            .map(|()| u32::from_le_bytes(bytes))
    };
    let (count, kept, header) = match (kind, word()?) {
        (Kind::Incremental, INCREMENTAL_MAGIC) => (word()?, u64::from(word()?) * BLOCK, 12),
        (Kind::Delta(_), WAL_G_MAGIC) => {
            let size = u64::from(word()?) | u64::from(word()?) << 32;
            (word()?, size, 16)
        }
        _ => return Err(io::Error::other("it does not start as an increment does")),
    };
    let blocks = (0..count.min(MAX_BLOCKS)).map(|_| word()).collect::<io::Result<Vec<_>>>()?;
    let len = kept.max(blocks.last().map_or(0, |&last| (u64::from(last) + 1) * BLOCK));
    if !blocks.is_sorted_by(|one, next| one < next) || count >= MAX_BLOCKS || len > u64::from(MAX_BLOCKS) * BLOCK {
        return Err(io::Error::other("its list of blocks is invalid"));
    }
    let start = header + 4 * u64::from(count);
    let start = if matches!(kind, Kind::Incremental) && count > 0 { start.next_multiple_of(BLOCK) } else { start };
    match own.read_at(start + u64::from(count) * BLOCK - 1, &mut [0])? {
        0 => Err(io::Error::other("it is cut short")),
        _ => Ok(Arc::new(Patched { own, blocks, start, earlier, kept, len })),
    }
}

impl ReadAt for Patched {
    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> io::Result<usize> {
        let (block, within) = (offset / BLOCK, offset % BLOCK);
        let next = self.blocks.partition_point(|&own| u64::from(own) < block);
        let until = self.blocks.get(next).map_or(self.len, |&own| u64::from(own) * BLOCK);
        let room = buffer.len() as u64;
        let up_to = |end: u64| end.saturating_sub(offset).min(room) as usize;
        if offset >= self.len {
            return Ok(0);
        } else if until <= offset {
            return self.own.read_at(self.start + next as u64 * BLOCK + within, &mut buffer[..up_to(until + BLOCK)]);
        }
        match self.earlier.read_at(offset, &mut buffer[..up_to(until.min(self.kept))])? {
            0 => {
                buffer[..up_to(until)].fill(0);
                Ok(up_to(until))
            }
            len => Ok(len),
        }
    }
}

#[cfg(any(test, fuzzing))]
mod tests {
    use super::*;
    use crate::base::fuzz::{fuzz, fuzzed};

    fn increment(kept: u32, blocks: &[u32]) -> Vec<u8> {
        let words = [INCREMENTAL_MAGIC, blocks.len() as u32, kept].into_iter().chain(blocks.iter().copied());
        let mut bytes: Vec<_> = words.flat_map(u32::to_le_bytes).collect();
        bytes.resize(if blocks.is_empty() { bytes.len() } else { USUAL_BLOCK_SIZE }, 0);
        bytes.extend(blocks.iter().flat_map(|&block| [100 + block as u8; USUAL_BLOCK_SIZE]));
        bytes
    }

    /// The byte that each page is filled with, where the earlier file's were 1, 2 and 3.
    fn pages(own: &[u8]) -> io::Result<Vec<u8>> {
        let earlier: Vec<_> = (1..=3).flat_map(|fill| [fill; USUAL_BLOCK_SIZE]).collect();
        let (blob, mut bytes) = (apply(&Kind::Incremental, Arc::new(own.to_vec()), Arc::new(earlier))?, Vec::new());
        Sequential::buffered(&blob).take(8 * BLOCK).read_to_end(&mut bytes)?;
        Ok(bytes.chunks(USUAL_BLOCK_SIZE).map(|page| page[USUAL_BLOCK_SIZE / 2]).collect())
    }

    #[test]
    fn a_page_is_the_increments_or_the_earlier_one_or_zeros() {
        assert_eq!(pages(&increment(3, &[])).unwrap(), [1, 2, 3]);
        assert_eq!(pages(&increment(2, &[0])).unwrap(), [100, 2]);
        assert_eq!(pages(&increment(1, &[3, 4])).unwrap(), [1, 0, 0, 103, 104]);
        assert_eq!(pages(&increment(5, &[1])).unwrap(), [1, 101, 3, 0, 0]);
    }

    fuzzed!(pages: a_cut_or_damaged_increment_is_refused_or_read);
    fn a_cut_or_damaged_increment_is_refused_or_read() {
        let whole = increment(3, &[0, 2]);
        assert!((0..whole.len()).step_by(509).all(|len| pages(&whole[..len]).is_err()));
        assert!(pages(&increment(3, &[2, 0])).is_err());
        fuzz(&[&whole[..20]], 1000, |_, head| {
            let mut is_read = false;
            allocation_counter::opt_out(|| is_read = pages(&[head, &whole[20..]].concat()).is_ok());
            is_read
        });
    }
}
