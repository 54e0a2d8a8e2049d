//! What two versions of a table differ in, and what that means for the rows that a consumer has.

use crate::base::Oid;
use crate::catalog::rows::Type;
use crate::catalog::{AttrDefault, Attribute, Column, Name, Relation, View};
use crate::types::{Lookup, base_type, type_with_parts};

/// A table as it is shown, and the catalog at its time.
#[derive(Clone, Copy)]
pub(super) struct Version<'a> {
    pub relation: &'a Relation,
    pub view: &'a View<'a>,
}

#[derive(Default)]
pub(super) struct Difference {
    /// Whether anything but its name differs.
    pub is_altered: bool,
    /// Whether it has been attached to another parent, or detached.
    pub is_moved: bool,
    /// What has given its rows other values, though a schema event spells out which.
    pub spelled_out: Option<&'static str>,
    /// What has given them another text, which only a server could work out from the earlier one.
    pub reprinted: Option<&'static str>,
    /// What has given them values that cannot be worked out at all.
    pub replaced: Option<&'static str>,
}

/// Columns, the key and the replica identity.
pub(super) fn has_same_shape(a: &Relation, b: &Relation) -> bool {
    let columns = |relation| {
        Relation::columns(relation).iter().map(|column| {
            let Attribute { attnum, atttypid, atttypmod, attnotnull, attgenerated, .. } = column.attribute;
            (attnum, column.name(), atttypid, atttypmod, attnotnull, attgenerated)
        })
    };
    columns(a).eq(columns(b)) && a.key() == b.key() && a.class.relreplident == b.class.relreplident
}

/// What a user's type is made of, as far as DDL can change that while a column has it.
#[derive(PartialEq)]
struct Makeup<'a> {
    oid: Oid,
    name: (Option<&'a Name>, &'a Name),
    labels: Vec<(Oid, Vec<u8>)>,
    fields: Vec<&'a Attribute>,
}

impl<'a> Version<'a> {
    fn stored(self, column: &Column) -> Option<&'a Attribute> {
        let all = self.view.members::<Attribute>(self.relation.oid());
        all.into_iter().find(|it| it.attnum == column.attribute.attnum)
    }

    /// A masked column's is the type that it is stored as.
    fn type_of(self, column: &Column) -> Oid {
        column.is_masked.then(|| self.stored(column)).flatten().map_or(column.type_oid(), |it| it.atttypid)
    }

    fn makeup(self, column: &Column) -> Vec<Makeup<'a>> {
        let parts = Some(self.type_of(column)).filter(|&it| it >= Oid::FIRST_NORMAL);
        let parts = parts.into_iter().flat_map(|oid| type_with_parts(oid, self.view));
        let makeup = |row: &'a Type| Makeup {
            oid: row.oid,
            name: (self.view.schema_name(row.typnamespace), &row.typname),
            labels: self.view.enum_labels(row.oid),
            fields: self.view.members::<Attribute>(row.typrelid).into_iter().filter(|it| !it.attisdropped).collect(),
        };
        parts.filter_map(|(oid, _)| self.view.get::<Type>(oid)).map(makeup).collect()
    }

    /// The type under any domains, and the function that prints it.
    fn base(self, column: &Column) -> (u8, Vec<u8>) {
        let base = base_type(self.type_of(column), self.view);
        let (kind, output) = base.map(|base| (base.entry.kind, base.entry.output)).unwrap_or_default();
        (kind, if output == b"varcharout" { b"textout".into() } else { output })
    }

    fn parents(self) -> Vec<Oid> {
        self.view.direct_parents(self.relation.oid()).iter().map(|class| class.oid).collect()
    }
}

impl Difference {
    pub fn between(before: Version<'_>, after: Version<'_>) -> Self {
        let (old, new) = (before.relation, after.relation);
        // A catalog that an earlier release saved has no bounds.
        let bounds = old.class.relpartbound.datum().zip(new.class.relpartbound.datum());
        let has_other_parents = before.parents() != after.parents() || bounds.is_some_and(|(old, new)| old != new);
        let is_moved = has_other_parents && (old.class.relispartition || new.class.relispartition);
        let is_altered = has_other_parents
            || !has_same_shape(old, new)
            || old.primary_key != new.primary_key
            || before.view.members::<AttrDefault>(old.oid()) != after.view.members::<AttrDefault>(new.oid());
        let mut difference = Self { is_altered, is_moved, ..Self::default() };
        for column in &new.columns {
            match old.column_numbered(column.attribute.attnum) {
                Some(earlier) => difference.add((before, earlier), (after, column)),
                None if column.attribute.atthasmissing => {
                    difference.spelled_out = Some("a column was added with a default")
                }
                None if old.column_named(column.name()).is_some() => {
                    difference.spelled_out = Some("a column has given its name to a new one");
                }
                None => {}
            }
        }
        difference
    }

    fn add(&mut self, (before, old): (Version<'_>, &Column), (after, new): (Version<'_>, &Column)) {
        let (mut reprinted, [then, now]) = (None, [before.makeup(old), after.makeup(new)]);
        let (was, is) = (&old.attribute, &new.attribute);
        self.is_altered |= then != now || (was.attidentity, was.attcollation) != (is.attidentity, is.attcollation);
        if before.type_of(old) != after.type_of(new) && before.base(old).1 != after.base(new).1 {
            reprinted = Some("a column's type was changed");
        }
        for (then, now) in then.iter().filter_map(|then| Some((then, now.iter().find(|it| it.oid == then.oid)?))) {
            const RENAMED: Option<&str> = Some("an enum's label was renamed");
            match then.labels.iter().all(|label| now.labels.contains(label)) {
                true => {}
                false if after.base(new).0 == b'e' && !new.is_masked => self.spelled_out = RENAMED,
                false => reprinted = RENAMED,
            }
            if !then.fields.iter().map(|it| it.attnum).eq(now.fields.iter().map(|it| it.attnum)) {
                reprinted = Some("a composite type's fields were changed");
            }
        }
        let remasked = (old.is_masked != new.is_masked).then_some("a column has come to be masked");
        self.replaced = self.replaced.or(remasked).or(reprinted.filter(|_| new.is_masked));
        self.reprinted = self.reprinted.or(reprinted);
        self.is_altered |= self.replaced.is_some();
    }
}
