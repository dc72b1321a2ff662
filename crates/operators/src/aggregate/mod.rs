//! Grouping.
//!
//! Each worker groups the rows that it reads in a table of its own. A table that outgrows the processor's cache is
//! emptied into buckets by hash, and where grouping gains little the rows go there ungrouped. Buckets spill like any
//! spool, and each is then merged alone.

mod distinct;
mod grouper;
mod two_levels;

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use firesteel_expr::{Column, Expr, Partition};

use firesteel_logical::{AggregateCall, Named};
use firesteel_types::Result;
use firesteel_types::arrow::batch_of;
use futures::TryStreamExt;

use parking_lot::Mutex;

pub use distinct::accumulator_for;
pub(crate) use grouper::passing_rows;
use grouper::{Grouper, Grouping};
pub use two_levels::distinct_in_two_levels;

use crate::Runtime;
use crate::batches::{Batches, Output, batch_bytes, emit_sliced, produce};
use crate::operator::{Input, Operator};
use crate::physical::{Physical, even_groups, schema_for};
use crate::route::{SCATTER_ROWS, buckets_of, scatter};
use crate::spool::{Spool, SpoolWriter};
use crate::workers::Once;

const BUCKETS: usize = 64;
/// A worker's table is emptied when it has this many groups.
const TABLE_GROUPS: usize = 1 << 18;
/// Tables with fewer groups are merged by one core.
const FEW_GROUPS: usize = 1 << 14;
/// With no more cores than this, so are larger ones, since buckets take three times the work.
const FEW_CORES: usize = 2;
/// The same, for tables that need no hashing.
const FEW_CORES_DIRECT: usize = 4;
/// Results are cut into pieces of at least this size, or that many groups.
const PIECE_BYTES: usize = 1 << 20;
/// Lists shrink no rows, so a table of long ones is emptied while it can still be put in order within the cache.
const LISTED_BYTES: usize = 8 << 20;
const LONG_LIST_BYTES: usize = 1 << 10;
/// After a table that hardly grouped, this many rows go to the buckets as they are.
const UNGROUPED_ROWS: usize = 16 * TABLE_GROUPS;
/// A bucket that is still too large after this many splits holds a few huge groups.
const MOST_LEVELS: u64 = 3;

struct Aggregation {
    grouping: Arc<Grouping>,
    /// Whether all rows of a group are in one input partition.
    local: bool,
    /// The places of the keys that choose a group's first bucket. If there are none, all keys do.
    dealt_by: Vec<usize>,
    partitions: usize,
    merged: Once<Mutex<Vec<Vec<Work>>>>,
    schema: SchemaRef,
    runtime: Arc<Runtime>,
}

/// What is left to do for some groups.
enum Work {
    Give(RecordBatch),
    Merge(Spool, u64),
}

/// What a worker made of its rows: buckets, if its table ever filled, and the rest.
struct Partial {
    writer: SpoolWriter,
    table: Option<Grouper>,
}

impl Physical {
    /// Groups that agree in the keys at the places `dealt_by`, if there are any, should come in one partition.
    pub fn aggregate(self, keys: &[Named], calls: &[AggregateCall], mut dealt_by: Vec<usize>) -> Result<Self> {
        let key_exprs: Vec<Expr> = keys.iter().map(|key| key.expr.clone()).collect();
        let local = self.is_clustered_by(&key_exprs);
        if !local && self.should_group_distinct(calls) {
            return self.aggregate_distinct(keys, calls);
        }
        let results = calls.iter().map(|call| Named { id: call.id, expr: call.call.clone() }.column());
        let columns: Vec<Column> = keys.iter().map(Named::column).chain(results).collect();
        let runtime = self.input.runtime.clone();
        dealt_by.retain(|_| !local);
        let together = dealt_by.iter().map(|place| keys[*place].column().expr()).collect();
        let partitions = match local {
            true => self.partitions(),
            false if keys.is_empty() || self.is_tiny() => 1,
            false if !dealt_by.is_empty() => BUCKETS,
            false => (4 * runtime.parallelism()).min(BUCKETS),
        };
        let grouping = Arc::new(Grouping::new(&self, key_exprs, calls)?);
        let (merged, schema) = (Once::new(partitions), schema_for(&columns));
        let renamed = |old: &Expr| keys.iter().find(|key| key.expr == *old).map(|key| key.column().expr());
        let clustered = match local {
            true => self.clustered.iter().map(renamed).collect::<Option<_>>().unwrap_or_default(),
            false if dealt_by.is_empty() => keys.iter().map(|key| key.column().expr()).collect(),
            false => together,
        };
        let aggregation = Aggregation { grouping, local, dealt_by, partitions, merged, schema, runtime };
        let grouped =
            if local { self.narrow(aggregation, columns) } else { self.wide(aggregation, columns, partitions) };
        Ok(Self { clustered, sorted: Vec::new(), ..grouped })
    }
}

impl Operator for Aggregation {
    fn name(&self) -> &'static str {
        "Aggregate"
    }

    fn run(self: Arc<Self>, partition: usize, inputs: &[Input]) -> Batches {
        let input = inputs[0].clone();
        produce(move |mut out| async move {
            let work = if self.local {
                self.plan_merge(vec![self.clone().read(input.run(partition), partition).await?], 1)?.swap_remove(0)
            } else {
                let this = self.clone();
                let merged = self.merged.get(async move {
                    let partials =
                        input.on_each_core(this.grouping.ordered, |batches| this.clone().read(batches, 0)).await?;
                    this.plan_merge(partials, this.partitions).map(Mutex::new)
                });
                std::mem::take(&mut merged.await?.lock()[partition])
            };
            self.finish(work, &mut out).await
        })
    }
}

impl Aggregation {
    async fn read(self: Arc<Self>, mut input: Batches, partition: usize) -> Result<Partial> {
        let (partition, mut writer) = (Partition::new(partition), SpoolWriter::new(&self.runtime, BUCKETS));
        let mut table = Grouper::new(&self.grouping, true, &self.runtime)?;
        let (mut rows, mut ungrouped, mut spilled) = (0, 0, false);
        while let Some(batch) = input.try_next().await? {
            table.update(&batch, &partition)?;
            rows += batch.num_rows();
            if !self.grouping.has_keys() {
                self.check_fits(&table)?;
            }
            let most = if ungrouped > 0 { SCATTER_ROWS } else { TABLE_GROUPS };
            let has_long_lists =
                self.grouping.collects && table.bytes() > LISTED_BYTES.max(LONG_LIST_BYTES * table.count());
            let is_full = table.count() >= most || table.bytes() > self.runtime.worker_bytes() || has_long_lists;
            if self.grouping.has_keys() && is_full {
                ungrouped = match ungrouped {
                    0 if rows < table.count() / 4 * 5 => UNGROUPED_ROWS,
                    _ => ungrouped - rows.min(ungrouped),
                };
                let mut next = Grouper::new(&self.grouping, ungrouped == 0, &self.runtime)?;
                next.reserve(table.count() / 2);
                self.empty_into(std::mem::replace(&mut table, next), &mut writer)?;
                (rows, spilled) = (0, true);
            }
        }
        let few_cores = if table.is_direct() { FEW_CORES_DIRECT } else { FEW_CORES };
        let merges_quickly = self.local || (self.dealt_by.is_empty() && self.runtime.cores() <= few_cores);
        if spilled || (table.count() > FEW_GROUPS && !merges_quickly) {
            self.empty_into(table, &mut writer)?;
            return Ok(Partial { writer, table: None });
        }
        Ok(Partial { writer, table: Some(table) })
    }

    fn empty_into(&self, table: Grouper, writer: &mut SpoolWriter) -> Result<()> {
        let states = table.states()?;
        writer.scatter(&states, &self.buckets_of(&states, 1)?)
    }

    fn buckets_of(&self, states: &RecordBatch, level: u64) -> Result<Vec<u32>> {
        let chosen: Vec<_> = self.dealt_by.iter().map(|place| states.column(*place).clone()).collect();
        let keys = if level == 1 && !chosen.is_empty() { &chosen } else { self.grouping.keys_in(states) };
        buckets_of(keys, states.num_rows(), BUCKETS, level)
    }

    /// The work of each of `partitions`.
    fn plan_merge(&self, mut partials: Vec<Partial>, partitions: usize) -> Result<Vec<Vec<Work>>> {
        let mut work: Vec<Vec<Work>> = (0..partitions).map(|_| Vec::new()).collect();
        if partials.iter().all(|partial| partial.table.is_some()) {
            let mut tables = partials.into_iter().filter_map(|partial| partial.table);
            if let Some(mut first) = tables.next() {
                tables.try_for_each(|table| first.merge(&table.states()?))?;
                let all = self.results(first)?;
                // A few groups may be much work for what follows, when each is a long list.
                let pieces = all.num_rows().div_ceil(FEW_GROUPS).max(batch_bytes(&all) / PIECE_BYTES);
                let pieces = if self.dealt_by.is_empty() { pieces.clamp(1, partitions) } else { 1 };
                let mut start = 0;
                for (piece, rows) in even_groups(all.num_rows(), pieces).into_iter().enumerate() {
                    work[piece * partitions / pieces].push(Work::Give(all.slice(start, rows)));
                    start += rows;
                }
            }
            return Ok(work);
        }
        for Partial { writer, table } in &mut partials {
            table.take().map_or(Ok(()), |table| self.empty_into(table, writer))?;
        }
        let buckets =
            Spool::chain_buckets(partials.into_iter().map(|partial| partial.writer.spools).collect(), BUCKETS);
        buckets
            .into_iter()
            .enumerate()
            .for_each(|(index, bucket)| work[index % partitions].push(Work::Merge(bucket, 1)));
        Ok(work)
    }

    async fn finish(&self, mut pending: Vec<Work>, out: &mut Output) -> Result<()> {
        while let Some(work) = pending.pop() {
            let results = match work {
                Work::Give(results) => results,
                Work::Merge(bucket, _) if bucket.rows == 0 => continue,
                Work::Merge(bucket, level) if bucket.bytes > self.runtime.worker_bytes() && level < MOST_LEVELS => {
                    let route = |states: &RecordBatch| self.buckets_of(states, level + 1);
                    let smaller = scatter(bucket.stream(), BUCKETS, self.runtime.clone(), route).await?;
                    pending.extend(smaller.into_iter().map(|bucket| Work::Merge(bucket, level + 1)));
                    continue;
                }
                Work::Merge(bucket, _) => {
                    let mut table = Grouper::new(&self.grouping, true, &self.runtime)?;
                    table.reserve(bucket.rows.min(TABLE_GROUPS));
                    bucket
                        .batches()
                        .try_for_each(|states| table.merge(&states?).and_then(|()| self.check_fits(&table)))?;
                    self.results(table)?
                }
            };
            emit_sliced(out, results).await;
        }
        Ok(())
    }

    /// Groups are spilled apart from each other, but one group cannot be.
    fn check_fits(&self, table: &Grouper) -> Result<()> {
        self.runtime.budget().check_fits(table.bytes(), "What an aggregate such as `collect_list` keeps of one group")
    }

    fn results(&self, table: Grouper) -> Result<RecordBatch> {
        let count = table.count();
        batch_of(&self.schema, table.finish()?, count)
    }
}
