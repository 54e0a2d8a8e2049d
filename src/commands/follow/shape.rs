//! The options that decide what a consumer gets. They are saved, so that a change by accident is noticed.

use std::collections::{BTreeMap, BTreeSet};

use crate::format::FormatOptions;
use crate::rows::Mask;
use crate::run::{Options, Rewrites, TablePattern};

pub(super) const SINK: &str = "--sink";
pub(super) const TABLES: &str = "--table";
pub(super) const EXCLUDED_TABLES: &str = "--exclude-table";
/// With other values of these, a consumer's rows are not those that a snapshot would give.
pub(super) const ROWS: [&str; 5] = [SINK, "--exclude-column", "--mask-column", "--mask-key-file", "--via-root"];

/// By the option's name. One that is not set is left out.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct Shape(pub BTreeMap<String, String>);

fn listed<T: ToString>(items: impl IntoIterator<Item = T>) -> String {
    Vec::from_iter(items.into_iter().map(|item| item.to_string()).collect::<BTreeSet<_>>()).join(" ")
}

impl Shape {
    pub fn new(options: &Options, format: &FormatOptions, sink: &str) -> Self {
        let flag = |is_set: bool| if is_set { "on".to_owned() } else { String::new() };
        let own = format.options.iter().map(|(name, value)| match value {
            Some(value) => format!("{name}={value}"),
            None => name.clone(),
        });
        let fingerprint =
            |key: &Vec<u8>| format!("a key with the hash {}", String::from_utf8_lossy(&Mask::new(key).of(b"\0")[..8]));
        let all = [
            (SINK, sink.to_owned()),
            ("--format", format.name.to_string()),
            ("--option", listed(own)),
            ("--framing", listed([format.framing.to_string()])),
            (TABLES, listed(&options.tables)),
            (EXCLUDED_TABLES, listed(&options.excluded_tables)),
            ("--exclude-column", listed(&options.excluded_columns)),
            ("--mask-column", listed(&options.masked_columns)),
            (
                "--mask-key-file",
                listed(options.mask_key.iter().filter(|_| !options.masked_columns.is_empty()).map(fingerprint)),
            ),
            ("--via-root", flag(options.via_root)),
            ("--fill-unchanged", flag(options.fill_unchanged)),
            ("--rewrites", listed(Some(options.rewrites).filter(|&it| it != Rewrites::default()))),
            ("--xid", listed(&options.xids)),
            ("--set", listed(options.settings.given.iter().map(|(name, value)| format!("{name}={value}")))),
            ("--old-rows", flag(options.old_rows)),
            ("--two-phase", flag(options.two_phase)),
        ];
        Self(all.into_iter().filter(|(_, value)| !value.is_empty()).map(|(name, value)| (name.into(), value)).collect())
    }

    pub fn differs_in(&self, other: &Self, name: &str) -> bool {
        self.0.get(name) != other.0.get(name)
    }

    /// Those of an option that takes them.
    pub fn patterns(&self, name: &str) -> Vec<TablePattern> {
        let mut is_quoted = false;
        let is_gap = |char: char| {
            is_quoted ^= char == '"';
            char == ' ' && !is_quoted
        };
        self.0.get(name).map(|all| all.split(is_gap).filter_map(|text| text.parse().ok()).collect()).unwrap_or_default()
    }

    /// Each difference, in words.
    pub fn changes_to(&self, new: &Self) -> Vec<String> {
        let show = |shape: &Self, name| shape.0.get(name).cloned().unwrap_or_else(|| "not given".into());
        let names: BTreeSet<_> = self.0.keys().chain(new.0.keys()).filter(|name| self.differs_in(new, name)).collect();
        let change = |name| format!("{name} was {}, and is now {}", show(self, name), show(new, name));
        names.into_iter().map(change).collect()
    }
}
