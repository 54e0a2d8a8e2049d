//! Collects the committed catalog changes of a stretch of the log, with which a seed can be moved through it.
//!
//! Changes are undone and redone by the catalog's key. Pages, xmins and hint bits would mislead: in an image, the row
//! of an aborted transaction looks as alive as any other.

use std::collections::VecDeque;
use std::collections::hash_map::Entry;

use super::edit::{Edit, Journal, Logged};
use super::{Files, Group, Key, Kind, Row, Seed, Tracker, Write};
use crate::base::{Lsn, Malformed, Map, Oid, Xid};
use crate::wal::{Body, Content, Outcome, Record};

/// A committed change to one row. With neither side, it is an insert that is only ever undone.
#[derive(Debug, Clone)]
pub(super) struct Change {
    pub commit: Lsn,
    pub key: Key,
    pub old: Option<Row>,
    pub new: Option<Row>,
}

impl Change {
    /// False for an update of only columns that are not kept.
    pub fn makes_a_difference(&self) -> bool {
        self.old.is_none() || self.old != self.new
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
    /// With their own LSNs for `commit`.
    writes: Vec<Change>,
    is_unreadable: bool,
}

pub(crate) struct Collector<'a> {
    seed: &'a Seed,
    tracker: Tracker,
    pending: Map<Xid, Pending>,
    findings: Findings,
    /// From here on, only each row's first change is kept, which is all that rewinding to an earlier point needs, and
    /// its first that makes a difference, which says that it does not stay as it was.
    keep_until: Lsn,
    /// Whether one that makes a difference has been kept.
    rewound: Map<Key, bool>,
    /// The rows that were inserted from `keep_until` on, and when. One that is deleted again before the seed, as those
    /// of a temporary table are, leaves nothing to rewind.
    inserted: Map<Key, Lsn>,
    /// The relations that were made from `keep_until` on, and whether each may have rows to print. Rewinding takes away
    /// a relation's columns with it, so their changes, which are most of DDL, need not be kept.
    born: Map<Oid, bool>,
    journal: Option<Draft>,
}

/// A [`Journal`] in the making. It is given up if it outgrows its room.
struct Draft {
    edits: VecDeque<Logged>,
    room: usize,
    /// No edit is wanted from here on.
    limit: Lsn,
    until: Lsn,
}

pub(crate) struct Findings {
    pub(super) changes: Vec<Change>,
    pub files: Files,
    /// The last such transaction that the seed includes: it cannot be rewound past this one.
    pub opaque_in_seed: Option<Opaque>,
    /// The first such transaction that the seed lacks: it cannot be followed past this one.
    pub opaque_after_seed: Option<Opaque>,
    /// A tuple that could not be read, which may only mean that a file was taken for a catalog's.
    pub malformed: Option<(Lsn, Malformed)>,
}

impl<'a> Collector<'a> {
    pub fn new(seed: &'a Seed, keep_until: Lsn) -> Self {
        let (changes, opaque_in_seed, opaque_after_seed, malformed) = Default::default();
        let findings = Findings { changes, files: seed.files.clone(), opaque_in_seed, opaque_after_seed, malformed };
        let (pending, rewound, inserted, born, journal) = Default::default();
        Self { seed, tracker: Tracker::new(seed), pending, findings, keep_until, rewound, inserted, born, journal }
    }

    /// Also keeps a journal of the records before `limit`, if it fits in `memory`.
    pub fn keep_journal(&mut self, limit: Lsn, memory: usize) {
        self.journal = Some(Draft { edits: VecDeque::new(), room: memory / Journal::EDIT_SIZE, limit, until: Lsn(0) });
    }

    #[inline]
    pub fn observe(&mut self, record: Record<'_>, body: &Body<'_>, content: &Content<'_>) {
        let Self { pending, findings: Findings { changes, .. }, rewound, inserted, born, journal, .. } = self;
        let (lsn, is_only_undone) = (record.lsn, record.lsn >= self.keep_until);
        let observed = self.tracker.observe(record, body, content, &mut |write| {
            let of_born = match &write {
                Write::Insert(new) if let Some(class) = new.unread.class()? => {
                    if is_only_undone && (born.contains_key(&class.oid) || !rewound.contains_key(&new.key())) {
                        born.insert(class.oid, !b"iIt".contains(&class.relkind));
                    }
                    None
                }
                Write::Insert(row) | Write::Delete(row) | Write::Update { new: row, .. } => match row.key().group {
                    Group(Kind::Attribute, relation) => born.get(&relation).map(|&has_rows| (relation, has_rows)),
                    _ => None,
                },
                Write::Inplace { .. } | Write::Unreadable(_) => None,
            };
            if let Some(draft) = journal.as_mut().filter(|draft| lsn < draft.limit) {
                let edit = match (of_born, &write) {
                    (Some((relation, false)), Write::Insert(_) | Write::Delete(_)) => Some(Edit::Unneeded(relation)),
                    _ => Edit::of(&write)?,
                };
                draft.edits.extend(edit.map(|edit| Logged { lsn, xid: record.xid(), edit }));
                journal.take_if(|draft| draft.edits.len() > draft.room);
            }
            if let Write::Inplace { old, new } = write {
                if !inserted.contains_key(&new.key()) {
                    changes.push(Change { commit: lsn, key: new.key(), old: Some(old), new: Some(new) });
                }
                return Ok(());
            }
            let pending = pending.entry(record.xid()).or_default();
            let (key, old, new) = match write {
                _ if of_born.is_some() => return Ok(()),
                Write::Insert(new) if is_only_undone => (new.key(), None, None),
                Write::Insert(new) => (new.key(), None, Some(new.row()?)),
                Write::Delete(old) if inserted.contains_key(&old.key()) => (old.key(), Some(old.row()?), None),
                Write::Delete(old) | Write::Update { old, .. }
                    if is_only_undone && rewound.get(&old.key()) == Some(&true) =>
                {
                    return Ok(());
                }
                Write::Delete(old) => (old.key(), Some(old.row()?), None),
                Write::Update { old, new } => (old.key(), Some(old.row()?), Some(new.row()?)),
                Write::Unreadable(_) | Write::Inplace { .. } => {
                    pending.is_unreadable = true;
                    return Ok(());
                }
            };
            pending.writes.push(Change { commit: lsn, key, old, new });
            Ok(())
        });
        self.journal.iter_mut().for_each(|draft| draft.until = record.end);
        if let Err(what) = observed {
            self.findings.malformed.get_or_insert((lsn, what));
        }
    }

    /// Whether no open transaction has changed the catalog.
    pub fn is_idle(&self) -> bool {
        self.pending.is_empty()
    }

    pub fn abort(&mut self, outcome: &Outcome<'_>) {
        if !self.pending.is_empty() {
            for change in outcome.xids().filter_map(|xid| self.pending.remove(&xid)).flat_map(|it| it.writes) {
                if let (Group(Kind::Class, relation), None) = (change.key.group, change.old) {
                    self.born.remove(&relation);
                }
            }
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
        let parts = outcome.xids().filter_map(|xid| self.pending.remove(&xid));
        let all = parts.reduce(|mut all, mut part| {
            all.writes.append(&mut part.writes);
            Pending { is_unreadable: all.is_unreadable || part.is_unreadable, ..all }
        });
        let (commit, changed, mut all) = (record.lsn, is_partial || all.is_some(), all.unwrap_or_default());
        if self.seed.history_covers(commit) {
            return changed;
        }
        if is_partial || all.is_unreadable {
            let opaque = Opaque { xid: outcome.xid, commit, end: record.end, is_partial };
            if self.seed.includes(outcome.xid, commit) {
                self.findings.opaque_in_seed = Some(opaque);
            } else {
                self.findings.opaque_after_seed.get_or_insert(opaque);
            }
        }
        all.writes.sort_by_key(|change| change.commit);
        let is_in_seed = self.seed.includes(outcome.xid, commit);
        for mut change in all.writes {
            change.commit = commit;
            let (key, Group(kind, oid)) = (change.key, change.key.group);
            if is_in_seed && change.old.is_some() && change.new.is_none() && self.inserted.remove(&key).is_some() {
                self.rewound.remove(&key);
                if kind == Kind::Class {
                    self.born.remove(&oid);
                }
            } else if commit < self.keep_until || self.is_first(&change) {
                // A passing link to a parent has to stay in the history, since filters go by it.
                if change.old.is_none() && change.new.is_none() && kind != Kind::Inherits {
                    self.inserted.insert(key, commit);
                } else {
                    change.old.iter_mut().for_each(|old| self.tracker.chunks.fetch(old));
                    self.findings.changes.push(change);
                }
            }
        }
        changed
    }

    fn is_first(&mut self, change: &Change) -> bool {
        let differs = change.makes_a_difference();
        match self.rewound.entry(change.key) {
            Entry::Vacant(entry) => _ = entry.insert(differs),
            Entry::Occupied(mut entry) if differs && !entry.get() => _ = entry.insert(true),
            Entry::Occupied(_) => return false,
        }
        true
    }

    pub fn finish(mut self) -> (Findings, Option<Journal>) {
        let inserts = self.inserted.into_iter().map(|(key, commit)| Change { commit, key, old: None, new: None });
        self.findings.changes.extend(inserts);
        let (findings, tracker) = (Findings { files: self.tracker.files.clone(), ..self.findings }, self.tracker);
        (findings, self.journal.map(|Draft { edits, until, .. }| Journal { edits, until, tracker }))
    }
}
