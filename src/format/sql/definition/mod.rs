//! The statements that make a table again, as pg_dump's would: some before its rows, and some after them.
//!
//! Invariant: what cannot be written is named in [`Definition::omissions`], never approximated.

mod constraints;
mod outline;
mod sequences;

use super::syntax::{dollar_quoted, identifier, join, qualified_name, quoted, sql};
use crate::base::{Malformed, Oid};
use crate::catalog::rows::{AccessMethod, Inherits, Trigger};
use crate::catalog::{Class, Column, Relation, View};
use crate::format::deparse::{Writer, default_of};
use crate::rows::PrintError;
use crate::types::{Context, Lookup, ObjectKind, Session, type_name, type_with_parts};

pub(crate) use outline::{Outline, OutlineColumn, QualifiedName, TypeKind, UserType};

const DEFAULT_COLLATION: Oid = Oid(100);

/// A schema and a table's name.
pub(crate) type TableName = [Vec<u8>; 2];

#[derive(Default)]
pub(crate) struct Definition {
    /// Quoted, with its schema.
    pub name: Vec<u8>,
    /// Statements, each with its `;` and line end.
    pub before: Vec<u8>,
    pub after: Vec<u8>,
    /// These need other tables, so the caller decides.
    pub foreign_keys: Vec<ForeignKey>,
    /// The numbers of the columns that the new table computes.
    pub generated: Vec<i16>,
    /// What is not made, each as in "trigger audit".
    pub omissions: Vec<String>,
}

pub(crate) struct ForeignKey {
    /// As in [`Definition::omissions`].
    pub what: String,
    pub referenced: Oid,
    pub statement: Vec<u8>,
}

struct Maker<'a> {
    relation: &'a Relation,
    view: &'a View<'a>,
    session: &'a Session,
    /// A copy stands beside the table, so its indexes and sequences need other names.
    copy: Option<&'a TableName>,
    made: Definition,
}

/// A statement that runs only if a `to_reg...` function finds nothing of that name.
fn unless_found(function: &str, name: &[u8], statements: &[u8]) -> Vec<u8> {
    let test = sql!(" BEGIN IF pg_catalog.to_reg", function, "(", quoted(name), ") IS NULL THEN\n  ");
    sql!("DO ", dollar_quoted(&sql!(test, statements, ";\nEND IF; END ")), ";\n")
}

impl Definition {
    pub fn new(
        relation: &Relation,
        copy: Option<&TableName>,
        view: &View<'_>,
        session: &Session,
    ) -> Result<Self, PrintError> {
        let [schema, table] = copy.map_or([relation.schema(), relation.name()], |[schema, table]| [schema, table]);
        let made = Self { name: qualified_name(schema, table, session), ..Self::default() };
        let mut maker = Maker { relation, view, session, copy, made };
        maker.schema(schema);
        maker.enums()?;
        maker.table()?;
        maker.indexes()?;
        maker.constraints()?;
        maker.the_rest();
        Ok(maker.made)
    }

    /// A sentence on what a table that is made from this lacks.
    pub fn shortcomings(&self, table: &impl std::fmt::Display) -> String {
        let named: String = self.omissions.iter().map(|what| format!("{what}; ")).collect();
        format!(
            "{table} is made without: {named}grants, owner, policies, comments and storage options; views, triggers and \
             foreign keys elsewhere that used it"
        )
    }
}

impl Maker<'_> {
    fn schema(&mut self, schema: &[u8]) {
        let create = sql!("CREATE SCHEMA ", identifier(schema, self.session));
        let statement = unless_found("namespace", &self.session.quoted_name(&[schema]), &create);
        if schema != b"public" && memchr::memmem::find(&self.made.before, &statement).is_none() {
            self.made.before.extend(statement);
        }
    }

    fn type_name(&self, oid: Oid, modifier: i32) -> Result<Vec<u8>, PrintError> {
        let mut name = Vec::new();
        type_name(oid, Some(modifier), &Context { session: self.session, lookup: self.view }, &mut name)?;
        Ok(name)
    }

    fn qualified(&self, namespace: Oid, name: &[u8]) -> Result<Vec<u8>, Malformed> {
        let schema = self.view.schema_name(namespace).ok_or(Malformed("the catalog lacks a schema"))?;
        Ok(qualified_name(schema, name, self.session))
    }

    fn collate(&self, collation: Oid) -> Result<Vec<u8>, Malformed> {
        let known =
            self.view.object(ObjectKind::Collation, collation).ok_or(Malformed("the catalog lacks a collation"))?;
        Ok(sql!(" COLLATE ", self.qualified(known.namespace, &known.name)?))
    }

    /// Other types have to be there already.
    fn enums(&mut self) -> Result<(), PrintError> {
        let parts = self.relation.columns.iter().flat_map(|column| type_with_parts(column.type_oid(), self.view));
        let enums: std::collections::BTreeSet<_> =
            parts.filter(|(_, it)| it.kind == b'e').map(|(oid, _)| oid).collect();
        for oid in enums {
            let labels = self.view.sorted_labels(oid);
            let namespace = self.view.object(ObjectKind::Type, oid).map(|it| it.namespace).unwrap_or_default();
            self.view.schema_name(namespace).into_iter().for_each(|schema| self.schema(schema));
            let (name, labels) = (self.type_name(oid, -1)?, join(labels.iter().map(|it| quoted(&it.enumlabel)), ", "));
            self.made.before.extend(unless_found(
                "type",
                &name,
                &sql!("CREATE TYPE ", name, " AS ENUM (", labels, ")"),
            ));
        }
        Ok(())
    }

    fn table(&mut self) -> Result<(), PrintError> {
        let (mut lines, mut later) = (Vec::new(), Vec::new());
        for column in &self.relation.columns {
            let (attribute, name) = (&column.attribute, identifier(column.name(), self.session));
            let mut line = sql!("\n    ", name, " ", self.type_name(attribute.atttypid, attribute.atttypmod)?);
            if ![Oid::INVALID, DEFAULT_COLLATION].contains(&attribute.attcollation) {
                line.extend(self.collate(attribute.attcollation)?);
            }
            let Some(source) = self.value_source(column, &mut later)? else { continue };
            lines.push(sql!(line, source, if attribute.attnotnull { " NOT NULL" } else { "" }));
        }
        self.made.before.extend(sql!("CREATE TABLE ", self.made.name, " (", join(lines, ","), "\n);\n", later));
        Ok(())
    }

    /// A column's DEFAULT or GENERATED, or `None` if the column has to be left out. What needs the table goes to `later`.
    fn value_source(&mut self, column: &Column, later: &mut Vec<u8>) -> Result<Option<Vec<u8>>, PrintError> {
        let attribute = &column.attribute;
        if attribute.attidentity != 0 {
            return self.identity(column).map(Some);
        } else if !attribute.atthasdef {
            return Ok(Some(Vec::new()));
        }
        let mut writer = Writer::new(self.relation.oid(), self.view, self.session);
        Ok(match writer.stored(default_of(column, self.view)) {
            Ok(expression) if column.is_generated() => {
                self.made.generated.push(attribute.attnum);
                Some(sql!(
                    " GENERATED ALWAYS AS (",
                    expression,
                    if column.is_virtual() { ") VIRTUAL" } else { ") STORED" }
                ))
            }
            Ok(expression) => Some(self.default(column, expression, writer, later)?),
            Err(why) => {
                self.made.omissions.push(format!("the expression of column {}, since {why}", attribute.attname));
                (!column.is_virtual()).then(Vec::new)
            }
        })
    }

    fn alter(&self, action: &[u8]) -> Vec<u8> {
        sql!("ALTER TABLE ", self.made.name, " ", action, ";\n")
    }

    fn the_rest(&mut self) {
        let (class, omissions) = (&self.relation.class, &mut self.made.omissions);
        let triggers = self.view.members::<Trigger>(class.oid).into_iter().filter(|it| !it.tgisinternal);
        omissions.extend(triggers.map(|trigger| format!("trigger {}", trigger.tgname)));
        if self.view.get::<AccessMethod>(Class::HEAP_TABLE_AM_OID).is_none() {
            omissions
                .push("checks, foreign keys and triggers, which a catalog that an earlier release saved lacks".into());
        }
        omissions.extend((class.relkind == b'p').then(|| "its partitions, whose rows it has itself".into()));
        omissions.extend((class.relkind == b'm').then(|| "the query of the materialized view".into()));
        omissions.extend(self.view.members::<Inherits>(class.oid).first().map(|_| "the link to its parent".into()));
        let settings = [
            (class.relreplident == b'f', "REPLICA IDENTITY FULL"),
            (class.relreplident == b'n' && class.relkind != b'm', "REPLICA IDENTITY NOTHING"),
            (class.relrowsecurity, "ENABLE ROW LEVEL SECURITY"),
        ];
        for (_, action) in settings.into_iter().filter(|(is_set, _)| *is_set) {
            self.made.after.extend(self.alter(action.as_bytes()));
        }
    }
}
