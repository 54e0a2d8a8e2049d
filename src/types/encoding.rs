//! PostgreSQL's character encodings, and its conversions between them.
//!
//! `conversions.zst` holds what a server answered for every character of every default conversion; see
//! `scripts/make-conversions`. It is text. A line `> FROM TO` starts a conversion, and each line after it is a run of
//! characters: how far its first source code and its first target code are from those of the run before, and its
//! length. A *code* is a character's bytes read as one big-endian number. ASCII is the same in every encoding.

use std::sync::LazyLock;

use super::{Printed, ValueError};
use crate::base::Major;

/// One of PostgreSQL's `pg_enc`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Encoding(u8);

/// By id: the name, and then the aliases.
#[rustfmt::skip]
const NAMES: [&str; 42] = [
    "SQL_ASCII", "EUC_JP", "EUC_CN", "EUC_KR", "EUC_TW", "EUC_JIS_2004", "UTF8 unicode", "MULE_INTERNAL",
    "LATIN1 iso88591", "LATIN2 iso88592", "LATIN3 iso88593", "LATIN4 iso88594", "LATIN5 iso88599", "LATIN6 iso885910",
    "LATIN7 iso885913", "LATIN8 iso885914", "LATIN9 iso885915", "LATIN10 iso885916", "WIN1256 windows1256",
    "WIN1258 windows1258 abc tcvn tcvn5712 vscii", "WIN866 windows866 alt", "WIN874 windows874", "KOI8R koi8",
    "WIN1251 windows1251 win", "WIN1252 windows1252", "ISO_8859_5", "ISO_8859_6", "ISO_8859_7", "ISO_8859_8",
    "WIN1250 windows1250", "WIN1253 windows1253", "WIN1254 windows1254", "WIN1255 windows1255", "WIN1257 windows1257",
    "KOI8U", "SJIS shiftjis mskanji win932 windows932", "BIG5 win950 windows950", "GBK win936 windows936",
    "UHC win949 windows949", "GB18030", "JOHAB", "SHIFT_JIS_2004",
];

impl Encoding {
    pub const SQL_ASCII: Self = Self(0);
    pub const UTF8: Self = Self(6);
    const EUC_JP: Self = Self(1);
    const EUC_CN: Self = Self(2);
    const EUC_KR: Self = Self(3);
    const EUC_TW: Self = Self(4);
    const EUC_JIS_2004: Self = Self(5);
    const MULE_INTERNAL: Self = Self(7);
    /// This and those after it are for clients only.
    const SJIS: Self = Self(35);
    const GB18030: Self = Self(39);

    /// From `pg_database.encoding`.
    pub fn from_id(id: i32) -> Option<Self> {
        u8::try_from(id).ok().filter(|&id| usize::from(id) < NAMES.len()).map(Self)
    }

    /// Ignores case and punctuation, as PostgreSQL does.
    pub fn from_name(name: &str) -> Option<Self> {
        let clean = |name: &str| name.replace(|c: char| !c.is_ascii_alphanumeric(), "").to_ascii_lowercase();
        let name = clean(name);
        NAMES.iter().position(|names| names.split(' ').any(|known| clean(known) == name)).map(|id| Self(id as u8))
    }

    pub fn id(self) -> i32 {
        self.0.into()
    }

    pub fn name(self) -> &'static str {
        let names = NAMES[usize::from(self.0)];
        names.split_once(' ').map_or(names, |(name, _)| name)
    }

    /// The bytes of each character of `text`.
    pub fn characters(self, mut text: &[u8]) -> impl Iterator<Item = &[u8]> + Clone {
        std::iter::from_fn(move || {
            let len = text.first().map(|&first| if first.is_ascii() { 1 } else { self.width(first) })?;
            text.split_off(..len.min(text.len()))
        })
    }

    /// The length of the character that starts with `first`, which is not ASCII.
    fn width(self, first: u8) -> usize {
        match (self, first) {
            (Self::UTF8, _) => (first.leading_ones() as usize).min(4),
            (Self::EUC_TW, 0x8E) | (Self::MULE_INTERNAL, 0x9C..=0x9D) => 4,
            (Self::EUC_JP | Self::EUC_JIS_2004, 0x8F) | (Self::MULE_INTERNAL, 0x90..=0x9B) => 3,
            (Self::EUC_JP | Self::EUC_JIS_2004 | Self::EUC_CN | Self::EUC_KR | Self::EUC_TW, _) => 2,
            (Self::MULE_INTERNAL, 0x81..=0x8D) => 2,
            _ if self.0 >= Self::SJIS.0 => 2,
            _ => 1,
        }
    }
}

#[derive(Debug, Clone, Copy, Default)]
struct CodeRange {
    source: u64,
    target: u64,
    len: u64,
}

/// Turns text of one encoding into another.
#[derive(Debug)]
pub(super) struct Conversion {
    from: Encoding,
    to: Encoding,
    /// In order of source code.
    runs: Vec<CodeRange>,
    /// Whether some pairs of characters become one, as a kana and its combining mark do in JIS X 0213.
    joins: bool,
    /// They outrank the runs.
    revisions: &'static [(char, u64)],
}

/// Where 19's edition of GB18030 differs from the earlier one. 0 is for a character that it no longer has.
#[rustfmt::skip]
const GB18030_2022: &[(char, u64)] = &[
    ('\u{1E3F}', 0xA8BC), ('\u{9FB4}', 0xFE59), ('\u{9FB5}', 0xFE61), ('\u{9FB6}', 0xFE66), ('\u{9FB7}', 0xFE67),
    ('\u{9FB8}', 0xFE6D), ('\u{9FB9}', 0xFE7E), ('\u{9FBA}', 0xFE90), ('\u{9FBB}', 0xFEA0), ('\u{E5E5}', 0),
    ('\u{E78D}', 0), ('\u{E78E}', 0), ('\u{E78F}', 0), ('\u{E790}', 0), ('\u{E791}', 0),
    ('\u{E792}', 0), ('\u{E793}', 0), ('\u{E794}', 0), ('\u{E795}', 0), ('\u{E796}', 0),
    ('\u{E7C7}', 0x8135F437), ('\u{E81E}', 0), ('\u{E826}', 0), ('\u{E82B}', 0), ('\u{E82C}', 0),
    ('\u{E832}', 0), ('\u{E843}', 0), ('\u{E854}', 0), ('\u{E864}', 0), ('\u{FE10}', 0xA6D9),
    ('\u{FE11}', 0xA6DB), ('\u{FE12}', 0xA6DA), ('\u{FE13}', 0xA6DC), ('\u{FE14}', 0xA6DD), ('\u{FE15}', 0xA6DE),
    ('\u{FE16}', 0xA6DF), ('\u{FE17}', 0xA6EC), ('\u{FE18}', 0xA6ED), ('\u{FE19}', 0xA6F3),
];

impl Conversion {
    /// Where PostgreSQL has no such conversion, this one takes only ASCII.
    pub fn new(from: Encoding, to: Encoding, major: Major) -> Self {
        let runs = if from == Encoding::SQL_ASCII { Vec::new() } else { read_runs(from, to) };
        let joins = runs.last().is_some_and(|run| run.source > u32::MAX.into());
        let is_revised = (from, to) == (Encoding::UTF8, Encoding::GB18030) && major.since(19);
        Self { from, to, runs, joins, revisions: if is_revised { GB18030_2022 } else { &[] } }
    }

    /// Whether PostgreSQL has this conversion.
    pub fn exists(&self) -> bool {
        !self.runs.is_empty() || self.from == Encoding::SQL_ASCII
    }

    fn translate(&self, bytes: &[u8]) -> Option<u64> {
        let is_it = |(char, _): &&(char, u64)| char.encode_utf8(&mut [0; 4]).as_bytes() == bytes;
        if let Some(&(_, target)) = self.revisions.iter().find(is_it) {
            return (target != 0).then_some(target);
        }
        let source = code(bytes);
        let run = self.runs[..self.runs.partition_point(|run| run.source <= source)].last()?;
        (source - run.source < run.len).then(|| run.target + (source - run.source))
    }

    /// The target code and the source length of the first character of `text`, which is not ASCII.
    fn first(&self, text: &[u8]) -> Result<(u64, usize), ValueError> {
        let width = self.from.width(text[0]).min(text.len());
        let pair = text.get(width).filter(|next| self.joins && !next.is_ascii()).and_then(|&next| {
            let pair = text.get(..width + self.from.width(next))?;
            Some((self.translate(pair)?, pair.len()))
        });
        pair.or_else(|| Some((self.translate(&text[..width])?, width))).ok_or_else(|| self.refuse(&text[..width]))
    }

    fn refuse(&self, character: &[u8]) -> ValueError {
        ValueError::Untranslatable { character: code(character), from: self.from.name(), to: self.to.name() }
    }

    /// Converts `out[start..]`, or fails and leaves it as it was.
    pub fn apply(&self, out: &mut Vec<u8>, start: usize) -> Printed {
        if out[start..].is_ascii() {
            return Ok(());
        }
        // SQL_ASCII means that the encoding is unknown: the bytes pass as they are, if they can.
        if self.from == Encoding::SQL_ASCII {
            return match str::from_utf8(&out[start..]) {
                Err(error) if self.to == Encoding::UTF8 => Err(self.refuse(&out[start + error.valid_up_to()..][..1])),
                _ => Ok(()),
            };
        }
        let (mut at, end) = (start, out.len());
        while let Some(ascii) = out[at..end].iter().position(|byte| !byte.is_ascii()) {
            out.extend_from_within(at..at + ascii);
            let (target, width) = self.first(&out[at + ascii..end]).inspect_err(|_| out.truncate(end))?;
            out.extend_from_slice(&target.to_be_bytes()[target.leading_zeros() as usize / 8..]);
            at += ascii + width;
        }
        out.extend_from_within(at..end);
        out.drain(start..end);
        Ok(())
    }
}

fn code(bytes: &[u8]) -> u64 {
    bytes.iter().fold(0, |code, &byte| code << 8 | u64::from(byte))
}

fn read_runs(from: Encoding, to: Encoding) -> Vec<CodeRange> {
    static TABLES: LazyLock<String> = LazyLock::new(|| {
        let text = zstd::decode_all(&include_bytes!("conversions.zst")[..]).ok();
        text.and_then(|text| String::from_utf8(text).ok()).expect("the built-in conversion tables are intact")
    });
    let title = format!(" {} {}\n", from.name(), to.name());
    let table = TABLES.split('>').find_map(|table| table.strip_prefix(&title)).unwrap_or_default();
    let runs = table.lines().scan(CodeRange::default(), |run, line| {
        let mut numbers = line.split(' ').map(|number| number.parse::<i64>().ok());
        run.source = run.source.wrapping_add_signed(numbers.next()??);
        run.target = run.target.wrapping_add_signed(numbers.next()??);
        run.len = numbers.next()??.unsigned_abs();
        Some(*run)
    });
    runs.collect()
}
