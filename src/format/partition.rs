//! A partitioned table's key and a partition's bound, as SQL.
//!
//! PostgreSQL's counterparts: `pg_get_partkeydef`, and `pg_get_expr` of `relpartbound`.

use super::deparse::{Refusal, Writer};
use super::sql::syntax::{identifier, join, qualified_name, sql};
use crate::base::{Malformed, Oid};
use crate::catalog::rows::{Opclass, PartitionedTable};
use crate::catalog::{Attribute, Class, Collation, Node, Relation, Tree, View};
use crate::types::{Session, type_with_parts};

const LACKING: Malformed = Malformed("the catalog at hand does not have it");

/// `FOR VALUES ...` or `DEFAULT`.
pub(super) fn bound(class: &Class, view: &View<'_>, session: &Session) -> Result<Vec<u8>, Refusal> {
    let tree = Tree::parse(class.relpartbound.datum().ok_or(LACKING)?)?;
    let (spec, mut writer) = (tree.node()?, Writer::new(class.oid, view, session));
    let mut value = |node: &Node<'_>| match node.kind {
        "PARTITIONRANGEDATUM" => match node.scalar::<i8>("kind")? {
            0 => writer.literal(node.child("value")?),
            kind => Ok(sql!(if kind < 0 { "MINVALUE" } else { "MAXVALUE" })),
        },
        _ => writer.literal(node),
    };
    let mut list = |name| {
        Ok::<_, Refusal>(join(spec.children(name)?.into_iter().map(&mut value).collect::<Result<Vec<_>, _>>()?, ", "))
    };
    Ok(match spec.scalar::<char>("strategy")? {
        _ if spec.scalar("is_default")? => sql!("DEFAULT"),
        'l' => sql!("FOR VALUES IN (", list("listdatums")?, ")"),
        'r' => sql!("FOR VALUES FROM (", list("lowerdatums")?, ") TO (", list("upperdatums")?, ")"),
        _ => {
            let (modulus, remainder) = (spec.scalar::<u32>("modulus")?, spec.scalar::<u32>("remainder")?);
            format!("FOR VALUES WITH (modulus {modulus}, remainder {remainder})").into()
        }
    })
}

/// What follows PARTITION BY. It is refused if another database might send a row to another partition by it.
pub(super) fn key(relation: &Relation, view: &View<'_>, session: &Session) -> Result<Vec<u8>, Refusal> {
    let row = view.get::<PartitionedTable>(relation.oid()).ok_or(LACKING)?;
    let trees = match row.partexprs.datum().map(Tree::parse).transpose()? {
        Some(Tree::List(trees)) => trees,
        _ => Vec::new(),
    };
    let named =
        |namespace, name: &[u8]| view.schema_name(namespace).map(|it| qualified_name(it, name, session)).ok_or(LACKING);
    let (mut trees, mut keys) = (trees.iter(), Vec::new());
    for ((&number, &class), &collation) in row.partattrs.iter().zip(&row.partclass).zip(&row.partcollation) {
        let (mut key, own_collation) = match relation.column_numbered(number).filter(|it| !it.is_masked) {
            // An enum is hashed by its OID.
            Some(it)
                if row.partstrat == b'h'
                    && type_with_parts(it.type_oid(), view).iter().any(|(_, it)| it.kind == b'e') =>
            {
                return Err(Malformed("it hashes an enum").into());
            }
            Some(column) => (identifier(column.name(), session), column.attribute.attcollation),
            None if number == 0 && !relation.hides_columns => {
                let tree = trees.next().ok_or(LACKING)?.node()?;
                (sql!("(", Writer::new(relation.oid(), view, session).node(tree)?, ")"), Oid::INVALID)
            }
            None => return Err(Malformed("it may have a hidden column").into()),
        };
        if let Some(other) = view.get::<Collation>(collation).filter(|_| collation != own_collation) {
            key.extend(sql!(" COLLATE ", named(other.collnamespace, &other.collname)?));
        }
        if let Some(other) = view.get::<Opclass>(class).filter(|class| !class.opcdefault) {
            key.extend(sql!(" ", named(other.opcnamespace, &other.opcname)?));
        }
        keys.push(key);
    }
    let strategy = match row.partstrat {
        b'l' => "LIST",
        b'r' => "RANGE",
        _ => "HASH",
    };
    Ok(sql!(strategy, " (", join(keys, ", "), ")"))
}

/// Whether a column that is hidden in a partition may be in its parent's key.
pub(super) fn has_hidden_key(partition: &Relation, parent: &Class, view: &View<'_>) -> bool {
    let is_shown = |number: &i16| {
        let column = view.members::<Attribute>(parent.oid).into_iter().find(|it| it.attnum == *number);
        column.and_then(|it| partition.column_named(&it.attname)).is_some_and(|at| !partition.columns[at].is_masked)
    };
    partition.hides_columns
        && !view.get::<PartitionedTable>(parent.oid).is_some_and(|it| it.partattrs.iter().all(is_shown))
}
