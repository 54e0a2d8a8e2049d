//! Barman and barman-cloud.
//!
//! ```text
//! SERVER/base/ID/data/            a data directory, or what pg_basebackup wrote
//! SERVER/base/ID/OID/             a tablespace
//! SERVER/base/ID/data.tar.snappy  barman-cloud, with OID.tar.snappy, and data_0001.tar.snappy if it goes on
//! SERVER/base/ID/backup.info      or, since 3.13.2, SERVER/meta/ID-backup.info
//! ```

use std::sync::Arc;

use super::shelf::{Listed, chain, time_of};
use crate::base::Major;
use crate::source::datadir::{Kind, Layer, Part, Tars};
use crate::source::name::timeline_of;
use crate::source::place::{Entries, Place};
use crate::source::{SourceError, Spool};

/// Lines of `key=value`.
struct Info(String);

impl Info {
    fn of(backup: &Place) -> Result<Option<Self>, SourceError> {
        let newer = backup.parent().parent().join(format!("meta/{}-backup.info", backup.name()));
        let bytes = newer.read()?.map_or_else(|| backup.join("backup.info").read(), |bytes| Ok(Some(bytes)))?;
        Ok(bytes.map(|bytes| Self(String::from_utf8_lossy(&bytes).into_owned())))
    }

    fn get(&self, key: &str) -> Option<&str> {
        let value = self.0.lines().find_map(|line| line.strip_prefix(key)?.trim_start().strip_prefix('='))?;
        Some(value.trim()).filter(|&value| value != "None")
    }

    fn listed(&self, place: &Place) -> Option<Listed> {
        Some(Listed {
            name: place.name(),
            place: place.clone(),
            layers: None,
            parent: self.get("parent_backup_id").map(String::from),
            major: Major::of_version(self.get("version")?),
            system_id: self.get("systemid").and_then(|id| id.parse().ok()),
            timeline: timeline_of(self.get("begin_wal")?)?,
            span: self.get("begin_xlog")?.parse().ok()?..self.get("end_xlog")?.parse().ok()?,
            end_time: self.get("end_time").and_then(time_of),
        })
    }
}

/// Such as `20260301T020000`.
fn is_id(name: &str) -> bool {
    name.len() == 15
        && name.bytes().enumerate().all(|(at, byte)| if at == 8 { byte == b'T' } else { byte.is_ascii_digit() })
}

pub(super) fn has_backups(base: &Place) -> Result<bool, SourceError> {
    Ok(base.entries()?.iter().any(|entry| entry.is_folder && is_id(&entry.name)))
}

pub(super) fn is_backup(place: &Place, entries: &Entries) -> bool {
    let has_data = entries.folder("data").or(Part::named(entries, "data").next()).is_some();
    has_data && (entries.has("backup.info") || is_id(&place.name()))
}

pub(super) fn identity(server: &Place) -> Result<Option<u64>, SourceError> {
    let parse =
        |bytes: Vec<u8>| serde_json::from_slice::<serde_json::Value>(&bytes).ok()?["systemid"].as_str()?.parse().ok();
    Ok(server.join("identity.json").read()?.and_then(parse))
}

pub(super) fn backups(server: &Place) -> Result<Vec<Listed>, SourceError> {
    let mut backups = Vec::new();
    for entry in server.join("base").entries()?.iter().filter(|entry| is_id(&entry.name)) {
        // A snapshot of a disk is kept elsewhere.
        let has_files = |info: &Info| {
            matches!(info.get("status"), Some("DONE" | "WAITING_FOR_WALS")) && info.get("snapshots_info").is_none()
        };
        if let Some(info) = Info::of(&entry.place)?.filter(has_files) {
            let unclear = || entry.place.damaged("its backup.info does not say where it starts and ends");
            backups.push(info.listed(&entry.place).ok_or_else(unclear)?);
        }
    }
    Ok(backups)
}

pub(super) fn layers(newest: &Place, spool: &Arc<Spool>) -> Result<Vec<Layer>, SourceError> {
    chain(newest, |place, entries| {
        let server = place.parent().parent();
        let layer = match (entries.folder("data"), Part::find_gap(entries)) {
            (Some(data), _) => Layer::of_directory(data, &data.entries()?, Some(place), spool)?,
            (None, Some(part)) => return Err(place.join(part).damaged("it is missing")),
            (None, None) => {
                let own = Part::named(entries, "data").map(|part| Part::new(part, ""));
                let tars = Tars::new(own.chain(Part::of_tablespaces(entries)).collect(), spool);
                let manifest = server.join(format!("meta/{}-backup_manifest", place.name()));
                Layer::new(place, server.path(), tars, Kind::Full).described_by(&manifest)?
            }
        };
        let parent = Info::of(place)?.and_then(|info| info.get("parent_backup_id").map(String::from));
        Ok((Layer { wal: server.path(), is_in_repository: true, ..layer }, parent))
    })
}

#[cfg(any(test, fuzzing))]
mod tests {
    use super::*;
    use crate::base::fuzz::{fuzz, fuzzed};

    fuzzed!(manifests: a_damaged_backup_info_is_read_or_refused);
    fn a_damaged_backup_info_is_read_or_refused() {
        let sample = "begin_wal=000000010000000000000002\nbegin_xlog=0/2000028\nend_xlog=0/2000100\nversion=150018\n\
                      end_time=2026-03-01 02:00:03.5+01:00\nparent_backup_id=None\nsystemid=7\n";
        let place = Place::Disk("base/20260301T020000".into());
        fuzz(&[sample], 2000, |_, bytes| Info(String::from_utf8_lossy(bytes).into()).listed(&place).is_some());
    }
}
