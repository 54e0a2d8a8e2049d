//! What a recipient learns between transactions, and the bookmarks that it can take there.

use std::sync::Arc;

use super::bookmark::{Bookmark, Delivered};
use super::outlet::{Outlet, Shared};
use super::restarts::Restarts;
use crate::base::{Lsn, Timeline, Timestamp};
use crate::engine::stream::Stream;
use crate::engine::{Loss, Stats};

/// What bookmarks take from the output so far.
pub(super) trait Written {
    fn format_memory(&self) -> Vec<u8>;
    fn delivered(&self) -> Vec<Delivered>;
}

impl Written for Shared<Outlet<'_>> {
    fn format_memory(&self) -> Vec<u8> {
        self.get().pipeline.format().memory()
    }

    fn delivered(&self) -> Vec<Delivered> {
        self.get().delivered.iter().copied().collect()
    }
}

/// Where a run stands.
pub(crate) struct Pause<'a, 'b> {
    /// Every transaction whose commit record starts before this has been written.
    pub position: Lsn,
    /// The end of the server's log when it last spoke; `None` while there is no stream from it.
    pub server_end: Option<Lsn>,
    /// Whether all that the server has sent has been read.
    pub is_caught_up: bool,
    /// How many streams have been joined so far.
    pub connections: u64,
    /// The time of the last commit or checkpoint that was read, of any database.
    pub time: Option<Timestamp>,
    /// Whether the run ends here, at [`Options::to`](crate::Options::to).
    pub is_last: bool,
    pub stats: Stats,
    /// What the output has come to lack since the last pause.
    pub losses: Vec<Loss>,
    pub(super) stream: &'a Stream<'b>,
    pub(super) past: &'a mut Past<'b>,
}

/// What bookmarks are made of.
pub(super) struct Past<'a> {
    pub start: Bookmark,
    pub restarts: Restarts,
    pub written: &'a dyn Written,
}

impl Past<'_> {
    pub fn bookmark(&self, position: Lsn) -> Bookmark {
        let mut bookmark = Bookmark { position, restart: Arc::clone(self.restarts.at(position)), ..self.start.clone() };
        bookmark.delivered = self.written.delivered().into_iter().filter(|one| one.end <= position).collect();
        bookmark.format_memory.clear();
        bookmark
    }
}

impl Pause<'_, '_> {
    /// The bookmark for a consumer that has safely stored all before `acknowledged`, and will start afresh from there.
    /// No later call may name an earlier position. It is kept between the run's start and [`Self::position`].
    pub fn bookmark_at(&mut self, acknowledged: Lsn) -> Bookmark {
        let position = acknowledged.min(self.position).max(self.past.start.position);
        self.past.restarts.release(position);
        self.past.bookmark(position)
    }

    /// The bookmark from which a run writes the very bytes that this one will. There is none while a transaction is
    /// partly streamed.
    pub fn exact_bookmark(&mut self) -> Option<Bookmark> {
        let is_whole = !self.stream.buffer.open().any(|(_, open)| open.is_streamed && open.prepared.is_none());
        is_whole
            .then(|| Bookmark { format_memory: self.past.written.format_memory(), ..self.bookmark_at(self.position) })
    }

    pub fn timeline(&self) -> Timeline {
        self.past.start.history.timeline_at(self.position)
    }
}
