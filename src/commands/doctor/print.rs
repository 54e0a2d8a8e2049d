//! The findings, for people and for monitoring.

use std::io::{self, Write};

use jiff::SignedDuration;
use serde_json::json;

use super::Examination;
use super::checks::{Check, Verdict};
use super::span::Limit;

pub(super) fn text(found: &Examination, checks: &[Check], out: &mut dyn Write) -> io::Result<()> {
    let facts = &found.facts;
    writeln!(out, "PostgreSQL {}, database {}, role {}", facts.major, facts.get("database"), facts.get("role"))?;
    match found.span.as_ref().map(|span| (span, span.since)) {
        Some((span, Some(since))) => {
            let age = SignedDuration::from_secs(facts.now.0.saturating_sub(since.time.0).max(0) / 1_000_000);
            writeln!(
                out,
                "Recoverable: changes since {} ({age:#} ago), LSN {} to {}",
                since.time, since.redo, span.end
            )?;
            writeln!(out, "It goes no further back, because {}.", span.limit)?;
        }
        Some((span, None)) if span.limit == Limit::Start => {
            writeln!(out, "Recoverable: nothing, since the WAL at hand has no checkpoint.")?;
        }
        Some((span, None)) => {
            writeln!(out, "Recoverable: nothing without a base backup, until a checkpoint follows the last fault.")?;
            writeln!(out, "The WAL ends at LSN {}, and {}.", span.end, span.limit)?;
        }
        None => writeln!(out, "Recoverable: not known, since the role cannot stream WAL. Name pg_wal or the archive.")?,
    }
    writeln!(out)?;
    for Check { name, verdict, finding, change } in checks {
        writeln!(out, "{:8} {name}: {finding}", verdict.to_string())?;
        change.iter().try_for_each(|change| writeln!(out, "{:8} change: {change}", ""))?;
    }
    Ok(())
}

pub(super) fn json(found: &Examination, checks: &[Check], out: &mut dyn Write) -> io::Result<()> {
    let recoverable = found.span.as_ref().and_then(|span| {
        let (since, to) = (span.since?, span.end.to_string());
        Some(json!({"from_lsn": since.redo.to_string(), "from_time": since.time.to_string(), "to_lsn": to}))
    });
    let check = |Check { name, verdict, finding, change }: &Check| json!({"name": name, "verdict": verdict.to_string(), "finding": finding, "change": change});
    let document = json!({
        "healthy": checks.iter().all(|check| check.verdict != Verdict::Problem),
        "recoverable": recoverable,
        "checks": Vec::from_iter(checks.iter().map(check)),
    });
    writeln!(out, "{document}")
}
