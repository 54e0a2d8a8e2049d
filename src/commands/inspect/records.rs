//! What a record's own bytes say: its header, its fields and its blocks.

use super::{Document, Hex, Names, Step};
use crate::base::{Compression, Major, Malformed};
use crate::wal::{self, Block, Field, Fields, Kind, Record};

fn header(record: Record<'_>, major: Major, out: &mut Document) {
    out.begin();
    out.headline("lsn", Field::Lsn(record.lsn));
    out.headline("rmgr", Field::Word(&record.rmgr().name()));
    out.headline("kind", Field::Word(&Kind::of(record).name(major)));
    out.put("xid", Field::number(record.xid().0));
    out.put("length", Field::size(record.size()));
    out.put("prev", Field::Lsn(record.previous()));
}

/// Ends a record that makes no sense, beginning it first if need be.
pub(super) fn malformed(record: Record<'_>, major: Major, what: Malformed, out: &mut Document) {
    if !out.is_open() {
        header(record, major, out);
    }
    out.close_all();
    out.put("malformed", Field::Text(what.0.as_bytes()));
    out.end();
}

/// Begins a record, with all that its own bytes say.
pub(super) fn write(step: Step<'_>, hex: &[Hex], names: &mut Names, out: &mut Document) -> Result<(), Malformed> {
    let Step { record, body, .. } = step;
    header(record, body.major, out);
    if body.top_xid.is_normal() {
        out.put("top_xid", Field::number(body.top_xid.0));
    }
    if body.origin.0 != 0 {
        out.put("origin", Field::number(body.origin.0));
    }
    if let Some(named) = body.blocks().next().and_then(|block| names.get(block.file, record)) {
        out.put("table", Field::Text(named.table.as_ref().unwrap_or(&named.name)));
    }
    let mut described = Ok(());
    if !body.main.is_empty() {
        out.open_line("fields");
        described = wal::describe(record, body, out);
        out.close_all();
    }
    if hex.contains(&Hex::Main) {
        out.open_line("main");
        out.put("data", Field::Bytes(body.main));
        out.close();
    }
    out.open_lines("blocks");
    for block in body.blocks() {
        out.open_line("block");
        out.put("id", Field::number(block.id));
        if let Some(named) = names.get(block.file, record) {
            out.put("relation", Field::Text(&named.name));
        }
        write_block(block, hex, out)?;
        out.close();
    }
    out.close();
    described
}

pub(super) fn compression_name(compression: Option<Compression>) -> &'static str {
    match compression {
        None => "none",
        Some(Compression::Pglz) => "pglz",
        Some(Compression::Lz4) => "lz4",
        Some(Compression::Zstd) => "zstd",
    }
}

fn write_block(block: Block<'_>, hex: &[Hex], out: &mut Document) -> Result<(), Malformed> {
    out.put("file", Field::File(block.file));
    out.put("fork", wal::fork(block.fork.into()));
    out.put("number", Field::number(block.number));
    if block.will_init {
        out.put("will_init", Field::Bool(true));
    }
    out.put("data_length", Field::size(block.data.len()));
    if hex.contains(&Hex::Blocks) && !block.data.is_empty() {
        out.put("data", Field::Bytes(block.data));
    }
    let Some(image) = block.image else { return Ok(()) };
    out.open_line("image");
    out.put("length", Field::size(image.bytes.len()));
    out.put("hole_offset", Field::number(image.header.hole_offset));
    out.put("hole_length", Field::number(image.hole_len()));
    out.put("compression", Field::Word(compression_name(image.header.compression)));
    out.put("apply", Field::Bool(image.header.apply));
    if hex.contains(&Hex::Images) {
        let mut page = Vec::new();
        image.restore(&mut page)?;
        out.put("page", Field::Bytes(&page));
    }
    out.close();
    Ok(())
}
