//! What each PostgreSQL type is to Debezium.

use super::options::{Decimals, Options};
use crate::base::Oid;
use crate::catalog::View;
use crate::types::Lookup;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Unit {
    Milli,
    Micro,
}

pub(super) enum Mapping {
    Boolean,
    /// With the name of its width.
    Integer(&'static str),
    Float(&'static str),
    /// PostgreSQL's text, with the name of what it means.
    String(Option<&'static str>),
    /// With the labels, between commas.
    Enum(Vec<u8>),
    Bytes,
    /// `money` has no precision.
    Decimal {
        scale: i32,
        precision: Option<i32>,
    },
    VariableDecimal,
    DecimalString,
    DecimalDouble,
    Date,
    Time(Unit),
    ZonedTime,
    Timestamp(Unit),
    /// With the number of decimal places.
    ZonedTimestamp(usize),
    Duration,
    Bits(i32),
    Hstore,
    Point,
    Array(Box<Self>),
}

impl Mapping {
    /// `None` for a type whose columns Debezium leaves out.
    pub fn of(type_oid: Oid, modifier: i32, view: &View<'_>, options: &Options) -> Option<Self> {
        let mapping = Self::default_for(type_oid, modifier, view, options.decimals);
        if options.lossless { mapping.filter(Self::is_lossless).or(Some(Self::String(None))) } else { mapping }
    }

    /// The type has been resolved before, so it does not contain itself.
    fn default_for(type_oid: Oid, modifier: i32, view: &View<'_>, decimals: Decimals) -> Option<Self> {
        let entry = view.type_entry(type_oid)?;
        if entry.kind == b'd' {
            return Self::default_for(entry.base, modifier.max(entry.base_modifier), view, decimals);
        }
        let unit = if (0..=3).contains(&modifier) { Unit::Milli } else { Unit::Micro };
        Some(match str::from_utf8(&entry.output).ok()? {
            "boolout" => Self::Boolean,
            "int2out" => Self::Integer("int16"),
            "int4out" => Self::Integer("int32"),
            "int8out" | "oidout" => Self::Integer("int64"),
            "float4out" => Self::Float("float"),
            "float8out" => Self::Float("double"),
            "numeric_out" | "cash_out" if decimals == Decimals::String => Self::DecimalString,
            "numeric_out" | "cash_out" if decimals == Decimals::Double => Self::DecimalDouble,
            "numeric_out" if modifier < 4 => Self::VariableDecimal,
            // The scale is a signed number of 11 bits.
            "numeric_out" => Self::Decimal { scale: (modifier - 4) << 21 >> 21, precision: Some((modifier - 4) >> 16) },
            "cash_out" => Self::Decimal { scale: 2, precision: None },
            "textout" | "varcharout" | "bpcharout" | "charout" | "nameout" => Self::String(None),
            "inet_out" | "cidr_out" | "macaddr_out" | "macaddr8_out" => Self::String(None),
            "range_out" if type_oid < Oid::FIRST_GENBKI => Self::String(None),
            "json_out" | "jsonb_out" => Self::String(Some("Json")),
            "xml_out" => Self::String(Some("Xml")),
            "uuid_out" => Self::String(Some("Uuid")),
            "ltree_out" => Self::String(Some("Ltree")),
            "tsvectorout" => Self::String(Some("Tsvector")),
            "enum_out" => Self::Enum(
                view.enum_labels(type_oid).into_iter().map(|(_, label)| label).collect::<Vec<_>>().join(&b','),
            ),
            "byteaout" => Self::Bytes,
            "date_out" => Self::Date,
            "time_out" => Self::Time(unit),
            "timetz_out" => Self::ZonedTime,
            "timestamp_out" => Self::Timestamp(unit),
            "timestamptz_out" => Self::ZonedTimestamp(usize::try_from(modifier).map_or(6, |places| places.min(6))),
            "interval_out" => Self::Duration,
            "bit_out" if modifier == 1 => Self::Boolean,
            "bit_out" | "varbit_out" => Self::Bits(if modifier < 0 { i32::MAX } else { modifier }),
            "hstore_out" => Self::Hstore,
            "point_out" => Self::Point,
            "array_out" => {
                const LEFT_OUT: [&str; 7] =
                    ["interval_out", "cash_out", "point_out", "xml_out", "nameout", "bit_out", "varbit_out"];
                let element = view.type_entry(entry.element)?;
                if element.kind == b'd' || LEFT_OUT.iter().any(|symbol| symbol.as_bytes() == element.output) {
                    return None;
                }
                Self::Array(Box::new(Self::default_for(entry.element, modifier, view, decimals)?))
            }
            _ => return None,
        })
    }

    /// Whether every value of the type can be told from what it is mapped to.
    fn is_lossless(&self) -> bool {
        use Mapping::*;
        matches!(self, Boolean | Integer(_) | Float(_) | String(_) | Enum(_) | Bytes | Hstore | Point)
            || matches!(self, Time(_) | ZonedTimestamp(_))
    }

    /// What stands for an out-of-line value that is not in the log, if the field's type has room for that.
    pub fn placeholder(&self) -> Option<&'static str> {
        Some(match self {
            Self::String(_) | Self::DecimalString => r#""__debezium_unavailable_value""#,
            Self::Bytes | Self::Bits(_) => r#""X19kZWJleml1bV91bmF2YWlsYWJsZV92YWx1ZQ==""#,
            Self::Hstore => r#""{\"__debezium_unavailable_value\":\"__debezium_unavailable_value\"}""#,
            Self::Array(element) => match **element {
                Self::String(Some("Uuid")) => r#"["b68a35a7-17ad-35b3-af2a-ae46edb4545a"]"#,
                Self::String(_) | Self::Enum(_) => r#"["__debezium_unavailable_value"]"#,
                Self::Bytes => r#"["X19kZWJleml1bV91bmF2YWlsYWJsZV92YWx1ZQ=="]"#,
                Self::Integer(_) => {
                    "[95,95,100,101,98,101,122,105,117,109,95,117,110,97,118,97,105,108,97,98,108,101,95,118,97,108,117,101]"
                }
                _ => return None,
            },
            _ => return None,
        })
    }

    /// What a field that may not be null holds in an old row that has only its key.
    pub fn zero(&self) -> &'static str {
        match self {
            Self::Boolean => "false",
            Self::Integer(_) | Self::Date | Self::Time(_) | Self::Timestamp(_) | Self::Duration => "0",
            Self::Float(_) | Self::DecimalDouble => "0.0",
            Self::String(_) | Self::Enum(_) | Self::Bytes | Self::Bits(_) => r#""""#,
            Self::Decimal { .. } => r#""AA==""#,
            Self::VariableDecimal => r#"{"scale":0,"value":"AA=="}"#,
            Self::DecimalString => r#""0""#,
            Self::ZonedTime => r#""00:00:00Z""#,
            Self::ZonedTimestamp(_) => r#""1970-01-01T00:00:00Z""#,
            Self::Hstore => r#""{}""#,
            Self::Point => r#"{"x":0.0,"y":0.0,"wkb":"AQEAAAAAAAAAAAAAAAAAAAAAAAAA","srid":null}"#,
            Self::Array(_) => "[]",
        }
    }
}
