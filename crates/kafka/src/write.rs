//! Sends rows as records. A task ends only when the brokers have acknowledged all of its records, so a batch that is
//! committed is there. One that runs again is there twice, as in Spark.

use std::hash::BuildHasher;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use arrow::array::{Array, AsArray, Int64Array, RecordBatch};
use arrow::datatypes::Int32Type;
use firesteel_expr::{CastMode, Column, Expr, cast};
use firesteel_functions_structured::Options;
use firesteel_logical::{Logical, Named, Node, Packed, Routine, RoutineBatches};
use firesteel_operators::{Runtime, io_runtime, produce};
use firesteel_types::arrow::{batch_of, schema_of};
use firesteel_types::{DataType, Field, Result, Settings, bail};
use futures::TryStreamExt;
use parking_lot::Mutex;
use rdkafka::ClientContext;
use rdkafka::error::KafkaError;
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::{BaseRecord, DeliveryResult, ProducerContext, ThreadedProducer};
use rdkafka::types::RDKafkaErrorCode as Code;
use serde::{Deserialize, Serialize};
use tokio::sync::Notify;

use crate::config::{Config, failed};
use crate::pool::{Closing, Pool};
use crate::ranges::headers_type;

type Producer = Closing<ThreadedProducer<Deliveries>>;

static PRODUCERS: Pool<Config, Producer> = Pool::new();

/// What has become of one task's records.
#[derive(Default)]
struct Tally {
    pending: AtomicUsize,
    failure: Mutex<Option<KafkaError>>,
    settled: Notify,
}

struct Deliveries;

impl ClientContext for Deliveries {}

impl ProducerContext for Deliveries {
    type DeliveryOpaque = Arc<Tally>;

    fn delivery(&self, outcome: &DeliveryResult, tally: Arc<Tally>) {
        if let Err((cause, _)) = outcome {
            *tally.failure.lock() = Some(cause.clone());
        }
        if tally.pending.fetch_sub(1, SeqCst) == 1 {
            tally.settled.notify_one();
        }
    }
}

/// Takes each record's topic, key, value, headers and partition. Gives how many it sent.
#[derive(Clone, Serialize, Deserialize)]
pub struct KafkaWriter(Config);

impl KafkaWriter {
    pub const KIND: &str = "kafka writer";

    pub fn unpack(packed: &Packed, _: &Arc<Runtime>) -> Result<Arc<dyn Routine>> {
        Ok(Arc::new(packed.open::<Self>()?))
    }

    /// The plan that sends the rows of one whose columns are these fields. Its rows are counts.
    pub fn plan(rows: Logical, fields: &[Field], options: &[(String, String)], settings: &Settings) -> Result<Logical> {
        let options = Options::new(options);
        let column = |name: &str, wanted: DataType, is_needed: bool| {
            let found = fields.iter().zip(rows.columns()).find(|(field, _)| settings.names_match(&field.name, name));
            match found.map(|(_, column)| column) {
                None if is_needed => {
                    bail!(Analysis, "INVALID_OPTIONS.KAFKA", "Writing to Kafka needs a column `{name}`.")
                }
                None => Ok(Expr::null(wanted)),
                Some(column) if column.data_type.same_as(&wanted) => Ok(column.expr()),
                Some(column) if column.data_type == DataType::String && wanted == DataType::Binary => {
                    cast(column.expr(), &wanted, CastMode::Try, settings)
                }
                Some(column) => bail!(
                    Analysis,
                    "INVALID_OPTIONS.KAFKA",
                    "Kafka's `{name}` must be {}, not {}.",
                    wanted.sql(),
                    column.data_type.sql()
                ),
            }
        };
        let parts = [
            options
                .get("topic")
                .map_or_else(|| column("topic", DataType::String, true), |topic| Ok(Expr::literal(topic.trim())))?,
            column("key", DataType::Binary, false)?,
            column("value", DataType::Binary, true)?,
            column("headers", headers_type(), false)?,
            column("partition", DataType::Int, false)?,
        ];
        let routine = Arc::new(Self(Config::for_producer(&options)?));
        Ok(rows
            .project(parts.map(Named::fresh).into())
            .under(Node::MapPartitions { routine, columns: vec![Column::fresh(DataType::Long, false)] }))
    }
}

/// Blocks while the producer's queue is full.
fn send(producer: &Producer, batch: &RecordBatch, tally: &Arc<Tally>) -> Result<()> {
    let (topics, keys, values) =
        (batch.column(0).as_string_view(), batch.column(1).as_binary_view(), batch.column(2).as_binary_view());
    let (headers, partitions) = (batch.column(3).as_list::<i32>(), batch.column(4).as_primitive::<Int32Type>());
    let header_parts = headers.values().as_struct();
    let (header_names, header_values) =
        (header_parts.column(0).as_string_view(), header_parts.column(1).as_binary_view());
    let header = |place: usize| Header {
        key: header_names.value(place),
        value: header_values.is_valid(place).then(|| header_values.value(place)),
    };
    for (row, topic) in topics.iter().enumerate() {
        let Some(topic) = topic.filter(|topic| !topic.contains('\0')) else {
            bail!(
                Execution,
                "KAFKA_NULL_TOPIC_IN_DATA",
                "A row has no topic. Give the option `topic`, or fill the column."
            );
        };
        let places = headers.offsets()[row] as usize..headers.offsets()[row + 1] as usize;
        let mut record: BaseRecord<[u8], [u8], _> = BaseRecord {
            key: keys.is_valid(row).then(|| keys.value(row)),
            payload: values.is_valid(row).then(|| values.value(row)),
            partition: partitions.is_valid(row).then(|| partitions.value(row)),
            headers: headers.is_valid(row).then(|| places.map(header).fold(OwnedHeaders::new(), OwnedHeaders::insert)),
            ..BaseRecord::with_opaque_to(topic, tally.clone())
        };
        tally.pending.fetch_add(1, SeqCst);
        while let Err((cause, unsent)) = producer.send(record) {
            if cause.rdkafka_error_code() != Some(Code::QueueFull) {
                return Err(failed(cause));
            }
            record = unsent;
            std::thread::sleep(Duration::from_millis(2));
        }
    }
    Ok(())
}

impl std::fmt::Debug for KafkaWriter {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(Self::KIND)
    }
}

impl Routine for KafkaWriter {
    fn name(&self) -> &str {
        Self::KIND
    }

    fn identity(&self) -> u64 {
        foldhash::quality::FixedState::default().hash_one(&self.0)
    }

    fn is_volatile(&self) -> bool {
        true
    }

    fn run(&self, mut input: RoutineBatches, _: usize) -> RoutineBatches {
        let config = self.0.clone();
        produce(move |mut out| async move {
            let (producer, tally) =
                (PRODUCERS.get(&config, || config.client(Deliveries).map(Closing::new))?, Arc::new(Tally::default()));
            // After some failures an idempotent producer sends nothing more.
            let check = |sent: Result<()>| {
                sent.and(tally.failure.lock().take().map(failed).map_or(Ok(()), Err))
                    .inspect_err(|_| PRODUCERS.remove(&config))
            };
            let mut rows = 0;
            while let Some(batch) = input.try_next().await? {
                rows += batch.num_rows() as i64;
                let (producer, tally) = (producer.clone(), tally.clone());
                check(io_runtime()?.spawn_blocking(move || send(&producer, &batch, &tally)).await.map_err(failed)?)?;
            }
            while tally.pending.load(SeqCst) > 0 {
                tally.settled.notified().await;
            }
            check(Ok(()))?;
            out.emit(batch_of(&schema_of([&DataType::Long]), vec![Arc::new(Int64Array::from(vec![rows]))], 1)?).await;
            Ok(())
        })
    }

    fn pack(&self) -> Result<Option<Packed>> {
        Packed::new(Self::KIND, self).map(Some)
    }
}
