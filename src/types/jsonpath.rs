//! `jsonpath` (`utils/jsonpath.h`): a tree of items. Each has a kind, the offset of the accessor that follows it, and
//! its own fields. Offsets count from the item's start.

use super::jsonb::embedded_numeric;
use super::{Context, MAX_VALUE_DEPTH, Printed, ValueError, check_size, digits, escape, malformed, numeric, scalar};
use crate::base::{Cursor, Malformed};

/// What an item holds and how it is written.
#[derive(Clone, Copy)]
enum Kind {
    Word(&'static str),
    /// A string, after this prefix.
    String(&'static str),
    Numeric,
    Bool,
    /// With its priority.
    Infix(&'static str, u8),
    Sign(&'static str),
    /// Up to this many arguments between two pieces of text.
    Call(&'static str, usize, &'static str),
    Subscripts,
    Descendants,
    LikeRegex,
}

use Kind::{Call, Infix, Word};

/// By `JsonPathItemType`.
#[rustfmt::skip]
const KINDS: [Kind; 62] = [
    Word("null"), Kind::String(""), Kind::Numeric, Kind::Bool, Infix(" && ", 1), Infix(" || ", 0),
    Call("!(", 1, ")"), Call("(", 1, ") is unknown"),
    Infix(" == ", 2), Infix(" != ", 2), Infix(" < ", 2), Infix(" > ", 2), Infix(" <= ", 2), Infix(" >= ", 2),
    Infix(" + ", 3), Infix(" - ", 3), Infix(" * ", 4), Infix(" / ", 4), Infix(" % ", 4), Kind::Sign("+"), Kind::Sign("-"),
    Word("[*]"), Word(".*"), Kind::Subscripts, Kind::Descendants, Kind::String("."), Word("@"), Word("$"),
    Kind::String("$"), Call("?(", 1, ")"), Call("exists (", 1, ")"),
    Word(".type()"), Word(".size()"), Word(".abs()"), Word(".floor()"), Word(".ceiling()"), Word(".double()"),
    Call(".datetime(", 1, ")"), Word(".keyvalue()"), /* never stored */ Word(""), Word("last"),
    Infix(" starts with ", 2), Kind::LikeRegex,
    Word(".bigint()"), Word(".boolean()"), Word(".date()"), Call(".decimal(", 2, ")"), Word(".integer()"),
    Word(".number()"), Word(".string()"), Call(".time(", 1, ")"), Call(".time_tz(", 1, ")"),
    Call(".timestamp(", 1, ")"), Call(".timestamp_tz(", 1, ")"),
    Call(".replace(", 2, ")"), Word(".lower()"), Word(".upper()"), Call(".ltrim(", 1, ")"), Call(".rtrim(", 1, ")"),
    Call(".btrim(", 1, ")"), Word(".initcap()"), Call(".split_part(", 2, ")"),
];

impl Kind {
    fn priority(self) -> u8 {
        match self {
            Infix(_, priority) => priority,
            Self::Sign(_) => 5,
            _ => 6,
        }
    }
}

struct Writer<'a> {
    cx: &'a Context<'a>,
    out: &'a mut Vec<u8>,
    /// Where in `out` the text begins.
    start: usize,
    /// Of the whole datum, of which every item is a tail.
    len: usize,
    /// How many more items there is room for: damaged offsets could otherwise reach one item any number of times.
    items_left: usize,
    depth: usize,
}

pub(super) fn text(datum: &[u8], cx: &Context<'_>, out: &mut Vec<u8>) -> Printed {
    const JSONPATH_LAX: u32 = 0x8000_0000;
    let mut data = Cursor::new(datum);
    if data.u32()? & JSONPATH_LAX == 0 {
        out.extend_from_slice(b"strict ");
    }
    let mut writer = Writer { cx, start: out.len(), out, len: datum.len(), items_left: datum.len() / 4, depth: 0 };
    writer.chain(data.rest(), 0, Some(u8::MAX))
}

impl Writer<'_> {
    fn put(&mut self, text: &str) {
        self.out.extend_from_slice(text.as_bytes());
    }

    fn kind(&self, number: u8) -> Result<Kind, ValueError> {
        // 13 put `datetime` in the middle of the list.
        const DATETIME: u8 = 37;
        let index = usize::from(number) + usize::from(number >= DATETIME && !self.cx.session.major().since(13));
        KINDS.get(index).copied().ok_or(Malformed("a jsonpath has an unknown kind of item").into())
    }

    /// Writes the item at `offset` and its accessors. It gets parentheses if it binds no tighter than `outer`.
    fn chain(&mut self, base: &[u8], offset: u32, outer: Option<u8>) -> Printed {
        self.depth += 1;
        let mut item = Cursor::at(base, offset as usize)?.rest();
        loop {
            if self.items_left == 0 || self.depth > MAX_VALUE_DEPTH {
                return malformed("a jsonpath is nested too deeply or refers to itself");
            }
            self.items_left -= 1;
            check_size(self.out.len() - self.start)?;
            let mut fields = Cursor::new(item);
            let kind = self.kind(fields.u8()?)?;
            // An item starts anywhere, and its fields at the next multiple of 4.
            fields.take(fields.rest().len().wrapping_sub(self.len) % 4)?;
            let next = fields.u32()?;
            let is_enclosed = match kind {
                Infix(..) | Kind::Sign(_) | Kind::LikeRegex => outer.is_some_and(|outer| kind.priority() <= outer),
                Kind::Numeric => next != 0 && self.cx.session.major().since(15),
                _ => false,
            };
            self.put(if is_enclosed { "(" } else { "" });
            self.item(kind, item, fields)?;
            self.put(if is_enclosed { ")" } else { "" });
            if next == 0 {
                self.depth -= 1;
                return Ok(());
            }
            item = Cursor::at(item, next as usize)?.rest();
        }
    }

    fn item(&mut self, kind: Kind, item: &[u8], mut fields: Cursor<'_>) -> Printed {
        let priority = Some(kind.priority());
        match kind {
            Infix(operator, _) => {
                self.chain(item, fields.u32()?, priority)?;
                self.put(operator);
                self.chain(item, fields.u32()?, priority)
            }
            Kind::Sign(sign) => {
                self.put(sign);
                self.chain(item, fields.u32()?, priority)
            }
            Call(before, count, after) => self.call(before, fields.items(count, 4)?, after, item),
            Kind::Subscripts => self.subscripts(item, fields),
            Kind::LikeRegex => self.like_regex(item, fields),
            _ => self.leaf(kind, fields),
        }
    }

    fn leaf(&mut self, kind: Kind, mut fields: Cursor<'_>) -> Printed {
        match kind {
            Word(word) => self.put(word),
            Kind::String(prefix) => {
                self.put(prefix);
                self.string(fields)?;
            }
            Kind::Numeric => numeric::text(embedded_numeric(fields.rest())?, self.cx, self.out)?,
            Kind::Bool => scalar::boolean_word(fields.u8()? != 0, self.out),
            _ => self.descendants(fields.u32()?, fields.u32()?),
        }
        Ok(())
    }

    fn string(&mut self, mut fields: Cursor<'_>) -> Printed {
        let len = fields.u32()? as usize;
        escape::json_quoted(fields.take(len)?, self.out);
        Ok(())
    }

    fn call(&mut self, before: &str, arguments: &[u8], after: &str, item: &[u8]) -> Printed {
        self.put(before);
        for (index, &offset) in arguments.as_chunks().0.iter().enumerate().filter(|(_, offset)| **offset != [0; 4]) {
            self.put(if index > 0 { "," } else { "" });
            self.chain(item, u32::from_le_bytes(offset), None)?;
        }
        self.put(after);
        Ok(())
    }

    fn subscripts(&mut self, item: &[u8], mut fields: Cursor<'_>) -> Printed {
        self.put("[");
        for index in 0..fields.u32()? {
            let (from, to) = (fields.u32()?, fields.u32()?);
            self.put(if index > 0 { "," } else { "" });
            self.chain(item, from, None)?;
            if to != 0 {
                self.put(" to ");
                self.chain(item, to, None)?;
            }
        }
        self.put("]");
        Ok(())
    }

    fn descendants(&mut self, first: u32, last: u32) {
        self.put(".**");
        if (first, last) != (0, u32::MAX) {
            for (before, level) in [("{", first), (" to ", last)].into_iter().take(1 + usize::from(first != last)) {
                self.put(before);
                if level == u32::MAX { self.put("last") } else { digits::unsigned(level, self.out) }
            }
            self.put("}");
        }
    }

    fn like_regex(&mut self, item: &[u8], mut fields: Cursor<'_>) -> Printed {
        let flags = fields.u32()?;
        self.chain(item, fields.u32()?, Some(Kind::LikeRegex.priority()))?;
        self.put(" like_regex ");
        self.string(fields)?;
        if flags != 0 {
            self.put(" flag \"");
            self.out.extend("ismxq".bytes().enumerate().filter(|(bit, _)| flags >> bit & 1 != 0).map(|(_, flag)| flag));
            self.put("\"");
        }
        Ok(())
    }
}
