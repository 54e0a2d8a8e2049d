//! What an open transaction has done to anything but tables' columns and rows: indexes, constraints, types and the like.
//!
//! What comes and goes with something else is left out, such as a table's row type, or the index of a primary key.

use super::rows::{Class, Constraint, Kind, Row, Type};
use super::{Name, Store, View};
use crate::base::{Lsn, Oid, Set, Xid};

#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct ObjectChange {
    /// Such as `index`.
    pub kind: &'static str,
    /// `None` for what is in no schema.
    pub schema: Option<Name>,
    /// For what is named only within a table.
    pub table: Option<Name>,
    /// Its last.
    pub name: Name,
    /// `created`, `altered`, `renamed` or `dropped`.
    pub verb: &'static str,
}

/// An object, and the table that it belongs to.
struct Named<'a> {
    kind: &'static str,
    namespace: Oid,
    name: &'a Name,
    table: Option<&'a Class>,
    /// Whether the row only describes a part of it.
    is_part: bool,
}

impl Store {
    /// In the order of their first change. `is_wanted` is told the table that each belongs to, if any.
    pub fn object_changes(
        &self,
        xid: Xid,
        is_wanted: impl for<'a> Fn(Option<&'a Class>, &View<'a>) -> bool,
    ) -> Vec<ObjectChange> {
        let (before, after) = (View::new(self, Xid::INVALID, Lsn::MAX), View::new(self, xid, Lsn::MAX));
        let mut changes = Vec::new();
        for (old, new) in self.changed_rows(xid).filter(|(old, new)| is_redefined(*old, *new)) {
            let view = if new.is_some() { &after } else { &before };
            let Some(object) = new.or(old).and_then(|row| named(row, view, [&before, &after])) else { continue };
            let earlier = old.and_then(|row| named(row, &before, [&before, &after]));
            let verb = match (earlier, new) {
                _ if object.is_part => "altered",
                (None, _) => "created",
                (_, None) => "dropped",
                (Some(it), _) if (it.namespace, it.name) != (object.namespace, object.name) => "renamed",
                _ => "altered",
            };
            let schema = view.schema_name(object.namespace);
            let is_temporary = |name: &Name| name.starts_with(b"pg_temp_") || name.starts_with(b"pg_toast");
            if !is_temporary(schema.unwrap_or(object.name)) && is_wanted(object.table, view) {
                let table = object.table.filter(|_| object.kind != "index").map(|table| table.relname.clone());
                let (kind, schema, name) = (object.kind, schema.cloned(), object.name.clone());
                changes.push(ObjectChange { kind, schema, table, name, verb });
            }
        }
        let mut seen = Set::default();
        changes.retain(|change| seen.insert(change.clone()));
        changes
    }
}

/// TRUNCATE and VACUUM FULL give a new file to all of a table's indexes.
fn is_redefined(old: Option<&Row>, new: Option<&Row>) -> bool {
    match (old, new) {
        (Some(Row::Class(old)), Some(Row::Class(new))) => {
            **old != Class { relfilenode: old.relfilenode, ..*new.clone() }
        }
        _ => old != new,
    }
}

fn named<'a>(row: &'a Row, view: &View<'a>, [before, after]: [&View<'a>; 2]) -> Option<Named<'a>> {
    let plain = |kind, namespace, name| Some(Named { kind, namespace, name, table: None, is_part: false });
    let part = |whole: Option<Named<'a>>| whole.map(|whole| Named { is_part: true, ..whole });
    let of_table = |kind, name, table: &'a Class| {
        let stays = after.get::<Class>(table.oid).is_some() && table.relrewrite == Oid::INVALID;
        stays.then_some(Named { kind, namespace: table.relnamespace, name, table: Some(table), is_part: false })
    };
    let type_named = |oid| {
        let row = before.get::<Type>(oid).and(after.get::<Type>(oid))?;
        plain("type", row.typnamespace, &row.typname)
    };
    let class_named = |class: &'a Class| {
        let kind = match class.relkind {
            b'S' => "sequence",
            b'v' => "view",
            b'c' => "type",
            b'f' => "foreign table",
            b'r' | b'p' if class.relpersistence == b'u' && class.relrewrite == Oid::INVALID => "unlogged table",
            b'i' | b'I' => {
                let table = view.owner_of_index(class.oid)?;
                let is_its = |it: &&Constraint| it.conindid == class.oid && it.contype != b'f';
                let has_constraint = view.members::<Constraint>(table.oid).iter().any(is_its);
                return of_table("index", &class.relname, table).filter(|_| !has_constraint);
            }
            _ => return None,
        };
        plain(kind, class.relnamespace, &class.relname)
    };
    let lasting = |oid| before.get::<Class>(oid).and(after.get::<Class>(oid));
    match row {
        Row::Class(class) => class_named(class),
        Row::Attribute(it) => {
            part(lasting(it.attrelid).filter(|it| !b"iI".contains(&it.relkind)).and_then(class_named))
        }
        Row::Index(index) => part(lasting(index.indexrelid).and_then(class_named)),
        Row::Sequence(sequence) => part(lasting(sequence.seqrelid).and_then(class_named)),
        Row::Constraint(it) if it.contypid != Oid::INVALID => part(type_named(it.contypid)),
        Row::Constraint(it) => of_table("constraint", &it.conname, lasting(it.conrelid)?),
        Row::Trigger(it) if !it.tgisinternal => of_table("trigger", &it.tgname, view.get(it.tgrelid)?),
        Row::Type(it) if it.typrelid == Oid::INVALID && it.typelem == Oid::INVALID && it.typtype != b'm' => {
            plain("type", it.typnamespace, &it.typname)
        }
        Row::Enum(label) => part(type_named(label.enumtypid)),
        Row::Namespace(schema) => plain("schema", Oid::INVALID, &schema.nspname),
        Row::Publication(it) => plain("publication", Oid::INVALID, &it.pubname),
        _ => {
            let kind = match row.kind() {
                Kind::Proc => "function",
                Kind::Operator => "operator",
                Kind::Collation => "collation",
                _ => return None,
            };
            row.name().and_then(|(name, namespace)| plain(kind, namespace, name))
        }
    }
}
