//! Turns the moment that was asked for into an LSN.

use std::path::Path;
use std::sync::Arc;

use crate::base::{Lsn, Pool, Xid};
use crate::plan::{self, commit};
use crate::run::{Error, Options, inputs};
use crate::source::Source;
use crate::wal::{Feed, Reader, Record, Skim, Summary, WalError};

/// What was committed before it is exported. `start` is that of the backup or the data directory, if there is one.
pub(super) fn find(
    source: &mut Source,
    pool: &Pool,
    options: &Options,
    xid: Option<Xid>,
    (start, seed): (Option<Lsn>, Lsn),
) -> Result<Lsn, Error> {
    let (earliest, recent) = (
        source.segment_from(Lsn(0)).unwrap_or_default(),
        source.geometry().segment_start(Lsn(seed.0.saturating_sub(1))),
    );
    let recent = source.segment_from(recent).filter(|&segment| segment == recent);
    match (options.to, xid) {
        (Some(_), Some(_)) => Err(Error::Usage("give either --at or --before-xid".into())),
        (Some(_), None) => plan::moment(source, pool, options),
        (None, Some(xid)) => {
            let start = start.filter(|_| options.backup.is_some()).unwrap_or(earliest);
            let (found, end) = commit::find(source, pool, xid, start..Lsn::MAX)?;
            found.ok_or_else(|| commit::no_commit(xid, &format!("it does not end between LSN {start} and LSN {end}")))
        }
        (None, None) => Ok(end_of_log(source, pool, start.or(recent).unwrap_or(earliest))?),
    }
}

/// Fails if a data directory that is no backup has WAL past `lsn`. Its own WAL is never behind its pages.
pub(super) fn check_is_last(directory: &Path, lsn: Lsn, options: &Options, pool: &Pool) -> Result<(), Error> {
    let own = Options {
        pgdata: Some(directory.into()),
        wal: Vec::new(),
        restore_command: None,
        server: None,
        ..options.clone()
    };
    let mut own = inputs::source(&own)?;
    let start = inputs::backup(options, directory, &own, Lsn(0))?.redo_point();
    match end_of_log(&mut own, pool, start)? {
        end if end <= lsn => Ok(()),
        end => Err(Error::Usage(format!(
            "{}: its pages may be of any time up to LSN {end}, and the moment is LSN {lsn}\n\
             cause: it is no base backup, but the data directory of a server that has crashed or is running\n\
             remedy: stop that server and name the directory with --pgdata, or name a base backup with --backup",
            directory.display()
        ))),
    }
}

fn end_of_log(source: &mut Source, pool: &Pool, from: Lsn) -> Result<Lsn, WalError> {
    let filter = Arc::new(Skim(|_: Record<'_>| false, |_: &Summary| true));
    let mut reader = Reader::processing(source, pool, from, Lsn::MAX, filter);
    while reader.next_piece()?.is_some() {}
    Ok(reader.position())
}
