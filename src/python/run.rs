//! A run on a thread of its own, which never touches Python, and the wait for what it gives.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc::{Receiver, RecvTimeoutError, SyncSender, sync_channel};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use pyo3::prelude::*;

use super::{LossError, raised};
use crate::base::lock;
use crate::run::{Error, Notice, Observer, Options, Report};

/// How often a wait looks for Ctrl-C.
const TICK: Duration = Duration::from_millis(50);
/// How far the run gets ahead of its reader.
const AHEAD: usize = 2;

enum Message<T> {
    Item(T),
    End(Box<Result<Report, Error>>),
}

pub(super) struct Outbox<T>(SyncSender<Message<T>>);

impl<T> Outbox<T> {
    pub fn send(&self, item: T) -> Result<(), Error> {
        self.0.send(Message::Item(item)).map_err(|_| Error::Cancelled)
    }
}

#[derive(Default)]
struct Watcher {
    is_cancelled: AtomicBool,
    untold: Mutex<Vec<Notice>>,
}

impl Observer for Watcher {
    fn notice(&self, notice: &Notice) {
        lock(&self.untold).push(notice.clone());
    }

    fn is_cancelled(&self) -> bool {
        self.is_cancelled.load(Relaxed)
    }
}

/// Dropping it cancels the run.
pub(super) struct Run<T> {
    /// `None` once it has ended.
    inbox: Option<Receiver<Message<T>>>,
    watcher: Arc<Watcher>,
    allows_loss: bool,
    pub losses: Arc<Mutex<Vec<String>>>,
}

pub(super) enum Step<T> {
    Item(T),
    End,
    Waiting,
}

impl<T: Send + 'static> Run<T> {
    pub fn start(
        mut options: Options,
        allows_loss: bool,
        work: impl FnOnce(Options, &Outbox<T>) -> Result<Report, Error> + Send + 'static,
    ) -> PyResult<Self> {
        let (watcher, (outbox, inbox)) = (Arc::<Watcher>::default(), sync_channel(AHEAD));
        options.observer = Some(Arc::clone(&watcher) as _);
        let run = move || {
            let outbox = Outbox(outbox);
            let outcome = work(options, &outbox).map_err(Error::unwrapped);
            drop(outbox.0.send(Message::End(Box::new(outcome))));
        };
        // As deep as the stack of the command's main thread.
        let thread = std::thread::Builder::new().name("walrow".into()).stack_size(8 << 20);
        thread.spawn(run).map_err(|error| raised(Error::Thread(error)))?;
        Ok(Self { inbox: Some(inbox), watcher, allows_loss, losses: Arc::default() })
    }

    /// Waits a moment, without the GIL. After Ctrl-C it can be asked again, and nothing is lost.
    pub fn step(&mut self, python: Python<'_>) -> PyResult<Step<T>> {
        python.check_signals()?;
        self.tell(python)?;
        let Some(inbox) = &mut self.inbox else { return Ok(Step::End) };
        // A receiver can be lent to another thread only as a whole.
        let inbox = &mut *inbox;
        let outcome = match python.detach(move || (*{ inbox }).recv_timeout(TICK)) {
            Ok(Message::Item(item)) => return Ok(Step::Item(item)),
            Err(RecvTimeoutError::Timeout) => return Ok(Step::Waiting),
            Ok(Message::End(outcome)) => outcome.map_err(raised),
            Err(RecvTimeoutError::Disconnected) => Err(super::Error::new_err("walrow has crashed; please report that")),
        };
        self.inbox = None;
        let losses = Vec::from_iter(outcome?.losses.iter().map(ToString::to_string));
        lock(&self.losses).clone_from(&losses);
        if !losses.is_empty() && !self.allows_loss {
            return Err(LossError::new_err(format!("{}\npass allow_loss=True to have the rest", losses.join("\n"))));
        }
        lock(&self.watcher.untold).extend(losses.into_iter().map(Notice::Warning));
        self.tell(python).map(|()| Step::End)
    }

    fn tell(&self, python: Python<'_>) -> PyResult<()> {
        let untold = std::mem::take(&mut *lock(&self.watcher.untold));
        for notice in untold {
            let level = if matches!(notice, Notice::StartsAt(_) | Notice::Backup { .. }) { "info" } else { "warning" };
            let logger = python.import("logging")?.call_method1("getLogger", ("walrow",))?;
            logger.call_method1(level, ("%s", notice.to_string()))?;
        }
        Ok(())
    }

    pub fn next(&mut self, python: Python<'_>) -> PyResult<Option<T>> {
        loop {
            match self.step(python)? {
                Step::Item(item) => return Ok(Some(item)),
                Step::End => return Ok(None),
                Step::Waiting => {}
            }
        }
    }

    /// For a run that gives one item.
    pub fn only(&mut self, python: Python<'_>) -> PyResult<T> {
        let item = self.next(python)?;
        self.next(python)?;
        item.ok_or_else(|| raised(Error::Cancelled))
    }
}

impl<T> Drop for Run<T> {
    fn drop(&mut self) {
        self.watcher.is_cancelled.store(true, Relaxed);
    }
}
