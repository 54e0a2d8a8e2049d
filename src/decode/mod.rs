//! Records in, ordered batches out.

pub(crate) mod batch;
pub(crate) mod page_store;
pub(crate) mod replay;
pub(crate) mod stream;
pub(crate) mod tables;
