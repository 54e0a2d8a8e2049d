//! AES-256-CBC as `openssl enc -md sha1` writes it. Nothing authenticates it, so a checksum has to follow.

use std::io::{self, BufRead, Cursor, Read};
use std::os::unix::ffi::OsStringExt;
use std::path::Path;
use std::sync::{Arc, Mutex};

use aws_lc_rs::cipher::{AES_256, DecryptionContext, StreamingDecryptingKey, UnboundCipherKey};
use aws_lc_rs::digest::{SHA1_FOR_LEGACY_USE_ONLY, digest};

use crate::base::{lock, read_text_file};
use crate::source::SourceError;

pub(super) const MAGIC: &[u8; 8] = b"Salted__";
const BLOCK_LEN: usize = 16;

#[derive(Clone)]
pub(in crate::source) struct Passphrase(pub(super) Arc<[u8]>);

/// The passphrase that the user gave. Its file is read once, since it may be a pipe.
#[derive(Default)]
pub(crate) struct UserPassphrase(Mutex<Option<Passphrase>>);

impl UserPassphrase {
    /// From the file, or else from pgBackRest's own variable.
    pub(super) fn get(&self, file: Option<&Path>) -> Result<Option<Passphrase>, SourceError> {
        let Some(path) = file else {
            return Ok(std::env::var_os("PGBACKREST_REPO1_CIPHER_PASS").map(|text| Passphrase(text.into_vec().into())));
        };
        let mut known = lock(&self.0);
        if known.is_none() {
            let text = read_text_file(path).map_err(|source| SourceError::Io { path: path.to_owned(), source })?;
            // pgBackRest trims the value in its own configuration too.
            *known = Some(Passphrase(text.trim_ascii().as_bytes().into()));
        }
        Ok(known.clone())
    }
}

impl Passphrase {
    /// What `is_raw` starts with its salt, and has no magic before that.
    pub fn decrypt<R: BufRead>(&self, mut input: R, is_raw: bool) -> io::Result<Decrypted<R>> {
        let (mut magic, mut salt) = (*MAGIC, [0; 8]);
        if !is_raw {
            input.read_exact(&mut magic)?;
        }
        input.read_exact(&mut salt)?;
        // `EVP_BytesToKey`, with one round.
        let (mut material, mut last) = (Vec::new(), Vec::new());
        while material.len() < 32 + BLOCK_LEN {
            last = digest(&SHA1_FOR_LEGACY_USE_ONLY, &[&last[..], &self.0, &salt].concat()).as_ref().to_vec();
            material.extend_from_slice(&last);
        }
        let key = || {
            let context = DecryptionContext::Iv128(material[32..][..BLOCK_LEN].try_into()?);
            StreamingDecryptingKey::cbc_pkcs7(UnboundCipherKey::new(&AES_256, &material[..32])?, context)
        };
        let key = key().ok().filter(|_| magic == *MAGIC).ok_or_else(undecipherable)?;
        Ok(Decrypted { input, key: Some(key), plain: Cursor::default() })
    }
}

fn undecipherable() -> io::Error {
    io::Error::other("it cannot be decrypted")
}

pub(in crate::source) struct Decrypted<R> {
    input: R,
    /// `None` after the last block.
    key: Option<StreamingDecryptingKey>,
    plain: Cursor<Vec<u8>>,
}

impl<R: BufRead> BufRead for Decrypted<R> {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        while self.plain.fill_buf()?.is_empty()
            && let Some(mut key) = self.key.take()
        {
            let (input, mut plain) = (self.input.fill_buf()?, std::mem::take(&mut self.plain).into_inner());
            let taken = input.len().min(64 << 10);
            plain.resize(taken + 2 * BLOCK_LEN, 0);
            let len = match taken {
                0 => key.finish(&mut plain).map(|done| done.written().len()),
                _ => key
                    .update(&input[..taken], &mut plain)
                    .map(|done| done.written().len())
                    .inspect(|_| self.key = Some(key)),
            };
            plain.truncate(len.map_err(|_| undecipherable())?);
            self.input.consume(taken);
            self.plain = Cursor::new(plain);
        }
        self.plain.fill_buf()
    }

    fn consume(&mut self, len: usize) {
        self.plain.consume(len);
    }
}

impl<R: BufRead> Read for Decrypted<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.fill_buf()?.read(buffer).inspect(|&len| self.consume(len))
    }
}
