//! Damages the samples at random. `WALROW_TEST_SEED` varies that, and `WALROW_FUZZ_FACTOR` multiplies the rounds.

use fastrand::Rng;

/// The lengths and counts at which parsers tend to go wrong.
const EDGES: [u32; 12] =
    [0, 1, 0x7F, 0x80, 0xFF, 0x7FFF, 0xFFFF, 0x0FFF_FFFF, 0x3FFF_FFFF, 0x7FFF_FFFF, 0x8000_0000, u32::MAX];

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

pub(super) fn drive(samples: &[&[u8]], rounds: u64, attempt: &mut dyn FnMut(usize, &[u8])) {
    let mut rng = Rng::with_seed(setting("WALROW_TEST_SEED", 1));
    for _ in 0..rounds * setting("WALROW_FUZZ_FACTOR", 1) {
        let index = rng.usize(..samples.len());
        let mut bytes = samples[index].to_vec();
        for _ in 0..rng.u8(1..=3) {
            damage(&mut bytes, samples[rng.usize(..samples.len())], &mut rng);
        }
        attempt(index, &bytes);
    }
}

#[test]
#[should_panic(expected = "bytes allocated")]
fn an_allocation_sized_by_an_unchecked_length_is_found() {
    super::fuzz(&[[1, 0, 0, 0]], 1000, |_, bytes| {
        bytes.first_chunk().is_some_and(|len| Vec::<u8>::with_capacity(u32::from_le_bytes(*len) as usize).is_empty())
    });
}

#[test]
#[should_panic(expected = "a panic on sample 0")]
fn an_unchecked_index_is_found() {
    super::fuzz(&[[1, 7]], 1000, |_, bytes| bytes[usize::from(bytes[0])] == 7);
}
