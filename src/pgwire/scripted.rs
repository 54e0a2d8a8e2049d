//! For the unit tests: a peer that says what it is told to.

use std::io::Write;
use std::net::Shutdown;
use std::os::unix::net::UnixStream;

use super::{Connection, Peer, Socket, Wire};

pub(crate) fn messages(all: &[(u8, &[u8])]) -> Vec<u8> {
    all.iter().flat_map(|(tag, body)| [&[*tag][..], &(4 + body.len() as u32).to_be_bytes(), body].concat()).collect()
}

/// A wire on which nothing comes, and its other end, which takes what is sent for as long as it is kept.
pub(crate) fn silent() -> (Wire, UnixStream) {
    let (ours, theirs) = UnixStream::pair().unwrap();
    (Wire::new(Socket::new(ours.into())), theirs)
}

/// The same, but `bytes` come and then the end.
pub(crate) fn saying(bytes: &[u8]) -> (Wire, UnixStream) {
    let (wire, mut theirs) = silent();
    theirs.write_all(bytes).and_then(|()| theirs.shutdown(Shutdown::Write)).unwrap();
    (wire, theirs)
}

/// A session that has logged in to a server that says `bytes`.
pub(super) fn session(bytes: &[u8]) -> (Connection, UnixStream) {
    let (mut wire, theirs) = saying(bytes);
    wire.allow_large_messages();
    let (server, user, database, own_address) = Default::default();
    (Connection::new(wire, Peer { server, user, database, replication: true, own_address, logged_in: true }), theirs)
}
