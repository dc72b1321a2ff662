//! Fixed ranges of offsets as a source, with a split for each.

use std::hash::BuildHasher;
use std::ops::Range;
use std::sync::Arc;
use std::time::Instant;

use arrow::array::{
    ArrayBuilder, ArrayRef, BinaryViewBuilder, Int32Array, Int64Array, NullBufferBuilder, RecordBatch, StringViewArray,
    StringViewBuilder, TimestampMicrosecondArray,
};
use arrow::buffer::OffsetBuffer;
use firesteel_logical::{Packed, Source, Statistics};
use firesteel_operators::{BATCH_ROWS, BatchReader, Readers, Runtime, Scannable, Splits, Table, io_runtime, produce};
use firesteel_types::arrow::{batch_of, list_array, schema_of, struct_array};
use firesteel_types::{DataType, Field, Result, Value};
use futures::{StreamExt, TryStreamExt};
use rdkafka::Timestamp;
use rdkafka::message::{Headers, Message};
use serde::{Deserialize, Serialize};

use crate::config::{Config, failed};
use crate::fetch::Fetcher;
use crate::offsets::Partition;
use crate::pool::Pool;

const MOST_BATCH_BYTES: usize = 16 << 20;
const KEY: usize = 0;
const VALUE: usize = 1;
const TOPIC: usize = 2;
const PARTITION: usize = 3;
const OFFSET: usize = 4;
const TIMESTAMP: usize = 5;
const TIMESTAMP_TYPE: usize = 6;
const HEADERS: usize = 7;

/// By stream.
pub(crate) static FETCHERS: Pool<u128, Fetcher> = Pool::new();

pub(crate) fn headers_type() -> DataType {
    DataType::array(
        DataType::structure([Field::new("key", DataType::String, true), Field::new("value", DataType::Binary, true)]),
        true,
    )
}

pub fn fields(with_headers: bool) -> Vec<Field> {
    use DataType::{Binary, Int, Long, String, Timestamp};
    let names = ["key", "value", "topic", "partition", "offset", "timestamp", "timestampType", "headers"];
    let types = [Binary, Binary, String, Int, Long, Timestamp, Int].into_iter().chain(with_headers.then(headers_type));
    names.into_iter().zip(types).map(|(name, data_type)| Field::new(name, data_type, true)).collect()
}

/// One partition's records, on their way to a batch.
pub(crate) struct Records {
    is_wanted: [bool; HEADERS + 1],
    keys: BinaryViewBuilder,
    values: BinaryViewBuilder,
    offsets: Vec<i64>,
    times: Vec<Timestamp>,
    header_counts: Vec<usize>,
    header_names: StringViewBuilder,
    header_values: BinaryViewBuilder,
    bytes: usize,
}

impl Records {
    fn new(wanted: &[usize]) -> Self {
        Self {
            is_wanted: std::array::from_fn(|field| wanted.contains(&field)),
            keys: BinaryViewBuilder::new(),
            values: BinaryViewBuilder::new(),
            offsets: Vec::new(),
            times: Vec::new(),
            header_counts: Vec::new(),
            header_names: StringViewBuilder::new(),
            header_values: BinaryViewBuilder::new(),
            bytes: 0,
        }
    }

    pub fn is_full(&self) -> bool {
        self.offsets.len() >= BATCH_ROWS || self.bytes >= MOST_BATCH_BYTES
    }

    pub fn add(&mut self, record: &impl Message) {
        self.offsets.push(record.offset());
        for (field, column, bytes) in [(KEY, &mut self.keys, record.key()), (VALUE, &mut self.values, record.payload())]
        {
            if self.is_wanted[field] {
                self.bytes += bytes.map_or(0, <[u8]>::len);
                column.append_option(bytes);
            }
        }
        if self.is_wanted[TIMESTAMP] || self.is_wanted[TIMESTAMP_TYPE] {
            self.times.push(record.timestamp());
        }
        if self.is_wanted[HEADERS] {
            let before = self.header_names.len();
            for header in record.headers().iter().flat_map(|headers| headers.iter()) {
                self.header_names.append_value(header.key);
                self.header_values.append_option(header.value);
            }
            self.header_counts.push(self.header_names.len() - before);
        }
    }

    fn column(&mut self, field: usize, (topic, number): &Partition) -> Result<ArrayRef> {
        let (rows, times) = (self.offsets.len(), self.times.iter());
        Ok(match field {
            KEY => Arc::new(self.keys.finish()),
            VALUE => Arc::new(self.values.finish()),
            TOPIC => arrow::compute::take(
                &StringViewArray::from(vec![topic.as_str()]),
                &Int32Array::from_value(0, rows),
                None,
            )?,
            PARTITION => Arc::new(Int32Array::from_value(*number, rows)),
            OFFSET => Arc::new(Int64Array::from(self.offsets.clone())),
            TIMESTAMP => Arc::new(TimestampMicrosecondArray::from_iter_values(
                times.map(|time| time.to_millis().unwrap_or(-1).saturating_mul(1000)),
            )),
            TIMESTAMP_TYPE => Arc::new(Int32Array::from_iter_values(times.map(|time| match time {
                Timestamp::NotAvailable => -1,
                Timestamp::CreateTime(_) => 0,
                Timestamp::LogAppendTime(_) => 1,
            }))),
            _ => {
                let (mut nulls, count) = (NullBufferBuilder::new(rows), self.header_names.len());
                self.header_counts.iter().for_each(|count| nulls.append(*count > 0));
                let headers = struct_array(
                    vec![Arc::new(self.header_names.finish()), Arc::new(self.header_values.finish())],
                    None,
                    count,
                )?;
                list_array(OffsetBuffer::from_lengths(self.header_counts.iter().copied()), headers, nulls.finish())?
            }
        })
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct KafkaRanges {
    pub(crate) config: Config,
    /// The stream that these belong to, whose client is kept for its next batch.
    pub(crate) stream: Option<u128>,
    pub(crate) fails_on_loss: bool,
    pub(crate) fields: Vec<Field>,
    pub(crate) ranges: Vec<(Partition, Range<i64>)>,
}

impl KafkaRanges {
    pub const KIND: &str = "kafka ranges";

    pub fn unpack(packed: &Packed, _: &Arc<Runtime>) -> Result<Arc<dyn Source>> {
        packed.open().map(Self::into_source)
    }

    pub(crate) fn into_source(self) -> Arc<dyn Source> {
        Arc::new(Table(Arc::new(self)))
    }

    fn rows(&self) -> usize {
        self.ranges.iter().map(|(_, range)| (range.end - range.start) as usize).sum()
    }

    pub(crate) fn fetcher(&self) -> Result<Arc<Fetcher>> {
        let make = || Fetcher::new(&self.config, self.fails_on_loss);
        self.stream.map_or_else(|| make().map(Arc::new), |stream| FETCHERS.get(&stream, make))
    }
}

impl std::fmt::Debug for KafkaRanges {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.describe())
    }
}

impl Source for KafkaRanges {
    fn describe(&self) -> String {
        format!("kafka, {} offsets in {} partitions", self.rows(), self.ranges.len())
    }

    fn fields(&self) -> &[Field] {
        &self.fields
    }

    fn identity(&self) -> u64 {
        foldhash::quality::FixedState::default().hash_one((&self.config, &self.fields, &self.ranges))
    }

    fn statistics(&self) -> Statistics {
        Statistics { rows: self.rows() as f64, columns: Vec::new() }
    }

    fn pack(&self) -> Result<Option<Packed>> {
        Packed::new(Self::KIND, self).map(Some)
    }
}

impl Scannable for KafkaRanges {
    fn splits(self: Arc<Self>, fields: &[usize], _: &Arc<Runtime>) -> Result<Arc<dyn Splits>> {
        Ok(Arc::new(KafkaSplits { source: self, wanted: fields.into(), fetcher: Default::default() }))
    }
}

struct KafkaSplits {
    source: Arc<KafkaRanges>,
    wanted: Arc<[usize]>,
    fetcher: std::sync::OnceLock<Result<Arc<Fetcher>>>,
}

impl KafkaSplits {
    fn fetcher(&self) -> Result<Arc<Fetcher>> {
        self.fetcher.get_or_init(|| self.source.fetcher()).clone()
    }

    /// Some of a split's records from an offset on, and where the rest begins.
    fn read(&self, split: usize, from: i64) -> Result<(RecordBatch, i64)> {
        let ((partition, range), mut records) = (&self.source.ranges[split], Records::new(&self.wanted));
        let next = self.fetcher()?.read(partition, from..range.end, &mut records)?;
        let columns = self.wanted.iter().map(|field| records.column(*field, partition)).collect::<Result<_>>()?;
        let schema = schema_of(self.wanted.iter().map(|field| &self.source.fields[*field].data_type));
        Ok((batch_of(&schema, columns, records.offsets.len())?, next))
    }
}

impl Splits for KafkaSplits {
    fn groups(&self) -> Vec<usize> {
        vec![1; self.source.ranges.len()]
    }

    fn rows(&self) -> usize {
        self.source.rows()
    }

    fn constant(&self, split: usize, field: usize) -> Option<Value> {
        let ((topic, number), _) = &self.source.ranges[split];
        match field {
            TOPIC => Some(Value::String(topic.as_str().into())),
            PARTITION => Some(Value::Int((*number).into())),
            _ => None,
        }
    }

    fn open(self: Arc<Self>, split: usize) -> Readers {
        let wanted = self.wanted.clone();
        let batches = produce(move |mut out| async move {
            let ((topic, number), range) = &self.source.ranges[split];
            let (mut from, mut moved) = (range.start, Instant::now());
            while from < range.end {
                let splits = self.clone();
                let (batch, next) =
                    io_runtime()?.spawn_blocking(move || splits.read(split, from)).await.map_err(failed)??;
                if next == from && moved.elapsed() > self.source.config.patience {
                    return Err(self.fetcher()?.explain(format_args!(
                        "offset {from} of partition {number} of `{topic}` did not come in time"
                    )));
                } else if next > from {
                    out.emit(batch).await;
                    (from, moved) = (next, Instant::now());
                }
            }
            Ok(())
        });
        batches.map_ok(move |batch| BatchReader::of(batch, wanted.clone())).boxed()
    }
}
