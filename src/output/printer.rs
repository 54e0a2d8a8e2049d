//! A format's writer, with what it has written on the way to a destination.

use std::io;

use super::buffer::{Layout, Output, Printed};
use super::destination::{Destination, Messages};
use super::format::{EncodedRows, Writer};
use crate::rows::{Event, PrintError, Transaction};

/// Rows of at least so many bytes are delivered from where they were encoded, rather than copied.
const DIRECT_WRITE: usize = 16 << 10;

pub(crate) struct Printer<'a, D: ?Sized> {
    pub writer: Box<dyn Writer>,
    pub destination: &'a mut D,
    out: Output,
}

impl<'a, D: Destination + ?Sized> Printer<'a, D> {
    pub fn new(writer: Box<dyn Writer>, layout: Layout, destination: &'a mut D) -> Self {
        Self { writer, destination, out: Output::new(layout) }
    }

    pub fn layout(&self) -> Layout {
        self.out.layout
    }

    #[inline]
    pub fn event(&mut self, transaction: &Transaction, event: Event<'_>) -> Printed {
        self.writer.event(transaction, event, &mut self.out)
    }

    /// Returns what of the rows is then to be given to [`Self::rows`].
    #[inline]
    pub fn before_rows<'b>(
        &mut self,
        transaction: &Transaction,
        rows: &EncodedRows<'b>,
    ) -> Result<&'b [u8], PrintError> {
        self.writer.before_rows(transaction, rows, &mut self.out)
    }

    #[inline(always)]
    pub fn rows(&mut self, bytes: &[u8]) -> io::Result<()> {
        if bytes.len() >= DIRECT_WRITE && self.out.is_settled() {
            self.deliver()?;
            self.destination.deliver(Messages { bytes, layout: self.out.layout })?;
        } else if !bytes.is_empty() {
            self.out.bytes.extend_from_slice(bytes);
        }
        Ok(())
    }

    /// Gives the destination all so far, unless a message still lacks its length.
    pub fn deliver(&mut self) -> io::Result<()> {
        if self.out.is_settled() && !self.out.bytes.is_empty() {
            self.destination.deliver(Messages { bytes: &self.out.bytes, layout: self.out.layout })?;
            self.out.clear();
        }
        Ok(())
    }
}
