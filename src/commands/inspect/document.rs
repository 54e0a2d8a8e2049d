//! Writes nested fields either as one JSON object a line, or as `name=value` text with indented lines.
//!
//! Invariant: whatever bytes a name or a value holds, they stay within their line and their quotes.

use std::io::Write;

use crate::base::Lsn;
use crate::types::escape;
use crate::wal::{Field, Fields, FlagNames};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Level {
    List,
    Group,
    /// A group that in text has a line of its own.
    Line,
    /// A list of those.
    Lines,
}

pub(super) struct Document {
    pub bytes: Vec<u8>,
    pub is_json: bool,
    levels: Vec<Level>,
    is_first: bool,
    is_open: bool,
}

impl Document {
    pub fn new(is_json: bool) -> Self {
        Self { bytes: Vec::new(), is_json, levels: Vec::new(), is_first: true, is_open: false }
    }

    pub fn begin(&mut self) {
        self.bytes.extend(self.is_json.then_some(b'{'));
        (self.is_first, self.is_open) = (true, true);
    }

    pub fn is_open(&self) -> bool {
        self.is_open
    }

    /// Ends the object, if one was begun.
    #[inline]
    pub fn end(&mut self) {
        if std::mem::take(&mut self.is_open) {
            self.close_all();
            self.bytes.extend_from_slice(if self.is_json { b"}\n" } else { b"\n" });
        }
    }

    pub fn close_all(&mut self) {
        while !self.levels.is_empty() {
            self.close();
        }
    }

    /// Starts a member. The caller appends its value, as JSON.
    pub fn key(&mut self, name: &str) -> &mut Vec<u8> {
        let is_item = matches!(self.levels.last(), Some(Level::List | Level::Lines));
        if !std::mem::take(&mut self.is_first) {
            self.bytes.push(if self.is_json || is_item { b',' } else { b' ' });
        }
        if is_item {
            return &mut self.bytes;
        }
        if self.is_json || !is_bare(name) {
            escape::json_quoted(name.as_bytes(), &mut self.bytes);
        } else {
            self.bytes.extend_from_slice(name.as_bytes());
        }
        self.bytes.push(if self.is_json { b':' } else { b'=' });
        &mut self.bytes
    }

    /// A field that needs no label in text.
    pub fn headline(&mut self, name: &str, field: Field<'_>) {
        if self.is_json {
            return self.put(name, field);
        }
        self.bytes.extend((!std::mem::take(&mut self.is_first)).then_some(b' '));
        self.value(field);
    }

    pub fn open_line(&mut self, name: &str) {
        if self.is_json {
            self.key(name).push(b'{');
        } else {
            let depth = 1 + self.levels.iter().filter(|&&level| level == Level::Line).count();
            self.bytes.push(b'\n');
            self.bytes.extend(std::iter::repeat_n(b' ', 4 * depth));
            self.bytes.extend_from_slice(name.as_bytes());
            self.bytes.push(b':');
        }
        self.levels.push(Level::Line);
        self.is_first = self.is_json;
    }

    pub fn open_lines(&mut self, name: &str) {
        if self.is_json {
            self.key(name).push(b'[');
        }
        self.levels.push(Level::Lines);
        self.is_first = true;
    }

    /// Writes what needs no escapes, in quotes if this is JSON.
    fn plain(&mut self, write: impl FnOnce(&mut Vec<u8>)) {
        self.bytes.extend(self.is_json.then_some(b'"'));
        write(&mut self.bytes);
        self.bytes.extend(self.is_json.then_some(b'"'));
    }

    fn value(&mut self, field: Field<'_>) {
        // Writing to a `Vec` cannot fail.
        match field {
            Field::Number(number) => self.bytes.extend_from_slice(itoa::Buffer::new().format(number).as_bytes()),
            Field::Bool(on) => self.bytes.extend_from_slice(if on { b"true" } else { b"false" }),
            Field::Word(word) => self.plain(|out| out.extend_from_slice(word.as_bytes())),
            Field::Text(text) => match str::from_utf8(text) {
                Ok(word) if !self.is_json && is_bare(word) => self.bytes.extend_from_slice(text),
                Ok(_) => escape::json_quoted(text, &mut self.bytes),
                Err(_) => {
                    self.bytes.extend_from_slice(br#"{"hex":""#);
                    escape::hex(text, &mut self.bytes);
                    self.bytes.extend_from_slice(br#""}"#);
                }
            },
            Field::Bytes(bytes) => self.plain(|out| escape::hex(bytes, out)),
            Field::Lsn(lsn) => self.plain(|out| Lsn::write(lsn, out)),
            Field::Time(time) => self.plain(|out| _ = write!(out, "{time}")),
            Field::File(file) => self.plain(|out| _ = write!(out, "{file}")),
            Field::Tid(tid) => self.plain(|out| _ = write!(out, "({},{})", tid.block, tid.offset)),
            Field::Flags(bits, names) => self.flags(bits, names),
        }
    }

    fn flags(&mut self, bits: u32, names: FlagNames) {
        self.bytes.push(b'[');
        for (nth, bit) in (0..32).filter(|bit| bits >> bit & 1 != 0).enumerate() {
            self.bytes.extend((nth > 0).then_some(b','));
            self.plain(|out| match names.get(bit).filter(|name| !name.is_empty()) {
                Some(name) => out.extend_from_slice(name.as_bytes()),
                None => _ = write!(out, "{:#x}", 1u32 << bit),
            });
        }
        self.bytes.push(b']');
    }
}

/// Whether text can do without quotes.
fn is_bare(text: &str) -> bool {
    !text.is_empty() && text.chars().all(|char| char.is_alphanumeric() || "_./$".contains(char))
}

impl Fields for Document {
    fn put(&mut self, name: &str, field: Field<'_>) {
        self.key(name);
        self.value(field);
    }

    fn open_list(&mut self, name: &str) {
        self.key(name).push(b'[');
        self.levels.push(Level::List);
        self.is_first = true;
    }

    fn open_group(&mut self, name: &str) {
        self.key(name).push(b'{');
        self.levels.push(Level::Group);
        self.is_first = true;
    }

    fn close(&mut self) {
        match (self.levels.pop(), self.is_json) {
            (Some(Level::List), _) | (Some(Level::Lines), true) => self.bytes.push(b']'),
            (Some(Level::Group), _) | (Some(Level::Line), true) => self.bytes.push(b'}'),
            _ => {}
        }
        self.is_first = false;
    }
}
