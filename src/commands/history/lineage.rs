//! Which changes are of the same row: the one that leaves an identity, and the next that finds it.
//!
//! A row is chosen if any of its versions is. One pass from the newest change marks those that lead to a chosen version,
//! and one from the oldest follows the rows on. Only the chosen rows take memory.

use std::io::Write;
use std::sync::Arc;

use super::print::{Version, label};
use super::record::{Change, Kind, Shape};
use crate::base::{Map, Oid};
use crate::commands::Spool;
use crate::run::{Error, Options};

/// Rows by their identity, which equal rows of a table with no key share.
struct Rows<T>(Map<u64, Vec<T>>);

impl<T> Rows<T> {
    fn put(&mut self, identity: u64, row: T) {
        self.0.entry(identity).or_default().push(row);
    }

    fn take(&mut self, identity: u64) -> Option<T> {
        let rows = self.0.get_mut(&identity)?;
        let row = rows.pop();
        if rows.is_empty() {
            self.0.remove(&identity);
        }
        row
    }
}

/// What a change finds. Where an update's old row is lost, its key has most likely stayed.
fn found(change: &Change<'_>) -> Option<u64> {
    change.old.or(change.new.filter(|_| change.kind == Kind::Update)).map(|side| side.identity)
}

/// Gives the changes newest first, with each move to another partition as one update.
pub(super) fn mark_ancestors(mut all: Spool, shapes: &[Arc<Shape>], options: &Options) -> Result<Spool, Error> {
    let (mut marked, mut wanted, mut bytes) = (Spool::new(options), Rows(Map::default()), Vec::new());
    let mut pass_on = |mut change: Change<'_>| {
        change.is_chosen |= change.new.and_then(|new| wanted.take(new.identity)).is_some();
        found(&change).filter(|_| change.is_chosen).into_iter().for_each(|identity| wanted.put(identity, ()));
        bytes.clear();
        change.write(&mut bytes);
        marked.writer.write_all(&bytes).map_err(|error| marked.failure()(error))
    };
    // An insert waits here, since it may be the second half of a move.
    let mut held = Vec::new();
    all.for_each_backward(|record| {
        let Some(change) = Change::read(record) else { return Ok(()) };
        let is_its_half = |insert: &Change<'_>| {
            change.kind == Kind::MoveOut
                && insert.xid == change.xid
                && shapes[insert.shape].root == shapes[change.shape].root
        };
        match Change::read(&held) {
            Some(insert) if is_its_half(&insert) => {
                let is_chosen = insert.is_chosen || change.is_chosen;
                pass_on(Change { kind: Kind::Update, old: change.old, is_chosen, ..insert })?;
                held.clear();
                return Ok(());
            }
            insert => insert.into_iter().try_for_each(&mut pass_on)?,
        }
        held.clear();
        if change.kind == Kind::Insert {
            held.extend_from_slice(record);
            return Ok(());
        }
        pass_on(change)
    })?;
    Change::read(&held).into_iter().try_for_each(pass_on)?;
    Ok(marked)
}

struct Followed {
    number: u64,
    table: Oid,
    label: Vec<u8>,
}

/// Shows the versions of the chosen rows, oldest first. Rows are numbered as they first appear.
pub(super) fn follow(
    mut marked: Spool,
    shapes: &[Arc<Shape>],
    mut show: impl FnMut(Version<'_>) -> Result<(), Error>,
) -> Result<(), Error> {
    let (mut rows, mut count) = (Rows::<Followed>(Map::default()), 0);
    marked.for_each_backward(|record| {
        let Some(change) = Change::read(record) else { return Ok(()) };
        let shape = &*shapes[change.shape];
        if [Kind::Truncate, Kind::Drop].contains(&change.kind) {
            let gone = rows.0.values_mut().flat_map(|rows| rows.extract_if(.., |row| row.table == shape.table));
            let mut gone: Vec<_> = gone.collect();
            gone.sort_by_key(|row| row.number);
            rows.0.retain(|_, rows| !rows.is_empty());
            return gone.iter().try_for_each(|row| show(Version { row: row.number, label: &row.label, change, shape }));
        }
        let number = match found(&change).and_then(|identity| rows.take(identity)) {
            Some(row) => row.number,
            None if change.is_chosen => {
                count += 1;
                count
            }
            None => return Ok(()),
        };
        let label = change.new.or(change.old).map(|side| label(side, shape)).unwrap_or_default();
        show(Version { row: number, label: &label, change, shape })?;
        change
            .new
            .into_iter()
            .for_each(|new| rows.put(new.identity, Followed { number, table: shape.table, label: label.clone() }));
        Ok(())
    })
}
