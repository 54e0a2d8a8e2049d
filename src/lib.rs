//! Logical decoding outside the server: PostgreSQL's write-ahead log in, committed row changes out.
//!
//! Describe a range with [`Options`], open a [`Decoder`], and either [write](Decoder::write) it in one of the formats
//! or [visit](Decoder::for_each) its [`Event`]s.

// In the order of the design: each part uses only those above it.
mod base;

mod wal;

mod tuple;

mod types;

mod pgwire;

mod source;

mod redo;

mod reorder;

mod catalog;

mod rows;

mod format;

mod engine;

mod sink;

mod follow;

mod serve;

mod recover;

pub use base::{Choice, Lsn, Major, Oid, Timeline, Timestamp, Xid};
pub use catalog::{CatalogError, Column, Relation};
pub use engine::{
    Bound, Decoder, Error, Loss, Notice, Observer, Options, Phase, Report, Stats, TablePattern, WalEnd, save_catalog,
    split,
};
pub use engine::{Grouping, Hex, InspectOptions, Inspection, PageName, inspect};
pub use follow::{Follower, Status};
pub use format::{FormatName, FormatOptions, Framing, OptionError};
pub use pgwire::{ConnInfo, ConnectionError};
pub use recover::{LogOptions, Operation, UndoOptions};
pub use reorder::{Counters, SpillError};
pub use rows::{
    Action, Datum, Event, Message, Origin, PrintError, Row, RowChange, SchemaChange, SchemaChangeKind, Transaction,
    Truncate, Value,
};
pub use serve::{Server, SlotInfo, Slots};
pub use sink::{Sink, SinkUrl};
pub use source::SourceError;
pub use types::{Printers, SettingError, Settings};
pub use wal::{Fault, WalError};
