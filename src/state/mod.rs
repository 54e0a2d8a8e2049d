//! What `follow` and `serve` store, with its versions, and the folder that holds it.

pub(crate) mod disk;
mod folder;
mod slot_state;
mod stored;

pub(crate) use folder::{Folder, unusable};
pub(crate) use slot_state::{Delivered, Restart, SlotState};
pub(crate) use stored::Stored;
