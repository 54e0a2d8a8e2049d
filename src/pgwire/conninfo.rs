//! The syntax of a connection string: a database name, `key=value` pairs, or a URI.
//!
//! A mistyped string can put part of a password anywhere after it, so errors give a place and quote no value.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use super::ConnectionError;

/// libpq's keywords. `requiressl` is an old spelling of `sslmode`, which overrides it by coming later.
const KEYWORDS: &str = "host hostaddr port user dbname password passfile service options application_name \
    fallback_application_name client_encoding replication connect_timeout keepalives keepalives_idle \
    keepalives_interval keepalives_count tcp_user_timeout target_session_attrs load_balance_hosts require_auth \
    channel_binding requirepeer requiressl sslmode sslnegotiation sslcompression sslrootcert sslcert sslkey \
    sslpassword sslcertmode sslcrl sslcrldir sslsni sslkeylogfile ssl_min_protocol_version ssl_max_protocol_version \
    min_protocol_version max_protocol_version gssencmode krbsrvname gsslib gssdelegation scram_client_key \
    scram_server_key oauth_issuer oauth_client_id oauth_client_secret oauth_scope";

/// The environment variable that supplies a keyword's default, such as `PGSSLMODE` or `PGTARGETSESSIONATTRS`.
fn variable_for(keyword: &str) -> Option<String> {
    Some(match keyword {
        "dbname" => "PGDATABASE".into(),
        "application_name" => "PGAPPNAME".into(),
        "connect_timeout" => "PGCONNECT_TIMEOUT".into(),
        "fallback_application_name" | "replication" | "tcp_user_timeout" | "sslpassword" | "sslkeylogfile" => {
            return None;
        }
        _ if ["keepalives", "scram_", "oauth_"].iter().any(|family| keyword.starts_with(family)) => return None,
        _ => format!("PG{}", keyword.replace('_', "").to_ascii_uppercase()),
    })
}

const SECRETS: [&str; 5] = ["password", "sslpassword", "scram_client_key", "scram_server_key", "oauth_client_secret"];

/// Which server to connect to and how, written as `psql -d` takes it: a database name, `key=value` pairs, or a URI.
///
/// What it leaves out comes from the service file and the `PG*` variables each time a connection is opened. It
/// prints as `key=value` pairs, without passwords.
#[derive(derive_more::Debug, Clone, Default, PartialEq, Eq)]
#[debug("ConnInfo({self})")]
pub struct ConnInfo {
    values: BTreeMap<&'static str, String>,
}

impl ConnInfo {
    pub(super) fn from_environment(variable: &dyn Fn(&str) -> Option<String>) -> Result<Self, ConnectionError> {
        let mut info = Self::default();
        for keyword in KEYWORDS.split(' ') {
            if let Some(value) = variable_for(keyword).and_then(|name| variable(&name)) {
                info.set(keyword, value)?;
            }
        }
        Ok(info)
    }

    /// The same server and role, but another database if one is named.
    pub(crate) fn with_database(&self, database: Option<&str>) -> Self {
        let mut other = self.clone();
        other.values.extend(database.map(|name| ("dbname", name.into())));
        other
    }

    /// The same, but it presents no client certificate.
    pub(super) fn without_certificate(&self) -> Self {
        let mut other = self.clone();
        other.values.insert("sslcertmode", "disable".into());
        other
    }

    pub(super) fn get(&self, keyword: &str) -> Option<&str> {
        self.values.get(keyword).map(String::as_str)
    }

    /// Takes from `defaults` each value that is not set here.
    pub(super) fn fill_from(&mut self, defaults: Self) {
        for (keyword, value) in defaults.values {
            self.values.entry(keyword).or_insert(value);
        }
    }

    pub(super) fn set(&mut self, keyword: &str, value: String) -> Result<(), ConnectionError> {
        let Some(keyword) = KEYWORDS.split(' ').find(|known| *known == keyword) else {
            let after_secret = SECRETS.iter().any(|secret| self.values.contains_key(secret));
            let which = if after_secret { "a word after the password".into() } else { format!("{keyword:?}") };
            return Err(ConnectionError::settings(
                format!("{which} is not a connection keyword"),
                "use libpq's keywords, such as host, port, user, dbname and sslmode, and quote values with spaces",
            ));
        };
        if value.contains('\0') {
            return Err(ConnectionError::settings(format!("{keyword} holds a NUL character"), "remove it"));
        }
        match keyword {
            "requiressl" => {
                self.values.insert("sslmode", if value.starts_with('1') { "require" } else { "prefer" }.into())
            }
            _ => self.values.insert(keyword, value),
        };
        Ok(())
    }

    fn parse_pairs(&mut self, text: &str) -> Result<(), ConnectionError> {
        let blank = |c: char| c.is_ascii_whitespace();
        let mut rest = text.trim_start_matches(blank);
        while !rest.is_empty() {
            let place = text[..text.len() - rest.len()].chars().count() + 1;
            let bad = |what: &str| {
                ConnectionError::settings(
                    format!("the setting at character {place} of the connection string has {what}"),
                    r"write key=value pairs, with a value that holds spaces in single quotes, and \' for a quote",
                )
            };
            let (keyword, after) = rest.split_at(rest.find(|c| c == '=' || blank(c)).unwrap_or(rest.len()));
            let after = after.trim_start_matches(blank).strip_prefix('=').ok_or_else(|| bad("no \"=\""))?;
            if !keyword.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') {
                return Err(bad("no keyword"));
            }
            let mut chars = after.trim_start_matches(blank).chars();
            let quoted = chars.as_str().starts_with('\'') && chars.next().is_some();
            let mut value = String::new();
            loop {
                match chars.next() {
                    None if quoted => return Err(bad("no closing quote")),
                    None => break,
                    Some('\\') => value.extend(chars.next()),
                    Some('\'') if quoted => break,
                    Some(c) if !quoted && blank(c) => break,
                    Some(c) => value.push(c),
                }
            }
            self.set(keyword, value)?;
            rest = chars.as_str().trim_start_matches(blank);
        }
        Ok(())
    }

    /// `[user[:password]@][host][:port][,...][/dbname][?key=value[&...]]`
    fn parse_uri(&mut self, mut rest: &str) -> Result<(), ConnectionError> {
        let mut password = "";
        if let Some(at) = rest[..rest.find('/').unwrap_or(rest.len())].rfind('@') {
            let user;
            (user, password) = rest[..at].split_once(':').unwrap_or((&rest[..at], ""));
            self.set_encoded("user", user)?;
            rest = &rest[at + 1..];
        }
        let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
        let (addresses, database) = rest.split_once('/').unwrap_or((rest, ""));
        if database.contains('@') {
            // Most likely a password with a slash, whose halves would be taken for a port and a database.
            return Err(bad_uri("an \"@\" after a \"/\""));
        }
        let (mut hosts, mut ports) = (Vec::new(), Vec::new());
        for address in addresses.split(',') {
            let (host, port) = match address.strip_prefix('[') {
                Some(bracketed) => match bracketed.split_once(']') {
                    Some((host, "")) => (host, ""),
                    Some((host, port)) if port.starts_with(':') => (host, &port[1..]),
                    _ => return Err(bad_uri("a malformed IPv6 address")),
                },
                None => address.split_once(':').unwrap_or((address, "")),
            };
            hosts.push(host);
            ports.push(port);
        }
        self.set_encoded("host", &hosts.join(","))?;
        self.set_encoded("port", &ports.join(","))?;
        self.set_encoded("dbname", database)?;
        self.set_encoded("password", password)?;
        for pair in query.split('&').filter(|pair| !pair.is_empty()) {
            match pair.split_once('=').ok_or_else(|| bad_uri("a parameter with no \"=\""))? {
                ("ssl", "true") => self.set("sslmode", "require".into())?,
                (keyword, value) => self.set(&percent_decode(keyword)?, percent_decode(value)?)?,
            }
        }
        Ok(())
    }

    fn set_encoded(&mut self, keyword: &str, value: &str) -> Result<(), ConnectionError> {
        if value.is_empty() { Ok(()) } else { self.set(keyword, percent_decode(value)?) }
    }
}

fn bad_uri(what: &str) -> ConnectionError {
    ConnectionError::settings(
        format!("the connection URI has {what}"),
        "write postgresql://user:password@host:port/dbname?key=value, with %40 for @, %2F for / and %25 for % in a part",
    )
}

fn percent_decode(text: &str) -> Result<String, ConnectionError> {
    let is_escape = |after: &str| after.bytes().take(2).filter(u8::is_ascii_hexdigit).count() == 2;
    if !text.split('%').skip(1).all(is_escape) {
        return Err(bad_uri("a \"%\" without two hexadecimal digits"));
    }
    let decoded = percent_encoding::percent_decode_str(text).decode_utf8();
    decoded.map(Into::into).map_err(|_| bad_uri("escapes that are not UTF-8"))
}

impl FromStr for ConnInfo {
    type Err = ConnectionError;

    fn from_str(text: &str) -> Result<Self, ConnectionError> {
        let mut info = Self::default();
        if let Some(rest) = text.strip_prefix("postgresql://").or_else(|| text.strip_prefix("postgres://")) {
            info.parse_uri(rest)?;
        } else if text.split('=').next().is_some_and(|start| start.contains("://")) {
            return Err(bad_uri("a scheme other than postgresql or postgres"));
        } else if text.contains('=') {
            info.parse_pairs(text)?;
        } else if !text.is_empty() {
            info.set("dbname", text.into())?;
        }
        Ok(info)
    }
}

impl fmt::Display for ConnInfo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let shown = KEYWORDS.split(' ').filter(|keyword| !SECRETS.contains(keyword));
        let pairs = shown.filter_map(|keyword| {
            let value = self.get(keyword)?;
            let plain = !value.is_empty() && !value.contains(|c: char| c.is_whitespace() || c == '\'' || c == '\\');
            let escaped = value.replace('\\', r"\\").replace('\'', r"\'");
            Some(if plain { format!("{keyword}={value}") } else { format!("{keyword}='{escaped}'") })
        });
        f.write_str(&pairs.collect::<Vec<_>>().join(" "))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_spelling_gives_the_same_pairs() {
        for (text, pairs) in [
            ("", ""),
            ("my app", "dbname='my app'"),
            (r" dbname = 'it\'s' host=a,b  port=1 port=2 user=x\ y", r"host=a,b port=2 user='x y' dbname='it\'s'"),
            ("options=''", "options=''"),
            ("postgresql://", ""),
            ("postgres://me@h:1/d?ssl=true", "host=h port=1 user=me dbname=d sslmode=require"),
            ("postgresql://[::1]:5,b/d", "host=::1,b port=5, dbname=d"),
            ("postgresql://%2Frun%2Fpg/a%40b?user=c@d", "host=/run/pg user=c@d dbname=a@b"),
            ("postgresql:///d?host=/tmp&options=-c%20a%3Db", "host=/tmp dbname=d options='-c a=b'"),
        ] {
            let info: ConnInfo = text.parse().unwrap();
            assert_eq!(info.to_string(), pairs);
            assert_eq!(pairs.parse::<ConnInfo>().unwrap(), info);
        }
    }

    #[test]
    fn a_password_is_kept_but_never_printed() {
        for text in ["password=se@cret", "postgresql://me:se%40cret@h", "postgresql://me:se@cret@h/d"] {
            let info: ConnInfo = text.parse().unwrap();
            assert_eq!(info.get("password"), Some("se@cret"));
            assert!(!format!("{info} {info:?}").contains("cret"));
        }
    }

    #[test]
    fn a_mistyped_string_is_refused_without_quoting_the_password() {
        for text in [
            "password=my secret",
            "password=my secret=x",
            "password='secret",
            "postgresql://me:1/secret@h/d",
            "postgresql://me:secret%@h/d",
            "postgresql://me:secret%00@h/d",
            "postgresql://me:secret@[::1/d",
            "postgresql://h/d?password=my&secret",
            "postgress://me:secret@h/d",
            "postgress://me:secret@h/d?sslmode=require",
        ] {
            let error = text.parse::<ConnInfo>().unwrap_err();
            assert!(!format!("{error} {error:?}").contains("secret"), "{text}: {error}");
        }
    }

    #[test]
    fn an_unknown_keyword_is_named() {
        assert!("hots=a".parse::<ConnInfo>().unwrap_err().to_string().contains("\"hots\""));
    }
}
