//! What follows a record's header: block references, their images and data, and the main data (`access/xlogrecord.h`).
//!
//! All headers come first, then each block's image and data in the same order, then the main data.

use crate::base::{Compression, Cursor, Major, Malformed, Oid, Xid};

/// `BLCKSZ`, unless the server was built with another.
pub(crate) const USUAL_BLOCK_SIZE: usize = 8192;
pub(crate) const MAX_BLOCK_SIZE: usize = 32768;
/// Those that are read. `pg_control` names a cluster's, and so does each page's header.
pub(crate) const BLOCK_SIZES: [usize; 3] = [USUAL_BLOCK_SIZE, 16384, MAX_BLOCK_SIZE];

const XLR_MAX_BLOCK_ID: u8 = 32;
const XLR_BLOCK_ID_TOPLEVEL_XID: u8 = 252;
const XLR_BLOCK_ID_ORIGIN: u8 = 253;
const XLR_BLOCK_ID_DATA_LONG: u8 = 254;
const XLR_BLOCK_ID_DATA_SHORT: u8 = 255;

const BKPBLOCK_FORK_MASK: u8 = 0x0F;
pub(super) const BKPBLOCK_HAS_IMAGE: u8 = 0x10;
pub(super) const BKPBLOCK_WILL_INIT: u8 = 0x40;
pub(super) const BKPBLOCK_SAME_REL: u8 = 0x80;

/// `RelFileLocator`: which file a relation's pages are in.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct Locator {
    pub tablespace: Oid,
    /// Invalid for a shared catalog.
    pub database: Oid,
    pub number: Oid,
}

impl Locator {
    pub const SIZE: usize = 12;

    #[inline]
    pub fn parse(data: &mut Cursor<'_>) -> Result<Self, Malformed> {
        let mut data = Cursor::new(data.take(Self::SIZE)?);
        Ok(Self { tablespace: Oid(data.u32()?), database: Oid(data.u32()?), number: Oid(data.u32()?) })
    }
}

/// As pg_waldump writes it.
impl std::fmt::Display for Locator {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}/{}/{}", self.tablespace, self.database, self.number)
    }
}

/// A replication origin; 0 is none.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct OriginId(pub u16);

#[derive(Debug, Clone, Copy)]
pub(crate) struct Body<'a> {
    pub major: Major,
    pub main: &'a [u8],
    pub origin: OriginId,
    /// On a subtransaction's first record, from 14 at `wal_level=logical`; otherwise invalid.
    pub top_xid: Xid,
    pub has_images: bool,
    hides_check_images: bool,
    headers: &'a [u8],
    payload: &'a [u8],
}

/// A reference to a page.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Block<'a> {
    pub id: u8,
    /// 0 is the main fork.
    pub fork: u8,
    pub file: Locator,
    pub number: u32,
    /// The record builds the page from nothing.
    pub will_init: bool,
    pub image: Option<Image<'a>>,
    pub data: &'a [u8],
}

/// A page as it is *after* the record.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Image<'a> {
    pub bytes: &'a [u8],
    pub header: ImageHeader,
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct ImageHeader {
    len: u16,
    pub hole_offset: u16,
    /// Recorded only for an image that is compressed.
    hole_len: u16,
    pub compression: Option<Compression>,
    /// False if the image is there only for `wal_consistency_checking`.
    pub apply: bool,
}

impl ImageHeader {
    #[inline]
    fn parse(data: &mut Cursor<'_>, major: Major) -> Result<Self, Malformed> {
        let (len, hole_offset, flags) = (data.u16()?, data.u16()?, data.u8()?);
        let (apply, compression) = match (major.since(15), flags & !1) {
            (false, bits) => (bits & 0x04 != 0 || !major.since(10), (bits & 0x02 != 0).then_some(Compression::Pglz)),
            (true, bits) if bits & 0x04 != 0 => (bits & 0x02 != 0, Some(Compression::Pglz)),
            (true, bits) if bits & 0x08 != 0 => (bits & 0x02 != 0, Some(Compression::Lz4)),
            (true, bits) => (bits & 0x02 != 0, (bits & 0x10 != 0).then_some(Compression::Zstd)),
        };
        let hole_len = if compression.is_some() && flags & 1 != 0 { data.u16()? } else { 0 };
        Ok(Self { len, hole_offset, hole_len, compression, apply })
    }
}

impl Image<'_> {
    /// The hole runs from the page's `pd_lower` to its `pd_upper`.
    pub fn hole_len(self) -> u16 {
        let upper = || Cursor::at(self.bytes, 14).and_then(|mut data| data.u16()).unwrap_or_default();
        match self.header {
            ImageHeader { compression: None, hole_offset: lower @ 1.., .. } => upper().saturating_sub(lower),
            header => header.hole_len,
        }
    }

    /// Makes `page` the whole page. No record says how large that is, but only one size fits.
    pub fn restore(self, page: &mut Vec<u8>) -> Result<(), Malformed> {
        const MISFIT: Malformed = Malformed("a page image is not of a page of 8, 16 or 32 kB");
        let (hole_start, hole_len) = (usize::from(self.header.hole_offset), usize::from(self.hole_len()));
        let hole_end = hole_start + hole_len;
        let mut sizes = BLOCK_SIZES.into_iter().filter(|&size| hole_end <= size);
        if let Some(compression) = self.header.compression {
            let unpack = |size: usize| {
                page.resize(size, 0);
                compression.decompress(self.bytes, &mut page[..size - hole_len]).map(|()| size)
            };
            let mut tries = sizes.map(unpack);
            let first = tries.next().ok_or(MISFIT)?;
            let size = first.or_else(|error| tries.find_map(Result::ok).ok_or(error))?;
            page.copy_within(hole_start..size - hole_len, hole_end);
        } else {
            page.resize(sizes.find(|&size| size == self.bytes.len() + hole_len).ok_or(MISFIT)?, 0);
            page[..hole_start].copy_from_slice(&self.bytes[..hole_start]);
            page[hole_end..].copy_from_slice(&self.bytes[hole_start..]);
        }
        page[hole_start..hole_end].fill(0);
        Ok(())
    }
}

/// `XLogRecordBlockHeader` and what follows it, after the id.
struct BlockHeader {
    flags: u8,
    data_len: u16,
    image: Option<ImageHeader>,
    /// `None` for the same file as the block before.
    file: Option<Locator>,
    number: u32,
}

impl BlockHeader {
    #[inline(always)]
    fn parse(data: &mut Cursor<'_>, major: Major) -> Result<Self, Malformed> {
        let (flags, data_len) = (data.u8()?, data.u16()?);
        let image = if flags & BKPBLOCK_HAS_IMAGE != 0 { Some(ImageHeader::parse(data, major)?) } else { None };
        let file = if flags & BKPBLOCK_SAME_REL == 0 { Some(Locator::parse(data)?) } else { None };
        Ok(Self { flags, data_len, image, file, number: data.u32()? })
    }
}

/// Appends the header of a reference to a file's first block, with no image and no data.
pub(super) fn write_block_reference(file: Locator, out: &mut Vec<u8>) {
    out.extend([0, file.tablespace.0, file.database.0, file.number.0, 0].into_iter().flat_map(u32::to_le_bytes));
}

/// Appends the headers that follow those of the blocks.
#[inline]
pub(super) fn write_trailer(top: Xid, origin: OriginId, main_len: usize, out: &mut Vec<u8>) {
    if origin.0 != 0 {
        out.extend([XLR_BLOCK_ID_ORIGIN].into_iter().chain(origin.0.to_le_bytes()));
    }
    if top.is_normal() {
        out.extend([XLR_BLOCK_ID_TOPLEVEL_XID].into_iter().chain(top.0.to_le_bytes()));
    }
    match u8::try_from(main_len) {
        Ok(0) => {}
        Ok(len) => out.extend_from_slice(&[XLR_BLOCK_ID_DATA_SHORT, len]),
        Err(_) => out.extend([XLR_BLOCK_ID_DATA_LONG].into_iter().chain((main_len as u32).to_le_bytes())),
    }
}

/// The main data, if that is short and all that there is.
#[inline(always)]
pub(super) fn main_alone(bytes: &[u8]) -> Option<&[u8]> {
    match bytes {
        [XLR_BLOCK_ID_DATA_SHORT, len, main @ ..] if main.len() == usize::from(*len) => Some(main),
        _ => None,
    }
}

/// The shape of most records: one block of the main fork, with no image, and a short main data.
#[derive(Clone, Copy)]
pub(super) struct SimpleBody<'a> {
    headers: &'a [u8; 22],
    pub data: &'a [u8],
    pub main: &'a [u8],
}

impl<'a> SimpleBody<'a> {
    #[inline(always)]
    pub fn parse(bytes: &'a [u8]) -> Option<Self> {
        let (headers, rest) = bytes.split_first_chunk::<22>()?;
        let &[0, flags, low, high, .., XLR_BLOCK_ID_DATA_SHORT, main_len] = headers else { return None };
        let (data, main) = rest.split_at_checked(u16::from_le_bytes([low, high]).into())?;
        (flags & (BKPBLOCK_HAS_IMAGE | BKPBLOCK_SAME_REL | BKPBLOCK_FORK_MASK) == 0
            && main.len() == usize::from(main_len))
        .then_some(Self { headers, data, main })
    }

    #[inline(always)]
    pub fn file(self) -> Locator {
        let oid = |index: usize| Oid(u32::from_le_bytes(self.headers.as_chunks().0[index]));
        Locator { tablespace: oid(1), database: oid(2), number: oid(3) }
    }

    #[inline(always)]
    pub fn block(self) -> u32 {
        u32::from_le_bytes(self.headers.as_chunks().0[4])
    }
}

impl<'a> Body<'a> {
    #[inline(always)]
    pub(super) fn first_file(bytes: &[u8], major: Major) -> Option<Locator> {
        let mut data = Cursor::new(bytes);
        data.u8().ok().filter(|&id| id <= XLR_MAX_BLOCK_ID)?;
        BlockHeader::parse(&mut data, major).ok()?.file
    }

    #[inline(always)]
    pub(super) fn parse(bytes: &'a [u8], major: Major) -> Result<Self, Malformed> {
        let (headers, payload, main) = match (main_alone(bytes), SimpleBody::parse(bytes)) {
            (Some(main), _) => (&[][..], &[][..], main),
            (_, Some(simple)) => (&simple.headers[..], simple.data, simple.main),
            _ => return Self::parse_any(bytes, major),
        };
        let (origin, top_xid) = (OriginId(0), Xid::INVALID);
        Ok(Self { major, main, origin, top_xid, has_images: false, hides_check_images: false, headers, payload })
    }

    #[inline(never)]
    fn parse_any(bytes: &'a [u8], major: Major) -> Result<Self, Malformed> {
        let mut data = Cursor::new(bytes);
        let (mut origin, mut top_xid, mut has_images) = (OriginId(0), Xid::INVALID, false);
        let (mut blocks_len, mut main_len, mut has_file) = (0, 0, false);
        while data.rest().len() > blocks_len + main_len {
            match data.u8()? {
                0..=XLR_MAX_BLOCK_ID => {
                    let block = BlockHeader::parse(&mut data, major)?;
                    has_file |= block.file.is_some();
                    if !has_file {
                        return Err(Malformed("a block reference names no file"));
                    }
                    has_images |= block.image.is_some();
                    blocks_len += usize::from(block.data_len) + block.image.map_or(0, |image| usize::from(image.len));
                }
                XLR_BLOCK_ID_DATA_SHORT => main_len = data.u8()?.into(),
                XLR_BLOCK_ID_DATA_LONG => main_len = data.u32()? as usize,
                XLR_BLOCK_ID_ORIGIN => origin = OriginId(data.u16()?),
                XLR_BLOCK_ID_TOPLEVEL_XID => top_xid = Xid(data.u32()?),
                _ => return Err(Malformed("a block reference has an unknown id")),
            }
        }
        let headers = &bytes[..bytes.len() - data.rest().len()];
        let (payload, main) = (data.take(blocks_len)?, data.take(main_len)?);
        Ok(Self { major, main, origin, top_xid, has_images, hides_check_images: false, headers, payload })
    }

    /// The record as it would be without `wal_consistency_checking`.
    pub fn without_check_images(self) -> Self {
        Self { hides_check_images: true, ..self }
    }

    #[inline]
    pub fn blocks(&self) -> impl Iterator<Item = Block<'a>> + use<'a> {
        let (mut headers, mut payload, major) = (Cursor::new(self.headers), Cursor::new(self.payload), self.major);
        let (mut file, hides_check_images) = (Locator::default(), self.hides_check_images);
        // `parse` has checked these bytes, so no step fails.
        std::iter::from_fn(
            #[inline(always)]
            move || {
                let id = headers.u8().ok().filter(|&id| id <= XLR_MAX_BLOCK_ID)?;
                let header = BlockHeader::parse(&mut headers, major).ok()?;
                file = header.file.unwrap_or(file);
                let image = match header.image {
                    Some(header) => Some(Image { bytes: payload.take(header.len.into()).ok()?, header }),
                    None => None,
                };
                let (fork, will_init) = (header.flags & BKPBLOCK_FORK_MASK, header.flags & BKPBLOCK_WILL_INIT != 0);
                Some(Block {
                    id,
                    fork,
                    file,
                    number: header.number,
                    will_init,
                    image: image.filter(|image| image.header.apply || !hides_check_images),
                    data: payload.take(header.data_len.into()).ok()?,
                })
            },
        )
    }

    /// The block with that id, if it is in the main fork: heap records may also refer to the visibility map.
    #[inline]
    pub fn block(&self, id: u8) -> Option<Block<'a>> {
        self.blocks().find(|block| block.id == id).filter(|block| block.fork == 0)
    }

    /// False only if the record neither has a page's image nor builds one from nothing.
    #[inline]
    pub fn may_renew_pages(&self) -> bool {
        !matches!(self.headers, [_, flags, ..] if self.headers.len() == 22 && flags & (BKPBLOCK_HAS_IMAGE | BKPBLOCK_WILL_INIT) == 0)
    }

    /// The file, number and data of block 0, which is all that a heap record needs of it.
    #[inline(always)]
    pub(super) fn heap_block(&self) -> Option<(Locator, u32, &'a [u8])> {
        match self.headers.first_chunk::<20>() {
            Some(&[0, flags, low, high, ref place @ ..]) if flags & (BKPBLOCK_HAS_IMAGE | BKPBLOCK_FORK_MASK) == 0 => {
                let (mut place, len) = (Cursor::new(place), u16::from_le_bytes([low, high]));
                Some((Locator::parse(&mut place).ok()?, place.u32().ok()?, self.payload.get(..len.into())?))
            }
            _ => self.block(0).map(|block| (block.file, block.number, block.data)),
        }
    }
}
