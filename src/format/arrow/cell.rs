//! A datum as a cell: a byte that says whether it is null, and then the value as Arrow holds it.
//!
//! Text and bytes have a length before them, and a list has the number of its cells. Both take four bytes.

use super::kind::{ColumnType, Kind};
use crate::base::{Cursor, Malformed, Out, VecWriter};
use crate::rows::{Datum, PrintError};
use crate::types::{Session, TypeEntry, ValueError, for_each_element, numeric_scaled};

pub(super) const NULL: u8 = 0;
pub(super) const PRESENT: u8 = 1;

/// From 1970 to 2000, where PostgreSQL counts from.
const EPOCH_DAYS: i32 = 10_957;
const DAY: i64 = 86_400_000_000;
pub(super) const EPOCH: i64 = EPOCH_DAYS as i64 * DAY;

pub(super) enum Failure {
    /// The column's type in Arrow cannot hold the value.
    Unfit,
    /// Its text has no form in UTF-8.
    NotUtf8(ValueError),
    Print(PrintError),
}

impl<E: Into<PrintError>> From<E> for Failure {
    fn from(error: E) -> Self {
        Self::Print(error.into())
    }
}

/// How the values of one column become cells.
pub(super) struct Conversion {
    pub to: ColumnType,
    /// For an array.
    pub element: Option<TypeEntry>,
}

impl Conversion {
    #[inline(always)]
    pub fn write(&self, datum: Datum<'_>, session: &Session, out: &mut VecWriter<'_>) -> Result<(), Failure> {
        out.push(PRESENT);
        match (self.to, &self.element) {
            (ColumnType { is_list: true, kind }, Some(element)) => {
                out.lend(|out| list(datum, (kind, element), session, out))
            }
            (ColumnType { kind: Kind::Text, .. }, _) => {
                let start = out.len() + 4;
                out.put(&[0; 4]);
                datum.write_text(out)?;
                if !datum.is_plain() && !out.bytes()[start..].is_ascii() {
                    out.lend(|out| session.to_utf8(out, start)).map_err(Failure::NotUtf8)?;
                }
                let len = (out.len() - start) as u32;
                out.bytes()[start - 4..start].copy_from_slice(&len.to_le_bytes());
                Ok(())
            }
            (ColumnType { kind, .. }, _) => value(kind, datum.stored(), out),
        }
    }
}

#[inline(always)]
pub(super) fn bytes(bytes: &[u8], out: &mut impl Out) {
    out.put(&(bytes.len() as u32).to_le_bytes());
    out.extend_from_slice(bytes);
}

#[inline(always)]
fn value(kind: Kind, stored: &[u8], out: &mut impl Out) -> Result<(), Failure> {
    let mut data = Cursor::new(stored);
    match kind {
        Kind::Boolean => out.push(data.u8()?),
        Kind::Integer(width) => {
            let number = match stored.len() {
                2 => data.i16()?.into(),
                4 => data.i32()?.into(),
                _ => data.i64()?,
            };
            out.prefix(&number.to_le_bytes(), width.into());
        }
        Kind::Float(4) => out.put(&data.array::<4>()?),
        Kind::Float(_) => out.put(&data.array::<8>()?),
        Kind::Decimal(whole, scale) => {
            out.put(&numeric_scaled(stored, whole, scale)?.ok_or(Failure::Unfit)?.to_le_bytes())
        }
        // The least and the greatest number are the infinities.
        Kind::Date => {
            let days = Some(data.i32()?).filter(|&days| days != i32::MIN).and_then(|days| days.checked_add(EPOCH_DAYS));
            out.put(&days.ok_or(Failure::Unfit)?.to_le_bytes());
        }
        Kind::Timestamp | Kind::TimestampTz => {
            let time = Some(data.i64()?).filter(|&time| time != i64::MIN).and_then(|time| time.checked_add(EPOCH));
            out.put(&time.filter(|&time| time != i64::MAX).ok_or(Failure::Unfit)?.to_le_bytes());
        }
        Kind::Time => {
            out.put(&Some(data.i64()?).filter(|time| (0..DAY).contains(time)).ok_or(Failure::Unfit)?.to_le_bytes())
        }
        Kind::Uuid => out.put(&data.array::<16>()?),
        Kind::Binary | Kind::Text => bytes(stored, out),
    }
    Ok(())
}

fn list(
    datum: Datum<'_>,
    (kind, element): (Kind, &TypeEntry),
    session: &Session,
    out: &mut Vec<u8>,
) -> Result<(), Failure> {
    out.extend([0; 4]);
    let (start, mut count) = (out.len(), 0_u32);
    if kind == Kind::Text {
        // Of a snapshot's value, only the text is at hand.
        datum.text(out)?;
        session.to_utf8(out, start).map_err(Failure::NotUtf8)?;
        let end = out.len();
        count = split(out, start, element.delimiter).ok_or(Failure::Unfit)?;
        out.drain(start..end);
    } else if datum.is_fetched() {
        return Err(Malformed("the server has given an array only as text").into());
    } else {
        let out = &mut VecWriter::new(out);
        let is_flat = for_each_element(datum.stored(), element.storage, |stored| {
            count += 1;
            out.push(stored.map_or(NULL, |_| PRESENT));
            stored.map_or(Ok(()), |stored| value(kind, stored, out))
        })?;
        is_flat.then_some(()).ok_or(Failure::Unfit)?;
    }
    out[start - 4..start].copy_from_slice(&count.to_le_bytes());
    Ok(())
}

/// Appends a cell for each element of the array that is printed from `start` on, and counts them. `None` if it has more
/// than one dimension, or its subscripts do not start at 1.
fn split(out: &mut Vec<u8>, start: usize, delimiter: u8) -> Option<u32> {
    if out[start..].starts_with(b"{{") || !out[start..].starts_with(b"{") {
        return None;
    }
    let (mut at, end, mut count) = (start + 1, out.len() - 1, 0);
    while at < end {
        let (is_quoted, cell) = (out[at] == b'"', out.len());
        out.extend([PRESENT, 0, 0, 0, 0]);
        at += usize::from(is_quoted);
        loop {
            let ends = out.get(at..end)?;
            let len = if is_quoted {
                memchr::memchr2(b'"', b'\\', ends)?
            } else {
                memchr::memchr(delimiter, ends).unwrap_or(ends.len())
            };
            out.extend_from_within(at..at + len);
            at += len + 1;
            if out[at - 1] != b'\\' {
                break;
            }
            out.push(out[at]);
            at += 1;
        }
        let len = (out.len() - cell - 5) as u32;
        out[cell + 1..cell + 5].copy_from_slice(&len.to_le_bytes());
        if !is_quoted && out[cell + 5..] == *b"NULL" {
            out.splice(cell.., [NULL]);
        }
        (at, count) = (at + usize::from(is_quoted), count + 1);
    }
    Some(count)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_arrays_text_is_cut_into_its_elements_whatever_it_holds() {
        let text = br#"{a,NULL,"NULL","","\"\\,}"}"#;
        let mut out = text.to_vec();
        assert_eq!(split(&mut out, 0, b','), Some(5));
        assert_eq!(out[text.len()..], *b"\x01\x01\0\0\0a\0\x01\x04\0\0\0NULL\x01\0\0\0\0\x01\x04\0\0\0\"\\,}");
        crate::base::fuzz::fuzz(&[text], 2000, |_, text| split(&mut text.to_vec(), 0, b',').is_some());
    }
}
