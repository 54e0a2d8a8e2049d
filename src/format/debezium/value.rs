//! A value's text under the default settings, to the JSON of its [`Mapping`].
//!
//! Text is the one form that an array's elements and a snapshot's rows have too. Each function gives `None` for a
//! value that its field cannot hold, and what it has appended is then garbage.

use std::str::FromStr;

use base64::Engine;

use super::{Mapping, time};
use crate::format::integer;
use crate::types::{Session, escape};

pub(super) fn parsed<T: FromStr>(text: &[u8]) -> Option<T> {
    str::from_utf8(text).ok()?.parse().ok()
}

/// What is before and after the first `separator`. With none, all is before it.
pub(super) fn split_at(text: &[u8], separator: u8) -> (&[u8], &[u8]) {
    text.iter().position(|&byte| byte == separator).map_or((text, &[]), |at| (&text[..at], &text[at + 1..]))
}

pub(super) fn base64(bytes: &[u8], out: &mut Vec<u8>) {
    out.push(b'"');
    let start = out.len();
    out.resize(start + bytes.len().div_ceil(3) * 4, 0);
    // There is room for it.
    _ = base64::engine::general_purpose::STANDARD.encode_slice(bytes, &mut out[start..]);
    out.push(b'"');
}

/// Buffers that are used again for each value.
#[derive(Default)]
pub(super) struct Converter {
    element: Vec<u8>,
    word: Vec<u8>,
    bytes: Vec<u8>,
    limbs: Vec<u32>,
}

impl Converter {
    pub fn write(&mut self, mapping: &Mapping, text: &[u8], session: &Session, out: &mut Vec<u8>) -> Option<()> {
        self.bytes.clear();
        match *mapping {
            Mapping::Boolean => out.extend_from_slice(if matches!(text, b"t" | b"1") { b"true" } else { b"false" }),
            Mapping::Integer(_) => out.extend_from_slice(text),
            Mapping::Float(_) => float(text, out),
            Mapping::String(_) | Mapping::Enum(_) => session.json_string(text, out),
            Mapping::Bytes => {
                let nibble = |digit: u8| (digit & 15) + 9 * (digit >> 6);
                let pairs = text.strip_prefix(b"\\x")?.as_chunks().0;
                self.bytes.extend(pairs.iter().map(|&[high, low]| nibble(high) << 4 | nibble(low)));
                base64(&self.bytes, out);
            }
            Mapping::Decimal { scale, .. } => self.unscaled(text, scale, out)?,
            Mapping::VariableDecimal => {
                let scale = split_at(text, b'.').1.iter().rposition(|&digit| digit != b'0').map_or(0, |last| last + 1);
                out.extend_from_slice(br#"{"scale":"#);
                integer(scale, out);
                out.extend_from_slice(br#","value":"#);
                self.unscaled(text, scale as i32, out)?;
                out.push(b'}');
            }
            Mapping::DecimalString => match text {
                b"NaN" => out.extend_from_slice(br#""NAN""#),
                b"Infinity" => out.extend_from_slice(br#""POSITIVE_INFINITY""#),
                b"-Infinity" => out.extend_from_slice(br#""NEGATIVE_INFINITY""#),
                _ => escape::json_quoted(without_currency(text, &mut self.word), out),
            },
            Mapping::DecimalDouble => float(without_currency(text, &mut self.word), out),
            Mapping::Date => integer(time::date(text)?, out),
            Mapping::Time(unit) => integer(time::time(text, unit)?, out),
            Mapping::Timestamp(unit) => integer(time::timestamp(text, unit)?, out),
            Mapping::Duration => integer(time::duration(text)?, out),
            Mapping::ZonedTime => time::zoned_time(text, out)?,
            Mapping::ZonedTimestamp(places) => time::zoned_timestamp(text, places, out)?,
            // The bits as a little-endian number, in as few bytes as hold it.
            Mapping::Bits(_) => {
                let significant = &text[text.iter().position(|&bit| bit == b'1').unwrap_or(text.len())..];
                let byte = |bits: &[u8]| bits.iter().fold(0, |byte, bit| byte << 1 | bit & 1);
                self.bytes.extend(significant.rchunks(8).map(byte));
                base64(&self.bytes, out);
            }
            Mapping::Hstore => self.hstore(text, session, out)?,
            Mapping::Point => self.point(text, out)?,
            Mapping::Array(ref element) => self.array(element, text, session, out)?,
        }
        Some(())
    }

    /// The number times 10 to the power of `scale`, as Java's `BigInteger`: big-endian two's complement, in as few
    /// bytes as hold it.
    fn unscaled(&mut self, text: &[u8], scale: i32, out: &mut Vec<u8>) -> Option<()> {
        let text = without_currency(text, &mut self.word);
        let negative = text.strip_prefix(b"-");
        let (whole, fraction) = split_at(negative.unwrap_or(text), b'.');
        let count = whole.len().saturating_add_signed(scale as isize);
        let digits = whole.iter().chain(fraction).map(|digit| u64::from(digit.wrapping_sub(b'0')));
        if digits.clone().any(|digit| digit > 9) || digits.clone().skip(count).any(|digit| digit > 0) {
            return None;
        }
        let mut digits = digits.chain(std::iter::repeat(0)).take(count).peekable();
        self.limbs.clear();
        while digits.peek().is_some() {
            let nine = digits.by_ref().take(9);
            let (factor, mut carry) = nine.fold((1, 0), |(factor, sum), digit| (factor * 10, sum * 10 + digit));
            for limb in &mut self.limbs {
                carry += u64::from(*limb) * factor;
                (*limb, carry) = (carry as u32, carry >> 32);
            }
            self.limbs.extend((carry > 0).then_some(carry as u32));
        }
        self.bytes.extend(self.limbs.iter().flat_map(|limb| limb.to_le_bytes()).chain([0]));
        if negative.is_some() {
            let mut carry = true;
            self.bytes.iter_mut().for_each(|byte| (*byte, carry) = (!*byte).overflowing_add(carry.into()));
        }
        while let [.., 0..0x80, 0] | [.., 0x80..=0xFF, 0xFF] = self.bytes[..] {
            self.bytes.pop();
        }
        self.bytes.reverse();
        base64(&self.bytes, out);
        Some(())
    }

    /// A string that holds a JSON object.
    fn hstore(&mut self, mut text: &[u8], session: &Session, out: &mut Vec<u8>) -> Option<()> {
        self.bytes.push(b'{');
        while !text.is_empty() {
            match next_item(&mut text, &mut self.word)? {
                Some(word) => escape::json_quoted(word, &mut self.bytes),
                None => self.bytes.extend_from_slice(b"null"),
            }
            if let Some((separator, rest)) = text.split_first_chunk() {
                self.bytes.push(if separator == b"=>" { b':' } else { b',' });
                text = rest;
            }
        }
        self.bytes.push(b'}');
        session.json_string(&self.bytes, out);
        Some(())
    }

    fn point(&mut self, text: &[u8], out: &mut Vec<u8>) -> Option<()> {
        let (x, y) = split_at(text.strip_prefix(b"(")?.strip_suffix(b")")?, b',');
        // Well-known binary: little-endian, and a point.
        self.bytes.extend([1, 1, 0, 0, 0]);
        for (label, coordinate) in [(br#"{"x":"#, x), (br#","y":"#, y)] {
            out.extend_from_slice(label);
            float(coordinate, out);
            self.bytes.extend(parsed::<f64>(coordinate)?.to_le_bytes());
        }
        out.extend_from_slice(br#","wkb":"#);
        base64(&self.bytes, out);
        out.extend_from_slice(br#","srid":null}"#);
        Some(())
    }

    /// Of one dimension only. Its bounds are dropped.
    fn array(&mut self, element: &Mapping, text: &[u8], session: &Session, out: &mut Vec<u8>) -> Option<()> {
        let mut buffer = std::mem::take(&mut self.element);
        let mut text = split_at(text, b'{').1.strip_suffix(b"}").filter(|text| !text.starts_with(b"{"))?;
        out.push(b'[');
        while !text.is_empty() {
            match next_item(&mut text, &mut buffer)? {
                Some(item) => self.write(element, item, session, out)?,
                None => out.extend_from_slice(b"null"),
            }
            out.extend(text.split_off_first());
        }
        out.push(b']');
        self.element = buffer;
        Some(())
    }
}

/// Takes an array's element or an hstore's key or value off `text`, and gives it without its quoting, unless it is NULL.
fn next_item<'a, 't: 'a>(text: &mut &'t [u8], buffer: &'a mut Vec<u8>) -> Option<Option<&'a [u8]>> {
    let Some(mut rest) = text.strip_prefix(b"\"") else {
        let bare = text.split_off(..memchr::memchr(b',', text).unwrap_or(text.len()))?;
        return Some((bare != b"NULL").then_some(bare));
    };
    buffer.clear();
    loop {
        buffer.extend_from_slice(rest.split_off(..memchr::memchr2(b'"', b'\\', rest)?)?);
        if rest.split_off_first()? == &b'"' {
            *text = rest;
            return Some(Some(buffer));
        }
        buffer.push(*rest.split_off_first()?);
    }
}

fn float(text: &[u8], out: &mut Vec<u8>) {
    if !text.last().is_some_and(u8::is_ascii_digit) {
        return escape::json_quoted(text, out);
    }
    out.extend_from_slice(text);
    if memchr::memchr2(b'.', b'e', text).is_none() {
        out.extend_from_slice(b".0");
    }
}

/// `money` as a plain number; a `numeric` as it is.
fn without_currency<'a>(text: &'a [u8], buffer: &'a mut Vec<u8>) -> &'a [u8] {
    if !matches!(text, [b'$', ..] | [b'-', b'$', ..]) {
        return text;
    }
    buffer.clear();
    buffer.extend(text.iter().filter(|byte| !b"$,".contains(byte)));
    buffer
}
