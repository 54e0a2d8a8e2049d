//! `-d` follows libpq: where psql connects, walrow does, and where it cannot, walrow says why.

mod needs_openssl;

use std::fs;
use std::io::Write;
use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::support::builder::free_port;
use crate::support::{Cluster, Run, majors, scratch, walrow};

/// A command that needs nothing but a session.
fn connect(conninfo: &str) -> Command {
    let mut command = walrow();
    command.args(["catalog", "save"]).arg(scratch("connect").join("catalog")).args(["-d", conninfo]);
    command
}

fn tcp(pg: &Cluster, rest: &str) -> String {
    format!("host=127.0.0.1 port={} dbname=postgres {rest}", pg.port)
}

fn write(path: PathBuf, mode: u32, text: &str) -> PathBuf {
    fs::write(&path, text).unwrap();
    set_mode(&path, mode);
    path
}

fn set_mode(path: &Path, mode: u32) {
    fs::set_permissions(path, fs::Permissions::from_mode(mode)).unwrap();
}

/// The server's log line for the latest login.
fn last_login(pg: &Cluster) -> String {
    let log = fs::read_to_string(pg.root().join("log")).unwrap();
    log.lines().rfind(|line| line.contains("connection authorized")).unwrap().into()
}

/// Each role is named for its method, and has the password `s3:cret`.
fn with_passwords(major: u8) -> Cluster {
    let pg = Cluster::builder(major)
        .tcp()
        .conf("log_connections = on")
        .hba("host all scram 127.0.0.1/32 scram-sha-256")
        .hba("host all md5 127.0.0.1/32 md5")
        .hba("host all clear 127.0.0.1/32 password")
        .start();
    pg.query(
        "SET password_encryption = 'scram-sha-256';
         CREATE USER scram PASSWORD 's3:cret'; CREATE USER clear PASSWORD 's3:cret';
         SET password_encryption = 'md5';
         CREATE USER md5 PASSWORD 's3:cret'",
    );
    pg
}

#[test]
fn each_password_method_admits_only_the_right_password_and_prints_neither() {
    for pg in majors().into_iter().map(with_passwords) {
        for user in ["scram", "md5", "clear"] {
            connect(&format!("postgresql://{user}:s3%3Acret@127.0.0.1:{}/postgres", pg.port)).bytes();
            let wrong = tcp(&pg, &format!("user={user} password=n0pe"));
            assert!(!connect(&wrong).fails(1, &["28P01", "remedy: check"]).contains("n0pe"));
        }
    }
}

#[test]
fn too_many_scram_iterations_are_refused_with_the_way_out() {
    // The password `p` after 100,000 iterations, spelled out since only 16 and later have `scram_iterations`.
    let keys = "c2l4dGVlbiBieXRlcy4uLg==$q8sMxH/eb/Nve7Ar9GL/U7mKPTNLGdYBbi7ht7Pnp2k=:\
                cRpRUYe5IXRsQdx2+cA4Kkz8pmxK9CvQ7QdjsCsRCpI=";
    let pg = with_passwords(majors()[0]);
    let with = |count: u32| {
        pg.query(&format!("ALTER USER scram PASSWORD 'SCRAM-SHA-256${count}:{keys}'"));
        connect(&tcp(&pg, "user=scram password=p"))
    };
    with(100_000).bytes();
    with(100_001).fails(1, &["100001 SCRAM iterations", "SET scram_iterations = 100000", "\\password \"scram\""]);
}

#[test]
fn a_mistyped_string_is_refused_without_printing_its_password() {
    for conninfo in ["password=s3cret hots=a", "postgresql://me:s3cret@[::1"] {
        let output = connect(conninfo).output().unwrap();
        let stderr = String::from_utf8(output.stderr).unwrap();
        assert!(!output.status.success() && stderr.contains("remedy") && !stderr.contains("s3cret"), "{stderr}");
    }
}

#[test]
fn settings_come_from_variables_and_from_files_in_the_home_folder() {
    let (pg, home) = (with_passwords(majors()[0]), scratch("home"));
    let port = pg.port.to_string();
    let variables = [("PGHOST", "127.0.0.1"), ("PGPORT", &port), ("PGUSER", "md5"), ("PGPASSWORD", "s3:cret")];
    connect("postgres").envs(variables).bytes();
    assert!(last_login(&pg).contains("user=md5 database=postgres application_name=walrow"));

    let service = format!("[app]\nhost=127.0.0.1\nport={port}\nuser=scram\ndbname=postgres\napplication_name=mine\n");
    write(home.join(".pg_service.conf"), 0o644, &service);
    let mut by_service = connect("service=app");
    by_service.env("HOME", &home).fails(1, &["asks for the password", ".pgpass"]);
    let passwords = write(home.join(".pgpass"), 0o640, &format!("*:*:*:md5:no\n127.0.0.1:{port}:*:scram:s3\\:cret\n"));
    by_service.fails(1, &["chmod 600"]);
    set_mode(&passwords, 0o600);
    by_service.bytes();
    assert!(last_login(&pg).contains("user=scram database=postgres application_name=mine"));

    by_service.env("PGOPTIONS", "-c no_such_setting=1").fails(1, &["no_such_setting"]);
    connect("service=other").env("HOME", &home).fails(1, &["\"other\" is not defined"]);
}

#[test]
fn odd_password_and_service_files_work_where_psql_takes_them() {
    let (pg, home) = (with_passwords(*majors().last().unwrap()), scratch("home"));
    // A line that is cut short, a host with bare colons, and a comment in Latin-1.
    write(home.join(".pgpass"), 0o600, "*:*:*:scram\n::1:*:*:scram:s3\\:cret\n");
    let service = format!("[app]\nhost=::1\nhostaddr=127.0.0.1\nport={}\nuser=scram\ndbname=postgres\n", pg.port);
    fs::write(home.join("pg_service.conf"), [b"# caf\xE9\n", service.as_bytes()].concat()).unwrap();
    let missing = home.join("missing");
    for (conninfo, variable, works) in [
        ("service=app", ("PGAPPNAME", "any"), true),
        ("service=app", ("PGSERVICEFILE", missing.to_str().unwrap()), false),
        ("service=app requiressl=1", ("PGSSLMODE", "disable"), false),
    ] {
        let mut psql = pg.command("psql");
        psql.args(["-Xw", "-c", "SELECT", "-d", conninfo]);
        for mut client in [psql, connect(conninfo)] {
            let output = client.envs([("HOME", &home), ("PGSYSCONFDIR", &home)]).envs([variable]).output().unwrap();
            assert_eq!(output.status.success(), works, "{client:?}: {}", output.stderr.escape_ascii());
        }
    }
}

#[test]
fn a_method_that_the_user_rules_out_is_refused() {
    let pg = with_passwords(majors()[0]);
    let with = |rest: &str| connect(&tcp(&pg, &format!("password=s3:cret {rest}")));
    with("user=scram require_auth=md5,scram-sha-256").bytes();
    with("user=clear require_auth=!password").fails(1, &["\"password\"", "require_auth"]);
    with("user=md5 require_auth=scram-sha-256").fails(1, &["\"md5\"", "require_auth"]);
    with("user=scram channel_binding=require").fails(1, &["channel_binding=require"]);
    with("user=scram sslmode=require").fails(1, &["does not offer it"]);
    with("user=scram gssencmode=require").fails(1, &["gssencmode=require is not supported"]);
    connect(&format!("{} require_auth=md5", pg.conninfo("postgres"))).fails(1, &["\"none\""]);
}

#[test]
fn the_remedy_for_a_refused_login_works_as_printed() {
    let pg = with_passwords(majors()[0]);
    pg.query(
        "SET password_encryption = 'scram-sha-256'; CREATE USER \"New one\" PASSWORD 'p';
         REVOKE CONNECT ON DATABASE postgres FROM public",
    );
    let mut login = connect(&tcp(&pg, "user='New one' password=p"));
    let message = login.fails(1, &["pg_hba.conf"]);
    let line = message.split('`').nth(1).unwrap();
    writeln!(fs::File::options().append(true).open(pg.data().join("pg_hba.conf")).unwrap(), "{line}").unwrap();
    pg.restart();
    let message = login.fails(1, &["GRANT"]);
    pg.query(&message[message.find("GRANT").unwrap()..]);
    login.bytes();
    connect(&pg.conninfo("absent")).fails(1, &["3D000", "dbname=NAME"]);
}

#[test]
fn several_hosts_are_tried_until_one_has_the_wanted_role() {
    let majors = majors();
    // Servers report their role by themselves only since 14.
    for major in [majors[0], majors[majors.len() - 1]] {
        let primary = Cluster::builder(major).tcp().conf("log_connections = on").start();
        let standby = primary.standby();
        let closed = free_port();
        let hosts = |[first, second]: [&Cluster; 2], target: &str| {
            let ports = format!("port={closed},{},{}", first.port, second.port);
            let rest = format!("user=postgres target_session_attrs={target} application_name={target}");
            connect(&format!("hostaddr=127.0.0.1,127.0.0.1,127.0.0.1 {ports} {rest}"))
        };
        for (target, unfit, fit) in [
            ("primary", &standby, &primary),
            ("read-write", &standby, &primary),
            ("standby", &primary, &standby),
            ("read-only", &primary, &standby),
            ("prefer-standby", &primary, &standby),
        ] {
            hosts([unfit, fit], target).bytes();
            assert!(last_login(fit).ends_with(&format!("application_name={target}")), "{target} on {major}");
        }
        hosts([&primary, &primary], "prefer-standby").bytes();
        hosts([&primary, &primary], "standby").fails(1, &[&format!("port {closed}: cannot connect"), "is a primary"]);
    }
}

#[test]
fn load_balancing_starts_at_either_host() {
    let folders = [scratch("first"), scratch("second")].map(|folder| folder.display().to_string());
    let mut absent = connect(&format!("host={} user=u load_balance_hosts=random", folders.join(",")));
    for folder in &folders {
        assert!((0..60).any(|_| absent.fails(1, &[]).lines().next().unwrap().contains(folder)));
    }
}

#[test]
fn a_peer_that_is_silent_or_is_not_postgresql_gives_an_error() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let conninfo = format!("host=127.0.0.1 port={} user=u sslmode=disable", listener.local_addr().unwrap().port());
    for answer in [&b"HTTP/1.1 400 Bad Request\r\n\r\n"[..], b"R\0\0\0\x04", b"R\0\0\0\0", b"E\0\0\0\x05\0"] {
        std::thread::scope(|scope| {
            let peer =
                scope.spawn(|| listener.accept().and_then(|(mut peer, _)| peer.write_all(answer).map(|()| peer)));
            connect(&conninfo).fails(1, &["does not follow PostgreSQL's protocol"]);
            peer.join().unwrap().unwrap();
        });
    }
    connect(&format!("{conninfo} connect_timeout=1")).fails(1, &["no answer came in time"]);
}
