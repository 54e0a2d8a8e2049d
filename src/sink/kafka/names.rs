//! Gives each table a topic of its own.
//!
//! The usual name has `_` for every character that Kafka does not allow, and Kafka refuses a topic that differs from
//! another only in `.` against `_`. So two tables can want the same one, where their keys would overwrite each other.
//! The first to send a message gets it, and any other has its number added.
//!
//! Invariant: a table's topic never changes, since the owners are saved in the sink's mark.

use std::collections::BTreeMap;

/// The owner of a name that the broker refuses.
const NOBODY: &str = "";

/// The number of the table that has each usual name, by that name as Kafka compares it.
#[derive(Default)]
pub(super) struct Names(BTreeMap<String, String>);

/// The usual topic and the table's number.
fn split(address: &str) -> (&str, &str) {
    address.split_once('#').unwrap_or((address, NOBODY))
}

impl Names {
    pub fn from_bytes(bytes: &[u8]) -> Self {
        let text = String::from_utf8_lossy(bytes);
        Self(text.lines().map(split).map(|(name, owner)| (name.into(), owner.into())).collect())
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        self.0.iter().flat_map(|(name, owner)| [name, "#", owner, "\n"]).flat_map(str::bytes).collect()
    }

    /// The topic for an address, and whether that is the usual one.
    pub fn topic(&mut self, address: &str) -> (String, bool) {
        let (usual, table) = split(address);
        let is_owner =
            table == NOBODY || self.0.entry(usual.replace('.', "_")).or_insert_with(|| table.into()) == table;
        (if is_owner { usual.into() } else { format!("{usual}-{table}") }, is_owner)
    }

    /// The usual topic collides with one that this state did not make. False if there is no other name to try.
    pub fn give_up(&mut self, address: &str) -> bool {
        let (usual, table) = split(address);
        let owner = self.0.get_mut(&usual.replace('.', "_")).filter(|owner| table != NOBODY && *owner == table);
        owner.map(|owner| NOBODY.clone_into(owner)).is_some()
    }
}
