//! A backup's files, each stored alone, in a bundle with others, or as blocks that are spread over several backups.

use std::collections::BTreeMap;
use std::io::{self, BufRead, BufReader, Read};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use aws_lc_rs::digest::SHA1_FOR_LEGACY_USE_ONLY;
use serde::Deserialize;

use super::block_map::{self, Shape};
use super::blocks::Blocks;
use super::{Info, MANIFEST, Passphrase};
use crate::base::lock;
use crate::source::blob::{Blob, Sequential};
use crate::source::datadir::{self, Checker, Checksum, Expected, Files};
use crate::source::place::Place;
use crate::source::{Codec, SourceError, Spool};
use crate::wal::USUAL_BLOCK_SIZE;

/// A line of `[target:file]`.
#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct File {
    #[serde(skip)]
    name: String,
    size: u64,
    /// As it is stored, if that differs.
    repo_size: Option<u64>,
    checksum: Option<String>,
    /// The earlier backup that stores it.
    reference: Option<String>,
    #[serde(rename = "bni", default)]
    bundle: u64,
    #[serde(rename = "bno", default)]
    offset: u64,
    #[serde(rename = "bi", default)]
    pages_per_block: u16,
    #[serde(rename = "bic")]
    block_checksum_len: Option<u8>,
    #[serde(rename = "bim", default)]
    map_len: u64,
}

pub(super) struct Manifest {
    place: Place,
    /// The backups that block maps refer to by their place in this list.
    references: Vec<String>,
    packing: Packing,
    /// Whether what is in a bundle is framed as blocks are.
    is_bundle_raw: bool,
    files: BTreeMap<PathBuf, File>,
    spool: Arc<Spool>,
}

pub(super) struct Packing {
    codec: Codec,
    ending: String,
    passphrase: Option<Passphrase>,
}

impl Packing {
    fn decrypt<'a>(&self, stored: impl Read + 'a, is_raw: bool) -> io::Result<Box<dyn BufRead + 'a>> {
        let stored = BufReader::with_capacity(64 << 10, stored);
        Ok(match &self.passphrase {
            Some(passphrase) => Box::new(passphrase.decrypt(stored, is_raw)?),
            None => Box::new(stored),
        })
    }

    /// What `is_raw` goes without the magic numbers and checksums that the manifest makes needless.
    pub fn unpack<'a>(&self, stored: impl Read + 'a, is_raw: bool) -> io::Result<Box<dyn Read + 'a>> {
        if is_raw && self.codec == Codec::Gzip { Codec::Zlib } else { self.codec }.unpack(self.decrypt(stored, is_raw)?)
    }
}

impl Manifest {
    pub fn new(place: &Place, info: &Info, spool: &Arc<Spool>) -> Result<Self, SourceError> {
        let is_packed = info.get("backup:option", "option-compress")?.unwrap_or(false);
        let kind: Option<String> = info.get("backup:option", "option-compress-type")?;
        let kind = kind.as_deref().unwrap_or(if is_packed { "gz" } else { "none" });
        let codec = match kind {
            "none" => Codec::Plain,
            "gz" => Codec::Gzip,
            "lz4" => Codec::Lz4,
            "zst" => Codec::Zstd,
            "bz2" => Codec::Bzip2,
            _ => return Err(place.damaged(format!("walrow does not know its compression, {kind}"))),
        };
        let ending = if codec == Codec::Plain { String::new() } else { format!(".{kind}") };
        let mut files = BTreeMap::new();
        for line in info.section("target:file") {
            let (name, file): (_, File) = line?;
            files.insert(name.strip_prefix("pg_data/").unwrap_or(name).into(), File { name: name.into(), ..file });
        }
        let references: String = info.get("backup", "backup-reference")?.unwrap_or_default();
        let references: Vec<_> = references.split(',').map(String::from).collect();
        let mut parents: Vec<_> =
            files.values().filter_map(|file| file.reference.as_ref()).chain(&references).collect();
        parents.sort();
        parents.dedup();
        let own: String = info.get("backup", "backup-label")?.unwrap_or_default();
        for parent in parents.into_iter().filter(|&parent| !parent.is_empty() && *parent != own) {
            if !place.parent().join(parent).join(MANIFEST).is_file()? {
                return Err(SourceError::MissingParent { backup: place.label(), parent: parent.clone() });
            }
        }
        let is_bundle_raw = info.get("backup", "backup-bundle-raw")?.unwrap_or(false);
        let packing = Packing { codec, ending, passphrase: info.passphrase()? };
        Ok(Self { place: place.clone(), references, packing, is_bundle_raw, files, spool: Arc::clone(spool) })
    }

    /// The object in which `backup`, by default this one, keeps the file or some of its blocks.
    fn object(&self, file: &File, backup: Option<&String>, bundle: u64) -> Place {
        let backup = backup.map_or_else(|| self.place.clone(), |label| self.place.parent().join(label));
        match (bundle, file.map_len) {
            (0, 0) => backup.join(format!("{}{}", file.name, self.packing.ending)),
            (0, _) => backup.join(format!("{}.pgbi", file.name)),
            _ => backup.join(format!("bundle/{bundle}")),
        }
    }

    fn home(&self, file: &File) -> Place {
        self.object(file, file.reference.as_ref(), file.bundle)
    }

    fn stream<'a>(&'a self, file: &'a File) -> io::Result<Box<dyn Read + 'a>> {
        let end = file.offset.saturating_add(file.repo_size.unwrap_or(file.size));
        let part = |range: Range<u64>| self.home(file).open(range.clone()).map(|it| it.take(range.end - range.start));
        if file.size == 0 {
            return Ok(Box::new(io::empty()));
        } else if file.map_len == 0 && file.bundle == 0 {
            return self.packing.unpack(part(0..u64::MAX)?, false);
        } else if file.map_len == 0 {
            return self.packing.unpack(part(file.offset..end)?, self.is_bundle_raw);
        }
        // The map comes after the blocks, and is not compressed.
        let mut map = Vec::new();
        self.packing.decrypt(part(end.saturating_sub(file.map_len)..end)?, true)?.read_to_end(&mut map)?;
        let block_size = u64::from(file.pages_per_block) * USUAL_BLOCK_SIZE as u64;
        let shape = Shape { block_size, checksum_len: file.block_checksum_len.unwrap_or(6).into() };
        let runs = block_map::parse(&map, shape).map_err(|_| io::Error::other("its block map is damaged"))?;
        let object = |reference: usize, bundle| Some(self.object(file, Some(self.references.get(reference)?), bundle));
        Ok(Box::new(Blocks::new(runs, &self.packing, object)?))
    }

    fn expected(file: &File) -> Expected {
        let sum = hex::decode(file.checksum.as_deref().unwrap_or_default()).unwrap_or_default();
        let checksum = if file.size == 0 { Checksum::None } else { Checksum::Digest(&SHA1_FOR_LEGACY_USE_ONLY, sum) };
        Expected { size: file.size, checksum }
    }

    fn failed(&self, file: &File, error: io::Error) -> SourceError {
        match self.home(file).failed(error) {
            SourceError::Corrupt { source, .. } if file.bundle == 0 => self.home(file).damaged(source),
            SourceError::Corrupt { source, .. } => self.home(file).damaged(format!("{} is in it: {source}", file.name)),
            error => error,
        }
    }
}

impl Files for Manifest {
    fn list(&self, folder: &Path) -> Result<Vec<PathBuf>, SourceError> {
        Ok(self.files.keys().filter(|file| file.parent() == Some(folder)).cloned().collect())
    }

    fn has(&self, file: &Path) -> Result<bool, SourceError> {
        Ok(self.files.contains_key(file))
    }

    fn open(&self, file: &Path) -> Result<Option<Blob>, SourceError> {
        let Some(file) = self.files.get(file) else { return Ok(None) };
        let open = || {
            let blob = self.spool.keep_file(self.stream(file)?.take(file.size.saturating_add(1)))?;
            Self::expected(file).check(Sequential::buffered(&blob)).map(|()| Some(blob))
        };
        open().map_err(|error| self.failed(file, error))
    }

    fn check(&self, _: Option<&datadir::Manifest>, checker: &Checker) -> bool {
        checker.each(&Vec::from_iter(self.files.values()), |file| {
            let stored = format!("{} {} {:?}", self.home(file).label(), file.name, file.checksum);
            if !lock(&checker.sound).contains(&stored) {
                let check = self.stream(file).and_then(|content| Self::expected(file).check(content));
                check.map_err(|error| self.failed(file, error))?;
                lock(&checker.sound).insert(stored);
            }
            Ok(())
        });
        true
    }
}
