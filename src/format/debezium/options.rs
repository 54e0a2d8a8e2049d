//! The format's options. Those with dots are Debezium's own properties.

use crate::format::{FormatOptions, OptionError, topics::Topics};

const KNOWN: &str = "topic.prefix, schemas.enable, decimal.handling.mode, tombstones.on.delete, skipped.operations, \
                     include-keys, lossless";

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Decimals {
    #[default]
    Precise,
    String,
    Double,
}

#[derive(Default)]
pub(super) struct Options {
    pub topics: Topics,
    pub schemas: bool,
    pub decimals: Decimals,
    pub tombstones: bool,
    /// Values of `op`.
    pub skipped: Vec<u8>,
    /// A line is the whole record, not only its value.
    pub include_keys: bool,
    pub lossless: bool,
}

impl Options {
    pub fn parse(given: &FormatOptions) -> Result<Self, OptionError> {
        let mut options = Self { tombstones: true, ..Self::default() };
        for option in given.iter() {
            match (option.name, option.value.unwrap_or_default()) {
                ("topic.prefix", _) => options.topics = Topics::new(option)?,
                ("schemas.enable" | "include-schema", _) => options.schemas = option.boolean(true)?,
                ("tombstones.on.delete", _) => options.tombstones = option.boolean(true)?,
                ("include-keys", _) => options.include_keys = option.boolean(true)?,
                ("lossless", _) => options.lossless = option.boolean(true)?,
                ("decimal.handling.mode", "precise") => options.decimals = Decimals::Precise,
                ("decimal.handling.mode", "string") => options.decimals = Decimals::String,
                ("decimal.handling.mode", "double") => options.decimals = Decimals::Double,
                ("decimal.handling.mode", _) => return Err(option.invalid("write precise, string or double")),
                ("skipped.operations", "none") => options.skipped.clear(),
                ("skipped.operations", list) => {
                    let operation = |name: &str| match name.trim().as_bytes() {
                        &[op @ (b'c' | b'u' | b'd' | b't' | b'm')] => Ok(op),
                        _ => Err(option.invalid("write none, or a list of c, u, d, t and m")),
                    };
                    options.skipped = list.split(',').map(operation).collect::<Result<_, _>>()?;
                }
                _ => return Err(option.unknown(KNOWN)),
            }
        }
        Ok(options)
    }
}
