//! Which tables are exported, by the names that they had at the moment.

use crate::base::{Map, Oid, Set};
use crate::catalog::{Class, View};
use crate::decode::is_logged;
use crate::format::file_stem;
use crate::run::{Error, Loss, Options};
use crate::types::Session;

pub(super) struct Chosen {
    pub oid: Oid,
    pub name: String,
    pub file_stem: String,
    /// The tables that hold its rows: itself, or its partitions.
    pub leaves: Vec<Oid>,
}

/// In the order of their names. A partition is left to its parent if that is chosen too.
pub(super) fn choose(
    view: &View<'_>,
    session: &Session,
    options: &Options,
    losses: &mut Vec<Loss>,
) -> Result<Vec<Chosen>, Error> {
    let is_table = |class: &&Class| b"rpm".contains(&class.relkind) && class.relpersistence != b't';
    let mut chosen: Set<Oid> = Set::default();
    if options.tables.is_empty() {
        chosen.extend(view.all::<Class>().filter(is_table).map(|it| it.oid).filter(|&oid| oid >= Oid::FIRST_NORMAL));
    }
    for pattern in &options.tables {
        let is_named = |class: &&Class| class.oid >= Oid::FIRST_NORMAL && pattern.names(class, view, session);
        let named: Vec<_> = view.all::<Class>().filter(is_table).filter(is_named).map(|class| class.oid).collect();
        if named.is_empty() {
            return Err(Error::Usage(format!(
                "--table {pattern} matches no table at that moment\n\
                 remedy: give the name that it had then; put a name with capitals in double quotes, as in '\"Orders\"'"
            )));
        }
        chosen.extend(named);
    }
    let mut excluded: Set<Oid> = Set::default();
    for pattern in &options.excluded_tables {
        let named: Vec<_> =
            view.all::<Class>().filter(is_table).filter(|it| pattern.names(it, view, session)).collect();
        if named.is_empty() {
            return Err(Error::Usage(format!(
                "--exclude-table {pattern} matches no table at that moment; check the name"
            )));
        }
        excluded.extend(named.iter().map(|class| class.oid));
    }
    let mut leaves: Map<Oid, Vec<Oid>> = Map::default();
    let mut classes: Vec<_> =
        view.all::<Class>().filter(|it| is_table(it) || it.relispartition && it.relkind == b'f').collect();
    classes.sort_by_key(|class| class.oid);
    for class in classes {
        let lineage = [class].into_iter().chain(view.ancestors(class));
        let is_excluded = lineage.clone().any(|it| excluded.contains(&it.oid));
        let Some(root) = lineage.rev().find(|it| chosen.contains(&it.oid) && !is_excluded) else { continue };
        let (table, of_root) = (view.qualified_name(class), leaves.entry(root.oid).or_default());
        let mut lose = |cause: &str| losses.push(Loss::TableRows { table: table.clone(), cause: cause.into() });
        match class.relkind {
            b'p' => {}
            b'f' => lose("it is a foreign table"),
            _ if class.has_other_access_method() => lose("its access method is not heap"),
            _ if !is_logged(class) => lose("it is unlogged, so neither a backup nor the WAL has them"),
            _ => of_root.push(class.oid),
        }
    }
    let describe = |(oid, leaves): (Oid, Vec<Oid>)| {
        // An empty file would pass for an empty table.
        let class = view.get::<Class>(oid).filter(|class| class.relkind == b'p' || !leaves.is_empty())?;
        let file_stem = file_stem([view.schema_name(class.relnamespace)?, &class.relname], session);
        Some(Chosen { oid, name: view.qualified_name(class), file_stem, leaves })
    };
    let mut chosen: Vec<_> = leaves.into_iter().filter_map(describe).collect();
    chosen.sort_by(|a, b| a.file_stem.cmp(&b.file_stem));
    Ok(chosen)
}
