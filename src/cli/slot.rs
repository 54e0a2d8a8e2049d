//! `walrow slot`.

use std::path::PathBuf;

use clap::{Args, Subcommand};
use walrow::{Bound, Lsn, SlotInfo, Slots};

use super::{Outcome, Publisher, Watch, print};

/// Manage the slots of `walrow serve`, which may be running
#[derive(Subcommand)]
pub enum SlotCommand {
    /// Make a slot, now or in the past, and print its position
    #[command(after_help = "Example:\n  walrow slot create orders -d dbname=app --state state --from '1 hour ago'")]
    Create {
        #[command(flatten)]
        which: Which,
        /// pgoutput, test_decoding or wal2json
        #[arg(long, value_name = "NAME", default_value = "pgoutput")]
        plugin: String,
        /// Start with the transactions that commit at or after this LSN or time [default: now]
        #[arg(long, value_name = "LSN|TIME")]
        from: Option<Bound>,
        /// Decode prepared transactions at PREPARE
        #[arg(long)]
        two_phase: bool,
        /// Where the consumer began to get them so: what it has as prepared gets only its verdict
        #[arg(long, value_name = "LSN")]
        two_phase_at: Option<Lsn>,
        #[command(flatten)]
        publisher: Publisher,
    },
    /// Print each slot on a line, with tabs between the columns
    #[command(after_help = "Example:\n  walrow slot list --state state")]
    List {
        /// The folder in which the slots are kept
        #[arg(long, value_name = "DIR")]
        state: PathBuf,
    },
    /// Put a slot that is not in use at an earlier or a later position, and print that
    #[command(after_help = "Example:\n  walrow slot move orders -d dbname=app --state state --from '1 hour ago'")]
    Move {
        #[command(flatten)]
        which: Which,
        /// Go on with the transactions that commit at or after this LSN or time
        #[arg(long, value_name = "LSN|TIME", visible_alias = "to")]
        from: Bound,
        #[command(flatten)]
        publisher: Publisher,
    },
    /// Remove a slot that is not in use
    #[command(after_help = "Example:\n  walrow slot drop orders --state state")]
    Drop {
        #[command(flatten)]
        which: Which,
    },
}

#[derive(Args)]
pub struct Which {
    /// The slot
    name: String,
    /// The folder in which the slots are kept
    #[arg(long, value_name = "DIR")]
    state: PathBuf,
}

impl SlotCommand {
    pub fn run(self) -> Outcome {
        let text = match self {
            Self::Create { which, plugin, from, two_phase, two_phase_at, publisher } => {
                let mut options = publisher.options()?;
                (options.from, options.two_phase, options.two_phase_at) = (from, two_phase, two_phase_at);
                let _watch = Watch::new(&mut options);
                format!("{}\n", Slots::new(which.state).create(&which.name, &plugin, &options)?)
            }
            Self::Move { which, from, publisher } => {
                let mut options = publisher.options()?;
                options.from = Some(from);
                let _watch = Watch::new(&mut options);
                format!("{}\n", Slots::new(which.state).relocate(&which.name, &options)?)
            }
            Self::Drop { which } => Slots::new(which.state).remove(&which.name).map(|()| String::new())?,
            Self::List { state } => {
                let header = "name\tplugin\tdatabase\tactive\ttemporary\ttwo_phase\trestart_lsn\tconfirmed_flush_lsn\n";
                Slots::new(state).list()?.iter().fold(header.to_owned(), |text, slot| text + &line(slot))
            }
        };
        print(text)
    }
}

fn line(slot: &SlotInfo) -> String {
    let SlotInfo { name, plugin, active, temporary, restart_lsn, confirmed_flush_lsn, .. } = slot;
    let (database, two_phase) = (slot.database.escape_debug(), slot.two_phase_at.is_some());
    format!("{name}\t{plugin}\t{database}\t{active}\t{temporary}\t{two_phase}\t{restart_lsn}\t{confirmed_flush_lsn}\n")
}
