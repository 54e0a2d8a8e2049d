//! Keeps walrow from writing among its inputs: after an accident they may be the only copy of the rows.

use std::path::{Component, Path, PathBuf};

use super::{Error, Options};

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

impl Options {
    /// Fails if `path` is within a data directory, or is or lies within one of the inputs that these options name.
    ///
    /// walrow asks this of every place that it writes to. Ask it too of a file that you open for the output.
    ///
    /// # Errors
    /// [`Error::Usage`], which names the input.
    pub fn check_destination(&self, path: &Path) -> Result<(), Error> {
        let folders = self.pgdata.iter().chain(&self.backup).chain(&self.wal);
        // pg_wal is often a link to another disk.
        let inputs = folders.flat_map(|folder| [folder.clone(), folder.join("pg_wal")]).chain(self.catalog.clone());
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

    /// The system's own folder will do even if segments were copied there, since temporary files have no name.
    pub(crate) fn check_temp_dir(&self) -> Result<(), Error> {
        match self.temp_dir == std::env::temp_dir() {
            true => Self::default().check_destination(&self.temp_dir),
            false => self.check_destination(&self.temp_dir),
        }
    }
}
