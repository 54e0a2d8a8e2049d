//! Judges each setting and right, and words what to change.

use super::Examination;
use super::facts::Facts;
use crate::base::V9_6;

#[derive(Clone, Copy, PartialEq, Eq, derive_more::Display)]
#[display(rename_all = "lowercase")]
pub(super) enum Verdict {
    Ok,
    /// More could be undone, or more easily.
    Advice,
    /// An accident could not be undone, or the server is in danger.
    Problem,
}

pub(super) struct Check {
    pub name: &'static str,
    pub verdict: Verdict,
    pub finding: String,
    pub change: Option<String>,
}

/// A check without its name.
type Judgement = (Verdict, String, Option<String>);

fn ok(finding: impl Into<String>) -> Judgement {
    (Verdict::Ok, finding.into(), None)
}

fn advice(finding: impl Into<String>, change: impl Into<String>) -> Judgement {
    (Verdict::Advice, finding.into(), Some(change.into()))
}

fn problem(finding: impl Into<String>, change: impl Into<String>) -> Judgement {
    (Verdict::Problem, finding.into(), Some(change.into()))
}

pub(super) fn all(found: &Examination) -> Vec<Check> {
    let archiving = archiving(&found.facts);
    let retention = retention(found, archiving.0 == Verdict::Ok);
    let judgements = [
        ("wal_level", wal_level(&found.facts)),
        ("full_page_writes", full_page_writes(found)),
        ("archiving", archiving),
        ("retention", retention),
        ("backups", backups(found)),
        ("unlogged", unlogged(&found.facts)),
        ("catalog", catalog(found)),
        ("replication", replication(found)),
        ("undo", undo(&found.facts)),
    ];
    judgements.map(|(name, (verdict, finding, change))| Check { name, verdict, finding, change }).into()
}

fn wal_level(facts: &Facts) -> Judgement {
    let enough = if facts.major.since(V9_6) { "replica" } else { "hot_standby" };
    match facts.get("wal_level") {
        _ if facts.is_standby() => ok("the primary's is high enough, since this is its standby"),
        "minimal" => problem(
            "minimal, at which some rows never reach the WAL",
            format!("ALTER SYSTEM SET wal_level = {enough}; then restart the server"),
        ),
        level => ok(level),
    }
}

fn full_page_writes(found: &Examination) -> Judgement {
    let is_on = match found.facts.is_standby() {
        true => found.span.as_ref().and_then(|span| span.full_page_writes),
        false => Some(found.facts.get("full_page_writes") == "on"),
    };
    let place = if found.facts.is_standby() { "on the primary, " } else { "" };
    match is_on {
        Some(true) => ok("on"),
        Some(false) => problem(
            "off, so old rows can be had only with a base backup",
            format!("{place}ALTER SYSTEM SET full_page_writes = on; SELECT pg_reload_conf(); CHECKPOINT;"),
        ),
        None => advice("not known, since this is a standby", "run walrow doctor on the primary"),
    }
}

/// The command itself is never shown, since it may hold a password.
fn archiving(facts: &Facts) -> Judgement {
    const SET_UP: &str = "archive with pgBackRest, Barman or WAL-G, or run pg_receivewal";
    let (mode, command) = (facts.get("archive_mode"), facts.get("raw archive_command").trim());
    let has_library = !matches!(facts.get("archive_library"), "" | "shell");
    if facts.is_standby() && mode != "always" {
        advice("this standby does not archive", "run walrow doctor on the primary")
    } else if mode == "off" {
        advice("off", SET_UP)
    } else if command.is_empty() && !has_library {
        problem("on, but with no archive_command, so pg_wal grows until the disk is full", SET_UP)
    } else if !has_library && ["true", "/bin/true", "/usr/bin/true", ":", "exit 0", "cd ."].contains(&command) {
        advice("on, but archive_command throws each segment away", SET_UP)
    } else if let failing @ [_, ..] = facts.get("failing").as_bytes() {
        let finding = format!("the archiver fails on {}, so pg_wal grows", failing.escape_ascii());
        problem(finding, "repair what the server's log says of it")
    } else {
        match facts.get("archived") {
            "" => ok("on; no file has been archived yet"),
            last => ok(format!("on; the last file was {last}")),
        }
    }
}

fn retention(found: &Examination, is_archiving: bool) -> Judgement {
    const MB: u64 = 1 << 20;
    if is_archiving {
        return ok("the archive keeps WAL until you expire it");
    }
    let (facts, span) = (&found.facts, found.span.as_ref());
    let (name, unit) = match facts.major.since(13) {
        true => ("wal_keep_size", MB),
        false => ("wal_keep_segments", span.map_or(16 * MB, |span| span.segment_size)),
    };
    let kept = facts.get(&format!("raw {name}")).parse().unwrap_or(0_u64).saturating_mul(unit);
    let a_day = span.and_then(|span| span.bytes_a_day(facts.now));
    let rate = a_day.map(|bytes| format!("; the server writes about {} MB a day", bytes.div_ceil(MB)));
    let finding = format!("{name} is {}{}", facts.get(name), rate.unwrap_or_default());
    if kept > 0 && kept >= a_day.unwrap_or(0) {
        return ok(finding);
    }
    let wanted = a_day.unwrap_or(0).max(1024 * MB).div_ceil(unit);
    let value = if facts.major.since(13) { format!("'{wanted}MB'") } else { wanted.to_string() };
    let every = facts.get("checkpoint_timeout");
    advice(
        format!("{finding}; each checkpoint (every {every} or sooner) removes the WAL beyond that"),
        format!("if the disk has room, ALTER SYSTEM SET {name} = {value}; SELECT pg_reload_conf();"),
    )
}

fn backups(found: &Examination) -> Judgement {
    const NEED: &str = "a table that is truncated or dropped comes back only from a base backup";
    match found.backups.as_deref() {
        None => advice(format!("no repository was named; {NEED}"), "name yours: walrow doctor REPOSITORY -d ..."),
        Some([]) => problem(format!("the WAL leads on from no backup in the repository; {NEED}"), "take a backup"),
        Some([oldest, ..]) => {
            let end = oldest.end_time.map_or_else(|| format!("LSN {}", oldest.span.end), |time| time.to_string());
            ok(format!("any table can be had as it was at any moment since {end}, from backup {}", oldest.name))
        }
    }
}

fn unlogged(facts: &Facts) -> Judgement {
    match facts.get("unlogged") {
        "" => ok("this database has no unlogged table"),
        names => advice(format!("not in the WAL: {names}"), "ALTER TABLE ... SET LOGGED, for each whose rows matter"),
    }
}

/// An error's cause and remedy.
fn parts(error: &str) -> (String, String) {
    let part = |label| error.lines().filter_map(|line| line.strip_prefix(label)).next_back().map(str::to_owned);
    (part("cause: ").unwrap_or_else(|| error.into()), part("remedy: ").unwrap_or_default())
}

fn catalog(found: &Examination) -> Judgement {
    match found.catalog_error.as_deref().map(parts) {
        None => ok("the role can read the table definitions"),
        Some((cause, remedy)) => problem(format!("the role cannot read the table definitions: {cause}"), remedy),
    }
}

fn replication(found: &Examination) -> Judgement {
    match found.stream_error.as_deref().map(parts) {
        None => ok("the role can stream WAL"),
        Some(_) if !found.facts.get("service").is_empty() && found.span.is_none() => problem(
            "this looks like RDS, Aurora, Cloud SQL or Azure, which give no access to WAL",
            "rely on the service's point-in-time restore, and on a logical slot for capturing changes",
        ),
        Some((cause, remedy)) => advice(format!("WAL can be read only from files: {cause}"), remedy),
    }
}

fn undo(facts: &Facts) -> Judgement {
    let change = match facts.major.since(15) {
        true => format!("GRANT SET ON PARAMETER session_replication_role TO {};", facts.get("role")),
        false => "run the script as a superuser".into(),
    };
    match facts.may_silence_triggers {
        true => ok("the role can run an undo script without firing triggers"),
        false => advice("for this role an undo script needs --keep-triggers, and triggers then fire again", change),
    }
}
