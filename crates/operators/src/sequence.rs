//! Operators that see partitions as one sequence of rows: they join, regroup or cut it, and move no row.

use std::collections::VecDeque;
use std::sync::Arc;

use arrow::array::RecordBatch;
use futures::{StreamExt, TryStreamExt};

use crate::batches::{BATCH_ROWS, Batches, coalesce, produce};
use crate::operator::{Input, Operator};
use crate::physical::{Physical, even_groups};

/// Each partition is a run of the input's, given by where the runs start and the last ends.
struct Regroup(Vec<usize>);

impl Operator for Regroup {
    fn name(&self) -> &'static str {
        "Regroup"
    }

    fn run(self: Arc<Self>, partition: usize, inputs: &[Input]) -> Batches {
        inputs[0].run_each(self.0[partition]..self.0[partition + 1])
    }
}

/// Where each input's partitions start.
struct Union(Vec<usize>);

impl Operator for Union {
    fn name(&self) -> &'static str {
        "Union"
    }

    fn run(self: Arc<Self>, partition: usize, inputs: &[Input]) -> Batches {
        let input = self.0.partition_point(|start| *start <= partition) - 1;
        inputs[input].run(partition - self.0[input])
    }
}

struct Limit {
    skip: usize,
    fetch: usize,
}

impl Operator for Limit {
    fn name(&self) -> &'static str {
        "Limit"
    }

    fn run(self: Arc<Self>, _: usize, inputs: &[Input]) -> Batches {
        let (input, mut skip, mut fetch) = (&inputs[0], self.skip, self.fetch);
        // The first partition is often enough, and then no other is started.
        let mut batches = match input.partitions() {
            partitions @ 2.. if fetch <= BATCH_ROWS => input.run(0).chain(input.run_ahead(1..partitions)).boxed(),
            _ => input.run_all(),
        };
        produce(move |mut out| async move {
            while fetch > 0
                && let Some(batch) = batches.try_next().await?
            {
                let skipped = skip.min(batch.num_rows());
                let taken = fetch.min(batch.num_rows() - skipped);
                (skip, fetch) = (skip - skipped, fetch - taken);
                out.emit(batch.slice(skipped, taken)).await;
            }
            Ok(())
        })
    }
}

struct Tail(usize);

impl Operator for Tail {
    fn name(&self) -> &'static str {
        "Tail"
    }

    fn run(self: Arc<Self>, _: usize, inputs: &[Input]) -> Batches {
        let mut batches = inputs[0].run_all();
        let last = produce(move |mut out| async move {
            let (mut held, mut rows) = (VecDeque::<RecordBatch>::new(), 0);
            while let Some(batch) = batches.try_next().await? {
                rows += batch.num_rows();
                held.push_back(batch);
                while rows > self.0
                    && let Some(first) = held.pop_front()
                {
                    let dropped = first.num_rows().min(rows - self.0);
                    rows -= dropped;
                    if dropped < first.num_rows() {
                        held.push_front(first.slice(dropped, first.num_rows() - dropped));
                    }
                }
            }
            for batch in held {
                out.emit(batch).await;
            }
            Ok(())
        });
        coalesce(last, BATCH_ROWS / 8)
    }
}

fn starts_of(lengths: impl Iterator<Item = usize>) -> Vec<usize> {
    let ends = lengths.scan(0, |end, length| {
        *end += length;
        Some(*end)
    });
    std::iter::once(0).chain(ends).collect()
}

impl Physical {
    /// Joins runs of partitions of these lengths, or all of them if none is given.
    pub fn regroup(self, lengths: &[usize]) -> Self {
        let all = [self.partitions()];
        let lengths = if lengths.is_empty() { &all } else { lengths };
        let groups = vec![1; lengths.len()];
        if lengths.iter().all(|length| *length == 1) {
            return Self { groups, ..self };
        }
        let (columns, clustered, independent) = (self.columns.clone(), self.clustered.clone(), self.independent);
        let regroup = Regroup(starts_of(lengths.iter().copied()));
        Self { clustered, independent, ..Self::over(regroup, vec![self], columns, groups) }
    }

    /// With the partitions that users see.
    pub fn observed(self) -> Self {
        let lengths = self.groups.clone();
        self.regroup(&lengths)
    }

    /// Changes only what users see, so the work below stays as parallel as it was.
    pub fn coalesce(self, count: usize) -> Self {
        let mut groups = self.groups.iter();
        let merged = even_groups(groups.len(), count.clamp(1, groups.len().max(1)));
        Self { groups: merged.into_iter().map(|length| groups.by_ref().take(length).sum()).collect(), ..self }
    }

    pub fn union(inputs: Vec<Physical>) -> Self {
        let (columns, independent) = (inputs[0].columns.clone(), inputs.iter().all(|input| input.independent));
        let groups = inputs.iter().flat_map(|input| input.groups.clone()).collect();
        let union = Union(starts_of(inputs.iter().map(Physical::partitions)));
        Self { independent, ..Self::over(union, inputs, columns, groups) }
    }

    pub fn limit(self, skip: usize, fetch: Option<usize>) -> Self {
        let columns = self.columns.clone();
        self.wide(Limit { skip, fetch: fetch.unwrap_or(usize::MAX) }, columns, 1)
    }

    pub fn tail(self, rows: usize) -> Self {
        let columns = self.columns.clone();
        self.wide(Tail(rows), columns, 1)
    }
}
