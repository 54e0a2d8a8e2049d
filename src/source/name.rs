//! What a file's name says about it, in the layouts of PostgreSQL and of the usual archivers.
//!
//! ```text
//! 000000010000000A000000FE                 pg_wal, archive_command, Barman
//! 000000010000000A000000FE.lz4             WAL-G, or any compressing archive_command
//! 000000010000000A000000FE.gz.partial      pg_receivewal
//! 000000010000000A000000FE.partial-SHA1.gz pgBackRest
//! 00000002.history.br
//! ```

use super::SourceError;
use crate::base::{Lsn, Timeline};
use crate::wal::Geometry;

/// Far more than a history file ever holds.
pub(super) const MAX_HISTORY_SIZE: u64 = 4 << 20;
/// The largest segment, and room for a compression that makes it grow.
const MAX_SEGMENT_SIZE: u64 = (1 << 30) + (16 << 20);

/// Endings that an archiver adds. Those that cannot be read are here too, so that such a file is refused, not missed.
const PACKINGS: [&str; 22] = [
    "gz", "gzip", "lz4", "zst", "zstd", "bz2", "bzip2", "xz", "lzma", "br", "brotli", "lzo", "lz", "snappy", "sz",
    "zip", "7z", "gpg", "pgp", "age", "enc", "aes",
];

/// From text that starts with a segment's name.
pub(super) fn timeline_of(segment: &str) -> Option<Timeline> {
    u32::from_str_radix(segment.get(..8)?, 16).ok().map(Timeline)
}

/// The three numbers in a segment's name.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct SegmentId {
    log: u32,
    segment: u32,
    pub timeline: Timeline,
}

impl SegmentId {
    /// For a name that [`Name::parse`] refuses: the segment that it may hold, unless it is a note about one or unfinished.
    pub fn of_stranger(name: &str) -> Option<Self> {
        const BESIDE: [&str; 12] =
            ["ready", "done", "backup", "tmp", "temp", "json", "ok", "error", "md5", "sha1", "sha256", "sha512"];
        let (stem, endings) = name.split_at_checked(24).filter(|(_, endings)| endings.starts_with(['.', '-', '_']))?;
        let is_beside = endings.split('.').any(|ending| BESIDE.iter().any(|known| ending.eq_ignore_ascii_case(known)));
        if let (Kind::Segment(id), false) = (Name::parse(stem)?.kind, is_beside) { Some(id) } else { None }
    }

    pub fn start(self, geometry: Geometry) -> Option<Lsn> {
        let low = u32::try_from(u64::from(self.segment) * geometry.segment_size).ok()?;
        Some(Lsn(u64::from(self.log) << 32 | u64::from(low)))
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Segment(SegmentId),
    History(Timeline),
    Tar,
}

impl Kind {
    /// Refuses a file that cannot be what its name says, before it fills the temporary folder.
    pub fn check_size(self, size: u64, file: &str) -> Result<(), SourceError> {
        let limit = match self {
            Self::Segment(_) => MAX_SEGMENT_SIZE,
            Self::History(_) => MAX_HISTORY_SIZE,
            // It holds any number of segments.
            Self::Tar => u64::MAX,
        };
        if size > limit { Err(SourceError::TooLarge { file: file.to_owned() }) } else { Ok(()) }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Name {
    pub kind: Kind,
    /// Its writer had not finished it.
    pub is_partial: bool,
    /// The outermost ending, in lower case.
    pub packing: Option<&'static str>,
}

impl Name {
    /// `None` for a file that has nothing to do with the log's content.
    pub fn parse(name: &str) -> Option<Self> {
        let name = name.to_ascii_lowercase();
        let (mut rest, mut is_partial, mut packing) = (name.as_str(), false, None);
        let hex = |digits: &str, len| digits.len() == len && digits.bytes().all(|digit| digit.is_ascii_hexdigit());
        let number = |digits: &str| u32::from_str_radix(digits, 16).ok();
        let kind = loop {
            if hex(rest, 24) {
                let timeline = Timeline(number(&rest[..8])?);
                break Kind::Segment(SegmentId { log: number(&rest[8..16])?, segment: number(&rest[16..])?, timeline });
            }
            let ending;
            (rest, ending) = rest.rsplit_once(['.', '-'])?;
            match ending {
                "history" if hex(rest, 8) => break Kind::History(Timeline(number(rest)?)),
                "tar" | "tgz" => break Kind::Tar,
                "partial" => is_partial = true,
                checksum if hex(checksum, 40) => {}
                _ => packing = packing.or(Some(PACKINGS.into_iter().find(|known| *known == ending)?)),
            }
        };
        Some(Self { kind, is_partial, packing })
    }
}

#[cfg(any(test, fuzzing))]
mod tests {
    use super::*;
    use crate::base::fuzz::{fuzz, fuzzed};

    #[test]
    fn what_lies_beside_segments_is_not_taken_for_one() {
        let segment = "000000010000000A000000FE";
        for ending in [".ready", ".done", ".00000028.backup", ".00000028.backup.gz", ".gz.tmp", ".json", "0", "é"] {
            assert_eq!(Name::parse(&format!("{segment}{ending}")), None, "{ending}");
        }
        for name in ["", ".gz", "00000002.history.done", "+0000002.history", "archive.info"] {
            assert_eq!(Name::parse(name), None, "{name}");
        }
    }

    #[test]
    fn endings_come_in_either_order() {
        let checksum = "0123456789abcdef0123456789abcdef01234567";
        let kind = Kind::Segment(SegmentId { log: 10, segment: 254, timeline: Timeline(1) });
        for ending in [".gz.partial", ".PARTIAL.GZ", &format!(".partial-{checksum}.gz")] {
            let name = Name::parse(&format!("000000010000000a000000FE{ending}"));
            assert_eq!(name, Some(Name { kind, is_partial: true, packing: Some("gz") }), "{ending}");
        }
    }

    fuzzed!(manifests: a_damaged_name_is_read_or_passed_over);
    fn a_damaged_name_is_read_or_passed_over() {
        let samples =
            ["000000010000000A000000FE.gz.partial", "FFFFFFFFFFFFFFFFFFFFFFFF", "00000002.history.br", "a.tgz"];
        let geometry = Geometry { segment_size: 1 << 30, ..Geometry::usual(crate::base::Major(18), 1) };
        fuzz(&samples, 5000, |_, bytes| {
            let name = Name::parse(&String::from_utf8_lossy(bytes));
            if let Some(Name { kind: Kind::Segment(id), .. }) = name {
                assert!(id.start(geometry).is_none_or(|start| geometry.segment_start(start) == start));
            }
            name.is_some()
        });
    }

    #[test]
    fn the_name_limits_the_size() {
        let check = |name, size| Name::parse(name).unwrap().kind.check_size(size, name);
        for (name, limit) in [("000000010000000A000000FE.gz", 1040 << 20), ("00000002.history", 4 << 20)] {
            check(name, limit).unwrap();
            assert!(matches!(check(name, limit + 1), Err(SourceError::TooLarge { file }) if file == name));
        }
        check("pg_wal.tar", 1 << 40).unwrap();
    }
}
