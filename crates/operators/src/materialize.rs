//! Operators that keep their input to read it again: shared subplans, observed metrics and recursion.

use std::sync::Arc;

use firesteel_expr::{Column, ColumnId};
use firesteel_logical::Logical;
use firesteel_types::{Result, bail};
use futures::{StreamExt, TryFutureExt, TryStreamExt};

use crate::Observation;
use crate::batches::{Batches, produce};
use crate::lower::Lowering;
use crate::operator::{Input, Operator};
use crate::physical::Physical;
use crate::spool::Spool;
use crate::workers::Once;

impl Input {
    /// A spool for each partition.
    pub async fn spool(self) -> Result<Vec<Spool>> {
        let runtime = self.runtime.clone();
        self.on_each_partition(move |_, batches| Spool::of(batches, runtime.clone())).await
    }
}

/// A plan over rows that are known only while the query runs.
struct Dependent {
    lowering: Lowering,
    id: ColumnId,
    plan: Logical,
}

impl Dependent {
    async fn run(&self, rows: Spool) -> Result<Spool> {
        let mut lowering = self.lowering.fork();
        lowering.previous.insert(self.id, rows.into());
        Ok(Spool::chain(lowering.whole(&self.plan, false)?.input.spool().await?))
    }
}

struct Metrics {
    aggregate: Dependent,
    report: Observation,
    names: Vec<Arc<str>>,
}

impl Metrics {
    async fn measure(&self, rows: Spool) -> Result<()> {
        let mut report = self.report.clone();
        for batch in self.aggregate.run(rows).await?.batches() {
            report.measure(&self.names, self.aggregate.plan.columns(), &batch?);
        }
        self.aggregate.lowering.observations.report(report);
        Ok(())
    }
}

/// Unlike other operators' partitions, these may run many times.
struct Materialize {
    spools: Once<Vec<Spool>>,
    metrics: Option<Arc<Metrics>>,
}

impl Operator for Materialize {
    fn name(&self) -> &'static str {
        if self.metrics.is_some() { "Observe" } else { "Shared" }
    }

    fn run(self: Arc<Self>, partition: usize, inputs: &[Input]) -> Batches {
        let (input, metrics) = (inputs[0].clone(), self.metrics.clone());
        let spools = self.spools.get(async move {
            let spools = input.spool().await?;
            if let Some(metrics) = metrics {
                metrics.measure(Spool::chain(spools.clone())).await?;
            }
            Ok(spools)
        });
        spools.map_ok(move |spools| spools[partition].clone().stream()).try_flatten_stream().boxed()
    }
}

struct Recursion {
    step: Dependent,
    max_levels: usize,
    max_rows: usize,
}

impl Operator for Recursion {
    fn name(&self) -> &'static str {
        "Recursion"
    }

    fn run(self: Arc<Self>, _: usize, inputs: &[Input]) -> Batches {
        let first = inputs[0].clone();
        produce(move |mut out| async move {
            let (mut round, mut level, mut rows) = (Spool::chain(first.spool().await?), 0, 0);
            while round.rows > 0 {
                (level, rows) = (level + 1, rows + round.rows);
                if level > self.max_levels {
                    bail!(
                        Execution,
                        "RECURSION_LEVEL_LIMIT_EXCEEDED",
                        "The recursion still gave rows after {} levels. Raise `spark.sql.cteRecursionLevelLimit` if it should.",
                        self.max_levels
                    );
                }
                if rows > self.max_rows {
                    bail!(
                        Execution,
                        "RECURSION_ROW_LIMIT_EXCEEDED",
                        "The recursion gave more than {} rows. Raise `spark.sql.cteRecursionRowLimit` if it should.",
                        self.max_rows
                    );
                }
                let mut batches = round.clone().stream();
                while let Some(batch) = batches.try_next().await? {
                    out.emit(batch).await;
                }
                round = self.step.run(round).await?;
            }
            Ok(())
        })
    }
}

impl Physical {
    pub fn materialize(self) -> Self {
        self.materialize_with(None)
    }

    fn materialize_with(self, metrics: Option<Arc<Metrics>>) -> Self {
        let (columns, groups) = (self.columns.clone(), self.groups.clone());
        Self::over(Materialize { spools: Once::new(usize::MAX), metrics }, vec![self], columns, groups)
    }

    pub fn observe(
        self,
        lowering: Lowering,
        id: ColumnId,
        plan: &Logical,
        report: Observation,
        names: &[Arc<str>],
    ) -> Self {
        let aggregate = Dependent { lowering, id, plan: plan.clone() };
        self.materialize_with(Some(Arc::new(Metrics { aggregate, report, names: names.to_vec() })))
    }

    pub fn recurse(
        self,
        lowering: Lowering,
        id: ColumnId,
        step: &Logical,
        columns: &[Column],
        max_levels: Option<usize>,
        max_rows: Option<usize>,
    ) -> Self {
        let (max_levels, max_rows) = (max_levels.unwrap_or(usize::MAX), max_rows.unwrap_or(usize::MAX));
        let step = Dependent { lowering, id, plan: step.clone() };
        self.wide(Recursion { step, max_levels, max_rows }, columns.to_vec(), 1)
    }
}
