//! What a path that names backups stands for: one directory, or several backups to choose from.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::{Repository, Stanza, barman, pgbackrest, wal_g};
use crate::base::{Lsn, Major, Timeline, Timestamp};
use crate::source::datadir::Layer;
use crate::source::place::{Entries, Place};
use crate::source::{DataDir, Landmark, RecoveryStart, Request, Source, SourceError, Spool};
use crate::wal::{Feed, Geometry};

/// Far more than are ever taken between two full backups.
const MAX_CHAIN: usize = 1000;

/// A backup, as its tool describes it.
#[derive(Clone)]
pub(crate) struct Listed {
    pub name: String,
    pub(super) place: Place,
    /// Set if it and those that it rests on were named one by one.
    pub(super) layers: Option<Vec<Arc<Layer>>>,
    /// The name of the backup that it rests on.
    pub parent: Option<String>,
    pub major: Major,
    pub system_id: Option<u64>,
    pub timeline: Timeline,
    /// The WAL that makes it consistent.
    pub span: Range<Lsn>,
    pub end_time: Option<Timestamp>,
}

impl Listed {
    /// Only a manifest says where it ends.
    fn of(place: Place, start: &RecoveryStart, layers: Vec<Arc<Layer>>) -> Self {
        let end = layers.first().and_then(|own| own.manifest.as_ref()).map_or(start.redo, |manifest| manifest.span.end);
        Self {
            name: place.label(),
            place,
            layers: Some(layers),
            parent: None,
            major: start.major,
            system_id: Some(start.system_id),
            timeline: start.timeline,
            span: start.redo..end,
            end_time: None,
        }
    }

    pub fn path(&self) -> PathBuf {
        self.place.path()
    }

    /// Whether it is of the cluster that wrote this WAL, as far as its tool says.
    pub fn is_of(&self, wal: Geometry) -> bool {
        self.major == wal.major && self.system_id.is_none_or(|id| id == wal.system_id)
    }

    /// Whether it is of that WAL's cluster and history, and the segment of its start is at hand.
    pub fn leads_into(&self, source: &Source) -> bool {
        let first = source.geometry().segment_start(self.span.start);
        self.is_of(source.geometry())
            && [self.span.start, self.span.end].iter().all(|&lsn| source.history().holds(self.timeline, lsn))
            && source.segment_from(first) == Some(first)
    }

    pub fn landmark(&self) -> Landmark {
        Landmark { major: self.major, system_id: self.system_id, timeline: self.timeline, lsn: self.span.start }
    }

    pub fn open(&self, request: &Request<'_>) -> Result<DataDir, SourceError> {
        if let Some(layers) = &self.layers {
            return DataDir::new(layers.clone());
        }
        let missing = || self.place.damaged("the repository lists this backup, and its files are not there");
        DataDir::new(of_tool(&self.place, &self.place.entries()?, request)?.ok_or_else(missing)?)
    }
}

#[derive(Clone)]
pub(crate) enum Shelf {
    One(Arc<DataDir>),
    Several(Several),
}

#[derive(Clone)]
pub(crate) struct Several {
    /// For messages.
    pub path: PathBuf,
    /// Where their WAL is.
    pub archive: Vec<PathBuf>,
    /// Oldest first.
    pub backups: Vec<Listed>,
}

impl Shelf {
    /// `path` is a repository, one backup in it, or anything that [`open_directory`] takes.
    /// With `more`, all are what `pg_basebackup` wrote, and some rest on others.
    pub fn open(path: &Path, more: &[PathBuf], request: &Request<'_>) -> Result<Self, SourceError> {
        if !more.is_empty() {
            let paths = [path].into_iter().chain(more.iter().map(PathBuf::as_path));
            return Several::of_increments(paths, request).map(Self::Several);
        }
        let place = Place::parse(path, request)?;
        let entries = place.entries()?;
        let layers = match of_tool(&place, &entries, request)? {
            Some(layers) => layers,
            None => match Several::of_repository(&place, &entries, request)? {
                Some(several) => return Ok(Self::Several(several)),
                None => vec![Layer::of_directory(&place, &entries, None, &Spool::new(request.temp_dir))?.into()],
            },
        };
        Ok(Self::One(Arc::new(DataDir::new(layers)?)))
    }

    /// With one backup described as several are.
    pub fn into_backups(self, path: &Path) -> Result<Vec<Listed>, SourceError> {
        Ok(match self {
            Self::One(one) => {
                vec![Listed::of(Place::Disk(path.into()), &RecoveryStart::read(&one)?, one.layers().to_vec())]
            }
            Self::Several(several) => several.backups,
        })
    }
}

impl Several {
    /// The backups of the first of the request's places that is a repository with any.
    pub fn of_archive(request: &Request<'_>) -> Result<Option<Self>, SourceError> {
        for path in request.places {
            let place = Place::parse(path, request)?;
            match Self::of_repository(&place, &place.entries()?, request)? {
                Some(found) if !found.backups.is_empty() => return Ok(Some(found)),
                _ => {}
            }
        }
        Ok(None)
    }

    fn of_repository(place: &Place, entries: &Entries, request: &Request<'_>) -> Result<Option<Self>, SourceError> {
        let around = || Some(Repository { stanzas: vec![Stanza::around(place)?], others: Vec::new() });
        let Some(repository) = Repository::find(place, entries, request)?.or_else(around) else { return Ok(None) };
        let backups = repository.stanzas.iter().map(|stanza| stanza.backups(request));
        let mut backups = backups.collect::<Result<Vec<_>, _>>()?.concat();
        backups.sort_by_key(|backup| backup.span.end);
        Ok(Some(Self { path: place.path(), archive: repository.archive_paths(), backups }))
    }

    /// An increment names its parent only by the LSN at which that started.
    fn of_increments<'a>(paths: impl Iterator<Item = &'a Path>, request: &Request<'_>) -> Result<Self, SourceError> {
        let (spool, mut all) = (Spool::new(request.temp_dir), Vec::new());
        for path in paths {
            let place = Place::parse(path, request)?;
            let layer = Arc::new(Layer::of_directory(&place, &place.entries()?, None, &spool)?);
            all.push((RecoveryStart::read(&DataDir::alone(&layer))?, place, layer));
        }
        all.sort_by_key(|(start, ..)| start.redo);
        let mut backups = Vec::<Listed>::new();
        for (start, place, layer) in all {
            let rests_on = layer.label.and_then(|label| label.rests_on);
            let is_parent =
                |it: &&Listed| (Some((it.span.start, it.timeline)), it.system_id) == (rests_on, Some(start.system_id));
            let parent = backups.iter().find(is_parent);
            let layers: Vec<_> =
                [layer].into_iter().chain(parent.and_then(|it| it.layers.clone()).into_iter().flatten()).collect();
            DataDir::new(layers.clone())?;
            backups
                .push(Listed { parent: parent.map(|parent| parent.name.clone()), ..Listed::of(place, &start, layers) });
        }
        let newest = backups.last().and_then(|backup| backup.layers.as_ref()?.first());
        let (path, archive) = newest.map(|layer| (layer.root.clone(), vec![layer.wal.clone()])).unwrap_or_default();
        Ok(Self { path, archive, backups })
    }
}

/// A data directory, a folder that `pg_basebackup` wrote, the `base.tar` in one, or one backup of a repository.
pub(crate) fn open_directory(path: &Path, request: &Request<'_>) -> Result<Arc<DataDir>, SourceError> {
    match Shelf::open(path, &[], request)? {
        Shelf::One(directory) => Ok(directory),
        Shelf::Several(Several { path, .. }) => Err(SourceError::NoDataDir { path }),
    }
}

/// `None` unless `place` is one backup of a repository.
fn of_tool(place: &Place, entries: &Entries, request: &Request<'_>) -> Result<Option<Vec<Arc<Layer>>>, SourceError> {
    if entries.has("PG_VERSION") {
        return Ok(None);
    }
    let (place, spool) = (place.real(), Spool::new(request.temp_dir));
    let layers = if entries.has(pgbackrest::MANIFEST) {
        vec![pgbackrest::layer(&place, request, &spool)?]
    } else if entries.folder(wal_g::PARTS).is_some() {
        wal_g::layers(&place, &spool)?
    } else if barman::is_backup(&place, entries) {
        barman::layers(&place, &spool)?
    } else {
        return Ok(None);
    };
    Ok(Some(layers.into_iter().map(Arc::new).collect()))
}

/// A backup and those that it rests on, which lie beside it. `open` gives one, and the name of its parent.
pub(super) fn chain(
    newest: &Place,
    open: impl Fn(&Place, &Entries) -> Result<(Layer, Option<String>), SourceError>,
) -> Result<Vec<Layer>, SourceError> {
    let (mut layers, mut next) = (Vec::new(), Some(newest.clone()));
    while let Some(place) = next {
        let entries = place.entries()?;
        if entries.is_empty() {
            return Err(SourceError::MissingParent { backup: newest.label(), parent: place.name() });
        } else if layers.len() == MAX_CHAIN {
            return Err(newest.damaged("it rests on itself, or on more than 1,000 backups"));
        }
        let (layer, parent) = open(&place, &entries)?;
        // Without it the files would pass for those of a server that has crashed.
        if !layer.files.has(Path::new("backup_label"))? {
            return Err(place.damaged("it has no backup_label, so it is unfinished or has lost a file"));
        }
        layers.push(layer);
        next = parent.map(|parent| place.parent().join(parent));
    }
    Ok(layers)
}

/// From RFC 3339, or the same with a space.
pub(super) fn time_of(text: &str) -> Option<Timestamp> {
    text.parse::<jiff::Timestamp>().ok().map(|time| Timestamp::from_unix_micros(time.as_microsecond()))
}
