//! How some files differ from what they held at an earlier moment: the tuples that the transactions which committed
//! since then have added, and those that they have removed.
//!
//! Invariant: a tuple stays where it is until its removal has committed. So in the order of the log, a removal is either
//! of the tuple that one of those transactions last put in that place, or of one that was there at the moment.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use smallvec::SmallVec;

use super::values::Assembly;
use super::{Found, StorageError, TidSet};
use crate::base::{Cursor, Major, Malformed, Map, Oid, SpillError, XidSet};
use crate::tuple::{ToastChunk, ToastPointer, Tuple};
use crate::wal::{Content, Heap, Locator, MAX_BLOCK_SIZE, Operation, Records, Tid, USUAL_BLOCK_SIZE};

/// A file's removed tuples go to disk in pieces of about this size.
const EXTENT: usize = 64 << 10;

/// Where a removed tuple is among those of its file.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Place {
    extent: u32,
    start: u32,
}

#[derive(Default)]
pub(crate) struct Difference {
    /// The tuples that are alive now, and were not then.
    pub added: TidSet,
    /// For an added tuple, the removed one that it is a later version of, if that points to out-of-line values. An
    /// update does not log a value that it leaves alone, but hands it on.
    pub heirs: Map<Tid, Place>,
    /// The removed tuples that the log does not have.
    pub lost: u64,
    /// Of a TOAST table, each removed value's chunks.
    chunks: Option<Map<Oid, SmallVec<[Place; 2]>>>,
    /// Where each is on disk, and its length. A tuple comes after its own length.
    extents: Vec<(u64, usize)>,
    last_extent: Vec<u8>,
}

/// A file with no name, made when it is first needed.
struct Disk {
    folder: PathBuf,
    file: Option<File>,
    len: u64,
}

impl Disk {
    fn with<T>(&self, result: io::Result<T>) -> Result<T, SpillError> {
        result.map_err(|source| SpillError { folder: self.folder.clone(), source })
    }

    fn append(&mut self, bytes: &[u8]) -> Result<(u64, usize), SpillError> {
        let file = self.file.take().map_or_else(|| tempfile::tempfile_in(&self.folder), Ok);
        self.file = Some(self.with(file.and_then(|file| file.write_all_at(bytes, self.len).map(|()| file)))?);
        self.len += bytes.len() as u64;
        Ok((self.len - bytes.len() as u64, bytes.len()))
    }
}

pub(crate) struct Rewind {
    files: Map<Locator, Difference>,
    disk: Disk,
}

impl Difference {
    /// Returns what a later version inherits.
    fn remove(&mut self, tid: Tid, tuple: Option<&[u8]>, disk: &mut Disk) -> Result<Option<Place>, SpillError> {
        if self.added.set(tid, false) {
            return Ok(self.heirs.remove(&tid));
        }
        let Some(tuple) = tuple else {
            self.lost += 1;
            return Ok(None);
        };
        if self.last_extent.len() >= EXTENT {
            self.extents.push(disk.append(&self.last_extent)?);
            self.last_extent.clear();
        }
        let place = Place { extent: self.extents.len() as u32, start: self.last_extent.len() as u32 };
        self.last_extent.extend_from_slice(&(tuple.len() as u16).to_le_bytes());
        self.last_extent.extend_from_slice(tuple);
        match self.chunks.as_mut().map(|chunks| (chunks, ToastChunk::parse(Tuple(tuple)))) {
            Some((chunks, Ok(chunk))) => chunks.entry(chunk.value).or_default().push(place),
            Some(_) => self.lost += 1,
            None => {}
        }
        Ok(Tuple(tuple).has_external().then_some(place))
    }
}

fn next_tuple<'a>(data: &mut Cursor<'a>) -> Option<&'a [u8]> {
    data.u16().and_then(|len| data.take(len.into())).ok()
}

impl Rewind {
    /// Each file with whether it is a TOAST table's.
    pub fn new(files: impl Iterator<Item = (Locator, bool)>, temp_dir: PathBuf) -> Self {
        let empty = |(file, is_toast): (_, bool)| {
            (file, Difference { chunks: is_toast.then(Map::default), ..Difference::default() })
        };
        Self { files: files.map(empty).collect(), disk: Disk { folder: temp_dir, file: None, len: 0 } }
    }

    pub fn of(&mut self, file: Locator) -> &mut Difference {
        self.files.entry(file).or_default()
    }

    /// Takes records that have been redone. `later` are the transactions and subtransactions that committed since.
    pub fn observe(
        &mut self,
        records: &Records,
        found: &Found,
        later: &XidSet,
        major: Major,
    ) -> Result<(), StorageError> {
        let (mut found, mut result) = (found.from(records.span().start), Ok(()));
        for record in records.iter().filter(|record| later.contains(record.xid())) {
            // Redo has failed already if a record of these files is malformed.
            _ = record.parsed::<_, Malformed>(major, |_, content| {
                let Content::Heap(Heap { file, tid, operation }) = *content else { return Ok(()) };
                let Some(difference) = self.files.get_mut(&file) else { return Ok(()) };
                let mut remove = |tid| difference.remove(tid, found.get(record.lsn, file, tid), &mut self.disk);
                match operation {
                    Operation::Delete(_) => _ = remove(tid).map_err(|error| result = Err(error)),
                    Operation::Update(update) => {
                        let inherited = remove(update.old_tid).map_err(|error| result = Err(error));
                        difference.heirs.extend(inherited.ok().flatten().map(|place| (tid, place)));
                        difference.added.set(tid, true);
                    }
                    Operation::Insert(_) => _ = difference.added.set(tid, true),
                    Operation::MultiInsert(insert) => {
                        insert
                            .tuples()
                            .flatten()
                            .for_each(|(offset, _)| _ = difference.added.set(Tid { offset, ..tid }, true));
                    }
                    _ => {}
                }
                Ok(())
            });
        }
        Ok(result?)
    }

    /// Reads an extent from a place on, but no more than `limit` of it. False past the last.
    fn read(
        &self,
        file: Locator,
        Place { extent, start }: Place,
        limit: usize,
        out: &mut Vec<u8>,
    ) -> Result<bool, SpillError> {
        let Some(difference) = self.files.get(&file).filter(|it| extent as usize <= it.extents.len()) else {
            return Ok(false);
        };
        out.clear();
        match difference.extents.get(extent as usize).zip(self.disk.file.as_ref()) {
            Some((&(at, len), disk)) => {
                out.resize((len - start as usize).min(limit), 0);
                self.disk.with(disk.read_exact_at(out, at + u64::from(start)))?;
            }
            None => out.extend(difference.last_extent[start as usize..].iter().take(limit)),
        }
        Ok(true)
    }

    pub fn removed<'a>(&self, file: Locator, place: Place, buffer: &'a mut Vec<u8>) -> Result<&'a [u8], SpillError> {
        // Most are short, so a longer one takes a second read.
        self.read(file, place, USUAL_BLOCK_SIZE + 2, buffer)?;
        if next_tuple(&mut Cursor::new(buffer)).is_none() {
            self.read(file, place, MAX_BLOCK_SIZE + 2, buffer)?;
        }
        Ok(next_tuple(&mut Cursor::new(buffer)).unwrap_or_default())
    }

    pub fn for_each_removed<E: From<SpillError>>(
        &self,
        file: Locator,
        mut each: impl FnMut(Place, &[u8]) -> Result<(), E>,
    ) -> Result<(), E> {
        let (mut bytes, mut extent) = (Vec::new(), 0);
        while self.read(file, Place { extent, start: 0 }, usize::MAX, &mut bytes)? {
            let (mut data, mut start) = (Cursor::new(&bytes), 0);
            while let Some(tuple) = next_tuple(&mut data) {
                each(Place { extent, start }, tuple)?;
                start += 2 + tuple.len() as u32;
            }
            extent += 1;
        }
        Ok(())
    }

    /// Appends the joined chunks of a value that was removed from `file`. False, with nothing appended, if it was not.
    pub fn value(&self, file: Locator, pointer: ToastPointer, out: &mut Vec<u8>) -> Result<bool, SpillError> {
        let places = self.files.get(&file).and_then(|it| it.chunks.as_ref()?.get(&pointer.value));
        let Some(places) = places.filter(|places| places.len() * MAX_BLOCK_SIZE >= pointer.stored_size) else {
            return Ok(false);
        };
        let (start, mut buffer) = (out.len(), Vec::new());
        out.resize(start + pointer.stored_size, 0);
        let mut assembly = Assembly::new(pointer.value, &mut out[start..]);
        for &place in places {
            assembly.offer_tuple(Tuple(self.removed(file, place, &mut buffer)?));
        }
        let is_whole = assembly.is_whole();
        out.truncate(if is_whole { out.len() } else { start });
        Ok(is_whole)
    }
}
