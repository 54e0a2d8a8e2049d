//! Composite values: a heap tuple, read with the columns that its type has now.

use std::sync::Arc;

use super::describe::Resolver;
use super::{Alphabet, Context, Printed, Type, ValueError, check_size, escape, send};
use crate::base::{Cursor, Oid};
use crate::tuple::{Deformer, Storage, Tuple};

pub(super) struct Record {
    /// A dropped column has no type, but still takes room in older values.
    fields: Vec<(Storage, Option<Arc<Type>>)>,
}

impl Record {
    pub fn resolve(relation: Oid, resolver: &mut Resolver<'_>) -> Result<Self, ValueError> {
        let fields = resolver.lookup.fields(relation).into_iter().map(|field| {
            let resolved = (field.type_oid != Oid::INVALID).then(|| resolver.part(field.type_oid));
            Ok((field.storage, resolved.transpose()?))
        });
        Ok(Self { fields: fields.collect::<Result<_, ValueError>>()? })
    }

    pub fn types(&self) -> impl Iterator<Item = &Type> {
        self.fields.iter().filter_map(|(_, field)| field.as_deref())
    }

    /// Visits each field that is not dropped, with its datum unless it is null.
    fn each(&self, datum: &[u8], mut visit: impl FnMut(&Type, Option<&[u8]>) -> Printed) -> Printed {
        // The varlena header took the place of the tuple's first four bytes.
        let mut columns = Deformer::new(Tuple(Cursor::at(datum, Tuple::OMITTED - 4)?.rest()))?;
        for (storage, field) in &self.fields {
            let stored = columns.next(*storage)?;
            if let Some(field) = field {
                visit(field, stored.map(|stored| stored.inline()).transpose()?.as_deref())?;
            }
        }
        Ok(())
    }

    pub fn text(&self, datum: &[u8], cx: &Context<'_>, out: &mut Vec<u8>) -> Printed {
        let (mut separator, start) = (None, out.len());
        out.push(b'(');
        self.each(datum, |field, value| {
            out.extend(separator.replace(b','));
            value.map_or(Ok(()), |value| member(field, value, b"()", cx, out))?;
            check_size(out.len() - start)
        })?;
        out.push(b')');
        Ok(())
    }

    pub fn binary(&self, datum: &[u8], cx: &Context<'_>, out: &mut Vec<u8>) -> Printed {
        let start = out.len();
        out.extend_from_slice(&(self.types().count() as u32).to_be_bytes());
        self.each(datum, |field, value| {
            out.extend_from_slice(&field.oid().0.to_be_bytes());
            match value {
                Some(value) => send::sized(out, |out| field.binary(value, cx, out))?,
                None => out.extend_from_slice(&send::NULL),
            }
            check_size(out.len() - start)
        })
    }
}

/// Appends a composite's field or a range's bound, in quotes if it could be mistaken for the punctuation around it.
pub(super) fn member(of: &Type, datum: &[u8], brackets: &[u8], cx: &Context<'_>, out: &mut Vec<u8>) -> Printed {
    let start = out.len();
    of.text(datum, cx, out)?;
    let text = &out[start..];
    let is_special =
        |byte: &u8| matches!(byte, b'"' | b'\\' | b',') || brackets.contains(byte) || escape::is_space(*byte);
    if of.alphabet != Alphabet::Word && (text.is_empty() || text.iter().any(is_special)) {
        check_size(text.len())?;
        escape::double(out, start, b'"', b'\\');
        escape::enclose(out, start);
    }
    Ok(())
}
