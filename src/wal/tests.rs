//! Damaged pages, and damaged records whose checksums are right.

use super::buffer::Buffer;
use super::chunk::{Chunk, find_sound_record};
use super::page::USUAL_PAGE_SIZE;
use super::samples::{EVERY_RECORD, FIXTURE, MAJOR, SHOP, parse, records_of};
use super::*;
use crate::base::fuzz::fuzz;
use crate::base::{Lsn, Major, Malformed, Oid, Set};

struct Unheard;

impl Fields for Unheard {
    fn put(&mut self, _: &str, _: Field<'_>) {}
    fn open_list(&mut self, _: &str) {}
    fn open_group(&mut self, _: &str) {}
    fn close(&mut self) {}
}

fn read_all_of(bytes: &[u8], major: Major) -> Result<(), Malformed> {
    let (record, body, content) = parse(bytes, Lsn(0), major)?;
    if let Some(plain) = record.plain_row() {
        let Content::Heap(heap) = content else { panic!("only the short way finds a row") };
        let tuple = match heap.operation {
            Operation::Insert(insert) => insert.tuple,
            Operation::Update(update) => update.new,
            _ => panic!("only the short way finds a new tuple"),
        };
        assert_eq!((plain.file, plain.tuple), (heap.file, tuple));
    }
    match content {
        Content::Outcome(outcome) => outcome.invalidations.iter(Oid(5), major).for_each(drop),
        Content::MultiXact(multi) => _ = multi.updater(),
        _ => _ = (record.first_file(major), record.exclusive_lock(&body), Kind::of(record).name(major)),
    }
    describe(record, &body, &mut Unheard)?;
    body.blocks().filter_map(|block| block.image).try_for_each(|image| image.restore(&mut Vec::new()))
}

#[test]
fn a_damaged_record_of_any_kind_is_read_or_refused_on_every_major() {
    let mut seen = Set::default();
    let is_new = |bytes: &&Vec<u8>| {
        let (record, body, _) = parse(bytes, Lsn(0), MAJOR).unwrap();
        seen.insert((Kind::of(record).index(), body.has_images, bytes.len().ilog2()))
    };
    let samples: Vec<_> = FIXTURE.records.iter().chain(&SHOP.records).filter(is_new).collect();
    let mut rng = fastrand::Rng::with_seed(1);
    fuzz(&samples, 30_000, |_, bytes| {
        // The kinds that the samples lack get the data of those that they have.
        let mut other = bytes.to_vec();
        other.iter_mut().skip(16).zip([rng.u8(..), rng.u8(..=Rmgr::LOGICALMSG.0)]).for_each(|(old, new)| *old = new);
        for bytes in [bytes, &other] {
            _ = read_all_of(bytes, Major(rng.u8(4..=19)));
        }
        read_all_of(bytes, MAJOR).is_ok()
    });
}

#[test]
fn damaged_pages_yield_no_record_that_was_not_written() {
    let (log, size) = (&*FIXTURE, FIXTURE.header.geometry.segment_size as usize);
    let written: Set<&[u8]> = log.records.iter().map(Vec::as_slice).collect();
    // The pages around a segment's edge.
    let offsets = [size - USUAL_PAGE_SIZE, size, size + USUAL_PAGE_SIZE];
    let samples = offsets.map(|offset| &log.bytes[offset..][..2 * USUAL_PAGE_SIZE]);
    fuzz(&samples, 2000, |index, bytes| {
        let (start, geometry) = (Lsn(log.header.address.0 + offsets[index] as u64), log.header.geometry);
        _ = (SegmentHeader::parse(bytes, "a file"), find_sound_record(bytes, start, geometry, start, Lsn(0)));
        let mut chunk = Chunk { bytes: Buffer::of(bytes), ..Chunk::default() };
        chunk.scan(start, bytes.len(), geometry, EVERY_RECORD);
        assert!(records_of(&chunk).all(|record| written.contains(record)));
        !chunk.records.is_empty()
    });
}

#[test]
fn a_damaged_segment_header_is_read_or_refused() {
    let header = FIXTURE.header;
    fuzz(&[&FIXTURE.bytes[..SegmentHeader::SIZE]], 3000, |_, bytes| {
        let is_segment = SegmentHeader::parse(bytes, "a file").is_ok_and(|header| header.is_some());
        header.geometry.check_page(bytes, header.address).is_ok() && is_segment
    });
}

#[test]
fn a_few_bytes_cannot_stand_for_thousands_of_rows() {
    let is_copy = |bytes: &&Vec<u8>| bytes[16..18] == [0xD0, Rmgr::HEAP2.0];
    let mut bytes = FIXTURE.records.iter().find(is_copy).unwrap().clone();
    *bytes.last_mut().unwrap() = 0xFF;
    assert_eq!(read_all_of(&bytes, MAJOR), Err(Malformed("a record inserts more tuples than a page holds")));
}
