//! What a series of changes to one table comes to, so that each row is written at most once.

use std::borrow::Cow;
use std::collections::HashMap;

use super::change::{Change, Field};
use crate::rows::Action;

#[derive(Default)]
pub(super) struct Net<'a> {
    /// What finds each row.
    pub deletes: Vec<&'a [u8]>,
    pub updates: Vec<Update<'a>>,
    pub inserts: Vec<Cow<'a, [u8]>>,
}

pub(super) struct Update<'a> {
    /// The key that the target has.
    pub old: &'a [u8],
    pub is_rekeyed: bool,
    pub new: Cow<'a, [u8]>,
}

/// A row as the changes so far leave it.
struct Pending<'a> {
    /// The key that the target has it by, if it has.
    old: Option<&'a [u8]>,
    key: &'a [u8],
    new: Option<Cow<'a, [u8]>>,
}

/// `new`, with the values that it lacks taken from `earlier`.
fn merged<'a>(earlier: &[u8], new: &'a [u8]) -> Cow<'a, [u8]> {
    if !Field::all(new).any(Field::is_absent) {
        return new.into();
    }
    let fields =
        Field::all(new).zip(Field::all(earlier)).map(|(new, earlier)| if new.is_absent() { earlier.0 } else { new.0 });
    fields.collect::<Vec<_>>().concat().into()
}

impl<'a> Net<'a> {
    pub fn of(changes: &[Change<'a>], has_key: bool) -> Self {
        match changes.iter().all(|change| change.action == Action::Insert) {
            true => Self { inserts: changes.iter().map(|change| change.new.into()).collect(), ..Self::default() },
            false if has_key => Self::by_key(changes),
            false => Self::by_value(changes),
        }
    }

    fn by_key(changes: &[Change<'a>]) -> Self {
        // The keys are users' data, so the map has to bear chosen ones.
        let (mut rows, mut places) = (Vec::<Pending<'a>>::new(), HashMap::<&[u8], usize>::new());
        for &Change { action, old, key, new, .. } in changes {
            let is_moving = action == Action::Delete || old != key;
            let place = match action {
                Action::Insert => None,
                _ if is_moving => places.remove(old),
                _ => places.get(old).copied(),
            };
            let at = place.unwrap_or_else(|| {
                rows.push(Pending { old: (action != Action::Insert).then_some(old), key, new: None });
                rows.len() - 1
            });
            let row = &mut rows[at];
            row.new =
                (action != Action::Delete).then(|| row.new.as_ref().map_or(new.into(), |earlier| merged(earlier, new)));
            row.key = key;
            if action != Action::Delete && (is_moving || place.is_none()) {
                places.insert(key, at);
            }
        }
        let mut net = Self::default();
        for Pending { old, key, new } in rows {
            match (old, new) {
                (Some(old), Some(new)) => net.updates.push(Update { old, is_rekeyed: old != key, new }),
                (Some(old), None) => net.deletes.push(old),
                (None, new) => net.inserts.extend(new),
            }
        }
        net
    }

    /// Identical rows cannot be told apart, so an update is a delete and an insert.
    fn by_value(changes: &[Change<'a>]) -> Self {
        let (mut added, mut places, mut deletes) = (Vec::new(), HashMap::<&[u8], Vec<usize>>::new(), Vec::new());
        for change in changes {
            if change.action != Action::Insert {
                match places.get_mut(change.old).and_then(Vec::pop) {
                    Some(at) => added[at] = None,
                    None => deletes.push(change.old),
                }
            }
            if change.action != Action::Delete {
                places.entry(change.new).or_default().push(added.len());
                added.push(Some(change.new.into()));
            }
        }
        Self { deletes, updates: Vec::new(), inserts: added.into_iter().flatten().collect() }
    }
}
