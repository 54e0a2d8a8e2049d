//! Folders of files: to list, to copy and to spoil.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use super::process::{Run, command, scratch};

/// Makes the folders above it too.
pub fn write(path: &Path, bytes: &[u8]) -> PathBuf {
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, bytes).unwrap();
    path.to_owned()
}

pub fn name(path: &Path) -> &str {
    path.file_name().unwrap().to_str().unwrap()
}

/// What a folder holds, in order.
pub fn entries(folder: &Path) -> Vec<PathBuf> {
    let mut entries: Vec<_> = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect();
    entries.sort();
    entries
}

/// Every file at any depth, in order, without following links.
pub fn files(folder: &Path) -> Vec<PathBuf> {
    let entries = entries(folder).into_iter().filter(|path| !path.is_symlink());
    entries.flat_map(|path| if path.is_dir() { files(&path) } else { vec![path] }).collect()
}

/// Of a file, or of all the files of a folder.
pub fn size(path: &Path) -> u64 {
    if path.is_dir() { files(path).iter().map(|file| size(file)).sum() } else { path.metadata().unwrap().len() }
}

pub fn copy_of(folder: &Path) -> PathBuf {
    let copy = scratch("copy").join(name(folder));
    command("cp").arg("-a").arg(folder).arg(&copy).bytes();
    copy
}

/// Inverts eight bytes, which is more than any padding between records. Doing it again mends them.
pub fn flip(file: &Path, offset: u64) {
    let (file, mut bytes) = (File::options().read(true).write(true).open(file).unwrap(), [0; 8]);
    file.read_exact_at(&mut bytes, offset).unwrap();
    file.write_all_at(&bytes.map(|byte| !byte), offset).unwrap();
}

pub fn cut(file: &Path, len: u64) {
    File::options().write(true).open(file).unwrap().set_len(len).unwrap();
}
