//! `walrow snapshot`: a file in the state folder asks the follower for some tables, and another gives its answer.
//!
//! Invariant: a request is removed only once the state has it, so a kill may have it done twice but never loses it.

use std::fs;
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::{Course, State, TICK, databases};
use crate::base::{Oid, Timestamp, lock};
use crate::catalog::Seed;
use crate::pgwire::{ConnInfo, Connection};
use crate::run::ledger::{Stage, TableCopy};
use crate::run::{Error, Notice, TablePattern, check_local};
use crate::snapshot::Census;
use crate::source::SourceError;
use crate::state::{Folder, SlotState, unusable};

/// A JSON array of patterns.
const REQUEST: &str = "request";
/// It is empty while the asker waits, and is not there if nobody does.
const ANSWER: &str = "answer";
/// How long a running follower is given to answer.
const PATIENCE: Duration = Duration::from_secs(60);
const RESTART: Duration = Duration::from_secs(30);

pub(super) const NOT_IN_TWO_PHASES: &str = "a table cannot be copied while --two-phase is on, since a prepared transaction's rows would be in neither part; \
     start with a new --state and --snapshot";

#[derive(Serialize, Deserialize)]
enum Answer {
    Granted(Vec<(u32, String)>),
    Refused(String),
}

/// Asks a follower to deliver some tables again, or for the first time, while the others go on.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct SnapshotRequest {
    /// The follower's state folder.
    pub state: PathBuf,
    /// Which database, if it follows several.
    pub database: Option<String>,
    /// The tables, by their names now, with their partitions. Those that were not followed are from here on.
    pub tables: Vec<TablePattern>,
    /// Returns only once the consumer has all their rows.
    pub wait: bool,
}

impl SnapshotRequest {
    /// One that does not wait.
    pub fn new(state: impl Into<PathBuf>, tables: Vec<TablePattern>) -> Self {
        Self { state: state.into(), database: None, tables, wait: false }
    }

    /// Returns the names of the tables, or `None` if no follower has taken it yet. The next that runs will.
    ///
    /// # Errors
    /// If there is no state, or the follower refuses: a pattern names no table, or its role may not read one. With
    /// `wait`, also if no follower runs for half a minute.
    pub fn send(&self) -> Result<Option<Vec<String>>, Error> {
        check_local(&self.state)?;
        let folder = databases::choose(&self.state, self.database.as_deref())?;
        State::require(&folder)?;
        let request = folder.join(format!("{:020}-{}.{REQUEST}", Timestamp::now().0, std::process::id()));
        let answer = request.with_extension(ANSWER);
        let patterns = serde_json::json!(Vec::from_iter(self.tables.iter().map(ToString::to_string))).to_string();
        let post = || {
            fs::write(&answer, "")?;
            let mut file = tempfile::NamedTempFile::new_in(&folder)?;
            // The follower may run as another user.
            file.as_file().set_permissions(fs::Permissions::from_mode(0o644))?;
            file.write_all(patterns.as_bytes()).and_then(|()| file.as_file().sync_all())?;
            file.persist(&request).map_err(io::Error::from)
        };
        post().map_err(unusable(&folder))?;
        let began = Instant::now();
        let is_due = || !self.wait && began.elapsed() > PATIENCE;
        let taken = self.await_follower(&folder, || Ok(!request.exists() || is_due()));
        let given = fs::read(&answer).ok().and_then(|bytes| serde_json::from_slice(&bytes).ok());
        _ = fs::remove_file(&answer);
        let tables = match given {
            None => return if self.wait { taken.map(|()| None) } else { Ok(None) },
            Some(Answer::Refused(why)) => return Err(Error::Usage(why)),
            Some(Answer::Granted(tables)) => tables,
        };
        let is_pending = |state: State| tables.iter().any(|(oid, _)| state.ledger.copies.contains_key(&Oid(*oid)));
        self.await_follower(&folder, || Ok(!self.wait || !is_pending(State::require(&folder)?)))?;
        Ok(Some(tables.into_iter().map(|(_, name)| name).collect()))
    }

    /// Fails if no follower runs, for longer than one takes to be restarted.
    fn await_follower(&self, folder: &Path, is_done: impl Fn() -> Result<bool, Error>) -> Result<(), Error> {
        let (mut seen, grace) = (Instant::now(), if self.wait { RESTART } else { 4 * TICK });
        while !is_done()? {
            if Folder::is_locked(folder) {
                seen = Instant::now();
            } else if seen.elapsed() > grace {
                let remedy = "start it, and it goes on with the snapshot";
                return Err(Error::state(
                    folder,
                    "the snapshot is not complete",
                    "walrow follow is not running",
                    remedy,
                ));
            }
            std::thread::sleep(TICK / 5);
        }
        Ok(())
    }
}

/// A request that the ledger has, or that is refused.
pub(super) struct Taken(PathBuf, Answer);

impl Taken {
    pub fn is_granted(&self) -> bool {
        matches!(self.1, Answer::Granted(_))
    }

    pub fn answer(self, folder: &Folder) -> Result<(), Error> {
        let path = self.0.with_extension(ANSWER);
        if let Some(name) = path.file_name().and_then(|name| name.to_str()).filter(|_| path.exists()) {
            folder.replace(name, serde_json::json!(self.1).to_string().as_bytes())?;
        }
        fs::remove_file(&self.0).map_err(unusable(&self.0))
    }
}

/// Enters the waiting requests in the ledger. If it fails, the server is away, and nothing has been entered.
pub(super) fn take(course: &Course<'_>, slot_state: &SlotState) -> Result<Vec<Taken>, Error> {
    let (options, entries) = (&course.options, fs::read_dir(&course.follower.state).into_iter().flatten().flatten());
    let paths: Vec<_> =
        entries.map(|entry| entry.path()).filter(|it| it.extension().is_some_and(|it| it == REQUEST)).collect();
    let mut answers = Vec::new();
    for path in paths {
        let tables = match (&options.server, read(&path)) {
            (None, _) => Err("follow has no server to read the rows from; run it with -d".into()),
            _ if options.two_phase || slot_state.two_phase_at.is_some() => Err(NOT_IN_TWO_PHASES.into()),
            (_, None) => Err(format!("{} is not a request of walrow snapshot", path.display())),
            (Some(server), Some(patterns)) => {
                resolve(course, &server.with_database(options.database.as_deref()), slot_state, &patterns)?
            }
        };
        answers.push((path, tables));
    }
    let ledger = &mut *lock(&course.ledger);
    let enter = |(path, tables): (PathBuf, Resolved)| match tables {
        Ok(tables) => {
            ledger.copies.extend(tables.iter().map(|(table, _)| (*table, TableCopy::new(Stage::Stale))));
            ledger.added.extend(tables.iter().filter(|(_, found)| found.is_new).map(|(table, _)| *table));
            Taken(path, Answer::Granted(tables.into_iter().map(|(oid, found)| (oid.0, found.name)).collect()))
        }
        Err(why) => {
            options.notify(&Notice::Warning(format!("a snapshot is refused: {why}")));
            Taken(path, Answer::Refused(why))
        }
    };
    Ok(answers.into_iter().map(enter).collect())
}

fn read(path: &Path) -> Option<Vec<TablePattern>> {
    let texts: Vec<String> = serde_json::from_slice(&fs::read(path).ok()?).ok()?;
    texts.iter().map(|text| text.parse().ok()).collect()
}

struct Found {
    name: String,
    /// Whether it was not followed.
    is_new: bool,
}

/// The tables of a request, or why it is refused.
type Resolved = Result<Vec<(Oid, Found)>, String>;

fn resolve(
    course: &Course<'_>,
    server: &ConnInfo,
    slot_state: &SlotState,
    patterns: &[TablePattern],
) -> Result<Resolved, Error> {
    let seed = Seed::from_server(server, "")?;
    let mut census = Census::new(seed, &course.options, Some(&slot_state.selected))?;
    let (followed, mut tables) = (census.followed(), Vec::new());
    census.describer.filter.take_all();
    let allowed = census.followed();
    for pattern in patterns {
        let named = census.named(pattern);
        let before = tables.len();
        tables.extend(named.iter().filter(|table| allowed.binary_search(table).is_ok()));
        if named.is_empty() {
            return Ok(Err(format!(
                "--table {pattern} matches no logged table; check the name, and put one with capitals in double quotes"
            )));
        } else if tables.len() == before {
            return Ok(Err(format!(
                "--table {pattern} is among those of --exclude-table; change that with --reconfigure"
            )));
        }
    }
    tables.sort_unstable();
    tables.dedup();
    let sql = format!(
        "SELECT t FROM pg_catalog.unnest('{{{}}}'::pg_catalog.oid[]) t JOIN pg_catalog.pg_class c ON c.oid = t \
         WHERE relkind = 'r' AND (NOT pg_catalog.has_table_privilege(t, 'SELECT') OR pg_catalog.row_security_active(t) \
         OR NOT pg_catalog.has_schema_privilege(relnamespace, 'USAGE'))",
        Vec::from_iter(tables.iter().map(Oid::to_string)).join(",")
    );
    let barred = Connection::open(server)
        .and_then(|mut connection| connection.adapt(&sql, server).and_then(|sql| connection.value(&sql)))
        .map_err(SourceError::from)?;
    if let Some(table) = barred.and_then(|oid| oid.parse().ok()).map(|oid| census.name(Oid(oid))) {
        return Ok(Err(format!(
            "follow's role cannot read all of {table}; grant it SELECT, and BYPASSRLS if the table has row-level security"
        )));
    }
    let found = |table| (table, Found { name: census.name(table), is_new: followed.binary_search(&table).is_err() });
    Ok(Ok(tables.into_iter().map(found).collect()))
}
