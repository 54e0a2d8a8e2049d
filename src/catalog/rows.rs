//! The catalogs that walrow follows, and the columns of each that it keeps.
//!
//! Columns go by name, and where they lie in a tuple is learnt from `pg_attribute`, so nothing here depends on the
//! major. A column or a catalog that a major lacks is read as its default or as empty.

use super::field::Float4;
use super::{Cell, Field, Name, Var};
use crate::base::{Malformed, Oid, V9_5};

/// A row's identity, which no update changes.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Key {
    pub group: Group,
    pub member: u32,
}

/// Rows that are looked up together, such as one table's columns.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Group(pub Kind, pub Oid);

/// The rows of one catalog.
pub(crate) trait CatalogRow {
    const KIND: Kind;

    fn of(row: &Row) -> Option<&Self>;
}

/// Each catalog's name and OID, the columns that make its keys' group and member, and the columns that are kept.
macro_rules! catalogs {
    ($($kind:ident = $name:literal $oid:literal, ($($group:ident)?; $($member:ident)?) { $($field:ident: $type:ty),* $(,)? })*) => {
        #[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
        pub(crate) enum Kind { $($kind),* }

        impl Kind {
            pub const ALL: &[Self] = &[$(Self::$kind),*];

            pub fn name(self) -> &'static str {
                match self { $(Self::$kind => $name),* }
            }

            pub fn oid(self) -> Oid {
                match self { $(Self::$kind => Oid($oid)),* }
            }

            /// The names of the columns that make a [`Key`]; empty for a part that is 0.
            pub fn key_columns(self) -> [&'static str; 2] {
                match self { $(Self::$kind => [stringify!($($group)?), stringify!($($member)?)]),* }
            }

            /// The kept columns, each with its [`Field::CAST`].
            pub fn columns(self) -> &'static [(&'static str, &'static str)] {
                match self { $(Self::$kind => &[$((stringify!($field), <$type>::CAST)),*]),* }
            }
        }

        #[derive(Debug, Clone, PartialEq, Eq)]
        pub(crate) enum Row { $($kind(Box<$kind>)),* }

        impl Row {
            /// `cell` gives the value of each of [`Kind::columns`] by its index, in order.
            #[inline(always)]
            pub fn read<'a>(kind: Kind, cell: impl FnMut(usize) -> Result<Cell<'a>, Malformed>) -> Result<Self, Malformed> {
                Ok(match kind { $(Kind::$kind => Self::$kind(Box::new($kind::read(true, cell)?))),* })
            }

            /// Gives each of [`Kind::columns`] in its portable form.
            pub fn write(&self, each: &mut dyn FnMut(Cell<'_>)) {
                match self { $(Self::$kind(row) => { $(row.$field.to_portable(each);)* }),* }
            }

            pub fn for_each_var(&mut self, mut each: impl FnMut(&mut Var)) {
                match self { $(Self::$kind(row) => { $(row.$field.as_var().map(&mut each);)* }),* }
            }

            #[inline]
            pub fn key(&self) -> Key {
                match self { $(Self::$kind(row) => row.key()),* }
            }
        }

        $(
            #[doc = concat!("A row of `", $name, "`.")]
            #[derive(Debug, Clone, Default, PartialEq, Eq)]
            pub(crate) struct $kind { $(pub $field: $type),* }

            impl $kind {
                /// Unless `is_whole`, only its numbers are read.
                #[inline(always)]
                pub fn read<'a>(is_whole: bool, mut cell: impl FnMut(usize) -> Result<Cell<'a>, Malformed>) -> Result<Self, Malformed> {
                    let mut indexes = 0..;
                    Ok(Self { $($field: match indexes.next() {
                        Some(index) if is_whole || <$type>::IS_NUMBER => <$type>::from_cell(cell(index)?)?,
                        _ => <$type>::default(),
                    }),* })
                }

                #[inline(always)]
                fn key(&self) -> Key {
                    Key { group: Group(Kind::$kind, Oid(0 $(| self.$group.key_part())?)), member: 0 $(| self.$member.key_part())? }
                }
            }

            impl CatalogRow for $kind {
                const KIND: Kind = Kind::$kind;

                fn of(row: &Row) -> Option<&Self> {
                    if let Row::$kind(row) = row { Some(row) } else { None }
                }
            }
        )*
    };
}

catalogs! {
    Class = "pg_class" 1259, (oid;) {
        oid: Oid, relname: Name, relnamespace: Oid, relfilenode: Oid, reltablespace: Oid, reltoastrelid: Oid,
        relpersistence: u8, relkind: u8, relreplident: u8, relispartition: bool, relrewrite: Oid, relrowsecurity: bool,
        relam: Oid, relpartbound: Var,
    }
    Attribute = "pg_attribute" 1249, (attrelid; attnum) {
        attrelid: Oid, attname: Name, atttypid: Oid, attlen: i16, attnum: i16, atttypmod: i32, attalign: u8,
        attnotnull: bool, atthasdef: bool, atthasmissing: bool, attidentity: u8, attgenerated: u8, attisdropped: bool,
        attcollation: Oid, attmissingval: Var,
    }
    Type = "pg_type" 1247, (oid;) {
        oid: Oid, typname: Name, typnamespace: Oid, typlen: i16, typtype: u8, typdelim: u8, typrelid: Oid,
        typelem: Oid, typoutput: Oid, typsend: Oid, typmodout: Oid, typalign: u8, typbasetype: Oid, typtypmod: i32,
    }
    Namespace = "pg_namespace" 2615, (oid;) { oid: Oid, nspname: Name }
    Index = "pg_index" 2610, (indrelid; indexrelid) {
        indexrelid: Oid, indrelid: Oid, indnkeyatts: i16, indisunique: bool, indisprimary: bool, indimmediate: bool,
        indisvalid: bool, indisreplident: bool, indkey: Vec<i16>, indisexclusion: bool, indexprs: Var, indpred: Var,
        indnullsnotdistinct: bool, indcollation: Vec<Oid>, indclass: Vec<Oid>, indoption: Vec<i16>,
    }
    Inherits = "pg_inherits" 2611, (inhrelid; inhparent) { inhrelid: Oid, inhparent: Oid, inhdetachpending: bool }
    Enum = "pg_enum" 3501, (enumtypid; oid) { oid: Oid, enumtypid: Oid, enumlabel: Name, enumsortorder: Float4 }
    Range = "pg_range" 3541, (rngtypid;) { rngtypid: Oid, rngsubtype: Oid, rngmultitypid: Oid }
    Proc = "pg_proc" 1255, (oid;) {
        oid: Oid, proname: Name, pronamespace: Oid, prolang: Oid, proargtypes: Vec<Oid>, prosrc: Var,
    }
    Operator = "pg_operator" 2617, (oid;) { oid: Oid, oprname: Name, oprnamespace: Oid, oprleft: Oid, oprright: Oid }
    Collation = "pg_collation" 3456, (oid;) {
        oid: Oid, collname: Name, collnamespace: Oid, collisdeterministic: bool, collencoding: i32,
    }
    TsConfig = "pg_ts_config" 3602, (oid;) { oid: Oid, cfgname: Name, cfgnamespace: Oid }
    TsDict = "pg_ts_dict" 3600, (oid;) { oid: Oid, dictname: Name, dictnamespace: Oid }
    Publication = "pg_publication" 6104, (; oid) {
        oid: Oid, pubname: Name, puballtables: bool, pubinsert: bool, pubupdate: bool, pubdelete: bool, pubtruncate: bool,
        pubviaroot: bool, pubgencols: u8,
    }
    PublicationRel = "pg_publication_rel" 6106, (prrelid; prpubid) {
        prpubid: Oid, prrelid: Oid, prqual: Var, prattrs: Vec<i16>, prexcept: bool,
    }
    PublicationNamespace = "pg_publication_namespace" 6237, (pnnspid; pnpubid) { pnpubid: Oid, pnnspid: Oid }
    AttrDefault = "pg_attrdef" 2604, (adrelid; adnum) { adrelid: Oid, adnum: i16, adbin: Var }
    Role = "pg_authid" 1260, (oid;) { oid: Oid, rolname: Name }
    Database = "pg_database" 1262, (oid;) {
        oid: Oid, datname: Name, encoding: i32, datlocprovider: u8, dattablespace: Oid, datcollate: Name, datctype: Name,
        daticulocale: Name, datlocale: Name,
    }
    Origin = "pg_replication_origin" 6000, (roident;) { roident: Oid, roname: Var }
    Constraint = "pg_constraint" 2606, (conrelid; oid) {
        oid: Oid, conname: Name, contype: u8, condeferrable: bool, condeferred: bool, convalidated: bool, conrelid: Oid,
        contypid: Oid, conindid: Oid, conparentid: Oid, confrelid: Oid, confupdtype: u8, confdeltype: u8,
        confmatchtype: u8, connoinherit: bool, conperiod: bool, conkey: Vec<i16>, confkey: Vec<i16>,
        confdelsetcols: Vec<i16>, conbin: Var,
    }
    Trigger = "pg_trigger" 2620, (tgrelid; oid) { oid: Oid, tgrelid: Oid, tgname: Name, tgenabled: u8, tgisinternal: bool }
    Sequence = "pg_sequence" 2224, (seqrelid;) {
        seqrelid: Oid, seqtypid: Oid, seqstart: i64, seqincrement: i64, seqmax: i64, seqmin: i64, seqcache: i64,
        seqcycle: bool,
    }
    Opclass = "pg_opclass" 2616, (oid;) { oid: Oid, opcname: Name, opcnamespace: Oid, opcintype: Oid, opcdefault: bool }
    AccessMethod = "pg_am" 2601, (oid;) { oid: Oid, amname: Name }
    PartitionedTable = "pg_partitioned_table" 3350, (partrelid;) {
        partrelid: Oid, partstrat: u8, partattrs: Vec<i16>, partclass: Vec<Oid>, partcollation: Vec<Oid>, partexprs: Var,
    }
}

/// What stands for a column on the majors that lack it, where that is not its default.
pub(crate) enum Former {
    Column(&'static str),
    True,
}

impl Kind {
    pub fn before_it_was_added(column: &str) -> Option<Former> {
        match column {
            "indnkeyatts" => Some(Former::Column("indnatts")),
            "collisdeterministic" => Some(Former::True),
            _ => None,
        }
    }

    /// The major that added it.
    pub fn since(self) -> u8 {
        match self {
            Self::PublicationNamespace => 15,
            Self::Publication | Self::PublicationRel | Self::Sequence | Self::PartitionedTable => 10,
            Self::Origin => V9_5,
            _ => 0,
        }
    }

    /// The index in [`Self::columns`] of the one with that name.
    pub fn column(self, name: &[u8]) -> Option<usize> {
        self.columns().iter().position(|(own, _)| own.as_bytes() == name)
    }

    pub fn is_shared(self) -> bool {
        matches!(self, Self::Role | Self::Database | Self::Origin)
    }

    /// Whether the relation map names its file, where `pg_class` has 0.
    pub fn is_mapped(self) -> bool {
        self.is_shared() || matches!(self, Self::Class | Self::Attribute | Self::Type | Self::Proc)
    }

    /// Whether a value that walrow needs can be in its TOAST table.
    pub fn needs_toast(self) -> bool {
        matches!(self, Self::PublicationRel | Self::AttrDefault | Self::Constraint)
    }
}

impl Class {
    /// `pg_largeobject` and `pg_largeobject_metadata`. The first column of each is the large object's OID.
    pub const LARGE_OBJECTS: [Oid; 2] = [Oid(2613), Oid(2995)];
    pub const HEAP_TABLE_AM_OID: Oid = Oid(2);

    /// Whether it is a table whose access method is not `heap`. A catalog that was saved without `relam` has none.
    pub fn has_other_access_method(&self) -> bool {
        b"rm".contains(&self.relkind) && ![Oid::INVALID, Self::HEAP_TABLE_AM_OID].contains(&self.relam)
    }
}

impl Constraint {
    /// The `contype` of half of all rows from 18 on. They are not kept, since `attnotnull` says the same.
    pub const NOT_NULL: u8 = b'n';
}

impl Proc {
    /// The languages `internal` and `c`, whose `prosrc` is a symbol. Other source code is not kept.
    pub const C_LANGUAGES: [Oid; 2] = [Oid(12), Oid(13)];
}

impl Row {
    pub fn kind(&self) -> Kind {
        self.key().group.0
    }

    /// The name and schema of an object that values can refer to.
    pub fn name(&self) -> Option<(&Name, Oid)> {
        Some(match self {
            Self::Class(row) => (&row.relname, row.relnamespace),
            Self::Type(row) => (&row.typname, row.typnamespace),
            Self::Proc(row) => (&row.proname, row.pronamespace),
            Self::Operator(row) => (&row.oprname, row.oprnamespace),
            Self::Collation(row) => (&row.collname, row.collnamespace),
            Self::TsConfig(row) => (&row.cfgname, row.cfgnamespace),
            Self::TsDict(row) => (&row.dictname, row.dictnamespace),
            Self::Namespace(row) => (&row.nspname, Oid::INVALID),
            Self::Role(row) => (&row.rolname, Oid::INVALID),
            Self::Database(row) => (&row.datname, Oid::INVALID),
            _ => return None,
        })
    }

    /// The part of a row read from a tuple that is worth keeping: the same that a seed by SQL asks for.
    pub fn kept(mut self) -> Self {
        if let Self::Proc(function) = &mut self
            && !Proc::C_LANGUAGES.contains(&function.prolang)
        {
            function.prosrc = Var::Null;
        }
        self
    }
}
