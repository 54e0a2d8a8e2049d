//! A line a transaction: when it committed, and what it did to which tables.

mod changes;
mod list;

use std::io::{BufWriter, Write};
use std::sync::Arc;

use changes::Names;
use list::List;

use super::{Decoder, Operation};
use crate::output::Request;
use crate::run::report::Fate;
use crate::run::{Error, Loss, Notice, Options, Report};

/// To name columns, old rows have to be rebuilt, which takes several times as long as counting. Within this much WAL,
/// nobody waits for that.
const SHORT_RANGE: u64 = 64 << 20;

/// Which transactions [`Decoder::log`] lists, and how.
///
/// A transaction's size is the number of rows that it changed by `operations`. The log does not say how many rows a
/// TRUNCATE or a DROP TABLE took, so those count as larger than any other.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct LogOptions {
    /// If not empty, only those that did one of these.
    pub operations: Vec<Operation>,
    /// Only those of at least this size.
    pub min_rows: u64,
    /// By size, rather than in commit order.
    pub largest_first: bool,
    /// No more than this many.
    pub limit: Option<usize>,
    /// A JSON object a line, rather than text.
    pub json: bool,
    /// Whether to name the columns that updates changed. By default, it does for [`Options::xids`] and in a range of up to
    /// 64 MB of WAL. With [`Options::condition`] it always does.
    pub columns: Option<bool>,
    /// After this database's list, one for each other that was written to.
    pub all_databases: bool,
}

impl Decoder {
    /// Prints the span that can be recovered, and then a line for each transaction that changed a table or ran DDL.
    ///
    /// With no [`crate::Options::from`], the range starts at the first checkpoint at hand.
    ///
    /// # Errors
    /// If the range cannot be read to its end. The transactions up to there are still listed, with no span.
    pub fn log(self, options: &LogOptions, out: impl Write) -> Result<Report, Error> {
        let (settings, out) = (self.options().clone(), &mut BufWriter::new(out));
        if options.all_databases {
            return self.log_all(options, &settings, out);
        }
        let report = self.log_one(options, out)?;
        for (database, count) in report.elsewhere.iter().cloned() {
            settings.notify(&Notice::OtherDatabase { database, count });
        }
        Ok(report)
    }

    fn log_one(self, options: &LogOptions, out: &mut impl Write) -> Result<Report, Error> {
        let (names, settings) =
            (Arc::new(Names { session: Arc::clone(self.session()), json: options.json }), self.options());
        let mut list = List::new(options, Arc::clone(&names), settings);
        let request = Request {
            schema_changes: true,
            object_changes: settings.condition.is_none(),
            from_first_checkpoint: true,
            compares_tuples_within: match options.columns {
                _ if settings.condition.is_some() => u64::MAX,
                None if settings.xids.is_empty() => SHORT_RANGE,
                Some(false) => 0,
                _ => u64::MAX,
            },
            describe: Some(names),
            ..Request::default()
        };
        let report = self.count(request, &mut list);
        list.write(report.as_ref().ok(), out)?;
        report
    }

    fn log_all(self, options: &LogOptions, settings: &Options, out: &mut impl Write) -> Result<Report, Error> {
        if settings.chooses_changes() {
            let problem = "--table, --exclude-table and --where are about one database; leave out --all-databases";
            return Err(Error::Usage(problem.into()));
        }
        let mut all = self.log_one(options, out)?;
        let mut others: Vec<_> = std::mem::take(&mut all.elsewhere).into_iter().map(|(name, _)| name).collect();
        others.dedup();
        // Each is asked for only the transactions that are its own.
        let home = |xid| if let Some(Fate::InDatabase(name)) = all.fates.get(&xid) { Some(name) } else { None };
        all.losses.retain(|loss| !matches!(loss, Loss::NoSuchTransaction { xid, .. } if home(*xid).is_some()));
        for name in others {
            let xids = settings.xids.iter().copied().filter(|&xid| home(xid) == Some(&name)).collect();
            let own = Options { database: Some(name.clone()), to: Some(all.to.into()), xids, ..settings.clone() };
            out.write_all(if options.json { b"" } else { b"\n" }).map_err(Error::Output)?;
            match Self::open(own).and_then(|decoder| decoder.log_one(options, out)) {
                Ok(report) => all
                    .losses
                    .extend(report.losses.into_iter().filter(|it| !all.losses.contains(it)).collect::<Vec<_>>()),
                Err(error @ Error::Catalog(_)) => all.losses.push(Loss::Database { name, cause: error.to_string() }),
                Err(error) => return Err(error),
            }
        }
        Ok(all)
    }
}
