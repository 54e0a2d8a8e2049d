//! Why a value could not be printed, or a setting not be used.

use super::ObjectKind;
use crate::base::{Malformed, Oid};

/// Says only what is wrong with a value: the caller knows its table, column and LSN.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub(crate) enum ValueError {
    #[error(transparent)]
    Malformed(#[from] Malformed),
    #[error("the catalog has no {kind} with OID {oid}")]
    Missing { kind: &'static str, oid: Oid },
    #[error("the bytes 0x{character:02x} in encoding {from} have no equivalent in encoding {to}")]
    Untranslatable { character: u64, from: &'static str, to: &'static str },
    #[error("type {0} has no binary form")]
    NoBinary(Oid),
    #[error("the binary form of type {0} is unknown, because its send function is {1}; ask for text instead")]
    UnknownBinary(Oid, Box<str>),
    #[error("the printer registered for type {0} failed: {1}")]
    Registered(Oid, Box<str>),
}

impl ValueError {
    pub(super) fn missing(kind: ObjectKind, oid: Oid) -> Self {
        Self::Missing { kind: if kind == ObjectKind::Namespace { "schema" } else { "type" }, oid }
    }
}

/// Fails with `what` as the description of a malformed value.
#[cold]
pub(super) fn malformed<T>(what: &'static str) -> Result<T, ValueError> {
    Err(Malformed(what).into())
}

/// A setting that PostgreSQL would refuse too, or that needs something which this machine lacks.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[expect(missing_docs, reason = "each field is a part of the message, and is named for it")]
pub enum SettingError {
    /// No setting of this name shapes values.
    #[error("{name:?} is not a setting that shapes values; use one of {}", super::settings::NAMES.join(", "))]
    #[non_exhaustive]
    Unknown { name: String },
    /// The setting cannot take this value.
    #[error("{value:?} is not a usable value for {name}: {remedy}")]
    #[non_exhaustive]
    Invalid { name: &'static str, value: String, remedy: String },
}
