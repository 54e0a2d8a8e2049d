//! What every part shares: PostgreSQL's kinds of number, a checked cursor over bytes, and a thread pool.

mod choice;
mod compression;
mod cursor;
#[cfg(any(test, fuzzing))]
pub(crate) mod fuzz;
mod major;
mod naming;
mod numbers;
mod pglz;
mod pool;
mod spill_error;
mod text_file;
mod vec_writer;
mod xid_set;

pub use choice::Choice;
pub(crate) use choice::choice;
pub(crate) use compression::Compression;
pub(crate) use cursor::{Cursor, Malformed};
pub use major::Major;
pub(crate) use major::{V9_5, V9_6};
pub(crate) use naming::naming;
pub use numbers::{Lsn, Oid, Timeline, Timestamp, Xid};
pub(crate) use pool::{Pool, Task, drop_elsewhere, lock, with_deep_stack};
pub use spill_error::SpillError;
pub use text_file::read_text_file;
pub(crate) use vec_writer::{Out, VecWriter};
pub(crate) use xid_set::XidSet;

/// A hash map for keys that PostgreSQL made, where speed matters more than resistance to chosen keys.
pub(crate) type Map<K, V> = foldhash::HashMap<K, V>;
/// The set that goes with [`Map`].
pub(crate) type Set<K> = foldhash::HashSet<K>;
