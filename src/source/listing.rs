//! Finds the segments and history files in the places that the user named, going by names alone.

use std::collections::BTreeMap;
use std::ops::ControlFlow;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;
use std::{fs, io};

use super::file::{Bytes, Content, File, Home};
use super::name::{Kind, MAX_HISTORY_SIZE, Name, SegmentId};
use super::place::{Entries, Entry, Place};
use super::repository::{Keyring, Repository};
use super::tar::{Input, Member, scan};
use super::{History, Request, SourceError, Spool, restore};
use crate::base::{Set, Timeline};
use crate::wal::Geometry;

/// The device and inode of each folder that has been entered.
type Seen = Set<(u64, u64)>;

pub(super) struct Listing {
    /// In the order of the log.
    pub segments: Vec<(SegmentId, Arc<File>)>,
    pub histories: BTreeMap<Timeline, Vec<File>>,
    /// The files that have a segment's name, and an ending that is not known.
    pub strangers: Vec<(SegmentId, String)>,
    pub spool: Arc<Spool>,
    keyring: Arc<Keyring>,
    /// Where the user said to look, for messages.
    pub places: String,
}

impl Listing {
    pub fn make(request: &Request<'_>) -> Result<Self, SourceError> {
        let command = request.restore_command.map(|_| "what --restore-command gives".to_owned());
        let places: Vec<_> = request.places.iter().map(|place| place.display().to_string()).chain(command).collect();
        let (spool, keyring) = (Spool::new(request.temp_dir), Keyring::new(request));
        let (segments, histories, strangers, mut seen) = Default::default();
        let mut listing = Self { segments, histories, strangers, spool, keyring, places: places.join(", ") };
        for path in request.places {
            let place = Place::parse(path, request)?;
            let entries = place.entries()?;
            match Repository::find(&place, &entries, request)? {
                Some(repository) => repository.archive().try_for_each(|entry| listing.add_entry(entry, &mut seen))?,
                None => listing.add_named(&place, &entries, &mut seen)?,
            }
        }
        if let Some(command) = request.restore_command {
            listing.segments.sort_by_key(|(id, _)| *id);
            restore::add_to(&mut listing, command, request)?;
        }
        listing.segments.sort_by(|(a, one), (b, other)| (a, &one.label).cmp(&(b, &other.label)));
        listing.segments.dedup_by(|(_, one), (_, other)| one.label == other.label);
        request.landmark.into_iter().for_each(|landmark| listing.keep_to(landmark.major));
        Ok(listing)
    }

    /// A place that the user named, with what is directly in it.
    #[cfg_attr(not(feature = "s3"), expect(unused_variables))]
    fn add_named(&mut self, place: &Place, entries: &Entries, seen: &mut Seen) -> Result<(), SourceError> {
        match place {
            Place::Disk(path) => self.walk(path, seen),
            #[cfg(feature = "s3")]
            Place::Bucket(key) if entries.is_empty() && Name::parse(&place.name()).is_some() => {
                let missing = || place.failed(io::Error::new(io::ErrorKind::NotFound, "there is no such object"));
                self.add_file(&Place::Bucket(key.with_version()?.ok_or_else(missing)?), |_| true)
            }
            #[cfg(feature = "s3")]
            Place::Bucket(_) if entries.iter().any(|entry| entry.is_folder) => {
                self.add_entry(&Entry { name: place.name(), place: place.clone(), is_folder: true }, seen)
            }
            #[cfg(feature = "s3")]
            Place::Bucket(_) => entries.iter().try_for_each(|entry| self.add_entry(entry, seen)),
        }
    }

    fn add_entry(&mut self, entry: &Entry, seen: &mut Seen) -> Result<(), SourceError> {
        match &entry.place {
            place if !entry.is_folder => self.add_file(place, is_wal_tar),
            Place::Disk(_) if entry.name == "lost+found" => Ok(()),
            Place::Disk(path) => self.walk(path, seen),
            #[cfg(feature = "s3")]
            Place::Bucket(key) => {
                key.descendants()?.into_iter().try_for_each(|key| self.add_file(&Place::Bucket(key), is_wal_tar))
            }
        }
    }

    /// Follows links, and enters no folder twice.
    fn walk(&mut self, root: &Path, seen: &mut Seen) -> Result<(), SourceError> {
        if !fs::metadata(root).map_err(unreadable(root))?.is_dir() {
            return self.add_file(&Place::Disk(root.into()), |_| true);
        }
        let mut folders = vec![root.to_owned()];
        while let Some(folder) = folders.pop() {
            let metadata = fs::metadata(&folder).map_err(unreadable(&folder))?;
            if !seen.insert((metadata.dev(), metadata.ino())) {
                continue;
            }
            if folder.join("PG_VERSION").is_file()
                && let Some(wal) = super::WAL_FOLDERS.map(|name| folder.join(name)).into_iter().find(|wal| wal.is_dir())
            {
                folders.push(wal);
                continue;
            }
            let (known, mut base) = (self.segments.len(), None);
            for entry in fs::read_dir(&folder).map_err(unreadable(&folder))? {
                let (path, kind) =
                    entry.and_then(|entry| Ok((entry.path(), entry.file_type()?))).map_err(unreadable(&folder))?;
                // A link that leads nowhere counts as a file, so that a segment's absence is reported.
                let target =
                    if kind.is_symlink() { fs::metadata(&path).map_or(kind, |to| to.file_type()) } else { kind };
                if target.is_dir() && !path.ends_with("lost+found") {
                    folders.push(path);
                } else if target.is_file() || target.is_symlink() {
                    self.add_file(&Place::Disk(path.clone()), is_wal_tar)?;
                    base = base.or(Some(path).filter(|path| file_name(path).starts_with("base.tar")));
                }
            }
            // `pg_basebackup -X fetch` puts the WAL at the end of the data, which is long to read through.
            if let Some(base) = base.filter(|_| folder == root && self.segments.len() == known && folders.is_empty()) {
                self.add_file(&Place::Disk(base), |_| true)?;
            }
        }
        Ok(())
    }

    fn add_file(&mut self, place: &Place, wants_tar: impl Fn(&str) -> bool) -> Result<(), SourceError> {
        let file_name = place.name();
        let Some(name) = Name::parse(&file_name).filter(|name| name.kind != Kind::Tar || wants_tar(&file_name)) else {
            self.strangers.extend(SegmentId::of_stranger(&file_name).map(|id| (id, place.label())));
            return Ok(());
        };
        let home = match place {
            Place::Disk(path) => Home::Here(Bytes::of_file(path)),
            #[cfg(feature = "s3")]
            Place::Bucket(key) => Home::Bucket(super::bucket::Object::new(key.clone(), name.kind, &self.spool)),
        };
        self.add(self.file(name, place.label().into(), home))
    }

    pub fn file(&self, name: Name, label: Arc<str>, home: Home) -> File {
        File { name, label, home, keyring: Arc::clone(&self.keyring) }
    }

    pub fn add(&mut self, file: File) -> Result<(), SourceError> {
        match file.name.kind {
            Kind::Segment(id) => self.segments.push((id, Arc::new(file))),
            Kind::History(timeline) => self.histories.entry(timeline).or_default().push(file),
            Kind::Tar => self.add_members(&file)?,
        }
        Ok(())
    }

    fn add_members(&mut self, tar: &File) -> Result<(), SourceError> {
        let (input, on_disk) = match tar.content()? {
            Content::Plain(Bytes::Disk { path, .. }) => {
                (Input::File(Box::new(fs::File::open(&path).map_err(unreadable(&path))?)), Some(path))
            }
            content => (Input::Stream(content.into_reader()), None),
        };
        let failed = |source| tar.corrupt(source);
        scan(input, failed, |Member { path, size, offset, content }| {
            let Some(name) = Name::parse(file_name(&path)).filter(|name| name.kind != Kind::Tar) else {
                return Ok(ControlFlow::Continue(()));
            };
            let label: Arc<str> = format!("{} in {}", path.display(), tar.label).into();
            name.kind.check_size(size, &label)?;
            let bytes = match (&on_disk, offset) {
                (Some(path), Some(start)) => Bytes::Disk { path: Arc::clone(path), start, len: size },
                // There is no going back in a stream, nor to the holes of a sparse file, so they are kept as they pass.
                _ => match self.spool.keep(content)? {
                    (spooled, None) => Bytes::Spooled(spooled),
                    (_, Some(source)) => return Err(failed(source)),
                },
            };
            self.add(self.file(name, label, Home::Here(bytes))).map(ControlFlow::Continue)
        })
    }

    /// What the first readable segment says of the cluster, and that file.
    pub fn geometry(&self) -> Result<(Geometry, Arc<str>), SourceError> {
        /// So many failures are not chance, and each may have cost a download.
        const MAX_FAILURES: usize = 8;
        let mut failures = Vec::new();
        for (_, file) in &self.segments {
            match file.header() {
                Ok(Some(header)) => return Ok((header.geometry, Arc::clone(&file.label))),
                Ok(None) => {}
                Err(_) if failures.len() == MAX_FAILURES => break,
                Err(error) => failures.push(error),
            }
        }
        Err(failures.into_iter().next().unwrap_or_else(|| SourceError::NoWal { places: self.places.clone() }))
    }

    /// The timeline of each segment.
    pub fn timelines(&self) -> impl Iterator<Item = Timeline> {
        self.segments.iter().map(|(id, _)| id.timeline)
    }

    pub fn newest_timeline(&self) -> Timeline {
        self.timelines().chain(self.histories.keys().copied()).max().unwrap_or(Timeline(1))
    }

    /// From the timeline's own file, or else from that of a descendant. `None` if no file tells.
    pub fn history(&self, timeline: Timeline) -> Result<Option<History>, SourceError> {
        for (&own, files) in self.histories.range(timeline..) {
            match files.iter().map(|file| read_history(own, file)).reduce(Result::or) {
                Some(Ok(history)) if history.has(timeline) => return Ok(Some(history.up_to(timeline))),
                Some(Err(error)) if own == timeline => return Err(error),
                _ => {}
            }
        }
        Ok(None)
    }
}

pub(super) fn read_history(timeline: Timeline, file: &File) -> Result<History, SourceError> {
    let text = file.head(MAX_HISTORY_SIZE + 1)?;
    file.name.kind.check_size(text.len() as u64, &file.label)?;
    History::parse(timeline, &text, &file.label)
}

/// Whether a tar file that was not named itself is worth a look inside.
fn is_wal_tar(name: &str) -> bool {
    name.to_ascii_lowercase().starts_with("pg_wal.")
}

fn file_name(path: &Path) -> &str {
    path.file_name().and_then(|name| name.to_str()).unwrap_or_default()
}

fn unreadable(path: &Path) -> impl Fn(io::Error) -> SourceError {
    move |source| SourceError::Io { path: path.to_owned(), source }
}
