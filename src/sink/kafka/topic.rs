//! A topic's partitions: which one a key goes to, and what an earlier run has already put in each.

use std::io;
use std::time::{Duration, Instant};

use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode};
use rdkafka::message::Headers;
use rdkafka::{Message, Offset, TopicPartitionList};

use crate::output::Framed;

pub(super) const POSITION: &str = "walrow.position";
pub(super) const STREAM: &str = "walrow.stream";
/// For one request. It is then made again.
pub(super) const PATIENCE: Duration = Duration::from_secs(3);
/// How far from a partition's end to look for a message of this stream, first and then.
const WINDOWS: [i64; 2] = [1, 1000];
/// Some brokers give the start of the last batch as the end, so a partition is read until it runs dry, or this far on.
const OVERRUN: i64 = 1_000_000;

pub(super) struct Topic {
    pub name: String,
    /// The header [`STREAM`]. Positions compare only within one state folder, and only while keys go to the same
    /// partitions, so it has the identity of the one and the number of the others.
    pub stream: String,
    /// For each partition, the last position that it held at the start, until that has been passed.
    marks: Vec<Option<Vec<u8>>>,
    /// For each partition, whether messages have been left out on the way to its mark.
    has_skipped: Vec<bool>,
}

impl Topic {
    pub fn new(name: &str, identity: u64, partitions: usize) -> Self {
        let stream = format!("{identity:016x}/{partitions}");
        Self { name: name.into(), stream, marks: vec![None; partitions], has_skipped: vec![false; partitions] }
    }

    pub fn read_marks(&mut self, consumer: &BaseConsumer) -> KafkaResult<()> {
        let name = &self.name;
        for (mark, partition) in self.marks.iter_mut().zip(0..) {
            let (first, end) = consumer.fetch_watermarks(name, partition, PATIENCE)?;
            for window in WINDOWS {
                if mark.is_none() && first < end {
                    *mark =
                        last_position(consumer, name, partition, first.max(end - window)..end + OVERRUN, &self.stream)?;
                }
            }
        }
        Ok(())
    }

    /// The partition for a message, unless it is there already. Those with no key stay in order, in the first.
    pub fn place(&mut self, &Framed { key, position, .. }: &Framed<'_>) -> io::Result<Option<i32>> {
        let key = (!key.is_empty()).then_some(key);
        let partition = key.map_or(0, |key| (murmur2(key) & 0x7FFF_FFFF) as usize % self.marks.len());
        let (mark, has_skipped) = (&mut self.marks[partition], &mut self.has_skipped[partition]);
        if let Some(last) = mark.as_deref().filter(|&last| position <= last) {
            *has_skipped = position < last;
            return Ok(None);
        }
        match mark.take().filter(|_| *has_skipped) {
            None => Ok(Some(partition as i32)),
            // Then what was left out may not be what the partition holds.
            Some(last) => Err(io::Error::other(format!(
                "partition {partition} of topic {} ends with position {}, which this WAL does not have, as after a \
                 failover that lost commits; start again with a new --state and --snapshot",
                self.name,
                String::from_utf8_lossy(&last)
            ))),
        }
    }
}

fn last_position(
    consumer: &BaseConsumer,
    topic: &str,
    partition: i32,
    offsets: std::ops::Range<i64>,
    stream: &str,
) -> KafkaResult<Option<Vec<u8>>> {
    let mut start = TopicPartitionList::new();
    start.add_partition_offset(topic, partition, Offset::Offset(offsets.start))?;
    consumer.assign(&start)?;
    let (mut last, mut deadline) = (None, Instant::now() + 5 * PATIENCE);
    while Instant::now() < deadline {
        let message = match consumer.poll(PATIENCE) {
            // librdkafka looks up the coordinator of the group that it never joins, and reads on if it may not.
            None | Some(Err(KafkaError::MessageConsumption(RDKafkaErrorCode::GroupAuthorizationFailed))) => continue,
            Some(Err(KafkaError::PartitionEOF(_))) => return consumer.unassign().map(|()| last),
            Some(message) => message?,
        };
        let header = |name| message.headers()?.iter().find(|header| header.key == name)?.value;
        if header(STREAM) == Some(stream.as_bytes()) {
            last = header(POSITION).map(<[u8]>::to_vec);
        }
        if message.offset() + 1 >= offsets.end {
            return consumer.unassign().map(|()| last);
        }
        deadline = Instant::now() + 5 * PATIENCE;
    }
    Err(KafkaError::MessageConsumption(RDKafkaErrorCode::OperationTimedOut))
}

/// MurmurHash2 with the seed of Kafka's Java producer, so that a key goes where Debezium would have sent it.
fn murmur2(key: &[u8]) -> u32 {
    const FACTOR: u32 = 0x5BD1_E995;
    let (words, tail) = key.as_chunks();
    let mut hash = 0x9747_B28C ^ key.len() as u32;
    for word in words.iter().map(|&word| u32::from_le_bytes(word).wrapping_mul(FACTOR)) {
        hash = hash.wrapping_mul(FACTOR) ^ (word ^ word >> 24).wrapping_mul(FACTOR);
    }
    if !tail.is_empty() {
        hash = (hash ^ tail.iter().rev().fold(0, |word, &byte| word << 8 | u32::from(byte))).wrapping_mul(FACTOR);
    }
    hash = (hash ^ hash >> 13).wrapping_mul(FACTOR);
    hash ^ hash >> 15
}
