//! A slot's file: its plugin and its database, each ending in a NUL, two flags, and a slot state.

use std::path::Path;

use super::refuse;
use crate::base::{Cursor, Malformed};
use crate::format::FormatName;
use crate::run::Error;
use crate::state::{SlotState, Stored};

pub(super) const FILE: Stored = Stored {
    name: "slot",
    version: 1,
    problem: "the slot cannot be read",
    remedy: "drop it with `walrow slot drop`, and create it again with --from where its consumer stands",
};

pub(crate) fn plugin(name: &str) -> Result<FormatName, Error> {
    let plugins = [FormatName::Pgoutput, FormatName::TestDecoding, FormatName::Wal2json];
    plugins.into_iter().find(|plugin| plugin.to_string() == name).ok_or_else(|| {
        refuse("58P01", format!("walrow has no output plugin {name:?}; use pgoutput, test_decoding or wal2json"))
    })
}

/// It is two-phase if its slot state says since when.
pub(crate) struct LogicalSlot {
    pub plugin: FormatName,
    pub database: String,
    pub temporary: bool,
    pub failover: bool,
    pub slot_state: SlotState,
}

impl LogicalSlot {
    pub(super) fn to_bytes(&self) -> Vec<u8> {
        let names = format!("{}\0{}\0", self.plugin, self.database);
        [names.as_bytes(), &[self.temporary.into(), self.failover.into()], &self.slot_state.to_bytes()].concat()
    }

    fn parse(mut data: Cursor<'_>) -> Result<Self, Malformed> {
        let mut text = || data.c_string().map(|text| String::from_utf8_lossy(text).into_owned());
        let (plugin, database) = (plugin(&text()?).map_err(|_| Malformed("its plugin is unknown"))?, text()?);
        let (temporary, failover) = (data.u8()? != 0, data.u8()? != 0);
        Ok(Self { plugin, database, temporary, failover, slot_state: SlotState::from_bytes(data.rest())? })
    }

    pub(super) fn load(folder: &Path) -> Result<Option<Self>, Error> {
        FILE.load(folder, Self::parse)
    }
}

#[cfg(any(test, fuzzing))]
mod tests {
    use crate::base::fuzz::{fuzz, fuzzed};
    use std::ops::ControlFlow;
    use std::path::PathBuf;
    use std::time::Duration;

    use super::*;
    use crate::format::FormatOptions;
    use crate::live::{LiveDecoder, Pause, Recipient};
    use crate::run::Options;
    use crate::source::Hub;

    fn fixture(path: &str) -> PathBuf {
        Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures").join(path)
    }

    fn first_version() -> LogicalSlot {
        LogicalSlot::load(&fixture("serve-v1/slots/orders")).unwrap().unwrap()
    }

    impl Recipient for Vec<u8> {
        fn pause(&mut self, _: &mut Pause<'_>) -> Result<ControlFlow<(), Duration>, Error> {
            Ok(ControlFlow::Continue(Duration::from_millis(10)))
        }
    }

    /// The slot stands where the state in `follow-v1` does, so it shares that one's archive and rows.
    #[test]
    fn a_slot_of_format_version_1_still_streams() {
        let (slot, no_server) = (first_version(), tempfile::tempdir().unwrap());
        let expected = std::fs::read_to_string(fixture("follow-v1/expected.txt")).unwrap();
        let (to, rows) = expected.split_once('\n').unwrap();
        let options = Options { wal: vec![fixture("follow-v1/wal")], to: to.parse().ok(), ..Options::default() };
        let hub = Hub::new(format!("host='{}'", no_server.path().display()).parse().unwrap(), 0);
        let decoder = LiveDecoder { options: &options, format: &FormatOptions::new(slot.plugin), hub: Some(&hub) };
        let mut gathered = Vec::new();
        decoder.run(slot.slot_state, &mut gathered).unwrap();
        assert_eq!(String::from_utf8(gathered).unwrap(), rows);
        assert_eq!((slot.database.as_str(), slot.temporary, slot.failover), ("app", false, true));
    }

    fuzzed!(saved: damaged_fields_under_a_sound_checksum_are_read_or_refused);
    fn damaged_fields_under_a_sound_checksum_are_read_or_refused() {
        // The catalog is at the end, and has its own parser.
        let start = &first_version().to_bytes()[..400];
        fuzz(&[start], 5000, |_, bytes| LogicalSlot::parse(Cursor::new(bytes)).is_ok());
    }
}
