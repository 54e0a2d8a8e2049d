//! Several databases of one cluster: a run for each on a thread of its own, with one stream and one slot among them.

use std::fs;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use super::{Follower, Shared, State, TICK};
use crate::run::{Error, Report};
use crate::sink::SinkUrl;
use crate::state::Folder;

/// Each one's state is in a folder below this one.
const FOLDER: &str = "databases";

/// A name that any file and any topic can have. Other bytes are written as a dot and two hex digits.
fn label(name: &str) -> String {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"_-".contains(&byte);
    name.bytes().map(|byte| if is_plain(byte) { char::from(byte).into() } else { format!(".{byte:02X}") }).collect()
}

pub(super) fn folder_of(state: &Path, database: &str) -> PathBuf {
    state.join(FOLDER).join(label(database))
}

/// Those that have a state in the folder, in order.
pub(super) fn listed(state: &Path) -> Vec<String> {
    let name = |entry: fs::DirEntry| {
        let escaped = entry.file_name().to_string_lossy().replace('.', "%");
        percent_encoding::percent_decode_str(&escaped).decode_utf8_lossy().into_owned()
    };
    let mut names: Vec<_> = fs::read_dir(state.join(FOLDER)).into_iter().flatten().flatten().map(name).collect();
    names.sort();
    names
}

/// The folder that has the state of `database`, which has to be named if there are several.
pub(super) fn choose(state: &Path, database: Option<&str>) -> Result<PathBuf, Error> {
    match (&listed(state)[..], database) {
        ([], _) => Ok(state.to_owned()),
        (known, Some(name)) if known.iter().any(|it| it == name) => Ok(folder_of(state, name)),
        (known, _) => {
            Err(Error::Usage(format!("{} follows {}; name one with --database", state.display(), known.join(", "))))
        }
    }
}

/// A folder is for one database or for several, since the sink is laid out differently.
pub(super) fn check_folder(follower: &Follower) -> Result<(), Error> {
    let (state, names) = (&follower.state, &follower.databases);
    if let Some((_, name)) = names.iter().enumerate().find(|(at, name)| name.is_empty() || names[..*at].contains(name))
    {
        return Err(Error::Usage(format!("--database {name:?} is empty, or is given twice")));
    }
    let known = listed(state);
    let cause = match names.len() {
        0 | 1 if !known.is_empty() => format!("it follows {}", known.join(", ")),
        2.. if State::exists(state) => "it follows one database".into(),
        _ => return Ok(()),
    };
    let remedy = "name the databases of the last run, or give these a --state of their own";
    Err(Error::state(state, "the state is of other databases", cause, remedy))
}

/// If one run fails, the others are stopped.
pub(super) fn run(follower: &Follower, sink: &SinkUrl, shared: &Shared<'_>) -> Result<Report, Error> {
    let (stop, count) = (Arc::<AtomicBool>::default(), follower.databases.len());
    let mut runs = Vec::new();
    for name in &follower.databases {
        let (sink, format) = sink.for_database((name, &label(name)), &follower.format)?;
        let mut own =
            Follower { state: folder_of(&follower.state, name), format, stop: Arc::clone(&stop), ..follower.clone() };
        (own.options.database, own.options.memory) = (Some(name.clone()), follower.options.memory / count);
        own.options.jobs = NonZeroUsize::new(follower.options.threads().div_ceil(count));
        runs.push((Folder::lock(&own.state)?, own, sink));
    }
    thread::scope(|scope| {
        let start = |index: usize| {
            let (folder, own, sink) = &runs[index];
            let run = move || {
                let shared = Shared { folder, board: shared.board.of(index), ..*shared };
                own.run_one(sink, &shared, index).inspect_err(|_| own.stop.store(true, Ordering::Relaxed))
            };
            let started = thread::Builder::new().name("walrow database".into()).spawn_scoped(scope, run);
            started.inspect_err(|_| stop.store(true, Ordering::Relaxed)).map_err(Error::Thread)
        };
        let threads = (0..count).map(start).collect::<Result<Vec<_>, _>>()?;
        while !threads.iter().all(|thread| thread.is_finished()) {
            stop.fetch_or(follower.is_stopping(), Ordering::Relaxed);
            thread::sleep(TICK / 10);
        }
        let mut all: Option<Report> = None;
        for thread in threads {
            let report = thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?;
            let (from, to) =
                all.as_ref().map_or((report.from, report.to), |all| (all.from.min(report.from), all.to.min(report.to)));
            let all = all.get_or_insert_default();
            all.append(report, true);
            (all.from, all.to) = (from, to);
        }
        Ok(all.unwrap_or_default())
    })
}
