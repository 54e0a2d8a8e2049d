//! The block compression methods of datums and page images.

use super::Malformed;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Compression {
    Pglz,
    Lz4,
    /// Only page images use it.
    Zstd,
}

impl Compression {
    /// Fills exactly `raw` from `compressed`.
    pub fn decompress(self, compressed: &[u8], raw: &mut [u8]) -> Result<(), Malformed> {
        let filled = match self {
            Self::Pglz => super::pglz::decompress(compressed, raw).map(|()| raw.len()),
            Self::Lz4 => lz4_flex::block::decompress_into(compressed, raw).ok(),
            Self::Zstd => zstd::bulk::decompress_to_buffer(compressed, raw).ok(),
        };
        if filled == Some(raw.len()) { Ok(()) } else { Err(Malformed("compressed data is corrupt")) }
    }
}
