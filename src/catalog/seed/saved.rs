//! A seed as bytes, for `walrow catalog save`.
//!
//! The layout, with little-endian numbers:
//!
//! ```text
//! "walrow catalog\n"   u32 format version   zstd frame   u32 CRC-32C of all that precedes it
//! ```
//!
//! The frame holds the cluster's identity, the snapshot, the catalogs' files, the names of each catalog's columns, the
//! rows and the changes. Since columns go by name, a later release can keep more of them and still read this.

use std::io::{Read, Write};
use std::path::Path;

use super::{Seed, Snapshot};
use crate::base::{Cursor, Lsn, Major, Malformed, Oid, Timeline, Xid};
use crate::catalog::{CatalogError, Cell, Files, Kind, Row, files::Contents, rewind::Change};

const MAGIC: &[u8] = b"walrow catalog\n";
const VERSION: u32 = 1;
/// The compressed part may hold this many bytes for each of its own, so that a small file cannot fill the memory.
const MAX_RATIO: usize = 1000;

const NULL: u32 = u32::MAX;
const UNKNOWN: u32 = u32::MAX - 1;
/// In the place of a catalog's OID: no row, or a file's [`Contents`].
const NO_ROW: u32 = 0;
const CONTENTS: [(u32, Contents); 3] = [(1, Contents::Chunks), (2, Contents::Retired), (3, Contents::Other)];

impl Seed {
    /// Replaces `path` atomically. Only its owner may read it, since defaults and row filters are users' data.
    pub fn save(&self, path: &Path) -> Result<(), CatalogError> {
        let write = || {
            let folder = path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."));
            let mut file = tempfile::NamedTempFile::new_in(folder)?;
            file.write_all(&self.to_bytes()?)?;
            file.as_file().sync_all()?;
            file.persist(path).map(drop).map_err(|error| error.error)
        };
        write().map_err(|source| CatalogError::Io { path: path.to_owned(), source })
    }

    pub fn load(path: &Path) -> Result<Self, CatalogError> {
        let bytes = std::fs::read(path).map_err(|source| CatalogError::Io { path: path.to_owned(), source })?;
        Self::from_bytes(&bytes, path.display().to_string())
    }

    pub fn to_bytes(&self) -> std::io::Result<Vec<u8>> {
        let mut bytes = [MAGIC, &VERSION.to_le_bytes(), &compress(&self.encode())?].concat();
        bytes.extend(crc32c::crc32c(&bytes).to_le_bytes());
        Ok(bytes)
    }

    pub fn from_bytes(bytes: &[u8], origin: String) -> Result<Self, CatalogError> {
        let unreadable = |Malformed(what)| CatalogError::Unreadable { origin: origin.clone(), what };
        let mut data =
            Cursor::new(bytes.strip_prefix(MAGIC).ok_or(Malformed("it is not a saved catalog")).map_err(unreadable)?);
        let version = data.u32().map_err(unreadable)?;
        if version > VERSION {
            return Err(CatalogError::NewerFormat { origin, version });
        }
        let read = || {
            let (frame, checksum) = data.rest().split_last_chunk().ok_or(Malformed::SHORT)?;
            if crc32c::crc32c(&bytes[..bytes.len() - 4]) != u32::from_le_bytes(*checksum) {
                return Err(Malformed("its checksum is wrong"));
            }
            let plain = decompress(frame)?;
            Decoder { data: Cursor::new(&plain), tables: Vec::new() }.seed(origin.clone())
        };
        read().map_err(unreadable)
    }

    fn encode(&self) -> Vec<u8> {
        let mut out = Encoder(Vec::new());
        for number in [self.system_id, self.lsn.0, self.since.0] {
            out.0.extend(number.to_le_bytes());
        }
        let Snapshot { visible_before, running, xmax } = &self.snapshot;
        let doubt_from = self.doubt_from.unwrap_or_default();
        for number in [self.major.0.into(), self.timeline.0, self.database.0, doubt_from.0, visible_before.0, xmax.0] {
            out.u32(number);
        }
        out.list(running, |out, xid| out.u32(xid.0));
        let mut files: Vec<_> = self.files.contents.iter().collect();
        files.sort_by_key(|(file, _)| **file);
        out.list(&files, |out, &(&(shared, number), &contents)| {
            out.u32(shared.into());
            out.u32(number.0);
            out.u32(match contents {
                Contents::Rows(kind) => kind.oid().0,
                _ => CONTENTS.iter().find(|(_, known)| *known == contents).map_or(NO_ROW, |(code, _)| *code),
            });
        });
        out.list(Kind::ALL, |out, kind| {
            out.u32(kind.oid().0);
            out.list(kind.columns(), |out, (name, _)| out.cell(Cell::Portable(name.as_bytes())));
        });
        out.list(&self.rows, |out, (row, xmin)| {
            out.row(Some(row));
            out.u32(xmin.0);
        });
        out.list(&self.changes, |out, change| {
            out.0.extend(change.commit.0.to_le_bytes());
            out.row(change.old.as_ref());
            out.row(change.new.as_ref());
        });
        out.0
    }
}

fn compress(plain: &[u8]) -> std::io::Result<Vec<u8>> {
    const SKIPPABLE_FRAME: u32 = 0x184D_2A50;
    let mut frames = zstd::encode_all(plain, 3)?;
    // Only a huge and very regular default shrinks this well.
    if let Some(padding) = (plain.len() / MAX_RATIO).checked_sub(frames.len()) {
        frames.extend([SKIPPABLE_FRAME, padding as u32].map(u32::to_le_bytes).as_flattened());
        frames.resize(frames.len() + padding, 0);
    }
    Ok(frames)
}

fn decompress(frames: &[u8]) -> Result<Vec<u8>, Malformed> {
    let (mut plain, limit) = (Vec::new(), frames.len().saturating_mul(MAX_RATIO));
    match zstd::Decoder::new(frames).and_then(|decoder| decoder.take(limit as u64 + 1).read_to_end(&mut plain)) {
        Ok(len) if len <= limit => Ok(plain),
        Ok(_) => Err(Malformed("it expands to more than 1,000 times its size")),
        Err(error) if error.kind() == std::io::ErrorKind::OutOfMemory => Err(Malformed("it does not fit in memory")),
        Err(_) => Err(Malformed("its compressed data is corrupt")),
    }
}

struct Encoder(Vec<u8>);

impl Encoder {
    fn u32(&mut self, number: u32) {
        self.0.extend(number.to_le_bytes());
    }

    fn list<T>(&mut self, items: &[T], mut each: impl FnMut(&mut Self, &T)) {
        self.u32(items.len() as u32);
        items.iter().for_each(|item| each(self, item));
    }

    fn cell(&mut self, cell: Cell<'_>) {
        match cell {
            Cell::Portable(bytes) => {
                self.u32(bytes.len() as u32);
                self.0.extend(bytes);
            }
            Cell::Absent => self.u32(NULL),
            Cell::Unknown | Cell::Stored(_) => self.u32(UNKNOWN),
        }
    }

    fn row(&mut self, row: Option<&Row>) {
        self.u32(row.map_or(NO_ROW, |row| row.kind().oid().0));
        if let Some(row) = row {
            row.write(&mut |cell| self.cell(cell));
        }
    }
}

struct Decoder<'a> {
    data: Cursor<'a>,
    /// Each catalog, with the index in [`Kind::columns`] of each column that the file has.
    tables: Vec<(Kind, Vec<Option<usize>>)>,
}

impl<'a> Decoder<'a> {
    fn seed(mut self, origin: String) -> Result<Seed, Malformed> {
        let (system_id, lsn, since) = (self.data.u64()?, Lsn(self.data.u64()?), Lsn(self.data.u64()?));
        let (major, timeline, database) =
            (Major(self.data.u32()? as u8), Timeline(self.data.u32()?), Oid(self.data.u32()?));
        let (doubt_from, visible_before, xmax) =
            (Some(self.xid()?).filter(|xid| xid.is_normal()), self.xid()?, self.xid()?);
        let snapshot = Snapshot { visible_before, xmax, running: self.list(Self::xid)? };
        let mut files = Files::new(database);
        self.list(|this| {
            let (file, code) = ((this.data.u32()? != 0, Oid(this.data.u32()?)), this.data.u32()?);
            let special = CONTENTS.iter().find(|(known, _)| *known == code).map(|(_, contents)| Ok(*contents));
            files.insert(file, special.unwrap_or_else(|| kind(code).map(Contents::Rows))?);
            Ok(())
        })?;
        self.tables = self.list(|this| {
            let kind = kind(this.data.u32()?)?;
            let index = |cell| if let Cell::Portable(name) = cell { kind.column(name) } else { None };
            Ok((kind, this.list(|this| this.cell().map(index))?))
        })?;
        let rows = self.list(|this| Ok((this.row()?.ok_or(Malformed("a row is missing"))?, this.xid()?)))?;
        let changes = self.list(|this| {
            let (commit, old, new) = (Lsn(this.data.u64()?), this.row()?, this.row()?);
            let key = old.as_ref().or(new.as_ref()).map(Row::key).ok_or(Malformed("a change has no row"))?;
            Ok(Change { commit, key, old, new })
        })?;
        let empty = Seed::new(origin, (system_id, major), timeline, files, lsn);
        let mut seed = Seed { snapshot, rows, since, changes, doubt_from, ..empty };
        seed.notice_own_files();
        Ok(seed)
    }

    fn xid(&mut self) -> Result<Xid, Malformed> {
        self.data.u32().map(Xid)
    }

    fn list<T>(&mut self, mut each: impl FnMut(&mut Self) -> Result<T, Malformed>) -> Result<Vec<T>, Malformed> {
        (0..self.data.u32()?).map(|_| each(self)).collect()
    }

    fn cell(&mut self) -> Result<Cell<'a>, Malformed> {
        match self.data.u32()? {
            NULL => Ok(Cell::Absent),
            UNKNOWN => Ok(Cell::Unknown),
            len => self.data.take(len as usize).map(Cell::Portable),
        }
    }

    fn row(&mut self) -> Result<Option<Row>, Malformed> {
        let oid = self.data.u32()?;
        if oid == NO_ROW {
            return Ok(None);
        }
        let table = self.tables.iter().position(|(kind, _)| kind.oid().0 == oid).ok_or(UNKNOWN_CATALOG)?;
        let kind = self.tables[table].0;
        let mut cells = vec![Cell::Absent; kind.columns().len()];
        for column in 0..self.tables[table].1.len() {
            if let (cell, Some(index)) = (self.cell()?, self.tables[table].1[column]) {
                cells[index] = cell;
            }
        }
        Row::read(kind, |index| Ok(cells[index])).map(Some)
    }
}

const UNKNOWN_CATALOG: Malformed = Malformed("it has rows of an unknown catalog");

fn kind(oid: u32) -> Result<Kind, Malformed> {
    Kind::ALL.iter().copied().find(|kind| kind.oid().0 == oid).ok_or(UNKNOWN_CATALOG)
}

#[cfg(any(test, fuzzing))]
mod tests {
    use super::*;
    use crate::base::Set;
    use crate::base::fuzz::{fuzz, fuzzed};
    use crate::catalog::{Var, rows::AttrDefault, samples::SEED};

    fuzzed!(saved: damage_behind_the_checksum_is_read_or_refused);
    fn damage_behind_the_checksum_is_read_or_refused() {
        let (mut seed, mut kinds) = (SEED.clone(), Set::default());
        seed.rows.retain(|(row, _)| kinds.insert(row.kind()));
        fuzz(&[seed.encode()], 3000, |_, plain| {
            let seed = Decoder { data: Cursor::new(plain), tables: Vec::new() }.seed(String::new());
            seed.map(|seed| (seed.layouts(), seed.into_store(SEED.since))).is_ok()
        });
    }

    #[test]
    fn a_catalog_that_shrinks_too_well_is_padded_so_that_it_opens() {
        let default = AttrDefault { adbin: Var::Datum(vec![0; 8 << 20].into()), ..AttrDefault::default() };
        let seed = Seed { rows: vec![(Row::AttrDefault(default.into()), Xid(2))], ..SEED.clone() };
        assert!(decompress(&zstd::encode_all(&seed.encode()[..], 3).unwrap()).is_err());
        assert!(Seed::from_bytes(&seed.to_bytes().unwrap(), String::new()).unwrap().rows == seed.rows);
    }
}
