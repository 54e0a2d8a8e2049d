//! Finds a place to start reading. The log has no index, so checkpoints are searched for, a segment at a time.

use std::ops::{ControlFlow, Range};
use std::sync::Arc;

use crate::base::{Lsn, Pool, Xid};
use crate::run::Error;
use crate::source::Source;
use crate::wal::{Checkpoint, Content, Feed, Reader, Record, Skim, Summary, WalError, WalLevel};

#[derive(Debug, Clone, Copy)]
pub(super) struct StartCheckpoint {
    /// A checkpoint's redo point, or else the start of the WAL at hand.
    pub lsn: Lsn,
    /// There is no BEGIN record: a transaction is known to be whole only if its id is this or a later one.
    pub next_xid: Xid,
    pub level: Option<WalLevel>,
    /// The first redo point from `lsn` on, if there is one: pages have their images from there.
    pub redo: Option<Lsn>,
    is_earliest: bool,
}

impl From<Checkpoint> for StartCheckpoint {
    fn from(checkpoint: Checkpoint) -> Self {
        let Checkpoint { redo, next_xid, wal_level, .. } = checkpoint;
        Self { lsn: redo, next_xid, level: wal_level, redo: Some(redo), is_earliest: false }
    }
}

impl StartCheckpoint {
    /// The last checkpoint before `lsn`. Nothing before `floor` is read.
    pub fn at(source: &mut Source, pool: &Pool, lsn: Lsn, floor: Lsn) -> Result<Self, Error> {
        Self::search(source, pool, floor..lsn, |_| true)
    }

    /// An earlier one than `later`, from which `xid` is whole if the WAL goes back that far.
    pub fn before(source: &mut Source, pool: &Pool, later: &Self, xid: Xid, floor: Lsn) -> Result<Option<Self>, Error> {
        if later.is_earliest {
            return Ok(None);
        }
        Self::search(source, pool, floor..later.lsn, |checkpoint| {
            checkpoint.redo < later.lsn && !xid.precedes(checkpoint.next_xid)
        })
        .map(Some)
    }

    fn search(
        source: &mut Source,
        pool: &Pool,
        within: Range<Lsn>,
        suits: impl Fn(&Checkpoint) -> bool,
    ) -> Result<Self, Error> {
        let Range { start: floor, end: lsn } = within;
        let geometry = source.geometry();
        let own = geometry.segment_start(lsn);
        let last = if source.segment_from(own) == Some(own) { own } else { source.segment_before(lsn).unwrap_or(own) };
        let mut first = std::iter::successors(Some(last), |&segment| source.segment_before(segment))
            .last()
            .unwrap_or(last)
            .max(floor);
        let mut segment = last;
        loop {
            let mut found = None;
            let scanned = scan(source, pool, segment.max(floor), lsn.min(geometry.segment_end(segment)), |content| {
                match content {
                    Content::Checkpoint(checkpoint) if checkpoint.redo >= first && suits(&checkpoint) => {
                        found = Some(checkpoint)
                    }
                    _ => {}
                }
                ControlFlow::Continue(())
            });
            match (scanned, found, source.segment_before(segment).filter(|_| segment > floor)) {
                // Damage before the range's own segment only limits how far back reading can start.
                (Err(WalError::Damaged { .. } | WalError::Io { .. }), ..) if segment < last => {
                    first = geometry.segment_end(segment)
                }
                (Err(error), ..) => return Err(error.into()),
                (Ok(()), Some(checkpoint), _) => return Ok(checkpoint.into()),
                (Ok(()), None, Some(earlier)) => {
                    segment = earlier;
                    continue;
                }
                (Ok(()), None, None) => {}
            }
            return Self::earliest(source, pool, first);
        }
    }

    /// The start of the WAL at hand, with the lowest bound on new xids that the records after it give.
    fn earliest(source: &mut Source, pool: &Pool, lsn: Lsn) -> Result<Self, Error> {
        let (mut next_xid, mut redo) = (None, None);
        let scanned = scan(source, pool, lsn, Lsn::MAX, |content| {
            let bound = match content {
                Content::RunningXacts(running) => running.next_xid,
                Content::Checkpoint(checkpoint) if checkpoint.redo >= lsn => {
                    redo = Some(checkpoint.redo);
                    checkpoint.next_xid
                }
                _ => return ControlFlow::Continue(()),
            };
            next_xid = Some(next_xid.filter(|known: &Xid| known.precedes(bound)).unwrap_or(bound));
            if redo.is_some() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        });
        // If the failure is within the range, the prescan meets it again.
        match (next_xid, scanned) {
            (Some(next_xid), _) => Ok(Self { lsn, next_xid, level: None, redo, is_earliest: true }),
            (None, Err(error)) => Err(error.into()),
            (None, Ok(())) => Err(Error::NoStartingPoint { segment: source.segment_name(lsn), lsn }),
        }
    }
}

/// Where to read from so as to have the image of each page that is written from `lsn` on, if the WAL goes back so far.
pub(crate) fn redo_point_before(source: &mut Source, pool: &Pool, lsn: Lsn) -> Result<Lsn, Error> {
    match StartCheckpoint::at(source, pool, lsn, Lsn(0)) {
        Err(Error::NoStartingPoint { lsn, .. }) => Ok(lsn),
        checkpoint => Ok(checkpoint?.lsn),
    }
}

/// The same, and early enough for all records of `xid` and of later transactions. `None` if the WAL at hand is not.
pub(crate) fn start_for(source: &mut Source, pool: &Pool, lsn: Lsn, xid: Xid) -> Result<Option<Lsn>, Error> {
    let start = StartCheckpoint::search(source, pool, Lsn(0)..lsn, |checkpoint| !xid.precedes(checkpoint.next_xid))?;
    Ok((!xid.precedes(start.next_xid)).then_some(start.lsn))
}

/// Shows the checkpoints and lists of running transactions in `from..until`.
fn scan(
    source: &mut Source,
    pool: &Pool,
    from: Lsn,
    until: Lsn,
    mut each: impl FnMut(Content<'_>) -> ControlFlow<()>,
) -> Result<(), WalError> {
    let filter = Skim(|record: Record<'_>| record.is_checkpoint() || record.is_running_xacts(), |_: &Summary| true);
    let mut reader = Reader::processing(source, pool, from, until, Arc::new(filter));
    reader.for_each(|_, _, content| Ok(each(*content)))
}
