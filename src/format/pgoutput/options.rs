//! pgoutput's options, each accepted from the major that introduced it, and checked as that major checks it.

use crate::format::{FormatOptions, OptionError, PluginOption};
use crate::types::{Session, identifiers};

/// Each option, and the first major that has it.
const OPTIONS: [(&str, u8); 7] = [
    ("proto_version", 0),
    ("publication_names", 0),
    ("binary", 14),
    ("messages", 14),
    ("streaming", 14),
    ("two_phase", 15),
    ("origin", 16),
];

/// The longest identifier, in bytes.
const MAX_NAME: usize = 63;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Streaming {
    #[default]
    Off,
    On,
    /// Stream Abort has an LSN and a time.
    Parallel,
}

#[derive(Debug, Default)]
pub(super) struct Options {
    /// In the database's encoding. `None` stands for every table.
    pub publications: Option<Vec<Vec<u8>>>,
    pub binary: bool,
    pub messages: bool,
    pub streaming: Streaming,
    pub two_phase: bool,
    /// `origin=none`.
    pub only_local: bool,
}

impl Options {
    pub fn parse(given: &FormatOptions, session: &Session) -> Result<Self, OptionError> {
        let (major, mut options, mut version) = (session.major(), Self::default(), None);
        for (index, option) in given.iter().enumerate() {
            let Some(&(_, since)) = OPTIONS.iter().find(|(name, _)| *name == option.name) else {
                return Err(option.unknown(&OPTIONS.map(|(name, _)| name).join(", ")));
            };
            if !major.since(since) {
                return Err(option.invalid(format_args!(
                    "it came with PostgreSQL {since}, and this WAL is of {major}; leave it out"
                )));
            }
            if given.iter().take(index).any(|earlier| earlier.name == option.name) {
                return Err(option.invalid("it is given twice; give it once"));
            }
            match option.name {
                "proto_version" => version = Some(option),
                "publication_names" => options.publications = Some(names(option, session)?),
                "binary" => options.binary = boolean(option)?,
                "messages" => options.messages = boolean(option)?,
                "two_phase" => options.two_phase = boolean(option)?,
                "streaming" if is(option, "parallel") && major.since(16) => options.streaming = Streaming::Parallel,
                "streaming" => options.streaming = if boolean(option)? { Streaming::On } else { Streaming::Off },
                _ if is(option, "none") || is(option, "any") => options.only_local = is(option, "none"),
                _ => return Err(option.invalid("write none or any")),
            }
        }
        // The version allows options, and changes no message.
        version.map_or(Ok(()), |version| options.check_version(version, session))?;
        Ok(options)
    }

    fn check_version(&self, option: PluginOption<'_>, session: &Session) -> Result<(), OptionError> {
        let major = session.major();
        let highest = 1 + [14, 15, 16].into_iter().filter(|&since| major.since(since)).count();
        let version = option.value.and_then(|value| value.trim_ascii_start().parse().ok());
        let Some(version) = version.filter(|version| (1..=highest).contains(version)) else {
            return Err(option.invalid(format_args!("for PostgreSQL {major}, give a version from 1 to {highest}")));
        };
        let (lowest, reason) = match self.streaming {
            Streaming::Parallel => (4, "parallel streaming"),
            _ if self.two_phase => (3, "two_phase"),
            Streaming::On => (2, "streaming"),
            Streaming::Off => return Ok(()),
        };
        if version < lowest {
            return Err(option.invalid(format_args!("version {version} lacks {reason}; give {lowest} or higher")));
        }
        Ok(())
    }
}

fn is(option: PluginOption<'_>, word: &str) -> bool {
    option.value.is_some_and(|value| value.eq_ignore_ascii_case(word))
}

/// `defGetBoolean`, which takes fewer spellings than a setting does.
fn boolean(option: PluginOption<'_>) -> Result<bool, OptionError> {
    match option.value {
        Some(_) if is(option, "false") || is(option, "off") => Ok(false),
        Some(value) if !is(option, "true") && !is(option, "on") => {
            Err(option.invalid(format_args!("{value:?} is not a Boolean; write on or off")))
        }
        _ => Ok(true),
    }
}

fn names(option: PluginOption<'_>, session: &Session) -> Result<Vec<Vec<u8>>, OptionError> {
    let names = option.value.and_then(identifiers).filter(|names| !names.is_empty() || session.major().since(18));
    let names =
        names.ok_or_else(|| option.invalid("write names with commas between, or leave it out for every table"))?;
    let stored = |name: &String| {
        let foreign = || option.invalid(format_args!("the database's encoding cannot hold {name:?}; correct it"));
        let mut bytes = session.from_utf8(name).ok_or_else(foreign)?;
        let ends = session.encoding().characters(&bytes).scan(0, |end, character| {
            *end += character.len();
            Some(*end)
        });
        bytes.truncate(ends.take_while(|&end| end <= MAX_NAME).last().unwrap_or(0));
        Ok(bytes)
    };
    names.iter().map(stored).collect()
}
