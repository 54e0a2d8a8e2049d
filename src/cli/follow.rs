//! `walrow follow`, with its signals and its log.

use std::fmt::Display;
use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use clap::Args;
use serde_json::json;
use signal_hook::consts::{SIGINT, SIGTERM, SIGXFSZ};
use signal_hook::flag;
use walrow::{Bound, Error, Follower, Notice, Observer, SinkUrl, TablePattern, Xid};

use super::{Input, Outcome, Resources, Shape, conclude, size};

/// Decode without end, durably
#[derive(Args)]
#[command(after_help = "WAL names the archive, which supplies what the server no longer has.\n\n\
                  Example:\n  walrow follow -d dbname=app --state state --sink file:changes --slot walrow")]
pub struct Follow {
    /// The folder in which the position is kept
    #[arg(long, value_name = "DIR")]
    state: PathBuf,
    /// A TOML file whose keys are the names of these options; the command line outranks it
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Where the changes go: stdout, file:DIR, kafka://HOST:PORT or postgresql://HOST/DATABASE
    #[arg(long, value_name = "URL", default_value = "stdout")]
    sink: String,
    /// The size from which file:DIR begins a new file
    #[arg(long, value_name = "SIZE", default_value = "64MB", value_parser = size::parse)]
    rotate_size: usize,
    /// The age from which it does, such as 5min
    #[arg(long, value_name = "INTERVAL", value_parser = size::interval)]
    rotate_every: Option<Duration>,
    /// Keep this transaction's rows from a postgresql:// sink, in a file in the state folder (repeatable)
    #[arg(long, value_name = "N", value_delimiter = ',')]
    skip_xid: Vec<u64>,
    /// A physical slot that makes the server keep the WAL that is needed; made if it is missing
    #[arg(long, value_name = "NAME")]
    slot: Option<String>,
    /// Use that slot though it holds WAL and this state did not make it
    #[arg(long, requires = "slot")]
    take_slot: bool,
    /// Answer /metrics and /health there
    #[arg(long, value_name = "HOST:PORT")]
    metrics: Option<String>,
    /// Go on though the format, the filters or the kind of sink differ from the last run's
    #[arg(long)]
    reconfigure: bool,
    /// Deliver the existing rows: on the first run, and of the tables that --reconfigure adds
    #[arg(long, help_heading = "Selection")]
    snapshot: bool,
    /// On the first run, start with the transactions that commit at or after this LSN or time [default: now]
    #[arg(long, value_name = "LSN|TIME", help_heading = "Selection")]
    from: Option<Bound>,
    /// Exit on reaching this one
    #[arg(long, value_name = "LSN|TIME", help_heading = "Selection")]
    to: Option<Bound>,
    /// Only this table, with its partitions; * and ? are wildcards (repeatable)
    #[arg(long, value_name = "PATTERN", help_heading = "Selection")]
    table: Vec<TablePattern>,
    /// Not this table, nor its partitions (repeatable)
    #[arg(long, value_name = "PATTERN", help_heading = "Selection")]
    exclude_table: Vec<TablePattern>,
    #[command(flatten)]
    input: Input,
    #[command(flatten)]
    shape: Shape,
    #[command(flatten)]
    resources: Resources,
}

impl Follow {
    pub fn run(mut self) -> Outcome {
        // Not left to clap, which would repeat the value, password and all, in its message.
        let sink: SinkUrl = self.sink.parse()?;
        let databases = std::mem::take(&mut self.input.database);
        let mut options = self.input.options()?;
        options.excluded_tables = self.exclude_table;
        (options.from, options.to, options.tables) = (self.from, self.to, self.table);
        options.observer = Some(Arc::new(Log));
        self.resources.apply(&mut options);
        let format = self.shape.apply(&mut options)?;

        let mut follower = Follower::new(options, self.state);
        (follower.format, follower.slot, follower.metrics) = (format, self.slot, self.metrics);
        (follower.rotate_size, follower.reconfigure) = (self.rotate_size as u64, self.reconfigure);
        (follower.snapshot, follower.take_slot) = (self.snapshot, self.take_slot);
        (follower.databases, follower.rotate_every) = (databases, self.rotate_every);
        follower.skipped_xids = self.skip_xid.into_iter().map(|xid| Xid(xid as u32)).collect();
        for signal in [SIGTERM, SIGINT] {
            // A second signal does not wait for the transaction that is being written.
            flag::register_conditional_default(signal, Arc::clone(&follower.stop)).map_err(Error::Thread)?;
            flag::register(signal, Arc::clone(&follower.stop)).map_err(Error::Thread)?;
        }
        // A limit on the size of files is then an error with a message, as a full disk is.
        flag::register(SIGXFSZ, Arc::default()).map_err(Error::Thread)?;

        let report = follower.run(&sink)?;
        log("info", "stopped", &[("lsn", &report.to)], &format_args!("stopped at LSN {}", report.to));
        conclude(report, &self.resources)
    }
}

/// Writes each notice on stderr, as a line of JSON.
pub struct Log;

impl Observer for Log {
    fn notice(&self, notice: &Notice) {
        match notice {
            Notice::Follows(lsn) => log("info", "started", &[("lsn", lsn)], notice),
            Notice::Streams(lsn) => log("info", "streaming", &[("lsn", lsn)], notice),
            Notice::ReadArchive(from, to) => log("info", "archive", &[("from", from), ("lsn", to)], notice),
            Notice::Timeline(timeline, lsn) => log("info", "timeline", &[("timeline", timeline), ("lsn", lsn)], notice),
            Notice::Snapshot { lsn, is_redo, .. } => {
                log(if *is_redo { "warn" } else { "info" }, "snapshot", &[("lsn", lsn)], notice)
            }
            Notice::Copied(table) => log("info", "copied", &[("table", table)], notice),
            Notice::Metrics(address) => log("info", "metrics", &[("address", address)], notice),
            Notice::Listens(address) => log("info", "listening", &[("address", address)], notice),
            Notice::Serves(_) => log("info", "client", &[], notice),
            Notice::Awaits(xid) => log("warn", "waiting", &[("xid", xid)], notice),
            Notice::Retries { delay, .. } => log("warn", "retrying", &[("delay_ms", &delay.as_millis())], notice),
            Notice::SlotStays(_) => log("warn", "slot", &[], notice),
            Notice::Lost(_) => log("error", "loss", &[], notice),
            _ => log("warn", "note", &[], notice),
        }
    }
}

fn log(level: &str, event: &str, fields: &[(&str, &dyn Display)], message: &dyn Display) {
    let time = format!("{:.3}", jiff::Timestamp::now());
    let head: [(_, &dyn Display); _] = [("time", &time), ("level", &level), ("event", &event)];
    // Member by member, since a map would sort them.
    let members = head.iter().chain(fields).copied().chain([("message", message)]);
    let members: Vec<_> =
        members.map(|(name, value)| format!("{}:{}", json!(name), json!(value.to_string()))).collect();
    // There is nobody to tell if that fails.
    let _ = io::stderr().write_all(format!("{{{}}}\n", members.join(",")).as_bytes());
}
