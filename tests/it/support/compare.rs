//! Compares two outputs message by message.

use std::collections::HashMap;

/// Fails, showing the first difference, unless both sides hold the same messages and at least one.
#[track_caller]
pub fn assert_same_output(what: &str, format: &str, expected: &[u8], actual: &[u8]) {
    assert!(!(expected.is_empty() && actual.is_empty()), "{what}: both sides are empty, so nothing is checked");
    let (expected, actual) = (messages(format, expected), messages(format, actual));
    let Some(at) = (0..expected.len().max(actual.len())).find(|&at| expected.get(at) != actual.get(at)) else { return };
    let [want, got] = [&expected, &actual].map(|side| side.get(at).copied().unwrap_or(b"<end of output>"));
    let column = want.iter().zip(got).take_while(|(a, b)| a == b).count().saturating_sub(80);
    let [want, got] = [want, got].map(|message| message[column..message.len().min(column + 240)].escape_ascii());
    panic!(
        "{what}: message {} of {}, from byte {column}\n  postgres: {want}\n  walrow:   {got}",
        at + 1,
        expected.len()
    );
}

/// Lines, or pgoutput's messages. A Relation or Type that repeats the last one for its object is dropped, since the
/// server sends one whenever a cache was invalidated.
pub fn messages<'a>(format: &str, output: &'a [u8]) -> Vec<&'a [u8]> {
    if format != "pgoutput" {
        return output.split_inclusive(|&byte| byte == b'\n').collect();
    }
    let mut described = HashMap::new();
    let mut messages = split_pgoutput(output);
    messages
        .retain(|&message| !b"RY".contains(&message[0]) || described.insert(&message[..5], message) != Some(message));
    messages
}

/// Every message of protocol versions 1 to 4, without the newline that follows it.
pub fn split_pgoutput(output: &[u8]) -> Vec<&[u8]> {
    let (mut reader, mut messages, mut in_stream) = (Reader(output), Vec::new(), false);
    while let start @ &[kind, ..] = reader.0 {
        let whole = reader.message(in_stream).is_some() && reader.take(1) == Some(b"\n");
        let (at, shown) = (output.len() - start.len(), start[..start.len().min(60)].escape_ascii());
        assert!(whole, "no whole pgoutput message at byte {at}: {shown}");
        messages.push(&start[..start.len() - reader.0.len() - 1]);
        in_stream = kind == b'S' || (in_stream && kind != b'E');
    }
    messages
}

struct Reader<'a>(&'a [u8]);

impl<'a> Reader<'a> {
    fn take(&mut self, len: usize) -> Option<&'a [u8]> {
        self.0.split_off(..len)
    }

    fn number(&mut self, width: usize) -> Option<usize> {
        Some(self.take(width)?.iter().fold(0, |number, &byte| number << 8 | usize::from(byte)))
    }

    /// Steps over `bytes` bytes and then `strings` C strings.
    fn skip(&mut self, bytes: usize, strings: usize) -> Option<()> {
        self.take(bytes)?;
        (0..strings).try_for_each(|_| self.take(self.0.iter().position(|&byte| byte == 0)? + 1).map(drop))
    }

    fn skip_counted(&mut self) -> Option<()> {
        let len = self.number(4)?;
        self.skip(len, 0)
    }

    fn message(&mut self, in_stream: bool) -> Option<()> {
        let kind = self.take(1)?[0];
        if in_stream && b"RYIUDTM".contains(&kind) {
            self.take(4)?;
        }
        match kind {
            b'B' => self.skip(20, 0),
            b'C' => self.skip(25, 0),
            b'O' => self.skip(8, 1),
            b'Y' => self.skip(4, 2),
            b'b' => self.skip(28, 1),
            b'P' | b'K' | b'p' => self.skip(29, 1),
            b'r' => self.skip(37, 1),
            b'S' => self.skip(5, 0),
            b'E' => Some(()),
            b'c' => self.skip(29, 0),
            // Parallel streaming adds an LSN and a time, and no test's LSN starts with a newline's byte.
            b'A' => self.skip(if self.0.get(8) == Some(&b'\n') { 8 } else { 24 }, 0),
            b'M' => self.skip(9, 1).and_then(|()| self.skip_counted()),
            b'T' => self.number(4).and_then(|tables| self.skip(1 + 4 * tables, 0)),
            b'R' => {
                self.skip(4, 2)?;
                self.take(1)?;
                (0..self.number(2)?).try_for_each(|_| self.skip(1, 1).and_then(|()| self.skip(8, 0)))
            }
            b'I' | b'U' | b'D' => {
                self.take(4)?;
                while b"KON".contains(self.0.first()?) {
                    self.take(1)?;
                    for _ in 0..self.number(2)? {
                        if matches!(self.take(1)?, b"t" | b"b") {
                            self.skip_counted()?;
                        }
                    }
                }
                Some(())
            }
            _ => None,
        }
    }
}
