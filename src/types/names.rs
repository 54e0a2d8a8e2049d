//! The names of catalog objects as SQL would write them: qualified only if the search path would not find them.
//!
//! PostgreSQL's counterparts: `format_type.c`, and the `IsVisible` functions of `namespace.c`.

use super::extension::postgis;
use super::{Context, Object, ObjectKind, Printed, TypeEntry, ValueError, digits};
use crate::base::{Major, Oid};

/// Whether the bare name of `object` finds it.
pub(crate) fn is_visible(kind: ObjectKind, object: &Object, cx: &Context<'_>) -> bool {
    let is_first = |name: &Vec<u8>| name == b"pg_catalog";
    if (kind, object.namespace) == (ObjectKind::Type, Oid::PG_CATALOG)
        && cx.session.search_path.first().is_some_and(is_first)
    {
        return true;
    }
    let mut rivals = on_path(kind, &object.name, cx).into_iter();
    rivals.find(|rival| rival.arguments == object.arguments).is_some_and(|first| first.oid == object.oid)
}

/// The objects of that name in the schemas of the search path, in the order in which they would be found.
pub(super) fn on_path(kind: ObjectKind, name: &[u8], cx: &Context<'_>) -> Vec<Object> {
    const ANY_ENCODING: i32 = -1;
    let ranked = cx.lookup.objects_named(kind, name).into_iter().filter_map(|object| {
        let schema = cx.lookup.object(ObjectKind::Namespace, object.namespace)?;
        let rank = cx.session.search_path.iter().position(|name| *name == schema.name)?;
        let fits =
            kind != ObjectKind::Collation || [ANY_ENCODING, cx.session.encoding().id()].contains(&object.encoding);
        fits.then_some((rank, object))
    });
    let mut ranked: Vec<_> = ranked.collect();
    ranked.sort_by_key(|(rank, object)| (*rank, object.encoding == ANY_ENCODING));
    ranked.into_iter().map(|(_, object)| object).collect()
}

/// Appends the schema of `object` and a dot.
pub(crate) fn qualifier(object: &Object, cx: &Context<'_>, out: &mut Vec<u8>) -> Printed {
    let schema = cx.lookup.object(ObjectKind::Namespace, object.namespace);
    let schema = schema.ok_or(ValueError::missing(ObjectKind::Namespace, object.namespace))?;
    cx.session.quote_identifier(&schema.name, out);
    out.push(b'.');
    Ok(())
}

pub(crate) fn object_name(kind: ObjectKind, object: &Object, cx: &Context<'_>, out: &mut Vec<u8>) -> Printed {
    if object.namespace != Oid::INVALID && !is_visible(kind, object, cx) {
        qualifier(object, cx, out)?;
    }
    cx.session.quote_identifier(&object.name, out);
    Ok(())
}

/// The name of a type that has one in SQL's grammar: the keyword, whether a modifier follows, and the words after that.
fn keyword(oid: Oid, is_unlimited: bool, major: Major) -> Option<(&'static str, bool, &'static str)> {
    Some(match oid.0 {
        16 => ("boolean", false, ""),
        20 => ("bigint", false, ""),
        21 => ("smallint", false, ""),
        23 => ("integer", false, ""),
        114 if major.since(17) => ("json", false, ""),
        700 => ("real", false, ""),
        701 => ("double precision", false, ""),
        1042 if !is_unlimited => ("character", true, ""),
        1043 => ("character varying", true, ""),
        1083 => ("time", true, " without time zone"),
        1114 => ("timestamp", true, " without time zone"),
        1184 => ("timestamp", true, " with time zone"),
        1186 => ("interval", true, ""),
        1266 => ("time", true, " with time zone"),
        1560 if !is_unlimited => ("bit", true, ""),
        1562 => ("bit varying", true, ""),
        1700 => ("numeric", true, ""),
        _ => return None,
    })
}

/// `format_type_be` without a modifier, and `format_type_with_typemod` with one, even if that is -1.
pub(crate) fn type_name(oid: Oid, modifier: Option<i32>, cx: &Context<'_>, out: &mut Vec<u8>) -> Printed {
    const TEXT: Oid = Oid(25);
    let shown = modifier.filter(|&modifier| modifier >= 0);
    // Bare `bit` and `character` mean a length of 1, so a column with no limit goes by its catalog name.
    let keyword = |oid| keyword(oid, modifier.is_some() && shown.is_none(), cx.session.major());
    let missing = |oid| ValueError::missing(ObjectKind::Type, oid);
    let entry = |oid| cx.lookup.type_entry(oid).ok_or(missing(oid));
    // `name`, `point` and `oidvector` have elements too, but are never toasted.
    let is_array =
        |entry: &TypeEntry| entry.element != Oid::INVALID && entry.output == b"array_out" && entry.kind != b'd';
    let own = (oid != TEXT && keyword(oid).is_none()).then(|| entry(oid)).transpose()?;
    let (oid, is_array) = own.filter(is_array).map_or((oid, false), |array| (array.element, true));
    let (keyword, takes_modifier, after) = match keyword(oid) {
        Some(words) => words,
        None => {
            object_name(ObjectKind::Type, &cx.lookup.object(ObjectKind::Type, oid).ok_or(missing(oid))?, cx, out)?;
            ("", true, "")
        }
    };
    out.extend_from_slice(keyword.as_bytes());
    if let Some(modifier) = shown.filter(|_| takes_modifier) {
        let entry = entry(oid)?;
        type_modifier(&entry.modifier_output, modifier, out);
        // For a user's type built on these functions, the words are part of the modifier.
        out.extend_from_slice(match entry.modifier_output.as_slice() {
            b"timetypmodout" | b"timestamptypmodout" if after.is_empty() => b" without time zone",
            b"timetztypmodout" | b"timestamptztypmodout" if after.is_empty() => b" with time zone",
            _ => b"",
        });
    }
    out.extend_from_slice(after.as_bytes());
    out.extend_from_slice(if is_array { b"[]" } else { b"" });
    Ok(())
}

/// What the `typmodout` function with that symbol returns.
fn type_modifier(symbol: &[u8], modifier: i32, out: &mut Vec<u8>) {
    const VARHDRSZ: i32 = 4;
    let list = |numbers: &[i32], out: &mut Vec<u8>| {
        for (index, &number) in numbers.iter().enumerate() {
            out.push(if index == 0 { b'(' } else { b',' });
            digits::signed(number, out);
        }
        out.push(b')');
    };
    let size = modifier - VARHDRSZ;
    match symbol {
        b"bpchartypmodout" | b"varchartypmodout" if size > 0 => list(&[size], out),
        // The scale is eleven bits, and signed.
        b"numerictypmodout" if size >= 0 => list(&[size >> 16, size << 21 >> 21], out),
        b"bpchartypmodout" | b"varchartypmodout" | b"numerictypmodout" => {}
        b"intervaltypmodout" => {
            let units = [(2, "year"), (1, "month"), (3, "day"), (10, "hour"), (11, "minute"), (12, "second")];
            let mut units = units.into_iter().filter(|(bit, _)| modifier >> (16 + bit) & 1 != 0);
            if modifier >> 16 != 0x7FFF {
                for (word, (_, unit)) in
                    [" ", " to "].into_iter().zip(units.next().into_iter().chain(units.next_back()))
                {
                    out.extend(word.bytes().chain(unit.bytes()));
                }
            }
            if modifier & 0xFFFF != 0xFFFF {
                list(&[modifier & 0xFFFF], out);
            }
        }
        b"postgis_typmod_out" => postgis::modifier(modifier, out),
        _ => list(&[modifier], out),
    }
}
