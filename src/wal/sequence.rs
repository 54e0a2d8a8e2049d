//! A sequence's record: its whole tuple, with a value that is a few calls of `nextval` ahead.
//!
//! PostgreSQL's counterpart: `xl_seq_rec` in commands/sequence.h.

use super::{Body, Locator};
use crate::base::{Cursor, Malformed};

/// Where `t_hoff` is in a tuple's header.
const HEADER_SIZE_AT: usize = 22;

/// The sequence's file, and its `last_value` if it has been called.
pub(crate) fn sequence_value(body: &Body<'_>) -> Result<(Locator, Option<i64>), Malformed> {
    let mut main = Cursor::new(body.main);
    let (file, tuple) = (Locator::parse(&mut main)?, main.rest());
    let mut data = Cursor::at(tuple, Cursor::at(tuple, HEADER_SIZE_AT)?.u8()?.into())?;
    // Before 10, the tuple has the sequence's name and options too.
    let [before, between] = if body.major.since(10) { [0, 8] } else { [64, 49] };
    let (_, last_value, _, is_called) = (data.take(before)?, data.i64()?, data.take(between)?, data.u8()? != 0);
    Ok((file, is_called.then_some(last_value)))
}
