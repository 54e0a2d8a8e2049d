//! What printing a value needs to ask of the catalog. Names are bytes in the database's encoding.

use crate::base::Oid;
use crate::tuple::Storage;

/// The catalog as one change sees it.
pub(crate) trait Lookup: Sync {
    fn type_entry(&self, oid: Oid) -> Option<TypeEntry>;
    /// The columns of a composite type's relation in order, dropped ones included.
    fn fields(&self, relation: Oid) -> Vec<Field>;
    /// Each value's OID and label.
    fn enum_labels(&self, enum_type: Oid) -> Vec<(Oid, Vec<u8>)>;
    fn range_subtype(&self, range: Oid) -> Option<Oid>;
    fn range_of_multirange(&self, multirange: Oid) -> Option<Oid>;
    fn object(&self, kind: ObjectKind, oid: Oid) -> Option<Object>;
    /// Every object of that kind and name, in any schema.
    fn objects_named(&self, kind: ObjectKind, name: &[u8]) -> Vec<Object>;
}

/// The type below any domains.
pub(crate) struct BaseType {
    pub oid: Oid,
    /// The first that a domain on the way there has, or -1.
    #[cfg_attr(not(feature = "arrow"), expect(dead_code, reason = "only Arrow's decimals need it"))]
    pub modifier: i32,
    pub entry: TypeEntry,
}

pub(crate) fn base_type(mut oid: Oid, lookup: &dyn Lookup) -> Option<BaseType> {
    /// Only a damaged catalog could have a cycle.
    const MAX_DEPTH: usize = 10_000;
    let mut modifier = -1;
    for _ in 0..MAX_DEPTH {
        let entry = lookup.type_entry(oid)?;
        if entry.kind != b'd' {
            return Some(BaseType { oid, modifier, entry });
        }
        (oid, modifier) = (entry.base, if modifier < 0 { entry.base_modifier } else { modifier });
    }
    None
}

/// A type and all that it is made of: base types, elements, fields and bounds.
pub(crate) fn type_with_parts(oid: Oid, lookup: &dyn Lookup) -> Vec<(Oid, TypeEntry)> {
    let (mut found, mut wanted) = (Vec::<(Oid, TypeEntry)>::new(), vec![oid]);
    while let Some(oid) = wanted.pop() {
        let is_new = oid != Oid::INVALID && found.iter().all(|(known, _)| *known != oid);
        let Some(entry) = is_new.then(|| lookup.type_entry(oid)).flatten() else { continue };
        match entry.kind {
            b'c' => wanted.extend(lookup.fields(entry.relation).iter().map(|field| field.type_oid)),
            b'd' => wanted.push(entry.base),
            b'm' => wanted.extend(lookup.range_of_multirange(oid)),
            b'r' => wanted.extend(lookup.range_subtype(oid)),
            _ => wanted.push(entry.element),
        }
        found.push((oid, entry));
    }
    found
}

/// A row of `pg_type`. Its name comes from [`Lookup::object`].
#[derive(Debug, Clone)]
pub(crate) struct TypeEntry {
    pub storage: Storage,
    /// `typtype`.
    pub kind: u8,
    pub delimiter: u8,
    /// `typrelid`.
    pub relation: Oid,
    /// `typelem`.
    pub element: Oid,
    /// `typbasetype`.
    pub base: Oid,
    /// `typtypmod`.
    pub base_modifier: i32,
    /// The C symbol (`prosrc`) of `typoutput`, such as `int4out`.
    pub output: Vec<u8>,
    /// The C symbol of `typsend`; empty if the type has none.
    pub send: Vec<u8>,
    /// The C symbol of `typmodout`; empty if the type has none.
    pub modifier_output: Vec<u8>,
}

/// A column of a composite type.
#[derive(Debug, Clone)]
pub(crate) struct Field {
    /// Invalid for a dropped column.
    pub type_oid: Oid,
    pub storage: Storage,
}

/// The catalogs whose names appear in values.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum ObjectKind {
    Class,
    Type,
    Function,
    Operator,
    Collation,
    TextSearchConfig,
    TextSearchDictionary,
    Namespace,
    Role,
    Database,
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Object {
    pub oid: Oid,
    pub name: Vec<u8>,
    /// Invalid for a namespace or a role.
    pub namespace: Oid,
    /// A function's `proargtypes`, or an operator's `oprleft` and `oprright`.
    pub arguments: Vec<Oid>,
    /// A collation's `collencoding`.
    pub encoding: i32,
}
