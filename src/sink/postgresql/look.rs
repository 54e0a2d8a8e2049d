//! A table as the target has it. The user may have made it, so walrow looks before it alters or writes.

use super::target::{Applied, Target};
use crate::format::sql::definition::{OutlineColumn, QualifiedName};
use crate::format::sql::syntax::sql;

const COLUMNS: &str = "
    SELECT 'column', attname::text, concat(attnotnull::int, atthasdef::int, (attgenerated <> '')::int, (attinhcount > 0)::int,
           (attidentity <> '')::int, (attidentity = 'a')::int), quote_ident(attname),
           coalesce(pg_get_serial_sequence(coalesce(pg_partition_root(attrelid), attrelid)::regclass::text, attname),
                    (SELECT substring(pg_get_expr(adbin, adrelid) FROM '^nextval[(]''([^'']*)''::regclass[)]$')
                     FROM pg_attrdef WHERE (adrelid, adnum) = (attrelid, attnum)))::regclass::oid::text
    FROM pg_attribute, this WHERE attrelid = rel AND attnum > 0 AND NOT attisdropped";
const THE_REST: &str = "
    UNION ALL SELECT 'table', oid::text, concat((relkind = 'p')::int, (
        EXISTS (SELECT FROM pg_trigger WHERE tgrelid = rel AND tgenabled = 'O' AND (NOT tgisinternal OR tgconstrrelid <> 0))
        OR EXISTS (SELECT FROM pg_rewrite WHERE ev_class = rel AND ev_enabled = 'O'))::int, (
        EXISTS (SELECT FROM pg_trigger WHERE tgrelid = rel AND tgenabled IN ('A', 'R'))
        OR EXISTS (SELECT FROM pg_rewrite WHERE ev_class = rel AND ev_enabled IN ('A', 'R')))::int), NULL, NULL
    FROM pg_class, this WHERE oid = rel
    UNION ALL SELECT 'key', NULL, (coninhcount > 0)::int::text, quote_ident(conname), NULL
    FROM pg_constraint, this WHERE conrelid = rel AND contype = 'p'
    UNION ALL SELECT 'parent', inhparent::text, NULL, inhparent::regclass::text, NULL FROM pg_inherits, this WHERE inhrelid = rel";

#[derive(Default)]
pub(super) struct Found {
    pub oid: Vec<u8>,
    pub is_partitioned: bool,
    /// Triggers, foreign keys or rules that a replica's session does without, and those that it does not.
    pub has_triggers: bool,
    pub has_replica_triggers: bool,
    pub columns: Vec<FoundColumn>,
    /// Its identifier, and whether it is a part of the parent's.
    pub primary_key: Option<(Vec<u8>, bool)>,
    /// Each one's OID, and its name as SQL.
    pub parents: Vec<(Vec<u8>, Vec<u8>)>,
}

pub(super) struct FoundColumn {
    pub name: Vec<u8>,
    pub identifier: Vec<u8>,
    pub is_not_null: bool,
    pub has_default: bool,
    pub is_generated: bool,
    pub is_inherited: bool,
    pub is_identity: bool,
    pub is_always_identity: bool,
    /// The OID of the one that numbers it.
    pub sequence: Option<Vec<u8>>,
}

impl Found {
    pub fn column(&self, column: &OutlineColumn) -> Option<&FoundColumn> {
        self.columns.iter().find(|found| found.name == *column.attribute.attname)
    }
}

impl Target {
    /// `None` if there is no such table.
    pub fn look(&mut self, name: &QualifiedName) -> Applied<Option<Found>> {
        let this = sql!("WITH this AS (SELECT pg_catalog.to_regclass(", name.constant, ")::oid AS rel)");
        let mut found = Found::default();
        for row in self.connection.script(&sql!(this, COLUMNS, THE_REST))? {
            let Ok([Some(kind), name, flags, identifier, sequence]) = <[_; 5]>::try_from(row) else { continue };
            let [name, flags, identifier] = [name, flags, identifier].map(Option::unwrap_or_default);
            let flag = |at: usize| flags.get(at) == Some(&b'1');
            match &kind[..] {
                b"column" => {
                    let [is_not_null, has_default, is_generated, is_inherited, is_identity, is_always_identity] =
                        std::array::from_fn(flag);
                    found.columns.push(FoundColumn {
                        name,
                        identifier,
                        is_not_null,
                        has_default,
                        is_generated,
                        is_inherited,
                        is_identity,
                        is_always_identity,
                        sequence,
                    });
                }
                b"table" => {
                    (found.oid, [found.is_partitioned, found.has_triggers, found.has_replica_triggers]) =
                        (name, std::array::from_fn(flag))
                }
                b"key" => found.primary_key = Some((identifier, flag(0))),
                _ => found.parents.push((name, identifier)),
            }
        }
        Ok((!found.oid.is_empty()).then_some(found))
    }
}
