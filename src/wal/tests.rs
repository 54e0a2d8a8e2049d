//! Damaged pages, and damaged records and summaries whose checksums are right.

use std::sync::Arc;

use super::buffer::Buffer;
use super::chunk::{Chunk, find_sound_record};
use super::page::USUAL_PAGE_SIZE;
use super::samples::{EVERY_RECORD, FIXTURE, MAJOR, SHOP, parse, records_of};
use super::*;
use crate::base::fuzz::{fuzz, fuzzed};
use crate::base::{Cursor, Lsn, Major, Malformed, Oid, Pool, Set, Timeline};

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

fuzzed!(records: a_damaged_record_of_any_kind_is_read_or_refused_on_every_major);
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

fuzzed!(pages: damaged_pages_yield_no_record_that_was_not_written);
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
        // A guided fuzzer learns the checksum that a record needs from the comparison.
        let is_forged =
            |it: &[u8]| crc32c::crc32c_append(crc32c::crc32c(&it[24..]), &it[..20]).to_le_bytes() == it[20..24];
        assert!(records_of(&chunk).all(|record| written.contains(record) || cfg!(fuzzing) && is_forged(record)));
        !chunk.records.is_empty()
    });
}

fuzzed!(pages: a_damaged_segment_header_is_read_or_refused);
fn a_damaged_segment_header_is_read_or_refused() {
    let header = FIXTURE.header;
    fuzz(&[&FIXTURE.bytes[..SegmentHeader::SIZE]], 3000, |_, bytes| {
        let is_segment = SegmentHeader::parse(bytes, "a file").is_ok_and(|header| header.is_some());
        header.geometry.check_page(bytes, header.address).is_ok() && is_segment
    });
}

/// The fixture's WAL, with summaries.
struct Summarized {
    summaries: Summaries,
    /// A reader that goes round in circles uses these up.
    questions_left: u32,
}

impl Feed for Summarized {
    fn geometry(&self) -> Geometry {
        FIXTURE.header.geometry
    }

    fn timeline_at(&self, _: Lsn) -> Timeline {
        Timeline(1)
    }

    fn extent(&mut self, at: Lsn) -> Result<Option<Extent>, WalError> {
        let offset = at.0.checked_sub(FIXTURE.header.address.0);
        let rest = offset.and_then(|offset| FIXTURE.bytes.get(offset as usize..)).filter(|rest| !rest.is_empty());
        let fill = |rest: &'static [u8]| Box::new(move |buffer: &mut [u8]| std::io::Read::read(&mut &*rest, buffer));
        Ok(rest.map(|rest| Extent { len: rest.len().min(Extent::GOOD_SIZE), file: "a file".into(), fill: fill(rest) }))
    }

    fn summaries(&mut self, _: Lsn) -> Option<&mut Summaries> {
        self.questions_left = self.questions_left.checked_sub(1).expect("the reader does not end");
        Some(&mut self.summaries)
    }

    fn segment_from(&self, _: Lsn) -> Option<Lsn> {
        None
    }
}

fuzzed!(cache: a_damaged_summary_is_read_or_the_log_in_its_place);
fn a_damaged_summary_is_read_or_the_log_in_its_place() {
    let pool = Pool::new(1);
    let read = |summaries: Summaries| {
        let mut feed = Summarized { summaries, questions_left: 1000 };
        let filter = Arc::new(Skim(|record: Record<'_>| record.bears_on_rows(), |_: &Summary| true));
        let mut reader = Reader::processing(&mut feed, &pool, FIXTURE.header.address, Lsn::MAX, filter);
        let outcome = reader.for_each::<WalError>(|_, _, content| {
            if let Content::Tally(tally) = content {
                tally.counts().for_each(drop);
            }
            Ok(std::ops::ControlFlow::Continue(()))
        });
        drop(reader);
        outcome.map(|()| feed.summaries.known)
    };
    let known = read(Summaries { kept_files: Some(Arc::new(|_| false)), ..Summaries::default() }).unwrap();
    let mut samples = vec![Vec::new(); known.len()];
    known.values().zip(&mut samples).for_each(|(summary, bytes)| summary.write(bytes));
    assert!(samples.len() > 2, "records cross the edges of chunks and of a segment");
    fuzz(&samples, 1000, |index, bytes| {
        let Ok(damaged) = Summary::read(&mut Cursor::new(bytes)) else { return false };
        let mut known = known.clone();
        known.remove(&known.keys().copied().nth(index).unwrap());
        known.insert(damaged.span.start, Arc::new(damaged));
        read(Summaries { known, ..Summaries::default() }).is_ok()
    });
}

#[test]
fn a_few_bytes_cannot_stand_for_thousands_of_rows() {
    let is_copy = |bytes: &&Vec<u8>| bytes[16..18] == [0xD0, Rmgr::HEAP2.0];
    let mut bytes = FIXTURE.records.iter().find(is_copy).unwrap().clone();
    *bytes.last_mut().unwrap() = 0xFF;
    assert_eq!(read_all_of(&bytes, MAJOR), Err(Malformed("a record inserts more tuples than a page holds")));
}
