//! The records of 9.4, which are checked and then rewritten in place as 9.5 would have framed them.
//!
//! A record of 9.4 has a header of 32 bytes, its data, and up to four backup blocks. It has no block references: a heap
//! record's data starts with the file and the TID. Nothing but this file knows that.
//!
//! Invariant: a rewritten record is never longer than it was, so it stays at its own position in a chunk.
//!
//! PostgreSQL's counterparts, in 9.4: `access/xlog.h`, `access/heapam_xlog.h` and `access/xact.h`.

use super::body::{BKPBLOCK_HAS_IMAGE, BKPBLOCK_SAME_REL, BKPBLOCK_WILL_INIT, write_trailer};
use super::{Fault, Locator, OriginId, Record, Rmgr, Tid, crc};
use crate::base::{Cursor, Lsn, Malformed, Xid};

const HEADER: usize = 32;
const XLOG_HEAP_INIT_PAGE: u8 = 0x80;
const CONTAINS_NEW_TUPLE: u8 = 0x10;
/// A body that no parser takes, so that a record which makes no sense is reported like any other.
const NONSENSE: &[u8] = &[0x80];

/// Checks a whole record, rewrites it, and returns its new length. Its `xl_tot_len` stays as it was.
#[inline(never)]
pub(super) fn reframe(bytes: &mut [u8], previous: Option<Lsn>) -> Result<usize, Fault> {
    let found = bytes.len() as u32;
    let (header, rest) = bytes.split_first_chunk::<HEADER>().ok_or(Fault::Length { found })?;
    let word = |at: usize| u32::from_le_bytes(header.as_chunks().0[at / 4]);
    let (computed, stored) = (crc::legacy(&[rest, &header[..24]]), word(24));
    let found = Lsn(u64::from(word(16)) | u64::from(word(20)) << 32);
    match previous {
        _ if computed != stored => return Err(Fault::Checksum { computed, stored }),
        Some(expected) if expected != found => return Err(Fault::BackLink { found, expected }),
        _ => {}
    }
    let (rmgr, info) = (Rmgr(header[13]), header[12]);
    let mut new = New { rmgr, info: info & 0xF0, blocks: Vec::new(), main: Vec::new() };
    let body = new.read(info, word(8) as usize, rest).map(|()| new.body());
    let body = body.ok().filter(|body| Record::HEADER + body.len() <= bytes.len()).unwrap_or_else(|| NONSENSE.into());
    let (info, rmgr) = (new.info, new.rmgr);
    bytes.copy_within(16..24, 8);
    bytes[16..Record::HEADER].copy_from_slice(&[info, rmgr.0, 0, 0, 0, 0, 0, 0]);
    bytes[Record::HEADER..][..body.len()].copy_from_slice(&body);
    Ok(Record::HEADER + body.len())
}

#[derive(Clone, Default)]
struct Block<'a> {
    file: Locator,
    fork: u8,
    number: u32,
    will_init: bool,
    /// Where its hole is, and its bytes.
    image: Option<(u16, &'a [u8])>,
    data: Vec<u8>,
}

impl<'a> Block<'a> {
    /// `BkpBlock` and its page, as `xl_heap_newpage` has them too.
    fn backup(data: &mut Cursor<'a>) -> Result<Self, Malformed> {
        /// A build of 9.4 with another size is refused by its `pg_control`.
        const BLCKSZ: u16 = 8192;
        let (file, fork, number) = (Locator::parse(data)?, data.u32()? as u8 & 0x0F, data.u32()?);
        let (hole_offset, hole_len) = (data.u16()?, data.u16()?);
        let bytes = data.take(BLCKSZ.checked_sub(hole_len).ok_or(Malformed::SHORT)?.into())?;
        Ok(Self { file, fork, number, image: Some((hole_offset, bytes)), ..Self::default() })
    }
}

/// A record in today's terms.
struct New<'a> {
    rmgr: Rmgr,
    info: u8,
    /// By their ids.
    blocks: Vec<Block<'a>>,
    main: Vec<u8>,
}

impl<'a> New<'a> {
    fn read(&mut self, info: u8, len: usize, bytes: &'a [u8]) -> Result<(), Malformed> {
        let mut backups = Cursor::new(bytes);
        let mut data = Cursor::new(backups.take(len)?);
        for _ in 0..(info & 0x0F).count_ones() {
            self.blocks.push(Block::backup(&mut backups)?);
        }
        match (self.rmgr, self.info & 0x70) {
            (Rmgr::XLOG, _) if self.info == 0xA0 => self.blocks = vec![Block::backup(&mut data)?],
            // `XLOG_HEAP_NEWPAGE` became `XLOG_FPI`.
            (Rmgr::HEAP, 0x50) => {
                (self.rmgr, self.info, self.blocks) = (Rmgr::XLOG, 0xB0, vec![Block::backup(&mut data)?]);
            }
            (Rmgr::HEAP, 0x20 | 0x40) => self.update(data)?,
            (Rmgr::HEAP, opcode) | (Rmgr::HEAP2, opcode @ 0x60) => self.one_tuple(opcode, data)?,
            (Rmgr::HEAP2, opcode @ (0x10 | 0x20 | 0x40 | 0x50)) => self.one_page(opcode, data)?,
            (Rmgr::XACT, opcode @ (0x00 | 0x20..=0x40 | 0x60)) => self.outcome(opcode, data)?,
            _ => self.main = data.rest().to_vec(),
        }
        Ok(())
    }

    /// Gives a heap page the id `id`, with its image if the record has one.
    fn refer(&mut self, id: usize, file: Locator, number: u32) -> &mut Block<'a> {
        let backup = self.blocks.iter().position(|it| (it.file, it.fork, it.number) == (file, 0, number));
        let block = backup.map_or(Block { file, number, ..Block::default() }, |at| self.blocks.remove(at));
        let (id, will_init) = (id.min(self.blocks.len()), id == 0 && self.info & XLOG_HEAP_INIT_PAGE != 0);
        self.blocks.insert(id, Block { will_init, ..block });
        &mut self.blocks[id]
    }

    fn one_tuple(&mut self, opcode: u8, mut data: Cursor<'a>) -> Result<(), Malformed> {
        let (file, Tid { block, offset }) = (Locator::parse(&mut data)?, Tid::parse(&mut data)?);
        let offset = offset.to_le_bytes();
        self.main = match opcode {
            0x00 => [&offset[..], &[insert_flags(data.array::<3>()?[2])]].concat(),
            0x70 => offset.into(),
            _ => {
                let (_padding, xmax, infobits) = (data.take(2)?, data.take(4)?, data.take(1)?);
                let flags = if opcode == 0x10 { vec![delete_flags(data.u8()?)] } else { Vec::new() };
                [xmax, &offset, infobits, &flags, data.take(data.rest().len())?].concat()
            }
        };
        self.refer(0, file, block).data = data.rest().to_vec();
        Ok(())
    }

    fn update(&mut self, mut data: Cursor<'a>) -> Result<(), Malformed> {
        let (file, old, _padding) = (Locator::parse(&mut data)?, Tid::parse(&mut data)?, data.take(2)?);
        let (old_xmax, new_xmax, new) = (data.take(4)?, data.take(4)?, Tid::parse(&mut data)?);
        let [infobits, flags] = data.array()?;
        let block = self.refer(0, file, new.block);
        if block.image.is_none() || flags & CONTAINS_NEW_TUPLE != 0 {
            // The lengths of the prefix and the suffix, then `xl_heap_header_len` and the tuple.
            let (shared, len) = (data.take(2 * (flags & 0x60).count_ones() as usize)?, data.u16()?);
            block.data = [shared, data.take(5 + usize::from(len))?].concat();
        }
        if old.block != new.block {
            self.refer(1, file, old.block);
        }
        let old_tuple = data.rest().get(2..).unwrap_or_default();
        let [old, new] = [old, new].map(|tid| tid.offset.to_le_bytes());
        self.main = [old_xmax, &old, &[infobits, flags], new_xmax, &new, old_tuple].concat();
        Ok(())
    }

    fn one_page(&mut self, opcode: u8, mut data: Cursor<'a>) -> Result<(), Malformed> {
        let (file, block) = (Locator::parse(&mut data)?, data.u32()?);
        self.main = match opcode {
            0x10 => data.take(8)?.into(),
            0x20 => data.take(6)?.into(),
            0x40 => data.take(4)?.into(),
            // The byte of padding is left out, or the record could grow by one.
            _ => {
                let (flags, _padding, count) = (insert_flags(data.u8()?), data.u8()?, data.u16()?);
                let offsets = if self.info & XLOG_HEAP_INIT_PAGE == 0 { data.items(count.into(), 2)? } else { &[] };
                [&[flags][..], &count.to_le_bytes(), offsets].concat()
            }
        };
        // The array of tuples to freeze is aligned.
        let rest = data.rest().get(if opcode == 0x20 { 2 } else { 0 }..).unwrap_or_default();
        self.refer(0, file, block).data = rest.to_vec();
        Ok(())
    }

    fn outcome(&mut self, opcode: u8, mut data: Cursor<'a>) -> Result<(), Malformed> {
        let prepared = if matches!(opcode, 0x30 | 0x40) { &data.take(8)?[..4] } else { &[] };
        let time = data.take(8)?;
        let (counts, database) = match opcode {
            0x60 => ([0, data.u32()?, 0], &[][..]),
            0x20 | 0x40 => ([data.u32()?, data.u32()?, 0], &[][..]),
            _ => data.take(4).and_then(|_xinfo| Ok(([data.u32()?, data.u32()?, data.u32()?], data.take(8)?)))?,
        };
        let mut list = |count: u32, size| {
            let items = data.items(count as usize, size)?;
            Ok(if count == 0 { Vec::new() } else { [&count.to_le_bytes(), items].concat() })
        };
        let (files, subxids, messages) = (list(counts[0], Locator::SIZE)?, list(counts[1], 4)?, list(counts[2], 16)?);
        // In the order of their bits in `xinfo`.
        let parts = [database, &subxids, &files, &messages, prepared];
        let xinfo = parts.iter().zip(0..).fold(0_u32, |xinfo, (part, bit)| xinfo | u32::from(!part.is_empty()) << bit);
        self.info = 0x80 | if opcode == 0x60 { 0x00 } else { opcode };
        self.main = [time, &xinfo.to_le_bytes(), &parts.concat()].concat();
        Ok(())
    }

    fn body(&self) -> Vec<u8> {
        let (mut out, mut last) = (Vec::new(), None);
        for (id, Block { file, fork, number, will_init, image, data }) in (0..).zip(&self.blocks) {
            let is_same = last.replace(file) == Some(file);
            let flag = |is_set: bool, flag: u8| if is_set { flag } else { 0 };
            let flags = flag(image.is_some(), BKPBLOCK_HAS_IMAGE) | flag(*will_init, BKPBLOCK_WILL_INIT);
            out.extend([id, fork | flags | flag(is_same, BKPBLOCK_SAME_REL)]);
            out.extend((data.len() as u16).to_le_bytes());
            if let Some((hole_offset, bytes)) = image {
                out.extend([(bytes.len() as u16).to_le_bytes(), hole_offset.to_le_bytes()].as_flattened());
                out.push((*hole_offset != 0).into());
            }
            let place = [file.tablespace.0, file.database.0, file.number.0, *number].map(u32::to_le_bytes);
            out.extend(place[if is_same { 3 } else { 0 }..].as_flattened());
        }
        write_trailer(Xid::INVALID, OriginId(0), self.main.len(), &mut out);
        for block in &self.blocks {
            out.extend(block.image.map_or(&[][..], |(_, bytes)| bytes));
            out.extend(&block.data);
        }
        out.extend(&self.main);
        out
    }
}

/// 9.4 has one set of flags for all heap records, which updates have kept.
fn insert_flags(flags: u8) -> u8 {
    flags & 0x01 | (flags & 0x80) >> 6 | (flags & CONTAINS_NEW_TUPLE) >> 1
}

fn delete_flags(flags: u8) -> u8 {
    flags & 0x01 | (flags & 0x0C) >> 1
}

#[cfg(any(test, fuzzing))]
mod tests {
    use super::*;
    use crate::base::Major;
    use crate::base::fuzz::{fuzz, fuzzed};

    /// An input is the record's `xl_info` and `xl_rmid`, the length of its data, and what follows the header.
    fn is_read(input: &[u8]) -> bool {
        let ([info, rmgr, len, rest @ ..], mut header) = (input, [0; HEADER]) else { return false };
        (header[8], header[12], header[13]) = (*len, *info, *rmgr);
        let checksum = crc::legacy(&[rest, &header[..24]]);
        header[24..28].copy_from_slice(&checksum.to_le_bytes());
        let mut bytes = [&header[..], rest].concat();
        let len = reframe(&mut bytes, None).unwrap();
        Record::new(Lsn(0), Lsn(0), &bytes[..len]).parsed(Major(4), |_, _| Ok::<(), Malformed>(())).is_ok()
    }

    fuzzed!(records: a_record_that_makes_no_sense_behind_a_good_checksum_is_read_or_refused);
    fn a_record_that_makes_no_sense_behind_a_good_checksum_is_read_or_refused() {
        let kinds = (0..=Rmgr::HEAP.0).flat_map(|rmgr| (0..16).map(move |kind| [kind << 4, rmgr]));
        let blank = |[info, rmgr]: [u8; 2], len: u8| [vec![info, rmgr, len], vec![0; len.into()]].concat();
        let samples =
            Vec::from_iter(kinds.filter_map(|kind| (20..120).map(|len| blank(kind, len)).find(|it| is_read(it))));
        assert!(samples.len() > 100, "{}", samples.len());
        fuzz(&samples, 50_000, |_, input| is_read(input));
    }
}
