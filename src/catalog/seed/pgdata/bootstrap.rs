//! The few columns that have to be found by their offsets, before `pg_attribute` can say where any other lies.

use std::path::Path;

use crate::base::{Cursor, Major, Malformed, Oid};
use crate::catalog::layout::oid_in;
use crate::catalog::{Attribute, CatalogError, Field, Kind, Name};
use crate::tuple::Tuple;
use crate::wal::Locator;

/// Both catalogs begin with an OID and a name, unless that OID is the row's own and so in the header.
fn oid_and_name(tuple: Tuple<'_>, is_in_header: bool) -> Result<(Oid, Name), Malformed> {
    const NAMEDATALEN: usize = 64;
    let (header, data) = tuple.split()?;
    let mut data = Cursor::new(data);
    let oid = if is_in_header { oid_in(header)? } else { data.take(4)? };
    Ok((Oid::from_datum(oid)?, Name::from_datum(data.take(NAMEDATALEN)?)?))
}

/// The name and storage of one of `pg_attribute`'s own columns; `None` for any other row.
pub(super) fn attribute(tuple: Tuple<'_>, major: Major) -> Result<Option<Attribute>, Malformed> {
    let [attlen, attalign] = major.offsets().attribute;
    let (_, data) = tuple.split()?;
    let ((attrelid, attname), mut numbers) = (oid_and_name(tuple, false)?, Cursor::at(data, attlen)?);
    let (attlen, attnum, attalign) = (numbers.i16()?, numbers.i16()?, Cursor::at(data, attalign)?.u8()?);
    let is_own = attrelid == Kind::Attribute.oid() && attnum > 0;
    // No column that can be null comes before a kept one of fixed length.
    let attnotnull = true;
    Ok(is_own.then(|| Attribute { attrelid, attname, attlen, attnum, attalign, attnotnull, ..Attribute::default() }))
}

/// A row of `pg_database`.
pub(super) struct Database {
    name: Name,
    is_template: bool,
    /// Its tablespace and OID.
    pub place: Locator,
}

impl Database {
    pub fn read(tuple: Tuple<'_>, major: Major) -> Result<Self, Malformed> {
        let [datistemplate, dattablespace] = major.offsets().database;
        let (_, data) = tuple.split()?;
        let ((database, name), tablespace) =
            (oid_and_name(tuple, !major.since(12))?, Oid(Cursor::at(data, dattablespace)?.u32()?));
        let is_template = Cursor::at(data, datistemplate)?.u8()? != 0;
        Ok(Self { name, is_template, place: Locator { tablespace, database, number: Oid::INVALID } })
    }

    /// The one that is `wanted`, or else the only one that a user made, or else `postgres`.
    pub fn choose<'a>(all: &'a [Self], wanted: Option<&str>, path: &Path) -> Result<&'a Self, CatalogError> {
        let named = |name: &str| all.iter().find(|database| *database.name == *name.as_bytes());
        let ordinary = all.iter().filter(|database| !database.is_template);
        let made: Vec<_> = ordinary.clone().filter(|database| *database.name != *b"postgres").collect();
        let chosen = match (wanted, &made[..]) {
            (Some(name), _) => named(name),
            (None, []) => named("postgres"),
            (None, [only]) => Some(*only),
            (None, _) => None,
        };
        chosen.ok_or_else(|| {
            let mut names: Vec<_> = ordinary.map(|database| database.name.to_string()).collect();
            names.sort();
            CatalogError::WhichDatabase { path: path.to_owned(), wanted: wanted.map(String::from), names }
        })
    }
}
