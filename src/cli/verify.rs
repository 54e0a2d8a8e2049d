//! `walrow verify`.

use std::num::NonZeroUsize;
use std::path::PathBuf;

use clap::Args;
use walrow::{Options, VerifyOptions};

use super::arguments::{Access, apply_backups};
use super::{Outcome, Watch};

/// Read a whole archive and its backups, and say what is wrong and what can be recovered
#[derive(Args)]
#[command(after_help = "Example:\n  walrow verify /archive --backup /backups/sunday", next_help_heading = "Input")]
pub struct Verify {
    /// Archives, or repositories of pgBackRest, Barman or WAL-G; on disk, or under s3://, gs:// or az://
    #[arg(value_name = "WAL")]
    wal: Vec<PathBuf>,
    /// A base backup that is not in the repository (repeatable)
    #[arg(long, value_name = "DIR")]
    backup: Vec<PathBuf>,
    #[command(flatten)]
    access: Access,
    /// Read only the WAL and the list of backups, and not the backups' files
    #[arg(long)]
    skip_backup_files: bool,
    /// Print one JSON object
    #[arg(long, help_heading = "Output")]
    json: bool,
    /// Threads [default: one a core]
    #[arg(short, long, value_name = "N", help_heading = "Resources")]
    jobs: Option<NonZeroUsize>,
    /// Where segments are unpacked [default: $TMPDIR, else /tmp]
    #[arg(long, value_name = "DIR", help_heading = "Resources")]
    temp_dir: Option<PathBuf>,
}

impl Verify {
    pub fn run(self) -> Outcome {
        let (mut options, mut verify) = (Options::default(), VerifyOptions::default());
        (options.wal, options.jobs) = (self.wal, self.jobs);
        apply_backups(self.backup, &mut options);
        self.access.apply(&mut options);
        self.temp_dir.into_iter().for_each(|folder| options.temp_dir = folder);
        (verify.json, verify.skip_backup_files) = (self.json, self.skip_backup_files);
        let (watch, mut text) = (Watch::new(&mut options), Vec::new());
        let problems = walrow::verify(&options, &verify, &mut text)?;
        drop(watch);
        super::print_findings(text, problems)
    }
}
