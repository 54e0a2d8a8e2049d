//! The types of widely used extensions. Those built on a built-in output function, such as `citext`, need nothing here.

pub(super) mod cube;
pub(super) mod hstore;
pub(super) mod intarray;
pub(super) mod isn;
pub(super) mod ltree;
pub(super) mod pgvector;
pub(super) mod postgis;
pub(super) mod seg;
