//! Scans a source, with the plan's filters and those that joins make while the query runs.

mod batch_reader;
mod prune;
mod sieve;
mod source;

use std::sync::Arc;

use arrow::datatypes::{DataType as ArrowType, SchemaRef};
use firesteel_expr::{Column, ColumnId, ColumnSet, Expr, Program};
use firesteel_logical::Source;
use firesteel_types::{Result, Value, unsupported};
use futures::TryStreamExt;
use itertools::Itertools;

pub use batch_reader::BatchReader;
use sieve::{Check, Sieve, Test};
pub use source::{Bounds, Reader, Readers, Scannable, Splits, Stored, Table};

use crate::batches::{Batches, coalesce, produce};
use crate::lower::{Demand, Lowering};
use crate::narrow::SMALL_BATCH_ROWS;
use crate::operator::{Input, Operator};
use crate::physical::{Physical, schema_for};

struct Scan {
    source: Arc<dyn Source>,
    splits: Arc<dyn Splits>,
    /// The split of each partition.
    kept: Vec<usize>,
    fields: Vec<(usize, Column)>,
    types: Vec<ArrowType>,
    tests: Vec<Test>,
    /// Places among `fields`.
    outputs: Vec<usize>,
    schema: SchemaRef,
}

impl Lowering {
    pub fn scan(
        &self,
        source: &Arc<dyn Source>,
        fields: &[(usize, Column)],
        conditions: &[Expr],
        demand: Demand,
    ) -> Result<Physical> {
        let table = Table::of(source.as_ref()).ok_or_else(|| unsupported!("scanning {}", source.describe()))?;
        let read = demand.clone().reading(conditions).needed;
        let fields: Vec<(usize, Column)> =
            fields.iter().filter(|(_, column)| read.contains(&column.id)).cloned().collect();
        let splits = table.0.clone().splits(&fields.iter().map(|(field, _)| *field).collect_vec(), &self.runtime)?;
        let Layout { kept, groups } =
            Layout::of(splits.as_ref(), &fields, if self.is_fragment { &[] } else { conditions });
        let wanted = fields.iter().map(|(_, column)| column.clone()).enumerate();
        let (outputs, columns): (Vec<usize>, Vec<Column>) =
            wanted.filter(|(_, column)| demand.needed.contains(&column.id)).unzip();
        let (rows, arrangement) = (splits.rows(), splits.arrangement());
        let scan = Scan {
            source: source.clone(),
            types: fields.iter().map(|(_, column)| column.data_type.to_arrow()).collect(),
            tests: tests_of(&fields, conditions, demand),
            schema: schema_for(&columns),
            splits,
            kept,
            fields: fields.clone(),
            outputs,
        };
        Ok(Physical::leaf(scan, columns, groups, rows, &self.runtime).arranged(&arrangement, &fields))
    }
}

/// The splits that may have passing rows, and their groups. There is a partition even if there is no split.
#[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
pub struct Layout {
    pub kept: Vec<usize>,
    pub groups: Vec<usize>,
}

impl Layout {
    pub fn of(splits: &dyn Splits, fields: &[(usize, Column)], conditions: &[Expr]) -> Self {
        let field_of = |id: ColumnId| fields.iter().find(|(_, column)| column.id == id).map(|(field, _)| *field);
        let mut groups = splits.groups();
        let mut is_kept = vec![true; groups.iter().sum()];
        for condition in conditions {
            let holds = prune::holds_for_constants(condition, is_kept.len(), &|split, id| {
                splits.constant(split, field_of(id)?)
            });
            for (split, is_kept) in is_kept.iter_mut().enumerate().filter(|(_, is_kept)| **is_kept) {
                *is_kept = match &holds {
                    Some(holds) => holds[split],
                    None => prune::may_hold(condition, &|id| splits.bounds(split, field_of(id)?)),
                };
            }
        }
        let mut flags = is_kept.iter();
        groups.iter_mut().for_each(|length| *length = flags.by_ref().take(*length).filter(|is_kept| **is_kept).count());
        let kept: Vec<usize> = is_kept.iter().positions(|is_kept| *is_kept).collect();
        Self { groups: if kept.is_empty() { vec![1] } else { groups }, kept }
    }
}

/// The conditions keep their order, since one may guard the next. Joins' filters come after the cheap first ones.
fn tests_of(fields: &[(usize, Column)], conditions: &[Expr], demand: Demand) -> Vec<Test> {
    let test = |read: &ColumnSet, check: &dyn Fn(&[Column]) -> Check| {
        let read =
            fields.iter().map(|(_, column)| column.clone()).enumerate().filter(|(_, column)| read.contains(&column.id));
        let (places, columns): (Vec<usize>, Vec<Column>) = read.unzip();
        Test { check: check(&columns), columns: places, schema: schema_for(&columns) }
    };
    let of_conditions = |conditions: &[Expr]| {
        let runs = conditions.chunk_by(|a, b| a.columns() == b.columns());
        let check = |run: &[Expr], columns: &[Column]| {
            Check::Condition(Program::new(run.to_vec(), columns.iter().map(|column| column.id)))
        };
        runs.map(|run| test(&run[0].columns(), &|columns| check(run, columns))).collect_vec()
    };
    // The nearest join's filter is last in the list, and is likely the most selective.
    let of_joins = demand
        .filters
        .iter()
        .rev()
        .map(|(id, filter)| test(&ColumnSet::from_iter([*id]), &|_| Check::Keys(filter.clone())));
    let (cheap, rest) = conditions.split_at(conditions.iter().take_while(|condition| condition.is_cheap()).count());
    of_conditions(cheap)
        .into_iter()
        .chain(of_joins.filter(|test| test.columns.len() == 1))
        .chain(of_conditions(rest))
        .collect()
}

impl Scan {
    /// Whether the joins' keys leave any chance to a split.
    fn may_join(&self, split: usize) -> bool {
        self.tests.iter().all(|test| {
            let Check::Keys(filter) = &test.check else { return true };
            let (Some(keys), field) = (filter.get(), self.fields[test.columns[0]].0) else { return true };
            let constant =
                || self.splits.constant(split, field).map(|value| Bounds { least: value.clone(), most: value });
            let bounds = self.splits.bounds(split, field).or_else(constant);
            bounds.is_none_or(|bounds| bounds.least <= Value::Int(keys.most) && Value::Int(keys.least) <= bounds.most)
        })
    }
}

impl Operator for Scan {
    fn name(&self) -> &'static str {
        "Scan"
    }

    fn detail(&self) -> String {
        self.source.describe()
    }

    fn run(self: Arc<Self>, partition: usize, _: &[Input]) -> Batches {
        let batches = produce(move |mut out| async move {
            let Some(split) = self.kept.get(partition).filter(|split| self.may_join(**split)) else { return Ok(()) };
            let mut readers = self.splits.clone().open(*split);
            while let Some(reader) = readers.try_next().await? {
                let mut sieve = Sieve::new(self.clone(), reader);
                while let Some(batch) = sieve.next()? {
                    out.emit(batch).await;
                }
            }
            Ok(())
        });
        coalesce(batches, SMALL_BATCH_ROWS)
    }
}
