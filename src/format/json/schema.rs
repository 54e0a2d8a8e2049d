//! The schema events of `json`: a table's definition before and after.

use super::{Names, boolean, key, name_list, open};
use crate::base::Oid;
use crate::catalog::{Column, Relation, Var, View};
use crate::format::deparse::{Writer, default_of};
use crate::format::{Label, integer, partition, put};
use crate::rows::{PrintError, SchemaChange, SchemaChangeKind, Table};
use crate::types::{Context, Session, type_name, type_with_parts};

pub(super) struct Definition {
    /// `"oid":...,"columns":[...],"key":[...]` and so on.
    members: Vec<u8>,
    labels: Vec<Labels>,
}

/// Those of the enum that a column has, alone or in an array or a domain.
struct Labels {
    column: i16,
    /// The column's name and the labels are JSON strings.
    name: Vec<u8>,
    labels: Vec<(Oid, Vec<u8>)>,
}

fn list<T>(items: impl IntoIterator<Item = T>, out: &mut Vec<u8>, mut each: impl FnMut(T, &mut Vec<u8>)) {
    out.push(b'[');
    for (nth, item) in items.into_iter().enumerate() {
        out.extend((nth > 0).then_some(b','));
        each(item, out);
    }
    out.push(b']');
}

/// SQL, or `null` for what cannot be written as such.
fn expression(label: &str, sql: Option<Vec<u8>>, session: &Session, out: &mut Vec<u8>) {
    out.extend_from_slice(label.as_bytes());
    match sql {
        Some(sql) => session.json_string(&sql, out),
        None => out.extend_from_slice(b"null"),
    }
}

impl Definition {
    pub fn new(relation: &Relation, names: &[Label], view: &View<'_>, session: &Session) -> Result<Self, PrintError> {
        let mut this = Self { members: br#""oid":"#.to_vec(), labels: Vec::new() };
        integer(relation.oid().0, &mut this.members);
        this.members.extend_from_slice(br#","columns":["#);
        for (index, (column, label)) in relation.columns.iter().zip(names).enumerate() {
            this.members.extend((index > 0).then_some(b','));
            this.column(column, &label[1..label.len() - 1], view, session)?;
        }
        let out = &mut this.members;
        out.extend_from_slice(br#"],"key":"#);
        name_list(names, relation.key().iter().copied(), out);
        let identity = match relation.class.relreplident {
            b'f' => "full",
            b'i' => "index",
            b'n' => "nothing",
            _ => "default",
        };
        put([br#","replica_identity":""#, identity.as_bytes(), b"\""], out);
        if let Some(parent) = relation.class.relispartition.then(|| view.direct_parents(relation.oid()).pop()).flatten()
        {
            let schema = view.schema_name(parent.relnamespace).map_or(&[][..], |name| name);
            put(
                [
                    br#","parent":{"schema":"#,
                    &key(schema, session),
                    br#","table":"#,
                    &key(&parent.relname, session),
                    b"}",
                ],
                out,
            );
            // A bound could give away what a hidden column holds.
            let bound = partition::bound(&relation.class, view, session).ok();
            expression(
                r#","bounds":"#,
                bound.filter(|_| !partition::has_hidden_key(relation, parent, view)),
                session,
                out,
            );
        }
        Ok(this)
    }

    fn column(&mut self, column: &Column, name: &[u8], view: &View<'_>, session: &Session) -> Result<(), PrintError> {
        let (out, attribute, context) = (&mut self.members, &column.attribute, Context { session, lookup: view });
        let mut type_text = Vec::new();
        type_name(column.type_oid(), Some(column.type_modifier()), &context, &mut type_text)?;
        put([br#"{"name":"#, name], out);
        expression(r#","type":"#, Some(type_text), session, out);
        boolean(r#","not_null":"#, attribute.attnotnull, out);
        out.extend_from_slice(if column.is_generated() { br#","generated":true,"number":"# } else { br#","number":"# });
        integer(attribute.attnum, out);
        if attribute.atthasdef {
            let sql = Writer::new(attribute.attrelid, view, session).stored(default_of(column, view)).ok();
            expression(r#","default":"#, sql, session, out);
        }
        if let Var::Datum(datum) = &column.missing {
            out.extend_from_slice(br#","missing_value":"#);
            column.data_type.json(datum, &context, out)?;
        }
        let parts = Some(column.type_oid()).filter(|&oid| oid >= Oid::FIRST_NORMAL);
        let parts = parts.into_iter().flat_map(|oid| type_with_parts(oid, view));
        if let Some((oid, _)) = parts.take_while(|(_, it)| b"bde".contains(&it.kind)).find(|(_, it)| it.kind == b'e') {
            let labels: Vec<_> =
                view.sorted_labels(oid).iter().map(|it| (it.oid, key(&it.enumlabel, session))).collect();
            out.extend_from_slice(br#","labels":"#);
            list(&labels, out, |(_, label), out| out.extend_from_slice(label));
            self.labels.push(Labels { column: attribute.attnum, name: name.to_vec(), labels });
        }
        out.push(b'}');
        Ok(())
    }

    /// Each label that has another name than `before`: the column, and the two names.
    fn renamed_labels<'a>(&'a self, before: &'a Self) -> impl Iterator<Item = [&'a [u8]; 3]> {
        let pairs =
            self.labels.iter().filter_map(|now| Some((before.labels.iter().find(|it| it.column == now.column)?, now)));
        pairs.flat_map(|(then, now)| {
            now.labels.iter().filter_map(move |(oid, to)| {
                let (_, from) = then.labels.iter().find(|(known, from)| known == oid && from != to)?;
                Some([&now.name[..], from, to])
            })
        })
    }
}

pub(super) fn write_change(change: &SchemaChange, out: &mut Vec<u8>) {
    let [before, after] = [&change.before, &change.after].map(|table| table.as_deref().map(Table::prepared::<Names>));
    let operation = match change.kind {
        SchemaChangeKind::Created => "create_table",
        SchemaChangeKind::Altered => "alter_table",
        SchemaChangeKind::Renamed => "rename_table",
        SchemaChangeKind::Dropped => "drop_table",
    };
    open(operation, out);
    out.extend(after.or(before).iter().flat_map(|names| &*names.table));
    for (label, names) in [(r#","before":"#, before), (r#","after":"#, after)] {
        out.extend_from_slice(label.as_bytes());
        match names {
            Some(names) => put([b"{", &names.table[1..], b",", &names.definition.members, b"}"], out),
            None => out.extend_from_slice(b"null"),
        }
    }
    let pair = after.zip(before).filter(|_| change.kind == SchemaChangeKind::Altered);
    let mut renamed =
        pair.iter().flat_map(|(after, before)| after.definition.renamed_labels(&before.definition)).peekable();
    if renamed.peek().is_some() {
        out.extend_from_slice(br#","renamed_labels":"#);
        list(renamed, out, |[column, from, to], out| {
            put([br#"{"column":"#, column, br#","from":"#, from, br#","to":"#, to, b"}"], out)
        });
    }
    boolean(r#","rewritten":"#, change.rewritten, out);
    if change.rewritten {
        boolean(r#","rows_follow":"#, change.rows_follow, out);
    }
}
