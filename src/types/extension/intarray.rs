//! intarray's `query_int`, whose items are stored last first.

use crate::base::{Cursor, Malformed};
use crate::types::query::{self, Operator};
use crate::types::{Context, Printed, digits};

pub(in crate::types) fn query(datum: &[u8], _: &Context<'_>, out: &mut Vec<u8>) -> Printed {
    const VAL: u16 = 2;
    let mut data = Cursor::new(datum);
    let count = data.u32()? as usize;
    let mut stored = data.items(count, 8)?.rchunks(8);
    let mut items = |out: &mut Vec<u8>| {
        let mut item = Cursor::new(stored.next().ok_or(Malformed::SHORT)?);
        let (kind, _, value) = (item.u16()?, item.u16()?, item.i32()?);
        if kind != VAL {
            return Ok(Some((Operator::from_symbol(value), 0)));
        }
        digits::signed(value, out);
        Ok(None)
    };
    query::write(&mut items, query::extension_parentheses, out)
}
