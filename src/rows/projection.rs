//! A row as it is shown, from the row as it is stored: some columns left out or masked, or in the order of another table.

use std::sync::Arc;

use aws_lc_rs::hmac;

use super::deform::Cell;
use super::{Row, Table, Value};
use crate::base::Malformed;
use crate::catalog::Column;
use crate::types::Context;

pub(crate) struct Projection {
    /// What the rows are shown as.
    pub rows: Arc<Table>,
    /// The table under its own name, if `rows` is its root.
    pub own: Option<Arc<Table>>,
    /// For each column of `rows`, the index of the stored one.
    pub sources: Vec<Option<usize>>,
    pub mask: Mask,
}

/// HMAC-SHA-256 of a value's text. So equal values stay equal, also across tables and when a column is widened.
#[derive(Clone)]
pub(crate) struct Mask(hmac::Key);

impl Mask {
    pub fn new(key: &[u8]) -> Self {
        Self(hmac::Key::new(hmac::HMAC_SHA256, key))
    }

    /// In hex.
    pub fn of(&self, text: &[u8]) -> [u8; 64] {
        let mut digits = [0; 64];
        hex::encode_to_slice(hmac::sign(&self.0, text), &mut digits).expect("SHA-256 has 32 bytes");
        digits
    }
}

impl Projection {
    /// Puts the shown cells in the place of the stored ones, of `columns`. `spare` is room for the work.
    pub(super) fn apply<'a>(
        &self,
        (cells, scratch): (&mut Vec<Cell<'a>>, &mut Vec<u8>),
        (spare, text): &mut (Vec<Cell<'a>>, Vec<u8>),
        columns: &[Column],
        context: &Context<'_>,
    ) -> Result<(), Malformed> {
        spare.clear();
        for (column, &source) in self.rows.relation.columns.iter().zip(&self.sources) {
            let source = source.unwrap_or(usize::MAX);
            spare.push(match (Row { cells, scratch, columns, context }).get(source) {
                Value::Datum(datum) if column.is_masked => {
                    text.clear();
                    datum.text(text).map_err(|_| Malformed("a masked column holds no value of its type"))?;
                    let (start, digits) = (scratch.len(), self.mask.of(text));
                    scratch.extend_from_slice(&digits);
                    Cell::Scratch { start, len: digits.len() as u32 }
                }
                _ => cells.get(source).copied().unwrap_or(Cell::Unknown),
            });
        }
        std::mem::swap(cells, spare);
        Ok(())
    }
}
