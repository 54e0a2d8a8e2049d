//! How far the sequences have come. That belongs to no transaction, so only each one's latest value is passed on.

use super::batcher::Batcher;
use crate::base::{Map, Oid};
use crate::catalog::View;
use crate::rows::SequenceValue;
use crate::wal::Locator;

#[derive(Default)]
pub(super) struct Sequences(Map<Locator, i64>);

impl Sequences {
    pub fn note(&mut self, (file, last_value): (Locator, Option<i64>), database: Oid) {
        self.0.extend(last_value.filter(|_| file.database == database).map(|value| (file, value)));
    }

    /// Passes on those that `view` knows. The others are kept if they `may_appear`, with a transaction that is open.
    pub fn give(&mut self, view: &View<'_>, may_appear: bool, batcher: &mut Batcher<'_>) {
        self.0.retain(|&file, &mut last_value| {
            let found = view.class_in(file).and_then(|class| Some((view.schema_name(class.relnamespace)?, class)));
            let Some((schema, class)) = found else { return may_appear };
            batcher.sequence(SequenceValue { schema: schema.to_vec(), name: class.relname.to_vec(), last_value });
            false
        });
    }
}
