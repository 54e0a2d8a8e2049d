//! Quoting, done in place on the end of an output buffer. Most text needs none, and then it is only scanned.

use super::digits;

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
pub(crate) fn double_quotes(out: &mut Vec<u8>, start: usize) {
    rewrite(out, start, |text| memchr::memchr(b'\'', text), |_, out| out.extend_from_slice(b"''"));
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

#[inline]
fn find_json_special(text: &[u8]) -> Option<usize> {
    let first_in = |word: &[u8; 8]| Some(first_json_special(*word)).filter(|&place| place < 8);
    let Some(last) = text.last_chunk() else {
        return text.iter().position(|&byte| byte < 0x20 || byte == b'"' || byte == b'\\');
    };
    let mut words = text.as_chunks().0.iter().enumerate();
    words.find_map(|(n, word)| Some(8 * n + first_in(word)?)).or_else(|| Some(text.len() - 8 + first_in(last)?))
}

/// Escapes `out[start..]` as PostgreSQL's `escape_json` does, without adding the enclosing quotes.
#[inline]
pub(crate) fn json(out: &mut Vec<u8>, start: usize) {
    if let Some(first) = find_json_special(&out[start..]) {
        json_from(out, start + first);
    }
}

/// Copies a word at a time, because in nested JSON the quotes are too close together for a search and a copy each.
fn json_from(out: &mut Vec<u8>, first: usize) {
    let (mut at, end) = (first, out.len());
    // These stop the loop at the end, and let it read whole words up to there.
    out.extend_from_slice(&[0; 8]);
    while let Some(&word) = out[at..].first_chunk() {
        let clean = first_json_special(word);
        if clean == 8 {
            out.extend_from_slice(&word);
            at += 8;
            continue;
        }
        digits::prefix(word, clean, out);
        at += clean;
        if at == end {
            break;
        }
        match out[at] {
            byte @ (b'"' | b'\\') => out.extend_from_slice(&[b'\\', byte]),
            byte @ (0x08..=0x0A | 0x0C | 0x0D) => out.extend_from_slice(&[b'\\', b"btn fr"[usize::from(byte) - 8]]),
            byte => out.extend_from_slice(&[b'\\', b'u', b'0', b'0', hex_digit(byte >> 4), hex_digit(byte & 15)]),
        }
        at += 1;
    }
    out.drain(first..end + 8);
}

/// Appends `text` as a JSON string, in whatever encoding it has.
#[inline]
pub(crate) fn json_quoted(text: &[u8], out: &mut Vec<u8>) {
    out.push(b'"');
    let start = out.len();
    out.extend_from_slice(text);
    // Scanning the source rather than the copy spares the processor from waiting for its own stores.
    if let Some(first) = find_json_special(text) {
        json_from(out, start + first);
    }
    out.push(b'"');
}

/// Arithmetic rather than a table, so that loops over it vectorise.
#[inline]
pub(super) fn hex_digit(nibble: u8) -> u8 {
    nibble + if nibble > 9 { b'a' - 10 } else { b'0' }
}

#[inline]
pub(crate) fn hex_into(bytes: &[u8], digits: &mut [u8]) {
    for (pair, byte) in digits.as_chunks_mut().0.iter_mut().zip(bytes) {
        *pair = [hex_digit(byte >> 4), hex_digit(byte & 15)];
    }
}

/// Appends two lower-case digits for each byte.
#[inline]
pub(crate) fn hex(bytes: &[u8], out: &mut Vec<u8>) {
    let start = out.len();
    out.resize(start + 2 * bytes.len(), 0);
    hex_into(bytes, &mut out[start..]);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_json_scan_finds_each_special_byte_at_each_place_and_no_other() {
        for (len, byte) in (1..20).flat_map(|len| (0..=255).map(move |byte| (len, byte))) {
            for place in 0..len {
                let mut text = vec![b'!'; len];
                text[place] = byte;
                let special = byte < 0x20 || byte == b'"' || byte == b'\\';
                assert_eq!(find_json_special(&text), special.then_some(place), "{text:?}");
            }
        }
    }
}
