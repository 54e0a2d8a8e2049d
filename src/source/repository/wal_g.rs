//! WAL-G.
//!
//! ```text
//! basebackups_005/NAME_backup_stop_sentinel.json        written last
//! basebackups_005/NAME/files_metadata.json              how each file is stored, and in which part
//! basebackups_005/NAME/tar_partitions/part_001.tar.lz4  and pg_control.tar.lz4, backup_label.tar.lz4
//! ```

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::shelf::{Listed, chain, time_of};
use crate::base::{Lsn, Major, Map};
use crate::source::datadir::{Kind, Layer, Part, Stored, Tars};
use crate::source::name::timeline_of;
use crate::source::place::{Place, relative};
use crate::source::{SourceError, Spool};

pub(super) const BACKUPS: &str = "basebackups_005";
pub(super) const PARTS: &str = "tar_partitions";
const SENTINEL: &str = "_backup_stop_sentinel.json";

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Sentinel {
    /// WAL-E, whose backups may lie in the same folder, notes no LSNs.
    #[serde(rename = "LSN")]
    start: Option<u64>,
    #[serde(rename = "FinishLSN")]
    end: Option<u64>,
    #[serde(default)]
    pg_version: u32,
    system_identifier: Option<u64>,
    delta_from: Option<String>,
    finish_time: Option<String>,
    #[serde(default)]
    files_metadata_disabled: bool,
    version: Option<u32>,
}

/// Before version 2 it was a part of the sentinel.
#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Metadata {
    files: Option<BTreeMap<PathBuf, Description>>,
    tar_file_sets: Option<BTreeMap<String, Vec<PathBuf>>>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase", default)]
struct Description {
    is_incremented: bool,
    is_skipped: bool,
}

fn read<T: DeserializeOwned>(place: &Place) -> Result<Option<T>, SourceError> {
    place.read()?.map(|bytes| serde_json::from_slice(&bytes).map_err(|error| place.damaged(error))).transpose()
}

pub(super) fn backups(prefix: &Place) -> Result<Vec<Listed>, SourceError> {
    let (folder, mut backups) = (prefix.join(BACKUPS), Vec::new());
    for entry in folder.entries()?.iter() {
        let Some(name) = entry.name.strip_suffix(SENTINEL) else { continue };
        let Some(timeline) = name.strip_prefix("base_").and_then(timeline_of) else { continue };
        let Some(sentinel) = read::<Sentinel>(&entry.place)? else { continue };
        let Some((start, end)) = sentinel.start.zip(sentinel.end) else { continue };
        backups.push(Listed {
            name: name.into(),
            place: folder.join(name),
            layers: None,
            parent: sentinel.delta_from,
            major: Major::of_version(&sentinel.pg_version.to_string()),
            system_id: sentinel.system_identifier,
            timeline,
            span: Lsn(start)..Lsn(end),
            end_time: sentinel.finish_time.as_deref().and_then(time_of),
        });
    }
    Ok(backups)
}

pub(super) fn layers(newest: &Place, spool: &Arc<Spool>) -> Result<Vec<Layer>, SourceError> {
    chain(newest, |place, _| {
        let (mark, own) = (place.parent().join(place.name() + SENTINEL), place.join("files_metadata.json"));
        let sentinel: Sentinel =
            read(&mark)?.ok_or_else(|| mark.damaged("it is missing, so the backup is unfinished"))?;
        let Metadata { files, tar_file_sets } =
            read(&own)?.map_or_else(|| read(&mark), |it| Ok(Some(it)))?.unwrap_or_default();
        let is_promised = sentinel.version >= Some(2) && !sentinel.files_metadata_disabled;
        if files.is_none() && (is_promised || sentinel.delta_from.is_some()) {
            return Err(own.damaged("it is missing"));
        }
        let stored = |(name, file): (PathBuf, Description)| match (file.is_skipped, file.is_incremented) {
            (true, _) => (relative(&name), Stored::Unchanged),
            (_, true) => (relative(&name), Stored::Changes),
            _ => (relative(&name), Stored::Whole),
        };
        let mut files: Map<_, _> = files.into_iter().flatten().map(stored).collect();

        // One that the sets name and that is gone is reported when it is needed.
        let mut sets: BTreeMap<_, _> = place.join(PARTS).entries()?.iter().map(|it| (it.name.clone(), None)).collect();
        let named =
            tar_file_sets.into_iter().flatten().filter(|(name, _)| name.starts_with("part_") && !files.is_empty());
        sets.extend(named.map(|(name, set)| (name, Some(set))));
        let part = |(name, set): (String, Option<Vec<PathBuf>>)| {
            // A set also names files that turned out to be unchanged or gone.
            let is_there = |file: &PathBuf| files.get(file).is_some_and(|&stored| stored != Stored::Unchanged);
            let mut part = Part::new(&place.join(PARTS).join(name), "");
            part.names = set.map(|set| set.iter().map(|file| relative(file)).filter(is_there).collect());
            part
        };
        let tars = Tars::new(sets.into_iter().filter(|(name, _)| name.contains(".tar")).map(part).collect(), spool);
        files.retain(|_, stored| *stored != Stored::Whole);
        let kind = if sentinel.delta_from.is_some() { Kind::Delta(files) } else { Kind::Full };
        let layer = Layer::new(place, place.parent().parent().path(), tars, kind);
        Ok((Layer { is_in_repository: true, ..layer }, sentinel.delta_from))
    })
}
