//! A seeded fuzzer for the unit tests: it damages good inputs, and a parser must neither panic nor allocate wildly.
//!
//! `WALROW_TEST_SEED` varies the damage, and `WALROW_FUZZ_FACTOR` multiplies the number of rounds.

use std::panic::{AssertUnwindSafe, catch_unwind};

use fastrand::Rng;

/// The lengths and counts at which parsers tend to go wrong.
const EDGES: [u32; 12] =
    [0, 1, 0x7F, 0x80, 0xFF, 0x7FFF, 0xFFFF, 0x0FFF_FFFF, 0x3FFF_FFFF, 0x7FFF_FFFF, 0x8000_0000, u32::MAX];

/// What a parser may take whatever its input's size, and for each byte of that: pglz and lz4 expand up to 255 times.
const ALLOWANCE: (u64, u64) = (4 << 20, 1024);

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |text| text.parse().unwrap())
}

fn damage(bytes: &mut Vec<u8>, other: &[u8], rng: &mut Rng) {
    let at = rng.usize(..=bytes.len());
    let (rest, edge) = (bytes.len() - at, EDGES[rng.usize(..EDGES.len())]);
    let mut overwrite = |at: usize, new: &[u8]| bytes.iter_mut().skip(at).zip(new).for_each(|(old, new)| *old = *new);
    match rng.u8(..10) {
        0 => overwrite(at, &[rng.u8(..)]),
        1 => overwrite(at & !3, &edge.to_le_bytes()),
        2 => overwrite(at, &edge.to_le_bytes()[..rng.usize(1..=4)]),
        3 => overwrite(at, &edge.to_be_bytes()),
        4 => bytes.truncate(at),
        5 => drop(bytes.drain(at..at + rng.usize(..=rest.min(16)))),
        6 => drop(bytes.splice(at..at, other.iter().skip(rng.usize(..=other.len())).take(rng.usize(..64)).copied())),
        7 => bytes.iter_mut().skip(at).take(1).for_each(|byte| *byte = byte.wrapping_add_signed(rng.i8(-8..=8))),
        _ => bytes.iter_mut().skip(at).take(1).for_each(|byte| *byte ^= 1 << rng.u8(..8)),
    }
}

/// Gives `parse` each sample, which it must accept, and `rounds` damaged ones. It is told which sample they come from.
#[track_caller]
pub(crate) fn fuzz(samples: &[impl AsRef<[u8]>], rounds: u64, mut parse: impl FnMut(usize, &[u8]) -> bool) {
    for (index, sample) in samples.iter().enumerate() {
        assert!(parse(index, sample.as_ref()), "sample {index} is refused: {}", sample.as_ref().escape_ascii());
    }
    let mut rng = Rng::with_seed(setting("WALROW_TEST_SEED", 1));
    for _ in 0..rounds * setting("WALROW_FUZZ_FACTOR", 1) {
        let index = rng.usize(..samples.len());
        let mut bytes = samples[index].as_ref().to_vec();
        for _ in 0..rng.u8(1..=3) {
            damage(&mut bytes, samples[rng.usize(..samples.len())].as_ref(), &mut rng);
        }
        let mut has_panicked = false;
        let usage = allocation_counter::measure(|| {
            has_panicked = catch_unwind(AssertUnwindSafe(|| parse(index, &bytes))).is_err();
        });
        let shown = || bytes[..bytes.len().min(2000)].escape_ascii();
        assert!(!has_panicked, "a panic on sample {index}, damaged to: {}", shown());
        let (taken, allowed) = (usage.bytes_max, ALLOWANCE.0 + ALLOWANCE.1 * bytes.len() as u64);
        assert!(taken <= allowed, "{taken} bytes allocated for sample {index}, damaged to: {}", shown());
    }
}

#[test]
#[should_panic(expected = "bytes allocated")]
fn an_allocation_sized_by_an_unchecked_length_is_found() {
    fuzz(&[[1, 0, 0, 0]], 1000, |_, bytes| {
        bytes.first_chunk().is_some_and(|len| Vec::<u8>::with_capacity(u32::from_le_bytes(*len) as usize).is_empty())
    });
}

#[test]
#[should_panic(expected = "a panic on sample 0")]
fn an_unchecked_index_is_found() {
    fuzz(&[[1, 7]], 1000, |_, bytes| bytes[usize::from(bytes[0])] == 7);
}
