//! The repositories of backup tools: which part is the archive, and which backups there are.
//!
//! Invariant: of a repository, the archive leaves out only the backups and other clusters' folders. A folder that
//! merely looks like one loses no segment.

mod barman;
mod pgbackrest;
mod shelf;
mod wal_g;

use std::path::PathBuf;

pub(super) use pgbackrest::Keyring;
pub(crate) use pgbackrest::UserPassphrase;
pub(crate) use shelf::{Listed, Several, Shelf, open_directory};

use super::place::{Entries, Entry, Place};
use super::{Request, SourceError};

/// A folder with more folders than this is an archive that is sorted by date or by name, and not one of servers.
const MAX_STANZAS: usize = 200;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Tool {
    PgBackRest,
    Barman,
    WalG,
}

/// One cluster's part of a repository. Barman calls it a server.
pub(super) struct Stanza {
    tool: Tool,
    /// Of pgBackRest, the folder under `archive`.
    place: Place,
    /// What is in there, but for the backups.
    entries: Entries,
}

impl Stanza {
    fn at(place: &Place, entries: &Entries) -> Result<Option<Self>, SourceError> {
        let stanza = |tool, backups: &str| {
            let entries = Entries(entries.iter().filter(|entry| entry.name != backups).cloned().collect());
            Ok(Some(Self { tool, place: place.real(), entries }))
        };
        if entries.has("PG_VERSION") {
            Ok(None)
        } else if entries.has("archive.info") || entries.has("archive.info.copy") {
            stanza(Tool::PgBackRest, "")
        } else if entries.has("backup.info") && place.real().parent().name() == "backup" {
            let place = pgbackrest::beside(&place.real(), "archive");
            Ok(Some(Self { tool: Tool::PgBackRest, entries: place.entries()?, place }))
        } else if entries.folder(wal_g::BACKUPS).or(entries.folder("wal_005")).is_some() {
            stanza(Tool::WalG, wal_g::BACKUPS)
        } else if entries.folder("base").map(barman::has_backups).transpose()? == Some(true) {
            stanza(Tool::Barman, "base")
        } else if entries.folder("wals").is_some() {
            stanza(Tool::Barman, "")
        } else {
            Ok(None)
        }
    }

    /// The one that holds only the backups at `place`, or only the WAL.
    fn around(place: &Place) -> Option<Self> {
        let (place, parent) = (place.real(), place.real().parent());
        let is_part = [wal_g::BACKUPS, "wal_005", "base", "wals"].contains(&&*place.name());
        is_part.then(|| Self::at(&parent, &parent.entries().ok()?).ok()?).flatten()
    }

    /// Oldest first: those that were finished.
    fn backups(&self, request: &Request<'_>) -> Result<Vec<Listed>, SourceError> {
        let mut backups = match self.tool {
            Tool::PgBackRest => pgbackrest::backups(&self.place, request),
            Tool::Barman => barman::backups(&self.place),
            Tool::WalG => wal_g::backups(&self.place),
        }?;
        backups.sort_by_key(|backup| backup.span.end);
        Ok(backups)
    }

    /// The system identifiers that it has held, as far as the tool has noted them. The present one is last.
    fn clusters(&self, request: &Request<'_>) -> Result<Vec<u64>, SourceError> {
        match self.tool {
            Tool::PgBackRest => pgbackrest::clusters(&self.place, request),
            Tool::Barman if let Some(id) = barman::identity(&self.place)? => Ok(vec![id]),
            _ => Ok(self.backups(request)?.iter().filter_map(|backup| backup.system_id).collect()),
        }
    }
}

pub(super) struct Repository {
    stanzas: Vec<Stanza>,
    /// What lies beside them.
    others: Vec<Entry>,
}

impl Repository {
    /// With the stanzas that `request` asks for. `None` if `place` is no repository.
    pub fn find(place: &Place, entries: &Entries, request: &Request<'_>) -> Result<Option<Self>, SourceError> {
        let mut found = Self { stanzas: Stanza::at(place, entries)?.into_iter().collect(), others: Vec::new() };
        if found.stanzas.is_empty() && !entries.has("PG_VERSION") {
            found.search(entries, true);
        }
        if found.stanzas.iter().any(|stanza| stanza.tool == Tool::PgBackRest) {
            found.others.retain(|entry| entry.name != "backup");
        }
        if found.stanzas.is_empty() {
            return Ok(None);
        }
        Ok(Some(Self { stanzas: choose(found.stanzas, place, request)?, ..found }))
    }

    fn search(&mut self, entries: &Entries, is_top: bool) {
        // Archivers sort segments into folders by their first 16 digits.
        let may_be_stanza = |entry: &&Entry| {
            entry.is_folder
                && entry.name != "archive_status"
                && (entry.name.len() != 16 || !entry.name.starts_with("0000"))
        };
        if !(1..=MAX_STANZAS).contains(&entries.iter().filter(may_be_stanza).count()) {
            // With no stanza at the top it is no repository, and a large archive's entries need not be copied.
            return self.others.extend(entries.iter().filter(|_| !is_top).cloned());
        }
        for entry in entries.iter() {
            // A folder that cannot be read is reported when its WAL is listed.
            let inner = Some(entry).filter(may_be_stanza).and_then(|entry| entry.place.entries().ok());
            match inner.map(|inner| (Stanza::at(&entry.place, &inner), inner)) {
                Some((Ok(Some(stanza)), _)) => self.stanzas.push(stanza),
                Some((_, inner)) if is_top && entry.name == "archive" => self.search(&inner, false),
                _ => self.others.push(entry.clone()),
            }
        }
    }

    /// The folders and files that may hold its WAL.
    pub fn archive(&self) -> impl Iterator<Item = &Entry> {
        self.stanzas.iter().flat_map(|stanza| stanza.entries.iter()).chain(&self.others)
    }

    fn archive_paths(&self) -> Vec<PathBuf> {
        self.stanzas.iter().map(|stanza| stanza.place.path()).collect()
    }
}

/// Several are left only if nothing shows them to be of different clusters.
fn choose(mut stanzas: Vec<Stanza>, place: &Place, request: &Request<'_>) -> Result<Vec<Stanza>, SourceError> {
    let names: Vec<_> = stanzas.iter().map(|stanza| stanza.place.name()).collect();
    let unclear = |cause: String| SourceError::Stanzas { place: place.label(), cause, names: names.join(", ") };
    if let Some(wanted) = request.stanza.map(str::trim) {
        let is_exact = names.iter().any(|name| name == wanted);
        stanzas.retain(|it| it.place.name() == wanted || !is_exact && it.place.name().eq_ignore_ascii_case(wanted));
        if stanzas.is_empty() {
            return Err(unclear(format!("none is named {wanted}")));
        }
    }
    if stanzas.len() == 1 {
        return Ok(stanzas);
    }
    let (mut chosen, mut clusters, mut failure) = (Vec::new(), Vec::new(), None);
    let wanted = request.landmark.and_then(|landmark| landmark.system_id);
    for stanza in stanzas {
        match stanza.clusters(request) {
            Ok(own) if own.is_empty() || wanted.is_none_or(|wanted| own.contains(&wanted)) => {
                clusters.extend(own.last().copied());
                chosen.push(stanza);
            }
            Ok(_) => {}
            // Each may have a passphrase of its own.
            Err(error) => failure = failure.or(Some(error)),
        }
    }
    match (wanted, failure) {
        (Some(_), _) if !clusters.is_empty() => Ok(chosen),
        (Some(_), Some(error)) => Err(error),
        (Some(wanted), None) if chosen.is_empty() => Err(unclear(format!("none has the system identifier {wanted}"))),
        (_, None) if clusters.iter().all(|&id| id == clusters[0]) => Ok(chosen),
        _ => Err(unclear("it holds several, and no server or catalog says which cluster is meant".into())),
    }
}
