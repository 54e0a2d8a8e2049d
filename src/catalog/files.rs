//! Which files hold, or once held, the followed catalogs. VACUUM FULL and CLUSTER move a catalog to a new file.

use super::{Class, Kind};
use crate::base::{Map, Oid};
use crate::source::GLOBAL_TABLESPACE;
use crate::wal::{KeptFiles, Locator, RelationMap, Summary};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Contents {
    Rows(Kind),
    /// The TOAST table of a followed catalog.
    Chunks,
    /// Dropped by a transaction that changed the relation map. The log does not say whose it was: its tuples do.
    Retired,
    /// A mapped relation that is not followed.
    Other,
}

/// A file number, and whether it is among the shared catalogs' rather than the database's.
pub(super) type FileKey = (bool, Oid);

#[derive(Debug, Clone, derive_more::PartialEq)]
pub(crate) struct Files {
    pub database: Oid,
    pub(super) contents: Map<FileKey, Contents>,
    /// The followed relations by OID.
    relations: Map<Oid, Contents>,
    /// No file has a higher number. Until a catalog is rewritten, that rules out every user's table at once.
    #[partial_eq(skip)]
    highest: Oid,
    #[partial_eq(skip)]
    version: u64,
}

impl Files {
    pub fn new(database: Oid) -> Self {
        let relations = Kind::ALL.iter().map(|&kind| (kind.oid(), Contents::Rows(kind))).collect();
        Self { database, contents: Map::default(), relations, highest: Oid::INVALID, version: 0 }
    }

    /// A number that grows whenever [`Self::contents`] changes for some file.
    #[inline]
    pub fn version(&self) -> u64 {
        self.version
    }

    #[inline]
    pub fn contents(&self, file: Locator) -> Option<Contents> {
        let shared = file.database == Oid::INVALID;
        if file.number > self.highest || !shared && file.database != self.database {
            return None;
        }
        self.contents.get(&(shared, file.number)).copied()
    }

    /// The OID of the followed catalog whose rows are in the file.
    pub fn catalog_in(&self, file: Locator) -> Option<Oid> {
        if let Contents::Rows(kind) = self.contents(file)? { Some(kind.oid()) } else { None }
    }

    #[inline]
    pub fn is_followed(&self, file: Locator) -> bool {
        matches!(self.contents(file), Some(Contents::Rows(_) | Contents::Chunks))
    }

    /// Whether the file's pages are needed.
    ///
    /// All shared files are: a rewrite that runs in another database names the new file only after filling it.
    #[inline]
    pub fn is_watched(&self, file: Locator) -> bool {
        file.database == Oid::INVALID || self.contents(file).is_some_and(|contents| contents != Contents::Other)
    }

    /// For summaries that the catalog can be followed through.
    pub fn to_keep(&self) -> KeptFiles {
        let files = self.clone();
        std::sync::Arc::new(move |file| files.is_watched(file))
    }

    pub fn are_kept_in(&self, summary: &Summary) -> bool {
        !summary.thinned.iter().any(|&file| self.is_watched(file))
    }

    pub(super) fn insert(&mut self, file: FileKey, contents: Contents) {
        self.highest = self.highest.max(file.1);
        self.version += u64::from(self.contents.insert(file, contents) != Some(contents));
    }

    pub(super) fn notice_mapping(&mut self, shared: bool, relation: Oid, number: Oid) {
        self.insert((shared, number), self.relations.get(&relation).copied().unwrap_or(Contents::Other));
    }

    pub(super) fn notice_map(&mut self, map: RelationMap<'_>) {
        for (relation, number) in map.files() {
            self.notice_mapping(map.database == Oid::INVALID, relation, number);
        }
    }

    pub(super) fn notice_retired(&mut self, file: Locator) {
        if self.contents(file).is_none() && [Oid::INVALID, self.database].contains(&file.database) {
            self.insert((file.database == Oid::INVALID, file.number), Contents::Retired);
        }
    }

    /// Learns from a row of `pg_class`: a catalog's own, or that of the transient heap that it is rewritten into.
    pub(super) fn notice_class(&mut self, class: &Class) {
        let shared = class.reltablespace == GLOBAL_TABLESPACE;
        let followed = self.relations.get(&class.oid).or_else(|| self.relations.get(&class.relrewrite)).copied();
        match followed {
            Some(contents) if class.relfilenode != Oid::INVALID => self.insert((shared, class.relfilenode), contents),
            // A mapped transient heap's file has the heap's OID for its number.
            Some(contents) if class.relrewrite != Oid::INVALID => self.insert((shared, class.oid), contents),
            // A user's table that was dropped beside a mapped catalog's old file.
            None if self.contents.get(&(shared, class.relfilenode)) == Some(&Contents::Retired) => {
                self.insert((shared, class.relfilenode), Contents::Other);
            }
            _ => {}
        }
        if let Some(Contents::Rows(kind)) = followed
            && kind.needs_toast()
            && class.reltoastrelid != Oid::INVALID
        {
            self.relations.insert(class.reltoastrelid, Contents::Chunks);
        }
    }

    /// Learns from all of `pg_class`.
    pub(super) fn notice_classes<'a>(&mut self, classes: impl Iterator<Item = &'a Class> + Clone) {
        // Twice, since a TOAST table is known as such only once its owner has been seen.
        let builtin = classes.filter(|class| class.oid < Oid::FIRST_NORMAL);
        builtin.clone().chain(builtin).for_each(|class| self.notice_class(class));
    }
}
