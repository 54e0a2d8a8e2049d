//! Files that are stored in tar files, which may be compressed, and can then be read only from their start.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};

use super::{Checker, Files, Manifest};
use crate::base::{Oid, Set, lock};
use crate::source::blob::{Blob, Window};
use crate::source::name::{self, Name};
use crate::source::place::{Entries, Place, relative};
use crate::source::tar::{Input, Member, scan};
use crate::source::{Codec, SourceError, Spool};

/// Members up to this size that are no user's tables are held in memory: usually all that a catalog needs.
const SMALL: u64 = 4 << 20;
const MAX_HELD: u64 = 96 << 20;

pub(in crate::source) struct Tars {
    parts: Vec<Part>,
    spool: Arc<Spool>,
    held: AtomicU64,
}

pub(in crate::source) struct Part {
    place: Place,
    /// Where its members belong in a data directory.
    prefix: PathBuf,
    /// Its members, if the backup says so; it is then read only if one of them is needed.
    pub names: Option<Set<PathBuf>>,
    /// `None` until it has been read through.
    index: Mutex<Option<Index>>,
}

type Index = BTreeMap<PathBuf, Indexed>;

struct Indexed {
    size: u64,
    /// Where it starts, if it can be read from there.
    offset: Option<u64>,
    held: Option<Blob>,
    /// In the spool, until it is opened.
    fetched: Option<Blob>,
}

/// `data` for `data.tar.gz`, with 1 for `data_0001.tar.gz`.
fn stem(name: &str) -> Option<(&str, u32)> {
    let (stem, _) =
        name.split_once(".tar").filter(|_| Name::parse(name).is_some_and(|it| it.kind == name::Kind::Tar))?;
    Some(stem.rsplit_once('_').and_then(|(stem, number)| Some((stem, number.parse().ok()?))).unwrap_or((stem, 0)))
}

impl Part {
    pub fn new(place: &Place, prefix: impl Into<PathBuf>) -> Self {
        Self { place: place.clone(), prefix: prefix.into(), names: None, index: Mutex::default() }
    }

    /// `STEM.tar`, and any that it goes on in.
    pub fn named<'a>(entries: &'a Entries, wanted: &str) -> impl Iterator<Item = &'a Place> + use<'a> {
        let named = entries.iter().filter(|entry| stem(&entry.name).is_some_and(|(stem, _)| stem == wanted));
        named.map(|entry| &entry.place).collect::<Vec<_>>().into_iter()
    }

    /// Those that have an OID for a name.
    pub fn of_tablespaces(entries: &Entries) -> impl Iterator<Item = Self> {
        entries.iter().filter_map(|entry| {
            let oid: u32 = stem(&entry.name)?.0.parse().ok()?;
            Some(Self::new(&entry.place, format!("pg_tblspc/{oid}")))
        })
    }

    /// The name of one that is missing before a later part of the same tar file.
    pub fn find_gap(entries: &Entries) -> Option<String> {
        let stems: Set<_> = entries.iter().filter_map(|entry| stem(&entry.name)).collect();
        let gap = stems.iter().filter_map(|&(stem, number)| Some((stem, number.checked_sub(1)?)));
        gap.filter(|earlier| !stems.contains(earlier)).min().map(|(stem, number)| match number {
            0 => format!("{stem}.tar"),
            _ => format!("{stem}_{number:04}.tar"),
        })
    }

    /// Shows each regular member, with its path in a data directory.
    fn scan(&self, mut each: impl FnMut(Member<'_>) -> io::Result<ControlFlow<()>>) -> Result<(), SourceError> {
        let mut read = || {
            let mut file = BufReader::with_capacity(64 << 10, self.place.open(0..u64::MAX)?);
            let mut head = Vec::new();
            file.by_ref().take(512).read_to_end(&mut head)?;
            let packing = Name::parse(&self.place.name()).and_then(|name| name.packing);
            let codec = Codec::detect(&head, packing, &self.place.label()).map_err(io::Error::other)?;
            let input = match codec {
                Codec::Plain => Input::File(self.place.open(0..u64::MAX)?),
                codec => Input::Stream(codec.unpack(Box::new(io::Cursor::new(head).chain(file)) as Box<dyn BufRead>)?),
            };
            let each = |member: Member<'_>| {
                let (path, offset) = (self.prefix.join(relative(&member.path)), member.offset);
                each(Member { path, offset: offset.filter(|_| codec == Codec::Plain), ..member })
            };
            scan(input, |error| error, each)
        };
        read().map_err(|error| self.place.failed(error))
    }

    fn may_have(&self, file: &Path) -> bool {
        file.starts_with(&self.prefix) && self.names.as_ref().is_none_or(|names| names.contains(file))
    }
}

impl Tars {
    pub fn new(parts: Vec<Part>, spool: &Arc<Spool>) -> Self {
        Self { parts, spool: Arc::clone(spool), held: AtomicU64::new(0) }
    }

    /// Makes `wanted` ready in at most one pass: as many as the spool has room for, or else only the one.
    fn fetch<'a>(&self, part: &'a Part, wanted: &[PathBuf]) -> Result<MutexGuard<'a, Option<Index>>, SourceError> {
        let mut guard = lock(&part.index);
        let is_unready = |it: &Indexed| it.offset.is_none() && it.held.is_none() && it.fetched.is_none();
        let lacks = |file: &&PathBuf| guard.as_ref().is_none_or(|index| index.get(*file).is_some_and(is_unready));
        let (mut lacking, is_first): (Set<_>, _) = (wanted.iter().filter(lacks).collect(), guard.is_none());
        if lacking.is_empty() && !is_first {
            return Ok(guard);
        }
        let mut found = Index::new();
        part.scan(|Member { path, size, offset, content }| {
            let (mut held, mut fetched, is_wanted) = (None, None, lacking.remove(&path));
            if is_first && self.is_worth_holding(&path, size) {
                let mut bytes = Vec::new();
                content.read_to_end(&mut bytes)?;
                held = Some(Arc::new(bytes) as Blob);
            } else if is_wanted && offset.is_none() && (wanted.len() == 1 || self.spool.has_room_for(size)) {
                fetched = Some(self.spool.keep_file(content)?);
            }
            found.extend((is_first || is_wanted).then_some((path, Indexed { size, offset, held, fetched })));
            Ok(if lacking.is_empty() && !is_first { ControlFlow::Break(()) } else { ControlFlow::Continue(()) })
        })?;
        guard.get_or_insert_default().extend(found);
        Ok(guard)
    }

    fn is_worth_holding(&self, member: &Path, size: u64) -> bool {
        let name = member.file_name().unwrap_or_default().to_string_lossy();
        let number = name.trim_start_matches("INCREMENTAL.").split(['_', '.']).next().and_then(|it| it.parse().ok());
        let reserve = |held: u64| Some(held + size).filter(|&held| held <= MAX_HELD);
        number < Some(Oid::FIRST_NORMAL.0)
            && size <= SMALL
            && self.held.fetch_update(Ordering::Relaxed, Ordering::Relaxed, reserve).is_ok()
    }
}

impl Files for Tars {
    fn list(&self, folder: &Path) -> Result<Vec<PathBuf>, SourceError> {
        let (mut files, is_within) = (Vec::new(), |file: &&PathBuf| file.parent() == Some(folder));
        for part in self.parts.iter().filter(|part| folder.starts_with(&part.prefix)) {
            match &part.names {
                Some(names) => files.extend(names.iter().filter(is_within).cloned()),
                None => files.extend(self.fetch(part, &[])?.iter().flat_map(Index::keys).filter(is_within).cloned()),
            }
        }
        Ok(files)
    }

    fn has(&self, file: &Path) -> Result<bool, SourceError> {
        for part in self.parts.iter().filter(|part| part.may_have(file)) {
            if part.names.is_some() || self.fetch(part, &[])?.as_ref().is_some_and(|index| index.contains_key(file)) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn expect(&self, files: &[PathBuf]) -> Result<(), SourceError> {
        self.parts.iter().try_for_each(|part| {
            let own = files.iter().filter(|file| part.may_have(file));
            match own.cloned().collect::<Vec<_>>() {
                own if own.len() > 1 => self.fetch(part, &own).map(drop),
                _ => Ok(()),
            }
        })
    }

    fn open(&self, file: &Path) -> Result<Option<Blob>, SourceError> {
        // As when they are unpacked in order, the last one counts.
        for part in self.parts.iter().rev().filter(|part| part.may_have(file)) {
            let mut index = self.fetch(part, &[file.into()])?;
            let Some(member) = index.as_mut().and_then(|index| index.get_mut(file)) else {
                match part.names {
                    Some(_) => return Err(part.place.damaged(format!("it lacks {}", file.display()))),
                    None => continue,
                }
            };
            let (len, ready) = (member.size, member.held.clone().or(member.fetched.take()));
            let blob = match (ready, member.offset, part.place.on_disk()) {
                (Some(blob), ..) => Ok(blob),
                (None, Some(_), _) if len == 0 => Ok(Arc::new(Vec::new()) as Blob),
                (None, Some(start), Some(path)) => {
                    File::open(path).map(|file| Arc::new(Window { file, start, len }) as Blob)
                }
                (None, Some(start), None) => {
                    part.place.open(start..start.saturating_add(len)).and_then(|input| self.spool.keep_file(input))
                }
                (None, None, _) => Err(io::Error::other("it changed while it was being read")),
            };
            return blob.map(Some).map_err(|error| part.place.failed(error));
        }
        Ok(None)
    }

    fn check(&self, manifest: Option<&Manifest>, checker: &Checker) -> bool {
        let unseen = Mutex::new(Set::from_iter(manifest.iter().flat_map(|manifest| manifest.files.keys())));
        let is_all_read = AtomicBool::new(true);
        checker.each(&self.parts, |part| {
            let scanned = part.scan(|Member { path, content, .. }| {
                lock(&unseen).remove(&path);
                if let Some(Err(error)) = manifest.and_then(|it| it.files.get(&path)).map(|it| it.check(content)) {
                    checker.fail(part.place.damaged(format!("{} is in it: {error}", path.display())));
                }
                Ok(ControlFlow::Continue(()))
            });
            scanned.inspect_err(|_| is_all_read.store(false, Ordering::Relaxed))
        });
        if let Some(part) = self.parts.first().filter(|_| is_all_read.into_inner()) {
            let lacking = |file| part.place.parent().join(file).damaged("it is in none of the tar files");
            lock(&unseen).iter().for_each(|file| checker.fail(lacking(file)));
        }
        manifest.is_some_and(Manifest::has_checksums)
    }
}
