//! Files under an `s3://` prefix. The client is asynchronous, and its runtime stays inside this file.
//!
//! An object is downloaded whole, into the spool, and several at once when the reader says that they are coming.

use std::error::Error;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::TryStreamExt;
use object_store::aws::{AmazonS3, AmazonS3Builder, AmazonS3ConfigKey};
use object_store::path::Path;
use object_store::{BackoffConfig, ClientConfigKey, ObjectMeta, ObjectStore, ObjectStoreExt, RetryConfig};
use tokio::runtime::Runtime;
use tokio::task::JoinHandle;

use super::file::{File, Home};
use super::listing::is_wal_tar;
use super::name::{Kind, Name};
use super::{Request, SourceError, Spool, Spooled};
use crate::base::lock;

/// A request that fails for a passing reason is repeated for this long. S3 answers 503 while it scales up.
const PATIENCE: Duration = Duration::from_secs(60);
/// More than fit in that time.
const MAX_RETRIES: usize = 1000;
/// Each pause is drawn at random, up to three times the one before.
const BACKOFF: BackoffConfig =
    BackoffConfig { init_backoff: Duration::from_millis(100), max_backoff: Duration::from_secs(5), base: 3.0 };

struct Bucket {
    store: AmazonS3,
    runtime: Runtime,
    spool: Arc<Spool>,
}

pub(super) struct Object {
    bucket: Arc<Bucket>,
    key: Path,
    kind: Kind,
    url: Arc<str>,
    /// Its size, time and ETag.
    pub version: String,
    download: Mutex<Download>,
}

#[derive(Default)]
enum Download {
    #[default]
    Absent,
    Running(JoinHandle<Result<Spooled, SourceError>>),
    Done(Spooled),
}

/// The files of the log under `url`, or the one that it names. `other` is told the URL of each other object.
pub(super) fn list(
    url: &str,
    request: &Request<'_>,
    spool: &Arc<Spool>,
    mut other: impl FnMut(String),
) -> Result<Vec<File>, SourceError> {
    let place = url.trim_start_matches("s3://");
    let (name, prefix) = place.split_once('/').unwrap_or((place, ""));
    let prefix = Path::parse(prefix).map_err(failed(url))?;
    let store = client(name, request).map_err(failed(url))?;
    let mut runtime = tokio::runtime::Builder::new_multi_thread();
    let runtime = runtime.worker_threads(2).thread_name("walrow s3").enable_all().build().map_err(failed(url))?;
    let bucket = Arc::new(Bucket { store, runtime, spool: Arc::clone(spool) });

    let mut file = |ObjectMeta { location: key, size, last_modified, e_tag, .. }| {
        let Some(parsed) = Name::parse(key.filename()?) else {
            other(format!("s3://{name}/{key}"));
            return None;
        };
        if parsed.kind == Kind::Tar && key != prefix && !is_wal_tar(key.filename()?) {
            return None;
        }
        let label: Arc<str> = format!("s3://{name}/{key}").into();
        let (bucket, url) = (Arc::clone(&bucket), Arc::clone(&label));
        let version = format!("{size} {last_modified} {}", e_tag.unwrap_or_default());
        let object = Object { bucket, key, kind: parsed.kind, url, version, download: Mutex::default() };
        Some(File { name: parsed, label, home: Home::Bucket(object) })
    };
    let listed = async {
        let (mut objects, mut files) = (bucket.store.list(Some(&prefix)), Vec::new());
        while let Some(object) = objects.try_next().await? {
            files.extend(file(object));
        }
        if files.is_empty() && prefix.filename().and_then(Name::parse).is_some() {
            files.extend(file(bucket.store.head(&prefix).await?));
        }
        Ok::<_, object_store::Error>(files)
    };
    bucket.runtime.block_on(listed).map_err(failed(url))
}

fn client(bucket: &str, request: &Request<'_>) -> object_store::Result<AmazonS3> {
    let max_retries = if request.is_hurried { 0 } else { MAX_RETRIES };
    let mut builder = AmazonS3Builder::from_env()
        .with_bucket_name(bucket)
        .with_retry(RetryConfig { max_retries, retry_timeout: PATIENCE, backoff: BACKOFF })
        // Only an endpoint that is spelled with http:// goes without TLS.
        .with_allow_http(true)
        // A segment can be a gigabyte, so it is silence that counts, and not the time in all.
        .with_config(AmazonS3ConfigKey::Client(ClientConfigKey::Timeout), "1day")
        .with_config(AmazonS3ConfigKey::Client(ClientConfigKey::ReadTimeout), "30s");
    if let Some(endpoint) = request.s3_endpoint {
        builder = builder.with_config(AmazonS3ConfigKey::S3Endpoint, endpoint);
    }
    let endpoints = [AmazonS3ConfigKey::S3Endpoint, AmazonS3ConfigKey::Endpoint];
    let endpoint = endpoints.iter().find_map(|key| builder.get_config_value(key));
    let is_url = |text: &str| {
        let is_plain = |url: url::Url| url.scheme().starts_with("http") && url.password().is_none();
        url::Url::parse(text).is_ok_and(is_plain) && text.bytes().all(|byte| byte.is_ascii_graphic())
    };
    let is_name =
        !bucket.is_empty() && bucket.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".-_".contains(&byte));
    let unusable = |why: &str| Err(object_store::Error::Generic { store: "S3", source: why.into() });
    match endpoint {
        Some(text) if !is_url(&text) => {
            unusable("the endpoint must be a URL with https:// or http://, and no password")
        }
        _ if !is_name => unusable("a bucket's name has only letters, digits, dots and dashes"),
        _ => builder.build(),
    }
}

impl Object {
    pub fn bytes(&self) -> Result<Spooled, SourceError> {
        let mut download = lock(&self.download);
        let wait = |running| self.bucket.runtime.block_on(running);
        let spooled = match std::mem::take(&mut *download) {
            Download::Done(spooled) => spooled,
            Download::Running(running) => wait(running).map_err(failed(&self.url))??,
            Download::Absent => wait(self.start()).map_err(failed(&self.url))??,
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
        let (store, spool) = (self.bucket.store.clone(), Arc::clone(&self.bucket.spool));
        let (key, kind, url) = (self.key.clone(), self.kind, Arc::clone(&self.url));
        self.bucket.runtime.spawn(async move {
            let answer = store.get(&key).await.map_err(failed(&url))?;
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

/// The client's own message leaves out the innermost cause, such as a refused connection.
fn failed<E: Error>(url: &str) -> impl Fn(E) -> SourceError {
    move |error| {
        let mut cause = error.to_string();
        let innermost = std::iter::successors(error.source(), |&error| error.source()).last().map(ToString::to_string);
        if let Some(innermost) = innermost.filter(|innermost| !cause.contains(innermost)) {
            cause = format!("{cause}: {innermost}");
        }
        SourceError::Bucket { url: url.to_owned(), cause: cause.split_whitespace().collect::<Vec<_>>().join(" ") }
    }
}
