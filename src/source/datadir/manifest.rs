//! The sizes and checksums of a backup's files, and PostgreSQL's `backup_manifest`, which lists them.

use std::io::{self, Read};
use std::ops::Range;
use std::path::PathBuf;

use aws_lc_rs::digest;
use serde::Deserialize;

use crate::base::{Lsn, Map};
use crate::source::SourceError;
use crate::source::place::Place;

pub(in crate::source) enum Checksum {
    None,
    Crc32c(u32),
    Digest(&'static digest::Algorithm, Vec<u8>),
}

pub(in crate::source) struct Expected {
    pub size: u64,
    pub checksum: Checksum,
}

impl Expected {
    /// Reads `input` to its end. A wrong checksum, and nothing else, is [`io::ErrorKind::InvalidData`].
    pub fn check(&self, input: impl Read) -> io::Result<()> {
        let (mut input, mut buffer) =
            (input.take(self.size.saturating_add(1)), vec![0; self.size.min(64 << 10) as usize + 1]);
        let (mut size, mut crc) = (0, 0);
        let mut hash =
            if let Checksum::Digest(kind, _) = self.checksum { Some(digest::Context::new(kind)) } else { None };
        while let len @ 1.. = input.read(&mut buffer).map_err(io::Error::other)? {
            size += len as u64;
            match &mut hash {
                Some(hash) => hash.update(&buffer[..len]),
                None => crc = crc32c::crc32c_append(crc, &buffer[..len]),
            }
        }
        let is_right = match &self.checksum {
            Checksum::None => true,
            Checksum::Crc32c(expected) => crc == *expected,
            Checksum::Digest(_, expected) => hash.is_some_and(|hash| hash.finish().as_ref() == expected),
        };
        match size.cmp(&self.size) {
            std::cmp::Ordering::Less => {
                Err(io::Error::other(format!("it is cut short, to {size} of {} bytes", self.size)))
            }
            std::cmp::Ordering::Greater => Err(io::Error::other("it is longer than the manifest says")),
            _ if is_right => Ok(()),
            _ => Err(io::Error::new(io::ErrorKind::InvalidData, "its checksum is not the one in the manifest")),
        }
    }
}

pub(in crate::source) struct Manifest {
    pub files: Map<PathBuf, Expected>,
    /// The WAL that makes the backup consistent.
    pub span: Range<Lsn>,
}

#[derive(Deserialize)]
struct Document {
    #[serde(rename = "Files")]
    files: Vec<File>,
    #[serde(rename = "WAL-Ranges")]
    ranges: Vec<WalRange>,
    #[serde(rename = "Manifest-Checksum")]
    checksum: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct File {
    /// A name that is not UTF-8 is given in another way, and is no relation's.
    path: Option<PathBuf>,
    size: u64,
    #[serde(rename = "Checksum-Algorithm")]
    algorithm: Option<String>,
    checksum: Option<String>,
}

#[derive(Deserialize)]
struct WalRange {
    #[serde(rename = "Start-LSN")]
    start: String,
    #[serde(rename = "End-LSN")]
    end: String,
}

impl Manifest {
    /// `None` if there is none.
    pub fn read(place: &Place) -> Result<Option<Self>, SourceError> {
        place.read()?.map(|bytes| Self::parse(&bytes).map_err(|what| place.damaged(what))).transpose()
    }

    fn parse(bytes: &[u8]) -> Result<Self, Box<dyn std::error::Error>> {
        /// People and tools edit these in a backup.
        const SETTINGS: [&str; 2] = ["conf", "signal"];
        let document: Document = serde_json::from_slice(bytes)?;
        let last_line = memchr::memrchr(b'\n', bytes.trim_ascii_end()).map_or(0, |end| end + 1);
        if hex::decode(document.checksum)? != digest::digest(&digest::SHA256, &bytes[..last_line]).as_ref() {
            return Err("its own checksum is wrong".into());
        }
        let mut files = Map::default();
        for File { path, size, algorithm, checksum } in document.files {
            let sum = hex::decode(checksum.unwrap_or_default())?;
            let checksum = match algorithm.as_deref() {
                Some("CRC32C") => Checksum::Crc32c(u32::from_le_bytes(sum[..].try_into()?)),
                Some("SHA224") => Checksum::Digest(&digest::SHA224, sum),
                Some("SHA256") => Checksum::Digest(&digest::SHA256, sum),
                Some("SHA384") => Checksum::Digest(&digest::SHA384, sum),
                Some("SHA512") => Checksum::Digest(&digest::SHA512, sum),
                _ => Checksum::None,
            };
            let is_data = |path: &PathBuf| !SETTINGS.iter().any(|ending| path.extension() == Some(ending.as_ref()));
            files.extend(path.filter(is_data).map(|path| (path, Expected { size, checksum })));
        }
        let ends = document.ranges.iter().flat_map(|range| [range.start.parse(), range.end.parse()]);
        let ends = ends.collect::<Result<Vec<Lsn>, _>>()?;
        let (start, end) = ends.iter().min().zip(ends.iter().max()).ok_or("it names no WAL")?;
        Ok(Self { files, span: *start..*end })
    }

    pub fn has_checksums(&self) -> bool {
        self.files.values().any(|file| !matches!(file.checksum, Checksum::None))
    }
}

#[cfg(any(test, fuzzing))]
mod tests {
    use super::*;
    use crate::base::fuzz::{fuzz, fuzzed};

    fuzzed!(manifests: a_damaged_manifest_with_a_sound_checksum_is_read_or_refused);
    fn a_damaged_manifest_with_a_sound_checksum_is_read_or_refused() {
        let body = r#"{"Files": [{"Path": "PG_VERSION", "Size": 3, "Checksum-Algorithm": "CRC32C", "Checksum": "64440205"}],
            "WAL-Ranges": [{"Timeline": 1, "Start-LSN": "0/2000028", "End-LSN": "0/2000120"}],"#;
        let sealed = |body: &[u8]| {
            let sum = hex::encode(digest::digest(&digest::SHA256, &[body, b"\n"].concat()));
            Manifest::parse(&[body, format!("\n\"Manifest-Checksum\": \"{sum}\"}}\n").as_bytes()].concat())
        };
        assert_eq!(sealed(body.as_bytes()).unwrap().span, Lsn(0x200_0028)..Lsn(0x200_0120));
        fuzz(&[body], 2000, |_, bytes| sealed(bytes).is_ok());
    }
}
