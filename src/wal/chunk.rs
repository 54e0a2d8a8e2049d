//! Finds and checks the records in a run of whole pages, knowing nothing of the pages before it.
//!
//! That independence is what lets chunks be checked in parallel. A record that spans pages is made contiguous in
//! place, by moving its later pieces down over the page headers, so every record is borrowed from the chunk. What
//! crosses the chunk's edges is left as `head` and `tail` for the reader to join.

use std::ops::Range;
use std::sync::Arc;

use super::buffer::Buffer;
use super::page::Opening;
use super::{ChunkProcessor, Fault, Geometry, Record, Summary, crc};
use crate::base::{Cursor, Lsn, V9_5};

/// A checked record, by its offsets in the chunk.
#[derive(Debug, Clone, Copy)]
pub(super) struct Located {
    pub start: u32,
    pub len: u32,
    /// The 8-aligned offset after its last piece.
    pub end: u32,
}

/// How far a record's later pieces could be followed.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Gathered {
    /// To its end, which is at this 8-aligned offset.
    Whole(usize),
    /// To the chunk's end.
    Unfinished,
    /// To a page, at this offset, that cancels it.
    Cancelled(usize),
}

/// The part of an earlier chunk's record with which this one begins. Its bytes are the chunk's first.
#[derive(Debug, Clone, Copy)]
pub(super) struct Head {
    /// What the first page says is still to come.
    pub remaining: usize,
    pub len: usize,
    pub gathered: Gathered,
}

/// How a chunk's records end.
#[derive(Debug, Clone, Default)]
pub(super) enum Tail {
    /// With the chunk.
    #[default]
    Flush,
    /// With the first bytes of one that goes on in the next chunk.
    Unfinished(Range<usize>),
    /// With a segment switch.
    Switch,
    Fault(Fault),
}

#[derive(Default)]
pub(super) struct Chunk {
    pub start: Lsn,
    /// The buffer, of which `len` bytes are WAL.
    pub bytes: Buffer,
    pub len: usize,
    pub head: Option<Head>,
    /// Whether the first page cancels an unfinished record.
    pub overwrites: bool,
    /// The records that passed the filter.
    pub records: Vec<Located>,
    /// The first record's position and back link, kept or not.
    pub first: Option<(Lsn, Lsn)>,
    /// The last whole record, kept or not.
    pub last: Option<Range<Lsn>>,
    pub tail: Tail,
    /// The last page edge that a record was seen to run up to.
    pub crossed: Lsn,
    /// What it was unpacked from, if not from the log.
    pub summary: Option<Arc<Summary>>,
}

impl Chunk {
    /// One of a single record, which has been checked.
    pub fn of_record(span: Range<Lsn>, bytes: Vec<u8>) -> Self {
        let located = Located { start: 0, len: bytes.len() as u32, end: (span.end.0 - span.start.0) as u32 };
        Self { start: span.start, len: bytes.len(), bytes: bytes.into(), records: vec![located], ..Self::default() }
    }

    #[inline]
    pub fn lsn(&self, offset: usize) -> Lsn {
        Lsn(self.start.0 + offset as u64)
    }

    #[inline]
    pub fn record(&self, located: Located) -> Record<'_> {
        let start = located.start as usize;
        Record::new(self.lsn(start), self.lsn(located.end as usize), &self.bytes[start..start + located.len as usize])
    }

    pub fn retain(&mut self, keeps: impl Fn(Record<'_>) -> bool) {
        let mut records = std::mem::take(&mut self.records);
        records.retain(|&located| keeps(self.record(located)));
        self.records = records;
    }

    /// Scans the first `len` bytes of the buffer, which are the WAL from `start`.
    pub fn scan(&mut self, start: Lsn, len: usize, geometry: Geometry, filter: &(impl ChunkProcessor + ?Sized)) {
        self.records.clear();
        (self.crossed, self.summary) = (Lsn(0), None);
        (self.start, self.len, self.head, self.overwrites, self.first, self.last) =
            (start, len, None, false, None, None);
        let scanned = crc::with_kernel(
            #[inline(always)]
            |kernel| self.scan_records(geometry, filter, kernel),
        );
        self.tail = scanned.unwrap_or_else(Tail::Fault);
    }

    #[inline(always)]
    fn scan_records(
        &mut self,
        geometry: Geometry,
        filter: &(impl ChunkProcessor + ?Sized),
        kernel: crc::Kernel,
    ) -> Result<Tail, Fault> {
        let mut at = 0;
        match geometry.check_page(&self.bytes[..self.len], self.start)? {
            Opening::Record => {}
            Opening::Overwrite => self.overwrites = true,
            Opening::Continuation(remaining) => {
                let (len, gathered) = self.gather(geometry, 0, remaining)?;
                self.head = Some(Head { remaining, len, gathered });
                at = match gathered {
                    Gathered::Whole(next) | Gathered::Cancelled(next) => next,
                    Gathered::Unfinished => return Ok(Tail::Flush),
                };
            }
        }
        while at < self.len {
            if geometry.is_page_start(self.lsn(at)) {
                if let Opening::Continuation(_) = geometry.check_page(&self.bytes[at..self.len], self.lsn(at))? {
                    return Err(Fault::Continuation);
                }
                at += geometry.header_size(self.lsn(at));
            }
            let page_end = ((at | (geometry.page_size - 1)) + 1).min(self.len);
            let from = at;
            if geometry.major.since(V9_5) {
                at = self.scan_page(from..page_end, filter, kernel);
            }
            if at > from && at >= page_end {
                continue;
            }
            let len = Record::length(Cursor::new(&self.bytes[at..self.len]).u32().map_err(|_| Fault::Cut)?)?;
            let end = if at + len <= page_end {
                (at + len).next_multiple_of(8)
            } else {
                match self.gather(geometry, page_end, at + len - page_end)? {
                    (_, Gathered::Whole(end)) => end,
                    (gathered, Gathered::Unfinished) => return Ok(Tail::Unfinished(at..page_end + gathered)),
                    (_, Gathered::Cancelled(next)) => {
                        at = next;
                        continue;
                    }
                }
            };
            let previous = self.last.as_ref().map(|last| last.start);
            let len = geometry.check_record(&mut self.bytes[at..at + len], previous)?;
            let record = Record::new(self.lsn(at), self.lsn(end), &self.bytes[at..at + len]);
            self.first.get_or_insert((record.lsn, record.previous()));
            self.last = Some(record.lsn..record.end);
            if filter.keeps(record) {
                self.records.push(Located { start: at as u32, len: len as u32, end: end as u32 });
            }
            if record.is_switch() {
                return Ok(Tail::Switch);
            }
            at = end;
        }
        Ok(Tail::Flush)
    }

    /// The inner loop: takes records for as long as they end within `span` and nothing is special about them, and
    /// returns where it stopped.
    #[inline(always)]
    fn scan_page(&mut self, span: Range<usize>, filter: &(impl ChunkProcessor + ?Sized), kernel: crc::Kernel) -> usize {
        let Self { start, bytes, records, last: Some(last), .. } = self else { return span.start };
        let (lsn, page) = (|offset: usize| Lsn(start.0 + offset as u64), &bytes[..span.end]);
        let (mut at, mut previous) = (span.start, last.start);
        while let Some(rest) = page.get(at..)
            && let Some(Ok(len)) = rest.first_chunk().map(|len| Record::length(u32::from_le_bytes(*len)))
            && let Some(bytes) = rest.get(..len)
        {
            let end = (at + len + 7) & !7;
            let record = Record::new(lsn(at), lsn(end), bytes);
            let checked = record.check(
                Some(previous),
                #[inline(always)]
                |header, body| kernel.checksum(header, body),
            );
            if checked.is_err() || record.is_switch() {
                break;
            }
            if filter.keeps(record) {
                records.push(Located { start: at as u32, len: len as u32, end: end as u32 });
            }
            (at, previous) = (end, record.lsn);
        }
        if at > span.start {
            *last = previous..lsn(at);
        }
        at
    }

    /// Moves the `remaining` bytes of a record down to `first_page`, and says how many there were.
    fn gather(&mut self, geometry: Geometry, first_page: usize, remaining: usize) -> Result<(usize, Gathered), Fault> {
        let mut gathered = 0;
        for page in (first_page..self.len).step_by(geometry.page_size) {
            self.crossed = self.lsn(page);
            match geometry.check_page(&self.bytes[page..self.len], self.lsn(page))? {
                Opening::Continuation(announced) if announced == remaining - gathered => {}
                Opening::Overwrite => return Ok((gathered, Gathered::Cancelled(page))),
                _ => return Err(Fault::Continuation),
            }
            let start = page + geometry.header_size(self.lsn(page));
            let end = (start + remaining - gathered).min(page + geometry.page_size).min(self.len);
            self.bytes.copy_within(start..end, first_page + gathered);
            gathered += end - start;
            if gathered == remaining {
                return Ok((gathered, Gathered::Whole(end.next_multiple_of(8))));
            }
        }
        self.crossed = self.lsn(self.len);
        Ok((gathered, Gathered::Unfinished))
    }
}

/// The first sound record past `after` that lies within one page of `bytes`, which are the WAL from `start`.
///
/// It trusts no length, so it finds good records beyond damaged ones. Its back link must not lead before
/// `last_good`: that rules out what an earlier use of the segment left behind.
pub(super) fn find_sound_record(
    bytes: &[u8],
    start: Lsn,
    geometry: Geometry,
    after: Lsn,
    last_good: Lsn,
) -> Option<Lsn> {
    let size = geometry.page_size;
    bytes.chunks(size).zip((start.0..).step_by(size)).find_map(|(page, address)| {
        // A page whose header is the damage still has its records, but only the one at hand is worth that search.
        let is_suspect = (after.0..after.0 + size as u64).contains(&address) || address <= after.0;
        if address + size as u64 <= after.0 || !is_suspect && geometry.check_page(page, Lsn(address)).is_err() {
            return None;
        }
        (0..page.len()).step_by(8).find_map(|at| {
            let lsn = Lsn(address + at as u64);
            let len = Record::length(Cursor::new(&page[at..]).u32().ok()?).ok()?;
            let bytes = page.get(at..at + len)?;
            let link = Lsn(Cursor::at(bytes, if geometry.major.since(V9_5) { 8 } else { 16 }).ok()?.u64().ok()?);
            (lsn > after
                && (last_good..lsn).contains(&link)
                && geometry.check_record(&mut bytes.to_vec(), None).is_ok())
            .then_some(lsn)
        })
    })
}
