//! A table's rows in chunks, by their places in its file, so that any session can read any of them.

use std::fmt::Write;
use std::ops::{ControlFlow, Range};
use std::sync::Arc;

use super::{Query, reader};
use crate::base::{Lsn, Major};
use crate::output::{Encoder, Layout, Output};
use crate::pgwire::Connection;
use crate::rows::{Cells, PrintError, Table, Transaction};
use crate::run::Error;
use crate::run::ledger::TableCopy;
use crate::types::Context;
use crate::wal::{Tid, max_tuples};

/// A chunk has at most so many bytes of blocks, or so many tuples that are listed.
const BYTES: usize = 8 << 20;
const LISTED: usize = 50_000;
/// More than the rows of any chunk.
pub(super) const POSITIONS: u64 = 1 << 20;
/// Output is passed on in pieces of this size.
pub(super) const PIECE: usize = 128 << 10;

/// A table that is being copied.
pub(super) struct Source {
    pub table: Arc<Table>,
    pub query: Query,
}

pub(super) struct Chunk {
    /// The index of its source.
    pub source: usize,
    pub blocks: Range<u32>,
    /// In order. With no blocks, these are the tuples to read; otherwise those to pass over, as the consumer has them.
    pub strays: Vec<Tid>,
    pub is_last: bool,
    block_size: usize,
}

impl Chunk {
    /// Those for the rows that a consumer lacks, of a file with so many blocks. There is at least one.
    pub fn all(source: usize, copy: &TableCopy, size: u32, block_size: usize) -> Vec<Self> {
        let (strays, step) = (copy.strays.sorted(), BYTES / block_size);
        let from = |block: u32| strays.partition_point(|tid| tid.block < block);
        let chunk =
            |blocks, strays: &[Tid]| Self { source, blocks, strays: strays.to_vec(), is_last: false, block_size };
        let owed = strays[..from(copy.next_block)].chunks(LISTED).map(|tids| chunk(0..0, tids));
        let starts = (copy.next_block..size.max(copy.next_block.saturating_add(1))).step_by(step);
        let ranges =
            starts.map(|start| start..start.saturating_add(step as u32).min(size).max(start.saturating_add(1)));
        let mut chunks: Vec<_> =
            owed.chain(ranges.map(|it| chunk(it.clone(), &strays[from(it.start)..from(it.end)]))).collect();
        chunks.last_mut().into_iter().for_each(|last| last.is_last = true);
        chunks
    }

    /// Notes that the consumer has it.
    pub fn enter(&self, copy: &mut TableCopy) {
        copy.next_block = copy.next_block.max(self.blocks.end);
        self.strays.iter().for_each(|&tid| _ = copy.strays.set(tid, false));
    }

    fn condition(&self, major: Major) -> String {
        let listed = |tids: &mut dyn Iterator<Item = Tid>| {
            let mut list = String::new();
            tids.for_each(|tid| _ = write!(list, r#","({},{})""#, tid.block, tid.offset));
            format!(" WHERE ctid OPERATOR(pg_catalog.=) ANY ('{{{}}}'::pg_catalog.tid[])", list.trim_start_matches(','))
        };
        let Range { start, end } = self.blocks;
        match start {
            _ if start == end => listed(&mut self.strays.iter().copied()),
            0 if self.is_last => String::new(),
            _ if major.since(14) => {
                format!(" WHERE ctid OPERATOR(pg_catalog.>=) '({start},0)' AND ctid OPERATOR(pg_catalog.<) '({end},0)'")
            }
            // An older server would scan the whole table for a range.
            _ => listed(
                &mut (start..end)
                    .flat_map(|block| (1..=max_tuples(self.block_size)).map(move |offset| Tid { block, offset })),
            ),
        }
    }
}

/// What any thread needs to print a chunk.
#[derive(Clone, Copy)]
pub(super) struct ChunkPrinter<'a> {
    pub sources: &'a [Source],
    pub encoder: &'a dyn Encoder,
    pub layout: Layout,
    pub context: Context<'a>,
    pub transaction: &'a Transaction,
}

impl ChunkPrinter<'_> {
    /// Gives the rows positions from `first` on. False if `take`, which gets them in pieces, wants no more.
    pub fn print(
        &self,
        connection: &mut Connection,
        (chunk, first): (&Chunk, u64),
        mut take: impl FnMut(Vec<u8>) -> bool,
    ) -> Result<bool, Error> {
        let (Source { table, query }, lsn): (_, Lsn) = (&self.sources[chunk.source], self.transaction.commit_lsn);
        let mut transaction = Transaction { snapshot_row: Some(first), ..self.transaction.clone() };
        let (mut cells, mut rows, shown) = (Cells::default(), Output::new(self.layout), table.shown());
        let is_held =
            |tid: Tid| chunk.strays.binary_search_by_key(&(tid.block, tid.offset), |it| (it.block, it.offset)).is_ok();
        let mut print = |body: &[u8]| {
            if !chunk.blocks.is_empty() && !chunk.strays.is_empty() && Query::tid(body).is_some_and(is_held) {
                return Ok(true);
            }
            query.read(body, None, &mut cells)?;
            cells.project(table, [true, false], &self.context)?;
            transaction.snapshot_row = transaction.snapshot_row.map(|row| row + 1);
            self.encoder.row(&transaction, shown, &cells.fetched(shown, lsn, &self.context), &mut rows)?;
            Ok(rows.bytes.len() < PIECE
                || take(std::mem::replace(&mut rows.bytes, Vec::with_capacity(PIECE + PIECE / 8))))
        };
        let sql = [&query.sql[..], chunk.condition(self.context.session.major()).as_bytes()].concat();
        let mut outcome: Result<bool, PrintError> = Ok(true);
        let read = connection.for_each_row(&sql, &query.binary, |body| {
            outcome = print(body);
            if matches!(outcome, Ok(true)) { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
        });
        if !outcome.map_err(|error| Error::in_table(lsn, &table.relation, error))? {
            return Ok(false);
        }
        read.map_err(|error| reader::unreadable(&table.relation, error))?;
        Ok(rows.bytes.is_empty() || take(rows.bytes))
    }
}
