//! Answers the server's request for proof of identity.
//!
//! Invariant: `require_auth` and `channel_binding` are checked before anything derived from the password is sent,
//! and a SCRAM exchange counts only once the server has proved that it knows the password too.

use postgres_protocol::authentication::md5_hash;
use postgres_protocol::authentication::sasl::{ChannelBinding, SCRAM_SHA_256, SCRAM_SHA_256_PLUS, ScramSha256};

use super::framing::{Wire, without_nul};
use super::{ConnectionError, Fault, Values, quote_identifier};
use crate::base::Cursor;

/// The methods as `require_auth` spells them.
const METHODS: [&str; 7] = ["none", "password", "md5", "scram-sha-256", "gss", "sspi", "oauth"];

/// The most that postgres-protocol computes, lest a false server keep the client busy. Its own error names no remedy.
const MAX_ITERATIONS: u64 = 100_000;

// The codes of the Authentication messages (libpq/protocol.h).
const OK: u32 = 0;
const PASSWORD: u32 = 3;
const MD5: u32 = 5;
const SASL: u32 = 10;
const SASL_CONTINUE: u32 = 11;
const SASL_FINAL: u32 = 12;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Binding {
    Disable,
    Prefer,
    Require,
}

/// Which ways of logging in the user accepts.
pub(super) struct Policy {
    allowed: Vec<&'static str>,
    binding: Binding,
}

/// What the client can offer on one connection.
pub(super) struct Credentials<'a> {
    pub user: &'a str,
    /// The password, or why there is none.
    pub password: &'a dyn Fn() -> Result<Vec<u8>, String>,
    /// The `tls-server-end-point` data of RFC 5929, where there is TLS.
    pub end_point: Option<Vec<u8>>,
}

impl Credentials<'_> {
    fn password(&self) -> Result<Vec<u8>, Fault> {
        (self.password)().map_err(|why| {
            Fault::handshake(
                format!("the server asks for the password of {:?}, none was given, and {why}", self.user),
                "put host:port:database:user:password in ~/.pgpass, or set PGPASSWORD",
            )
        })
    }
}

impl Policy {
    pub fn new(values: &Values) -> Result<Self, ConnectionError> {
        let mut allowed = METHODS.to_vec();
        if let Some(list) = values.text("require_auth") {
            let negated = list.starts_with('!');
            let names = list.split(',').map(|name| if negated { name.strip_prefix('!') } else { Some(name) });
            let names: Option<Vec<_>> = names.map(|name| name.filter(|name| METHODS.contains(name))).collect();
            let names = names.ok_or_else(|| {
                let remedy = format!("list some of {}, all or none with a \"!\" before them", METHODS.join(", "));
                ConnectionError::settings(format!("require_auth={list} is not a list of methods"), remedy)
            })?;
            allowed.retain(|method| names.contains(method) != negated);
        }
        let bindings = [("disable", Binding::Disable), ("prefer", Binding::Prefer), ("require", Binding::Require)];
        Ok(Self { allowed, binding: values.choice("channel_binding", &bindings)?.unwrap_or(Binding::Prefer) })
    }

    /// Runs the exchange, up to and including AuthenticationOk.
    pub fn log_in(&self, wire: &mut Wire, credentials: &Credentials<'_>) -> Result<(), Fault> {
        let (code, data) = next_request(wire)?;
        match code {
            OK => return self.permit("none", false),
            PASSWORD => {
                self.permit("password", false)?;
                wire.send(b'p', &[without_nul(&credentials.password()?)?, b"\0"])?;
            }
            MD5 => {
                self.permit("md5", false)?;
                let hash = md5_hash(credentials.user.as_bytes(), &credentials.password()?, Cursor::new(&data).array()?);
                wire.send(b'p', &[hash.as_bytes(), b"\0"])?;
            }
            SASL => self.scram(wire, credentials, &data)?,
            _ => return Err(unsupported("GSSAPI or SSPI")),
        }
        expect_request(wire, OK).map(drop)
    }

    fn scram(&self, wire: &mut Wire, credentials: &Credentials<'_>, mechanisms: &[u8]) -> Result<(), Fault> {
        let offered = |mechanism: &str| mechanisms.split(|&byte| byte == 0).any(|name| name == mechanism.as_bytes());
        let (mechanism, binding) = match credentials.end_point.clone().filter(|_| self.binding != Binding::Disable) {
            Some(data) if offered(SCRAM_SHA_256_PLUS) => {
                (SCRAM_SHA_256_PLUS, ChannelBinding::tls_server_end_point(data))
            }
            // Saying that we could have bound lets the server notice an offer that was removed on the way.
            Some(_) => (SCRAM_SHA_256, ChannelBinding::unrequested()),
            None => (SCRAM_SHA_256, ChannelBinding::unsupported()),
        };
        if !offered(mechanism) {
            return Err(unsupported(&String::from_utf8_lossy(mechanisms).replace('\0', " ").trim().escape_debug()));
        }
        self.permit("scram-sha-256", mechanism == SCRAM_SHA_256_PLUS)?;
        let failed = |error| Fault::handshake(format!("SCRAM failed: {error}"), "check that this is the right server");
        let mut scram = ScramSha256::new(&credentials.password()?, binding);
        let first = scram.message();
        wire.send(b'p', &[mechanism.as_bytes(), b"\0", &(first.len() as u32).to_be_bytes(), first])?;
        let challenge = expect_request(wire, SASL_CONTINUE)?;
        check_iterations(&challenge, credentials.user)?;
        scram.update(&challenge).map_err(failed)?;
        wire.send(b'p', &[scram.message()])?;
        scram.finish(&expect_request(wire, SASL_FINAL)?).map_err(failed)
    }

    fn permit(&self, method: &str, bound: bool) -> Result<(), Fault> {
        if !self.allowed.contains(&method) {
            return Err(Fault::handshake(
                format!("the server's authentication method is {method:?}, which require_auth does not allow"),
                "change the method in the server's pg_hba.conf, or allow it in require_auth",
            ));
        }
        if self.binding == Binding::Require && !bound {
            return Err(Fault::handshake(
                format!("channel_binding=require, but the server's method is {method:?} without channel binding"),
                "connect over TLS, to a scram-sha-256 line of the server's pg_hba.conf",
            ));
        }
        Ok(())
    }
}

fn check_iterations(challenge: &[u8], user: &str) -> Result<(), Fault> {
    let count = String::from_utf8_lossy(challenge).split(',').find_map(|field| field.strip_prefix("i=")?.parse().ok());
    let Some(count) = count.filter(|&count: &u64| count > MAX_ITERATIONS) else { return Ok(()) };
    let user = quote_identifier(user);
    Err(Fault::handshake(
        format!(
            "the password of {user} is stored with {count} SCRAM iterations, and walrow does {MAX_ITERATIONS} at most"
        ),
        format!(
            "store it anew with fewer: in psql, run SET scram_iterations = {MAX_ITERATIONS}; and then \\password {user}"
        ),
    ))
}

fn unsupported(method: &(impl std::fmt::Display + ?Sized)) -> Fault {
    Fault::handshake(
        format!("the server asks for {method} authentication, which walrow does not support"),
        "give this role a scram-sha-256, cert or peer line in the server's pg_hba.conf",
    )
}

fn next_request(wire: &mut Wire) -> Result<(u32, Vec<u8>), Fault> {
    wire.flush()?;
    loop {
        match wire.receive()? {
            (b'R', body) => {
                let mut body = Cursor::new(body);
                return Ok((u32::from_be_bytes(body.array()?), body.rest().to_vec()));
            }
            (b'E', body) => return Err(Fault::reported(body)),
            (b'N', _) => {}
            (tag, _) => return Err(Fault::unexpected(tag)),
        }
    }
}

fn expect_request(wire: &mut Wire, expected: u32) -> Result<Vec<u8>, Fault> {
    match next_request(wire)? {
        (code, data) if code == expected => Ok(data),
        (code, _) => Err(Fault::Protocol(format!("authentication step {code} came in place of step {expected}"))),
    }
}

#[cfg(any(test, fuzzing))]
mod tests {
    use super::*;
    use crate::base::fuzz::{fuzz, fuzzed};

    fuzzed!(protocol: no_damaged_exchange_passes_for_scram);
    fn no_damaged_exchange_passes_for_scram() {
        use crate::pgwire::scripted::{messages, saying};
        let ok = (b'R', &[0u8; 4][..]);
        let challenge = (b'R', &b"\0\0\0\x0Br=nonce,s=c2FsdA==,i=1"[..]);
        let samples = [
            messages(&[(b'N', b"Mnote\0\0"), ok]),
            messages(&[(b'R', b"\0\0\0\x03"), ok]),
            messages(&[(b'R', b"\0\0\0\x05salt"), ok]),
            messages(&[(b'R', b"\0\0\0\x0ASCRAM-SHA-256\0\0"), challenge, (b'R', b"\0\0\0\x0Cv=AA=="), ok]),
        ];
        let credentials = Credentials { user: "me", password: &|| Ok(b"secret".to_vec()), end_point: None };
        fuzz(&samples, 2000, |index, bytes| {
            let logs_in = |allowed: &[_]| {
                let (mut wire, _server) = saying(bytes);
                Policy { allowed: allowed.to_vec(), binding: Binding::Prefer }.log_in(&mut wire, &credentials).is_ok()
            };
            assert!(!logs_in(&["scram-sha-256"]));
            logs_in(&METHODS) == (index < 3)
        });
    }
}
