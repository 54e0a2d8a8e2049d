//! The grammar of replication commands, in the syntax of every major.
//!
//! PostgreSQL's counterpart: replication/repl_gram.y.

use super::lexer::{Backslash, Token, tokens};
use crate::base::Lsn;
use crate::pgwire::Refusal;

/// Far more than the options of any plugin take.
const MAX_TOKENS: usize = 1024;

type Options = Vec<(String, Option<String>)>;

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Command {
    IdentifySystem,
    Create(Create),
    Alter { name: String, two_phase: Option<bool>, failover: Option<bool> },
    Drop { name: String, wait: bool },
    Start { name: String, from: Lsn, options: Options },
}

#[derive(Debug, PartialEq, Eq)]
pub(super) struct Create {
    pub name: String,
    pub plugin: String,
    pub temporary: bool,
    pub two_phase: bool,
    pub failover: bool,
    pub snapshot: Snapshot,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Snapshot {
    Export,
    Use,
    Nothing,
}

impl Command {
    /// `None` if it is SQL.
    pub fn parse(text: &[u8]) -> Option<Result<Self, Refusal>> {
        // In these commands a backslash is plain, whatever the session's settings.
        let mut tokens = tokens(text, Backslash::Plain).map(|(token, _)| token);
        let Token::Word(verb) = tokens.next()? else { return None };
        let rule: fn(&mut Parser) -> Result<Self, Refusal> = match verb.as_str() {
            "identify_system" => |_| Ok(Self::IdentifySystem),
            "create_replication_slot" => Parser::create,
            "alter_replication_slot" => Parser::alter,
            "drop_replication_slot" => |parser| Ok(Self::Drop { name: parser.name()?, wait: parser.word("wait") }),
            "start_replication" => Parser::start,
            "base_backup" | "timeline_history" | "read_replication_slot" | "upload_manifest" => |_| Err(physical()),
            _ => return None,
        };
        let mut parser = Parser(tokens.by_ref().take(MAX_TOKENS - 1).collect::<Vec<_>>().into_iter().peekable());
        if tokens.next().is_some() {
            let message = format_args!("the replication command has more than {MAX_TOKENS} tokens; give fewer options");
            return Some(Err(Refusal::new("54000", message)));
        }
        Some(rule(&mut parser).and_then(|command| {
            parser.symbol(b';');
            if parser.0.peek().is_some() { Err(expected("the end of the command")) } else { Ok(command) }
        }))
    }
}

pub(super) fn physical() -> Refusal {
    Refusal::new("0A000", "walrow serves only logical replication; for physical replication, connect to the server")
}

fn expected(what: &str) -> Refusal {
    Refusal::new("42601", format_args!("syntax error in a replication command: expected {what}"))
}

struct Parser(std::iter::Peekable<std::vec::IntoIter<Token>>);

impl Parser {
    fn word(&mut self, word: &str) -> bool {
        self.0.next_if(|token| token.is_word(word)).is_some()
    }

    fn symbol(&mut self, symbol: u8) -> bool {
        self.0.next_if_eq(&Token::Symbol(symbol)).is_some()
    }

    fn name(&mut self) -> Result<String, Refusal> {
        self.0.next().and_then(|token| token.name().map(String::from)).ok_or_else(|| expected("a name"))
    }

    fn create(&mut self) -> Result<Command, Refusal> {
        let (name, temporary) = (self.name()?, self.word("temporary"));
        if !self.word("logical") {
            return Err(if self.word("physical") { physical() } else { expected("LOGICAL") });
        }
        let (plugin, mut options) = (self.name()?, self.options()?);
        while let Some(Token::Word(word)) = self.0.next_if(|token| matches!(token, Token::Word(_))) {
            options.push(match word.as_str() {
                "export_snapshot" => ("snapshot".into(), Some("export".into())),
                "noexport_snapshot" => ("snapshot".into(), Some("nothing".into())),
                "use_snapshot" => ("snapshot".into(), Some("use".into())),
                _ => (word, None),
            });
        }
        let [snapshot, two_phase, failover] = known(options, ["snapshot", "two_phase", "failover"])?;
        let snapshot = match snapshot.as_deref() {
            None | Some("export") => Snapshot::Export,
            Some("use") => Snapshot::Use,
            Some("nothing") => Snapshot::Nothing,
            Some(_) => return Err(expected("SNAPSHOT 'export', 'use' or 'nothing'")),
        };
        let (two_phase, failover) = (boolean(two_phase)? == Some(true), boolean(failover)? == Some(true));
        Ok(Command::Create(Create { name, plugin, temporary, two_phase, failover, snapshot }))
    }

    fn alter(&mut self) -> Result<Command, Refusal> {
        let (name, [two_phase, failover]) = (self.name()?, known(self.options()?, ["two_phase", "failover"])?);
        Ok(Command::Alter { name, two_phase: boolean(two_phase)?, failover: boolean(failover)? })
    }

    fn start(&mut self) -> Result<Command, Refusal> {
        let name = self.word("slot").then(|| self.name()).transpose()?;
        let name = name.filter(|_| self.word("logical")).ok_or_else(physical)?;
        let (high, slash, low) = (self.name(), self.symbol(b'/'), self.name());
        let from =
            high.ok().zip(low.ok()).filter(|_| slash).and_then(|(high, low)| format!("{high}/{low}").parse().ok());
        Ok(Command::Start { name, from: from.ok_or_else(|| expected("an LSN"))?, options: self.options()? })
    }

    /// A list in parentheses, if there is one.
    fn options(&mut self) -> Result<Options, Refusal> {
        let mut options = Vec::new();
        if !self.symbol(b'(') {
            return Ok(options);
        }
        loop {
            let name = self.name()?;
            options.push(match self.0.next_if(|token| !matches!(token, Token::Symbol(_) | Token::Unterminated)) {
                Some(Token::Word(value) | Token::Quoted(value) | Token::Text(value)) => (name, Some(value)),
                _ => (name, None),
            });
            if !self.symbol(b',') {
                return if self.symbol(b')') { Ok(options) } else { Err(expected("a comma or a parenthesis")) };
            }
        }
    }
}

/// The value of each of `names`. One that stands alone is true.
fn known<const N: usize>(options: Options, names: [&str; N]) -> Result<[Option<String>; N], Refusal> {
    let mut values = [const { None }; N];
    for (name, value) in options {
        let index = names.iter().position(|known| *known == name);
        let index = index.ok_or_else(|| expected(&format!("one of {}, not {name}", names.join(", "))))?;
        if values[index].replace(value.unwrap_or("true".into())).is_some() {
            return Err(Refusal::new("42601", "conflicting or redundant options"));
        }
    }
    Ok(values)
}

fn boolean(value: Option<String>) -> Result<Option<bool>, Refusal> {
    match value.map(|value| value.to_ascii_lowercase()).as_deref() {
        None => Ok(None),
        Some("true" | "on" | "1") => Ok(Some(true)),
        Some("false" | "off" | "0") => Ok(Some(false)),
        Some(_) => Err(expected("true or false")),
    }
}

#[cfg(any(test, fuzzing))]
mod tests {
    use super::*;
    use crate::base::fuzz::{fuzz, fuzzed};

    fn parse(text: &str) -> Command {
        Command::parse(text.as_bytes()).unwrap().unwrap()
    }

    #[test]
    fn the_old_syntax_means_what_the_new_one_does() {
        let new = r#"CREATE_REPLICATION_SLOT "s" TEMPORARY LOGICAL "pgoutput" ( TWO_PHASE, SNAPSHOT 'use');"#;
        assert_eq!(parse(new), parse("CREATE_REPLICATION_SLOT S TEMPORARY LOGICAL pgoutput USE_SNAPSHOT TWO_PHASE"));
        assert_ne!(parse(new), parse("CREATE_REPLICATION_SLOT S TEMPORARY LOGICAL pgoutput TWO_PHASE"));
    }

    #[test]
    fn no_part_of_a_command_is_taken_for_more_than_it_is() {
        let whole = r#"START_REPLICATION SLOT s LOGICAL 1E/00A0 ("a-b" 'it''s', c /* /* */ */, d $x$'$x$)"#;
        let options = vec![("a-b".into(), Some("it's".into())), ("c".into(), None), ("d".into(), Some("'".into()))];
        assert_eq!(parse(whole), Command::Start { name: "s".into(), from: Lsn(0x1E_0000_00A0), options });
        for end in whole.find('(').unwrap() + 1..whole.len() {
            assert!(Command::parse(&whole.as_bytes()[..end]).unwrap().is_err(), "{}", &whole[..end]);
        }
    }

    fuzzed!(protocol: a_damaged_command_is_read_or_refused);
    fn a_damaged_command_is_read_or_refused() {
        let samples = [
            r#"START_REPLICATION SLOT s LOGICAL 1E/00A0 ("a-b" 'it''s', c /* /* */ */, d $x$'$x$, e E'\'é')"#,
            "CREATE_REPLICATION_SLOT s TEMPORARY LOGICAL pgoutput (TWO_PHASE on, SNAPSHOT 'use'); -- note",
            "ALTER_REPLICATION_SLOT s (FAILOVER)",
            "DROP_REPLICATION_SLOT s WAIT",
        ];
        fuzz(&samples, 5000, |_, text| matches!(Command::parse(text), Some(Ok(_))));
    }

    #[test]
    fn the_number_of_tokens_is_limited() {
        // Eight tokens up to the parenthesis, and two for each option.
        let longest = format!("START_REPLICATION SLOT s LOGICAL 0/0 ({})", ["a"; (1024 - 8) / 2].join(","));
        assert!(matches!(parse(&longest), Command::Start { options, .. } if options.len() == 508));
        let refusal = Command::parse(format!("{longest};").as_bytes()).unwrap().unwrap_err();
        assert!(matches!(refusal, Refusal::Error { message, .. } if message.contains("more than 1024 tokens")));
    }
}
