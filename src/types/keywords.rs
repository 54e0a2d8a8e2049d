//! The keywords that an identifier must be quoted to differ from: all but the unreserved ones of `parser/kwlist.h`.

use crate::base::{Major, V9_5};

#[rustfmt::skip]
pub(super) fn needs_quotes(word: &[u8], major: Major) -> bool {
    if word.len() < 2 || word.iter().any(u8::is_ascii_digit) {
        return false;
    }
    let since = match str::from_utf8(word).unwrap_or_default() {
        "all" | "analyse" | "analyze" | "and" | "any" | "array" | "as" | "asc" | "asymmetric" | "authorization"
        | "between" | "bigint" | "binary" | "bit" | "boolean" | "both" | "case" | "cast" | "char" | "character"
        | "check" | "coalesce" | "collate" | "collation" | "column" | "concurrently" | "constraint" | "create" | "cross"
        | "current_catalog" | "current_date" | "current_role" | "current_schema" | "current_time" | "current_timestamp"
        | "current_user" | "dec" | "decimal" | "default" | "deferrable" | "desc" | "distinct" | "do" | "else" | "end"
        | "except" | "exists" | "extract" | "false" | "fetch" | "float" | "for" | "foreign" | "freeze" | "from" | "full"
        | "grant" | "greatest" | "group" | "having" | "ilike" | "in" | "initially" | "inner" | "inout"
        | "int" | "integer" | "intersect" | "interval" | "into" | "is" | "isnull" | "join" | "lateral" | "leading"
        | "least" | "left" | "like" | "limit" | "localtime" | "localtimestamp" | "national" | "natural" | "nchar"
        | "none" | "not" | "notnull" | "null" | "nullif" | "numeric" | "offset" | "on" | "only" | "or" | "order" | "out"
        | "outer" | "overlaps" | "overlay" | "placing" | "position" | "precision" | "primary" | "real" | "references"
        | "returning" | "right" | "row" | "select" | "session_user" | "setof" | "similar" | "smallint" | "some"
        | "substring" | "symmetric" | "table" | "then" | "time" | "timestamp" | "to" | "trailing"
        | "treat" | "trim" | "true" | "union" | "unique" | "user" | "using" | "values" | "varchar" | "variadic"
        | "verbose" | "when" | "where" | "window" | "with" | "xmlattributes" | "xmlconcat" | "xmlelement" | "xmlexists"
        | "xmlforest" | "xmlparse" | "xmlpi" | "xmlroot" | "xmlserialize" => 0,
        "grouping" | "tablesample" => V9_5,
        "xmlnamespaces" | "xmltable" => 10,
        "normalize" => 13,
        "json_array" | "json_arrayagg" | "json_object" | "json_objectagg" | "system_user" => 16,
        "json" | "json_exists" | "json_query" | "json_scalar" | "json_serialize" | "json_table" | "json_value"
        | "merge_action" => 17,
        _ => return false,
    };
    major.since(since)
}
