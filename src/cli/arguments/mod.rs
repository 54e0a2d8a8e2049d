//! The arguments that commands share, and how they become the library's options. A file is a heading of `--help`.

mod input;
mod output;
mod resources;
mod selection;

use std::str::FromStr;

use clap::builder::{PossibleValue, PossibleValuesParser, TypedValueParser};
pub use input::{Access, Input, Publisher, apply_backups, conninfo};
pub use output::{Shape, Types, apply_settings};
pub use resources::{Cache, Resources};
pub use selection::{Changes, Rows, Selection, Span};
use walrow::Choice;

pub fn choice<T: Choice + FromStr<Err = String> + Send + Sync>() -> impl TypedValueParser<Value = T> {
    choice_of(T::ALL)
}

pub fn choice_of<T: Choice + FromStr<Err = String> + Send + Sync>(
    values: &'static [T],
) -> impl TypedValueParser<Value = T> {
    let possible = values.iter().map(|value| PossibleValue::new(value.name()).help(value.about()));
    PossibleValuesParser::new(possible).try_map(|name| name.parse::<T>())
}
