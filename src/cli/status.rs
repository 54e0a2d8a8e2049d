//! `walrow status`.

use std::path::PathBuf;

use clap::Args;

use super::{Outcome, conninfo, print};

/// Show the positions and the lag of `walrow follow`
#[derive(Args)]
#[command(after_help = "Example:\n  walrow status --state state -d dbname=app")]
pub struct Status {
    /// The folder in which it keeps its position
    #[arg(long, value_name = "DIR")]
    state: PathBuf,
    /// Measure the lag against this server now, rather than as of the last save
    #[arg(short, long, value_name = "CONNINFO")]
    dbname: Option<String>,
}

impl Status {
    pub fn run(self) -> Outcome {
        let server = self.dbname.as_deref().map(conninfo).transpose()?;
        let status = walrow::Status::read(&self.state, server.as_ref())?;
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
        ];
        let options = status.options.iter().map(|(name, value)| (name.trim_start_matches('-'), value.clone()));
        print(lines.into_iter().chain(options).map(|(name, value)| format!("{name:<16}{value}\n")).collect::<String>())
    }
}
