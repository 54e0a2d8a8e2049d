//! A connection string, its service, the environment and the defaults, resolved once into checked values.
//!
//! Invariant: a setting that asks for protection is honoured or refused by name, never ignored.

use std::fmt;
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::time::Duration;

use super::authentication::Policy;
use super::{ConnInfo, ConnectionError, files};

/// Where distributions and the source build put the server's socket.
const SOCKET_FOLDERS: [&str; 3] = ["/var/run/postgresql", "/run/postgresql", "/tmp"];
const SYSTEM_FOLDERS: [&str; 3] = ["/etc/postgresql-common", "/etc/sysconfig/pgsql", "/usr/local/pgsql/etc"];

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum SslMode {
    Disable,
    Allow,
    Prefer,
    Require,
    VerifyCa,
    VerifyFull,
}

/// `target_session_attrs`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Target {
    Any,
    ReadWrite,
    ReadOnly,
    Primary,
    Standby,
    PreferStandby,
}

/// One entry of the `host`, `hostaddr` and `port` lists.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct Host {
    /// A host name, an address, a socket folder, or `@` and a name in the abstract namespace.
    pub name: String,
    pub address: Option<IpAddr>,
    pub port: u16,
}

impl Host {
    pub fn unreachable(&self, cause: std::io::Error) -> ConnectionError {
        ConnectionError::Unreachable { server: self.to_string(), cause }
    }
    pub fn socket_path(&self) -> Option<String> {
        let is_socket = self.address.is_none() && self.name.starts_with(['/', '@']);
        is_socket.then(|| format!("{}/.s.PGSQL.{}", self.name, self.port))
    }
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { name, port, .. } = self;
        match (self.socket_path(), self.address) {
            (Some(path), _) => write!(f, "server on socket {path}"),
            (_, Some(address)) if address.to_string() != *name => write!(f, "server {name} ({address}), port {port}"),
            _ => write!(f, "server {name}, port {port}"),
        }
    }
}

pub(super) struct Settings {
    pub values: Values,
    pub hosts: Vec<Host>,
    pub user: String,
    pub database: String,
    pub ssl_mode: SslMode,
    pub authentication: Policy,
    pub target: Target,
    pub shuffle_hosts: bool,
    pub connect_timeout: Option<Duration>,
    pub keepalive: Option<socket2::TcpKeepalive>,
    pub tcp_user_timeout: Option<Duration>,
}

impl Settings {
    pub fn resolve(info: &ConnInfo) -> Result<Self, ConnectionError> {
        // A value that is not UTF-8 is to fail where it is used, and not to count as absent.
        let variable = |name: &str| std::env::var_os(name).map(|value| value.to_string_lossy().into_owned());
        Self::check(Values::gather(info, &variable, std::env::home_dir())?)
    }

    fn check(values: Values) -> Result<Self, ConnectionError> {
        values.refuse_unsupported()?;
        let user = values.text("user").map(String::from).or_else(account_name).ok_or_else(|| {
            ConnectionError::settings("no role is named, and this account has no name", "add user=NAME")
        })?;
        let targets = [
            ("any", Target::Any),
            ("read-write", Target::ReadWrite),
            ("read-only", Target::ReadOnly),
            ("primary", Target::Primary),
            ("standby", Target::Standby),
            ("prefer-standby", Target::PreferStandby),
        ];
        Ok(Self {
            hosts: values.hosts()?,
            database: values.text("dbname").unwrap_or(&user).into(),
            user,
            ssl_mode: values.ssl_mode()?,
            authentication: Policy::new(&values)?,
            target: values.choice("target_session_attrs", &targets)?.unwrap_or(Target::Any),
            shuffle_hosts: values.choice("load_balance_hosts", &[("disable", false), ("random", true)])? == Some(true),
            connect_timeout: values.positive("connect_timeout")?.map(|n| Duration::from_secs(n.into())),
            keepalive: values.keepalive()?,
            tcp_user_timeout: values.positive("tcp_user_timeout")?.map(|n| Duration::from_millis(n.into())),
            values,
        })
    }

    /// The password for a host, or why there is none.
    pub fn password(&self, host: &Host, replication: bool) -> Result<Vec<u8>, String> {
        if let Some(password) = self.values.text("password") {
            return Ok(password.into());
        }
        let file = self.values.path("passfile", ".pgpass").ok_or("there is no home folder to hold .pgpass")?;
        let name = if SOCKET_FOLDERS.contains(&host.name.as_str()) { "localhost" } else { &host.name };
        let find = |database| files::find_password(&file, [name, &host.port.to_string(), database, &self.user]);
        // One string opens both kinds of connection, so the database's line serves where replication has none.
        if replication { find("replication").or_else(|_| find(&self.database)) } else { find(&self.database) }
    }
}

pub(crate) fn account_name() -> Option<String> {
    let uid = rustix::process::geteuid().as_raw().to_string();
    let accounts = std::fs::read_to_string("/etc/passwd").unwrap_or_default();
    let entry = accounts.lines().find(|line| line.split(':').nth(2) == Some(&uid));
    entry.and_then(|line| line.split(':').next()).map(String::from).or_else(|| std::env::var("USER").ok())
}

/// Every keyword's text, from the first place that gives one.
pub(super) struct Values {
    info: ConnInfo,
    home: Option<PathBuf>,
}

impl Values {
    fn gather(
        info: &ConnInfo,
        variable: &dyn Fn(&str) -> Option<String>,
        home: Option<PathBuf>,
    ) -> Result<Self, ConnectionError> {
        let (mut info, environment) = (info.clone(), ConnInfo::from_environment(variable)?);
        if let Some(service) = info.get("service").or(environment.get("service")).filter(|name| !name.is_empty()) {
            let named = variable("PGSERVICEFILE").map(PathBuf::from);
            let own = home.as_ref().filter(|_| named.is_none()).map(|home| home.join(".pg_service.conf"));
            let folders = variable("PGSYSCONFDIR").map_or(SYSTEM_FOLDERS.map(String::from).into(), |one| vec![one]);
            let system = folders.iter().map(|folder| Path::new(folder).join("pg_service.conf"));
            info.fill_from(files::find_service(service, named, own.into_iter().chain(system).collect())?);
        }
        info.fill_from(environment);
        Ok(Self { info, home })
    }

    /// An empty value asks for the default.
    pub fn text(&self, keyword: &str) -> Option<&str> {
        self.info.get(keyword).filter(|value| !value.is_empty())
    }

    /// The file that a keyword names, or else its usual place in the home folder.
    pub fn path(&self, keyword: &str, in_home: &str) -> Option<PathBuf> {
        self.text(keyword).map(PathBuf::from).or_else(|| Some(self.home.as_ref()?.join(in_home)))
    }

    pub fn choice<T: Copy>(&self, keyword: &str, choices: &[(&str, T)]) -> Result<Option<T>, ConnectionError> {
        let Some(text) = self.text(keyword) else { return Ok(None) };
        let chosen = choices.iter().find(|(name, _)| name.eq_ignore_ascii_case(text));
        chosen.map(|&(_, value)| Some(value)).ok_or_else(|| {
            let names: Vec<_> = choices.iter().map(|(name, _)| *name).collect();
            let remedy = format!("set {keyword} to one of: {}", names.join(", "));
            ConnectionError::settings(format!("{keyword}={text} is not supported"), remedy)
        })
    }

    fn positive(&self, keyword: &str) -> Result<Option<u32>, ConnectionError> {
        let number = parse::<i32>(keyword, self.text(keyword).unwrap_or(""), "a whole number")?;
        Ok(number.filter(|&number| number > 0).map(i32::cast_unsigned))
    }

    fn refuse_unsupported(&self) -> Result<(), ConnectionError> {
        self.choice("gssencmode", &[("disable", ()), ("prefer", ())])?;
        self.choice("min_protocol_version", &[("3.0", ())])?;
        let unsupported =
            ["requirepeer", "sslkeylogfile", "scram_client_key", "scram_server_key", "oauth_issuer", "oauth_client_id"];
        match unsupported.into_iter().find(|keyword| self.text(keyword).is_some()) {
            Some(keyword) => Err(ConnectionError::settings(format!("{keyword} is not supported"), "leave it out")),
            None => Ok(()),
        }
    }

    fn ssl_mode(&self) -> Result<SslMode, ConnectionError> {
        let modes = [
            ("disable", SslMode::Disable),
            ("allow", SslMode::Allow),
            ("prefer", SslMode::Prefer),
            ("require", SslMode::Require),
            ("verify-ca", SslMode::VerifyCa),
            ("verify-full", SslMode::VerifyFull),
        ];
        let system_roots = (self.text("sslrootcert") == Some("system")).then_some(SslMode::VerifyFull);
        let default = system_roots.unwrap_or(SslMode::Prefer);
        let mode = self.choice("sslmode", &modes)?.unwrap_or(default);
        if system_roots.is_some_and(|least| mode < least) {
            let cause = "sslrootcert=system proves nothing unless the host name is checked";
            return Err(ConnectionError::settings(cause, "use sslmode=verify-full"));
        }
        if self.is_tls_direct()? && mode < SslMode::Require {
            let cause = "sslnegotiation=direct cannot fall back to a connection in the clear";
            return Err(ConnectionError::settings(cause, "use sslmode=require or stronger"));
        }
        Ok(mode)
    }

    pub fn is_tls_direct(&self) -> Result<bool, ConnectionError> {
        Ok(self.choice("sslnegotiation", &[("postgres", false), ("direct", true)])? == Some(true))
    }

    fn keepalive(&self) -> Result<Option<socket2::TcpKeepalive>, ConnectionError> {
        let mut keepalive = socket2::TcpKeepalive::new();
        if let Some(seconds) = self.positive("keepalives_idle")? {
            keepalive = keepalive.with_time(Duration::from_secs(seconds.into()));
        }
        if let Some(seconds) = self.positive("keepalives_interval")? {
            keepalive = keepalive.with_interval(Duration::from_secs(seconds.into()));
        }
        if let Some(count) = self.positive("keepalives_count")? {
            keepalive = keepalive.with_retries(count);
        }
        Ok((self.text("keepalives").is_none() || self.positive("keepalives")?.is_some()).then_some(keepalive))
    }

    fn hosts(&self) -> Result<Vec<Host>, ConnectionError> {
        let list = |keyword| self.text(keyword).map_or(Vec::new(), |list| list.split(',').collect());
        let (names, addresses, ports) = (list("host"), list("hostaddr"), list("port"));
        let count = names.len().max(addresses.len()).max(1);
        let fits = |list: &[&str]| list.is_empty() || list.len() == count;
        if !fits(&names) || !fits(&addresses) || !(fits(&ports) || ports.len() == 1) {
            return Err(ConnectionError::settings(
                format!("host, hostaddr and port list {}, {} and {} values", names.len(), addresses.len(), ports.len()),
                "give each host its own port and hostaddr, or one port for all",
            ));
        }
        let host = |index: usize| {
            let port = ports.get(index).or(ports.first()).unwrap_or(&"");
            let port = parse::<std::num::NonZeroU16>("port", port, "a number from 1 to 65535")?;
            let port = port.map_or(5432, Into::into);
            let address = parse::<IpAddr>("hostaddr", addresses.get(index).unwrap_or(&""), "a numeric IP address")?;
            let name = match (names.get(index).filter(|name| !name.is_empty()), address) {
                (Some(name), _) => (*name).into(),
                (None, Some(address)) => address.to_string(),
                (None, None) => default_socket_folder(port).into(),
            };
            Ok(Host { name, address, port })
        };
        (0..count).map(host).collect()
    }
}

/// libpq has one folder compiled in. Not knowing the server's build, take the first that has the socket.
fn default_socket_folder(port: u16) -> &'static str {
    let has_socket = |folder: &&str| Path::new(folder).join(format!(".s.PGSQL.{port}")).exists();
    SOCKET_FOLDERS.into_iter().find(has_socket).unwrap_or(SOCKET_FOLDERS[0])
}

/// The error leaves the value out, because a mistyped URI puts the password where the port belongs.
fn parse<T: FromStr>(keyword: &str, text: &str, kind: &str) -> Result<Option<T>, ConnectionError> {
    let bad = |_| ConnectionError::settings(format!("{keyword} is not {kind}"), format!("correct {keyword}"));
    (!text.is_empty()).then(|| text.trim().parse().map_err(bad)).transpose()
}

#[cfg(any(test, fuzzing))]
mod tests {
    use super::*;
    use crate::base::fuzz::{fuzz, fuzzed};

    fn resolve(text: &str, variables: &[(&str, &str)]) -> Result<Settings, ConnectionError> {
        let variable = |name: &str| variables.iter().find(|(known, _)| *known == name).map(|pair| pair.1.into());
        Settings::check(Values::gather(&text.parse()?, &variable, None)?)
    }

    #[test]
    fn the_string_beats_the_service_which_beats_the_environment() {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, "[other]\nport=9\n\n[app]\n# note\nhost=service\nuser=service\n[next]\nport=8").unwrap();
        let path = file.path().to_str().unwrap();
        let variables = [("PGSERVICEFILE", path), ("PGSERVICE", "app"), ("PGUSER", "variable"), ("PGPORT", "7")];
        let settings = resolve("host=string", &variables).unwrap();
        assert_eq!(settings.hosts, [Host { name: "string".into(), address: None, port: 7 }]);
        assert_eq!((settings.user.as_str(), settings.database.as_str()), ("service", "service"));
    }

    #[test]
    fn hosts_pair_up_with_their_ports_and_addresses() {
        let hosts = resolve("user=u host=a,,/b hostaddr=,::1, port=1,,3", &[]).unwrap().hosts;
        let hosts: Vec<_> = hosts.iter().map(Host::to_string).collect();
        assert_eq!(hosts, ["server a, port 1", "server ::1, port 5432", "server on socket /b/.s.PGSQL.3"]);
    }

    #[test]
    fn what_cannot_be_honoured_is_refused_by_name() {
        for (text, named) in [
            ("gssencmode=require", "gssencmode=require"),
            ("sslmode=verify", "verify-full"),
            ("sslrootcert=system sslmode=require", "sslrootcert=system"),
            ("sslnegotiation=direct", "sslnegotiation=direct"),
            ("min_protocol_version=3.2", "min_protocol_version"),
            ("oauth_issuer=x", "oauth_issuer"),
            ("require_auth=md5,!password", "require_auth"),
            ("require_auth=md6", "require_auth"),
            ("host=a,b port=1,2,3", "2, 0 and 3"),
            ("port=0", "port"),
            ("hostaddr=name", "hostaddr"),
            ("connect_timeout=soon", "connect_timeout"),
        ] {
            let error = resolve(text, &[("PGUSER", "u")]).err().unwrap().to_string();
            assert!(error.contains(named), "{text}: {error}");
        }
    }

    #[test]
    fn requiressl_is_an_old_spelling_of_sslmode() {
        let mode = |text, variables: &[_]| resolve(text, variables).unwrap().ssl_mode;
        assert_eq!(mode("user=u requiressl=1", &[("PGSSLMODE", "disable")]), SslMode::Require);
        assert_eq!(mode("user=u", &[("PGREQUIRESSL", "1")]), SslMode::Require);
        assert_eq!(mode("user=u", &[("PGREQUIRESSL", "1"), ("PGSSLMODE", "verify-ca")]), SslMode::VerifyCa);
    }

    fuzzed!(typed: a_damaged_string_is_refused_or_prints_as_it_is_read);
    fn a_damaged_string_is_refused_or_prints_as_it_is_read() {
        let samples = [
            r"host=a,/b port=1,2 user='it\'s' dbname=é\ x keepalives_idle=5 require_auth=!md5 connect_timeout=9",
            "postgresql://me@[::1]:5,b/d%20?sslmode=require&hostaddr=::1,127.0.0.1",
        ];
        fuzz(&samples, 3000, |_, bytes| {
            let Ok(info) = String::from_utf8_lossy(bytes).parse::<ConnInfo>() else { return false };
            assert_eq!(info.to_string().parse::<ConnInfo>().unwrap().to_string(), info.to_string());
            Values::gather(&info, &|_| None, None).and_then(Settings::check).is_ok()
        });
    }
}
