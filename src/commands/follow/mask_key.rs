//! The key of `--mask-column`, if the user gives none. It is a line of text, so `--mask-key-file` can name it too.

use std::{fs, io};

use crate::run::{Error, hiding};
use crate::state::{Folder, unusable};

const NAME: &str = "mask-key";

/// It is made at the first call.
pub(super) fn of(folder: &Folder) -> Result<Vec<u8>, Error> {
    let path = folder.path().join(NAME);
    match fs::read(&path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => {
            let key = hiding::random_key();
            folder.replace(NAME, &[&key[..], b"\n"].concat()).map(|()| key)
        }
        read => Ok(read.map_err(unusable(&path))?.trim_ascii().to_vec()),
    }
}
