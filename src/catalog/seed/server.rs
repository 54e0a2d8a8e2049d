//! A seed by plain SQL from a live server or standby, in one snapshot, as any role.

use std::fmt::Write;
use std::str::FromStr;
use std::time::{Duration, Instant};

use super::{Seed, Snapshot, missing};
use crate::base::{Cursor, Lsn, Major, Malformed, Oid, Timeline, V9_6, Xid};
use crate::catalog::rows::{Constraint, Former};
use crate::catalog::{CatalogError, Cell, Field, Files, Kind, Proc, Row};
use crate::pgwire::{ConnInfo, Connection, TextRow};
use crate::source::SourceError;
use crate::wal::BLOCK_SIZES;

/// The lock comes before the snapshot so that the mapped catalogs, whose files are not versioned, stay where they are.
/// SQL_ASCII asks for names as they are stored. After much DDL, stale statistics would have whole catalogs scanned for the
/// outline's few rows.
const BEGIN: &str = "
    SET search_path = pg_catalog; SET client_encoding = SQL_ASCII; SET statement_timeout = 0; SET jit = off;
    SET enable_seqscan = off;
    BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY;";
const FACTS: &str = "
    LOCK pg_class, pg_attribute, pg_type, pg_proc IN ACCESS SHARE MODE;
    SELECT txid_current_snapshot(), pg_is_in_recovery(),
           CASE WHEN pg_is_in_recovery() THEN pg_last_wal_replay_lsn() ELSE pg_current_wal_insert_lsn() END,
           CASE WHEN pg_is_in_recovery() THEN pg_last_wal_replay_lsn() ELSE pg_current_wal_flush_lsn() END,
           current_setting('server_version_num'), current_setting('block_size'), current_setting('wal_writer_delay'),
           (SELECT system_identifier FROM pg_control_system()),
           CASE WHEN pg_is_in_recovery()
                THEN greatest((SELECT timeline_id FROM pg_control_checkpoint()),
                              (SELECT min_recovery_end_timeline FROM pg_control_recovery()),
                              (SELECT received_tli FROM pg_stat_get_wal_receiver()))
                ELSE ('x' || left(pg_walfile_name(pg_current_wal_insert_lsn()), 8))::bit(32)::int END,
           (SELECT oid FROM pg_database WHERE datname = current_database()),
           current_setting('wal_block_size'), current_setting('wal_level')";

/// Those of indexes and TOAST tables are half of the largest catalog, and decoding looks up none of them.
const COLUMNS_WITH_VALUES: &str =
    "attnum > 0 AND NOT EXISTS (SELECT FROM pg_class c WHERE c.oid = attrelid AND relkind IN ('i', 'I', 't'))";

const UNEXPECTED: Malformed = Malformed("the answer to a query has an unexpected form");

fn parsed<T: FromStr>(row: &TextRow, index: usize) -> Result<T, Malformed> {
    row.get(index).and_then(|cell| str::from_utf8(cell.as_deref()?).ok()?.parse().ok()).ok_or(UNEXPECTED)
}

impl Seed {
    /// `first` is run at the start of the transaction, and can choose its snapshot.
    pub fn from_server(server: &ConnInfo, first: &str) -> Result<Self, CatalogError> {
        let (mut seed, rows) = Self::outline(server, first, true)?;
        seed.complete(rows.fetch()?);
        Ok(seed)
    }

    /// A seed with all that a prescan needs, whose only rows are those about the catalogs and the databases. It may be
    /// [`Self::may_see_unflushed`].
    pub fn outline_from_server(server: &ConnInfo) -> Result<(Self, Unfetched), CatalogError> {
        Self::outline(server, "", false)
    }

    fn outline(server: &ConnInfo, first: &str, waits: bool) -> Result<(Self, Unfetched), CatalogError> {
        let origin = format!("the server ({server})");
        let malformed = |Malformed(what)| CatalogError::Unreadable { origin: origin.clone(), what };
        let mut connection = Connection::open(server)?;

        let oids = Kind::ALL.iter().map(|kind| kind.oid().to_string()).collect::<Vec<_>>().join(",");
        let is_followed = format!("attrelid = ANY ('{{{oids}}}') AND attnum > 0");
        let major = connection.major();
        let unsupported = || CatalogError::UnsupportedServer { origin: origin.clone(), major };
        if !major.is_supported() || connection.parameter("integer_datetimes") == Some("off") {
            return Err(unsupported());
        }
        let (begin, facts) = (connection.adapt(BEGIN, server)?, connection.adapt(FACTS, server)?);
        let answer = connection.query(&format!(
            "{begin} {first} {facts}; SELECT attrelid, attname FROM pg_attribute WHERE {is_followed}"
        ))?;
        let (facts, columns) = answer.split_first().ok_or(UNEXPECTED).map_err(malformed)?;
        let (mut seed, mut flush) = read_facts(facts, &origin).map_err(malformed)?;
        if !parsed(facts, 5).is_ok_and(|size| BLOCK_SIZES.contains(&size)) {
            return Err(unsupported());
        } else if !major.since(V9_6) && parsed::<String>(facts, 11).is_ok_and(|level| level == "minimal") {
            return Err(SourceError::MinimalLevel { origin, major }.into());
        }

        let columns: Vec<_> = columns.iter().map(|row| (parsed(row, 0).map(Oid), parsed::<String>(row, 1))).collect();
        let has = |kind: Kind, name: &str| {
            // Before 12, `oid` is a system column.
            columns.iter().any(|(of, own)| *of == Ok(kind.oid()) && (name == "oid" || own.as_deref() == Ok(name)))
        };
        let copy = |kind, condition: &str| copy_statement(kind, |name| has(kind, name), condition);
        let is_builtin = format!("oid < {}", Oid::FIRST_NORMAL);
        let outline = [(Kind::Class, &*is_builtin), (Kind::Attribute, &is_followed), (Kind::Database, "true")];
        let mut sql: String = outline.iter().map(|&(kind, condition)| copy(kind, condition)).collect();
        sql.push_str(&format!("COPY (SELECT relisshared, oid, pg_relation_filenode(oid) FROM pg_class WHERE {is_builtin} AND relfilenode = 0 AND relkind IN ('r', 't')) TO STDOUT (FORMAT binary)"));
        let mut tables = connection.copy_out(&sql)?;
        seed.read_mappings(&tables.pop().unwrap_or_default()).map_err(malformed)?;
        seed.rows = read_rows(&outline.map(|(kind, _)| kind), &tables).map_err(malformed)?;
        seed.notice_own_files();

        if !waits {
            flush.deadline = Instant::now();
        }
        flush.await_async_commits(&mut connection, server)?;
        seed.may_see_unflushed = !waits && !flush.is_done();
        (seed.lsn, seed.since) = (flush.sound_end(), flush.sound_end());
        let kinds: Vec<Kind> = Kind::ALL.iter().copied().filter(|&kind| has(kind, kind.columns()[0].0)).collect();
        let columns = if waits { "attnum > 0" } else { COLUMNS_WITH_VALUES };
        let constraints = format!("contype <> '{}'", char::from(Constraint::NOT_NULL));
        let copies = kinds.iter().map(|&kind| match kind {
            Kind::Attribute => copy(kind, columns),
            Kind::Constraint => copy(kind, &constraints),
            _ => copy(kind, "true"),
        });
        let sql = format!("RESET enable_seqscan; {}", copies.collect::<String>());
        Ok((seed, Unfetched { connection, origin, kinds, sql }))
    }

    /// Gives an outline its rows.
    pub fn complete(&mut self, Fetched(rows): Fetched) {
        self.rows = rows;
    }

    fn read_mappings(&mut self, table: &[u8]) -> Result<(), Malformed> {
        let mut copy = BinaryCopy::new(table)?;
        while copy.next_row()? {
            let (shared, relation) = (bool::from_cell(copy.cell()?)?, Oid::from_cell(copy.cell()?)?);
            self.files.notice_mapping(shared, relation, Oid::from_cell(copy.cell()?)?);
        }
        Ok(())
    }
}

/// The rows that an outline lacks, and the open transaction that sees them.
pub(crate) struct Unfetched {
    connection: Connection,
    origin: String,
    kinds: Vec<Kind>,
    sql: String,
}

pub(crate) struct Fetched(Vec<(Row, Xid)>);

impl Unfetched {
    pub fn fetch(self) -> Result<Fetched, CatalogError> {
        let Self { mut connection, origin, kinds, sql } = self;
        let rows = read_rows(&kinds, &connection.copy_out(&sql)?);
        let mut rows = rows.map_err(|Malformed(what)| CatalogError::Unreadable { origin, what })?;
        missing::fetch(&mut connection, &mut rows)?;
        connection.query("ROLLBACK")?;
        Ok(Fetched(rows))
    }
}

fn read_rows(kinds: &[Kind], tables: &[Vec<u8>]) -> Result<Vec<(Row, Xid)>, Malformed> {
    if tables.len() != kinds.len() {
        return Err(UNEXPECTED);
    }
    let mut rows = Vec::new();
    for (&kind, table) in kinds.iter().zip(tables) {
        let mut copy = BinaryCopy::new(table)?;
        while copy.next_row()? {
            rows.push((Row::read(kind, |_| copy.cell())?, Xid(Oid::from_cell(copy.cell()?)?.0)));
        }
    }
    Ok(rows)
}

fn read_facts(row: &TextRow, origin: &str) -> Result<(Seed, Flush), Malformed> {
    let snapshot: String = parsed(row, 0)?;
    let xids = snapshot.split([':', ',']).filter(|xid| !xid.is_empty());
    let xids = xids.map(|xid| xid.parse::<u64>().map(|xid| Xid(xid as u32)).map_err(|_| UNEXPECTED));
    let xids = xids.collect::<Result<Vec<_>, _>>()?;
    let (&[xmin, xmax], running) = xids.split_first_chunk().ok_or(UNEXPECTED)?;
    // A standby's snapshot does not list what is running.
    let visible_before = if parsed(row, 1) == Ok('t') { xmin } else { xmax };
    let delay: String = parsed(row, 6)?;
    let delay = delay.parse::<jiff::SignedDuration>().map_err(|_| UNEXPECTED)?.unsigned_abs();
    let deadline = Instant::now() + 3 * delay + Duration::from_millis(20);
    let flush = Flush { inserted: parsed(row, 2)?, flushed: parsed(row, 3)?, deadline, page_size: parsed(row, 10)? };
    let cluster = (parsed::<i64>(row, 7)?.cast_unsigned(), Major::of_version(&parsed::<String>(row, 4)?));
    let (timeline, files) = (Timeline(parsed(row, 8)?), Files::new(Oid(parsed(row, 9)?)));
    let snapshot = Snapshot { visible_before, running: running.to_vec(), xmax };
    Ok((Seed { snapshot, ..Seed::new(origin.to_owned(), cluster, timeline, files, flush.inserted) }, flush))
}

/// Selects the kept columns, then `xmin`.
fn copy_statement(kind: Kind, has: impl Fn(&str) -> bool, condition: &str) -> String {
    let mut columns = String::new();
    for &(name, cast) in kind.columns() {
        let [internal, c] = Proc::C_LANGUAGES;
        let _ = match name {
            "prosrc" => write!(columns, "CASE WHEN prolang IN ({internal}, {c}) THEN prosrc END, "),
            _ if name != "attmissingval" && has(name) => write!(columns, "{name}{cast}, "),
            _ => match Kind::before_it_was_added(name) {
                Some(Former::Column(other)) => write!(columns, "{other}, "),
                Some(Former::True) => write!(columns, "true, "),
                None => write!(columns, "NULL, "),
            },
        };
    }
    let rest = match kind {
        // Only superusers may read pg_authid itself.
        Kind::Role => "'2'::xid FROM pg_roles".to_owned(),
        _ => format!("xmin FROM {}", kind.name()),
    };
    format!("COPY (SELECT {columns}{rest} WHERE {condition}) TO STDOUT (FORMAT binary);")
}

/// How much of the WAL that was inserted when the snapshot was taken is on disk.
struct Flush {
    inserted: Lsn,
    flushed: Lsn,
    deadline: Instant,
    page_size: u64,
}

impl Flush {
    fn is_done(&self) -> bool {
        // At a page's edge, the insert position is past a header that is not yet written.
        let is_at_header = self.flushed.0.is_multiple_of(self.page_size) && self.inserted.0 <= self.flushed.0 + 40;
        self.flushed >= self.inserted || is_at_header
    }

    /// An asynchronous commit is visible before it is on disk, but for at most three times `wal_writer_delay`. Other
    /// records can stay unflushed for much longer, and do not matter.
    fn await_async_commits(&mut self, connection: &mut Connection, server: &ConnInfo) -> Result<(), CatalogError> {
        let sql = connection.adapt("SELECT pg_current_wal_flush_lsn()", server)?;
        while !self.is_done() {
            let is_last_try = Instant::now() >= self.deadline;
            let answer = connection.query(&sql)?;
            self.flushed = answer.first().and_then(|row| parsed(row, 0).ok()).unwrap_or(self.flushed);
            if is_last_try || self.is_done() {
                break;
            }
            std::thread::sleep(Duration::from_millis(5));
        }
        Ok(())
    }

    fn sound_end(&self) -> Lsn {
        self.inserted.min(self.flushed)
    }
}

/// The output of `COPY ... (FORMAT binary)`.
struct BinaryCopy<'a>(Cursor<'a>);

impl<'a> BinaryCopy<'a> {
    fn new(bytes: &'a [u8]) -> Result<Self, Malformed> {
        const HEADER: usize = 19;
        Cursor::at(bytes, HEADER).map(Self)
    }

    fn next_row(&mut self) -> Result<bool, Malformed> {
        Ok(self.0.i16()? != -1)
    }

    fn cell(&mut self) -> Result<Cell<'a>, Malformed> {
        match usize::try_from(self.0.i32()?.swap_bytes()) {
            Ok(len) => self.0.take(len).map(Cell::Portable),
            Err(_) => Ok(Cell::Absent),
        }
    }
}

#[cfg(any(test, fuzzing))]
mod tests {
    use super::*;
    use crate::base::fuzz::{fuzz, fuzzed};
    use crate::catalog::samples::SEED;

    fuzzed!(protocol: a_damaged_answer_is_read_or_refused);
    fn a_damaged_answer_is_read_or_refused() {
        let rows: Vec<_> =
            Kind::ALL.iter().filter_map(|&kind| SEED.rows.iter().rfind(|(row, _)| row.kind() == kind)).collect();
        let copy = |(row, _): &&(Row, Xid)| {
            let mut table = vec![0; 21];
            row.write(&mut |cell| match cell {
                Cell::Portable(bytes) => table.extend([&(bytes.len() as u32).to_be_bytes(), bytes].concat()),
                _ => table.extend([0xFF; 4]),
            });
            [&table[..], &[0, 0, 0, 4, 0, 0, 0, 2, 0xFF, 0xFF]].concat()
        };
        let tables: Vec<_> = rows.iter().map(copy).collect();
        fuzz(&tables, 5000, |index, table| read_rows(&[rows[index].0.kind()], &[table.to_vec()]).is_ok());

        fuzz(&["750:753:750,752|f|0/15E8|0/15E0|180001|8192|200ms|7400000000000000001|1|5|8192"], 3000, |_, line| {
            let row = line.split(|&byte| byte == b'|').map(|cell| Some(cell.to_vec())).collect();
            read_facts(&row, "a server").is_ok()
        });
    }
}
