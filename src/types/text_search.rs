//! `tsvector` and `tsquery` (`tsearch/ts_type.h`).

use super::query::{self, Operator};
use super::{Context, Printed, ValueError, digits, escape, malformed, send};
use crate::base::Cursor;

fn quoted(lexeme: &[u8], out: &mut Vec<u8>) {
    out.push(b'\'');
    let start = out.len();
    out.extend_from_slice(lexeme);
    escape::double(out, start, b'\'', b'\\');
    out.push(b'\'');
}

/// Visits each lexeme of a `tsvector` with its positions.
fn each_lexeme(datum: &[u8], mut visit: impl FnMut(&[u8], &[[u8; 2]]) -> Printed) -> Printed {
    let mut data = Cursor::new(datum);
    let count = data.u32()? as usize;
    let entries = data.items(count, 4)?.as_chunks().0;
    // Lexemes never share bytes, which keeps the text of a damaged value in proportion to its size.
    let mut unread = data;
    for entry in entries.iter().map(|&entry| u32::from_le_bytes(entry) as usize) {
        let (has_positions, len, start) = (entry & 1 != 0, entry >> 1 & 0x7FF, entry >> 12);
        let mut positions = &[][..];
        if has_positions {
            let mut list = Cursor::at(data.rest(), (start + len).next_multiple_of(2))?;
            let count = list.u16()?.into();
            positions = list.items(count, 2)?;
        }
        unread.take(len + positions.len())?;
        visit(Cursor::at(data.rest(), start)?.take(len)?, positions.as_chunks().0)?;
    }
    Ok(())
}

pub(super) fn vector(datum: &[u8], _: &Context<'_>, out: &mut Vec<u8>) -> Printed {
    let mut separator = None;
    each_lexeme(datum, |lexeme, positions| {
        out.extend(separator.replace(b' '));
        quoted(lexeme, out);
        for (index, position) in positions.iter().map(|&position| u16::from_le_bytes(position)).enumerate() {
            out.push(if index == 0 { b':' } else { b',' });
            digits::unsigned(position & 0x3FFF, out);
            out.extend_from_slice(["", "C", "B", "A"][usize::from(position >> 14)].as_bytes());
        }
        Ok(())
    })
}

pub(super) fn vector_binary(datum: &[u8], cx: &Context<'_>, out: &mut Vec<u8>) -> Printed {
    out.extend_from_slice(&Cursor::new(datum).u32()?.to_be_bytes());
    each_lexeme(datum, |lexeme, positions| {
        send::text(lexeme, cx, out)?;
        out.push(0);
        out.extend_from_slice(&(positions.len() as u16).to_be_bytes());
        send::swap::<2>(positions.as_flattened(), out);
        Ok(())
    })
}

const QI_VAL: u8 = 1;
const QI_OPR: u8 = 2;
/// By the stored number, less one.
const OPERATORS: [Operator; 4] = [Operator::Not, Operator::And, Operator::Or, Operator::Phrase];

enum Item<'a> {
    Operand { lexeme: &'a [u8], weights: u8, is_prefix: bool },
    Operator { number: u8, operator: Operator, distance: i16 },
}

/// The unread items of a `tsquery`, and all its lexemes.
struct Query<'a> {
    items: Cursor<'a>,
    lexemes: &'a [u8],
}

impl<'a> Query<'a> {
    fn parse(datum: &'a [u8]) -> Result<Self, ValueError> {
        let mut data = Cursor::new(datum);
        let count = data.u32()? as usize;
        Ok(Self { items: Cursor::new(data.items(count, 12)?), lexemes: data.rest() })
    }

    fn next(&mut self) -> Result<Item<'a>, ValueError> {
        let (head, _, place) = (self.items.array()?, self.items.u32()?, self.items.u32()? as usize);
        match head {
            [QI_VAL, weights, prefix, _] => {
                let lexeme = Cursor::at(self.lexemes, place >> 12)?.take(place & 0xFFF)?;
                Ok(Item::Operand { lexeme, weights, is_prefix: prefix != 0 })
            }
            [QI_OPR, number @ 1..=4, low, high] => {
                let operator = OPERATORS[usize::from(number) - 1];
                Ok(Item::Operator { number, operator, distance: i16::from_le_bytes([low, high]) })
            }
            _ => malformed("a tsquery has an unknown kind of item"),
        }
    }
}

pub(super) fn query(datum: &[u8], _: &Context<'_>, out: &mut Vec<u8>) -> Printed {
    let mut query = Query::parse(datum)?;
    if query.items.is_empty() {
        return Ok(());
    }
    let mut items = |out: &mut Vec<u8>| match query.next()? {
        Item::Operator { operator, distance, .. } => Ok(Some((operator, distance))),
        Item::Operand { lexeme, weights, is_prefix } => {
            quoted(lexeme, out);
            out.extend((is_prefix || weights != 0).then_some(b':'));
            out.extend(is_prefix.then_some(b'*'));
            out.extend((0..4).filter(|rank| weights & (8 >> rank) != 0).map(|rank| b'A' + rank));
            Ok(None)
        }
    };
    // Phrases are not associative, so one on the right of another keeps its parentheses.
    let parentheses = |operator, place: Option<(Operator, bool)>| {
        place.is_some_and(|(parent, _)| operator < parent)
            || operator == Operator::Phrase && place == Some((Operator::Phrase, true))
    };
    query::write(&mut items, parentheses, out)
}

pub(super) fn query_binary(datum: &[u8], cx: &Context<'_>, out: &mut Vec<u8>) -> Printed {
    let mut query = Query::parse(datum)?;
    out.extend_from_slice(&Cursor::new(datum).u32()?.to_be_bytes());
    while !query.items.is_empty() {
        match query.next()? {
            Item::Operand { lexeme, weights, is_prefix } => {
                out.extend_from_slice(&[QI_VAL, weights, is_prefix.into()]);
                send::text(lexeme, cx, out)?;
                out.push(0);
            }
            Item::Operator { number, operator, distance } => {
                out.extend_from_slice(&[QI_OPR, number]);
                if operator == Operator::Phrase {
                    out.extend_from_slice(&distance.to_be_bytes());
                }
            }
        }
    }
    Ok(())
}
