//! `walrow doctor`.

use clap::Args;
use walrow::DoctorOptions;

use super::{Outcome, Publisher, Watch};

/// Say how far back a server's changes could be undone now, and what to change; it only reads
#[derive(Args)]
#[command(after_help = "Example:\n  walrow doctor -d dbname=app")]
#[command(mut_arg("dbname", |dbname| dbname.help("The server, as psql's -d takes it, and the role that would recover")))]
pub struct Doctor {
    #[command(flatten)]
    server: Publisher,
    /// Print one JSON object
    #[arg(long, help_heading = "Output")]
    json: bool,
}

impl Doctor {
    pub fn run(self) -> Outcome {
        let (mut options, mut doctor) = (self.server.options()?, DoctorOptions::default());
        doctor.json = self.json;
        let (watch, mut text) = (Watch::new(&mut options), Vec::new());
        let problems = walrow::doctor(&options, &doctor, &mut text)?;
        drop(watch);
        super::print_findings(text, problems)
    }
}
