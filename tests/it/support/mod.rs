//! Real servers, scripts played on them, and their own decoding as the expected value.
//!
//! ```text
//! for pg in Cluster::each_major() {
//!     pg.record("CREATE TABLE t (a int); INSERT INTO t VALUES (1);").assert_same("test_decoding", &[]);
//! }
//! for major in majors() {
//!     let case = Case::new(script).published().seeds(&[Seed::Live, Seed::Before]);
//!     case.record(major).assert_same("pgoutput", &["binary"]);
//! }
//! ```
//!
//! Nothing here skips: a missing server, a failed statement or an empty comparison fails the test.

pub mod builder;
pub mod case;
pub mod cluster;
pub mod compare;
pub mod database;
pub mod files;
pub mod frozen;
pub mod installation;
pub mod manual;
pub mod pgbackrest;
pub mod process;
pub mod random;
pub mod recording;
pub mod segments;
#[cfg(feature = "s3")]
pub mod store;

pub use case::{Case, Seed};
pub use cluster::Cluster;
pub use installation::majors;
pub use process::{Run, Running, scratch, walrow};
pub use random::Random;
