//! Runs users' own code over partitions.

use std::collections::VecDeque;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use firesteel_expr::{Column, ColumnSet, Expr, Partition, Program};
use firesteel_logical::Routine;
use firesteel_types::arrow::{batch_of, schema_of};
use firesteel_types::{Error, Result, error, internal};
use futures::{StreamExt, TryStreamExt, future};
use itertools::Itertools;
use parking_lot::Mutex;

use crate::batches::{BATCH_ROWS, Batches, coalesce, emit_sliced, map_batches, produce};
use crate::operator::{Input, Operator};
use crate::physical::{Physical, schema_for};

struct Call {
    routine: Arc<dyn Routine>,
    args: Program,
    kept: Vec<usize>,
    schema: SchemaRef,
}

fn filled(input: Batches, rows: usize) -> Batches {
    coalesce(input, rows).try_filter(|batch| future::ready(batch.num_rows() > 0)).boxed()
}

impl Physical {
    pub fn call(self, routine: &Arc<dyn Routine>, args: &[Expr], column: &Column, needed: &ColumnSet) -> Self {
        let (kept, mut columns) = self.choose(needed);
        columns.push(column.clone());
        let call =
            Call { routine: routine.clone(), args: self.program(args.to_vec()), kept, schema: schema_for(&columns) };
        self.narrow(call, columns)
    }

    pub fn map_partitions(inputs: Vec<Self>, routine: &Arc<dyn Routine>, columns: &[Column]) -> Result<Self> {
        let Ok(partitions) = inputs.iter().map(Self::partitions).all_equal_value() else {
            return Err(internal!("The inputs of `{}` differ in their number of partitions.", routine.name()));
        };
        let independent = inputs.iter().all(|input| input.independent);
        let mapped = Self::over(MapPartitions(routine.clone()), inputs, columns.to_vec(), vec![1; partitions]);
        // Few rows can still be much work, so the partitions must not be merged or run one by one.
        Ok(Self { leaf_rows: mapped.leaf_rows.max(BATCH_ROWS + 1), independent, ..mapped })
    }
}

struct MapPartitions(Arc<dyn Routine>);

impl Operator for MapPartitions {
    fn name(&self) -> &'static str {
        "MapPartitions"
    }

    fn detail(&self) -> String {
        self.0.name().into()
    }

    fn run(self: Arc<Self>, partition: usize, inputs: &[Input]) -> Batches {
        let mut answers = self.0.zip(inputs.iter().map(|input| input.run(partition)).collect(), partition);
        produce(|mut out| async move {
            while let Some(batch) = answers.try_next().await? {
                emit_sliced(&mut out, batch).await;
            }
            Ok(())
        })
    }
}

impl Operator for Call {
    fn name(&self) -> &'static str {
        "Call"
    }

    fn detail(&self) -> String {
        self.routine.name().into()
    }

    /// Rows wait here while their arguments are away, and leave as their results come back.
    fn run(self: Arc<Self>, partition: usize, inputs: &[Input]) -> Batches {
        let (input, partition) = (inputs[0].run(partition), Partition::new(partition));
        let waiting = Arc::new(Mutex::new(VecDeque::<RecordBatch>::new()));
        let (call, queue, index) = (self.clone(), waiting.clone(), partition.index);
        let schema = schema_of(self.args.exprs().iter().map(Expr::data_type));
        let args = map_batches(filled(input, 4 * BATCH_ROWS), move |batch| {
            queue.lock().push_back(batch.project(&call.kept)?);
            batch_of(&schema, call.args.evaluate(&batch, &partition)?, batch.num_rows())
        });
        let mut results = self.routine.run(args, index);
        produce(move |mut out| async move {
            while let Some(result) = results.try_next().await? {
                let mut done = 0;
                while done < result.num_rows() {
                    let next = waiting.lock().pop_front().ok_or_else(|| self.miscount("more"))?;
                    let rows = next.num_rows().min(result.num_rows() - done);
                    if rows < next.num_rows() {
                        waiting.lock().push_front(next.slice(rows, next.num_rows() - rows));
                    }
                    let columns = [next.slice(0, rows).columns(), &[result.column(0).slice(done, rows)]].concat();
                    emit_sliced(&mut out, batch_of(&self.schema, columns, rows)?).await;
                    done += rows;
                }
            }
            if waiting.lock().is_empty() { Ok(()) } else { Err(self.miscount("fewer")) }
        })
    }
}

impl Call {
    fn miscount(&self, how: &str) -> Error {
        error!(Python, "RESULT_ROWS_MISMATCH", "`{}` gave {how} values than it was given rows.", self.routine.name())
    }
}
