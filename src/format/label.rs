//! Text that is worked out once for a table, and appended for each of its rows.

use crate::base::Out;

const HALF: usize = 32;

/// A short one is appended by a copy of a fixed size, which is a few stores rather than a call.
#[derive(derive_more::Deref)]
pub(super) struct Label {
    padded: [[u8; HALF]; 2],
    #[deref(forward)]
    text: Vec<u8>,
}

impl From<Vec<u8>> for Label {
    fn from(text: Vec<u8>) -> Self {
        let (mut padded, len) = ([[0; HALF]; 2], text.len().min(2 * HALF));
        padded.as_flattened_mut()[..len].copy_from_slice(&text[..len]);
        Self { padded, text }
    }
}

impl Label {
    #[inline(always)]
    pub fn append_to(&self, out: &mut impl Out) {
        match self.text.len() {
            len @ ..=HALF => out.prefix(&self.padded[0], len),
            len if len <= 2 * HALF => {
                out.put(&self.padded[0]);
                out.prefix(&self.padded[1], len - HALF);
            }
            _ => out.lend(|out| out.extend_from_slice(&self.text)),
        }
    }
}
