//! The Kafka sink against Tansu, a real broker, on loopback. It has no TLS of its own, so socat stands in front.

use std::fs;
use std::net::TcpStream;

use rdkafka::{ClientConfig, Message};

use super::{check_each_record_is_sent_once, database, json, merged};
use crate::snapshot::{catch_up, follow};
use crate::support::builder::free_port;
use crate::support::cluster::wait_for;
use crate::support::installation::homes;
use crate::support::process::{Kept, command};
use crate::support::{Run, scratch};

/// A broker with no topics, which listens on `port` and tells its clients to come to `advertised`.
fn broker(port: u16, advertised: u16) -> Kept {
    let program = homes().into_iter().map(|home| home.join("tansu/bin/tansu")).find(|tansu| tansu.exists());
    let broker = Kept::start(program.expect("run scripts/install tansu"), |tansu| {
        tansu.args(["broker", "--storage-engine=memory://tansu/", &format!("--listener-url=tcp://127.0.0.1:{port}")]);
        tansu.arg(format!("--advertised-listener-url=tcp://127.0.0.1:{advertised}")).current_dir(scratch("tansu"))
    });
    wait_for("Tansu", || TcpStream::connect(("127.0.0.1", port)).is_ok());
    broker
}

fn config(port: u16) -> ClientConfig {
    let mut config = ClientConfig::new();
    config.set("bootstrap.servers", format!("127.0.0.1:{port}"));
    config
}

#[test]
fn the_topic_is_made_and_after_kills_has_each_record_once() {
    let port = free_port();
    let _broker = broker(port, port);
    check_each_record_is_sent_once(&database(), &format!("--sink=kafka://127.0.0.1:{port}"), &config(port));
}

#[test]
fn needs_openssl_for_tls_with_settings_from_a_file() {
    let (folder, inner, outer) = (scratch("certificates"), free_port(), free_port());
    let request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -subj /CN=broker \
                   -addext subjectAltName=IP:127.0.0.1 -keyout key -out certificate";
    command("openssl").args(request.split_whitespace()).current_dir(&folder).bytes();
    let _broker = broker(inner, outer);
    let _front = Kept::start("socat", |socat| {
        let listen = format!("OPENSSL-LISTEN:{outer},bind=127.0.0.1,reuseaddr,fork,cert=certificate,key=key,verify=0");
        socat.args([listen, format!("TCP:127.0.0.1:{inner}")]).current_dir(&folder)
    });
    let (certificate, settings) = (folder.join("certificate").display().to_string(), folder.join("kafka.conf"));
    fs::write(&settings, format!("# The broker's own\nssl.ca.location = {certificate}\n")).unwrap();

    let (database, state) = (database(), scratch("state"));
    let url = format!("--sink=kafka://127.0.0.1:{outer}?security.protocol=SSL&config={}", settings.display());
    database.query("INSERT INTO t SELECT generate_series(1, 50)");
    catch_up(&database, follow(&database, &state).args([&url, "--snapshot"]));
    database.query("INSERT INTO t SELECT generate_series(51, 100)");
    catch_up(&database, follow(&database, &state).arg(&url));
    let messages = merged(config(outer).set("security.protocol", "SSL").set("ssl.ca.location", certificate));
    assert!(messages.iter().map(|message| json(message.key())["id"].as_i64().unwrap()).eq(1..=100));
}
