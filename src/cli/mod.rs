//! Arguments, messages and the exit status. Each command is a file.

mod arguments;
mod catalog;
mod config;
pub mod decode;
mod destination;
mod doctor;
pub mod export;
mod follow;
mod help;
mod history;
mod inspect;
mod log;
mod serve;
mod size;
mod slot;
mod snapshot;
mod split;
mod status;
mod terminal;
mod undo;
mod verify;

use std::ffi::OsString;
use std::io::{self, ErrorKind, Write};

use arguments::{
    Cache, Changes, Input, Publisher, Resources, Rows, Selection, Shape, Span, choice, choice_of, conninfo,
};
use clap::{CommandFactory, Parser, Subcommand};
use destination::Destination;
use terminal::{Watch, print_stats, say};
use walrow::{Error, Loss, Report};

/// PostgreSQL logical decoding outside the server: committed row changes from the write-ahead log, with no slot.
#[derive(Parser)]
#[command(
    name = "walrow",
    version,
    after_help = "Example:\n  walrow log pg_wal -d dbname=app --largest\n\n\
                  Exit status: 0 complete; 1 failed; 2 wrong usage; 3 finished, but something could not be recovered."
)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    Decode(decode::Decode),
    Log(log::Log),
    Undo(undo::Undo),
    Export(export::Export),
    History(history::History),
    Inspect(inspect::Inspect),
    Verify(verify::Verify),
    Doctor(doctor::Doctor),
    #[command(subcommand)]
    Catalog(catalog::Catalog),
    Split(split::Split),
    Serve(serve::Serve),
    #[command(subcommand)]
    Slot(slot::SlotCommand),
    Follow(follow::Follow),
    Snapshot(snapshot::Snapshot),
    Status(status::Status),
    Completions(help::Completions),
    Man(help::Man),
}

/// What a command that ran to its end could not give.
type Outcome = Result<Vec<Loss>, Error>;

/// For a command whose whole output is at hand.
fn print(text: impl AsRef<[u8]>) -> Outcome {
    io::stdout().write_all(text.as_ref()).map(|()| Vec::new()).map_err(Error::Output)
}

/// For a command that looks for problems. A reader that has seen enough does not make them go away.
fn print_findings(text: Vec<u8>, problems: Vec<Loss>) -> Outcome {
    let printed = print(text);
    if problems.is_empty() { printed } else { Ok(problems) }
}

/// For a command that ends with a report.
fn conclude(report: Report, resources: &Resources) -> Outcome {
    if resources.stats {
        print_stats(&report);
    }
    Ok(report.losses)
}

fn run(arguments: Vec<OsString>) -> Outcome {
    match Cli::parse_from(config::arguments(arguments, Cli::command)?).command {
        Command::Decode(decode) => decode.run(),
        Command::Log(log) => log.run(),
        Command::Undo(undo) => undo.run(),
        Command::Export(export) => export.run(),
        Command::History(history) => history.run(),
        Command::Inspect(inspect) => inspect.run(),
        Command::Verify(verify) => verify.run(),
        Command::Doctor(doctor) => doctor.run(),
        Command::Catalog(catalog) => catalog.run(),
        Command::Split(split) => split.run(),
        Command::Serve(serve) => serve.run(),
        Command::Slot(slot) => slot.run(),
        Command::Follow(follow) => follow.run(),
        Command::Snapshot(snapshot) => snapshot.run(),
        Command::Status(status) => status.run(),
        Command::Completions(completions) => completions.run(Cli::command()),
        Command::Man(man) => man.run(Cli::command()),
    }
}

pub fn main(arguments: Vec<OsString>) -> i32 {
    match run(arguments) {
        Ok(losses) if losses.is_empty() => 0,
        Ok(losses) => {
            losses.iter().for_each(|loss| say("incomplete", loss));
            3
        }
        // The reader has seen enough, as with `| head`.
        Err(Error::Output(error)) if error.kind() == ErrorKind::BrokenPipe => 0,
        Err(error) => {
            say("error", &error);
            if error.is_usage() { 2 } else { 1 }
        }
    }
}
