//! The error of every part that keeps on disk what exceeds its budget.

use std::io;
use std::path::PathBuf;

/// What did not fit in memory could not be kept on disk.
#[derive(Debug, thiserror::Error)]
#[error(
    "{}: cannot keep there what does not fit in memory\n\
     cause: {source}\n\
     remedy: free space there, choose another folder with --temp-dir, or raise --memory",
    folder.display()
)]
pub struct SpillError {
    pub(crate) folder: PathBuf,
    pub(crate) source: io::Error,
}
