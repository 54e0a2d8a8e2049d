//! What every run has: its options and inputs, what it says on its way and at its end, and why it may stop.

mod bound;
mod error;
pub(crate) mod filter;
mod guard;
pub(crate) mod hiding;
pub(crate) mod inputs;
pub(crate) mod ledger;
pub(crate) mod observer;
pub(crate) mod options;
pub(crate) mod report;
mod shortcut;

pub use bound::Bound;
pub use error::Error;
pub use filter::{ColumnPattern, TablePattern};
pub(crate) use guard::check_local;
pub use observer::{Notice, Observer, Phase};
pub use options::{Options, Rewrites};
pub use report::{Loss, Report, Stats, WalEnd};
pub use shortcut::{Shortcut, ShortcutCounts};
