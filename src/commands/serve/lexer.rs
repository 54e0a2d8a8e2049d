//! Just enough of SQL's lexical rules to tell words from strings and comments.

use std::ops::Range;

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum Token {
    /// A keyword, a name or a number, in lower case.
    Word(String),
    /// A name in double quotes.
    Quoted(String),
    /// A string constant. Only doubled quotes are undone.
    Text(String),
    Symbol(u8),
    Unterminated,
}

impl Token {
    pub fn is_word(&self, word: &str) -> bool {
        matches!(self, Self::Word(own) if own == word)
    }

    pub fn name(&self) -> Option<&str> {
        match self {
            Self::Word(name) | Self::Quoted(name) => Some(name),
            _ => None,
        }
    }
}

/// What a backslash does in a string without an `E` before it, which `standard_conforming_strings` decides.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Backslash {
    Plain,
    Escapes,
}

impl Backslash {
    /// Follows the body of a ParameterStatus.
    pub fn follow(&mut self, status: &[u8]) {
        if let Some(value) = status.strip_prefix(b"standard_conforming_strings\0") {
            *self = if value == b"off\0" { Self::Escapes } else { Self::Plain };
        }
    }
}

/// Each token, and where it is.
pub(super) fn tokens(sql: &[u8], backslash: Backslash) -> impl Iterator<Item = (Token, Range<usize>)> {
    let mut at = 0;
    std::iter::from_fn(move || {
        loop {
            let rest = sql.get(at..).filter(|rest| !rest.is_empty())?;
            let (token, len) = first(rest, backslash).unwrap_or((Some(Token::Unterminated), rest.len()));
            at += len;
            if let Some(token) = token {
                return Some((token, at - len..at));
            }
        }
    })
}

/// The token at the start, unless that is space or a comment, and its length. `None` if it has no end.
fn first(sql: &[u8], backslash: Backslash) -> Option<(Option<Token>, usize)> {
    let is_letter = |byte: u8| byte.is_ascii_alphanumeric() || byte == b'_' || !byte.is_ascii();
    let run =
        |from: usize, goes_on: &dyn Fn(u8) -> bool| from + sql[from..].iter().take_while(|&&b| goes_on(b)).count();
    Some(match sql {
        [b'-', b'-', ..] => (None, run(0, &|byte| byte != b'\n' && byte != b'\r')),
        [b'/', b'*', ..] => (None, comment(sql)?),
        [b'"', ..] => quoted(sql, false).map(|(name, len)| (Some(Token::Quoted(name)), len))?,
        [b'\'', ..] => {
            quoted(sql, backslash == Backslash::Escapes).map(|(text, len)| (Some(Token::Text(text)), len))?
        }
        [b'e' | b'E', b'\'', ..] => quoted(&sql[1..], true).map(|(text, len)| (Some(Token::Text(text)), len + 1))?,
        [b'$', next, ..] if !next.is_ascii_digit() && sql.get(run(1, &is_letter)) == Some(&b'$') => {
            let (tag, rest) = sql.split_at(run(1, &is_letter) + 1);
            let len = memchr::memmem::find(rest, tag)?;
            (Some(Token::Text(String::from_utf8_lossy(&rest[..len]).into())), len + 2 * tag.len())
        }
        &[byte, ..] if is_letter(byte) => {
            let len = run(0, &|byte| is_letter(byte) || byte == b'$');
            (Some(Token::Word(String::from_utf8_lossy(&sql[..len]).to_ascii_lowercase())), len)
        }
        _ => (sql.first().filter(|byte| !byte.is_ascii_whitespace()).map(|&byte| Token::Symbol(byte)), 1),
    })
}

fn quoted(sql: &[u8], has_escapes: bool) -> Option<(String, usize)> {
    let (quote, mut text, mut at) = (*sql.first()?, Vec::new(), 1);
    loop {
        match *sql.get(at)? {
            byte if byte == quote && sql.get(at + 1) != Some(&quote) => {
                return Some((String::from_utf8_lossy(&text).into(), at + 1));
            }
            byte if byte == quote || (has_escapes && byte == b'\\') => at += 1,
            _ => {}
        }
        text.push(*sql.get(at)?);
        at += 1;
    }
}

fn comment(sql: &[u8]) -> Option<usize> {
    let (mut depth, mut at) = (1usize, 2);
    while depth > 0 {
        match sql.get(at..at + 2)? {
            b"/*" => (depth, at) = (depth + 1, at + 2),
            b"*/" => (depth, at) = (depth - 1, at + 2),
            _ => at += 1,
        }
    }
    Some(at)
}
