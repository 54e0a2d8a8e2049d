//! The files in a tar file, which must be whole.
//!
//! Invariant: a tar file that is cut short is an error. The `tar` crate takes the end of its input for the end of the
//! archive, and the segments that are missing would then pass for the end of the log.

use std::cell::Cell;
use std::io::{self, Read, Seek, SeekFrom};
use std::ops::ControlFlow;
use std::path::PathBuf;

use super::place::Stream;

/// For the headers of one member, which the crate holds in memory. Long names and maps of holes take far less.
const MAX_HEADERS: u64 = 1 << 20;

pub(super) enum Input {
    File(Box<dyn Stream>),
    /// It is read through where a file would be skipped.
    Stream(Box<dyn Read>),
}

pub(super) struct Member<'a> {
    pub path: PathBuf,
    pub size: u64,
    /// Where its content starts in the input, unless that is stored without its holes.
    pub offset: Option<u64>,
    pub content: &'a mut dyn Read,
}

/// Shows each regular file. `failed` is for what is wrong with the tar file itself.
pub(super) fn scan<E>(
    input: Input,
    failed: impl Fn(io::Error) -> E,
    mut each: impl FnMut(Member<'_>) -> Result<ControlFlow<()>, E>,
) -> Result<(), E> {
    let allowance = Cell::new(MAX_HEADERS);
    let mut archive = tar::Archive::new(Metered { input, position: 0, allowance: &allowance });
    for entry in archive.entries_with_seek().map_err(&failed)? {
        let mut entry = entry.map_err(&failed)?;
        let (kind, size) = (entry.header().entry_type(), entry.size());
        let path = PathBuf::from(&*String::from_utf8_lossy(&entry.path_bytes()));
        let offset = (!kind.is_gnu_sparse()).then(|| entry.raw_file_position());
        allowance.set(u64::MAX);
        if (kind.is_file() || kind.is_gnu_sparse())
            && each(Member { path, size, offset, content: &mut entry })?.is_break()
        {
            return Ok(());
        }
        allowance.set(MAX_HEADERS);
    }
    // Two blocks of zeros end an archive, and the crate has read the first, if it was there.
    // Reading on through the padding has a decompressor compare its checksum.
    let mut rest = Vec::new();
    allowance.set(u64::MAX);
    archive.into_inner().take(MAX_HEADERS).read_to_end(&mut rest).map_err(&failed)?;
    if rest.starts_with(&[0; 512]) { Ok(()) } else { Err(failed(io::Error::other("the tar file lacks its end"))) }
}

struct Metered<'a> {
    input: Input,
    position: u64,
    /// How much more may be read. What is skipped does not count.
    allowance: &'a Cell<u64>,
}

impl Read for Metered<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let len = match &mut self.input {
            Input::File(file) => file.read(buffer)?,
            Input::Stream(stream) => stream.read(buffer)?,
        };
        let left = self.allowance.get().checked_sub(len as u64);
        self.allowance.set(left.ok_or_else(|| io::Error::other("a member of the tar file has over 1 MB of headers"))?);
        self.position += len as u64;
        Ok(len)
    }
}

/// Only forward, which is all that the crate does.
impl Seek for Metered<'_> {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let SeekFrom::Current(len @ 0..) = to else { return Err(io::ErrorKind::Unsupported.into()) };
        self.position = match &mut self.input {
            Input::File(file) => file.seek(to)?,
            Input::Stream(stream) => self.position + io::copy(&mut stream.take(len.cast_unsigned()), &mut io::sink())?,
        };
        Ok(self.position)
    }
}

#[cfg(any(test, fuzzing))]
mod tests {
    use super::*;
    use crate::base::fuzz::{fuzz, fuzzed};

    fn sample() -> Vec<u8> {
        let mut builder = tar::Builder::new(Vec::new());
        for name in ["pg_wal/00000002.history".into(), "long/".repeat(30) + "name"] {
            let mut header = tar::Header::new_gnu();
            header.set_size(600);
            builder.append_data(&mut header, name, &[7; 600][..]).unwrap();
        }
        builder.into_inner().unwrap()
    }

    fn count(input: impl Read + 'static) -> io::Result<usize> {
        let mut count = 0;
        let each = |member: Member<'_>| {
            count += 1;
            io::copy(&mut member.content.take(100), &mut io::sink()).map(|_| ControlFlow::Continue(()))
        };
        scan(Input::Stream(Box::new(input)), |error| error, each).map(|()| count)
    }

    #[test]
    fn a_cut_anywhere_is_an_error() {
        let whole = sample();
        assert_eq!(count(io::Cursor::new(whole.clone())).unwrap(), 2);
        for len in (0..whole.len()).step_by(64) {
            assert!(count(io::Cursor::new(whole[..len].to_vec())).is_err(), "{len}");
        }
    }

    #[test]
    fn a_name_without_end_is_refused() {
        let mut header = tar::Header::new_gnu();
        header.set_entry_type(tar::EntryType::GNULongName);
        header.set_size(1 << 40);
        header.set_cksum();
        let error = count(io::Cursor::new(*header.as_bytes()).chain(io::repeat(b'x'))).unwrap_err();
        assert!(error.to_string().contains("1 MB of headers"), "{error}");
    }

    fuzzed!(manifests: damaged_headers_with_sound_checksums_are_read_or_refused);
    fn damaged_headers_with_sound_checksums_are_read_or_refused() {
        fuzz(&[sample()], 2000, |_, bytes| {
            let mut bytes = bytes.to_vec();
            for block in bytes.chunks_exact_mut(512).filter(|block| block[257..].starts_with(b"ustar")) {
                let mut header = tar::Header::from_byte_slice(block).clone();
                header.set_cksum();
                block.copy_from_slice(header.as_bytes());
            }
            count(io::Cursor::new(bytes)).is_ok()
        });
    }
}
