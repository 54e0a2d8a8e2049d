//! `kafka://HOST:PORT[,HOST:PORT...][?NAME=VALUE&...]`, as librdkafka's settings.
//!
//! Invariant: no message repeats a value from the URL or from the file of settings, since it may be a password.

use std::path::Path;

use percent_encoding::percent_decode_str;
use rdkafka::ClientConfig;
use rdkafka::error::KafkaError;

use crate::base::read_text_file;

/// A queue of at most 32 MB, and little waiting to fill a batch.
const DEFAULTS: [(&str, &str); 3] =
    [("client.id", "walrow"), ("queue.buffering.max.kbytes", "32768"), ("linger.ms", "1")];

/// With these, a partition always holds an unbroken beginning of what was sent to it. A message must never run
/// out of time or of retries: librdkafka would give it up, and send the later ones.
const FIXED: [(&str, &str); 8] = [
    ("enable.idempotence", "true"),
    ("enable.gapless.guarantee", "true"),
    ("acks", "all"),
    ("request.required.acks", "all"),
    ("message.timeout.ms", "0"),
    ("delivery.timeout.ms", "0"),
    ("retries", "2147483647"),
    ("message.send.max.retries", "2147483647"),
];

/// The settings of a producer for what follows `kafka://`, or what is wrong with that.
pub(super) fn parse(url: &str) -> Result<ClientConfig, String> {
    let (brokers, query) = url.split_once('?').unwrap_or((url, ""));
    let brokers = brokers.trim_end_matches('/');
    let is_broker = |broker: &str| {
        let is_legal = |character: char| character.is_ascii_alphanumeric() || "._-:[]".contains(character);
        broker.chars().all(is_legal)
            && broker.rsplit_once(':').is_some_and(|(host, port)| !host.is_empty() && port.parse::<u16>().is_ok())
    };
    if !brokers.split(',').all(is_broker) {
        return Err("write kafka://HOST:PORT, and any settings after it as ?NAME=VALUE&NAME=VALUE".into());
    }
    let mut config: ClientConfig =
        DEFAULTS.into_iter().chain(FIXED).map(|(name, value)| (name.into(), value.into())).collect();
    config.set("bootstrap.servers", brokers);
    for pair in query.split('&').filter(|pair| !pair.is_empty()) {
        let (name, value) = pair.split_once('=').ok_or("a setting has no value; write NAME=VALUE, and %26 for an &")?;
        let value = percent_decode_str(value).decode_utf8_lossy();
        if name != "config" {
            set(&mut config, name, &value)?;
            continue;
        }
        let text = read_text_file(Path::new(&*value)).map_err(|error| format!("{value}: {error}"))?;
        let lines = text.lines().map(str::trim).zip(1..).filter(|(line, _)| !line.is_empty() && !line.starts_with('#'));
        for (line, number) in lines {
            let setting = line.split_once('=').ok_or_else(|| "write NAME=VALUE".to_owned());
            setting
                .and_then(|(name, value)| set(&mut config, name.trim(), value.trim()))
                .map_err(|problem| format!("{value}, line {number}: {problem}"))?;
        }
    }
    Ok(config)
}

fn set(config: &mut ClientConfig, name: &str, value: &str) -> Result<(), String> {
    let bare = name.strip_prefix("topic.").unwrap_or(name);
    if name == "transactional.id" || FIXED.iter().any(|&(fixed, own)| fixed == bare && own != value) {
        return Err(format!("{name} cannot be changed, since rows could then be lost; leave it out"));
    }
    let problem = |error| match error {
        KafkaError::ClientConfig(_, why, ..) if why.starts_with("No such") => {
            format!("librdkafka has no setting {name:?}")
        }
        _ => format!("this build of librdkafka does not take that value for {name}"),
    };
    let tried = ClientConfig::new().set(name, value).create_native_config();
    tried.map_err(|error| problem(error) + "; see its CONFIGURATION.md")?;
    config.set(name, value);
    Ok(())
}

/// For reading the ends of partitions, outside any group.
pub(super) fn for_reading(producer: &ClientConfig) -> ClientConfig {
    let mut config = producer.clone();
    // librdkafka assigns partitions only to a consumer with a group's name, though it never joins the group.
    config.set("group.id", producer.get("group.id").unwrap_or("walrow"));
    config.set("enable.auto.commit", "false").set("enable.partition.eof", "true").set("fetch.wait.max.ms", "10");
    config.set("isolation.level", "read_uncommitted").set("auto.offset.reset", "earliest");
    config
}

#[test]
fn a_damaged_url_is_refused_or_keeps_the_guarantees() {
    let samples = ["one:9092,[::1]:9093/?linger.ms=5&acks=all&retries=2147483647", "one:1?sasl.password=a%26b"];
    crate::base::fuzz::fuzz(&samples, 1000, |_, bytes| {
        let Ok(config) = parse(&String::from_utf8_lossy(bytes)) else { return false };
        assert!(FIXED.iter().all(|&(name, value)| config.get(name) == Some(value)));
        true
    });
}
