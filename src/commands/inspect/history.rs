//! How each record changed the tuples of one page.

use super::rows::{NO_IMAGE, Part, Values};
use super::{Document, Hex, InspectOptions, Inspector, Names, Step, records};
use super::{Header, MAX_OFFSET, Tuples, are_alike, touches};
use crate::base::Malformed;
use crate::run::Options;
use crate::tuple::Tuple;
use crate::wal::{Cleanup, Content, Fate, Field, Fields, Locator, StorageChange, Tid};

pub(super) struct History {
    block: u32,
    hex: Vec<Hex>,
    /// That block of every file, since a file's name may be learned late. Checkpoints do not drop them.
    tuples: Tuples,
    values: Values,
    /// The tuples before the record, by offset; empty where there is none.
    before: Vec<Vec<u8>>,
}

impl History {
    pub fn new(block: u32, inspect: &InspectOptions, options: &Options) -> Self {
        let before = vec![Vec::new(); usize::from(MAX_OFFSET) + 1];
        Self { block, hex: inspect.hex.clone(), tuples: Tuples::new(options), values: Values::new(options), before }
    }

    /// The file whose page the record changes, if it has that block's number.
    fn file(&self, step: Step<'_>, content: &Content<'_>) -> Option<Locator> {
        match *content {
            Content::Storage(StorageChange::Truncate { file, blocks }) => (blocks <= self.block).then_some(file),
            _ => step.body.blocks().find(|block| (block.fork, block.number) == (0, self.block)).map(|block| block.file),
        }
    }

    fn write(
        &mut self,
        step: Step<'_>,
        content: &Content<'_>,
        file: Locator,
        names: &mut Names,
        out: &mut Document,
    ) -> Result<(), Malformed> {
        let (cleanup, named) = (Cleanup::parse(step.record, step.body)?, names.get(file, step.record));
        out.open_lines("tuples");
        for offset in 1..=MAX_OFFSET {
            let tid = Tid { block: self.block, offset };
            let before = Some(&self.before[usize::from(offset)][..]).filter(|before| !before.is_empty());
            let after = self.tuples.get(file, tid);
            let touch =
                if let Content::Heap(heap) = content { touches(heap).find(|touch| touch.tid == tid) } else { None };
            let fate = cleanup.and_then(|cleanup| cleanup.fates().find(|&(at, _)| at == offset)).map(|(_, fate)| fate);
            let change = match (touch, fate, before, after) {
                (Some(touch), ..) => touch.change,
                (_, Some(fate), ..) => fate.name(),
                _ if are_alike(before, after, tid) => continue,
                // The record does not name the tuple: only its image, or the end of the page, shows the difference.
                (.., None, _) => "found",
                (.., None) => "removed",
                _ => "changed",
            };
            out.open_line("tuple");
            out.put("offset", Field::number(offset));
            out.put("change", Field::Word(change));
            if let Some(Fate::Redirected { to }) = fate {
                out.put("to", Field::number(to));
            }
            if after.is_none() && (touch.is_some() || matches!(fate, Some(Fate::Frozen { .. }))) {
                out.put("unknown", Field::Text(NO_IMAGE.as_bytes()));
            }
            let before = before.filter(|_| touch.is_none_or(|touch| !touch.is_new));
            let data = |stored: &[u8]| Tuple(&stored[Tuple::OMITTED..]).split().map(|(_, data)| data.to_vec()).ok();
            let is_same_row = before.zip(after).is_some_and(|(before, after)| data(before) == data(after));
            for (name, stored) in [("before", before), ("after", after)] {
                let Some(stored) = stored else { continue };
                out.open_line(name);
                Header::parse(stored, tid)?.write(out);
                if let Some(named) = named.as_deref().filter(|_| name == "after" || !is_same_row) {
                    self.values.write((&stored[Tuple::OMITTED..], Part::Whole), (file, named), step.record, names, out);
                }
                out.close();
            }
            out.close();
        }
        out.close();
        Ok(())
    }
}

impl Inspector for History {
    fn step(&mut self, step: Step<'_>, names: &mut Names, out: &mut Document) -> Result<bool, Malformed> {
        if step.record.rmgr().is_index() {
            return Ok(false);
        }
        let content = step.record.content(step.body)?;
        let Some(file) = self.file(step, &content) else {
            if matches!(content, Content::Storage(_) | Content::Outcome(_)) {
                self.tuples.apply(step, &content)?;
            }
            return Ok(false);
        };
        if !(step.is_chosen && names.is_named(file, step.record)) {
            return self.tuples.apply(step, &content).map(|()| false);
        }
        for (offset, before) in (0..).zip(&mut self.before) {
            before.clear();
            before.extend_from_slice(self.tuples.get(file, Tid { block: self.block, offset }).unwrap_or_default());
        }
        records::write(step, &self.hex, names, out)?;
        self.tuples.apply(step, &content)?;
        self.write(step, &content, file, names, out).map(|()| true)
    }

    fn forget_pages(&mut self) {
        self.tuples.clear();
    }
}
