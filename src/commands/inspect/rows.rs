//! The values of the rows that a record writes to: from the page where redo knows it, and else from the record.

use super::names::Named;
use super::tuples::{Tuples, touches};
use super::{Document, Names, Step};
use crate::base::{Malformed, Map, Oid};
use crate::catalog::{Column, Relation, Var};
use crate::run::Options;
use crate::tuple::{Compressed, Stored, ToastChunk, Tuple};
use crate::types::Context;
use crate::wal::{Content, Field, Fields, Heap, Locator, Operation, Record};

pub(super) struct Rows {
    pub tuples: Tuples,
    values: Values,
}

impl Rows {
    pub fn new(options: &Options) -> Self {
        Self { tuples: Tuples::new(options), values: Values::new(options) }
    }

    pub fn step(&mut self, step: Step<'_>, names: &mut Names, out: &mut Document) -> Result<(), Malformed> {
        let Step { record, body, is_chosen } = step;
        if record.rmgr().is_index() || body.blocks().next().is_some_and(|block| !names.covers(block.file)) {
            return Ok(());
        }
        let content = record.content(body)?;
        self.tuples.apply(step, &content)?;
        let Content::Heap(heap) = content else { return Ok(()) };
        let Some(named) = names.get(heap.file, record) else { return Ok(()) };
        if named.relkind == b't' && matches!(heap.operation, Operation::Insert(_)) {
            self.tuples.get(heap.file, heap.tid).inspect(|stored| self.values.keep_chunk(stored));
        }
        if is_chosen {
            self.write(&heap, &named, record, names, out);
        }
        Ok(())
    }

    fn write(&mut self, heap: &Heap<'_>, named: &Named, record: Record<'_>, names: &Names, out: &mut Document) {
        let is_old_whole = match heap.operation {
            Operation::Delete(delete) => delete.has_whole_old(),
            Operation::Update(update) => update.has_whole_old(),
            _ => false,
        };
        out.open_lines("rows");
        for touch in touches(heap) {
            out.open_line("row");
            out.put("tid", Field::Tid(touch.tid));
            out.put("change", Field::Word(touch.change));
            let stored = self.tuples.get(heap.file, touch.tid).map(|stored| &stored[Tuple::OMITTED..]);
            let is_whole = !touch.logged.is_empty() && (touch.is_new || is_old_whole);
            let row = match stored {
                // A logged old row has its out-of-line values within it.
                _ if is_whole => Some((touch.logged, Part::Whole)),
                Some(stored) => Some((stored, Part::Whole)),
                None => (!touch.logged.is_empty()).then_some((touch.logged, Part::Key)),
            };
            match row {
                Some(row) => self.values.write(row, (heap.file, named), record, names, out),
                None => out.put("unknown", Field::Text(NO_IMAGE.as_bytes())),
            }
            out.close();
        }
        out.close();
    }
}

pub(super) const NO_IMAGE: &str = "the WAL read so far has no image of the page";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Part {
    Whole,
    /// The replica identity, with nulls for the other columns.
    Key,
}

/// Prints tuples, with the out-of-line values that were written just before them.
pub(super) struct Values {
    /// By value id.
    toasted: Map<Oid, Vec<u8>>,
    toasted_size: usize,
    toasted_limit: usize,
    scratch: Vec<u8>,
}

impl Values {
    pub fn new(options: &Options) -> Self {
        Self { toasted: Map::default(), toasted_size: 0, toasted_limit: options.memory / 4, scratch: Vec::new() }
    }

    fn keep_chunk(&mut self, stored: &[u8]) {
        let Ok(chunk) = ToastChunk::parse(Tuple(&stored[Tuple::OMITTED..])) else { return };
        self.toasted_size += stored.len();
        if self.toasted_size > self.toasted_limit {
            // Only the value that is still being written is sure to be wanted.
            self.toasted.retain(|&id, value| id == chunk.value && value.len() < self.toasted_limit / 2);
            self.toasted_size = self.toasted.values().map(Vec::len).sum();
        }
        if chunk.sequence == 0 {
            self.toasted.insert(chunk.value, Vec::new());
        }
        self.toasted.get_mut(&chunk.value).into_iter().for_each(|value| value.extend_from_slice(chunk.data));
    }

    /// Writes the tuple's values, or why they are unknown.
    pub fn write(
        &mut self,
        (tuple, part): (&[u8], Part),
        (file, named): (Locator, &Named),
        record: Record<'_>,
        names: &Names,
        out: &mut Document,
    ) {
        let written = named.relation.as_ref().map_err(|why| *why).and_then(|relation| {
            if named.relkind == b't' {
                return write_chunk(tuple, out).map_err(|what| what.0);
            }
            check(relation, tuple).map_err(|what| what.0)?;
            names.with_context(file, record, |context| self.write_row(relation, tuple, part, context, out))
        });
        if let Err(why) = written {
            out.put("unknown", Field::Text(why.as_bytes()));
        }
    }

    fn write_row(&mut self, relation: &Relation, tuple: &[u8], part: Part, context: &Context<'_>, out: &mut Document) {
        out.open_group(if part == Part::Key { "key" } else { "values" });
        // `check` has walked the tuple once, so this does not fail.
        let _ = walk(relation, tuple, |column, stored, is_missing| {
            if part == Part::Key && stored.is_none() {
                return;
            }
            self.scratch.clear();
            self.scratch.extend_from_slice(column.name());
            let _ = context.session.to_utf8(&mut self.scratch, 0);
            let bytes = out.key(&String::from_utf8_lossy(&self.scratch));
            let start = bytes.len();
            let stored = match &column.missing {
                Var::Datum(datum) if is_missing => Some(Stored::Plain(datum)),
                Var::Unknown(_) if is_missing => return bytes.extend_from_slice(br#"{"unknown":"a default"}"#),
                _ => stored,
            };
            if self.write_value(column, stored, context, bytes).is_none() {
                bytes.truncate(start);
                bytes.extend_from_slice(br#"{"unknown":"not a value of the column's type"}"#);
            }
        });
        out.close();
    }

    fn write_value(
        &mut self,
        column: &Column,
        stored: Option<Stored<'_>>,
        context: &Context<'_>,
        out: &mut Vec<u8>,
    ) -> Option<()> {
        let stored = match stored {
            Some(Stored::External(pointer)) => {
                match self.toasted.get(&pointer.value).filter(|value| value.len() == pointer.stored_size) {
                    Some(value) if pointer.compressed => Stored::Compressed(Compressed(value)),
                    Some(value) => Stored::Plain(value),
                    None => {
                        let (id, size) = (pointer.value, pointer.stored_size);
                        let pointer = format_args!(r#"{{"toast_value":{id},"stored_size":{size}}}"#);
                        return std::io::Write::write_fmt(out, pointer).ok();
                    }
                }
            }
            Some(stored) => stored,
            None => return std::io::Write::write_all(out, b"null").ok(),
        };
        column.data_type.json(&stored.inline().ok()?, context, out).ok()
    }
}

fn write_chunk(tuple: &[u8], out: &mut Document) -> Result<(), Malformed> {
    let chunk = ToastChunk::parse(Tuple(tuple))?;
    out.open_group("chunk");
    out.put("toast_value", Field::number(chunk.value.0));
    out.put("sequence", Field::number(chunk.sequence));
    out.put("length", Field::size(chunk.data.len()));
    out.close();
    Ok(())
}

fn check(relation: &Relation, tuple: &[u8]) -> Result<(), Malformed> {
    walk(relation, tuple, |_, _, _| {})
}

fn walk<'a>(
    relation: &'a Relation,
    tuple: &'a [u8],
    mut each: impl FnMut(&'a Column, Option<Stored<'a>>, bool),
) -> Result<(), Malformed> {
    crate::rows::walk(relation, tuple, |column, stored, is_missing| {
        each(column, stored, is_missing);
        Ok(())
    })
}
