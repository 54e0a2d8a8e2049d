//! What to show of the records.

use std::str::FromStr;
use std::time::Duration;

use crate::base::choice;
use crate::run::{Options, TablePattern};

/// What [`inspect`](super::inspect) needs beside [`Options`]. Start from the default, which lists every record.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct InspectOptions {
    /// What to print.
    pub inspection: Inspection,
    /// If not empty, only these resource managers, by pg_waldump's names in any case, or by number.
    pub rmgrs: Vec<String>,
    /// If not empty, only these kinds of record, such as `delete` or `Heap/INSERT`, which includes `INSERT+INIT`.
    pub kinds: Vec<String>,
    /// Stops after this many records.
    pub limit: Option<u64>,
    /// The parts of each record to print in hexadecimal.
    pub hex: Vec<Hex>,
    /// One JSON object a line, instead of text.
    pub json: bool,
    /// A summary begins with the volume of each interval of this length, and of its largest tables.
    pub every: Option<Duration>,
    /// A summary has only so many of the largest lines, and one for the rest.
    pub top: Option<usize>,
}

impl InspectOptions {
    pub(super) fn needs_names(&self, options: &Options) -> bool {
        match &self.inspection {
            Inspection::Summary(groupings) => {
                groupings.contains(&Grouping::Table) || self.every.is_some() || !options.tables.is_empty()
            }
            _ => true,
        }
    }
}

/// What to print about the chosen records.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub enum Inspection {
    /// Each one's fields and blocks, and with a catalog its rows.
    #[default]
    Records,
    /// Their number and size.
    Summary(Vec<Grouping>),
    /// How each changed the tuples of one page. This takes the place of [`Options::tables`].
    Page(PageName),
    /// Where the tuples that walrow works out differ from those that `wal_consistency_checking` logged.
    Check,
}

choice! {
    /// What a summary adds up by.
    pub enum Grouping {
        /// Resource manager and kind of record
        Kind = "kind",
        /// Table, with its indexes and its TOAST table
        Table = "table",
        /// Why a page's image was logged, and its compression
        Images = "images",
    }
}

choice! {
    /// A part of a record.
    pub enum Hex {
        /// The main data
        Main = "main",
        /// Each block's data
        Blocks = "blocks",
        /// Each image, as a whole page
        Images = "images",
    }
}

/// A page of a table, written `TABLE:BLOCK`. The table is a [`TablePattern`] or a file number.
#[derive(Debug, Clone)]
pub struct PageName {
    pub(super) table: TablePattern,
    pub(super) block: u32,
}

impl FromStr for PageName {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let parts = text.rsplit_once(':').and_then(|(table, block)| Some((table, block.trim().parse().ok()?)));
        let (table, block) = parts.ok_or("write TABLE:BLOCK, as in orders:0")?;
        Ok(Self { table: table.parse()?, block })
    }
}
