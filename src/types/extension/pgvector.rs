//! pgvector's `vector`, `halfvec` and `sparsevec`. Their text ignores `extra_float_digits`.

use crate::base::Cursor;
use crate::types::{Context, Printed, digits, float, send};

fn dense<const WIDTH: usize>(datum: &[u8], widen: impl Fn([u8; WIDTH]) -> f32, out: &mut Vec<u8>) -> Printed {
    let dimensions = Cursor::new(datum).u16()?.into();
    out.push(b'[');
    for (index, &element) in Cursor::at(datum, 4)?.items(dimensions, WIDTH)?.as_chunks().0.iter().enumerate() {
        out.extend((index > 0).then_some(b','));
        float::float4(widen(element), float::SHORTEST, out);
    }
    out.push(b']');
    Ok(())
}

pub(in crate::types) fn vector(datum: &[u8], _: &Context<'_>, out: &mut Vec<u8>) -> Printed {
    dense(datum, f32::from_le_bytes, out)
}

pub(in crate::types) fn vector_binary(datum: &[u8], _: &Context<'_>, out: &mut Vec<u8>) -> Printed {
    let mut data = Cursor::new(datum);
    send::swap::<2>(data.take(4)?, out);
    send::swap::<4>(data.rest(), out);
    Ok(())
}

pub(in crate::types) fn halfvec(datum: &[u8], _: &Context<'_>, out: &mut Vec<u8>) -> Printed {
    // A half's bits, moved into a float's places, are too small by the difference of the two exponent biases.
    // pgvector stores no NaN or infinity, for which that would not hold.
    const BIAS: f32 = (1_u128 << 112) as f32;
    let widen = |half| {
        let half = u32::from(u16::from_le_bytes(half));
        f32::from_bits((half & 0x8000) << 16 | (half & 0x7FFF) << 13) * BIAS
    };
    dense(datum, widen, out)
}

pub(in crate::types) fn sparsevec(datum: &[u8], _: &Context<'_>, out: &mut Vec<u8>) -> Printed {
    let mut data = Cursor::new(datum);
    let (dimensions, count, _) = (data.u32()?, data.u32()? as usize, data.u32()?);
    out.push(b'{');
    for (index, &position) in data.items(count, 4)?.as_chunks().0.iter().enumerate() {
        out.extend((index > 0).then_some(b','));
        digits::unsigned(u64::from(u32::from_le_bytes(position)) + 1, out);
        out.push(b':');
        float::float4(data.f32()?, float::SHORTEST, out);
    }
    out.extend_from_slice(b"}/");
    digits::unsigned(dimensions, out);
    Ok(())
}
