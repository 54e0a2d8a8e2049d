//! A thread pool in which the thread that waits for a task works too.
//!
//! So `jobs` threads are busy in all, the caller included, and with one job no thread is started.

use std::collections::VecDeque;
use std::sync::mpsc::{Receiver, sync_channel};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::thread;

/// Values nest as deeply as the server's stack allowed, and printing them recurses. Unoptimised frames are larger.
pub(super) const DEEP_STACK: usize = if cfg!(debug_assertions) { 320 << 20 } else { 64 << 20 };

type Job = Box<dyn FnOnce() + Send>;

#[derive(Default)]
struct Queue {
    jobs: VecDeque<Job>,
    sleepers: usize,
    closed: bool,
}

#[derive(Default)]
struct Shared {
    queue: Mutex<Queue>,
    filled: Condvar,
}

/// A panic elsewhere is reported by whoever waits for that thread, so poison is ignored.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Shared {
    fn next_job(&self) -> Option<Job> {
        let mut queue = lock(&self.queue);
        while !queue.closed {
            if let Some(job) = queue.jobs.pop_front() {
                return Some(job);
            }
            queue.sleepers += 1;
            queue = self.filled.wait(queue).unwrap_or_else(PoisonError::into_inner);
            queue.sleepers -= 1;
        }
        None
    }
}

pub(crate) struct Pool {
    shared: Arc<Shared>,
    jobs: usize,
}

/// The result of a job, to come.
pub(crate) struct Task<T>(Receiver<T>);

impl<T> Task<T> {
    /// The result, if the job is done.
    pub fn poll(&self) -> Option<T> {
        self.0.try_recv().ok()
    }
}

impl Pool {
    pub fn new(jobs: usize) -> Self {
        let shared = Arc::new(Shared::default());
        let start = |_: &usize| {
            let shared = Arc::clone(&shared);
            let work = move || std::iter::from_fn(|| shared.next_job()).for_each(|job| job());
            thread::Builder::new().name("walrow worker".into()).stack_size(DEEP_STACK).spawn(work).is_ok()
        };
        // A thread that the system refuses only costs speed.
        let jobs = 1 + (1..jobs).take_while(start).count();
        Self { shared, jobs }
    }

    /// How many tasks a stage keeps in flight, so that no thread runs dry.
    pub fn depth(&self) -> usize {
        if self.jobs == 1 { 1 } else { (3 * self.jobs).min(self.jobs + 16) }
    }

    pub fn jobs(&self) -> usize {
        self.jobs
    }

    pub fn spawn<T: Send + 'static>(&self, job: impl FnOnce() -> T + Send + 'static) -> Task<T> {
        let (sender, receiver) = sync_channel(1);
        let mut queue = lock(&self.shared.queue);
        // Nobody listens if the task was dropped, and then the result is not needed.
        queue.jobs.push_back(Box::new(move || drop(sender.send(job()))));
        let wake = queue.sleepers > 0;
        drop(queue);
        if wake {
            self.shared.filled.notify_one();
        }
        Task(receiver)
    }

    /// The same, but that a job which `is_small` is done at once, since waking another thread would take longer.
    pub fn spawn_unless<T: Send + 'static>(&self, is_small: bool, job: impl FnOnce() -> T + Send + 'static) -> Task<T> {
        if !is_small {
            return self.spawn(job);
        }
        let (sender, receiver) = sync_channel(1);
        drop(sender.send(job()));
        Task(receiver)
    }

    /// Runs queued jobs until `task` is done.
    pub fn wait<T>(&self, task: Task<T>) -> T {
        loop {
            if let Some(result) = task.poll() {
                return result;
            }
            if !self.help() {
                return task.0.recv().expect("a worker thread panicked");
            }
        }
    }

    /// Runs one queued job; false if there is none.
    pub fn help(&self) -> bool {
        let job = lock(&self.shared.queue).jobs.pop_front();
        job.map(|job| job()).is_some()
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        let mut queue = lock(&self.shared.queue);
        queue.closed = true;
        queue.jobs.clear();
        self.shared.filled.notify_all();
    }
}

/// Runs `work` with a stack as deep as a worker's, since it will do a worker's jobs while it waits.
pub(crate) fn with_deep_stack<T: Send>(work: impl FnOnce() -> T + Send) -> std::io::Result<T> {
    thread::scope(|scope| {
        let thread = thread::Builder::new().name("walrow".into()).stack_size(DEEP_STACK).spawn_scoped(scope, work)?;
        Ok(thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
    })
}

/// Frees something of many small parts on a thread of its own, which a process that is ending need not wait for.
pub(crate) fn drop_elsewhere(value: impl Send + 'static) {
    // If there is no thread to be had, it is dropped here.
    drop(thread::Builder::new().name("walrow clean-up".into()).stack_size(DEEP_STACK).spawn(|| drop(value)));
}
