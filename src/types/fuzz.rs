//! Damaged datums give an error or some text, never a panic, a hang or an enormous output.
//!
//! Each line of `samples.txt` is an output symbol, a send symbol and a datum that PostgreSQL 18 stored, as
//! pageinspect shows it. The containers among them hold `text`.

use super::*;
use crate::base::{Major, Oid};
use crate::tuple::Storage;

const TEXT: Oid = Oid(25);
const TESTED: Oid = Oid(20_000);

/// A catalog with `text`, and one other type that has these symbols.
struct Catalog<'a>(&'a str, &'a str);

impl Lookup for Catalog<'_> {
    fn type_entry(&self, oid: Oid) -> Option<TypeEntry> {
        let (output, send) = if oid == TESTED { (self.0, self.1) } else { ("textout", "textsend") };
        Some(TypeEntry {
            storage: Storage::VARLENA,
            by_value: false,
            kind: b'b',
            toast_strategy: b'x',
            delimiter: b',',
            relation: TESTED,
            element: TEXT,
            base: Oid::INVALID,
            base_modifier: -1,
            output: output.into(),
            send: send.into(),
            modifier_output: Vec::new(),
        })
    }

    fn fields(&self, _: Oid) -> Vec<Field> {
        vec![Field { name: b"v".into(), type_oid: TEXT, storage: Storage::VARLENA }; 2]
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
