//! The catalog's rows at one moment, and as much of their history as is known.

mod missing;
mod pgdata;
mod saved;
mod server;

pub(crate) use server::Fetched;

use super::rewind::{Change, Findings};
use super::{Attribute, CatalogRow, Class, Database, Files, Group, Key, Kind, Layouts, Row, Store};
use crate::base::{Lsn, Major, Map, Oid, Set, Timeline, Xid};
use crate::source::Landmark;
use crate::wal::Geometry;

/// `FrozenTransactionId`: what the log has shown is in no doubt.
const FROZEN: Xid = Xid(2);

#[derive(Debug, Clone)]
pub(crate) struct Seed {
    /// Where it came from, for messages.
    pub origin: String,
    pub system_id: u64,
    pub major: Major,
    pub timeline: Timeline,
    pub database: Oid,
    /// Every transaction that the rows reflect committed before this.
    pub lsn: Lsn,
    /// Whether that has yet to be shown, since the server had WAL that was not on disk: an asynchronous commit is visible
    /// before it is. See [`Self::ended_from`].
    pub may_see_unflushed: bool,
    snapshot: Snapshot,
    /// Each row with its `xmin`.
    rows: Vec<(Row, Xid)>,
    pub files: Files,
    /// `changes` has all that were committed from here up to `lsn`.
    pub since: Lsn,
    /// In commit order.
    changes: Vec<Change>,
    /// Set if part of the log up to `lsn` is missing: rows of this transaction and later ones may be too new.
    doubt_from: Option<Xid>,
}

/// Transactions become visible a little after their commit records, and not in the same order.
#[derive(Debug, Clone, Default)]
struct Snapshot {
    /// Earlier transactions are visible, but for those in `running`.
    visible_before: Xid,
    running: Vec<Xid>,
    /// No visible transaction has this id or a later one.
    xmax: Xid,
}

impl Seed {
    /// One with no rows and no history yet.
    fn new(origin: String, (system_id, major): (u64, Major), timeline: Timeline, files: Files, lsn: Lsn) -> Self {
        Self {
            origin,
            system_id,
            major,
            timeline,
            database: files.database,
            lsn,
            may_see_unflushed: false,
            snapshot: Snapshot::default(),
            rows: Vec::new(),
            files,
            since: lsn,
            changes: Vec::new(),
            doubt_from: None,
        }
    }
    pub fn rows<T: CatalogRow + 'static>(&self) -> impl Iterator<Item = &T> + Clone {
        self.rows.iter().filter_map(|(row, _)| T::of(row))
    }

    pub fn landmark(&self) -> Landmark {
        Landmark { major: self.major, system_id: Some(self.system_id), timeline: self.timeline, lsn: self.lsn }
    }

    pub fn database_row(&self) -> Option<&Database> {
        self.rows::<Database>().find(|row| row.oid == self.database)
    }

    pub(super) fn layouts(&self) -> Layouts {
        Layouts::new(self.rows::<Attribute>())
    }

    fn notice_own_files(&mut self) {
        self.files.notice_classes(self.rows.iter().filter_map(|(row, _)| Class::of(row)));
    }

    /// Whether the rows are sure to reflect a commit.
    pub(super) fn includes(&self, xid: Xid, commit: Lsn) -> bool {
        commit < self.lsn && self.has_ended(xid)
    }

    pub fn has_ended(&self, xid: Xid) -> bool {
        xid.precedes(self.snapshot.visible_before) && !self.snapshot.running.contains(&xid)
    }

    /// How many ids from `first` on pass [`Self::has_ended`]. If the log shows the end of each, it lacks no commit.
    pub fn ended_from(&self, first: Xid) -> u64 {
        let Snapshot { visible_before, running, .. } = &self.snapshot;
        let all = if first.precedes(*visible_before) { visible_before.0.wrapping_sub(first.0) } else { 0 };
        u64::from(all).saturating_sub(running.iter().filter(|xid| !xid.precedes(first)).count() as u64)
    }

    /// The transactions that were open when it was taken; on a standby, only the oldest.
    pub fn unsettled(&self) -> impl Iterator<Item = Xid> {
        let Snapshot { visible_before, running, xmax } = &self.snapshot;
        running.iter().copied().chain((visible_before != xmax).then_some(*visible_before))
    }

    /// The seed of a catalog that has been followed up to `lsn`.
    pub(super) fn of_store(store: &Store, files: &Files, lsn: Lsn, geometry: Geometry, timeline: Timeline) -> Self {
        let rows = store.committed_rows().map(|row| (row.clone(), FROZEN)).collect();
        let cluster = (geometry.system_id, geometry.major);
        Self { rows, ..Self::new("the followed catalog".into(), cluster, timeline, files.clone(), lsn) }
    }

    pub(super) fn history_covers(&self, commit: Lsn) -> bool {
        (self.since..self.lsn).contains(&commit)
    }

    /// The relations whose names, files or parents the history changes; `None` if it renames a schema.
    pub fn moved_relations(&self) -> Option<Set<Oid>> {
        let mut moved = Set::default();
        for change in self.changes.iter().filter(|change| change.makes_a_difference()) {
            match change.key.group {
                Group(Kind::Class | Kind::Inherits, oid) => _ = moved.insert(oid),
                Group(Kind::Namespace, _) if change.old.is_some() && change.new.is_some() => return None,
                _ => {}
            }
        }
        Some(moved)
    }

    /// The history of one catalog from `lsn` on: each commit, with a row before and after it.
    pub fn changes_from<T: CatalogRow + 'static>(
        &self,
        lsn: Lsn,
    ) -> impl Iterator<Item = (Lsn, Option<&T>, Option<&T>)> {
        let later = self.changes.iter().filter(move |change| change.commit >= lsn && change.key.group.0 == T::KIND);
        later.map(|change| (change.commit, change.old.as_ref().and_then(T::of), change.new.as_ref().and_then(T::of)))
    }

    /// The first commit from `lsn` on that takes its name from something that values can name.
    pub fn first_rename_from(&self, lsn: Lsn) -> Option<Lsn> {
        let is_rename = |change: &&Change| {
            let [old, new] = [&change.old, &change.new].map(|row| row.as_ref().and_then(Row::name));
            old.is_some() && old != new
        };
        self.changes.iter().filter(|change| change.commit >= lsn).find(is_rename).map(|change| change.commit)
    }

    /// Each relation as it is, and as the history has it.
    pub fn classes(&self) -> impl Iterator<Item = &Class> {
        let changed = self.changes.iter().flat_map(|change| change.old.iter().chain(&change.new));
        self.rows::<Class>().chain(changed.filter_map(Class::of))
    }

    /// The numbers of the files that these relations have, or had at some point of the history.
    pub fn files_of(&self, relations: &[Oid]) -> Vec<Oid> {
        self.classes().filter(|class| relations.contains(&class.oid)).map(|class| class.relfilenode).collect()
    }

    pub fn has_gap(&self) -> bool {
        self.doubt_from.is_some()
    }

    /// Records that the log up to the seed is not all there, and that no older transaction committed in what was read
    /// or after it.
    pub fn note_gap(&mut self, oldest: Xid) {
        self.doubt_from = Some(self.doubt_from.filter(|known| known.precedes(oldest)).unwrap_or(oldest));
    }

    /// Takes in the changes found in the log. They are complete from `since` on.
    pub fn learn(&mut self, findings: Findings, since: Lsn) {
        let earlier = std::mem::replace(&mut self.changes, findings.changes);
        self.changes.splice(..0, earlier);
        if !self.changes.is_sorted_by_key(|change| change.commit) {
            self.changes.sort_by_key(|change| change.commit);
        }
        if let Some(opaque) = findings.opaque_in_seed.filter(|opaque| opaque.end <= since) {
            // What came before may have been overwritten by it, and the rows reflect all that anyway.
            self.changes.retain(|change| change.commit >= opaque.end);
        }
        self.since = self.since.min(since);
    }

    /// Makes it the seed that would have been taken at `lsn`, on `timeline`, and forgets what came after.
    pub fn rewind(&mut self, lsn: Lsn, timeline: Timeline) {
        let known = self.take_changed(lsn);
        self.rows.retain(|(row, _)| !is_superseded(row, &known));
        self.rows.extend(known.into_values().flatten().map(|row| (row, FROZEN)));
        (self.lsn, self.since, self.timeline) = (lsn, lsn, timeline);
    }

    /// Makes it the seed that would have been taken at a later `lsn`, up to which it has learnt the history, and keeps that.
    #[cfg(feature = "arrow")]
    pub fn advance(&mut self, lsn: Lsn, timeline: Timeline) {
        let (since, changes) = (self.since, self.changes.clone());
        self.rewind(lsn, timeline);
        (self.since, self.changes) = (since, changes);
    }

    /// Turns the history into the state at `lsn` of each row that it touches.
    fn take_changed(&mut self, lsn: Lsn) -> Map<Key, Option<Row>> {
        // A row that the log shows changing is known from the log alone, whether or not the seed saw the change.
        let (mut known, after) = (Map::default(), self.changes.partition_point(|change| change.commit < lsn));
        known.reserve(self.changes.len());
        let mut changes = std::mem::take(&mut self.changes).into_iter();
        known.extend(changes.by_ref().take(after).map(|change| (change.key, change.new)));
        known.extend(changes.rev().map(|change| (change.key, change.old)));
        known
    }

    /// The rows as of all commits before `lsn`.
    pub(super) fn into_store(mut self, lsn: Lsn) -> Store {
        let known = self.take_changed(lsn);
        let is_doubtful = |xmin: Xid| {
            self.doubt_from.is_some_and(|oldest| !xmin.precedes(oldest) && xmin.precedes(self.snapshot.xmax))
        };
        let mut store = Store::with_capacity(self.rows.len());
        for (row, xmin) in self.rows.into_iter().filter(|(row, _)| !is_superseded(row, &known)) {
            store.seed(row, is_doubtful(xmin));
        }
        known.into_values().flatten().for_each(|row| store.seed(row, false));
        store
    }
}

/// Whether the history knows better than a row of the seed. It may leave out the columns of a relation yet to be made.
fn is_superseded(row: &Row, known: &Map<Key, Option<Row>>) -> bool {
    let is_unborn = |relation| matches!(known.get(&Key { group: Group(Kind::Class, relation), member: 0 }), Some(None));
    matches!(row, Row::Attribute(column) if is_unborn(column.attrelid)) || known.contains_key(&row.key())
}
