//! The names of resource managers (`access/rmgrlist.h`) and of their kinds of record.

use std::borrow::Cow;

use crate::base::Major;
use crate::wal::{Record, Rmgr};

const RMGRS: &str = "XLOG Transaction Storage CLOG Database Tablespace MultiXact RelMap Standby Heap2 Heap Btree Hash \
                     Gin Gist Sequence SPGist BRIN CommitTs ReplicationOrigin Generic LogicalMessage";

impl Rmgr {
    /// An extension's has only a number.
    pub fn name(self) -> Cow<'static, str> {
        RMGRS.split(' ').nth(self.0.into()).map_or_else(|| format!("custom{:03}", self.0).into(), Cow::from)
    }
}

/// A resource manager and an opcode: what `pg_waldump --stats=record` has a line for.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Kind(u16);

impl Kind {
    pub const COUNT: usize = 256 * 16;

    #[inline]
    pub fn of(record: Record<'_>) -> Self {
        // A transaction record's top bit says only that it has an `xinfo`.
        let mask = if record.rmgr() == Rmgr::XACT { 0x7 } else { 0xF };
        Self(u16::from(record.rmgr().0) << 4 | u16::from(record.info() >> 4 & mask))
    }

    /// In the order of [`Self::index`].
    pub fn all() -> impl Iterator<Item = Self> {
        (0..Self::COUNT as u16).map(Self)
    }

    #[inline]
    pub fn index(self) -> usize {
        self.0.into()
    }

    pub fn rmgr(self) -> Rmgr {
        Rmgr((self.0 >> 4) as u8)
    }

    pub fn name(self, major: Major) -> Cow<'static, str> {
        let opcode = if self.rmgr() == Rmgr::GENERIC { 0 } else { self.0 & 0xF };
        let name = opcodes(self.rmgr(), major).split(' ').nth(opcode.into()).filter(|&name| name != "-");
        name.map_or_else(|| format!("UNKNOWN ({:x})", opcode << 4).into(), Cow::from)
    }
}

/// The names in the order of their opcodes, with `-` for one that is not used.
fn opcodes(rmgr: Rmgr, major: Major) -> &'static str {
    match (rmgr, major.0) {
        (Rmgr::XLOG, _) => {
            "CHECKPOINT_SHUTDOWN CHECKPOINT_ONLINE NOOP NEXTOID SWITCH BACKUP_END PARAMETER_CHANGE RESTORE_POINT \
             FPW_CHANGE END_OF_RECOVERY FPI_FOR_HINT FPI ASSIGN_LSN OVERWRITE_CONTRECORD CHECKPOINT_REDO \
             LOGICAL_DECODING_STATUS_CHANGE"
        }
        (Rmgr::XACT, _) => "COMMIT PREPARE ABORT COMMIT_PREPARED ABORT_PREPARED ASSIGNMENT INVALIDATION",
        (Rmgr::SMGR, _) => "- CREATE TRUNCATE",
        (Rmgr::CLOG, _) => "ZEROPAGE TRUNCATE",
        (Rmgr::DBASE, 15..) => "CREATE_FILE_COPY CREATE_WAL_LOG DROP",
        (Rmgr::DBASE | Rmgr::TBLSPC, _) => "CREATE DROP",
        (Rmgr::MULTIXACT, _) => "ZERO_OFF_PAGE ZERO_MEM_PAGE CREATE_ID TRUNCATE_ID",
        (Rmgr::RELMAP, _) => "UPDATE",
        (Rmgr::STANDBY, _) => "LOCK RUNNING_XACTS INVALIDATIONS",
        (Rmgr::HEAP2, ..=13) => {
            "REWRITE CLEAN FREEZE_PAGE CLEANUP_INFO VISIBLE MULTI_INSERT LOCK_UPDATED NEW_CID - - - - - \
             MULTI_INSERT+INIT"
        }
        (Rmgr::HEAP2, 14..=16) => {
            "REWRITE PRUNE VACUUM FREEZE_PAGE VISIBLE MULTI_INSERT LOCK_UPDATED NEW_CID - - - - - MULTI_INSERT+INIT"
        }
        (Rmgr::HEAP2, _) => {
            "REWRITE PRUNE_ON_ACCESS PRUNE_VACUUM_SCAN PRUNE_VACUUM_CLEANUP VISIBLE MULTI_INSERT LOCK_UPDATED NEW_CID \
             - - - - - MULTI_INSERT+INIT"
        }
        (Rmgr::HEAP, _) => {
            "INSERT DELETE UPDATE TRUNCATE HOT_UPDATE HEAP_CONFIRM LOCK INPLACE INSERT+INIT - UPDATE+INIT - \
             HOT_UPDATE+INIT"
        }
        (Rmgr::BTREE, _) => {
            "INSERT_LEAF INSERT_UPPER INSERT_META SPLIT_L SPLIT_R INSERT_POST DEDUP DELETE UNLINK_PAGE \
             UNLINK_PAGE_META NEWROOT MARK_PAGE_HALFDEAD VACUUM REUSE_PAGE META_CLEANUP"
        }
        (Rmgr::HASH, _) => {
            "INIT_META_PAGE INIT_BITMAP_PAGE INSERT ADD_OVFL_PAGE SPLIT_ALLOCATE_PAGE SPLIT_PAGE SPLIT_COMPLETE \
             MOVE_PAGE_CONTENTS SQUEEZE_PAGE DELETE SPLIT_CLEANUP UPDATE_META_PAGE VACUUM_ONE_PAGE"
        }
        (Rmgr::GIN, _) => {
            "- CREATE_PTREE INSERT SPLIT VACUUM_PAGE DELETE_PAGE UPDATE_META_PAGE INSERT_LISTPAGE DELETE_LISTPAGE \
             VACUUM_DATA_LEAF_PAGE"
        }
        (Rmgr::GIST, _) => "PAGE_UPDATE DELETE PAGE_REUSE PAGE_SPLIT - - PAGE_DELETE ASSIGN_LSN",
        (Rmgr::SEQ, _) => "LOG",
        (Rmgr::SPGIST, _) => {
            "- ADD_LEAF MOVE_LEAFS ADD_NODE SPLIT_TUPLE PICKSPLIT VACUUM_LEAF VACUUM_ROOT VACUUM_REDIRECT"
        }
        (Rmgr::BRIN, _) => {
            "CREATE_INDEX INSERT UPDATE SAMEPAGE_UPDATE REVMAP_EXTEND DESUMMARIZE - - - INSERT+INIT UPDATE+INIT"
        }
        (Rmgr::COMMIT_TS, _) => "ZEROPAGE TRUNCATE SETTS",
        (Rmgr::REPLORIGIN, _) => "SET DROP",
        (Rmgr::GENERIC, _) => "Generic",
        (Rmgr::LOGICALMSG, _) => "MESSAGE",
        _ => "-",
    }
}
