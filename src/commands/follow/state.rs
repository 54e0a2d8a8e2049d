//! What a run leaves for the next. Numbers are little-endian, and each run of bytes has its length before it as a u64.
//!
//! Format version 2 has the ledger last. Version 1 has none, which is the same as an empty one.

use std::path::Path;

use super::Shape;
use crate::base::{Cursor, Lsn, Malformed, Timestamp};
use crate::run::Error;
use crate::run::ledger::Ledger;
use crate::state::{Folder, SlotState, Stored};

const FILE: Stored = Stored {
    name: "state",
    version: 2,
    problem: "the state cannot be read",
    remedy: "restore it from a backup, or start afresh with --from at the sink's last commit",
};

pub(super) struct State {
    pub shape: Shape,
    /// What the sink said of its end.
    pub mark: Vec<u8>,
    pub slot_state: SlotState,
    pub ledger: Ledger,
    pub saved_at: Timestamp,
    /// The end of the server's log, as last heard.
    pub server_end: Lsn,
    /// All that was committed before this time has been delivered.
    pub current_at: Timestamp,
}

impl State {
    fn to_bytes(&self) -> Vec<u8> {
        let numbers = [self.saved_at.0.cast_unsigned(), self.server_end.0, self.current_at.0.cast_unsigned()];
        let mut bytes =
            Vec::from_iter(numbers.into_iter().chain([self.shape.0.len() as u64]).flat_map(u64::to_le_bytes));
        let shape = self.shape.0.iter().flat_map(|(name, value)| [name.as_bytes(), value.as_bytes()]);
        for field in shape.chain([&self.mark[..], &self.slot_state.to_bytes(), &self.ledger.to_bytes()]) {
            bytes.extend((field.len() as u64).to_le_bytes());
            bytes.extend_from_slice(field);
        }
        bytes
    }

    fn parse(version: u32, mut data: Cursor<'_>) -> Result<Self, Malformed> {
        let (saved_at, server_end, current_at) = (Timestamp(data.i64()?), Lsn(data.u64()?), Timestamp(data.i64()?));
        let count = data.u64()?;
        let mut field = || data.u64().and_then(|len| data.take(len as usize));
        let mut text = || field().map(|bytes| String::from_utf8_lossy(bytes).into_owned());
        let shape = Shape((0..count).map(|_| Ok((text()?, text()?))).collect::<Result<_, Malformed>>()?);
        let (mark, slot_state) = (field()?.to_vec(), SlotState::from_bytes(field()?)?);
        let ledger = if version > 1 { Ledger::from_bytes(field()?)? } else { Ledger::default() };
        Ok(Self { shape, mark, slot_state, ledger, saved_at, server_end, current_at })
    }

    pub fn exists(folder: &Path) -> bool {
        folder.join(FILE.name).exists()
    }

    /// `None` if no run has saved one there.
    pub fn load(folder: &Path) -> Result<Option<Self>, Error> {
        FILE.load_any(folder, Self::parse)
    }

    /// For a command that does not make one.
    pub fn require(folder: &Path) -> Result<Self, Error> {
        let cause = "walrow follow has not saved one there";
        Self::load(folder)?
            .ok_or_else(|| Error::state(folder, "there is no state", cause, "give the folder of its --state"))
    }

    pub fn save(&self, folder: &Folder) -> Result<(), Error> {
        FILE.save(folder, &self.to_bytes())
    }
}

#[cfg(any(test, fuzzing))]
mod tests {
    use super::*;
    use crate::base::fuzz::{fuzz, fuzzed};

    fuzzed!(saved: damaged_fields_under_a_sound_checksum_are_read_or_refused);
    fn damaged_fields_under_a_sound_checksum_are_read_or_refused() {
        let fixture = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/follow-v1");
        let mut state = State::load(&fixture).unwrap().unwrap();
        // The catalog is at the end, and has its own parser.
        state.slot_state = SlotState::from_bytes(&state.slot_state.to_bytes()[..400]).unwrap();
        fuzz(&[state.to_bytes()], 5000, |_, bytes| {
            State::parse(FILE.version, Cursor::new(bytes))
                .inspect(|state| _ = (state.slot_state.timeline(), state.to_bytes()))
                .is_ok()
        });
    }
}
