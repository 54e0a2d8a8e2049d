//! pgBackRest.
//!
//! ```text
//! archive/STANZA/archive.info          the clusters that it has held, and the passphrase of their WAL
//! backup/STANZA/backup.info            the backups, and the passphrase of their manifests
//! backup/STANZA/LABEL/backup.manifest  where each file is stored, and the passphrase of the files
//! ```

mod block_map;
mod blocks;
mod cipher;
mod files;
mod info;

use std::path::PathBuf;
use std::sync::{Arc, Mutex};

pub(in crate::source) use cipher::Passphrase;
pub(crate) use cipher::UserPassphrase;
use files::Manifest;
use info::Info;
use serde::Deserialize;

use super::shelf::Listed;
use crate::base::{Major, Map, Timestamp, lock};
use crate::source::datadir::{Kind, Layer};
use crate::source::name::timeline_of;
use crate::source::place::Place;
use crate::source::{Request, SourceError, Spool};

pub(super) const MANIFEST: &str = "backup.manifest";

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Cluster {
    #[serde(alias = "db-id")]
    db_system_id: u64,
    db_version: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Current {
    /// A backup of a stopped server has none.
    backup_archive_start: Option<String>,
    backup_lsn_start: Option<String>,
    backup_lsn_stop: Option<String>,
    backup_prior: Option<String>,
    backup_timestamp_stop: i64,
    db_id: u32,
}

/// A stanza's folder under `archive` or `backup`, from the other.
pub(super) fn beside(stanza: &Place, part: &str) -> Place {
    stanza.parent().parent().join(part).join(stanza.name())
}

fn history(info: &Info) -> Result<Vec<(u32, Cluster)>, SourceError> {
    let mut clusters: Vec<(u32, _)> = info
        .section("db:history")
        .map(|it| it.map(|(id, cluster)| (id.parse().unwrap_or_default(), cluster)))
        .collect::<Result<_, _>>()?;
    clusters.sort_by_key(|(id, _)| *id);
    Ok(clusters)
}

pub(super) fn clusters(archive: &Place, request: &Request<'_>) -> Result<Vec<u64>, SourceError> {
    let info = Info::read(&archive.join("archive.info"), || request.passphrase.get(request.passphrase_file))?;
    Ok(info.as_ref().map(history).transpose()?.into_iter().flatten().map(|(_, it)| it.db_system_id).collect())
}

fn backup_info(stanza: &Place, request: &Request<'_>) -> Result<Option<Info>, SourceError> {
    Info::read(&stanza.join("backup.info"), || request.passphrase.get(request.passphrase_file))
}

pub(super) fn backups(archive: &Place, request: &Request<'_>) -> Result<Vec<Listed>, SourceError> {
    let (stanza, mut backups) = (beside(archive, "backup"), Vec::new());
    let Some(info) = backup_info(&stanza, request)? else { return Ok(backups) };
    let clusters = history(&info)?;
    for current in info.section("backup:current") {
        let (label, mut current): (_, Current) = current?;
        let (place, Some(segment)) = (stanza.join(label), current.backup_archive_start) else { continue };
        // Older versions note the LSNs only there.
        if current.backup_lsn_stop.is_none()
            && let Some(manifest) = Info::read(&place.join(MANIFEST), || info.passphrase())?
        {
            current.backup_lsn_start = manifest.get("backup", "backup-lsn-start")?;
            current.backup_lsn_stop = manifest.get("backup", "backup-lsn-stop")?;
        }
        let listed = || {
            let (_, cluster) = clusters.iter().find(|(id, _)| *id == current.db_id)?;
            Some(Listed {
                name: label.into(),
                place: place.clone(),
                layers: None,
                parent: current.backup_prior,
                major: Major::of_version(&cluster.db_version),
                system_id: Some(cluster.db_system_id),
                timeline: timeline_of(&segment)?,
                span: current.backup_lsn_start?.parse().ok()?..current.backup_lsn_stop?.parse().ok()?,
                end_time: Some(Timestamp::from_unix_micros(current.backup_timestamp_stop.saturating_mul(1_000_000))),
            })
        };
        backups.push(listed().ok_or_else(|| place.damaged("backup.info does not say where it starts and ends"))?);
    }
    Ok(backups)
}

/// Its manifest has every file, also those that earlier backups store.
pub(super) fn layer(place: &Place, request: &Request<'_>, spool: &Arc<Spool>) -> Result<Layer, SourceError> {
    let (stanza, file) = (place.parent(), place.join(MANIFEST));
    let passphrase = || match backup_info(&stanza, request)? {
        Some(info) => info.passphrase(),
        None => Err(stanza.join("backup.info").damaged("it is missing, and it holds the key to the backups")),
    };
    let manifest = Info::read(&file, passphrase)?.ok_or_else(|| file.damaged("it is missing"))?;
    let layer =
        Layer::new(place, beside(&stanza, "archive").path(), Manifest::new(place, &manifest, spool)?, Kind::Full);
    Ok(Layer { is_in_repository: true, ..layer })
}

/// The passphrases of archives, each looked for when its first encrypted file turns up.
#[derive(Default)]
pub(in crate::source) struct Keyring {
    passphrase_file: Option<PathBuf>,
    of_user: Arc<UserPassphrase>,
    /// By the folder that may hold an `archive.info`.
    known: Mutex<Map<PathBuf, Option<Passphrase>>>,
}

impl Keyring {
    pub fn new(request: &Request<'_>) -> Arc<Self> {
        let passphrase_file = request.passphrase_file.map(PathBuf::from);
        Arc::new(Self { passphrase_file, of_user: Arc::clone(request.passphrase), known: Mutex::default() })
    }

    /// For a segment or a history file; `None` if it is not in pgBackRest's archive.
    pub fn find(&self, file: &Place) -> Result<Option<Passphrase>, SourceError> {
        let (mut known, above) = (lock(&self.known), file.real().parent().parent());
        let folders = [above.parent(), above];
        if let Some(found) = folders.iter().find_map(|folder| known.get(&folder.path())?.clone()) {
            return Ok(Some(found));
        }
        // A history file lies one folder higher than the segments.
        let folder = &folders[usize::from(file.name().contains(".history"))];
        if known.contains_key(&folder.path()) {
            return Ok(None);
        }
        let info = Info::read(&folder.join("archive.info"), || self.of_user.get(self.passphrase_file.as_deref()))?;
        Ok(known.entry(folder.path()).or_insert(info.map(|info| info.passphrase()).transpose()?.flatten()).clone())
    }
}
