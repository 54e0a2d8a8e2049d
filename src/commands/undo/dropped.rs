//! The tables that the selection dropped, which the script makes again as they were before that transaction.

use std::collections::BTreeSet;

use super::record::Seen;
use super::{Target, mapping::table_named};
use crate::base::{Lsn, Oid, Set, Xid};
use crate::catalog::{Class, Relation, Store, View};
use crate::format::sql::definition::Definition;
use crate::rows::PrintError;
use crate::run::{Error, Loss};
use crate::types::{Session, Type};

pub(super) struct Remade {
    pub relation: Relation,
    pub definition: Definition,
    /// The transaction that dropped it.
    pub xid: Xid,
    commit: Lsn,
}

/// Leaves out one whose name has been taken, a partition, and one whose rows are among the `losses`.
pub(super) fn remake(
    seen: &Seen,
    (followed, today): (&Store, &View<'_>),
    session: &Session,
    losses: &[Loss],
    notes: &mut BTreeSet<String>,
) -> Result<Vec<(Remade, Target)>, Error> {
    let mut all = Vec::<(Remade, Target)>::new();
    let lost = |loss: &Loss| if let Loss::VanishedRows { table, .. } = loss { Some(table.clone()) } else { None };
    // The names that no further table is made under.
    let mut settled: Set<_> = losses.iter().filter_map(lost).collect();
    for &(oid, commit, xid) in seen.dropped.iter().filter(|(oid, ..)| !seen.created.contains(oid)) {
        let view = View::new(followed, Xid::INVALID, commit);
        let Some(class) = view.get::<Class>(oid).filter(|it| it.relkind == b'r' && !it.relispartition) else {
            continue;
        };
        let name = view.qualified_name(class);
        let is_taken =
            view.schema_name(class.relnamespace).is_none_or(|it| table_named(it, &class.relname, today).is_some());
        if is_taken || today.get::<Class>(oid).is_some() || !settled.insert(name.clone()) {
            continue;
        }
        let describe = || {
            let mut relation = Relation::new(class, &view, session)?;
            let (definition, target) =
                (Definition::new(&relation, None, &view, session)?, Target::new(&relation, &view, session)?);
            // An enum that is still there may have other labels by now.
            for column in &mut relation.columns {
                column.data_type = Type::shared(column.type_oid(), today, session).unwrap_or(column.data_type.clone());
            }
            Ok::<_, PrintError>((Remade { relation, definition, xid, commit }, target))
        };
        let (remade, target) = describe().map_err(|error| Error::in_table(commit, &name, error))?;
        // The log's values for a generated column are not kept.
        if remade.definition.generated.len() == remade.relation.columns.iter().filter(|it| it.is_generated()).count() {
            all.push((remade, target));
        }
    }
    let oids: Set<Oid> = all.iter().map(|(remade, _)| remade.relation.oid()).collect();
    for (Remade { relation, definition, commit, .. }, _) in &mut all {
        let name_now = |oid| today.get::<Class>(oid).map(|class| today.qualified_name(class));
        let then = View::new(followed, Xid::INVALID, *commit);
        let is_there =
            |oid| oids.contains(&oid) || name_now(oid) == then.get::<Class>(oid).map(|it| then.qualified_name(it));
        let dangling = definition.foreign_keys.extract_if(.., |key| !is_there(key.referenced));
        definition.omissions.extend(dangling.map(|key| key.what));
        notes.insert(definition.shortcomings(relation));
    }
    Ok(all)
}
