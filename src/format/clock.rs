//! Times that mostly fall in the same second as the one before, so that only their fraction is printed anew.

use crate::base::Timestamp;
use crate::types::digits;

const MICROS: i64 = 1_000_000;

pub(crate) struct Clock {
    /// Prints a time, with six digits after its only point if it has one.
    print: fn(Timestamp) -> String,
    second: Option<i64>,
    text: String,
    point: Option<usize>,
}

impl Clock {
    pub const fn new(print: fn(Timestamp) -> String) -> Self {
        Self { print, second: None, text: String::new(), point: None }
    }

    pub fn write(&mut self, time: Timestamp, out: &mut Vec<u8>) {
        if self.second.replace(time.0.div_euclid(MICROS)) != self.second {
            self.text = (self.print)(time);
            self.point = self.text.find('.');
        }
        let start = out.len();
        out.extend_from_slice(self.text.as_bytes());
        if let Some(fraction) = self.point.and_then(|point| out[start + point + 1..].first_chunk_mut::<6>()) {
            fraction.copy_from_slice(&digits::eight(time.0.rem_euclid(MICROS) as u32)[2..]);
        }
    }
}
