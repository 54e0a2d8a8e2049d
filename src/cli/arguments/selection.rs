//! Which transactions, tables and rows.

use clap::Args;
use walrow::{Bound, Condition, Options, TablePattern, Xid};

/// Which part of the log.
#[derive(Args)]
#[command(next_help_heading = "Selection")]
pub struct Span {
    /// Transactions that commit at or after this LSN or time [default: as early as can be decoded]
    #[arg(long, value_name = "LSN|TIME")]
    from: Option<Bound>,
    /// And before this one [default: the end of the WAL]
    #[arg(long, value_name = "LSN|TIME")]
    to: Option<Bound>,
    /// After a failover, only what the old primary committed and the new one never received
    #[arg(long)]
    diverged: bool,
}

impl Span {
    pub fn apply(self, options: &mut Options) {
        (options.from, options.to, options.diverged) = (self.from, self.to, self.diverged);
    }
}

/// Which changes.
#[derive(Args)]
#[command(next_help_heading = "Selection")]
pub struct Selection {
    #[command(flatten)]
    span: Span,
    /// Go on after damaged or missing WAL, say what that loses, and exit with status 3
    #[arg(long)]
    skip_damage: bool,
    /// Only this table, by its name then or now, with its partitions; * and ? are wildcards (repeatable)
    #[arg(long, value_name = "PATTERN")]
    table: Vec<TablePattern>,
    /// Only this transaction; a 64-bit id will do (repeatable)
    #[arg(long, value_name = "N", value_delimiter = ',')]
    xid: Vec<u64>,
}

impl Selection {
    pub fn apply(self, options: &mut Options) {
        self.span.apply(options);
        (options.skip_damage, options.tables) = (self.skip_damage, self.table);
        options.xids = self.xid.into_iter().map(|xid| Xid(xid as u32)).collect();
    }
}

/// Which rows of the chosen tables.
#[derive(Args)]
#[command(next_help_heading = "Selection")]
pub struct Rows {
    /// Only rows that meet this SQL condition, before or after a change
    #[arg(long = "where", value_name = "EXPR", allow_hyphen_values = true)]
    condition: Option<Condition>,
    /// Not this table, nor its partitions; * and ? are wildcards (repeatable)
    #[arg(long, value_name = "PATTERN")]
    exclude_table: Vec<TablePattern>,
}

impl Rows {
    pub fn apply(self, options: &mut Options) {
        (options.condition, options.excluded_tables) = (self.condition, self.exclude_table);
    }
}

/// Which changes, for a command that reads them as rows.
#[derive(Args)]
#[command(next_help_heading = "Selection")]
pub struct Changes {
    #[command(flatten)]
    selection: Selection,
    #[command(flatten)]
    rows: Rows,
    /// Not this transaction (repeatable)
    #[arg(long, value_name = "N", value_delimiter = ',')]
    exclude_xid: Vec<u64>,
}

impl Changes {
    pub fn apply(self, options: &mut Options) {
        self.selection.apply(options);
        self.rows.apply(options);
        options.excluded_xids = self.exclude_xid.into_iter().map(|xid| Xid(xid as u32)).collect();
    }
}
