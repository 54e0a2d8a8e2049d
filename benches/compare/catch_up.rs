//! `follow` and `serve` catching up, beside `decode` of the same WAL from the same server.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::Stdio;
use std::time::Instant;

use wait4::Wait4;

use crate::measure::{WORKLOADS, best, cluster, heading, newest, once, workload};
use crate::support::builder::free_port;
use crate::support::cluster::wait_for;
use crate::support::recording::Recording;
use crate::support::{Run, Seed, scratch, walrow};

/// A client that only reads, until a keepalive shows the end. pg_recvlogical takes ten times as long as walrow does.
fn consume(wal: &Recording, port: u16, slot: &str) {
    let mut socket = BufReader::with_capacity(1 << 18, TcpStream::connect(("127.0.0.1", port)).unwrap());
    let message = |tag: &[u8], body: &[u8]| [tag, &(body.len() as u32 + 4).to_be_bytes(), body].concat();
    let login = format!("\0\x03\0\0user\0postgres\0replication\0database\0database\0{}\0\0", wal.database.name);
    socket.get_mut().write_all(&message(b"", login.as_bytes())).unwrap();
    let start =
        format!("START_REPLICATION SLOT {slot} LOGICAL 0/0 (proto_version '1', publication_names 'everything')\0");
    loop {
        let mut header = [0; 14];
        socket.read_exact(&mut header[..5]).unwrap();
        let mut len = u32::from_be_bytes(header[1..5].try_into().unwrap()) as usize - 4;
        match header[0] {
            b'E' => panic!("{}", String::from_utf8_lossy(socket.buffer())),
            b'Z' => socket.get_mut().write_all(&message(b"Q", start.as_bytes())).unwrap(),
            b'd' => {
                socket.read_exact(&mut header[5..]).unwrap();
                len -= 9;
                if header[5] == b'k' && u64::from_be_bytes(header[6..].try_into().unwrap()) >= wal.to.0 {
                    return;
                }
            }
            _ => {}
        }
        while len > 0 {
            let taken = socket.fill_buf().unwrap().len().min(len);
            assert!(taken > 0, "the stream has ended");
            socket.consume(taken);
            len -= taken;
        }
    }
}

/// The seconds until so many consumers have had it all, and walrow's CPU seconds.
fn serve(wal: &Recording, consumers: usize) -> [f64; 2] {
    let (state, port, conninfo) = (scratch("state"), free_port(), wal.database.conninfo());
    let slots: Vec<_> = (0..consumers).map(|index| format!("consumer_{index}")).collect();
    for slot in &slots {
        walrow()
            .args(["slot", "create", slot, "-d", &conninfo, "--from", &wal.from.to_string(), "--state"])
            .arg(&state)
            .bytes();
    }
    let mut serve = walrow();
    serve.args(["serve", "-d", &conninfo, "--listen", &format!("127.0.0.1:{port}"), "--state"]).arg(&state);
    let mut serve = serve.stderr(Stdio::null()).spawn().unwrap();
    wait_for("walrow to listen", || TcpStream::connect(("127.0.0.1", port)).is_ok());
    let began = Instant::now();
    std::thread::scope(|scope| slots.iter().for_each(|slot| _ = scope.spawn(|| consume(wal, port, slot))));
    let seconds = began.elapsed().as_secs_f64();
    serve.kill().unwrap();
    let usage = serve.wait4().unwrap().rusage;
    [seconds, (usage.utime + usage.stime).as_secs_f64()]
}

fn follow(wal: &Recording) -> f64 {
    let (decode, state) = (wal.decode(Seed::Stream, "pgoutput", &[]), scratch("state"));
    let up_to = |end: String| {
        let arguments = decode.get_args().skip(1).map(|it| if *it == *wal.to.to_string() { end.as_ref() } else { it });
        once(walrow().arg("follow").args(arguments).arg("--state").arg(&state)).unwrap().seconds
    };
    // As serve's slots are, its state is made beforehand.
    up_to(wal.from.to_string());
    up_to(wal.to.to_string())
}

fn least(mut measure: impl FnMut() -> f64) -> f64 {
    (0..3).map(|_| measure()).fold(f64::MAX, f64::min)
}

pub fn run() {
    heading(&["workload", "decode s", "follow, ratio", "serve, ratio", "CPU of eight consumers to one's"]);
    for name in WORKLOADS {
        let wal = workload(name).published().record_in(cluster(newest()).start().database());
        let decode = best(&mut wal.decode(Seed::Stream, "pgoutput", &[])).seconds;
        let (follow, one) = (least(|| follow(&wal)) / decode, least(|| serve(&wal, 1)[0]) / decode);
        let [alone, eight] = [1, 8].map(|consumers| least(|| serve(&wal, consumers)[1]));
        println!("| {name} | {decode:.3} | {follow:.2} | {one:.2} | {:.1} |", eight / alone);
    }
}
