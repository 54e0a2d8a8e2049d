//! A psql script to decode, directed by comment lines.
//!
//! | line | meaning |
//! |---|---|
//! | `-- start` | above is set-up; the range to decode begins here (without it, at the top) |
//! | `-- on NAME` | what follows runs on that connection |
//! | `-- crash` | kill the server, and let it recover |
//! | `-- since: 14` | the oldest major that can run it |
//! | `-- initdb: ARGS`, `-- conf: LINE` | for the cluster, which is then the case's own |
//! | `-- option: PLUGIN NAME=VALUE` | a plugin option, for both sides |
//! | `-- flag: ARG` | an argument for walrow; `--two-phase` makes the slots two-phase too |

use std::fs;
use std::path::Path;

use super::cluster::Cluster;
use super::database::Database;
use super::installation::majors_since;
use super::recording::Recording;

/// Words by which a script reaches beyond its database, or could hold up the other tests' slots.
const CLUSTER_WIDE: [&str; 17] = [
    "-- initdb:",
    "-- conf:",
    "-- crash",
    "\\c ",
    "\\connect",
    "prepare transaction",
    "alter system",
    "create database",
    "drop database",
    "create tablespace",
    "create role",
    "create user",
    "pg_replication_origin",
    "pg_switch_wal",
    "pg_database",
    "pg_authid",
    "vacuum full;",
];

/// Where walrow gets its catalog and its WAL.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Seed {
    /// The server afterwards, with the WAL from files.
    Live,
    /// The server afterwards, with the WAL from a physical stream.
    Stream,
    /// A file that `walrow catalog save` wrote at the start of the range.
    Before,
    /// The stopped data directory.
    Pgdata,
}

#[derive(Clone)]
pub struct Case {
    pub name: String,
    pub(super) setup: String,
    pub(super) body: String,
    pub(super) seeds: Vec<Seed>,
}

impl Case {
    pub fn new(script: &str) -> Self {
        let lines: Vec<_> = script.split_inclusive('\n').collect();
        let (setup, body) = lines.split_at(lines.iter().position(|line| line.trim() == "-- start").unwrap_or(0));
        Self { name: "the script".into(), setup: setup.concat(), body: body.concat(), seeds: vec![Seed::Live] }
    }

    /// A file of tests/cases, such as `core/rows`.
    pub fn read(name: &str) -> Self {
        let path = Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tests/cases/{name}.sql"));
        Self { name: name.into(), ..Self::new(&fs::read_to_string(path).unwrap()) }
    }

    /// Every file in a folder of tests/cases, such as `core`.
    pub fn folder(folder: &str) -> Vec<Self> {
        let files = fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/cases").join(folder)).unwrap();
        let mut paths: Vec<_> = files.map(|entry| entry.unwrap().path()).collect();
        paths.sort();
        paths.iter().map(|path| Self::read(&format!("{folder}/{}", path.file_stem().unwrap().display()))).collect()
    }

    /// Adds the publication `everything`, pgoutput's default here. UPDATE and DELETE then need a replica identity.
    pub fn published(mut self) -> Self {
        self.setup.push_str("\n;\nCREATE PUBLICATION everything FOR ALL TABLES;\n");
        self
    }

    /// The seeds that a comparison tries, in place of [`Seed::Live`] alone.
    pub fn seeds(mut self, seeds: &[Seed]) -> Self {
        assert!(!seeds.is_empty());
        self.seeds = seeds.into();
        self
    }

    /// The majors under test that can run it.
    pub fn majors(&self) -> Vec<u8> {
        majors_since(self.oldest_major())
    }

    pub fn oldest_major(&self) -> u8 {
        self.directive("since").map(|major| major.parse().unwrap()).max().unwrap_or(12)
    }

    /// Adds a line of postgresql.conf.
    pub fn conf(mut self, line: &str) -> Self {
        self.setup.insert_str(0, &format!("-- conf: {line}\n"));
        self
    }

    pub fn needs_own_cluster(&self) -> bool {
        let script = format!("{}{}", self.setup, self.body).to_lowercase();
        self.seeds.contains(&Seed::Pgdata) || CLUSTER_WIDE.iter().any(|words| script.contains(words))
    }

    /// Plays it in a new database, of the shared cluster if that does other tests no harm.
    #[track_caller]
    pub fn record(&self, major: u8) -> Recording {
        if self.needs_own_cluster() {
            let builder = self.directive("initdb").fold(Cluster::builder(major), |builder, line| builder.initdb(line));
            let builder = self.directive("conf").fold(builder, |builder, line| builder.conf(line));
            return self.record_in(builder.start().database());
        }
        let cluster = Cluster::shared(major);
        let _turn = cluster.take_turn();
        self.record_in(cluster.database())
    }

    /// Plays it in a database that the test has made.
    #[track_caller]
    pub fn record_in(&self, database: Database) -> Recording {
        self.record_with(database, |_| {})
    }

    /// The same, and then calls `more` inside the range, for what a script cannot say.
    #[track_caller]
    pub fn record_with(&self, database: Database, more: impl FnOnce(&Database)) -> Recording {
        Recording::make(self, database, more)
    }

    pub(super) fn directive(&self, key: &str) -> impl Iterator<Item = &str> {
        let prefix = format!("-- {key}:");
        let lines = self.setup.lines().chain(self.body.lines());
        lines.filter_map(move |line| line.trim().strip_prefix(&prefix)).map(str::trim)
    }
}
