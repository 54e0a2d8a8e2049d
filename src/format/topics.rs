//! The names of topics, for sinks that route messages.

use super::{OptionError, PluginOption};
use crate::catalog::Relation;
use crate::types::Session;

/// Names topics as Debezium does.
pub(super) struct Topics {
    pub prefix: String,
    /// The topics of what belongs to no table.
    pub message: String,
    pub schema: String,
    pub transaction: String,
}

impl Default for Topics {
    fn default() -> Self {
        Self::under("walrow")
    }
}

fn is_legal(character: char) -> bool {
    character.is_ascii_alphanumeric() || "._-".contains(character)
}

impl Topics {
    fn under(prefix: &str) -> Self {
        let [message, schema, transaction] =
            ["message", "schema", "transaction"].map(|name| format!("{prefix}.{name}"));
        Self { prefix: prefix.into(), message, schema, transaction }
    }

    pub fn new(prefix: PluginOption<'_>) -> Result<Self, OptionError> {
        match prefix.value {
            Some(value) if !value.is_empty() && value.chars().all(is_legal) => Ok(Self::under(value)),
            _ => Err(prefix.invalid("give it a name of ASCII letters, digits, dots, hyphens and underscores")),
        }
    }

    /// `prefix.schema.table`, with `_` for each character that Kafka does not allow.
    pub fn of_table(&self, relation: &Relation, session: &Session) -> String {
        // A name with no UTF-8 form is left as it is, and those bytes become underscores too.
        let name = session.utf8_or_raw([relation.schema(), b".", relation.name()].concat());
        format!("{}.{}", self.prefix, String::from_utf8_lossy(&name).replace(|character| !is_legal(character), "_"))
    }
}

/// `topic#number`. Several tables' names can give the same topic, and the number tells a sink which one this is.
/// What belongs to no table has its bare topic for an address.
pub(super) fn address(topic: &str, [schema, table]: [&[u8]; 2]) -> String {
    format!("{topic}#{:08x}", crc32c::crc32c(&[schema, b"\0", table].concat()))
}
