//! Collects the committed catalog changes of a stretch of the log, with which a seed can be moved through it.
//!
//! Changes are undone and redone by the catalog's key. Pages, xmins and hint bits would mislead: in an image, the row
//! of an aborted transaction looks as alive as any other.

use super::rows::{Key, Row};
use super::tracker::{Tracker, Write};
use super::{Files, Seed};
use crate::base::{Lsn, Malformed, Map, Set, Xid};
use crate::wal::{Body, Content, Outcome, Record};

/// A committed change to one row. At least one side is there.
#[derive(Debug, Clone)]
pub(super) struct Change {
    pub commit: Lsn,
    pub old: Option<Row>,
    pub new: Option<Row>,
}

impl Change {
    pub fn key(&self) -> Option<Key> {
        self.old.as_ref().or(self.new.as_ref()).map(Row::key)
    }
}

/// A transaction that changed the catalog in ways that the WAL that was read does not show.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Opaque {
    pub xid: Xid,
    pub commit: Lsn,
    pub end: Lsn,
    /// It began before reading did. Otherwise it wrote to pages that have no image.
    pub is_partial: bool,
}

#[derive(Default)]
struct Pending {
    writes: Vec<(Lsn, Option<Row>, Option<Row>)>,
    is_blind: bool,
}

pub(crate) struct Collector<'a> {
    seed: &'a Seed,
    tracker: Tracker,
    pending: Map<Xid, Pending>,
    findings: Findings,
    /// From here on, only each row's first change is kept, which is all that rewinding to an earlier point needs, and
    /// its first that makes a difference, which says that it does not stay as it was.
    keep_until: Lsn,
    rewound: Set<(Key, bool)>,
}

pub(crate) struct Findings {
    pub(super) changes: Vec<Change>,
    pub files: Files,
    /// The last such transaction that the seed includes: it cannot be rewound past this one.
    pub barrier: Option<Opaque>,
    /// The first such transaction that the seed lacks: it cannot be followed past this one.
    pub blind_spot: Option<Opaque>,
    /// A tuple that could not be read, which may only mean that a file was taken for a catalog's.
    pub malformed: Option<(Lsn, Malformed)>,
}

impl<'a> Collector<'a> {
    pub fn new(seed: &'a Seed, keep_until: Lsn) -> Self {
        let findings = Findings {
            changes: Vec::new(),
            files: seed.files.clone(),
            barrier: None,
            blind_spot: None,
            malformed: None,
        };
        Self {
            seed,
            tracker: Tracker::new(seed),
            pending: Map::default(),
            findings,
            keep_until,
            rewound: Set::default(),
        }
    }

    #[inline]
    pub fn observe(&mut self, record: Record<'_>, body: &Body<'_>, content: &Content<'_>) {
        let (pending, changes, lsn) = (&mut self.pending, &mut self.findings.changes, record.lsn);
        let observed = self.tracker.observe(record, body, content, &mut |write| {
            let (old, new) = match write {
                Write::Insert(new) => (None, Some(new)),
                Write::Delete(old) => (Some(old), None),
                Write::Update { old, new } => (Some(old), Some(new)),
                Write::Inplace { old, new } => {
                    return changes.push(Change { commit: lsn, old: Some(old), new: Some(new) });
                }
                Write::Blind(_) => return pending.entry(record.xid()).or_default().is_blind = true,
            };
            pending.entry(record.xid()).or_default().writes.push((lsn, old, new));
        });
        if let Err(what) = observed {
            self.findings.malformed.get_or_insert((lsn, what));
        }
    }

    pub fn abort(&mut self, outcome: &Outcome<'_>) {
        if !self.pending.is_empty() {
            outcome.xids().for_each(|xid| drop(self.pending.remove(&xid)));
        }
    }

    /// Returns whether the transaction changed the catalog.
    #[inline]
    pub fn commit(&mut self, record: Record<'_>, outcome: &Outcome<'_>, is_partial: bool) -> bool {
        // What a transaction wrote before reading began leaves no trace but its invalidations.
        let is_partial = is_partial && outcome.invalidations.concern(self.seed.database);
        if self.pending.is_empty() && !is_partial {
            return false;
        }
        let mut all = Pending::default();
        for Pending { mut writes, is_blind } in outcome.xids().filter_map(|xid| self.pending.remove(&xid)) {
            all.writes.append(&mut writes);
            all.is_blind |= is_blind;
        }
        let (commit, changed) = (record.lsn, is_partial || all.is_blind || !all.writes.is_empty());
        if self.seed.history_covers(commit) {
            return changed;
        }
        if is_partial || all.is_blind {
            let opaque = Opaque { xid: outcome.xid, commit, end: record.end, is_partial };
            if self.seed.includes(outcome.xid, commit) {
                self.findings.barrier = Some(opaque);
            } else {
                self.findings.blind_spot.get_or_insert(opaque);
            }
        }
        all.writes.sort_by_key(|(lsn, ..)| *lsn);
        for (_, old, new) in all.writes {
            let mut change = Change { commit, old, new };
            if commit < self.keep_until
                || change.key().is_some_and(|key| self.rewound.insert((key, change.old == change.new)))
            {
                change.old.iter_mut().for_each(|old| self.tracker.fetch(old));
                self.findings.changes.push(change);
            }
        }
        changed
    }

    pub fn finish(self) -> Findings {
        Findings { files: self.tracker.files, ..self.findings }
    }
}
