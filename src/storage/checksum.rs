//! A data page's checksum (`storage/checksum_impl.h`): 32 interleaved hashes of its words, folded into 16 bits.

#[rustfmt::skip]
const FIRST_STATES: [u32; 32] = [
    0x5B1F36E9, 0xB8525960, 0x02AB50AA, 0x1DE66D2A, 0x79FF467A, 0x9BB9F8A3, 0x217E7CD2, 0x83E13D2C,
    0xF8D4474F, 0xE39EB970, 0x42C6AE16, 0x993216FA, 0x7B093B5D, 0x98DAFF3C, 0xF718902A, 0x0B1C9CDB,
    0xE58F764B, 0x187636BC, 0x5D7B3BB1, 0xE73DE7DE, 0x92BEC979, 0xCCA6C0B2, 0x304A0979, 0x85AA43D4,
    0x783125BB, 0x6CA8EAA2, 0xE407EAC6, 0x4B5CFC3E, 0x9FBF8C76, 0x15CA20BE, 0xF2CA9FD3, 0x959BD756,
];

/// Whether the page's `pd_checksum` is right for that place in its file.
pub(super) fn is_right(page: &[u8], block: u32) -> bool {
    const FNV_PRIME: u32 = 16_777_619;
    let rows = page.as_chunks::<128>().0;
    let (mut states, mut first) = (FIRST_STATES, rows[0]);
    first[8..10].fill(0);
    for row in [&first].into_iter().chain(&rows[1..]).chain(&[[0; 128]; 2]) {
        for (state, word) in states.iter_mut().zip(row.as_chunks().0) {
            let mixed = *state ^ u32::from_le_bytes(*word);
            *state = mixed.wrapping_mul(FNV_PRIME) ^ mixed >> 17;
        }
    }
    let folded = states.into_iter().fold(block, |folded, state| folded ^ state);
    folded % 65_535 + 1 == u32::from(u16::from_le_bytes([page[8], page[9]]))
}
