//! A line a transaction: when it committed, and what it did to which tables.

mod changes;
mod columns;
mod list;

use std::io::{BufWriter, Write};
use std::sync::Arc;

use changes::Names;
use columns::UpdatedColumns;
use list::List;

use super::{Decoder, Operation};
use crate::catalog::Seed;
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
    /// Whether to name the columns that updates changed. By default, it does for [`Options::xids`] and if it reads up to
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
        let (settings, Seed { system_id, database, .. }) = (self.options().clone(), &self.inputs.seed);
        let (system_id, database) = (*system_id, *database);
        let compares = settings.condition.is_some() || options.columns.unwrap_or(!settings.xids.is_empty());
        let (list, report) = self.list(options, compares, None);
        let is_short =
            |report: &&Report| !compares && options.columns.is_none() && report.stats.wal_bytes <= SHORT_RANGE;
        let Some(short) = report.as_ref().ok().filter(is_short).filter(|_| !list.lacking.is_empty()) else {
            return list.write(report.as_ref().ok(), out).and(report);
        };

        // Once more, for the columns.
        let cache = settings.usable_cache();
        let known = cache.and_then(|folder| UpdatedColumns::load(folder, system_id, database));
        let known = known.filter(|known| list.lacking.iter().all(|update| known.0.contains_key(update)));
        let (compares, again) =
            (known.is_none(), Options { to: Some(short.to.into()), observer: None, ..settings.clone() });
        let fuller = Self::open(again).and_then(|decoder| {
            let (list, report) = decoder.list(options, compares, Some(known.unwrap_or_default()));
            report.map(|report| (list, report))
        });
        match fuller {
            Ok((fuller, again)) => {
                let learnt = fuller.known.as_ref().zip(cache).filter(|_| compares);
                learnt.into_iter().for_each(|(known, folder)| known.save(folder, system_id, database));
                fuller.write(Some(&again), out).and(report)
            }
            Err(error) => list.write(Some(short), out).and(Err(error)),
        }
    }

    fn list(
        self,
        options: &LogOptions,
        compares_tuples: bool,
        known: Option<UpdatedColumns>,
    ) -> (List<'_>, Result<Report, Error>) {
        let names = Arc::new(Names { session: Arc::clone(self.session()), json: options.json });
        let mut list = List::new(options, Arc::clone(&names), self.options(), known);
        let request = Request {
            schema_changes: true,
            object_changes: self.options().condition.is_none(),
            from_first_checkpoint: true,
            compares_tuples,
            describe: Some(names),
            ..Request::default()
        };
        let report = self.count(request, &mut list);
        (list, report)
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
                Ok(Report { mut losses, .. }) => {
                    losses.retain(|loss| !all.losses.contains(loss));
                    all.losses.append(&mut losses);
                }
                Err(error @ Error::Catalog(_)) => all.losses.push(Loss::Database { name, cause: error.to_string() }),
                Err(error) => return Err(error),
            }
        }
        Ok(all)
    }
}
