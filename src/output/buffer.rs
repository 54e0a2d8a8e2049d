//! A buffer of messages, framed as they are written.

use super::route::{Position, Route};
use crate::base::{Lsn, choice};
use crate::rows::PrintError;

choice! {
    /// How messages are set apart in the output.
    #[derive(Default)]
    pub enum Framing {
        /// A newline after each, as `pg_recvlogical -f -` prints them
        #[default]
        Newline = "newline",
        /// A 4-byte big-endian length before each
        Length = "length",
        /// An 8-byte big-endian LSN, then a 4-byte length, before each
        LsnLength = "lsn-length",
    }
}

pub(crate) type Printed = Result<(), PrintError>;

/// A position with the part of its change.
pub(super) const ROUTE_POSITION: usize = size_of::<Position>() + 2;

#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Layout {
    pub framing: Framing,
    /// Whether each message has a key and a [`Route`].
    pub is_routed: bool,
}

#[derive(Debug, Default)]
pub(crate) struct Output {
    pub bytes: Vec<u8>,
    pub layout: Layout,
    /// Where the unfinished message starts, if its length has to be filled in.
    open: Option<usize>,
}

impl Output {
    pub fn new(layout: Layout) -> Self {
        Self { layout, ..Self::default() }
    }

    /// Begins a message, which the replication protocol would send with `lsn`.
    #[inline(always)]
    pub fn begin(&mut self, lsn: Lsn) -> &mut Vec<u8> {
        if self.layout.framing != Framing::Newline {
            if self.layout.framing == Framing::LsnLength {
                self.bytes.extend_from_slice(&lsn.0.to_be_bytes());
            }
            self.bytes.extend_from_slice(&[0; 4]);
            self.open = Some(self.bytes.len());
        }
        &mut self.bytes
    }

    #[inline(always)]
    pub fn end(&mut self) -> Printed {
        let Some(start) = self.open else {
            self.bytes.push(b'\n');
            return Ok(());
        };
        self.open = None;
        let too_long = |_| {
            PrintError::new("a message is longer than 4 GB", "use --framing newline, or a format with a message a row")
        };
        let len = u32::try_from(self.bytes.len() - start).map_err(too_long)?;
        self.bytes[start - 4..start].copy_from_slice(&len.to_be_bytes());
        Ok(())
    }

    /// Ends a message whose value has been written. If it is routed, `key` is asked to append its key.
    #[inline]
    pub fn end_with(&mut self, route: Route<'_>, key: impl FnOnce(&mut Vec<u8>) -> Printed) -> Printed {
        if self.layout.is_routed {
            let start = self.bytes.len();
            key(&mut self.bytes)?;
            let lens = [self.bytes.len() - start, route.address.len()].map(|len| (len as u32).to_le_bytes());
            for field in [route.address.as_bytes(), &route.position.0, &[b'-', b'0' + route.part], lens.as_flattened()]
            {
                self.bytes.extend_from_slice(field);
            }
        }
        self.end()
    }

    /// A whole message.
    #[inline]
    pub fn message(&mut self, lsn: Lsn, write: impl FnOnce(&mut Vec<u8>) -> Printed) -> Printed {
        write(self.begin(lsn))?;
        self.end()
    }

    /// Whether the bytes so far are final, and can be passed on.
    pub fn is_settled(&self) -> bool {
        self.open.is_none()
    }

    pub fn clear(&mut self) {
        self.bytes.clear();
        self.open = None;
    }
}
