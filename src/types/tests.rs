//! What a server cannot judge: the JSON form, unknown types, and damaged datums.
//!
//! Each line of `samples.txt` is an output symbol, a send symbol and a datum that PostgreSQL 18 stored, as
//! pageinspect shows it. The containers among them hold `text`.

use super::*;
use crate::base::{Major, Oid};
use crate::tuple::Storage;

const TEXT: Oid = Oid(25);
const TESTED: Oid = Oid(20_000);
const ARRAY_OF_TESTED: Oid = Oid(20_001);
const ARRAY_OF_ITSELF: Oid = Oid(20_002);

/// A catalog in which the tested type has these output and send symbols.
struct Catalog<'a>(&'a str, &'a str);

impl Lookup for Catalog<'_> {
    fn type_entry(&self, oid: Oid) -> Option<TypeEntry> {
        let (output, send) = match oid {
            TESTED => (self.0, self.1),
            ARRAY_OF_TESTED | ARRAY_OF_ITSELF => ("array_out", "array_send"),
            _ => ("textout", "textsend"),
        };
        let element = match oid {
            ARRAY_OF_TESTED => TESTED,
            ARRAY_OF_ITSELF => oid,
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

fn mutate(datum: &mut Vec<u8>, random: &mut impl FnMut() -> usize) {
    const EDGES: [i64; 8] = [0, 1, -1, 0x7FFF, i32::MAX as i64, i32::MIN as i64, i64::MAX, i64::MIN];
    let place = random() % datum.len().max(1);
    match (random() % 8, datum.get_mut(place)) {
        (0, _) => datum.truncate(place),
        (1..=2, Some(byte)) => *byte ^= 1 << (random() % 8),
        (3..=4, Some(byte)) => *byte = random() as u8,
        _ => {
            let width = 2 << (random() % 3);
            let edge = EDGES[random() % EDGES.len()].to_le_bytes().into_iter().take(width);
            datum[place / width * width..].iter_mut().zip(edge).for_each(|(byte, edge)| *byte = edge);
        }
    }
}

#[test]
fn no_printer_panics_on_a_damaged_datum() {
    let sessions = [
        session("UTF8", &[]),
        session("EUC_TW", &[("DateStyle", "Postgres"), ("TimeZone", "EST5EDT"), ("IntervalStyle", "sql_standard")]),
        session("UTF8", &[("extra_float_digits", "-15"), ("client_encoding", "EUC_JIS_2004"), ("TimeZone", "-167")]),
        session("SQL_ASCII", &[("IntervalStyle", "postgres_verbose"), ("bytea_output", "escape")]),
    ];
    let mut state = 1_u64;
    let mut random = || {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        (state >> 33) as usize
    };
    for line in include_str!("samples.txt").lines() {
        let [output, send, hex] = line.split(' ').collect::<Vec<_>>()[..] else { panic!("{line}") };
        let sample: Vec<_> = (0..hex.len() / 2).map(|n| u8::from_str_radix(&hex[2 * n..][..2], 16).unwrap()).collect();
        let lookup = &Catalog(output, send);
        for session in &sessions {
            let (cx, tested) = (Context { session, lookup }, Type::resolve(TESTED, lookup, session).unwrap());
            assert_eq!((tested.unknown_type(), tested.text(&sample, &cx, &mut Vec::new())), (None, Ok(())), "{line}");
            for _ in 0..500 {
                let mut datum = sample.clone();
                (0..=random() % 3).for_each(|_| mutate(&mut datum, &mut random));
                let [mut text, mut binary, mut json] = [const { Vec::new() }; 3];
                if tested.text(&datum, &cx, &mut text).is_ok() && tested.is_plain() {
                    let is_plain = |byte: &u8| (b' '..=b'~').contains(byte) && !b"'\"\\".contains(byte);
                    assert!(text.iter().all(is_plain), "{output} {datum:02x?}");
                }
                if tested.json(&datum, &cx, &mut json).is_ok() {
                    assert!(str::from_utf8(&json).is_ok(), "{output} {datum:02x?}");
                }
                _ = tested.binary(&datum, &cx, &mut binary);
                assert!(text.len().max(binary.len()) < 1 << 20, "{output} {datum:02x?}");
            }
        }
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
