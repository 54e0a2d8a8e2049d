//! Sorts rows by table, has each table's turned into columns on any thread, and hands those on in order.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;

use arrow_array::RecordBatch;

use super::Columnar;
use super::batch::{ROW_HEADER, take_batch};
use super::heading::{Heading, Headings};
use crate::base::{Map, Pool, Task};
use crate::output::{Destination, Messages};

/// What becomes of a table's rows.
pub(crate) trait Taker: Send {
    type Part: Send + 'static;

    /// The most bytes of rows in a part.
    const PART_SIZE: usize;

    /// On any thread.
    fn make(heading: &Heading, rows: &[u8]) -> io::Result<Self::Part>;

    /// A table's parts come in order.
    fn take(&mut self, heading: &Arc<Heading>, part: Self::Part) -> io::Result<()>;
}

/// Has a function called with each batch.
pub(crate) struct Batches<F>(pub F);

impl<F: FnMut(RecordBatch) -> io::Result<()> + Send> Taker for Batches<F> {
    type Part = RecordBatch;
    const PART_SIZE: usize = 2 << 20;

    fn make(heading: &Heading, mut rows: &[u8]) -> io::Result<RecordBatch> {
        take_batch(heading, &mut rows, usize::MAX).map_err(io::Error::other)
    }

    fn take(&mut self, _: &Arc<Heading>, batch: RecordBatch) -> io::Result<()> {
        self.0(batch)
    }
}

struct Waiting {
    heading: Arc<Heading>,
    /// The heading that its last row named, which has the same columns.
    number: u32,
    rows: Vec<u8>,
}

struct InFlight<P> {
    task: Task<io::Result<P>>,
    heading: Arc<Heading>,
    size: usize,
}

pub(crate) struct Gatherer<T: Taker> {
    pub taker: T,
    headings: Arc<Headings>,
    pool: Arc<Pool>,
    tables: Vec<Waiting>,
    by_stem: Map<String, usize>,
    by_number: Map<u32, usize>,
    in_flight: VecDeque<InFlight<T::Part>>,
    /// The bytes that wait, and the most that may; as many again may be in flight.
    waiting: usize,
    budget: usize,
}

impl<T: Taker> Gatherer<T> {
    pub fn new(format: &Columnar, taker: T, pool: Arc<Pool>, memory: usize) -> Self {
        let (tables, by_stem, by_number, in_flight, waiting) = Default::default();
        let (headings, budget) = (Arc::clone(&format.headings), (memory / 4).max(4 << 20));
        Self { taker, headings, pool, tables, by_stem, by_number, in_flight, waiting, budget }
    }

    fn table(&mut self, number: u32) -> io::Result<usize> {
        if let Some(&index) = self.by_number.get(&number) {
            return Ok(index);
        }
        let heading = self.headings.get(number).ok_or_else(|| io::Error::other("a row has outlived its table"))?;
        let index = *self.by_stem.entry(heading.stem.clone()).or_insert(self.tables.len());
        match self.tables.get(index) {
            None => self.tables.push(Waiting { heading, number, rows: Vec::new() }),
            Some(known) => {
                self.by_number.remove(&known.number);
                if known.heading.columns != heading.columns {
                    self.start(index)?;
                    self.tables[index].heading = heading;
                }
                self.tables[index].number = number;
            }
        }
        self.by_number.insert(number, index);
        Ok(index)
    }

    /// Has a part made of a table's rows, if any wait.
    fn start(&mut self, index: usize) -> io::Result<()> {
        let table = &mut self.tables[index];
        let (heading, rows) = (Arc::clone(&table.heading), std::mem::take(&mut table.rows));
        if !rows.is_empty() {
            let (size, own) = (rows.len(), Arc::clone(&heading));
            self.waiting -= size;
            self.in_flight.push_back(InFlight { task: self.pool.spawn(move || T::make(&own, &rows)), heading, size });
        }
        while let Some(first) = self.in_flight.front() {
            let is_full = self.in_flight.len() > self.pool.depth()
                || self.in_flight.iter().map(|it| it.size).sum::<usize>() > self.budget;
            match first.task.poll() {
                Some(part) => self.in_flight.pop_front().map_or(Ok(()), |it| self.taker.take(&it.heading, part?))?,
                None if is_full => self.finish_one()?,
                None => break,
            }
        }
        Ok(())
    }

    fn finish_one(&mut self) -> io::Result<()> {
        let Some(InFlight { task, heading, .. }) = self.in_flight.pop_front() else { return Ok(()) };
        self.taker.take(&heading, self.pool.wait(task)?)
    }

    /// Gives the taker all rows so far.
    pub fn drain(&mut self) -> io::Result<()> {
        let mut order = Vec::from_iter(0..self.tables.len());
        order.sort_by_key(|&index| std::cmp::Reverse(self.tables[index].rows.len()));
        order.into_iter().try_for_each(|index| self.start(index))?;
        (0..self.in_flight.len()).try_for_each(|_| self.finish_one())?;
        (self.tables, self.by_stem, self.by_number) = Default::default();
        Ok(())
    }
}

/// The number of the first row's heading, and where that row ends.
#[inline(always)]
fn first_row(rows: &[u8]) -> Option<(u32, usize)> {
    let &[a, b, c, d, e, f, g, h] = rows.first_chunk::<ROW_HEADER>()?;
    Some((u32::from_le_bytes([e, f, g, h]), 4 + u32::from_be_bytes([a, b, c, d]) as usize))
}

impl<T: Taker> Destination for Gatherer<T> {
    fn deliver(&mut self, Messages { mut bytes, .. }: Messages<'_>) -> io::Result<()> {
        let part_size = T::PART_SIZE.min(self.budget / 4);
        while let Some((number, mut end)) = first_row(bytes) {
            while let Some((_, len)) = first_row(&bytes[end..]).filter(|(next, _)| *next == number) {
                end += len;
            }
            let index = self.table(number)?;
            let size = self.tables[index].rows.len();
            if size + end > part_size {
                self.start(index)?;
                self.tables[index].rows.reserve(part_size);
            }
            self.tables[index].rows.extend_from_slice(&bytes[..end]);
            (bytes, self.waiting) = (&bytes[end..], self.waiting + end);
        }
        if self.waiting > self.budget {
            let half_of_mean = self.waiting / self.tables.len() / 2;
            let large = Vec::from_iter((0..self.tables.len()).filter(|&at| self.tables[at].rows.len() >= half_of_mean));
            large.into_iter().try_for_each(|index| self.start(index))?;
        }
        Ok(())
    }

    /// Parts are worth having only if they are large.
    fn pass_on(&mut self) -> io::Result<()> {
        Ok(())
    }
}
