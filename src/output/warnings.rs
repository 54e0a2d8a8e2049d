//! What a format leaves out, as its plugin does, and the user may not expect.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

const MAX_KEPT: usize = 100_000;

/// Any thread may add one, and each is told once.
#[derive(Clone, Default)]
pub(crate) struct Warnings(Arc<Mutex<Texts>>);

#[derive(Default)]
struct Texts {
    all: BTreeSet<String>,
    untold: Vec<String>,
}

impl Warnings {
    fn texts(&self) -> MutexGuard<'_, Texts> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn add(&self, text: String) {
        let Texts { all, untold } = &mut *self.texts();
        // A run without end would gather them for ever.
        if all.len() >= MAX_KEPT {
            all.clear();
        }
        if all.insert(text.clone()) {
            untold.push(text);
        }
    }

    /// Those that no earlier call has given.
    pub fn untold(&self) -> Vec<String> {
        std::mem::take(&mut self.texts().untold)
    }

    pub fn sorted(&self) -> Vec<String> {
        self.texts().all.iter().cloned().collect()
    }
}
