//! Replays several logs as one, by LSN.
//!
//! A backend does one thing at a time, so only a subtransaction and its ancestors overlap. A log is opened when its
//! first entry is due, which keeps as few blocks in memory as the savepoints were deep.

use std::collections::BTreeMap;

use super::Entry;
use super::log::Log;
use super::spill::Spill;
use crate::base::{Lsn, SpillError};

/// A log and the block of it that is being read.
#[derive(Default)]
struct Reading {
    log: Log,
    block: Vec<u8>,
    offset: usize,
}

impl Reading {
    /// Gives the entries up to `limit`, and returns the LSN of the next one.
    fn read_until<E: From<SpillError>>(
        &mut self,
        limit: Lsn,
        spill: &Spill,
        each: &mut impl FnMut(&[u8]) -> Result<(), E>,
    ) -> Result<Option<Lsn>, E> {
        loop {
            let rest = &self.block[self.offset..];
            let len = Entry::outlines(rest).take_while(|&(lsn, _)| lsn <= limit).map(|(_, size)| size).sum();
            each(&rest[..len])?;
            self.offset += len;
            if let Some((next, _)) = Entry::outlines(&rest[len..]).next() {
                return Ok(Some(next));
            }
            self.offset = 0;
            if !self.log.pop_block(spill, &mut self.block)? {
                self.block = std::mem::take(&mut self.log.tail);
                if self.block.is_empty() {
                    return Ok(None);
                }
            }
        }
    }
}

/// Empties the logs. With none `adopted`, `own` can take more entries afterwards.
#[inline]
pub(super) fn drain<E: From<SpillError>>(
    own: &mut Log,
    adopted: &mut Vec<Log>,
    spill: &Spill,
    mut each: impl FnMut(&[u8]) -> Result<(), E>,
) -> Result<(), E> {
    if adopted.is_empty() {
        let mut block = Vec::new();
        while own.pop_block(spill, &mut block)? {
            each(&block)?;
        }
        each(&own.tail)?;
        own.clear_tail();
        return Ok(());
    }
    merge(own, std::mem::take(adopted), spill, each)
}

#[inline(never)]
fn merge<E: From<SpillError>>(
    own: &mut Log,
    mut adopted: Vec<Log>,
    spill: &Spill,
    mut each: impl FnMut(&[u8]) -> Result<(), E>,
) -> Result<(), E> {
    adopted.push(std::mem::take(own));
    adopted.sort_by_key(|log| std::cmp::Reverse(log.first_lsn));
    // By the LSN of the next entry. The count keeps keys apart whatever the log holds.
    let mut opened: BTreeMap<(Lsn, usize), Reading> = BTreeMap::new();
    loop {
        let due = |opened: &BTreeMap<(Lsn, usize), _>| opened.first_key_value().map_or(Lsn::MAX, |((lsn, _), _)| *lsn);
        let (order, mut reading) = match adopted.pop_if(|log| log.first_lsn < due(&opened)) {
            Some(log) => (adopted.len(), Reading { log, ..Reading::default() }),
            None => match opened.pop_first() {
                Some(((_, order), reading)) => (order, reading),
                None => return Ok(()),
            },
        };
        let limit = due(&opened).min(adopted.last().map_or(Lsn::MAX, |log| log.first_lsn));
        if let Some(next) = reading.read_until(limit, spill, &mut each)? {
            opened.insert((next, order), reading);
        }
    }
}
