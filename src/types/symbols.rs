//! Which printer stands for which C function. `describe` adds the commonest types and the containers.

use super::DateStyle;
use super::extension::{cube, hstore, intarray, isn, ltree, pgvector, postgis, seg};
use super::{ObjectKind, geometry, jsonpath, reference, statistics, text_search, xml};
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
    use Alphabet::{Any, Names, Plain, Word};
    Some(match str::from_utf8(symbol).ok()? {
        "numeric_out" => (numeric::text, Word),
        "cash_out" => (money::text, Any),
        "xidout" | "cidout" => (scalar::unsigned_32, Word),
        "xid8out" | "oid8out" => (scalar::xid8, Word),
        "pg_lsn_out" => (scalar::lsn, Word),
        "tidout" => (scalar::tid, Plain),
        "pg_snapshot_out" | "txid_snapshot_out" => (scalar::snapshot, Plain),
        "uuid_out" => (scalar::uuid, Word),
        "charout" => (scalar::char, Any),
        "nameout" | "cstring_out" | "unknownout" | "pg_node_tree_out" => (scalar::name, Any),
        "byteaout" | "pg_mcv_list_out" => (scalar::bytea, Any),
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
        "abstimeout" => (super::abstime::abstime, Any),
        "reltimeout" => (super::abstime::reltime, Plain),
        "tintervalout" => (super::abstime::tinterval, Any),
        "inet_out" => (network::text::<false>, Word),
        "cidr_out" => (network::text::<true>, Word),
        "macaddr_out" => (network::mac::<6>, Word),
        "macaddr8_out" => (network::mac::<8>, Word),
        "jsonb_out" => (jsonb::text, Any),
        "point_out" => (|datum, cx, out| geometry::shape("(#,#)", datum, cx, out), Plain),
        "lseg_out" => (|datum, cx, out| geometry::shape("[(#,#),(#,#)]", datum, cx, out), Plain),
        "box_out" => (|datum, cx, out| geometry::shape("(#,#),(#,#)", datum, cx, out), Plain),
        "line_out" => (|datum, cx, out| geometry::shape("{#,#,#}", datum, cx, out), Plain),
        "circle_out" => (|datum, cx, out| geometry::shape("<(#,#),#>", datum, cx, out), Plain),
        "path_out" => (geometry::path, Plain),
        "poly_out" => (geometry::polygon, Plain),
        "regclassout" => (|datum, cx, out| reference::named(ObjectKind::Class, datum, cx, out), Names),
        "regtypeout" => (|datum, cx, out| reference::named(ObjectKind::Type, datum, cx, out), Names),
        "regcollationout" => (|datum, cx, out| reference::named(ObjectKind::Collation, datum, cx, out), Names),
        "regconfigout" => (|datum, cx, out| reference::named(ObjectKind::TextSearchConfig, datum, cx, out), Names),
        "regdictionaryout" => {
            (|datum, cx, out| reference::named(ObjectKind::TextSearchDictionary, datum, cx, out), Names)
        }
        "regnamespaceout" => (|datum, cx, out| reference::named(ObjectKind::Namespace, datum, cx, out), Names),
        "regroleout" => (|datum, cx, out| reference::named(ObjectKind::Role, datum, cx, out), Names),
        "regdatabaseout" => (|datum, cx, out| reference::named(ObjectKind::Database, datum, cx, out), Names),
        "regprocout" => (|datum, cx, out| reference::routine(ObjectKind::Function, datum, cx, out), Names),
        "regoperout" => (|datum, cx, out| reference::routine(ObjectKind::Operator, datum, cx, out), Names),
        "regprocedureout" => (|datum, cx, out| reference::signature(ObjectKind::Function, datum, cx, out), Names),
        "regoperatorout" => (|datum, cx, out| reference::signature(ObjectKind::Operator, datum, cx, out), Names),
        "aclitemout" => (reference::aclitem, Names),
        "jsonpath_out" => (jsonpath::text, Any),
        "xml_out" => (xml::text, Any),
        "tsvectorout" => (text_search::vector, Any),
        "tsqueryout" => (text_search::query, Any),
        "pg_ndistinct_out" => (statistics::text::<false>, Any),
        "pg_dependencies_out" => (statistics::text::<true>, Any),
        "hstore_out" => (hstore::text, Any),
        "ltree_out" => (ltree::path, Any),
        "lquery_out" => (ltree::pattern, Any),
        "ltxtq_out" => (ltree::text_query, Any),
        "bqarr_out" => (intarray::query, Plain),
        "cube_out" => (cube::text, Plain),
        "ean13_out" => (isn::long, Plain),
        "isn_out" => (isn::short, Plain),
        "seg_out" => (seg::text, Plain),
        "vector_out" => (pgvector::vector, Plain),
        "halfvec_out" => (pgvector::halfvec, Plain),
        "sparsevec_out" => (pgvector::sparsevec, Plain),
        "LWGEOM_out" | "geography_out" => (postgis::text, Word),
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
        | "regcollationsend" | "regconfigsend" | "regdictionarysend" | "regrolesend" | "regnamespacesend"
        | "regdatabasesend" | "abstimesend" | "reltimesend" | "tintervalsend" => send::numbers::<4, 4>,
        "int8send" | "float8send" | "cash_send" | "xid8send" | "oid8send" | "pg_lsn_send" | "time_send"
        | "timestamp_send" | "timestamptz_send" | "point_send" | "lseg_send" | "line_send" | "box_send"
        | "circle_send" => send::numbers::<8, 8>,
        "timetz_send" | "interval_send" => send::numbers::<8, 4>,
        "bit_send" | "varbit_send" => send::numbers::<4, 1>,
        "pg_snapshot_send" | "txid_snapshot_send" => send::numbers::<4, 8>,
        "numeric_send" => numeric::binary,
        "int2vectorsend" => array::vector_binary::<2>,
        "oidvectorsend" => array::vector_binary::<4>,
        "inet_send" => network::binary::<false>,
        "cidr_send" => network::binary::<true>,
        "jsonb_send" => |datum, cx, out| send::versioned(jsonb::text, datum, cx, out),
        "jsonpath_send" => |datum, cx, out| send::versioned(jsonpath::text, datum, cx, out),
        "path_send" => geometry::path_binary,
        "poly_send" => geometry::polygon_binary,
        "xml_send" => xml::binary,
        "tsvectorsend" => text_search::vector_binary,
        "tsquerysend" => text_search::query_binary,
        "pg_ndistinct_send" | "pg_dependencies_send" | "pg_mcv_list_send" => send::bytes,
        "hstore_send" => hstore::binary,
        "ltree_send" => |datum, cx, out| send::versioned(ltree::path, datum, cx, out),
        "lquery_send" => |datum, cx, out| send::versioned(ltree::pattern, datum, cx, out),
        "ltxtq_send" => |datum, cx, out| send::versioned(ltree::text_query, datum, cx, out),
        "cube_send" => send::numbers::<4, 8>,
        "vector_send" => pgvector::vector_binary,
        "halfvec_send" => send::numbers::<2, 2>,
        "sparsevec_send" => send::numbers::<4, 4>,
        "LWGEOM_send" | "geography_send" => postgis::binary,
        _ => return None,
    })
}
