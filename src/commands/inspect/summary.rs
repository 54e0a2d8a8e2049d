//! How much WAL goes to what. Each grouping adds up to the same total, which is pg_waldump's.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::io::Write;
use std::rc::Rc;

use derive_more::{Add, AddAssign, Sum};

use super::records::compression_name;
use super::{Document, Grouping, Inspector, Named, Names, Step};
use crate::base::{Major, Malformed, Map};
use crate::run::Error;
use crate::wal::{Field, Fields, Image, Kind, Locator, Record, Rmgr};

#[derive(Debug, Clone, Copy, Default, Add, AddAssign, Sum)]
struct Totals {
    records: u64,
    /// Without images.
    record_bytes: u64,
    images: u64,
    image_bytes: u64,
}

impl Totals {
    fn bytes(self) -> u64 {
        self.record_bytes + self.image_bytes
    }
}

pub(super) struct Summary {
    groupings: Vec<Grouping>,
    major: Major,
    has_tables: bool,
    /// By [`Kind::index`].
    kinds: Vec<Totals>,
    /// A record counts for its first block's file, and an image for its own.
    files: Map<Option<Locator>, (Totals, Option<Rc<Named>>)>,
    /// By cause and compression. A record counts for its first image.
    images: BTreeMap<(&'static str, &'static str), Totals>,
    imageless: Totals,
}

fn cause(record: Record<'_>, image: Image<'_>) -> &'static str {
    match (record.rmgr(), record.info()) {
        _ if !image.header.apply => "consistency check",
        (Rmgr::XLOG, 0xA0) => "hint bits",
        (Rmgr::XLOG, _) => "whole page",
        _ => "with a change",
    }
}

impl Inspector for Summary {
    fn step(&mut self, step: Step<'_>, names: &mut Names, _: &mut Document) -> Result<bool, Malformed> {
        let Step { record, body, is_chosen } = step;
        if !is_chosen {
            return Ok(false);
        }
        let mut own = Totals { records: 1, record_bytes: record.size() as u64, ..Totals::default() };
        let mut first_image = None;
        if body.has_images {
            for (file, image) in body.blocks().filter_map(|block| Some((block.file, block.image?))) {
                let totals = Totals { images: 1, image_bytes: image.bytes.len() as u64, ..Totals::default() };
                let key = (cause(record, image), compression_name(image.header.compression));
                own.record_bytes -= totals.image_bytes;
                first_image.get_or_insert(key);
                *self.images.entry(key).or_default() += totals;
                self.add(record, Some(file), totals, names);
            }
        }
        *first_image.map_or(&mut self.imageless, |key| self.images.entry(key).or_default()) += own;
        self.add(record, self.has_tables.then(|| record.first_file(body.major)).flatten(), own, names);
        Ok(true)
    }

    fn finish(&mut self, out: &mut Document) -> Result<(), Error> {
        let total = self.kinds.iter().copied().sum();
        for (nth, grouping) in self.groupings.iter().enumerate() {
            let (by, lines) = match grouping {
                Grouping::Kind => ("kind", self.by_kind()),
                Grouping::Table => ("table", self.by_table()),
                Grouping::Images => ("images", self.by_images()),
            };
            if !out.is_json {
                let (gap, titles) = (if nth > 0 { "\n" } else { "" }, COLUMNS.map(|title| format!("{title:>14}")));
                let _ = writeln!(out.bytes, "{gap}{}       %  {by}", titles.concat());
            }
            lines.iter().for_each(|line| line.write(by, total, out));
            if !out.is_json {
                Line::new("total", total).write(by, total, out);
            }
        }
        if out.is_json {
            Line::new("total", total).write("total", total, out);
        }
        Ok(())
    }
}

impl Summary {
    pub fn new(groupings: &[Grouping], major: Major) -> Self {
        let (has_tables, kinds) = (groupings.contains(&Grouping::Table), vec![Totals::default(); Kind::COUNT]);
        let (files, images, imageless) = Default::default();
        Self { groupings: groupings.to_vec(), major, has_tables, kinds, files, images, imageless }
    }

    #[inline]
    fn add(&mut self, record: Record<'_>, file: Option<Locator>, totals: Totals, names: &mut Names) {
        self.kinds[Kind::of(record).index()] += totals;
        if self.has_tables {
            let (sum, named) = match self.files.get_mut(&file) {
                Some(known) => known,
                None => self.files.entry(file).or_default(),
            };
            *sum += totals;
            if named.is_none() {
                *named = file.and_then(|file| names.get(file, record));
            }
        }
    }

    fn by_kind(&self) -> Vec<Line> {
        let name = |kind: Kind| format!("{}/{}", kind.rmgr().name(), kind.name(self.major));
        let seen = Kind::all().zip(&self.kinds).filter(|(_, totals)| totals.records > 0);
        largest_first(seen.map(|(kind, totals)| Line::new(name(kind), *totals)))
    }

    fn by_images(&self) -> Vec<Line> {
        let name = |(cause, compression)| {
            if compression == "none" { String::from(cause) } else { format!("{cause}, {compression}") }
        };
        let lines = self.images.iter().map(|(key, totals)| Line::new(name(*key), *totals));
        largest_first(lines.chain([Line::new("no image", self.imageless)]))
    }

    fn by_table(&self) -> Vec<Line> {
        let mut tables = BTreeMap::<Vec<u8>, BTreeMap<Vec<u8>, Totals>>::new();
        for (file, (totals, named)) in &self.files {
            let name = match (named, file) {
                (Some(named), _) => named.name.clone(),
                (None, Some(file)) => file.to_string().into(),
                (None, None) => "no table".into(),
            };
            let table = named.as_ref().and_then(|named| named.table.clone()).unwrap_or_else(|| name.clone());
            *tables.entry(table).or_default().entry(name).or_default() += *totals;
        }
        largest_first(tables.into_iter().map(|(name, parts)| Line {
            totals: parts.values().copied().sum(),
            parts: match parts.keys().eq([&name]) {
                true => Vec::new(),
                false => largest_first(parts.into_iter().map(|(name, totals)| Line::new(name, totals))),
            },
            name,
        }))
    }
}

const COLUMNS: [&str; 5] = ["records", "record_bytes", "images", "image_bytes", "total_bytes"];

struct Line {
    name: Vec<u8>,
    totals: Totals,
    /// A table's own share, and those of its indexes and its TOAST table.
    parts: Vec<Line>,
}

fn largest_first(lines: impl Iterator<Item = Line>) -> Vec<Line> {
    let mut lines: Vec<_> = lines.collect();
    lines.sort_by_key(|line| Reverse(line.totals.bytes()));
    lines
}

impl Line {
    fn new(name: impl Into<Vec<u8>>, totals: Totals) -> Self {
        Self { name: name.into(), totals, parts: Vec::new() }
    }

    fn numbers(&self) -> [u64; 5] {
        let Totals { records, record_bytes, images, image_bytes } = self.totals;
        [records, record_bytes, images, image_bytes, self.totals.bytes()]
    }

    fn write(&self, by: &str, total: Totals, out: &mut Document) {
        if !out.is_json {
            self.write_text("", total, &mut out.bytes);
            return self.parts.iter().for_each(|part| part.write_text("  ", total, &mut out.bytes));
        }
        out.begin();
        out.put("by", Field::Word(by));
        self.write_json(out);
        out.end();
    }

    fn write_text(&self, indent: &str, total: Totals, out: &mut Vec<u8>) {
        let numbers = self.numbers().map(|number| format!("{number:>14}")).concat();
        let share = 100.0 * self.totals.bytes() as f64 / total.bytes().max(1) as f64;
        let name = String::from_utf8_lossy(&self.name).replace(char::is_control, "?");
        let _ = writeln!(out, "{numbers}{share:>8.1}  {indent}{name}");
    }

    fn write_json(&self, out: &mut Document) {
        out.put("name", Field::Text(&self.name));
        COLUMNS.iter().zip(self.numbers()).for_each(|(name, number)| out.put(name, Field::Number(number)));
        if !self.parts.is_empty() {
            out.open_list("parts");
            for part in &self.parts {
                out.open_group("");
                part.write_json(out);
                out.close();
            }
            out.close();
        }
    }
}
