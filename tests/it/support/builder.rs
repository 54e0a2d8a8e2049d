//! Makes a cluster of a test's own, by copying a data directory that initdb wrote once.

use std::collections::BTreeMap;
use std::fs;
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock};

use super::cluster::{Cluster, append};
use super::installation::Installation;
use super::process::{Run, command, scratch, unique};

const SETTINGS: &str = "
wal_level = logical
fsync = off
autovacuum = off
wal_writer_delay = 10ms
wal_retrieve_retry_interval = 50ms
shared_buffers = 32MB
timezone = 'UTC'
datestyle = 'iso, mdy'
max_wal_size = 20GB
checkpoint_timeout = 1h
max_prepared_transactions = 20
max_replication_slots = 200
max_wal_senders = 30
max_locks_per_transaction = 256
";

/// See [`Cluster::builder`].
pub struct Builder {
    major: u8,
    initdb: Vec<String>,
    conf: Vec<String>,
    hba: Vec<String>,
    tcp: bool,
    fresh: bool,
}

impl Builder {
    pub(super) fn new(major: u8) -> Self {
        Self { major, initdb: Vec::new(), conf: Vec::new(), hba: Vec::new(), tcp: false, fresh: false }
    }

    /// More arguments for initdb, separated by spaces.
    pub fn initdb(mut self, arguments: &str) -> Self {
        self.initdb.extend(arguments.split_whitespace().map(String::from));
        self
    }

    /// A line of postgresql.conf.
    pub fn conf(mut self, line: &str) -> Self {
        self.conf.push(line.into());
        self
    }

    pub fn wal_level(self, level: &str) -> Self {
        self.conf(&format!("wal_level = {level}"))
    }

    /// A line of pg_hba.conf. With any, only `postgres` on the socket is still trusted; with none, everyone is.
    pub fn hba(mut self, line: &str) -> Self {
        self.hba.push(line.into());
        self
    }

    /// Listens on 127.0.0.1 too, at [`Cluster::port`].
    pub fn tcp(mut self) -> Self {
        self.tcp = true;
        self
    }

    /// Runs initdb anew, for a system identifier of its own: copies share theirs.
    pub fn fresh(mut self) -> Self {
        self.fresh = true;
        self
    }

    pub fn start(self) -> Cluster {
        let cluster = Cluster::new(self.major, self.tcp.then(free_port));
        let data = cluster.data();
        if self.fresh {
            self.run_initdb(&data);
        } else {
            command("cp").arg("-Rp").arg(self.template()).arg(&data).under_server_account().bytes();
        }
        append(&data.join("postgresql.conf"), &format!("{SETTINGS}{}", self.conf.join("\n")));
        if self.major < 10 {
            append(&data.join("pg_hba.conf"), "local replication all trust");
            append(&data.join("postgresql.conf"), "wal_keep_segments = 1000");
        }
        if !self.hba.is_empty() {
            let trusted = "local all postgres trust\nlocal replication postgres trust";
            fs::write(data.join("pg_hba.conf"), format!("{trusted}\n{}\n", self.hba.join("\n"))).unwrap();
        }
        cluster.start_new();
        if self.major >= 10 {
            cluster.query("SELECT pg_create_physical_replication_slot('keep_wal', true)");
        }
        cluster
    }

    fn template(&self) -> PathBuf {
        type Templates = BTreeMap<(u8, Vec<String>), Arc<OnceLock<PathBuf>>>;
        static TEMPLATES: Mutex<Templates> = Mutex::new(BTreeMap::new());
        let template = TEMPLATES.lock().unwrap().entry((self.major, self.initdb.clone())).or_default().clone();
        let make = || {
            let data = scratch("template").join("data");
            self.run_initdb(&data);
            data
        };
        template.get_or_init(make).clone()
    }

    fn run_initdb(&self, data: &Path) {
        let mut initdb = Installation::of(self.major).command("initdb");
        initdb.args(["-U", "postgres", "-A", "trust", "-N", "-E", "UTF8", "--locale=C"]).args(&self.initdb);
        initdb.arg("-D").arg(data).under_server_account().bytes();
    }
}

/// A free port on 127.0.0.1, below those that the kernel hands to clients, so that it stays free until it is used.
pub fn free_port() -> u16 {
    let candidates = std::iter::repeat_with(|| (10_000 + (std::process::id() % 200 * 97 + unique()) % 20_000) as u16);
    candidates.take(1000).find(|&port| TcpListener::bind(("127.0.0.1", port)).is_ok()).unwrap()
}
