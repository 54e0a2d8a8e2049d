//! A datum's text, binary and JSON forms, given a type description.
//!
//! A [`Type`] is resolved once from the catalog, by the C symbols of its output and send functions rather than by
//! its name. Printers append to the caller's buffer and fix up quoting in place, so nothing is allocated per value.
//! When one fails, what it appended so far is garbage.
//!
//! A datum lacks its 4-byte varlena header, so what PostgreSQL aligns to 8 bytes inside one lies at offsets 4, 12...

mod abstime;
mod array;
mod datetime;
mod describe;
pub(crate) mod digits;
mod encoding;
mod error;
pub(crate) mod escape;
mod extension;
mod float;
mod geometry;
mod interval;
mod jsonb;
mod jsonpath;
mod keywords;
mod limits;
mod lookup;
mod money;
pub(crate) mod names;
mod network;
mod numeric;
mod printers;
mod query;
mod range;
mod record;
mod reference;
mod scalar;
mod send;
mod session;
mod settings;
mod statistics;
mod symbols;
#[cfg(any(test, fuzzing))]
mod tests;
mod text_search;
mod xml;
mod zone;

#[cfg(feature = "arrow")]
pub(crate) use array::for_each_element;
pub(crate) use array::{array_elements, array_from_binary};
pub(crate) use describe::{Form, Type};
pub(crate) use encoding::Encoding;
pub use error::SettingError;
pub(crate) use error::ValueError;
use error::malformed;
pub(crate) use limits::{MAX_TYPE_DEPTH, MAX_VALUE_SIZE};
use limits::{MAX_VALUE_DEPTH, check_size};
pub(crate) use lookup::{Field, Lookup, Object, ObjectKind, TypeEntry, base_type, type_with_parts};
pub(crate) use names::type_name;
#[cfg(feature = "arrow")]
pub(crate) use numeric::numeric_scaled;
pub(crate) use numeric::numeric_text;
pub use printers::Printers;
pub(crate) use scalar::boolean_word;
pub(crate) use session::{Context, Session};
pub use settings::Settings;
use settings::{DateOrder, DateStyle, IntervalStyle};
pub(crate) use settings::{NAMES as SETTING_NAMES, boolean, identifiers};
use symbols::Alphabet;
use zone::Zone;

/// What a printer returns.
type Printed = Result<(), ValueError>;
/// An output or send function that needs to know nothing more about its type.
type Printer = fn(&[u8], &Context<'_>, &mut Vec<u8>) -> Printed;
