//! `walrow serve`, with real clients on loopback.

mod access;
mod needs_debezium;
mod proxy;
mod slots;
mod subscribers;

use std::fs::{self, File};
use std::path::PathBuf;
use std::process::{Command, Stdio};

use crate::support::builder::free_port;
use crate::support::cluster::wait_for;
use crate::support::database::Database;
use crate::support::installation::Installation;
use crate::support::process::command;
use crate::support::{Run, Running, scratch, walrow};

/// A running `walrow serve`. A test that fails prints its log.
struct Serve {
    port: u16,
    major: u8,
    folder: PathBuf,
    upstream: String,
    arguments: Vec<String>,
    process: Option<Running>,
}

impl Serve {
    fn new(source: &Database, arguments: &str) -> Self {
        Self::before(source.cluster.major, &source.conninfo(), arguments)
    }

    fn before(major: u8, upstream: &str, arguments: &str) -> Self {
        let arguments = arguments.split_whitespace().map(String::from).collect();
        let (port, folder) = (free_port(), scratch("serve"));
        let mut serve = Self { port, major, folder, upstream: upstream.into(), arguments, process: None };
        serve.kill_and_restart();
        serve
    }

    fn kill_and_restart(&mut self) {
        self.process = None;
        let starts = self.log().matches("listening on").count();
        let log = File::options().create(true).append(true).open(self.folder.join("log")).unwrap();
        let mut serve = walrow();
        serve.args(["serve", "-d", &self.upstream, "--listen", &format!("127.0.0.1:{}", self.port)]);
        let mut process =
            Running(serve.arg("--state").arg(&self.folder).args(&self.arguments).stderr(log).spawn().unwrap());
        wait_for("walrow to listen", || {
            assert_eq!(process.0.try_wait().unwrap(), None);
            self.log().matches("listening on").count() > starts
        });
        self.process = Some(process);
    }

    fn log(&self) -> String {
        fs::read_to_string(self.folder.join("log")).unwrap_or_default()
    }

    fn conninfo(&self, database: &Database) -> String {
        format!("host=127.0.0.1 port={} user=postgres dbname={}", self.port, database.name)
    }

    /// psql through walrow, with more connection settings.
    fn psql(&self, database: &Database, settings: &str, statements: &[&str]) -> Command {
        let mut psql = client(self.major, "psql");
        psql.args(["-XAtqw", "-v", "ON_ERROR_STOP=1", "-d", &format!("{} {settings}", self.conninfo(database))]);
        psql.args(statements.iter().flat_map(|sql| ["-c", sql]));
        psql
    }

    /// `walrow slot`, on this state.
    fn slot(&self, arguments: &str) -> Command {
        let mut slot = walrow();
        slot.arg("slot").args(arguments.split(' ')).arg("--state").arg(&self.folder);
        if arguments.starts_with("create") || arguments.starts_with("move") {
            slot.args(["-d", &self.upstream]);
        }
        slot
    }

    /// Waits until a slot is in use, or not.
    fn await_active(&self, name: &str, active: bool) {
        let is_so =
            |line: &str| line.starts_with(&format!("{name}\t")) && line.split('\t').nth(3) == Some(&active.to_string());
        wait_for("a slot to change hands", || self.slot("list").text().lines().any(is_so));
    }
}

impl Drop for Serve {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let log = self.log();
            eprintln!("walrow's log begins:\n{}", log.lines().take(40).collect::<Vec<_>>().join("\n"));
        }
    }
}

/// One of PostgreSQL's programs, which is ended if it hangs.
fn client(major: u8, program: &str) -> Command {
    let mut client = command("timeout");
    client.args(["-k", "5", "100"]).arg(Installation::of(major).bin.join(program));
    client
}

/// What pg_recvlogical prints of a slot up to `end`.
fn receive(major: u8, conninfo: &str, slot: &str, end: walrow::Lsn) -> Command {
    let mut receive = client(major, "pg_recvlogical");
    receive.args(["-d", conninfo, "-S", slot, "--start", "--no-loop", "-f", "-", "-E", &end.to_string()]);
    receive
}

/// A row that comes twice breaks the key, and one that is missed changes the digest.
const LEDGER: &str = "CREATE TABLE ledger (id bigserial PRIMARY KEY, n int, at timestamptz DEFAULT now(), note text)";
const DIGEST: &str = "SELECT count(*), md5(string_agg(l::text, ',' ORDER BY id)) FROM ledger l";

/// Writers to the ledger: plain, asynchronous, with subtransactions, and prepared.
fn writers(source: &Database) -> Running {
    let script = scratch("writers").join("script");
    let sql = "INSERT INTO ledger (n) VALUES (:client_id) RETURNING id \\gset
        BEGIN; SET LOCAL synchronous_commit = off; UPDATE ledger SET n = n + 1 WHERE id = :id;
        SAVEPOINT a; INSERT INTO ledger (n) VALUES (-1); ROLLBACK TO a; INSERT INTO ledger (note) VALUES ('é'); COMMIT;
        BEGIN; DELETE FROM ledger WHERE id = :id AND id % 3 = 0; INSERT INTO ledger (n) VALUES (7);
        PREPARE TRANSACTION 'writer :client_id '; COMMIT PREPARED 'writer :client_id ';";
    fs::write(&script, sql.replace("; ", ";\n")).unwrap();
    let mut pgbench = source.cluster.command("pgbench");
    pgbench.args(["-n", "-c", "4", "-R", "100", "-T", "300", "-f"]).arg(script).arg(source.conninfo());
    let writers = Running(pgbench.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap());
    await_writes(source);
    writers
}

fn await_writes(source: &Database) {
    let count = || source.query("SELECT count(*) FROM ledger").parse::<u32>().unwrap();
    let before = count();
    wait_for("the writers", || count() > before + 50);
}
