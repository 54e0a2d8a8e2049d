//! Where pages go when memory is short: one file, whose free places are used again.
//!
//! The file has no name from the start, so only this process can read it, and it is gone however the process ends.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use super::Page;
use crate::base::{Lsn, Map, SpillError};
use crate::wal::Locator;

/// Places come in multiples of this, so that few sizes serve all pages.
const UNIT: u32 = 2048;

#[derive(Clone, Copy)]
pub(super) struct Place {
    offset: u64,
    len: u32,
    touched: Lsn,
    is_whole: bool,
}

#[derive(Default)]
struct Space {
    /// The offsets of free places, by their size in units.
    free: Map<u32, Vec<u64>>,
    end: u64,
}

impl Space {
    fn allocate(&mut self, len: u32) -> u64 {
        let units = len.div_ceil(UNIT);
        self.free.get_mut(&units).and_then(Vec::pop).unwrap_or_else(|| {
            let end = self.end + u64::from(units * UNIT);
            std::mem::replace(&mut self.end, end)
        })
    }

    fn release(&mut self, place: Place) {
        self.free.entry(place.len.div_ceil(UNIT)).or_default().push(place.offset);
    }
}

pub(super) struct PageSpill {
    folder: PathBuf,
    file: Option<File>,
    places: Map<Locator, Map<u32, Place>>,
    space: Space,
    buffer: Vec<u8>,
}

impl PageSpill {
    pub fn new(folder: PathBuf) -> Self {
        Self { folder, file: None, places: Map::default(), space: Space::default(), buffer: Vec::new() }
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.places.is_empty()
    }

    pub fn is_whole(&self, file: Locator, block: u32) -> bool {
        self.places.get(&file).and_then(|places| places.get(&block)).is_some_and(|place| place.is_whole)
    }

    pub fn blocks(&self, file: Locator) -> impl Iterator<Item = u32> {
        self.places.get(&file).into_iter().flat_map(Map::keys).copied()
    }

    pub fn put(&mut self, file: Locator, block: u32, page: &Page) -> Result<(), SpillError> {
        self.discard(file, block);
        self.buffer.clear();
        page.write(&mut self.buffer);
        let len = self.buffer.len() as u32;
        let place = Place { offset: self.space.allocate(len), len, touched: page.touched, is_whole: page.is_whole };
        self.places.entry(file).or_default().insert(block, place);
        self.with_file(|file, buffer| file.write_all_at(buffer, place.offset))
    }

    pub fn take(&mut self, file: Locator, block: u32) -> Result<Option<Page>, SpillError> {
        let Some(place) = self.discard(file, block) else { return Ok(None) };
        self.with_file(|file, buffer| {
            buffer.resize(place.len as usize, 0);
            file.read_exact_at(buffer, place.offset)?;
            Page::read(buffer).map(Some).map_err(|_| io::ErrorKind::InvalidData.into())
        })
    }

    pub fn discard(&mut self, file: Locator, block: u32) -> Option<Place> {
        self.places.get_mut(&file)?.remove(&block).inspect(|place| self.space.release(*place))
    }

    pub fn rename(&mut self, file: Locator, to: Locator) {
        let places = self.places.remove(&file);
        self.places.extend(places.map(|places| (to, places)));
    }

    pub fn truncate(&mut self, file: Locator, blocks: u32) {
        if let Some(mut places) = self.places.remove(&file) {
            places.extract_if(|&block, _| block >= blocks).for_each(|(_, place)| self.space.release(place));
            self.places.extend((!places.is_empty()).then_some((file, places)));
        }
    }

    /// `is_kept` is told each page's file, and when it was last touched.
    pub fn retain(&mut self, is_kept: impl Fn(Locator, Lsn) -> bool) {
        self.places.retain(|&file, places| {
            places
                .extract_if(|_, place| !is_kept(file, place.touched))
                .for_each(|(_, place)| self.space.release(place));
            !places.is_empty()
        });
        if self.places.is_empty() {
            (self.file, self.space) = (None, Space::default());
        }
    }

    fn with_file<T>(&mut self, work: impl FnOnce(&File, &mut Vec<u8>) -> io::Result<T>) -> Result<T, SpillError> {
        let file = self.file.take().map_or_else(|| tempfile::tempfile_in(&self.folder), Ok);
        file.and_then(|file| work(self.file.insert(file), &mut self.buffer))
            .map_err(|source| SpillError { folder: self.folder.clone(), source })
    }
}
