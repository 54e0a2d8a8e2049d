//! Which printer stands for which C function. `describe` adds the commonest types and the containers.

use super::settings::DateStyle;
use super::{Printer, Settings, array, datetime, interval, jsonb, money, network, numeric, scalar, send};

/// What a type's text can hold, and so how much quoting it may need.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Alphabet {
    /// Letters, digits and `+-.:/`, never empty and never `NULL`: not even a container quotes it.
    Word,
    /// ASCII with no quote, backslash or control character.
    Plain,
    Any,
    /// Anything, and it comes from the catalog.
    Names,
}

pub(super) fn output(symbol: &[u8], settings: &Settings) -> Option<(Printer, Alphabet)> {
    use Alphabet::{Any, Plain, Word};
    Some(match str::from_utf8(symbol).ok()? {
        "numeric_out" => (numeric::text, Word),
        "cash_out" => (money::text, Any),
        "xidout" | "cidout" => (scalar::unsigned_32, Word),
        "xid8out" => (scalar::xid8, Word),
        "pg_lsn_out" => (scalar::lsn, Word),
        "tidout" => (scalar::tid, Plain),
        "pg_snapshot_out" | "txid_snapshot_out" => (scalar::snapshot, Plain),
        "uuid_out" => (scalar::uuid, Word),
        "charout" => (scalar::char, Any),
        "nameout" | "cstring_out" | "unknownout" | "pg_node_tree_out" => (scalar::name, Any),
        "byteaout" => (scalar::bytea, Any),
        "bit_out" | "varbit_out" => (scalar::bits, Plain),
        "int2vectorout" => (array::vector_text::<2>, Plain),
        "oidvectorout" => (array::vector_text::<4>, Plain),
        "date_out" => (datetime::date, Plain),
        "time_out" => (datetime::time, Word),
        "timetz_out" => (datetime::timetz, Word),
        "timestamp_out" => (datetime::timestamp, Plain),
        // The other styles show the zone's abbreviation, which a POSIX rule can make anything.
        "timestamptz_out" => (datetime::timestamptz, if settings.date_style == DateStyle::Iso { Plain } else { Any }),
        "interval_out" => (interval::text, Plain),
        "inet_out" => (network::text::<false>, Word),
        "cidr_out" => (network::text::<true>, Word),
        "macaddr_out" => (network::mac::<6>, Word),
        "macaddr8_out" => (network::mac::<8>, Word),
        "jsonb_out" => (jsonb::text, Any),
        _ => return None,
    })
}

pub(super) fn send(symbol: &[u8]) -> Option<Printer> {
    Some(match str::from_utf8(symbol).ok()? {
        "boolsend" | "charsend" | "byteasend" | "uuid_send" | "macaddr_send" | "macaddr8_send" => send::bytes,
        "textsend" | "varcharsend" | "bpcharsend" | "json_send" | "pg_node_tree_send" => send::text,
        "namesend" | "cstring_send" | "unknownsend" => send::name,
        "int2send" | "tidsend" => send::numbers::<2, 2>,
        "int4send" | "float4send" | "oidsend" | "xidsend" | "cidsend" | "date_send" => send::numbers::<4, 4>,
        "regprocsend" | "regproceduresend" | "regopersend" | "regoperatorsend" | "regclasssend" | "regtypesend"
        | "regcollationsend" | "regconfigsend" | "regdictionarysend" | "regrolesend" | "regnamespacesend" => {
            send::numbers::<4, 4>
        }
        "int8send" | "float8send" | "cash_send" | "xid8send" | "pg_lsn_send" | "time_send" | "timestamp_send"
        | "timestamptz_send" | "point_send" | "lseg_send" | "line_send" | "box_send" | "circle_send" => {
            send::numbers::<8, 8>
        }
        "timetz_send" | "interval_send" => send::numbers::<8, 4>,
        "bit_send" | "varbit_send" => send::numbers::<4, 1>,
        "pg_snapshot_send" | "txid_snapshot_send" => send::numbers::<4, 8>,
        "numeric_send" => numeric::binary,
        "int2vectorsend" => array::vector_binary::<2>,
        "oidvectorsend" => array::vector_binary::<4>,
        "inet_send" => network::binary::<false>,
        "cidr_send" => network::binary::<true>,
        "jsonb_send" => |datum, cx, out| send::versioned(jsonb::text, datum, cx, out),
        _ => return None,
    })
}
