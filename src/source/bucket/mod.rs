//! Objects in Amazon S3, Google Cloud Storage and Azure. The client is asynchronous, and its runtime stays inside here.

mod client;
mod download;
mod reader;

use std::error::Error;
use std::io;
use std::ops::Range;
use std::sync::Arc;

pub(super) use download::Object;
use futures_util::TryStreamExt;
use object_store::path::Path;
use object_store::{ObjectMeta, ObjectStore, ObjectStoreExt};
use reader::Reader;
use tokio::runtime::Runtime;

use super::place::{Entry, Place};
use super::{Request, SourceError};

struct Bucket {
    /// Such as `s3://backups`.
    url: String,
    store: Arc<dyn ObjectStore>,
    runtime: Runtime,
}

/// An object, or a prefix.
#[derive(Clone)]
pub(super) struct Key {
    bucket: Arc<Bucket>,
    path: Path,
    /// The size, time and ETag of an object that was listed.
    pub version: String,
}

impl Key {
    pub fn parse(url: &str, request: &Request<'_>) -> Result<Self, SourceError> {
        let (scheme, place) = url.split_once("://").unwrap_or_default();
        let (name, prefix) = place.split_once('/').unwrap_or((place, ""));
        let path = Path::parse(prefix).map_err(failed(url))?;
        let store = client::build(scheme, name, request).map_err(failed(url))?;
        let mut runtime = tokio::runtime::Builder::new_multi_thread();
        let runtime = runtime.worker_threads(2).thread_name("walrow bucket").enable_all().build();
        let bucket = Bucket { url: format!("{scheme}://{name}"), store, runtime: runtime.map_err(failed(url))? };
        Ok(Self { bucket: Arc::new(bucket), path, version: String::new() })
    }

    pub fn url(&self) -> String {
        format!("{}/{}", self.bucket.url, self.path).trim_end_matches('/').into()
    }

    fn at(&self, path: Path) -> Self {
        Self { bucket: Arc::clone(&self.bucket), path, version: String::new() }
    }

    fn listed(&self, ObjectMeta { location, size, last_modified, e_tag, .. }: ObjectMeta) -> Self {
        Self { version: format!("{size} {last_modified} {}", e_tag.unwrap_or_default()), ..self.at(location) }
    }

    pub fn join(&self, below: &str) -> Self {
        let path = format!("{}/{below}", self.path);
        self.at(Path::parse(&path).unwrap_or_else(|_| path.into()))
    }

    pub fn parent(&self) -> Self {
        self.at(self.path.parent().unwrap_or_default())
    }

    pub fn entries(&self) -> Result<Vec<Entry>, SourceError> {
        let listed = self.bucket.runtime.block_on(self.bucket.store.list_with_delimiter(Some(&self.path)));
        let listed = listed.map_err(failed(&self.url()))?;
        let folders = listed.common_prefixes.into_iter().map(|path| (self.at(path), true));
        // Some clients store an empty object for each folder.
        let objects = listed.objects.into_iter().filter(|object| object.location != self.path);
        let entry = |(key, is_folder): (Self, bool)| Entry {
            name: key.path.filename().unwrap_or_default().into(),
            place: Place::Bucket(key),
            is_folder,
        };
        Ok(folders.chain(objects.map(|object| (self.listed(object), false))).map(entry).collect())
    }

    /// The objects under it, at any depth.
    pub fn descendants(&self) -> Result<Vec<Self>, SourceError> {
        let objects = self.bucket.store.list(Some(&self.path)).map_ok(|object| self.listed(object));
        self.bucket.runtime.block_on(objects.try_collect()).map_err(failed(&self.url()))
    }

    /// `None` if there is no such object.
    pub fn with_version(&self) -> Result<Option<Self>, SourceError> {
        if self.path.filename().is_none() {
            return Ok(None);
        }
        match self.bucket.runtime.block_on(self.bucket.store.head(&self.path)) {
            Err(object_store::Error::NotFound { .. }) => Ok(None),
            found => found.map(|object| Some(self.listed(object))).map_err(failed(&self.url())),
        }
    }

    pub fn open(&self, range: Range<u64>) -> io::Result<Reader> {
        Reader::open(self.clone(), range)
    }
}

/// The client's own message leaves out the innermost cause, such as a refused connection.
fn failed<E: Error>(url: &str) -> impl Fn(E) -> SourceError {
    move |error| {
        let mut cause = error.to_string();
        let innermost = std::iter::successors(error.source(), |&error| error.source()).last().map(ToString::to_string);
        if let Some(innermost) = innermost.filter(|innermost| !cause.contains(innermost)) {
            cause = format!("{cause}: {innermost}");
        }
        let cause = cause.split_whitespace().collect::<Vec<_>>().join(" ");
        SourceError::Bucket { url: url.to_owned(), cause, settings: client::settings(url) }
    }
}
