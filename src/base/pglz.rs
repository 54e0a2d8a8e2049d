//! PostgreSQL's own compression (`common/pg_lzcompress.c`).
//!
//! A control byte says of the next eight items, lowest bit first, which are literal bytes and which are matches. Where
//! there is room, both are copied in blocks of a fixed size, and what is copied too much is overwritten by what follows.

const BLOCK: usize = 32;

/// Fills exactly `raw` from all of `packed`.
pub(super) fn decompress(mut packed: &[u8], raw: &mut [u8]) -> Option<()> {
    // The bits that are left, below a marker.
    let (mut at, mut control) = (0, 1u32);
    while at < raw.len() {
        if control == 1 {
            control = 0x100 | u32::from(*packed.split_off_first()?);
        }
        // There may be none, but a branch here would be a guess.
        let count = (control.trailing_zeros() as usize).min(raw.len() - at);
        match (packed.first_chunk::<8>(), raw[at..].first_chunk_mut()) {
            (Some(literals), Some(room)) => *room = *literals,
            _ => raw[at..at + count].copy_from_slice(packed.get(..count)?),
        }
        (packed, at, control) = (packed.get(count..)?, at + count, control >> count);
        if control == 1 || at == raw.len() {
            continue;
        }
        let (&[first, low], rest) = packed.split_first_chunk()?;
        let (distance, is_long) = (usize::from(first >> 4) << 8 | usize::from(low), first & 15 == 15);
        let len = usize::from(first & 15) + 3 + usize::from(is_long) * usize::from(*rest.first().unwrap_or(&0));
        packed = rest.get(usize::from(is_long)..)?;
        let len = len.min(raw.len() - at);
        repeat(raw, at.checked_sub(distance).filter(|_| distance > 0)?, at, len);
        (at, control) = (at + len, control >> 1);
    }
    packed.is_empty().then_some(())
}

/// Copies `len` bytes from `from` to `to` as if one at a time, so that a match may overlap itself.
#[inline(always)]
fn repeat(raw: &mut [u8], from: usize, to: usize, len: usize) {
    if to - from >= len.min(BLOCK) && to + len + BLOCK <= raw.len() {
        raw.copy_within(from..from + BLOCK, to);
        for done in (BLOCK..len).step_by(BLOCK) {
            raw.copy_within(from + done..from + done + BLOCK, to + done);
        }
        return;
    }
    // Each copy doubles the stretch that repeats.
    let mut done = 0;
    while done < len {
        let count = (to + done - from).min(len - done);
        raw.copy_within(from..from + count, to + done);
        done += count;
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn it_agrees_with_the_pglz_crate_on_good_and_damaged_data() {
        let mut rng = fastrand::Rng::with_seed(1);
        let mut below = |limit: usize| rng.usize(..limit);
        let mut compared = 0;
        for _ in 0..300 {
            let mut raw = vec![b'a'];
            for _ in 0..below(60) {
                let (distance, longest) = (1 + below(raw.len().min(70)), [10, 400][below(2)]);
                (0..below(longest)).for_each(|_| raw.push(raw[raw.len() - distance]));
                (0..below(12)).for_each(|_| raw.push(below(256) as u8));
            }
            let Some(mut packed) = pglz::compress(&raw, &pglz::Strategy::ALWAYS) else { continue };
            for round in 0..20 {
                let (mut ours, mut theirs) = (vec![0; raw.len()], vec![0; raw.len()]);
                let ours = super::decompress(&packed, &mut ours).map(|()| ours);
                let filled = pglz::decompress_into(&packed, &mut theirs, true);
                assert_eq!(ours, (filled == Some(raw.len())).then_some(theirs));
                assert!(round > 0 || ours.as_ref() == Some(&raw));
                let at = below(packed.len());
                packed[at] ^= 1 << below(8);
            }
            compared += 1;
        }
        assert!(compared > 200);
    }
}
