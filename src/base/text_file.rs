//! A small file that a person has saved.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

const LIMIT: u64 = 4 << 20;

/// In UTF-8, or in UTF-16 with a byte-order mark. It is public only for the command's sake.
#[doc(hidden)]
pub fn read_text_file(path: &Path) -> io::Result<String> {
    let mut bytes = Vec::new();
    if File::open(path)?.take(LIMIT + 1).read_to_end(&mut bytes)? as u64 > LIMIT {
        return Err(io::Error::other("it is larger than 4 MB"));
    }
    match encoding_rs::UTF_8.decode(&bytes) {
        (text, _, false) => Ok(text.into_owned()),
        _ => Err(io::Error::other("it is not saved as UTF-8")),
    }
}
