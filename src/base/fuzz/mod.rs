//! A parser must neither panic nor allocate wildly, whatever its input.
//!
//! A *harness* is a function that calls [`fuzz`] with some good inputs and a parser. [`fuzzed!`] makes it both a unit
//! test, which damages those inputs by a seed, and a part of a target of `cargo fuzz`, which is guided by coverage.

#[cfg(not(test))]
pub(crate) mod guided;
#[cfg(test)]
mod seeded;

use std::panic::{AssertUnwindSafe, catch_unwind};

#[cfg(not(test))]
use guided::drive;
#[cfg(test)]
use seeded::drive;

/// What a parser may take whatever its input's size, and for each byte of that: pglz and lz4 expand up to 255 times.
const ALLOWANCE: (u64, u64) = (4 << 20, 1024);

/// Names a target in `fuzz/fuzz_targets`, and harnesses that belong to it.
macro_rules! fuzzed {
    ($target:ident: $($harness:ident),+ $(,)?) => {$(
        #[cfg(test)]
        mod $harness {
            #[test]
            fn seeded() {
                super::$harness();
            }
        }
        #[cfg(not(test))]
        inventory::submit!($crate::base::fuzz::guided::Harness {
            target: stringify!($target),
            name: concat!(module_path!(), "::", stringify!($harness)),
            run: $harness,
        });
    )+};
}
pub(crate) use fuzzed;

/// Gives `parse` each sample, which it must accept, and then damaged ones: `rounds` of them in a unit test. It is told
/// which sample they come from.
#[track_caller]
pub(crate) fn fuzz(samples: &[impl AsRef<[u8]>], rounds: u64, mut parse: impl FnMut(usize, &[u8]) -> bool) {
    let samples = Vec::from_iter(samples.iter().map(AsRef::as_ref));
    for (index, sample) in samples.iter().enumerate() {
        assert!(parse(index, sample), "sample {index} is refused: {}", sample.escape_ascii());
    }
    drive(&samples, rounds, &mut |index, bytes| {
        let mut has_panicked = false;
        let usage = allocation_counter::measure(|| {
            has_panicked = catch_unwind(AssertUnwindSafe(|| parse(index, bytes))).is_err();
        });
        let shown = || bytes[..bytes.len().min(2000)].escape_ascii();
        assert!(!has_panicked, "a panic on sample {index}, damaged to: {}", shown());
        let (taken, allowed) = (usage.bytes_max, ALLOWANCE.0 + ALLOWANCE.1 * bytes.len() as u64);
        assert!(taken <= allowed, "{taken} bytes allocated for sample {index}, damaged to: {}", shown());
    });
}
