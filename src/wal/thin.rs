//! Makes a chunk's [`Summary`].

use std::ops::Range;

use super::body::{write_block_reference, write_trailer};
use super::chunk::{Chunk, Tail};
use super::record::XLOG_TALLY;
use super::summary::{Summary, write_edges, write_record};
use super::tally::{Count, Written};
use super::{Body, Content, Geometry, Locator, Operation, OriginId, Record, Rmgr};
use crate::base::{Lsn, Major, Malformed, Map, Xid};

/// `None` if the chunk has a fault, or a record that makes no sense: whoever reads it has to be told.
pub(super) fn summarize(chunk: &Chunk, geometry: Geometry, is_kept: &dyn Fn(Locator) -> bool) -> Option<Summary> {
    let end = if let Tail::Switch = chunk.tail { geometry.segment_end(chunk.start) } else { chunk.lsn(chunk.len) };
    let mut summary = Summary { span: chunk.start..end, thinned: Vec::new(), kept: Vec::new(), bytes: Vec::new() };
    summary.bytes.reserve(chunk.len / 8);
    write_edges(chunk, &mut summary.bytes)?;
    let (files, recent, open, counts, body, last_cid, last_foreign) = Default::default();
    let mut thinner = Thinner {
        chunk,
        major: geometry.major,
        is_kept,
        summary,
        files,
        recent,
        open,
        counts,
        body,
        last_cid,
        last_foreign,
    };
    chunk.records.iter().try_for_each(|&located| thinner.add(chunk.record(located))).ok()?;
    thinner.end_tally();
    Some(thinner.summary)
}

/// The records that a tally stands for so far.
struct Open {
    span: Range<Lsn>,
    xid: Xid,
    top: Xid,
    origin: OriginId,
}

struct Thinner<'a> {
    chunk: &'a Chunk,
    major: Major,
    is_kept: &'a dyn Fn(Locator) -> bool,
    summary: Summary,
    /// Each file's index among the thinned ones; `None` if it is kept.
    files: Map<Locator, Option<u16>>,
    /// Some of those, by the low bits of their numbers.
    recent: [Option<(Locator, Option<u16>)>; 16],
    open: Option<Open>,
    counts: Vec<Count>,
    body: Vec<u8>,
    /// The transaction of the last [`Content::NewCid`] that was kept. One shows the `wal_level` as well as many.
    last_cid: Xid,
    last_foreign: Option<(Xid, Rmgr, Locator)>,
}

impl Thinner<'_> {
    #[inline]
    fn index(&mut self, file: Locator) -> Option<u16> {
        let recent = &mut self.recent[file.number.0 as usize % 16];
        if let Some((_, index)) = recent.filter(|(known, _)| *known == file) {
            return index;
        }
        let index = *self.files.entry(file).or_insert_with(|| {
            let is_kept = (self.is_kept)(file);
            if is_kept { &mut self.summary.kept } else { &mut self.summary.thinned }.push(file);
            (!is_kept).then(|| self.summary.thinned.len() as u16 - 1)
        });
        recent.insert((file, index)).1
    }

    #[inline]
    fn add(&mut self, record: Record<'_>) -> Result<(), Malformed> {
        let plain = record.plain_row().filter(|_| record.xid().is_normal());
        let file = plain.map_or_else(|| record.first_file(self.major), |row| Some(row.file));
        match (file.and_then(|file| Some((file, self.index(file)?))), plain) {
            (Some((_, file)), Some(row)) => {
                self.turn_to(record, Xid::INVALID, OriginId(0));
                let written = if row.is_update { Written::Update } else { Written::Insert };
                self.count(Count { file, written, is_logical: true, count: 1 });
            }
            (Some(file), None) => record.parsed(self.major, |body, content| self.thin(record, body, content, file))?,
            _ if record.is_bare_new_cid() && std::mem::replace(&mut self.last_cid, record.xid()) == record.xid() => {}
            _ => {
                self.end_tally();
                let like = (record.xid(), record.rmgr(), record.info());
                write_record(self.chunk, record.lsn..record.end, like, record.after_header(), &mut self.summary.bytes);
            }
        }
        Ok(())
    }

    fn thin(
        &mut self,
        record: Record<'_>,
        body: &Body<'_>,
        content: &Content<'_>,
        (locator, file): (Locator, u16),
    ) -> Result<(), Malformed> {
        // That there is such a record says all that is asked of it.
        if record.may_hold_foreign_rows() {
            let this = Some((record.xid(), record.rmgr(), locator));
            if std::mem::replace(&mut self.last_foreign, this) != this {
                self.end_tally();
                self.body.clear();
                write_block_reference(locator, &mut self.body);
                write_trailer(body.top_xid, body.origin, 0, &mut self.body);
                let like = (record.xid(), record.rmgr(), record.info());
                write_record(self.chunk, record.lsn..record.end, like, &self.body, &mut self.summary.bytes);
                self.last_foreign = this;
            }
            return Ok(());
        } else if !record.xid().is_normal() {
            return Ok(());
        }
        let operation = if let Content::Heap(heap) = content { Some(heap.operation) } else { None };
        let Some(operation) = operation.filter(|operation| operation.is_write(self.major)) else {
            self.turn_to(record, body.top_xid, self.open.as_ref().map_or(body.origin, |open| open.origin));
            return Ok(());
        };
        let (written, is_logical, count) = match operation {
            Operation::Insert(it) if it.flags.is_speculative() => {
                (Written::SpeculativeInsert, it.flags.is_logical(), 1)
            }
            Operation::Insert(it) => (Written::Insert, it.flags.is_logical(), 1),
            Operation::MultiInsert(it) => {
                it.tuples().try_for_each(|tuple| tuple.map(drop))?;
                (Written::Insert, it.flags.is_logical(), it.count)
            }
            Operation::Update(it) => (Written::Update, it.is_logical(), 1),
            Operation::Delete(it) => (if it.is_super() { Written::SuperDelete } else { Written::Delete }, true, 1),
            Operation::Confirm => (Written::Confirm, true, 1),
            _ => (Written::Other, true, 1),
        };
        self.turn_to(record, body.top_xid, body.origin);
        self.count(Count { file, written, is_logical, count });
        Ok(())
    }

    #[inline]
    fn turn_to(&mut self, record: Record<'_>, top: Xid, origin: OriginId) {
        match &mut self.open {
            Some(open) if (open.xid, open.origin) == (record.xid(), origin) && !top.is_normal() => {
                open.span.end = record.end
            }
            _ => {
                self.end_tally();
                self.open = Some(Open { span: record.lsn..record.end, xid: record.xid(), top, origin });
            }
        }
    }

    #[inline]
    fn count(&mut self, new: Count) {
        let mut near = self
            .counts
            .iter_mut()
            .rev()
            .take(8)
            .take_while(|known| !known.written.is_ordered() && !new.written.is_ordered());
        match near
            .find(|known| Count { count: new.count, ..**known } == new && known.count.checked_add(new.count).is_some())
        {
            Some(known) => known.count += new.count,
            None => self.counts.push(new),
        }
    }

    /// A tally is shorter than the records that it stands for, so it fits in their place.
    #[inline]
    fn end_tally(&mut self) {
        self.last_foreign = None;
        let Some(Open { span, xid, top, origin }) = self.open.take() else { return };
        self.body.clear();
        write_trailer(top, origin, self.counts.len() * Count::SIZE, &mut self.body);
        self.counts.drain(..).for_each(|count| self.body.extend_from_slice(&count.to_bytes()));
        write_record(self.chunk, span, (xid, Rmgr::HEAP2, XLOG_TALLY), &self.body, &mut self.summary.bytes);
    }
}
