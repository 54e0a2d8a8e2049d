//! Where messages go: as the bytes of a stream, or one at a time.

use std::io::{self, Write};

use super::buffer::{Framing, Layout, ROUTE_POSITION};
use crate::base::Lsn;

pub(crate) trait Destination: Send {
    /// Unless their framing is [`Framing::Newline`], the messages are whole.
    fn deliver(&mut self, messages: Messages<'_>) -> io::Result<()>;

    /// Nothing more is at hand for now.
    fn pass_on(&mut self) -> io::Result<()>;
}

impl<W: Write + Send> Destination for W {
    fn deliver(&mut self, messages: Messages<'_>) -> io::Result<()> {
        self.write_all(messages.bytes)
    }

    fn pass_on(&mut self) -> io::Result<()> {
        self.flush()
    }
}

/// Some of an [`Output`](super::Output). As an iterator, it has no items unless lengths set the messages apart.
#[derive(Clone, Copy)]
pub(crate) struct Messages<'a> {
    pub bytes: &'a [u8],
    pub layout: Layout,
}

/// One message. What its layout does not have is empty.
#[derive(Default)]
#[cfg_attr(not(feature = "kafka"), expect(dead_code, reason = "only Kafka routes messages"))]
pub(crate) struct Framed<'a> {
    pub lsn: Option<Lsn>,
    pub value: &'a [u8],
    pub key: &'a [u8],
    pub address: &'a str,
    pub position: &'a [u8],
}

impl<'a> Iterator for Messages<'a> {
    type Item = Framed<'a>;

    #[inline]
    fn next(&mut self) -> Option<Framed<'a>> {
        let (lsn, rest) = match self.layout.framing {
            Framing::Newline => return None,
            Framing::Length => (None, self.bytes),
            Framing::LsnLength => {
                self.bytes.split_first_chunk().map(|(lsn, rest)| (Some(Lsn(u64::from_be_bytes(*lsn))), rest))?
            }
        };
        let (len, rest) = rest.split_first_chunk()?;
        let (mut value, rest) = rest.split_at_checked(u32::from_be_bytes(*len) as usize)?;
        self.bytes = rest;
        if !self.layout.is_routed {
            return Some(Framed { lsn, value, ..Framed::default() });
        }
        let mut last = |len: usize| value.split_off(value.len().checked_sub(len)?..);
        let [address_len, key_len] = [last(4)?, last(4)?].map(|len| len.try_into().map_or(0, u32::from_le_bytes));
        let (position, address, key) = (last(ROUTE_POSITION)?, last(address_len as usize)?, last(key_len as usize)?);
        Some(Framed { lsn, value, key, address: str::from_utf8(address).ok()?, position })
    }
}
