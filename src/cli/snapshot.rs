//! `walrow snapshot`.

use std::path::PathBuf;

use clap::Args;
use walrow::{SnapshotRequest, TablePattern};

use super::{Outcome, print, say};

/// Have `walrow follow` deliver a table again, or for the first time
#[derive(Args)]
#[command(after_help = "The other tables go on meanwhile.\n\nExample:\n  walrow snapshot --state state --table orders")]
pub struct Snapshot {
    /// The folder in which follow keeps its position
    #[arg(long, value_name = "DIR")]
    state: PathBuf,
    /// Take that from follow's configuration file
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// The table, with its partitions; * and ? are wildcards (repeatable)
    #[arg(long, value_name = "PATTERN", required = true)]
    table: Vec<TablePattern>,
    /// Its database, if several are followed
    #[arg(long, value_name = "NAME")]
    database: Option<String>,
    /// Exit only when the consumer has all its rows
    #[arg(long)]
    wait: bool,
}

impl Snapshot {
    pub fn run(self) -> Outcome {
        let mut request = SnapshotRequest::new(self.state, self.table);
        (request.database, request.wait) = (self.database, self.wait);
        let Some(tables) = request.send()? else {
            say("note", "no follow has taken the request yet; it stays in the state folder for the next that runs");
            return Ok(Vec::new());
        };
        print(tables.into_iter().map(|table| table + "\n").collect::<String>())
    }
}
