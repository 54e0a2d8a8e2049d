//! The files of a data directory or a base backup, plain or tar, by their paths in a data directory.
//!
//! Invariant: nothing is ever written. A server may be running in the directory, so a file can be stale, torn or gone;
//! only the WAL from the [redo point](super::RecoveryStart) on makes a set of them consistent.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, BufRead, Read};
use std::ops::ControlFlow;
use std::path::{Component, Path, PathBuf};

use super::tar::{Input, Member, scan};
use super::{Codec, RecoveryStart, SourceError};
use crate::base::Oid;
use crate::wal::{BLOCK_SIZE, Locator};

pub(crate) const GLOBAL_TABLESPACE: Oid = Oid(1664);
const DEFAULT_TABLESPACE: Oid = Oid(1663);

pub(crate) struct DataDir {
    root: PathBuf,
    /// Empty for a plain directory. Otherwise `base.tar`, then the tablespaces'.
    archives: Vec<Archive>,
}

/// A tar file. It may be compressed, so it can only be read from its start.
struct Archive {
    path: PathBuf,
    /// Where its members belong in a data directory.
    prefix: PathBuf,
    /// Each member, with its contents if they were kept to save a pass.
    members: BTreeMap<PathBuf, Option<Vec<u8>>>,
}

impl DataDir {
    /// `path` is a data directory, a folder that `pg_basebackup` wrote, or the `base.tar` in one.
    pub fn open(path: &Path) -> Result<Self, SourceError> {
        let (root, mut tars) = find_tars(path)?;
        let Some(base) = tars.remove("base") else { return Ok(Self { root, archives: Vec::new() }) };
        let mut archives = vec![Archive::index(base, PathBuf::new())?];
        for (name, path) in tars.into_iter().filter(|(name, _)| name.parse::<u32>().is_ok()) {
            archives.push(Archive::index(path, Path::new("pg_tblspc").join(name))?);
        }
        Ok(Self { root, archives })
    }

    /// Where the directory at `path` keeps its own WAL.
    pub fn wal(path: &Path) -> Result<PathBuf, SourceError> {
        let (root, mut tars) = find_tars(path)?;
        Ok(tars.remove("pg_wal").or_else(|| tars.remove("base")).unwrap_or_else(|| root.join("pg_wal")))
    }

    /// For messages.
    pub fn root(&self) -> &Path {
        &self.root
    }

    /// The files in a folder.
    pub fn list(&self, folder: &str) -> Result<Vec<PathBuf>, SourceError> {
        let folder = Path::new(folder);
        if !self.archives.is_empty() {
            let members = self.archives.iter().flat_map(|archive| archive.members.keys());
            return Ok(members.filter(|member| member.parent() == Some(folder)).cloned().collect());
        }
        let path = self.root.join(folder);
        let list = || fs::read_dir(&path)?.map(|entry| Ok(folder.join(entry?.file_name()))).collect::<io::Result<_>>();
        list().map_err(|source| SourceError::Io { path: path.clone(), source })
    }

    /// A small file; `None` if it is not there.
    pub fn read(&self, file: impl Into<PathBuf>) -> Result<Option<Vec<u8>>, SourceError> {
        let mut bytes = None;
        self.read_each(&[file.into()], |_, input| input.read_to_end(bytes.insert(Vec::new())).map(drop))?;
        Ok(bytes)
    }

    /// Shows those of `files` that are there, each with its index, in any order. It takes at most one pass over a tar.
    pub fn read_each(
        &self,
        files: &[PathBuf],
        mut each: impl FnMut(usize, &mut dyn Read) -> io::Result<()>,
    ) -> Result<(), SourceError> {
        if !self.archives.is_empty() {
            return self.archives.iter().try_for_each(|archive| archive.read_each(files, &mut each));
        }
        for (index, path) in files.iter().map(|file| self.root.join(file)).enumerate() {
            match File::open(&path) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
                opened => opened.and_then(|mut file| each(index, &mut file)),
            }
            .map_err(|source| SourceError::Io { path, source })?;
        }
        Ok(())
    }

    /// Shows each block of the relations' main forks, in any order, and returns the relations that have no file.
    pub fn read_blocks(
        &self,
        cluster: &RecoveryStart,
        relations: &[Locator],
        mut each: impl FnMut(Locator, u32, &[u8; BLOCK_SIZE]),
    ) -> Result<Vec<Locator>, SourceError> {
        let (mut segments, mut files, mut missing) = (Vec::new(), Vec::new(), Vec::new());
        for &relation in relations {
            let (folder, before) = (database_folder(cluster, relation), files.len());
            for (file, segment) in segment_files(&folder, relation).take_while(|file| self.has(file)).zip(0u32..) {
                segments.push((relation, segment.saturating_mul(cluster.blocks_per_file)));
                files.push(file);
            }
            missing.extend((files.len() == before).then_some(relation));
        }
        let mut page = [0; BLOCK_SIZE];
        self.read_each(&files, |index, input| {
            let (relation, first) = segments[index];
            for block in first..u32::MAX {
                match input.read_exact(&mut page) {
                    // A block that is being added is in the WAL.
                    Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => break,
                    read => read.map(|()| each(relation, block, &page))?,
                }
            }
            Ok(())
        })?;
        Ok(missing)
    }

    /// Fails if a relation's file lies behind a link out of this copy, and has changed since the copy was made.
    ///
    /// `cp -a` keeps the links in `pg_tblspc`, so they lead to the live tablespaces. `pg_basebackup` writes `pg_control`
    /// last, and whoever copies a tablespace by hand has to make its link anew.
    pub fn check_links(&self, cluster: &RecoveryStart, relation: Locator) -> Result<(), SourceError> {
        let folder = self.root.join(database_folder(cluster, relation));
        let (Ok(root), Ok(target)) = (self.root.canonicalize(), folder.canonicalize()) else { return Ok(()) };
        let link = folder.ancestors().take_while(|path| *path != self.root).find(|path| path.is_symlink());
        let Some(link) = link.filter(|_| !target.starts_with(root)) else { return Ok(()) };
        let changed = |path: &Path| path.symlink_metadata().and_then(|file| file.modified()).ok();
        let copied = changed(link).max(changed(&self.root.join("global/pg_control")));
        let mut files = segment_files(&target, relation).map_while(|file| Some((changed(&file)?, file)));
        match files.find(|(at, _)| Some(*at) > copied) {
            Some((_, file)) => Err(SourceError::LiveTablespace { link: link.to_owned(), file }),
            None => Ok(()),
        }
    }

    /// True also for a file that may not be looked at, so that reading it says why.
    fn has(&self, file: &Path) -> bool {
        if self.archives.is_empty() {
            self.root.join(file).try_exists().unwrap_or(file.extension().is_none())
        } else {
            self.archives.iter().any(|archive| archive.members.contains_key(file))
        }
    }
}

/// The names that the files of a relation's main fork would have.
fn segment_files(folder: &Path, Locator { number, .. }: Locator) -> impl Iterator<Item = PathBuf> {
    (0..).map(move |segment| folder.join(if segment == 0 { number.to_string() } else { format!("{number}.{segment}") }))
}

/// The folder of a relation's files. PostgreSQL's counterpart: `GetDatabasePath`.
pub(crate) fn database_folder(cluster: &RecoveryStart, Locator { tablespace, database, .. }: Locator) -> PathBuf {
    match tablespace {
        GLOBAL_TABLESPACE => "global".into(),
        DEFAULT_TABLESPACE => format!("base/{database}").into(),
        _ => format!("pg_tblspc/{tablespace}/PG_{}_{}/{database}", cluster.major, cluster.catalog_version).into(),
    }
}

/// The folder that `path` stands for, and the tar files of a backup in it by their names up to `.tar`.
fn find_tars(path: &Path) -> Result<(PathBuf, BTreeMap<String, PathBuf>), SourceError> {
    let find = || {
        let is_file = !fs::metadata(path)?.is_dir();
        let parent = path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."));
        let (root, mut tars) = (if is_file { parent } else { path }, BTreeMap::new());
        if is_file || !root.join("PG_VERSION").exists() {
            for entry in fs::read_dir(root)? {
                let entry = entry?;
                if let Some((name, "" | ".gz" | ".lz4" | ".zst" | ".bz2" | ".xz")) =
                    entry.file_name().to_string_lossy().split_once(".tar")
                {
                    tars.insert(name.to_owned(), entry.path());
                }
            }
        }
        if is_file {
            tars.insert("base".into(), path.into());
        }
        Ok((root.to_owned(), tars))
    };
    find().map_err(|source| SourceError::Io { path: path.to_owned(), source })
}

fn open_tar(path: &Path) -> io::Result<Input> {
    let mut file = io::BufReader::new(File::open(path)?);
    match Codec::detect(file.fill_buf()?, None, &path.display().to_string()).map_err(io::Error::other)? {
        Codec::Plain => File::open(path).map(Input::File),
        codec => codec.unpack(file).map(Input::Stream),
    }
}

impl Archive {
    /// Lists the members, and keeps the small ones that are no user's tables: usually all that a catalog needs.
    fn index(path: PathBuf, prefix: PathBuf) -> Result<Self, SourceError> {
        const SMALL: u64 = 4 << 20;
        let (mut archive, mut budget) = (Self { path, prefix, members: BTreeMap::new() }, 96u64 << 20);
        let mut members = BTreeMap::new();
        archive.scan(|member, size, input| {
            let name = member.file_stem().unwrap_or_default().to_string_lossy();
            let is_users = name.split('_').next().and_then(|number| number.parse().ok()) >= Some(Oid::FIRST_NORMAL.0);
            let mut kept = None;
            if !is_users && size <= SMALL.min(budget) {
                budget -= size;
                input.read_to_end(kept.insert(Vec::new()))?;
            }
            members.insert(member, kept);
            Ok(ControlFlow::Continue(()))
        })?;
        archive.members = members;
        Ok(archive)
    }

    fn read_each(
        &self,
        files: &[PathBuf],
        each: &mut impl FnMut(usize, &mut dyn Read) -> io::Result<()>,
    ) -> Result<(), SourceError> {
        let mut unread = BTreeMap::new();
        for (index, file) in files.iter().enumerate() {
            match self.members.get(file) {
                Some(Some(kept)) => each(index, &mut &kept[..]).map_err(|source| self.failed(source))?,
                Some(None) => drop(unread.insert(file, index)),
                None => {}
            }
        }
        if unread.is_empty() {
            return Ok(());
        }
        self.scan(|member, _, input| {
            unread.remove(&member).map_or(Ok(()), |index| each(index, input))?;
            Ok(if unread.is_empty() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) })
        })
    }

    /// Shows each regular member's path in a data directory, its size and its contents.
    fn scan(
        &self,
        mut each: impl FnMut(PathBuf, u64, &mut dyn Read) -> io::Result<ControlFlow<()>>,
    ) -> Result<(), SourceError> {
        let each = |Member { path, size, content, .. }: Member<'_>| {
            let mut member = self.prefix.clone();
            member.extend(path.components().filter(|part| matches!(part, Component::Normal(_))));
            each(member, size, content)
        };
        open_tar(&self.path).and_then(|input| scan(input, |error| error, each)).map_err(|source| self.failed(source))
    }

    fn failed(&self, source: io::Error) -> SourceError {
        match source.raw_os_error() {
            Some(_) => SourceError::Io { path: self.path.clone(), source },
            None => SourceError::Corrupt { file: self.path.display().to_string(), source },
        }
    }
}
