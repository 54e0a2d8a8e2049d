//! Reads a C struct from a list of its members, aligning each as the compiler does.

use super::{Described, Field, Fields, FlagNames, list};
use crate::base::{Cursor, Lsn, Major, Malformed, Timestamp};
use crate::wal::{Locator, Tid};

pub(super) const FORKS: &[&str] = &["main", "fsm", "vm", "init"];

#[derive(Debug, Clone, Copy)]
pub(super) enum Member {
    Bool(&'static str),
    U16(&'static str),
    U32(&'static str),
    U64(&'static str),
    /// A command id, which is left out if it is invalid.
    Cid(&'static str),
    Position(&'static str),
    Time(&'static str),
    /// `pg_time_t`.
    Seconds(&'static str),
    File(&'static str),
    ItemPointer(&'static str),
    /// Up to a NUL.
    Text(&'static str),
    Flags8(&'static str, FlagNames),
    Flags16(&'static str, FlagNames),
    Flags32(&'static str, FlagNames),
    Enum(&'static str, &'static [&'static str]),
    /// The member is there from that major on.
    Since(u8, &'static Member),
    /// The member is there up to that major.
    Until(u8, &'static Member),
}

pub(super) fn choice(number: u32, names: &'static [&'static str]) -> Field<'static> {
    names.get(number as usize).map_or(Field::number(number), |name| Field::Word(name))
}

pub(super) struct Struct<'a, 'o> {
    len: usize,
    pub data: Cursor<'a>,
    pub major: Major,
    pub out: &'o mut dyn Fields,
}

impl<'a, 'o> Struct<'a, 'o> {
    pub fn new(bytes: &'a [u8], major: Major, out: &'o mut dyn Fields) -> Self {
        Self { len: bytes.len(), data: Cursor::new(bytes), major, out }
    }

    pub fn aligned(&mut self, to: usize) -> Result<&mut Cursor<'a>, Malformed> {
        self.data.take((self.len - self.data.rest().len()).wrapping_neg() % to)?;
        Ok(&mut self.data)
    }

    pub fn show(&mut self, members: &[Member]) -> Described {
        members.iter().try_for_each(|&member| self.member(member))
    }

    fn member(&mut self, member: Member) -> Described {
        let (name, field) = match member {
            Member::Bool(name) => (name, Field::Bool(self.data.u8()? != 0)),
            Member::U16(name) => (name, Field::number(self.aligned(2)?.u16()?)),
            Member::U32(name) => (name, Field::number(self.aligned(4)?.u32()?)),
            Member::U64(name) => (name, Field::Number(self.aligned(8)?.u64()?)),
            Member::Cid(name) => match self.aligned(4)?.u32()? {
                u32::MAX => return Ok(()),
                cid => (name, Field::number(cid)),
            },
            Member::Position(name) => (name, Field::Lsn(Lsn(self.aligned(8)?.u64()?))),
            Member::Time(name) => (name, Field::Time(Timestamp(self.aligned(8)?.i64()?))),
            Member::Seconds(name) => {
                (name, Field::Time(Timestamp::from_unix_micros(self.aligned(8)?.i64()?.saturating_mul(1_000_000))))
            }
            Member::File(name) => (name, Field::File(Locator::parse(self.aligned(4)?)?)),
            Member::ItemPointer(name) => (name, Field::Tid(Tid::parse(self.aligned(2)?)?)),
            Member::Text(name) => (name, Field::Text(self.data.c_string()?)),
            Member::Flags8(name, names) => (name, Field::Flags(self.data.u8()?.into(), names)),
            Member::Flags16(name, names) => (name, Field::Flags(self.aligned(2)?.u16()?.into(), names)),
            Member::Flags32(name, names) => (name, Field::Flags(self.aligned(4)?.u32()?, names)),
            Member::Enum(name, names) => (name, choice(self.aligned(4)?.u32()?, names)),
            Member::Since(major, member) if self.major.0 >= major => return self.member(*member),
            Member::Until(major, member) if self.major.0 <= major => return self.member(*member),
            Member::Since(..) | Member::Until(..) => return Ok(()),
        };
        self.out.put(name, field);
        Ok(())
    }

    /// The length of an array that follows.
    pub fn count(&mut self) -> Result<usize, Malformed> {
        Ok(self.aligned(4)?.u32()? as usize)
    }

    /// An array of xids or OIDs.
    pub fn numbers(&mut self, name: &str, count: usize) -> Described {
        let numbers = self.aligned(4)?.items(count, 4)?.as_chunks().0.iter();
        list(self.out, name, numbers.map(|number| Field::number(u32::from_le_bytes(*number))));
        Ok(())
    }

    /// An array of structs.
    pub fn structs(&mut self, name: &str, count: usize, members: &[Member]) -> Described {
        self.out.open_list(name);
        for _ in 0..count {
            self.out.open_group("");
            self.show(members)?;
            self.out.close();
        }
        self.out.close();
        Ok(())
    }
}
