//! What intake has to know of the serial stages' state, as a value that other threads can read.
//!
//! Intake runs ahead of those stages, so rules may be out of date by the time that what was made by them is taken. It
//! is then made again.

use std::ops::Range;
use std::sync::Arc;

use super::describe::FIRST_UNPINNED;
use super::scope::{Scope, State};
use crate::base::{Lsn, Major, Oid, Set};
use crate::catalog::Files;
use crate::plan::Focus;
use crate::run::Shortcut;
use crate::wal::{Locator, Summary, WalLevel};

/// What is known beforehand of the files whose rows and pages are needed.
pub(super) struct Interest {
    pub focus: Focus,
    /// Empty unless large objects were asked for.
    pub large_object_files: Vec<Oid>,
    /// The files of tables that are sure to be left out, up to that LSN.
    pub skipped: (Set<Locator>, Lsn),
}

impl Interest {
    /// Whether anything that is printed can depend on a user's file within `span`.
    #[inline]
    pub fn covers(&self, file: Locator, span: &Range<Lsn>) -> bool {
        let (Focus { span: focus, files }, (skipped, until)) = (&self.focus, &self.skipped);
        (focus.start < span.end && span.start < focus.end)
            && files.as_ref().is_none_or(|files| files.contains(&file))
            && !(span.end <= *until && !skipped.is_empty() && skipped.contains(&file))
    }
}

#[derive(Clone)]
pub(super) struct Rules {
    pub major: Major,
    pub files: Files,
    pub interest: Arc<Interest>,
    pub is_streaming: bool,
    pub is_logical: bool,
    pub logs_truncates: bool,
    pub needs_pages: bool,
    pub old_rows: bool,
    pub counts_only: bool,
    pub wants_invalidations: bool,
    pub wants_sequences: bool,
    pub marks_tids: bool,
    /// Whether writes to the catalogs give markers, which have to keep their place among the rows.
    pub marks_definitions: bool,
    pub first_change: Lsn,
    /// The catalog does not have to be shown the records before this.
    pub journaled_until: Lsn,
    pub takes_runs: bool,
    pub takes_plain_records: bool,
    /// The files whose rows `--table` leaves out, and the settled state of the catalog in which it does.
    pub left_out: Option<(Arc<Set<Locator>>, u64)>,
}

impl Rules {
    pub fn new(scope: &Scope<'_>, state: &State, interest: Arc<Interest>) -> Self {
        let (Scope { options, request, .. }, is_logical) = (scope, state.level == WalLevel::Logical);
        Self {
            major: scope.major,
            files: state.catalog.files().clone(),
            interest,
            is_streaming: request.streaming,
            is_logical,
            logs_truncates: scope.logs_truncates(state.level),
            needs_pages: scope.needs_pages(state.level),
            old_rows: scope.needs_old_tuples(),
            counts_only: request.counts_only,
            wants_invalidations: request.invalidations,
            wants_sequences: request.is_replica,
            marks_tids: scope.marks_tids,
            marks_definitions: scope.marks_definitions(state.level),
            first_change: scope.first_change,
            journaled_until: state.catalog.journaled_until(),
            takes_runs: options.takes(Shortcut::Runs),
            takes_plain_records: options.takes(Shortcut::PlainRecords) && !scope.marks_tids,
            left_out: None,
        }
    }

    /// The files that are left out do not count here: each run says whether it rests on them.
    #[inline]
    pub fn hold_in(&self, state: &State) -> bool {
        self.is_logical == (state.level == WalLevel::Logical) && self.files.version() == state.catalog.files().version()
    }

    /// Whether the file may hold rows that were asked for.
    #[inline(always)]
    pub fn is_users(&self, file: Locator) -> bool {
        file.database == self.files.database
            && (file.number >= FIRST_UNPINNED && !self.files.is_followed(file) || self.holds_large_objects(file))
    }

    #[inline(always)]
    pub fn holds_large_objects(&self, file: Locator) -> bool {
        !self.interest.large_object_files.is_empty() && self.interest.large_object_files.contains(&file.number)
    }

    /// Whether a summary has all that is needed of its stretch of the log.
    pub fn can_do_with(&self, summary: &Summary) -> bool {
        let Summary { span, thinned, kept, .. } = summary;
        let is_needed = |&file: &Locator| {
            // Rows that are left out still count toward the size of a streamed block.
            self.is_users(file) && (self.is_streaming || self.interest.covers(file, span))
        };
        let is_early = span.end <= self.first_change && !self.needs_pages;
        self.files.are_kept_in(summary) && (self.counts_only || is_early || !thinned.iter().chain(kept).any(is_needed))
    }

    /// Whether the catalog has to be shown a record of that file.
    #[inline(always)]
    pub fn must_show(&self, lsn: Lsn, file: Locator) -> bool {
        self.files.is_watched(file) && !(lsn < self.journaled_until && self.files.is_followed(file))
    }
}
