//! A seed from a data directory or a base backup, with no server.
//!
//! Invariant: the redo point is noted first, the files are read next, and the WAL last. Whatever a running server or a
//! crash left stale or torn is then in that WAL, and the seed is exact at its end.
//!
//! Which files hold the catalogs is itself in the catalogs, and may change in the WAL. So the files are read and the WAL
//! is applied in rounds, until a round asks for no further file.

mod bootstrap;
mod overlay;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::{Seed, Snapshot};
use crate::base::{Lsn, Malformed, Map, Oid, Pool, Set, Xid};
use crate::catalog::{Attribute, CatalogError, CatalogRow, Chunks, Class, Files, Kind, Layouts, Row};
use crate::source::{DataDir, GLOBAL_TABLESPACE, RecoveryStart, Request, SourceError, State, database_folder};
use crate::storage::{CommitLog, Judge, Pages};
use crate::tuple::Tuple;
use crate::wal::{Locator, RelationMap};
use overlay::{Mappings, Overlay};

/// What has been read from the directory.
struct Disk {
    directory: Arc<DataDir>,
    start: RecoveryStart,
    commit_log: CommitLog,
    files: Set<Locator>,
    /// Those of `files` that are not there.
    missing: Set<Locator>,
    pages: Pages,
    /// By tablespace and database; `None` if it is not there.
    maps: Map<Locator, Option<Mappings>>,
}

/// Why a round gives no seed.
enum Stop {
    Needs(Vec<Locator>),
    NeedsMap(Locator),
    Failed(Box<CatalogError>),
}

impl<E: Into<CatalogError>> From<E> for Stop {
    fn from(error: E) -> Self {
        Self::Failed(Box::new(error.into()))
    }
}

impl Seed {
    /// `wal` is used if the directory lacks the WAL that makes it consistent.
    pub fn from_pgdata(
        directory: Arc<DataDir>,
        database: Option<&str>,
        wal: &Request<'_>,
        pool: &Pool,
    ) -> Result<Self, CatalogError> {
        let start = RecoveryStart::read(&directory)?;
        let commit_log = CommitLog::read(&directory, &start)?;
        let (files, missing, pages, maps) = Default::default();
        let mut disk = Disk { directory, start, commit_log, files, missing, pages, maps };

        // Without the WAL this is only a guess, but one that usually names all the files and so saves passes.
        let guess = disk.settle(database, |disk| Ok(Overlay::new(&disk.start, disk.pages.clone())));
        if start.state == State::ShutDown {
            let now = RecoveryStart::read(&disk.directory)?;
            if (now.state, now.redo) == (start.state, start.redo) {
                return guess;
            }
            disk.start.state = State::Open;
        }
        let own = [disk.directory.wal().to_owned()];
        let own = Request { places: &own, restore_command: None, ..*wal };
        let places = if disk.directory.is_in_repository() { [*wal, own] } else { [own, *wal] };
        disk.settle(database, |disk| disk.recover(&places, pool))
    }
}

impl Disk {
    fn settle(
        &mut self,
        database: Option<&str>,
        overlay: impl Fn(&Self) -> Result<Overlay, CatalogError>,
    ) -> Result<Seed, CatalogError> {
        loop {
            let overlay = overlay(self)?;
            let judge = Judge { directory: &self.directory, commit_log: &self.commit_log, verdicts: &overlay.verdicts };
            match (Round { disk: self, overlay: &overlay, judge }).seed(database) {
                Ok(seed) => return Ok(seed),
                Err(Stop::Failed(error)) => return Err(*error),
                Err(Stop::NeedsMap(place)) => self.read_map(place)?,
                Err(Stop::Needs(files)) => {
                    let load = |file, block, bytes: &_| self.pages.load(file, block, bytes, self.start.has_checksums);
                    self.missing.extend(self.directory.read_blocks(&self.start, &files, |_, _| false, load)?);
                    // A running server's own tablespaces are newer than its `pg_control` too.
                    if self.start.state != State::Open {
                        files.iter().try_for_each(|&file| self.directory.check_links(&self.start, file))?;
                    }
                    self.files.extend(files);
                }
            }
        }
    }

    fn read_map(&mut self, place: Locator) -> Result<(), SourceError> {
        let file = self.map_file(place);
        let parse = |bytes: Vec<u8>| {
            RelationMap::from_file(place.database, &bytes, self.start.major).map(|map| map.files().collect())
        };
        let map = self.directory.read(&file)?.map(parse).transpose();
        self.maps.insert(place, map.map_err(|Malformed(what)| self.damaged(&file, what))?);
        Ok(())
    }

    fn map_file(&self, place: Locator) -> PathBuf {
        database_folder(&self.start, place).join("pg_filenode.map")
    }

    fn damaged(&self, file: &Path, what: &'static str) -> SourceError {
        SourceError::DamagedDataDir { path: self.directory.root().join(file), what }
    }

    /// Applies the WAL, which is listed anew so that it is later than every file that was read.
    fn recover(&self, places: &[Request<'_>], pool: &Pool) -> Result<Overlay, CatalogError> {
        let (start, mut overlay) = (&self.start, Overlay::new(&self.start, self.pages.clone()));
        let is_whole = match overlay::find_wal(start, places)? {
            Some(mut source) => {
                overlay.replay(start, &mut source, pool, &self.files).map_err(SourceError::Wal)?
                    || start.state != State::Backup
            }
            None => false,
        };
        let newest = self.files.iter().map(|&file| overlay.pages.newest_loaded(file)).filter(|&lsn| lsn != Lsn::MAX);
        if !is_whole || newest.fold(start.min_recovery.0, Lsn::max) > overlay.end {
            return Err(CatalogError::Inconsistent { path: self.directory.root().to_owned(), lsn: overlay.end });
        }
        Ok(overlay)
    }
}

/// One attempt to read the catalog from the files at hand.
struct Round<'a> {
    disk: &'a Disk,
    overlay: &'a Overlay,
    judge: Judge<'a>,
}

impl Round<'_> {
    fn seed(&self, wanted: Option<&str>) -> Result<Seed, Stop> {
        let (Disk { start, directory, .. }, Overlay { end, timeline, next_xid, .. }) = (self.disk, self.overlay);
        let global = Locator { tablespace: GLOBAL_TABLESPACE, ..Locator::default() };
        let databases = self.read(self.mapped(global, Kind::Database.oid())?, |tuple| {
            bootstrap::Database::read(tuple, start.major).map(Some)
        })?;
        let databases: Vec<_> = databases.into_iter().map(|(database, _)| database).collect();
        let home = bootstrap::Database::choose(&databases, wanted, directory.root())?.place;

        let attributes = self.mapped(home, Kind::Attribute.oid())?;
        let own = self.read(attributes, |tuple| bootstrap::attribute(tuple, start.major))?;
        let layouts = Layouts::new(own.iter().map(|(attribute, _)| attribute));
        let mut rows = self.read(attributes, |tuple| layouts.read(Kind::Attribute, tuple))?;
        let layouts = Layouts::new(rows.iter().filter_map(|(row, _)| Attribute::of(row)));
        rows.extend(self.read(self.mapped(home, Kind::Class.oid())?, |tuple| layouts.read(Kind::Class, tuple))?);

        let class = |oid: Oid| rows.iter().filter_map(|(row, _)| Class::of(row)).find(|class| class.oid == oid);
        let locate = |class: &Class| {
            let place = if class.reltablespace == GLOBAL_TABLESPACE { global } else { home };
            match class.relfilenode {
                Oid::INVALID => self.mapped(place, class.oid),
                number => Ok(Locator { number, ..place }),
            }
        };
        let (mut others, mut toast) = (Vec::new(), Vec::new());
        for &kind in Kind::ALL {
            match class(kind.oid()) {
                Some(_) if matches!(kind, Kind::Attribute | Kind::Class) => {}
                Some(found) => {
                    others.push((kind, locate(found)?));
                    toast.extend(class(found.reltoastrelid).filter(|_| kind.needs_toast()).map(locate).transpose()?);
                }
                None if !start.major.since(kind.since()) => {}
                None => return Err(self.damaged(self.mapped(home, Kind::Class.oid())?, "it lacks a catalog's row")),
            }
        }
        self.require(others.iter().map(|(_, file)| *file).chain(toast.iter().copied()))?;
        let mut chunks = Chunks::default();
        for file in toast {
            self.read(file, |tuple| chunks.insert(tuple).map(|()| None::<()>))?;
        }
        for (kind, file) in others {
            rows.extend(self.read(file, |tuple| layouts.read(kind, tuple))?);
        }
        rows.iter_mut().for_each(|(row, _)| chunks.fetch(row));
        self.check_unique(&rows)?;

        let mut files = Files::new(home.database);
        for place in [global, home] {
            for (&relation, &number) in self.map(place)? {
                files.notice_mapping(place == global, relation, number);
            }
        }
        let snapshot = Snapshot { visible_before: *next_xid, running: Vec::new(), xmax: *next_xid };
        let (origin, cluster) = (directory.root().display().to_string(), (start.system_id, start.major));
        let mut seed = Seed { snapshot, rows, ..Seed::new(origin, cluster, *timeline, files, *end) };
        seed.notice_own_files();
        Ok(seed)
    }

    /// Two live versions of a row mean that the files and `pg_xact` are not of one moment.
    fn check_unique(&self, rows: &[(Row, Xid)]) -> Result<(), SourceError> {
        let mut keys = Set::default();
        if rows.iter().all(|(row, _)| keys.insert(row.key())) {
            return Ok(());
        }
        Err(self.disk.damaged(Path::new("pg_xact"), "by it, a catalog row has two live versions"))
    }

    fn map(&self, place: Locator) -> Result<&Mappings, Stop> {
        match (self.overlay.maps.get(&place.database), self.disk.maps.get(&place)) {
            (Some(map), _) | (None, Some(Some(map))) => Ok(map),
            (None, Some(None)) => Err(self.disk.damaged(&self.disk.map_file(place), "it is missing").into()),
            (None, None) => Err(Stop::NeedsMap(place)),
        }
    }

    fn mapped(&self, place: Locator, relation: Oid) -> Result<Locator, Stop> {
        let lacking = || self.disk.damaged(&self.disk.map_file(place), "it lacks a catalog");
        Ok(Locator { number: *self.map(place)?.get(&relation).ok_or_else(lacking)?, ..place })
    }

    fn require(&self, files: impl Iterator<Item = Locator>) -> Result<(), Stop> {
        let unread: Vec<_> = files.filter(|file| !self.disk.files.contains(file)).collect();
        if unread.is_empty() { Ok(()) } else { Err(Stop::Needs(unread)) }
    }

    /// What `parse` makes of each live tuple, with the tuple's `xmin`.
    fn read<T>(
        &self,
        file: Locator,
        mut parse: impl FnMut(Tuple<'_>) -> Result<Option<T>, Malformed>,
    ) -> Result<Vec<(T, Xid)>, Stop> {
        self.require([file].into_iter())?;
        if self.disk.missing.contains(&file) && !self.overlay.created.contains(&file) {
            return Err(self.damaged(file, "it is missing, and it holds a catalog"));
        }
        if self.overlay.pages.newest_loaded(file) == Lsn::MAX {
            return Err(self.damaged(file, "one of its pages has an invalid header or a wrong checksum"));
        }
        let mut rows = Vec::new();
        for stored in self.overlay.pages.stored_tuples(file) {
            if let Some(xmin) = self.judge.alive(stored)? {
                let row =
                    parse(Tuple(&stored[Tuple::OMITTED..])).map_err(|Malformed(what)| self.damaged(file, what))?;
                rows.extend(row.map(|row| (row, xmin)));
            }
        }
        Ok(rows)
    }

    fn damaged(&self, file: Locator, what: &'static str) -> Stop {
        self.disk.damaged(&database_folder(&self.disk.start, file).join(file.number.to_string()), what).into()
    }
}
