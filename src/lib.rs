//! Logical decoding outside the server: PostgreSQL's write-ahead log in, committed row changes out.
//!
//! Describe a range with [`Options`], open a [`Decoder`], and either [write](Decoder::write) it in one of the formats
//! or [visit](Decoder::for_each) its [`Event`]s.

#![cfg_attr(any(test, fuzzing), allow(clippy::unwrap_used, reason = "the harnesses of the fuzzer are tests too"))]
#![cfg_attr(fuzzing, allow(dead_code, unused_imports, reason = "the other tests' helpers come along"))]

// Each part uses only those above it. The blank lines keep rustfmt from sorting them.
mod base;

mod wal;

mod tuple;

mod types;

mod pgwire;

mod source;

mod storage;

mod catalog;

mod reorder;

mod rows;

mod expr;

mod output;

mod format;

mod run;

mod plan;

mod decode;

mod state;

mod live;

mod snapshot;

mod sink;

mod commands;

// The Python package has the command in it, which names the library as the binary does.
#[cfg(feature = "python")]
extern crate self as walrow;
#[cfg(feature = "python")]
#[allow(clippy::field_reassign_with_default, reason = "to the binary, those structs are not exhaustive")]
mod cli;
#[cfg(feature = "python")]
mod python;

/// Has the Rust on that page compiled and run.
#[cfg(doctest)]
#[doc = include_str!("../docs/types.md")]
struct TypesPage;

#[cfg(feature = "arrow")]
pub use {arrow_array, arrow_schema};

#[cfg(all(fuzzing, not(test)))]
pub use base::fuzz::guided::FuzzTarget;
pub use base::{Choice, Lsn, Major, Oid, SpillError, Timeline, Timestamp, Xid, read_text_file};
pub use catalog::{CatalogError, Column, Relation};
pub use commands::{
    Decoder, DoctorOptions, Export, ExportOptions, Follower, Grouping, Hex, HistoryOptions, InspectOptions, Inspection,
    LogOptions, Operation, PageName, Server, SlotInfo, Slots, SnapshotRequest, Status, UndoOptions, VerifyOptions,
    doctor, inspect, save_catalog, split, verify,
};
pub use expr::Condition;
pub use format::{ExportFormat, FormatName, FormatOptions, OptionError};
pub use output::Framing;
pub use pgwire::{ConnInfo, ConnectionError};
pub use reorder::Counters;
pub use rows::{
    Action, Datum, Event, Message, Origin, PrintError, Row, RowChange, SchemaChange, SchemaChangeKind, Transaction,
    Truncate, Value,
};
pub use run::{
    Bound, ColumnPattern, Error, Loss, Notice, Observer, Options, Phase, Report, Rewrites, Shortcut, ShortcutCounts,
    Stats, TablePattern, WalEnd,
};
pub use sink::{Sink, SinkUrl};
pub use source::SourceError;
pub use types::{Printers, SettingError, Settings};
pub use wal::{Fault, WalError};
