//! The catalog as one change sees it.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use smallvec::SmallVec;

use super::rows::{Attribute, CatalogRow, Class, Enum, Group, Index, Kind, Namespace, Proc, Range, Row, Type};
use super::store::{Alias, Version};
use super::{Name, Store};
use crate::base::{Lsn, Oid, Xid};
use crate::tuple::Storage;
use crate::types::{Field, Lookup, Object, ObjectKind, TypeEntry};
use crate::wal::Locator;

/// Something that was looked up.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Subject {
    One(Group),
    Many(Group),
    Alias(Alias),
}

/// A lookup, and a digest of its answer.
pub(super) type Read = (Subject, u64);

pub(crate) struct View<'a> {
    store: &'a Store,
    xid: Xid,
    lsn: Lsn,
    /// Kept when what is made of the answers will be cached.
    reads: Option<Mutex<Vec<Read>>>,
    met_doubt: AtomicBool,
}

impl<'a> View<'a> {
    pub fn new(store: &'a Store, xid: Xid, lsn: Lsn) -> Self {
        Self { store, xid, lsn, reads: None, met_doubt: AtomicBool::new(false) }
    }

    pub(super) fn recording(store: &'a Store, xid: Xid, lsn: Lsn) -> Self {
        Self { reads: Some(Mutex::new(Vec::with_capacity(12))), ..Self::new(store, xid, lsn) }
    }

    pub(super) fn into_reads(self) -> Vec<Read> {
        self.reads.unwrap_or_default().into_inner().unwrap_or_default()
    }

    /// Whether an answer so far rested on a row that may be newer than the change.
    pub fn met_doubt(&self) -> bool {
        self.met_doubt.load(Relaxed)
    }

    /// Newest first.
    fn visible(&self, group: Group) -> impl Iterator<Item = &'a Version> + use<'a> {
        let (versions, xid, lsn) = (self.store.versions(group), self.xid, self.lsn);
        let earlier = &versions[..versions.partition_point(|version| version.written < lsn)];
        earlier.iter().rev().filter(move |version| version.is_visible(xid, lsn))
    }

    pub(super) fn digest(&self, subject: Subject) -> u64 {
        let mix = |digest: u64, word: u64| (digest.rotate_left(23) ^ word).wrapping_mul(0x9E37_79B9_7F4A_7C15);
        match subject {
            Subject::One(group) => self.visible(group).next().map_or(u64::MAX, |version| version.written.0),
            Subject::Many(group) => self.visible(group).map(|version| version.written.0).fold(1, mix),
            Subject::Alias(alias) => self.store.candidates(alias).iter().map(|oid| oid.0.into()).fold(1, mix),
        }
    }

    fn note(&self, subject: Subject) {
        if let Some(Ok(mut reads)) = self.reads.as_ref().map(Mutex::lock)
            && !reads.iter().rev().take(32).any(|(known, _)| *known == subject)
        {
            reads.push((subject, self.digest(subject)));
        }
    }

    fn use_version(&self, version: &'a Version) -> Option<&'a Row> {
        if version.is_doubtful {
            self.met_doubt.store(true, Relaxed);
        }
        version.row.as_ref()
    }

    fn row(&self, group: Group) -> Option<&'a Row> {
        self.note(Subject::One(group));
        self.use_version(self.visible(group).next()?)
    }

    /// The row of a catalog whose groups have one.
    pub fn get<T: CatalogRow>(&self, oid: Oid) -> Option<&'a T> {
        T::of(self.row(Group(T::KIND, oid))?)
    }

    /// A group's rows, in the order of their keys.
    pub fn members<T: CatalogRow>(&self, oid: Oid) -> Vec<&'a T> {
        let group = Group(T::KIND, oid);
        self.note(Subject::Many(group));
        let mut versions: SmallVec<[_; 16]> = self.visible(group).collect();
        versions.sort_by_key(|version| version.member);
        versions.dedup_by_key(|version| version.member);
        versions.into_iter().filter_map(|version| T::of(self.use_version(version)?)).collect()
    }

    /// Every row of a catalog whose groups have one, in no order. This is not noted for a cache.
    pub fn all<T: CatalogRow + 'a>(&self) -> impl Iterator<Item = &'a T> {
        self.store.groups(T::KIND).filter_map(|group| T::of(self.visible(group).next()?.row.as_ref()?))
    }

    fn find(&self, kind: Kind, alias: Alias) -> impl Iterator<Item = &'a Row> {
        self.note(Subject::Alias(alias));
        self.store.candidates(alias).iter().filter_map(move |&oid| self.row(Group(kind, oid)))
    }

    pub fn schema_name(&self, namespace: Oid) -> Option<&'a Name> {
        self.get::<Namespace>(namespace).map(|row| &row.nspname)
    }

    /// `schema.name`, for messages.
    pub fn qualified_name(&self, class: &Class) -> String {
        self.schema_name(class.relnamespace)
            .map_or_else(|| class.relname.to_string(), |schema| format!("{schema}.{}", class.relname))
    }

    /// The relation whose pages are in `file`. A number is unique only within a tablespace, and among lasting tables.
    pub fn class_in(&self, file: Locator) -> Option<&'a Class> {
        self.find(Kind::Class, Alias::File(file.number))
            .filter_map(Class::of)
            .filter(|class| class.relfilenode == file.number && class.relpersistence != b't')
            .filter(|class| [file.tablespace, Oid::INVALID].contains(&class.reltablespace))
            .max_by_key(|class| class.reltablespace)
    }

    /// An enum's labels, in their order.
    pub fn sorted_labels(&self, enum_type: Oid) -> Vec<&'a Enum> {
        let mut labels = self.members::<Enum>(enum_type);
        labels.sort_by(|a, b| a.enumsortorder.get().total_cmp(&b.enumsortorder.get()));
        labels
    }

    pub fn owner_of_toast(&self, toast: Oid) -> Option<&'a Class> {
        self.find(Kind::Class, Alias::Toast(toast)).filter_map(Class::of).find(|class| class.reltoastrelid == toast)
    }

    pub fn owner_of_index(&self, index: Oid) -> Option<&'a Class> {
        self.note(Subject::Alias(Alias::Index(index)));
        let has_it = |table: &&Oid| self.members::<Index>(**table).iter().any(|row| row.indexrelid == index);
        self.get(*self.store.candidates(Alias::Index(index)).iter().find(has_it)?)
    }

    fn symbol(&self, function: Oid) -> Vec<u8> {
        let function = (function != Oid::INVALID).then(|| self.get::<Proc>(function)).flatten();
        function.and_then(|function| function.prosrc.datum()).unwrap_or_default().to_vec()
    }
}

fn catalog_of(kind: ObjectKind) -> Kind {
    match kind {
        ObjectKind::Class => Kind::Class,
        ObjectKind::Type => Kind::Type,
        ObjectKind::Function => Kind::Proc,
        ObjectKind::Operator => Kind::Operator,
        ObjectKind::Collation => Kind::Collation,
        ObjectKind::TextSearchConfig => Kind::TsConfig,
        ObjectKind::TextSearchDictionary => Kind::TsDict,
        ObjectKind::Namespace => Kind::Namespace,
        ObjectKind::Role => Kind::Role,
        ObjectKind::Database => Kind::Database,
    }
}

fn object(row: &Row) -> Option<Object> {
    let (name, namespace) = row.name()?;
    let object = Object { oid: row.key().group.1, name: name.to_vec(), namespace, ..Object::default() };
    Some(match row {
        Row::Proc(function) => Object { arguments: function.proargtypes.clone(), ..object },
        Row::Operator(operator) => Object { arguments: vec![operator.oprleft, operator.oprright], ..object },
        Row::Collation(collation) => Object { encoding: collation.collencoding, ..object },
        _ => object,
    })
}

impl Lookup for View<'_> {
    fn type_entry(&self, oid: Oid) -> Option<TypeEntry> {
        self.get::<Type>(oid).map(|row| TypeEntry {
            storage: Storage::new(row.typlen, row.typalign),
            kind: row.typtype,
            delimiter: row.typdelim,
            relation: row.typrelid,
            element: row.typelem,
            base: row.typbasetype,
            base_modifier: row.typtypmod,
            output: self.symbol(row.typoutput),
            send: self.symbol(row.typsend),
            modifier_output: self.symbol(row.typmodout),
        })
    }

    fn fields(&self, relation: Oid) -> Vec<Field> {
        let field = |row: &Attribute| Field {
            type_oid: if row.attisdropped { Oid::INVALID } else { row.atttypid },
            storage: Storage::new(row.attlen, row.attalign),
        };
        self.members(relation).into_iter().map(field).collect()
    }

    fn enum_labels(&self, enum_type: Oid) -> Vec<(Oid, Vec<u8>)> {
        self.members::<Enum>(enum_type).into_iter().map(|row| (row.oid, row.enumlabel.to_vec())).collect()
    }

    fn range_subtype(&self, range: Oid) -> Option<Oid> {
        self.get::<Range>(range).map(|row| row.rngsubtype)
    }

    fn range_of_multirange(&self, multirange: Oid) -> Option<Oid> {
        self.find(Kind::Range, Alias::Multirange(multirange)).find_map(Range::of).map(|row| row.rngtypid)
    }

    fn object(&self, kind: ObjectKind, oid: Oid) -> Option<Object> {
        object(self.row(Group(catalog_of(kind), oid))?)
    }

    fn objects_named(&self, kind: ObjectKind, name: &[u8]) -> Vec<Object> {
        let kind = catalog_of(kind);
        let mut objects: Vec<_> =
            self.find(kind, Alias::name(kind, name)).filter_map(object).filter(|object| object.name == name).collect();
        objects.sort_by_key(|object| object.oid);
        objects.dedup_by_key(|object| object.oid);
        objects
    }
}
