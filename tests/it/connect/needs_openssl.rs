//! TLS, with certificates that the `openssl` command makes.

use std::path::PathBuf;
use std::process::Command;

use super::{connect, last_login, set_mode, write};
use crate::support::installation::majors_since;
use crate::support::process::command;
use crate::support::{Cluster, Run, majors, scratch};

const NEW_KEY: &str = "-newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes";

/// A folder of keys and certificates, with the authorities `ca` and `other`, which share a name.
struct Certificates(PathBuf);

impl Certificates {
    fn new() -> Self {
        let this = Self(scratch("certificates"));
        this.self_signed("ca", "authority");
        this.self_signed("other", "authority");
        this
    }

    fn openssl(&self, arguments: &str) {
        command("openssl").args(arguments.split(' ')).under_server_account().current_dir(&self.0).bytes();
    }

    fn self_signed(&self, file: &str, name: &str) {
        self.openssl(&format!("req -x509 {NEW_KEY} -subj /CN={name} -keyout {file}.key -out {file}.crt"));
    }

    /// With no alternative names, OpenSSL before 3.2 makes it of version 1.
    fn issue(&self, file: &str, name: &str, alternative_names: Option<&str>) {
        self.openssl(&format!("req -new {NEW_KEY} -subj /CN={name} -keyout {file}.key -out request"));
        let mut sign =
            format!("x509 -req -in request -sha384 -CA ca.crt -CAkey ca.key -CAcreateserial -out {file}.crt");
        if let Some(names) = alternative_names {
            write(self.0.join("extensions"), 0o644, &format!("subjectAltName={names}"));
            sign += " -extfile extensions";
        }
        self.openssl(&sign);
    }

    /// A server with the certificate `server`, and a role for each way in.
    fn serve(&self, major: u8) -> Cluster {
        let folder = self.0.display();
        let pg = Cluster::builder(major)
            .tcp()
            .conf(&format!("ssl = on\nssl_ca_file = '{folder}/ca.crt'\nlog_connections = on"))
            .conf(&format!("ssl_cert_file = '{folder}/server.crt'\nssl_key_file = '{folder}/server.key'"))
            .hba("host all postgres 127.0.0.1/32 trust")
            .hba("hostssl all secure 127.0.0.1/32 scram-sha-256")
            .hba("hostnossl all plain 127.0.0.1/32 trust")
            .hba("hostssl all holder 127.0.0.1/32 cert")
            .start();
        pg.query("CREATE USER plain; CREATE USER holder");
        pg.query("SET password_encryption = 'scram-sha-256'; CREATE USER secure PASSWORD 'p'");
        pg
    }

    fn connect(&self, pg: &Cluster, settings: &str) -> Command {
        let mut command = connect(&conninfo(pg, settings));
        command.current_dir(&self.0);
        command
    }

    /// Asserts that psql and walrow both connect, or that neither does.
    #[track_caller]
    fn agree(&self, pg: &Cluster, settings: &str, connects: bool) {
        let mut psql = pg.command("psql");
        psql.args(["-Xw", "-d", &conninfo(pg, settings)]).current_dir(&self.0).exits(if connects { 0 } else { 2 });
        self.connect(pg, settings).exits(i32::from(!connects));
    }
}

/// The address is given, so no host name is ever looked up.
fn conninfo(pg: &Cluster, settings: &str) -> String {
    format!("hostaddr=127.0.0.1 host=db.test port={} user=postgres dbname=postgres password=p {settings}", pg.port)
}

#[test]
fn each_sslmode_connects_where_psql_does() {
    let certificates = Certificates::new();
    certificates.issue("server", "common.test", Some("DNS:db.test,DNS:*.pool.test"));
    let pg = certificates.serve(majors()[0]);
    for (mode, encrypted) in [("disable", false), ("allow", false), ("prefer", true), ("require", true)] {
        certificates.agree(&pg, &format!("sslmode={mode}"), true);
        assert_eq!(last_login(&pg).contains("SSL enabled"), encrypted, "{mode}");
    }
    for (settings, connects) in [
        ("user=secure sslmode=disable", false),
        ("user=secure sslmode=allow", true),
        ("user=plain sslmode=prefer", true),
        ("user=plain sslmode=require", false),
        ("sslmode=require sslrootcert=other.crt", false),
        ("sslmode=verify-ca", false),
        ("sslmode=verify-ca sslrootcert=other.crt", false),
        ("sslmode=verify-ca sslrootcert=ca.crt host=wrong.test", true),
        ("sslmode=verify-full sslrootcert=ca.crt", true),
        ("sslmode=verify-full sslrootcert=ca.crt host=one.pool.test", true),
        ("sslmode=verify-full sslrootcert=ca.crt host=two.one.pool.test", false),
        ("sslmode=verify-full sslrootcert=ca.crt host=common.test", false),
        ("sslmode=verify-full sslrootcert=ca.crt host=127.0.0.1", false),
    ] {
        certificates.agree(&pg, settings, connects);
    }
    certificates.connect(&pg, "sslrootcert=system").env("SSL_CERT_FILE", "ca.crt").bytes();
    certificates.connect(&pg, "sslrootcert=system").env("SSL_CERT_FILE", "other.crt").fails(1, &["TLS failed"]);
}

#[test]
fn certificates_made_as_postgresqls_manual_says_are_verified() {
    for self_signed in [true, false] {
        let certificates = Certificates::new();
        let root = if self_signed {
            certificates.self_signed("server", "db.test");
            "sslmode=verify-full sslrootcert=server.crt"
        } else {
            certificates.issue("server", "db.test", None);
            "sslmode=verify-full sslrootcert=ca.crt"
        };
        let pg = certificates.serve(majors()[0]);
        certificates.agree(&pg, root, true);
        certificates.agree(&pg, &format!("{root} host=wrong.test"), false);
        certificates.agree(&pg, "sslmode=verify-full sslrootcert=other.crt", false);
        certificates.connect(&pg, &format!("{root} ssl_max_protocol_version=tlsv1.2")).bytes();
        assert!(last_login(&pg).contains("TLSv1.2"));
    }
}

#[test]
fn a_client_certificate_and_channel_binding_log_in() {
    let certificates = Certificates::new();
    certificates.issue("server", "db.test", Some("IP:127.0.0.1"));
    certificates.issue("client", "holder", None);
    let pg = certificates.serve(*majors().last().unwrap());
    let verified = "sslmode=verify-full sslrootcert=ca.crt host=127.0.0.1";
    certificates.connect(&pg, &format!("{verified} user=secure channel_binding=require")).bytes();
    certificates.connect(&pg, &format!("{verified} channel_binding=require")).fails(1, &["channel_binding=require"]);
    certificates.connect(&pg, &format!("{verified} sslnegotiation=direct")).exits(i32::from(pg.major < 17));

    certificates.connect(&pg, "user=holder sslmode=require").fails(1, &["certificate"]);
    let mut holder = certificates.connect(&pg, "user=holder sslcert=client.crt sslkey=client.key");
    holder.bytes();
    set_mode(&certificates.0.join("client.key"), 0o644);
    holder.fails(1, &["client.key", "chmod 600"]);
}

#[test]
fn a_revoked_certificate_is_refused() {
    let certificates = Certificates::new();
    certificates.issue("server", "db.test", Some("DNS:db.test"));
    let pg = certificates.serve(majors()[0]);
    let script = "printf '[ca]\\ndefault_ca=own\\n[own]\\ndatabase=index\\ncrlnumber=number\\n' >ca.conf; :>index; echo 01 >number";
    command("sh").args(["-c", script]).under_server_account().current_dir(&certificates.0).bytes();
    let authority = "ca -config ca.conf -md sha256 -cert ca.crt -keyfile ca.key";
    for connects in [true, false] {
        if !connects {
            certificates.openssl(&format!("{authority} -revoke server.crt"));
        }
        certificates.openssl(&format!("{authority} -gencrl -crldays 2 -out ca.crl"));
        certificates.agree(&pg, "sslmode=verify-full sslrootcert=ca.crt sslcrl=ca.crl", connects);
    }
}

#[test]
fn each_kind_of_key_and_signature_encrypts_and_binds() {
    for kind in [
        "ec -pkeyopt ec_paramgen_curve:secp521r1 -sha512",
        "ec -pkeyopt ec_paramgen_curve:secp384r1 -sha224",
        "rsa:2048 -sha384 -sigopt rsa_padding_mode:pss",
        "rsa:2048 -sha1 -sigopt rsa_padding_mode:pss",
        "rsa-pss -pkeyopt rsa_keygen_bits:2048",
    ] {
        let certificates = Certificates::new();
        certificates
            .openssl(&format!("req -x509 -newkey {kind} -nodes -subj /CN=db.test -keyout server.key -out server.crt"));
        // Older minors cannot bind to RSA-PSS themselves.
        let pg = certificates.serve(*majors_since(16).last().unwrap());
        certificates.connect(&pg, "sslmode=prefer").bytes();
        assert!(last_login(&pg).contains("SSL enabled"), "{kind}");
        certificates.agree(&pg, "user=secure channel_binding=require sslmode=verify-full sslrootcert=server.crt", true);
    }
}

#[test]
fn prefer_goes_without_tls_only_where_psql_does() {
    let certificates = Certificates::new();
    certificates.issue("server", "db.test", Some("DNS:db.test"));
    let pg = certificates.serve(majors()[0]);
    certificates.agree(&pg, "sslmode=prefer sslrootcert=other.crt", true);

    certificates.openssl("req -x509 -newkey ed448 -nodes -subj /CN=db.test -keyout server.key -out server.crt");
    pg.restart();
    certificates.connect(&pg, "sslmode=prefer").fails(1, &["TLS failed", "sslmode=disable"]);
    certificates.agree(&pg, "sslmode=disable", true);
}
