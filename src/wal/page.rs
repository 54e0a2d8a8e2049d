//! Page headers, and the arithmetic of pages and segments (`access/xlog_internal.h`).

use super::{Fault, Record, WalError, crc, old_framing};
use crate::base::{Cursor, Lsn, Major, Malformed, Timeline, V9_5};

/// `XLOG_BLCKSZ`, unless the server was built with another.
pub(crate) const USUAL_PAGE_SIZE: usize = 8192;

const XLP_FIRST_IS_CONTRECORD: u16 = 0x0001;
const XLP_LONG_HEADER: u16 = 0x0002;
const SHORT_HEADER: usize = 24;
const LONG_HEADER: usize = 40;

/// What holds for all of one cluster's WAL.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Geometry {
    pub major: Major,
    pub system_id: u64,
    /// A power of two from 1 MB to 1 GB.
    pub segment_size: u64,
    /// A power of two from 1 kB to 64 kB.
    pub page_size: usize,
}

/// How a page begins.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Opening {
    Record,
    /// With this many bytes of an earlier record still to come.
    Continuation(usize),
    /// With a record that cancels the unfinished one before it, after a crash.
    Overwrite,
}

/// `XLogPageHeaderData`.
struct PageHeader {
    magic: u16,
    flags: u16,
    address: Lsn,
    remaining: u32,
}

impl PageHeader {
    #[inline]
    fn parse(data: &mut Cursor<'_>) -> Result<Self, Malformed> {
        let (magic, flags, _timeline) = (data.u16()?, data.u16()?, data.u32()?);
        let header = Self { magic, flags, address: Lsn(data.u64()?), remaining: data.u32()? };
        data.take(4)?;
        Ok(header)
    }
}

/// `XLogLongPageHeaderData`: what the first page of a segment says about it.
#[derive(Debug, Clone, Copy)]
pub(crate) struct SegmentHeader {
    pub geometry: Geometry,
    pub address: Lsn,
}

impl SegmentHeader {
    pub const SIZE: usize = LONG_HEADER;

    /// `None` if the bytes are not the start of a segment of any PostgreSQL, as in one that is not yet written.
    pub fn parse(bytes: &[u8], file: &str) -> Result<Option<Self>, WalError> {
        let read = |mut data| -> Result<_, Malformed> {
            Ok((PageHeader::parse(&mut data)?, data.u64()?, data.u32()?, data.u32()?))
        };
        let Ok((page, system_id, segment_size, page_size)) = read(Cursor::new(bytes)) else { return Ok(None) };
        let is_segment_size = |size: u32| size.is_power_of_two() && (1 << 20..=1 << 30).contains(&size);
        let unsupported = |what| Err(WalError::Unsupported { file: file.to_owned(), what });
        if page.flags.swap_bytes() & XLP_LONG_HEADER != 0 && page.magic as u8 >> 4 == 0xD {
            return unsupported("the segment was written by a big-endian server".into());
        }
        if page.flags & XLP_LONG_HEADER == 0 || !is_segment_size(segment_size) {
            return Ok(None);
        }
        let Some(major) = Major::of_magic(page.magic) else {
            let writer = match page.magic {
                0xD000..0xD07E => "PostgreSQL 9.3 or older",
                0xD123..0xD200 => "a PostgreSQL newer than 19's first release candidate",
                _ => "no released PostgreSQL",
            };
            return unsupported(format!("the page magic {:04X} is that of {writer}", page.magic));
        };
        if !Geometry::is_page_size(page_size as usize) {
            return unsupported(format!("the segment has pages of {page_size} bytes"));
        }
        let geometry = Geometry { major, system_id, segment_size: segment_size.into(), page_size: page_size as usize };
        Ok(Some(Self { geometry, address: page.address }))
    }
}

impl Geometry {
    /// For naming segments, where the WAL's own is not known.
    pub fn usual(major: Major, system_id: u64) -> Self {
        Self { major, system_id, segment_size: 16 << 20, page_size: USUAL_PAGE_SIZE }
    }

    pub fn is_page_size(size: usize) -> bool {
        size.is_power_of_two() && (1 << 10..=64 << 10).contains(&size)
    }

    /// The start of the page that holds `lsn`.
    #[inline]
    pub fn page_start(self, lsn: Lsn) -> Lsn {
        Lsn(lsn.0 & !(self.page_size as u64 - 1))
    }

    /// The start of the page after the one that holds `lsn`.
    #[inline]
    pub fn page_end(self, lsn: Lsn) -> Lsn {
        Lsn(self.page_start(lsn).0.saturating_add(self.page_size as u64))
    }

    #[inline]
    pub fn is_page_start(self, lsn: Lsn) -> bool {
        self.page_start(lsn) == lsn
    }

    /// The start of the segment that holds `lsn`.
    #[inline]
    pub fn segment_start(self, lsn: Lsn) -> Lsn {
        Lsn(lsn.0 & !(self.segment_size - 1))
    }

    /// The start of the segment after the one that holds `lsn`.
    pub fn segment_end(self, lsn: Lsn) -> Lsn {
        Lsn(self.segment_start(lsn).0.saturating_add(self.segment_size))
    }

    pub fn segment_name(self, timeline: Timeline, lsn: Lsn) -> String {
        format!("{:08X}{:08X}{:08X}", timeline.0, lsn.0 >> 32, (lsn.0 & 0xFFFF_FFFF) / self.segment_size)
    }

    /// Where a record would start if one ended at `lsn`: past the page header, if that is a page's edge.
    pub fn record_start(self, lsn: Lsn) -> Lsn {
        if self.is_page_start(lsn) { Lsn(lsn.0 + self.header_size(lsn) as u64) } else { lsn }
    }

    #[inline]
    pub(super) fn header_size(self, page: Lsn) -> usize {
        if self.segment_start(page) == page { LONG_HEADER } else { SHORT_HEADER }
    }

    /// Checks a whole record, and returns its length once it has today's framing.
    pub(super) fn check_record(self, bytes: &mut [u8], previous: Option<Lsn>) -> Result<usize, Fault> {
        if !self.major.since(V9_5) {
            return old_framing::reframe(bytes, previous);
        }
        Record::new(Lsn(0), Lsn(0), bytes).check(previous, crc::checksum).map(|()| bytes.len())
    }

    /// Checks that `bytes` start with the header of the page at `address`.
    pub(super) fn check_page(self, bytes: &[u8], address: Lsn) -> Result<Opening, Fault> {
        let mut data = Cursor::new(bytes);
        let page = PageHeader::parse(&mut data).map_err(|_| Fault::Cut)?;
        let expected = self.major.offsets().magic;
        // `XLP_FIRST_IS_OVERWRITE_CONTRECORD` is the highest flag.
        let overwrites: u16 = if self.major.since(19) { 0x0004 } else { 0x0008 };
        let is_long = self.header_size(address) == LONG_HEADER;
        if page.magic == 0 && page.address == Lsn(0) {
            return Err(Fault::Blank);
        }
        // A recycled segment holds old pages with good checksums: only their addresses give them away.
        if page.address != address {
            return Err(Fault::Address { found: page.address, expected: address });
        }
        if is_long {
            let (found, sizes) = data.u64().and_then(|id| Ok((id, data.u64()?))).map_err(|_| Fault::Cut)?;
            // A header that was cut off in its middle names no cluster.
            if sizes == 0 {
                return Err(Fault::Blank);
            }
            if found != self.system_id {
                return Err(Fault::SystemId { found });
            }
        }
        if page.magic != expected {
            return Err(Fault::Magic { found: page.magic, expected });
        }
        if page.flags >= 2 * overwrites || (page.flags & XLP_LONG_HEADER != 0) != is_long {
            return Err(Fault::PageHeader);
        }
        match page.flags & (XLP_FIRST_IS_CONTRECORD | overwrites) {
            0 => Ok(Opening::Record),
            XLP_FIRST_IS_CONTRECORD if page.remaining > 0 => Ok(Opening::Continuation(page.remaining as usize)),
            flag if flag == overwrites => Ok(Opening::Overwrite),
            _ => Err(Fault::PageHeader),
        }
    }
}
