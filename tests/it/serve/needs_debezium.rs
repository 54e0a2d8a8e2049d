//! The real Debezium, against a source that could not serve it.

use std::collections::BTreeSet;
use std::fs::{self, File};

use serde_json::Value;

use super::{LEDGER, Running, Serve, await_writes, writers};
use crate::debezium::class_path;
use crate::support::Run;
use crate::support::cluster::wait_for;
use crate::support::process::command;
use crate::support::{Cluster, majors, scratch};

#[test]
fn it_snapshots_streams_and_restarts_with_no_loss_at_wal_level_replica() {
    let source = Cluster::builder(*majors().last().unwrap()).wal_level("replica").start().database();
    source.query(LEDGER);
    let (mut serve, folder) = (Serve::new(&source, ""), scratch("debezium"));
    let properties = format!(
        "name=test connector.class=io.debezium.connector.postgresql.PostgresConnector topic.prefix=demo
         offset.storage=org.apache.kafka.connect.storage.FileOffsetBackingStore offset.flush.interval.ms=0
         offset.storage.file.filename={}/offsets converter.schemas.enable=false tombstones.on.delete=false
         database.hostname=127.0.0.1 database.port={} database.user=postgres database.dbname={} plugin.name=pgoutput",
        folder.display(),
        serve.port,
        source.name
    );
    let debezium = || {
        let mut java = command("java");
        java.args(["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-cp"]).arg(class_path());
        java.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/it/serve/Records.java"));
        let output = File::options().create(true).append(true).open(folder.join("output")).unwrap();
        Running(java.args(properties.split_whitespace()).stdout(output).spawn().unwrap())
    };
    let await_output = |running: &mut Running, text: &str| {
        wait_for(text, || {
            assert_eq!(running.0.try_wait().unwrap(), None);
            std::thread::sleep(std::time::Duration::from_millis(200));
            fs::read_to_string(folder.join("output")).unwrap().contains(text)
        });
    };

    let writing = writers(&source);
    let mut running = debezium();
    await_output(&mut running, r#""op":"d""#);
    let position = || serve.psql(&source, "", &["SELECT confirmed_flush_lsn FROM pg_replication_slots"]).text();
    let first = position();
    wait_for("feedback", || position() != first);
    drop(running);
    serve.kill_and_restart();
    await_writes(&source);
    drop(writing);
    source.cluster.wait_until("SELECT count(*) = 0 FROM pg_stat_activity WHERE application_name = 'pgbench'");
    source.query("INSERT INTO ledger (note) VALUES ('the last row')");
    await_output(&mut debezium(), "the last row");

    let (mut ids, mut operations) = (BTreeSet::new(), BTreeSet::new());
    let output = fs::read_to_string(folder.join("output")).unwrap();
    for record in output.split("record {\"id\"").skip(1) {
        // The kill may have cut a line short, and that record comes again.
        let value =
            record.split_once(' ').and_then(|(_, rest)| serde_json::from_str::<Value>(rest.lines().next()?).ok());
        let Some(value) = value else { continue };
        match value["after"]["id"].as_u64() {
            Some(id) => ids.insert(id),
            None => ids.remove(&value["before"]["id"].as_u64().unwrap()),
        };
        operations.insert(value["op"].as_str().unwrap().to_owned());
    }
    assert_eq!(operations.into_iter().collect::<String>(), "cdru");
    assert!(
        ids.into_iter()
            .eq(source.query("SELECT id FROM ledger ORDER BY id").lines().map(|id| id.parse::<u64>().unwrap()))
    );
}
