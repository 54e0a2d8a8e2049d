//! A record's CRC-32C, which covers what follows the header, then the header up to the checksum itself.
//!
//! Most records are under 200 bytes, where a general routine spends its time on set-up and on the odd bytes at the end.
//! The kernel here pads the *front* to a whole word instead, which takes no branch.

use crate::base::{Major, V9_5};

/// The way that this processor computes a checksum.
#[derive(Clone, Copy)]
pub(super) struct Kernel {
    /// True only if the processor has all that [`x86`] asks for.
    #[cfg(target_arch = "x86_64")]
    is_x86: bool,
}

/// Runs `work` with the best kernel. If `work` is inlined, so is the kernel.
#[inline(always)]
pub(super) fn with_kernel<T>(work: impl FnOnce(Kernel) -> T) -> T {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("sse4.2") && is_x86_feature_detected!("pclmulqdq") {
        #[target_feature(enable = "sse4.2,pclmulqdq")]
        fn on_x86<T>(work: impl FnOnce(Kernel) -> T) -> T {
            work(Kernel { is_x86: true })
        }
        // SAFETY: the processor has both features.
        #[allow(unsafe_code)]
        return unsafe { on_x86(work) };
    }
    work(Kernel {
        #[cfg(target_arch = "x86_64")]
        is_x86: false,
    })
}

impl Kernel {
    #[inline(always)]
    pub fn checksum(self, header: &[u8; 20], body: &[u8]) -> u32 {
        #[cfg(target_arch = "x86_64")]
        if self.is_x86 && body.len() >= 8 {
            // SAFETY: see `is_x86`.
            #[allow(unsafe_code)]
            return unsafe { x86::checksum(header, body) };
        }
        portable(header, body)
    }
}

/// The checksum of 9.4: the table of the reflected CRC-32, but used from the high end, which no standard does.
pub(super) fn legacy(parts: &[&[u8]]) -> u32 {
    const TABLE: [u32; 256] = {
        let (mut table, mut step) = ([0; 256], 0);
        while step < 256 * 8 {
            let state = if step % 8 == 0 { step as u32 / 8 } else { table[step / 8] };
            table[step / 8] = if state & 1 == 1 { state >> 1 ^ 0xEDB8_8320 } else { state >> 1 };
            step += 1;
        }
        table
    };
    !parts
        .iter()
        .copied()
        .flatten()
        .fold(u32::MAX, |state, &byte| TABLE[usize::from((state >> 24) as u8 ^ byte)] ^ state << 8)
}

/// That of `pg_control` or a relation map.
pub(crate) fn of_file(bytes: &[u8], major: Major) -> u32 {
    if major.since(V9_5) { crc32c::crc32c(bytes) } else { legacy(&[bytes]) }
}

/// For a record here and there.
pub(super) fn checksum(header: &[u8; 20], body: &[u8]) -> u32 {
    with_kernel(|kernel| kernel.checksum(header, body))
}

#[inline(never)]
fn portable(header: &[u8; 20], body: &[u8]) -> u32 {
    crc32c::crc32c_append(crc32c::crc32c(body), header)
}

#[cfg(target_arch = "x86_64")]
mod x86 {
    use std::arch::x86_64::{_mm_clmulepi64_si128, _mm_crc32_u32, _mm_crc32_u64, _mm_cvtsi64_si128, _mm_cvtsi128_si64};

    const POLYNOMIAL: u32 = 0x82F6_3B78;
    /// In words. Each block's checksum is computed apart, so that the processor works on several at once.
    const BLOCK: usize = 16;

    /// For each count of zero bytes, the state that those bytes turn into the usual initial one.
    const BEFORE_ZEROS: [u32; 8] = {
        let (mut states, mut state, mut bit) = ([0; 8], u32::MAX, 0);
        while bit < 64 {
            if bit % 8 == 0 {
                states[bit / 8] = state;
            }
            state = if state >> 31 == 1 { (state ^ POLYNOMIAL) << 1 | 1 } else { state << 1 };
            bit += 1;
        }
        states
    };

    /// The power of x that carries a state past a block, less the 33 that multiplying and reducing add.
    const PAST_BLOCK: u32 = {
        let (mut factor, mut power) = (1 << 31, 0);
        while power < 64 * BLOCK - 33 {
            factor = if factor & 1 == 1 { factor >> 1 ^ POLYNOMIAL } else { factor >> 1 };
            power += 1;
        }
        factor
    };

    #[inline]
    #[target_feature(enable = "sse4.2")]
    fn append(mut state: u64, words: &[[u8; 8]]) -> u64 {
        for word in words {
            state = _mm_crc32_u64(state, u64::from_le_bytes(*word));
        }
        state
    }

    /// Also returns the words that fill no block.
    #[inline(never)]
    #[target_feature(enable = "sse4.2,pclmulqdq")]
    fn append_blocks(mut state: u64, words: &[[u8; 8]]) -> (u64, &[[u8; 8]]) {
        let (blocks, rest) = words.as_chunks::<BLOCK>();
        for block in blocks {
            let carried =
                _mm_clmulepi64_si128(_mm_cvtsi64_si128(state as i64), _mm_cvtsi64_si128(PAST_BLOCK.into()), 0);
            state = _mm_crc32_u64(0, _mm_cvtsi128_si64(carried) as u64) ^ append(0, block);
        }
        (state, rest)
    }

    /// `body` has at least 8 bytes. It names no features, since it could then not be forced into its caller's loop.
    ///
    /// # Safety
    /// The processor must have SSE 4.2 and PCLMULQDQ.
    #[inline(always)]
    #[allow(unsafe_code)]
    pub unsafe fn checksum(header: &[u8; 20], body: &[u8]) -> u32 {
        let zeros = body.len().wrapping_neg() % 8;
        let first = body.first_chunk().map_or(0, |word| u64::from_le_bytes(*word) << (8 * zeros));
        let mut rest = body[8 - zeros..].as_chunks().0;
        // SAFETY: these calls ask only for the two features.
        unsafe {
            let mut state = _mm_crc32_u64(BEFORE_ZEROS[zeros].into(), first);
            if rest.len() >= BLOCK {
                (state, rest) = append_blocks(state, rest);
            }
            // Halving steps take fewer instructions than a loop.
            for size in [8, 4, 2, 1] {
                if let Some(words) = rest.split_off(..size) {
                    state = append(state, words);
                }
            }
            state = append(state, header.as_chunks().0);
            !_mm_crc32_u32(state as u32, u32::from_le_bytes([header[16], header[17], header[18], header[19]]))
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_kernel_agrees_with_its_portable_twin_at_every_length() {
        let bytes: Vec<u8> = (0..700u32).map(|i| (i.wrapping_mul(2_654_435_761) >> 13) as u8).collect();
        let (header, body) = bytes.split_first_chunk().unwrap();
        for len in 0..body.len() {
            assert_eq!(super::checksum(header, &body[..len]), super::portable(header, &body[..len]), "{len}");
        }
    }
}
