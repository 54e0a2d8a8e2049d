//! A run that also gives the newest catalog that is known, for output that has to fit the database as it is now.

use std::sync::Arc;

use super::{Decoder, Spool, backups};
use crate::base::{Lsn, Pool, Xid};
use crate::catalog::SharedStore;
use crate::decode::{Batch, Consumer, Pipeline};
use crate::output::{Destination, Format, Layout, Printer};
use crate::run::{Error, Notice, Report};
use crate::types::Session;

pub(super) struct Catalogs {
    /// The one that the changes were read with.
    pub followed: SharedStore,
    /// The seed's, or that at the range's end if later.
    pub today: SharedStore,
}

/// Passes batches on, and keeps the catalog that they were read with.
struct Following<'a, D: ?Sized> {
    pipeline: Pipeline<'a, D>,
    store: Option<SharedStore>,
}

impl<D: Destination + ?Sized> Consumer for Following<'_, D> {
    fn take(&mut self, batch: Batch) -> Result<Option<Batch>, Error> {
        self.store = Some(batch.reading.store.clone());
        self.pipeline.take(batch)
    }

    fn finish_one(&mut self) -> Result<Option<Batch>, Error> {
        self.pipeline.finish_one()
    }

    fn unfinished(&self) -> Option<Xid> {
        self.pipeline.unfinished()
    }
}

impl Decoder {
    /// Has values printed so that any session of this database reads them back unchanged, and returns the session that does so.
    pub(crate) fn make_portable(&mut self) -> Result<Arc<Session>, Error> {
        let mut session = self.inputs.session.portable()?;
        session.is_read_back_here = true;
        self.inputs.session = Arc::new(session);
        Ok(Arc::clone(&self.inputs.session))
    }

    /// Calls `run` once more if it lacks rows that a backup in the repository has. Most runs need none.
    pub(super) fn with_backup_if_needed<T>(
        self,
        mut run: impl FnMut(Self) -> Result<(Report, T), Error>,
    ) -> Result<(Report, T), Error> {
        let (options, landmark) = (self.options.clone(), self.inputs.seed.landmark());
        let first = run(self)?;
        let Some(lsn) = backups::needed_from(&first.0) else { return Ok(first) };
        let again = backups::with_backup(&options, landmark, lsn, true);
        match again.and_then(|again| again.map(|options| run(Self::open(options)?)).transpose()) {
            Ok(second) => Ok(second.unwrap_or(first)),
            Err(error) => {
                options.notify(&Notice::Warning(format!("going on without the repository's backups: {error}")));
                Ok(first)
            }
        }
    }

    /// Prints committed changes with whole old rows.
    pub(super) fn spool_with_old_rows(
        mut self,
        Format { request, encoder, writer }: Format,
        spool: &mut Spool,
    ) -> Result<(Report, Catalogs), Error> {
        (self.options.old_rows, self.options.two_phase) = (true, false);
        self.late_rows.complete(&mut self.inputs.seed)?;
        let (seed, pool) = (self.inputs.seed.clone(), Pool::new(self.options.threads()));
        let (failure, out): (_, &mut dyn Destination) = (spool.failure(), &mut spool.writer);
        let pipeline = Pipeline::new(&pool, encoder, Printer::new(writer, Layout::default(), out));
        let mut following = Following { pipeline, store: None };
        let report = self.run(&pool, request, &mut following).map_err(|error| match error {
            Error::Output(error) => failure(error),
            Error::Unfinished { source, .. } => *source,
            error => error,
        })?;
        let today = following.store.clone().filter(|_| seed.lsn < report.to);
        let today = today.unwrap_or_else(|| SharedStore::new(seed, Lsn::MAX));
        Ok((report, Catalogs { followed: following.store.unwrap_or_else(|| today.clone()), today }))
    }
}
