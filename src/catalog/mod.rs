//! What table, columns and types a file number meant at an LSN, to a given transaction.
//!
//! walrow keeps a versioned copy of the few catalogs that it needs. A [`Seed`] gives their rows at one moment, usually
//! a later one than the WAL. A first pass over the log collects the committed changes in between, with which the seed
//! is rewound to where decoding starts. From there a [`Catalog`] follows the log forward.
//!
//! Invariant: a change at LSN L sees the rows committed before L, and those that its own transaction wrote before L in
//! subtransactions that did not abort. That one rule stands in for PostgreSQL's historic snapshots, command ids and
//! rewrite mappings (replication/logical/snapbuild.c).

mod cache;
mod chunks;
mod edit;
mod error;
mod field;
mod files;
mod follow;
mod layout;
pub(crate) mod node_tree;
mod objects;
mod relation;
mod rewind;
pub(crate) mod rows;
#[cfg(any(test, fuzzing))]
pub(crate) mod samples;
mod seed;
mod store;
#[cfg(any(test, fuzzing))]
mod tests;
mod tracker;
mod view;

pub(crate) use cache::Cache;
use chunks::Chunks;
pub(crate) use edit::{Journal, Touched};
pub use error::CatalogError;
use field::{ARRAY_HEADER, Cell, Field};
pub(crate) use field::{Name, Var};
pub(crate) use files::Files;
pub(crate) use follow::{Catalog, SharedStore};
use layout::Layouts;
pub(crate) use node_tree::{Node, Tree};
pub(crate) use objects::ObjectChange;
pub use relation::{Column, Relation};
pub(crate) use rewind::{Collector, Findings, Opaque};
pub(crate) use rows::{AttrDefault, Attribute, Class, Collation, Database, Index, Namespace, Operator, Proc, Type};
use rows::{CatalogRow, Group, Key, Kind, Row};
pub(crate) use rows::{Publication, PublicationNamespace, PublicationRel};
pub(crate) use seed::{Fetched, Seed};
pub(crate) use store::{Moment, Store};
use tracker::{Tracker, Write};
pub(crate) use view::View;
