//! Fetches `attmissingval`, the value of a column in rows written before it was added, in its stored form.
//!
//! SQL gives only a value's text or binary form, but decoding needs the datum, which it prints under settings of its
//! own. For integers and strings the datum follows from the binary form. For any other type the server is asked to plan
//! a query with the value as a parameter and to show the plan, in which each constant appears byte for byte.

use crate::base::{Cursor, Map, Oid, Xid};
use crate::catalog::{ARRAY_HEADER, CatalogError, Row, Var};
use crate::pgwire::{Connection, Parameter, TextRow};

/// Each value's base type and its storage, and the binary form of the array if there is one, else its text. Both are
/// made and read in this session, so its settings cancel out.
const QUERY: &str = "
    SET LOCAL bytea_output = hex; SET LOCAL extra_float_digits = 3; SET LOCAL DateStyle = ISO;
    WITH RECURSIVE base (domain, typid) AS (
        SELECT oid, typbasetype FROM pg_type WHERE typtype = 'd'
        UNION ALL
        SELECT domain, typbasetype FROM base JOIN pg_type ON oid = typid WHERE typtype = 'd')
    SELECT attrelid, attnum, t.oid, t.typbyval, t.typlen, binary_ok,
           CASE WHEN binary_ok THEN array_send(attmissingval)
                ELSE convert_to(array_to_string(attmissingval, ''), 'SQL_ASCII') END
    FROM pg_attribute LEFT JOIN base ON domain = atttypid JOIN pg_type t ON t.oid = coalesce(typid, atttypid),
         LATERAL (SELECT t.typsend <> 0 AND t.typtype IN ('b', 'e') AND t.typelem = 0) _ (binary_ok)
    WHERE atthasmissing AND NOT attisdropped AND t.typtype <> 'd' AND attmissingval IS NOT NULL AND attnum > 0";

#[derive(Clone, PartialEq, Eq, Hash)]
struct Value {
    type_oid: Oid,
    by_value: bool,
    len: i16,
    is_binary: bool,
    bytes: Vec<u8>,
}

pub(super) fn fetch(connection: &mut Connection, rows: &mut [(Row, Xid)]) -> Result<(), CatalogError> {
    let attributes =
        rows.iter_mut().filter_map(|(row, _)| if let Row::Attribute(row) = row { Some(row) } else { None });
    let attributes: Vec<_> = attributes.filter(|attribute| attribute.atthasmissing).collect();
    if attributes.is_empty() {
        return Ok(());
    }
    // Naming the tables spares the server another scan of the largest catalog.
    let tables: Vec<_> = attributes.iter().map(|attribute| attribute.attrelid.to_string()).collect();
    let query = format!("{QUERY} AND attrelid = ANY ('{{{}}}')", tables.join(","));
    let values: Map<_, _> = connection.query(&query)?.iter().filter_map(read).collect();
    let mut elements: Map<&Value, Option<Vec<u8>>> = Map::default();
    for attribute in attributes {
        let Some(value) = values.get(&(attribute.attrelid, attribute.attnum)) else { continue };
        if !elements.contains_key(value) {
            elements.insert(value, value.plain().map_or_else(|| value.planned(connection), |plain| Ok(Some(plain)))?);
        }
        attribute.attmissingval = match elements.get(value) {
            Some(Some(element)) => Var::Datum([&[0; ARRAY_HEADER][..], element].concat().into()),
            _ => Var::Unknown(None),
        };
    }
    Ok(())
}

fn read(row: &TextRow) -> Option<((Oid, i16), Value)> {
    /// In `array_send`'s form: dimensions, flags, element type, length, lower bound and the element's size.
    const SEND_HEADER: usize = 24;
    let text = |index: usize| str::from_utf8(row.get(index)?.as_deref()?).ok();
    let bytes = hex::decode(text(6)?.strip_prefix("\\x")?).ok()?;
    let is_binary = text(5)? == "t";
    let bytes = if is_binary { bytes.get(SEND_HEADER..)?.to_vec() } else { bytes };
    let (type_oid, len) = (Oid(text(2)?.parse().ok()?), text(4)?.parse().ok()?);
    let value = Value { type_oid, by_value: text(3)? == "t", len, is_binary, bytes };
    Some(((Oid(text(0)?.parse().ok()?), text(1)?.parse().ok()?), value))
}

impl Value {
    /// The stored form, for the built-in types whose binary form is just the bytes or their reverse.
    fn plain(&self) -> Option<Vec<u8>> {
        const STRINGS: [u32; 5] = [17, 25, 114, 1042, 1043];
        if !self.is_binary || self.type_oid >= Oid::FIRST_NORMAL {
            None
        } else if self.by_value && usize::try_from(self.len) == Ok(self.bytes.len()) {
            Some(self.bytes.iter().rev().copied().collect())
        } else {
            let header = (u32::try_from(self.bytes.len() + 4).ok()? << 2).to_le_bytes();
            STRINGS.contains(&self.type_oid.0).then(|| [&header, &self.bytes[..]].concat())
        }
    }

    /// The stored form as the planner shows it; `None` if the server will not read the value back.
    fn planned(&self, connection: &mut Connection) -> Result<Option<Vec<u8>>, CatalogError> {
        // A superuser can keep the plan out of the server's log.
        connection.query(
            "SAVEPOINT plan;
             SELECT set_config('log_min_messages', 'fatal', true) WHERE current_setting('is_superuser')::bool;
             SET LOCAL debug_pretty_print = off; SET LOCAL client_min_messages = log; SET LOCAL debug_print_plan = on",
        )?;
        let parameter = Parameter { type_oid: self.type_oid, binary: self.is_binary, value: &self.bytes };
        let plans = connection.execute("SELECT $1", &[parameter]);
        connection.query("ROLLBACK TO plan")?;
        Ok(plans.unwrap_or_default().iter().find_map(|plan| self.constant(str::from_utf8(plan).ok()?)))
    }

    /// Reads `:constvalue 4 [ 7 0 0 0 0 0 0 0 ]`, whose bytes are signed on some platforms.
    fn constant(&self, plan: &str) -> Option<Vec<u8>> {
        let mut words = plan.split_ascii_whitespace().skip_while(|word| *word != ":constvalue").skip(1);
        let len = words.next()?.parse().ok()?;
        let bytes = words.skip(1).map_while(|word| word.parse::<i16>().ok().map(|byte| byte as u8));
        Cursor::new(&bytes.collect::<Vec<_>>()).take(len).ok().map(<[u8]>::to_vec)
    }
}
