//! Keeps the target's sequences ahead of the source's, and of the values in their columns, so that it can take over.

use super::target::{Applied, Target};
use crate::base::{Map, Set};
use crate::format::sql::definition::{Outline, OutlineColumn, QualifiedName};
use crate::format::sql::syntax::{join, sql};

#[derive(Default)]
pub(super) struct Sequences {
    /// Whether only some tables are followed, so that a sequence of the same name may be unrelated.
    pub is_selective: bool,
    /// The OIDs of those that number the columns that have been written to.
    known: Set<Vec<u8>>,
    /// By those OIDs, the least and the greatest value that have been written since the last commit.
    written: Map<Vec<u8>, [i64; 2]>,
    /// The source's values, each with whether it has yet to be tried on the target.
    logged: Map<QualifiedName, (i64, bool)>,
}

fn advance(sequence: &[u8], [low, high]: [i64; 2]) -> Vec<u8> {
    sql!("CALL pg_temp.advance(", sequence, format!(", '{low}', '{high}')"))
}

impl Sequences {
    pub fn know(&mut self, sequence: &[u8]) {
        if self.known.insert(sequence.to_vec()) {
            self.logged.values_mut().for_each(|(_, is_due)| *is_due = true);
        }
    }

    pub fn note(&mut self, sequence: &[u8], values: impl Iterator<Item = i64>) {
        let widen = |[low, high]: [i64; 2], [least, most]: [i64; 2]| [low.min(least), high.max(most)];
        if let Some(span) = values.map(|value| [value; 2]).reduce(widen) {
            self.written.entry(sequence.to_vec()).and_modify(|known| *known = widen(*known, span)).or_insert(span);
        }
    }

    /// For a column that has just been given a sequence.
    pub fn catch_up(
        &mut self,
        target: &mut Target,
        sequence: &[u8],
        outline: &Outline,
        column: &OutlineColumn,
    ) -> Applied {
        self.know(sequence);
        let span =
            target.ask(&sql!("SELECT min(", column.name, "), max(", column.name, ") FROM ", outline.name.sql()))?;
        self.note(
            sequence,
            span.into_iter().flatten().flatten().filter_map(|text| str::from_utf8(&text).ok()?.parse().ok()),
        );
        Ok(())
    }

    pub fn apply(&mut self, target: &mut Target, logged: Map<QualifiedName, i64>) -> Applied {
        self.logged.extend(logged.into_iter().map(|(name, value)| (name, (value, true))));
        let mut calls: Vec<_> = self.written.drain().map(|(oid, span)| advance(&sql!("'", oid, "'"), span)).collect();
        let known = sql!("'{", join(self.known.iter().cloned(), ","), "}'::pg_catalog.oid[]");
        for (name, (value, is_due)) in self.logged.iter_mut().filter(|(_, (_, is_due))| *is_due) {
            let found = sql!("pg_catalog.to_regclass(", name.constant, ")");
            let if_known = sql!("CASE WHEN ", found, " = ANY (", known, ") THEN ", found, " END");
            calls.push(advance(if self.is_selective { &if_known } else { &found }, [*value; 2]));
            *is_due = false;
        }
        if calls.is_empty() {
            Ok(())
        } else {
            target.try_to_make("the new positions of its sequences", &join(calls, "; "))
        }
    }
}
