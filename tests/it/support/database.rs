//! A test's own database, and psql sessions on it.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{BufRead, BufReader, Read, Seek, Write};
use std::process::{Child, ChildStdout, Command, Stdio};

use super::cluster::Cluster;
use super::process::{Run, deadline, unique};

/// It is dropped from the cluster, with its slots, when this value is.
pub struct Database {
    pub cluster: Cluster,
    pub name: String,
}

impl Database {
    /// With more clauses of CREATE DATABASE, such as `ENCODING 'LATIN1'`.
    #[track_caller]
    pub fn create(cluster: &Cluster, clauses: &str) -> Self {
        let name = format!("app{}", unique());
        // The default since 15 writes the whole template into the WAL.
        let strategy = if cluster.major >= 15 { "STRATEGY file_copy" } else { "" };
        cluster.query(&format!("CREATE DATABASE {name} TEMPLATE template0 {strategy} {clauses}"));
        Self { cluster: cluster.clone(), name }
    }

    pub fn conninfo(&self) -> String {
        self.cluster.conninfo(&self.name)
    }

    /// What psql prints for a script: a line a row, with `|` between columns.
    #[track_caller]
    pub fn query(&self, sql: &str) -> String {
        feed(&mut self.cluster.psql(&self.name), sql).text()
    }

    /// A connection that stays open, for transactions that interleave.
    pub fn session(&self) -> Session {
        let errors = tempfile::tempfile().unwrap();
        let mut psql = self.cluster.psql(&self.name);
        psql.args(["-o", "/dev/null"]).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(errors.try_clone().unwrap());
        let mut psql = psql.spawn().unwrap();
        Session { major: self.cluster.major, output: BufReader::new(psql.stdout.take().unwrap()), psql, errors }
    }

    /// Runs a script in order. `-- on NAME` changes connection, and `-- crash` kills and recovers the server.
    #[track_caller]
    pub fn play(&self, script: &str) {
        let mut sessions = BTreeMap::new();
        let (mut name, mut sql) = ("main", String::new());
        for line in script.split_inclusive('\n').chain(["-- on main"]) {
            let directive = line.trim();
            let next = directive.strip_prefix("-- on ").filter(|name| !name.contains(' '));
            if next.is_none() && directive != "-- crash" {
                sql.push_str(line);
                continue;
            }
            if !sql.trim().is_empty() {
                sessions.entry(name).or_insert_with(|| self.session()).run(&sql);
            }
            sql.clear();
            if let Some(next) = next {
                name = next;
            } else {
                self.cluster.flushed_lsn();
                self.cluster.crash();
                sessions.clear();
                self.cluster.start();
            }
        }
    }
}

impl Drop for Database {
    fn drop(&mut self) {
        // This only saves disk space.
        if self.cluster.is_shared() {
            let name = &self.name;
            let sql = format!(
                "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = '{name}'; DROP DATABASE {name}"
            );
            let _deadline = deadline(sql.clone());
            _ = feed(&mut self.cluster.psql("postgres"), &sql).output();
        }
    }
}

/// Gives a command `input` as its stdin.
pub fn feed(command: &mut Command, input: impl AsRef<[u8]>) -> &mut Command {
    let mut file = tempfile::tempfile().unwrap();
    file.write_all(input.as_ref()).and_then(|()| file.rewind()).unwrap();
    command.stdin(file)
}

/// One psql process. Dropping it hangs up, which rolls back an open transaction.
pub struct Session {
    major: u8,
    psql: Child,
    output: BufReader<ChildStdout>,
    errors: File,
}

impl Session {
    /// Returns when the server has run all of `sql`.
    #[track_caller]
    pub fn run(&mut self, sql: &str) {
        let _deadline = deadline(format!("PostgreSQL {} to run {sql:.200}", self.major));
        // psql 18 takes an empty statement after COPY's data for another COPY, and waits for more.
        let end = if sql.trim_end().ends_with("\\.") { "" } else { ";" };
        let sent = writeln!(self.psql.stdin.as_ref().unwrap(), "{sql}\n{end}\n\\echo played");
        if sent.is_err() || !self.output.by_ref().split(b'\n').any(|line| line.unwrap() == b"played") {
            let mut errors = Vec::new();
            self.errors.rewind().and_then(|()| self.errors.read_to_end(&mut errors)).unwrap();
            panic!("the script failed on PostgreSQL {}: {}", self.major, String::from_utf8_lossy(&errors));
        }
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        let _deadline = deadline("psql to hang up".into());
        _ = self.psql.wait();
    }
}
