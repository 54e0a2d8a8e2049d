//! The large objects that the selected transactions changed. Undo does not restore them, so it has to name them.

use std::collections::BTreeSet;

use crate::base::Oid;
use crate::run::Loss;

/// As many as a message names.
const NAMED: usize = 20;

#[derive(Default)]
struct Changes {
    count: u64,
    /// The lowest, and one more if there are more.
    objects: BTreeSet<Oid>,
}

impl Changes {
    fn add(&mut self, count: u64, objects: impl IntoIterator<Item = Oid>) {
        self.count += count;
        self.objects.extend(objects);
        while self.objects.len() > NAMED + 1 {
            self.objects.pop_last();
        }
    }
}

#[derive(Default)]
pub(super) struct LargeObjects {
    selected: Changes,
    /// Those of the transaction at hand.
    pending: Changes,
}

impl LargeObjects {
    /// `object` is invalid if the changed row is not in the WAL at hand.
    pub fn push(&mut self, object: Oid) {
        self.pending.add(1, Some(object).filter(|&object| object != Oid::INVALID));
    }

    pub fn end_transaction(&mut self, is_selected: bool) {
        let Changes { count, objects } = std::mem::take(&mut self.pending);
        if is_selected {
            self.selected.add(count, objects);
        }
    }

    pub fn loss(self) -> Option<Loss> {
        let Changes { count, objects } = self.selected;
        let named: String = objects.iter().take(NAMED).map(|object| format!(" {object}")).collect();
        let reason = format!(
            "undo does not reverse changes to large objects{named}{}; copy those that were deleted or overwritten from \
             a backup, and unlink those that were made",
            if objects.len() > NAMED { " and more" } else { "" }
        );
        (count > 0).then(|| Loss::NotUndone { table: "pg_catalog.pg_largeobject".into(), count, reason })
    }
}
