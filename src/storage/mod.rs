//! Heap pages at an LSN: from the images and records of the log, and from a backup or a data directory.
//!
//! [`Pages`] redoes records in memory, and a [`PageCache`] keeps that within a budget. A [`PageStore`] spreads a
//! database's pages over several of those, redoes them on every core, and gives tuples, values and whole tables.

mod backup;
mod cache;
mod checksum;
mod error;
mod found;
mod header;
mod page;
mod redo;
mod rewind;
mod scan;
mod shard;
mod spill;
mod store;
#[cfg(any(test, fuzzing))]
mod tests;
mod tid_set;
mod values;
mod visibility;

pub(crate) use backup::Backup;
pub(crate) use cache::PageCache;
pub(crate) use error::StorageError;
pub(crate) use found::{Found, FoundTuples};
pub(crate) use page::Page;
pub(crate) use redo::Pages;
pub(crate) use rewind::{Place, Rewind};
pub(crate) use scan::Scan;
pub(crate) use shard::FileFilter;
pub(crate) use store::PageStore;
pub(crate) use tid_set::TidSet;
pub(crate) use visibility::{CommitLog, Judge, Verdicts};
