//! Heap tuple bytes to datums: deforming, varlena headers, decompression, and TOAST pointers and chunks.
//!
//! Throughout walrow a *datum* is a value's payload: the `attlen` bytes of a fixed-width value, or what follows the
//! header of a varlena once it is fetched and decompressed.

mod deform;
mod varlena;

pub(crate) use deform::{Deformer, Storage, Tuple};
pub(crate) use varlena::{Compressed, Stored, ToastChunk, ToastPointer};
