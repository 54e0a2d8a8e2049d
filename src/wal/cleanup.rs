//! Records that prune, vacuum or freeze a heap page (`access/heapam_xlog.h`). They change no row, only what holds it.

use super::{Body, Locator, Record, Rmgr};
use crate::base::{Cursor, Malformed, Xid};

/// What becomes of a line pointer or its tuple.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Fate {
    /// The tuple is gone, and the pointer leads to a later version of the row.
    Redirected {
        to: u16,
    },
    /// The tuple is gone, but an index may still lead here.
    Dead,
    Unused,
    /// The tuple's header gets these values.
    Frozen {
        xmax: Xid,
        infomask2: u16,
        infomask: u16,
    },
}

impl Fate {
    pub fn name(self) -> &'static str {
        match self {
            Self::Redirected { .. } => "redirected",
            Self::Dead => "dead",
            Self::Unused => "unused",
            Self::Frozen { .. } => "frozen",
        }
    }
}

#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Cleanup<'a> {
    pub file: Locator,
    pub block: u32,
    /// The record has the page's image instead of the offsets.
    pub is_only_in_image: bool,
    redirected: &'a [u8],
    dead: &'a [u8],
    unused: &'a [u8],
    /// Up to 15, an `xl_heap_freeze_tuple` for each tuple.
    entries: &'a [u8],
    /// From 16, `xl_heap_freeze_plan`s that each apply to a run of `frozen`.
    plans: &'a [u8],
    frozen: &'a [u8],
}

const PLAN_SIZE: usize = 12;

fn words(bytes: &[u8]) -> impl Iterator<Item = u16> + Clone {
    bytes.as_chunks().0.iter().map(|word| u16::from_le_bytes(*word))
}

impl<'a> Cleanup<'a> {
    /// `None` for any other kind of record.
    pub fn parse(record: Record<'_>, body: &Body<'a>) -> Result<Option<Self>, Malformed> {
        let opcode = record.info() & 0x70;
        let Some(block) = body.block(0).filter(|_| record.rmgr() == Rmgr::HEAP2 && (0x10..=0x30).contains(&opcode))
        else {
            return Ok(None);
        };
        let mut cleanup = Self { file: block.file, block: block.number, ..Self::default() };
        if block.data.is_empty() {
            return Ok(Some(Self { is_only_in_image: block.image.is_some_and(|image| image.header.apply), ..cleanup }));
        }
        let (mut data, count_at) = (Cursor::new(block.data), |at| Cursor::at(body.main, at)?.u16().map(usize::from));
        match (opcode, body.major.0) {
            (_, 17..) => {
                let flags = Cursor::at(body.main, (!body.major.since(19)).into())?.u8()?;
                let mut array = |flag: u8, padding, item_size| {
                    if flags & flag == 0 {
                        return Ok(&[][..]);
                    }
                    let count = data.u16()?;
                    data.take(padding)?;
                    data.items(count.into(), item_size)
                };
                (cleanup.plans, cleanup.redirected) = (array(0x10, 2, PLAN_SIZE)?, array(0x20, 0, 4)?);
                (cleanup.dead, cleanup.unused) = (array(0x40, 0, 2)?, array(0x80, 0, 2)?);
                cleanup.frozen = data.rest();
            }
            (0x10, _) => {
                (cleanup.redirected, cleanup.dead) = (data.items(count_at(4)?, 4)?, data.items(count_at(6)?, 2)?);
                cleanup.unused = data.rest();
            }
            (0x20, 14..) => cleanup.unused = data.items(count_at(0)?, 2)?,
            (_, 16) => (cleanup.plans, cleanup.frozen) = (data.items(count_at(4)?, PLAN_SIZE)?, data.rest()),
            _ => cleanup.entries = data.items(count_at(4)?, PLAN_SIZE)?,
        }
        Ok(Some(cleanup))
    }

    /// Each offset that the record names.
    pub fn fates(&self) -> impl Iterator<Item = (u16, Fate)> + use<'a> {
        // Either struct is an xmax and four words.
        let structs = |bytes: &'a [u8]| {
            bytes.as_chunks::<PLAN_SIZE>().0.iter().map(|&[a, b, c, d, ref rest @ ..]| {
                let word = |nth: usize| u16::from_le_bytes([rest[2 * nth], rest[2 * nth + 1]]);
                (Xid(u32::from_le_bytes([a, b, c, d])), [0, 1, 2, 3].map(word))
            })
        };
        let entries = structs(self.entries)
            .map(|(xmax, [offset, infomask2, infomask, _])| (offset, Fate::Frozen { xmax, infomask2, infomask }));
        let planned = structs(self.plans).flat_map(|(xmax, [infomask2, infomask, _, count])| {
            std::iter::repeat_n(Fate::Frozen { xmax, infomask2, infomask }, count.into())
        });
        let redirected = words(self.redirected).step_by(2).zip(words(self.redirected).skip(1).step_by(2));
        redirected
            .map(|(from, to)| (from, Fate::Redirected { to }))
            .chain(words(self.dead).map(|offset| (offset, Fate::Dead)))
            .chain(words(self.unused).map(|offset| (offset, Fate::Unused)))
            .chain(entries)
            .chain(words(self.frozen).zip(planned))
    }
}
