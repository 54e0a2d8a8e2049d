//! What a [`Format`] is made of, after PostgreSQL's output plugin callbacks, and where its messages go.
//!
//! Printing rows is nearly all of the work, so an [`Encoder`] has no state, and runs on every thread in any order.
//! Whatever depends on what came before (BEGIN, Relation messages, separators) is added by the one [`Writer`], which
//! sees everything in order.

mod buffer;
mod destination;
mod format;
mod printer;
mod request;
mod route;
mod warnings;

pub use buffer::Framing;
pub(crate) use buffer::{Layout, Output, Printed};
#[cfg(feature = "kafka")]
pub(crate) use destination::Framed;
pub(crate) use destination::{Destination, Messages};
pub(crate) use format::{EncodedRows, Encoder, Format, Writer};
pub(crate) use printer::Printer;
pub(crate) use request::{Describe, Origins, Request};
pub(crate) use route::{Position, Route};
pub(crate) use warnings::Warnings;
