//! Chooses the ranges to read: once for a batch query, or batch after batch for a stream.

use std::sync::Arc;
use std::time::{Duration, Instant};

use arrow::array::{ArrayRef, Int32Array, Int64Array, StringViewArray};
use firesteel_functions_structured::Options;
use firesteel_logical::{Logical, Source};
use firesteel_operators::{Runtime, SpoolWriter};
use firesteel_storage::Location;
use firesteel_streaming::{HeldRows, Offset, StreamSource, scan_of};
use firesteel_types::arrow::{batch_of, schema_of};
use firesteel_types::{DataType, Field, Result, bail, error, unsupported};

use crate::brokers::{Brokers, Subscription};
use crate::config::Config;
use crate::fetch::data_loss;
use crate::offsets::{EARLIEST, LATEST, Offsets, Partition, from_json, limited, to_json};
use crate::ranges::{FETCHERS, KafkaRanges, fields};
use crate::{Check, KafkaHome};

/// How soon a stream notices new topics and partitions.
const DISCOVERY_INTERVAL: Duration = Duration::from_secs(1);
const POLLING_DELAY: Duration = Duration::from_millis(10);

struct Topics {
    options: Options,
    subscription: Subscription,
    brokers: Brokers,
    /// With no ranges.
    blank: KafkaRanges,
}

fn parse_offsets(text: &str) -> Result<Offsets> {
    from_json(&text.parse().unwrap_or_else(|_| text.into()))
}

impl Topics {
    fn open(options: &[(String, String)], stream: Option<u128>, check: Check) -> Result<Self> {
        let options = Options::new(options);
        let (config, subscription) = (Config::for_consumer(&options)?, Subscription::of(&options)?);
        let (brokers, fields) =
            (Brokers::connect(&config, check)?, fields(options.flag("includeHeaders")?.unwrap_or(false)));
        let blank = KafkaRanges {
            config,
            stream,
            fails_on_loss: options.flag("failOnDataLoss")?.unwrap_or(true),
            fields,
            ranges: Vec::new(),
        };
        Ok(Self { options, subscription, brokers, blank })
    }

    /// What the options that begin with `side`, which is `starting` or `ending`, come to. `usual` is the default end.
    fn resolve(&self, side: &str, usual: i64, partitions: &[Partition]) -> Result<Offsets> {
        let option = |name: &str| self.options.get(&format!("{side}{name}"));
        let all = |value: i64| partitions.iter().map(|partition| (partition.clone(), value)).collect::<Offsets>();
        let times = self
            .options
            .number(&format!("{side}Timestamp"))?
            .map(|time| Ok(all(time)))
            .or_else(|| option("OffsetsByTimestamp").map(parse_offsets));
        let given = match (times.transpose()?, option("Offsets").map(str::trim)) {
            (Some(times), _) => self.offsets_by_time(side, &times)?,
            (None, None) => all(usual),
            (None, Some(text)) if text.eq_ignore_ascii_case("earliest") => all(EARLIEST),
            (None, Some(text)) if text.eq_ignore_ascii_case("latest") => all(LATEST),
            (None, Some(text)) => parse_offsets(text)?,
        };
        if !given.keys().eq(all(0).keys()) || given.values().any(|offset| *offset < EARLIEST) {
            let known = to_json(&all(usual));
            bail!(
                IllegalArgument,
                "KAFKA_START_OFFSET_DOES_NOT_MATCH_ASSIGNED",
                "The {side} offsets must name just these partitions: {known}."
            );
        }
        let (ends, mut offsets): (Offsets, Offsets) = given.into_iter().partition(|(_, offset)| *offset < 0);
        offsets.extend(self.brokers.offsets_at(&ends)?);
        Ok(offsets)
    }

    fn offsets_by_time(&self, side: &str, times: &Offsets) -> Result<Offsets> {
        let found = self
            .brokers
            .offsets_at(&times.iter().map(|(partition, time)| (partition.clone(), (*time).max(0))).collect())?;
        let takes_latest = self
            .options
            .get("startingOffsetsByTimestampStrategy")
            .is_some_and(|way| way.eq_ignore_ascii_case("latest"));
        match found.iter().find(|(_, offset)| **offset < 0 && side == "starting" && !takes_latest) {
            Some(((topic, number), _)) => bail!(
                IllegalArgument,
                "KAFKA_NO_OFFSET_FOR_TIMESTAMP",
                "Partition {number} of `{topic}` has no record that late. See `startingOffsetsByTimestampStrategy`."
            ),
            None => Ok(found),
        }
    }

    /// A row for each partition, with the offsets at which it begins and ends.
    fn list_ends(&self, partitions: &[Partition], runtime: &Arc<Runtime>) -> Result<Arc<dyn Source>> {
        let (firsts, lasts) = (self.brokers.ends(partitions, EARLIEST)?, self.brokers.ends(partitions, LATEST)?);
        let columns: [ArrayRef; 4] = [
            Arc::new(StringViewArray::from_iter_values(firsts.keys().map(|(topic, _)| topic))),
            Arc::new(Int32Array::from_iter_values(firsts.keys().map(|(_, number)| *number))),
            Arc::new(Int64Array::from_iter_values(firsts.values().copied())),
            Arc::new(Int64Array::from_iter_values(lasts.into_values())),
        ];
        let types = [DataType::String, DataType::Int, DataType::Long, DataType::Long];
        let mut rows = SpoolWriter::new(runtime, 1);
        rows.push(0, &batch_of(&schema_of(&types), columns.into(), firsts.len())?)?;
        let fields = ["topic", "partition", "earliest", "latest"]
            .into_iter()
            .zip(types)
            .map(|(name, data_type)| Field::new(name, data_type, false));
        Ok(HeldRows::new(fields.collect(), rows.spools.swap_remove(0)).source())
    }

    /// A partition with no start is new, and is read from its beginning. Empty ranges stay, so that each
    /// partition has the same place in every batch.
    fn between(&self, starts: &Offsets, ends: &Offsets) -> KafkaRanges {
        let ranges = ends
            .iter()
            .map(|(partition, end)| (partition.clone(), *starts.get(partition).unwrap_or(&0).min(end)..*end));
        KafkaRanges { ranges: ranges.collect(), ..self.blank.clone() }
    }
}

/// The records that are there now, or that the options choose.
pub fn read_batch(options: &[(String, String)], runtime: &Arc<Runtime>, check: Check) -> Result<Arc<dyn Source>> {
    let topics = Topics::open(options, None, check)?;
    for (name, wrong) in [("startingOffsets", "latest"), ("endingOffsets", "earliest")] {
        if topics.options.get(name).is_some_and(|given| given.trim().eq_ignore_ascii_case(wrong)) {
            bail!(IllegalArgument, "INVALID_OPTIONS.KAFKA", "A batch query's `{name}` cannot be `{wrong}`.");
        }
    }
    let partitions = topics.brokers.partitions(&topics.subscription)?;
    if topics.options.flag("offsetsOnly")? == Some(true) {
        return topics.list_ends(&partitions, runtime);
    }
    let (starts, mut ends) =
        (topics.resolve("starting", EARLIEST, &partitions)?, topics.resolve("ending", LATEST, &partitions)?);
    for ((partition, end), last) in ends.iter_mut().zip(topics.brokers.ends(&partitions, LATEST)?.into_values()) {
        if topics.blank.fails_on_loss && (*end > last || starts[partition] > *end) {
            return Err(data_loss(format_args!(
                "Partition {} of `{}` ends at {last}, and has no offsets {} to {end}",
                partition.1, partition.0, starts[partition]
            )));
        }
        *end = last.min(*end);
    }
    Ok(topics.between(&starts, &ends).into_source())
}

pub struct KafkaStream {
    topics: Topics,
    most: Option<u64>,
    /// Keeps where the query first started, so that `latest` means the same if its first batch runs again.
    origin: Location,
    /// With when they were found.
    partitions: Option<(Vec<Partition>, Instant)>,
    latest: Offsets,
    is_frozen: bool,
}

impl KafkaStream {
    pub fn open(options: &[(String, String)], folder: &Location, check: Check) -> Result<Self> {
        let topics = Topics::open(options, Some(uuid::Uuid::new_v4().as_u128()), check)?;
        let is_given = |name: &&str| topics.options.get(name).is_some();
        if let Some(name) = ["endingOffsets", "endingTimestamp", "endingOffsetsByTimestamp"].into_iter().find(is_given)
        {
            bail!(IllegalArgument, "INVALID_OPTIONS.KAFKA", "A stream has no end, and so no `{name}`.");
        } else if is_given(&"minOffsetsPerTrigger") {
            return Err(unsupported!("the option `minOffsetsPerTrigger`"));
        }
        let most = topics.options.number::<std::num::NonZeroU64>("maxOffsetsPerTrigger")?.map(Into::into);
        Ok(Self {
            topics,
            most,
            origin: folder.join("origin"),
            partitions: None,
            latest: Offsets::new(),
            is_frozen: false,
        })
    }

    fn partitions(&mut self) -> Result<Vec<Partition>> {
        let known = match self.partitions.take() {
            Some((partitions, found)) if !partitions.is_empty() && found.elapsed() < DISCOVERY_INTERVAL => {
                (partitions, found)
            }
            _ => (self.topics.brokers.partitions(&self.topics.subscription)?, Instant::now()),
        };
        Ok(self.partitions.insert(known).0.clone())
    }

    fn starts(&mut self, start: Option<&Offset>) -> Result<Offsets> {
        if let Some(start) = start {
            return from_json(start);
        } else if let Some(bytes) = self.origin.read_if_exists()? {
            return parse_offsets(&String::from_utf8_lossy(&bytes));
        }
        let partitions = self.partitions()?;
        let origin = self.topics.resolve("starting", LATEST, &partitions)?;
        self.origin.put(to_json(&origin).to_string()).map(|()| origin)
    }

    fn look(&mut self) -> Result<()> {
        let partitions = self.partitions()?;
        self.latest = self.topics.brokers.ends(&partitions, LATEST)?;
        Ok(())
    }
}

impl StreamSource for KafkaStream {
    fn describe(&self) -> String {
        format!("KafkaV2[{}]", self.topics.subscription)
    }

    fn identity(&self) -> String {
        "kafka".into()
    }

    fn freeze(&mut self, start: Option<&Offset>) -> Result<()> {
        self.starts(start)?;
        self.is_frozen = true;
        self.look()
    }

    fn next_offset(&mut self, start: Option<&Offset>, all: bool) -> Result<Option<Offset>> {
        let mut starts = self.starts(start)?;
        if !self.is_frozen {
            self.look()?;
        }
        let fails_on_loss = self.topics.blank.fails_on_loss;
        match starts.iter().find(|(partition, start)| fails_on_loss && self.latest.get(*partition) < Some(*start)) {
            Some(((topic, number), start)) => {
                Err(data_loss(format_args!("Partition {number} of `{topic}` is gone, or ends before offset {start}")))
            }
            None => Ok(Some(to_json(&match self.most.filter(|_| !all) {
                None => self.latest.clone(),
                Some(most) => {
                    // What is gone should not use up the limit, batch after batch.
                    if !fails_on_loss && starts != self.latest {
                        for (partition, first) in self.topics.brokers.ends(self.latest.keys(), EARLIEST)? {
                            starts.entry(partition).and_modify(|start| *start = first.max(*start)).or_insert(first);
                        }
                    }
                    limited(&starts, &self.latest, most)
                }
            }))),
        }
    }

    fn read(&mut self, start: Option<&Offset>, end: &Offset, fields: &[usize]) -> Result<Logical> {
        let ends = from_json(end).map_err(|_| {
            error!(Execution, "STREAMING_CHECKPOINT_MISMATCH", "The checkpoint's offset {end} is not Kafka's.")
        })?;
        let starts = self.starts(start)?;
        let scan = scan_of(self.topics.between(&starts, &ends).into_source(), fields);
        Ok(KafkaHome::over(scan, self.topics.blank.stream.unwrap_or_default() as u64))
    }

    fn latest_offset(&self) -> Option<Offset> {
        Some(to_json(&self.latest))
    }

    fn polling_delay(&self) -> Option<Duration> {
        Some(POLLING_DELAY)
    }
}

impl Drop for KafkaStream {
    fn drop(&mut self) {
        self.topics.blank.stream.inspect(|stream| FETCHERS.remove(stream));
    }
}
