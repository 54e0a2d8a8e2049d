//! The built-in sinks, by the names that `--sink` takes.

use std::ffi::OsString;
use std::fmt;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;
use std::str::FromStr;

use percent_encoding::percent_decode_str;

use super::files::Files;
use super::postgresql::Replica;
use super::stdout::Stdout;
use super::{AnySink, Opening};
use crate::format::{FormatName, FormatOptions};
use crate::output::Framing;
use crate::pgwire::ConnInfo;
use crate::run::Error;

/// One of the built-in sinks. It is parsed from:
///
/// - `stdout` or `-`, the default: every transaction at least once.
/// - `file:DIR`, or `file://DIR` with a URL's percent-encoding: every transaction exactly once, in rotated files.
/// - `kafka://HOST:PORT`: a topic a table. It needs the Cargo feature `kafka`.
/// - `postgresql://HOST/DATABASE`, as libpq takes it: a replica of the tables, with every transaction exactly once.
///
/// Neither `Debug` nor an error repeats a URL, since that may hold a password.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct SinkUrl(Target);

#[derive(Clone, Default, PartialEq, Eq)]
enum Target {
    #[default]
    Stdout,
    Files(PathBuf),
    /// What follows `kafka://`.
    Kafka(String),
    Postgresql(ConnInfo),
}

impl SinkUrl {
    /// As `file:DIR`, for any path.
    pub fn files(folder: impl Into<PathBuf>) -> Self {
        Self(Target::Files(folder.into()))
    }

    /// Where it writes, if that is to files.
    pub(crate) fn folder(&self) -> Option<&PathBuf> {
        if let Target::Files(folder) = &self.0 { Some(folder) } else { None }
    }

    /// A mark is good only for a sink of the kind that gave it.
    pub(crate) fn kind(&self, format: FormatName) -> &'static str {
        match self.0 {
            Target::Files(_) if format.is_columnar() => "file of columns",
            Target::Stdout => "stdout",
            Target::Files(_) => "file",
            Target::Kafka(_) => "kafka",
            Target::Postgresql(_) => "postgresql",
        }
    }

    pub(crate) fn is_replica(&self) -> bool {
        matches!(self.0, Target::Postgresql(_))
    }

    /// The sink and the format for one of several databases. `label` is its name as a file or a topic may have it.
    pub(crate) fn for_database(
        &self,
        (name, label): (&str, &str),
        format: &FormatOptions,
    ) -> Result<(Self, FormatOptions), Error> {
        let mut format = FormatOptions { names_database: true, ..format.clone() };
        let target = match &self.0 {
            Target::Stdout if !matches!(format.name, FormatName::Json | FormatName::Debezium) => {
                return Err(Error::Usage(format!(
                    "format {} does not say which database a change is of; for several, use -f json or --sink file:DIR",
                    format.name
                )));
            }
            Target::Files(folder) => Target::Files(folder.join(label)),
            Target::Kafka(_) => {
                let given =
                    format.options.iter().rfind(|(name, _)| name == "topic.prefix").and_then(|(_, it)| it.as_deref());
                let prefix = format!("topic.prefix={}.{label}", given.unwrap_or("walrow"));
                format = format.with(&prefix);
                self.0.clone()
            }
            Target::Postgresql(server) => Target::Postgresql(server.with_database(Some(name))),
            Target::Stdout => Target::Stdout,
        };
        Ok((Self(target), format))
    }

    /// The format as this sink takes it.
    pub(crate) fn adapt(&self, format: &FormatOptions) -> Result<FormatOptions, Error> {
        match (&self.0, format.name) {
            (Target::Kafka(_), FormatName::Json | FormatName::Debezium) => {
                Ok(FormatOptions { is_routed: true, framing: Framing::Length, ..format.clone() })
            }
            (Target::Kafka(_), name) => Err(Error::Usage(format!(
                "format {name} has no topics and keys; for Kafka, use -f json or -f debezium"
            ))),
            (Target::Postgresql(_), name) if name != FormatName::default() || !format.options.is_empty() => {
                Err(Error::Usage("a postgresql:// sink takes rows, and no --format or --option".into()))
            }
            #[cfg(feature = "arrow")]
            (Target::Files(_), FormatName::Parquet) => Ok(format.clone()),
            (_, name) if name.is_columnar() => Err(Self::no_columns()),
            _ => Ok(format.clone()),
        }
    }

    pub(crate) fn no_columns() -> Error {
        Error::Usage("follow writes typed columns only as files: use -f parquet with --sink file:DIR".into())
    }

    pub(crate) fn open(&self, opening: &Opening<'_>) -> Result<Box<dyn AnySink>, Error> {
        Ok(match &self.0 {
            Target::Stdout => Box::new(Stdout::open(opening).map_err(Error::Output)?),
            #[cfg(feature = "arrow")]
            Target::Files(folder) if opening.format.name.is_columnar() => {
                opening.options.refuse_two_phase()?;
                Box::new(super::parquet::ParquetFiles::open(folder, opening)?)
            }
            Target::Files(folder) => Box::new(Files::open(folder, opening)?),
            Target::Postgresql(server) => Box::new(Replica::open(server, opening)?),
            #[cfg(feature = "kafka")]
            Target::Kafka(url) => Box::new(super::kafka::Kafka::open(url, opening)?),
            #[cfg(not(feature = "kafka"))]
            Target::Kafka(_) => {
                return Err(Error::Usage("--sink: this walrow lacks Kafka; build it with --features kafka".into()));
            }
        })
    }
}

impl FromStr for SinkUrl {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let (scheme, rest) = text.split_once(':').unwrap_or((text, ""));
        match (scheme, rest.strip_prefix("//")) {
            ("stdout" | "-", _) if rest.is_empty() => Ok(Self(Target::Stdout)),
            ("file", None) if !rest.is_empty() => Ok(Self::files(rest)),
            ("file", Some(path)) if !path.is_empty() => {
                Ok(Self::files(OsString::from_vec(percent_decode_str(path).collect())))
            }
            ("kafka", Some(url)) => Ok(Self(Target::Kafka(url.into()))),
            ("postgresql" | "postgres", Some(_)) => {
                text.parse().map(|server| Self(Target::Postgresql(server))).map_err(|error| Error::Usage(format!("--sink: {error}")))
            }
            _ => Err(Error::Usage(
                "--sink: there is no such sink; write stdout, file:DIR, kafka://HOST:PORT or postgresql://HOST/DATABASE".into(),
            )),
        }
    }
}

impl fmt::Debug for SinkUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SinkUrl")
            .field("kind", &self.kind(FormatName::default()))
            .field("folder", &self.folder())
            .finish_non_exhaustive()
    }
}

#[cfg(any(test, fuzzing))]
mod tests {
    use super::*;
    use crate::base::fuzz::{fuzz, fuzzed};

    #[test]
    fn only_the_form_with_slashes_is_percent_encoded() {
        for (text, folder) in [("file:a b%20c", "a b%20c"), ("file:///a b%20c", "/a b c"), ("file:/100%", "/100%")] {
            assert_eq!(text.parse::<SinkUrl>().unwrap(), SinkUrl::files(folder));
        }
    }

    fuzzed!(typed: a_damaged_url_is_parsed_or_refused_and_never_repeated);
    fn a_damaged_url_is_parsed_or_refused_and_never_repeated() {
        let samples = ["stdout", "file:///a%20b", "kafka://one:9092?sasl.password=hunter2"];
        fuzz(&samples, 2000, |_, bytes| {
            let url = String::from_utf8_lossy(bytes).parse::<SinkUrl>();
            assert!(bytes.starts_with(b"file:") || !format!("{url:?}").contains("hunter2"));
            url.is_ok()
        });
    }
}
