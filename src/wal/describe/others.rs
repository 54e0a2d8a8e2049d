//! The fields of every other resource manager's records. Of an index record, only the fixed part is read.

use super::layout::Member::*;
use super::layout::{FORKS, Member, Struct};
use super::{Described, Field, list, xact};
use crate::base::{V9_5, V9_6};
use crate::wal::{LogicalMessage, RelationMap, Rmgr};

const WAL_LEVEL: Member = Enum("wal_level", &["minimal", "replica", "logical"]);
const DATABASE: Member = U32("database");
const TABLESPACE: Member = U32("tablespace");
const HORIZON: Member = U32("conflict_horizon");
const IS_CATALOG: Member = Since(16, &Bool("is_catalog"));
const OFFNUM: Member = U16("offnum");
const NARROW_PAGE: Member = Until(16, &U32("page"));
const WIDE_PAGE: Member = Since(17, &U64("page"));
const LOCK_MODES: &[&str] = &["keysh", "sh", "fornokeyupd", "forupd", "nokeyupd", "upd"];

const CHECKPOINT: &[Member] = &[
    Position("redo"),
    U32("timeline"),
    U32("previous_timeline"),
    Bool("full_page_writes"),
    Since(17, &WAL_LEVEL),
    Since(19, &Bool("logical_decoding")),
    Until(11, &U32("next_xid_epoch")),
    Until(11, &U32("next_xid")),
    Since(12, &U64("next_xid")),
    U32("next_oid"),
    U32("next_multi"),
    Until(18, &U32("next_multi_offset")),
    Since(19, &U64("next_multi_offset")),
    U32("oldest_xid"),
    U32("oldest_xid_database"),
    U32("oldest_multi"),
    U32("oldest_multi_database"),
    Seconds("time"),
    Since(V9_5, &U32("oldest_commit_ts_xid")),
    Since(V9_5, &U32("newest_commit_ts_xid")),
    U32("oldest_active_xid"),
];

pub(super) fn describe(rmgr: Rmgr, info: u8, mut main: Struct<'_, '_>) -> Described {
    let database_drop = if main.major.since(15) { 0x20 } else { 0x10 };
    match (rmgr, info) {
        (Rmgr::DBASE, _) if info == database_drop => {
            main.show(&[DATABASE])?;
            let count = if main.major.since(13) { main.count()? } else { 1 };
            main.numbers("tablespaces", count)
        }
        (Rmgr::MULTIXACT, 0x20) => {
            main.show(&[U32("multi"), Until(18, &U32("offset")), Since(19, &U64("offset"))])?;
            let count = main.count()?;
            main.structs("members", count, &[U32("xid"), Enum("mode", LOCK_MODES)])
        }
        (Rmgr::RELMAP, 0x00) => {
            let map = RelationMap::parse(main.data)?;
            main.show(&[DATABASE, TABLESPACE])?;
            main.out.open_list("files");
            map.files().for_each(|(oid, file)| list(main.out, "", [oid.0, file.0].map(Field::number)));
            main.out.close();
            Ok(())
        }
        (Rmgr::STANDBY, 0x00) => {
            let count = main.count()?;
            main.structs("locks", count, &[U32("xid"), DATABASE, U32("relation")])
        }
        (Rmgr::STANDBY, 0x10) => {
            let (xids, subxids) = (main.count()?, main.count()?);
            main.show(&[Bool("subxid_overflow"), U32("next_xid"), U32("oldest_running"), U32("latest_completed")])?;
            main.numbers("xids", xids)?;
            main.numbers("subxids", subxids)
        }
        (Rmgr::STANDBY, 0x20) => xact::standalone_invalidations(main),
        (Rmgr::LOGICALMSG, 0x00) => {
            let message = LogicalMessage::parse(main.data)?;
            main.show(&[DATABASE, Bool("transactional")])?;
            main.out.put("prefix", Field::Text(message.prefix));
            main.out.put("content", Field::Text(message.content));
            Ok(())
        }
        _ if rmgr.is_index() => main.show(index(rmgr, info, main.major.0)),
        _ => main.show(fixed(rmgr, info)),
    }
}

fn fixed(rmgr: Rmgr, info: u8) -> &'static [Member] {
    match (rmgr, info) {
        (Rmgr::XLOG, 0x00 | 0x10) => CHECKPOINT,
        (Rmgr::XLOG, 0x30) => &[U32("next_oid")],
        (Rmgr::XLOG, 0x50) => &[Position("start_lsn")],
        (Rmgr::XLOG, 0x60) => &[
            U32("max_connections"),
            U32("max_worker_processes"),
            Since(12, &U32("max_wal_senders")),
            U32("max_prepared_transactions"),
            U32("max_locks_per_transaction"),
            Until(V9_5, &Enum("wal_level", &["minimal", "archive", "hot_standby", "logical"])),
            Since(V9_6, &WAL_LEVEL),
            Bool("wal_log_hints"),
            Since(V9_5, &Bool("track_commit_timestamp")),
        ],
        (Rmgr::XLOG, 0x70) => &[Time("time"), Text("name")],
        (Rmgr::XLOG, 0x80) => &[Bool("full_page_writes")],
        (Rmgr::XLOG, 0x90) => &[Time("time"), U32("timeline"), U32("previous_timeline"), Since(17, &WAL_LEVEL)],
        (Rmgr::XLOG, 0xD0) => &[Position("overwritten_lsn"), Time("time")],
        (Rmgr::XLOG, 0xE0) => &[WAL_LEVEL],
        (Rmgr::XLOG, 0xF0) => &[Since(19, &Bool("logical_decoding"))],
        (Rmgr::SMGR, 0x10) => &[File("file"), Enum("fork", FORKS)],
        (Rmgr::SMGR, 0x20) => &[U32("blocks"), File("file"), Since(V9_6, &Flags32("forks", &["HEAP", "VM", "FSM"]))],
        (Rmgr::CLOG | Rmgr::COMMIT_TS, 0x00) | (Rmgr::MULTIXACT, 0x00 | 0x10) => &[NARROW_PAGE, WIDE_PAGE],
        (Rmgr::CLOG, 0x10) => {
            &[NARROW_PAGE, WIDE_PAGE, Since(10, &U32("oldest_xid")), Since(10, &U32("oldest_xid_database"))]
        }
        (Rmgr::COMMIT_TS, 0x10) => &[NARROW_PAGE, WIDE_PAGE, Since(10, &U32("oldest_xid"))],
        (Rmgr::COMMIT_TS, 0x20) => &[Time("time"), U16("origin"), U32("xid")],
        (Rmgr::DBASE, 0x00) => &[DATABASE, TABLESPACE, U32("source_database"), U32("source_tablespace")],
        (Rmgr::DBASE, 0x10) => &[DATABASE, TABLESPACE],
        (Rmgr::TBLSPC, 0x00) => &[TABLESPACE, Text("path")],
        (Rmgr::TBLSPC, 0x10) => &[TABLESPACE],
        (Rmgr::MULTIXACT, 0x30) => &[
            U32("oldest_multi_database"),
            Until(18, &U32("first_multi")),
            U32("end_multi"),
            Until(18, &U32("first_member")),
            Until(18, &U32("end_member")),
            Since(19, &U64("end_member")),
        ],
        (Rmgr::SEQ, 0x00) => &[File("file")],
        (Rmgr::REPLORIGIN, 0x00) => &[Position("remote_lsn"), U16("origin"), Bool("force")],
        (Rmgr::REPLORIGIN, 0x10) => &[U16("origin")],
        _ => &[],
    }
}

fn index(rmgr: Rmgr, info: u8, major: u8) -> &'static [Member] {
    match (rmgr, info, major) {
        // Their layouts were others, and no command needs them.
        (_, _, ..=11) => &[],
        (Rmgr::BTREE, 0x00..=0x20 | 0x50, _) | (Rmgr::HASH, 0x20, _) | (Rmgr::BRIN, 0x30, _) => &[OFFNUM],
        (Rmgr::BTREE, 0x30 | 0x40, _) => {
            &[U32("level"), U16("firstrightoff"), U16("newitemoff"), Since(13, &U16("postingoff"))]
        }
        (Rmgr::BTREE, 0x60, _) => &[U16("nintervals")],
        (Rmgr::BTREE, 0x70, ..=13) => &[HORIZON, U32("ndeleted")],
        (Rmgr::BTREE, 0x70, _) => &[HORIZON, U16("ndeleted"), U16("nupdated"), IS_CATALOG],
        (Rmgr::BTREE, 0x80 | 0x90, _) => {
            &[U32("leftsib"), U32("rightsib"), Since(14, &U32("level")), Since(14, &U64("safexid"))]
        }
        (Rmgr::BTREE, 0xA0, _) => &[U32("root"), U32("level")],
        (Rmgr::BTREE, 0xB0, _) => &[U16("poffset"), U32("leaf"), U32("left"), U32("right"), U32("topparent")],
        (Rmgr::BTREE, 0xC0, 12) => &[U32("last_block_vacuumed")],
        (Rmgr::BTREE, 0xC0, _) => &[U16("ndeleted"), U16("nupdated")],
        (Rmgr::BTREE, 0xD0, ..=13) => &[File("file"), U32("block"), HORIZON],
        (Rmgr::BTREE, 0xD0, _) | (Rmgr::GIST, 0x20, _) => {
            &[File("file"), U32("block"), U64("conflict_horizon"), IS_CATALOG]
        }
        (Rmgr::HASH, 0x10, _) => &[U16("bmsize")],
        (Rmgr::HASH, 0x30, _) => &[U16("bmsize"), Bool("bmpage_found")],
        (Rmgr::HASH, 0x40, _) => &[U32("new_bucket")],
        (Rmgr::HASH, 0x70, _) => &[U16("ntuples"), Bool("is_primary")],
        (Rmgr::HASH, 0x80, _) => &[U32("previous_block"), U32("next_block"), U16("ntuples"), Bool("is_primary")],
        (Rmgr::HASH, 0x90, _) => &[Bool("clear_dead_marking"), Bool("is_primary")],
        (Rmgr::HASH, 0xC0, _) => &[HORIZON, U16("ntuples"), IS_CATALOG],
        (Rmgr::GIN, 0x20, _) => &[Flags16("flags", &["ISDATA", "ISLEAF"])],
        (Rmgr::GIST, 0x00, _) => &[U16("ntodelete"), U16("ntoinsert")],
        (Rmgr::GIST, 0x10, _) => &[HORIZON, U16("ntodelete"), IS_CATALOG],
        (Rmgr::GIST, 0x30, _) => &[U32("origrlink"), Position("orignsn"), Bool("origleaf"), U16("npage")],
        (Rmgr::GIST, 0x60, _) => &[U64("delete_xid"), U16("downlink")],
        (Rmgr::SPGIST, 0x10, _) => &[Bool("new_page"), Bool("stores_nulls"), OFFNUM],
        (Rmgr::BRIN, 0x00, _) => &[U32("pages_per_range"), U16("version")],
        (Rmgr::BRIN, 0x10 | 0x90, _) => &[U32("heap_block"), U32("pages_per_range"), OFFNUM],
        (Rmgr::BRIN, 0x20 | 0xA0, _) => &[U16("old_offnum"), U32("heap_block"), U32("pages_per_range"), OFFNUM],
        (Rmgr::BRIN, 0x40, _) => &[U32("target_block")],
        (Rmgr::BRIN, 0x50, _) => &[U32("pages_per_range"), U32("heap_block"), OFFNUM],
        _ => &[],
    }
}
