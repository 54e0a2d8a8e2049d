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

#[cfg(any(test, fuzzing))]
mod tests {
    use super::Compression;
    use crate::base::fuzz::{fuzz, fuzzed};

    fuzzed!(records: no_method_panics_on_damaged_data);
    fn no_method_panics_on_damaged_data() {
        let raw = [&include_bytes!("compression.rs")[..600], &[0; 700]].concat();
        let methods = [Compression::Pglz, Compression::Lz4, Compression::Zstd];
        let packed = [
            pglz::compress(&raw, &pglz::Strategy::ALWAYS).unwrap(),
            lz4_flex::compress(&raw),
            zstd::bulk::compress(&raw, 3).unwrap(),
        ];
        fuzz(&packed, 6000, |index, bytes| {
            let mut filled = vec![0; raw.len()];
            methods[index].decompress(bytes, &mut filled).is_ok() && filled == raw
        });
    }
}
