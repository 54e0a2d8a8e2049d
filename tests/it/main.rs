//! The integration tests: one binary, so that all of them share one running cluster a major.
//!
//! A test that needs an optional part has `needs_PART` in its name or its module's, such as `needs_wal2json`. It
//! fails without that part; `scripts/test` leaves it out by that name, and says so, where the part cannot be had.

#![allow(clippy::unwrap_used, reason = "a helper that fails should fail its test")]

mod archives;
mod autovacuum;
mod backup;
mod condition;
mod connect;
mod cuts;
mod damage;
mod ddl;
mod debezium;
mod decode;
mod doctor;
mod ends;
mod export;
mod follow;
mod harness;
mod history;
mod inspect;
mod interleaving;
mod json;
#[cfg(feature = "kafka")]
mod kafka;
mod layers;
mod library;
mod limits;
mod log;
mod majors;
mod manual;
mod old_rows;
mod omissions;
mod pgoutput;
mod places;
mod ranges;
mod replica;
mod repositories;
mod sample;
mod seeds;
mod serve;
mod shortcuts;
mod snapshot;
mod sources;
mod sql;
mod summaries;
mod support;
mod timelines;
mod transactions;
mod types;
mod undo;
mod verify;
mod wal2json;
