//! Checked reads of the little-endian structures that PostgreSQL writes. Bad bytes give an error, never a panic.

/// Bytes that are not what PostgreSQL writes. It says only what is wrong: the caller knows where.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub(crate) struct Malformed(pub &'static str);

impl Malformed {
    pub const SHORT: Self = Self("the data ends too early");
}

/// The unread part of a byte slice.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Cursor<'a> {
    rest: &'a [u8],
}

macro_rules! readers {
    ($($name:ident),*) => {$(
        #[inline]
        pub fn $name(&mut self) -> Result<$name, Malformed> {
            self.array().map($name::from_le_bytes)
        }
    )*};
}

impl<'a> Cursor<'a> {
    #[inline]
    pub fn new(bytes: &'a [u8]) -> Self {
        Self { rest: bytes }
    }

    /// A cursor that starts `offset` bytes into `bytes`.
    #[inline]
    pub fn at(bytes: &'a [u8], offset: usize) -> Result<Self, Malformed> {
        bytes.get(offset..).map(Self::new).ok_or(Malformed::SHORT)
    }

    #[inline]
    pub fn rest(&self) -> &'a [u8] {
        self.rest
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.rest.is_empty()
    }

    #[inline]
    pub fn take(&mut self, len: usize) -> Result<&'a [u8], Malformed> {
        self.rest.split_off(..len).ok_or(Malformed::SHORT)
    }

    /// The bytes of `count` items of `size` bytes each.
    #[inline]
    pub fn items(&mut self, count: usize, size: usize) -> Result<&'a [u8], Malformed> {
        self.take(count.checked_mul(size).ok_or(Malformed::SHORT)?)
    }

    #[inline]
    pub fn array<const N: usize>(&mut self) -> Result<[u8; N], Malformed> {
        let (head, rest) = self.rest.split_first_chunk().ok_or(Malformed::SHORT)?;
        self.rest = rest;
        Ok(*head)
    }

    /// A NUL-terminated string, without the NUL.
    pub fn c_string(&mut self) -> Result<&'a [u8], Malformed> {
        let text = self.take(memchr::memchr(0, self.rest).ok_or(Malformed::SHORT)?)?;
        self.take(1)?;
        Ok(text)
    }

    readers!(u8, u16, u32, u64, i16, i32, i64, f32, f64);
}
