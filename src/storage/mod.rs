//! Heap pages at an LSN.

mod checksum;
mod header;
mod page;
mod redo;
#[cfg(test)]
mod tests;
mod visibility;

pub(crate) use page::Page;
pub(crate) use redo::Pages;
pub(crate) use visibility::{CommitLog, Judge, Verdicts, is_alive};
