//! The plugin's options, and the filters among them.

use crate::catalog::Relation;
use crate::format::{FormatOptions, OptionError, PluginOption};
use crate::rows::Action;
use crate::types::Session;

const KNOWN: &str = "format-version, include-transaction, include-xids, include-timestamp, include-origin, \
    include-lsn, include-schemas, include-types, include-type-oids, include-typmod, include-domain-data-type, \
    include-column-positions, include-not-null, include-default, include-pk, numeric-data-types-as-string, \
    pretty-print, write-in-chunks, actions, filter-origins, filter-tables, add-tables, filter-msg-prefixes, \
    add-msg-prefixes";

/// In the order of [`Action`]'s variants.
const ACTIONS: [&str; 4] = ["insert", "update", "delete", "truncate"];

/// Each Boolean is the option of that name, with `include-` before it where the plugin has that.
#[derive(Default)]
pub(super) struct Options {
    pub is_version_2: bool,
    pub transaction: bool,
    pub xids: bool,
    pub timestamp: bool,
    pub origin: bool,
    pub lsn: bool,
    pub schemas: bool,
    pub types: bool,
    pub type_oids: bool,
    pub typmod: bool,
    pub domain_data_type: bool,
    pub column_positions: bool,
    pub not_null: bool,
    pub default: bool,
    pub pk: bool,
    pub numbers_as_strings: bool,
    pub pretty_print: bool,
    pub write_in_chunks: bool,
    actions: [bool; 4],
    pub filter_origins: Vec<u16>,
    filter_tables: Vec<Pattern>,
    add_tables: Vec<Pattern>,
    filter_prefixes: Vec<Vec<u8>>,
    add_prefixes: Vec<Vec<u8>>,
}

/// A schema and a table, where `None` is any.
#[derive(Default)]
struct Pattern([Option<Vec<u8>>; 2]);

impl Options {
    pub fn parse(options: &FormatOptions, session: &Session) -> Result<Self, OptionError> {
        let mut this =
            Self { actions: [true; 4], add_tables: vec![Pattern::default()], ..<Self as Default>::default() };
        (this.transaction, this.schemas, this.types, this.typmod) = (true, true, true, true);
        for option in options.iter() {
            match this.switch(option.name) {
                Some(switch) => *switch = option.boolean(true)?,
                None => this.set(option, session)?,
            }
        }
        Ok(this)
    }

    fn switch(&mut self, name: &str) -> Option<&mut bool> {
        Some(match name {
            "include-transaction" => &mut self.transaction,
            "include-xids" => &mut self.xids,
            "include-timestamp" => &mut self.timestamp,
            "include-origin" => &mut self.origin,
            "include-lsn" => &mut self.lsn,
            "include-schemas" => &mut self.schemas,
            "include-types" => &mut self.types,
            "include-type-oids" => &mut self.type_oids,
            "include-typmod" => &mut self.typmod,
            "include-domain-data-type" => &mut self.domain_data_type,
            "include-column-positions" => &mut self.column_positions,
            "include-not-null" => &mut self.not_null,
            "include-default" => &mut self.default,
            "include-pk" => &mut self.pk,
            "numeric-data-types-as-string" => &mut self.numbers_as_strings,
            "pretty-print" => &mut self.pretty_print,
            "write-in-chunks" => &mut self.write_in_chunks,
            _ => return None,
        })
    }

    fn set(&mut self, option: PluginOption<'_>, session: &Session) -> Result<(), OptionError> {
        let text = |item: &str| encoded(item, option, session);
        let pattern = |item: &str| Pattern::parse(item, option, session);
        match option.name {
            "format-version" => {
                self.is_version_2 = match option.value.map(str::trim) {
                    Some("1") => false,
                    Some("2") | None => true,
                    Some(other) => return Err(option.invalid(format_args!("{other:?} is not a version; use 1 or 2"))),
                }
            }
            "actions" if option.value.is_none() => {}
            "actions" => {
                let mut chosen = Vec::new();
                extend(&mut chosen, option, |item| {
                    let unknown = || option.invalid(format_args!("{item:?} is not one of {}", ACTIONS.join(", ")));
                    ACTIONS.into_iter().find(|action| *action == item).ok_or_else(unknown)
                })?;
                self.actions = ACTIONS.map(|action| chosen.contains(&action));
            }
            "filter-origins" => extend(&mut self.filter_origins, option, |item| {
                item.parse()
                    .map_err(|_| option.invalid(format_args!("{item:?} is not an origin's id; give its roident")))
            })?,
            "filter-tables" => extend(&mut self.filter_tables, option, pattern)?,
            "add-tables" => {
                self.add_tables.clear();
                extend(&mut self.add_tables, option, pattern)?;
            }
            "filter-msg-prefixes" => extend(&mut self.filter_prefixes, option, text)?,
            "add-msg-prefixes" => extend(&mut self.add_prefixes, option, text)?,
            _ => return Err(option.unknown(KNOWN)),
        }
        Ok(())
    }

    #[inline]
    pub fn wants_action(&self, action: Action) -> bool {
        self.actions[action as usize]
    }

    pub fn wants_truncate(&self) -> bool {
        self.actions[3]
    }

    pub fn wants_table(&self, relation: &Relation) -> bool {
        let names = [relation.schema(), relation.name()];
        let matches = |pattern: &Pattern| {
            pattern.0.iter().zip(names).all(|(wanted, name)| wanted.as_deref().is_none_or(|wanted| wanted == name))
        };
        self.add_tables.iter().any(matches) && !self.filter_tables.iter().any(matches)
    }

    pub fn wants_message(&self, prefix: &[u8]) -> bool {
        let is_in = |list: &[Vec<u8>]| list.iter().any(|known| known == prefix);
        !is_in(&self.filter_prefixes) && (self.add_prefixes.is_empty() || is_in(&self.add_prefixes))
    }
}

fn encoded(text: &str, option: PluginOption<'_>, session: &Session) -> Result<Vec<u8>, OptionError> {
    let encoding = session.encoding().name();
    let foreign = || option.invalid(format_args!("{text:?} cannot be written in the database's encoding, {encoding}"));
    session.from_utf8(text).ok_or_else(foreign)
}

/// Each character with its place, and whether a backslash escapes it.
fn characters(text: &str) -> impl Iterator<Item = (usize, char, bool)> {
    let mut characters = text.char_indices();
    std::iter::from_fn(move || match characters.next()? {
        (_, '\\') => characters.next().map(|(at, character)| (at, character, true)),
        (at, character) => Some((at, character, false)),
    })
}

/// Splits at the first `separator` that is not escaped.
fn split_once(text: &str, separator: impl Fn(char) -> bool) -> Option<(&str, &str)> {
    let (at, ..) = characters(text).find(|&(_, character, is_escaped)| !is_escaped && separator(character))?;
    Some((&text[..at], &text[at + 1..]))
}

/// Adds the items of a list with commas between them, backslashes and all. With no value, it empties the list.
fn extend<T>(
    list: &mut Vec<T>,
    option: PluginOption<'_>,
    parse: impl Fn(&str) -> Result<T, OptionError>,
) -> Result<(), OptionError> {
    if option.value.is_none() {
        list.clear();
    }
    let mut rest = option.value.filter(|value| !value.trim_ascii().is_empty());
    while let Some(text) = rest {
        let (item, after) = split_once(text, |it| it == ',').map_or((text, None), |(item, after)| (item, Some(after)));
        let item = item.trim_ascii_start();
        let (item, trailing) = split_once(item, |it| it.is_ascii_whitespace()).unwrap_or((item, ""));
        if item.is_empty() || !trailing.trim_ascii().is_empty() {
            return Err(option.invalid("put one comma between items, and a backslash before a space or comma in one"));
        }
        list.push(parse(item)?);
        rest = after;
    }
    Ok(())
}

impl Pattern {
    fn parse(item: &str, option: PluginOption<'_>, session: &Session) -> Result<Self, OptionError> {
        let no_schema = || option.invalid(format_args!("{item:?} names no schema; write SCHEMA.TABLE, with * for any"));
        let (schema, table) = split_once(item, |it| it == '.').ok_or_else(no_schema)?;
        let part = |part: &str| {
            let name: String = characters(part).map(|(_, character, _)| character).collect();
            (part != "*").then(|| encoded(&name, option, session)).transpose()
        };
        Ok(Self([part(schema)?, part(table)?]))
    }
}
