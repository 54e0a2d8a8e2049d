//! `--config FILE`: TOML whose keys are the names of `follow`'s flags. It is turned into arguments, so that each value is
//! read as it would be on the command line, which outranks it.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use clap::parser::ValueSource;
use clap::{Arg, ArgAction, ArgMatches, Command};
use toml::{Table, Value};
use walrow::{Error, read_text_file};

/// What `status` and `snapshot` take from the file.
const SHARED: [&str; 1] = ["state"];

/// The process's arguments, with those of a configuration file among them.
pub fn arguments(mut arguments: Vec<OsString>, command: fn() -> Command) -> Result<Vec<OsString>, Error> {
    if !arguments.iter().any(|it| it.as_encoded_bytes().starts_with(b"--config")) {
        return Ok(arguments);
    }
    let command = command();
    let Ok(matches) = command.clone().ignore_errors(true).try_get_matches_from(&arguments) else {
        return Ok(arguments);
    };
    let (Some((name, given)), Some(follow)) = (matches.subcommand(), command.find_subcommand("follow")) else {
        return Ok(arguments);
    };
    if let Ok(Some(path)) = given.try_get_one::<PathBuf>("config") {
        let refuse = |problem| Error::Usage(format!("{}: {problem}", path.display()));
        let own = from_file(path, follow, |id| name == "follow" || SHARED.contains(&id), given).map_err(refuse)?;
        arguments.splice(2..2, own);
    }
    Ok(arguments)
}

fn from_file(
    path: &Path,
    follow: &Command,
    is_wanted: impl Fn(&str) -> bool,
    given: &ArgMatches,
) -> Result<Vec<OsString>, String> {
    let text = read_text_file(path).map_err(|error| format!("{error}; give --config a TOML file"))?;
    // The parser's own message would repeat the line, password and all.
    let table: Table = text.parse().map_err(|error: toml::de::Error| {
        let line =
            1 + text.bytes().take(error.span().map_or(0, |span| span.start)).filter(|&byte| byte == b'\n').count();
        format!("line {line}: {}; write NAME = \"VALUE\", with straight quotes around any text", error.message())
    })?;
    let (mut arguments, mut seen) = (Vec::new(), Vec::new());
    for (key, value) in &table {
        let name = key.trim_start_matches('-').replace('_', "-").to_ascii_lowercase();
        let is_it = |arg: &&Arg| arg.get_long().unwrap_or(arg.get_id().as_str()) == name && name != "config";
        let arg = follow
            .get_arguments()
            .find(is_it)
            .ok_or_else(|| format!("{key} is no option of follow; `walrow follow --help` lists them"))?;
        if seen.contains(&name) {
            return Err(format!("{name} is set twice, in two spellings; keep one"));
        }
        let id = arg.get_id().as_str();
        if is_wanted(id) && given.value_source(id) != Some(ValueSource::CommandLine) {
            arguments.extend(spelled(arg, value).map_err(|expected| format!("{key} takes {expected}"))?);
        }
        seen.push(name);
    }
    Ok(arguments)
}

/// Fails with what was expected.
fn spelled(arg: &Arg, value: &Value) -> Result<Vec<OsString>, &'static str> {
    let is_repeatable = matches!(arg.get_action(), ArgAction::Append);
    let text = |value: &Value| match value {
        Value::String(text) => Ok(text.clone()),
        Value::Integer(number) => Ok(number.to_string()),
        Value::Datetime(time) => Ok(time.to_string()),
        Value::Boolean(is_on) => Ok(is_on.to_string()),
        _ => Err(if is_repeatable { "a string, or a list of strings" } else { "one string" }),
    };
    let texts = match (value, arg.get_action().takes_values()) {
        (Value::Boolean(is_on), false) => {
            return Ok(arg.get_long().filter(|_| *is_on).map(|it| format!("--{it}").into()).into_iter().collect());
        }
        (_, false) => return Err("true or false, with no quotes"),
        (Value::Array(values), _) if is_repeatable => values.iter().map(text).collect::<Result<_, _>>()?,
        (Value::Table(pairs), _) if matches!(arg.get_long(), Some("option" | "set")) => pairs
            .iter()
            .map(|(name, value)| text(value).map(|value| format!("{name}={value}")))
            .collect::<Result<_, _>>()?,
        _ => vec![text(value)?],
    };
    let argument = |text: String| match arg.get_long() {
        Some(long) => format!("--{long}={text}"),
        None if text.starts_with('-') => format!("./{text}"),
        None => text,
    };
    Ok(texts.into_iter().map(|text| argument(text).into()).collect())
}
