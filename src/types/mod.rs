//! A datum's text, binary and JSON forms, given a type description.

mod lookup;

pub(crate) use lookup::{Field, Lookup, Object, ObjectKind, TypeEntry};
