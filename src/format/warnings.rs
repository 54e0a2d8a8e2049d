//! What a format leaves out, as its plugin does, and the user may not expect.

use std::sync::{Mutex, MutexGuard, PoisonError};

/// Any thread may add one, and each is told once.
#[derive(Default)]
pub(crate) struct Warnings(Mutex<Texts>);

#[derive(Default)]
struct Texts {
    all: Vec<String>,
    told: usize,
}

impl Warnings {
    fn texts(&self) -> MutexGuard<'_, Texts> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn add(&self, text: String) {
        let all = &mut self.texts().all;
        if !all.contains(&text) {
            all.push(text);
        }
    }

    /// Those that no earlier call has given.
    pub fn untold(&self) -> Vec<String> {
        let Texts { all, told } = &mut *self.texts();
        all[std::mem::replace(told, all.len())..].to_vec()
    }

    pub fn sorted(&self) -> Vec<String> {
        let mut all = self.texts().all.clone();
        all.sort_unstable();
        all
    }
}
