//! Damaged records and pages.

use super::{Page, Pages};
use crate::base::fuzz::{fuzz, fuzzed};
use crate::base::{Lsn, Malformed};
use crate::wal::Content;
use crate::wal::samples::{FIXTURE, MAJOR, SHOP, parse};

fn apply(pages: &mut Pages, bytes: &[u8]) -> Result<(), Malformed> {
    let (record, body, content) = parse(bytes, Lsn(1), MAJOR)?;
    match content {
        Content::Heap(heap) => pages.apply(record.lsn, record.xid(), &body, &heap),
        _ => pages.take_images(record.lsn, &body),
    }
}

fuzzed!(records: a_damaged_record_is_applied_to_the_pages_of_its_time_or_refused);
fn a_damaged_record_is_applied_to_the_pages_of_its_time_or_refused() {
    let (mut samples, mut states) = (Vec::new(), Vec::new());
    for log in [&*FIXTURE, &*SHOP] {
        let mut pages = Pages::default();
        for bytes in &log.records {
            if let Ok((_, _, Content::Heap(heap))) = parse(bytes, Lsn(1), MAJOR) {
                let mut before = pages.clone();
                before.retain(|file, _| file == heap.file);
                samples.push(bytes);
                states.push(before);
            }
            apply(&mut pages, bytes).unwrap();
        }
    }
    fuzz(&samples, 20_000, |index, bytes| {
        let mut pages = states[index].clone();
        let is_applied = apply(&mut pages, bytes).is_ok();
        assert!(pages.iter().flat_map(|(.., page)| page.tuples()).all(|stored| stored.len() >= super::header::SIZE));
        is_applied
    });
}

/// The heap pages of which the fixture has images.
fn heap_pages() -> Vec<Vec<u8>> {
    let bodies = FIXTURE.records.iter().map(|bytes| parse(bytes, Lsn(1), MAJOR).unwrap().1);
    let images = bodies.flat_map(|body| body.blocks()).filter(|block| block.fork == 0).filter_map(|block| block.image);
    let pages = images.map(|image| {
        let mut page = Vec::new();
        image.restore(&mut page).unwrap();
        page
    });
    pages.filter(|page| page[16..18] == [0x00, 0x20]).collect()
}

fuzzed!(pages: a_damaged_page_from_a_file_is_read_or_marked);
fn a_damaged_page_from_a_file_is_read_or_marked() {
    let pages = heap_pages();
    // Most of what is parsed is in the header and the line pointers. A longer input goes on into the tuples.
    let heads: Vec<_> = pages.iter().map(|page| &page[..200]).chain(pages.iter().take(3).map(Vec::as_slice)).collect();
    fuzz(&heads, 3000, |index, head| {
        let (mut bytes, mut page, mut spilled) = (pages[index % pages.len()].clone(), Page::default(), Vec::new());
        bytes.iter_mut().zip(head).for_each(|(old, new)| *old = *new);
        page.load(0, &bytes, false);
        page.write(&mut spilled);
        assert!(Page::read(&spilled).unwrap().tuples().eq(page.tuples()));
        page.loaded != Lsn::MAX
    });
}

#[test]
fn a_page_whose_tuples_overlap_has_none() {
    let (mut bytes, mut page) = (heap_pages().remove(0), Page::default());
    bytes[12..14].copy_from_slice(&8000_u16.to_le_bytes());
    bytes[24..8000].as_chunks_mut().0.fill((8000 << 17 | 1_u32 << 15).to_le_bytes());
    page.load(0, &bytes, false);
    assert_eq!((page.loaded, page.tuples().count()), (Lsn::MAX, 0));
}
