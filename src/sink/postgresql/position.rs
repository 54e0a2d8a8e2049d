//! The row of `walrow.position` in which the target has its own progress.

use std::path::Path;
use std::time::{Duration, Instant};

use super::target::{Target, unusable};
use crate::base::{Cursor, Lsn, Malformed, Timestamp, Xid};
use crate::run::Error;
use crate::sink::{Opening, Progress, REMINDER};
use crate::state::Delivered;

/// The lock keeps two first runs from making the table at once. `details` is a format version, the last transaction, and
/// the ledger.
const MAKE: &str = "
    DO $$ BEGIN
        PERFORM pg_catalog.pg_advisory_xact_lock(2002873458, 0);
        IF pg_catalog.to_regnamespace('walrow') IS NULL THEN CREATE SCHEMA walrow; END IF;
        IF pg_catalog.to_regclass('walrow.position') IS NULL THEN
            CREATE TABLE walrow.position (
                state bigint PRIMARY KEY, lsn pg_lsn NOT NULL, committed_at timestamptz NOT NULL, details bytea NOT NULL);
        END IF;
    END $$";
const VERSION: u8 = 1;

pub(super) struct Position(i64);

impl Position {
    /// Waits until the session of an earlier run is gone, which may still be committing.
    pub fn claim(target: &mut Target, identity: u64, opening: &Opening<'_>) -> Result<Self, Error> {
        const DELAY: Duration = Duration::from_millis(20);
        let (this, mut reminded) = (Self(identity.cast_signed()), Instant::now());
        let lock = format!("SELECT 1 WHERE pg_catalog.pg_try_advisory_lock('{}'::bigint)", this.0);
        while target.connection.value(&lock).map_err(unusable)?.is_none() {
            std::thread::sleep(DELAY);
            if reminded.elapsed() >= REMINDER {
                reminded = Instant::now();
                let cause = "another session of this state, or of a copy of it, is still open on the target".into();
                opening.waiting.remind(cause, DELAY, "waits for it again").map_err(Error::Output)?;
            }
        }
        if opening.mark.is_none() {
            target.connection.query(MAKE).map_err(unusable)?;
        }
        Ok(this)
    }

    /// The state knows that it was at `least` or later.
    pub fn read(&self, target: &mut Target, least: Lsn, state: &Path) -> Result<Progress, Error> {
        let sql =
            format!("SELECT lsn || ' ' || encode(details, 'hex') FROM walrow.position WHERE state = '{}'", self.0);
        let row = match target.connection.value(&sql) {
            Err(error) if matches!(error.sqlstate(), Some("42P01" | "3F000")) => None,
            read => read.map_err(unusable)?,
        };
        let cause = match row.as_deref().map(parse) {
            Some(Ok(progress)) if progress.position >= least => return Ok(progress),
            Some(Ok(Progress { position, .. })) => {
                format!("it is at LSN {position}, and was at {least}, so it has been restored or has lost commits")
            }
            Some(Err(what)) => format!("its row in walrow.position cannot be read: {what}"),
            None => "it has no row for this state in walrow.position, so it is another database".into(),
        };
        let remedy = "name the target of the last run, or fill this one with a new --state and --snapshot";
        Err(Error::state(state, "the target does not go with the state", cause, remedy))
    }

    pub fn statement(&self, Progress { position, last, ledger }: &Progress) -> String {
        let Delivered { xid, end, time } =
            last.unwrap_or(Delivered { xid: Xid::INVALID, end: Lsn(0), time: Timestamp(0) });
        let details =
            [&[VERSION][..], &xid.0.to_le_bytes(), &end.0.to_le_bytes(), &time.0.to_le_bytes(), ledger].concat();
        format!(
            "INSERT INTO walrow.position VALUES ('{}', '{position}', pg_catalog.clock_timestamp(), pg_catalog.decode('{}', 'hex')) \
             ON CONFLICT (state) DO UPDATE SET (lsn, committed_at, details) = (excluded.lsn, excluded.committed_at, excluded.details)",
            self.0,
            hex::encode(details)
        )
    }
}

fn parse(row: &str) -> Result<Progress, Malformed> {
    let parts = row.split_once(' ').and_then(|(lsn, details)| Some((lsn.parse().ok()?, hex::decode(details).ok()?)));
    let (position, details) = parts.ok_or(Malformed("it has an unexpected form"))?;
    let mut data = Cursor::new(&details);
    if data.u8()? != VERSION {
        return Err(Malformed("a later walrow has written it"));
    }
    let last = Delivered { xid: Xid(data.u32()?), end: Lsn(data.u64()?), time: Timestamp(data.i64()?) };
    Ok(Progress { position, last: Some(last).filter(|last| last.end > Lsn(0)), ledger: data.rest().to_vec() })
}
