//! Records for people to read: their kinds, fields and flags by name.
//!
//! Kinds have the names that the same major's pg_waldump gives them. A field has one name on every major.
//!
//! PostgreSQL's counterpart: access/rmgrdesc/.

mod heap;
mod kind;
mod layout;
mod others;
mod xact;

pub(crate) use heap::describe_masks;
pub(crate) use kind::Kind;

use super::{Body, Locator, Record, Rmgr, Tid};
use crate::base::{Lsn, Malformed, Timestamp};
use layout::Struct;

/// The name of each bit, from the lowest; empty for one that has none.
pub(crate) type FlagNames = &'static [&'static str];

#[derive(Debug, Clone, Copy)]
pub(crate) enum Field<'a> {
    Number(u64),
    Bool(bool),
    /// One of a fixed set of ASCII words.
    Word(&'a str),
    /// In no known encoding.
    Text(&'a [u8]),
    Bytes(&'a [u8]),
    Lsn(Lsn),
    Time(Timestamp),
    File(Locator),
    Tid(Tid),
    Flags(u32, FlagNames),
}

impl Field<'_> {
    pub fn number(number: impl Into<u64>) -> Self {
        Self::Number(number.into())
    }

    pub fn size(size: usize) -> Self {
        Self::Number(size as u64)
    }
}

/// What a description is written to. Within a list, names are ignored.
pub(crate) trait Fields {
    fn put(&mut self, name: &str, field: Field<'_>);
    fn open_list(&mut self, name: &str);
    fn open_group(&mut self, name: &str);
    /// Ends the innermost list or group.
    fn close(&mut self);
}

type Described = Result<(), Malformed>;

/// Writes the fields of a record's own data. After an error, lists and groups may be left open.
pub(crate) fn describe(record: Record<'_>, body: &Body<'_>, out: &mut dyn Fields) -> Described {
    let main = Struct::new(body.main, body.major, out);
    match record.rmgr() {
        Rmgr::HEAP | Rmgr::HEAP2 => heap::describe(record, body, main),
        Rmgr::XACT => xact::describe(record, body, main),
        rmgr => others::describe(rmgr, record.info(), main),
    }
}

fn list<'a>(out: &mut dyn Fields, name: &str, items: impl IntoIterator<Item = Field<'a>>) {
    out.open_list(name);
    items.into_iter().for_each(|item| out.put("", item));
    out.close();
}

/// A fork's name, as in its file's.
pub(crate) fn fork(number: u32) -> Field<'static> {
    layout::choice(number, layout::FORKS)
}
