//! Operators that turn each batch into others, keeping partitions and order.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, AsArray, RecordBatch, UInt32Array};
use arrow::buffer::{BooleanBuffer, NullBuffer};
use firesteel_expr::{Column, ColumnSet, Expr, Partition, XorShift};
use firesteel_logical::Named;
use firesteel_types::arrow::batch_of;
use futures::TryStreamExt;

use crate::batches::{BATCH_ROWS, Batches, coalesce, emit_sliced, keep, map_batches, produce, take, take_rows};
use crate::operator::{Input, Operator};
use crate::physical::{Physical, schema_for};
use crate::poisson::Poisson;

/// Batches with fewer rows than this cost more in overhead than joining them does.
pub(crate) const SMALL_BATCH_ROWS: usize = BATCH_ROWS / 8;

/// An operator that is a function of its partition's stream.
struct Transform<S, F> {
    name: &'static str,
    state: Arc<S>,
    run: F,
}

impl<S, F> Operator for Transform<S, F>
where
    S: Send + Sync + 'static,
    F: Fn(Arc<S>, Batches, Partition) -> Batches + Send + Sync + 'static,
{
    fn name(&self) -> &'static str {
        self.name
    }

    fn run(self: Arc<Self>, partition: usize, inputs: &[Input]) -> Batches {
        (self.run)(self.state.clone(), inputs[0].run(partition), Partition::new(partition))
    }
}

impl Physical {
    pub fn transform<S: Send + Sync + 'static>(
        self,
        name: &'static str,
        columns: Vec<Column>,
        state: S,
        run: impl Fn(Arc<S>, Batches, Partition) -> Batches + Send + Sync + 'static,
    ) -> Self {
        self.narrow(Transform { name, state: Arc::new(state), run }, columns)
    }

    pub fn project(mut self, outputs: Vec<Named>) -> Self {
        let columns: Vec<Column> = outputs.iter().map(Named::column).collect();
        let renamed = |key: &Expr| outputs.iter().find(|named| named.expr == *key).map(|named| named.column().expr());
        self.clustered = self.clustered.iter().map(renamed).collect::<Option<_>>().unwrap_or_default();
        let kept = self
            .sorted
            .iter()
            .map_while(|key| Some(firesteel_expr::SortKey { expr: renamed(&key.expr)?, ..key.clone() }));
        self.sorted = kept.collect();
        if outputs.iter().map(|named| named.expr.as_column()).eq(self.columns.iter().map(|column| Some(column.id))) {
            return Self { columns, ..self };
        }
        let state = (self.program(outputs.into_iter().map(|named| named.expr).collect()), schema_for(&columns));
        self.transform("Project", columns, state, |state, input, partition| {
            map_batches(input, move |batch| batch_of(&state.1, state.0.evaluate(&batch, &partition)?, batch.num_rows()))
        })
    }

    pub fn filter(self, condition: &Expr, needed: &ColumnSet) -> Self {
        let (positions, columns) = self.choose(needed);
        let state = (self.program(vec![condition.clone()]), positions, schema_for(&columns));
        self.transform("Filter", columns, state, |state, input, partition| {
            let kept = move |batch| keep(&batch, &state.1, &state.0.select(&batch, &partition)?, &state.2);
            coalesce(map_batches(input, kept), SMALL_BATCH_ROWS)
        })
    }

    /// `exprs` holds the expressions of each of `copies` rows in turn.
    pub fn expand(self, exprs: Vec<Expr>, copies: usize, columns: Vec<Column>) -> Self {
        let (width, state) = (columns.len(), (self.program(exprs), schema_for(&columns)));
        let expanded = self.transform("Expand", columns, state, move |state, mut input, partition| {
            produce(move |mut out| async move {
                while let Some(batch) = input.try_next().await? {
                    let mut arrays = state.0.evaluate(&batch, &partition)?.into_iter();
                    for _ in 0..copies {
                        out.emit(batch_of(&state.1, arrays.by_ref().take(width).collect(), batch.num_rows())?).await;
                    }
                }
                Ok(())
            })
        });
        Self { clustered: Vec::new(), sorted: Vec::new(), ..expanded }
    }

    /// `fields` are those of the elements that become columns.
    pub fn generate(self, elements: &Expr, outer: bool, fields: Vec<(usize, Column)>, needed: &ColumnSet) -> Self {
        let (positions, mut columns) = self.choose(needed);
        let (fields, added): (Vec<usize>, Vec<Column>) = fields.into_iter().unzip();
        columns.extend(added);
        let state = (self.program(vec![elements.clone()]), positions, fields, schema_for(&columns));
        self.transform("Generate", columns, state, move |state, mut input, partition| {
            produce(move |mut out| async move {
                let (program, positions, fields, schema) = &*state;
                while let Some(batch) = input.try_next().await? {
                    let lists = program.evaluate(&batch, &partition)?.swap_remove(0);
                    let (parents, children) = unnest(lists.as_ref(), outer);
                    let structs = lists.as_list::<i32>().values().as_struct();
                    for start in (0..parents.len()).step_by(BATCH_ROWS) {
                        let rows = BATCH_ROWS.min(parents.len() - start);
                        let (parents, children) = (parents.slice(start, rows), children.slice(start, rows));
                        let kept = positions.iter().map(|position| take(batch.column(*position), &parents));
                        let added = fields.iter().map(|field| take(structs.column(*field), &children));
                        out.emit(batch_of(schema, kept.chain(added).collect::<Result<_, _>>()?, rows)?).await;
                    }
                }
                Ok(())
            })
        })
    }

    pub fn sample(self, share: Range<f64>, with_replacement: bool, seed: i64) -> Self {
        let columns = self.columns.clone();
        self.transform("Sample", columns, share, move |share, mut input, partition| {
            let mut random = XorShift::new(seed.wrapping_add(partition.index as i64));
            let mut poisson = Poisson::new(share.end - share.start, seed, partition.index);
            produce(move |mut out| async move {
                while let Some(batch) = input.try_next().await? {
                    let mut copies = || match with_replacement {
                        true => poisson.draw(),
                        false => usize::from(share.contains(&random.next_double())),
                    };
                    let rows = (0..batch.num_rows() as u32).flat_map(|row| std::iter::repeat_n(row, copies()));
                    let sampled: RecordBatch = take_rows(&batch, &rows.collect::<Vec<u32>>().into())?;
                    emit_sliced(&mut out, sampled).await;
                }
                Ok(())
            })
        })
    }
}

/// For each row of the result, its input row and its element. The element is null where there is none.
fn unnest(lists: &dyn Array, outer: bool) -> (UInt32Array, UInt32Array) {
    const NONE: u32 = u32::MAX;
    let lists = lists.as_list::<i32>();
    let (mut parents, mut children, mut padded) = (Vec::new(), Vec::new(), false);
    for (row, ends) in lists.offsets().windows(2).enumerate() {
        if lists.is_valid(row) && ends[0] < ends[1] {
            children.extend(ends[0] as u32..ends[1] as u32);
        } else if outer {
            children.push(NONE);
            padded = true;
        }
        parents.resize(children.len(), row as u32);
    }
    let is_present = |row: usize| children[row] != NONE && lists.values().is_valid(children[row] as usize);
    let nulls = (padded || lists.values().null_count() > 0)
        .then(|| NullBuffer::from(BooleanBuffer::collect_bool(children.len(), is_present)));
    children.iter_mut().filter(|child| **child == NONE).for_each(|child| *child = 0);
    (parents.into(), UInt32Array::new(children.into(), nulls))
}
