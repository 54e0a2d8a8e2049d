//! Records in log order, from chunks that the pool reads and checks ahead.
//!
//! The log has no end marker: it ends where the bytes stop making sense. So on a fault the reader looks further on.
//! If nothing sound follows, that is the end; if something does, and a second read of the fault gives the same, that
//! is damage. The second read is for a live `pg_wal`, where the server may have been in the middle of a write.

use std::collections::VecDeque;
use std::ops::ControlFlow;
use std::sync::Arc;

use super::buffer::Buffer;
use super::chunk::{Chunk, Gathered, Tail, find_sound_record};
use super::thin::summarize;
use super::{
    Body, ChunkProcessor, Content, Extent, Failure, Fault, Feed, Geometry, Piece, Record, RecordFilter, Records, Skim,
    Summary, WalError,
};
use crate::base::{Cursor, Lsn, Pool, Task};

struct Pending<D> {
    start: Lsn,
    file: Arc<str>,
    chunk: Task<Result<Scanned<D>, WalError>>,
}

/// A chunk, its digest, and its summary if one has just been made.
type Scanned<D> = (Records, D, Option<Summary>);

/// A record whose pieces lie in several chunks.
#[derive(Default)]
struct Joint {
    lsn: Lsn,
    end: Lsn,
    bytes: Vec<u8>,
    is_ready: bool,
}

pub(crate) struct Reader<'a, S: ChunkProcessor + ?Sized = RecordFilter> {
    feed: &'a mut dyn Feed,
    pool: &'a Pool,
    geometry: Geometry,
    filter: Arc<S>,
    /// Records that start before this are passed over.
    from: Lsn,
    until: Lsn,
    /// The page to ask the feed for next.
    requested: Lsn,
    pending: VecDeque<Pending<S::Digest>>,
    /// Chunks whose buffers can be used again once nobody else has them.
    retired: Vec<Arc<Chunk>>,
    /// What is left of the chunk at hand.
    ahead: Records,
    digest: Option<S::Digest>,
    tail: Tail,
    file: Arc<str>,
    joint: Joint,
    /// The last whole record's start, unless none was read since the last seek.
    previous: Option<Lsn>,
    /// Where the record after it may start.
    position: Lsn,
    crossed: Lsn,
    reread: Option<Lsn>,
    /// The segment that the feed was last told of.
    prepared: Lsn,
    /// No summary is taken for what starts before this.
    summaries_from: Lsn,
    ending: Option<Fault>,
    /// Whether the ending is only that the feed had no next page.
    is_starved: bool,
}

impl<'a> Reader<'a> {
    /// Reads the records that start in `from..until`. `from` is a segment's start, or a record's start or end.
    pub fn new(feed: &'a mut dyn Feed, pool: &'a Pool, from: Lsn, until: Lsn, filter: Arc<RecordFilter>) -> Self {
        Self::processing(feed, pool, from, until, filter)
    }
}

impl<'a, S: ChunkProcessor + ?Sized> Reader<'a, S> {
    /// As [`Reader::new`], with a filter that is compiled into the loop over the records.
    pub fn processing(feed: &'a mut dyn Feed, pool: &'a Pool, from: Lsn, until: Lsn, filter: Arc<S>) -> Self {
        let mut reader = Self {
            geometry: feed.geometry(),
            file: feed.segment_name(from).into(),
            feed,
            pool,
            filter,
            from,
            until,
            requested: from,
            pending: VecDeque::new(),
            retired: Vec::new(),
            ahead: Records::default(),
            digest: None,
            tail: Tail::Flush,
            joint: Joint::default(),
            previous: None,
            position: from,
            crossed: Lsn(0),
            reread: None,
            prepared: Lsn::MAX,
            summaries_from: Lsn(0),
            ending: None,
            is_starved: false,
        };
        reader.seek(from);
        reader
    }

    /// How far the log has been read and found sound. Once [`Self::next`] gives `None`, every record that starts
    /// before this, and before `until`, has been seen.
    pub fn position(&self) -> Lsn {
        self.position
    }

    /// As [`Self::position`], but with the pages of a record that is still unfinished.
    pub fn reach(&self) -> Lsn {
        self.position.max(self.crossed)
    }

    /// Why the log ends, once it has.
    pub fn ending(&self) -> Option<Fault> {
        self.ending
    }

    /// Reads afresh from [`Self::position`]: after the end of the log, whatever has been written since.
    pub fn resume(&mut self) {
        let (from, position) = (self.from.max(self.position), self.position);
        self.pending.clear();
        // Going back one record has the link to it checked again.
        self.seek(self.previous.unwrap_or(position));
        (self.from, self.position) = (from, position);
    }

    /// After the end of a feed that only ever grows, reads what it has gained. At most a page is read again.
    pub fn go_on(&mut self) {
        match self.ending {
            Some(_) if self.is_starved => self.ending = None,
            Some(_) => {
                self.pending.clear();
                self.seek(self.position);
            }
            None => {}
        }
    }

    /// Goes on from a record's start or end, or a segment's start.
    pub fn seek(&mut self, to: Lsn) {
        let page = self.geometry.page_start(to);
        (self.from, self.position, self.previous, self.ending) = (to, to, None, None);
        (self.joint, self.ahead.range, self.tail) = Default::default();
        self.restart_at(page);
    }

    /// Goes back to a record that came from a summary, and reads its chunk from the log.
    pub fn reread(&mut self, record: Lsn) {
        self.pending.clear();
        self.seek(record);
        self.summaries_from = Lsn(record.0 + 1);
    }

    fn restart_at(&mut self, page: Lsn) {
        self.pending.retain(|pending| pending.start >= page);
        if self.pending.front().is_none_or(|pending| pending.start != page) {
            self.pending.clear();
            self.requested = page;
        }
    }

    /// Fails if the log has ended before `wanted`.
    pub fn require(&self, wanted: Lsn) -> Result<(), WalError> {
        let lsn = self.position;
        match self.ending {
            // The server flushes whole pages, so its flush position can be in the middle of a record.
            Some(fault) if self.geometry.record_start(lsn) < wanted && wanted != self.crossed => {
                let file = if fault == Fault::Cut { self.feed.segment_name(self.reach()) } else { self.suspect(fault) };
                Err(WalError::EndsEarly { file, lsn, wanted, fault })
            }
            _ => Ok(()),
        }
    }

    /// False at `until` or at the end of the log.
    #[inline]
    fn has_next(&mut self) -> Result<bool, WalError> {
        while !self.joint.is_ready && self.ahead.is_empty() {
            if !self.advance()? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// The next record that passes the filter; `None` at `until` or at the end of the log.
    #[inline(always)]
    pub fn next(&mut self) -> Result<Option<Record<'_>>, WalError> {
        if !self.has_next()? {
            return Ok(None);
        }
        if std::mem::take(&mut self.joint.is_ready) {
            return Ok(Some(Record::new(self.joint.lsn, self.joint.end, &self.joint.bytes)));
        }
        let Records { chunk, range } = &mut self.ahead;
        Ok(range.next().map(|index| chunk.record(chunk.records[index])))
    }

    /// As [`Self::next`], but all that are at hand in one chunk.
    pub fn next_piece(&mut self) -> Result<Option<Piece<S::Digest>>, WalError> {
        if !self.has_next()? {
            return Ok(None);
        }
        if self.joint.is_ready {
            let Joint { lsn, end, bytes, .. } = std::mem::take(&mut self.joint);
            return Ok(Some(Piece { records: Records::all(Chunk::of_record(lsn..end, bytes)), digest: None }));
        }
        let digest = self.digest.take().filter(|_| self.ahead.len() == self.ahead.chunk.records.len());
        Ok(Some(Piece { records: self.ahead.split_front(usize::MAX), digest }))
    }

    pub fn feed(&self) -> &dyn Feed {
        self.feed
    }

    /// Shows each record that passes the filter, parsed, until `each` says to stop.
    #[inline]
    pub fn for_each<E: From<WalError>>(
        &mut self,
        mut each: impl FnMut(Record<'_>, &Body<'_>, &Content<'_>) -> Result<ControlFlow<()>, Failure<E>>,
    ) -> Result<(), E> {
        let major = self.geometry.major;
        while let Some(record) = self.next()? {
            let lsn = record.lsn;
            let shown = record.parsed(major, |body, content| each(record, body, content));
            if shown.map_err(|failure| failure.at(lsn, self.feed))?.is_break() {
                break;
            }
        }
        Ok(())
    }

    /// Moves to the next chunk; false if there is none to read.
    #[inline(never)]
    fn advance(&mut self) -> Result<bool, WalError> {
        if self.ending.is_some() || self.geometry.record_start(self.position) >= self.until {
            return Ok(false);
        }
        if self.joint.end != Lsn::MAX {
            self.joint = Joint::default();
        }
        match std::mem::take(&mut self.tail) {
            Tail::Flush => {}
            Tail::Switch => self.restart_at(self.position),
            Tail::Fault(fault) => return self.judge(fault),
            Tail::Unfinished(piece) => {
                let (lsn, bytes) = (self.ahead.chunk.lsn(piece.start), self.ahead.chunk.bytes[piece].to_vec());
                self.joint = Joint { lsn, end: Lsn::MAX, bytes, is_ready: false };
            }
        }
        self.read_ahead()?;
        let Some(Pending { file, chunk, .. }) = self.pending.pop_front() else {
            (self.ending, self.is_starved) = (Some(Fault::Cut), self.geometry.is_page_start(self.requested));
            return Ok(false);
        };
        let (records, digest, summary) = self.pool.wait(chunk)?;
        if let Some(summary) = summary
            && let Some(summaries) = self.feed.summaries(summary.span.start)
        {
            summaries.insert(summary);
        }
        let chunk = Arc::clone(&records.chunk);
        self.retired.push(std::mem::replace(&mut self.ahead, records).chunk);
        (self.file, self.digest, self.tail) = (file, Some(digest), chunk.tail.clone());
        self.crossed = self.crossed.max(chunk.crossed);
        let next_start = self.pending.front().map_or(self.requested, |pending| pending.start);
        if let Err(fault) = self.join(&chunk) {
            (self.ahead.range, self.tail) = (0..0, Tail::Fault(fault));
        } else if chunk.lsn(chunk.len) < next_start && matches!(self.tail, Tail::Flush | Tail::Unfinished(_)) {
            self.tail = Tail::Fault(Fault::Cut);
        }
        self.ahead.narrow(self.from..self.until);
        Ok(true)
    }

    fn read_ahead(&mut self) -> Result<(), WalError> {
        while self.geometry.is_page_start(self.requested) {
            let is_needed = self.pending.is_empty();
            let has_room = self.pending.len() < self.pool.depth();
            if !(is_needed || has_room && self.requested < self.until) {
                break;
            }
            let start = self.requested;
            let spare = self.retired.iter().rposition(|chunk| Arc::strong_count(chunk) == 1);
            let chunk = spare.and_then(|at| Arc::into_inner(self.retired.remove(at))).unwrap_or_default();
            let (end, file, chunk) = match self.summary(start) {
                Some(summary) => (summary.span.end, self.feed.segment_name(start).into(), self.unpack(summary, chunk)),
                None => match self.extent(start) {
                    Ok(Some(extent)) => (
                        Lsn(start.0.saturating_add(extent.len as u64)),
                        Arc::clone(&extent.file),
                        self.scan(extent, chunk),
                    ),
                    // It may lie past the end of the log. If not, it comes up again when it is needed.
                    Err(error) if is_needed => return Err(error),
                    _ => break,
                },
            };
            self.pending.push_back(Pending { start, file, chunk });
            self.requested = end;
        }
        Ok(())
    }

    fn summary(&mut self, at: Lsn) -> Option<Arc<Summary>> {
        let summaries = (S::USES_SUMMARIES && at >= self.summaries_from).then(|| self.feed.summaries(at))??;
        // Only the first chunk may start before what was asked for.
        let fits = |summary: &Summary| {
            summary.span.start == at || self.pending.is_empty() && self.previous.is_none() && at <= self.from
        };
        summaries.at(at).filter(|summary| fits(summary) && self.filter.can_do_with(summary)).cloned()
    }

    fn extent(&mut self, at: Lsn) -> Result<Option<Extent>, WalError> {
        /// How far ahead a feed may unpack or download.
        const PREPARED: u64 = 8 * (16 << 20);
        let geometry = self.geometry;
        if std::mem::replace(&mut self.prepared, geometry.segment_start(at)) != self.prepared {
            let later =
                std::iter::successors(Some(geometry.segment_end(at)), |&start| Some(geometry.segment_end(start)));
            let until = self.until;
            let mut later = later.take_while(|&start| start < until && start.0 - at.0 <= PREPARED && S::USES_SUMMARIES);
            let unneeded = later.find(|&start| {
                let known = self.feed.summaries(start).map(|it| &it.known).filter(|known| known.contains_key(&start));
                known.is_some_and(|known| known.values().all(|summary| self.filter.can_do_with(summary)))
            });
            self.feed.prepare(self.pool, at..unneeded.unwrap_or(self.until));
        }
        // Chunks end at the same places wherever reading starts, so that their summaries fit together.
        let room = Extent::GOOD_SIZE - (at.0 % Extent::GOOD_SIZE as u64) as usize;
        Ok(self.feed.extent(at)?.map(|extent| Extent { len: extent.len.min(room), ..extent }))
    }

    fn scan(&mut self, extent: Extent, mut chunk: Chunk) -> Task<Result<Scanned<S::Digest>, WalError>> {
        let (start, geometry, filter) = (self.requested, self.geometry, Arc::clone(&self.filter));
        let kept_files = S::USES_SUMMARIES.then(|| self.feed.summaries(start)?.wanted_at(start)).flatten();
        // At the end of a live log, each commit comes alone.
        self.pool.spawn_unless(self.pending.is_empty() && extent.len < Extent::GOOD_SIZE / 4, move || {
            let (len, mut summary) = (extent.read(start, &mut chunk.bytes)?, None);
            match kept_files.filter(|_| (start.0 + len as u64).is_multiple_of(Extent::GOOD_SIZE as u64)) {
                Some(is_kept) => {
                    scan_for_rows(&mut chunk, start, len, geometry);
                    summary = summarize(&chunk, geometry, &*is_kept);
                    chunk.retain(|record| filter.keeps(record));
                }
                None => chunk.scan(start, len, geometry, &*filter),
            }
            let records = Records::all(chunk);
            let digest = filter.digest(&records);
            Ok((records, digest, summary))
        })
    }

    fn unpack(&self, summary: Arc<Summary>, mut chunk: Chunk) -> Task<Result<Scanned<S::Digest>, WalError>> {
        let filter = Arc::clone(&self.filter);
        self.pool.spawn(move || {
            if summary.unpack(&mut chunk, |record| filter.keeps(record)).is_err() {
                chunk = Chunk { start: summary.span.start, tail: Tail::Fault(Fault::Cut), ..Chunk::default() };
            }
            chunk.summary = Some(summary);
            let records = Records::all(chunk);
            let digest = filter.digest(&records);
            Ok((records, digest, None))
        })
    }

    /// Checks that the new chunk follows on from the one before, and completes the record that they share.
    fn join(&mut self, chunk: &Chunk) -> Result<(), Fault> {
        let (is_awaited, mut first, mut last) = (self.joint.end == Lsn::MAX, chunk.first, chunk.last.as_ref());
        match chunk.head {
            Some(head) if is_awaited => {
                let len = Cursor::new(&self.joint.bytes).u32().map_err(|_| Fault::Cut)? as usize;
                if head.remaining + self.joint.bytes.len() != len {
                    return Err(Fault::Continuation);
                }
                self.joint.bytes.extend_from_slice(&chunk.bytes[..head.len]);
                match head.gathered {
                    Gathered::Unfinished => {}
                    Gathered::Cancelled(_) => self.joint = Joint::default(),
                    Gathered::Whole(end) => {
                        let len = self.geometry.check_record(&mut self.joint.bytes, self.previous)?;
                        self.joint.bytes.truncate(len);
                        let record = Record::new(self.joint.lsn, chunk.lsn(end), &self.joint.bytes);
                        self.joint.is_ready =
                            (self.from..self.until).contains(&record.lsn) && self.filter.keeps(record);
                        (self.previous, self.joint.end) = (Some(record.lsn), record.end);
                        self.position = self.position.max(record.end);
                        if record.is_switch() {
                            (self.ahead.range, self.tail, first, last) = (0..0, Tail::Switch, None, None);
                        }
                    }
                }
            }
            // After a seek, the first page may begin with the end of a record that is not wanted.
            Some(head) if self.previous.is_none() => {
                if let Gathered::Whole(end) | Gathered::Cancelled(end) = head.gathered {
                    self.position = self.position.max(chunk.lsn(end));
                }
            }
            Some(_) => return Err(Fault::Continuation),
            None if chunk.overwrites => self.joint = Joint::default(),
            None if is_awaited => {
                return Err(if let Tail::Fault(fault) = self.tail { fault } else { Fault::Continuation });
            }
            None => {}
        }
        if let (Some((_, found)), Some(expected)) = (first, self.previous)
            && found != expected
        {
            return Err(Fault::BackLink { found, expected });
        }
        if let Some(last) = last {
            (self.previous, self.position) = (Some(last.start), self.position.max(last.end));
        }
        if let Tail::Switch = self.tail {
            self.position = self.geometry.segment_end(Lsn(self.position.0 - 1));
        }
        Ok(())
    }

    /// The file with the fault. A checksum does not say which of its record's segments is wrong.
    fn suspect(&self, fault: Fault) -> String {
        let start = self.geometry.record_start(self.position);
        match fault {
            Fault::Checksum { .. } if start < self.geometry.segment_start(self.ahead.chunk.start) => {
                format!("the end of {}, or the start of {}", self.feed.segment_name(start), self.file)
            }
            _ => self.file.to_string(),
        }
    }

    /// Decides whether a fault at the current position is the end of the log. Only the log itself can show that.
    fn judge(&mut self, fault: Fault) -> Result<bool, WalError> {
        if self.ahead.summary().is_some() {
            self.summaries_from = Lsn::MAX;
            self.resume();
            return Ok(true);
        }
        let (file, lsn) = (self.suspect(fault), self.position);
        match fault {
            Fault::SystemId { found } => {
                return Err(WalError::OtherCluster { file, lsn, found, expected: self.geometry.system_id });
            }
            Fault::Address { found, expected }
                if found > expected && (found.0 - expected.0).is_multiple_of(self.geometry.segment_size) =>
            {
                return Err(WalError::Recycled { file, lsn });
            }
            _ => {}
        }
        // The server writes whole pages, so the last may show a record that is still being inserted.
        let is_early_copy = |feed: &dyn Feed, resumes: Lsn| {
            let next_page = Lsn(lsn.0.saturating_add(feed.geometry().page_size as u64));
            let is_last_page =
                matches!(fault, Fault::Checksum { .. }) && resumes >= feed.geometry().segment_end(next_page);
            (fault.is_unwritten() || is_last_page) && feed.may_be_early_copy(lsn)
        };
        let Some(resumes) = self.find_later_record()?.filter(|&resumes| !is_early_copy(self.feed, resumes)) else {
            (self.ending, self.is_starved) = (Some(fault), false);
            return Ok(false);
        };
        if self.reread.replace(lsn) == Some(lsn) {
            return Err(WalError::Damaged { file, lsn, fault, resumes });
        }
        self.resume();
        Ok(true)
    }

    /// Searches the rest of this segment, then the start of each later one.
    fn find_later_record(&mut self) -> Result<Option<Lsn>, WalError> {
        let after = self.geometry.record_start(self.position);
        let last_good = self.previous.unwrap_or(self.geometry.segment_start(after));
        let mut at = self.geometry.page_start(after);
        let mut buffer = Buffer::default();
        loop {
            let mut next = self.geometry.segment_end(at);
            match self.feed.extent(at) {
                Ok(Some(extent)) => {
                    let len = extent.read(at, &mut buffer)?;
                    if let Some(found) = find_sound_record(&buffer[..len], at, self.geometry, after, last_good) {
                        return Ok(Some(found));
                    }
                    if at < self.geometry.segment_end(after) && len > 0 && len.is_multiple_of(self.geometry.page_size) {
                        next = Lsn(at.0.saturating_add(len as u64));
                    }
                }
                Ok(None) => return Ok(None),
                Err(WalError::Missing { .. }) => {}
                Err(error) => return Err(error),
            }
            let is_new_segment = self.geometry.segment_start(next) == next;
            match if is_new_segment { self.feed.segment_from(next) } else { Some(next) } {
                Some(next) if next > at => at = next,
                _ => return Ok(None),
            }
        }
    }
}

/// Keeps all that a summary is made of.
#[inline(never)]
fn scan_for_rows(chunk: &mut Chunk, start: Lsn, len: usize, geometry: Geometry) {
    chunk.scan(start, len, geometry, &Skim(|record: Record<'_>| record.bears_on_rows(), |_: &Summary| false));
}
