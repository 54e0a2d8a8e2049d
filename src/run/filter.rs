//! Which tables were asked for.

use std::cell::Cell;
use std::str::FromStr;

use derive_more::Display;

use super::ledger::Ledger;
use super::{Error, Options};
use crate::base::{Map, Oid};
use crate::catalog::{Class, Namespace, Seed, View};
use crate::types::Session;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Token {
    Char(char),
    /// `?`
    One,
    /// `*`
    Any,
}

/// A table's name as psql takes it: `orders`, `sales.*` or `"Odd Schema"."Orders"`.
///
/// Outside double quotes, letters are folded to lower case, and `*` and `?` are wildcards. With no schema, it matches
/// in every one.
#[derive(Debug, Clone, PartialEq, Eq, Display)]
#[display("{text}")]
pub struct TablePattern {
    text: String,
    schema: Vec<Token>,
    table: Vec<Token>,
}

/// The names between the dots; `None` if one is empty, or a quote is not closed.
fn parse_names(text: &str) -> Option<Vec<Vec<Token>>> {
    let (mut names, mut name, mut is_quoted) = (Vec::new(), Vec::new(), false);
    let mut chars = text.trim().chars().peekable();
    while let Some(char) = chars.next() {
        match char {
            '"' if is_quoted && chars.next_if_eq(&'"').is_some() => name.push(Token::Char('"')),
            '"' => is_quoted = !is_quoted,
            _ if is_quoted => name.push(Token::Char(char)),
            '.' => names.push(std::mem::take(&mut name)),
            '*' => name.push(Token::Any),
            '?' => name.push(Token::One),
            _ => name.push(Token::Char(char.to_ascii_lowercase())),
        }
    }
    names.push(name);
    (!is_quoted && !names.iter().any(Vec::is_empty)).then_some(names)
}

const UNFINISHED: &str = "a name is empty or a quote is not closed";

impl FromStr for TablePattern {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let names = parse_names(text).ok_or(UNFINISHED);
        let pattern = names.and_then(|names| Self::of(text, names).ok_or("it has more than one dot"));
        pattern.map_err(|problem| format!("{problem}; write TABLE or SCHEMA.TABLE"))
    }
}

/// A column's name after a [`TablePattern`] and a dot: `users.email` or `sales.*.card_*`. With no table, it matches in
/// every one.
#[derive(Debug, Clone, PartialEq, Eq, Display)]
#[display("{table}")]
pub struct ColumnPattern {
    /// Its text is that of the whole.
    pub(crate) table: TablePattern,
    column: Vec<Token>,
}

impl FromStr for ColumnPattern {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let pattern = parse_names(text).ok_or(UNFINISHED).and_then(|mut names| {
            let column = names.pop().unwrap_or_default();
            Ok(Self { table: TablePattern::of(text.trim(), names).ok_or("it has more than two dots")?, column })
        });
        pattern.map_err(|problem| format!("{problem}; write COLUMN, TABLE.COLUMN or SCHEMA.TABLE.COLUMN"))
    }
}

impl ColumnPattern {
    /// Whether it has a table, and no wildcard.
    pub(crate) fn is_exact(&self) -> bool {
        self.table.exact().is_some() && self.column.iter().all(|token| matches!(token, Token::Char(_)))
    }

    pub(crate) fn names(&self, column: &[u8], session: &Session) -> bool {
        matches(&self.column, &String::from_utf8_lossy(&session.utf8_or_raw(column)))
    }
}

impl TablePattern {
    fn of(text: &str, mut names: Vec<Vec<Token>>) -> Option<Self> {
        let [table, schema] = [(); 2].map(|()| names.pop().unwrap_or_else(|| vec![Token::Any]));
        names.is_empty().then(|| Self { text: text.to_owned(), schema, table })
    }

    /// Whether it matches the name that a table has in `view`.
    pub(crate) fn names(&self, class: &Class, view: &View<'_>, session: &Session) -> bool {
        let is_match = |pattern, name: &[u8]| matches(pattern, &String::from_utf8_lossy(&session.utf8_or_raw(name)));
        is_match(&self.table, &class.relname)
            && view.schema_name(class.relnamespace).is_some_and(|it| is_match(&self.schema, it))
    }

    /// Its schema if it has one, and its table. `None` if it has a wildcard.
    pub(crate) fn exact(&self) -> Option<(Option<String>, String)> {
        let name = |tokens: &[Token]| {
            tokens.iter().map(|it| if let Token::Char(char) = it { Some(*char) } else { None }).collect::<Option<_>>()
        };
        Some((if self.schema == [Token::Any] { None } else { Some(name(&self.schema)?) }, name(&self.table)?))
    }

    /// Digits outside quotes cannot be a name.
    pub(crate) fn file_number(&self) -> Option<Oid> {
        self.text.trim().parse().ok().map(Oid)
    }
}

fn matches(pattern: &[Token], name: &str) -> bool {
    // Only the last `*` ever needs another try.
    let (mut tokens, mut rest, mut retry) = (pattern, name.chars(), None);
    loop {
        let mut after = rest.clone();
        match (tokens.split_first(), after.next()) {
            (None, None) => return true,
            (Some((Token::Any, later)), _) => (tokens, retry) = (later, Some((later, rest.clone()))),
            (Some((token, later)), Some(char)) if [Token::One, Token::Char(char)].contains(token) => {
                (tokens, rest) = (later, after)
            }
            _ => {
                let Some((later, from)) = &mut retry else { return false };
                if from.next().is_none() {
                    return false;
                }
                (tokens, rest) = (*later, from.clone());
            }
        }
    }
}

pub(crate) struct TableFilter {
    /// Each with whether it has matched a table.
    patterns: Vec<(TablePattern, Cell<bool>)>,
    /// The tables that match by their names in the seed.
    pub now: Vec<Oid>,
    excluded: Option<Box<Self>>,
}

impl TableFilter {
    /// Of `--table` and `--exclude-table`.
    pub fn of(options: &Options, seed: &Seed, session: &Session) -> Self {
        let excluded = Some(Self::new(&options.excluded_tables, seed, session)).filter(Self::is_active);
        Self { excluded: excluded.map(Box::new), ..Self::new(&options.tables, seed, session) }
    }

    /// One that knows a table only by the name that it has when it is asked about.
    pub fn by_name(patterns: &[TablePattern]) -> Self {
        let patterns = patterns.iter().map(|pattern| (pattern.clone(), Cell::new(false))).collect();
        Self { patterns, now: Vec::new(), excluded: None }
    }

    pub fn new(patterns: &[TablePattern], seed: &Seed, session: &Session) -> Self {
        let mut filter = Self::by_name(patterns);
        if filter.is_active() {
            let schemas: Map<_, _> = seed.rows::<Namespace>().map(|schema| (schema.oid, &schema.nspname)).collect();
            let matches = |class: &&Class| {
                schemas.get(&class.relnamespace).is_some_and(|schema| filter.matches(schema, class, session))
            };
            filter.now = seed.rows::<Class>().filter(matches).map(|class| class.oid).collect();
            filter.now.sort_unstable();
        }
        filter
    }

    /// For a run that goes on from another: has these tables match whatever they are called, in place of those that
    /// match in the seed.
    pub fn pin(&mut self, selected: &[Oid], ledger: &Ledger) {
        self.now = selected.iter().chain(&ledger.added).copied().collect();
        self.now.sort_unstable();
        self.excluded.iter_mut().for_each(|excluded| excluded.now = ledger.excluded.iter().copied().collect());
    }

    /// Has it select every table that is not excluded.
    pub fn take_all(&mut self) {
        self.patterns.clear();
    }

    pub fn is_active(&self) -> bool {
        !self.patterns.is_empty() || self.excluded.is_some()
    }

    fn matches(&self, schema: &[u8], class: &Class, session: &Session) -> bool {
        // A name with no UTF-8 form can still be matched by wildcards.
        let utf8 = |name: &[u8]| String::from_utf8_lossy(&session.utf8_or_raw(name)).into_owned();
        if !b"rpm".contains(&class.relkind) {
            return false;
        }
        let (schema, table) = (utf8(schema), utf8(&class.relname));
        let is_match = |pattern: &TablePattern| matches(&pattern.schema, &schema) && matches(&pattern.table, &table);
        let matching = self.patterns.iter().filter(|(pattern, _)| is_match(pattern));
        matching.map(|(_, has_matched)| has_matched.set(true)).count() > 0
    }

    /// False only if no schema and no parent would have this version of a table selected.
    pub fn may_select(&self, class: &Class, session: &Session) -> bool {
        class.relispartition || self.may_name(class, session)
    }

    /// False only if no schema would have it selected by its own name.
    pub fn may_name(&self, class: &Class, session: &Session) -> bool {
        let name = String::from_utf8_lossy(&session.utf8_or_raw(&class.relname.0[..])).into_owned();
        self.patterns.is_empty()
            || self.now.binary_search(&class.oid).is_ok()
            || self.patterns.iter().any(|(pattern, _)| matches(&pattern.table, &name))
    }

    pub fn selects<'a>(&self, class: &'a Class, view: &View<'a>, session: &Session) -> bool {
        let is_named = |class: &Class| {
            view.schema_name(class.relnamespace).is_some_and(|schema| self.matches(schema, class, session))
                || self.now.binary_search(&class.oid).is_ok()
        };
        let is_excluded = self.excluded.as_ref().is_some_and(|excluded| excluded.selects(class, view, session));
        (self.patterns.is_empty() || is_named(class) || view.ancestors_until_detached(class).into_iter().any(is_named))
            && !is_excluded
    }

    /// Fails if a pattern is [unmatched](Self::unmatched).
    pub fn check_matched(&self, view: &View<'_>, session: &Session) -> Result<(), Error> {
        if let Some(pattern) = self.excluded.as_ref().and_then(|excluded| excluded.unmatched(view, session)) {
            return Err(Error::Usage(format!("--exclude-table {pattern} matches no table; check the name")));
        }
        self.unmatched(view, session).map_or(Ok(()), |it| Err(Error::NoSuchTable { pattern: it.to_string() }))
    }

    /// A pattern that matches no table in the seed, none of those met so far, and none in `view`.
    pub fn unmatched(&self, view: &View<'_>, session: &Session) -> Option<&TablePattern> {
        let find = || self.patterns.iter().find(|(_, has_matched)| !has_matched.get()).map(|(pattern, _)| pattern);
        find()?;
        view.all::<Class>().for_each(|class| _ = self.selects(class, view, session));
        find()
    }
}

#[cfg(any(test, fuzzing))]
mod tests {
    use super::*;
    use crate::base::fuzz::{fuzz, fuzzed};

    fuzzed!(typed: a_mistyped_pattern_is_matched_or_refused);
    fn a_mistyped_pattern_is_matched_or_refused() {
        fuzz(&[r#""Odd ""Schema""".or*r?"#, "*a*a*a*b"], 2000, |_, text| {
            let text = String::from_utf8_lossy(text);
            _ = text.parse::<ColumnPattern>().map(|pattern| matches(&pattern.column, &"a".repeat(63)));
            text.parse::<TablePattern>().map(|pattern| matches(&pattern.table, "ordérs")).is_ok()
        });
    }

    #[test]
    fn patterns_match_as_in_psql() {
        for (pattern, schema, table, expected) in [
            ("Orders", "any", "orders", true),
            ("Orders", "any", "Orders", false),
            (r#""Odd.Schema"."A""b""#, "Odd.Schema", "A\"b", true),
            ("sales.*_20??", "sales", "a_1_2026", true),
            ("sales.*_20??", "sales", "a_202", false),
            (r#""*""#, "public", "t", false),
            ("caf?", "public", "café", true),
        ] {
            let parsed: TablePattern = pattern.parse().unwrap();
            assert_eq!(matches(&parsed.schema, schema) && matches(&parsed.table, table), expected, "{pattern}");
        }
        for pattern in ["", "a.b.c", "\"open", ".t"] {
            assert!(pattern.parse::<TablePattern>().is_err(), "{pattern}");
        }
    }
}
