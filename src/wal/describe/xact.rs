//! The fields of transaction records (`access/xact.h`), and invalidation messages (`storage/sinval.h`).

use super::layout::Member::*;
use super::{Described, Field, Fields, FlagNames, Struct, list};
use crate::base::Cursor;
use crate::wal::{Body, Content, Invalidations, Locator, Outcome, Record, Verdict};

#[rustfmt::skip]
const XINFO: FlagNames = &[
    "HAS_DBINFO", "HAS_SUBXACTS", "HAS_RELFILELOCATORS", "HAS_INVALS", "HAS_TWOPHASE", "HAS_ORIGIN", "HAS_AE_LOCKS",
    "HAS_GID", "HAS_DROPPED_STATS", "", "", "", "", "", "", "", "", "", "", "", "", "", "", "", "", "", "", "", "",
    "APPLY_FEEDBACK", "UPDATE_RELCACHE_FILE", "FORCE_SYNC_COMMIT",
];

pub(super) fn describe(record: Record<'_>, body: &Body<'_>, mut main: Struct<'_, '_>) -> Described {
    match record.content(body)? {
        Content::Outcome(outcome) => {
            main.out.put("time", Field::Time(outcome.time));
            if outcome.verdict != Verdict::Prepare && record.info() & 0x80 != 0 {
                main.data.take(8)?;
                main.show(&[Flags32("xinfo", XINFO)])?;
            }
            parts(&outcome, main.out)
        }
        Content::Assignment { .. } => {
            main.show(&[U32("top_xid")])?;
            main.count().and_then(|count| main.numbers("subxids", count))
        }
        Content::Invalidations(messages) => invalidations(messages, main.out),
        _ => Ok(()),
    }
}

/// Those that the record has.
fn parts(outcome: &Outcome<'_>, out: &mut dyn Fields) -> Described {
    if !matches!(outcome.verdict, Verdict::Commit | Verdict::Abort) {
        out.put("prepared_xid", Field::number(outcome.xid.0));
    }
    if !outcome.gid.is_empty() {
        out.put("gid", Field::Text(outcome.gid));
    }
    if outcome.database.0 != 0 {
        out.put("database", Field::number(outcome.database.0));
    }
    if outcome.subxids.iter().next().is_some() {
        list(out, "subxids", outcome.subxids.iter().map(|xid| Field::number(xid.0)));
    }
    if outcome.dropped_files().next().is_some() {
        list(out, "dropped_files", outcome.dropped_files().map(Field::File));
    }
    if let Some((lsn, time)) = outcome.origin {
        out.put("origin_lsn", Field::Lsn(lsn));
        out.put("origin_time", Field::Time(time));
    }
    invalidations(outcome.invalidations, out)
}

/// `xl_invalidations`: those of a change that has no commit record.
pub(super) fn standalone_invalidations(mut main: Struct<'_, '_>) -> Described {
    main.show(&[U32("database"), U32("tablespace"), Bool("relcache_init_file")])?;
    let messages = Invalidations::counted(main.aligned(4)?)?;
    invalidations(messages, main.out)
}

/// Each message as a pair: the cache, and which of its entries.
fn invalidations(messages: Invalidations<'_>, out: &mut dyn Fields) -> Described {
    if messages.is_empty() {
        return Ok(());
    }
    out.open_list("invalidations");
    for message in messages.0.as_chunks::<16>().0 {
        let word = |at| Cursor::at(message, at)?.u32().map(Field::number);
        let (cache, entry) = match message[0].cast_signed() {
            0.. => ("catcache", Field::number(message[0])),
            -1 => ("catalog", word(8)?),
            -2 => ("relcache", word(8)?),
            -3 => ("smgr", Field::File(Locator::parse(&mut Cursor::at(message, 4)?)?)),
            -4 => ("relmap", word(4)?),
            -5 => ("snapshot", word(8)?),
            -6 => ("relsync", word(8)?),
            _ => ("unknown", Field::Bytes(message)),
        };
        list(out, "", [Field::Word(cache), entry]);
    }
    out.close();
    Ok(())
}
