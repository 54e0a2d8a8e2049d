//! The sequences behind a table's identities and defaults. Each goes on after the furthest value in its column.

use super::{Maker, unless_found};
use crate::base::Malformed;
use crate::catalog::rows::Sequence;
use crate::catalog::{Class, Column};
use crate::format::deparse::{Writer, default_of};
use crate::format::sql::syntax::{dollar_quoted, identifier, qualified_name, quoted, sql};
use crate::rows::PrintError;
use crate::types::{Lookup, ObjectKind};

pub(super) fn options(
    &Sequence { seqstart, seqincrement, seqmin, seqmax, seqcache, seqcycle, .. }: &Sequence,
) -> String {
    let cycle = if seqcycle { " CYCLE" } else { "" };
    format!("START {seqstart} INCREMENT {seqincrement} MINVALUE {seqmin} MAXVALUE {seqmax} CACHE {seqcache}{cycle}")
}

pub(super) fn identity_clause(column: &Column, row: Option<&Sequence>) -> Vec<u8> {
    let when = if column.attribute.attidentity == b'a' { "ALWAYS" } else { "BY DEFAULT" };
    sql!(" GENERATED ", when, " AS IDENTITY", row.map(|row| format!(" ({})", options(row))).unwrap_or_default())
}

impl<'a> Maker<'a> {
    /// `sequence` and `position` are expressions.
    fn advance(&mut self, column: &Column, sequence: &[u8], position: &[u8], row: Option<&Sequence>) {
        let (least, most, step) = row.map_or((1, i64::MAX, 1), |row| (row.seqmin, row.seqmax, row.seqincrement));
        let (furthest, is_past) = if step > 0 { ("max", " >= ") } else { ("min", " <= ") };
        let (name, table) = (identifier(column.name(), self.session), &self.made.name);
        let values = sql!("SELECT ", name, "::bigint AS value FROM ", table, " WHERE ", name);
        let rows = sql!(" FROM (", values, format!(" BETWEEN {least} AND {most}) AS used"));
        let value = format!("pg_catalog.{furthest}(value)");
        let set =
            sql!("PERFORM pg_catalog.setval(", sequence, ", ", value, ")", rows, " HAVING ", value, is_past, position);
        self.made.after.extend(sql!("DO ", dollar_quoted(&sql!(" BEGIN ", set, "; END ")), ";\n"));
    }

    /// Only `pg_depend` links a column to its sequence, so that is found by the name that the server gave it.
    pub(super) fn own_sequence_oid(&self, column: &Column) -> Option<crate::base::Oid> {
        let named = self.view.objects_named(ObjectKind::Class, &sql!(self.relation.name(), "_", column.name(), "_seq"));
        let mut named =
            named.into_iter().filter(|it| it.namespace == self.relation.class.relnamespace).map(|it| it.oid);
        named.find(|&oid| self.view.get::<Class>(oid).is_some_and(|class| class.relkind == b'S'))
    }

    pub(super) fn own_sequence(&self, column: &Column) -> Option<&'a Sequence> {
        self.view.get(self.own_sequence_oid(column)?)
    }

    pub(super) fn identity(&mut self, column: &Column) -> Result<Vec<u8>, PrintError> {
        let row = self.own_sequence(column);
        if row.is_none() {
            self.made.omissions.push(format!("any options of the identity {}", column.attribute.attname));
        }
        let [schema, table] = self.copy.map_or([self.relation.schema(), self.relation.name()], |[a, b]| [a, b]);
        let table = quoted(&self.session.quoted_name(&[schema, table]));
        let sequence = sql!("pg_catalog.pg_get_serial_sequence(", table, ", ", quoted(column.name()), ")");
        self.advance(column, &sequence, row.map_or(1, |row| row.seqstart).to_string().as_bytes(), row);
        Ok(identity_clause(column, row))
    }

    /// A DEFAULT clause. If `writer` has met a sequence, that is made first, and the default is set in `later`.
    pub(super) fn default(
        &mut self,
        column: &Column,
        expression: Vec<u8>,
        mut writer: Writer<'_>,
        later: &mut Vec<u8>,
    ) -> Result<Vec<u8>, PrintError> {
        let is_sequence = |class: &&Class| class.relkind == b'S';
        let sequences = writer.relations.iter().filter_map(|(oid, _)| self.view.get::<Class>(*oid).filter(is_sequence));
        let sequences: Vec<_> = sequences.collect();
        if sequences.is_empty() {
            return Ok(sql!(" DEFAULT ", expression));
        }
        let (name, is_integer) = (identifier(column.name(), self.session), [20, 21, 23].contains(&column.type_oid().0));
        let is_serial = is_integer && expression.starts_with(b"nextval(") && sequences.len() == 1;
        writer.relations.clear();
        for class in sequences {
            let own = self.view.schema_name(class.relnamespace).ok_or(Malformed("the catalog lacks a schema"))?;
            // A copy's own sequence could go on only from a value that its column shows.
            let copy = self
                .copy
                .filter(|_| is_serial)
                .map(|[schema, table]| [schema.clone(), sql!(table, "_", column.name(), "_seq")]);
            let [schema, sequence] = copy.unwrap_or_else(|| [own.to_vec(), class.relname.to_vec()]);
            let (written, regclass) =
                (qualified_name(&schema, &sequence, self.session), self.session.quoted_name(&[&schema, &sequence]));
            let row = self.view.get::<Sequence>(class.oid);
            let mut create = sql!("CREATE SEQUENCE ", written);
            match row {
                Some(row) => create.extend(sql!(" AS ", self.type_name(row.seqtypid, -1)?, " ", options(row))),
                None => self.made.omissions.push(format!("any options of sequence {}", class.relname)),
            }
            if schema == self.copy.map_or(self.relation.schema(), |[schema, _]| schema) {
                create.extend(sql!(" OWNED BY ", self.made.name, ".", name));
            }
            self.schema(&schema);
            later.extend(unless_found("class", &regclass, &create));
            match is_serial {
                true => self.advance(column, &quoted(&regclass), &sql!("(SELECT last_value FROM ", written, ")"), row),
                false => {
                    self.made.omissions.push(format!("the position of sequence {}, if that is gone", class.relname))
                }
            }
            writer.relations.push((class.oid, Some(regclass)));
        }
        let expression = writer.stored(default_of(column, self.view)).unwrap_or(expression);
        later.extend(self.alter(&sql!("ALTER ", name, " SET DEFAULT ", expression)));
        Ok(Vec::new())
    }
}
