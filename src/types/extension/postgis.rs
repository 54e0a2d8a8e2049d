//! PostGIS's `geometry` and `geography`. They are stored as `GSERIALIZED`, version 1 or 2, sent as little-endian
//! extended well-known binary, and printed as that in hex.

use crate::base::Cursor;
use crate::types::{Context, MAX_VALUE_DEPTH, Printed, digits, escape, malformed};

const POINT: u32 = 1;
const LINE_STRING: u32 = 2;
const POLYGON: u32 = 3;
const CIRCULAR_STRING: u32 = 8;
const TRIANGLE: u32 = 14;

/// By PostGIS's number for it: a kind's name, and its number in well-known binary.
#[rustfmt::skip]
const KINDS: [(&str, u32); 16] = [
    ("Geometry", 0), ("Point", 1), ("LineString", 2), ("Polygon", 3), ("MultiPoint", 4), ("MultiLineString", 5),
    ("MultiPolygon", 6), ("GeometryCollection", 7), ("CircularString", 8), ("CompoundCurve", 9), ("CurvePolygon", 10),
    ("MultiCurve", 11), ("MultiSurface", 12), ("PolyhedralSurface", 15), ("Triangle", 17), ("Tin", 16),
];

struct Shapes<'a> {
    data: Cursor<'a>,
    dimensions: usize,
    /// The bits that mark Z and M in each well-known type number.
    marks: u32,
    out: &'a mut Vec<u8>,
}

pub(in crate::types) fn binary(datum: &[u8], _: &Context<'_>, out: &mut Vec<u8>) -> Printed {
    let mut data = Cursor::new(datum);
    let [high, middle, low, flags] = data.array()?;
    // 21 bits, signed.
    let srid = i32::from_be_bytes([0, high, middle, low]) << 11 >> 11;
    let [has_z, has_m, has_box, is_geodetic, is_extended, _, is_version_2] =
        std::array::from_fn(|n| flags >> n & 1 != 0);
    let dimensions = 2 + usize::from(has_z) + usize::from(has_m);
    if is_version_2 && is_extended {
        data.take(8)?;
    }
    if has_box {
        data.items(if is_geodetic { 3 } else { dimensions }, 8)?;
    }
    Shapes { data, dimensions, marks: u32::from(has_z) << 31 | u32::from(has_m) << 30, out }.shape(srid, 0)
}

impl Shapes<'_> {
    fn number(&mut self, number: u32) {
        self.out.extend_from_slice(&number.to_le_bytes());
    }

    fn points(&mut self, count: u32) -> Printed {
        self.out.extend_from_slice(self.data.items(count as usize, 8 * self.dimensions)?);
        Ok(())
    }

    fn counted_points(&mut self, count: u32) -> Printed {
        self.number(count);
        self.points(count)
    }

    fn shape(&mut self, srid: i32, depth: usize) -> Printed {
        const LITTLE_ENDIAN: u8 = 1;
        const QUIET_NAN: u64 = 0x7FF8 << 48;

        let (kind, count) = (self.data.u32()?, self.data.u32()?);
        let Some((_, number)) = KINDS.get(kind as usize).filter(|_| kind != 0 && depth <= MAX_VALUE_DEPTH) else {
            return malformed("a geometry is of an unknown kind or nested too deeply");
        };
        self.out.push(LITTLE_ENDIAN);
        self.number(number | self.marks | u32::from(srid != 0) << 29);
        if srid != 0 {
            self.number(srid.cast_unsigned());
        }
        match (kind, count) {
            (POINT, 0) => (0..self.dimensions).for_each(|_| self.out.extend_from_slice(&QUIET_NAN.to_le_bytes())),
            (POINT, _) => self.points(1)?,
            (LINE_STRING | CIRCULAR_STRING, _) | (TRIANGLE, 0) => self.counted_points(count)?,
            (TRIANGLE, _) => {
                self.number(1);
                self.counted_points(count)?;
            }
            (POLYGON, _) => self.rings(count)?,
            _ => {
                self.number(count);
                (0..count).try_for_each(|_| self.shape(0, depth + 1))?;
            }
        }
        Ok(())
    }

    /// The sizes of all rings come first, padded to 8 bytes. A polygon whose outer ring is empty has none.
    fn rings(&mut self, count: u32) -> Printed {
        let sizes = self.data.items((count as usize).next_multiple_of(2), 4)?.as_chunks().0;
        let empty_end = (sizes.first() == Some(&[0; 4])).then_some(self.out.len() + 4);
        self.number(if empty_end.is_some() { 0 } else { count });
        sizes[..count as usize].iter().try_for_each(|&size| self.counted_points(u32::from_le_bytes(size)))?;
        self.out.truncate(empty_end.unwrap_or(usize::MAX));
        Ok(())
    }
}

pub(in crate::types) fn text(datum: &[u8], cx: &Context<'_>, out: &mut Vec<u8>) -> Printed {
    let start = out.len();
    binary(datum, cx, out)?;
    escape::replace_end(out, start, escape::hex);
    out[start..].make_ascii_uppercase();
    Ok(())
}

/// `postgis_typmod_out`, such as `(PointZ,4326)`.
pub(in crate::types) fn modifier(modifier: i32, out: &mut Vec<u8>) {
    if modifier == 0 {
        return;
    }
    let (srid, kind) = (modifier << 3 >> 11, KINDS.get((modifier >> 2 & 0x3F) as usize));
    out.push(b'(');
    out.extend_from_slice(kind.map_or("Invalid type", |(name, _)| name).as_bytes());
    out.extend_from_slice(["", "M", "Z", "ZM"][(modifier & 3) as usize].as_bytes());
    if srid != 0 {
        out.push(b',');
        digits::signed(srid, out);
    }
    out.push(b')');
}
