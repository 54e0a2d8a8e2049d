//! Finds the PostgreSQL builds on this machine, in the same places as `scripts/install`.

use std::env;
use std::path::PathBuf;
use std::process::Command;
use std::sync::LazyLock;

use super::process::{Run, command};

/// One build of PostgreSQL.
pub struct Installation {
    pub major: u8,
    pub bin: PathBuf,
}

/// As in [`walrow::Major`], 5 and 6 are 9.5 and 9.6.
const KNOWN: [u8; 12] = [5, 6, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19];

static INSTALLED: LazyLock<Vec<Installation>> =
    LazyLock::new(|| KNOWN.into_iter().filter_map(Installation::find).collect());

impl Installation {
    pub fn of(major: u8) -> &'static Self {
        let found = INSTALLED.iter().find(|installation| installation.major == major);
        found.unwrap_or_else(|| panic!("PostgreSQL {major} is not installed: run scripts/test"))
    }

    /// The newest build with a loadable module, such as `wal2json`, whatever `WALROW_TEST_MAJORS` says.
    pub fn with_library(name: &str) -> &'static Self {
        let found = INSTALLED.iter().rev().find(|installation| installation.has_library(name));
        found.unwrap_or_else(|| panic!("no PostgreSQL build has {name}: run scripts/test"))
    }

    pub fn has_library(&self, name: &str) -> bool {
        let folders = ["../lib", "../lib/postgresql"].map(|folder| self.bin.join(folder));
        folders.iter().any(|folder| ["so", "dylib"].iter().any(|end| folder.join(format!("{name}.{end}")).exists()))
    }

    /// One of this build's programs, such as `pg_waldump`.
    pub fn command(&self, program: &str) -> Command {
        command(self.bin.join(program))
    }

    fn find(major: u8) -> Option<Self> {
        let name = walrow::Major(major);
        let system = [format!("/usr/lib/postgresql/{name}/bin"), format!("/usr/pgsql-{name}/bin")];
        let fetched = homes().into_iter().map(|home| home.join(format!("{name}/bin")));
        let mut known = system.map(PathBuf::from).into_iter().chain(fetched);
        let bin = known.find(|bin| bin.join("postgres").exists()).or_else(|| on_path(major))?;
        Some(Self { major, bin })
    }
}

/// The folders under which `scripts/install` puts what it fetches: root's, and an ordinary user's.
pub fn homes() -> Vec<PathBuf> {
    if let Some(home) = env::var_os("PG_HOME") {
        return vec![home.into()];
    }
    let cache = env::var_os("XDG_CACHE_HOME").map(PathBuf::from).or_else(|| Some(env::home_dir()?.join(".cache")));
    [PathBuf::from("/opt/pg")].into_iter().chain(cache.map(|cache| cache.join("walrow/pg"))).collect()
}

/// A program that `scripts/install` has fetched to `path` under a home, or else the system's own of that name.
pub fn program(path: &str) -> PathBuf {
    let fetched = homes().into_iter().map(|home| home.join(path)).find(|program| program.exists());
    fetched.unwrap_or_else(|| path.rsplit('/').next().unwrap().into())
}

fn on_path(major: u8) -> Option<PathBuf> {
    let server = env::split_paths(&env::var_os("PATH")?).find_map(|bin| bin.join("postgres").canonicalize().ok())?;
    let version = command(&server).arg("--version").text();
    version.contains(&format!("(PostgreSQL) {}", walrow::Major(major))).then(|| server.parent().unwrap().into())
}

/// The majors to test, oldest first: those in `WALROW_TEST_MAJORS`, or else all from 12 on that are installed.
pub fn majors() -> Vec<u8> {
    let mut majors: Vec<u8> = match env::var("WALROW_TEST_MAJORS") {
        Ok(list) => {
            let number = |major: &str| major.trim().parse().expect("WALROW_TEST_MAJORS is a list such as 12,18");
            list.split(',').map(|major| Installation::of(number(major)).major).collect()
        }
        Err(_) => INSTALLED.iter().map(|installation| installation.major).filter(|&major| major >= 12).collect(),
    };
    assert!(!majors.is_empty(), "no PostgreSQL server is installed: run scripts/test");
    majors.sort_unstable();
    majors
}

/// Those of [`majors`] from `oldest` on. If that leaves none, the newest installed, so that no test passes idly.
pub fn majors_since(oldest: u8) -> Vec<u8> {
    let mut majors = majors();
    majors.retain(|&major| major >= oldest);
    if majors.is_empty() {
        majors.push(Installation::of(INSTALLED.last().unwrap().major.max(oldest)).major);
    }
    majors
}
