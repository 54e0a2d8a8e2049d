//! One decoder's output, for every consumer that starts at the same place with the same request.
//!
//! Invariant: the decoder keeps pace with the fastest listener, and ends with the last. One that falls further behind
//! than the window is told so. A slow client therefore costs bounded memory, and holds up no other.

use std::collections::VecDeque;
use std::io;
use std::ops::ControlFlow;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError, Weak};
use std::time::{Duration, Instant};

use crate::base::{Lsn, Map, Timeline, Timestamp, lock};
use crate::format::FormatOptions;
use crate::live::{LiveDecoder, Pause, Recipient};
use crate::output::{Destination, Messages};
use crate::pgwire::{Refusal, append_message};
use crate::run::{Error, Options};
use crate::source::Hub;
use crate::state::SlotState;

/// How far the decoder runs ahead of the fastest listener.
const LEAD: usize = 1 << 20;
/// How long the start is kept for consumers that are still connecting.
const BOARDING: Duration = Duration::from_secs(5);
/// How soon an idle decoder notices that nobody listens.
const PATIENCE: Duration = Duration::from_millis(100);
/// About what a slot state takes, without the catalog, which it shares.
const MARK_SIZE: usize = 8 << 10;

/// What a consumer asks for.
#[derive(Clone)]
pub(super) struct Order {
    pub options: Options,
    pub format: FormatOptions,
    /// The values of its session's settings. `None` if it cannot share: where a streamed transaction is cut into blocks
    /// depends on where reading began.
    pub settings: Option<Vec<String>>,
}

pub(super) enum Item {
    /// XLogData, ready for the socket, and the highest LSN in it.
    Messages { bytes: Vec<u8>, count: usize, lsn: Lsn },
    /// All before the state's position has come. If it is exact, a run from it prints the items that follow.
    Mark { state: SlotState, is_exact: bool },
    /// The last.
    End(Result<(), (String, String)>),
}

#[derive(Default)]
struct Log {
    /// Each with the size of all that came before it.
    items: VecDeque<(usize, Arc<Item>)>,
    /// How many were dropped from the front.
    dropped: usize,
    size: usize,
    /// The number of the item that each listener takes next.
    listeners: Map<usize, usize>,
    joined: usize,
}

impl Log {
    /// The size of the items from that one on.
    fn size_from(&self, number: usize) -> usize {
        self.items.get(number.saturating_sub(self.dropped)).map_or(0, |(before, _)| self.size - before)
    }

    fn fastest(&self) -> Option<usize> {
        self.listeners.values().max().copied()
    }
}

struct Broadcast {
    order: Order,
    start: SlotState,
    began: Instant,
    log: Mutex<Log>,
    has_grown: Condvar,
    has_room: Condvar,
}

impl Broadcast {
    fn serves(&self, order: &Order, start: &SlotState) -> bool {
        fn request(order: &Order) -> impl PartialEq {
            (&order.settings, order.format.name, &order.format.options, order.options.two_phase)
        }
        order.settings.is_some() && request(order) == request(&self.order) && start.prints_as(&self.start)
    }

    fn join(self: &Arc<Self>, mut log: MutexGuard<'_, Log>) -> Listener {
        let id = log.joined;
        log.joined += 1;
        log.listeners.insert(id, 0);
        Listener { broadcast: Arc::clone(self), id }
    }

    /// False if nobody listens any more.
    fn publish(&self, item: Item) -> bool {
        let is_full = |log: &mut Log| log.fastest().is_some_and(|fastest| log.size_from(fastest) > LEAD);
        let mut log = self.has_room.wait_while(lock(&self.log), is_full).unwrap_or_else(PoisonError::into_inner);
        let (before, Some(fastest)) = (log.size, log.fastest()) else { return false };
        log.size += if let Item::Messages { bytes, .. } = &item { bytes.capacity() } else { MARK_SIZE };
        log.items.push_back((before, Arc::new(item)));
        let is_boarding = log.dropped == 0 && self.order.settings.is_some() && self.began.elapsed() < BOARDING;
        let slowest = log.listeners.values().copied().filter(|&next| next >= log.dropped).min();
        let needed = slowest.filter(|_| !is_boarding).unwrap_or(0);
        while log.dropped < needed
            || log.dropped < fastest && log.size_from(log.dropped) > self.order.options.memory / 4
        {
            log.items.pop_front();
            log.dropped += 1;
        }
        drop(log);
        self.has_grown.notify_all();
        true
    }
}

/// Those that are running.
#[derive(Default)]
pub(super) struct Broadcasts(Mutex<Vec<Weak<Broadcast>>>);

impl Broadcasts {
    /// Joins one that still has its start, or else starts one.
    pub fn listen(&self, order: &Order, start: &SlotState, hub: &Arc<Hub>) -> Result<Listener, Error> {
        let mut running = lock(&self.0);
        running.retain(|broadcast| broadcast.strong_count() > 0);
        for broadcast in running.iter().filter_map(Weak::upgrade).filter(|broadcast| broadcast.serves(order, start)) {
            let log = lock(&broadcast.log);
            if log.dropped == 0 && !log.listeners.is_empty() {
                return Ok(broadcast.join(log));
            }
        }
        let (order, start, began) = (order.clone(), start.clone(), Instant::now());
        let (log, has_grown, has_room) = Default::default();
        let broadcast = Arc::new(Broadcast { order, start, began, log, has_grown, has_room });
        running.push(Arc::downgrade(&broadcast));
        let (listener, hub) = (broadcast.join(lock(&broadcast.log)), Arc::clone(hub));
        let mut publisher = Publisher { broadcast, last_mark: None, last_exact: None, end: None };
        std::thread::Builder::new().spawn(move || publisher.run(&hub)).map_err(Error::Thread)?;
        Ok(listener)
    }
}

pub(super) struct Listener {
    broadcast: Arc<Broadcast>,
    id: usize,
}

/// The next item is gone.
pub(super) struct LeftBehind;

impl Listener {
    /// `None` if none comes in time.
    pub fn next(&mut self, timeout: Duration) -> Result<Option<Arc<Item>>, LeftBehind> {
        let Broadcast { log, has_grown, has_room, .. } = &*self.broadcast;
        let log = lock(log);
        let next = log.listeners.get(&self.id).copied().ok_or(LeftBehind)?;
        let waited = has_grown.wait_timeout_while(log, timeout, |log| next >= log.dropped + log.items.len());
        let (mut log, _) = waited.unwrap_or_else(PoisonError::into_inner);
        let at = next.checked_sub(log.dropped).ok_or(LeftBehind)?;
        let item = log.items.get(at).map(|(_, item)| Arc::clone(item));
        log.listeners.insert(self.id, next + usize::from(item.is_some()));
        if log.size_from(next) > LEAD {
            has_room.notify_one();
        }
        Ok(item)
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        let mut log = lock(&self.broadcast.log);
        log.listeners.remove(&self.id);
        // Those that were left behind would keep the decoder running for nothing.
        let dropped = log.dropped;
        log.listeners.retain(|_, next| *next >= dropped);
        self.broadcast.has_room.notify_one();
    }
}

/// The decoder's end.
struct Publisher {
    broadcast: Arc<Broadcast>,
    /// Unless messages have come since: its position and timeline.
    last_mark: Option<(Lsn, Timeline)>,
    /// When, and the redo point of its restart.
    last_exact: Option<(Instant, Lsn)>,
    end: Option<Result<(), Refusal>>,
}

impl Publisher {
    fn run(&mut self, hub: &Hub) {
        let broadcast = Arc::clone(&self.broadcast);
        let decoder =
            LiveDecoder { options: &broadcast.order.options, format: &broadcast.order.format, hub: Some(hub) };
        self.end = Some(decoder.run(broadcast.start.clone(), self).map_err(Refusal::from));
    }
}

impl Drop for Publisher {
    fn drop(&mut self) {
        self.broadcast.publish(Item::End(match self.end.take() {
            Some(Ok(())) => Ok(()),
            Some(Err(Refusal::Error { sqlstate, message })) => Err((sqlstate, message)),
            Some(Err(Refusal::Gone(_))) | None => Err(("XX000".into(), "the decoder has stopped".into())),
        }));
    }
}

impl Destination for Publisher {
    fn deliver(&mut self, messages: Messages<'_>) -> io::Result<()> {
        let (time, mut lsn, mut count) = (Timestamp::now().0.to_be_bytes(), Lsn(0), 0);
        let mut bytes = Vec::with_capacity(messages.bytes.len() * 3 / 2);
        for message in messages {
            let own = message.lsn.unwrap_or_default();
            let mut header = [b'w'; 25];
            header[1..].copy_from_slice([own.0.to_be_bytes(), own.0.to_be_bytes(), time].as_flattened());
            append_message(Some(b'd'), &[&header, message.value], &mut bytes)?;
            (lsn, count) = (lsn.max(own), count + 1);
        }
        self.last_mark.take_if(|_| count > 0);
        let is_heard = count == 0 || self.broadcast.publish(Item::Messages { bytes, count, lsn });
        if is_heard { Ok(()) } else { Err(io::ErrorKind::BrokenPipe.into()) }
    }

    fn pass_on(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Recipient for Publisher {
    fn pause(&mut self, pause: &mut Pause<'_>) -> Result<ControlFlow<(), Duration>, Error> {
        if let Some(loss) = pause.losses.pop() {
            return Err(Error::Lost { lsn: pause.position, loss });
        }
        let mark = Some((pause.position, pause.timeline()));
        let is_heard = if std::mem::replace(&mut self.last_mark, mark) == mark {
            !lock(&self.broadcast.log).listeners.is_empty()
        } else {
            // A format's memory can be large. But WAL before a new restart point may soon be gone.
            let state = pause.state_at(pause.position);
            let is_due = |(time, redo): (Instant, Lsn)| time.elapsed() >= PATIENCE || redo != state.restart_lsn();
            let exact = self.last_exact.is_none_or(is_due).then(|| pause.exact_state()).flatten();
            self.last_exact = exact.as_ref().map(|it| (Instant::now(), it.restart_lsn())).or(self.last_exact);
            self.broadcast.publish(Item::Mark { is_exact: exact.is_some(), state: exact.unwrap_or(state) })
        };
        Ok(if is_heard { ControlFlow::Continue(PATIENCE) } else { ControlFlow::Break(()) })
    }
}
