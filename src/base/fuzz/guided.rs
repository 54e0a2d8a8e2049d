//! Hands libFuzzer's inputs to the harnesses. An input is a byte that picks a parser, two that pick a sample, and the
//! bytes to parse.
//!
//! A parser borrows from its harness, so each call of `fuzz` stays where it is, on a thread of its own, and waits.

use std::cell::RefCell;
use std::path::Path;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::{fs, thread};

use crate::base::pool::DEEP_STACK;

pub(crate) struct Harness {
    pub target: &'static str,
    pub name: &'static str,
    pub run: fn(),
}

inventory::collect!(Harness);

/// A call of `fuzz` that waits for inputs.
struct Parser {
    samples: Vec<Vec<u8>>,
    inputs: Sender<(usize, Vec<u8>)>,
    done: Receiver<()>,
}

thread_local! {
    /// How many calls of `fuzz` this thread passes over, and whom to tell of the next.
    static WANTED: RefCell<Option<(usize, Sender<Parser>)>> = const { RefCell::new(None) };
}

pub(super) fn drive(samples: &[&[u8]], _rounds: u64, attempt: &mut dyn FnMut(usize, &[u8])) {
    match WANTED.take() {
        Some((0, found)) => {
            let ((inputs, received), (finished, done)) = (channel(), channel());
            found.send(Parser { samples: samples.iter().map(|it| it.to_vec()).collect(), inputs, done }).unwrap();
            for (index, bytes) in received {
                attempt(index, &bytes);
                finished.send(()).unwrap();
            }
        }
        other => WANTED.set(other.map(|(calls, found)| (calls - 1, found))),
    }
}

/// Runs a harness up to a call of `fuzz`, if it has so many.
fn start(harness: &'static Harness, call: usize) -> Option<Parser> {
    let (found, parser) = channel();
    let run = move || {
        WANTED.set(Some((call, found)));
        (harness.run)();
    };
    thread::Builder::new().name(harness.name.into()).stack_size(DEEP_STACK).spawn(run).unwrap();
    parser.recv().ok()
}

/// The parsers of one target of `cargo fuzz`.
pub struct FuzzTarget(Vec<Parser>);

impl FuzzTarget {
    /// Starts the target's harnesses, and adds their samples to the folder `corpus`.
    pub fn start(name: &str, corpus: &Path) -> Self {
        let mut harnesses = Vec::from_iter(inventory::iter::<Harness>().filter(|it| it.target == name));
        harnesses.sort_by_key(|it| it.name);
        let calls = |harness| (0..).map_while(move |call| start(harness, call));
        let parsers = Vec::from_iter(harnesses.into_iter().flat_map(calls));
        assert!(!parsers.is_empty(), "no harness belongs to {name}");
        fs::create_dir_all(corpus).unwrap();
        for (number, parser) in (0_u8..).zip(&parsers) {
            for (index, sample) in (0_u16..).zip(&parser.samples) {
                let input = [&[number][..], &index.to_le_bytes(), sample].concat();
                fs::write(corpus.join(format!("sample-{number}-{index}")), input).unwrap();
            }
        }
        Self(parsers)
    }

    /// Returns once the input is parsed.
    pub fn feed(&self, input: &[u8]) {
        let [number, low, high, bytes @ ..] = input else { return };
        let parser = &self.0[usize::from(*number) % self.0.len()];
        let index = usize::from(u16::from_le_bytes([*low, *high])) % parser.samples.len();
        parser.inputs.send((index, bytes.to_vec())).unwrap();
        parser.done.recv().unwrap();
    }
}
