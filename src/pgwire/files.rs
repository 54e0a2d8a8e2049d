//! libpq's password file and service files.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::{ConnInfo, ConnectionError};

/// The password for `[host, port, database, user]`, or why the file has none.
pub(super) fn find_password(path: &Path, wanted: [&str; 4]) -> Result<Vec<u8>, String> {
    let file = path.display();
    let unreadable = |error| format!("{file} cannot be read: {error}");
    let metadata = fs::metadata(path).map_err(unreadable)?;
    if !metadata.is_file() {
        return Err(format!("{file} is not a plain file"));
    }
    if metadata.mode() & 0o077 != 0 {
        return Err(format!("{file} was ignored because others have access to it (chmod 600 it)"));
    }
    let text = fs::read(path).map_err(unreadable)?;
    let mut lines = text.split(|&byte| byte == b'\n').filter(|line| !line.starts_with(b"#"));
    lines
        .find_map(|line| password_in(line.strip_suffix(b"\r").unwrap_or(line), wanted))
        .filter(|password| !password.is_empty())
        .ok_or_else(|| format!("{file} has no line for {}", wanted.join(":")))
}

fn password_in(mut line: &[u8], wanted: [&str; 4]) -> Option<Vec<u8>> {
    for wanted in wanted {
        if let Some(rest) = line.strip_prefix(b"*:") {
            line = rest;
            continue;
        }
        // As in libpq, a colon ends the field only once all of it has matched, so `::1` needs no backslashes.
        let matches = wanted.bytes().all(|byte| take_byte(&mut line) == Some(byte));
        line = line.strip_prefix(b":").filter(|_| matches)?;
    }
    Some(std::iter::from_fn(|| if line.starts_with(b":") { None } else { take_byte(&mut line) }).collect())
}

/// The next byte, without the backslash that escapes it.
fn take_byte(line: &mut &[u8]) -> Option<u8> {
    let first = line.split_off_first()?;
    Some(*if *first == b'\\' { line.split_off_first().unwrap_or(first) } else { first })
}

/// The section `[name]` of the first file that has one. Only a file that the user has `named` must exist.
pub(super) fn find_service(
    name: &str,
    named: Option<PathBuf>,
    usual: Vec<PathBuf>,
) -> Result<ConnInfo, ConnectionError> {
    let paths: Vec<_> = named.iter().chain(&usual).collect();
    for &path in &paths {
        let text = match fs::read(path) {
            Ok(text) => text,
            Err(error) if error.kind() == std::io::ErrorKind::NotFound && named.as_ref() != Some(path) => continue,
            Err(error) => {
                let cause = format!("{} cannot be read: {error}", path.display());
                return Err(ConnectionError::settings(cause, "make it readable, or name another in PGSERVICEFILE"));
            }
        };
        let service = service_in(&String::from_utf8_lossy(&text), name).map_err(|number| {
            ConnectionError::settings(
                format!("{}, line {number}: not a connection setting", path.display()),
                "write keyword=value with no spaces around the \"=\", for any of libpq's keywords but service",
            )
        })?;
        if let Some(service) = service {
            return Ok(service);
        }
    }
    let paths: Vec<_> = paths.iter().map(|path| path.display().to_string()).collect();
    Err(ConnectionError::settings(
        format!("service {name:?} is not defined in {}", paths.join(" or ")),
        format!("add a [{name}] section, or name the file that has it in PGSERVICEFILE"),
    ))
}

/// The section `[name]`, if there is one, or the number of a bad line in it.
fn service_in(text: &str, name: &str) -> Result<Option<ConnInfo>, usize> {
    let mut lines =
        (1usize..).zip(text.lines().map(str::trim)).filter(|(_, line)| !line.is_empty() && !line.starts_with('#'));
    if !lines.any(|(_, line)| line.starts_with(&format!("[{name}]"))) {
        return Ok(None);
    }
    let mut service = ConnInfo::default();
    for (number, line) in lines.take_while(|(_, line)| !line.starts_with('[')) {
        let (keyword, value) = line.split_once('=').filter(|(keyword, _)| *keyword != "service").ok_or(number)?;
        // As in libpq, the first of two values for a keyword counts.
        let mut one = ConnInfo::default();
        one.set(keyword, value.into()).map_err(|_| number)?;
        service.fill_from(one);
    }
    Ok(Some(service))
}

#[cfg(any(test, fuzzing))]
mod tests {
    use super::*;
    use crate::base::fuzz::{fuzz, fuzzed};

    #[test]
    fn a_password_line_has_wildcards_and_escapes() {
        let wanted = ["::1", "5432", "app", "me"];
        assert_eq!(password_in(br"\:\:1:*:app:me:a\:b\\c:ignored", wanted).unwrap(), br"a:b\c");
        assert_eq!(password_in(b"::1:5432:*:me:x", wanted).unwrap(), b"x");
        for line in [r"*:*:other:*:x", r"\*:*:*:*:x", r"*:*:*:m*:x", "*:*:*:me", ""] {
            assert_eq!(password_in(line.as_bytes(), wanted), None, "{line}");
        }
    }

    fuzzed!(typed: a_damaged_file_is_read_or_refused);
    fn a_damaged_file_is_read_or_refused() {
        fuzz(&[br"\:\:1:*:app:me:a\:b\\c"], 3000, |_, line| password_in(line, ["::1", "5432", "app", "me"]).is_some());
        fuzz(&["[other]\nport=9\n\n[app]\n# note\nhost=é\r\nuser=me\n[next]"], 3000, |_, text| {
            matches!(service_in(&String::from_utf8_lossy(text), "app"), Ok(Some(_)))
        });
    }
}
