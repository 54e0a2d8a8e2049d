//! One heap page, as a map from offset to stored tuple.

use std::ops::Range;

use super::{checksum, header};
use crate::base::{Cursor, Lsn, Malformed};
use crate::tuple::Tuple;
use crate::wal::{Image, MAX_BLOCK_SIZE, MAX_OFFSET, USUAL_BLOCK_SIZE};

/// `SizeOfPageHeaderData`.
const PAGE_HEADER: usize = 24;

/// Where a tuple is in the page's bytes. An empty item holds none; any other has at least a whole header.
#[derive(Debug, Clone, Copy, Default)]
struct ItemId {
    start: u32,
    len: u32,
}

impl ItemId {
    fn range(self) -> Range<usize> {
        self.start as usize..(self.start + self.len) as usize
    }
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Page {
    /// The last record that concerned it.
    pub touched: Lsn,
    /// For a page from a file, its `pd_lsn`: it already shows the records before that. [`Lsn::MAX`] if it is damaged.
    pub loaded: Lsn,
    /// Whether it has every tuple, and not just those written since it was first met.
    pub is_whole: bool,
    bytes: Vec<u8>,
    items: Vec<ItemId>,
}

impl Page {
    fn item(&self, offset: u16) -> Option<ItemId> {
        self.items.get(usize::from(offset).checked_sub(1)?).copied().filter(|item| item.len > 0)
    }

    pub fn tuple(&self, offset: u16) -> Option<&[u8]> {
        self.bytes.get(self.item(offset)?.range())
    }

    /// The tuple that is, or last was, at `offset`, unless the page is later than the records so far.
    #[inline]
    pub fn current(&self, offset: u16) -> Option<Tuple<'_>> {
        self.tuple(offset).filter(|_| !self.is_ahead())?.get(Tuple::OMITTED..).map(Tuple)
    }

    pub fn tuple_mut(&mut self, offset: u16) -> Option<&mut [u8]> {
        let range = self.item(offset)?.range();
        self.bytes.get_mut(range)
    }

    /// Whether it comes from a file, and already shows the last record that concerned it.
    #[inline]
    pub(super) fn is_ahead(&self) -> bool {
        self.loaded > self.touched
    }

    pub fn tuples(&self) -> impl Iterator<Item = &[u8]> {
        self.numbered_tuples().map(|(_, tuple)| tuple)
    }

    /// The same, with their offsets.
    pub fn numbered_tuples(&self) -> impl Iterator<Item = (u16, &[u8])> {
        let items = (1..).zip(&self.items).filter(|(_, item)| item.len > 0);
        items.map(|(offset, item)| (offset, &self.bytes[item.range()]))
    }

    pub(super) fn memory(&self) -> usize {
        self.bytes.capacity() + self.items.capacity() * size_of::<ItemId>()
    }

    /// Appends a form that only this run reads back.
    pub fn write(&self, out: &mut Vec<u8>) {
        let words = [self.touched.0, self.loaded.0, self.is_whole.into(), self.items.len() as u64];
        out.extend_from_slice(words.map(u64::to_le_bytes).as_flattened());
        self.items.iter().for_each(|item| out.extend_from_slice(&(item.len as u16).to_le_bytes()));
        self.tuples().for_each(|stored| out.extend_from_slice(stored));
    }

    pub fn read(bytes: &[u8]) -> Result<Self, Malformed> {
        let mut data = Cursor::new(bytes);
        let (touched, loaded, is_whole, count) = (Lsn(data.u64()?), Lsn(data.u64()?), data.u64()? != 0, data.u64()?);
        let mut end = 0;
        let item = |len: &[u8; 2]| {
            let item = ItemId { start: end, len: u16::from_le_bytes(*len).into() };
            end += item.len;
            item
        };
        let items = data.items(count as usize, 2)?.as_chunks().0.iter().map(item).collect();
        Ok(Self { touched, loaded, is_whole, items, bytes: data.take(end as usize)?.to_vec() })
    }

    pub fn clear(&mut self) {
        (self.loaded, self.is_whole) = (Lsn(0), true);
        self.bytes.clear();
        self.items.clear();
    }

    pub fn forget(&mut self, offset: u16) {
        if let Some(item) = self.items.get_mut(usize::from(offset).wrapping_sub(1)) {
            *item = ItemId::default();
        }
    }

    pub fn restore(&mut self, image: Image<'_>) -> Result<(), Malformed> {
        (self.loaded, self.is_whole) = (Lsn(0), true);
        self.items.clear();
        // The hole comes after the header, so an index page shows at once.
        if image.header.compression.is_none()
            && usize::from(image.header.hole_offset) >= PAGE_HEADER
            && usize::from(Cursor::at(image.bytes, 16)?.u16()?) != image.bytes.len() + usize::from(image.hole_len())
        {
            return Ok(());
        }
        image.restore(&mut self.bytes)?;
        self.find_tuples();
        Ok(())
    }

    /// `page` has one of the sizes that a page can have.
    pub fn load(&mut self, block: u32, page: &[u8], has_checksum: bool) {
        // `pd_special` and `pd_pagesize_version` of a heap page.
        let heap_page = [page.len() as u16, page.len() as u16 | 4].map(u16::to_le_bytes);
        self.clear();
        self.bytes.extend_from_slice(page);
        if page[16..20] == *heap_page.as_flattened()
            && (!has_checksum || checksum::is_right(page, block))
            && self.find_tuples()
        {
            // The high half comes first.
            self.loaded = Lsn(Cursor::new(page).u64().unwrap_or_default().rotate_left(32));
        } else if page.iter().any(|&byte| byte != 0) {
            self.loaded = Lsn::MAX;
        }
    }

    /// False, with none found, if it is no heap page.
    fn find_tuples(&mut self) -> bool {
        const LP_NORMAL: u32 = 1;
        let page = &self.bytes[..];
        let [lower, special] = [12, 16].map(|at| u16::from_le_bytes([page[at], page[at + 1]]));
        // An index or sequence page has a special area. Until the catalog says whose file it is, any may turn up.
        if usize::from(special) != page.len() {
            return false;
        }
        let pointers = page.get(PAGE_HEADER..lower.into()).unwrap_or_default();
        self.items.extend(pointers.as_chunks().0.iter().map(|pointer| {
            let pointer = u32::from_le_bytes(*pointer);
            let item = ItemId { start: pointer & 0x7FFF, len: pointer >> 17 };
            let is_tuple =
                pointer >> 15 & 3 == LP_NORMAL && item.len as usize >= header::SIZE && item.range().end <= page.len();
            if is_tuple { item } else { ItemId::default() }
        }));
        // Tuples that overlapped would grow to megabytes once they were moved apart.
        let fits = self.items.iter().map(|item| item.len).sum::<u32>() as usize <= page.len();
        if !fits {
            self.items.clear();
        }
        fits
    }

    pub fn put(&mut self, offset: u16, omitted: &[u8; Tuple::OMITTED], tuple: &[u8]) -> Result<(), Malformed> {
        let (offset, len) = (usize::from(offset), omitted.len() + tuple.len());
        if !(1..=MAX_OFFSET).contains(&offset) || !(header::SIZE..MAX_BLOCK_SIZE).contains(&len) {
            return Err(Malformed("a tuple does not fit a page"));
        }
        if self.items.len() < offset {
            self.items.resize(offset, ItemId::default());
        }
        // A row that is updated again and again comes back to the same few offsets with the same length.
        let mut item = ItemId { len: len as u32, ..self.items[offset - 1] };
        if self.items[offset - 1].len < item.len {
            self.make_room(len);
            item.start = self.bytes.len() as u32;
            self.bytes.extend_from_slice(omitted);
            self.bytes.extend_from_slice(tuple);
        } else {
            let (header, rest) = self.bytes[item.range()].split_at_mut(Tuple::OMITTED);
            header.copy_from_slice(omitted);
            rest.copy_from_slice(tuple);
        }
        self.items[offset - 1] = item;
        Ok(())
    }

    /// Rather than grow around dead bytes, moves the tuples to a new buffer.
    fn make_room(&mut self, len: usize) {
        if self.bytes.len() + len <= self.bytes.capacity() {
            return;
        }
        let live: usize = self.items.iter().map(|item| item.len as usize).sum();
        let mut bytes = Vec::with_capacity(((live + len) * 5 / 4).max(USUAL_BLOCK_SIZE));
        for item in self.items.iter_mut().filter(|item| item.len > 0) {
            let start = bytes.len() as u32;
            bytes.extend_from_slice(&self.bytes[item.range()]);
            item.start = start;
        }
        self.bytes = bytes;
    }
}
