//! A run that also gives the newest catalog that is known, for output that has to fit the database as it is now.

use std::io::Write;
use std::sync::Arc;

use super::Decoder;
use crate::base::{Lsn, Pool, Xid};
use crate::catalog::SharedStore;
use crate::decode::batch::{Batch, Consumer, Pipeline};
use crate::format::{Format, Framing};
use crate::run::{Error, Report};
use crate::types::Session;

/// Passes batches on, and keeps the catalog that they were read with.
struct Following<'a> {
    pipeline: Pipeline<'a>,
    store: Option<SharedStore>,
}

impl Consumer for Following<'_> {
    fn take(&mut self, batch: Batch) -> Result<Option<Batch>, Error> {
        self.store = Some(batch.store.clone());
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
    pub(crate) fn write_with_old_rows<F: Format + Clone + 'static>(
        mut self,
        format: &F,
        out: &mut (dyn Write + Send),
    ) -> Result<(Report, SharedStore), Error> {
        (self.options.old_rows, self.options.two_phase) = (true, false);
        self.late_rows.complete(&mut self.inputs.seed)?;
        let (seed, pool) = (self.inputs.seed.clone(), Pool::new(self.options.threads()));
        let shared: Arc<dyn Format> = Arc::new(format.clone());
        let pipeline = Pipeline::new(&pool, Arc::clone(&shared), Box::new(format.clone()), Framing::Newline, out);
        let mut following = Following { pipeline, store: None };
        let report = self.run(&pool, shared, &mut following)?;
        let followed = following.store.filter(|_| seed.lsn < report.to);
        Ok((report, followed.unwrap_or_else(|| SharedStore::new(seed, Lsn::MAX))))
    }
}
