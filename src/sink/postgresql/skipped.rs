//! `--skip-xid`: a transaction's rows as a psql script in the state folder, so that nothing is lost by going on.

use std::collections::hash_map::Entry;
use std::fs::File;
use std::io::Write;
use std::path::PathBuf;

use super::change::Change;
use super::format::SourceTable;
use super::rows::statement_for;
use super::target::{Applied, Failure, Target};
use crate::base::{Map, Xid};
use crate::run::Error;
use crate::state::disk::{private_file, sync_folder};
use crate::state::unusable;

pub(super) struct Skipped {
    xids: Vec<Xid>,
    folder: PathBuf,
    pub encoding: &'static str,
    /// Those of the transactions since the last commit, each with its count of rows.
    files: Map<Xid, (File, u64)>,
}

impl Skipped {
    pub fn new(xids: Vec<Xid>, folder: PathBuf) -> Self {
        Self { xids, folder, encoding: "UTF8", files: Map::default() }
    }

    pub fn has(&self, change: &Change<'_>) -> bool {
        change.origin.xid.is_normal() && self.xids.contains(&change.origin.xid)
    }

    fn path(&self, xid: Xid) -> PathBuf {
        self.folder.join(format!("skipped-{xid}.sql"))
    }

    /// A run that is killed before the commit writes the file again from its start.
    pub fn keep(&mut self, table: &SourceTable, change: &Change<'_>) -> Applied {
        let (xid, columns) = (change.origin.xid, &table.writer.columns);
        let (path, mut text) = (self.path(xid), Vec::new());
        let failed = |error| Failure::Other(unusable(&path)(error));
        let (file, rows) = match self.files.entry(xid) {
            Entry::Occupied(open) => open.into_mut(),
            Entry::Vacant(place) => {
                text.extend(format!("SET client_encoding = '{}';\nSET lc_monetary = 'C';\n", self.encoding).bytes());
                place.insert((private_file().truncate(true).open(&path).map_err(failed)?, 0))
            }
        };
        let written: Vec<_> = (0..columns.len()).filter(|&at| columns[at].attribute.attgenerated != b'v').collect();
        let fixed: Vec<_> = (0..columns.len()).filter(|&at| columns[at].is_always_identity()).collect();
        statement_for(table, &written, &fixed, change, &mut text)?;
        text.extend_from_slice(b";\n");
        *rows += 1;
        file.write_all(&text).map_err(failed)
    }

    /// To be called before the target commits.
    pub fn sync(&mut self, target: &Target) -> Result<(), Error> {
        for (xid, (file, rows)) in std::mem::take(&mut self.files) {
            let path = self.path(xid);
            file.sync_all().and_then(|()| sync_folder(&self.folder)).map_err(unusable(&path))?;
            target.warn(format!(
                "transaction {xid} is skipped, and the target lacks its {rows} changes to rows; they are in {}",
                path.display()
            ));
        }
        Ok(())
    }
}
