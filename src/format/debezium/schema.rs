//! Kafka Connect's schemas, as its JSON converter writes them before each key and value.
//!
//! Each function gives an object's members without the braces, so that a field can add its name.

use super::{Mapping, Unit};
use crate::types::Session;

fn plain(kind: &str, optional: bool) -> String {
    format!(r#""type":"{kind}","optional":{optional}"#)
}

/// `name` is a JSON string.
pub(super) fn field(name: &str, schema: &str) -> String {
    format!(r#"{{{schema},"field":{name}}}"#)
}

/// Fields of plain types, each written as `name:type`, with `?` after the type if it is optional.
fn fields(list: &str) -> String {
    let typed = |kind: &str| plain(kind.trim_end_matches('?'), kind.ends_with('?'));
    let pairs = list.split(' ').filter_map(|field| field.split_once(':'));
    pairs.map(|(name, kind)| field(&format!("\"{name}\""), &typed(kind))).collect::<Vec<_>>().join(",")
}

fn structure(name: &str, fields: &str, optional: bool) -> String {
    format!(r#""type":"struct","fields":[{fields}],"optional":{optional},"name":"{name}""#)
}

pub(super) fn of_type(mapping: &Mapping, optional: bool, session: &Session) -> String {
    let named = |kind, name: &str| format!(r#"{},"name":"io.debezium.{name}","version":1"#, plain(kind, optional));
    let documented =
        |name, list, doc| format!(r#"{},"version":1,"doc":"{doc}""#, structure(name, &fields(list), optional));
    match mapping {
        Mapping::Boolean => plain("boolean", optional),
        Mapping::Integer(kind) | Mapping::Float(kind) => plain(kind, optional),
        Mapping::DecimalDouble => plain("double", optional),
        Mapping::String(None) | Mapping::DecimalString => plain("string", optional),
        Mapping::String(Some(name)) => named("string", &format!("data.{name}")),
        Mapping::Enum(labels) => {
            format!(r#"{},"parameters":{{"allowed":{}}}"#, named("string", "data.Enum"), super::name(labels, session))
        }
        Mapping::Bytes => plain("bytes", optional),
        Mapping::Decimal { scale, precision } => format!(
            r#"{},"name":"org.apache.kafka.connect.data.Decimal","version":1,"parameters":{{"scale":"{scale}"{}}}"#,
            plain("bytes", optional),
            precision.map(|digits| format!(r#","connect.decimal.precision":"{digits}""#)).unwrap_or_default()
        ),
        Mapping::VariableDecimal => {
            documented("io.debezium.data.VariableScaleDecimal", "scale:int32 value:bytes", "Variable scaled decimal")
        }
        Mapping::Date => named("int32", "time.Date"),
        Mapping::Time(Unit::Milli) => named("int32", "time.Time"),
        Mapping::Time(Unit::Micro) => named("int64", "time.MicroTime"),
        Mapping::ZonedTime => named("string", "time.ZonedTime"),
        Mapping::Timestamp(Unit::Milli) => named("int64", "time.Timestamp"),
        Mapping::Timestamp(Unit::Micro) => named("int64", "time.MicroTimestamp"),
        Mapping::ZonedTimestamp(_) => named("string", "time.ZonedTimestamp"),
        Mapping::Duration => named("int64", "time.MicroDuration"),
        Mapping::Bits(length) => format!(r#"{},"parameters":{{"length":"{length}"}}"#, named("bytes", "data.Bits")),
        Mapping::Hstore => named("string", "data.Json"),
        Mapping::Point => documented(
            "io.debezium.data.geometry.Point",
            "x:double y:double wkb:bytes? srid:int32?",
            "Geometry (POINT)",
        ),
        Mapping::Array(element) => {
            format!(r#""type":"array","items":{{{}}},"optional":{optional}"#, of_type(element, true, session))
        }
    }
}

/// The fields `source` and `transaction`.
fn provenance() -> String {
    const SNAPSHOT: &str = concat!(
        r#"{"type":"string","optional":true,"name":"io.debezium.data.Enum","version":1,"parameters":{"allowed":"#,
        r#""true,first,first_in_data_collection,last_in_data_collection,last,false,incremental"},"#,
        r#""default":"false","field":"snapshot"}"#
    );
    let source = [
        &fields("version:string connector:string name:string ts_ms:int64"),
        SNAPSHOT,
        &fields("db:string sequence:string? ts_us:int64? ts_ns:int64? schema:string table:string"),
        &fields("txId:int64? lsn:int64? xmin:int64? origin:string? origin_lsn:int64?"),
    ];
    let source = structure("io.debezium.connector.postgresql.Source", &source.join(","), false);
    let block = structure("event.block", &fields("id:string total_order:int64 data_collection_order:int64"), true);
    format!(r#"{{{source},"version":1,"field":"source"}},{{{block},"version":1,"field":"transaction"}}"#)
}

/// What comes before the payloads of a topic's keys and values.
#[derive(Default)]
pub(super) struct Schemas {
    pub key: String,
    pub value: String,
}

impl Schemas {
    fn new(key: &str, value: &str) -> Self {
        let [key, value] = [key, value].map(|schema| format!(r#"{{"schema":{{{schema}}},"payload":"#));
        Self { key, value }
    }

    /// `key` and `row` are lists of fields.
    pub fn of_table(topic: &str, key: &str, row: &str) -> Self {
        let row = structure(&format!("{topic}.Value"), row, true);
        let rest = fields("op:string ts_ms:int64? ts_us:int64? ts_ns:int64?");
        let envelope = [field(r#""before""#, &row), field(r#""after""#, &row), provenance(), rest].join(",");
        let envelope = structure(&format!("{topic}.Envelope"), &envelope, false) + r#","version":2"#;
        Self::new(&structure(&format!("{topic}.Key"), key, false), &envelope)
    }

    pub fn of_messages() -> Self {
        let named = |name, fields: &str| {
            structure(&format!("io.debezium.connector.postgresql.{name}"), fields, false) + r#","version":1"#
        };
        let message = field(r#""message""#, &named("Message", &fields("prefix:string? content:bytes?")));
        let value = [fields("op:string ts_ms:int64?"), provenance(), message].join(",");
        Self::new(&named("MessageKey", &fields("prefix:string?")), &named("MessageValue", &value))
    }
}
