//! The fields of heap records (`access/heapam_xlog.h`).

use super::layout::Member::*;
use super::layout::{Member, Struct};
use super::{Described, Field, Fields, FlagNames, list, xact};
use crate::base::{Cursor, V9_6};
use crate::wal::{Body, Cleanup, Content, Fate, Operation, Record};

const INSERT: Member = Flags8(
    "flags",
    &[
        "ALL_VISIBLE_CLEARED",
        "LAST_IN_MULTI",
        "IS_SPECULATIVE",
        "CONTAINS_NEW_TUPLE",
        "ON_TOAST_RELATION",
        "ALL_FROZEN_SET",
    ],
);
const DELETE: FlagNames =
    &["ALL_VISIBLE_CLEARED", "CONTAINS_OLD_TUPLE", "CONTAINS_OLD_KEY", "IS_SUPER", "IS_PARTITION_MOVE", "NO_LOGICAL"];
const UPDATE: FlagNames = &[
    "OLD_ALL_VISIBLE_CLEARED",
    "NEW_ALL_VISIBLE_CLEARED",
    "CONTAINS_OLD_TUPLE",
    "CONTAINS_OLD_KEY",
    "CONTAINS_NEW_TUPLE",
    "PREFIX_FROM_OLD",
    "SUFFIX_FROM_OLD",
];
const PRUNE: FlagNames = &[
    "",
    "IS_CATALOG_REL",
    "CLEANUP_LOCK",
    "HAS_CONFLICT_HORIZON",
    "HAS_FREEZE_PLANS",
    "HAS_REDIRECTIONS",
    "HAS_DEAD_ITEMS",
    "HAS_NOW_UNUSED_ITEMS",
    "VM_ALL_VISIBLE",
    "VM_ALL_FROZEN",
];
const INFOBITS: FlagNames = &["IS_MULTI", "LOCK_ONLY", "EXCL_LOCK", "KEYSHR_LOCK", "KEYS_UPDATED"];
const INFOMASK: FlagNames = &[
    "HASNULL",
    "HASVARWIDTH",
    "HASEXTERNAL",
    "HASOID_OLD",
    "XMAX_KEYSHR_LOCK",
    "COMBOCID",
    "XMAX_EXCL_LOCK",
    "XMAX_LOCK_ONLY",
    "XMIN_COMMITTED",
    "XMIN_INVALID",
    "XMAX_COMMITTED",
    "XMAX_INVALID",
    "XMAX_IS_MULTI",
    "UPDATED",
    "MOVED_OFF",
    "MOVED_IN",
];
const HORIZON: Member = U32("conflict_horizon");
const IS_CATALOG: Member = Since(16, &Bool("is_catalog"));

/// A tuple's `t_infomask2`, which also holds its number of columns, and its `t_infomask`.
pub(crate) fn describe_masks(infomask2: u16, infomask: u16, out: &mut dyn Fields) {
    out.put("natts", Field::number(infomask2 & 0x07FF));
    out.put("infomask", Field::Flags(infomask.into(), INFOMASK));
    out.put("infomask2", Field::Flags(u32::from(infomask2 >> 13), &["KEYS_UPDATED", "HOT_UPDATED", "HEAP_ONLY"]));
}

pub(super) fn describe(record: Record<'_>, body: &Body<'_>, mut main: Struct<'_, '_>) -> Described {
    let opcode = record.info() & 0x70;
    if let Content::Heap(heap) = record.content(body)? {
        return operation(heap.operation, main);
    }
    match (opcode, body.major.0) {
        (0x00, _) => main.show(&[
            U32("mapped_xid"),
            U32("database"),
            U32("relation"),
            U64("offset"),
            U32("mappings"),
            Position("start_lsn"),
        ]),
        (0x10, ..=16) => main.show(&[HORIZON, U16("nredirected"), U16("ndead"), IS_CATALOG]),
        (0x20, ..=13) | (0x30, 14..=15) => main.show(&[U32("cutoff_xid"), U16("ntuples")]),
        (0x20, 14..=16) => main.show(&[U16("nunused")]),
        (0x30, ..=13) => main.show(&[File("file"), HORIZON]),
        (0x30, 16) => main.show(&[HORIZON, U16("nplans"), IS_CATALOG]),
        (0x10..=0x30, _) => {
            // Before 19, the first byte is the reason.
            let flags = main.data.u16()? >> if body.major.since(19) { 0 } else { 8 };
            main.out.put("flags", Field::Flags(flags.into(), PRUNE));
            main.data.u32().into_iter().for_each(|xid| main.out.put("conflict_horizon", Field::number(xid)));
            Ok(())
        }
        (0x40, _) => {
            main.show(&[HORIZON, Since(V9_6, &Flags8("flags", &["ALL_VISIBLE", "ALL_FROZEN", "IS_CATALOG_REL"]))])
        }
        _ => main.show(&[U32("top_xid"), Cid("cmin"), Cid("cmax"), Cid("combocid"), File("file"), ItemPointer("tid")]),
    }?;
    Cleanup::parse(record, body)?.inspect(|cleanup| offsets(cleanup, main.out));
    Ok(())
}

fn operation(operation: Operation<'_>, mut main: Struct<'_, '_>) -> Described {
    const INFOBITS_SET: Member = Flags8("infobits", INFOBITS);
    match operation {
        Operation::Insert(insert) => {
            main.show(&[U16("offnum"), INSERT])?;
            tuple("new_tuple", insert.tuple, main.out)
        }
        Operation::MultiInsert(insert) => {
            main.show(&[INSERT])?;
            main.out.put("ntuples", Field::number(insert.count));
            list(main.out, "offsets", insert.tuples().flatten().map(|(offset, _)| Field::number(offset)));
            main.out.open_list("new_tuples");
            insert.tuples().try_for_each(|each| tuple("", each?.1, main.out))?;
            main.out.close();
            Ok(())
        }
        Operation::Delete(delete) => {
            main.show(&[U32("xmax"), U16("offnum"), INFOBITS_SET, Flags8("flags", DELETE)])?;
            tuple("old_tuple", delete.old, main.out)
        }
        Operation::Update(update) => {
            main.show(&[U32("old_xmax"), U16("old_offnum"), Flags8("old_infobits", INFOBITS)])?;
            main.show(&[Flags8("flags", UPDATE), U32("new_xmax"), U16("new_offnum")])?;
            for (name, len) in [("prefix", update.prefix), ("suffix", update.suffix)] {
                if len > 0 {
                    main.out.put(name, Field::size(len));
                }
            }
            tuple("old_tuple", update.old, main.out)?;
            tuple("new_tuple", update.new, main.out)
        }
        Operation::Truncate(truncate) => {
            main.show(&[U32("database"), U32("nrelids"), Flags8("flags", &["CASCADE", "RESTART_SEQS"])])?;
            main.numbers("relids", truncate.relations.len() / 4)
        }
        Operation::Confirm => main.show(&[U16("offnum")]),
        Operation::Lock(_) | Operation::LockUpdated(_) => main.show(&[
            U32("xmax"),
            U16("offnum"),
            INFOBITS_SET,
            Since(V9_6, &Flags8("flags", &["ALL_FROZEN_CLEARED"])),
        ]),
        Operation::Inplace(_) => {
            main.show(&[U16("offnum")])?;
            if main.major.since(18) { xact::standalone_invalidations(main) } else { Ok(()) }
        }
    }
}

/// `xl_heap_header`, if the record has the tuple.
fn tuple(name: &str, tuple: &[u8], out: &mut dyn Fields) -> Described {
    if !tuple.is_empty() {
        let mut data = Cursor::new(tuple);
        out.open_group(name);
        describe_masks(data.u16()?, data.u16()?, out);
        out.put("hoff", Field::number(data.u8()?));
        out.put("length", Field::size(data.rest().len()));
        out.close();
    }
    Ok(())
}

fn offsets(cleanup: &Cleanup<'_>, out: &mut dyn Fields) {
    if cleanup.is_only_in_image {
        return out.put("offsets_only_in_image", Field::Bool(true));
    }
    for name in ["redirected", "dead", "unused", "frozen"] {
        let mut fates = cleanup.fates().filter(|(_, fate)| fate.name() == name).peekable();
        if fates.peek().is_none() {
            continue;
        }
        out.open_list(name);
        for (offset, fate) in fates {
            match fate {
                Fate::Redirected { to } => list(out, "", [offset, to].map(Field::number)),
                _ => out.put("", Field::number(offset)),
            }
        }
        out.close();
    }
}
