//! Exports a snapshot, and finds the LSN that matches it.
//!
//! Invariant: the snapshot sees each transaction of its database whose commit record starts before the cut, and no
//! other. No function of the server gives that LSN, and there may be none, since transactions become visible in another
//! order than their commit records. So the snapshot is checked against the log, and taken again if no cut fits.

use std::ops::{ControlFlow, Range};
use std::str::FromStr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::base::{Lsn, Oid, Pool, Set, Xid};
use crate::catalog::CatalogError;
use crate::pgwire::Connection;
use crate::run::{Error, Options, inputs};
use crate::source::{Source, SourceError};
use crate::wal::{Content, Feed, Reader, Record, Rmgr, WalError};

const PATIENCE: Duration = Duration::from_secs(120);
/// How much later than it promises the WAL writer of a loaded machine may flush.
const GRACE: Duration = Duration::from_millis(500);

/// The second statement lists the transactions that may have a commit record already and yet stay invisible. Only the
/// wait for a synchronous standby can keep one so across a checkpoint.
const PREPARE: &str = "
    SET search_path = pg_catalog; SET idle_in_transaction_session_timeout = 0;
    SELECT pg_is_in_recovery(),
           CASE WHEN pg_is_in_recovery() THEN pg_last_wal_replay_lsn() ELSE pg_current_wal_flush_lsn() END,
           CASE current_setting('synchronous_standby_names')
                WHEN '' THEN (SELECT redo_lsn FROM pg_control_checkpoint()) ELSE '0/0' END,
           (SELECT oid FROM pg_database WHERE datname = current_database()),
           (SELECT setting FROM pg_settings WHERE name = 'wal_writer_delay');
    SELECT transactionid FROM pg_locks LEFT JOIN pg_stat_activity USING (pid)
    WHERE locktype = 'transactionid' AND granted AND coalesce(datname = current_database(), true)";
const FLUSHED: &str = "SELECT pg_current_wal_flush_lsn()";
const ON_PRIMARY: &str = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY;
    SELECT pg_current_wal_insert_lsn(), pg_export_snapshot(), txid_current_snapshot()";
const ON_STANDBY: &str = "BEGIN; SELECT pg_last_wal_replay_lsn(); COMMIT;
    BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; SELECT pg_last_wal_replay_lsn(), pg_export_snapshot()";

/// A snapshot, and where the changes that it lacks begin.
pub(crate) struct Cut {
    /// For SET TRANSACTION SNAPSHOT, while the transaction that exported it is open.
    pub snapshot: String,
    pub lsn: Lsn,
}

/// Leaves `connection` in a read-only REPEATABLE READ transaction whose snapshot matches an LSN of `earliest` or later.
/// Its search path is then `pg_catalog`. The WAL comes from [`Options::server`], and nothing is written to it.
pub(crate) fn export_snapshot(connection: &mut Connection, options: &Options, earliest: Lsn) -> Result<Cut, Error> {
    let deadline = Instant::now() + PATIENCE;
    let server = options.server.clone().unwrap_or_default();
    let mut adapt = |sql| connection.adapt(sql, &server).map_err(SourceError::from);
    let [prepare, on_primary, on_standby, flushed] = [PREPARE, ON_PRIMARY, ON_STANDBY, FLUSHED].map(&mut adapt);
    let (on_primary, on_standby, flushed) = (on_primary?, on_standby?, flushed?);
    let facts = Answer::to(connection, &prepare?)?;
    let (is_standby, start, floor) = (facts.get::<char>(0, 0)? == 't', facts.get(0, 1)?, facts.get(0, 2)?);
    let async_delay = 3 * Duration::from_millis(facts.get::<u32>(0, 4)?.into()) + GRACE;
    let open = (1..facts.0.len()).map(|row| facts.get(row, 0).map(Xid)).collect::<Result<_, _>>()?;
    let source = inputs::source(&Options { server: options.server.clone(), ..Options::default() })?;
    let read = source.geometry().segment_start(Lsn(Lsn::max(start, Lsn(1)).0 - 1));
    let mut log = Log { source, database: Oid(facts.get(0, 3)?), read: read..read, commits: Vec::new(), open };
    log.read_on()?;
    log.read_back(if is_standby { Lsn::MAX } else { floor })?;
    loop {
        let answer = Answer::to(connection, if is_standby { &on_standby } else { &on_primary })?;
        let lsn = if is_standby {
            // Replay keeps the log's order, but a commit shows a moment before it counts as replayed.
            let (before, after) = (answer.get(0, 0)?, answer.get(1, 0)?);
            log.read_on()?;
            let unsure = before..=log.source.geometry().record_start(after);
            (!log.commits.iter().any(|(lsn, _)| unsure.contains(lsn))).then_some(after)
        } else {
            await_flush((connection, &flushed), &log.source, answer.get(0, 0)?, async_delay)?;
            log.read_on()?;
            answer.get::<Snapshot>(0, 2)?.cut(&log.commits, log.read.end)
        };
        if let Some(lsn) = lsn.filter(|&lsn| lsn >= earliest) {
            return Ok(Cut { snapshot: answer.get(usize::from(is_standby), 1)?, lsn });
        }
        Answer::to(connection, "ROLLBACK")?;
        if Instant::now() > deadline {
            return Err(Error::NoCut { lsn: log.read.end });
        }
        std::thread::sleep(Duration::from_millis(2));
    }
}

/// An asynchronous commit is visible before it is on disk, but for at most `delay`. Other records can stay unflushed for
/// much longer, and do not matter.
fn await_flush(
    (connection, sql): (&mut Connection, &str),
    source: &Source,
    inserted: Lsn,
    delay: Duration,
) -> Result<(), Error> {
    let (mut last, mut since) = (Lsn(0), Instant::now());
    loop {
        let is_last_try = since.elapsed() > delay;
        let flushed = Answer::to(connection, sql)?.get(0, 0)?;
        if source.geometry().record_start(flushed) >= inserted || (is_last_try && flushed == last) {
            return Ok(());
        }
        if flushed != last {
            (last, since) = (flushed, Instant::now());
        }
        std::thread::sleep(Duration::from_millis(2));
    }
}

struct Answer(Vec<Vec<Option<Vec<u8>>>>);

impl Answer {
    fn to(connection: &mut Connection, sql: &str) -> Result<Self, SourceError> {
        Ok(Self(connection.query(sql)?))
    }

    fn get<T: FromStr>(&self, row: usize, column: usize) -> Result<T, CatalogError> {
        let text = self.0.get(row).and_then(|row| str::from_utf8(row.get(column)?.as_deref()?).ok());
        let what = "the answer to a query has an unexpected form";
        text.and_then(|text| text.parse().ok())
            .ok_or_else(|| CatalogError::Unreadable { origin: "the server".into(), what })
    }
}

/// The commits in a stretch of the log.
struct Log {
    source: Source,
    database: Oid,
    read: Range<Lsn>,
    /// Of the database, or of one that the record does not name.
    commits: Vec<(Lsn, Xid)>,
    /// Transactions that were open at the start, and may have committed before `read`.
    open: Set<Xid>,
}

impl Log {
    fn read_on(&mut self) -> Result<(), Error> {
        self.source.reach_the_present()?;
        self.read.end = self.scan(self.read.end..Lsn::MAX)?;
        Ok(())
    }

    /// Goes back until each open transaction has shown a record, which its commit cannot precede.
    fn read_back(&mut self, floor: Lsn) -> Result<(), WalError> {
        while !self.open.is_empty()
            && self.read.start > floor
            && let Some(earlier) = self.source.segment_before(self.read.start)
        {
            self.scan(earlier..self.read.start)?;
            self.read.start = earlier;
        }
        Ok(())
    }

    fn scan(&mut self, span: Range<Lsn>) -> Result<Lsn, WalError> {
        let (pool, open) = (Pool::new(1), self.open.clone());
        let is_wanted = move |record: Record<'_>| record.rmgr() == Rmgr::XACT || open.contains(&record.xid());
        let mut reader = Reader::new(&mut self.source, &pool, span.start, span.end, Arc::new(is_wanted));
        reader.for_each::<WalError>(|record, _, content| {
            self.open.remove(&record.xid());
            if let Content::Outcome(outcome) = content {
                self.open.remove(&outcome.xid);
                if outcome.verdict.commits() && [Oid::INVALID, self.database].contains(&outcome.database) {
                    self.commits.push((record.lsn, outcome.xid));
                }
            }
            Ok(ControlFlow::Continue(()))
        })?;
        Ok(reader.position())
    }
}

/// It lists only top-level transactions, prepared ones too, and those are what commit records name.
struct Snapshot {
    xmax: Xid,
    running: Set<Xid>,
}

impl FromStr for Snapshot {
    type Err = ();

    fn from_str(text: &str) -> Result<Self, ()> {
        let xids = text.split([':', ',']).filter(|xid| !xid.is_empty()).skip(1);
        let mut xids = xids.map(|xid| xid.parse::<u64>().map(|xid| Xid(xid as u32)).map_err(drop));
        Ok(Self { xmax: xids.next().ok_or(())??, running: xids.collect::<Result<_, _>>()? })
    }
}

impl Snapshot {
    /// The first commit that it does not see, or else `end`; `None` if it sees a later one.
    fn cut(&self, commits: &[(Lsn, Xid)], end: Lsn) -> Option<Lsn> {
        let sees = |xid: Xid| xid.precedes(self.xmax) && !self.running.contains(&xid);
        let cut = commits.iter().filter(|(_, xid)| !sees(*xid)).map(|(lsn, _)| *lsn).min().unwrap_or(end);
        commits.iter().all(|&(lsn, xid)| lsn < cut || !sees(xid)).then_some(cut)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cut_fits_only_where_visibility_follows_the_log() {
        let commits = [(Lsn(10), Xid(101)), (Lsn(20), Xid(100)), (Lsn(30), Xid(102))];
        let cut = |snapshot: &str| snapshot.parse::<Snapshot>().unwrap().cut(&commits, Lsn(40));
        assert_eq!(cut("103:103:"), Some(Lsn(40)));
        assert_eq!(cut("100:102:100"), Some(Lsn(20)));
        assert_eq!(cut("4294967398:4294967398:"), Some(Lsn(30)));
        assert_eq!(cut("101:101:"), None);
        assert_eq!(cut("100:103:100"), None);
    }
}
