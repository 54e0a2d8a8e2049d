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
        let any = line.starts_with(b"*:");
        if take_field(&mut line) != wanted.as_bytes() && !any {
            return None;
        }
    }
    Some(take_field(&mut line))
}

/// Up to the next colon that no backslash escapes.
fn take_field(line: &mut &[u8]) -> Vec<u8> {
    let mut field = Vec::new();
    while let Some(&byte) = line.split_off_first() {
        match byte {
            b':' => break,
            b'\\' => field.push(*line.split_off_first().unwrap_or(&byte)),
            _ => field.push(byte),
        }
    }
    field
}

/// The section `[name]` of the first of `paths` that has one.
pub(super) fn find_service(name: &str, paths: &[PathBuf]) -> Result<ConnInfo, ConnectionError> {
    for path in paths {
        let text = match fs::read_to_string(path) {
            Ok(text) => text,
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => continue,
            Err(error) => {
                let cause = format!("{} cannot be read: {error}", path.display());
                return Err(ConnectionError::settings(cause, "make it readable, or name another in PGSERVICEFILE"));
            }
        };
        let mut lines = (1..).zip(text.lines().map(str::trim)).filter(|(_, line)| !line.starts_with('#'));
        if !lines.any(|(_, line)| line.starts_with(&format!("[{name}]"))) {
            continue;
        }
        let mut service = ConnInfo::default();
        for (number, line) in lines.filter(|(_, line)| !line.is_empty()).take_while(|(_, line)| !line.starts_with('['))
        {
            // As in libpq, the first of two values for a keyword counts.
            let mut one = ConnInfo::default();
            let pair = line.split_once('=').filter(|(keyword, _)| *keyword != "service");
            if pair.is_none_or(|(keyword, value)| one.set(keyword, value.into()).is_err()) {
                return Err(ConnectionError::settings(
                    format!("{}, line {number}: not a connection setting", path.display()),
                    "write keyword=value with no spaces around the \"=\", for any of libpq's keywords but service",
                ));
            }
            service.fill_from(one);
        }
        return Ok(service);
    }
    let paths: Vec<_> = paths.iter().map(|path| path.display().to_string()).collect();
    Err(ConnectionError::settings(
        format!("service {name:?} is not defined in {}", paths.join(" or ")),
        format!("add a [{name}] section, or name the file that has it in PGSERVICEFILE"),
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_password_line_has_wildcards_and_escapes() {
        let wanted = ["::1", "5432", "app", "me"];
        assert_eq!(password_in(br"\:\:1:*:app:me:a\:b\\c:ignored", wanted).unwrap(), br"a:b\c");
        for line in [r"*:*:other:*:x", r"\*:*:*:*:x", r"*:*:*:m*:x", ""] {
            assert_eq!(password_in(line.as_bytes(), wanted), None, "{line}");
        }
    }
}
