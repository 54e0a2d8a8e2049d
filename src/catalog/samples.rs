//! The catalog that goes with [`FIXTURE`], for the unit tests of this part and of those that describe tables.

use std::path::Path;
use std::sync::LazyLock;

use super::{Class, Relation, Seed, Store, View};
use crate::base::{Lsn, Xid};
use crate::types::{Encoding, Printers, Session, Settings};
use crate::wal::samples::{FIXTURE, MAJOR, parse};
use crate::wal::{Content, Operation};

pub(super) static SEED: LazyLock<Seed> = LazyLock::new(|| {
    Seed::load(&Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/catalog-v1/catalog")).unwrap()
});

/// As it was before the fixture's DDL.
pub(crate) static VIEW: LazyLock<View<'_>> = LazyLock::new(|| {
    static STORE: LazyLock<Store> = LazyLock::new(|| SEED.clone().into_store(SEED.since));
    View::new(&STORE, Xid::INVALID, Lsn(1))
});

pub(crate) static SESSION: LazyLock<Session> = LazyLock::new(session);

pub(crate) fn session() -> Session {
    let mut session = Session::new(MAJOR, Encoding::UTF8, &Settings::default(), &Printers::default()).unwrap();
    session.database = SEED.database;
    session
}

pub(crate) fn class(name: &str) -> &'static Class {
    VIEW.all::<Class>().find(|class| *class.relname == *name.as_bytes()).unwrap()
}

/// A table, and the tuples that were inserted into it.
pub(crate) fn table(name: &str) -> (Relation, Vec<&'static [u8]>) {
    let class = class(name);
    let tuples = FIXTURE.records.iter().filter_map(|bytes| match parse(bytes, Lsn(1), MAJOR).unwrap().2 {
        Content::Heap(heap) if heap.file.number == class.relfilenode => match heap.operation {
            Operation::Insert(insert) => Some(insert.tuple),
            _ => None,
        },
        _ => None,
    });
    (Relation::new(class, &VIEW, &SESSION).unwrap(), tuples.collect())
}
