//! `walrow split`.

use std::io::{self, Write};
use std::num::NonZeroUsize;

use clap::Args;
use walrow::Error;

use super::Outcome;
use super::arguments::{Input, Span};
use super::terminal::Watch;

/// Print adjacent ranges of about equal WAL, a line each, to run as separate jobs
#[derive(Args)]
#[command(after_help = "Example:\n  walrow split archive --from 1/0 --parts 8")]
pub struct Split {
    /// How many
    #[arg(long, value_name = "N")]
    parts: NonZeroUsize,
    #[command(flatten)]
    input: Input,
    #[command(flatten)]
    span: Span,
}

impl Split {
    pub fn run(self) -> Outcome {
        let mut options = self.input.options()?;
        self.span.apply(&mut options);
        let watch = Watch::new(&mut options);
        let parts = walrow::split(&options, self.parts)?;
        drop(watch);
        let mut out = io::stdout().lock();
        parts
            .iter()
            .try_for_each(|part| writeln!(out, "--from {} --to {}", part.start, part.end))
            .map_err(Error::Output)?;
        Ok(Vec::new())
    }
}
