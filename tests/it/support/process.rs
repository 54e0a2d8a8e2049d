//! Child processes, and the one folder that holds all that the tests write.
//!
//! Invariant: no server or file outlives the test process, however it ends. A watchdog waits on a pipe whose other
//! end only this process holds, then stops every cluster in the folder and deletes it.

use std::ffi::OsStr;
use std::io::Write;
use std::os::unix::fs::chown;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{LazyLock, mpsc};
use std::time::Duration;
use std::{env, fs};

const WATCHDOG: &str = r#"
    trap '' HUP INT TERM
    read -r _
    for attempt in 1 2 3 4 5 6 7 8 9 10; do
        for file in "$1"/cluster*/data/postmaster.pid; do
            read -r pid <"$file" && kill -QUIT "$pid" && stopping=$attempt
        done
        [ "$stopping" = "$attempt" ] || { rm -rf "$1" && exit; }
        sleep 0.3
    done
    rm -rf "$1"
"#;

static ROOT: LazyLock<(PathBuf, Child)> = LazyLock::new(|| {
    let root = tempfile::Builder::new().prefix("walrow-test-").tempdir().unwrap().keep();
    fs::set_permissions(&root, std::os::unix::fs::PermissionsExt::from_mode(0o700)).unwrap();
    give_to_server(&root);
    let mut watchdog = Command::new("sh");
    watchdog.args(["-c", WATCHDOG, "watchdog"]).arg(&root).process_group(0);
    (root, watchdog.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap())
});

/// The user and group that servers run as, if not our own: PostgreSQL refuses to run as root.
static SERVER_ACCOUNT: LazyLock<Option<(u32, u32)>> = LazyLock::new(|| {
    let id = |flag, name| String::from_utf8(Command::new("id").args([flag, name]).output().ok()?.stdout).ok();
    let ids = |name| Some((id("-u", name)?.trim().parse().ok()?, id("-g", name)?.trim().parse().ok()?));
    let account = || ids("postgres").or_else(|| ids("nobody")).expect("root needs an account postgres or nobody");
    rustix::process::geteuid().is_root().then(account)
});

/// A number that this process has not used before.
pub fn unique() -> u32 {
    static NEXT: AtomicU32 = AtomicU32::new(1);
    NEXT.fetch_add(1, Ordering::Relaxed)
}

/// A new empty folder that servers can write to. It is deleted when the test process ends.
pub fn scratch(name: &str) -> PathBuf {
    let folder = ROOT.0.join(format!("{name}{}", unique()));
    fs::create_dir(&folder).unwrap();
    give_to_server(&folder);
    folder
}

pub fn give_to_server(path: &Path) {
    if let Some((user, group)) = *SERVER_ACCOUNT {
        chown(path, Some(user), Some(group)).unwrap();
    }
}

const NO_BUCKETS: [(&str, &str); 7] = [
    ("AWS_ACCESS_KEY_ID", "none"),
    ("AWS_SECRET_ACCESS_KEY", "none"),
    ("AWS_ENDPOINT_URL", "http://127.0.0.1:1"),
    (
        "GOOGLE_SERVICE_ACCOUNT_KEY",
        r#"{"gcs_base_url": "http://127.0.0.1:1", "disable_oauth": true,
            "client_email": "", "private_key": "", "private_key_id": ""}"#,
    ),
    ("AZURE_STORAGE_ACCOUNT_NAME", "none"),
    ("AZURE_STORAGE_ACCOUNT_KEY", "bm9uZQ=="),
    ("AZURE_STORAGE_ENDPOINT", "http://127.0.0.1:1"),
];

/// A command that sees none of the developer's own `PG*` variables, password file or time zone.
///
/// It has an account in each kind of bucket, on loopback, so that no client asks a metadata service for one.
pub fn command(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new(program);
    for (name, _) in env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"PG")) {
        command.env_remove(name);
    }
    command.envs(NO_BUCKETS);
    command.env_remove("XDG_CACHE_HOME").env("HOME", &ROOT.0).env("TZ", "UTC").env("LC_ALL", "C").stdin(Stdio::null());
    command
}

/// The binary under test.
pub fn walrow() -> Command {
    command(env!("CARGO_BIN_EXE_walrow"))
}

/// A process that is killed when this is dropped.
pub struct Running(pub Child);

impl Running {
    /// Waits for it to end well.
    #[track_caller]
    pub fn succeeds(&mut self) {
        let _deadline = deadline(format!("process {} to end", self.0.id()));
        assert!(self.0.wait().unwrap().success());
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

/// A server under a shell that ends it when its input closes, as it does however this process ends.
pub struct Kept(Child);

impl Kept {
    pub fn start(program: impl AsRef<OsStr>, configure: impl FnOnce(&mut Command) -> &mut Command) -> Self {
        let mut keeper = command("sh");
        keeper.args(["-c", r#""$@" & read -r _; kill -KILL $!; wait"#, "keeper"]).arg(program);
        Self(configure(&mut keeper).stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap())
    }
}

impl Drop for Kept {
    fn drop(&mut self) {
        let _deadline = deadline("a server to end".into());
        // Waiting closes its input first.
        _ = self.0.wait();
    }
}

/// Ends the test process, and so every server, unless what it returns is dropped within ten minutes.
pub fn deadline(what: String) -> mpsc::Sender<()> {
    let (deadline, dropped) = mpsc::channel();
    std::thread::spawn(move || {
        if dropped.recv_timeout(Duration::from_secs(600)) == Err(mpsc::RecvTimeoutError::Timeout) {
            // The test's own output is captured, and would be lost.
            _ = writeln!(std::io::stderr(), "gave up waiting for: {what}");
            std::process::exit(1);
        }
    });
    deadline
}

/// Ways to run a command to its end.
pub trait Run {
    /// Makes it run under the servers' account.
    fn under_server_account(&mut self) -> &mut Self;
    /// Its stdout and stderr, after it has exited with `status`.
    fn exits(&mut self, status: i32) -> (Vec<u8>, String);

    /// Its stdout, after it has succeeded.
    #[track_caller]
    fn bytes(&mut self) -> Vec<u8> {
        self.exits(0).0
    }

    /// The same as text, without the last newline.
    #[track_caller]
    fn text(&mut self) -> String {
        let text = String::from_utf8(self.bytes()).unwrap();
        text.strip_suffix('\n').unwrap_or(&text).into()
    }

    /// Its stderr, after it has exited with `status` and said each of `words` there.
    #[track_caller]
    fn fails(&mut self, status: i32, words: &[&str]) -> String {
        let stderr = self.exits(status).1;
        for word in words {
            assert!(stderr.contains(word), "{word:?} is not in:\n{stderr}");
        }
        stderr
    }
}

impl Run for Command {
    fn under_server_account(&mut self) -> &mut Self {
        if let Some((user, group)) = *SERVER_ACCOUNT {
            self.uid(user).gid(group);
        }
        self.current_dir(&ROOT.0)
    }

    #[track_caller]
    fn exits(&mut self, status: i32) -> (Vec<u8>, String) {
        let _deadline = deadline(format!("{self:?}"));
        let output = self.output().unwrap_or_else(|error| panic!("{self:?}: {error}"));
        let stderr = String::from_utf8_lossy(&output.stderr).into_owned();
        assert_eq!(output.status.code(), Some(status), "{self:?}\n{stderr}");
        (output.stdout, stderr)
    }
}
