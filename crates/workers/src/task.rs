//! Runs a Python function over a partition.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use arrow::ipc::reader::StreamReader;
use arrow::ipc::writer::StreamWriter;
use firesteel_logical::{Packed, Routine, RoutineBatches};
use firesteel_operators::JobContext;
use firesteel_types::arrow::{batch_of, export_batch, export_schema, import, schema_of};
use firesteel_types::{DataType, Field, Result, Settings, error, internal};
use futures::future::{self, BoxFuture, Either};
use futures::{FutureExt, StreamExt, TryFutureExt, TryStreamExt, stream};
use serde_json::json;
use twox_hash::XxHash3_64;

use crate::pool::{Lease, Pool};
use crate::worker::Tag;

/// Bounds what a worker keeps unpickled.
const MOST_KEPT_FUNCTIONS: usize = 64;
/// Our own evaluation type for steps of an RDD that make nothing of nothing, so an empty partition needs no worker.
const ELEMENTWISE_STAGE: i32 = 1;
const SETTING_PREFIXES: [&str; 2] = ["spark.firesteel.python.", "spark.executorEnv."];

pub struct PythonCode<'a> {
    pub name: &'a str,
    pub pickled: Arc<[u8]>,
    /// PySpark's number for the way that the function is called.
    pub evaluation: i32,
    /// Of the Python that pickled it.
    pub version: &'a str,
    pub deterministic: bool,
    /// Whether it carries nothing from one batch to the next, so that any worker can take any batch.
    pub batch_by_batch: bool,
    pub input: &'a [Field],
    pub output: &'a [Field],
}

#[derive(Clone)]
pub struct PythonRoutine {
    pub(crate) parts: Arc<Parts>,
    pub(crate) pool: Arc<Pool>,
    input: SchemaRef,
}

#[derive(serde::Serialize, serde::Deserialize)]
pub(crate) struct Parts {
    name: String,
    pub pickled: bytes::Bytes,
    pub description: serde_json::Value,
    identity: u64,
    deterministic: bool,
    batch_by_batch: bool,
    input: Vec<Field>,
    output: Vec<DataType>,
}

impl PythonRoutine {
    pub fn new(pool: Arc<Pool>, code: PythonCode, settings: &Settings) -> Self {
        let passed_on =
            settings.explicit().iter().filter(|(key, _)| SETTING_PREFIXES.iter().any(|prefix| key.starts_with(prefix)));
        let description = json!({
            "evaluation": code.evaluation,
            "safe_casts": settings.flag("spark.sql.execution.pandas.convertToArrowArraySafely"),
            "version": code.version,
            "zone": settings.zone.name(),
            "settings": passed_on.map(|(key, value)| (key.clone(), json!(value))).collect::<serde_json::Map<_, _>>(),
            "input": DataType::structure(code.input.to_vec()).to_json(),
            "output": DataType::structure(code.output.to_vec()).to_json(),
        });
        Self::of(
            pool,
            Parts {
                identity: XxHash3_64::oneshot_with_seed(
                    XxHash3_64::oneshot(description.to_string().as_bytes()),
                    &code.pickled,
                ),
                input: code.input.to_vec(),
                output: code.output.iter().map(|field| field.data_type.clone()).collect(),
                name: code.name.into(),
                pickled: bytes::Bytes::from_owner(code.pickled),
                deterministic: code.deterministic,
                batch_by_batch: code.batch_by_batch,
                description,
            },
        )
    }

    pub(crate) fn of(pool: Arc<Pool>, parts: Parts) -> Self {
        Self { input: export_schema(&parts.input, "UTC"), parts: Arc::new(parts), pool }
    }

    fn encode(&self, batch: &RecordBatch) -> Result<Vec<u8>> {
        let batch = export_batch(batch, &self.input)?;
        let mut writer = StreamWriter::try_new(Vec::new(), &self.input)?;
        writer.write(&batch)?;
        Ok(writer.into_inner()?)
    }

    fn decode(&self, bytes: &[u8]) -> Result<RecordBatch> {
        let batch =
            StreamReader::try_new(bytes, None)?.next().ok_or_else(|| internal!("A Python worker sent no batch."))??;
        let columns =
            batch.columns().iter().zip(&self.parts.output).map(|(column, data_type)| import(column, data_type));
        batch_of(&schema_of(&self.parts.output), columns.collect::<Result<_>>()?, batch.num_rows())
    }

    async fn open(self, mut input: RoutineBatches, partition: usize) -> Result<Task> {
        // The first batch comes before the lease, so that a worker is not held while the operators below it start.
        let first = input.try_next().await?;
        let mut lease = self.pool.lease()?;
        let worker = lease.worker.as_mut().ok_or_else(|| internal!("A lease has no worker."))?;
        let forget = worker.functions.len() >= MOST_KEPT_FUNCTIONS;
        if forget {
            worker.functions.clear();
        }
        let keep_as = self.parts.batch_by_batch.then_some(self.parts.identity);
        let is_kept = keep_as.is_some_and(|identity| !worker.functions.insert(identity));
        let header = json!({"partition": partition, "attempt": JobContext::current().attempt, "keep_as": keep_as, "forget": forget, "function": (!is_kept).then_some(&self.parts.description)});
        let to = worker.to.clone();
        // A worker that has gone is noticed where its answers are read.
        let _ = to.send((Tag::Task, header.to_string().into())).await;
        let _ = to.send((Tag::Code, if is_kept { Vec::new() } else { self.parts.pickled.to_vec() })).await;
        lease.opened = true;
        let routine = self.clone();
        let feeding = async move {
            let mut batches =
                stream::iter(first.clone().map(Ok)).chain(input.take(if first.is_some() { usize::MAX } else { 0 }));
            while let Some(batch) = batches.try_next().await? {
                for piece in crate::pieces::pieces(batch) {
                    let _ = to.send((Tag::Batch, routine.encode(&piece?)?)).await;
                }
            }
            let _ = to.send((Tag::End, Vec::new())).await;
            Ok(())
        };
        Ok(Task { routine: self, feeding: feeding.boxed(), lease })
    }

    fn task(self, input: RoutineBatches, partition: usize) -> RoutineBatches {
        let answers = |task| {
            stream::try_unfold(task, |mut task: Task| async move { Ok(task.next().await?.map(|batch| (batch, task))) })
        };
        self.open(input, partition).map_ok(answers).try_flatten_stream().boxed()
    }
}

struct Task {
    routine: PythonRoutine,
    feeding: BoxFuture<'static, Result<()>>,
    lease: Lease,
}

impl Task {
    /// Feeds the worker while it waits for an answer.
    async fn next(&mut self) -> Result<Option<RecordBatch>> {
        let worker = self.lease.worker.as_mut().ok_or_else(|| internal!("A lease has no worker."))?;
        let answer = async {
            loop {
                if self.lease.input_ended {
                    break Ok::<_, firesteel_types::Error>(worker.from.recv().await);
                }
                match future::select(std::pin::pin!(worker.from.recv()), &mut self.feeding).await {
                    Either::Left((frame, _)) => break Ok(frame),
                    Either::Right((fed, _)) => fed.map(|()| self.lease.input_ended = true)?,
                }
            }
        };
        let frame = firesteel_operators::awaiting_function(answer).await?;
        self.lease.output_ended = !matches!(frame, Some((Tag::Batch, _)));
        match frame {
            Some((Tag::Batch, bytes)) => self.routine.decode(&bytes).map(Some),
            Some((Tag::Failure, traceback)) => {
                worker.functions.remove(&self.routine.parts.identity);
                Err(error!(
                    Python,
                    "PYTHON_EXCEPTION",
                    "`{}` raised an exception in a Python worker:\n{}",
                    self.routine.parts.name,
                    String::from_utf8_lossy(&traceback)
                ))
            }
            Some((_, report)) => {
                if !report.is_empty() {
                    JobContext::current().reports.add(report);
                }
                Ok(None)
            }
            None => Err(worker.crash()),
        }
    }
}

impl Routine for PythonRoutine {
    fn name(&self) -> &str {
        &self.parts.name
    }

    fn identity(&self) -> u64 {
        self.parts.identity
    }

    fn is_volatile(&self) -> bool {
        !self.parts.deterministic
    }

    fn pack(&self) -> Result<Option<Packed>> {
        self.packed().map(Some)
    }

    fn run(&self, input: RoutineBatches, partition: usize) -> RoutineBatches {
        let routine = self.clone();
        if self.parts.description["evaluation"] == ELEMENTWISE_STAGE {
            let mut input = input.try_filter(|batch| future::ready(batch.num_rows() > 0));
            let unless_empty = async move {
                let first = input.try_next().await?;
                let rows = first.map(|first| routine.task(stream::iter([Ok(first)]).chain(input).boxed(), partition));
                Ok::<_, firesteel_types::Error>(stream::iter(rows).flatten())
            };
            return unless_empty.try_flatten_stream().boxed();
        }
        if !self.parts.batch_by_batch {
            return routine.task(input, partition);
        }
        let alone = move |batch: RecordBatch| {
            let routine = routine.clone();
            async move {
                let _core = routine.pool.busy_cores.acquire().await;
                let answers: Vec<RecordBatch> =
                    routine.clone().task(stream::iter([Ok(batch)]).boxed(), partition).try_collect().await?;
                Ok(stream::iter(answers).map(Ok))
            }
        };
        input.map_ok(alone).try_buffered(self.pool.cores + 1).try_flatten().boxed()
    }
}

impl std::fmt::Debug for PythonRoutine {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.parts.name)
    }
}
