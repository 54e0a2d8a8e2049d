//! Decoding around damage. Each sound stretch of the log is decoded as if it were all the WAL at hand, so the usual
//! rules say which transactions are whole and which tables can be trusted.

use std::ops::Range;
use std::sync::Arc;

use crate::base::{Lsn, Pool};
use crate::run::{Error, Loss, Options, Report};
use crate::source::Source;
use crate::wal::{Feed, Reader, WalError};

/// Records that are all sound, and what ends them if the log does not.
struct Stretch {
    span: Range<Lsn>,
    damage: Option<String>,
}

/// Where reading can go on, if anywhere, after `error` has stopped it at `end`. `None` if that is not about damage.
pub(crate) fn resumes_at(error: &WalError, source: &Source, end: Lsn) -> Option<Option<Lsn>> {
    match *error {
        // Reading can only start at a page, and that must be one after the damage.
        WalError::Damaged { resumes, .. } => {
            Some(Some(source.geometry().page_end(end).max(source.geometry().page_start(resumes))))
        }
        WalError::Missing { lsn, .. } => Some(source.segment_from(lsn)),
        WalError::Io { lsn, .. } => Some(source.segment_from(source.geometry().segment_end(lsn))),
        _ => None,
    }
}

fn stretches(source: &mut Source, pool: &Pool, range: Range<Lsn>) -> Result<Vec<Stretch>, WalError> {
    let (mut stretches, mut next) = (Vec::new(), Some(source.geometry().segment_start(range.start)));
    while let Some(start) = next.take().filter(|&start| start < range.end) {
        let mut reader = Reader::new(source, pool, start, range.end, Arc::new(|_| false));
        let (failure, end, required) = (reader.next().err(), reader.position(), reader.require(range.end));
        next = failure.as_ref().and_then(|error| resumes_at(error, source, end)).flatten();
        let damage = match failure {
            Some(WalError::Damaged { file, fault, .. }) => Some(format!("{file}: {fault}")),
            Some(WalError::Missing { segment, .. }) => Some(format!("segment {segment} is missing")),
            Some(WalError::Io { file, source: error, .. }) => Some(format!("{file}: {error}")),
            Some(error) => return Err(error),
            None => match required {
                Err(WalError::EndsEarly { file, fault, .. }) if range.end < Lsn::MAX => {
                    Some(format!("{file}: {fault}"))
                }
                _ => None,
            },
        };
        stretches.push(Stretch { span: start..if damage.is_some() { end } else { range.end }, damage });
    }
    Ok(stretches)
}

/// Calls `decode` with the options for each sound stretch of the range.
pub(crate) fn run(
    source: &mut Source,
    pool: &Pool,
    options: &Options,
    mut decode: impl FnMut(&mut Source, &Options) -> Result<Report, Error>,
) -> Result<Report, Error> {
    let mut total = Report::default();
    source.reads_past_holes = true;
    let (given, to) = super::bounds::bounds(source, pool, options, &mut total.losses)?;
    let from = given.or(source.segment_from(Lsn(0))).unwrap_or_default();
    let stretches = stretches(source, pool, from..to)?;
    (total.from, total.to) = (from, from);
    for (index, Stretch { span, damage }) in stretches.iter().enumerate() {
        let is_first = index == 0;
        let part = Options {
            from: if is_first { given } else { Some(span.start.max(from)) }.map(Into::into),
            to: (span.end < Lsn::MAX).then_some(span.end.into()),
            sound_from: if is_first { Lsn(0) } else { span.start },
            ..options.clone()
        };
        if span.start.max(from) < span.end {
            match decode(source, &part) {
                Ok(report) => total.append(report, is_first),
                Err(Error::NoStartingPoint { segment, lsn }) => {
                    let cause = format!("from segment {segment} on, no checkpoint shows which transactions are whole");
                    total.losses.push(Loss::Damage { from: lsn, to: (span.end < Lsn::MAX).then_some(span.end), cause });
                }
                Err(error) => return Err(error),
            }
        }
        let resumes = stretches.get(index + 1).map(|next| next.span.start);
        if let Some(cause) = damage.clone().filter(|_| resumes.is_none_or(|resumes| resumes > from)) {
            total.losses.push(Loss::Damage { from: span.end.max(from), to: resumes, cause });
        }
    }
    Ok(total)
}
