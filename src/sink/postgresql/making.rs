//! Makes the tables that the target lacks.
//!
//! A table is made bare, with only its columns. What constrains its rows or links it to a parent is added when the source's
//! transaction is over, since until then its rows may be on their way.

use std::sync::Arc;

use super::Applier;
use super::format::SourceTable;
use super::look::Found;
use super::target::{Applied, Failure};
use crate::format::sql::definition::{Outline, OutlineColumn};
use crate::format::sql::syntax::{join, quoted, sql};

pub(super) fn alter(outline: &Outline) -> Vec<u8> {
    sql!("ALTER TABLE ", outline.name.sql())
}

/// For what would spread to the tables that inherit from it, which have their own events.
pub(super) fn alter_alone(outline: &Outline, found: &Found) -> Vec<u8> {
    sql!(if found.is_partitioned { "ALTER TABLE " } else { "ALTER TABLE ONLY " }, outline.name.sql())
}

fn list(outline: &Outline, numbers: &[i16]) -> Vec<u8> {
    join(numbers.iter().filter_map(|&number| outline.column(number)).map(|column| column.name.clone()), ", ")
}

impl Applier {
    pub fn make_types(&mut self, outline: &Outline) -> Applied {
        for user_type in &outline.types {
            let labels = self.target.make_type(user_type)?;
            self.new_labels.extend(labels);
        }
        Ok(())
    }

    /// The table as the target has it, once it and the tables above it have been made if they were missing.
    pub fn ensure(&mut self, table: &Arc<SourceTable>) -> Applied<Found> {
        let mut has_made = false;
        let found = self.ensure_outline(&table.outline, &mut has_made)?;
        if has_made {
            self.unsettled.insert(table.outline.oid, Arc::clone(table));
        }
        Ok(found)
    }

    /// One that is made for its partition's sake has no rows to wait for.
    fn ensure_parent(&mut self, parent: &Outline) -> Applied<Found> {
        let mut has_made = false;
        let found = self.ensure_outline(parent, &mut has_made)?;
        if has_made { self.settle_outline(parent).map(|()| found) } else { Ok(found) }
    }

    fn ensure_outline(&mut self, outline: &Outline, has_made: &mut bool) -> Applied<Found> {
        self.make_types(outline)?;
        if let Some(found) = self.target.look(&outline.name)? {
            return Ok(found);
        }
        outline.parents.iter().try_for_each(|parent| self.ensure_parent(parent).map(drop))?;
        let key = outline.partition_key.as_ref().filter(|_| !self.via_root).map(|key| sql!(" PARTITION BY ", key));
        let is_virtual = |column: &OutlineColumn| column.attribute.attgenerated == b'v';
        let [whole, stored] = [true, false].map(|has_virtual| {
            let columns = outline.columns.iter().filter(|column| has_virtual || !is_virtual(column));
            let columns = columns.map(|it| sql!(it.name, " ", it.data_type, it.collation, self.generation(it)));
            sql!(
                "CREATE TABLE ",
                outline.name.sql(),
                " (",
                join(columns, ", "),
                ")",
                key.as_deref().unwrap_or_default()
            )
        });
        self.target.make_schema(&outline.name)?;
        if whole == stored {
            self.target.run(&whole)?;
        } else if let Some(why) = self.target.attempt(&whole)? {
            self.target.run(&stored)?;
            self.target.warn(format!("the target goes without the virtual columns of {}: {why}", outline.label));
        }
        *has_made = true;
        self.target.look(&outline.name)?.ok_or_else(|| Failure::Unfit("it is gone as soon as it is made".into(), ""))
    }

    /// A stored generated column is an ordinary one on the target, since the log has its values.
    fn generation(&self, column: &OutlineColumn) -> Vec<u8> {
        let kind = if self.target.major().since(18) { ") VIRTUAL" } else { ") STORED" };
        match column.attribute.attgenerated {
            b'v' => sql!(" GENERATED ALWAYS AS (", column.expression.as_deref().unwrap_or_default(), kind),
            _ => Vec::new(),
        }
    }

    /// The rows that the table has get the value `missing`.
    pub fn add_column(&mut self, outline: &Outline, column: &OutlineColumn, missing: Option<&Vec<u8>>) -> Applied {
        let add = sql!(alter(outline), " ADD ", column.name, " ", column.data_type, column.collation);
        match missing {
            _ if column.attribute.attgenerated == b'v' => {
                let what = format!("the virtual column {} of {}", column.attribute.attname, outline.label);
                self.target.try_to_make(what, &sql!(add, self.generation(column)))
            }
            Some(value) => self.target.run(&sql!(
                add,
                " DEFAULT ",
                value,
                "; ",
                alter(outline),
                " ALTER ",
                column.name,
                " DROP DEFAULT"
            )),
            None => self.target.run(&add),
        }
    }

    /// Removes the table's rows.
    pub fn empty(&mut self, table: &Arc<SourceTable>) -> Applied {
        let (found, outline) = (self.ensure(table)?, &table.outline);
        // A partitioned table's partitions are named too, unless their rows are named after it.
        let with_children =
            table.writer.is_partitioned && self.via_root || found.is_partitioned && !table.writer.is_partitioned;
        if with_children || !found.is_partitioned {
            self.switch_triggers_off(outline, &found)?;
            self.target.run(&sql!(
                "CALL pg_temp.empty(",
                outline.name.constant,
                ", ",
                with_children.to_string(),
                ")"
            ))?;
        }
        Ok(())
    }

    /// Gives a table that has no rows the columns that it lacks, as after a change of the options that hide them.
    fn fit(&mut self, outline: &Outline, found: &Found) -> Applied {
        for column in outline.columns.iter().filter(|_| found.parents.is_empty()) {
            match found.column(column) {
                None if column.attribute.attgenerated == b'v' => {}
                None => self.add_column(outline, column, None)?,
                Some(_) if column.is_masked => self.retype(outline, column, found)?,
                Some(_) => {}
            }
        }
        self.plans.clear();
        Ok(())
    }

    /// Before a snapshot's rows.
    pub fn open(&mut self, table: &Arc<SourceTable>, is_first: bool) -> Applied {
        let found = self.ensure(table)?;
        let rows = sql!("EXISTS (SELECT FROM ", table.writer.own_rows, ")");
        if is_first && (self.via_root || !table.writer.is_partitioned) && self.target.holds(&rows)? {
            let cause = "it has rows already, which the source's would be added to".into();
            return Err(Failure::Unfit(cause, "empty it, or have `walrow snapshot` replace its rows, and rerun"));
        }
        found.columns.iter().filter_map(|column| column.sequence.as_ref()).for_each(|it| self.sequences.know(it));
        if is_first { Ok(()) } else { self.fit(&table.outline, &found) }
    }

    /// Completes the tables that the source's transaction has made or altered.
    pub fn settle(&mut self) -> Applied {
        let mut tables = Vec::from_iter(std::mem::take(&mut self.unsettled).into_values());
        tables.sort_by_key(|table| (table.outline.depth(), table.outline.oid));
        for table in tables {
            self.plans.remove(&table.outline.oid);
            self.settle_outline(&table.outline)?;
        }
        self.renamed.clear();
        Ok(())
    }

    fn settle_outline(&mut self, outline: &Outline) -> Applied {
        let Some(found) = self.target.look(&outline.name)? else { return Ok(()) };
        let (label, alone) = (&outline.label, alter_alone(outline, &found));
        for (column, own) in outline.columns.iter().filter_map(|it| Some((it, found.column(it)?))) {
            let (name, alter) = (&column.attribute.attname, sql!(alone, " ALTER ", column.name));
            if column.attribute.attnotnull && !own.is_not_null {
                self.target.try_to_make(
                    format_args!("NOT NULL on {label}.{name}"),
                    &sql!(self::alter(outline), " ALTER ", column.name, " SET NOT NULL"),
                )?;
            }
            let source = match (&column.identity, &column.expression) {
                _ if own.has_default || own.is_identity || column.attribute.attgenerated != 0 => continue,
                (Some(identity), _) => sql!(alter, " ADD", identity),
                (_, Some(expression)) => sql!(self.sequences_for(outline, column)?, alter, " SET DEFAULT ", expression),
                _ => continue,
            };
            self.target.try_to_make(format_args!("the default of {label}.{name}"), &source)?;
            // Its rows may have come before it had the sequence.
            if let Some(sequence) = self.target.look(&outline.name)?.and_then(|it| it.column(column)?.sequence.clone())
            {
                self.sequences.catch_up(&mut self.target, &sequence, outline, column)?;
            }
        }
        if found.primary_key.is_none() && !outline.primary_key.is_empty() {
            let deferral = if outline.is_key_deferrable { " DEFERRABLE" } else { "" };
            let add = sql!(alter(outline), " ADD PRIMARY KEY (", list(outline, &outline.primary_key), ")", deferral);
            self.target.try_to_make(format_args!("the primary key of {label}"), &add)?;
        }
        if let Some(first) = outline
            .identity_key
            .first()
            .filter(|_| outline.identity_key != outline.primary_key)
            .and_then(|&it| outline.column(it))
        {
            let is_indexed = sql!(
                "EXISTS (SELECT FROM pg_catalog.pg_index, pg_catalog.pg_attribute WHERE indrelid = ",
                found.oid,
                " AND attrelid = indrelid AND attnum = indkey[0] AND attname = ",
                quoted(&first.attribute.attname),
                ")"
            );
            if !self.target.holds(&is_indexed)? {
                let create =
                    sql!("CREATE INDEX ON ", outline.name.sql(), " (", list(outline, &outline.identity_key), ")");
                self.target.try_to_make(format_args!("an index on the replica identity of {label}"), &create)?;
            }
        }
        self.link(outline, &found)
    }

    /// The statements that make the sequences of a column's default.
    fn sequences_for(&mut self, outline: &Outline, column: &OutlineColumn) -> Applied<Vec<u8>> {
        let mut statements = Vec::new();
        for (name, options, is_owned) in &column.sequences {
            let owner = if *is_owned { sql!(" OWNED BY ", outline.name.sql(), ".", column.name) } else { Vec::new() };
            self.target.make_schema(name)?;
            statements.extend(sql!("CREATE SEQUENCE IF NOT EXISTS ", name.sql(), " ", options, owner, "; "));
        }
        Ok(statements)
    }

    /// A partition inherits from a parent that could not be made as a partitioned table.
    fn link(&mut self, outline: &Outline, found: &Found) -> Applied {
        for parent in &outline.parents {
            let renamed = self.renamed.get(&parent.oid).cloned();
            let parent = renamed.as_ref().map_or(parent, |table| &table.outline);
            let above = self.ensure_parent(parent)?;
            if found.parents.iter().any(|(oid, _)| *oid == above.oid) {
                continue;
            }
            match &outline.bound {
                Some(bound) if above.is_partitioned => {
                    self.target.run(&sql!(alter(parent), " ATTACH PARTITION ", outline.name.sql(), " ", bound))?
                }
                _ => {
                    let what = format!("the link from {} to {}", outline.label, parent.label);
                    self.target.try_to_make(what, &sql!(alter(outline), " INHERIT ", parent.name.sql()))?;
                }
            }
        }
        Ok(())
    }
}
