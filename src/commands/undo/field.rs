//! Rows on their way to the script: fields in COPY's text format, each with a tab after it.

use std::borrow::Cow;

use smallvec::SmallVec;

use crate::format::sql::syntax::COPY_ESCAPES;

pub(super) const NULL: &[u8] = br"\N";
/// A value that the log does not have: an out-of-line one that an update left alone, or that of a newer column.
pub(super) const UNKNOWN: &[u8] = br"\U";

pub(super) type Fields<'a> = SmallVec<[&'a [u8]; 24]>;

pub(super) fn split(row: &[u8]) -> Fields<'_> {
    let mut start = 0;
    memchr::memchr_iter(b'\t', row).map(|end| &row[std::mem::replace(&mut start, end + 1)..end]).collect()
}

#[inline]
pub(super) fn push(field: &[u8], row: &mut Vec<u8>) {
    row.extend_from_slice(field);
    row.push(b'\t');
}

/// A field's bytes; `None` if it has no value.
pub(super) fn unescape(field: &[u8]) -> Option<Cow<'_, [u8]>> {
    if !field.contains(&b'\\') {
        return Some(field.into());
    }
    let mut bytes = field.iter().copied();
    let next = || match bytes.next()? {
        b'\\' => {
            bytes.next().and_then(|letter| COPY_ESCAPES.iter().find(|(_, known)| *known == letter)).map(|pair| pair.0)
        }
        byte => Some(byte),
    };
    (field != NULL && field != UNKNOWN).then(|| std::iter::from_fn(next).collect())
}
