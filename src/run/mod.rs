//! What every run has: its options and inputs, what it says on its way and at its end, and why it may stop.

mod bound;
mod error;
pub(crate) mod filter;
mod guard;
pub(crate) mod inputs;
pub(crate) mod observer;
pub(crate) mod options;
pub(crate) mod report;
mod shortcut;

pub use bound::Bound;
pub use error::Error;
pub use filter::TablePattern;
pub(crate) use guard::check_local;
pub use observer::{Notice, Observer, Phase};
pub use options::Options;
pub use report::{Loss, Report, Stats, WalEnd};
pub use shortcut::{Shortcut, ShortcutCounts};
