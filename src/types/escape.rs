//! Quoting, done in place on the end of an output buffer. Most text needs none, and then it is only scanned.

use crate::base::{Out, VecWriter};

/// Replaces each byte of `out[start..]` that `find` stops at with what `replace` appends for it.
#[inline]
fn rewrite(out: &mut Vec<u8>, start: usize, find: impl Fn(&[u8]) -> Option<usize>, replace: impl Fn(u8, &mut Vec<u8>)) {
    let Some(first) = find(&out[start..]).map(|found| start + found) else { return };
    // The new text is built after the old, which is then cut out.
    let (mut at, end) = (first, out.len());
    while at < end {
        replace(out[at], out);
        let next = find(&out[at + 1..end]).map_or(end, |found| at + 1 + found);
        out.extend_from_within(at + 1..next);
        at = next;
    }
    out.drain(first..end);
}

/// Appends `text` as an SQL string constant that reads the same under any settings, as `quote_literal` does.
pub(crate) fn literal(text: &[u8], out: &mut Vec<u8>) {
    out.extend_from_slice(if text.contains(&b'\\') { b"E'" } else { b"'" });
    let start = out.len();
    out.extend_from_slice(text);
    double(out, start, b'\'', b'\\');
    out.push(b'\'');
}

/// Doubles each `'` in `out[start..]`.
#[inline]
pub(crate) fn double_apostrophes(out: &mut Vec<u8>, start: usize) {
    if has_any(&out[start..], |byte| byte == b'\'') {
        rewrite(out, start, |text| memchr::memchr(b'\'', text), |_, out| out.extend_from_slice(b"''"));
    }
}

/// Appends `text` with each `'` doubled.
#[inline(always)]
pub(crate) fn with_doubled_apostrophes(text: &[u8], out: &mut impl Out) {
    #[inline(never)]
    fn piece_by_piece(mut text: &[u8], out: &mut Vec<u8>) {
        while let Some(quote) = memchr::memchr(b'\'', text) {
            out.extend_from_slice(&text[..=quote]);
            out.push(b'\'');
            text = &text[quote + 1..];
        }
        out.extend_from_slice(text);
    }
    // In a long text, the search is quicker than the check.
    if text.len() > 256 || has_any(text, |byte| byte == b'\'') {
        out.lend(|out| piece_by_piece(text, out))
    } else {
        out.extend_from_slice(text)
    }
}

/// Whether any byte is special. Blocks of a fixed size, the last of which overlaps, compile to vector instructions.
#[inline(always)]
pub(crate) fn has_any(text: &[u8], is_special: impl Fn(u8) -> bool + Copy) -> bool {
    #[inline(always)]
    fn in_block<const N: usize>(block: &[u8; N], is_special: impl Fn(u8) -> bool) -> bool {
        block.iter().fold(false, |found, &byte| found | is_special(byte))
    }
    if let Some(last) = text.last_chunk::<16>() {
        text.as_chunks::<16>().0.iter().any(|block| in_block(block, is_special)) || in_block(last, is_special)
    } else if let (Some(first), Some(last)) = (text.first_chunk::<8>(), text.last_chunk::<8>()) {
        in_block(first, is_special) | in_block(last, is_special)
    } else if let (Some(&[a, b, c, d]), Some(&[e, f, g, h])) = (text.first_chunk(), text.last_chunk()) {
        in_block(&[a, b, c, d, e, f, g, h], is_special)
    } else {
        text.iter().any(|&byte| is_special(byte))
    }
}

#[inline(always)]
pub(super) fn is_json_special(byte: u8) -> bool {
    (byte < 0x20) | (byte == b'"') | (byte == b'\\')
}

/// Doubles each `a` and `b` in `out[start..]`.
pub(super) fn double(out: &mut Vec<u8>, start: usize, a: u8, b: u8) {
    rewrite(out, start, |text| memchr::memchr2(a, b, text), |byte, out| out.extend_from_slice(&[byte; 2]));
}

/// Puts a backslash before each `"` and `\` in `out[start..]`.
pub(super) fn backslash(out: &mut Vec<u8>, start: usize) {
    rewrite(out, start, |text| memchr::memchr2(b'"', b'\\', text), |byte, out| out.extend_from_slice(&[b'\\', byte]));
}

/// Puts `"` around `out[start..]`.
pub(super) fn enclose(out: &mut Vec<u8>, start: usize) {
    out.insert(start, b'"');
    out.push(b'"');
}

/// Makes a quoted identifier of `out[start..]`.
pub(crate) fn identifier(out: &mut Vec<u8>, start: usize) {
    double(out, start, b'"', b'"');
    enclose(out, start);
}

/// C's `isspace`, which unlike Rust's counts the vertical tab.
#[inline]
pub(super) const fn is_space(byte: u8) -> bool {
    (byte == b' ') | (byte.wrapping_sub(b'\t') < 5)
}

/// The place of the first of eight bytes that a JSON string cannot hold as it is; 8 if there is none.
#[inline]
fn first_json_special(word: [u8; 8]) -> usize {
    const ONES: u64 = u64::from_le_bytes([1; 8]);
    // A borrow can mark bytes after the first match, but never one before it.
    let word = u64::from_le_bytes(word);
    let control_or_quote = (word ^ (ONES * 2)).wrapping_sub(ONES * 0x21);
    let backslash = (word ^ (ONES * 0x5C)).wrapping_sub(ONES);
    ((control_or_quote | backslash) & !word & (ONES * 0x80)).trailing_zeros() as usize / 8
}

/// Escapes `out[start..]` as PostgreSQL's `escape_json` does, without adding the enclosing quotes.
#[inline]
pub(crate) fn json(out: &mut Vec<u8>, start: usize) {
    if has_any(&out[start..], is_json_special) {
        json_in_place(out, start);
    }
}

#[inline(never)]
fn json_in_place(out: &mut Vec<u8>, start: usize) {
    replace_end(out, start, json_escaped);
}

/// Replaces `out[start..]` with what `write` appends for it. A short text waits on the stack meanwhile.
#[inline(always)]
pub(super) fn replace_end(out: &mut Vec<u8>, start: usize, write: impl FnOnce(&[u8], &mut Vec<u8>)) {
    let mut short = [0; 256];
    match short.get_mut(..out.len() - start) {
        Some(text) => {
            text.copy_from_slice(&out[start..]);
            out.truncate(start);
            write(text, out)
        }
        None => write(&out.split_off(start), out),
    }
}

/// Copies a word at a time, because in nested JSON the quotes are too close together for a search and a copy each.
#[inline(never)]
fn json_escaped(mut text: &[u8], out: &mut Vec<u8>) {
    let out = &mut VecWriter::new(out);
    loop {
        if let Some(word) = text.first_chunk() {
            let clean = first_json_special(*word);
            out.prefix(word, clean);
            text = &text[clean..];
            if clean == 8 {
                continue;
            }
        }
        match text.split_off_first().copied() {
            None => return,
            Some(byte @ (b'"' | b'\\')) => out.put(&[b'\\', byte]),
            Some(byte @ (0x08..=0x0A | 0x0C | 0x0D)) => out.put(&[b'\\', b"btn fr"[usize::from(byte) - 8]]),
            Some(byte @ ..0x20) => out.put(&[b'\\', b'u', b'0', b'0', hex_digit(byte >> 4), hex_digit(byte & 15)]),
            Some(byte) => out.push(byte),
        }
    }
}

/// Appends `text` as a JSON string, in whatever encoding it has.
#[inline(always)]
pub(crate) fn json_quoted(text: &[u8], out: &mut impl Out) {
    out.push(b'"');
    if has_any(text, is_json_special) {
        out.lend(|out| json_escaped(text, out))
    } else {
        out.extend_from_slice(text)
    }
    out.push(b'"');
}

#[inline]
pub(super) const fn hex_digit(nibble: u8) -> u8 {
    nibble + if nibble > 9 { b'a' - 10 } else { b'0' }
}

/// The digits of four bytes.
#[inline(always)]
pub(crate) fn hex_word(bytes: [u8; 4]) -> [u8; 8] {
    const PAIRS: [u16; 256] = {
        let (mut pairs, mut byte) = ([0; 256], 0);
        while byte < 256 {
            pairs[byte] = u16::from_le_bytes([hex_digit(byte as u8 >> 4), hex_digit(byte as u8 & 15)]);
            byte += 1;
        }
        pairs
    };
    bytes.iter().rfold(0, |word, &byte| word << 16 | u64::from(PAIRS[usize::from(byte)])).to_le_bytes()
}

/// Appends the JSON string of a `bytea`'s text.
#[inline]
pub(crate) fn json_bytea(bytes: &[u8], out: &mut Vec<u8>) {
    out.extend_from_slice(br#""\\x"#);
    hex(bytes, out);
    out.push(b'"');
}

/// Appends two lower-case digits for each byte.
#[inline]
pub(crate) fn hex(bytes: &[u8], out: &mut Vec<u8>) {
    #[cfg(target_arch = "x86_64")]
    if bytes.len() >= 16 && is_x86_feature_detected!("ssse3") {
        // SAFETY: the processor has SSSE3.
        #[allow(unsafe_code)]
        return unsafe { hex_x86(bytes, out) };
    }
    hex_portable(bytes, out)
}

#[inline]
fn hex_portable(bytes: &[u8], out: &mut Vec<u8>) {
    let (words, rest) = bytes.as_chunks();
    let out = &mut VecWriter::new(out);
    words.iter().for_each(|&word| out.put(&hex_word(word)));
    rest.iter().for_each(|&byte| out.put(&[hex_digit(byte >> 4), hex_digit(byte & 15)]));
}

#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "ssse3")]
#[allow(unsafe_code)]
fn hex_x86(bytes: &[u8], out: &mut Vec<u8>) {
    use std::arch::x86_64::*;
    // SAFETY: a vector is any 16 bytes.
    let load = |bytes: [u8; 16]| unsafe { std::mem::transmute::<[u8; 16], __m128i>(bytes) };
    // SAFETY: as above.
    let store = |vector| unsafe { std::mem::transmute::<__m128i, [u8; 16]>(vector) };
    let (alphabet, low_nibbles) = (load(*b"0123456789abcdef"), _mm_set1_epi8(15));
    let (blocks, rest) = bytes.as_chunks();
    out.reserve(2 * bytes.len());
    let mut writer = VecWriter::new(out);
    for &block in blocks {
        let digits = |nibbles| _mm_shuffle_epi8(alphabet, _mm_and_si128(nibbles, low_nibbles));
        let (high, low) = (digits(_mm_srli_epi16(load(block), 4)), digits(load(block)));
        writer.put(&store(_mm_unpacklo_epi8(high, low)));
        writer.put(&store(_mm_unpackhi_epi8(high, low)));
    }
    drop(writer);
    hex_portable(rest, out)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_json_scans_find_each_special_byte_at_each_place_and_no_other() {
        for (len, byte) in (1..40).flat_map(|len| (0..=255).map(move |byte| (len, byte))) {
            for place in 0..len {
                let mut text = vec![b'!'; len];
                text[place] = byte;
                let special = byte < 0x20 || byte == b'"' || byte == b'\\';
                assert_eq!(has_any(&text, is_json_special), special, "{text:?}");
                if let Ok(word) = text.try_into() {
                    assert_eq!(first_json_special(word), if special { place } else { 8 }, "{word:?}");
                }
            }
        }
    }

    #[test]
    fn hex_agrees_with_its_portable_twin_and_with_fmt_at_every_length() {
        let bytes: Vec<u8> = (0..300u32).map(|i| (i * 77) as u8).collect();
        for bytes in (0..bytes.len()).map(|len| &bytes[..len]) {
            let (mut chosen, mut portable) = (Vec::new(), Vec::new());
            hex(bytes, &mut chosen);
            hex_portable(bytes, &mut portable);
            let expected: String = bytes.iter().map(|byte| format!("{byte:02x}")).collect();
            assert_eq!((&chosen[..], &portable[..]), (expected.as_bytes(), expected.as_bytes()));
        }
    }
}
