//! The followed catalogs' out-of-line values. They are few, so all that are met are kept.

use std::collections::BTreeMap;

use super::{Row, Var};
use crate::base::{Malformed, Map, Oid};
use crate::tuple::{Compressed, ToastChunk, Tuple};

/// By value id and chunk number.
#[derive(Clone, Default)]
pub(super) struct Chunks(Map<Oid, BTreeMap<u32, Vec<u8>>>);

impl Chunks {
    pub fn insert(&mut self, tuple: Tuple<'_>) -> Result<(), Malformed> {
        let chunk = ToastChunk::parse(tuple)?;
        self.0.entry(chunk.value).or_default().insert(chunk.sequence, chunk.data.to_vec());
        Ok(())
    }

    /// Fills in those of a row's out-of-line values whose chunks are all here.
    #[inline]
    pub fn fetch(&self, row: &mut Row) {
        if !row.kind().needs_toast() {
            return;
        }
        row.for_each_var(|var| {
            let Var::Unknown(Some(pointer)) = *var else { return };
            let stored: Vec<u8> =
                self.0.get(&pointer.value).into_iter().flat_map(BTreeMap::values).flatten().copied().collect();
            let mut datum = Vec::new();
            if stored.len() == pointer.stored_size
                && (!pointer.compressed || Compressed(&stored).append_to(&mut datum).is_ok())
            {
                *var = Var::Datum(if pointer.compressed { datum } else { stored }.into());
            }
        });
    }
}
