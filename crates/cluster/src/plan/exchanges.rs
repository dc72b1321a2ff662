//! The ways in which rows move: each runs a stage, and gives a part that reads it.

use std::sync::Arc;

use firesteel_expr::{ColumnId, ColumnSet, Expr, SortKey};
use firesteel_logical::{Logical, Node, Scheme};
use firesteel_operators::{Route, SAMPLES_PER_RANGE, Spool};
use firesteel_types::Result;
use futures::future::try_join_all;

use super::{Part, Planner, Want};
use crate::driver::{Place, Stage, Work};
use crate::sources::{EachPartition, Outputs, Reading};

/// Apart from the levels at which operators split the rows of one task.
const HASH_LEVEL: u64 = 32;
const BUCKET_ROWS: usize = 1 << 20;
const MOST_BUCKETS: usize = 1024;
/// What one of few rows may take, on average, for them still to count as few.
const FEW_ROW_BYTES: usize = 256;
const RETURNED_BYTES: usize = 128 << 10;

pub(super) fn by_hash(keys: Vec<Expr>) -> Route {
    Route::Hash(keys, HASH_LEVEL)
}

fn read(stage: &Arc<Stage>, reading: Reading, places: Vec<Place>) -> Part {
    let fields = stage.work.plan.columns().iter().cloned().enumerate().collect();
    Part::new(
        Logical::new(Node::Scan { source: Outputs::of(stage, reading), fields }, Vec::new()),
        places,
        stage.size().0,
    )
}

/// A partition for each bucket.
pub(super) fn read_buckets(stage: &Arc<Stage>) -> Part {
    let buckets = read(stage, Reading::Buckets, vec![Place::Anywhere; stage.work.buckets]);
    Part { is_recut: true, ..buckets.routed_by(std::slice::from_ref(&stage.work.route)) }
}

/// The stage's own partitions.
pub(super) fn read_partitions(stage: &Arc<Stage>) -> Part {
    let places = (0..stage.partitions()).map(|partition| Place::Output(stage.clone(), partition));
    read(stage, Reading::Partitions, places.collect())
}

/// The first partitions, on the driver.
pub(super) fn read_here(stage: &Arc<Stage>, partitions: usize) -> Part {
    Part { is_recut: true, ..read(stage, Reading::Together(partitions), Vec::new()) }
}

impl Planner {
    /// Whether a part is on the driver, and small enough to go on there.
    pub(super) fn stays(&self, part: &Part) -> bool {
        part.is_here() && part.rows <= self.few_rows
    }

    /// Whether the driver should take a stage's rows and go on with them.
    pub(super) fn is_few(&self, stage: &Stage, want: &Want) -> bool {
        let (rows, bytes) = stage.size();
        !want.heavy && rows.max(1) <= self.few_rows && bytes <= FEW_ROW_BYTES.saturating_mul(self.few_rows)
    }

    pub(super) fn buckets_for(&self, rows: usize, want: &Want) -> usize {
        let by_size = if want.observed { 1 } else { (rows / BUCKET_ROWS).clamp(1, MOST_BUCKETS) };
        by_size.next_multiple_of(self.parallelism)
    }

    pub(super) fn work(&self, part: Part, route: Route, buckets: usize) -> Work {
        let returned_bytes = RETURNED_BYTES.min(FEW_ROW_BYTES.saturating_mul(self.few_rows));
        Work { plan: part.plan, places: part.places, route, buckets, returned_bytes }
    }

    pub(super) async fn run(&self, part: Part, route: Route, buckets: usize) -> Result<Arc<Stage>> {
        if part.is_here() {
            return Stage::here(&self.driver, self.work(part, route, buckets), &self.observations).await;
        }
        let stage = Stage::new(&self.driver, self.work(part, route, buckets));
        stage.ensure_all().await.map(|()| stage)
    }

    /// Leaves each partition's rows together.
    pub(super) async fn run_in_place(&self, part: Part) -> Result<Arc<Stage>> {
        self.run(part, Route::RoundRobin, 1).await
    }

    /// The same rows and partitions, on executors.
    pub(super) async fn spread(&self, part: Part) -> Result<Part> {
        if !part.is_here() {
            return Ok(part);
        }
        let (is_recut, is_hinted) = (part.is_recut, part.is_hinted);
        Ok(Part { is_recut, is_hinted, ..read_partitions(&self.run_in_place(part).await?) })
    }

    /// The same rows on the driver, and the same partitions if they are `observed`.
    pub(super) async fn gather(&self, part: Part, observed: bool) -> Result<Part> {
        if part.is_here() {
            return Ok(part);
        }
        let (is_recut, stage) = (part.is_recut, self.run_in_place(part).await?);
        Ok(match observed {
            true => Part { is_recut, ..read(&stage, Reading::Partitions, Vec::new()) },
            false => read_here(&stage, stage.partitions()),
        })
    }

    /// Brings together the rows that agree in `keys`, or all rows if there are none.
    pub(super) async fn cluster_by(&self, part: Part, keys: Vec<Expr>, want: &Want) -> Result<Part> {
        if self.stays(&part) || part.is_clustered_by(&keys) {
            return Ok(part);
        }
        let buckets = if keys.is_empty() { 1 } else { self.buckets_for(part.rows, want) };
        let stage = self.run(part, by_hash(keys), buckets).await?;
        Ok(if self.is_few(&stage, want) { read_here(&stage, stage.partitions()) } else { read_buckets(&stage) })
    }

    pub(super) async fn by_ranges(&self, stage: &Arc<Stage>, keys: &[SortKey], count: usize) -> Result<Part> {
        let rows = read_partitions(stage);
        let upper = ((SAMPLES_PER_RANGE * count) as f64 / rows.rows as f64).min(1.0);
        let sample = rows.clone().under(Node::Sample { lower: 0.0, upper, with_replacement: false, seed: 0 });
        let sample = Spool::of(self.rows_in(sample).await?, self.runtime().clone()).await?;
        let route = Route::ranges(keys, rows.plan.columns(), sample, count)?;
        Ok(read_buckets(&self.run(rows, route, count).await?))
    }

    /// Runs a node on each partition alone, or on all rows of parts that stay on the driver.
    pub(super) async fn on_each_partition(
        &self,
        node: Node,
        parts: Vec<Part>,
        needed: Option<&ColumnSet>,
    ) -> Result<Part> {
        self.on_each_partition_with(parts, |inputs| {
            let plan = Logical::new(node, inputs);
            let kept = plan.columns().iter().filter(|column| needed.is_none_or(|needed| needed.contains(&column.id)));
            plan.clone().select(&kept.cloned().collect::<Vec<_>>())
        })
        .await
    }

    pub(super) async fn on_each_partition_with(
        &self,
        parts: Vec<Part>,
        make: impl FnOnce(Vec<Logical>) -> Logical,
    ) -> Result<Part> {
        if parts.iter().all(|part| self.stays(part)) {
            let plan = make(parts.iter().map(|part| part.plan.clone()).collect());
            return Ok(Part { plan, ..Part::over(Node::Union(Vec::new()), parts) });
        }
        let parts = try_join_all(parts.into_iter().map(|part| self.spread(part))).await?;
        let inputs: Vec<ColumnId> = parts.iter().map(|_| ColumnId::fresh()).collect();
        let leaf = |(id, part): (&ColumnId, &Part)| {
            Logical::new(Node::Previous { id: *id, columns: part.plan.columns().to_vec() }, Vec::new())
        };
        let (plan, rows) = (make(inputs.iter().zip(&parts).map(leaf).collect()), parts[0].rows / parts[0].places.len());
        let columns = plan.columns().to_vec();
        let routine = Arc::new(EachPartition { plan, inputs, rows, runtime: self.runtime().clone() });
        Ok(Part::over(Node::MapPartitions { routine, columns }, parts))
    }

    pub(super) async fn repartition(
        &self,
        plan: &Logical,
        scheme: &Scheme,
        count: Option<usize>,
        want: &Want,
    ) -> Result<Part> {
        let (node, input) = (plan.node(), &plan.inputs()[0]);
        let is_unseen =
            !want.observed && (*scheme == Scheme::Coalesce || (*scheme == Scheme::RoundRobin && !want.heavy));
        if is_unseen {
            return self.plan(input, want.clone()).await;
        }
        let observed = node.is_volatile() || matches!(scheme, Scheme::RoundRobin | Scheme::Coalesce);
        let heavy = want.heavy && *scheme == Scheme::Coalesce;
        let part = self.plan(input, Want { observed, heavy, ..want.below(node) }).await?;
        if (self.stays(&part) && !want.heavy) || (part.is_here() && *scheme == Scheme::Coalesce) {
            return Ok(part.under(node.clone()));
        }
        let buckets = count.unwrap_or(self.parallelism).max(1);
        let dealt = match scheme {
            Scheme::Coalesce | Scheme::Broadcast => return Ok(part.coalesced(count.unwrap_or(1).max(1))),
            Scheme::RoundRobin => read_buckets(&self.run(part, Route::RoundRobin, buckets).await?),
            Scheme::ByValue(value) => read_buckets(&self.run(part, Route::Value(value.clone()), buckets).await?),
            Scheme::Range(keys) => self.by_ranges(&self.run_in_place(part).await?, keys, buckets).await?,
        };
        Ok(Part { is_recut: count.is_none(), ..dealt })
    }
}
