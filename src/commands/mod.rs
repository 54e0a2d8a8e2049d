//! A file or folder a command: the library's front door.

mod backups;
#[cfg(feature = "arrow")]
mod columns;
mod decoder;
mod doctor;
mod export;
mod follow;
mod history;
mod inspect;
mod log;
mod operation;
#[cfg(feature = "arrow")]
mod parquet_folder;
mod serve;
mod split;
mod spool;
mod today;
mod undo;
mod verify;

pub use decoder::{Decoder, save_catalog};
pub use doctor::{DoctorOptions, doctor};
pub use export::{Export, ExportOptions};
pub use follow::{Follower, SnapshotRequest, Status};
pub use history::HistoryOptions;
pub use inspect::{Grouping, Hex, InspectOptions, Inspection, PageName, inspect};
pub use log::LogOptions;
pub use operation::Operation;
pub use serve::{Server, SlotInfo, Slots};
pub use split::split;
use spool::Spool;
pub use undo::UndoOptions;
pub use verify::{VerifyOptions, verify};
