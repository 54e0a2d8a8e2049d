//! What a server cannot judge: the JSON form, unknown types, and damaged datums.
//!
//! Each line of `samples.txt` is an output symbol, a send symbol and a datum that PostgreSQL 18 stored, as
//! pageinspect shows it. The containers among them hold `text`.

use super::{MAX_TYPE_DEPTH, MAX_VALUE_DEPTH, *};
use crate::base::fuzz::{fuzz, fuzzed};
use crate::base::{Major, Oid, with_deep_stack};
use crate::tuple::Storage;

const TEXT: Oid = Oid(25);
const TESTED: Oid = Oid(20_000);
const ARRAY_OF_TESTED: Oid = Oid(20_001);
const ARRAY_OF_ITSELF: Oid = Oid(20_002);
/// Each later one is an array of the one before it.
const INNERMOST: Oid = Oid(30_000);

/// A catalog in which the tested type has these output and send symbols.
struct Catalog<'a>(&'a str, &'a str);

impl Lookup for Catalog<'_> {
    fn type_entry(&self, oid: Oid) -> Option<TypeEntry> {
        let (output, send) = match oid {
            TESTED => (self.0, self.1),
            ARRAY_OF_TESTED | ARRAY_OF_ITSELF => ("array_out", "array_send"),
            _ if oid > INNERMOST => ("array_out", "array_send"),
            _ => ("textout", "textsend"),
        };
        let element = match oid {
            ARRAY_OF_TESTED => TESTED,
            ARRAY_OF_ITSELF => oid,
            _ if oid > INNERMOST => Oid(oid.0 - 1),
            _ => TEXT,
        };
        Some(TypeEntry {
            storage: Storage::VARLENA,
            kind: b'b',
            delimiter: b',',
            relation: TESTED,
            element,
            base: Oid::INVALID,
            base_modifier: -1,
            output: output.into(),
            send: send.into(),
            modifier_output: Vec::new(),
        })
    }

    fn fields(&self, _: Oid) -> Vec<Field> {
        vec![Field { type_oid: TEXT, storage: Storage::VARLENA }; 2]
    }

    fn enum_labels(&self, _: Oid) -> Vec<(Oid, Vec<u8>)> {
        vec![(Oid(1), b"one".into())]
    }

    fn range_subtype(&self, _: Oid) -> Option<Oid> {
        Some(TEXT)
    }

    fn range_of_multirange(&self, _: Oid) -> Option<Oid> {
        Some(TESTED)
    }

    fn object(&self, _: ObjectKind, _: Oid) -> Option<Object> {
        None
    }

    fn objects_named(&self, _: ObjectKind, _: &[u8]) -> Vec<Object> {
        Vec::new()
    }
}

fn session(encoding: &str, choices: &[(&str, &str)]) -> Session {
    let mut settings = Settings::default();
    choices.iter().for_each(|(name, value)| settings.set(name, value).unwrap());
    Session::new(Major(18), Encoding::from_name(encoding).unwrap(), &settings, &Printers::default()).unwrap()
}

fuzzed!(typed: a_mistyped_setting_is_taken_or_refused);
fn a_mistyped_setting_is_taken_or_refused() {
    let samples = [
        ("DateStyle", "German, DMY"),
        ("TimeZone", "INTERVAL '+05:30'"),
        ("TimeZone", "<+03>-3<+04>,M3.2.0/2,J300"),
        ("TimeZone", "-7.5"),
        ("search_path", r#""$user", public"#),
        ("client_encoding", "win-1252"),
    ];
    fuzz(&samples.map(|(_, value)| value), 3000, |index, value| {
        let mut settings = Settings::default();
        settings.set(samples[index].0, &String::from_utf8_lossy(value)).is_ok()
            && Session::new(Major(18), Encoding::UTF8, &settings, &Printers::default()).is_ok()
    });
}

fuzzed!(values: no_printer_panics_on_a_damaged_datum);
fn no_printer_panics_on_a_damaged_datum() {
    let sessions = [
        session("UTF8", &[]),
        session("EUC_TW", &[("DateStyle", "Postgres"), ("TimeZone", "EST5EDT"), ("IntervalStyle", "sql_standard")]),
        session("UTF8", &[("extra_float_digits", "-15"), ("client_encoding", "EUC_JIS_2004"), ("TimeZone", "-167")]),
        session("SQL_ASCII", &[("IntervalStyle", "postgres_verbose"), ("bytea_output", "escape")]),
    ];
    let oldest = Session::new(Major(12), Encoding::UTF8, &Settings::default(), &Printers::default()).unwrap();
    let (mut lookups, mut samples) = (Vec::new(), Vec::new());
    for line in include_str!("samples.txt").lines() {
        let [output, send, hex] = line.split(' ').collect::<Vec<_>>()[..] else { panic!("{line}") };
        lookups.push(Catalog(output, send));
        samples.push(hex::decode(hex).unwrap());
    }
    let prints = |lookup: &Catalog<'_>, datum: &[u8], session: &Session| {
        let (cx, tested) = (Context { session, lookup }, Type::resolve(TESTED, lookup, session).unwrap());
        let [mut text, mut json] = [const { Vec::new() }; 2];
        let has_text = tested.text(datum, &cx, &mut text).is_ok();
        let is_plain = |byte: &u8| (b' '..=b'~').contains(byte) && !b"'\"\\".contains(byte);
        assert!(!has_text || !tested.is_plain() || text.iter().all(is_plain));
        assert!(tested.json(datum, &cx, &mut json).is_err() || str::from_utf8(&json).is_ok());
        _ = tested.binary(datum, &cx, &mut Vec::new());
        has_text && tested.unknown_type().is_none()
    };
    fuzz(&samples, 15_000, |index, datum| {
        prints(&lookups[index], datum, &oldest);
        sessions.iter().filter(|session| prints(&lookups[index], datum, session)).count() == sessions.len()
    });
}

fn text(output: &str, datum: &[u8]) -> Result<Vec<u8>, ValueError> {
    let (lookup, session, mut out) = (&Catalog(output, ""), &session("UTF8", &[]), Vec::new());
    let print = || Type::resolve(TESTED, lookup, session)?.text(datum, &Context { session, lookup }, &mut out);
    with_deep_stack(print).unwrap().map(|()| out)
}

fn words(words: impl IntoIterator<Item = u32>) -> Vec<u8> {
    words.into_iter().flat_map(u32::to_le_bytes).collect()
}

#[test]
fn a_value_is_printed_up_to_the_greatest_depth_and_refused_beyond_it() {
    const ARRAY: u32 = 0x4000_0000;
    type Nested = fn(u32) -> Vec<u8>;
    let values: [(&str, usize, Nested); 4] = [
        ("jsonb_out", MAX_VALUE_DEPTH, |depth| {
            words((0..depth).rev().flat_map(|inner| [ARRAY | 1, 0x5000_0000 | (8 * inner + 4)]).chain([ARRAY]))
        }),
        ("jsonpath_out", MAX_VALUE_DEPTH, |depth| {
            words([1].into_iter().chain((1..depth).flat_map(|_| [6, 0, 12])).chain([0, 0]))
        }),
        ("LWGEOM_out", MAX_VALUE_DEPTH, |depth| {
            words([0].into_iter().chain((0..depth).flat_map(|_| [7, 1])).chain([7, 0]))
        }),
        ("tsqueryout", 2 * MAX_VALUE_DEPTH, |depth| {
            words([depth + 1].into_iter().chain((0..depth).flat_map(|_| [0x0102, 1, 0])).chain([1, 0, 0]))
        }),
    ];
    for (output, depth, nested) in values {
        assert!(text(output, &nested(depth as u32)).unwrap().len() > depth, "{output}");
        assert!(text(output, &nested(depth as u32 + 1)).unwrap_err().to_string().contains("too deeply"), "{output}");
    }
}

#[test]
fn a_short_datum_whose_text_is_too_long_is_refused() {
    // A numeric of 131,069 digits, with its header.
    let (huge, count) = ([12 << 2, 0x7FFF_0000, 1], (MAX_VALUE_SIZE / 100_000) as u32);
    let numbers = || (0..count).flat_map(|_| huge);
    let jsonb = words([0x4000_0000 | count].into_iter().chain((0..count).map(|_| 0x1000_000C)).chain(numbers()));
    let jsonpath = words([1].into_iter().chain((0..count).flat_map(|_| [[2, 20].as_slice(), &huge].concat())));
    let array = words([1, 0, TESTED.0, count, 1].into_iter().chain(numbers()));
    let (lookup, session) = (&Catalog("numeric_out", ""), &session("UTF8", &[]));
    let of_numbers = Type::resolve(ARRAY_OF_TESTED, lookup, session).unwrap();
    let in_array = of_numbers.text(&array, &Context { session, lookup }, &mut Vec::new());
    for error in [text("jsonb_out", &jsonb).err(), text("jsonpath_out", &jsonpath).err(), in_array.err()] {
        assert!(error.unwrap().to_string().contains("longer than 1 GB"));
    }
}

#[track_caller]
fn json(output: &str, datum: &[u8], session: &Session) -> String {
    let (lookup, mut out) = (&Catalog(output, ""), b"before:".to_vec());
    Type::resolve(TESTED, lookup, session).unwrap().json(datum, &Context { session, lookup }, &mut out).unwrap();
    String::from_utf8(out).unwrap().strip_prefix("before:").unwrap().into()
}

#[test]
fn json_has_bare_booleans_integers_and_finite_floats_with_all_their_digits() {
    let session = session("UTF8", &[("extra_float_digits", "-10")]);
    assert_eq!(json("boolout", &[0], &session), "false");
    assert_eq!(json("boolout", &[1], &session), "true");
    assert_eq!(json("int8out", &i64::MIN.to_le_bytes(), &session), "-9223372036854775808");
    assert_eq!(json("float8out", &(0.1_f64 + 0.2).to_le_bytes(), &session), "0.30000000000000004");
    assert_eq!(json("float4out", &f32::NEG_INFINITY.to_le_bytes(), &session), r#""-Infinity""#);
    assert_eq!(json("float8out", &f64::NAN.to_le_bytes(), &session), r#""NaN""#);
    assert_eq!(json("date_out", &[0; 4], &session), r#""2000-01-01""#);
    assert_eq!(json("byteaout", &[0xAB], &session), r#""\\xab""#);
}

#[test]
fn json_strings_are_utf8_or_else_hex() {
    // `text` has a path of its own, and `name` takes the common one.
    for output in ["textout", "nameout"] {
        let (latin1, unknown) = (session("LATIN1", &[]), session("SQL_ASCII", &[]));
        assert_eq!(json(output, b"caf\xE9 \"\x80\"\n\x01", &latin1), "\"café \\\"\u{80}\\\"\\n\\u0001\"");
        assert_eq!(json(output, "café".as_bytes(), &unknown), r#""café""#);
        assert_eq!(json(output, b"\"\xE9", &unknown), r#"{"hex":"22e9"}"#);
        assert_eq!(json(output, b"\xE9\x81", &session("WIN1252", &[])), r#"{"hex":"e981"}"#);
        assert_eq!(json(output, b"\xC3", &session("UTF8", &[])), r#"{"hex":"c3"}"#);
    }
}

#[test]
fn an_unknown_type_is_marked_hex_until_a_printer_is_registered() {
    let (lookup, plain) = (&Catalog("colour_out", "colour_send"), session("UTF8", &[]));
    assert_eq!(json("colour_out", &[0xFF, 0], &plain), r#""unknown-type:\\xff00""#);
    assert_eq!(Type::resolve(ARRAY_OF_TESTED, lookup, &plain).unwrap().unknown_type(), Some(TESTED));
    let (colour, cx) = (Type::resolve(TESTED, lookup, &plain).unwrap(), Context { session: &plain, lookup });
    assert!(colour.binary(&[0], &cx, &mut Vec::new()).unwrap_err().to_string().contains("colour_send"));

    let mut printers = Printers::default();
    printers.register("colour_out", |datum, out| {
        out.extend_from_slice(if datum == [1] { b"\"red\"" } else { return Err("no such colour".into()) });
        Ok(())
    });
    let session = &Session::new(Major(18), Encoding::UTF8, &Settings::default(), &printers).unwrap();
    assert_eq!(json("colour_out", &[1], session), r#""\"red\"""#);
    assert_eq!(Type::resolve(ARRAY_OF_TESTED, lookup, session).unwrap().unknown_type(), None);
    let failed =
        Type::resolve(TESTED, lookup, session).unwrap().text(&[2], &Context { session, lookup }, &mut Vec::new());
    assert!(failed.unwrap_err().to_string().contains("no such colour"));
}

#[test]
fn a_type_that_contains_itself_is_refused() {
    let error = Type::resolve(ARRAY_OF_ITSELF, &Catalog("", ""), &session("UTF8", &[])).err();
    assert_eq!(error.unwrap().to_string(), "a type contains itself");
}

#[test]
fn a_type_of_too_many_levels_is_refused() {
    let refusal = |depth: usize| {
        let resolve = || Type::resolve(Oid(INNERMOST.0 + depth as u32), &Catalog("", ""), &session("UTF8", &[])).err();
        with_deep_stack(resolve).unwrap().map(|error| error.to_string())
    };
    assert_eq!(refusal(MAX_TYPE_DEPTH), None);
    assert!([MAX_TYPE_DEPTH + 1, 1 << 30].into_iter().all(|depth| refusal(depth).unwrap().contains("1,000 levels")));
}
