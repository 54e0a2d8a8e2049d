//! The map of a block increment, which says where the newest copy of each block is.
//!
//! Blocks are compressed and encrypted in groups, the super blocks. The map goes through the file in order. Each entry
//! names a backup, and then super blocks that lie one after another in it. Numbers are varints with flags in their low
//! bits, and leave out what is the same as in that backup's entry before.

use std::collections::hash_map::Entry;
use std::ops::Range;

use crate::base::{Cursor, Malformed, Map};

/// pgBackRest makes them of a few megabytes at most, unless it is told otherwise.
pub(super) const MAX_SUPER_BLOCK: u64 = 256 << 20;
const INVALID: Malformed = Malformed("the block map is invalid");

#[derive(Clone, Copy)]
pub(super) struct Shape {
    pub block_size: u64,
    pub checksum_len: usize,
}

/// The next bytes of the file.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Run {
    /// The backup, by its place in the manifest's list.
    pub reference: usize,
    /// Zero if the file has an object of its own there.
    pub bundle: u64,
    /// The super block, within that object.
    pub stored: Range<u64>,
    /// Within what the super block unpacks to. The last block of a file may be short.
    pub wanted: Range<u64>,
}

/// The last super block that the map has named in a backup.
struct Last {
    bundle: u64,
    stored: Range<u64>,
    unpacked_len: u64,
    next_block: u64,
}

/// Numbers past 2^48 are refused, so that sums and products of them need no further check.
fn varint(input: &mut Cursor<'_>) -> Result<u64, Malformed> {
    let mut value = 0;
    for shift in (0..49).step_by(7) {
        let byte = input.u8()?;
        value |= u64::from(byte & 0x7F) << shift;
        if byte < 0x80 {
            return Ok(value);
        }
    }
    Err(INVALID)
}

fn varint_if(is_there: bool, input: &mut Cursor<'_>) -> Result<u64, Malformed> {
    if is_there { varint(input) } else { Ok(0) }
}

pub(super) fn parse(bytes: &[u8], shape: Shape) -> Result<Vec<Run>, Malformed> {
    let (input, mut known, mut runs) = (&mut Cursor::new(bytes), Map::<usize, Last>::default(), Vec::new());
    if varint(input)? & 1 != 0 || shape.block_size == 0 || shape.checksum_len == 0 {
        return Err(INVALID);
    }
    let mut stored_len = 0;
    loop {
        let entry = varint(input)?;
        let (reference, [is_last_entry, second, third]) = ((entry >> 3) as usize, flags(entry));
        let (last, mut goes_on) = match known.entry(reference) {
            Entry::Vacant(vacant) => {
                let (bundle, start) = (varint_if(second, input)?, varint_if(third, input)?);
                (
                    vacant.insert(Last { bundle, stored: start..start, unpacked_len: shape.block_size, next_block: 0 }),
                    false,
                )
            }
            // Newer blocks have split its last super block, and here is more of that.
            Entry::Occupied(last) if second => (last.into_mut(), true),
            Entry::Occupied(mut last) => {
                last.get_mut().stored.end += varint_if(third, input)?;
                (last.into_mut(), false)
            }
        };
        loop {
            let (mut is_last, mut is_part) = (third, true);
            if !std::mem::take(&mut goes_on) {
                let (head, is_resized);
                head = varint(input)?;
                [is_last, is_resized, is_part] = flags(head);
                let zigzag = (head >> 4).cast_signed() ^ -((head >> 3) & 1).cast_signed();
                let len = if stored_len == 0 { Some(head >> 3) } else { u64::checked_add_signed(stored_len, zigzag) };
                let end = len.and_then(|len| last.stored.end.checked_add(len)).filter(|end| end >> 48 == 0);
                (last.stored, last.next_block) = (last.stored.end..end.ok_or(INVALID)?, 0);
                if is_resized {
                    let size = varint(input)?;
                    last.unpacked_len =
                        (size >> 1).saturating_mul(shape.block_size).saturating_add(varint_if(size & 1 != 0, input)?);
                }
            }
            stored_len = last.stored.end - last.stored.start;
            let mut count = last.unpacked_len.div_ceil(shape.block_size);
            if is_part {
                let part = varint(input)?;
                (count, last.next_block) = ((part >> 1) + 1, last.next_block + varint_if(part & 1 != 0, input)?);
            }
            // The whole file's checksum is checked in place of the blocks'.
            input.items(count as usize, shape.checksum_len)?;
            let [start, end] = [0, count].map(|nth| (last.next_block + nth).saturating_mul(shape.block_size));
            if last.unpacked_len > MAX_SUPER_BLOCK || start >= last.unpacked_len || stored_len == 0 {
                return Err(INVALID);
            }
            let wanted = start..end.min(last.unpacked_len);
            runs.push(Run { reference, bundle: last.bundle, stored: last.stored.clone(), wanted });
            last.next_block += count;
            if is_last {
                break;
            }
        }
        if is_last_entry {
            return Ok(runs);
        }
    }
}

fn flags(number: u64) -> [bool; 3] {
    [1, 2, 4].map(|bit| number & bit != 0)
}

#[cfg(any(test, fuzzing))]
mod tests {
    use super::*;
    use crate::base::fuzz::{fuzz, fuzzed};

    fuzzed!(manifests: a_split_super_block_goes_on_and_a_damaged_map_is_read_or_refused);
    fn a_split_super_block_goes_on_and_a_damaged_map_is_read_or_refused() {
        // Of the first backup's super block of three blocks, the second backup has replaced the middle one.
        let sample = [[0, 4, 50, 5 << 3 | 7, 3 << 1, 0, b'a'], [1 << 3 | 2, 9, 3 << 3 | 1, b'b', 7, 1, 1]].concat();
        let (sample, shape) = ([&sample[..], b"c"].concat(), Shape { block_size: 10, checksum_len: 1 });
        let run = |reference, bundle, stored, wanted| Run { reference, bundle, stored, wanted };
        assert_eq!(
            parse(&sample, shape).unwrap(),
            [run(0, 0, 50..55, 0..10), run(1, 9, 0..3, 0..10), run(0, 0, 50..55, 20..30)]
        );
        fuzz(&[sample], 5000, |_, bytes| parse(bytes, shape).is_ok());
    }
}
