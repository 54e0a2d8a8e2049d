//! `s3://` against SeaweedFS on loopback. Every client is given its endpoint and keys, so none looks for others.

use std::collections::BTreeMap;
use std::fs;
use std::io::{self, BufRead, BufReader, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::process::Command;
use std::sync::{Arc, Mutex};

use super::{LOG, packed};
use crate::support::Run;
use crate::support::builder::free_port;
use crate::support::store::{Store, reach_s3};

/// How often each request was passed on.
type Requests = Arc<Mutex<BTreeMap<String, u32>>>;

/// A relay to the store that counts requests, and answers the first try of each with "slow down".
fn unsteady_relay(store: u16) -> (u16, Requests) {
    let (listener, requests) = (TcpListener::bind("127.0.0.1:0").unwrap(), Requests::default());
    let (port, counts) = (listener.local_addr().unwrap().port(), Arc::clone(&requests));
    let relay = move |mut client: TcpStream, counts: Requests| -> io::Result<()> {
        let lines = BufReader::new(&client).lines().map_while(Result::ok);
        let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
        let Some(request) = head.first().cloned() else { return Ok(()) };
        if *counts.lock().unwrap().entry(request).and_modify(|count| *count += 1).or_insert(0) == 0 {
            return client.write_all(b"HTTP/1.1 503 Slow Down\r\nContent-Length: 0\r\nConnection: close\r\n\r\n");
        }
        let mut server = TcpStream::connect(("127.0.0.1", store))?;
        server.write_all(format!("{}\r\nConnection: close\r\n\r\n", head.join("\r\n")).as_bytes())?;
        io::copy(&mut server, &mut client)?;
        client.shutdown(Shutdown::Both)
    };
    std::thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let counts = Arc::clone(&counts);
            std::thread::spawn(move || relay(client, counts));
        }
    });
    (port, requests)
}

fn decode(places: &[&str], port: u16) -> Command {
    let mut decode = LOG.decode(places);
    reach_s3(&mut decode, port);
    decode
}

#[test]
fn a_bucket_is_listed_page_by_page_and_each_segment_is_downloaded_once() {
    let store = Store::shared();
    let (last, archived) = LOG.segments.split_last().unwrap();
    for (index, (name, bytes)) in archived.iter().enumerate() {
        match index % 2 {
            0 => store.put(&format!("app/wal_005/{name}"), bytes),
            _ => store.put(&format!("app/wal_005/{name}.gz"), &packed("gzip", bytes)),
        }
    }
    store.put(&format!("elsewhere/{}", last.0), &last.1);
    // They sort first, and fill the listing's first page.
    store.put("app/wal_005/0.stray[1-1000]", b"");
    let tail = format!("s3://bucket/elsewhere/{}", last.0);

    let (port, requests) = unsteady_relay(store.port);
    LOG.assert_output(&mut decode(&["s3://bucket/app/", &tail], port));
    let requests = requests.lock().unwrap();
    assert!(requests.keys().any(|request| request.contains("continuation-token")), "{requests:?}");
    assert!(requests.values().all(|&count| count == 1), "{requests:?}");

    // The option wins over the variable, and a bucket goes with files.
    let (folder, files) = LOG.plain();
    fs::remove_file(&files[2]).unwrap();
    let mut mixed = decode(&["s3://bucket/app", folder.to_str().unwrap()], free_port());
    LOG.assert_output(mixed.args(["--s3-endpoint", &format!("http://127.0.0.1:{}", store.port)]));

    decode(&["s3://bucket/nothing"], store.port).fails(1, &["s3://bucket/nothing", "no WAL is there"]);
    decode(&["s3://no-such-bucket"], store.port).fails(1, &["s3://no-such-bucket", "NoSuchBucket"]);
    decode(&["s3://bucket/app"], store.port)
        .args(["--s3-endpoint", &format!("127.0.0.1:{}", store.port)])
        .fails(1, &["http://"]);
    let mut wrong = decode(&["s3://bucket/app"], store.port);
    let refusal = wrong.env("AWS_SECRET_ACCESS_KEY", "wrong-secret").fails(1, &["403", "AWS_SECRET_ACCESS_KEY"]);
    assert!(!refusal.contains("wrong-secret"));
}

#[test]
fn an_object_too_large_for_a_segment_is_refused_before_its_body() {
    // A store that only claims the size: to wait for the body would end in another error.
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let (port, name, size) = (listener.local_addr().unwrap().port(), &LOG.segments[0].0, 2usize << 30);
    let listing = format!(
        "<ListBucketResult><Contents><Key>{name}</Key><Size>{size}</Size>\
         <LastModified>2025-01-01T00:00:00Z</LastModified></Contents></ListBucketResult>"
    );
    std::thread::spawn(move || {
        for mut client in listener.incoming().flatten() {
            let lines = BufReader::new(&client).lines().map_while(Result::ok);
            let head: String = lines.take_while(|line| !line.is_empty()).collect();
            let (len, body) = if head.contains("list-type") { (listing.len(), &*listing) } else { (size, "") };
            _ = write!(client, "HTTP/1.1 200 OK\r\nContent-Length: {len}\r\nConnection: close\r\n\r\n{body}");
        }
    });
    decode(&["s3://bucket"], port).fails(1, &[&format!("s3://bucket/{name}"), "larger than a segment", "move it away"]);
}

#[test]
fn a_request_outlasts_a_long_run_of_refusals() {
    const REFUSALS: usize = 10;
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    std::thread::spawn(move || {
        for (count, mut client) in listener.incoming().flatten().enumerate() {
            BufReader::new(&client).lines().map_while(Result::ok).find(String::is_empty);
            let (status, body) =
                if count < REFUSALS { ("503 Slow Down", "") } else { ("200 OK", "<ListBucketResult/>") };
            _ = write!(
                client,
                "HTTP/1.1 {status}\r\nContent-Length: {}\r\nConnection: close\r\n\r\n{body}",
                body.len()
            );
        }
    });
    decode(&["s3://bucket"], port).fails(1, &["no WAL is there"]);
}
