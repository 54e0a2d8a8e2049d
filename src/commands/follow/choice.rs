//! What the options choose of the database's tables and columns, when they are first given and when they change.

use std::collections::BTreeSet;

use super::shape::{self, Shape};
use crate::base::{Oid, lock};
use crate::catalog::Seed;
use crate::live::seed_of;
use crate::run::filter::TableFilter;
use crate::run::ledger::{Stage, TableCopy};
use crate::run::{Error, Notice, Options, inputs};
use crate::snapshot::Census;
use crate::state::SlotState;

/// The server's, or with none, that of the state.
fn latest_seed(options: &Options, slot_state: &SlotState) -> Result<Seed, Error> {
    match &options.server {
        Some(server) => Ok(Seed::from_server(&server.with_database(options.database.as_deref()), "")?),
        None => seed_of(slot_state),
    }
}

/// Notes in the ledger which columns are hidden, and if they `are_new`, which tables are excluded.
pub(super) fn note_exclusions(options: &Options, slot_state: &SlotState, are_new: bool) -> Result<(), Error> {
    let ledger = options.ledger.clone().unwrap_or_default();
    if are_new {
        lock(&ledger).excluded.clear();
    }
    if !options.hides_columns() && options.excluded_tables.is_empty() {
        return Ok(());
    }
    let [first, latest] =
        [seed_of(slot_state), latest_seed(options, slot_state)].map(|seed| Census::new(seed?, options, None));
    let (first, latest) = (first?, latest?);
    for pattern in options.excluded_tables.iter().filter(|_| are_new) {
        let named = latest.named(pattern);
        if named.is_empty() {
            options.notify(&Notice::Warning(format!("--exclude-table {pattern} matches no table yet")));
        }
        lock(&ledger).excluded.extend(named);
    }
    let (hiding, session) = (&latest.describer.hiding, &latest.describer.session);
    [&first, &latest].into_iter().for_each(|census| census.look(|view| hiding.learn(view, session)));
    let warnings = latest.look(|view| hiding.check(view, session))?;
    warnings.into_iter().for_each(|warning| options.notify(&Notice::Warning(warning)));
    Ok(())
}

/// Takes a state from the options that were `old` to these. With `snapshot`, the tables that this adds are to be copied.
pub(super) fn change(
    options: &Options,
    [old, new]: [&Shape; 2],
    slot_state: &mut SlotState,
    snapshot: bool,
) -> Result<(), Error> {
    let ledger = options.ledger.clone().unwrap_or_default();
    let seed = snapshot.then(|| latest_seed(options, slot_state)).transpose()?;
    let mut known = BTreeSet::new();
    if let Some(seed) = seed.as_ref().filter(|_| !shape::ROWS.iter().any(|name| old.differs_in(new, name))) {
        let (tables, excluded_tables) = (old.patterns(shape::TABLES), old.patterns(shape::EXCLUDED_TABLES));
        let earlier = Options { tables, excluded_tables, ..options.clone() };
        known.extend(Census::new(seed.clone(), &earlier, Some(&slot_state.selected))?.followed());
    }
    if old.differs_in(new, shape::TABLES) {
        // A table that has been renamed stays among them while all the patterns that there were are still given.
        if !old
            .patterns(shape::TABLES)
            .iter()
            .all(|pattern| options.tables.iter().any(|it| it.to_string().trim() == pattern.to_string()))
        {
            slot_state.selected.clear();
        }
        if let Some(seed) = &seed {
            let session = inputs::session(seed, options)?;
            slot_state.selected.extend(TableFilter::new(&options.tables, seed, &session).now);
        }
    }
    note_exclusions(options, slot_state, old.differs_in(new, shape::EXCLUDED_TABLES))?;
    slot_state.format_memory.clear();
    if let Some(seed) = seed {
        if options.two_phase {
            return Err(Error::Usage(super::requests::NOT_IN_TWO_PHASES.into()));
        }
        let census = Census::new(seed, options, Some(&slot_state.selected))?;
        let added: Vec<Oid> = census.followed().into_iter().filter(|table| !known.contains(table)).collect();
        lock(&ledger).copies.extend(added.into_iter().map(|table| (table, TableCopy::new(Stage::Stale))));
    }
    Ok(())
}
