//! The fixture of a saved catalog with its WAL, which needs no server, as files that a test may damage.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use walrow::{Lsn, Options};

use super::process::scratch;

const SEGMENT: usize = 1 << 20;
const PAGE: usize = 8192;
const CATALOG_HEADER: &[u8] = b"walrow catalog\n\x01\0\0\0";

pub fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/catalog-v1").join(name)
}

pub fn range() -> [Lsn; 2] {
    let range = fs::read_to_string(fixture("range")).unwrap();
    <[&str; 2]>::from(range.split_once(' ').unwrap()).map(|lsn| lsn.parse().unwrap())
}

/// A saved catalog's file, around its compressed part.
pub fn catalog_file(frame: &[u8]) -> Vec<u8> {
    let bytes = [CATALOG_HEADER, frame].concat();
    [&bytes[..], &crc32c::crc32c(&bytes).to_le_bytes()].concat()
}

/// Places are offsets in `wal`.
pub struct Frozen {
    pub options: Options,
    /// Both segments, undamaged.
    pub wal: Vec<u8>,
    /// The place of each byte of each record in the range.
    pub records: Vec<Vec<usize>>,
    pub range: Range<usize>,
    /// The catalog's contents, without the rows that this WAL does not need and that would take most of a run's time.
    pub catalog: Vec<u8>,
    files: Vec<File>,
}

impl Frozen {
    pub fn copy() -> Self {
        let (root, mut wal, mut files) = (scratch("frozen"), Vec::new(), Vec::new());
        let segments: BTreeSet<_> = fs::read_dir(fixture("wal")).unwrap().map(|file| file.unwrap().path()).collect();
        for segment in segments {
            wal.extend(zstd::decode_all(File::open(&segment).unwrap()).unwrap());
            files.push(File::create(root.join(segment.file_stem().unwrap())).unwrap());
        }
        let ([from, to], saved) = (range(), fs::read(fixture("catalog")).unwrap());
        let catalog = slim(&zstd::decode_all(&saved[CATALOG_HEADER.len()..saved.len() - 4]).unwrap());
        let mut options = Options::default();
        (options.from, options.to) = (Some(from.into()), Some(to.into()));
        (options.catalog, options.wal) = (Some(root.join("catalog")), vec![root]);
        let range = from.0 as usize % SEGMENT..from.0 as usize % SEGMENT + (to.0 - from.0) as usize;
        let copy = Self { options, records: records(&wal, range.clone()), wal, range, catalog, files };
        copy.mend(0..copy.wal.len());
        copy.write_catalog(&copy.catalog);
        copy
    }

    pub fn write_catalog(&self, contents: &[u8]) {
        fs::write(self.options.catalog.as_ref().unwrap(), catalog_file(&zstd::encode_all(contents, 1).unwrap()))
            .unwrap();
    }

    pub fn write(&self, place: usize, bytes: &[u8]) {
        let (first, rest) = bytes.split_at(bytes.len().min(SEGMENT - place % SEGMENT));
        self.files[place / SEGMENT].write_all_at(first, (place % SEGMENT) as u64).unwrap();
        if !rest.is_empty() {
            self.write(place + first.len(), rest);
        }
    }

    /// Changes a record, and gives it the checksum to match.
    pub fn forge(&self, record: &[usize], change: impl FnOnce(&mut [u8])) {
        let mut bytes: Vec<_> = record.iter().map(|&place| self.wal[place]).collect();
        change(&mut bytes);
        let checksum = crc32c::crc32c_append(crc32c::crc32c(&bytes[24..]), &bytes[..20]);
        bytes[20..24].copy_from_slice(&checksum.to_le_bytes());
        let changed = record.iter().zip(bytes).filter(|&(&place, byte)| self.wal[place] != byte);
        changed.for_each(|(&place, byte)| self.write(place, &[byte]));
    }

    /// Ends the log at `place`, with zeros after it or with short files.
    pub fn cut(&self, place: usize, zero_fill: bool) {
        for (index, file) in self.files.iter().enumerate() {
            file.set_len(place.saturating_sub(index * SEGMENT).min(SEGMENT) as u64).unwrap();
            if zero_fill {
                file.set_len(SEGMENT as u64).unwrap();
            }
        }
    }

    pub fn mend(&self, places: Range<usize>) {
        self.write(places.start, &self.wal[places]);
    }

    /// The places of the range's page headers.
    pub fn headers(&self) -> Vec<usize> {
        self.range.clone().filter(|&place| is_in_header(place)).collect()
    }
}

fn is_in_header(place: usize) -> bool {
    place % PAGE < 24 || place % SEGMENT < 40
}

fn records(wal: &[u8], range: Range<usize>) -> Vec<Vec<usize>> {
    let (mut places, mut records) = (range.filter(|&place| !is_in_header(place)).peekable(), Vec::new());
    while let Some(&start) = places.peek() {
        let len = u32::from_le_bytes(*wal[start..].first_chunk().unwrap()) as usize;
        records.push(places.by_ref().take(len).collect());
        while places.next_if(|place| place % 8 != 0).is_some() {}
    }
    records
}

/// Keeps the history, users' objects, the catalogs' own columns, and whatever any of those name.
fn slim(contents: &[u8]) -> Vec<u8> {
    /// `pg_database`, `pg_namespace` and `pg_range`.
    const ALWAYS: [u32; 3] = [1262, 2615, 3541];
    let word = |at: &mut usize| u32::from_le_bytes(*contents[std::mem::replace(at, *at + 4)..].first_chunk().unwrap());
    let cell = |at: &mut usize| {
        let len = Some(word(at) as usize).filter(|&len| len < contents.len()).unwrap_or(0);
        &contents[std::mem::replace(at, *at + len)..][..len]
    };
    // Past the cluster's identity, the running transactions and the files.
    let at = &mut 48;
    for item_size in [4, 12] {
        *at += item_size * word(at) as usize;
    }
    let catalogs: Vec<_> = (0..word(at)).map(|_| (word(at), (0..word(at)).map(|_| cell(at)).count())).collect();
    let (head, mut rows) = (&contents[..*at], Vec::new());
    for _ in 0..word(at) {
        let (start, catalog) = (*at, word(at));
        let columns = catalogs.iter().find(|(oid, _)| *oid == catalog).unwrap().1;
        // OIDs are cells of their own, or words of an expression.
        let cells = (0..columns).map(|_| cell(at)).flat_map(|cell| {
            let words = str::from_utf8(cell).unwrap_or_default().split(' ').filter_map(|word| word.parse().ok());
            cell.try_into().ok().map(u32::from_be_bytes).into_iter().chain(words)
        });
        let oids: Vec<u32> = cells.collect();
        word(at);
        rows.push((ALWAYS.contains(&catalog) || oids[0] >= 16_384, oids, &contents[start..*at]));
    }
    let mut named: BTreeSet<u32> = catalogs.iter().map(|(oid, _)| *oid).collect();
    named.extend(contents[*at..].windows(4).map(|cell| u32::from_be_bytes(cell.try_into().unwrap())));
    for _ in 0..6 {
        for (is_kept, oids, _) in &mut rows {
            *is_kept |= named.contains(&oids[0]);
            named.extend(oids.iter().filter(|_| *is_kept));
        }
    }
    let kept: Vec<_> = rows.iter().filter(|(is_kept, ..)| *is_kept).map(|(.., bytes)| *bytes).collect();
    [head, &(kept.len() as u32).to_le_bytes(), &kept.concat(), &contents[*at..]].concat()
}
