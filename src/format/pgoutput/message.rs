//! The fields that messages are made of: big-endian numbers, and text in the client's encoding.
//!
//! PostgreSQL's counterpart: libpq/pqformat.c.

use crate::base::{Lsn, Oid, Timestamp, Xid};
use crate::output::Output;
use crate::rows::PrintError;
use crate::types::Session;

/// What a walsender gives as the position of a message that only leads up to another.
pub(super) const NO_LSN: Lsn = Lsn(0);

/// Appends one field after another.
pub(super) struct Fields<'a>(pub &'a mut Vec<u8>);

impl<'a> Fields<'a> {
    /// Begins a message, with the xid that it carries inside a streamed block.
    #[inline(always)]
    pub fn begin(out: &'a mut Output, lsn: Lsn, kind: u8, streamed: Option<Xid>) -> Self {
        let fields = Self(out.begin(lsn)).byte(kind);
        match streamed {
            Some(xid) => fields.xid(xid),
            None => fields,
        }
    }

    #[inline(always)]
    pub fn bytes(self, bytes: &[u8]) -> Self {
        self.0.extend_from_slice(bytes);
        self
    }

    #[inline(always)]
    pub fn byte(self, byte: u8) -> Self {
        self.0.push(byte);
        self
    }

    #[inline(always)]
    pub fn int16(self, count: usize) -> Self {
        self.bytes(&(count as u16).to_be_bytes())
    }

    #[inline(always)]
    pub fn int32(self, number: u32) -> Self {
        self.bytes(&number.to_be_bytes())
    }

    #[inline(always)]
    pub fn oid(self, oid: Oid) -> Self {
        self.int32(oid.0)
    }

    #[inline(always)]
    pub fn xid(self, xid: Xid) -> Self {
        self.int32(xid.0)
    }

    #[inline(always)]
    pub fn lsn(self, lsn: Lsn) -> Self {
        self.bytes(&lsn.0.to_be_bytes())
    }

    #[inline(always)]
    pub fn time(self, time: Timestamp) -> Self {
        self.bytes(&time.0.to_be_bytes())
    }

    /// Text of the database's encoding, ended by a NUL.
    pub fn string(self, text: &[u8], session: &Session) -> Result<Self, PrintError> {
        let start = self.0.len();
        self.0.extend_from_slice(text);
        session.to_client(self.0, start)?;
        Ok(self.byte(0))
    }
}
