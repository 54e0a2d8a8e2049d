//! Relation and Type messages, and which of them the reader has.
//!
//! Invariant: the last Relation that a reader applied for an OID describes the next row with that OID. That is kept by
//! comparing contents. Invalidations only add the repeats that the server sends.
//!
//! PostgreSQL's counterpart: `maybe_send_schema`.

use std::sync::Arc;

use super::{Fields, NO_LSN, Selection};
use crate::base::{Cursor, Malformed, Map, Oid, Xid};
use crate::catalog::{Relation, Type, View};
use crate::output::{Output, Printed};
use crate::rows::PrintError;
use crate::types::{Session, base_type};

/// A relation's Type messages and its Relation message, each as its kind and what follows the xid.
#[derive(PartialEq, Eq)]
struct Definition {
    oid: Oid,
    messages: Vec<(u8, Vec<u8>)>,
}

/// The kinds of entry in [`Schemas::memory`].
const ROOT: u8 = 0;
const TABLE: u8 = 1;
const PARTITION: u8 = 2;

impl Definition {
    fn write(&self, out: &mut Vec<u8>) {
        out.extend([self.oid.0, self.messages.len() as u32].into_iter().flat_map(u32::to_le_bytes));
        for (kind, body) in &self.messages {
            out.push(*kind);
            out.extend((body.len() as u32).to_le_bytes());
            out.extend(body);
        }
    }

    fn read(data: &mut Cursor<'_>) -> Result<Arc<Self>, Malformed> {
        let (oid, count) = (Oid(data.u32()?), data.u32()?);
        let message = |_| Ok((data.u8()?, data.u32().and_then(|len| data.take(len as usize))?.to_vec()));
        Ok(Arc::new(Self { oid, messages: (0..count).map(message).collect::<Result<_, Malformed>>()? }))
    }
}

/// What is sent ahead of a table's changes.
#[derive(Clone)]
pub(super) struct Description {
    /// The partitioned table that the changes go out as.
    root: Option<Arc<Definition>>,
    own: Arc<Definition>,
}

impl Description {
    pub fn new(
        relation: &Relation,
        root: Option<&Relation>,
        selection: &Selection,
        view: &View<'_>,
        session: &Session,
    ) -> Result<Self, PrintError> {
        // As on the server, a root's column list also selects among the partition's columns, by number.
        let define = |relation| Definition::of(relation, selection, view, session).map(Arc::new);
        Ok(Self { root: root.map(define).transpose()?, own: define(relation)? })
    }

    fn definitions(&self) -> impl Iterator<Item = &Arc<Definition>> {
        self.root.iter().chain([&self.own])
    }
}

impl Definition {
    fn of(relation: &Relation, selection: &Selection, view: &View<'_>, session: &Session) -> Result<Self, PrintError> {
        let named = |oid, namespace, name: &[u8]| {
            let schema = match namespace {
                Oid::PG_CATALOG => &[][..],
                _ => view.schema_name(namespace).ok_or(Malformed("the catalog lacks a type's schema"))?,
            };
            let mut body = Vec::new();
            Fields(&mut body).oid(oid).string(schema, session)?.string(name, session)?;
            Ok::<_, PrintError>(body)
        };
        let columns: Vec<_> = relation.columns.iter().filter(|column| selection.has(&column.attribute)).collect();
        let (mut messages, mut body) =
            (Vec::new(), named(relation.oid(), relation.class.relnamespace, relation.name())?);
        let mut fields = Fields(&mut body).byte(relation.class.relreplident).int16(columns.len());
        for column in columns {
            fields = fields.byte(column.is_identity.into()).string(column.name(), session)?;
            fields = fields.oid(column.type_oid()).int32(column.type_modifier().cast_unsigned());
            if column.type_oid() >= Oid::FIRST_GENBKI {
                let base = base_type(column.type_oid(), view).and_then(|base| view.get::<Type>(base.oid));
                let base = base.ok_or(Malformed("the catalog lacks a domain's base type"))?;
                messages.push((b'Y', named(column.type_oid(), base.typnamespace, &base.typname)?));
            }
        }
        messages.push((b'R', body));
        Ok(Self { oid: relation.oid(), messages })
    }
}

/// What one sequence of messages has sent: all those outside streamed blocks, or those of one streamed transaction.
#[derive(Default)]
struct SentRelations {
    /// By the table that was changed, until it is invalidated.
    tables: Map<Oid, Description>,
    /// The last definition of each root, whichever partition it came with.
    roots: Map<Oid, Arc<Definition>>,
}

/// Whether the two are equal. If so they become one, which makes the next comparison cheap.
#[inline]
fn unify(known: &mut Arc<Definition>, current: &Arc<Definition>) -> bool {
    Arc::ptr_eq(known, current) || {
        let is_equal = known == current;
        if is_equal {
            *known = Arc::clone(current);
        }
        is_equal
    }
}

impl SentRelations {
    #[inline]
    fn has(&mut self, description: &Description) -> bool {
        let Some(known) = self.tables.get_mut(&description.own.oid) else { return false };
        unify(&mut known.own, &description.own)
            && match (&mut known.root, &description.root) {
                (Some(known), Some(root)) => {
                    unify(known, root) && self.roots.get_mut(&root.oid).is_some_and(|last| unify(last, root))
                }
                (known, root) => known.is_none() && root.is_none(),
            }
    }

    fn note(&mut self, description: &Description) {
        description.definitions().for_each(|definition| self.forget_unlike(definition));
        self.roots.extend(description.root.iter().map(|root| (root.oid, Arc::clone(root))));
        self.tables.insert(description.own.oid, description.clone());
    }

    /// Forgets what `definition` would replace.
    fn forget_unlike(&mut self, definition: &Arc<Definition>) {
        if self.tables.get(&definition.oid).is_some_and(|known| known.own != *definition) {
            self.tables.remove(&definition.oid);
        }
        if self.roots.get(&definition.oid).is_some_and(|known| known != definition) {
            self.roots.remove(&definition.oid);
        }
    }
}

/// A reader applies a streamed transaction's messages when it ends, or never, so each has to tell all that it needs.
#[derive(Default)]
struct Streamed {
    sent: SentRelations,
    /// The last definition of each relation, even if it was invalidated or rolled back since.
    last: Map<Oid, Arc<Definition>>,
}

#[derive(Default)]
pub(super) struct Schemas {
    plain: SentRelations,
    /// By top-level xid.
    streamed: Map<Xid, Streamed>,
}

impl Schemas {
    /// Sends `description` unless the reader has it. Inside a streamed block, `stream` is the top-level xid and that of
    /// the change.
    #[inline]
    pub fn send(&mut self, description: &Description, stream: Option<(Xid, Xid)>, out: &mut Output) -> Printed {
        let sent = match stream {
            Some((top, _)) => &mut self.streamed.entry(top).or_default().sent,
            None => &mut self.plain,
        };
        if sent.has(description) {
            return Ok(());
        }
        sent.note(description);
        for definition in description.definitions() {
            if let Some((top, _)) = stream {
                // Some readers take it in at once.
                self.plain.forget_unlike(definition);
                self.streamed.entry(top).or_default().last.insert(definition.oid, Arc::clone(definition));
            }
            for (kind, body) in &definition.messages {
                Fields::begin(out, NO_LSN, *kind, stream.map(|(_, xid)| xid)).bytes(body);
                out.end()?;
            }
        }
        Ok(())
    }

    /// Whether the reader has it, outside streamed blocks.
    #[inline]
    pub fn is_sent(&mut self, description: &Description) -> bool {
        self.plain.has(description)
    }

    /// What the reader has been told outside streamed blocks.
    pub fn memory(&self) -> Vec<u8> {
        let mut bytes = Vec::new();
        for root in self.plain.roots.values() {
            bytes.push(ROOT);
            root.write(&mut bytes);
        }
        for description in self.plain.tables.values() {
            bytes.push(if description.root.is_some() { PARTITION } else { TABLE });
            description.definitions().for_each(|definition| definition.write(&mut bytes));
        }
        bytes
    }

    pub fn recall(&mut self, memory: &[u8]) -> Result<(), Malformed> {
        let mut data = Cursor::new(memory);
        while let Ok(kind) = data.u8() {
            let root = (kind != TABLE).then(|| Definition::read(&mut data)).transpose()?;
            if kind == ROOT {
                self.plain.roots.extend(root.map(|root| (root.oid, root)));
            } else {
                let own = Definition::read(&mut data)?;
                self.plain.tables.insert(own.oid, Description { root, own });
            }
        }
        Ok(())
    }

    /// Of one table, or of all if the OID is invalid.
    pub fn invalidate(&mut self, oid: Oid) {
        for sent in self.streamed.values_mut().map(|streamed| &mut streamed.sent).chain([&mut self.plain]) {
            if oid == Oid::INVALID {
                *sent = SentRelations::default();
            } else {
                sent.tables.remove(&oid);
            }
        }
    }

    /// The reader drops what the subtransaction told.
    pub fn abort_subtransaction(&mut self, top: Xid) {
        self.streamed.entry(top).or_default().sent = SentRelations::default();
    }

    /// After a streamed transaction's commit, what it told is known to all.
    pub fn end_stream(&mut self, top: Xid, is_committed: bool) {
        let Streamed { sent, last } = self.streamed.remove(&top).unwrap_or_default();
        last.values().for_each(|definition| self.plain.forget_unlike(definition));
        if is_committed {
            self.plain.tables.extend(sent.tables);
            self.plain.roots.extend(sent.roots);
        }
    }
}
