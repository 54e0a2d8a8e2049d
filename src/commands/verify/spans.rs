//! What can be recovered from each backup.

use super::stretches::Branch;
use super::{Kind, Problems};
use crate::base::{Lsn, Timeline, Timestamp};
use crate::run::{Options, inputs};
use crate::source::{Checker, Listed, RecoveryStart, SourceError};

#[derive(Clone, Copy, PartialEq, Eq, derive_more::Display)]
pub(super) enum Files {
    #[display("checked")]
    Checked,
    #[display("no checksums")]
    NoChecksums,
    #[display("not read")]
    NotRead,
    #[display("damaged")]
    Damaged,
}

/// How far sound WAL leads on from a backup's start.
#[derive(Clone, Copy)]
pub(super) struct Reach {
    pub timeline: Timeline,
    pub lsn: Lsn,
    pub last_commit: Option<Timestamp>,
}

pub(super) struct Verdict<'a> {
    pub backup: &'a Listed,
    pub files: Files,
    /// `None` if nothing can be recovered from it.
    pub reach: Option<Reach>,
}

pub(super) struct Backups<'a> {
    pub branches: &'a [Branch],
    pub options: &'a Options,
    pub reads_files: bool,
}

impl Backups<'_> {
    /// A parent comes before its children.
    pub fn check<'a>(&self, backups: &'a [Listed], problems: &mut Problems) -> Vec<Verdict<'a>> {
        let (checker, mut verdicts) = (Checker::new(self.options.threads()), Vec::<Verdict<'_>>::new());
        for backup in backups {
            let name = &backup.name;
            let read = self.read(backup, &checker);
            let mut files = *read.as_ref().unwrap_or(&Files::Damaged);
            for error in read.err().into_iter().chain(checker.take_failures()) {
                problems.add_error(Kind::Backup, &error);
                files = Files::Damaged;
            }
            let is_parent = |it: &&Verdict<'_>| Some(&it.backup.name) == backup.parent.as_ref();
            if let Some(parent) =
                verdicts.iter().find(is_parent).filter(|it| it.files == Files::Damaged && files != it.files)
            {
                problems.add(Kind::Backup, format!("{name}: it rests on {}, which is damaged", parent.backup.name));
                files = Files::Damaged;
            }
            let reach = self.reach(backup);
            if reach.is_none() {
                let (start, end) = (backup.span.start, backup.span.end);
                let message = format!(
                    "{name}: the WAL that makes it consistent, from LSN {start} to {end}, is not whole in this archive"
                );
                problems.add(Kind::Backup, message);
            }
            verdicts.push(Verdict { backup, files, reach: reach.filter(|_| files != Files::Damaged) });
        }
        verdicts
    }

    fn read(&self, backup: &Listed, checker: &Checker) -> Result<Files, SourceError> {
        if !self.reads_files {
            return Ok(Files::NotRead);
        }
        let directory = backup.open(&inputs::files(self.options))?;
        RecoveryStart::read(&directory)?;
        Ok(if directory.check(checker) { Files::Checked } else { Files::NoChecksums })
    }

    /// On the newest timeline that it gets to.
    fn reach(&self, backup: &Listed) -> Option<Reach> {
        let own = || self.branches.iter().filter(|branch| backup.is_of(branch.geometry));
        own().rev().filter(|last| last.history.holds(backup.timeline, backup.span.end)).find_map(|last| {
            let (mut lsn, mut last_commit, mut reached) = (backup.span.start, None, None);
            for branch in own() {
                let Some(span) = last.history.span(branch.history.timeline).filter(|span| lsn < span.end) else {
                    continue;
                };
                if let Some(stretch) = branch.stretches.iter().find(|stretch| stretch.span.contains(&lsn)) {
                    // The time of a commit beyond the fork would be of another history.
                    last_commit = stretch.last_commit.filter(|_| stretch.span.end <= span.end).or(last_commit);
                    (lsn, reached) = (stretch.span.end.min(span.end), Some(branch.history.timeline));
                }
            }
            let timeline = reached.filter(|&timeline| timeline == last.history.timeline && lsn >= backup.span.end)?;
            let is_on_it = last.history.span(timeline).is_some_and(|span| span.start <= lsn);
            is_on_it.then_some(Reach { timeline, lsn, last_commit: last_commit.max(backup.end_time) })
        })
    }
}
