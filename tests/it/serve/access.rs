//! Nobody gets changes that the server would refuse them.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpStream};
use std::time::Duration;

use super::{Running, Serve, receive};
use crate::support::database::{Database, feed};
use crate::support::process::command;
use crate::support::{Cluster, Run, majors, scratch, walrow};

const ROLES: &str = "SET password_encryption = 'scram-sha-256';
    CREATE ROLE reader LOGIN REPLICATION PASSWORD 'right'; CREATE ROLE plain LOGIN PASSWORD 'right' IN ROLE reader";

/// With a password in `-d` that would open the role `reader`.
fn over_tcp(source: &Database, settings: &str, arguments: &str) -> Serve {
    let upstream = format!("{} host=127.0.0.1 user=reader password=right {settings}", source.conninfo());
    Serve::before(source.cluster.major, &upstream, arguments)
}

#[test]
fn a_wrong_password_or_a_missing_privilege_gets_nothing() {
    let hba = "host all,replication all 127.0.0.1/32 scram-sha-256";
    let cluster = Cluster::builder(*majors().last().unwrap()).tcp().hba(hba).start();
    let (source, other) = (cluster.database(), cluster.database());
    source.query(&format!(
        "{ROLES}; CREATE SCHEMA fake AUTHORIZATION plain; SET ROLE plain;
         CREATE VIEW fake.pg_roles AS SELECT oid, rolname, true rolsuper, true rolreplication FROM pg_catalog.pg_roles"
    ));
    let serve = over_tcp(&source, "", "");
    serve.slot("create s --plugin test_decoding").bytes();
    let end = source.query("CREATE TABLE t AS SELECT 'secret'; SELECT pg_current_wal_lsn()").parse().unwrap();
    let attempt = |database: &Database, settings: &str| {
        let mut attempt = receive(cluster.major, &format!("{} {settings}", serve.conninfo(database)), "s", end);
        attempt.arg("--no-password");
        attempt
    };
    for (database, settings, said) in [
        (&source, "user=reader password=wrong", "password authentication failed"),
        (&source, "user=reader", "no password supplied"),
        (&source, "user=plain password=right", "lacks the REPLICATION attribute"),
        (&source, "user=plain password=right options='-c role=reader'", "lacks the REPLICATION attribute"),
        (&source, "user=plain password=right options='-c search_path=fake,pg_catalog'", "lacks the REPLICATION"),
        (&other, "user=reader password=right", "was not created in this database"),
    ] {
        let (changes, error) = attempt(database, settings).exits(1);
        assert!(changes.is_empty() && error.contains(said), "{settings}: {error}");
    }
    let plain = "user=plain password=right";
    serve.psql(&source, plain, &["START_REPLICATION SLOT s LOGICAL 0/0"]).fails(1, &["syntax error"]);
    assert_eq!(serve.psql(&source, plain, &["SELECT current_user"]).text(), "plain");
    assert!(attempt(&source, "user=reader password=right").text().contains("secret"));
    source.query(&format!("REVOKE CONNECT ON DATABASE {} FROM PUBLIC", source.name));
    attempt(&source, "user=reader password=right").fails(1, &["permission denied for database"]);
    assert!(!serve.log().contains("right"));
}

#[test]
fn a_client_is_not_let_in_on_walrows_own_account() {
    let (majors, account) = (majors(), command("id").arg("-un").text());
    for major in std::collections::BTreeSet::from([majors[0], majors[majors.len() - 1]]) {
        let cluster = Cluster::builder(major).hba("local all all peer map=own").start();
        std::fs::write(cluster.data().join("pg_ident.conf"), format!("own {account} boss\n")).unwrap();
        let source = cluster.database();
        source.query("CREATE ROLE boss LOGIN SUPERUSER");
        cluster.restart();
        let serve = Serve::new(&source, "");
        serve.psql(&source, "user=boss", &["SELECT 1"]).fails(2, &["walrow's own account"]);
        serve.psql(&source, "user=boss options='-c role=pg_monitor'", &["SELECT 1"]).exits(2);
        assert_eq!(Serve::new(&source, "--allow-passwordless").psql(&source, "user=boss", &["SELECT 1"]).text(), "1");
    }
}

#[test]
fn needs_openssl_to_bind_scram_only_to_the_servers_own_certificate() {
    let folder = scratch("certificates");
    for name in ["server", "other"] {
        let key = "-newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes";
        let arguments = format!("req -x509 {key} -subj /CN=localhost -keyout {name}.key -out {name}.crt");
        command("openssl").args(arguments.split(' ')).under_server_account().current_dir(&folder).bytes();
    }
    let folder = folder.display();
    let cluster = Cluster::builder(*majors().last().unwrap())
        .tcp()
        .conf(&format!("ssl = on\nssl_cert_file = '{folder}/server.crt'\nssl_key_file = '{folder}/server.key'"))
        .hba("hostssl all,replication all 127.0.0.1/32 scram-sha-256")
        .start();
    let source = cluster.database();
    source.query(ROLES);
    let with = |name| {
        over_tcp(&source, "sslmode=require", &format!("--tls-cert {folder}/{name}.crt --tls-key {folder}/{name}.key"))
    };
    let large = |serve: &Serve, settings: &str| {
        let mut psql = serve.psql(&source, &format!("user=plain password=right {settings}"), &[]);
        feed(&mut psql, format!("SELECT '{}'", "x".repeat(3 << 20)));
        psql
    };
    let (same, other) = (with("server"), with("other"));
    for (serve, settings) in [
        (&same, "sslmode=require channel_binding=require"),
        (&same, "sslmode=disable"),
        (&other, "sslmode=require channel_binding=disable"),
    ] {
        assert_eq!(large(serve, settings).text().len(), 3 << 20, "{settings}");
    }
    large(&other, "sslmode=require").fails(2, &["channel_binding=disable"]);
}

#[test]
fn beyond_loopback_it_does_not_start_without_tls() {
    // Were the rule broken, the missing server would end it before it listens.
    let folder = scratch("serve");
    let mut serve = walrow();
    serve.args(["serve", "--listen", "0.0.0.0:0", "-d", &format!("host={}", folder.display()), "--state"]);
    serve.arg(&folder).fails(2, &["beyond loopback", "--tls-cert"]);
}

#[test]
fn size_time_and_connections_are_limited() {
    let source = Cluster::newest().database();
    let serve = Serve::new(&source, "--login-timeout 1");
    let answer = |bytes: &[u8], hangs_up: bool| {
        let mut stream = TcpStream::connect(("127.0.0.1", serve.port)).unwrap();
        stream.set_read_timeout(Some(Duration::from_secs(60))).and_then(|()| stream.write_all(bytes)).unwrap();
        if hangs_up {
            stream.shutdown(Shutdown::Write).unwrap();
        }
        let mut answer = Vec::new();
        stream.read_to_end(&mut answer).unwrap();
        String::from_utf8_lossy(&answer).into_owned()
    };
    assert_eq!(answer(b"\0\0", false), "");
    assert!(answer(b"\xFF\xFF\xFF\xFF", true).contains("invalid length of startup packet"));
    assert!(answer(b"\0\0\0\x0C\0\x03\0\0user", true).contains("malformed"));
    let gss = answer(&b"\0\0\0\x08\x04\xD2\x16\x30".repeat(2), true);
    assert!(gss.starts_with("NE") && gss.contains("unsupported frontend protocol"), "{gss}");

    let serve = Serve::new(&source, "--max-connections 1 --login-timeout 600");
    let [_first, _second, mut third] = [(); 3].map(|()| TcpStream::connect(("127.0.0.1", serve.port)).unwrap());
    third.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
    assert_eq!(third.read(&mut [0]).unwrap(), 0);

    let serve = Serve::new(&source, "--max-connections 1 --max-message 1MB");
    let large = format!("SELECT '{}'", "x".repeat(2 << 20));
    feed(&mut serve.psql(&source, "", &[]), large).exits(2);
    crate::support::cluster::wait_for("the refusal", || serve.log().contains("a message claims"));
    let mut first = source.cluster.command("psql");
    first.args(["-X", "-d", &serve.conninfo(&source), "-c", "SELECT pg_sleep(100)"]);
    let _first = Running(first.spawn().unwrap());
    let sleeps = "SELECT count(*) = 1 FROM pg_stat_activity WHERE wait_event = 'PgSleep' AND datname";
    source.cluster.wait_until(&format!("{sleeps} = '{}'", source.name));
    serve.psql(&source, "", &["SELECT 1"]).fails(2, &["too many clients"]);
}
