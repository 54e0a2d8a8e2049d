//! `walrow serve`.

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use clap::Args;
use walrow::Server;

use super::follow::Log;
use super::{Outcome, Publisher, size};

/// Answer logical replication clients in place of the server
#[derive(Args)]
#[command(after_help = "Example:\n  walrow serve -d 'host=primary dbname=app' --state state --slot walrow")]
pub struct Serve {
    /// The folder in which the slots are kept
    #[arg(long, value_name = "DIR")]
    state: PathBuf,
    /// Where clients connect
    #[arg(long, value_name = "HOST:PORT", default_value = "127.0.0.1:5433")]
    listen: String,
    /// A physical slot that makes the server keep the WAL that is needed; made if it is missing
    #[arg(long, value_name = "NAME")]
    slot: Option<String>,
    /// Use that slot though it holds WAL and this state did not make it
    #[arg(long, requires = "slot")]
    take_slot: bool,
    #[command(flatten)]
    publisher: Publisher,
    /// The certificate that clients are shown, as PEM
    #[arg(long, value_name = "FILE", requires = "tls_key", help_heading = "Access")]
    tls_cert: Option<PathBuf>,
    /// Its private key
    #[arg(long, value_name = "FILE", requires = "tls_cert", help_heading = "Access")]
    tls_key: Option<PathBuf>,
    /// Admit clients without TLS even beyond loopback
    #[arg(long, help_heading = "Access")]
    allow_plaintext: bool,
    /// Admit whomever the server asks for no password, even beyond loopback or by peer authentication
    #[arg(long, help_heading = "Access")]
    allow_passwordless: bool,
    /// The most sessions at once
    #[arg(long, value_name = "N", default_value = "100", help_heading = "Access")]
    max_connections: NonZeroUsize,
    /// The largest message that a client may send
    #[arg(long, value_name = "SIZE", default_value = "64MB", value_parser = size::parse, help_heading = "Access")]
    max_message: usize,
    /// How long a client has to log in
    #[arg(long, value_name = "SECONDS", default_value = "30", value_parser = clap::value_parser!(u16).range(1..))]
    #[arg(help_heading = "Access")]
    login_timeout: u16,
    /// Each consumer's budget for everything buffered
    #[arg(long, value_name = "SIZE", default_value = "256MB", value_parser = size::parse, help_heading = "Resources")]
    memory: usize,
    /// Where the rest goes [default: $TMPDIR, else /tmp]
    #[arg(long, value_name = "DIR", help_heading = "Resources")]
    temp_dir: Option<PathBuf>,
    /// How much of an open transaction is gathered before it is streamed to a client that asks for that
    #[arg(long, value_name = "SIZE", default_value = "64MB", value_parser = size::parse, help_heading = "Resources")]
    stream_threshold: usize,
    /// Threads for each consumer [default: one a core]
    #[arg(short, long, value_name = "N", help_heading = "Resources")]
    jobs: Option<NonZeroUsize>,
}

impl Serve {
    pub fn run(self) -> Outcome {
        let mut options = self.publisher.options()?;
        (options.memory, options.stream_threshold, options.jobs) = (self.memory, self.stream_threshold, self.jobs);
        options.temp_dir = self.temp_dir.unwrap_or(options.temp_dir);
        options.observer = Some(Arc::new(Log));
        let mut server = Server::new(options, self.state);
        (server.listen, server.slot, server.tls) = (self.listen, self.slot, self.tls_cert.zip(self.tls_key));
        (server.allow_plaintext, server.allow_passwordless) = (self.allow_plaintext, self.allow_passwordless);
        (server.max_connections, server.max_message) = (self.max_connections.get(), self.max_message);
        server.take_slot = self.take_slot;
        server.login_timeout = Duration::from_secs(self.login_timeout.into());
        server.run().map(|()| Vec::new())
    }
}
