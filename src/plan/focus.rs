//! Which part of a range the transactions of `--xid` need. Summaries will do for the rest.

use std::ops::{ControlFlow, Range};
use std::sync::Arc;

use crate::base::{Lsn, Pool, Set, Xid};
use crate::run::Options;
use crate::source::Source;
use crate::wal::{Content, Feed, Locator, Reader, Record, Skim, Summary, Verdict, WalError};

pub(crate) struct Focus {
    /// It starts at a redo point before their first records, and ends with the last of them.
    pub span: Range<Lsn>,
    /// If there is one transaction, the files that it writes to or drops.
    pub files: Option<Set<Locator>>,
}

impl Focus {
    /// All of the log, wherever less is not sure to do.
    pub fn find(source: &mut Source, pool: &Pool, options: &Options, range: Range<Lsn>) -> Self {
        let is_worth_it = source.cache.is_some() && !options.xids.is_empty();
        // If the log cannot be read, decoding says so.
        let found = is_worth_it.then(|| Self::search(source, pool, options, range.clone()).ok()).flatten();
        found.unwrap_or_else(Self::all)
    }

    pub fn all() -> Self {
        Self { span: Lsn(0)..Lsn::MAX, files: None }
    }

    fn search(source: &mut Source, pool: &Pool, options: &Options, range: Range<Lsn>) -> Result<Self, WalError> {
        let mut awaited: Set<Xid> = options.xids.iter().copied().collect();
        let (mut focus, mut xids, mut files) = (Self::all(), Set::default(), Set::default());
        // Whether pages are needed from before a redo point.
        let mut needs_all = options.backup.is_some();
        let wanted = awaited.clone();
        let keeps = move |record: Record<'_>| match record.is_plain_outcome() {
            true => wanted.contains(&record.xid()),
            false => record.is_outcome() || record.is_checkpoint() || record.is_fpw_change(),
        };
        let mut reader =
            Reader::processing(source, pool, range.start, range.end, Arc::new(Skim(keeps, |_: &Summary| true)));
        reader.for_each::<WalError>(|record, _, content| {
            match content {
                Content::Checkpoint(it)
                    if it.full_page_writes && options.xids.iter().all(|xid| !xid.precedes(it.next_xid)) =>
                {
                    focus.span.start = focus.span.start.max(it.redo);
                }
                Content::FullPageWrites(false) => needs_all = true,
                Content::Outcome(outcome) if outcome.verdict != Verdict::Prepare && awaited.remove(&outcome.xid) => {
                    xids.extend(outcome.xids());
                    files.extend(outcome.dropped_files());
                    focus.span.end = if awaited.is_empty() { record.end } else { Lsn::MAX };
                }
                _ => {}
            }
            Ok(if awaited.is_empty() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) })
        })?;
        drop(reader);
        let written = focus.span.start.max(range.start)..focus.span.end;
        if needs_all || !files.is_empty() {
            focus.span.start = Lsn(0);
        }
        // A value that it leaves alone can be looked for when it is missed, but only as of one commit.
        if awaited.is_empty() && options.xids.len() == 1 && options.backup.is_none() {
            add_written_files(source, pool, written, xids, &mut files)?;
            focus.files = Some(files);
        }
        Ok(focus)
    }
}

fn add_written_files(
    source: &mut Source,
    pool: &Pool,
    span: Range<Lsn>,
    xids: Set<Xid>,
    files: &mut Set<Locator>,
) -> Result<(), WalError> {
    let keeps = move |record: Record<'_>| record.bears_on_rows() && xids.contains(&record.xid());
    let (major, filter) = (source.geometry().major, Arc::new(Skim(keeps, |_: &Summary| true)));
    let mut reader = Reader::processing(source, pool, span.start, span.end, filter);
    while let Some(piece) = reader.next_piece()? {
        let thinned = piece.records.summary().map_or(&[][..], |summary| &summary.thinned);
        for record in piece.records.iter() {
            let added = record.parsed(major, |_, content| {
                match content {
                    Content::Tally(tally) => {
                        files.extend(tally.counts().filter_map(|it| thinned.get(usize::from(it.file))))
                    }
                    Content::Storage(change) => files.extend([change.file()]),
                    _ => files.extend(record.first_file(major)),
                }
                Ok(())
            });
            added.map_err(|what| reader.feed().malformed(record.lsn, what))?;
        }
    }
    Ok(())
}
