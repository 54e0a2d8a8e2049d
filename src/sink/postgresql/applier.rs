//! Carries out the backlog's orders on the target, in one transaction from one commit to the next.

use std::sync::Arc;

use super::backlog::Order;
use super::change::{Change, Field, Origin};
use super::format::SourceTable;
use super::look::Found;
use super::position::Position;
use super::rows::{Plan, Rows, key_text};
use super::sequences::Sequences;
use super::skipped::Skipped;
use super::target::{Applied, Failure, Target, unusable};
use crate::base::{Lsn, Map, Oid, Set};
use crate::format::sql::definition::{Outline, QualifiedName};
use crate::format::sql::syntax::sql;
use crate::rows::Action;
use crate::run::Error;
use crate::sink::{Opening, Progress};

const BY_HAND: &str = "make the target's table fit the source's by hand, or remove what is in the way, and rerun";
/// An enum's new label cannot be used in the transaction that adds it.
const UNSAFE_NEW_ENUM_VALUE: &str = "(SQLSTATE 55P04)";

pub(super) struct Applier {
    pub target: Target,
    position: Position,
    pub via_root: bool,
    /// By the source's OIDs.
    pub plans: Map<Oid, Arc<Plan>>,
    /// The tables that have been made or altered, and are not complete yet.
    pub unsettled: Map<Oid, Arc<SourceTable>>,
    /// The tables that have been renamed since. An unsettled table's outline may have a parent under its former name.
    pub renamed: Map<Oid, Arc<SourceTable>>,
    pub sequences: Sequences,
    skipped: Skipped,
    /// The commit of the first source transaction in the target's, if that is open.
    first: Option<Lsn>,
    /// The statements of that transaction that added labels to enums, and the tables whose triggers it has disabled.
    pub new_labels: Vec<Vec<u8>>,
    silenced: Set<Vec<u8>>,
}

impl Applier {
    pub fn new(target: Target, position: Position, Opening { options, state, skipped_xids, .. }: &Opening<'_>) -> Self {
        let (plans, unsettled, mut sequences, first, new_labels, silenced): (_, _, Sequences, _, _, _) =
            Default::default();
        sequences.is_selective = !options.tables.is_empty() || !options.excluded_tables.is_empty();
        let skipped = Skipped::new(skipped_xids.to_vec(), state.to_path_buf());
        Self {
            target,
            position,
            via_root: options.via_root,
            plans,
            unsettled,
            renamed: Map::default(),
            sequences,
            skipped,
            first,
            new_labels,
            silenced,
        }
    }

    pub fn take(&mut self, origin: Origin, order: Order) -> Result<(), Error> {
        if self.first.is_none() && !matches!(order, Order::Encoding(_)) {
            self.target.connection.query("BEGIN").map_err(unusable)?;
            self.first = Some(origin.commit);
        }
        let mut outcome = self.carry_out(origin, order);
        if let Err(Error::Refused { lsn, cause, is_worth_retrying, .. }) = &mut outcome {
            *is_worth_retrying =
                self.first < Some(*lsn) || cause.contains(UNSAFE_NEW_ENUM_VALUE) && self.add_labels_alone();
        }
        outcome
    }

    /// Returns whether there were any, and they are now committed.
    fn add_labels_alone(&mut self) -> bool {
        let statements = std::mem::take(&mut self.new_labels);
        !statements.is_empty()
            && self.target.run(b"ROLLBACK").is_ok()
            && statements.iter().all(|it| self.target.run(it).is_ok())
    }

    fn carry_out(&mut self, origin: Origin, order: Order) -> Result<(), Error> {
        let refused = |what: String| move |failure: Failure| failure.into_error(origin, &what, BY_HAND);
        let of = |table: &SourceTable| refused(format!("table {}", table.outline.label));
        match order {
            Order::Encoding(name) => {
                self.skipped.encoding = name;
                self.target.connection.query(&format!("SET client_encoding = '{name}'")).map(drop).map_err(unusable)
            }
            Order::Rows(tables) => tables.iter().try_for_each(|(table, changes)| self.rows(table, changes)),
            Order::Alter(alterations) => {
                let tables = alterations.iter().filter_map(|it| it.after.as_ref().or(it.before.as_ref())).take(5);
                let what = format!("the DDL of {}", Vec::from_iter(tables.map(|it| &*it.outline.label)).join(", "));
                // The statements that enable triggers again name their tables.
                self.switch_triggers_on().and_then(|()| self.alter(alterations)).map_err(refused(what))
            }
            Order::Truncate(tables) => tables.iter().try_for_each(|table| self.empty(table).map_err(of(table))),
            Order::Open(table, is_first) => self.open(&table, is_first).map_err(of(&table)),
            Order::Settle => self.settle().map_err(refused("a table's definition".into())),
            Order::Commit(progress, sequences) => {
                // It is of no source transaction, so to commit sooner would not help.
                let origin = Origin { commit: self.first.unwrap_or_default(), ..origin };
                self.commit(&progress, sequences).map_err(|failure| failure.into_error(origin, "the commit", BY_HAND))
            }
        }
    }

    fn commit(&mut self, progress: &Progress, sequences: Map<QualifiedName, i64>) -> Applied {
        self.skipped.sync(&self.target).map_err(Failure::Other)?;
        self.switch_triggers_on()?;
        self.settle()?;
        self.sequences.apply(&mut self.target, sequences)?;
        self.target.connection.query(&format!("{}; COMMIT", self.position.statement(progress)))?;
        (self.first, self.new_labels) = Default::default();
        Ok(())
    }

    /// What triggers, rules and cascades did on the source is in the log, so they must not act again.
    pub fn switch_triggers_off(&mut self, outline: &Outline, found: &Found) -> Applied {
        if found.has_triggers && !self.target.is_replica_role {
            let cause =
                "it has triggers, rules or foreign keys, and the role may not set session_replication_role".into();
            return Err(Failure::Unfit(
                cause,
                "connect as a superuser, or GRANT SET ON PARAMETER session_replication_role to the role",
            ));
        }
        if found.has_replica_triggers && self.silenced.insert(found.oid.clone()) {
            self.target.run(&sql!("CALL pg_temp.triggers_off(", outline.name.constant, ")"))?;
        }
        Ok(())
    }

    fn switch_triggers_on(&mut self) -> Applied {
        match std::mem::take(&mut self.silenced).is_empty() {
            true => Ok(()),
            false => self.target.run(b"CALL pg_temp.triggers_on(); SET LOCAL walrow.triggers_on = ''"),
        }
    }

    fn plan(&mut self, table: &Arc<SourceTable>) -> Applied<Arc<Plan>> {
        let plan = match self.plans.get(&table.outline.oid).filter(|plan| plan.signature == table.signature) {
            Some(plan) => Arc::clone(plan),
            None => {
                let plan = Arc::new(Plan::new(table, self.ensure(table)?));
                plan.sequences.iter().for_each(|(_, sequence)| self.sequences.know(sequence));
                self.plans.insert(table.outline.oid, Arc::clone(&plan));
                plan
            }
        };
        self.switch_triggers_off(&table.outline, &plan.found).map(|()| plan)
    }

    fn rows(&mut self, table: &Arc<SourceTable>, changes: &[u8]) -> Result<(), Error> {
        let (skipped, changes): (Vec<_>, Vec<_>) = Change::all(changes).partition(|change| self.skipped.has(change));
        let (label, first) = (&table.outline.label, changes.first().map(|change| change.origin).unwrap_or_default());
        let refused = |failure: Failure| failure.into_error(first, &format!("the rows of {label}"), BY_HAND);
        skipped.iter().try_for_each(|change| self.skipped.keep(table, change)).map_err(refused)?;
        if changes.is_empty() {
            return Ok(());
        }
        let plan = self.plan(table).map_err(refused)?;
        Rows { table, plan: &plan }.apply(&mut self.target, &changes).map_err(|fault| match *fault {
            (failure, Some(change)) => refusal_of(table, &change, failure),
            (failure, None) => refused(failure),
        })?;
        for (at, sequence) in &plan.sequences {
            let value =
                |change: &Change<'_>| str::from_utf8(Field::all(change.new).nth(*at)?.text()?).ok()?.parse().ok();
            self.sequences.note(sequence, changes.iter().filter_map(value));
        }
        Ok(())
    }
}

fn refusal_of(table: &SourceTable, change: &Change<'_>, failure: Failure) -> Error {
    let (label, xid) = (&table.outline.label, change.origin.xid);
    let action = match change.action {
        Action::Insert => "an insert into",
        Action::Update => "an update of",
        Action::Delete => "a delete from",
    };
    let remedy = match xid.is_normal() {
        true => format!(
            "put the target's row or table right, and rerun; or have `walrow snapshot --table {label}` copy the table \
             again; or pass --skip-xid {xid}, which goes on and keeps that transaction's rows in a file"
        ),
        false => "put the target's table right, and rerun".into(),
    };
    failure.into_error(change.origin, &format!("{action} {label} with {}", key_text(table, change)), &remedy)
}
