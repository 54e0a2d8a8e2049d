//! Tells how a file is packed, by its first bytes where they say, and unpacks it as a stream.

use std::io::{self, BufRead, Read};

use lz4_flex::frame::FrameDecoder;

use super::SourceError;
use crate::wal::SegmentHeader;

/// What an xz or lzma header may ask for, in kB: four times the dictionary of `xz -9`, and the decoder's own tables.
const DICTIONARY_LIMIT: u32 = 257 << 10;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Codec {
    Plain,
    Gzip,
    Lz4,
    Zstd,
    Bzip2,
    Xz,
    Lzma,
    Brotli,
    Snappy,
    /// It has no magic number to speak of, and is only taken where a manifest says so.
    Zlib,
}

impl Codec {
    /// From the file's first bytes, and else from the ending of its name.
    pub fn detect(head: &[u8], ending: Option<&str>, file: &str) -> Result<Self, SourceError> {
        let encrypted = |with| Err(SourceError::Encrypted { file: file.to_owned(), with });
        let is_segment = |bytes: &[u8]| matches!(SegmentHeader::parse(bytes, file), Ok(Some(_)));
        Ok(match (head, ending) {
            ([0x1F, 0x8B, 8, ..], _) => Self::Gzip,
            ([0x04, 0x22, 0x4D, 0x18, ..] | [0x02, 0x21, 0x4C, 0x18, ..], _) => Self::Lz4,
            // pzstd begins with a frame to be skipped.
            ([0x28, 0xB5, 0x2F, 0xFD, ..] | [0x50..=0x5F, 0x2A, 0x4D, 0x18, ..], _) => Self::Zstd,
            ([b'B', b'Z', b'h', b'1'..=b'9', ..], _) => Self::Bzip2,
            ([0xFD, b'7', b'z', b'X', b'Z', 0, ..], _) => Self::Xz,
            ([0x5D, 0, 0, ..], _) => Self::Lzma,
            ([0xFF, 6, 0, 0, b's', b'N', ..], _) => Self::Snappy,
            _ if head.get(257..262) == Some(b"ustar") => Self::Plain,
            _ if head.is_empty() || is_segment(head) => Self::Plain,
            _ if head.starts_with(b"Salted__") => {
                return encrypted("OpenSSL's cipher, or by pgBackRest and is now away from its archive.info");
            }
            _ if head.starts_with(b"age-encryption.org/") => return encrypted("age"),
            _ if is_openpgp(head) => return encrypted("OpenPGP, as WAL-G and Barman use it"),
            (_, Some("gpg" | "pgp" | "age" | "enc" | "aes")) => return encrypted("a cipher, going by its name"),
            (_, Some("br" | "brotli")) => Self::Brotli,
            (_, Some("lzma")) => Self::Lzma,
            // Some clients unpack what they download, and keep the name.
            ([b'0'..=b'9', ..], _) if head.is_ascii() => Self::Plain,
            ([0x89, b'L', b'Z', b'O', ..] | [b'P', b'K', 3, 4, ..], _) | (_, Some(_)) => {
                return Err(SourceError::UnknownPacking { file: file.to_owned() });
            }
            // Brotli has no magic number.
            (_, None) => {
                let mut header = [0; SegmentHeader::SIZE];
                let unpacked = Self::Brotli.unpack(head).and_then(|mut bytes| bytes.read_exact(&mut header));
                if unpacked.is_ok() && is_segment(&header) { Self::Brotli } else { Self::Plain }
            }
        })
    }

    /// Streams that were joined end to end are read as one.
    pub fn unpack<'a>(self, packed: impl BufRead + 'a) -> io::Result<Box<dyn Read + 'a>> {
        Ok(match self {
            Self::Plain => Box::new(packed),
            Self::Gzip => Box::new(flate2::bufread::MultiGzDecoder::new(packed)),
            Self::Lz4 => Box::new(Lz4Frames(Some(lz4_frame(packed)?))),
            Self::Zstd => Box::new(zstd::Decoder::with_buffer(packed)?),
            Self::Bzip2 => Box::new(bzip2::bufread::MultiBzDecoder::new(packed)),
            Self::Xz => Box::new(lzma_rust2::XzReader::new_mem_limit(packed, true, DICTIONARY_LIMIT)),
            Self::Lzma => Box::new(lzma_rust2::LzmaReader::new_mem_limit(packed, DICTIONARY_LIMIT, None)?),
            Self::Snappy => Box::new(snap::read::FrameDecoder::new(packed)),
            Self::Zlib => Box::new(flate2::bufread::ZlibDecoder::new(packed)),
            Self::Brotli => Box::new(brotli_decompressor::Decompressor::new(packed, 64 << 10)),
        })
    }
}

/// Whether the bytes start with a packet that holds a session key (RFC 9580, sections 5.1 and 5.3), or with armor.
fn is_openpgp(head: &[u8]) -> bool {
    let for_public_key =
        matches!(head, [0x84 | 0xC1, _, 3 | 6, ..] | [0x85, 0..=4, _, 3, ..] | [0xC1, 0xC0..=0xC4, _, 3 | 6, ..]);
    for_public_key || matches!(head, [0x8C | 0xC3, _, 4..=6, 1..=13, ..]) || head.starts_with(b"-----BEGIN PGP")
}

/// A decoder serves for one frame only: it reports an end there, and keeps buffers of that frame's block size.
struct Lz4Frames<R: BufRead>(Option<FrameDecoder<Lz4Input<R>>>);

/// The decoder takes the end of its input between two blocks for the end of the frame, as only the legacy format may.
struct Lz4Input<R> {
    packed: R,
    may_end: bool,
}

fn lz4_frame<R: BufRead>(mut packed: R) -> io::Result<FrameDecoder<Lz4Input<R>>> {
    let may_end = packed.fill_buf()?.starts_with(&[0x02]);
    Ok(FrameDecoder::new(Lz4Input { packed, may_end }))
}

impl<R: Read> Read for Lz4Input<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match self.packed.read(buffer)? {
            0 if !buffer.is_empty() && !self.may_end => Err(io::Error::other("the lz4 frame lacks its end")),
            len => Ok(len),
        }
    }
}

impl<R: BufRead> Read for Lz4Frames<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while let Some(frame) = &mut self.0 {
            let len = frame.read(buffer)?;
            if len > 0 || buffer.is_empty() {
                return Ok(len);
            }
            if let Some(Lz4Input { mut packed, .. }) = self.0.take().map(FrameDecoder::into_inner)
                && !packed.fill_buf()?.is_empty()
            {
                self.0 = Some(lz4_frame(packed)?);
            }
        }
        Ok(0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ENDINGS: [&str; 7] = ["gz", "lz4", "zst", "bz2", "xz", "lzma", "br"];

    fn sample(ending: &str) -> Vec<u8> {
        std::fs::read(format!("{}/tests/fixtures/packed/history.{ending}", env!("CARGO_MANIFEST_DIR"))).unwrap()
    }

    fn unpacked(bytes: &[u8], ending: Option<&str>) -> Option<Vec<u8>> {
        let (mut text, codec) = (Vec::new(), Codec::detect(bytes, ending, "file").ok()?);
        codec.unpack(bytes).and_then(|unpacked| unpacked.take(64 << 10).read_to_end(&mut text)).ok().map(|_| text)
    }

    #[test]
    fn a_stream_that_is_cut_short_does_not_pass_for_a_shorter_one() {
        for ending in ENDINGS {
            let packed = sample(ending);
            for len in 1..packed.len() {
                assert_eq!(unpacked(&packed[..len], Some(ending)), None, "{ending}, {len} bytes");
            }
        }
    }

    #[test]
    fn a_damaged_stream_is_unpacked_or_refused() {
        crate::base::fuzz::fuzz(&ENDINGS.map(sample), 1500, |index, bytes| {
            let mut text = None;
            // A window is as large as its stream says, up to the decoder's own limit.
            allocation_counter::opt_out(|| text = unpacked(bytes, Some(ENDINGS[index])).or(unpacked(bytes, None)));
            text.is_some_and(|text| text.starts_with(b"1\t0/9000000"))
        });
    }

    #[test]
    fn a_dictionary_is_limited() {
        use crate::source::file::{Bytes, File, Home};
        let folder = tempfile::tempdir().unwrap();
        let read = |name: &str, bytes: &[u8]| {
            let path = folder.path().join(name);
            std::fs::write(&path, bytes).unwrap();
            let (label, home) = (name.into(), Home::Here(Bytes::of_file(&path)));
            let keyring = std::sync::Arc::default();
            File { name: crate::source::name::Name::parse(name).unwrap(), label, home, keyring }.head(64 << 10)
        };
        // The block's header has a code for the size, and a checksum.
        let xz = |code| {
            let (mut bytes, mut crc) = (sample("xz"), flate2::Crc::new());
            bytes[16] = code;
            crc.update(&bytes[12..20]);
            bytes[20..24].copy_from_slice(&crc.sum().to_le_bytes());
            read("00000002.history.xz", &bytes)
        };
        let lzma = |megabytes: u32| {
            let mut bytes = sample("lzma");
            bytes[1..5].copy_from_slice(&(megabytes << 20).to_le_bytes());
            read("00000002.history.lzma", &bytes)
        };
        // 32 stands for 256 MB, and 33 for 384 MB.
        for (within, past) in [(xz(32), xz(33)), (lzma(256), lzma(257))] {
            assert_eq!(within.unwrap(), unpacked(&sample("gz"), None).unwrap());
            assert!(matches!(past, Err(SourceError::LargeDictionary { .. })), "{past:?}");
        }
    }
}
