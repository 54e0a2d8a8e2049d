//! Text that is worked out once for a table, and appended for each of its rows.

const SHORT: usize = 64;

/// A short one is appended by a copy of a fixed size, which is a few stores rather than a call.
pub(super) struct Label {
    padded: [u8; SHORT],
    text: Vec<u8>,
}

impl From<Vec<u8>> for Label {
    fn from(text: Vec<u8>) -> Self {
        let (mut padded, len) = ([0; SHORT], text.len().min(SHORT));
        padded[..len].copy_from_slice(&text[..len]);
        Self { padded, text }
    }
}

impl std::ops::Deref for Label {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.text
    }
}

impl Label {
    #[inline(always)]
    pub fn append_to(&self, out: &mut Vec<u8>) {
        let end = out.len() + self.text.len();
        if self.text.len() <= SHORT / 2 {
            out.extend_from_slice(&self.padded[..SHORT / 2]);
        } else if self.text.len() <= SHORT {
            out.extend_from_slice(&self.padded);
        } else {
            out.extend_from_slice(&self.text);
        }
        out.truncate(end);
    }
}
