//! A run that also gives the newest catalog that is known, for output that has to fit the database as it is now.

use std::sync::Arc;

use super::Decoder;
use crate::base::{Lsn, Pool, Xid};
use crate::catalog::SharedStore;
use crate::decode::{Batch, Consumer, Pipeline};
use crate::output::{Destination, Format, Layout, Printer};
use crate::run::{Error, Report};
use crate::types::Session;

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

    /// Prints committed changes with whole old rows. The catalog is the seed's, or that at the range's end if later.
    pub(crate) fn write_with_old_rows(
        mut self,
        Format { request, encoder, writer }: Format,
        out: &mut dyn Destination,
    ) -> Result<(Report, SharedStore), Error> {
        (self.options.old_rows, self.options.two_phase) = (true, false);
        self.late_rows.complete(&mut self.inputs.seed)?;
        let (seed, pool) = (self.inputs.seed.clone(), Pool::new(self.options.threads()));
        let pipeline = Pipeline::new(&pool, encoder, Printer::new(writer, Layout::default(), out));
        let mut following = Following { pipeline, store: None };
        let report = self.run(&pool, request, &mut following)?;
        let followed = following.store.filter(|_| seed.lsn < report.to);
        Ok((report, followed.unwrap_or_else(|| SharedStore::new(seed, Lsn::MAX))))
    }
}
