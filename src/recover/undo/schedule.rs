//! Gathers the reversals, which come newest first, into runs that one statement each can apply.
//!
//! Only two things make the order matter while triggers are off, and both are within one table: a row has to be there
//! before it is changed again, and a unique value has to be free before another row takes it. So each reversal gets the
//! lowest *level* that keeps it after those that it may depend on. A level's deletes come first, then its updates, then
//! its inserts.
//!
//! Invariant: no reversal in a run finds a row that another in the same run writes.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, Hasher};
use std::io::{self, Write};
use std::ops::Range;

use foldhash::fast::FixedState;

use super::record::{Change, SAME, UNKNOWN};
use super::script::Script;
use super::target::{Target, Targets};
use crate::base::Map;
use crate::rows::Action;

/// As many statements as someone might read.
const SMALL: u64 = 100;
/// Of those, as many as may each scan a table that has no key.
const SMALL_WITHOUT_KEY: u64 = 20;

/// What reverses a change, in the order within a level.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Verb {
    #[default]
    Delete,
    Update,
    Insert,
}

/// What the reversals of a run have in common.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub(super) struct Shape {
    pub target: usize,
    pub verb: Verb,
    /// The columns by which the row is found, as the change left them.
    pub matched: Vec<usize>,
    /// The columns that get their old values.
    pub restored: Vec<usize>,
}

impl Shape {
    /// Whether one of these updates may need a unique value that another frees.
    pub fn is_ordered(&self, target: &Target) -> bool {
        self.verb == Verb::Update && self.restored.iter().any(|&column| target.columns[column].is_constrained)
    }
}

#[derive(Default)]
pub(super) struct Run {
    /// For COPY: the matched and then the restored columns, each with a tab before it.
    pub lines: Vec<u8>,
    pub count: u64,
}

/// How far a table's unique values are in flux.
#[derive(Clone, Copy, Default)]
struct Flux {
    /// The last level that may free one.
    level: u32,
    /// The level and the shape of the last update that may have moved one.
    update: Option<(u32, usize)>,
}

pub(super) struct Schedule<'a> {
    targets: &'a Targets,
    /// If so, each reversal is a statement, and they keep their order.
    pub is_small: bool,
    shapes: Vec<Shape>,
    shape_ids: Map<Shape, usize>,
    runs: BTreeMap<(u32, Verb, usize), Run>,
    /// The last level that writes a row, by the row's hash. A collision only adds a level.
    written: Map<u64, u32>,
    flux: Map<usize, Flux>,
    size: usize,
    budget: usize,
    /// Of the change at hand.
    shape: Shape,
    fields: Vec<Range<usize>>,
}

impl<'a> Schedule<'a> {
    pub fn new(targets: &'a Targets, memory: usize) -> Self {
        let all: u64 = targets.tables.iter().flat_map(|table| table.counts).sum();
        let without_key = targets.tables.iter().filter(|table| table.key.is_empty());
        let scans: u64 = without_key.map(|table| table.counts[0] + table.counts[1]).sum();
        let (shapes, shape_ids, runs, written, flux, shape, fields) = Default::default();
        // Buffers double as they grow.
        let (is_small, budget) = (all <= SMALL && scans <= SMALL_WITHOUT_KEY, (memory / 3).max(256 << 10));
        Self { targets, is_small, shapes, shape_ids, runs, written, flux, size: 0, budget, shape, fields }
    }

    pub fn push(&mut self, change: &Change<'_>, script: &mut Script<'_, impl Write>) -> io::Result<()> {
        let Some(Some(mapping)) = self.targets.mappings.get(change.version) else { return Ok(()) };
        let (target, shape, fields) = (&self.targets.tables[mapping.target], &mut self.shape, &mut self.fields);
        let mut start = 0;
        fields.clear();
        fields.extend(memchr::memchr_iter(b'\t', change.fields).map(|end| std::mem::replace(&mut start, end + 1)..end));
        let stride = if change.action == Action::Update { 2 } else { 1 };
        let field = |column: usize, side: usize| {
            mapping.sources[column].map_or(UNKNOWN, |source| &change.fields[fields[source * stride + side].clone()])
        };
        let new = |column| field(column, 0);
        let old = |column| Some(field(column, stride - 1)).filter(|old| *old != SAME).unwrap_or_else(|| new(column));

        let known = (0..target.columns.len()).filter(|&column| new(column) != UNKNOWN);
        shape.target = mapping.target;
        shape.matched.clear();
        shape.restored.clear();
        shape.verb = match change.action {
            Action::Insert => Verb::Delete,
            Action::Update => Verb::Update,
            Action::Delete => Verb::Insert,
        };
        if shape.verb == Verb::Insert {
            shape.restored.extend(known);
        } else {
            shape.matched.extend(known);
            shape.restored.extend(shape.matched.iter().filter(|&&column| old(column) != new(column)));
        }
        if shape.verb == Verb::Update && shape.restored.is_empty() {
            return Ok(());
        }
        let id = self.shape_ids.get(&self.shape).copied().unwrap_or_else(|| {
            self.shapes.push(self.shape.clone());
            *self.shape_ids.entry(self.shape.clone()).or_insert(self.shapes.len() - 1)
        });

        let (shape, flux) = (&self.shape, self.flux.entry(mapping.target).or_default());
        let found = (shape.verb != Verb::Insert).then(|| self.written.get(&row_hash(shape, target, new))).flatten();
        let level = flux.admit(found.map_or(0, |level| level + 1), id, shape, target);
        if shape.verb != Verb::Delete {
            let last = self.written.entry(row_hash(shape, target, old)).or_default();
            *last = level.max(*last);
        }

        let run = self.runs.entry((level, shape.verb, id)).or_default();
        let before = run.lines.len();
        let matched = shape.matched.iter().map(|&column| new(column));
        for field in matched.chain(shape.restored.iter().map(|&column| old(column))) {
            run.lines.push(b'\t');
            run.lines.extend_from_slice(field);
        }
        run.lines.push(b'\n');
        run.count += 1;
        self.size += run.lines.len() - before + if run.count == 1 { 128 } else { 24 };
        if self.is_small || self.size > self.budget { self.flush(script) } else { Ok(()) }
    }

    /// Prints all that has been gathered.
    pub fn flush(&mut self, script: &mut Script<'_, impl Write>) -> io::Result<()> {
        self.written.clear();
        self.flux.clear();
        self.size = 0;
        std::mem::take(&mut self.runs).into_iter().try_for_each(|((.., id), run)| script.run(&self.shapes[id], &run))
    }
}

impl Flux {
    /// The level of a reversal whose row is there from `level` on.
    fn admit(&mut self, mut level: u32, id: usize, shape: &Shape, target: &Target) -> u32 {
        match shape.verb {
            Verb::Insert if target.has_constraints => return self.level,
            // A delete only frees values, so it cannot come too early.
            Verb::Delete => {}
            _ if shape.is_ordered(target) => {
                level = level.max(self.level);
                level += u32::from(self.update.is_some_and(|last| last.0 == level && last.1 != id));
                self.update = Some((level, id));
            }
            _ => return level,
        }
        self.level = self.level.max(level);
        level
    }
}

/// The same for a row in every change that has it, so it leaves out the columns that some change lacks.
fn row_hash<'a>(shape: &Shape, target: &Target, field: impl Fn(usize) -> &'a [u8]) -> u64 {
    let mut hasher = FixedState::default().build_hasher();
    hasher.write_usize(shape.target);
    let mut add = |column: usize| {
        if !target.columns[column].was_unknown {
            hasher.write(field(column));
            hasher.write_u8(b'\t');
        }
    };
    if target.is_key_unique {
        target.key.iter().copied().for_each(&mut add);
    } else {
        (0..target.columns.len()).for_each(add);
    }
    hasher.finish()
}
