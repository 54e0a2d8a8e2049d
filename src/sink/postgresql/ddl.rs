//! Repeats on the target what one stretch of DDL did to the source's tables.
//!
//! Each step looks first, and does only what the target lacks. So a step that a parent has done for its partitions is not
//! done again, and neither is one that the user has done by hand after a refusal.

use std::sync::Arc;

use super::Applier;
use super::backlog::Alteration;
use super::look::Found;
use super::making::{alter, alter_alone};
use super::target::Applied;
use crate::base::Set;
use crate::format::sql::definition::{Outline, OutlineColumn};
use crate::format::sql::syntax::{join, quoted, sql};

/// A table that is there both before and after.
type Pair<'a> = (&'a Outline, &'a Outline);

/// The columns that it has both before and after.
fn kept<'a>((before, after): Pair<'a>) -> impl Iterator<Item = (&'a OutlineColumn, &'a OutlineColumn)> {
    after.columns.iter().filter_map(|new| Some((before.column(new.attribute.attnum)?, new)))
}

/// The numbers and bounds by which it belongs to other tables.
fn links(outline: &Outline) -> impl PartialEq {
    (Vec::from_iter(outline.parents.iter().map(|parent| parent.oid)), outline.bound.clone(), outline.is_partition)
}

impl Applier {
    pub fn alter(&mut self, mut alterations: Vec<Alteration>) -> Applied {
        self.plans.clear();
        if self.via_root {
            self.leave_out_partitions(&mut alterations)?;
        }
        alterations.sort_by_key(|it| it.after.as_ref().or(it.before.as_ref()).map(|table| table.outline.depth()));
        let pairs =
            alterations.iter().filter_map(|it| Some((&it.before.as_ref()?.outline, &it.after.as_ref()?.outline)));
        let pairs: Vec<Pair<'_>> = pairs.collect();

        for &(before, _) in pairs.iter().filter(|(before, after)| links(before) != links(after)) {
            self.unlink(before)?;
        }
        self.drop_tables(&alterations)?;
        self.rename_tables(&alterations)?;
        self.alter_types(&pairs)?;
        for step in [Self::drop_columns, Self::rename_columns, Self::loosen] {
            pairs.iter().try_for_each(|&pair| {
                self.target.look(&pair.1.name)?.map_or(Ok(()), |found| step(self, pair, &found))
            })?;
        }
        for table in alterations.iter().filter(|it| it.is_reloaded || it.is_entering).filter_map(|it| it.after.as_ref())
        {
            if self.target.look(&table.outline.name)?.is_some_and(|found| !found.is_partitioned) {
                self.target.run(&sql!("CALL pg_temp.empty(", table.outline.name.constant, ", false)"))?;
            }
        }
        pairs.iter().try_for_each(|&pair| self.change_columns(pair))?;

        for Alteration { after, is_entering, is_leaving, .. } in &alterations {
            let Some(table) = after.as_ref().filter(|_| !is_leaving) else { continue };
            let found = self.ensure(table)?;
            if *is_entering {
                self.conform(&table.outline, &found)?;
            }
            self.unsettled.insert(table.outline.oid, Arc::clone(table));
        }
        Ok(())
    }

    /// With `--via-root`, the target has a partition's rows in its root, and no table for it.
    fn leave_out_partitions(&mut self, alterations: &mut [Alteration]) -> Applied {
        for Alteration { before, after, is_entering, .. } in alterations.iter_mut() {
            let was_partition = before.take_if(|table| table.outline.is_partition).is_some();
            if after.take_if(|table| table.outline.is_partition).is_some()
                && let Some(table) = before.take()
                && self.target.look(&table.outline.name)?.is_some()
            {
                self.target.run(&sql!("CALL pg_temp.empty(", table.outline.name.constant, ", true)"))?;
            }
            *is_entering |= was_partition;
        }
        Ok(())
    }

    fn unlink(&mut self, outline: &Outline) -> Applied {
        for (oid, parent) in self.target.look(&outline.name)?.map(|found| found.parents).unwrap_or_default() {
            match self.target.holds(&sql!("(SELECT relkind = 'p' FROM pg_catalog.pg_class WHERE oid = ", oid, ")"))? {
                true => self.target.run(&sql!("ALTER TABLE ", parent, " DETACH PARTITION ", outline.name.sql()))?,
                false => self.target.run(&sql!(alter(outline), " NO INHERIT ", parent))?,
            }
        }
        Ok(())
    }

    /// In one statement, since they may refer to each other. One that is only no longer followed stays as it is.
    fn drop_tables(&mut self, alterations: &[Alteration]) -> Applied {
        let gone = alterations
            .iter()
            .filter(|it| it.after.is_none() || it.is_leaving)
            .filter_map(|it| Some((it, it.before.as_ref()?)));
        let mut names = Vec::new();
        for (alteration, table) in gone {
            self.unsettled.remove(&table.outline.oid);
            names.extend((!alteration.is_leaving).then(|| table.outline.name.sql()));
        }
        if names.is_empty() { Ok(()) } else { self.target.run(&sql!("DROP TABLE IF EXISTS ", join(names, ", "))) }
    }

    fn rename_tables(&mut self, alterations: &[Alteration]) -> Applied {
        let lasting = alterations.iter().filter_map(|it| Some((&it.before.as_ref()?.outline, it.after.as_ref()?)));
        for (before, table) in lasting.filter(|(before, table)| before.name != table.outline.name) {
            let after = &table.outline;
            if self.target.look(&before.name)?.is_some() {
                self.target.rename("TABLE", after.oid, &before.name, &after.name)?;
            }
            self.renamed.insert(after.oid, Arc::clone(table));
        }
        Ok(())
    }

    fn alter_types(&mut self, pairs: &[Pair<'_>]) -> Applied {
        let mut done = Set::default();
        for (old, after) in pairs.iter().flat_map(|&(before, after)| before.types.iter().map(move |old| (old, after))) {
            match after.types.iter().find(|new| new.oid == old.oid) {
                // A composite's new field may be of a new type.
                Some(new) if done.insert(old.oid) => {
                    let is_unknown = |oid| pairs.iter().all(|(before, _)| before.types.iter().all(|it| it.oid != oid));
                    let parts = after
                        .types
                        .iter()
                        .take_while(|it| it.oid != new.oid)
                        .filter(|it| old.kind != new.kind && is_unknown(it.oid));
                    parts.into_iter().try_for_each(|part| self.target.make_type(part).map(drop))?;
                    self.target.alter_type(old, new)?;
                }
                None if after.types.iter().any(|new| new.name == old.name) && done.insert(old.oid) => {
                    self.target.set_aside(&old.name)?
                }
                _ => {}
            }
        }
        pairs.iter().try_for_each(|(_, after)| self.make_types(after))
    }

    fn drop_columns(&mut self, (before, after): Pair<'_>, found: &Found) -> Applied {
        // A generated column comes after those that it rests on.
        for column in before.columns.iter().rev().filter(|old| after.column(old.attribute.attnum).is_none()) {
            if found.column(column).is_some_and(|own| !own.is_inherited) {
                self.target.run(&sql!(alter_alone(after, found), " DROP IF EXISTS ", column.name))?;
            }
        }
        Ok(())
    }

    /// Names may be swapped, so each goes by way of one that is free.
    fn rename_columns(&mut self, pair: Pair<'_>, found: &Found) -> Applied {
        let is_due = |(old, new): &(&OutlineColumn, &OutlineColumn)| {
            old.name != new.name && found.column(old).is_some_and(|own| !own.is_inherited)
        };
        let passing = |column: &OutlineColumn| format!("\"walrow {}\"", column.attribute.attnum).into_bytes();
        let first = kept(pair).filter(is_due).map(|(old, _)| (old.name.clone(), passing(old)));
        let then = kept(pair).filter(is_due).map(|(_, new)| (passing(new), new.name.clone()));
        first.chain(then).try_for_each(|(from, to)| self.target.run(&sql!(alter(pair.1), " RENAME ", from, " TO ", to)))
    }

    /// Takes away what no longer holds. What holds instead is added when the transaction is over.
    fn loosen(&mut self, pair @ (before, after): Pair<'_>, found: &Found) -> Applied {
        let has_other_key =
            (&before.primary_key, before.is_key_deferrable) != (&after.primary_key, after.is_key_deferrable);
        if let Some((key, false)) =
            found.primary_key.as_ref().filter(|_| has_other_key && !before.primary_key.is_empty())
        {
            self.target.run(&sql!(alter(after), " DROP CONSTRAINT ", key))?;
        }
        for (old, new, own) in kept(pair).filter_map(|(old, new)| Some((old, new, found.column(new)?))) {
            let (was, is, column) =
                (&old.attribute, &new.attribute, sql!(alter_alone(after, found), " ALTER ", new.name));
            if own.is_identity && old.identity.is_some() && was.attidentity != is.attidentity {
                self.target.run(&sql!(column, " DROP IDENTITY"))?;
            }
            if own.is_not_null && was.attnotnull && !is.attnotnull {
                self.target.run(&sql!(column, " DROP NOT NULL"))?;
            }
            match () {
                () if old.expression == new.expression && was.atthasdef == is.atthasdef => {}
                () if is.attgenerated == b'v' && own.is_inherited => {}
                () if is.attgenerated == b'v' => {
                    self.target.run(&sql!(alter(after), " DROP ", new.name))?;
                    self.add_column(after, new, None)?;
                }
                // From here on, it gets the source's values.
                () if own.is_generated
                    && !own.is_inherited
                    && (!is.atthasdef || old.attribute.attname == new.attribute.attname) =>
                {
                    self.target.run(&sql!(alter(after), " ALTER ", new.name, " DROP EXPRESSION"))?;
                }
                () if own.has_default && !own.is_generated => self.target.run(&sql!(column, " DROP DEFAULT"))?,
                () => {}
            }
        }
        Ok(())
    }

    /// Gives columns their new types, and adds the new ones.
    fn change_columns(&mut self, pair @ (before, after): Pair<'_>) -> Applied {
        let Some(found) = self.target.look(&after.name)? else { return Ok(()) };
        for (old, new) in kept(pair) {
            let data_type =
                |it: &OutlineColumn| (it.attribute.atttypid, it.attribute.atttypmod, it.attribute.attcollation);
            if data_type(old) != data_type(new) && found.column(new).is_some_and(|own| !own.is_inherited) {
                self.retype(after, new, &found)?;
            }
        }
        for new in after
            .columns
            .iter()
            .filter(|new| before.column(new.attribute.attnum).is_none() && found.column(new).is_none())
        {
            self.add_column(after, new, new.missing.as_ref())?;
        }
        Ok(())
    }

    /// A cast gives the right values where the source has not rewritten its rows, and then it cannot fail. So if it does
    /// fail, all rows are about to come again.
    pub fn retype(&mut self, outline: &Outline, column: &OutlineColumn, found: &Found) -> Applied {
        let (start, own) = (sql!(alter(outline), " ALTER ", column.name), found.column(column));
        if own.is_some_and(|own| own.has_default && !own.is_generated) {
            self.target.run(&sql!(start, " DROP DEFAULT"))?;
        }
        if own.is_some_and(|own| own.is_identity && column.is_masked) {
            self.target.run(&sql!(start, " DROP IDENTITY"))?;
        }
        let change = sql!(start, " TYPE ", column.data_type, column.collation);
        if own.is_some_and(|own| own.is_generated) {
            return self.target.run(&change);
        }
        let cast =
            sql!("CALL pg_temp.in_utc(", quoted(&sql!(change, " USING ", column.name, "::", column.data_type)), ")");
        match self.target.tentatively(|target| target.run(&cast)) {
            Err(failure) if ["22", "23", "42846", "42804"].iter().any(|code| failure.sqlstate().starts_with(code)) => {
                self.target.run(&sql!("CALL pg_temp.empty(", outline.name.constant, ", true); ", change, " USING NULL"))
            }
            cast => cast,
        }
    }

    /// Gives the columns that it has now to an emptied table, whose DDL was not followed for a time.
    fn conform(&mut self, outline: &Outline, found: &Found) -> Applied {
        let is_gone = |name: &Vec<u8>| outline.columns.iter().all(|column| *column.attribute.attname != **name);
        for own in found.columns.iter().filter(|own| !own.is_inherited && is_gone(&own.name) && outline.is_partition) {
            self.target.run(&sql!(alter(outline), " DROP ", own.identifier))?;
        }
        for column in &outline.columns {
            match found.column(column) {
                None => self.add_column(outline, column, None)?,
                Some(own) if own.is_inherited || found.is_partitioned => {}
                Some(own) => {
                    self.retype(outline, column, found)?;
                    if own.is_not_null && !column.attribute.attnotnull {
                        self.target.attempt(&sql!(alter(outline), " ALTER ", column.name, " DROP NOT NULL"))?;
                    }
                }
            }
        }
        Ok(())
    }
}
