//! From the catalog's rows to a [`Type`].

use std::sync::Arc;

use super::{Binary, Output, Type};
use crate::base::{Map, Oid};
use crate::types::MAX_TYPE_DEPTH;
use crate::types::array::Array;
use crate::types::malformed;
use crate::types::range::Range;
use crate::types::record::Record;
use crate::types::symbols::{self, Alphabet};
use crate::types::{Lookup, ObjectKind, Printed, Session, TypeEntry, ValueError};

impl Type {
    pub fn resolve(oid: Oid, lookup: &dyn Lookup, session: &Session) -> Result<Self, ValueError> {
        Resolver { lookup, session, resolved: Map::default(), outer: Vec::new() }.resolve(oid)
    }

    /// The same, but a type that PostgreSQL's own source defines is resolved once a session: no DDL changes how it prints.
    pub fn shared(oid: Oid, lookup: &dyn Lookup, session: &Session) -> Result<Arc<Self>, ValueError> {
        let builtin = || session.builtin_types.lock().ok().filter(|_| oid < Oid::FIRST_GENBKI);
        if let Some(known) = builtin().and_then(|types| types.get(&oid).cloned()) {
            return Ok(known);
        }
        let resolved = Arc::new(Self::resolve(oid, lookup, session)?);
        builtin().into_iter().for_each(|mut types| drop(types.insert(oid, Arc::clone(&resolved))));
        Ok(resolved)
    }
}

/// Resolves each type once, however often it occurs in the one that was asked for.
pub(in crate::types) struct Resolver<'a> {
    pub lookup: &'a dyn Lookup,
    session: &'a Session,
    resolved: Map<Oid, Arc<Type>>,
    /// The types that wait for the one at hand.
    outer: Vec<Oid>,
}

impl Resolver<'_> {
    /// A type that another is made of.
    pub fn part(&mut self, oid: Oid) -> Result<Arc<Type>, ValueError> {
        if let Some(known) = self.resolved.get(&oid) {
            return Ok(known.clone());
        }
        let part = Arc::new(self.resolve(oid)?);
        self.resolved.insert(oid, part.clone());
        Ok(part)
    }

    fn resolve(&mut self, oid: Oid) -> Result<Type, ValueError> {
        if self.outer.contains(&oid) {
            return malformed("a type contains itself");
        }
        check_depth(self.outer.len())?;
        let entry = self.lookup.type_entry(oid).ok_or(ValueError::missing(ObjectKind::Type, oid))?;
        self.outer.push(oid);
        let resolved = if entry.kind == b'd' { self.resolve(entry.base) } else { self.describe(oid, &entry) };
        self.outer.pop();
        Ok(Type { oid, ..resolved? })
    }

    fn describe(&mut self, oid: Oid, entry: &TypeEntry) -> Result<Type, ValueError> {
        let (output, alphabet) = self.output(oid, entry)?;
        let parts: Vec<&Type> = match &output {
            Output::Array(array) => vec![&array.element],
            Output::Record(record) => record.types().collect(),
            Output::Range(range) | Output::Multirange(range) => vec![&range.subtype],
            _ => Vec::new(),
        };
        // Parts that were resolved earlier can make it deeper than the resolver ever went.
        let depth = parts.iter().map(|part| part.depth + 1).max().unwrap_or(0);
        check_depth(depth.into())?;
        let needs_lookup = alphabet == Alphabet::Names || parts.iter().any(|part| part.needs_lookup);
        let unknown_part = parts.iter().find_map(|part| part.unknown_type);
        let unknown_type = if matches!(output, Output::Unknown) { Some(oid) } else { unknown_part };
        let binary = match (entry.send.as_slice(), &output) {
            (b"", _) => Binary::Absent,
            (b"enum_send", Output::Enum(_))
            | (b"array_send", Output::Array(_))
            | (b"record_send", Output::Record(_))
            | (b"range_send", Output::Range(_))
            | (b"multirange_send", Output::Multirange(_)) => Binary::Structured,
            (symbol, _) => symbols::send(symbol)
                .map_or_else(|| Binary::Unknown(String::from_utf8_lossy(symbol).into()), Binary::Scalar),
        };
        let (storage, delimiter) = (entry.storage, entry.delimiter);
        Ok(Type { oid, output, binary, storage, delimiter, alphabet, needs_lookup, unknown_type, depth })
    }

    fn output(&mut self, oid: Oid, entry: &TypeEntry) -> Result<(Output, Alphabet), ValueError> {
        if let Some(printer) = self.session.printers.get(&entry.output) {
            return Ok((Output::Registered(printer.clone()), Alphabet::Any));
        }
        let missing = |kind| ValueError::Missing { kind, oid };
        Ok(match entry.output.as_slice() {
            b"boolout" => (Output::Bool, Alphabet::Word),
            b"int2out" => (Output::Int2, Alphabet::Word),
            b"int4out" => (Output::Int4, Alphabet::Word),
            b"int8out" => (Output::Int8, Alphabet::Word),
            b"oidout" => (Output::Oid, Alphabet::Word),
            b"float4out" => (Output::Float4, Alphabet::Word),
            b"float8out" => (Output::Float8, Alphabet::Word),
            b"textout" | b"varcharout" | b"bpcharout" | b"json_out" => (Output::Text, Alphabet::Any),
            b"byteaout" if self.session.settings.bytea_hex => (Output::Hex, Alphabet::Any),
            b"enum_out" => {
                let mut labels = self.lookup.enum_labels(oid);
                labels.sort_unstable();
                (Output::Enum(labels), Alphabet::Any)
            }
            b"array_out" => {
                let element = self.part(entry.element)?;
                let is_plain = element.alphabet == Alphabet::Word && element.delimiter == b',';
                (Output::Array(Array { element }), if is_plain { Alphabet::Plain } else { Alphabet::Any })
            }
            b"record_out" => (Output::Record(Record::resolve(entry.relation, self)?), Alphabet::Any),
            b"range_out" => {
                let subtype = self.lookup.range_subtype(oid).ok_or(missing("range"))?;
                (Output::Range(Range { subtype: self.part(subtype)? }), Alphabet::Any)
            }
            b"multirange_out" => {
                let range = self.lookup.range_of_multirange(oid);
                let subtype = range.and_then(|range| self.lookup.range_subtype(range)).ok_or(missing("multirange"))?;
                (Output::Multirange(Range { subtype: self.part(subtype)? }), Alphabet::Any)
            }
            symbol => match symbols::output(symbol, &self.session.settings) {
                Some((printer, alphabet)) => (Output::Scalar(printer), alphabet),
                None => (Output::Unknown, Alphabet::Any),
            },
        })
    }
}

fn check_depth(depth: usize) -> Printed {
    if depth > MAX_TYPE_DEPTH { malformed("a type is made of types more than 1,000 levels deep") } else { Ok(()) }
}
