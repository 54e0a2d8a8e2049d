//! Gathers the reversals, which come newest first, into runs that one statement each can apply.
//!
//! Only two things make the order matter while triggers are off, and both are within one table: a row has to be there
//! before it is changed again, and a unique value has to be free before another row takes it. So each reversal gets the
//! lowest *level* that keeps it after those that it may depend on. Within a level, runs go by their [`Phase`].
//!
//! Invariant: no reversal in a run finds a row that another in the same run writes.

use std::collections::BTreeMap;
use std::io::{self, Write};

use super::field::{self, UNKNOWN};
use super::{Reversal, Steps, Target};
use crate::base::Map;

/// As many statements as someone might read.
const SMALL: usize = 100;
/// Of those, as many as may each scan a table that has no key.
const SMALL_WITHOUT_KEY: usize = 20;

/// What a reversal does.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Verb {
    Delete,
    Update,
    Insert,
}

/// The order within a level.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Phase {
    /// These come first, before a trigger that another run fires can touch their rows.
    PlainUpdate,
    Delete,
    /// They may take a unique value that an earlier one frees.
    OrderedUpdate,
    Insert,
}

/// What the reversals of a run have in common.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(super) struct Shape {
    pub target: usize,
    pub verb: Verb,
    /// The columns by which the row is found, as the changes left them.
    pub matched: Vec<usize>,
    /// The columns that get their old values.
    pub restored: Vec<usize>,
}

impl Shape {
    /// With `widens`, an update sets every column that any does, so that fewer runs scan the table.
    fn set(&mut self, found: Option<&[&[u8]]>, restored: Option<&[&[u8]]>, widens: bool, target: &Target) {
        let known = |row: Option<&[&[u8]]>, column: usize| row.is_some_and(|row| row[column] != UNKNOWN);
        let is_set = |&column: &usize| match found.zip(restored) {
            _ if !known(restored, column) => false,
            Some((found, restored)) => found[column] != restored[column] || widens && target.uses[column].was_changed,
            None => true,
        };
        self.verb = match (found, restored) {
            (None, _) => Verb::Insert,
            (_, None) => Verb::Delete,
            _ => Verb::Update,
        };
        self.matched.clear();
        self.matched.extend((0..target.uses.len()).filter(|&column| known(found, column)));
        self.restored.clear();
        self.restored.extend((0..target.uses.len()).filter(is_set));
    }

    /// Whether one of these updates may need a unique value that another frees.
    pub fn is_ordered(&self, target: &Target) -> bool {
        self.verb == Verb::Update && self.restored.iter().any(|&column| target.is_constrained(column))
    }

    fn phase(&self, target: &Target) -> Phase {
        match self.verb {
            Verb::Delete => Phase::Delete,
            Verb::Update if self.is_ordered(target) => Phase::OrderedUpdate,
            Verb::Update => Phase::PlainUpdate,
            Verb::Insert => Phase::Insert,
        }
    }
}

#[derive(Default)]
pub(super) struct Run {
    /// A line for each reversal: the fields of the matched and then of the restored columns.
    pub lines: Vec<u8>,
    pub count: u64,
}

impl Run {
    pub fn rows(&self) -> impl Iterator<Item = &[u8]> {
        let mut start = 0;
        memchr::memchr_iter(b'\n', &self.lines).map(move |end| &self.lines[std::mem::replace(&mut start, end + 1)..end])
    }
}

/// How far a table's unique values are in flux.
#[derive(Clone, Copy, Default)]
struct Flux {
    /// The last level that may free one.
    level: u32,
    /// The level and the shape of the last update that may have moved one.
    update: Option<(u32, usize)>,
}

impl Flux {
    /// The level of a reversal whose row is there from `level` on.
    fn admit(&mut self, mut level: u32, shape: usize, phase: Phase, target: &Target) -> u32 {
        match phase {
            Phase::Insert if !target.constraints.is_empty() => return self.level,
            Phase::Insert | Phase::PlainUpdate => return level,
            // A delete only frees values, so it cannot come too early.
            Phase::Delete => {}
            Phase::OrderedUpdate => {
                level = level.max(self.level);
                level += u32::from(self.update.is_some_and(|last| last.0 == level && last.1 != shape));
                self.update = Some((level, shape));
            }
        }
        self.level = self.level.max(level);
        level
    }
}

#[derive(Default)]
struct Schedule {
    shapes: Vec<Shape>,
    shape_ids: Map<Shape, (usize, Phase)>,
    runs: BTreeMap<(u32, Phase, usize), Run>,
    /// The last level that writes a row, by the row's hash. A collision only adds a level.
    written: Map<u64, u32>,
    flux: Map<usize, Flux>,
}

/// Writes the steps for some reversals. If they are all that there are, and few, each is a statement, in their order.
pub(super) fn write(
    reversals: Vec<Reversal>,
    are_all: bool,
    targets: &[Target],
    steps: &mut Steps<'_, impl Write>,
) -> io::Result<()> {
    let scans = reversals.iter().filter(|it| it.found.is_some() && targets[it.target].key.is_empty()).count();
    let is_small = are_all && reversals.len() <= SMALL && scans <= SMALL_WITHOUT_KEY;
    let mut schedule = Schedule::default();
    let mut shape = Shape { target: 0, verb: Verb::Delete, matched: Vec::new(), restored: Vec::new() };
    for reversal in reversals {
        let target = &targets[reversal.target];
        schedule.push(&reversal, &mut shape, !is_small && target.key.is_empty(), target);
        if is_small {
            steps.transaction(reversal.commit)?;
            std::mem::take(&mut schedule).write(steps)?;
        }
    }
    schedule.write(steps)
}

impl Schedule {
    /// `shape` is only a buffer.
    fn push(&mut self, reversal: &Reversal, shape: &mut Shape, widens: bool, target: &Target) {
        let [found, restored] = [&reversal.found, &reversal.restored].map(|row| row.as_deref().map(field::split));
        shape.target = reversal.target;
        shape.set(found.as_deref(), restored.as_deref(), widens, target);
        let (id, phase) = self.shape_ids.get(shape).copied().unwrap_or_else(|| {
            self.shapes.push(shape.clone());
            *self.shape_ids.entry(shape.clone()).or_insert((self.shapes.len() - 1, shape.phase(target)))
        });

        let after = found.as_ref().filter(|_| reversal.follows).and_then(|row| self.written.get(&target.row_hash(row)));
        let flux = self.flux.entry(reversal.target).or_default();
        let level = flux.admit(after.map_or(0, |level| level + 1), id, phase, target);
        if let Some(row) = &restored {
            let last = self.written.entry(target.row_hash(row)).or_default();
            *last = level.max(*last);
        }

        let run = self.runs.entry((level, phase, id)).or_default();
        for (columns, row) in [(&shape.matched, &found), (&shape.restored, &restored)] {
            let Some(row) = row else { continue };
            columns.iter().for_each(|&column| field::push(row[column], &mut run.lines));
        }
        run.lines.push(b'\n');
        run.count += 1;
    }

    fn write(self, steps: &mut Steps<'_, impl Write>) -> io::Result<()> {
        self.runs.into_iter().try_for_each(|((.., id), run)| steps.run(&self.shapes[id], &run))
    }
}
