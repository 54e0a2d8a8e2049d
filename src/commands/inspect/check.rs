//! Compares redo with the server's own results. Under `wal_consistency_checking`, a record carries the page that it
//! should produce; redo is not shown those images.
//!
//! Invariant: a check that compared nothing has failed.

use super::{Document, Header, Inspector, MAX_OFFSET, Names, Step, Tuples, are_alike, records, touches};
use crate::base::Malformed;
use crate::run::{Error, Options};
use crate::tuple::Tuple;
use crate::wal::{Cleanup, Content, Field, Fields, Locator, Tid};

pub(super) struct Check {
    redo: Tuples,
    /// The images of the record at hand.
    server: Tuples,
    compared: u64,
    different: u64,
    /// Tuples that were written before the WAL at hand.
    unknown: u64,
}

impl Check {
    pub fn new(options: &Options) -> Self {
        Self { redo: Tuples::new(options), server: Tuples::new(options), compared: 0, different: 0, unknown: 0 }
    }

    /// `is_known` says that redo should have the tuple even if it has never seen the page.
    fn compare(
        &mut self,
        step: Step<'_>,
        (file, tid): (Locator, Tid),
        is_known: bool,
        names: &mut Names,
        out: &mut Document,
    ) -> Result<(), Malformed> {
        let (ours, theirs) = (self.redo.get(file, tid), self.server.get(file, tid));
        if ours.is_none() && !is_known {
            self.unknown += u64::from(theirs.is_some());
            return Ok(());
        }
        self.compared += 1;
        if are_alike(ours, theirs, tid) {
            return Ok(());
        }
        self.different += 1;
        if !out.is_open() {
            records::write(step, &[], names, out)?;
            out.open_lines("differences");
        }
        out.open_line("difference");
        out.put("tid", Field::Tid(tid));
        for (name, stored) in [("redo", ours), ("image", theirs)] {
            let Some(stored) = stored else { continue };
            out.open_line(name);
            Header::parse(stored, tid)?.write(out);
            out.put("data", Field::Bytes(&stored[Tuple::OMITTED + Tuple::HEADER..]));
            out.close();
        }
        out.close();
        Ok(())
    }
}

impl Inspector for Check {
    fn step(&mut self, step: Step<'_>, names: &mut Names, out: &mut Document) -> Result<bool, Malformed> {
        let Step { record, body, is_chosen } = step;
        if record.rmgr().is_index() {
            return Ok(false);
        }
        let withheld = body.without_check_images();
        let content = record.content(&withheld)?;
        self.redo.apply(Step { body: &withheld, ..step }, &content)?;
        let has_image = |number| {
            let is_withheld = |block: crate::wal::Block<'_>| block.image.is_some_and(|image| !image.header.apply);
            is_chosen && body.blocks().any(|block| (block.fork, block.number) == (0, number) && is_withheld(block))
        };
        let failures = self.different + self.unknown;
        self.server.clear();
        if let Content::Heap(heap) = content {
            self.server.take_images(step)?;
            for touch in touches(&heap).filter(|touch| has_image(touch.tid.block)) {
                self.compare(step, (heap.file, touch.tid), touch.is_new && !touch.logged.is_empty(), names, out)?;
            }
        } else if let Some(cleanup) = Cleanup::parse(record, body)?.filter(|cleanup| has_image(cleanup.block)) {
            // The whole page, so that a tuple that should have gone is noticed too.
            self.server.take_images(step)?;
            for offset in 1..=MAX_OFFSET {
                self.compare(step, (cleanup.file, Tid { block: cleanup.block, offset }), false, names, out)?;
            }
        }
        // One difference is not to be blamed on each later record as well.
        if self.different + self.unknown > failures {
            self.redo.take_images(step)?;
        }
        Ok(is_chosen)
    }

    fn tuples(&mut self) -> Option<&mut Tuples> {
        Some(&mut self.redo)
    }

    fn finish(&mut self, out: &mut Document) -> Result<(), Error> {
        let Self { compared, different, unknown, .. } = *self;
        out.begin();
        for (name, count) in [("tuples_compared", compared), ("different", different), ("unknown", unknown)] {
            out.put(name, Field::Number(count));
        }
        out.end();
        match (compared, different) {
            (0, _) => Err(Error::NothingChecked),
            (_, 0) => Ok(()),
            _ => Err(Error::CheckFailed { compared, different }),
        }
    }
}
