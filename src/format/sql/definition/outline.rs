//! A table's definition in parts, each as SQL, for a replica that makes the table and later alters it to match.

use super::sequences::{identity_clause, options};
use super::{DEFAULT_COLLATION, Definition, Maker};
use crate::base::{Malformed, Oid};
use crate::catalog::rows::{Sequence, Type};
use crate::catalog::{Attribute, Class, Column, Relation, Var, View};
use crate::format::deparse::{Writer, default_of};
use crate::format::partition;
use crate::format::sql::syntax::{identifier, quoted, sql};
use crate::rows::PrintError;
use crate::types::{Context, Lookup, Session, type_with_parts};

#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct QualifiedName {
    /// Identifiers.
    pub schema: Vec<u8>,
    pub name: Vec<u8>,
    /// A string constant of both, as `regclass` and `regtype` read it.
    pub constant: Vec<u8>,
    /// The same of the schema alone.
    pub schema_constant: Vec<u8>,
}

impl QualifiedName {
    pub fn new(schema: &[u8], name: &[u8], session: &Session) -> Self {
        let [constant, schema_constant] = [&[schema, name][..], &[schema]].map(|it| quoted(&session.quoted_name(it)));
        Self { schema: identifier(schema, session), name: identifier(name, session), constant, schema_constant }
    }

    pub fn sql(&self) -> Vec<u8> {
        sql!(self.schema, ".", self.name)
    }
}

pub(crate) struct Outline {
    pub oid: Oid,
    pub name: QualifiedName,
    /// For messages.
    pub label: String,
    pub columns: Vec<OutlineColumn>,
    /// The columns' numbers.
    pub primary_key: Vec<i16>,
    pub is_key_deferrable: bool,
    pub identity_key: Vec<i16>,
    /// The users' types that its columns have, each after those that it is made of.
    pub types: Vec<UserType>,
    /// What follows PARTITION BY, if it is partitioned in a way that another database can repeat.
    pub partition_key: Option<Vec<u8>>,
    pub is_partition: bool,
    pub bound: Option<Vec<u8>>,
    pub parents: Vec<Outline>,
}

pub(crate) struct OutlineColumn {
    pub attribute: Attribute,
    /// An identifier.
    pub name: Vec<u8>,
    pub data_type: Vec<u8>,
    /// ` COLLATE ...`, or nothing.
    pub collation: Vec<u8>,
    /// Its default, or what it is generated from; `None` also if that cannot be written.
    pub expression: Option<Vec<u8>>,
    /// Those that the default draws on, each with its options, and whether it belongs to the column.
    pub sequences: Vec<(QualifiedName, String, bool)>,
    /// ` GENERATED ... AS IDENTITY`.
    pub identity: Option<Vec<u8>>,
    /// A string constant: its value in the rows that are older than it.
    pub missing: Option<Vec<u8>>,
    pub is_masked: bool,
}

pub(crate) struct UserType {
    pub oid: Oid,
    pub name: QualifiedName,
    pub kind: TypeKind,
}

#[derive(PartialEq, Eq)]
pub(crate) enum TypeKind {
    /// Each label's OID and text, in order.
    Enum(Vec<(Oid, Vec<u8>)>),
    /// Each field's number, identifier and type.
    Composite(Vec<(i16, Vec<u8>, Vec<u8>)>),
    /// The base type. Its checks are left out, since the source has made them.
    Domain(Vec<u8>),
    /// The subtype.
    Range(Vec<u8>),
}

impl Outline {
    pub fn new(relation: &Relation, view: &View<'_>, session: &Session) -> Result<Self, PrintError> {
        let maker = Maker { relation, view, session, copy: None, made: Definition::default() };
        let numbers = |key: &[usize]| key.iter().map(|&at| relation.columns[at].attribute.attnum).collect();
        let is_partitioned = relation.class.relkind == b'p';
        Ok(Self {
            oid: relation.oid(),
            name: QualifiedName::new(relation.schema(), relation.name(), session),
            label: relation.to_string(),
            columns: relation.columns.iter().map(|column| maker.outline_column(column)).collect::<Result<_, _>>()?,
            primary_key: numbers(&relation.primary_key),
            is_key_deferrable: view.has_deferrable_key(relation.oid()),
            identity_key: numbers(&relation.identity_key),
            types: maker.user_types()?,
            partition_key: is_partitioned.then(|| partition::key(relation, view, session).ok()).flatten(),
            is_partition: relation.class.relispartition,
            bound: partition::bound(&relation.class, view, session).ok(),
            parents: relation
                .parents
                .iter()
                .map(|parent| Self::new(parent, view, session))
                .collect::<Result<_, _>>()?,
        })
    }

    pub fn column(&self, number: i16) -> Option<&OutlineColumn> {
        self.columns.binary_search_by_key(&number, |column| column.attribute.attnum).ok().map(|at| &self.columns[at])
    }

    /// How many tables are above it.
    pub fn depth(&self) -> usize {
        self.parents.iter().map(|parent| parent.depth() + 1).max().unwrap_or(0)
    }
}

impl Maker<'_> {
    fn name_in(&self, namespace: Oid, name: &[u8]) -> Result<QualifiedName, Malformed> {
        let schema = self.view.schema_name(namespace).ok_or(Malformed("the catalog lacks a schema"))?;
        Ok(QualifiedName::new(schema, name, self.session))
    }

    fn outline_column(&self, column: &Column) -> Result<OutlineColumn, PrintError> {
        let (attribute, mut writer) = (&column.attribute, Writer::new(self.relation.oid(), self.view, self.session));
        let expression = attribute.atthasdef.then(|| writer.stored(default_of(column, self.view)).ok()).flatten();
        let (own, owned, mut sequences) = (self.own_sequence(column), self.own_sequence_oid(column), Vec::new());
        let classes = writer.relations.iter().filter_map(|(oid, _)| self.view.get::<Class>(*oid));
        for class in classes.filter(|class| class.relkind == b'S') {
            // Before 10, a sequence's options are in no catalog.
            let options = self.view.get::<Sequence>(class.oid).map(options).unwrap_or_default();
            sequences.push((self.name_in(class.relnamespace, &class.relname)?, options, owned == Some(class.oid)));
        }
        let mut text = Vec::new();
        let missing = match &column.missing {
            Var::Datum(datum) => {
                column.data_type.text(datum, &Context { session: self.session, lookup: self.view }, &mut text)?;
                Some(quoted(&text))
            }
            _ => None,
        };
        let has_collation = ![Oid::INVALID, DEFAULT_COLLATION].contains(&attribute.attcollation);
        Ok(OutlineColumn {
            attribute: attribute.clone(),
            name: identifier(column.name(), self.session),
            data_type: self.type_name(attribute.atttypid, attribute.atttypmod)?,
            collation: if has_collation { self.collate(attribute.attcollation)? } else { Vec::new() },
            expression,
            sequences,
            // A partition's rows are numbered by its root.
            identity: (attribute.attidentity != 0 && !self.relation.class.relispartition)
                .then(|| identity_clause(column, own)),
            missing,
            is_masked: column.is_masked,
        })
    }

    fn user_types(&self) -> Result<Vec<UserType>, PrintError> {
        let own = self.relation.columns.iter().map(Column::type_oid).filter(|&oid| oid >= Oid::FIRST_NORMAL);
        let parts = own
            .flat_map(|oid| type_with_parts(oid, self.view))
            .map(|(oid, _)| oid)
            .filter(|&oid| oid >= Oid::FIRST_NORMAL);
        // A type has more parts than any of its own.
        let ordered: std::collections::BTreeSet<_> =
            parts.map(|oid| (type_with_parts(oid, self.view).len(), oid)).collect();
        let mut types = Vec::new();
        for row in ordered.into_iter().filter_map(|(_, oid)| self.view.get::<Type>(oid)) {
            let kind = match row.typtype {
                b'e' => TypeKind::Enum(
                    self.view.sorted_labels(row.oid).iter().map(|it| (it.oid, it.enumlabel.to_vec())).collect(),
                ),
                b'd' => TypeKind::Domain(self.type_name(row.typbasetype, row.typtypmod)?),
                b'r' => TypeKind::Range(self.type_name(self.view.range_subtype(row.oid).unwrap_or_default(), -1)?),
                b'c' if self.view.get::<Class>(row.typrelid).is_some_and(|class| class.relkind == b'c') => {
                    let field = |it: &Attribute| {
                        Ok((
                            it.attnum,
                            identifier(&it.attname, self.session),
                            self.type_name(it.atttypid, it.atttypmod)?,
                        ))
                    };
                    let fields = self.view.members::<Attribute>(row.typrelid).into_iter().filter(|it| !it.attisdropped);
                    TypeKind::Composite(fields.map(field).collect::<Result<_, PrintError>>()?)
                }
                // An array comes with its element, and the rest with an extension or a table.
                _ => continue,
            };
            types.push(UserType { oid: row.oid, name: self.name_in(row.typnamespace, &row.typname)?, kind });
        }
        Ok(types)
    }
}
