//! The format, and the shape of rows and values.

use std::fmt::Display;
use std::path::{Path, PathBuf};

use clap::Args;
use walrow::{ColumnPattern, Error, FormatName, FormatOptions, Framing, Lsn, Options, Rewrites, read_text_file};

use super::choice;
use crate::cli::size;

/// What the changes look like.
#[derive(Args)]
#[command(next_help_heading = "Output")]
pub struct Shape {
    /// The format
    #[arg(short, long, value_name = "NAME", value_parser = choice::<FormatName>(), ignore_case = true, default_value_t)]
    format: FormatName,
    /// One of the format's own options, as pg_recvlogical takes them (repeatable)
    #[arg(short, long, value_name = "NAME[=VALUE]")]
    option: Vec<String>,
    /// How messages are set apart
    #[arg(long, value_parser = choice::<Framing>(), ignore_case = true, default_value_t)]
    framing: Framing,
    /// A setting that shapes values, such as TimeZone or DateStyle (repeatable)
    #[arg(long, value_name = "NAME=VALUE")]
    set: Vec<String>,
    /// Whole old rows from page images, as under REPLICA IDENTITY FULL
    #[arg(long)]
    old_rows: bool,
    /// What comes of DDL that gives a table other rows
    #[arg(long, value_parser = choice::<Rewrites>(), ignore_case = true, default_value_t)]
    rewrites: Rewrites,
    /// Give the out-of-line values that an update left alone, from the WAL, a backup or the server
    #[arg(long)]
    fill_unchanged: bool,
    /// Name a partition's rows after its root
    #[arg(long)]
    via_root: bool,
    /// Leave out this column, as [[SCHEMA.]TABLE.]COLUMN; * and ? are wildcards (repeatable)
    #[arg(long, value_name = "PATTERN")]
    exclude_column: Vec<ColumnPattern>,
    /// Show this column as a keyed hash (repeatable)
    #[arg(long, value_name = "PATTERN")]
    mask_column: Vec<ColumnPattern>,
    /// A file whose first line is the key for that [default: a random key, which follow keeps in its state]
    #[arg(long, value_name = "FILE", requires = "mask_column")]
    mask_key_file: Option<PathBuf>,
    #[command(flatten)]
    types: Types,
    /// Decode prepared transactions at PREPARE, as a two-phase slot does
    #[arg(long)]
    two_phase: bool,
    /// Where an earlier --two-phase run began: what it printed as prepared gets only its verdict
    #[arg(long, value_name = "LSN")]
    two_phase_at: Option<Lsn>,
    /// How much of an open transaction is gathered before it is streamed, if the format's options ask for that
    #[arg(long, value_name = "SIZE", default_value = "64MB", value_parser = size::parse)]
    stream_threshold: usize,
}

impl Shape {
    pub fn apply(self, options: &mut Options) -> Result<FormatOptions, Error> {
        apply_settings(&self.set, options)?;
        self.types.apply(options);
        (options.old_rows, options.stream_threshold) = (self.old_rows, self.stream_threshold);
        (options.two_phase, options.two_phase_at) = (self.two_phase || self.two_phase_at.is_some(), self.two_phase_at);
        (options.rewrites, options.fill_unchanged, options.via_root) =
            (self.rewrites, self.fill_unchanged, self.via_root);
        (options.excluded_columns, options.masked_columns) = (self.exclude_column, self.mask_column);
        options.mask_key = self.mask_key_file.as_deref().map(mask_key).transpose()?;
        let mut format = self.option.iter().fold(FormatOptions::new(self.format), |format, option| format.with(option));
        format.framing = self.framing;
        Ok(format)
    }
}

/// The types of the formats that have columns.
#[derive(Args)]
#[command(next_help_heading = "Output")]
pub struct Types {
    /// With arrow or parquet, give this column as PostgreSQL's text, as [[SCHEMA.]TABLE.]COLUMN (repeatable)
    #[arg(long, value_name = "PATTERN")]
    text_column: Vec<ColumnPattern>,
}

impl Types {
    pub fn apply(self, options: &mut Options) {
        options.text_columns = self.text_column;
    }
}

/// The first line that is not blank, without the spaces around it.
fn mask_key(path: &Path) -> Result<Vec<u8>, Error> {
    let refuse = |why: &dyn Display| {
        Error::Usage(format!(
            "--mask-key-file {}: {why}; give a text file with a long random key on its first line",
            path.display()
        ))
    };
    let text = read_text_file(path).map_err(|error| refuse(&error))?;
    text.lines().map(str::trim).find(|line| !line.is_empty()).map(Vec::from).ok_or_else(|| refuse(&"it is empty"))
}

pub fn apply_settings(settings: &[String], options: &mut Options) -> Result<(), Error> {
    for setting in settings {
        let (name, value) =
            setting.split_once('=').ok_or_else(|| Error::Usage(format!("--set {setting}: write NAME=VALUE")))?;
        options.settings.set(name.trim(), value)?;
    }
    Ok(())
}
