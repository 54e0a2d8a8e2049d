//! Choosing a format, and the options that `pg_recvlogical -o` would pass to its plugin.

use std::fmt;

use crate::base::{Choice, choice};
use crate::output::Framing;
use crate::types::boolean;

choice! {
    /// An output format.
    #[derive(Default)]
    pub enum FormatName {
        /// One JSON object a change, losing nothing
        #[default]
        Json = "json",
        /// The logical replication protocol, as PostgreSQL's pgoutput plugin sends it
        Pgoutput = "pgoutput",
        /// What PostgreSQL's test_decoding plugin prints
        TestDecoding = "test_decoding",
        /// What the wal2json plugin prints
        Wal2json = "wal2json",
        /// The change events of Debezium's PostgreSQL connector
        Debezium = "debezium",
        /// A psql script that replays the changes on another database
        Sql = "sql",
        /// One table's changes as typed columns, in Arrow's streaming format
        #[cfg(feature = "arrow")]
        Arrow = "arrow",
        /// Typed columns, in a folder of Parquet files for each table
        #[cfg(feature = "arrow")]
        Parquet = "parquet",
    }
}

impl FormatName {
    /// Whether it has columns rather than messages.
    pub(crate) fn is_columnar(self) -> bool {
        matches!(self.name(), "arrow" | "parquet")
    }
}

/// A format with its options.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct FormatOptions {
    /// The format.
    pub name: FormatName,
    /// The plugin's own options, each with its value if it was given one.
    pub options: Vec<(String, Option<String>)>,
    /// How messages are set apart.
    pub framing: Framing,
    /// Whether messages carry a topic, a key and a position.
    pub(crate) is_routed: bool,
    /// Whether `json` names the database, since several are followed.
    pub(crate) names_database: bool,
}

impl FormatOptions {
    /// The format with its defaults.
    pub fn new(name: FormatName) -> Self {
        Self { name, ..Self::default() }
    }

    /// Adds an option, written as `NAME` or `NAME=VALUE`.
    #[must_use]
    pub fn with(mut self, option: &str) -> Self {
        let (name, value) =
            option.split_once('=').map_or((option, None), |(name, value)| (name, Some(value.to_owned())));
        self.options.push((name.to_owned(), value));
        self
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = PluginOption<'_>> {
        self.options.iter().map(|(name, value)| PluginOption { format: self.name, name, value: value.as_deref() })
    }
}

/// An option that the format cannot take.
#[derive(Debug, Clone, thiserror::Error)]
#[error("option {name} of format {format}: {problem}")]
pub struct OptionError {
    pub(super) format: FormatName,
    pub(super) name: String,
    pub(super) problem: String,
}

#[derive(Clone, Copy)]
pub(super) struct PluginOption<'a> {
    format: FormatName,
    pub name: &'a str,
    pub value: Option<&'a str>,
}

impl PluginOption<'_> {
    pub fn invalid(self, problem: impl fmt::Display) -> OptionError {
        OptionError { format: self.format, name: self.name.to_owned(), problem: problem.to_string() }
    }

    pub fn unknown(self, known: &str) -> OptionError {
        self.invalid(format_args!("there is no such option; use one of {known}"))
    }

    /// As a setting's Boolean is read. With no value, it is `bare`.
    pub fn boolean(self, bare: bool) -> Result<bool, OptionError> {
        let Some(value) = self.value.map(str::to_ascii_lowercase) else { return Ok(bare) };
        boolean(&value).ok_or_else(|| self.invalid(format_args!("{value:?} is not a Boolean; write on or off")))
    }
}
