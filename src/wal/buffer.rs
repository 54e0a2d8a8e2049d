//! Room for WAL that starts on a cache line.
//!
//! glibc's large blocks start 16 bytes into a page, and on Zen 3 a file is read into one at a third of the speed.

use std::ops::{Deref, DerefMut};

const CACHE_LINE: usize = 64;

#[derive(Default)]
pub(super) struct Buffer {
    bytes: Vec<u8>,
    start: usize,
}

impl Buffer {
    pub fn zeroed(len: usize) -> Self {
        let mut bytes = vec![0; len + CACHE_LINE];
        let start = bytes.as_ptr().addr().wrapping_neg() % CACHE_LINE;
        bytes.truncate(start + len);
        Self { bytes, start }
    }

    /// Makes it at least so long. What it held may be lost.
    pub fn reserve(&mut self, len: usize) {
        if self.len() < len {
            *self = Self::zeroed(len);
        }
    }

    #[cfg(any(test, fuzzing))]
    pub fn of(bytes: &[u8]) -> Self {
        let mut buffer = Self::zeroed(bytes.len());
        buffer.copy_from_slice(bytes);
        buffer
    }
}

/// For bytes that are not read into.
impl From<Vec<u8>> for Buffer {
    fn from(bytes: Vec<u8>) -> Self {
        Self { bytes, start: 0 }
    }
}

impl Deref for Buffer {
    type Target = [u8];

    #[inline(always)]
    fn deref(&self) -> &[u8] {
        &self.bytes[self.start..]
    }
}

impl DerefMut for Buffer {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut self.bytes[self.start..]
    }
}

#[test]
fn it_has_its_length_and_starts_on_a_cache_line() {
    for len in [1, 100, 256 << 10, 64 << 20] {
        let buffer = Buffer::zeroed(len);
        assert_eq!((buffer.len(), buffer.as_ptr().addr() % CACHE_LINE), (len, 0));
    }
}
