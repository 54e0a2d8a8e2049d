//! The users' types on the target: enums, domains, composites and ranges. Those of extensions have to be there.

use super::target::{Applied, Target};
use crate::base::Oid;
use crate::format::sql::definition::{QualifiedName, TypeKind, UserType};
use crate::format::sql::syntax::{join, quoted, sql};

impl Target {
    pub fn make_schema(&mut self, name: &QualifiedName) -> Applied {
        // IF NOT EXISTS would take the right to make one even so.
        match self.holds(&sql!("pg_catalog.to_regnamespace(", name.schema_constant, ") IS NULL"))? {
            true => self.run(&sql!("CREATE SCHEMA ", name.schema)),
            false => Ok(()),
        }
    }

    /// Gives a `kind` of object its new name and schema, by way of a name that is free in both.
    pub fn rename(&mut self, kind: &str, oid: Oid, from: &QualifiedName, to: &QualifiedName) -> Applied {
        let alter = |schema: &[u8], name: &[u8]| sql!("ALTER ", kind, " ", schema, ".", name);
        if from.schema == to.schema {
            return self.run(&sql!(alter(&from.schema, &from.name), " RENAME TO ", to.name));
        }
        let passing = format!("walrow_{oid}").into_bytes();
        self.make_schema(to)?;
        self.run(&sql!(alter(&from.schema, &from.name), " RENAME TO ", passing))?;
        self.run(&sql!(alter(&from.schema, &passing), " SET SCHEMA ", to.schema))?;
        self.run(&sql!(alter(&to.schema, &passing), " RENAME TO ", to.name))
    }

    fn has_type(&mut self, name: &QualifiedName) -> Applied<bool> {
        self.holds(&sql!("pg_catalog.to_regtype(", name.constant, ") IS NOT NULL"))
    }

    /// An enum's labels in order, or the identifiers of a composite's fields.
    fn members(&mut self, name: &QualifiedName) -> Applied<Vec<Vec<u8>>> {
        let this = sql!("pg_catalog.to_regtype(", name.constant, ")");
        let labels = sql!("SELECT enumlabel::text, enumsortorder FROM pg_catalog.pg_enum WHERE enumtypid = ", this);
        let fields = "SELECT pg_catalog.quote_ident(attname), attnum FROM pg_catalog.pg_attribute, pg_catalog.pg_type t \
                      WHERE attrelid = typrelid AND attnum > 0 AND NOT attisdropped AND t.oid = ";
        let rows = self.ask(&sql!(labels, " UNION ALL ", fields, this, " ORDER BY 2"))?;
        Ok(rows.into_iter().filter_map(|row| row.into_iter().next()?).collect())
    }

    /// Frees the name of a type that the source no longer has under it. Columns may have the type for a moment yet.
    pub fn set_aside(&mut self, name: &QualifiedName) -> Applied {
        if self.has_type(name)? && self.attempt(&sql!("DROP TYPE ", name.sql()))?.is_some() {
            let oid = self.ask(&sql!("SELECT pg_catalog.to_regtype(", name.constant, ")::oid"))?;
            let oid = oid.into_iter().flatten().flatten().next().unwrap_or_default();
            self.run(&sql!("ALTER TYPE ", name.sql(), " RENAME TO walrow_former_", oid))?;
        }
        Ok(())
    }

    /// Makes a type that is missing, and an enum's missing labels. Returns the statements for those.
    pub fn make_type(&mut self, UserType { name, kind, .. }: &UserType) -> Applied<Vec<Vec<u8>>> {
        let (wanted, definition) = match kind {
            TypeKind::Enum(labels) => {
                let list = join(labels.iter().map(|(_, label)| quoted(label)), ", ");
                (labels.iter().map(|(_, label)| label).collect(), sql!("TYPE ", name.sql(), " AS ENUM (", list, ")"))
            }
            TypeKind::Composite(fields) => {
                let list = join(fields.iter().map(|(_, name, data_type)| sql!(name, " ", data_type)), ", ");
                (fields.iter().map(|(_, name, _)| name).collect(), sql!("TYPE ", name.sql(), " AS (", list, ")"))
            }
            TypeKind::Domain(base) => (Vec::new(), sql!("DOMAIN ", name.sql(), " AS ", base)),
            TypeKind::Range(subtype) => (Vec::new(), sql!("TYPE ", name.sql(), " AS RANGE (subtype = ", subtype, ")")),
        };
        if self.has_type(name)? {
            let present = if wanted.is_empty() { Vec::new() } else { self.members(name)? };
            // One that no column has may be left from a type that the source has dropped.
            if present.iter().eq(wanted.iter().copied()) || self.attempt(&sql!("DROP TYPE ", name.sql()))?.is_some() {
                return if matches!(kind, TypeKind::Enum(_)) {
                    self.add_labels(name, &wanted, &present)
                } else {
                    Ok(Vec::new())
                };
            }
        }
        self.make_schema(name)?;
        self.run(&sql!("CREATE ", definition)).map(|()| Vec::new())
    }

    fn add_labels(&mut self, name: &QualifiedName, wanted: &[&Vec<u8>], present: &[Vec<u8>]) -> Applied<Vec<Vec<u8>>> {
        let mut statements = Vec::new();
        for (at, label) in wanted.iter().enumerate().filter(|(_, label)| !present.contains(label)) {
            let next = wanted[at..].iter().find(|label| present.contains(label));
            let place = next.map(|next| sql!(" BEFORE ", quoted(next))).unwrap_or_default();
            statements.push(sql!("ALTER TYPE ", name.sql(), " ADD VALUE IF NOT EXISTS ", quoted(label), place));
        }
        statements.iter().try_for_each(|statement| self.run(statement)).map(|()| statements)
    }

    /// Repeats what DDL did to a type, but for new labels.
    pub fn alter_type(&mut self, before: &UserType, after: &UserType) -> Applied {
        if before.name != after.name && self.has_type(&before.name)? {
            self.set_aside(&after.name)?;
            self.rename("TYPE", after.oid, &before.name, &after.name)?;
        }
        if before.kind == after.kind || !self.has_type(&after.name)? {
            return Ok(());
        }
        let (present, alter) = (self.members(&after.name)?, sql!("ALTER TYPE ", after.name.sql()));
        // Names may be swapped, so each goes by way of one that is free.
        let (mut first, mut then) = (Vec::new(), Vec::new());
        match (&before.kind, &after.kind) {
            (TypeKind::Enum(old), TypeKind::Enum(new)) => {
                for (oid, from) in old.iter().filter(|(_, label)| present.contains(label)) {
                    let Some((_, to)) = new.iter().find(|(known, to)| known == oid && to != from) else { continue };
                    first.push(sql!(" RENAME VALUE ", quoted(from), format!(" TO 'walrow {oid}'")));
                    then.push(sql!(format!(" RENAME VALUE 'walrow {oid}' TO "), quoted(to)));
                }
            }
            (TypeKind::Composite(old), TypeKind::Composite(new)) => {
                for (number, from, _) in old {
                    match new.iter().find(|field| field.0 == *number) {
                        None => first.push(sql!(" DROP ATTRIBUTE ", from)),
                        Some((_, to, _)) if to != from => {
                            first.push(sql!(" RENAME ATTRIBUTE ", from, format!(" TO walrow_{number}")));
                            then.push(sql!(format!(" RENAME ATTRIBUTE walrow_{number} TO "), to));
                        }
                        Some(_) => {}
                    }
                }
                let added = new.iter().filter(|field| old.iter().all(|known| known.0 != field.0));
                then.extend(added.map(|(_, name, data_type)| sql!(" ADD ATTRIBUTE ", name, " ", data_type)));
            }
            _ => {}
        }
        first.iter().chain(&then).try_for_each(|action| self.run(&sql!(alter, action)))
    }
}
