//! The findings, for people and for monitoring.

use std::io::{self, Write};

use serde_json::json;

use super::Problems;
use super::spans::{Reach, Verdict};
use super::stretches::Branch;
use crate::base::{Lsn, Timestamp};

/// From where the timeline itself was read, up to where, and its last commit.
fn extent(branch: &Branch) -> (Lsn, Lsn, Option<Timestamp>) {
    let fork = branch.history.span(branch.history.timeline).map_or(Lsn(0), |span| span.start);
    let from = branch.stretches.first().map_or(fork, |first| first.span.start.max(fork));
    let to = branch.stretches.last().map_or(from, |last| last.span.end.max(from));
    (from, to, branch.stretches.iter().rev().find_map(|stretch| stretch.last_commit))
}

fn moment(lsn: Lsn, time: Option<Timestamp>) -> String {
    time.map_or_else(|| format!("LSN {lsn}"), |time| format!("{time} (LSN {lsn})"))
}

pub(super) fn text(
    branches: &[Branch],
    backups: &[Verdict<'_>],
    problems: &Problems,
    out: &mut dyn Write,
) -> io::Result<()> {
    let mut cluster = None;
    for branch @ Branch { geometry, history, records, .. } in branches {
        if cluster.replace(geometry) != Some(geometry) {
            writeln!(out, "cluster {}, PostgreSQL {}", geometry.system_id, geometry.major)?;
        }
        let (from, to, time) = extent(branch);
        writeln!(out, "timeline {}: {records} records from LSN {from} to {}", history.timeline, moment(to, time))?;
    }
    for Verdict { backup, files, reach } in backups {
        write!(out, "backup {} (files: {files}): ", backup.name)?;
        match *reach {
            Some(Reach { timeline, lsn, last_commit }) => {
                let (from, to) = (moment(backup.span.end, backup.end_time), moment(lsn, last_commit));
                writeln!(out, "recovers from {from} to {to}, on timeline {timeline}")?;
            }
            None => writeln!(out, "cannot be recovered")?,
        }
    }
    problems.0.iter().try_for_each(|(kind, message)| writeln!(out, "{kind}: {message}"))?;
    if problems.0.is_empty() { writeln!(out, "all is whole") } else { Ok(()) }
}

pub(super) fn json(
    branches: &[Branch],
    backups: &[Verdict<'_>],
    problems: &Problems,
    out: &mut dyn Write,
) -> io::Result<()> {
    let text = |time: Option<Timestamp>| time.map(|time| time.to_string());
    let timeline = |branch: &Branch| {
        let (from, to, time) = extent(branch);
        json!({
            "system_id": branch.geometry.system_id.to_string(),
            "timeline": branch.history.timeline.0,
            "from_lsn": from.to_string(),
            "to_lsn": to.to_string(),
            "last_commit": text(time),
        })
    };
    let backup = |&Verdict { backup, files, reach }: &Verdict<'_>| {
        json!({
            "name": backup.name,
            "files": files.to_string(),
            "recoverable": reach.is_some(),
            "timeline": reach.map_or(backup.timeline, |reach| reach.timeline).0,
            "from_lsn": reach.map(|_| backup.span.end.to_string()),
            "from_time": text(reach.and(backup.end_time)),
            "to_lsn": reach.map(|reach| reach.lsn.to_string()),
            "to_time": text(reach.and_then(|reach| reach.last_commit)),
        })
    };
    let problem = |(kind, message): &(super::Kind, String)| json!({"kind": kind.to_string(), "message": message});
    let document = json!({
        "whole": problems.0.is_empty(),
        "records": branches.iter().map(|branch| branch.records).sum::<u64>(),
        "timelines": Vec::from_iter(branches.iter().map(timeline)),
        "backups": Vec::from_iter(backups.iter().map(backup)),
        "problems": Vec::from_iter(problems.0.iter().map(problem)),
    });
    writeln!(out, "{document}")
}
