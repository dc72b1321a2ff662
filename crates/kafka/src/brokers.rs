//! The driver's questions: which partitions there are, and where they begin and end.
//!
//! They go over connections of their own, where no fetch that waits for records can hold them up.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use firesteel_functions_structured::Options;
use firesteel_types::{Result, bail, error};
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::{KafkaError, KafkaResult};
use rdkafka::types::RDKafkaErrorCode as Code;
use rdkafka::{Offset, TopicPartitionList};
use regex::Regex;

use crate::Check;
use crate::config::{Config, Troubles};
use crate::offsets::{Offsets, Partition};
use crate::pool::Closing;

/// The first try is short, so that a stop is seen soon. Each further one may take twice as long.
const FIRST_TIMEOUT: Duration = Duration::from_secs(1);
const LONGEST_TIMEOUT: Duration = Duration::from_secs(8);
const RETRY_DELAY: Duration = Duration::from_millis(50);

pub(crate) enum Subscription {
    Topics(Vec<String>),
    Pattern(Regex),
    Partitions(Vec<Partition>),
}

impl Subscription {
    pub fn of(options: &Options) -> Result<Self> {
        let invalid = |what: &str| error!(IllegalArgument, "INVALID_OPTIONS.KAFKA", "{what}");
        match ["subscribe", "subscribePattern", "assign"].map(|name| options.get(name)) {
            [Some(list), None, None] => {
                let topics: Vec<String> =
                    list.split(',').map(str::trim).filter(|topic| !topic.is_empty()).map(Into::into).collect();
                if topics.is_empty() { Err(invalid("`subscribe` names no topic.")) } else { Ok(Self::Topics(topics)) }
            }
            [None, Some(pattern), None] => Regex::new(&format!("^(?:{})$", pattern.trim()))
                .map(Self::Pattern)
                .map_err(|cause| invalid(&format!("`subscribePattern`: {cause}"))),
            [None, None, Some(json)] => {
                let topics: BTreeMap<String, Vec<i32>> = serde_json::from_str(json)
                    .map_err(|_| invalid(r#"`assign` takes the likes of {"topic":[0,1]}."#))?;
                Ok(Self::Partitions(
                    topics
                        .iter()
                        .flat_map(|(topic, numbers)| numbers.iter().map(|number| (topic.clone(), *number)))
                        .collect(),
                ))
            }
            _ => Err(invalid("Kafka needs exactly one of the options `subscribe`, `subscribePattern` and `assign`.")),
        }
    }
}

impl std::fmt::Display for Subscription {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Topics(topics) => write!(f, "Subscribe[{}]", topics.join(", ")),
            Self::Pattern(pattern) => write!(f, "SubscribePattern[{pattern}]"),
            Self::Partitions(partitions) => write!(f, "Assign{partitions:?}"),
        }
    }
}

pub(crate) struct Brokers {
    consumer: Closing<BaseConsumer<Troubles>>,
    patience: Duration,
    check: Check,
}

/// Whether waiting cannot mend it.
pub(crate) fn is_refusal(cause: &KafkaError) -> bool {
    matches!(cause, KafkaError::Nul(_))
        || matches!(
            cause.rdkafka_error_code(),
            Some(
                Code::Authentication
                    | Code::SaslAuthenticationFailed
                    | Code::SSL
                    | Code::TopicAuthorizationFailed
                    | Code::InvalidTopic
                    | Code::Fatal
            )
        )
}

/// Takes the client's own events, and fails if one is a refusal.
pub(crate) fn check_events(consumer: &BaseConsumer<Troubles>) -> Result<()> {
    let refusal = std::iter::from_fn(|| consumer.poll(Duration::ZERO)).filter_map(Result::err).find(is_refusal);
    refusal.map_or(Ok(()), |cause| Err(consumer.context().explain(cause)))
}

impl Brokers {
    pub fn connect(config: &Config, check: Check) -> Result<Self> {
        Ok(Self { consumer: Closing::new(config.client(Troubles::default())?), patience: config.patience, check })
    }

    fn ask<T>(&self, question: impl Fn(Duration) -> KafkaResult<T>) -> Result<T> {
        let (started, mut timeout) = (Instant::now(), FIRST_TIMEOUT);
        loop {
            let answer = question(timeout.min(self.patience));
            check_events(&self.consumer)?;
            match answer {
                Ok(answer) => return Ok(answer),
                Err(cause) if is_refusal(&cause) || started.elapsed() >= self.patience => {
                    return Err(self.consumer.context().explain(cause));
                }
                Err(_) => (self.check)()?,
            }
            std::thread::sleep(RETRY_DELAY);
            timeout = (2 * timeout).min(LONGEST_TIMEOUT);
        }
    }

    /// A topic that does not exist has none.
    pub fn partitions(&self, subscription: &Subscription) -> Result<Vec<Partition>> {
        let of = |topic: Option<&str>, is_wanted: &dyn Fn(&str) -> bool| {
            self.ask(|timeout| {
                let (metadata, mut found) = (self.consumer.fetch_metadata(topic, timeout)?, Vec::new());
                for topic in metadata.topics().iter().filter(|topic| is_wanted(topic.name())) {
                    match topic.error().map(Code::from) {
                        None => found.extend(
                            topic.partitions().iter().map(|partition| (topic.name().to_owned(), partition.id())),
                        ),
                        Some(Code::UnknownTopicOrPartition) => {}
                        Some(code) => return Err(KafkaError::MetadataFetch(code)),
                    }
                }
                Ok(found)
            })
        };
        match subscription {
            Subscription::Topics(topics) => {
                Ok(topics.iter().map(|topic| of(Some(topic), &|_| true)).collect::<Result<Vec<_>>>()?.concat())
            }
            Subscription::Pattern(pattern) => of(None, &|topic| pattern.is_match(topic) && !topic.starts_with("__")),
            Subscription::Partitions(partitions) => Ok(partitions.clone()),
        }
    }

    /// Each partition's first offset at or after a time, or one of its ends. With no record that late, it is `LATEST`.
    pub fn offsets_at(&self, times: &Offsets) -> Result<Offsets> {
        if times.keys().any(|(topic, _)| topic.contains('\0')) {
            bail!(IllegalArgument, "INVALID_OPTIONS.KAFKA", "A topic's name cannot hold a null character.");
        }
        self.ask(|timeout| {
            let mut asked = TopicPartitionList::new();
            for ((topic, number), time) in times {
                asked.add_partition_offset(topic, *number, Offset::from_raw(*time))?;
            }
            let answered = if times.is_empty() { asked } else { self.consumer.offsets_for_times(asked, timeout)? };
            let mut found = Offsets::new();
            for answer in answered.elements() {
                let partition = (answer.topic().to_owned(), answer.partition());
                answer.error()?;
                match answer.offset().to_raw() {
                    Some(offset) if offset >= 0 || times.get(&partition) >= Some(&0) => found.insert(partition, offset),
                    _ => return Err(KafkaError::OffsetFetch(Code::LeaderNotAvailable)),
                };
            }
            Ok(found)
        })
    }

    /// `end` is `EARLIEST` or `LATEST`.
    pub fn ends<'a>(&self, partitions: impl IntoIterator<Item = &'a Partition>, end: i64) -> Result<Offsets> {
        self.offsets_at(&partitions.into_iter().map(|partition| (partition.clone(), end)).collect())
    }
}
