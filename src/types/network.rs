//! `inet`, `cidr`, `macaddr` and `macaddr8`.

use super::{Context, Printed, ValueError, digits, escape, malformed};
use crate::base::{Cursor, Out, VecWriter};

/// The family, the bits of the netmask, and the address.
fn parse(datum: &[u8]) -> Result<(u8, u8, &[u8]), ValueError> {
    let mut data = Cursor::new(datum);
    let (family, bits) = (data.u8()?, data.u8()?);
    match family {
        2 => Ok((family, bits, data.take(4)?)),
        3 => Ok((family, bits, data.take(16)?)),
        _ => malformed("a network address has an unknown family"),
    }
}

pub(super) fn text<const IS_CIDR: bool>(datum: &[u8], _: &Context<'_>, out: &mut Vec<u8>) -> Printed {
    let (_, bits, address) = parse(datum)?;
    match address.try_into() {
        Ok(address) => version_6(address, out),
        Err(_) => dotted(address, out),
    }
    if IS_CIDR || usize::from(bits) != 8 * address.len() {
        out.push(b'/');
        digits::unsigned(bits, out);
    }
    Ok(())
}

pub(super) fn binary<const IS_CIDR: bool>(datum: &[u8], _: &Context<'_>, out: &mut Vec<u8>) -> Printed {
    let (family, bits, address) = parse(datum)?;
    out.extend_from_slice(&[family, bits, IS_CIDR.into(), address.len() as u8]);
    out.extend_from_slice(address);
    Ok(())
}

fn dotted(address: &[u8], out: &mut Vec<u8>) {
    let out = &mut VecWriter::new(out);
    for &byte in address {
        digits::small(byte.into(), out);
        out.push(b'.');
    }
    out.take_back(1);
}

fn version_6(address: &[u8; 16], out: &mut Vec<u8>) {
    let words: [u16; 8] = std::array::from_fn(|n| u16::from_be_bytes([address[2 * n], address[2 * n + 1]]));
    // The first of the longest runs of zeros is left out, if it is longer than one.
    let runs = (0..8).map(|start| start..start + words[start..].iter().take_while(|&&word| word == 0).count());
    let gap = runs.rev().max_by_key(ExactSizeIterator::len).filter(|run| run.len() > 1).unwrap_or(8..8);
    let embeds_version_4 = gap == (0..6) || gap == (0..5) && words[5] == 0xFFFF;
    for (index, &word) in words.iter().enumerate() {
        if index == gap.start {
            out.extend_from_slice(b"::");
        } else if !gap.contains(&index) {
            out.extend((index > 0 && index != gap.end).then_some(b':'));
            if index == 6 && embeds_version_4 {
                return dotted(&address[12..], out);
            }
            out.extend((0..=(word | 1).ilog2() / 4).rev().map(|n| escape::hex_digit((word >> (4 * n)) as u8 & 15)));
        }
    }
}

pub(super) fn mac<const LEN: usize>(datum: &[u8], _: &Context<'_>, out: &mut Vec<u8>) -> Printed {
    for byte in Cursor::new(datum).array::<LEN>()? {
        out.extend_from_slice(&[escape::hex_digit(byte >> 4), escape::hex_digit(byte & 15), b':']);
    }
    out.pop();
    Ok(())
}
