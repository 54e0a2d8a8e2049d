//! The options that decide what a consumer gets. They are saved, so that a change by accident is noticed.

use std::collections::{BTreeMap, BTreeSet};

use crate::format::FormatOptions;
use crate::run::Options;

pub(super) const SINK: &str = "--sink";
pub(super) const TABLES: &str = "--table";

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
        let all = [
            (SINK, sink.to_owned()),
            ("--format", format.name.to_string()),
            ("--option", listed(own)),
            ("--framing", listed([format.framing.to_string()])),
            (TABLES, listed(&options.tables)),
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

    /// Each difference, in words.
    pub fn changes_to(&self, new: &Self) -> Vec<String> {
        let show = |shape: &Self, name| shape.0.get(name).cloned().unwrap_or_else(|| "not given".into());
        let names: BTreeSet<_> = self.0.keys().chain(new.0.keys()).filter(|name| self.differs_in(new, name)).collect();
        let change = |name| format!("{name} was {}, and is now {}", show(self, name), show(new, name));
        names.into_iter().map(change).collect()
    }
}
