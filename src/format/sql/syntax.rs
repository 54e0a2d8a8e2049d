//! What any SQL script is made of: its settings, names and strings.
//!
//! Invariant: names and values appear only inside quotes that psql and the server both close at the same place, so
//! none can be taken for a command or a variable.
//!
//! The target's own checks, domains and generated columns run in the script's session, and have to see the settings
//! that they always see. So values are printed under [`Session::portable`], whose text reads the same in any `TimeZone`,
//! `DateStyle` and `IntervalStyle`, and whatever a `search_path` could capture is named with its schema.

use crate::types::{Session, escape};

/// Joins pieces of SQL, whose names are in the database's encoding and so cannot go through `format!`.
macro_rules! sql {
    ($($part:expr),* $(,)?) => { [$(AsRef::<[u8]>::as_ref(&$part)),*].concat() };
}
pub(crate) use sql;

/// For a transaction that writes `money`, which has no text that every locale reads alike.
pub(crate) const PIN_MONEY: &str = "SET LOCAL lc_monetary = 'C';";

/// With these, the server reads values as they were printed.
pub(crate) const SETTINGS: &str = include_str!("settings.sql");

/// The lines that make psql stop at an error, and the server read values as they were printed.
pub(crate) fn preamble(session: &Session) -> impl Iterator<Item = String> {
    let start =
        [r"\set ON_ERROR_STOP on".to_owned(), format!("SET client_encoding = '{}';", session.encoding().name())];
    start.into_iter().chain(Vec::from_iter(one_a_line(&super::Dialect(session.major()).adapt(SETTINGS))))
}

/// The statements of one of our files, which has a blank line between them, each on a line and without its comments.
pub(super) fn one_a_line(file: &str) -> impl Iterator<Item = String> {
    file.split("\n\n").map(|statement| {
        let lines = statement.lines().map(str::trim).filter(|line| !line.starts_with("--"));
        lines.collect::<Vec<_>>().join(" ")
    })
}

#[inline]
pub(crate) fn put<const N: usize>(parts: [&[u8]; N], out: &mut Vec<u8>) {
    for part in parts {
        out.extend_from_slice(part);
    }
}

pub(crate) fn join(parts: impl IntoIterator<Item = Vec<u8>>, separator: &str) -> Vec<u8> {
    parts.into_iter().collect::<Vec<_>>().join(separator.as_bytes())
}

/// A name, on one line whatever it holds.
pub(crate) fn identifier(name: &[u8], session: &Session) -> Vec<u8> {
    let quoted = session.quoted_name(&[name]);
    if !name.iter().any(u8::is_ascii_control) {
        return quoted;
    }
    let mut escaped = b"U&".to_vec();
    for byte in quoted {
        match byte {
            ..0x20 | 0x7F | b'\\' => escaped.extend(format!("\\{byte:04X}").bytes()),
            _ => escaped.push(byte),
        }
    }
    escaped
}

pub(crate) fn qualified_name(schema: &[u8], name: &[u8], session: &Session) -> Vec<u8> {
    [identifier(schema, session), identifier(name, session)].join(&b'.')
}

/// `text` as a string constant on one line.
pub(crate) fn string(text: &[u8], out: &mut Vec<u8>) {
    let start = out.len();
    out.push(b'\'');
    out.extend_from_slice(text);
    close_string(out, start);
}

pub(crate) fn quoted(text: &[u8]) -> Vec<u8> {
    let mut out = Vec::new();
    string(text, &mut out);
    out
}

/// `text` between dollar quotes that it does not hold, not even with the closing one after it.
pub(crate) fn dollar_quoted(text: &[u8]) -> Vec<u8> {
    let mut tag = b"$undo".to_vec();
    while memchr::memmem::find(text, &tag).is_some() {
        tag.extend(tag.len().to_string().bytes());
    }
    sql!(tag, "$", text, tag, "$")
}

/// Finishes a string constant, given its opening quote at `start` and the bare text after that.
#[inline]
pub(super) fn close_string(out: &mut Vec<u8>, start: usize) {
    if memchr::memchr3(b'\\', b'\n', b'\r', &out[start..]).is_some() {
        let end = out.len();
        out.extend_from_slice(b"E'");
        let mut at = start + 1;
        while let Some(found) = memchr::memchr3(b'\\', b'\n', b'\r', &out[at..end]).map(|found| at + found) {
            out.extend_from_within(at..found);
            out.extend_from_slice(match out[found] {
                b'\n' => br"\n",
                b'\r' => br"\r",
                _ => br"\\",
            });
            at = found + 1;
        }
        out.extend_from_within(at..end);
        out.drain(start..end);
        escape::double_apostrophes(out, start + 2);
    } else {
        escape::double_apostrophes(out, start + 1);
    }
    out.push(b'\'');
}

pub(crate) const COPY_ESCAPES: [(u8, u8); 4] = [(b'\\', b'\\'), (b'\t', b't'), (b'\n', b'n'), (b'\r', b'r')];

/// Makes a field in COPY's text format of the bytes from `start` on.
#[inline]
pub(crate) fn copy_field(out: &mut Vec<u8>, start: usize) {
    let is_special = |byte: &u8| matches!(byte, b'\\' | b'\t' | b'\n' | b'\r');
    let Some(first) = out[start..].iter().position(is_special).map(|first| start + first) else { return };
    let end = out.len();
    for at in first..end {
        match COPY_ESCAPES.iter().find(|(bare, _)| *bare == out[at]) {
            Some(&(_, letter)) => out.extend_from_slice(&[b'\\', letter]),
            None => out.push(out[at]),
        }
    }
    out.drain(first..end);
}

/// A message may hold a name with a line break, and text that the script's encoding lacks.
pub(crate) fn comment(label: &str, text: &str) -> String {
    let safe = |char: char| if char == ' ' || char.is_ascii_graphic() { char } else { '?' };
    format!("-- {label}: {}", text.chars().map(safe).collect::<String>())
}
