//! WAL that a command fetches, as PostgreSQL's `restore_command` does.

mod search;

use std::fs;
use std::io::{Read, Seek};
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::{Arc, Mutex};

pub(crate) use search::Restored;
pub(super) use search::add_to;

use super::{Name, SourceError, Spool, Spooled};
use crate::base::{Map, lock};

/// The shell gets `%p` from this variable, so nothing in the path can be taken for a command.
const PATH_VARIABLE: &str = "WALROW_RESTORE_PATH";

pub(super) struct Restorer {
    command: String,
    temp_dir: PathBuf,
    spool: Arc<Spool>,
    /// The server runs one command at a time, and a command may count on that.
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    fetched: Map<String, Spooled>,
    /// What the command said when it did not give a file.
    refused: Map<String, String>,
}

/// The command for `sh -c`, with the escapes of `restore_command` replaced.
fn script(command: &str, name: &str) -> String {
    let (mut script, mut quote, mut rest) = (String::new(), None, command.chars().peekable());
    while let Some(char) = rest.next() {
        match (char, rest.next_if(|&next| char == '%' && "fpr%".contains(next))) {
            // It has only hexadecimal digits, and perhaps `.history`.
            (_, Some('f')) => script.push_str(name),
            (_, Some('p')) => script.push_str(&match quote {
                Some('"') => format!("${{{PATH_VARIABLE}}}"),
                Some(_) => format!("'\"${PATH_VARIABLE}\"'"),
                None => format!("\"${PATH_VARIABLE}\""),
            }),
            // The oldest file that is still needed: a command that cleans up is to remove nothing.
            (_, Some('r')) => script.push_str(&"0".repeat(24)),
            ('\\', _) if quote != Some('\'') => {
                script.extend([char].into_iter().chain(rest.next_if(|&next| next != '%')))
            }
            _ => {
                if "'\"".contains(char) && quote.is_none_or(|open| open == char) {
                    quote = quote.xor(Some(char));
                }
                script.push(char);
            }
        }
    }
    script
}

impl Restorer {
    pub fn bytes(&self, name: &str) -> Result<Spooled, SourceError> {
        self.fetch(name)?.map_err(|cause| SourceError::Restore { name: name.into(), cause })
    }

    pub fn release(&self, name: &str) {
        lock(&self.state).fetched.remove(name);
    }

    /// The file, or what the command said of it.
    fn fetch(&self, name: &str) -> Result<Result<Spooled, String>, SourceError> {
        let State { fetched, refused } = &mut *lock(&self.state);
        if let Some(known) = fetched.get(name).cloned().map(Ok).or_else(|| refused.get(name).cloned().map(Err)) {
            return Ok(known);
        }
        let unwritable = |source| SourceError::Spool { folder: self.temp_dir.clone(), source };
        let failed = |cause: String| SourceError::Restore { name: name.into(), cause };
        let private = std::os::unix::fs::PermissionsExt::from_mode(0o700);
        let folder = tempfile::Builder::new().prefix("walrow-").permissions(private).tempdir_in(&self.temp_dir);
        let folder = folder.map_err(unwritable)?;
        let path = std::path::absolute(folder.path().join(name)).map_err(unwritable)?;
        // Not a pipe, which a process that the command leaves behind to fetch ahead would keep open.
        let mut log = tempfile::tempfile_in(&self.temp_dir).map_err(unwritable)?;
        let mut shell = Command::new("/bin/sh");
        shell.arg("-c").arg(script(&self.command, name)).env(PATH_VARIABLE, &path).stdin(Stdio::null());
        shell.stdout(log.try_clone().map_err(unwritable)?).stderr(log.try_clone().map_err(unwritable)?);
        let status = shell.status().map_err(|error| failed(format!("/bin/sh cannot be run: {error}")))?;
        let (file, mut said) = (fs::File::open(&path), Vec::new());
        log.rewind().and_then(|()| log.take(2000).read_to_end(&mut said)).map_err(unwritable)?;
        let said = String::from_utf8_lossy(&said).split_whitespace().collect::<Vec<_>>().join(" ");
        let said = format!("it ended with {status}{}{said}", if said.is_empty() { "" } else { ", and said: " });
        let file = match (status.code(), file) {
            (Some(0), Ok(file)) => file,
            (Some(0), Err(error)) => return Err(failed(format!("{said}, but %p cannot be read: {error}"))),
            (Some(1..=125), _) => return Ok(Err(refused.entry(name.into()).or_insert(said).clone())),
            // As for the server, this is no answer: the command was not found, or was killed.
            _ => return Err(failed(said)),
        };
        let size = file.metadata().map_err(unwritable)?.len();
        Name::parse(name).iter().try_for_each(|parsed| parsed.kind.check_size(size, name))?;
        match self.spool.keep(file)? {
            (_, Some(error)) => Err(failed(format!("%p cannot be read: {error}"))),
            // A pipe such as `cat %f | gunzip >%p` may succeed with an empty file where there is none.
            (spooled, None) if spooled.len() == 0 => {
                Ok(Err(refused.entry(name.into()).or_insert(said + ", and %p is empty").clone()))
            }
            (spooled, None) => Ok(Ok(fetched.entry(name.into()).or_insert(spooled).clone())),
        }
    }
}

#[test]
fn the_path_stays_one_word_however_it_is_quoted() {
    let path = "/a b/$(exit 1)'\"*";
    for command in ["printf %%s%%s %f %p", r#"printf '%%s%%s' "%f" "%p""#, r#"printf "%%s%%s" '%f' '%p' # it\'s"#] {
        let output = Command::new("/bin/sh").arg("-c").arg(script(command, "0A")).env(PATH_VARIABLE, path).output();
        assert_eq!(String::from_utf8(output.unwrap().stdout).unwrap(), format!("0A{path}"), "{command}");
    }
}
