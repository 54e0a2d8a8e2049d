//! Decides where reading starts, and moves the seed there.
//!
//! Invariant: reading starts at a checkpoint's redo point that precedes the first record of every transaction that
//! will be printed, and of every one whose DDL those may see. A prescan of the log finds out whether a starting point
//! is early enough, and is repeated from an earlier one if not. Where the WAL does not go back far enough, the plan
//! names the transactions that cannot be completed.

mod bounds;
mod checkpoint;
pub(crate) mod commit;
pub(crate) mod damage;
mod end;
mod focus;
mod known_commit;
mod planner;
mod prescan;
mod result;
mod time;

pub(crate) use bounds::{bounds, moment};
pub(crate) use checkpoint::{redo_point_before, start_for};
pub(crate) use end::{Present, explain};
pub(crate) use focus::Focus;
pub(crate) use known_commit::KnownCommit;
pub(crate) use result::{Foresight, Plan, Purpose};
