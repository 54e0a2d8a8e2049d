//! The Kafka sink. Outages and delays are tried on librdkafka's mock cluster, whose brokers can be stopped and slowed.

mod needs_tansu;

use std::collections::BTreeMap;
use std::fs;
use std::io::{BufRead, BufReader};
use std::process::Stdio;
use std::time::Duration;

use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::KafkaError;
use rdkafka::message::{Headers, OwnedMessage};
use rdkafka::mocking::MockCluster;
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use rdkafka::types::{RDKafkaApiKey, RDKafkaRespErr};
use rdkafka::{ClientConfig, Message, Offset, TopicPartitionList};
use serde_json::{Value, json};

use crate::snapshot::{catch_up, follow};
use crate::support::cluster::wait_for;
use crate::support::database::Database;
use crate::support::{Cluster, Random, Run, Running, majors, scratch, walrow};

const TOPIC: &str = "walrow.public.t";
const PARTITIONS: i32 = 3;
const PATIENCE: Duration = Duration::from_secs(60);

type Brokers = MockCluster<'static, rdkafka::producer::DefaultProducerContext>;

fn database() -> Database {
    let database = Cluster::builder(*majors().last().unwrap()).start().database();
    database.query("CREATE TABLE t (id int PRIMARY KEY, n int)");
    database
}

fn start() -> (Database, Brokers, String) {
    let brokers = MockCluster::new(1).unwrap();
    brokers.create_topic(TOPIC, PARTITIONS, 1).unwrap();
    let url = format!("--sink=kafka://{}", brokers.bootstrap_servers());
    (database(), brokers, url)
}

fn config(brokers: &Brokers) -> ClientConfig {
    let mut config = ClientConfig::new();
    config.set("bootstrap.servers", brokers.bootstrap_servers());
    config
}

fn position(message: &OwnedMessage) -> &[u8] {
    header(message, "walrow.position")
}

fn header<'a>(message: &'a OwnedMessage, name: &str) -> &'a [u8] {
    message.headers().unwrap().iter().find(|header| header.key == name).unwrap().value.unwrap()
}

/// A topic's messages, each partition's in order.
fn messages(config: &ClientConfig, topic: &str) -> Vec<OwnedMessage> {
    let consumer: BaseConsumer =
        config.clone().set("group.id", "test").set("enable.partition.eof", "true").create().unwrap();
    let count = consumer.fetch_metadata(Some(topic), PATIENCE).unwrap().topics()[0].partitions().len() as i32;
    let mut partitions = TopicPartitionList::new();
    (0..count).for_each(|partition| partitions.add_partition_offset(topic, partition, Offset::Beginning).unwrap());
    consumer.assign(&partitions).unwrap();
    let (mut messages, mut ended) = (Vec::new(), 0);
    while ended < count {
        match consumer.poll(PATIENCE).unwrap() {
            Err(KafkaError::PartitionEOF(_)) => ended += 1,
            message => messages.push(message.unwrap().detach()),
        }
    }
    messages
}

/// In order of position, which each partition must already be in, with none twice.
fn merged(config: &ClientConfig) -> Vec<OwnedMessage> {
    let (mut messages, mut last) = (messages(config, TOPIC), BTreeMap::new());
    for message in &messages {
        assert!(last.insert(message.partition(), position(message)) < Some(position(message)), "{message:?}");
    }
    messages.sort_by(|a, b| position(a).cmp(position(b)));
    messages
}

fn json(bytes: Option<&[u8]>) -> Value {
    bytes.map_or(Value::Null, |bytes| serde_json::from_slice(bytes).unwrap())
}

/// Kills walrow under load, sets its state back, and compares the topic with what `decode` prints.
fn check_each_record_is_sent_once(database: &Database, url: &str, config: &ClientConfig) {
    let state = scratch("state");
    let command = || {
        let mut command = follow(database, &state);
        command.args([url, "-f", "debezium"]);
        command
    };
    let from = database.cluster.flushed_lsn().to_string();
    catch_up(database, command().args(["--from", &from]));
    let early = fs::read(state.join("state")).unwrap();
    let mut random = Random::new(7);
    for round in 1..=6 {
        let running = Running(command().stderr(Stdio::null()).spawn().unwrap());
        database.query(&format!(
            "INSERT INTO t SELECT generate_series({round}000, {round}099), 0; UPDATE t SET n = 1 WHERE id % 7 = 0;
             UPDATE t SET id = -id WHERE id % 10 = {round}; DELETE FROM t WHERE id % 9 = 0"
        ));
        std::thread::sleep(Duration::from_millis(random.below(600) as u64));
        drop(running);
    }
    catch_up(database, &mut command());
    // As if the last run had been killed just before it saved.
    fs::write(state.join("state"), early).unwrap();
    database.query("TRUNCATE t; INSERT INTO t VALUES (1)");
    catch_up(database, &mut command());

    let mut decode = walrow();
    decode.args(["decode", "-d", &database.conninfo(), "--from", &from, "-f", "debezium", "-o", "include-keys"]);
    let expected: Vec<_> = decode.text().lines().map(|line| json(Some(line.as_bytes()))).collect();
    let record =
        |message: &OwnedMessage| json!({"topic": TOPIC, "key": json(message.key()), "value": json(message.payload())});
    assert!(expected.len() > 600 && merged(config).iter().map(record).eq(expected));
}

#[test]
fn after_kills_and_a_state_that_lags_the_topic_has_each_record_once() {
    let (database, brokers, url) = start();
    check_each_record_is_sent_once(&database, &url, &config(&brokers));
}

#[test]
fn keys_go_to_the_partitions_of_javas_producer() {
    let (database, brokers, url) = start();
    database.query("INSERT INTO t SELECT i * i * i FROM generate_series(1, 40) i");
    catch_up(&database, follow(&database, &scratch("state")).args([&url, "--snapshot"]));
    let ours = merged(&config(&brokers));
    assert!(ours.len() == 40 && ours.iter().all(|message| json(message.payload())["key"] == json(message.key())));

    brokers.create_topic("theirs", PARTITIONS, 1).unwrap();
    let producer: BaseProducer = config(&brokers).set("partitioner", "murmur2").create().unwrap();
    ours.iter()
        .for_each(|message| producer.send(BaseRecord::<_, ()>::to("theirs").key(message.key().unwrap())).unwrap());
    producer.flush(PATIENCE).unwrap();
    let places = |messages: &[OwnedMessage]| -> BTreeMap<_, _> {
        messages.iter().map(|message| (message.key().unwrap().to_vec(), message.partition())).collect()
    };
    assert_eq!(places(&ours), places(&messages(&config(&brokers), "theirs")));
}

#[test]
fn a_broker_that_is_away_holds_up_the_state_and_loses_nothing() {
    let (database, brokers, url) = start();
    let state = scratch("state");
    let mut command = follow(&database, &state);
    command.arg(format!("{url}?queue.buffering.max.messages=10&reconnect.backoff.max.ms=200")).arg("--snapshot");
    database.query("INSERT INTO t VALUES (0)");
    let mut running = Running(command.stderr(Stdio::piped()).spawn().unwrap());
    let mut log = BufReader::new(running.0.stderr.take().unwrap()).lines().map(Result::unwrap);
    assert!(log.any(|line| line.contains("following from")));
    brokers.broker_down(1).unwrap();
    database.query("INSERT INTO t SELECT generate_series(1, 300)");
    assert!(log.any(|line| line.contains("Kafka has not ")));
    brokers.broker_up(1).unwrap();
    wait_for("the rest", || messages(&config(&brokers), TOPIC).len() > 100);
    drop(running);
    catch_up(&database, &mut command);
    assert!(merged(&config(&brokers)).iter().map(|message| json(message.key())["id"].as_i64().unwrap()).eq(0..=300));
}

#[test]
fn a_snapshot_that_is_redone_sends_a_truncate_and_every_row() {
    let (database, brokers, url) = start();
    database.query("INSERT INTO t SELECT generate_series(1, 2000)");
    let state = scratch("state");
    brokers.broker_round_trip_time(1, Duration::from_millis(50)).unwrap();
    let mut slowly = follow(&database, &state);
    slowly.args(["--snapshot", &format!("{url}?queue.buffering.max.messages=1")]).stderr(Stdio::null());
    let running = Running(slowly.spawn().unwrap());
    let watcher: BaseConsumer = config(&brokers).create().unwrap();
    wait_for("the first rows", || watcher.fetch_watermarks(TOPIC, 0, PATIENCE).unwrap().1 > 2);
    drop(running);
    brokers.broker_round_trip_time(1, Duration::ZERO).unwrap();
    catch_up(&database, follow(&database, &state).args([&url, "--snapshot"]));

    let mut all = messages(&config(&brokers), TOPIC);
    all.sort_by(|a, b| position(a).cmp(position(b)));
    let truncate = all.iter().position(|message| json(message.payload())["op"] == "truncate").unwrap();
    assert!(
        truncate > 2
            && all[truncate + 1..].iter().map(|message| json(message.key())["id"].as_i64().unwrap()).eq(1..=2000)
    );
}

#[test]
fn a_message_that_is_larger_than_the_queue_stops_the_run_until_that_is_raised() {
    let (database, brokers, url) = start();
    database.query("ALTER TABLE t ADD note text");
    let state = scratch("state");
    catch_up(&database, follow(&database, &state).arg(&url));
    database.query("INSERT INTO t VALUES (1, 1, repeat('x', 5000))");
    let mut small = follow(&database, &state);
    small.arg(format!("{url}?queue.buffering.max.kbytes=1")).fails(1, &[TOPIC, "raise queue.buffering.max.kbytes"]);
    catch_up(&database, follow(&database, &state).arg(&url));
    assert_eq!(messages(&config(&brokers), TOPIC).len(), 1);
}

#[test]
fn wrong_settings_are_refused_without_repeating_a_password() {
    let (database, _brokers, url) = start();
    for (sink, format, words) in [
        (format!("{url}?sasl.password=hunter2&acks=1"), "json", "acks cannot be changed"),
        (format!("{url}?retries=2"), "json", "retries cannot be changed"),
        (format!("{url}?sasl.pasword=hunter2"), "json", "no setting \"sasl.pasword\""),
        (format!("{url}?security.protocol=hunter2"), "json", "security.protocol"),
        (url.replace("//", "//me:hunter2@"), "json", "write kafka://HOST:PORT"),
        (format!("{url}?sasl.password=hunter2"), "sql", "use -f json or -f debezium"),
    ] {
        let errors = follow(&database, &scratch("state")).args([&sink, "-f", format]).fails(2, &[words]);
        assert!(!errors.contains("hunter2"), "{errors}");
    }
}

/// Has a run with a state that lags read the topic's end, and checks that it found it.
fn check_restart(database: &Database, brokers: &Brokers, url: &str, before_restart: impl FnOnce()) {
    let state = scratch("state");
    catch_up(database, follow(database, &state).arg(url));
    let early = fs::read(state.join("state")).unwrap();
    database.query("INSERT INTO t SELECT generate_series(1, 100)");
    catch_up(database, follow(database, &state).arg(url));
    fs::write(state.join("state"), early).unwrap();
    database.query("INSERT INTO t VALUES (101)");
    before_restart();
    catch_up(database, follow(database, &state).arg(url));
    brokers.clear_request_errors(RDKafkaApiKey::FindCoordinator);
    assert_eq!(merged(&config(brokers)).len(), 101);
}

#[test]
fn a_restart_needs_no_right_to_a_consumer_group() {
    let (database, brokers, url) = start();
    // A partition is then slower to answer than the refusal.
    brokers.broker_round_trip_time(1, Duration::from_millis(20)).unwrap();
    let refusals = [RDKafkaRespErr::RD_KAFKA_RESP_ERR_GROUP_AUTHORIZATION_FAILED; 10_000];
    check_restart(&database, &brokers, &url, || brokers.request_errors(RDKafkaApiKey::FindCoordinator, &refusals));
}

#[test]
fn a_restart_reads_a_topic_that_is_compressed_with_zstd() {
    let (database, brokers, url) = start();
    check_restart(&database, &brokers, &format!("{url}?compression.type=zstd"), || ());
}

#[test]
fn tables_whose_names_give_the_same_topic_each_keep_their_own() {
    let (database, brokers, url) = start();
    let tables = ["public.顧客", "public.注文", "a_b.c", "a.b_c", "public.refused"];
    database.query("CREATE SCHEMA a; CREATE SCHEMA a_b");
    tables.iter().for_each(|table| _ = database.query(&format!("CREATE TABLE {table} (id int PRIMARY KEY)")));
    brokers.topic_error("walrow.public.refused", RDKafkaRespErr::RD_KAFKA_RESP_ERR_TOPIC_EXCEPTION).unwrap();
    let state = scratch("state");
    catch_up(&database, follow(&database, &state).arg(&url));
    // The second run meets them in the other order.
    for (id, order) in [[0, 1, 2, 3, 4], [4, 3, 2, 1, 0]].iter().enumerate() {
        database.query(&order.map(|index| format!("INSERT INTO {} VALUES ({id});", tables[index])).concat());
        catch_up(&database, follow(&database, &state).arg(&url));
    }
    let numbered = |usual: &str, table: &str| {
        format!("walrow.{usual}-{:08x}", crc32c::crc32c(table.replace('.', "\0").as_bytes()))
    };
    let topics = [
        "walrow.public.__".into(),
        numbered("public.__", tables[1]),
        "walrow.a_b.c".into(),
        numbered("a.b_c", tables[3]),
        numbered("public.refused", tables[4]),
    ];
    for (topic, table) in topics.iter().zip(tables) {
        let rows = messages(&config(&brokers), topic).into_iter().map(|message| json(message.payload()));
        let names = rows.map(|row| format!("{}.{}", row["schema"].as_str().unwrap(), row["table"].as_str().unwrap()));
        assert_eq!(names.collect::<Vec<_>>(), [table; 2]);
    }
}
