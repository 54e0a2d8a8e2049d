//! Who is let in. The server authenticates; this adds what it would check if it saw the client as it is.
//!
//! Invariant: the facts come from the client's own session before the client can send it anything, by names that no
//! search path bends, and about the session user, whom neither SET ROLE nor a startup option changes.

use std::net::IpAddr;

use super::Link;
use super::rewrite::text_constant;
use crate::base::Oid;
use crate::pgwire::{Refusal, account_name};

const FACTS: &str = "
    SELECT r.rolsuper OR r.rolreplication, pg_catalog.has_database_privilege(r.oid, d.oid, 'CONNECT'), d.oid,
           pg_catalog.encode(pg_catalog.convert_to(d.datname::pg_catalog.text, 'UTF8'), 'hex'),
           (pg_catalog.pg_control_system()).system_identifier
    FROM pg_catalog.pg_roles r, pg_catalog.pg_database d
    WHERE r.rolname OPERATOR(pg_catalog.=) SESSION_USER
      AND d.datname OPERATOR(pg_catalog.=) pg_catalog.current_database()";

/// What is asked of clients, given that the server sees walrow's address in place of theirs.
#[derive(Debug, Clone, Copy)]
pub(super) struct Policy {
    pub is_loopback: bool,
    pub allow_plaintext: bool,
    pub allow_passwordless: bool,
}

impl Policy {
    pub fn is_loopback(address: IpAddr) -> bool {
        address.to_canonical().is_loopback()
    }

    pub fn check_transport(self, has_tls: bool) -> Result<(), Refusal> {
        if has_tls || self.is_loopback || self.allow_plaintext {
            return Ok(());
        }
        Err(Refusal::new("28000", "walrow requires TLS when it listens beyond loopback; connect with sslmode=require"))
    }

    /// For a client that the server asked for no password.
    pub fn check_passwordless(self, took_us_for_it: impl FnOnce() -> Result<bool, Refusal>) -> Result<(), Refusal> {
        let cause = match (self.allow_passwordless, self.is_loopback) {
            (true, _) => return Ok(()),
            (_, false) => "walrow listens beyond loopback",
            _ if took_us_for_it()? => "it may have gone by walrow's own account",
            _ => return Ok(()),
        };
        let remedy = "have pg_hba.conf ask this role for scram-sha-256 on walrow's connections, or run walrow with \
                      --allow-passwordless";
        let message = format!("the upstream server asked for no password, and {cause}\nremedy: {remedy}");
        Err(Refusal::new("28000", message))
    }
}

/// Whether a login without a password may rest on `peer` or `ident`, which identify walrow and not its client.
pub(super) fn took_us_for_the_client(link: &mut Link, user: &[u8], over_unix: bool) -> Result<bool, Refusal> {
    let is_true = |link: &mut Link, sql: &str| link.ask(sql).map(|row| row == ["t"]);
    if link.major()? >= 16 {
        return is_true(link, "SELECT SYSTEM_USER IS NOT NULL");
    }
    // Earlier servers do not say which method they used, and only a superuser may read their rules.
    let method = if over_unix { "peer" } else { "ident" };
    // By the name that logged in, since startup options can make a superuser's session look like another's.
    let (name, roles) = (text_constant(user, "SQL_ASCII"), "pg_catalog.pg_roles WHERE rolname OPERATOR(pg_catalog.=)");
    if link.ask(&format!("SELECT rolsuper FROM {roles} {name}::pg_catalog.name"))? != ["f"] && link.major()? >= 10 {
        let rules = "pg_catalog.pg_hba_file_rules WHERE auth_method OPERATOR(pg_catalog.=)";
        return is_true(link, &format!("SELECT EXISTS (SELECT FROM {rules} '{method}')"));
    }
    Ok(over_unix && account_name().is_some_and(|account| account.as_bytes() == user))
}

/// Proof that a client may have the changes of one database.
pub(super) struct Grant {
    pub system_id: u64,
    pub database: Oid,
    pub database_name: String,
}

impl Grant {
    pub fn obtain(link: &mut Link) -> Result<Self, Refusal> {
        let denied = |message| Refusal::new("42501", message);
        let unknown = || denied("walrow cannot find out what this role may do");
        let [replicates, connects, database, name, system_id] = link.ask(FACTS)?.try_into().map_err(|_| unknown())?;
        if replicates != "t" {
            return Err(denied("permission denied to start WAL sender: the role lacks the REPLICATION attribute"));
        }
        if connects != "t" {
            return Err(denied("permission denied for database: the role lacks the CONNECT privilege"));
        }
        let name = hex::decode(name).ok().and_then(|name| String::from_utf8(name).ok());
        let system_id = system_id.parse::<i64>().map_err(|_| unknown())?.cast_unsigned();
        let database = Oid(database.parse().map_err(|_| unknown())?);
        Ok(Self { system_id, database, database_name: name.ok_or_else(unknown)? })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn beyond_loopback_each_rule_yields_only_to_its_own_option() {
        for address in ["0.0.0.0", "::", "192.0.2.1", "::ffff:192.0.2.1", "127.0.0.1", "::1", "::ffff:127.0.0.1"] {
            let is_loopback = Policy::is_loopback(address.parse().unwrap());
            assert_eq!(is_loopback, address.ends_with("127.0.0.1") || address == "::1");
            for (allow_plaintext, allow_passwordless) in [(false, false), (true, false), (false, true)] {
                let policy = Policy { is_loopback, allow_plaintext, allow_passwordless };
                assert!(policy.check_transport(true).is_ok());
                assert_eq!(policy.check_transport(false).is_ok(), is_loopback || allow_plaintext);
                assert_eq!(policy.check_passwordless(|| Ok(false)).is_ok(), is_loopback || allow_passwordless);
                assert_eq!(policy.check_passwordless(|| Ok(true)).is_ok(), allow_passwordless);
            }
        }
    }
}
