//! A buffer of messages, framed as they are written.

use super::Printed;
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

impl Framing {
    /// The LSN of the first of some framed messages, if this framing shows it.
    #[inline]
    pub(super) fn first_lsn(self, messages: &[u8]) -> Option<Lsn> {
        messages.first_chunk().filter(|_| self == Self::LsnLength).map(|lsn| Lsn(u64::from_be_bytes(*lsn)))
    }

    /// The first message of `framed` and what follows it, if a length says where it ends.
    pub(super) fn split_counted(self, framed: &[u8]) -> Option<(&[u8], &[u8])> {
        let (len, rest) = match self {
            Self::Newline => return None,
            Self::Length => framed.split_first_chunk()?,
            Self::LsnLength => framed.get(8..)?.split_first_chunk()?,
        };
        rest.split_at_checked(u32::from_be_bytes(*len) as usize)
    }
}

#[derive(Debug, Default)]
pub(crate) struct Output {
    pub bytes: Vec<u8>,
    pub framing: Framing,
    /// Where the unfinished message starts, if its length has to be filled in.
    open: Option<usize>,
}

impl Output {
    pub fn new(framing: Framing) -> Self {
        Self { framing, ..Self::default() }
    }

    /// Begins a message, which the replication protocol would send with `lsn`.
    #[inline(always)]
    pub fn begin(&mut self, lsn: Lsn) -> &mut Vec<u8> {
        if self.framing != Framing::Newline {
            if self.framing == Framing::LsnLength {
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
