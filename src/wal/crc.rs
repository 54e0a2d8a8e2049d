//! A record's CRC-32C.
//!
//! Most records are under 200 bytes, where a general routine spends its time on set-up and on the odd bytes at the end.
//! The kernel here pads the *front* to a whole word instead, which takes no branch.

/// The checksum covers what follows the header, then the header up to the checksum itself.
#[inline]
pub(super) fn checksum(header: &[u8; 20], body: &[u8]) -> u32 {
    #[cfg(target_arch = "x86_64")]
    if (8..512).contains(&body.len()) && is_x86_feature_detected!("sse4.2") {
        // SAFETY: the processor has SSE 4.2, which is all that the kernel asks.
        #[allow(unsafe_code)]
        return unsafe { x86::checksum(header, body) };
    }
    portable(header, body)
}

fn portable(header: &[u8; 20], body: &[u8]) -> u32 {
    crc32c::crc32c_append(crc32c::crc32c(body), header)
}

#[cfg(target_arch = "x86_64")]
mod x86 {
    use std::arch::x86_64::{_mm_crc32_u32, _mm_crc32_u64};

    /// For each count of zero bytes, the state that those bytes turn into the usual initial one.
    const BEFORE_ZEROS: [u32; 8] = {
        const POLYNOMIAL: u32 = 0x82F6_3B78;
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

    /// `body` has at least 8 bytes.
    #[target_feature(enable = "sse4.2")]
    pub fn checksum(header: &[u8; 20], body: &[u8]) -> u32 {
        let zeros = body.len().wrapping_neg() % 8;
        let first = body.first_chunk().map_or(0, |word| u64::from_le_bytes(*word) << (8 * zeros));
        let mut state = _mm_crc32_u64(BEFORE_ZEROS[zeros].into(), first);
        for word in body[8 - zeros..].as_chunks().0 {
            state = _mm_crc32_u64(state, u64::from_le_bytes(*word));
        }
        for word in header.as_chunks().0 {
            state = _mm_crc32_u64(state, u64::from_le_bytes(*word));
        }
        !_mm_crc32_u32(state as u32, u32::from_le_bytes([header[16], header[17], header[18], header[19]]))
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
