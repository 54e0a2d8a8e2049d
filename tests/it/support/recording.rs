//! A range of WAL, with slots that were made at its start and are only ever peeked.

use std::path::PathBuf;
use std::process::Command;

use walrow::Lsn;

use super::case::{Case, Seed};
use super::compare::assert_same_output;
use super::database::{Database, feed};
use super::installation::Installation;
use super::process::{Run, walrow};

/// A played [`Case`]. Plugin options are written as for `-o`, and settings as for `--set`: `NAME=VALUE`.
pub struct Recording {
    pub database: Database,
    pub from: Lsn,
    pub to: Lsn,
    case: Case,
}

impl Recording {
    #[track_caller]
    pub(super) fn make(case: &Case, database: Database, more: impl FnOnce(&Database)) -> Self {
        database.play(&case.setup);
        let mut recording = Self { database, from: Lsn(0), to: Lsn(0), case: case.clone() };
        recording.from = recording.create_slots();
        if case.seeds.contains(&Seed::Before) {
            let conninfo = recording.database.conninfo();
            walrow().args(["catalog", "save"]).arg(recording.catalog()).args(["-d", &conninfo]).bytes();
        }
        recording.database.play(&case.body);
        more(&recording.database);
        recording.to = recording.database.cluster.flushed_lsn();
        recording
    }

    /// Returns where the range starts: just after a checkpoint. Below `wal_level=logical` there are no slots, and the
    /// builds of 9 have no plugin.
    fn create_slots(&self) -> Lsn {
        let cluster = &self.database.cluster;
        if cluster.query("CHECKPOINT; SHOW wal_level") != "logical" || cluster.major < 10 {
            return cluster.flushed_lsn();
        }
        let two_phase = if self.case.directive("flag").any(|flag| flag == "--two-phase") { ", true" } else { "" };
        let wal2json = two_phase.is_empty() && Installation::of(cluster.major).has_library("wal2json");
        let plugins = ["test_decoding", "pgoutput"].into_iter().chain(wal2json.then_some("wal2json"));
        let create = |plugin| {
            let slot = self.slot(plugin);
            format!("SELECT lsn FROM pg_create_logical_replication_slot('{slot}', '{plugin}', false{two_phase});")
        };
        self.database.query(&plugins.map(create).collect::<String>()).lines().last().unwrap().parse().unwrap()
    }

    /// The name of a plugin's slot.
    pub fn slot(&self, plugin: &str) -> String {
        format!("{}_{plugin}", self.database.name)
    }

    /// The file of [`Seed::Before`].
    pub fn catalog(&self) -> PathBuf {
        self.database.cluster.root().join(format!("{}.catalog", self.database.name))
    }

    /// What `pg_recvlogical -f -` would print for the range.
    #[track_caller]
    pub fn server(&self, plugin: &str, options: &[&str]) -> Vec<u8> {
        self.server_with(plugin, options, &[])
    }

    /// The same, in a session with those settings.
    #[track_caller]
    pub fn server_with(&self, plugin: &str, options: &[&str], settings: &[&str]) -> Vec<u8> {
        let literal = |text: &str| format!("'{}'", text.replace('\'', "''"));
        let mut arguments = format!("'{}', '{}', NULL", self.slot(plugin), self.to);
        for option in self.options(plugin, options) {
            // The SQL interface has no option without a value.
            let (name, value) = option.split_once('=').unwrap_or((option, "true"));
            arguments += &format!(", {}, {}", literal(name), literal(value));
        }
        // The options go over as UTF-8 before the session takes the state that pg_recvlogical's has.
        let mut sql = format!(
            "PREPARE peek AS SELECT encode(data, 'hex') FROM pg_logical_slot_peek_binary_changes({arguments});
             SET search_path = '';
             SELECT WHERE set_config('client_encoding', current_setting('server_encoding'), false) IS NULL;\n"
        );
        for (name, value) in settings.iter().map(|setting| setting.split_once('=').unwrap()) {
            sql += &format!("SELECT WHERE set_config({}, {}, false) IS NULL;\n", literal(name), literal(value));
        }
        let hex = feed(&mut self.database.cluster.psql(&self.database.name), sql + "EXECUTE peek;").bytes();
        let digit = |digit: u8| char::from(digit).to_digit(16).unwrap() as u8;
        let mut output = Vec::with_capacity(hex.len() / 2);
        for line in hex.split_inclusive(|&byte| byte == b'\n') {
            output.extend(line.chunks_exact(2).map(|pair| digit(pair[0]) << 4 | digit(pair[1])));
            output.push(b'\n');
        }
        output
    }

    /// `walrow SUBCOMMAND` with the WAL and the catalog of `seed`, and no range.
    pub fn source(&self, subcommand: &str, seed: Seed) -> Command {
        let (cluster, mut command) = (&self.database.cluster, walrow());
        command.arg(subcommand);
        match seed {
            Seed::Live => command.arg(cluster.wal()).args(["-d", &self.database.conninfo()]),
            Seed::Stream => command.args(["-d", &self.database.conninfo()]),
            Seed::Before => command.arg(cluster.wal()).arg("--catalog").arg(self.catalog()),
            Seed::Pgdata => command.arg("--pgdata").arg(cluster.data()).args(["--database", &self.database.name]),
        };
        command
    }

    /// `walrow decode` for the range, with the case's flags, to which a test adds its own.
    pub fn decode(&self, seed: Seed, format: &str, options: &[&str]) -> Command {
        let mut command = self.source("decode", seed);
        command.args(["--from", &self.from.to_string(), "--to", &self.to.to_string(), "-f", format]);
        command.args(self.options(format, options).into_iter().flat_map(|option| ["-o", option]));
        command.args(self.case.directive("flag"));
        command
    }

    /// What walrow prints for the range, with the case's first seed.
    #[track_caller]
    pub fn walrow(&self, format: &str, options: &[&str]) -> Vec<u8> {
        self.decode(self.case.seeds[0], format, options).bytes()
    }

    /// Fails unless walrow prints what the server does, with each of the case's seeds, and with no shortcut.
    #[track_caller]
    pub fn assert_same(&self, plugin: &str, options: &[&str]) {
        self.assert_same_with(plugin, options, &[], &[]);
    }

    /// The same, with settings for both sides and more arguments for walrow.
    #[track_caller]
    pub fn assert_same_with(&self, plugin: &str, options: &[&str], settings: &[&str], flags: &[&str]) {
        let cluster = &self.database.cluster;
        let expected = self.server_with(plugin, options, settings);
        let plainest = (self.case.seeds[0], Some("--no-shortcut"));
        for (seed, switch) in self.case.seeds.iter().map(|&seed| (seed, None)).chain([plainest]) {
            let mut decode = self.decode(seed, plugin, options);
            decode.args(settings.iter().flat_map(|setting| ["--set", setting])).args(flags).args(switch);
            let (name, major) = (&self.case.name, cluster.major);
            let what =
                format!("{name} on PostgreSQL {major}, seed {seed:?}, {plugin} {options:?} {settings:?} {switch:?}");
            // Shown only if the test fails, when a failure of walrow itself would not name the major.
            println!("{what}");
            if seed == Seed::Pgdata {
                cluster.stop();
            }
            assert_same_output(&what, plugin, &expected, &decode.bytes());
            if seed == Seed::Pgdata {
                cluster.start();
            }
        }
    }

    /// The defaults, the case's and the caller's. A later option replaces an earlier one of the same name.
    fn options<'a>(&'a self, plugin: &str, given: &[&'a str]) -> Vec<&'a str> {
        let defaults = ["proto_version=1", "publication_names=everything"].into_iter().filter(|_| plugin == "pgoutput");
        let own = self.case.directive("option").filter_map(|line| line.strip_prefix(plugin)?.strip_prefix(' '));
        let mut options: Vec<&str> = Vec::new();
        for option in defaults.chain(own).chain(given.iter().copied()) {
            options.retain(|earlier| earlier.split('=').next() != option.split('=').next());
            options.push(option);
        }
        options
    }
}
