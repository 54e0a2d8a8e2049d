//! Where the kept columns lie in each catalog's tuples.

use super::field::Cell;
use super::rows::{Attribute, Kind, Row};
use crate::base::Malformed;
use crate::tuple::{Deformer, Storage, Tuple};

/// The most columns that any catalog has kept.
const MAX_KEPT: usize = 16;

#[derive(Debug, Clone, Default)]
struct Layout {
    columns: usize,
    /// Up to the last kept column: its storage, and its index in [`Kind::columns`].
    steps: Vec<(Storage, Option<usize>)>,
}

#[derive(Debug, Clone)]
pub(crate) struct Layouts(Vec<Layout>);

impl Layouts {
    /// From the rows of `pg_attribute`, in any order.
    pub fn new<'a>(attributes: impl Iterator<Item = &'a Attribute>) -> Self {
        let mut attributes: Vec<_> = attributes.filter(|attribute| attribute.attrelid.0 < 10_000).collect();
        attributes.sort_by_key(|attribute| attribute.attnum);
        let layout = |kind: &Kind| {
            let step = |attribute: &&Attribute| {
                let kept = kind.columns().iter().position(|(name, _)| name.as_bytes() == &*attribute.attname);
                (Storage::new(attribute.attlen, attribute.attalign), kept)
            };
            let oid = kind.oid();
            let mut steps: Vec<_> = attributes.iter().filter(|attribute| attribute.attrelid == oid).map(step).collect();
            let columns = steps.len();
            steps.truncate(steps.iter().rposition(|(_, kept)| kept.is_some()).map_or(0, |last| last + 1));
            Layout { columns, steps }
        };
        Self(Kind::ALL.iter().map(layout).collect())
    }

    /// Which mapped catalog a tuple is of. Within a major, no two have the same number of columns.
    pub fn identify(&self, tuple: Tuple<'_>, shared: bool) -> Option<Kind> {
        let columns = tuple.columns().ok()?;
        let fits =
            |kind: &Kind| kind.is_mapped() && kind.is_shared() == shared && self.0[*kind as usize].columns == columns;
        Kind::ALL.iter().copied().find(fits)
    }

    /// `None` for a row that is not kept.
    pub fn read(&self, kind: Kind, tuple: Tuple<'_>) -> Result<Option<Row>, Malformed> {
        let (mut columns, mut cells) = (Deformer::new(tuple)?, [Cell::Absent; MAX_KEPT]);
        for &(storage, kept) in &self.0[kind as usize].steps {
            if let (Some(stored), Some(index)) = (columns.next(storage)?, kept) {
                cells[index] = Cell::Stored(stored);
            }
        }
        Row::read(kind, |index| Ok(cells[index])).map(Row::kept)
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn every_catalog_fits_the_buffer_of_cells() {
        assert!(super::Kind::ALL.iter().all(|kind| kind.columns().len() <= super::MAX_KEPT));
    }
}
