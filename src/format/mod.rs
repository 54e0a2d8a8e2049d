//! The output formats: a file or folder each.

#[cfg(feature = "arrow")]
pub(crate) mod arrow;
pub(crate) mod clock;
mod debezium;
mod deparse;
mod file_name;
mod json;
mod label;
mod options;
mod partition;
mod pgoutput;
pub(crate) mod sql;
mod table;
mod test_decoding;
mod topics;
mod unidentified;
mod wal2json;

use std::sync::Arc;

pub(crate) use file_name::file_stem;
use label::Label;
use options::PluginOption;
pub use options::{FormatName, FormatOptions, OptionError};
use sql::syntax::put;
pub use table::ExportFormat;
pub(crate) use table::TableEncoder;

use crate::output::{Format, Layout};
use crate::rows::PrintError;
use crate::types::{Session, SettingError};

/// What [`Writer::before_rows`](crate::output::Writer::before_rows) returns.
pub(crate) type RowsLeft<'a> = Result<&'a [u8], PrintError>;

/// What gives a run its format: the user's options, or a sink that has one of its own.
pub(crate) trait FormatMaker: Send + Sync {
    /// The session that the values are printed under, given the one that the user's settings make.
    fn session(&self, asked: &Arc<Session>) -> Result<Arc<Session>, SettingError>;

    fn build(&self, session: &Arc<Session>) -> Result<Format, OptionError>;

    fn layout(&self) -> Layout;
}

impl FormatMaker for FormatOptions {
    fn build(&self, session: &Arc<Session>) -> Result<Format, OptionError> {
        let build = match self.name {
            FormatName::Json => json::build,
            FormatName::Pgoutput => pgoutput::build,
            FormatName::TestDecoding => test_decoding::build,
            FormatName::Wal2json => wal2json::build,
            FormatName::Debezium => debezium::build,
            FormatName::Sql => sql::build,
            #[cfg(feature = "arrow")]
            FormatName::Arrow | FormatName::Parquet => return arrow::Columnar::for_changes(self, None).build(session),
        };
        build(self, Arc::clone(session))
    }

    fn layout(&self) -> Layout {
        Layout { framing: self.framing, is_routed: self.is_routed }
    }

    fn session(&self, asked: &Arc<Session>) -> Result<Arc<Session>, SettingError> {
        let own = match self.name {
            FormatName::Sql | FormatName::Debezium => Some(asked.portable()?),
            FormatName::TestDecoding | FormatName::Pgoutput | FormatName::Wal2json => asked.with_old_defaults(true)?,
            _ => None,
        };
        Ok(own.map_or_else(|| Arc::clone(asked), Arc::new))
    }
}

pub(crate) fn integer(number: impl itoa::Integer, out: &mut Vec<u8>) {
    out.extend_from_slice(itoa::Buffer::new().format(number).as_bytes());
}
