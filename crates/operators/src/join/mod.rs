//! Joins of every kind, built on either side.
//!
//! The build side becomes one table, and each partition of the probe side streams past it in order. What the join
//! reports on its build side comes in further partitions, which wait for those. When the build side is too large,
//! both sides go to buckets by hash, and a bucket that is still too large (one huge key, or no key) is matched a
//! piece at a time.

mod band;
mod filter;
mod kept;
mod lower;
mod probe;
mod table;

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::compute::concat;
use arrow::datatypes::SchemaRef;
use firesteel_expr::{Partition, Program};
use firesteel_types::arrow::batch_of;
use firesteel_types::{Result, internal};
use futures::TryStreamExt;
use futures::future::try_join_all;
use parking_lot::Mutex;
use tokio::sync::Semaphore;

pub(crate) use filter::{KeyFilter, KeySet, keep_rows, rows_where};
pub use kept::KeptTables;
use probe::{Matcher, Report};
use table::{Index, JoinTable};

use crate::Runtime;
use crate::batches::{Batches, Output, batch_bytes, coalesce, concatenate, produce};
use crate::narrow::SMALL_BATCH_ROWS;
use crate::operator::{Input, Operator};
use crate::route::{SCATTER_ROWS, buckets_of, scatter};
use crate::spool::Spool;
use crate::workers::Once;

/// What a table needs for each row, besides the row.
const INDEX_BYTES: usize = 40;
const MOST_BUCKETS: usize = 512;
/// Apart from the levels that operators below may have used.
const HASH_LEVEL: u64 = 16;

struct HashJoin {
    matcher: Matcher,
    build_keys: Program,
    build_schema: SchemaRef,
    nulls_match: Vec<bool>,
    /// Whether there is one key, an integer whose nulls match nothing.
    may_rank: bool,
    /// For each key, the filter that scans wait for.
    filters: Vec<Option<Arc<KeyFilter>>>,
    built: Once<Built>,
    kept: Option<kept::Slot>,
    /// A permit for each probe partition that has ended.
    probed: Semaphore,
    partitions: usize,
    /// Buckets would need the whole probe side, of which a process that runs a fragment has only some partitions.
    must_fit: bool,
    runtime: Arc<Runtime>,
}

enum Built {
    Table(Arc<JoinTable>),
    /// The build and probe rows of each bucket.
    Buckets(Mutex<Vec<(Spool, Spool)>>),
}

struct Probing<'a>(&'a Semaphore);

impl Drop for Probing<'_> {
    fn drop(&mut self) {
        self.0.add_permits(1);
    }
}

impl Operator for HashJoin {
    fn name(&self) -> &'static str {
        if self.nulls_match.is_empty() { "NestedLoopJoin" } else { "HashJoin" }
    }

    fn run(self: Arc<Self>, partition: usize, inputs: &[Input]) -> Batches {
        let (probe, build) = (inputs[0].clone(), inputs[1].clone());
        let joined = produce(move |mut out| async move {
            match &*self.built.get(self.clone().build(build, probe.clone())).await? {
                Built::Table(table) => self.stream_past(table, &probe, partition, &mut out).await,
                Built::Buckets(buckets) => {
                    let count = buckets.lock().len();
                    for bucket in (partition..count).step_by(self.partitions) {
                        let (build, probe) = std::mem::take(&mut buckets.lock()[bucket]);
                        self.join_bucket(build, probe, &mut out).await?;
                    }
                    Ok(())
                }
            }
        });
        coalesce(joined, SMALL_BATCH_ROWS)
    }
}

impl HashJoin {
    async fn build(self: Arc<Self>, build: Input, probe: Input) -> Result<Built> {
        if let Some(table) = self.kept.as_ref().and_then(|slot| slot.lock().clone()) {
            return Ok(Built::Table(table));
        }
        let rows = Spool::chain(build.spool().await?);
        let (bytes, budget) = (rows.bytes + INDEX_BYTES * rows.rows, self.runtime.budget());
        let has_room = bytes <= budget.limit() / 4 && budget.working() + bytes <= budget.limit() / 4 * 3;
        if self.must_fit || ((has_room || bytes <= self.runtime.worker_bytes()) && rows.rows < u32::MAX as usize) {
            let table = Arc::new(self.table(rows.batches().collect::<Result<_>>()?, &self.filters).await?);
            self.kept.as_ref().inspect(|slot| *slot.lock() = Some(table.clone()));
            return Ok(Built::Table(table));
        }
        let count = if self.nulls_match.is_empty() {
            1
        } else {
            (2 * bytes / self.runtime.worker_bytes().max(1)).min(MOST_BUCKETS)
        };
        let deal = |batches: Batches, is_build: bool| {
            let join = self.clone();
            scatter(batches, count, self.runtime.clone(), move |batch| {
                let keys = if is_build { &join.build_keys } else { &join.matcher.probe_keys };
                buckets_of(&keys.evaluate(batch, &Partition::default())?, batch.num_rows(), count, HASH_LEVEL)
            })
        };
        let build = deal(rows.stream(), true).await?;
        let probe = Spool::chain_buckets(probe.on_each_core(true, |batches| deal(batches, false)).await?, count);
        Ok(Built::Buckets(Mutex::new(build.into_iter().zip(probe).collect())))
    }

    async fn table(&self, batches: Vec<RecordBatch>, filters: &[Option<Arc<KeyFilter>>]) -> Result<JoinTable> {
        let room = self.runtime.budget().reservation("a join's table");
        room.grow(batches.iter().map(|batch| batch_bytes(batch) + INDEX_BYTES * batch.num_rows()).sum());
        let batch = self.concatenate(batches).await?;
        let keys = self.build_keys.evaluate(&batch, &Partition::default())?;
        let only = self.may_rank.then(|| Arc::new(KeySet::new(&keys[0])));
        for (filter, key) in filters.iter().zip(&keys) {
            if let Some(filter) = filter {
                filter.get_or_init(|| only.clone().unwrap_or_else(|| Arc::new(KeySet::new(key))));
            }
        }
        let tracks = self.matcher.build_report != Report::Nothing;
        let index = Index::of(&keys, batch.num_rows(), only.filter(|set| set.exact), &self.runtime).await?;
        let mut table = JoinTable::new(batch, &keys, &self.nulls_match, index, tracks, room)?;
        self.matcher.band.as_ref().inspect(|band| table.sort_for(band));
        Ok(table)
    }

    /// The columns of many rows are copied on several cores, and each one's pieces freed as soon as it is done.
    async fn concatenate(&self, batches: Vec<RecordBatch>) -> Result<RecordBatch> {
        let (rows, schema) = (batches.iter().map(RecordBatch::num_rows).sum(), &self.build_schema);
        if rows <= SCATTER_ROWS {
            return Ok(concatenate(batches)?.unwrap_or_else(|| RecordBatch::new_empty(schema.clone())));
        }
        let pieces = |column| batches.iter().map(|batch| batch.column(column).clone()).collect();
        let columns: Vec<Vec<ArrayRef>> = (0..schema.fields().len()).map(pieces).collect();
        drop(batches);
        let join = |pieces: Vec<ArrayRef>| {
            self.runtime.spawn(async move { Ok(concat(&pieces.iter().map(AsRef::as_ref).collect::<Vec<_>>())?) })
        };
        batch_of(schema, try_join_all(columns.into_iter().map(join)).await?, rows)
    }

    async fn stream_past(&self, table: &JoinTable, probe: &Input, partition: usize, out: &mut Output) -> Result<()> {
        let (matcher, probes, rows) = (&self.matcher, probe.partitions(), table.batch.num_rows());
        if partition < probes {
            let _probing = Probing(&self.probed);
            if rows > 0 || matches!(matcher.probe_report, Report::Unmatched | Report::Marked) {
                let (mut batches, partition) = (probe.run(partition), Partition::new(partition));
                while let Some(batch) = batches.try_next().await? {
                    matcher.probe(table, &batch, &mut Vec::new(), true, &partition, out).await?;
                }
            }
        }
        // With no partitions of its own, the report follows the one probe partition.
        let reports = (self.partitions - probes).max(1);
        if let Some(index) = partition.checked_sub(self.partitions - reports)
            && matcher.build_report != Report::Nothing
        {
            drop(self.probed.acquire_many(probes as u32).await.map_err(|_| internal!("A join lost its probes."))?);
            matcher.report_table(table, index * rows / reports..(index + 1) * rows / reports, out).await?;
        }
        Ok(())
    }

    async fn join_bucket(&self, build: Spool, probe: Spool, out: &mut Output) -> Result<()> {
        let (mut pending, partition) = (build.batches().peekable(), Partition::default());
        let mut matched: Vec<Vec<bool>> = Vec::new();
        loop {
            let (mut batches, mut bytes) = (Vec::new(), 0);
            while let Some(batch) = pending.next_if(|_| bytes <= self.runtime.worker_bytes()).transpose()? {
                bytes += batch_bytes(&batch) + INDEX_BYTES * batch.num_rows();
                batches.push(batch);
            }
            let (table, is_last) = (self.table(batches, &[]).await?, pending.peek().is_none());
            for (index, batch) in probe.clone().batches().enumerate() {
                matched.resize_with(matched.len().max(index + 1), Vec::new);
                self.matcher.probe(&table, &batch?, &mut matched[index], is_last, &partition, out).await?;
            }
            if self.matcher.build_report != Report::Nothing {
                self.matcher.report_table(&table, 0..table.batch.num_rows(), out).await?;
            }
            if is_last {
                return Ok(());
            }
        }
    }
}
