//! Re-readable WAL bytes along a timeline, from wherever they are kept.
//!
//! ```text
//! a repository's archive, folders, tar files, buckets, a command ─> listing ─> archive ─> segment ─> file ─┐
//! a live server ──────────────────────────────────────────────────> server ────────────────────────────────┴─> wal::Reader
//! a repository's backups, a data directory ───────────────────────> datadir
//! ```
//!
//! A source hands out bytes and says where they came from. Whether they are sound is for `wal` to judge.
//!
//! Invariant: no byte is handed out that lies on another branch than the source's [`History`].

mod archive;
mod blob;
mod branches;
#[cfg(feature = "s3")]
mod bucket;
mod cache;
mod codec;
mod datadir;
mod end;
mod error;
mod file;
mod history;
mod listing;
mod live;
mod name;
mod place;
mod recovery;
mod repository;
mod restore;
mod segment;
mod server;
mod spool;
mod tar;
mod upgrade;

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use archive::Archive;
pub(crate) use branches::Branches;
pub(crate) use cache::Cache;
use codec::Codec;
pub(crate) use datadir::{Checker, DataDir, GLOBAL_TABLESPACE, database_folder};
pub(crate) use end::Beyond;
pub use error::SourceError;
use file::{Bytes, Content, File};
pub(crate) use history::History;
use listing::Listing;
pub(crate) use live::{Ending, Hub, Live};
use name::{Name, SegmentId};
pub(crate) use place::is_bucket;
pub(crate) use recovery::{RecoveryStart, State};
pub(crate) use repository::{Listed, Several, Shelf, UserPassphrase, open_directory};
pub(crate) use restore::Restored;
use segment::Cluster;
pub(crate) use server::Call;
use server::Server;
use spool::{Spool, Spooled};

use crate::base::{Lsn, Major, Pool, Timeline};
use crate::pgwire::ConnInfo;
use crate::wal::{Extent, Feed, Geometry, Summaries, WalError};

/// Where a data directory has its WAL: from 10, and before.
pub(crate) const WAL_FOLDERS: [&str; 2] = ["pg_wal", "pg_xlog"];

/// A point of a known cluster's log.
#[derive(Clone, Copy)]
pub(crate) struct Landmark {
    pub major: Major,
    pub system_id: Option<u64>,
    pub timeline: Timeline,
    pub lsn: Lsn,
}

impl Landmark {
    pub fn new(geometry: Geometry, timeline: Timeline, lsn: Lsn) -> Self {
        Self { major: geometry.major, system_id: Some(geometry.system_id), timeline, lsn }
    }
}

/// Where to look for WAL and backups, and which of them to take.
#[derive(Clone, Copy)]
pub(crate) struct Request<'a> {
    /// Files, folders, repositories and prefixes in buckets.
    pub places: &'a [PathBuf],
    pub restore_command: Option<&'a str>,
    pub restored: &'a Restored,
    /// It supplies the WAL if there are no files.
    pub server: Option<&'a ConnInfo>,
    pub timeline: Option<Timeline>,
    /// Asks for the branch that the last failover left behind.
    pub diverged: bool,
    /// It tells which cluster is meant where there are several, and where a command's archive is to be looked for.
    pub landmark: Option<Landmark>,
    /// The start of the range, as another place to look.
    pub from: Option<Lsn>,
    pub stanza: Option<&'a str>,
    pub passphrase_file: Option<&'a Path>,
    pub passphrase: &'a Arc<UserPassphrase>,
    /// The caller will ask again, so a request to a bucket that fails is not repeated.
    #[cfg_attr(not(feature = "s3"), expect(dead_code))]
    pub is_hurried: bool,
    pub temp_dir: &'a Path,
    #[cfg_attr(not(feature = "s3"), expect(dead_code))]
    pub s3_endpoint: Option<&'a str>,
}

impl Request<'_> {
    pub fn has_files(&self) -> bool {
        !self.places.is_empty() || self.restore_command.is_some()
    }
}

pub(crate) struct Source {
    listing: Arc<Listing>,
    cluster: Arc<Cluster>,
    history: History,
    archive: Archive,
    /// It has the last word on all that it still has, and on where the log ends.
    server: Option<Server>,
    /// A server that has not been asked for WAL yet.
    reserve: Option<ConnInfo>,
    onward: Option<Box<Source>>,
    fork: Option<Lsn>,
    /// Whether a stretch that a copy of `pg_wal` lacks counts as damage, rather than as the end.
    pub reads_past_holes: bool,
    pub cache: Option<Cache>,
}

impl Source {
    pub fn open(request: &Request<'_>) -> Result<Self, SourceError> {
        let listing = Arc::new(Listing::make(request)?);
        let spool = Arc::clone(&listing.spool);
        if let Some(info) = request.server.filter(|_| !request.has_files()) {
            let mut server = Server::connect(info, &spool)?;
            let timeline = request.timeline.unwrap_or(server.history.timeline);
            let Some(span) = server.history.span(timeline) else {
                return Err(SourceError::NoTimeline { timeline, places: server.label });
            };
            server.span.end = server.span.end.min(span.end);
            let cluster =
                Arc::new(Cluster { geometry: server.geometry, named_by: server.label.as_str().into(), spool });
            let source = Self::along(&listing, &cluster, server.history.up_to(timeline), Some(server))?;
            return Ok(Self { reserve: Some(info.clone()), ..source });
        }
        let (geometry, named_by) = listing.geometry()?;
        let cluster = Arc::new(Cluster { geometry, named_by, spool });
        if request.diverged {
            return Self::left_behind(&listing, &cluster, request);
        }
        let timeline = request.timeline.unwrap_or(listing.newest_timeline());
        let history = match listing.history(timeline)? {
            Some(history) => history,
            None if !listing.timelines().any(|other| other == timeline) => {
                return Err(SourceError::NoTimeline { timeline, places: listing.places.clone() });
            }
            None if listing.timelines().any(|other| other < timeline) => {
                let server = request.server.and_then(|info| connect(info, &cluster).ok());
                let history = server.map(|server| server.history).filter(|history| history.has(timeline));
                let missing = || SourceError::NoHistory { timeline, places: listing.places.clone() };
                history.ok_or_else(missing)?.up_to(timeline)
            }
            None => History::unknown(timeline),
        };
        Ok(Self { reserve: request.server.cloned(), ..Self::along(&listing, &cluster, history, None)? })
    }

    fn along(
        listing: &Arc<Listing>,
        cluster: &Arc<Cluster>,
        history: History,
        server: Option<Server>,
    ) -> Result<Self, SourceError> {
        let archive = Archive::new(listing, cluster, &history)?;
        let (listing, cluster) = (Arc::clone(listing), Arc::clone(cluster));
        let (reserve, onward, fork, reads_past_holes, cache) = Default::default();
        let source =
            Self { listing, cluster, history, archive, server, reserve, onward, fork, reads_past_holes, cache };
        match source.segment_from(Lsn(0)) {
            Some(_) => Ok(source),
            None => Err(SourceError::NoTimeline { timeline: source.history.timeline, places: source.places() }),
        }
    }

    /// The old primary's branch, with the new primary's as [`Self::onward`].
    fn left_behind(listing: &Arc<Listing>, cluster: &Arc<Cluster>, request: &Request<'_>) -> Result<Self, SourceError> {
        let places = listing.places.clone();
        let newest = listing.newest_timeline();
        // The server may be the old primary as well as the new one.
        let server = request.server.map(|info| connect(info, cluster)).transpose();
        let (new, server) = match (server, listing.history(newest)?) {
            (Ok(Some(server)), _) if server.history.timeline >= newest => (server.history.clone(), Some(server)),
            (_, Some(history)) if listing.timelines().any(|timeline| timeline < newest) => (history, None),
            (Err(error), _) => return Err(error),
            _ => return Err(SourceError::NoFailover { places }),
        };
        let older = listing.timelines().filter(|&timeline| timeline < new.timeline).max();
        let Some(old) = request.timeline.filter(|&timeline| timeline != new.timeline).or(older) else {
            return Err(SourceError::NoFailover { places });
        };
        let history = if new.has(old) { Some(new.up_to(old)) } else { listing.history(old)? };
        let Some((fork, history)) = history.and_then(|history| Some((history.fork(&new)?, history))) else {
            return Err(SourceError::NoHistory { timeline: old, places });
        };
        let onward = Self::along(listing, cluster, new, server).ok().map(Box::new);
        Ok(Self { onward, fork: Some(fork), ..Self::along(listing, cluster, history, None)? })
    }

    /// Without the timelines of which there is only a history file: a server that wrote the segments never took them.
    pub fn without_unwritten(self) -> Result<Self, SourceError> {
        match self.listing.timelines().filter(|&timeline| self.history.has(timeline)).max() {
            Some(last) if last < self.history.timeline => {
                Self::along(&self.listing, &self.cluster, self.history.up_to(last), None)
            }
            _ => Ok(self),
        }
    }

    pub fn history(&self) -> &History {
        &self.history
    }

    /// If this is the branch that a failover left behind, where the new primary's parts from it.
    pub fn fork(&self) -> Option<Lsn> {
        self.fork
    }

    /// The WAL that leads up to the present, from the server and the files together. `None` if the server will not
    /// send any, as to a role without the REPLICATION privilege.
    pub fn onward(&mut self) -> Option<&mut Self> {
        if let Some(server) = self.reserve.take().and_then(|info| connect(&info, &self.cluster).ok()) {
            let onward = Self::along(&self.listing, &self.cluster, server.history.clone(), Some(server));
            self.onward = onward.ok().map(Box::new);
        }
        self.onward.as_deref_mut()
    }

    /// Takes in what the server, if it is the source, has flushed since it was last asked.
    pub fn reach_the_present(&mut self) -> Result<(), SourceError> {
        self.server.as_mut().map_or(Ok(()), Server::reach_the_present)
    }

    /// The end of the last segment, which the end of the log does not pass.
    pub fn upper_bound(&self) -> Lsn {
        let last = match &self.server {
            Some(server) => Some(Lsn(server.span.end.0.saturating_sub(1))),
            None => self.archive.segments.keys().next_back().copied(),
        };
        last.map_or(Lsn(0), |last| self.geometry().segment_end(last))
    }

    /// The start of the segment before the one that holds `lsn`, if it is at hand.
    pub fn segment_before(&self, lsn: Lsn) -> Option<Lsn> {
        let geometry = self.geometry();
        let start = Lsn(geometry.segment_start(lsn).0.checked_sub(geometry.segment_size)?);
        self.segment_from(start).filter(|&found| found == start)
    }

    /// Whether a server has removed or reused a segment since it was listed.
    pub fn is_removed(error: &WalError) -> bool {
        match error {
            WalError::Source(inner) => match inner.downcast_ref() {
                Some(SourceError::Connection(error)) => error.sqlstate() == Some(server::UNDEFINED_FILE),
                _ => false,
            },
            error => matches!(error, WalError::Recycled { .. }),
        }
    }

    pub fn missing(&self, lsn: Lsn) -> WalError {
        WalError::Missing { segment: self.segment_name(lsn), lsn, searched: self.places() }
    }

    fn places(&self) -> String {
        let server = self.server.iter().map(|server| format!("the pg_wal of {}", server.label));
        let files = Some(self.listing.places.clone()).filter(|places| !places.is_empty());
        files.into_iter().chain(server).collect::<Vec<_>>().join(", ")
    }
}

impl Feed for Source {
    fn geometry(&self) -> Geometry {
        self.cluster.geometry
    }

    fn timeline_at(&self, lsn: Lsn) -> Timeline {
        self.history.timeline_at(lsn)
    }

    fn prepare(&mut self, pool: &Pool, span: Range<Lsn>) {
        let end = self.server.as_ref().map_or(Lsn::MAX, |server| server.span.start);
        if span.start < end {
            self.archive.prepare(pool, span.start..span.end.min(end));
        }
    }

    fn extent(&mut self, at: Lsn) -> Result<Option<Extent>, WalError> {
        match (&mut self.server, self.archive.segments.get(&self.cluster.geometry.segment_start(at))) {
            (Some(server), _) if at >= server.span.end => Ok(None),
            (Some(server), _) if at >= server.span.start => Ok(Some(server.extent(at)?)),
            (_, Some(segment)) => segment.extent(at).map(Some),
            _ => self.segment_from(at).map_or(Ok(None), |_| Err(self.missing(at))),
        }
    }

    fn summaries(&mut self, lsn: Lsn) -> Option<&mut Summaries> {
        let start = self.cluster.geometry.segment_start(lsn);
        let segment = self.archive.segments.get(&start).filter(|_| self.server.is_none())?;
        self.cache.as_mut()?.get(start, || segment.identity())
    }

    fn segment_from(&self, lsn: Lsn) -> Option<Lsn> {
        let stored = self.archive.segments.range(lsn..).next().map(|(start, _)| *start);
        let Some(server) = &self.server else { return stored };
        let served = Lsn(lsn.0.checked_next_multiple_of(self.geometry().segment_size)?).max(server.span.start);
        Some(stored.map_or(served, |stored| stored.min(served))).filter(|&start| start < server.span.end)
    }

    fn may_be_early_copy(&self, lsn: Lsn) -> bool {
        !self.reads_past_holes && self.server.is_none() && self.is_in_copy_of_pg_wal(lsn)
    }

    fn segment_name(&self, lsn: Lsn) -> String {
        let geometry = self.geometry();
        geometry.segment_name(self.history.timeline_of_segment(geometry, lsn), lsn)
    }
}

/// Connects to a server that is to go with the files of `cluster`.
fn connect(info: &ConnInfo, cluster: &Cluster) -> Result<Server, SourceError> {
    match Server::connect(info, &cluster.spool)? {
        server if server.geometry == cluster.geometry => Ok(server),
        Server { label, geometry, .. } => Err(cluster.mixed_with(&label, geometry)),
    }
}
