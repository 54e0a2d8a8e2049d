//! The transaction fields of a stored tuple's header (`access/htup_details.h`), as redo sets them.

use crate::base::Xid;
use crate::tuple::Tuple;
use crate::wal::{Operation, Tid, Xmax};

/// `SizeofHeapTupleHeader`.
pub(super) const SIZE: usize = Tuple::OMITTED + Tuple::HEADER;

const XMAX: usize = 4;
const CTID: usize = 12;
const INFOMASK2: usize = 18;
const INFOMASK: usize = 20;

const HEAP_XMAX_BITS: u16 = 0x1CD0;
const HEAP_MOVED: u16 = 0xC000;
const HEAP_KEYS_UPDATED: u16 = 0x2000;
const HEAP_HOT_UPDATED: u16 = 0x4000;
/// Each `XLHL_*` bit with the `t_infomask` bit that it stands for.
const INFOBITS: [(u8, u16); 4] = [(0x01, 0x1000), (0x02, 0x0080), (0x04, 0x0040), (0x08, 0x0010)];
const XLHL_XMAX_LOCK_ONLY: u8 = 0x02;
const XLHL_KEYS_UPDATED: u8 = 0x10;
/// The `t_ctid` of a row that an update moved to another partition.
const MOVED_PARTITIONS: Tid = Tid { block: u32::MAX, offset: 0xFFFD };

/// The fields that the log leaves out of a new tuple.
pub(super) fn fresh(xmin: Xid, xmax: Xid, tid: Tid) -> [u8; Tuple::OMITTED] {
    let mut header = [0; Tuple::OMITTED];
    header[..XMAX].copy_from_slice(&xmin.0.to_le_bytes());
    set_xmax(&mut header, xmax);
    set_ctid(&mut header, tid);
    header
}

/// Applies a record that only changes the header of the tuple at `tid`. `stored` has a whole header.
pub(super) fn mark(stored: &mut [u8], tid: Tid, operation: Operation<'_>) {
    match operation {
        Operation::Delete(delete) if delete.is_super() => {
            set_locks(stored, delete.xmax);
            set_successor(stored, tid, false);
            stored[..XMAX].fill(0);
        }
        Operation::Delete(delete) => {
            supersede(stored, delete.xmax, if delete.is_partition_move() { MOVED_PARTITIONS } else { tid }, false);
        }
        Operation::Lock(xmax) | Operation::LockUpdated(xmax) => {
            set_xmax(stored, xmax.raw);
            set_locks(stored, xmax);
            // Unless a multixact keeps an update beside the lock, any earlier update has aborted.
            if matches!(operation, Operation::Lock(_)) && xmax.infobits & XLHL_XMAX_LOCK_ONLY != 0 {
                set_successor(stored, tid, false);
            }
        }
        Operation::Confirm => set_ctid(stored, tid),
        _ => {}
    }
}

/// Marks a tuple as deleted, or as updated to the one at `successor`. `stored` has a whole header.
pub(super) fn supersede(stored: &mut [u8], xmax: Xmax, successor: Tid, is_hot: bool) {
    set_xmax(stored, xmax.raw);
    set_locks(stored, xmax);
    set_successor(stored, successor, is_hot);
}

fn set_locks(header: &mut [u8], xmax: Xmax) {
    let locks = INFOBITS.iter().filter(|(bit, _)| xmax.infobits & bit != 0).map(|(_, flag)| flag).sum();
    replace_bits(header, INFOMASK, HEAP_XMAX_BITS | HEAP_MOVED, locks);
    let keys = if xmax.infobits & XLHL_KEYS_UPDATED != 0 { HEAP_KEYS_UPDATED } else { 0 };
    replace_bits(header, INFOMASK2, HEAP_KEYS_UPDATED, keys);
}

fn set_successor(header: &mut [u8], successor: Tid, is_hot: bool) {
    set_ctid(header, successor);
    replace_bits(header, INFOMASK2, HEAP_HOT_UPDATED, if is_hot { HEAP_HOT_UPDATED } else { 0 });
}

fn set_xmax(header: &mut [u8], xmax: Xid) {
    header[XMAX..XMAX + 4].copy_from_slice(&xmax.0.to_le_bytes());
}

fn set_ctid(header: &mut [u8], tid: Tid) {
    // The block number is stored as two halves, the high one first.
    header[CTID..CTID + 4].copy_from_slice(&tid.block.rotate_left(16).to_le_bytes());
    header[CTID + 4..CTID + 6].copy_from_slice(&tid.offset.to_le_bytes());
}

fn replace_bits(header: &mut [u8], at: usize, mask: u16, bits: u16) {
    let word = u16::from_le_bytes([header[at], header[at + 1]]) & !mask | bits;
    header[at..at + 2].copy_from_slice(&word.to_le_bytes());
}
