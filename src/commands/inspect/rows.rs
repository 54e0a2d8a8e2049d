//! The values of the rows that a record writes to: from the page where redo knows it, and else from the record.

use std::io::Write;

use super::{Document, Hex, InspectOptions, Inspector, Named, Names, Step, Tuples, records, touches};
use crate::base::{Malformed, Map, Oid};
use crate::catalog::{Column, Relation, Var};
use crate::rows::walk;
use crate::run::Options;
use crate::tuple::{Compressed, Stored, ToastChunk, ToastPointer, Tuple};
use crate::types::Context;
use crate::wal::{Content, Field, Fields, Heap, Locator, Operation, Record};

/// Lists records, each with its rows.
pub(super) struct Records {
    hex: Vec<Hex>,
    tuples: Tuples,
    values: Values,
}

impl Inspector for Records {
    fn step(&mut self, step: Step<'_>, names: &mut Names, out: &mut Document) -> Result<bool, Malformed> {
        if step.is_chosen {
            records::write(step, &self.hex, names, out)?;
        }
        if names.is_following() {
            self.rows(step, names, out)?;
        }
        Ok(step.is_chosen)
    }

    fn tuples(&mut self) -> Option<&mut Tuples> {
        Some(&mut self.tuples)
    }
}

impl Records {
    pub fn new(inspect: &InspectOptions, options: &Options) -> Self {
        Self { hex: inspect.hex.clone(), tuples: Tuples::new(options), values: Values::new(options) }
    }

    fn rows(&mut self, step: Step<'_>, names: &mut Names, out: &mut Document) -> Result<(), Malformed> {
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
            walk(relation, tuple, |_, _, _| Ok::<_, Malformed>(())).map_err(|what| what.0)?;
            names.with_context(file, record, |context| self.write_row(relation, tuple, part, context, out))
        });
        if let Err(why) = written {
            out.put("unknown", Field::Text(why.as_bytes()));
        }
    }

    fn write_row(&mut self, relation: &Relation, tuple: &[u8], part: Part, context: &Context<'_>, out: &mut Document) {
        out.open_group(if part == Part::Key { "key" } else { "values" });
        // The tuple has been walked once, so this does not fail.
        let _ = walk(relation, tuple, |column, stored, is_missing| {
            if part == Part::Whole || stored.is_some() {
                self.scratch.clear();
                self.scratch.extend_from_slice(column.name());
                let _ = context.session.to_utf8(&mut self.scratch, 0);
                let bytes = out.key(&String::from_utf8_lossy(&self.scratch));
                let start = bytes.len();
                let written = match &column.missing {
                    Var::Datum(datum) if is_missing => self.value(column, Stored::Plain(datum), context, bytes),
                    Var::Unknown(_) if is_missing => bytes.write_all(br#"{"unknown":"a default"}"#).ok(),
                    _ if let Some(stored) = stored => self.value(column, stored, context, bytes),
                    _ => bytes.write_all(b"null").ok(),
                };
                if written.is_none() {
                    bytes.truncate(start);
                    bytes.extend_from_slice(br#"{"unknown":"not a value of the column's type"}"#);
                }
            }
            Ok::<_, Malformed>(())
        });
        out.close();
    }

    fn value(&self, column: &Column, stored: Stored<'_>, context: &Context<'_>, out: &mut Vec<u8>) -> Option<()> {
        let stored = match stored {
            Stored::External(ToastPointer { value: id, stored_size: size, compressed, .. }) => {
                match self.toasted.get(&id).filter(|value| value.len() == size) {
                    Some(value) if compressed => Stored::Compressed(Compressed(value)),
                    Some(value) => Stored::Plain(value),
                    None => return write!(out, r#"{{"toast_value":{id},"stored_size":{size}}}"#).ok(),
                }
            }
            stored => stored,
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
