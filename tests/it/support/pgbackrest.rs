//! The real pgBackRest, for one stanza of one repository.

use std::path::{Path, PathBuf};
use std::process::Command;

use super::cluster::Cluster;
use super::files::{name, write};
use super::installation::program;
use super::process::{Run, command, scratch};

pub struct PgBackRest {
    pub root: PathBuf,
    stanza: String,
    config: PathBuf,
}

impl PgBackRest {
    pub fn program() -> PathBuf {
        program("pgbackrest/usr/bin/pgbackrest")
    }

    /// That of the system's server: pgBackRest may know no later one.
    pub fn major() -> u8 {
        let major = (12..=18).find(|major| Path::new(&format!("/usr/lib/postgresql/{major}/bin/postgres")).exists());
        major.expect("pgbackrest is tested with the system's server")
    }

    /// The stanza `app` in a new repository. `options` are lines of its configuration, separated by spaces.
    pub fn create(cluster: &Cluster, options: &str) -> Self {
        let tool = Self::new(cluster, &scratch("pgbackrest"), "app", options);
        tool.command().arg("stanza-create").bytes();
        tool
    }

    /// Writes only the configuration. Other tests' clusters have stanzas of the same name, so its locks lie apart.
    pub fn new(cluster: &Cluster, root: &Path, stanza: &str, options: &str) -> Self {
        let own = scratch("settings");
        let config = format!(
            "[global]\nrepo1-path={}\nlock-path={own}\nspool-path={own}\nstart-fast=y\n\
             log-level-file=off\nlog-level-console=off\nlog-level-stderr=warn\n{}\n\
             [{stanza}]\npg1-path={}\npg1-socket-path={}\npg1-port={}\npg1-user=postgres\n",
            root.display(),
            options.replace(' ', "\n"),
            cluster.data().display(),
            cluster.root().display(),
            cluster.port,
            own = own.display(),
        );
        Self { root: root.into(), stanza: stanza.into(), config: write(&own.join("config"), config.as_bytes()) }
    }

    fn arguments(&self) -> [String; 2] {
        [format!("--config={}", self.config.display()), format!("--stanza={}", self.stanza)]
    }

    pub fn command(&self) -> Command {
        let mut pgbackrest = command(Self::program());
        pgbackrest.args(self.arguments()).under_server_account();
        pgbackrest
    }

    /// The same for a shell, with more `arguments`.
    pub fn shell(&self, arguments: &str) -> String {
        format!("{} {} {arguments}", Self::program().display(), self.arguments().join(" "))
    }

    pub fn archive_command(&self) -> String {
        self.shell("archive-push %p")
    }

    /// The folder of the stanza's backups.
    pub fn backups(&self) -> PathBuf {
        self.root.join("backup").join(&self.stanza)
    }

    /// Takes a backup that is `full`, `diff` or `incr`, and returns its label.
    pub fn backup(&self, kind: &str) -> String {
        self.command().args(["backup", "--type", kind]).bytes();
        name(&self.backups().join("latest").read_link().unwrap()).into()
    }
}
