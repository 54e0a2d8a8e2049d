//! SeaweedFS on loopback. Every client is given its endpoint and keys, so none looks for others.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::path::Path;
use std::process::Command;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, LazyLock};
use std::{env, thread};

use super::builder::free_port;
use super::cluster::wait_for;
use super::files::{files, write};
use super::installation::program;
use super::process::{Kept, Run, command, scratch};

const KEY: &str = "reader";
const SECRET: &str = "a-secret-for-tests";

/// It has one bucket, named `bucket`, in which each test keeps to a prefix. It can be read with no keys.
pub struct Store {
    _server: Kept,
    pub port: u16,
}

impl Store {
    pub fn shared() -> &'static Self {
        static SHARED: LazyLock<Store> = LazyLock::new(Store::start);
        &SHARED
    }

    fn start() -> Self {
        let (folder, port) = (scratch("seaweedfs"), free_port());
        let identity = format!(
            r#"{{"identities": [{{"name": "test", "actions": ["Admin", "Read", "Write", "List"],
                "credentials": [{{"accessKey": "{KEY}", "secretKey": "{SECRET}"}}]}},
                {{"name": "anonymous", "actions": ["Read", "List"]}}]}}"#
        );
        write(&folder.join("s3.json"), identity.as_bytes());
        let server = Kept::start(program("seaweedfs/bin/weed"), |weed| {
            weed.args(["server", "-dir=.", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false"]);
            weed.args([
                "-master.volumeSizeLimitMB=64",
                "-volume.max=50",
                "-master.raftHashicorp",
                "-master.electionTimeout=1s",
            ]);
            weed.args([
                "-s3",
                "-s3.config=s3.json",
                "-s3.ip.bind=127.0.0.1",
                "-s3.port.iceberg=0",
                &format!("-s3.port={port}"),
            ]);
            weed.args(["filer", "s3"].map(|part| format!("-{part}.localSocket={}/{part}.socket", folder.display())));
            let others = [
                "master.port",
                "volume.port",
                "filer.port",
                "master.port.grpc",
                "volume.port.grpc",
                "filer.port.grpc",
                "s3.port.grpc",
            ];
            weed.args(others.map(|name| format!("-{name}={}", free_port())));
            weed.current_dir(&folder)
        });
        let store = Self { _server: server, port };
        wait_for("SeaweedFS", || store.curl().args(["-X", "PUT", &store.url("")]).status().unwrap().success());
        store
    }

    fn url(&self, key: &str) -> String {
        format!("http://127.0.0.1:{}/bucket/{key}", self.port)
    }

    fn curl(&self) -> Command {
        let mut curl = command("curl");
        curl.args(["-sf", "--noproxy", "*", "--aws-sigv4", "aws:amz:us-east-1:s3", "-u", &format!("{KEY}:{SECRET}")]);
        curl.args(["-H", "x-amz-content-sha256: UNSIGNED-PAYLOAD"]);
        curl
    }

    /// `keys` may hold one of curl's ranges, such as `[1-9]`.
    pub fn put(&self, keys: &str, bytes: &[u8]) {
        let file = write(&scratch("upload").join("object"), bytes);
        self.curl().args(["--retry", "5", "-T"]).arg(file).arg(self.url(keys)).bytes();
    }

    /// Those on the first page of a listing.
    pub fn keys(&self, prefix: &str) -> Vec<String> {
        let listing = self.curl().arg(self.url(&format!("?list-type=2&prefix={}", prefix.replace('/', "%2F")))).text();
        listing.split("<Key>").skip(1).map(|rest| rest.split('<').next().unwrap().into()).collect()
    }

    /// Copies a folder's files to keys that begin with `prefix`, and returns their `s3://` URL.
    pub fn upload(&self, folder: &Path, prefix: &str) -> String {
        upload(self.curl(), folder, |name| self.url(&format!("{prefix}/{name}")));
        format!("s3://bucket/{prefix}")
    }

    /// A new folder with what lies under `prefix`.
    pub fn download(&self, prefix: &str) -> std::path::PathBuf {
        let (folder, mut curl) = (scratch("download"), self.curl());
        for key in self.keys(prefix) {
            curl.args(["--create-dirs", "-o", &key[prefix.len()..], &self.url(&key)]);
        }
        curl.current_dir(&folder).bytes();
        folder
    }

    /// A relay to the store: its port, and the bytes that the store has sent through it.
    pub fn counting_relay(&self) -> (u16, Arc<AtomicUsize>) {
        let (listener, sent) = (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::new(AtomicUsize::new(0)));
        let (port, store, count) = (listener.local_addr().unwrap().port(), self.port, Arc::clone(&sent));
        let pass = |mut from: TcpStream, mut to: TcpStream, count: Arc<AtomicUsize>| {
            thread::spawn(move || {
                let mut buffer = [0; 1 << 16];
                while let Ok(len @ 1..) = from.read(&mut buffer) {
                    count.fetch_add(len, Ordering::Relaxed);
                    if to.write_all(&buffer[..len]).is_err() {
                        break;
                    }
                }
                _ = to.shutdown(Shutdown::Both);
            })
        };
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let server = TcpStream::connect(("127.0.0.1", store)).unwrap();
                pass(client.try_clone().unwrap(), server.try_clone().unwrap(), Arc::default());
                pass(server, client, Arc::clone(&count));
            }
        });
        (port, sent)
    }
}

/// Has one `curl` put each file of a folder at the URL for its name.
pub fn upload(mut curl: Command, folder: &Path, url: impl Fn(&str) -> String) {
    curl.args(["-S", "--retry", "5", "--fail-early"]).current_dir(folder);
    for file in files(folder) {
        let name = file.strip_prefix(folder).unwrap().to_str().unwrap();
        curl.args(["-T", name, &url(name)]);
    }
    curl.bytes();
}

/// Keeps the developer's own accounts and proxy from a client.
pub fn without_accounts(client: &mut Command) -> &mut Command {
    let prefixes = ["AWS_", "GOOGLE_", "SERVICE_ACCOUNT", "AZURE_", "IDENTITY_"];
    for (name, _) in env::vars_os() {
        if prefixes.iter().any(|prefix| name.as_encoded_bytes().starts_with(prefix.as_bytes())) {
            client.env_remove(name);
        }
    }
    client.env("NO_PROXY", "127.0.0.1").env("no_proxy", "127.0.0.1")
}

/// Leads a client of S3 to a port on loopback, and nowhere else.
pub fn reach_s3(client: &mut Command, port: u16) -> &mut Command {
    without_accounts(client).env("AWS_ACCESS_KEY_ID", KEY).env("AWS_SECRET_ACCESS_KEY", SECRET);
    client.env("AWS_EC2_METADATA_DISABLED", "true").env("AWS_ENDPOINT_URL", format!("http://127.0.0.1:{port}"))
}
