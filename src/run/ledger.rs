//! What a follower's consumer holds of each table, beyond what its position says.
//!
//! A table is copied a range of blocks at a time, each in a snapshot that matches a position in the log. In between, a
//! change is passed on only if the consumer has its row.
//!
//! Invariant: at every position, the consumer has exactly the rows that [`TableCopy::holds`] says, as they are there.

use std::collections::{BTreeMap, BTreeSet};

use crate::base::{Cursor, Lsn, Malformed, Oid};
use crate::storage::TidSet;
use crate::wal::Tid;

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Ledger {
    /// The tables whose snapshots are not complete.
    pub copies: BTreeMap<Oid, TableCopy>,
    /// The tables that `walrow snapshot` has added to those of `--table`.
    pub added: BTreeSet<Oid>,
    /// Those that `--exclude-table` matched when it was given.
    pub excluded: BTreeSet<Oid>,
    /// For a table's column, the patterns that have matched it at some time.
    pub hidden: BTreeMap<(Oid, i16), BTreeSet<String>>,
    /// Where rows were last read, and the first number for the positions of any more that are read there.
    pub last_cut: (Lsn, u64),
}

/// How far the consumer is with a table.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Stage {
    /// It has never had any of its rows.
    New,
    /// It may have rows that a truncate has yet to void.
    Stale,
    Emptied,
    /// It has some rows of this file.
    Begun(Oid),
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct TableCopy {
    pub stage: Stage,
    /// The consumer has the tuples before this block, and no others,
    pub next_block: u32,
    /// but for these, which an update has taken across that line.
    pub strays: TidSet,
}

impl TableCopy {
    pub fn new(stage: Stage) -> Self {
        Self { stage, next_block: 0, strays: TidSet::default() }
    }

    pub fn holds(&self, tid: Tid) -> bool {
        (tid.block < self.next_block) != self.strays.contains(tid)
    }

    /// Takes note of a change, and says whether the consumer is to get it. A row stays with the consumer or without it
    /// through its updates, since one does not have all that an insert would need.
    pub fn passes(&mut self, old: Option<Tid>, new: Option<Tid>) -> bool {
        let is_held = old.or(new).is_some_and(|tid| self.holds(tid));
        if let Some(old) = old {
            self.strays.set(old, false);
            new.inspect(|&new| _ = self.strays.set(new, is_held != (new.block < self.next_block)));
        }
        is_held
    }
}

impl Ledger {
    /// Little-endian numbers, and lists with their lengths.
    pub fn to_bytes(&self) -> Vec<u8> {
        let mut out = Vec::from_iter([self.last_cut.0.0, self.last_cut.1].into_iter().flat_map(u64::to_le_bytes));
        let put = |out: &mut Vec<u8>, numbers: &[u32]| out.extend(numbers.iter().flat_map(|it| it.to_le_bytes()));
        for tables in [&self.added, &self.excluded] {
            put(&mut out, &[tables.len() as u32]);
            tables.iter().for_each(|table| put(&mut out, &[table.0]));
        }
        put(&mut out, &[self.hidden.len() as u32]);
        for (&(table, column), patterns) in &self.hidden {
            put(&mut out, &[table.0, column as u32, patterns.len() as u32]);
            patterns.iter().for_each(|pattern| out.extend(pattern.bytes().chain([0])));
        }
        put(&mut out, &[self.copies.len() as u32]);
        for (table, copy) in &self.copies {
            let [stage, file] = match copy.stage {
                Stage::New => [0, 0],
                Stage::Stale => [1, 0],
                Stage::Emptied => [2, 0],
                Stage::Begun(file) => [3, file.0],
            };
            put(&mut out, &[table.0, stage, file, copy.next_block, copy.strays.len() as u32]);
            copy.strays.sorted().into_iter().for_each(|tid| put(&mut out, &[tid.block, tid.offset.into()]));
        }
        out
    }

    pub fn from_bytes(bytes: &[u8]) -> Result<Self, Malformed> {
        let data = &mut Cursor::new(bytes);
        let mut ledger = Self { last_cut: (Lsn(data.u64()?), data.u64()?), ..Self::default() };
        for tables in [&mut ledger.added, &mut ledger.excluded] {
            *tables = (0..data.u32()?).map(|_| data.u32().map(Oid)).collect::<Result<_, _>>()?;
        }
        for _ in 0..data.u32()? {
            let column = (Oid(data.u32()?), data.u32()? as i16);
            let patterns = (0..data.u32()?).map(|_| data.c_string().map(|it| String::from_utf8_lossy(it).into_owned()));
            ledger.hidden.insert(column, patterns.collect::<Result<_, _>>()?);
        }
        for _ in 0..data.u32()? {
            let (table, stage, file) = (Oid(data.u32()?), data.u32()? as usize, Oid(data.u32()?));
            let stages = [Stage::New, Stage::Stale, Stage::Emptied, Stage::Begun(file)];
            let stage = *stages.get(stage).ok_or(Malformed("a snapshot's stage is unknown"))?;
            let mut copy = TableCopy { next_block: data.u32()?, ..TableCopy::new(stage) };
            for _ in 0..data.u32()? {
                copy.strays.set(Tid { block: data.u32()?, offset: data.u32()? as u16 }, true);
            }
            ledger.copies.insert(table, copy);
        }
        Ok(ledger)
    }
}

#[cfg(any(test, fuzzing))]
mod tests {
    use super::*;
    use crate::base::fuzz::{fuzz, fuzzed};

    fn at(block: u32) -> Option<Tid> {
        Some(Tid { block, offset: 1 })
    }

    #[test]
    fn a_row_stays_on_its_side_through_its_updates() {
        let mut copy = TableCopy { next_block: 10, ..TableCopy::new(Stage::Begun(Oid(1))) };
        assert!(copy.passes(None, at(3)) && !copy.passes(None, at(10)));
        assert!(copy.passes(at(3), at(20)) && copy.passes(at(20), at(21)) && copy.passes(at(21), None));
        assert!(!copy.passes(at(10), at(4)) && !copy.passes(at(4), at(5)));
        assert_eq!(copy.strays.sorted(), [at(5).unwrap()]);
    }

    fuzzed!(saved: it_is_read_back_whole_and_damage_is_read_or_refused);
    fn it_is_read_back_whole_and_damage_is_read_or_refused() {
        let mut copy = TableCopy { next_block: 10, ..TableCopy::new(Stage::Begun(Oid(7))) };
        copy.passes(at(3), at(20));
        let ledger = Ledger {
            copies: [(Oid(1), copy), (Oid(2), TableCopy::new(Stage::Stale))].into(),
            added: [Oid(3)].into(),
            excluded: [Oid(4), Oid(5)].into(),
            hidden: [((Oid(6), 2), ["t.é".to_owned()].into())].into(),
            last_cut: (Lsn(8), 9),
        };
        assert_eq!(Ledger::from_bytes(&ledger.to_bytes()), Ok(ledger.clone()));
        fuzz(&[ledger.to_bytes()], 3000, |_, bytes| Ledger::from_bytes(bytes).is_ok());
    }
}
