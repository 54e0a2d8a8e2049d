//! `walrow status`.

use std::collections::BTreeMap;
use std::path::PathBuf;

use clap::Args;
use serde_json::json;
use walrow::Error;

use super::{Outcome, conninfo, print};

/// Show the positions and the lag of `walrow follow`
#[derive(Args)]
#[command(after_help = "Example:\n  walrow status --state state -d dbname=app")]
pub struct Status {
    /// The folder in which it keeps its position
    #[arg(long, value_name = "DIR")]
    state: PathBuf,
    /// Take that from follow's configuration file
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Measure the lag against this server now, rather than as of the last save
    #[arg(short, long, value_name = "CONNINFO")]
    dbname: Option<String>,
    /// Print a line of JSON for each database
    #[arg(long)]
    json: bool,
}

impl Status {
    pub fn run(self) -> Outcome {
        let server = self.dbname.as_deref().map(conninfo).transpose()?;
        let mut folders: Vec<_> =
            walrow::Status::databases(&self.state).into_iter().map(|(name, it)| (Some(name), it)).collect();
        folders.extend(folders.is_empty().then_some((None, self.state)));
        let show = |(database, folder): (Option<String>, PathBuf)| {
            let status = walrow::Status::read(folder, server.as_ref())?;
            Ok(if self.json { as_json(database, &status) } else { as_text(database, &status) })
        };
        print(folders.into_iter().map(show).collect::<Result<Vec<_>, Error>>()?.join(if self.json { "" } else { "\n" }))
    }
}

fn options(status: &walrow::Status) -> impl Iterator<Item = (&str, String)> {
    status.options.iter().map(|(name, value)| (name.trim_start_matches('-'), value.clone()))
}

fn as_text(database: Option<String>, status: &walrow::Status) -> String {
    let last = status.last_commit.map(|(xid, end, time)| format!("{end}, transaction {xid}, {time}"));
    let lines = [
        ("running", if status.is_running { "yes" } else { "no" }.to_owned()),
        ("system_id", status.system_id.to_string()),
        ("timeline", status.timeline.to_string()),
        ("position", status.position.to_string()),
        ("restart_lsn", status.restart_lsn.to_string()),
        ("last_commit", last.unwrap_or_else(|| "none".into())),
        ("saved_at", status.saved_at.to_string()),
        ("server_lsn", status.server_end.to_string()),
        ("lag_bytes", status.lag_bytes.to_string()),
        ("lag_seconds", format!("{:.1}", status.lag.as_secs_f64())),
        ("snapshot_tables", status.snapshot_tables.to_string()),
    ];
    let all = database.map(|name| ("database", name)).into_iter().chain(lines).chain(options(status));
    all.map(|(name, value)| format!("{name:<15} {value}\n")).collect()
}

fn as_json(database: Option<String>, status: &walrow::Status) -> String {
    let last = status
        .last_commit
        .map(|(xid, end, time)| json!({"xid": xid.0, "end_lsn": end.to_string(), "time": time.to_string()}));
    let line = json!({
        "database": database,
        "running": status.is_running,
        // Many readers of JSON would round a number of 64 bits.
        "system_id": status.system_id.to_string(),
        "timeline": status.timeline.0,
        "position": status.position.to_string(),
        "restart_lsn": status.restart_lsn.to_string(),
        "last_commit": last,
        "saved_at": status.saved_at.to_string(),
        "server_lsn": status.server_end.to_string(),
        "lag_bytes": status.lag_bytes,
        "lag_seconds": status.lag.as_secs_f64(),
        "snapshot_tables": status.snapshot_tables,
        "options": BTreeMap::from_iter(options(status)),
    });
    format!("{line}\n")
}
