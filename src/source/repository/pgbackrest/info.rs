//! The form of `archive.info`, `backup.info` and `backup.manifest`: sections of `key=JSON`, with a checksum.

use std::io::Read;

use aws_lc_rs::digest::{Context, SHA1_FOR_LEGACY_USE_ONLY};
use serde::de::{DeserializeOwned, IgnoredAny};

use super::cipher::{MAGIC, Passphrase};
use crate::source::SourceError;
use crate::source::place::Place;

const FORMAT: &str = "5";

type Section = (String, Vec<(String, String)>);

pub(super) struct Info {
    place: Place,
    sections: Vec<Section>,
}

impl Info {
    /// From the file, or else from the copy that is written after it. `None` if neither is there.
    pub fn read(
        place: &Place,
        passphrase: impl Fn() -> Result<Option<Passphrase>, SourceError>,
    ) -> Result<Option<Self>, SourceError> {
        let read = |place: &Place| {
            let Some(mut bytes) = place.read()? else { return Ok(None) };
            if bytes.starts_with(MAGIC) {
                let passphrase = passphrase()?.ok_or_else(|| SourceError::NoPassphrase { file: place.label() })?;
                let mut plain = Vec::new();
                let read = passphrase.decrypt(&bytes[..], false).and_then(|mut it| it.read_to_end(&mut plain));
                if !plain.starts_with(b"[backrest]") {
                    return Err(SourceError::WrongPassphrase { file: place.label() });
                }
                bytes = read.map(|_| plain).map_err(|error| place.damaged(error))?;
            }
            let sections = parse(&String::from_utf8_lossy(&bytes)).map_err(|what| place.damaged(what))?;
            Ok(Some(Self { place: place.clone(), sections }))
        };
        match read(place) {
            Ok(Some(info)) => Ok(Some(info)),
            first => match read(&place.parent().join(place.name() + ".copy")) {
                Ok(Some(info)) => Ok(Some(info)),
                second => first.and(second),
            },
        }
    }

    fn lines(&self, section: &str) -> impl Iterator<Item = &(String, String)> {
        self.sections.iter().find(|(name, _)| name == section).into_iter().flat_map(|(_, lines)| lines)
    }

    fn value<T: DeserializeOwned>(&self, (key, value): &(String, String)) -> Result<T, SourceError> {
        serde_json::from_str(value).map_err(|error| self.place.damaged(format!("{key}: {error}")))
    }

    pub fn section<T: DeserializeOwned>(&self, name: &str) -> impl Iterator<Item = Result<(&str, T), SourceError>> {
        self.lines(name).map(|line| Ok((&*line.0, self.value(line)?)))
    }

    pub fn get<T: DeserializeOwned>(&self, section: &str, key: &str) -> Result<Option<T>, SourceError> {
        self.lines(section).find(|(own, _)| own == key).map(|line| self.value(line)).transpose()
    }

    /// That of the files which it describes.
    pub fn passphrase(&self) -> Result<Option<Passphrase>, SourceError> {
        Ok(self.get::<String>("cipher", "cipher-pass")?.map(|text| Passphrase(text.into_bytes().into())))
    }
}

fn parse(text: &str) -> Result<Vec<Section>, &'static str> {
    const DAMAGED: &str = "it is cut short or damaged";
    let (mut sections, mut expected) = (Vec::<Section>::new(), None);
    for line in text.lines().filter(|line| !line.is_empty()) {
        if let Some(name) = line.strip_prefix('[').and_then(|line| line.strip_suffix(']')) {
            sections.push((name.into(), Vec::new()));
            continue;
        }
        // A file's name may have an equals sign too.
        let mut splits = line.match_indices('=').take(256).map(|(at, _)| (&line[..at], &line[at + 1..]));
        let (key, value) =
            splits.find(|(_, value)| serde_json::from_str::<IgnoredAny>(value).is_ok()).ok_or(DAMAGED)?;
        match (sections.last_mut().ok_or(DAMAGED)?, key) {
            ((name, _), "backrest-checksum") if name == "backrest" => expected = Some(value.trim_matches('"')),
            ((name, _), "backrest-format") if name == "backrest" && value != FORMAT => {
                return Err("it is in another format than 5, which is the one that walrow reads");
            }
            ((_, lines), _) => lines.push((key.into(), value.into())),
        }
    }
    sections.retain(|(_, lines)| !lines.is_empty());
    if expected == Some(&checksum(&sections)) { Ok(sections) } else { Err(DAMAGED) }
}

/// It is taken of the file as if that were one JSON object.
fn checksum(sections: &[Section]) -> String {
    let mut hash = Context::new(&SHA1_FOR_LEGACY_USE_ONLY);
    for (nth, (name, lines)) in sections.iter().enumerate() {
        hash.update(format!("{}\"{name}\":", if nth == 0 { "{" } else { "}," }).as_bytes());
        for (nth, (key, value)) in lines.iter().enumerate() {
            let (mark, key) = (if nth == 0 { '{' } else { ',' }, serde_json::Value::from(&**key));
            hash.update(format!("{mark}{key}:{value}").as_bytes());
        }
    }
    hash.update(b"}}");
    hex::encode(hash.finish())
}

#[cfg(any(test, fuzzing))]
mod tests {
    use super::*;
    use crate::base::fuzz::{fuzz, fuzzed};

    fuzzed!(manifests: any_change_to_a_value_is_noticed);
    fn any_change_to_a_value_is_noticed() {
        let sum = aws_lc_rs::digest::digest(
            &SHA1_FOR_LEGACY_USE_ONLY,
            br#"{"backrest":{"backrest-format":5},"f":{"a=b":{"size":1},"c":2}}"#,
        );
        let text = "[backrest]\nbackrest-format=5\n\n[f]\na=b={\"size\":1}\nc=2\n\n[backrest]\nbackrest-checksum=";
        let text = format!("{text}\"{}\"\n", hex::encode(sum));
        let whole = parse(&text).unwrap();
        assert_eq!(whole[1].1[0], ("a=b".into(), r#"{"size":1}"#.into()));
        fuzz(&[text], 3000, |_, bytes| {
            parse(&String::from_utf8_lossy(bytes)).inspect(|sections| assert_eq!(*sections, whole)).is_ok()
        });
    }
}
