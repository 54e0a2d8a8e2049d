//! A file of the log is downloaded whole, into the spool, and several at once when the reader says that they are coming.

use std::sync::{Arc, Mutex};

use futures_util::TryStreamExt;
use object_store::ObjectStoreExt;
use tokio::task::JoinHandle;

use super::{Key, failed};
use crate::base::lock;
use crate::source::name::Kind;
use crate::source::{SourceError, Spool, Spooled};

pub(in crate::source) struct Object {
    pub key: Key,
    kind: Kind,
    spool: Arc<Spool>,
    download: Mutex<Download>,
}

#[derive(Default)]
enum Download {
    #[default]
    Absent,
    Running(JoinHandle<Result<Spooled, SourceError>>),
    Done(Spooled),
}

impl Object {
    pub fn new(key: Key, kind: Kind, spool: &Arc<Spool>) -> Self {
        Self { key, kind, spool: Arc::clone(spool), download: Mutex::default() }
    }

    pub fn bytes(&self) -> Result<Spooled, SourceError> {
        let mut download = lock(&self.download);
        let wait = |running: JoinHandle<_>| self.key.bucket.runtime.block_on(running).map_err(failed(&self.key.url()));
        let spooled = match std::mem::take(&mut *download) {
            Download::Done(spooled) => spooled,
            Download::Running(running) => wait(running)??,
            Download::Absent => wait(self.start())??,
        };
        *download = Download::Done(spooled.clone());
        Ok(spooled)
    }

    /// Starts the download, or lets go of what it brought.
    pub fn expect(&self, is_wanted: bool) {
        let mut download = lock(&self.download);
        match (&*download, is_wanted) {
            (Download::Absent, true) => *download = Download::Running(self.start()),
            (_, true) => {}
            (_, false) => *download = Download::Absent,
        }
    }

    fn start(&self) -> JoinHandle<Result<Spooled, SourceError>> {
        // The task must not own the runtime that it runs on.
        let (store, spool) = (Arc::clone(&self.key.bucket.store), Arc::clone(&self.spool));
        let (path, kind, url) = (self.key.path.clone(), self.kind, self.key.url());
        self.key.bucket.runtime.spawn(async move {
            let answer = store.get(&path).await.map_err(failed(&url))?;
            // Not by the listing's size, since the object may have been replaced.
            kind.check_size(answer.meta.size, &url)?;
            let mut body = answer.into_stream();
            let mut spooled = Spooled::default();
            while let Some(bytes) = body.try_next().await.map_err(failed(&url))? {
                spool.append(&mut spooled, &bytes)?;
            }
            Ok(spooled)
        })
    }
}
