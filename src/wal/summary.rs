//! A checked chunk without its rows. A reader hands it out in place of the chunk, to a caller that can do with it.
//!
//! It has the records that end transactions, change the catalogs or say something about the server, as they were. The
//! others are thinned to [`Tally`](super::Tally) records. What crosses the chunk's edges is kept too, so summaries and
//! chunks of the WAL itself join in any order.
//!
//! Invariant: a summary depends only on its chunk's bytes, and on which of the files in it were kept.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use super::chunk::{Chunk, Gathered, Head, Located, Tail};
use super::{Extent, Locator, Record, Rmgr};
use crate::base::{Cursor, Lsn, Malformed, Xid};

pub(crate) struct Summary {
    /// After a segment switch, it goes to the end of the segment.
    pub span: Range<Lsn>,
    /// The files whose records are only counted, if that,
    pub thinned: Vec<Locator>,
    /// and those whose records are all there.
    pub kept: Vec<Locator>,
    /// The chunk's edges, then its records.
    pub(super) bytes: Vec<u8>,
}

/// Whether a file's records are to be kept.
pub(crate) type KeptFiles = Arc<dyn Fn(Locator) -> bool + Send + Sync>;

/// Those of one segment, by their starts.
#[derive(Default)]
pub(crate) struct Summaries {
    pub known: BTreeMap<Lsn, Arc<Summary>>,
    /// `None` if no more are to be made.
    pub kept_files: Option<KeptFiles>,
    pub has_changed: bool,
}

impl Summaries {
    pub fn at(&self, lsn: Lsn) -> Option<&Arc<Summary>> {
        self.known.range(..=lsn).map(|(_, summary)| summary).rfind(|summary| summary.span.contains(&lsn))
    }

    /// How to make one from `lsn` on, unless there is one that is as good.
    pub(super) fn wanted_at(&self, lsn: Lsn) -> Option<KeptFiles> {
        let is_kept = self.kept_files.as_ref()?;
        self.at(lsn).is_none_or(|known| known.thinned.iter().any(|&file| is_kept(file))).then(|| Arc::clone(is_kept))
    }

    pub(super) fn insert(&mut self, summary: Summary) {
        self.known.retain(|start, _| !summary.span.contains(start));
        self.known.insert(summary.span.start, Arc::new(summary));
        self.has_changed = true;
    }
}

fn put(words: &[u64], out: &mut Vec<u8>) {
    words.iter().for_each(|word| out.extend_from_slice(&word.to_le_bytes()));
}

/// `None` if the chunk has a fault, since the log may yet go on there.
pub(super) fn write_edges(chunk: &Chunk, out: &mut Vec<u8>) -> Option<()> {
    let (head, [ending, at]) = match chunk.head {
        None => ([0; 2], [0, 0]),
        Some(Head { remaining, len, gathered: Gathered::Whole(end) }) => ([remaining, len], [1, end]),
        Some(Head { remaining, len, gathered: Gathered::Unfinished }) => ([remaining, len], [2, 0]),
        Some(Head { remaining, len, gathered: Gathered::Cancelled(page) }) => ([remaining, len], [3, page]),
    };
    let (kind, tail) = match &chunk.tail {
        Tail::Flush => (0, 0..0),
        Tail::Switch => (1, 0..0),
        Tail::Unfinished(piece) => (2, piece.clone()),
        Tail::Fault(_) => return None,
    };
    let ((first, previous), last) = (chunk.first.unwrap_or_default(), chunk.last.clone().unwrap_or_default());
    put(&[first, previous, last.start, last.end, chunk.crossed].map(|lsn| lsn.0), out);
    let sizes = [chunk.len, chunk.overwrites.into(), head[0], head[1], ending, at, kind, tail.start, tail.len()];
    sizes.iter().for_each(|&size| out.extend_from_slice(&(size as u32).to_le_bytes()));
    out.extend_from_slice(&chunk.bytes[..head[1]]);
    out.extend_from_slice(&chunk.bytes[tail]);
    Some(())
}

/// Appends a record that has the place of those in `span`.
#[inline]
pub(super) fn write_record(
    chunk: &Chunk,
    span: Range<Lsn>,
    (xid, rmgr, info): (Xid, Rmgr, u8),
    body: &[u8],
    out: &mut Vec<u8>,
) {
    let [[a, b], [c, d]] = [span.start, span.end].map(|lsn| (((lsn.0 - chunk.start.0) / 8) as u16).to_le_bytes());
    let ([low, middle, high, _], [w, x, y, z]) = ((body.len() as u32).to_le_bytes(), xid.0.to_le_bytes());
    out.extend_from_slice(&[a, b, c, d, low, middle, high, w, x, y, z, info, rmgr.0]);
    out.extend_from_slice(body);
}

impl Summary {
    /// Fills a chunk, with each record where the first that it stands for was. It has no back links and no CRCs.
    pub(super) fn unpack(&self, chunk: &mut Chunk, keeps: impl Fn(Record<'_>) -> bool) -> Result<(), Malformed> {
        let mut data = Cursor::new(&self.bytes);
        let mut lsn = || data.u64().map(Lsn);
        let (first, last, crossed) = ((lsn()?, lsn()?), lsn()?..lsn()?, lsn()?);
        let sizes: [u8; 36] = data.array()?;
        let [len, overwrites, remaining, head_len, ending, at, kind, tail_start, tail_len] =
            std::array::from_fn(|index| u32::from_le_bytes(sizes.as_chunks().0[index]) as usize);
        let inside = self.span.start..=Lsn(self.span.start.0 + len as u64);
        let has_record = !last.is_empty() && [first.0, last.start, last.end].iter().all(|lsn| inside.contains(lsn));
        // Only a switch, which is a record, lets the span go on after the chunk.
        let is_whole = if kind == 1 { has_record } else { *inside.end() == self.span.end && kind < 3 };
        if !is_whole
            || !has_record && !last.is_empty()
            || len > Extent::GOOD_SIZE
            || at > len
            || crossed > *inside.end()
        {
            return Err(Malformed("a summary's edges are outside it"));
        }
        let gathered = [None, Some(Gathered::Whole(at)), Some(Gathered::Unfinished), Some(Gathered::Cancelled(at))];
        let tail = tail_start..tail_start + tail_len;
        chunk.head = gathered[ending % 4].map(|gathered| Head { remaining, len: head_len, gathered });
        chunk.tail = [Tail::Flush, Tail::Switch, Tail::Unfinished(tail.clone())][kind].clone();
        (chunk.first, chunk.last) = (!last.is_empty()).then_some((first, last)).unzip();
        (chunk.start, chunk.len, chunk.overwrites, chunk.crossed) = (self.span.start, len, overwrites != 0, crossed);
        chunk.records.clear();
        chunk.bytes.reserve(Extent::GOOD_SIZE);
        for place in [0..head_len, tail] {
            chunk.bytes.get_mut(place.clone()).ok_or(Malformed::SHORT)?.copy_from_slice(data.take(place.len())?);
        }
        while !data.is_empty() {
            let [a, b, c, d, low, middle, high, xid @ .., info, rmgr] = data.array::<13>()?;
            let [start, end] = [[a, b], [c, d]].map(|offset| 8 * u32::from(u16::from_le_bytes(offset)));
            let body = data.take(u32::from_le_bytes([low, middle, high, 0]) as usize)?;
            let located = Located { start, len: (Record::HEADER + body.len()) as u32, end };
            let place = chunk.bytes.get_mut(start as usize..(start + located.len) as usize);
            let (header, rest) = place.and_then(<[u8]>::split_first_chunk_mut::<24>).ok_or(Malformed::SHORT)?;
            *header = [0; Record::HEADER];
            header[4..8].copy_from_slice(&xid);
            header[16..18].copy_from_slice(&[info, rmgr]);
            rest.copy_from_slice(body);
            if keeps(chunk.record(located)) {
                chunk.records.push(located);
            }
        }
        Ok(())
    }

    pub fn write(&self, out: &mut Vec<u8>) {
        let lens = [self.thinned.len(), self.kept.len(), self.bytes.len()].map(|len| len as u64);
        put(&[self.span.start.0, self.span.end.0, lens[0], lens[1], lens[2]], out);
        for file in self.thinned.iter().chain(&self.kept) {
            out.extend([file.tablespace, file.database, file.number].into_iter().flat_map(|oid| oid.0.to_le_bytes()));
        }
        out.extend_from_slice(&self.bytes);
    }

    pub fn read(data: &mut Cursor<'_>) -> Result<Self, Malformed> {
        let (span, thinned, kept, len) = (Lsn(data.u64()?)..Lsn(data.u64()?), data.u64()?, data.u64()?, data.u64()?);
        if span.is_empty() || span.end.0.checked_add(Extent::GOOD_SIZE as u64).is_none() {
            return Err(Malformed("a summary has no place in the log"));
        }
        let mut files = |count| (0..count).map(|_| Locator::parse(data)).collect::<Result<_, _>>();
        Ok(Self { span, thinned: files(thinned)?, kept: files(kept)?, bytes: data.take(len as usize)?.to_vec() })
    }

    pub fn size(&self) -> usize {
        self.bytes.len() + (self.thinned.len() + self.kept.len()) * Locator::SIZE
    }
}
