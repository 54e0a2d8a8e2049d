//! `az://` against Azurite on loopback, with an account that exists only there.

use std::process::Command;

use aws_lc_rs::hmac;
use base64::prelude::{BASE64_STANDARD, Engine};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

use super::wal_g::PREFIX;
use crate::support::builder::free_port;
use crate::support::cluster::wait_for;
use crate::support::installation::program;
use crate::support::process::{Kept, command};
use crate::support::store::{upload, without_accounts};
use crate::support::{Run, scratch};

const ACCOUNT: &str = "walrow";
const KEY: &[u8] = b"a-secret-for-tests";

/// The query that lets curl, which cannot sign a request to Azure, write to the account.
fn shared_access() -> String {
    let (expiry, version) = ("2200-01-01", "2019-12-12");
    let terms = format!("{ACCOUNT}\nwc\nb\nco\n\n{expiry}\n\n\n{version}\n");
    let signature = BASE64_STANDARD.encode(hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, KEY), terms.as_bytes()));
    format!("sp=wc&ss=b&srt=co&se={expiry}&sv={version}&sig={}", utf8_percent_encode(&signature, NON_ALPHANUMERIC))
}

fn curl() -> Command {
    let mut curl = command("curl");
    curl.args(["-sSf", "--noproxy", "*", "-H", "x-ms-blob-type: BlockBlob"]);
    curl
}

#[test]
fn a_wal_g_prefix_is_read_from_a_container() {
    let (port, access) = (free_port(), shared_access());
    let _server = Kept::start(program("azurite/node_modules/.bin/azurite-blob"), |azurite| {
        azurite.args(["--blobHost", "127.0.0.1", "--blobPort", &port.to_string()]).current_dir(scratch("azurite"));
        azurite.args(["--disableTelemetry", "--inMemoryPersistence", "--silent"]);
        azurite.env("AZURITE_ACCOUNTS", format!("{ACCOUNT}:{}", BASE64_STANDARD.encode(KEY)))
    });
    let endpoint = format!("http://127.0.0.1:{port}/{ACCOUNT}");
    wait_for("Azurite", || std::net::TcpStream::connect(("127.0.0.1", port)).is_ok());
    curl().args(["-X", "PUT", &format!("{endpoint}/backups?restype=container&{access}")]).bytes();
    upload(curl(), &PREFIX.root, |name| format!("{endpoint}/backups/app/{name}?{access}"));

    let (delta, moment) = &PREFIX.rounds[2];
    let export = |url: &str, key: &[u8]| {
        let mut export = moment.export(url);
        without_accounts(&mut export).env("AZURE_STORAGE_ACCOUNT_NAME", ACCOUNT);
        export.env("AZURE_STORAGE_ACCOUNT_KEY", BASE64_STANDARD.encode(key)).env("AZURE_STORAGE_ENDPOINT", &endpoint);
        export
    };
    moment.assert_from(&mut export("az://backups/app", KEY), delta);
    export("az://absent/app", KEY).fails(1, &["az://absent"]);
    let refusal = export("az://backups/app", b"wrong-secret").fails(1, &["az://backups", "403"]);
    assert!(!refusal.contains(&BASE64_STANDARD.encode(b"wrong-secret")));
}
