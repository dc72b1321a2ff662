//! Reads ranges of offsets. librdkafka fetches ahead into a bounded queue for each partition, so a range that begins
//! where the last one ended is usually in memory already, and a query that falls behind just stops the fetching.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use firesteel_types::{Error, Result, error};
use parking_lot::Mutex;
use rdkafka::consumer::base_consumer::PartitionQueue;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::KafkaError;
use rdkafka::message::{Message, OwnedMessage};
use rdkafka::types::RDKafkaErrorCode as Code;
use rdkafka::{Offset, TopicPartitionList};

use crate::brokers::{check_events, is_refusal};
use crate::config::{Config, Troubles, failed};
use crate::offsets::Partition;
use crate::pool::Closing;
use crate::ranges::Records;

const POLL: Duration = Duration::from_millis(5);
/// A call returns after waiting this long, so that a cancelled query lets go of its thread.
const LONGEST_WAIT: Duration = Duration::from_millis(200);

struct Cursor {
    queue: PartitionQueue<Troubles>,
    /// Where a read can go on with no seek.
    next: Option<i64>,
    /// A record that was taken from the queue and lay beyond the range.
    held: Option<OwnedMessage>,
    /// Apart from that one, no record before this is still to come. Offsets have gaps, as for transactions' markers.
    passed: i64,
    /// Whether the partition's end has been seen since the last seek. Only then is the client's position that seek's.
    has_seen_end: bool,
}

pub(crate) struct Fetcher {
    cursors: Mutex<HashMap<Partition, Arc<Mutex<Cursor>>>>,
    consumer: Closing<BaseConsumer<Troubles>>,
    fails_on_loss: bool,
}

pub(crate) fn data_loss(what: std::fmt::Arguments) -> Error {
    error!(
        Execution,
        "KAFKA_DATA_LOSS",
        "{what}. Records may have been deleted. To go on without them, set `failOnDataLoss` to false."
    )
}

impl Fetcher {
    pub fn new(config: &Config, fails_on_loss: bool) -> Result<Self> {
        Ok(Self {
            cursors: Mutex::default(),
            consumer: Closing::new(config.client(Troubles::default())?),
            fails_on_loss,
        })
    }

    pub fn explain(&self, what: std::fmt::Arguments) -> Error {
        self.consumer.context().explain(what)
    }

    fn cursor(&self, partition: &Partition) -> Result<Arc<Mutex<Cursor>>> {
        let mut cursors = self.cursors.lock();
        if let Some(cursor) = cursors.get(partition) {
            return Ok(cursor.clone());
        }
        let queue = self
            .consumer
            .split_partition_queue(&partition.0, partition.1)
            .ok_or_else(|| failed("a partition has no queue"))?;
        let cursor = Arc::new(Mutex::new(Cursor { queue, next: None, held: None, passed: 0, has_seen_end: false }));
        cursors.insert(partition.clone(), cursor.clone());
        Ok(cursor)
    }

    fn seek(&self, partition: &Partition, cursor: &mut Cursor, offset: Offset) -> Result<()> {
        let mut list = TopicPartitionList::new();
        list.add_partition_offset(&partition.0, partition.1, offset).map_err(failed)?;
        // It fails only for a partition that was not assigned.
        _ = self.consumer.incremental_unassign(&list);
        (cursor.held, cursor.passed, cursor.has_seen_end) = (None, 0, false);
        self.consumer.incremental_assign(&list).map_err(failed)
    }

    /// Adds the first records of a range, and gives the offset from which the rest is still to be read.
    pub fn read(&self, partition: &Partition, range: Range<i64>, records: &mut Records) -> Result<i64> {
        let cursor = self.cursor(partition)?;
        let cursor = &mut *cursor.lock();
        check_events(&self.consumer)?;
        if cursor.next.take() != Some(range.start) {
            self.seek(partition, cursor, Offset::Offset(range.start))?;
        }
        let (mut next, started) = (range.start, Instant::now());
        if let Some(held) = cursor.held.take_if(|held| held.offset() < range.end) {
            records.add(&held);
            next = held.offset() + 1;
        }
        while cursor.passed < range.end && !records.is_full() {
            let cause = match cursor.queue.poll(POLL) {
                Some(Ok(record)) => {
                    cursor.passed = record.offset() + 1;
                    if record.offset() >= range.end {
                        cursor.held = Some(record.detach());
                    } else if record.offset() >= next {
                        records.add(&record);
                        next = cursor.passed;
                    }
                    continue;
                }
                Some(Err(cause)) => Some(cause),
                None => None,
            };
            match cause {
                Some(KafkaError::PartitionEOF(_)) => cursor.has_seen_end = true,
                Some(cause) if cause.rdkafka_error_code() == Some(Code::AutoOffsetReset) => {
                    return self.skip_lost(partition, next..range.end);
                }
                Some(cause) if is_refusal(&cause) => return Err(self.explain(format_args!("{cause}"))),
                _ if started.elapsed() > LONGEST_WAIT => break,
                _ if cursor.has_seen_end => cursor.passed = cursor.passed.max(self.position(partition)),
                _ => {}
            }
        }
        Ok(*cursor.next.insert(if cursor.passed >= range.end { range.end } else { next }))
    }

    fn position(&self, (topic, number): &Partition) -> i64 {
        let positions = self.consumer.position().ok();
        positions.and_then(|positions| positions.find_partition(topic, *number)?.offset().to_raw()).unwrap_or(0)
    }

    /// Where to go on, when the broker no longer has the start of what is left.
    fn skip_lost(&self, (topic, number): &Partition, left: Range<i64>) -> Result<i64> {
        if self.fails_on_loss {
            return Err(data_loss(format_args!("Partition {number} of `{topic}` no longer has offset {}", left.start)));
        }
        let (first, last) = self.consumer.fetch_watermarks(topic, *number, Duration::from_secs(10)).map_err(failed)?;
        let next = if left.start > last { left.end } else { first.clamp(left.start, left.end) };
        if next > left.start {
            tracing::warn!(
                "Offsets {} to {next} of partition {number} of `{topic}` are gone, and are skipped.",
                left.start
            );
        }
        Ok(next)
    }
}
