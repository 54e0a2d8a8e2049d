//! A line of a summary, as text and as JSON.

use std::cmp::Reverse;
use std::io::Write;

use derive_more::{Add, AddAssign, Sum};

use super::Document;
use crate::wal::{Field, Fields};

/// The width of the longest bar.
pub(super) const BAR: usize = 24;

#[derive(Debug, Clone, Copy, Default, Add, AddAssign, Sum)]
pub(super) struct Totals {
    pub records: u64,
    /// Without images.
    pub record_bytes: u64,
    pub images: u64,
    pub image_bytes: u64,
}

impl Totals {
    pub fn bytes(self) -> u64 {
        self.record_bytes + self.image_bytes
    }
}

pub(super) const COLUMNS: [&str; 5] = ["records", "record_bytes", "images", "image_bytes", "total_bytes"];

pub(super) struct Line {
    pub name: Vec<u8>,
    pub totals: Totals,
    /// A table's own share, and those of its indexes and its TOAST table; or an interval's tables.
    pub parts: Vec<Line>,
}

pub(super) fn largest_first(lines: impl Iterator<Item = Line>) -> Vec<Line> {
    let mut lines: Vec<_> = lines.collect();
    lines.sort_by_key(|line| Reverse(line.totals.bytes()));
    lines
}

/// The first `count`, and one for all the others.
pub(super) fn top(mut lines: Vec<Line>, count: usize) -> Vec<Line> {
    let others = lines.split_off(count.min(lines.len()));
    let totals = others.iter().map(|line| line.totals).sum();
    lines.extend((!others.is_empty()).then(|| Line::new(format!("{} more", others.len()), totals)));
    lines
}

/// What the lines of one chart are measured against.
#[derive(Clone, Copy)]
pub(super) struct Scale {
    pub total: Totals,
    /// The bytes that fill a bar, if there are bars.
    pub longest: Option<u64>,
}

impl Line {
    pub fn new(name: impl Into<Vec<u8>>, totals: Totals) -> Self {
        Self { name: name.into(), totals, parts: Vec::new() }
    }

    fn numbers(&self) -> [u64; 5] {
        let Totals { records, record_bytes, images, image_bytes } = self.totals;
        [records, record_bytes, images, image_bytes, self.totals.bytes()]
    }

    pub fn write(&self, by: &str, scale: Scale, out: &mut Document) {
        if !out.is_json {
            self.write_text("", scale, &mut out.bytes);
            return self.parts.iter().for_each(|part| part.write_text("  ", scale, &mut out.bytes));
        }
        out.begin();
        out.put("by", Field::Word(by));
        self.write_json(out);
        out.end();
    }

    fn write_text(&self, indent: &str, Scale { total, longest }: Scale, out: &mut Vec<u8>) {
        let numbers = self.numbers().map(|number| format!("{number:>14}")).concat();
        let share = 100.0 * self.totals.bytes() as f64 / total.bytes().max(1) as f64;
        let name = String::from_utf8_lossy(&self.name).replace(char::is_control, "?");
        let bar = longest.map(|longest| {
            let length = (self.totals.bytes().saturating_mul(BAR as u64)).div_ceil(longest.max(1)) as usize;
            format!("{:BAR$}  ", (if indent.is_empty() { "█" } else { "░" }).repeat(length.min(BAR)))
        });
        let _ = writeln!(out, "{numbers}{share:>8.1}  {}{indent}{name}", bar.unwrap_or_default());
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
