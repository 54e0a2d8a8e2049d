//! A stretch of an object, read as it arrives.

use std::io::{self, Cursor, Read, Seek, SeekFrom};
use std::ops::Range;

use futures_util::stream::BoxStream;
use futures_util::{StreamExt, TryStreamExt};
use object_store::{GetOptions, GetRange};

use super::{Key, failed};

/// To read through so much takes about as long as to ask anew.
const MAX_READ_THROUGH: u64 = 1 << 20;

pub(in crate::source) struct Reader {
    /// It is dropped before the runtime that `key` holds.
    body: BoxStream<'static, object_store::Result<Vec<u8>>>,
    arrived: Cursor<Vec<u8>>,
    key: Key,
    rest: Range<u64>,
}

impl Reader {
    pub(super) fn open(key: Key, rest: Range<u64>) -> io::Result<Self> {
        let range = match rest {
            Range { start: 0, end: u64::MAX } => None,
            Range { start, end: u64::MAX } => Some(GetRange::Offset(start)),
            _ => Some(GetRange::Bounded(rest.clone())),
        };
        let answer = key.bucket.store.get_opts(&key.path, GetOptions { range, ..GetOptions::default() });
        let answer = key.bucket.runtime.block_on(answer).map_err(|error| to_io(&key, error))?;
        Ok(Self { body: answer.into_stream().map_ok(Vec::from).fuse().boxed(), arrived: Cursor::default(), key, rest })
    }
}

fn to_io(key: &Key, error: object_store::Error) -> io::Error {
    match error {
        object_store::Error::NotFound { .. } => io::Error::new(io::ErrorKind::NotFound, "there is no such object"),
        error => io::Error::other(failed(&key.url())(error)),
    }
}

impl Read for Reader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.arrived.position() == self.arrived.get_ref().len() as u64 {
            match self.key.bucket.runtime.block_on(self.body.try_next()).map_err(|error| to_io(&self.key, error))? {
                Some(bytes) => self.arrived = Cursor::new(bytes),
                None => return Ok(0),
            }
        }
        self.arrived.read(buffer).inspect(|&len| self.rest.start += len as u64)
    }
}

impl Seek for Reader {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let to = match to {
            SeekFrom::Start(to) => to,
            SeekFrom::Current(by) => self.rest.start.saturating_add_signed(by),
            SeekFrom::End(_) => return Err(io::ErrorKind::Unsupported.into()),
        };
        match to.checked_sub(self.rest.start).filter(|&gap| gap <= MAX_READ_THROUGH) {
            Some(gap) => _ = io::copy(&mut self.take(gap), &mut io::sink())?,
            None => *self = Self::open(self.key.clone(), to..self.rest.end)?,
        }
        Ok(to)
    }
}
