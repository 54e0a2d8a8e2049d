//! What every value of one run is printed under: the server's major and encoding, and the settings.

use std::sync::{Arc, Mutex};

use super::encoding::Conversion;
use super::float::SHORTEST;
use super::{Encoding, Lookup, Printed, Printers, SettingError, Settings, Type, datetime, escape, keywords};
use crate::base::{Major, Map, Oid, Out, Timestamp, V9_5};

/// What a printer may consult.
#[derive(Clone, Copy)]
pub(crate) struct Context<'a> {
    pub session: &'a Session,
    pub lookup: &'a dyn Lookup,
}

/// The counterpart of the backend that would have done the decoding. It never changes, so threads share it.
pub(crate) struct Session {
    major: Major,
    /// Whose keywords are quoted.
    grammar: Major,
    /// The database that it is connected to.
    pub database: Oid,
    encoding: Encoding,
    pub database_name: Vec<u8>,
    /// Whether this very database will read the values, so that an OID can stand in for a name that is ambiguous.
    pub is_read_back_here: bool,
    asked: Settings,
    /// With the monetary symbols in the database's encoding.
    pub(super) settings: Settings,
    /// `extra_float_digits`, or [`SHORTEST`].
    pub(super) float_digits: i8,
    pub(super) printers: Printers,
    /// The schemas to search, in the database's encoding, with the implicit `pg_catalog`.
    pub(super) search_path: Vec<Vec<u8>>,
    /// `None` where there is nothing to do.
    to_client: Option<Conversion>,
    to_utf8: Conversion,
    from_utf8: Option<Conversion>,
    pub(super) builtin_types: Mutex<Map<Oid, Arc<Type>>>,
}

const DIGITS: &str = "extra_float_digits";

fn conversion(from: Encoding, to: Encoding, major: Major) -> Option<Conversion> {
    (from != to && to != Encoding::SQL_ASCII).then(|| Conversion::new(from, to, major))
}

impl Session {
    pub fn new(
        major: Major,
        encoding: Encoding,
        settings: &Settings,
        printers: &Printers,
    ) -> Result<Self, SettingError> {
        let client = settings.client_encoding.unwrap_or(encoding);
        let to_client = conversion(encoding, client, major);
        if to_client.as_ref().is_some_and(|conversion| !conversion.exists()) {
            let remedy = format!("the database is in {}, which cannot be converted to it; use that", encoding.name());
            return Err(SettingError::Invalid { name: "client_encoding", value: client.name().into(), remedy });
        }
        // Text that claims to be UTF-8 is checked like text that claims nothing: JSON must be valid even after damage.
        let claimed = if encoding == Encoding::UTF8 { Encoding::SQL_ASCII } else { encoding };
        // Before 12, any number of extra digits is just that. Unless one is asked for, no digit is lost even so.
        let is_shortest = settings.extra_float_digits > 0 && (major.since(12) || !settings.given.contains_key(DIGITS));
        let mut session = Self {
            float_digits: if is_shortest { SHORTEST } else { settings.extra_float_digits },
            major,
            database: Oid::INVALID,
            grammar: major,
            encoding,
            database_name: Vec::new(),
            is_read_back_here: false,
            settings: settings.clone(),
            asked: settings.clone(),
            printers: printers.clone(),
            search_path: Vec::new(),
            to_client,
            to_utf8: Conversion::new(claimed, Encoding::UTF8, major),
            from_utf8: conversion(Encoding::UTF8, encoding, major),
            builtin_types: Mutex::default(),
        };
        let schemas = settings.search_path.iter().filter_map(|name| match name.as_str() {
            "$user" => settings.role.as_deref(),
            name => Some(name),
        });
        let implicit = schemas.clone().all(|name| name != "pg_catalog").then_some("pg_catalog");
        session.search_path = implicit.into_iter().chain(schemas).filter_map(|name| session.from_utf8(name)).collect();
        session.convert_monetary_symbols()?;
        Ok(session)
    }

    /// The same database under the default settings, in which every value's text reads back unchanged, and with names
    /// quoted so that any major reads them.
    pub fn portable(&self) -> Result<Self, SettingError> {
        let plain = Self::new(self.major, self.encoding, &Settings::default(), &self.printers)?;
        let (database, database_name) = (self.database, self.database_name.clone());
        Ok(Self { grammar: Major(u8::MAX), database, database_name, ..plain })
    }

    /// With the defaults that COPY, or else an output plugin, has on an old major. `None` on any other.
    ///
    /// Before 12 floats are rounded, and 9.4's `pg_recvlogical` keeps the usual search path.
    pub fn with_old_defaults(&self, is_plugin: bool) -> Result<Option<Self>, SettingError> {
        if self.major.since(12) {
            return Ok(None);
        }
        let mut settings = self.asked.clone();
        let path = (is_plugin && !self.major.since(V9_5)).then_some(("search_path", "\"$user\", public"));
        for (name, value) in [(DIGITS, "0")].into_iter().chain(path).filter(|it| !self.asked.given.contains_key(it.0)) {
            settings.set(name, value)?;
        }
        let (database, database_name) = (self.database, self.database_name.clone());
        Ok(Some(Self { database, database_name, ..Self::new(self.major, self.encoding, &settings, &self.printers)? }))
    }

    fn convert_monetary_symbols(&mut self) -> Result<(), SettingError> {
        let monetary = &mut self.settings.monetary;
        let [positive, negative] = &mut monetary.layouts;
        for symbol in [&mut monetary.thousands, &mut monetary.currency, &mut positive.sign, &mut negative.sign] {
            if !symbol.is_ascii()
                && let Some(conversion) = conversion(monetary.encoding, self.encoding, self.major)
            {
                conversion.apply(symbol, 0).map_err(|error| SettingError::Invalid {
                    name: "lc_monetary",
                    value: String::from_utf8_lossy(symbol).into(),
                    remedy: format!("{error}; use a locale whose symbols the database can hold"),
                })?;
            }
        }
        Ok(())
    }

    #[inline]
    pub fn major(&self) -> Major {
        self.major
    }

    /// What to set for a server's session to print values as this one does, in the database's encoding.
    pub fn sql_settings(&self) -> Vec<(&str, Vec<u8>)> {
        const DEFAULTS: [(&str, &str); 7] = [
            ("datestyle", "ISO, MDY"),
            ("timezone", "UTC"),
            ("intervalstyle", "postgres"),
            (DIGITS, "3"),
            ("bytea_output", "hex"),
            ("lc_monetary", "C"),
            ("quote_all_identifiers", "off"),
        ];
        let value = |(name, _)| Some((name, self.settings.given.get(name)?.trim_matches('\'')));
        let settings = DEFAULTS.into_iter().chain(DEFAULTS.into_iter().filter_map(value));
        let path: Vec<_> = self.search_path.iter().map(|schema| self.quoted_name(&[schema])).collect();
        settings.map(|(name, value)| (name, value.into())).chain([("search_path", path.join(&b','))]).collect()
    }

    /// The database's encoding.
    #[inline]
    pub fn encoding(&self) -> Encoding {
        self.encoding
    }

    pub fn client_encoding(&self) -> Encoding {
        self.settings.client_encoding.unwrap_or(self.encoding)
    }

    /// Appends `name`, in double quotes unless this major would read it back without them.
    pub fn quote_identifier(&self, name: &[u8], out: &mut Vec<u8>) {
        let is_bare = !self.settings.quote_all_identifiers
            && matches!(name.first(), Some(b'a'..=b'z' | b'_'))
            && name.iter().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_'))
            && !keywords::needs_quotes(name, self.grammar);
        let start = out.len();
        out.extend_from_slice(name);
        if !is_bare {
            escape::identifier(out, start);
        }
    }

    /// Names with dots between them, each as [`Self::quote_identifier`] writes it.
    pub fn quoted_name(&self, parts: &[&[u8]]) -> Vec<u8> {
        let mut name = Vec::new();
        for (index, part) in parts.iter().enumerate() {
            name.extend((index > 0).then_some(b'.'));
            self.quote_identifier(part, &mut name);
        }
        name
    }

    #[inline]
    pub fn converts_for_client(&self) -> bool {
        self.to_client.is_some()
    }

    /// Converts `out[start..]` from the database's encoding to `client_encoding`.
    #[inline]
    pub fn to_client(&self, out: &mut Vec<u8>, start: usize) -> Printed {
        self.to_client.as_ref().map_or(Ok(()), |conversion| conversion.apply(out, start))
    }

    /// Converts `out[start..]` from the database's encoding to UTF-8, or fails and leaves it as it was.
    #[inline]
    pub fn to_utf8(&self, out: &mut Vec<u8>, start: usize) -> Printed {
        if out[start..].is_ascii() { Ok(()) } else { self.to_utf8.apply(out, start) }
    }

    /// A name with no UTF-8 form is better shown as it is than not at all.
    pub fn utf8_or_raw(&self, name: impl Into<Vec<u8>>) -> Vec<u8> {
        let mut name = name.into();
        _ = self.to_utf8(&mut name, 0);
        name
    }

    /// `text` in the database's encoding, if it can be written in it.
    #[expect(clippy::wrong_self_convention, reason = "it is the inverse of `to_utf8`")]
    pub fn from_utf8(&self, text: &str) -> Option<Vec<u8>> {
        let mut bytes = text.as_bytes().to_vec();
        self.from_utf8.as_ref().is_none_or(|conversion| conversion.apply(&mut bytes, 0).is_ok()).then_some(bytes)
    }

    /// `timestamptz_to_str`: in the ISO style whatever `DateStyle` is, and in `TimeZone`.
    pub fn timestamptz_iso(&self, time: Timestamp, out: &mut Vec<u8>) {
        datetime::iso_in_zone(time.0, &self.settings.zone, out);
    }

    /// Appends text of the database's encoding as a JSON string, or as `{"hex":"..."}` if it has no UTF-8 form.
    #[inline(always)]
    pub fn json_string(&self, text: &[u8], out: &mut impl Out) {
        let start = out.len();
        out.push(b'"');
        out.extend_from_slice(text);
        if escape::has_any(text, |byte| escape::is_json_special(byte) | !byte.is_ascii()) {
            out.lend(|out| self.close_json_string(out, start))
        } else {
            out.push(b'"')
        }
    }

    /// Finishes [`Self::json_string`] for the opening quote at `start` and the text after it.
    pub(super) fn close_json_string(&self, out: &mut Vec<u8>, start: usize) {
        if self.to_utf8(out, start + 1).is_ok() {
            escape::json(out, start + 1);
            return out.push(b'"');
        }
        let text = out.split_off(start);
        out.extend_from_slice(br#"{"hex":""#);
        escape::hex(&text[1..], out);
        out.extend_from_slice(br#""}"#);
    }
}
