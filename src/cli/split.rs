//! `walrow split`.

use std::num::NonZeroUsize;

use clap::Args;

use super::{Input, Outcome, Span, Watch, print};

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
        print(parts.iter().map(|part| format!("--from {} --to {}\n", part.start, part.end)).collect::<String>())
    }
}
