//! `walrow export`.

use std::path::PathBuf;

use clap::Args;
use walrow::{Bound, Choice, Error, ExportFormat, ExportOptions, Options, TablePattern, Xid};

use super::arguments::{Types, apply_settings};
use super::{Cache, Destination, Input, Outcome, Resources, Rows, Watch, choice, conclude};

/// Print tables as they were at a moment, from a server, a backup or a data directory
#[derive(Args)]
#[command(
    after_help = "Example:\n  walrow export /archive --backup /backups/sunday --at '1 hour ago' --table orders -d app",
    mut_arg("condition", |arg| arg.help("Only rows that meet this SQL condition")),
    mut_arg("backup", |arg| arg.help("A base backup from before the moment, or a repository (repeatable, for increments)")),
)]
pub struct Export {
    #[command(flatten)]
    input: Input,
    /// The rows that were committed before this LSN or time [default: the end of the WAL]
    #[arg(long, value_name = "LSN|TIME", help_heading = "Selection")]
    at: Option<Bound>,
    /// Those that were committed before this transaction; a 64-bit id will do
    #[arg(long, value_name = "N", conflicts_with = "at", help_heading = "Selection")]
    before_xid: Option<u64>,
    /// This table, by its name then, with its partitions; * and ? are wildcards (repeatable) [default: all]
    #[arg(long, value_name = "PATTERN", help_heading = "Selection")]
    table: Vec<TablePattern>,
    #[command(flatten)]
    rows: Rows,
    /// The format
    #[arg(short, long, value_name = "NAME", value_parser = choice::<ExportFormat>(), ignore_case = true, default_value_t)]
    #[arg(help_heading = "Output")]
    format: ExportFormat,
    /// With -f sql, make the table under this name
    #[arg(long, value_name = "NAME", help_heading = "Output")]
    into: Option<String>,
    /// A setting that shapes values, such as TimeZone or DateStyle (repeatable)
    #[arg(long, value_name = "NAME=VALUE", help_heading = "Output")]
    set: Vec<String>,
    #[command(flatten)]
    types: Types,
    /// Write to this file instead of stdout; for each table, into it if it is a folder, ends in /, or with parquet does not end in .parquet
    #[arg(long, value_name = "FILE|DIR/", help_heading = "Output")]
    output: Option<PathBuf>,
    #[command(flatten)]
    resources: Resources,
    #[command(flatten)]
    cache: Cache,
}

impl Export {
    /// What is asked of the library, and the arguments that are left.
    pub fn request(self) -> Result<(Options, ExportOptions, (Destination, Resources)), Error> {
        let mut options = self.input.options()?;
        (options.to, options.tables) = (self.at, self.table);
        self.rows.apply(&mut options);
        self.types.apply(&mut options);
        apply_settings(&self.set, &mut options)?;
        self.resources.apply(&mut options);
        self.cache.apply(&mut options);
        let mut export = ExportOptions::default();
        (export.format, export.before_xid) = (self.format, self.before_xid.map(|xid| Xid(xid as u32)));
        export.into = self.into;
        Ok((options, export, (Destination { output: self.output }, self.resources)))
    }

    pub fn run(self) -> Outcome {
        let (mut options, export, (destination, resources)) = self.request()?;
        let destination = destination.checked(&options)?;
        let is_folder = |path: &&PathBuf| {
            let is_file = path.exists() || path.extension().is_some_and(|it| it.eq_ignore_ascii_case("parquet"));
            path.is_dir()
                || path.as_os_str().as_encoded_bytes().ends_with(b"/")
                || export.format.name() == "parquet" && !is_file
        };
        let folder = destination.0.as_ref().filter(is_folder);
        let watch = Watch::new(&mut options);
        let export = walrow::Export::open(options, &export)?;
        let report = match folder {
            Some(folder) => export.write_folder(folder)?,
            None => export.check_single().and_then(|()| export.write(destination.open()?))?,
        };
        drop(watch);
        conclude(report, &resources)
    }
}
