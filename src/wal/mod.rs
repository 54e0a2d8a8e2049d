//! Pages to checked, borrowed, typed records. This is the only part that knows how majors differ in the log.
//!
//! Invariant: a [`Record`] exists only once its pages' addresses, its back link and its CRC have been checked,
//! in this run or in the one that made its [`Summary`].
//!
//! PostgreSQL's counterparts: access/transam/xlogreader.c and the `*_xlog.h` headers.

mod body;
mod buffer;
mod chunk;
mod cleanup;
mod control;
mod crc;
mod describe;
mod error;
mod feed;
mod heap;
mod old_framing;
mod page;
mod processor;
mod reader;
mod record;
mod records;
#[cfg(any(test, fuzzing))]
pub(crate) mod samples;
mod sequence;
mod summary;
mod tally;
#[cfg(any(test, fuzzing))]
mod tests;
mod thin;
mod xact;

pub(crate) use body::{BLOCK_SIZES, Block, Body, Image, Locator, MAX_BLOCK_SIZE, OriginId, USUAL_BLOCK_SIZE};
pub(crate) use cleanup::{Cleanup, Fate};
pub(crate) use control::{Checkpoint, LogicalMessage, MultiXact, RelationMap, RunningXacts, StorageChange, WalLevel};
pub(crate) use crc::of_file as file_checksum;
pub(crate) use describe::{Field, Fields, FlagNames, Kind, describe, describe_masks, fork};
pub(crate) use error::Failure;
pub use error::{Fault, WalError};
pub(crate) use feed::{Extent, Feed};
pub(crate) use heap::{Heap, MAX_OFFSET, Operation, PlainRow, Tid, Update, Xmax, max_tuples};
pub(crate) use page::{Geometry, SegmentHeader};
pub(crate) use processor::{ChunkProcessor, RecordFilter, Skim};
pub(crate) use reader::Reader;
pub(crate) use record::{Content, Record, Rmgr};
pub(crate) use records::{Piece, Records};
pub(crate) use sequence::sequence_value;
pub(crate) use summary::{KeptFiles, Summaries, Summary};
pub(crate) use tally::{Count, Tally, Written};
pub(crate) use xact::{Invalidation, Invalidations, Outcome, Verdict, Xids};
