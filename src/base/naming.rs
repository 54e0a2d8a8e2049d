//! The system's errors do not say which file they are about.

use std::io;
use std::path::Path;

pub(crate) fn naming(path: &Path) -> impl Fn(io::Error) -> io::Error {
    move |error| io::Error::new(error.kind(), format!("{}: {error}", path.display()))
}
