//! WAL that a command fetches, as PostgreSQL's `restore_command` does.
//!
//! A command cannot list an archive. So one segment is looked for near a known point of the log, and from there the
//! archive's two ends, by doubling and halving. A segment between them is fetched when it is read.
//!
//! Invariant: a segment between the ends that the command does not give is an error, and never the end of the log.

use std::fs;
use std::io::{Read, Seek};
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::{Arc, Mutex};

use super::file::{File, Home};
use super::listing::Listing;
use super::name::Name;
use super::{History, Landmark, Request, SourceError, Spool, Spooled};
use crate::base::{Lsn, Major, Map, Set, Timeline, lock};
use crate::wal::Geometry;

/// The shell gets `%p` from this variable, so nothing in the path can be taken for a command.
const PATH_VARIABLE: &str = "WALROW_RESTORE_PATH";
/// So many segments in a row have to be missing for the archive to end there.
const END_GAP: u64 = 4;

/// The names that the command has given before, so that a run that lists the WAL again need not fetch them again.
pub(crate) type Restored = Mutex<Set<String>>;

pub(super) struct Restorer {
    command: String,
    temp_dir: PathBuf,
    spool: Arc<Spool>,
    /// The server runs one command at a time, and a command may count on that.
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    fetched: Map<String, Spooled>,
    /// What the command said when it did not give a file.
    refused: Map<String, String>,
}

/// The command for `sh -c`, with the escapes of `restore_command` replaced.
fn script(command: &str, name: &str) -> String {
    let (mut script, mut quote, mut rest) = (String::new(), None, command.chars().peekable());
    while let Some(char) = rest.next() {
        match (char, rest.next_if(|&next| char == '%' && "fpr%".contains(next))) {
            // It has only hexadecimal digits, and perhaps `.history`.
            (_, Some('f')) => script.push_str(name),
            (_, Some('p')) => script.push_str(&match quote {
                Some('"') => format!("${{{PATH_VARIABLE}}}"),
                Some(_) => format!("'\"${PATH_VARIABLE}\"'"),
                None => format!("\"${PATH_VARIABLE}\""),
            }),
            // The oldest file that is still needed: a command that cleans up is to remove nothing.
            (_, Some('r')) => script.push_str(&"0".repeat(24)),
            ('\\', _) if quote != Some('\'') => {
                script.extend([char].into_iter().chain(rest.next_if(|&next| next != '%')))
            }
            _ => {
                if "'\"".contains(char) && quote.is_none_or(|open| open == char) {
                    quote = quote.xor(Some(char));
                }
                script.push(char);
            }
        }
    }
    script
}

impl Restorer {
    pub fn bytes(&self, name: &str) -> Result<Spooled, SourceError> {
        self.fetch(name)?.map_err(|cause| SourceError::Restore { name: name.into(), cause })
    }

    pub fn release(&self, name: &str) {
        lock(&self.state).fetched.remove(name);
    }

    /// The file, or what the command said of it.
    fn fetch(&self, name: &str) -> Result<Result<Spooled, String>, SourceError> {
        let State { fetched, refused } = &mut *lock(&self.state);
        if let Some(known) = fetched.get(name).cloned().map(Ok).or_else(|| refused.get(name).cloned().map(Err)) {
            return Ok(known);
        }
        let unwritable = |source| SourceError::Spool { folder: self.temp_dir.clone(), source };
        let failed = |cause: String| SourceError::Restore { name: name.into(), cause };
        let private = std::os::unix::fs::PermissionsExt::from_mode(0o700);
        let folder = tempfile::Builder::new().prefix("walrow-").permissions(private).tempdir_in(&self.temp_dir);
        let folder = folder.map_err(unwritable)?;
        let path = std::path::absolute(folder.path().join(name)).map_err(unwritable)?;
        // Not a pipe, which a process that the command leaves behind to fetch ahead would keep open.
        let mut log = tempfile::tempfile_in(&self.temp_dir).map_err(unwritable)?;
        let mut shell = Command::new("/bin/sh");
        shell.arg("-c").arg(script(&self.command, name)).env(PATH_VARIABLE, &path).stdin(Stdio::null());
        shell.stdout(log.try_clone().map_err(unwritable)?).stderr(log.try_clone().map_err(unwritable)?);
        let status = shell.status().map_err(|error| failed(format!("/bin/sh cannot be run: {error}")))?;
        let (file, mut said) = (fs::File::open(&path), Vec::new());
        log.rewind().and_then(|()| log.take(2000).read_to_end(&mut said)).map_err(unwritable)?;
        let said = String::from_utf8_lossy(&said).split_whitespace().collect::<Vec<_>>().join(" ");
        let said = format!("it ended with {status}{}{said}", if said.is_empty() { "" } else { ", and said: " });
        let file = match (status.code(), file) {
            (Some(0), Ok(file)) => file,
            (Some(0), Err(error)) => return Err(failed(format!("{said}, but %p cannot be read: {error}"))),
            (Some(1..=125), _) => return Ok(Err(refused.entry(name.into()).or_insert(said).clone())),
            // As for the server, this is no answer: the command was not found, or was killed.
            _ => return Err(failed(said)),
        };
        let size = file.metadata().map_err(unwritable)?.len();
        Name::parse(name).iter().try_for_each(|parsed| parsed.kind.check_size(size, name))?;
        match self.spool.keep(file)? {
            (_, Some(error)) => Err(failed(format!("%p cannot be read: {error}"))),
            // `gunzip <%f >%p | ...` and its like leave an empty file where there is none.
            (spooled, None) if spooled.len() == 0 => {
                Ok(Err(refused.entry(name.into()).or_insert(said + ", and %p is empty").clone()))
            }
            (spooled, None) => Ok(Ok(fetched.entry(name.into()).or_insert(spooled).clone())),
        }
    }
}

/// Finds what the command can give.
struct Search<'a> {
    restorer: Arc<Restorer>,
    restored: &'a Restored,
    listing: &'a mut Listing,
}

pub(super) fn add_to(listing: &mut Listing, command: &str, request: &Request<'_>) -> Result<(), SourceError> {
    let (spool, state) = (Arc::clone(&listing.spool), Mutex::default());
    let restorer = Arc::new(Restorer { command: command.into(), temp_dir: request.temp_dir.into(), spool, state });
    let mut search = Search { restorer, restored: request.restored, listing };
    let own = search.listing.geometry().ok().map(|(geometry, _)| geometry);
    let first = search.listing.segments.first().zip(own).and_then(|((id, _), own)| Some((id.timeline, id.start(own)?)));
    let near = request.landmark.map(|Landmark { timeline, lsn, .. }| (timeline, lsn));
    let (timeline, lsn) =
        first.or(near).unwrap_or((request.timeline.unwrap_or(Timeline(1)), request.from.unwrap_or(Lsn(0))));
    // The server looks for the newest in the same way.
    let mut newest = timeline.0.max(2) - 1;
    while let Some(next) = newest.checked_add(1).map(|next| (next, format!("{next:08X}.history")))
        && (search.add_if_there(&next.1)?
            || next.0 <= timeline.0.max(request.timeline.map_or(0, |it| it.0.min(timeline.0 + 100))))
    {
        newest = next.0;
    }
    let history =
        |timeline| Ok::<_, SourceError>(search.listing.history(timeline)?.unwrap_or(History::unknown(timeline)));
    let (near, wanted) = (history(timeline)?, history(request.timeline.unwrap_or(Timeline(newest)))?);
    let lsn = wanted.fork(&near).map_or(lsn, |fork| lsn.min(Lsn(fork.0.saturating_sub(1))));
    match search.find_any(
        &wanted,
        [lsn].into_iter().chain(request.from).chain(first.and(request.landmark).map(|it| it.lsn)),
        own,
    )? {
        Some((geometry, found)) => search.add_around(&wanted, geometry, found),
        None if own.is_some() => Ok(()),
        None => {
            let refused = &lock(&search.restorer.state).refused;
            let usual = segment_name(&wanted, geometry_of(16 << 20), lsn.0 / (16 << 20));
            let (name, said) = refused.get_key_value(&usual).or(refused.iter().max()).unzip();
            let cause = format!(
                "it gives no segment near LSN {lsn}; for this one {}",
                said.map_or("it was not asked", |said| said)
            );
            Err(SourceError::NothingRestored { name: name.cloned().unwrap_or(usual), cause })
        }
    }
}

fn geometry_of(segment_size: u64) -> Geometry {
    Geometry { major: Major(0), system_id: 0, segment_size }
}

fn segment_name(history: &History, geometry: Geometry, number: u64) -> String {
    let start = Lsn(number.saturating_mul(geometry.segment_size));
    geometry.segment_name(history.timeline_of_segment(geometry, start), start)
}

impl Search<'_> {
    fn has(&self, name: &str) -> Result<bool, SourceError> {
        let is_there = lock(self.restored).contains(name) || self.restorer.fetch(name)?.is_ok();
        lock(self.restored).extend(is_there.then(|| name.to_owned()));
        Ok(is_there)
    }

    fn file(&self, name: &str) -> Option<File> {
        let home = Home::Command(Arc::clone(&self.restorer), name.into());
        Some(self.listing.file(Name::parse(name)?, format!("{name} from --restore-command").into(), home))
    }

    fn add_if_there(&mut self, name: &str) -> Result<bool, SourceError> {
        let is_there = self.has(name)?;
        self.file(name).filter(|_| is_there).map_or(Ok(false), |file| self.listing.add(file).map(|()| true))
    }

    /// The number of a segment near one of `points`. The names depend on the segments' size, which may be unknown.
    fn find_any(
        &self,
        history: &History,
        points: impl Iterator<Item = Lsn>,
        known: Option<Geometry>,
    ) -> Result<Option<(Geometry, u64)>, SourceError> {
        let sizes = known.map_or([24, 20, 26, 25, 27, 28, 29, 30, 21, 22, 23].map(|bits| 1 << bits).to_vec(), |it| {
            vec![it.segment_size]
        });
        for lsn in points {
            // An archive lags a little behind its server, and may begin long after a saved catalog.
            for distances in [&[0, -1, -2, 1][..], &[-4, 2, -8, 4, -32, 16, -128, 64, -512, 256, 1024, 4096]] {
                for &size in sizes.iter().take(if distances.len() > 4 { 2 } else { usize::MAX }) {
                    for number in distances.iter().filter_map(|&distance| (lsn.0 / size).checked_add_signed(distance)) {
                        let name = segment_name(history, geometry_of(size), number);
                        if let Some(found) = self.has(&name)?.then(|| self.locate(&name)).transpose()?.flatten() {
                            return Ok(Some(found));
                        }
                    }
                }
            }
        }
        Ok(None)
    }

    fn locate(&self, name: &str) -> Result<Option<(Geometry, u64)>, SourceError> {
        let header = self.file(name).map(|file| file.header()).transpose()?.flatten();
        Ok(header.map(|header| (header.geometry, header.address.0 / header.geometry.segment_size)))
    }

    fn add_around(&mut self, history: &History, geometry: Geometry, found: u64) -> Result<(), SourceError> {
        /// 256 TB of the usual segments: a command that has no end gives the same file for any name.
        const MAX_DISTANCE: u64 = 1 << 24;
        let name = |number| segment_name(history, geometry, number);
        let mut ends = [found; 2];
        for (end, sign) in ends.iter_mut().zip([-1, 1]) {
            let number = |distance: u64| found.checked_add_signed(sign * distance.cast_signed());
            let has = |distance| number(distance).map_or(Ok(false), |number| self.has(&name(number)));
            let mut there = 0;
            'onward: loop {
                let mut step = 1;
                while has(there + step)? {
                    (there, step) = (there + step, step * 2);
                    if there > MAX_DISTANCE {
                        let cause =
                            "it gives a file for any name; it has to fail for one that is not in the archive".into();
                        return Err(SourceError::Restore { name: name(number(there).unwrap_or_default()), cause });
                    }
                }
                while step > 1 {
                    step /= 2;
                    there += if has(there + step)? { step } else { 0 };
                }
                for beyond in there + 2..=there + END_GAP {
                    if has(beyond)? {
                        there = beyond;
                        continue 'onward;
                    }
                }
                break *end = number(there).unwrap_or(found);
            }
        }
        // Files that were named may have what the archive lacks, but one of the command's is then not promised.
        let listed: Set<_> = self
            .listing
            .segments
            .iter()
            .filter_map(|(id, _)| Some(geometry.segment_name(id.timeline, id.start(geometry)?)))
            .collect();
        for name in (ends[0]..=ends[1]).map(name) {
            let is_refused = lock(&self.restorer.state).refused.contains_key(&name);
            let is_needless = is_refused && listed.contains(&name);
            self.file(&name).filter(|_| !is_needless).map_or(Ok(()), |file| self.listing.add(file))?;
        }
        Ok(())
    }
}

#[test]
fn the_path_stays_one_word_however_it_is_quoted() {
    let path = "/a b/$(exit 1)'\"*";
    for command in ["printf %%s%%s %f %p", r#"printf '%%s%%s' "%f" "%p""#, r#"printf "%%s%%s" '%f' '%p' # it\'s"#] {
        let output = Command::new("/bin/sh").arg("-c").arg(script(command, "0A")).env(PATH_VARIABLE, path).output();
        assert_eq!(String::from_utf8(output.unwrap().stdout).unwrap(), format!("0A{path}"), "{command}");
    }
}
