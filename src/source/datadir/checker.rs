//! The work of reading every file of some backups.

use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

use crate::base::{Set, lock};
use crate::source::SourceError;

/// After so many, the rest of a backup is not read.
const MAX_FAILURES: usize = 100;

pub(crate) struct Checker {
    threads: usize,
    /// What several backups share, and has been found sound.
    pub(in crate::source) sound: Mutex<Set<String>>,
    failures: Mutex<Vec<SourceError>>,
}

impl Checker {
    pub fn new(threads: usize) -> Self {
        Self { threads, sound: Mutex::default(), failures: Mutex::default() }
    }

    /// Those since it was last asked.
    pub fn take_failures(&self) -> Vec<SourceError> {
        let mut failures = std::mem::take(&mut *lock(&self.failures));
        failures.sort_by_cached_key(ToString::to_string);
        failures
    }

    pub(super) fn fail(&self, error: SourceError) {
        let mut failures = lock(&self.failures);
        if failures.len() < MAX_FAILURES {
            failures.push(error);
        }
    }

    /// On all threads.
    pub(in crate::source) fn each<T: Sync>(&self, items: &[T], check: impl Fn(&T) -> Result<(), SourceError> + Sync) {
        let next = AtomicUsize::new(0);
        let work = || {
            while let Some(item) = items.get(next.fetch_add(1, Ordering::Relaxed))
                && lock(&self.failures).len() < MAX_FAILURES
            {
                check(item).unwrap_or_else(|error| self.fail(error));
            }
        };
        thread::scope(|scope| {
            // A thread that the system refuses only costs speed.
            (1..self.threads).for_each(|_| _ = thread::Builder::new().spawn_scoped(scope, work));
            work();
        });
    }
}
