//! Records in, ordered batches out. docs/architecture.md follows a row through these files.
//!
//! ```text
//! reader ─> storage: redo ─> intake ─> dispatch ─> transactions ─> replay ─> batcher ─> pipeline ─> destination
//! └───────── every core ────────────┘ └──────────────── one thread ─────────────────┘ └ every core ┘
//! ```
//!
//! The [`Driver`] moves the records along, for a range and for a live log alike.
//!
//! PostgreSQL's counterpart: replication/logical/decode.c.

mod batch;
mod batcher;
mod count;
mod definitions;
mod describe;
mod difference;
mod dispatch;
mod driver;
mod eager;
mod earlier;
mod intake;
mod left_out;
mod notes;
mod omissions;
mod past;
mod pipeline;
mod plain_entries;
mod range;
mod replay;
mod rewrites;
mod row_reader;
mod rules;
mod runs;
mod scope;
mod sequences;
mod server_values;
mod shortfalls;
mod sieve;
mod stored;
mod tables;
mod transactions;
mod truncate;
mod tuples;
mod visit;

pub(crate) use batch::{Batch, Consumer};
pub(crate) use count::{Counter, Tally};
pub(crate) use describe::{Describer, is_logged};
pub(crate) use driver::{Driver, Job, RecordReader};
pub(crate) use past::{PastTables, removed_row, removed_values};
pub(crate) use pipeline::Pipeline;
pub(crate) use range::decode_range;
pub(crate) use visit::Visitor;
