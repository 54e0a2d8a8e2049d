//! Why a page cannot be had. A run reports each as the error that it holds.

use std::path::PathBuf;

use crate::base::SpillError;
use crate::source::SourceError;
use crate::wal::WalError;

#[derive(Debug, thiserror::Error)]
pub(crate) enum StorageError {
    #[error(transparent)]
    Spill(#[from] SpillError),
    #[error(transparent)]
    Source(#[from] SourceError),
    #[error(transparent)]
    Wal(#[from] WalError),
    #[error("{cause}")]
    UnfitBackup { path: PathBuf, cause: String, remedy: &'static str },
    #[error("cancelled")]
    Cancelled,
}
