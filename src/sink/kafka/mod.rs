//! Kafka: a topic a table, through an idempotent producer that never gives up on a message.
//!
//! Invariant: each partition holds an unbroken beginning of what belongs in it, in order of position. So its last
//! position says exactly what a restarted run must not send again. The mark is the state's identity, and the
//! topics' owners.

mod names;
mod settings;
mod topic;

use std::hash::{BuildHasher, RandomState};
use std::io;
use std::sync::{Mutex, OnceLock};
use std::time::{Duration, Instant};

use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, TopicReplication};
use rdkafka::client::DefaultClientContext;
use rdkafka::consumer::BaseConsumer;
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode};
use rdkafka::message::{DeliveryResult, Header, OwnedHeaders};
use rdkafka::producer::{BaseProducer, BaseRecord, Producer, ProducerContext};
use rdkafka::{ClientConfig, ClientContext, Message};

use super::{AnySink, Opening, Progress, REMINDER, Waiting};
use crate::base::{Map, lock};
use crate::output::{Destination, Framed, Messages};
use crate::run::{Error, Notice};
use names::Names;
use topic::{PATIENCE, Topic};

/// What librdkafka has to say.
#[derive(Default)]
struct Reports {
    /// The first message that will never be delivered.
    failure: OnceLock<String>,
    /// The latest trouble that it is trying to get over.
    trouble: Mutex<String>,
}

impl ClientContext for Reports {
    fn error(&self, error: KafkaError, reason: &str) {
        if error.rdkafka_error_code() != Some(RDKafkaErrorCode::AllBrokersDown) {
            reason.clone_into(&mut lock(&self.trouble));
        }
    }
}

impl ProducerContext for Reports {
    type DeliveryOpaque = ();

    fn delivery(&self, result: &DeliveryResult<'_>, (): ()) {
        if let Err((error, message)) = result {
            self.failure.get_or_init(|| refusal(message.topic(), error));
        }
    }
}

fn refusal(topic: &str, error: &KafkaError) -> String {
    let advice = match error.rdkafka_error_code() {
        Some(RDKafkaErrorCode::MessageSizeTooLarge) => "; raise message.max.bytes in the sink's URL and on the broker",
        Some(RDKafkaErrorCode::QueueFull) => "; raise queue.buffering.max.kbytes in the sink's URL above its size",
        Some(RDKafkaErrorCode::InvalidRecord) => "; a compacted topic takes no truncate, and no row without a key",
        _ => "",
    };
    format!("Kafka does not take a message for topic {topic}: {error}{advice}")
}

pub(super) struct Kafka {
    config: ClientConfig,
    producer: BaseProducer<Reports>,
    identity: u64,
    /// Whether an earlier run may have sent messages.
    is_resumed: bool,
    names: Names,
    /// By their address.
    topics: Map<String, Topic>,
    waiting: Waiting,
}

impl Kafka {
    pub fn open(url: &str, opening: &Opening<'_>) -> Result<Self, Error> {
        let usage = |problem| Error::Usage(format!("--sink: {problem}"));
        let config = settings::parse(url).map_err(usage)?;
        let producer = config.create_with_context(Reports::default()).map_err(|error| usage(error.to_string()))?;
        let known = opening.mark.and_then(<[u8]>::split_first_chunk);
        let identity = known.map_or_else(|| RandomState::new().hash_one(0), |(bytes, _)| u64::from_le_bytes(*bytes));
        let names = known.map(|(_, names)| Names::from_bytes(names)).unwrap_or_default();
        let (is_resumed, waiting) = (known.is_some(), opening.waiting.clone());
        Ok(Self { config, producer, identity, is_resumed, names, topics: Map::default(), waiting })
    }

    /// Takes in acknowledgements for `time`, and fails if a message is lost.
    fn poll(&self, time: Duration) -> io::Result<()> {
        self.producer.poll(time);
        let fatal = || self.producer.client().fatal_error().map(|(_, reason)| format!("Kafka: {reason}"));
        self.producer.context().failure.get().cloned().or_else(fatal).map_or(Ok(()), |why| Err(io::Error::other(why)))
    }

    /// Calls `attempt` until it gives something, however long the brokers take.
    fn wait<T>(&self, what: &str, mut attempt: impl FnMut() -> KafkaResult<Option<T>>) -> io::Result<T> {
        let began = Instant::now();
        let mut reminded = began;
        loop {
            let error = match attempt() {
                Ok(Some(done)) => return self.poll(Duration::ZERO).map(|()| done),
                not_yet => not_yet.err(),
            };
            let delay = (began.elapsed() / 8).clamp(Duration::from_millis(1), Duration::from_millis(500));
            self.poll(delay)?;
            if reminded.elapsed() >= REMINDER {
                reminded = Instant::now();
                let trouble = lock(&self.producer.context().trouble).clone();
                let details = error.map(|error| error.to_string()).into_iter().chain([trouble]);
                let details = details.filter(|detail| !detail.is_empty());
                let cause = details.fold(format!("Kafka has not {what}"), |all, one| all + "; " + &one);
                self.waiting.remind(cause, delay, "sends what is missing")?;
            }
        }
    }

    fn find_topic(&mut self, address: &str) -> io::Result<Topic> {
        use KafkaError::{AdminOp, MetadataFetch};
        use RDKafkaErrorCode::InvalidTopic;
        let (name, is_usual) = self.names.topic(address);
        let found = self.wait(&format!("described topic {name}"), || match self.describe(&name) {
            Err(AdminOp(InvalidTopic) | MetadataFetch(InvalidTopic)) => Ok(Some(None)),
            described => described.map(|topic| topic.map(Some)),
        })?;
        match found {
            None if self.names.give_up(address) => self.find_topic(address),
            None => Err(io::Error::other(format!(
                "Kafka refuses the name of topic {name}, as too long or too like another's; choose another -o topic.prefix"
            ))),
            Some(topic) => {
                let warning = Notice::Warning(format!("a table goes to topic {name}, since its usual one is taken"));
                self.waiting.observer.iter().filter(|_| !is_usual).for_each(|observer| observer.notice(&warning));
                Ok(topic)
            }
        }
    }

    /// Has the topic made if it is missing.
    fn describe(&self, name: &str) -> KafkaResult<Option<Topic>> {
        let metadata = self.producer.client().fetch_metadata(Some(name), PATIENCE)?;
        let Some(found) = metadata.topics().first() else { return Ok(None) };
        match (found.error().map(RDKafkaErrorCode::from), found.partitions().len()) {
            (Some(RDKafkaErrorCode::UnknownTopicOrPartition), _) | (None, 0) => self.create(name).map(|()| None),
            (Some(code), _) => Err(KafkaError::MetadataFetch(code)),
            (None, partitions) => {
                let mut topic = Topic::new(name, self.identity, partitions);
                if self.is_resumed {
                    topic.read_marks(&settings::for_reading(&self.config).create::<BaseConsumer>()?)?;
                }
                Ok(Some(topic))
            }
        }
    }

    /// With the broker's default numbers of partitions and replicas.
    fn create(&self, name: &str) -> KafkaResult<()> {
        let admin: AdminClient<DefaultClientContext> = self.config.create()?;
        let (topic, options) = (NewTopic::new(name, -1, TopicReplication::Fixed(-1)), AdminOptions::new());
        let mut answer = std::pin::pin!(admin.create_topics([&topic], &options.request_timeout(Some(PATIENCE))));
        loop {
            // The client's own thread completes it, at the latest when the request times out.
            match answer.as_mut().poll(&mut std::task::Context::from_waker(std::task::Waker::noop())) {
                std::task::Poll::Ready(results) => {
                    let refused = results?.into_iter().find_map(Result::err);
                    return refused.map_or(Ok(()), |(_, code)| Err(KafkaError::AdminOp(code)));
                }
                std::task::Poll::Pending => std::thread::sleep(Duration::from_millis(5)),
            }
        }
    }

    fn send(&mut self, record: &Framed<'_>) -> io::Result<()> {
        let topic = match self.topics.get_mut(record.address) {
            Some(topic) => topic,
            None => {
                let topic = self.find_topic(record.address)?;
                self.topics.entry(record.address.into()).or_insert(topic)
            }
        };
        let Some(partition) = topic.place(record)? else { return Ok(()) };
        let topic = &self.topics[record.address];
        let headers = [(topic::POSITION, record.position), (topic::STREAM, topic.stream.as_bytes())];
        let headers = headers.into_iter().map(|(key, value)| Header { key, value: Some(value) });
        let mut message = BaseRecord::to(&topic.name).partition(partition);
        // A tombstone has no value.
        [message.key, message.payload] = [record.key, record.value].map(|part| (!part.is_empty()).then_some(part));
        let mut unsent = Some(message.headers(headers.fold(OwnedHeaders::new_with_capacity(2), OwnedHeaders::insert)));
        let mut attempt = |was_empty: bool| match self.producer.send(unsent.take()?) {
            Err((KafkaError::MessageProduction(RDKafkaErrorCode::QueueFull), message)) if !was_empty => {
                unsent = Some(message);
                None
            }
            sent => Some(sent.map_err(|(error, _)| io::Error::other(refusal(&topic.name, &error)))),
        };
        // No wait helps a message that is larger than the whole queue.
        let is_empty = || self.producer.in_flight_count() == 0;
        attempt(false).unwrap_or_else(|| self.wait("made room in the queue", || Ok(attempt(is_empty())))?)
    }
}

impl Destination for Kafka {
    fn deliver(&mut self, mut messages: Messages<'_>) -> io::Result<()> {
        messages.try_for_each(|message| self.send(&message))?;
        self.pass_on()
    }

    fn pass_on(&mut self) -> io::Result<()> {
        self.poll(Duration::ZERO)
    }
}

impl AnySink for Kafka {
    fn commit(&mut self, _: &Progress) -> io::Result<Vec<u8>> {
        self.wait("acknowledged all messages", || Ok((self.producer.in_flight_count() == 0).then_some(())))?;
        Ok([&self.identity.to_le_bytes()[..], &self.names.to_bytes()].concat())
    }
}
