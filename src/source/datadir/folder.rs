//! Files that are stored as the server has them.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::{Checker, Files, Manifest, segment_files};
use crate::source::blob::{Blob, Window};
use crate::source::place::{Place, is_absent};
use crate::source::{SourceError, Spool};
use crate::wal::Locator;

pub(in crate::source) struct Folder {
    root: Place,
    /// What stands for `pg_tblspc`.
    tablespaces: Option<Place>,
    spool: Arc<Spool>,
}

impl Folder {
    pub fn new(root: &Place, tablespaces: Option<&Place>, spool: &Arc<Spool>) -> Self {
        Self { root: root.clone(), tablespaces: tablespaces.cloned(), spool: Arc::clone(spool) }
    }

    fn place(&self, file: &Path) -> Place {
        match (&self.tablespaces, file.strip_prefix("pg_tblspc")) {
            (Some(tablespaces), Ok(rest)) => tablespaces.join(rest),
            _ => self.root.join(file),
        }
    }
}

impl Files for Folder {
    fn list(&self, folder: &Path) -> Result<Vec<PathBuf>, SourceError> {
        Ok(self.place(folder).entries()?.iter().map(|entry| folder.join(&entry.name)).collect())
    }

    fn has(&self, file: &Path) -> Result<bool, SourceError> {
        self.place(file).is_file()
    }

    fn open(&self, file: &Path) -> Result<Option<Blob>, SourceError> {
        let place = self.place(file);
        let blob = match place.on_disk() {
            Some(path) => File::open(path).map(|file| Arc::new(Window { file, start: 0, len: u64::MAX }) as Blob),
            None => place.open(0..u64::MAX).and_then(|input| self.spool.keep_file(input)),
        };
        match blob {
            Err(error) if is_absent(&error) => Ok(None),
            blob => blob.map(Some).map_err(|error| place.failed(error)),
        }
    }

    fn check(&self, manifest: Option<&Manifest>, checker: &Checker) -> bool {
        let Some(manifest) = manifest else { return false };
        checker.each(&Vec::from_iter(&manifest.files), |(file, expected)| {
            let place = self.place(file);
            let input = place.open(0..u64::MAX).map_err(|error| place.failed(error))?;
            expected.check(input).map_err(|error| place.damaged(error))
        });
        manifest.has_checksums()
    }

    /// `cp -a` keeps the links in `pg_tblspc`, so they lead to the live tablespaces. `pg_basebackup` writes `pg_control`
    /// last, and whoever copies a tablespace by hand has to make its link anew.
    fn check_links(&self, folder: &Path, relation: Locator) -> Result<(), SourceError> {
        let Some(own) = self.root.on_disk().filter(|_| self.tablespaces.is_none()) else { return Ok(()) };
        let folder = own.join(folder);
        let (Ok(root), Ok(target)) = (own.canonicalize(), folder.canonicalize()) else { return Ok(()) };
        let link = folder.ancestors().take_while(|path| *path != own).find(|path| path.is_symlink());
        let Some(link) = link.filter(|_| !target.starts_with(root)) else { return Ok(()) };
        let changed = |path: &Path| path.symlink_metadata().and_then(|file| file.modified()).ok();
        let copied = changed(link).max(changed(&own.join("global/pg_control")));
        let mut files = segment_files(&target, relation).map_while(|file| Some((changed(&file)?, file)));
        match files.find(|(at, _)| Some(*at) > copied) {
            Some((_, file)) => Err(SourceError::LiveTablespace { link: link.to_owned(), file }),
            None => Ok(()),
        }
    }
}
