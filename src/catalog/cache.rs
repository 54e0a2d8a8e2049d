//! Keeps what was worked out from the catalog for as long as the rows that it came from look the same.
//!
//! Nothing has to say what depends on what: each entry remembers the lookups that made it, and when the catalog has
//! moved on, it stays if they still give the same answers. So DDL on one table costs the others a few lookups.

use std::collections::hash_map::Entry;
use std::hash::Hash;

use super::view::Read;
use super::{Moment, SharedStore, View};
use crate::base::{Lsn, Map};

struct Cached<T> {
    value: T,
    reads: Vec<Read>,
    checked: (Lsn, Lsn),
}

#[derive(smart_default::SmartDefault)]
pub(crate) struct Cache<K, T>(Map<K, Cached<T>>);

impl<K: Hash + Eq, T> Cache<K, T> {
    #[inline]
    pub fn get<E>(
        &mut self,
        key: K,
        store: &SharedStore,
        moment: &Moment,
        make: impl FnOnce(&View<'_>) -> Result<T, E>,
    ) -> Result<&mut T, E> {
        let make = |store| {
            let view = View::recording(store, moment.xid, moment.lsn);
            Ok(Cached { value: make(&view)?, reads: view.into_reads(), checked: moment.id })
        };
        let cached = match self.0.entry(key) {
            Entry::Vacant(entry) => entry.insert(make(&store.read())?),
            Entry::Occupied(entry) if entry.get().checked == moment.id => entry.into_mut(),
            Entry::Occupied(entry) => {
                let (cached, store) = (entry.into_mut(), store.read());
                let view = View::new(&store, moment.xid, moment.lsn);
                if cached.reads.iter().all(|&(subject, digest)| view.digest(subject) == digest) {
                    cached.checked = moment.id;
                } else {
                    *cached = make(&store)?;
                }
                cached
            }
        };
        Ok(&mut cached.value)
    }

    /// To be called when the store is pruned, which makes the digests meaningless.
    pub fn clear(&mut self) {
        self.0.clear();
    }
}
