//! How much WAL goes to what. Each grouping adds up to the same total, which is pg_waldump's.

use std::collections::BTreeMap;
use std::io::Write;
use std::rc::Rc;

use super::intervals::{ByFile, Intervals, has_time, time_of};
use super::records::compression_name;
use super::totals::{BAR, COLUMNS, Line, Scale, Totals, largest_first, top};
use super::{Document, Grouping, InspectOptions, Inspector, Named, Names, Step};
use crate::base::{Major, Malformed, Map};
use crate::run::Error;
use crate::wal::{Body, Image, Kind, Locator, Record, Rmgr};

const TABLES_AN_INTERVAL: usize = 3;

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
    intervals: Option<Intervals>,
    top: Option<usize>,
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
        if is_chosen {
            self.count(record, body, names);
        }
        if self.intervals.is_some()
            && has_time(record)
            && let Some((time, mut intervals)) =
                time_of(&record.content(body)?).and_then(|it| Some((it, self.intervals.take()?)))
        {
            intervals.reach(time, |files| self.top_tables(files));
            self.intervals = Some(intervals);
        }
        Ok(is_chosen)
    }

    fn finish(&mut self, out: &mut Document) -> Result<(), Error> {
        let (total, count) = (self.kinds.iter().copied().sum(), self.top.unwrap_or(usize::MAX));
        let times = self.intervals.take().map(|mut it| ("time", it.finish(|files| self.top_tables(files))));
        let has_bars = times.is_some() || self.top.is_some();
        let groupings = self.groupings.iter().map(|grouping| match grouping {
            Grouping::Kind => ("kind", top(self.by_kind(), count)),
            Grouping::Table => ("table", top(self.by_table(self.files.iter().map(|(file, it)| (file, &it.0))), count)),
            Grouping::Images => ("images", top(self.by_images(), count)),
        });
        for (nth, (by, lines)) in times.into_iter().chain(groupings).enumerate() {
            let scale =
                Scale { total, longest: lines.iter().map(|line| line.totals.bytes()).max().filter(|_| has_bars) };
            let room = if scale.longest.is_some() { BAR + 2 } else { 0 };
            if !out.is_json {
                let (gap, titles) = (if nth > 0 { "\n" } else { "" }, COLUMNS.map(|title| format!("{title:>14}")));
                let _ = writeln!(out.bytes, "{gap}{}       %  {:room$}{by}", titles.concat(), "");
            }
            lines.iter().for_each(|line| line.write(by, scale, out));
            if !out.is_json {
                Line::new(format!("{:room$}total", ""), total).write(by, Scale { longest: None, ..scale }, out);
            }
        }
        if out.is_json {
            Line::new("total", total).write("total", Scale { total, longest: None }, out);
        }
        Ok(())
    }
}

impl Summary {
    pub fn new(groupings: &[Grouping], inspect: &InspectOptions, major: Major) -> Self {
        let (intervals, top) = (inspect.every.map(Intervals::new), inspect.top);
        let has_tables = groupings.contains(&Grouping::Table) || intervals.is_some();
        let kinds = vec![Totals::default(); Kind::COUNT];
        let (files, images, imageless) = Default::default();
        Self { groupings: groupings.to_vec(), major, has_tables, kinds, files, images, imageless, intervals, top }
    }

    #[inline]
    fn count(&mut self, record: Record<'_>, body: &Body<'_>, names: &mut Names) {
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
    }

    #[inline]
    fn add(&mut self, record: Record<'_>, file: Option<Locator>, totals: Totals, names: &mut Names) {
        self.kinds[Kind::of(record).index()] += totals;
        self.intervals.iter_mut().for_each(|intervals| intervals.add(file, totals));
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

    /// What an interval has under it.
    fn top_tables(&self, files: &ByFile) -> Vec<Line> {
        let tables = self.by_table(files.iter()).into_iter().map(|line| Line::new(line.name, line.totals));
        top(tables.collect(), self.top.unwrap_or(TABLES_AN_INTERVAL))
    }

    fn by_table<'a>(&self, files: impl Iterator<Item = (&'a Option<Locator>, &'a Totals)>) -> Vec<Line> {
        let mut tables = BTreeMap::<Vec<u8>, BTreeMap<Vec<u8>, Totals>>::new();
        for (file, totals) in files {
            let named = self.files.get(file).and_then(|(_, named)| named.as_ref());
            let name = match (named, file) {
                (Some(named), _) => named.name.clone(),
                (None, Some(file)) => file.to_string().into(),
                (None, None) => "no table".into(),
            };
            let table = named.and_then(|named| named.table.clone()).unwrap_or_else(|| name.clone());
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
