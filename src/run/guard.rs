//! Keeps walrow from writing among its inputs: after an accident they may be the only copy of the rows. And from
//! taking a URL for a path, which would make a folder named `s3:`.

use std::path::{Component, Path, PathBuf};

use super::{Error, Options};
use crate::source::is_bucket;

/// The real places of the folders that `path` lies in, by name or through links, and of itself if it exists.
fn surroundings(path: &Path) -> Vec<PathBuf> {
    /// As the kernel allows.
    const MAX_LINKS: usize = 40;
    // A link to something that is not there yet would have it made.
    let target = |link: &PathBuf| Some(link.parent()?.join(link.read_link().ok()?));
    let mut found = Vec::new();
    for path in std::iter::successors(std::path::absolute(path).ok(), target).take(MAX_LINKS) {
        for named in path.ancestors() {
            found.extend(named.canonicalize().iter().flat_map(|real| real.ancestors().map(Path::to_owned)));
            if named.exists() && named.components().next_back() == Some(Component::ParentDir) {
                break;
            }
        }
    }
    found
}

fn is_data_directory(folder: &Path) -> bool {
    folder.join("PG_VERSION").is_file() && folder.join("global").is_dir()
}

/// Fails if `path` is written as a URL, unless there really is such a file.
pub(crate) fn check_local(path: &Path) -> Result<(), Error> {
    let text = path.to_string_lossy();
    let is_scheme = |word: &str| {
        word.starts_with(char::is_alphabetic)
            && word.chars().all(|one| one.is_ascii_alphanumeric() || "+-.".contains(one))
    };
    let Some((scheme, _)) = text.split_once("://").filter(|(word, _)| is_scheme(word) && !path.exists()) else {
        return Ok(());
    };
    let remedy = match &*scheme.to_ascii_lowercase() {
        "file" => "leave out file://",
        "postgres" | "postgresql" => "name a server with -d",
        "kafka" => "use `walrow follow --sink`",
        _ => "name a local path, and copy the files to or from there, as with `aws s3 cp`",
    };
    // The rest of it may hold a password.
    Err(Error::Usage(format!(
        "{scheme}://...: this is a URL, where a local path is wanted\n\
         cause: only WAL and backups can be read from a URL, and only from one that starts with s3://, gs:// or az://\n\
         remedy: {remedy}"
    )))
}

impl Options {
    /// Fails if `path` is a URL, is within a data directory, or is or lies within one of the inputs that these options name.
    ///
    /// walrow asks this of every place that it writes to. Ask it too of a file that you open for the output.
    ///
    /// # Errors
    /// [`Error::Usage`], which names the input.
    pub fn check_destination(&self, path: &Path) -> Result<(), Error> {
        check_local(path)?;
        let folders = self.places();
        // pg_wal is often a link to another disk.
        let inputs = folders
            .flat_map(|folder| {
                crate::source::WAL_FOLDERS.map(|name| folder.join(name)).into_iter().chain([folder.clone()])
            })
            .chain(self.catalog.clone());
        let inputs: Vec<_> = inputs.filter_map(|input| input.canonicalize().ok()).collect();
        match surroundings(path).into_iter().find(|place| inputs.contains(place) || is_data_directory(place)) {
            None => Ok(()),
            Some(place) => Err(Error::Usage(format!(
                "{}: walrow will not write there\ncause: it would change {}, which is {}\nremedy: name a place outside it",
                path.display(),
                place.display(),
                if inputs.contains(&place) { "one of the inputs" } else { "a data directory" },
            ))),
        }
    }

    fn places(&self) -> impl Iterator<Item = &PathBuf> {
        self.pgdata.iter().chain(&self.backup).chain(&self.increments).chain(&self.wal)
    }

    /// Checks the inputs' paths, and the folders for temporary files and summaries.
    pub(crate) fn check_places(&self) -> Result<(), Error> {
        self.places().filter(|place| !is_bucket(place)).chain(&self.catalog).try_for_each(|path| check_local(path))?;
        if self.restore_command.as_ref().is_some_and(|command| !command.contains("%f") || !command.contains("%p")) {
            let problem =
                "--restore-command needs %f for the file's name and %p for where it goes, as in 'cp /archive/%f %p'";
            return Err(Error::Usage(problem.into()));
        }
        if let Some(cache) = &self.cache {
            self.check_destination(cache)?;
            if cache.exists() && !cache.is_dir() {
                return Err(Error::Usage(format!("--cache {}: this is a file; name a folder", cache.display())));
            }
        }
        // The system's own folder will do even if segments were copied there, since temporary files have no name.
        let inputs = if self.temp_dir == std::env::temp_dir() { &Self::default() } else { self };
        inputs.check_destination(&self.temp_dir)
    }
}
