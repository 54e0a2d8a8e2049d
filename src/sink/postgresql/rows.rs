//! One table's changes as a few statements: a DELETE and UPDATEs that join arrays of values, and a COPY.
//!
//! Invariant: each statement has to change just as many rows as the source did. If one does not, or is refused, the
//! changes are applied in halves, in order. That gets past a clash that only their net effect has, such as two rows that
//! swap unique values, and ends at the one row that is at fault.

use std::collections::BTreeMap;

use super::change::{Change, Field};
use super::format::SourceTable;
use super::look::Found;
use super::net::{Net, Update};
use super::target::{Applied, Failure, Target};
use crate::base::Oid;
use crate::format::sql::Operand;
use crate::format::sql::syntax::{copy_field, join, sql};
use crate::pgwire::Parameter;
use crate::rows::{Action, PrintError};
use crate::run::Error;

const TEXT: Oid = Oid(25);
const TEXT_ARRAY: Oid = Oid(1009);
/// COPY's data is sent in pieces of this size.
const PIECE: usize = 64 << 10;

/// How a version of a source table is written to the target's.
pub(super) struct Plan {
    /// That version's.
    pub signature: Vec<u8>,
    pub found: Found,
    /// The columns that the target does not compute itself.
    written: Vec<usize>,
    /// Those that UPDATE cannot set.
    always_identity: Vec<usize>,
    /// Whether the target has columns of its own, which a row loses if it is deleted and inserted again.
    has_more_columns: bool,
    /// Each column that a sequence numbers, with that.
    pub sequences: Vec<(usize, Vec<u8>)>,
}

impl Plan {
    pub fn new(table: &SourceTable, found: Found) -> Self {
        let columns = || table.outline.columns.iter().map(|column| (column, found.column(column))).enumerate();
        let written = columns().filter(|(_, (column, own))| {
            column.attribute.attgenerated != b'v' && own.is_none_or(|own| !own.is_generated)
        });
        let always_identity = columns().filter(|(_, (_, own))| own.is_some_and(|own| own.is_always_identity));
        Self {
            written: written.map(|(at, _)| at).collect(),
            always_identity: always_identity.map(|(at, _)| at).collect(),
            has_more_columns: found.columns.len() > columns().filter(|(_, (_, own))| own.is_some()).count(),
            sequences: columns().filter_map(|(at, (_, own))| Some((at, own?.sequence.clone()?))).collect(),
            signature: table.signature.clone(),
            found,
        }
    }
}

/// Columns of values, each as an array of text in the protocol's binary form. They are `s.f0`, `s.f1` and so on.
struct Arrays {
    arrays: Vec<Vec<u8>>,
    rows: usize,
}

impl Arrays {
    fn new(columns: usize, rows: usize) -> Self {
        let header = [1, 1, TEXT.0, rows as u32, 1].map(u32::to_be_bytes);
        Self { arrays: vec![header.concat(); columns], rows }
    }

    /// Adds those of a row's fields that have the ascending indexes `wanted`, to the arrays from `first` on.
    fn add(&mut self, first: usize, row: &[u8], wanted: &[usize]) {
        let mut arrays = self.arrays[first..].iter_mut().zip(wanted).peekable();
        for (at, field) in Field::all(row).enumerate() {
            arrays
                .next_if(|(_, wanted)| **wanted == at)
                .into_iter()
                .for_each(|(array, _)| array.extend_from_slice(field.0));
        }
    }

    fn source(&self) -> Vec<u8> {
        if self.arrays.is_empty() {
            return format!("pg_catalog.generate_series(1, {}) AS s", self.rows).into();
        }
        let list = |item: fn(usize) -> String| join((0..self.arrays.len()).map(|at| item(at).into()), ", ");
        sql!(
            "ROWS FROM (",
            list(|at| format!("pg_catalog.unnest(${})", at + 1)),
            ") AS s (",
            list(|at| format!("f{at}")),
            ")"
        )
    }

    fn run(&self, target: &mut Target, statement: &[u8]) -> Applied {
        let parameters: Vec<_> =
            self.arrays.iter().map(|value| Parameter { type_oid: TEXT_ARRAY, binary: true, value }).collect();
        expect(self.rows, target.connection.change(statement, &parameters)?)
    }
}

fn expect(rows: usize, changed: u64) -> Applied {
    let cause = match changed {
        _ if changed == rows as u64 => return Ok(()),
        0 => "the target has no such row, or several that cannot be told apart",
        _ => "the target has more than one such row",
    };
    Err(Failure::Unfit(cause.into(), ""))
}

impl From<PrintError> for Failure {
    fn from(source: PrintError) -> Self {
        Self::Other(Error::Print { lsn: Default::default(), what: "a statement for the target".into(), source })
    }
}

pub(super) struct Rows<'a> {
    pub table: &'a SourceTable,
    pub plan: &'a Plan,
}

impl Rows<'_> {
    /// Fails with the change that is at fault, if one is.
    pub fn apply<'c>(
        &self,
        target: &mut Target,
        changes: &[Change<'c>],
    ) -> Result<(), Box<(Failure, Option<Change<'c>>)>> {
        let is_of_a_row = |failure: &Failure| {
            matches!(failure, Failure::Unfit(..))
                || ["22", "23", "27", "44", "54", "P0"].iter().any(|class| failure.sqlstate().starts_with(class))
        };
        match (target.tentatively(|target| self.at_once(target, changes)), changes) {
            (Ok(()), _) => Ok(()),
            (Err(failure), _) if !is_of_a_row(&failure) => Err(Box::new((failure, None))),
            (Err(failure), [only]) => Err(Box::new((failure, Some(*only)))),
            _ => {
                let (first, second) = changes.split_at(changes.len() / 2);
                self.apply(target, first).and_then(|()| self.apply(target, second))
            }
        }
    }

    fn at_once(&self, target: &mut Target, changes: &[Change<'_>]) -> Applied {
        let is_vague = |change: &Change<'_>| !self.table.has_key && Field::all(change.old).any(Field::is_absent);
        for series in changes.chunk_by(|a, b| !is_vague(a) && !is_vague(b)) {
            if let Some(change) = series.first().filter(|change| is_vague(change)) {
                let mut statement = Vec::new();
                statement_for(self.table, &self.plan.written, &self.plan.always_identity, change, &mut statement)?;
                expect(1, target.connection.change(&statement, &[])?)?;
                continue;
            }
            let Net { deletes, updates, inserts } = Net::of(series, self.table.has_key);
            if !deletes.is_empty() {
                self.delete(target, &deletes)?;
            }
            // One statement sets the same columns in all of its rows.
            let mut groups = BTreeMap::<_, Vec<_>>::new();
            for update in &updates {
                let absent: Vec<_> =
                    Field::all(&update.new).enumerate().filter(|(_, it)| it.is_absent()).map(|(at, _)| at).collect();
                groups.entry((!update.is_rekeyed, absent)).or_default().push(update);
            }
            groups
                .iter()
                .try_for_each(|((keeps_key, absent), updates)| self.update(target, *keeps_key, absent, updates))?;
            if !inserts.is_empty() {
                self.copy(target, inserts.iter().map(|row| &**row))?;
            }
        }
        Ok(())
    }

    /// For each of the table's columns, its value in a row of arrays that has `columns` from `first` on.
    fn expressions(&self, first: usize, columns: &[usize]) -> Vec<Vec<u8>> {
        let mut all = vec![Vec::new(); self.table.writer.columns.len()];
        for (nth, &at) in columns.iter().enumerate() {
            all[at] = sql!(format!("s.f{}::", first + nth), self.table.writer.columns[at].base_type);
        }
        all
    }

    /// The condition that joins the table, as `t`, with arrays that begin with the key.
    fn join(&self, out: &mut Vec<u8>) -> Applied {
        let key = self.expressions(0, &self.table.finder);
        out.extend_from_slice(b" WHERE ");
        Ok(self.table.writer.equal("t.", &self.table.finder, |at| Operand::Expression(&key[at]), out)?)
    }

    fn delete(&self, target: &mut Target, rows: &[&[u8]]) -> Applied {
        let SourceTable { writer, finder, has_key, .. } = self.table;
        let fields = if *has_key { Vec::from_iter(0..finder.len()) } else { self.plan.written.clone() };
        let (mut arrays, mut statement) = (Arrays::new(fields.len(), rows.len()), Vec::new());
        rows.iter().for_each(|row| arrays.add(0, row, &fields));
        writer.delete(" AS t", &mut statement);
        if *has_key {
            statement.extend(sql!(" USING ", arrays.source()));
            self.join(&mut statement)?;
        } else {
            // Of identical rows, as many go as the source has deleted.
            let values = self.expressions(0, &fields);
            let gone = sql!(
                "SELECT ",
                writer.image_of(&fields, |at| values[at].clone()),
                " AS image, pg_catalog.count(*) AS n FROM ",
                arrays.source(),
                " GROUP BY 1"
            );
            let numbered = sql!(
                "SELECT u.tableoid AS leaf, u.ctid AS place, gone.n, pg_catalog.row_number() OVER (PARTITION BY gone.image) AS nth FROM ",
                writer.own_rows,
                " AS u JOIN (",
                gone,
                ") AS gone ON gone.image = ",
                writer.image("u.", &fields)
            );
            statement.extend(sql!(
                " USING (",
                numbered,
                ") AS alike WHERE t.ctid = alike.place AND t.tableoid = alike.leaf AND alike.nth <= alike.n"
            ));
        }
        arrays.run(target, &statement)
    }

    fn update(&self, target: &mut Target, keeps_key: bool, absent: &[usize], updates: &[&Update<'_>]) -> Applied {
        let (SourceTable { writer, finder, .. }, plan) = (self.table, self.plan);
        let is_set = |at: &usize| !(absent.contains(at) || keeps_key && finder.contains(at));
        let set: Vec<_> = plan.written.iter().copied().filter(is_set).collect();
        let (mut arrays, whole_key) =
            (Arrays::new(finder.len() + set.len(), updates.len()), Vec::from_iter(0..finder.len()));
        for update in updates {
            arrays.add(0, update.old, &whole_key);
            arrays.add(finder.len(), &update.new, &set);
        }
        let (values, mut statement) = (self.expressions(finder.len(), &set), Vec::new());
        // Keys that move up by one would clash on the way, so those rows all go before any comes back.
        if set.iter().any(|at| plan.always_identity.contains(at)) || !keeps_key && !plan.has_more_columns {
            statement.extend_from_slice(b"WITH moved AS (");
            writer.delete(" AS t", &mut statement);
            statement.extend(sql!(" USING ", arrays.source()));
            self.join(&mut statement)?;
            let value =
                |&at: &usize| if set.contains(&at) { values[at].clone() } else { sql!("t.", writer.columns[at].name) };
            let returned =
                join(plan.written.iter().enumerate().map(|(nth, at)| sql!(value(at), format!(" AS c{nth}"))), ", ");
            let insert = sql!(
                "INSERT INTO ",
                writer.with_columns(&plan.written),
                " OVERRIDING SYSTEM VALUE SELECT * FROM moved"
            );
            statement.extend(sql!(
                " RETURNING ",
                returned,
                ") ",
                insert,
                " WHERE (SELECT pg_catalog.count(*) FROM moved) > 0"
            ));
        } else if set.is_empty() {
            statement.extend(sql!("SELECT FROM ", writer.own_rows, " AS t, ", arrays.source()));
            self.join(&mut statement)?;
        } else {
            writer.update(" AS t", set.iter().copied(), |at| Operand::Expression(&values[at]), &mut statement)?;
            statement.extend(sql!(" FROM ", arrays.source()));
            self.join(&mut statement)?;
        }
        arrays.run(target, &statement)
    }

    fn copy<'r>(&self, target: &mut Target, mut rows: impl Iterator<Item = &'r [u8]>) -> Applied {
        let (writer, written) = (&self.table.writer, &self.plan.written);
        let table = if written.is_empty() { writer.name.clone() } else { writer.with_columns(written) };
        let fill = |out: &mut Vec<u8>| {
            while let Some(row) = (out.len() < PIECE).then(|| rows.next()).flatten() {
                let mut wanted = written.iter().peekable();
                for (_, field) in Field::all(row).enumerate().filter(|(at, _)| wanted.next_if_eq(&at).is_some()) {
                    let start = out.len();
                    out.extend_from_slice(field.text().unwrap_or(br"\N"));
                    field.text().inspect(|_| copy_field(out, start));
                    out.push(b'\t');
                }
                out.truncate(out.len() - usize::from(!written.is_empty()));
                out.push(b'\n');
            }
        };
        Ok(target.connection.copy_in(&sql!("COPY ", table, " FROM STDIN"), fill)?)
    }
}

/// One change as a statement of its own, for the `written` columns. It does not set those of `fixed` that stay the same.
pub(super) fn statement_for(
    table: &SourceTable,
    written: &[usize],
    fixed: &[usize],
    change: &Change<'_>,
    out: &mut Vec<u8>,
) -> Result<(), PrintError> {
    let (SourceTable { writer, finder, has_key, .. }, new) = (table, Vec::from_iter(Field::all(change.new)));
    let mut old = vec![Operand::Missing; writer.columns.len()];
    finder.iter().zip(Field::all(change.old)).for_each(|(&at, field)| old[at] = field.operand());
    let is_same = |at: usize| matches!((old[at], new[at].text()), (Operand::Text(old), Some(new)) if old == new);
    match change.action {
        Action::Insert => {
            out.extend(writer.insert_into(written));
            return writer.values(written, |at| new[at].operand(), out);
        }
        Action::Update => {
            let set =
                written.iter().copied().filter(|&at| !(new[at].is_absent() || fixed.contains(&at) && is_same(at)));
            writer.update("", set, |at| new[at].operand(), out)?;
        }
        Action::Delete => writer.delete("", out),
    }
    out.extend_from_slice(b" WHERE ");
    if *has_key {
        return writer.equal("", finder, |at| old[at], out);
    }
    let (unknown, known): (Vec<_>, Vec<_>) = written.iter().partition(|&&at| matches!(old[at], Operand::Missing));
    writer.one_of(|out| writer.identical(&known, &[], |at| old[at], out), &unknown, out)
}

/// `(id, part) = (7, a)`, for a message.
pub(super) fn key_text(table: &SourceTable, change: &Change<'_>) -> String {
    let row = [change.old, change.key, change.new].into_iter().find(|part| !part.is_empty()).unwrap_or_default();
    let names = table.finder.iter().map(|&at| table.outline.columns[at].attribute.attname.to_string());
    let value = |field: Field<'_>| {
        field.text().map_or(if field.is_absent() { "?" } else { "NULL" }.into(), |it| {
            format!("{:.80}", String::from_utf8_lossy(it))
        })
    };
    format!("({}) = ({})", Vec::from_iter(names).join(", "), Vec::from_iter(Field::all(row).map(value)).join(", "))
}
