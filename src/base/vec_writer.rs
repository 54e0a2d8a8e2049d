//! Appending many short pieces to a vector.
//!
//! A vector's length lives in memory, where each piece has to load and store it, and a piece of varying length costs a
//! call. A [`VecWriter`] keeps its place in a register, and copies short pieces in line.

#![allow(unsafe_code)]

use std::ptr;

/// The end of a buffer: a vector, or a [`VecWriter`] on one. The names are those of [`Vec`].
pub(crate) trait Out {
    fn len(&self) -> usize;

    /// Appends the first `len` of `bytes`. All are copied, which is one store where a varying length is a call.
    fn prefix<const N: usize>(&mut self, bytes: &[u8; N], len: usize);

    fn extend_from_slice(&mut self, bytes: &[u8]);

    /// Gives `write` the vector itself.
    fn lend<T>(&mut self, write: impl FnOnce(&mut Vec<u8>) -> T) -> T;

    #[inline(always)]
    fn push(&mut self, byte: u8) {
        self.put(&[byte]);
    }

    #[inline(always)]
    fn put<const N: usize>(&mut self, bytes: &[u8; N]) {
        self.prefix(bytes, N);
    }
}

impl Out for Vec<u8> {
    #[inline(always)]
    fn len(&self) -> usize {
        Vec::len(self)
    }

    #[inline(always)]
    fn prefix<const N: usize>(&mut self, bytes: &[u8; N], len: usize) {
        VecWriter::new(self).prefix(bytes, len);
    }

    #[inline(always)]
    fn extend_from_slice(&mut self, bytes: &[u8]) {
        Vec::extend_from_slice(self, bytes);
    }

    #[inline(always)]
    fn lend<T>(&mut self, write: impl FnOnce(&mut Vec<u8>) -> T) -> T {
        write(self)
    }
}

/// Invariant: `next` and `end` lie in that order within the vector's allocation, which ends at `end`, and all bytes
/// before `next` are initialised. The vector learns its length when it is lent and when the writer is dropped.
pub(crate) struct VecWriter<'a> {
    vec: &'a mut Vec<u8>,
    next: *mut u8,
    end: *mut u8,
}

#[inline(always)]
fn spare(vec: &mut Vec<u8>) -> (*mut u8, *mut u8) {
    let start = vec.as_mut_ptr();
    (start.wrapping_add(vec.len()), start.wrapping_add(vec.capacity()))
}

#[cold]
#[inline(never)]
fn grow(vec: &mut Vec<u8>, need: usize) {
    vec.reserve(need);
}

impl<'a> VecWriter<'a> {
    #[inline(always)]
    pub fn new(vec: &'a mut Vec<u8>) -> Self {
        let (next, end) = spare(vec);
        Self { vec, next, end }
    }

    #[inline(always)]
    fn reserve(&mut self, need: usize) {
        if self.end.addr() - self.next.addr() < need {
            self.lend(|vec| grow(vec, need));
        }
    }

    /// All that the vector holds.
    #[inline(always)]
    pub fn bytes(&mut self) -> &mut [u8] {
        // SAFETY: see the invariant.
        unsafe { std::slice::from_raw_parts_mut(self.vec.as_mut_ptr(), Out::len(self)) }
    }

    /// Takes back the last `count` bytes, or as many as there are.
    #[inline(always)]
    pub fn take_back(&mut self, count: usize) {
        self.next = self.next.wrapping_sub(count.min(Out::len(self)));
    }
}

impl Out for VecWriter<'_> {
    #[inline(always)]
    fn len(&self) -> usize {
        self.next.addr() - self.vec.as_ptr().addr()
    }

    #[inline(always)]
    fn prefix<const N: usize>(&mut self, bytes: &[u8; N], len: usize) {
        self.reserve(N);
        // SAFETY: there is room for `N` bytes, and `next` passes no more than those.
        unsafe {
            self.next.cast::<[u8; N]>().write(*bytes);
            self.next = self.next.add(len.min(N));
        }
    }

    #[inline(always)]
    fn extend_from_slice(&mut self, bytes: &[u8]) {
        let len = bytes.len();
        self.reserve(len);
        // SAFETY: there is room for `len` bytes, and each copy lies within the first `len` of both sides. `bytes` is
        // not part of the vector, which is borrowed.
        unsafe {
            let copy = |at: usize, count| ptr::copy_nonoverlapping(bytes.as_ptr().add(at), self.next.add(at), count);
            // The two halves overlap.
            let halves = |half| {
                copy(0, half);
                copy(len - half, half);
            };
            if len >= 16 {
                if len <= 32 { halves(16) } else { copy(0, len) }
            } else if len >= 8 {
                halves(8);
            } else if len >= 4 {
                halves(4);
            } else if len >= 1 {
                halves(1);
                copy(len / 2, 1);
            }
            self.next = self.next.add(len);
        }
    }

    #[inline(always)]
    fn lend<T>(&mut self, write: impl FnOnce(&mut Vec<u8>) -> T) -> T {
        /// Finds the vector's end anew, even after a panic.
        struct Lent<'a, 'b>(&'a mut VecWriter<'b>);
        impl Drop for Lent<'_, '_> {
            #[inline(always)]
            fn drop(&mut self) {
                (self.0.next, self.0.end) = spare(self.0.vec);
            }
        }
        // SAFETY: see the invariant.
        unsafe { self.vec.set_len(Out::len(self)) };
        let lent = Lent(self);
        write(lent.0.vec)
    }
}

impl Drop for VecWriter<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        // SAFETY: see the invariant.
        unsafe { self.vec.set_len(Out::len(self)) };
    }
}

#[cfg(test)]
mod tests {
    use super::{Out, VecWriter};

    #[test]
    fn it_writes_what_a_vector_would_at_every_length_and_capacity() {
        let bytes: Vec<u8> = (1..=80).collect();
        for (capacity, len) in (0..40).flat_map(|capacity| (0..=80).map(move |len| (capacity, len))) {
            let mut written = Vec::with_capacity(capacity);
            let mut writer = VecWriter::new(&mut written);
            writer.take_back(3);
            writer.prefix(b"abcdefgh", len);
            writer.extend_from_slice(&bytes[..len]);
            writer.lend(|vec| *vec = [&vec[..], b"lent"].concat());
            writer.push(b'!');
            writer.take_back(2);
            *writer.bytes().last_mut().unwrap() = b'N';
            drop(writer);
            assert_eq!(written, [&b"abcdefgh"[..len.min(8)], &bytes[..len], b"leN"].concat());
        }
    }
}
