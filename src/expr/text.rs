//! LIKE, and the functions and casts of text. Positions count characters of the database's encoding.

use super::{Function, Outcome, Problem, Rules, Scalar, Signature};
use crate::base::Malformed;
use crate::types::{Encoding, MAX_VALUE_SIZE};

const ESCAPE: &[u8] = b"\\";
/// What a `varchar(n)` or `character(n)` adds to `n` in its modifier.
const MODIFIER_BASE: i64 = 4;

/// A `character(n)` without its padding.
pub(super) fn unpadded(text: &[u8]) -> &[u8] {
    &text[..text.iter().rposition(|&byte| byte != b' ').map_or(0, |last| last + 1)]
}

/// What text is handled under.
struct Texts {
    encoding: Encoding,
    rules: Rules,
}

/// It is given the first argument, and the other two.
type Compute = fn(&Texts, &[u8], &Scalar<'_>, &Scalar<'_>) -> Outcome<Scalar<'static>>;

fn count(number: usize) -> Outcome<Scalar<'static>> {
    Ok(Scalar::Int(number as i64))
}

fn copy(text: &[u8]) -> Outcome<Scalar<'static>> {
    Ok(text.to_vec().into())
}

/// Nested calls of `replace` can square a text's length at each level, so it is checked before the text is made.
fn joined(pieces: &[&[u8]], between: &[u8]) -> Outcome<Scalar<'static>> {
    let len = pieces.iter().map(|piece| piece.len() + between.len()).sum::<usize>() - between.len();
    if len > MAX_VALUE_SIZE { Err(Problem::Fails("out of memory")) } else { Ok(pieces.join(between).into()) }
}

pub(super) fn find(symbol: &str, signature: &Signature) -> Option<Function> {
    let compute: Compute = match symbol {
        "booltext" => {
            return Some(Box::new(|[value, ..]| copy(if value.truth()? == Some(true) { b"true" } else { b"false" })));
        }
        "textlike" | "namelike" => |texts, text, pattern, _| texts.like(text, pattern.bytes()?).map(Scalar::Bool),
        "textnlike" | "namenlike" => |texts, text, pattern, _| Ok(Scalar::Bool(!texts.like(text, pattern.bytes()?)?)),
        "texticlike" | "nameiclike" => |texts, text, pattern, _| texts.ilike(text, pattern.bytes()?).map(Scalar::Bool),
        "texticnlike" | "nameicnlike" => {
            |texts, text, pattern, _| Ok(Scalar::Bool(!texts.ilike(text, pattern.bytes()?)?))
        }
        "like_escape" => |texts, pattern, escape, _| texts.with_backslashes(pattern, escape.bytes()?).map(Scalar::from),
        "text_starts_with" => |_, text, start, _| Ok(Scalar::Bool(text.starts_with(start.bytes()?))),
        "lower" => |texts, text, _, _| texts.lower(text).map(Scalar::from),
        "upper" => |texts, text, _, _| texts.rules.check_case(text).map(|()| text.to_ascii_uppercase().into()),
        "textlen" => |texts, text, _, _| count(texts.length(text)),
        "bpcharlen" => |texts, text, _, _| count(texts.length(unpadded(text))),
        "textoctetlen" | "bpcharoctetlen" | "byteaoctetlen" => |_, text, _, _| count(text.len()),
        "textcat" | "byteacat" => |_, text, more, _| joined(&[text, more.bytes()?], b""),
        "name_text" => |_, text, _, _| copy(text),
        "text_substr_no_len" => |texts, text, start, _| copy(texts.split(text, start.int4()? - 1).1),
        "text_substr" => |texts, text, start, length| match (start.int4()? - 1, length.int4()?) {
            (_, ..0) => Err(Problem::Fails("negative substring length not allowed")),
            (skipped, length) => copy(texts.split(texts.split(text, skipped + length).0, skipped).1),
        },
        "text_left" => |texts, text, length, _| match length.int4()? {
            length @ 0.. => copy(texts.split(text, length).0),
            fewer => copy(texts.split(text, texts.length(text) as i64 + fewer).0),
        },
        "text_right" => |texts, text, length, _| match length.int4()? {
            length @ 0.. => copy(texts.split(text, texts.length(text) as i64 - length).1),
            // Negating the lowest integer leaves it as it is.
            fewer => copy(texts.split(text, (fewer as i32).wrapping_neg().into()).1),
        },
        "textpos" => {
            |texts, text, part, _| count(texts.find(text, part.bytes()?).map_or(0, |at| texts.length(&text[..at]) + 1))
        }
        "ltrim" | "ltrim1" => |texts, text, set, _| copy(texts.trim_start(text, set)),
        "rtrim" | "rtrim1" => |texts, text, set, _| copy(texts.trim_end(text, set)),
        "btrim" | "btrim1" => |texts, text, set, _| copy(texts.trim_end(texts.trim_start(text, set), set)),
        "replace_text" => |texts, text, old, new| joined(&texts.fields(text, old.bytes()?), new.bytes()?),
        "split_part" => |texts, text, separator, number| {
            let fields = texts.fields(text, separator.bytes()?);
            let index = match number.int4()? {
                0 => return Err(Problem::Fails("field position must not be zero")),
                number @ 1.. => number - 1,
                from_end => fields.len() as i64 + from_end,
            };
            copy(usize::try_from(index).ok().and_then(|index| fields.get(index).copied()).unwrap_or_default())
        },
        "varchar" => |texts, text, modifier, is_explicit| copy(texts.fitted(text, modifier.int4()?, is_explicit)?),
        "bpchar" => |texts, text, modifier, is_explicit| {
            let text = texts.fitted(text, modifier.int4()?, is_explicit)?;
            let padding = usize::try_from(modifier.int4()? - MODIFIER_BASE - texts.length(text) as i64).unwrap_or(0);
            if padding > MAX_PADDING.min(MAX_VALUE_SIZE) {
                return Err(Malformed("it has a cast to an impossible length").into());
            }
            joined(&[text, &b" ".repeat(padding)], b"")
        },
        _ => return None,
    };
    let texts = Texts { encoding: signature.encoding, rules: signature.rules.clone() };
    Some(Box::new(move |[text, second, third]| compute(&texts, text.bytes()?, second, third)))
}

/// `MaxAttrSize`: no `character(n)` is longer.
const MAX_PADDING: usize = 10 << 20;

impl Texts {
    fn length(&self, text: &[u8]) -> usize {
        self.encoding.characters(text).count()
    }

    /// After that many characters, or at the nearer end.
    fn split<'a>(&self, text: &'a [u8], characters: i64) -> (&'a [u8], &'a [u8]) {
        text.split_at(self.encoding.characters(text).take(characters.try_into().unwrap_or(0)).map(<[u8]>::len).sum())
    }

    /// The offset of the first `part` that begins where a character does.
    fn find(&self, text: &[u8], part: &[u8]) -> Option<usize> {
        let (mut at, mut characters) = (0, self.encoding.characters(text));
        while !text[at..].starts_with(part) {
            at += characters.next()?.len();
        }
        Some(at)
    }

    /// An empty separator is never found.
    fn fields<'a>(&self, mut text: &'a [u8], separator: &[u8]) -> Vec<&'a [u8]> {
        let mut fields = Vec::new();
        while let Some(at) = self.find(text, separator).filter(|_| !separator.is_empty()) {
            fields.push(&text[..at]);
            text = &text[at + separator.len()..];
        }
        fields.push(text);
        fields
    }

    /// Each character's length, and whether it is in `set`. Without a set, spaces are.
    fn marked(&self, text: &[u8], set: &Scalar<'_>) -> impl Iterator<Item = (usize, bool)> {
        let set = self.encoding.characters(set.bytes().unwrap_or(b" "));
        let is_in = move |character| set.clone().any(|member| member == character);
        self.encoding.characters(text).map(move |character| (character.len(), is_in(character)))
    }

    fn trim_start<'a>(&self, text: &'a [u8], set: &Scalar<'_>) -> &'a [u8] {
        &text[self.marked(text, set).map_while(|(len, is_in)| is_in.then_some(len)).sum()..]
    }

    fn trim_end<'a>(&self, text: &'a [u8], set: &Scalar<'_>) -> &'a [u8] {
        &text[..text.len() - self.marked(text, set).fold(0, |run, (len, is_in)| if is_in { run + len } else { 0 })]
    }

    /// Cut to the length in a type's modifier. Only an explicit cast may cut more than spaces.
    fn fitted<'a>(&self, text: &'a [u8], modifier: i64, is_explicit: &Scalar<'_>) -> Outcome<&'a [u8]> {
        let (kept, rest) = self.split(text, if modifier < MODIFIER_BASE { i64::MAX } else { modifier - MODIFIER_BASE });
        let may_cut = is_explicit.truth()? == Some(true) || unpadded(rest).is_empty();
        if may_cut { Ok(kept) } else { Err(Problem::Fails("value too long for its type")) }
    }

    fn lower(&self, text: &[u8]) -> Outcome<Vec<u8>> {
        self.rules.check_case(text).map(|()| text.to_ascii_lowercase())
    }

    fn ilike(&self, text: &[u8], pattern: &[u8]) -> Outcome<bool> {
        self.like(&self.lower(text)?, &self.lower(pattern)?)
    }

    /// Only the last `%` ever has to take more, so this takes no stack and at most quadratic time.
    fn like(&self, text: &[u8], pattern: &[u8]) -> Outcome<bool> {
        let (mut text, mut pattern) = (self.encoding.characters(text), self.encoding.characters(pattern));
        let mut retry = None;
        loop {
            let wanted = pattern.next();
            if wanted == Some(b"%") {
                retry = Some((text.clone(), pattern.clone()));
                continue;
            }
            let is_match = match (wanted, text.next()) {
                (_, None) => return Ok(wanted.is_none()),
                (Some(b"_"), _) => true,
                (Some(ESCAPE), Some(found)) => {
                    found == pattern.next().ok_or(Problem::Fails("LIKE pattern must not end with escape character"))?
                }
                (wanted, found) => wanted == found,
            };
            if !is_match {
                let Some((rest, after)) = &mut retry else { return Ok(false) };
                rest.next();
                (text, pattern) = (rest.clone(), after.clone());
            }
        }
    }

    /// A pattern with an ESCAPE clause, as one without.
    fn with_backslashes(&self, pattern: &[u8], escape: &[u8]) -> Outcome<Vec<u8>> {
        if self.length(escape) > 1 {
            return Err(Problem::Fails("invalid escape string"));
        }
        let (mut result, mut is_escaped) = (Vec::new(), false);
        for character in self.encoding.characters(pattern) {
            let is_escape = !is_escaped && character == escape;
            if is_escape || !is_escaped && character == ESCAPE {
                result.extend_from_slice(ESCAPE);
            }
            if !is_escape {
                result.extend_from_slice(character);
            }
            is_escaped = is_escape;
        }
        Ok(result)
    }
}
