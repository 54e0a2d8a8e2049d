//! One consumer's messages and marks, from whichever broadcast has them.
//!
//! One that is left behind goes on from its last exact mark, with a decoder that may be its own, and passes over the
//! messages that it already had.
//!
//! Invariant: it goes on only if the last of those is the very message that it had last.

use std::sync::Arc;
use std::time::Duration;

use super::Shared;
use super::broadcast::{Item, LeftBehind, Listener, Order};
use crate::base::Lsn;
use crate::pgwire::Refusal;
use crate::state::SlotState;

pub(super) enum Received<'a> {
    /// With the highest LSN among them.
    Messages(&'a [u8], Lsn),
    Mark(&'a SlotState),
    Nothing,
    End,
}

pub(super) struct Reception<'a> {
    shared: &'a Shared,
    order: Order,
    listener: Listener,
    exact: SlotState,
    /// The messages that the listener has had since that,
    heard: usize,
    /// and those that have been handed out.
    passed_on: usize,
    last_messages: Option<Arc<Item>>,
    last_mark: Option<Arc<Item>>,
}

impl<'a> Reception<'a> {
    pub fn new(shared: &'a Shared, order: Order, start: SlotState) -> Result<Self, Refusal> {
        let listener = shared.broadcasts.listen(&order, &start, &shared.hub)?;
        Ok(Self { shared, order, listener, exact: start, heard: 0, passed_on: 0, last_messages: None, last_mark: None })
    }

    pub fn next(&mut self, timeout: Duration) -> Result<Received<'_>, Refusal> {
        let item = match self.listener.next(timeout) {
            Ok(Some(item)) => item,
            Ok(None) => return Ok(Received::Nothing),
            Err(LeftBehind) => {
                self.shared.log(format_args!("a consumer has fallen behind at LSN {}", self.exact.position));
                self.listener = self.shared.broadcasts.listen(&self.order, &self.exact, &self.shared.hub)?;
                self.heard = 0;
                return Ok(Received::Nothing);
            }
        };
        let (repeated, mut skipped) = (self.passed_on - self.heard, 0);
        let slot = match &*item {
            Item::End(Ok(())) => return Ok(Received::End),
            Item::End(Err((sqlstate, message))) => return Err(Refusal::new(sqlstate, message)),
            Item::Mark { state, is_exact } => {
                if *is_exact {
                    (self.exact, self.heard, self.passed_on) = (state.clone(), 0, repeated);
                }
                (repeated == 0).then_some(&mut self.last_mark)
            }
            Item::Messages { bytes, count, .. } => {
                if (1..=*count).contains(&repeated) {
                    skipped = self.check_repeat(bytes, repeated)?;
                }
                self.heard += count;
                self.passed_on = self.passed_on.max(self.heard);
                (*count > repeated).then_some(&mut self.last_messages)
            }
        };
        Ok(match slot.map(|slot| &**slot.insert(item)) {
            Some(Item::Messages { bytes, lsn, .. }) => Received::Messages(&bytes[skipped..], *lsn),
            Some(Item::Mark { state, .. }) => Received::Mark(state),
            _ => Received::Nothing,
        })
    }

    /// Returns the size of the first `count` messages.
    fn check_repeat(&self, bytes: &[u8], count: usize) -> Result<usize, Refusal> {
        // All but the time of sending.
        fn content(message: Option<&[u8]>) -> Option<(&[u8], &[u8])> {
            message?.get(..22).zip(message?.get(30..))
        }
        let had = match self.last_messages.as_deref() {
            Some(Item::Messages { bytes, .. }) => messages(bytes).last(),
            _ => None,
        };
        if content(messages(bytes).nth(count - 1)) != content(had) {
            let message = "the log is no longer the one that this consumer was sent; connect again";
            return Err(Refusal::new("55000", message));
        }
        Ok(messages(bytes).take(count).map(<[u8]>::len).sum())
    }
}

fn messages(mut bytes: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        let &[_, len @ ..] = bytes.first_chunk::<5>()?;
        bytes.split_off(..1 + u32::from_be_bytes(len) as usize)
    })
}
