//! Real WAL for the unit tests of this part and of those that read its records.

use std::path::Path;
use std::sync::LazyLock;

use super::buffer::Buffer;
use super::chunk::Chunk;
use super::{Body, Content, Record, RecordFilter, SegmentHeader};
use crate::base::{Lsn, Major, Malformed};

/// Whose WAL it is.
pub(crate) const MAJOR: Major = Major(18);

/// Consecutive segments.
pub(crate) struct Log {
    pub header: SegmentHeader,
    pub bytes: Vec<u8>,
    /// Each but the filler, as if it lay within a page.
    pub records: Vec<Vec<u8>>,
}

/// Written at `wal_level=logical`.
pub(crate) static FIXTURE: LazyLock<Log> = LazyLock::new(|| Log::read("tests/fixtures/catalog-v1/wal", 0));
/// Written at `wal_level=replica`. The sample's first segment has only the backup's checkpoint.
pub(crate) static SHOP: LazyLock<Log> = LazyLock::new(|| Log::read("sample/wal", 1));

pub(super) const EVERY_RECORD: &RecordFilter = &|_| true;

impl Log {
    fn read(folder: &str, first: usize) -> Self {
        let files = Path::new(env!("CARGO_MANIFEST_DIR")).join(folder).read_dir().unwrap();
        let mut paths: Vec<_> = files.map(|file| file.unwrap().path()).collect();
        paths.sort();
        let packed: Vec<_> = paths[first..].iter().map(|path| std::fs::read(path).unwrap()).collect();
        let bytes = zstd::decode_all(&packed.concat()[..]).unwrap();
        let header = SegmentHeader::parse(&bytes, folder).unwrap().unwrap();
        let mut chunk = Chunk { bytes: Buffer::of(&bytes), ..Chunk::default() };
        chunk.scan(header.address, bytes.len(), header.geometry, EVERY_RECORD);
        let records = records_of(&chunk).filter(|record| record.len() < 100_000).map(<[u8]>::to_vec).collect();
        Self { header, bytes, records }
    }
}

pub(super) fn records_of(chunk: &Chunk) -> impl Iterator<Item = &[u8]> {
    let records = chunk.records.iter().map(|&located| chunk.record(located));
    records.map(|record| &chunk.bytes[(record.lsn.0 - chunk.start.0) as usize..][..record.size()])
}

/// Parses bytes as a record whose checksum is right, whatever it says.
pub(crate) fn parse(bytes: &[u8], lsn: Lsn, major: Major) -> Result<(Record<'_>, Body<'_>, Content<'_>), Malformed> {
    let record = Record::new(lsn, Lsn(lsn.0 + 8), bytes);
    let body = record.body(major)?;
    Ok((record, body, record.content(&body)?))
}
