//! One round of copying: the chunks that one snapshot is used for, read on several connections and printed in order.
//!
//! They come as transactions of inserts with the id 0, a second's worth each, so that a kill costs no more than that.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver as Inbox};
use std::thread;
use std::time::{Duration, Instant};

use super::chunks::{Chunk, ChunkPrinter, PIECE, POSITIONS, Source};
use super::cut::Cut;
use super::{Census, Query, export_snapshot, reader};
use crate::base::{Lsn, Oid, Set, Timestamp, Xid, lock, with_deep_stack};
use crate::catalog::{Class, Seed, View};
use crate::decode::{Describer, is_logged};
use crate::format::FormatMaker;
use crate::output::{Destination, EncodedRows, Encoder, Format, Layout, Printer, Request, Writer};
use crate::pgwire::{ConnInfo, Connection, TextRow};
use crate::rows::{Event, PrintError, SequenceValue, Table, Transaction, Truncate};
use crate::run::ledger::{Ledger, Stage, TableCopy};
use crate::run::{Error, Notice, Options, inputs, observer::tell_warnings};
use crate::types::{Context, type_with_parts};
use crate::wal::{BLOCK_SIZES, USUAL_BLOCK_SIZE};

const SLICE: Duration = Duration::from_secs(1);
/// While changes wait, a round takes on no more tables, and ends after this time or five times what it took to set up.
const MAX_TABLES: usize = 200;
const BUDGET: Duration = Duration::from_secs(2);
const MAX_READERS: usize = 8;
/// A replica holds several locks for each table until it commits, and a server has room for a few thousand.
pub(crate) const TABLES_PER_COMMIT: usize = 100;

pub(crate) type Copies = BTreeMap<Oid, TableCopy>;

/// Takes a round's output.
pub(crate) trait Receiver: Destination {
    /// Whether it drops what came after the last checkpoint, if the run is killed.
    fn is_continuous(&self) -> bool;

    /// Makes all so far durable, with how far the tables are to count as copied, and the format's memory.
    fn checkpoint(&mut self, copies: &Copies, memory: Vec<u8>) -> Result<(), Error>;

    fn is_stopping(&self) -> bool;
}

/// A snapshot that is held until decoding has reached its position.
pub(crate) struct Exported {
    _exporter: Connection,
    server: ConnInfo,
    cut: Cut,
    time: Timestamp,
    cost: Duration,
}

impl Exported {
    /// One at `earliest` or later.
    pub fn take(server: &ConnInfo, options: &Options, earliest: Lsn) -> Result<Self, Error> {
        let (began, server) = (Instant::now(), server.with_database(options.database.as_deref()));
        let mut exporter = Connection::open(&server).map_err(reader::refused)?;
        let cut = export_snapshot(&mut exporter, options, earliest)?;
        Ok(Self { _exporter: exporter, server, cut, time: Timestamp::now(), cost: began.elapsed() })
    }

    pub fn lsn(&self) -> Lsn {
        self.cut.lsn
    }
}

pub(crate) struct Round<'a> {
    options: &'a Options,
    server: ConnInfo,
    transaction: Transaction,
    census: Census,
    request: Request,
    encoder: Arc<dyn Encoder>,
    /// Until the round is delivered.
    writer: Option<Box<dyn Writer>>,
    layout: Layout,
    /// The ledger's, as they are once the tables have been opened.
    copies: Copies,
    /// Whether no change waits for it, so that it goes on to the end.
    is_first: bool,
    budget: Duration,
    truncated: Vec<Arc<Table>>,
    /// The tables that are begun, each with whether that is for the first time.
    opened: Vec<(Arc<Table>, bool)>,
    sources: Vec<Source>,
    chunks: Vec<Chunk>,
    connections: Vec<Connection>,
    /// A query about the types that the server prints values of, and its answer in the snapshot.
    types: (String, Vec<TextRow>),
}

/// A piece of a chunk's output; `None` after its last.
type Piece = Result<Option<Vec<u8>>, Error>;

impl<'a> Round<'a> {
    /// Locks the tables that the ledger has, after it has entered all that are followed at the `stage`, if one is given.
    /// `None` if DDL has overtaken the snapshot, or holds a table, so that another has to be taken.
    pub fn open(
        Exported { _exporter, server, cut, time, cost }: Exported,
        (options, maker): (&'a Options, &dyn FormatMaker),
        selected: &[Oid],
        stage: Option<Stage>,
    ) -> Result<Option<Self>, Error> {
        let (began, import, lsn) = (Instant::now(), reader::import(&cut.snapshot), cut.lsn);
        let seed = Seed::from_server(&server, &import)?;
        let session = maker.session(&inputs::session(&seed, options)?)?;
        let Format { request, encoder, writer } = maker.build(&session)?;
        if request.binary_values && session.client_encoding() != session.encoding() {
            return Err(Error::Usage(
                "--snapshot gives binary values only in the database's encoding; leave out client_encoding".into(),
            ));
        }
        let describer = Describer::new(options, &request, &seed, &session);
        let census = Census::with(seed, describer, options, Some(selected));
        let mut copies = options.ledger.as_ref().map(|ledger| lock(ledger).copies.clone()).unwrap_or_default();
        if let Some(stage) = stage {
            census.check_matched()?;
            copies = census.followed().into_iter().map(|table| (table, TableCopy::new(stage))).collect();
        }
        let is_first = stage.is_some() || copies.values().any(|copy| copy.stage == Stage::New);
        let transaction =
            Transaction { begin_lsn: lsn, commit_lsn: lsn, end_lsn: lsn, commit_time: time, ..Transaction::default() };
        let (budget, truncated, opened, sources, chunks, connections, types) = Default::default();
        let layout = maker.layout();
        let mut round = Self {
            options,
            server,
            transaction,
            census,
            request,
            encoder,
            writer: Some(writer),
            layout,
            copies,
            is_first,
            budget,
            truncated,
            opened,
            sources,
            chunks,
            connections,
            types,
        };
        let store = round.census.store.clone();
        let store = store.read();
        let view = View::new(&store, Xid::INVALID, Lsn::MAX);
        round.choose(&view)?;
        if !round.connect(&import, &view)? {
            return Ok(None);
        }
        round.budget = if is_first { Duration::MAX } else { BUDGET.max(5 * (cost + began.elapsed())) };
        Ok(Some(round))
    }

    pub fn lsn(&self) -> Lsn {
        self.transaction.commit_lsn
    }

    /// Decides which tables to truncate, to open and to read.
    fn choose(&mut self, view: &View<'_>) -> Result<(), Error> {
        let (describer, lsn) = (&self.census.describer, self.lsn());
        let describe = |class: &Class| {
            let described = describer.table(class, view, true).map(|(table, _)| table);
            described.map_err(|error| Error::in_table(lsn, &class.relname, error))
        };
        let followed = |oid| view.get::<Class>(oid).filter(|class| is_logged(class) && describer.selects(class, view));
        let mut ledger = Ledger { copies: std::mem::take(&mut self.copies), ..Ledger::default() };
        ledger.copies.retain(|&oid, _| followed(oid).is_some());
        for class in Vec::from_iter(ledger.copies.keys().filter_map(|&oid| followed(oid))) {
            let is_void = |it: &TableCopy| {
                matches!(it.stage, Stage::Stale | Stage::Begun(_)) && it.stage != Stage::Begun(class.relfilenode)
            };
            if ledger.copies.get(&class.oid).is_some_and(is_void) {
                let top = describer.void(class, view, &mut ledger);
                if top.relkind == b'r' || describer.via_root {
                    self.truncated.push(Arc::new(describe(top)?).own());
                }
            }
        }

        self.copies = ledger.copies;
        let mut known = Set::default();
        for (&oid, copy) in self.copies.iter_mut().take(if self.is_first { usize::MAX } else { MAX_TABLES }) {
            let Some(class) = followed(oid) else { continue };
            let mut table = describe(class)?;
            let query = (class.relkind == b'r')
                .then(|| Query::new(&mut table.relation, view, &describer.session, self.request.binary_values));
            table.take_on_types();
            let table = Arc::new(table);
            if !matches!(copy.stage, Stage::Begun(_)) && known.insert(table.shown().relation.oid()) {
                self.opened.push((table.shown_shared(), copy.stage == Stage::New));
            }
            copy.stage = Stage::Begun(class.relfilenode);
            self.sources.extend(query.map(|query| Source { table, query }));
        }
        // A partitioned table has no rows of its own.
        self.copies.retain(|_, copy| copy.stage != Stage::Begun(Oid::INVALID));
        Ok(())
    }

    /// Opens the sessions that read, and cuts the tables into chunks. False if the tables cannot be locked as they were.
    fn connect(&mut self, import: &str, view: &View<'_>) -> Result<bool, Error> {
        let tables: Vec<_> = self.sources.iter().map(|source| (&source.table.relation, &source.query)).collect();
        let open = |lock_timeout: &str| {
            let mut connection = reader::connect(&self.server)?;
            reader::begin(&mut connection, &format!("{import} SET lock_timeout = '{lock_timeout}'"))?;
            match reader::lock(&mut connection, &self.server, &tables, &self.census.describer.session) {
                Err(Error::Snapshot { source, .. }) if source.sqlstate() == Some("55P03") => Ok(None),
                locked => locked.map(|is_locked| is_locked.then_some(connection)),
            }
        };
        let Some(mut first) = open(if self.is_first { "0" } else { "1s" })? else { return Ok(false) };
        let block_size = first.value("SHOW block_size").map_err(reader::refused)?.and_then(|size| size.parse().ok());
        let block_size = block_size.filter(|size| BLOCK_SIZES.contains(size)).unwrap_or(USUAL_BLOCK_SIZE);
        for (index, Source { table, .. }) in self.sources.iter().enumerate() {
            let oid = table.relation.oid();
            let size = first.value(&format!("SELECT pg_catalog.pg_relation_size('{oid}')")).map_err(reader::refused)?;
            let blocks = size.and_then(|size| size.parse::<u64>().ok()).map_or(0, |size| size / block_size as u64);
            self.chunks.extend(Chunk::all(index, &self.copies[&oid], blocks as u32, block_size));
        }

        let columns = tables.iter().flat_map(|(relation, _)| relation.columns()).map(|column| column.type_oid());
        let own: Set<_> = columns.filter(|&oid| oid >= Oid::FIRST_NORMAL).collect();
        let parts = own.into_iter().flat_map(|oid| type_with_parts(oid, view));
        let query = reader::types_query(parts.flat_map(|(oid, entry)| [oid, entry.relation]));
        self.types = (query.clone(), first.query(&query).map_err(reader::refused)?);

        // Another session's lock would wait behind DDL that waits for the first's, so it is done without.
        let large = self.chunks.iter().filter(|chunk| chunk.blocks.len() > 64).count();
        let more = (1..large.min(self.options.threads()).min(MAX_READERS)).map_while(|_| open("100ms").ok().flatten());
        self.connections = [first].into_iter().chain(more).collect();
        self.are_types_unchanged()
    }

    /// The server prints labels and fields as they are now, whatever the snapshot, and no lock keeps them so.
    fn are_types_unchanged(&self) -> Result<bool, Error> {
        let (query, then) = &self.types;
        if then.is_empty() {
            return Ok(true);
        }
        let now: Set<_> = reader::connect(&self.server)?.query(query).map_err(reader::refused)?.into_iter().collect();
        Ok(then.iter().all(|row| now.contains(row)))
    }

    /// What is to count as copied until the first checkpoint.
    pub fn copies_before(&self, stage: Stage) -> Copies {
        let opened = self.opened.iter().map(|(table, _)| table.relation.oid());
        self.copies.keys().copied().chain(opened).map(|table| (table, TableCopy::new(stage))).collect()
    }

    /// Prints rows until the tables are whole or the time is up. `memory` is the format's, before and after.
    pub fn deliver(mut self, memory: Vec<u8>, receiver: &mut dyn Receiver) -> Result<Vec<u8>, Error> {
        let (lsn, options, layout) = (self.lsn(), self.options, self.layout);
        let ledger = options.ledger.clone().unwrap_or_default();
        // Positions are never used twice, not even by a round that is killed.
        let (first, before) = {
            let ledger = &mut *lock(&ledger);
            let first = if ledger.last_cut.0 == lsn { ledger.last_cut.1 } else { 0 };
            ledger.last_cut = (lsn, first + (2 * self.chunks.len() as u64 + 2) * POSITIONS);
            (first, ledger.copies.clone())
        };
        let before = if receiver.is_continuous() { before } else { self.if_killed(before) };
        receiver.checkpoint(&before, memory.clone())?;
        options.notify(&Notice::Snapshot { lsn, is_redo: !self.truncated.is_empty() });
        let Some(mut writer) = self.writer.take() else { return Ok(memory) };
        writer.recall(&memory);

        let (store, session) = (self.census.store.clone(), Arc::clone(&self.census.describer.session));
        let (store, transaction, encoder) = (store.read(), self.transaction.clone(), Arc::clone(&self.encoder));
        let view = View::new(&store, Xid::INVALID, Lsn::MAX);
        let (sources, chunks) = (std::mem::take(&mut self.sources), std::mem::take(&mut self.chunks));
        let context = Context { session: &session, lookup: &view };
        let printer =
            ChunkPrinter { sources: &sources, encoder: &*encoder, layout, context, transaction: &transaction };
        let connections = std::mem::take(&mut self.connections);
        let (count, chunks) = (connections.len(), &chunks);
        let depth = (options.memory / 4 / count / PIECE).clamp(1, 256);
        thread::scope(|scope| {
            let mut inboxes = Vec::new();
            for (nth, mut connection) in connections.into_iter().enumerate() {
                let (outbox, inbox) = mpsc::sync_channel::<Piece>(depth);
                let read = move || {
                    for (chunk, index) in chunks.iter().zip(0..).skip(nth).step_by(count) {
                        let send = |piece| outbox.send(Ok(Some(piece))).is_ok();
                        let printed =
                            printer.print(&mut connection, (chunk, first + (2 * index + 1) * POSITIONS), send);
                        let goes_on = matches!(printed, Ok(true));
                        if outbox.send(printed.map(|_| None)).is_err() || !goes_on {
                            break;
                        }
                    }
                };
                let reader = thread::Builder::new().name("walrow snapshot".into());
                reader.spawn_scoped(scope, || with_deep_stack(read)).map_err(Error::Thread)?;
                inboxes.push(inbox);
            }
            self.write((first, &before), (&sources, chunks), &inboxes, Printer::new(writer, layout, receiver))
        })
    }

    /// A sink that cannot take rows back may have any of this round's after a kill, so its tables then begin again.
    fn if_killed(&self, mut copies: Copies) -> Copies {
        let begun = self.copies.iter().filter(|(_, copy)| matches!(copy.stage, Stage::Begun(_)));
        copies.extend(begun.map(|(&table, _)| (table, TableCopy::new(Stage::Stale))));
        copies
    }

    fn write(
        mut self,
        (first, before): (u64, &Copies),
        (sources, chunks): (&[Source], &[Chunk]),
        inboxes: &[Inbox<Piece>],
        mut printer: Printer<'_, dyn Receiver + '_>,
    ) -> Result<Vec<u8>, Error> {
        let (lsn, began, mut transaction) = (self.lsn(), Instant::now(), self.transaction.clone());
        let failed = |source: PrintError| Error::Print { lsn, what: "the snapshot".into(), source };
        let mut next = 0;
        transaction.snapshot_row = Some(first);
        loop {
            let (slice_began, mut finished) = (Instant::now(), Vec::new());
            printer.event(next_change(&mut transaction), Event::Begin).map_err(failed)?;
            let most = if self.request.is_replica { TABLES_PER_COMMIT } else { usize::MAX };
            let truncated = Vec::from_iter(self.truncated.drain(..self.truncated.len().min(most)));
            let opened = self.opened.drain(..self.opened.len().min(most - truncated.len()));
            if !truncated.is_empty() {
                let truncate = Truncate::of(truncated, lsn, Xid::INVALID);
                printer.event(next_change(&mut transaction), Event::Truncate(&truncate)).map_err(failed)?;
            }
            opened.for_each(|(table, is_first)| printer.writer.open_table(&transaction, &table, is_first));
            if !self.opened.is_empty() || !self.truncated.is_empty() {
                // No row has come yet, so this may be done again.
                printer.event(next_change(&mut transaction), Event::Commit).map_err(failed)?;
                printer.destination.checkpoint(before, printer.writer.memory())?;
                continue;
            }
            if next == 0 && self.request.is_replica {
                self.sequences().iter().for_each(|value| printer.writer.sequence(value));
            }
            while let Some(chunk) = chunks.get(next) {
                let table = &sources[chunk.source].table;
                while let Some(bytes) = inboxes[next % inboxes.len()]
                    .recv()
                    .map_err(|_| Error::Thread(std::io::ErrorKind::OutOfMemory.into()))??
                {
                    let rows = EncodedRows { table: table.shown(), xid: Xid::INVALID, lsn, bytes: &bytes };
                    let rest = printer.before_rows(&transaction, &rows).map_err(failed)?;
                    printer.rows(rest).and_then(|()| printer.deliver()).map_err(Error::Output)?;
                }
                self.copies.entry(table.relation.oid()).and_modify(|copy| chunk.enter(copy));
                if chunk.is_last {
                    self.copies.remove(&table.relation.oid());
                    finished.push(table.relation.to_string());
                }
                next += 1;
                transaction.snapshot_row = Some(first + 2 * next as u64 * POSITIONS);
                if slice_began.elapsed() >= SLICE || finished.len() >= most || printer.destination.is_stopping() {
                    break;
                }
            }
            if !self.are_types_unchanged()? {
                return Err(Error::Overtaken { lsn });
            }
            printer.event(next_change(&mut transaction), Event::Commit).map_err(failed)?;
            printer.deliver().and_then(|()| printer.destination.pass_on()).map_err(Error::Output)?;
            tell_warnings(&self.request.warnings, self.options.observer.as_deref());

            let (memory, receiver) = (printer.writer.memory(), &mut *printer.destination);
            let is_over = next == chunks.len() || began.elapsed() >= self.budget || receiver.is_stopping();
            let unsure = (!is_over && !receiver.is_continuous()).then(|| self.if_killed(self.copies.clone()));
            receiver.checkpoint(unsure.as_ref().unwrap_or(&self.copies), memory.clone())?;
            finished.into_iter().for_each(|table| self.options.notify(&Notice::Copied(table)));
            if is_over {
                return Ok(memory);
            }
        }
    }

    /// Those that the role may read. A replica goes by its columns' values for the others.
    fn sequences(&self) -> Vec<SequenceValue> {
        const QUERY: &str =
            "SELECT schemaname, sequencename, last_value FROM pg_sequences WHERE last_value IS NOT NULL";
        // Before 10, only a sequence itself has its value.
        const OLD_QUERY: &str = "
            SELECT nspname, relname, substring(query_to_xml(
                       format('SELECT last_value AS v FROM %s WHERE is_called', c.oid::regclass), false, true, '')::text
                   FROM '<v>(.*)</v>')
            FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
            WHERE CASE WHEN relkind = 'S' AND relpersistence <> 't'
                       THEN has_sequence_privilege(c.oid, 'SELECT') AND has_schema_privilege(n.oid, 'USAGE') END";
        let ask = |mut connection: Connection| {
            connection.query(if connection.major().since(10) { QUERY } else { OLD_QUERY }).ok()
        };
        let rows = reader::connect(&self.server).ok().and_then(ask);
        let value = |row: TextRow| {
            let [Some(schema), Some(name), Some(value)] = <[_; 3]>::try_from(row).ok()? else { return None };
            Some(SequenceValue { schema, name, last_value: str::from_utf8(&value).ok()?.parse().ok()? })
        };
        rows.into_iter().flatten().filter_map(value).collect()
    }
}

/// Gives the next event a position of its own.
fn next_change(transaction: &mut Transaction) -> &Transaction {
    *transaction.snapshot_row.get_or_insert(0) += 1;
    transaction
}
