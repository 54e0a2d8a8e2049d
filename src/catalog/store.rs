//! Every version of the followed rows that some change may still need to see.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::hash::BuildHasher;

use smallvec::SmallVec;

use super::{CatalogRow, Group, Key, Kind, Row};
use crate::base::{Lsn, Map, Oid, Set, Xid};

#[derive(Debug)]
pub(super) struct Version {
    pub member: u32,
    /// `None` once deleted.
    pub row: Option<Row>,
    /// 0 for a row of the seed.
    pub written: Lsn,
    /// [`Lsn::MAX`] while its transaction is open.
    committed: Lsn,
    /// The top-level transaction, as far as that is known.
    owner: Xid,
    /// The seed may show it as it became in WAL that is missing.
    pub is_doubtful: bool,
}

impl Version {
    #[inline]
    pub fn is_visible(&self, xid: Xid, lsn: Lsn) -> bool {
        self.committed < lsn || self.owner == xid && self.written < lsn
    }
}

/// Another way to find a row than by its key.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Alias {
    Name(Kind, u32),
    File(Oid),
    /// A table, by the OID of its TOAST table.
    Toast(Oid),
    Multirange(Oid),
    /// A table's indexes, by the OID of one of them.
    Index(Oid),
}

impl Alias {
    pub fn name(kind: Kind, name: &[u8]) -> Self {
        Self::Name(kind, foldhash::fast::FixedState::default().hash_one(name) as u32)
    }

    #[inline]
    fn of(row: &Row) -> [Option<Self>; 3] {
        let name = row.name().map(|(name, _)| Self::name(row.kind(), name));
        let by = |alias: fn(Oid) -> Self, oid| (oid != Oid::INVALID).then(|| alias(oid));
        match row {
            Row::Class(class) => [name, by(Self::File, class.relfilenode), by(Self::Toast, class.reltoastrelid)],
            Row::Range(range) => [name, by(Self::Multirange, range.rngmultitypid), None],
            Row::Index(index) => [name, by(Self::Index, index.indexrelid), None],
            _ => [name, None, None],
        }
    }
}

#[derive(Debug, Clone, Copy)]
struct OpenWrite {
    lsn: Lsn,
    /// The subtransaction.
    xid: Xid,
    group: Group,
}

/// A stretch of the log in which one transaction's view of the catalog does not change.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Moment {
    pub(super) xid: Xid,
    pub(super) lsn: Lsn,
    /// The last commit and the last own write before it. Moments that agree in these have the same view.
    pub(super) id: (Lsn, Lsn),
    /// The last LSN that is within it.
    pub(super) until: Lsn,
    /// How often the store had been edited, if no transaction had writes of its own.
    pub(super) settled_at: Option<u64>,
}

impl Moment {
    #[inline]
    pub fn covers(&self, lsn: Lsn) -> bool {
        self.lsn <= lsn && lsn <= self.until
    }

    pub fn has_view_of(&self, other: &Self) -> bool {
        self.id == other.id
    }

    /// The same view, but no longer known to hold anywhere.
    pub(super) fn expired(self) -> Self {
        Self { until: Lsn(0), settled_at: None, ..self }
    }
}

#[derive(Debug, Default)]
pub(crate) struct Store {
    /// In the order of writing.
    groups: Map<Group, Vec<Version>>,
    /// The OIDs of the rows that have that alias in any version.
    aliases: Map<Alias, SmallVec<[Oid; 2]>>,
    /// The relations that have had an access method other than heap.
    pub other_access_methods: BTreeSet<Oid>,
    commits: Vec<Lsn>,
    /// By owner, in the order of writing.
    open: Map<Xid, Vec<OpenWrite>>,
    /// Groups that have had a change committed, and when.
    dirty: VecDeque<(Lsn, Group)>,
    /// How many commits have changed it.
    pub(super) generation: u64,
}

impl Store {
    pub(super) fn with_capacity(rows: usize) -> Self {
        let mut store = Self::default();
        store.groups.reserve(rows);
        store.aliases.reserve(rows);
        store
    }

    pub(super) fn versions(&self, group: Group) -> &[Version] {
        self.groups.get(&group).map_or(&[], Vec::as_slice)
    }

    /// The latest version of a row, visible or not: good enough for a message.
    pub fn any_version<T: CatalogRow>(&self, oid: Oid) -> Option<&T> {
        self.versions(Group(T::KIND, oid)).iter().rev().find_map(|version| T::of(version.row.as_ref()?))
    }

    /// The open transaction, if any, that last changed the definition of the relation with that file.
    pub fn definer_of(&self, file: Oid) -> Option<Xid> {
        let groups = |&oid| [Kind::Class, Kind::Attribute].map(|kind| Group(kind, oid));
        let groups = self.candidates(Alias::File(file)).iter().flat_map(groups);
        let latest = groups.filter_map(|group| self.versions(group).last());
        let open = latest.filter(|version| version.committed == Lsn::MAX);
        open.max_by_key(|version| version.written).map(|version| version.owner)
    }

    pub(super) fn groups(&self, kind: Kind) -> impl Iterator<Item = Group> {
        self.groups.keys().copied().filter(move |group| group.0 == kind)
    }

    /// The rows that a new transaction would see.
    pub(super) fn committed_rows(&self) -> impl Iterator<Item = &Row> {
        self.groups.values().flat_map(|versions| {
            let committed = versions.iter().filter(|version| version.committed != Lsn::MAX);
            let latest: BTreeMap<_, _> = committed.map(|version| (version.member, version.row.as_ref())).collect();
            latest.into_values().flatten()
        })
    }

    pub(super) fn candidates(&self, alias: Alias) -> &[Oid] {
        self.aliases.get(&alias).map_or(&[], SmallVec::as_slice)
    }

    pub(super) fn seed(&mut self, row: Row, is_doubtful: bool) {
        let Key { group, member } = row.key();
        let (written, committed) = (Lsn(0), Lsn(0));
        self.push(group, Version { member, row: Some(row), written, committed, owner: Xid::INVALID, is_doubtful });
    }

    fn push(&mut self, group: Group, version: Version) {
        // Columns are most of the rows, and have no alias.
        if let Some(row) = version.row.as_ref().filter(|_| group.0 != Kind::Attribute) {
            if matches!(row, Row::Class(class) if class.has_other_access_method()) {
                self.other_access_methods.insert(group.1);
            }
            for alias in Alias::of(row).into_iter().flatten() {
                let candidates = self.aliases.entry(alias).or_default();
                // A name that many schemas use has many candidates; a repeat among the older ones is harmless.
                if !candidates.iter().rev().take(8).any(|&known| known == group.1) {
                    candidates.push(group.1);
                }
            }
        }
        let capacity = if group.0 == Kind::Attribute { 4 } else { 1 };
        self.groups.entry(group).or_insert_with(|| Vec::with_capacity(capacity)).push(version);
    }

    /// Adds a version, or with no `row` a deletion, that only `owner` sees for now.
    pub(super) fn write(&mut self, Key { group, member }: Key, row: Option<Row>, lsn: Lsn, xid: Xid, owner: Xid) {
        self.push(group, Version { member, row, written: lsn, committed: Lsn::MAX, owner, is_doubtful: false });
        self.open.entry(owner).or_default().push(OpenWrite { lsn, xid, group });
    }

    /// The versions that a write made, and any others of the same record in that group.
    fn written_by(&mut self, write: OpenWrite) -> Option<(&mut Vec<Version>, std::ops::Range<usize>)> {
        let versions = self.groups.get_mut(&write.group)?;
        let range = versions.partition_point(|version| version.written < write.lsn)
            ..versions.partition_point(|version| version.written <= write.lsn);
        Some((versions, range))
    }

    fn update(&mut self, writes: &[OpenWrite], change: impl Fn(&mut Version)) {
        for same in writes.chunk_by(|a, b| (a.lsn, a.group) == (b.lsn, b.group)) {
            if let Some((versions, range)) = self.written_by(same[0]) {
                versions[range].iter_mut().for_each(&change);
            }
        }
    }

    /// Gives `top` the writes of subtransactions whose parent was not known until now.
    pub(super) fn adopt(&mut self, top: Xid, subxids: impl Iterator<Item = Xid>) {
        let mut adopted: Vec<_> = subxids.filter_map(|xid| self.open.remove(&xid)).flatten().collect();
        if !adopted.is_empty() {
            self.update(&adopted, |version| version.owner = top);
            let writes = self.open.entry(top).or_default();
            writes.append(&mut adopted);
            writes.sort_by_key(|write| write.lsn);
        }
    }

    pub(super) fn commit(&mut self, owner: Xid, lsn: Lsn) {
        if let Some(writes) = self.open.remove(&owner) {
            self.update(&writes, |version| version.committed = lsn);
            self.commits.push(lsn);
            self.generation += 1;
            self.dirty.extend(writes.chunk_by(|a, b| a.group == b.group).map(|same| (lsn, same[0].group)));
        }
    }

    /// Takes back what `owner` wrote in `xid` and in later subtransactions, which can only be its children.
    pub(super) fn abort(&mut self, owner: Xid, xid: Xid) {
        let Some(mut writes) = self.open.remove(&owner) else { return };
        while let Some(write) = writes.pop_if(|write| !write.xid.precedes(xid)) {
            if let Some((versions, range)) = self.written_by(write) {
                let removed: Vec<_> = versions.drain(range).collect();
                self.forget(write.group, &removed);
            }
        }
        if !writes.is_empty() {
            self.open.insert(owner, writes);
        }
    }

    /// Drops the aliases that only `removed` had, and the group if it is empty.
    fn forget(&mut self, group: Group, removed: &[Version]) {
        let aliases = |version: &Version| version.row.as_ref().map_or([None; 3], Alias::of);
        let kept = self.groups.get(&group).map_or(&[][..], Vec::as_slice);

        for alias in removed.iter().flat_map(aliases).flatten() {
            if kept.iter().rev().any(|version| aliases(version).contains(&Some(alias))) {
                continue;
            }
            if let Some(candidates) = self.aliases.get_mut(&alias) {
                // The oldest come first, and are the first to go.
                if let Some(at) = candidates.iter().position(|&oid| oid == group.1) {
                    candidates.remove(at);
                }
                if candidates.is_empty() {
                    self.aliases.remove(&alias);
                }
            }
        }
        if kept.is_empty() {
            self.groups.remove(&group);
        }
    }

    /// Each row that an open transaction has written, as others see it and as it does.
    pub(super) fn changed_rows(&self, owner: Xid) -> impl Iterator<Item = (Option<&Row>, Option<&Row>)> {
        let mut seen = Set::default();
        let groups = self.open.get(&owner).into_iter().flatten().filter(move |write| seen.insert(write.group));
        groups.flat_map(move |write| {
            let mut rows = BTreeMap::<_, (_, Option<_>)>::new();
            for version in self.versions(write.group) {
                let (old, new) = rows.entry(version.member).or_default();
                if version.committed != Lsn::MAX {
                    *old = version.row.as_ref();
                } else if version.owner == owner {
                    *new = Some(version.row.as_ref());
                }
            }
            rows.into_values().filter_map(|(old, new)| Some((old, new?)))
        })
    }

    pub(super) fn open_owners(&self) -> impl Iterator<Item = Xid> {
        self.open.keys().copied()
    }

    pub(super) fn has_open_writes(&self) -> bool {
        !self.open.is_empty()
    }

    pub(super) fn can_prune(&self, horizon: Lsn) -> bool {
        self.dirty.front().is_some_and(|(commit, _)| *commit < horizon)
    }

    /// Drops the versions that no change at or after `horizon` sees.
    pub(super) fn prune(&mut self, horizon: Lsn) {
        self.commits.retain(|&commit| commit >= horizon);
        let (mut latest, mut removed) = (Set::default(), Vec::new());
        let mut done = Set::default();
        while let Some((_, group)) = self.dirty.pop_front_if(|(commit, _)| *commit < horizon) {
            let Some(versions) = self.groups.get_mut(&group).filter(|_| done.insert(group)) else { continue };
            latest.clear();
            versions.reverse();
            let is_dead = |version: &mut Version| {
                version.committed < horizon && (!latest.insert(version.member) || version.row.is_none())
            };
            removed.extend(versions.extract_if(.., is_dead));
            versions.reverse();
            self.forget(group, &removed);
            removed.clear();
        }
    }

    pub(super) fn moment(&self, xid: Xid, lsn: Lsn, edits: u64) -> Moment {
        fn around<T>(points: &[T], lsn: Lsn, of: impl Fn(&T) -> Lsn) -> (Lsn, Lsn) {
            let at = if points.last().is_none_or(|last| of(last) < lsn) {
                points.len()
            } else {
                points.partition_point(|point| of(point) < lsn)
            };
            (points[..at].last().map_or(Lsn(0), &of), points.get(at).map_or(Lsn::MAX, &of))
        }
        let commits = around(&self.commits, lsn, |commit| *commit);
        let own = around(self.open.get(&xid).map_or(&[], Vec::as_slice), lsn, |write| write.lsn);
        let settled_at = self.open.is_empty().then_some(edits);
        Moment { xid, lsn, id: (commits.0, own.0), until: commits.1.min(own.1), settled_at }
    }
}
