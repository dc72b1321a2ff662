//! A lowered plan with what the operators above it may rely on. Each operator's module adds the method that makes it.

use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use firesteel_expr::{Column, ColumnSet, Expr, Program, SortKey};
use firesteel_types::arrow::schema_of;

use crate::operator::{Input, Operator};
use crate::{BATCH_ROWS, Runtime};

#[derive(Clone)]
pub(crate) struct Physical {
    pub input: Input,
    pub columns: Vec<Column>,
    /// How many neighbouring partitions make up each one that users can observe.
    pub groups: Vec<usize>,
    /// About how many rows its leaves have.
    pub leaf_rows: usize,
    /// Whether each partition can run alone, and always has the same rows.
    pub independent: bool,
    /// If there are any, rows that agree in these are in the same partition.
    pub clustered: Vec<Expr>,
    /// The order within each partition.
    pub sorted: Vec<SortKey>,
}

pub(crate) fn schema_for(columns: &[Column]) -> SchemaRef {
    schema_of(columns.iter().map(|column| &column.data_type))
}

/// Cuts `count` things into this many runs of nearly equal length.
pub fn even_groups(count: usize, groups: usize) -> Vec<usize> {
    (0..groups).map(|group| (group + 1) * count / groups - group * count / groups).collect()
}

impl Physical {
    pub fn leaf(
        operator: impl Operator,
        columns: Vec<Column>,
        groups: Vec<usize>,
        rows: usize,
        runtime: &Arc<Runtime>,
    ) -> Self {
        let input = Input::new(operator, Vec::new(), schema_for(&columns), groups.iter().sum(), runtime);
        Self { input, columns, groups, leaf_rows: rows, independent: true, clustered: Vec::new(), sorted: Vec::new() }
    }

    /// An operator over several inputs, which keeps nothing of how they are arranged.
    pub fn over(operator: impl Operator, inputs: Vec<Physical>, columns: Vec<Column>, groups: Vec<usize>) -> Self {
        let runtime = inputs[0].input.runtime.clone();
        let leaf_rows = inputs.iter().fold(0, |rows: usize, input| rows.saturating_add(input.leaf_rows));
        let inputs = inputs.into_iter().map(|physical| physical.input).collect();
        let input = Input::new(operator, inputs, schema_for(&columns), groups.iter().sum(), &runtime);
        Self { input, columns, groups, leaf_rows, independent: false, clustered: Vec::new(), sorted: Vec::new() }
    }

    /// An operator that makes each partition from the same one of its input, in order.
    pub fn narrow(self, operator: impl Operator, columns: Vec<Column>) -> Self {
        let (partitions, runtime) = (self.partitions(), self.input.runtime.clone());
        Self {
            input: Input::new(operator, vec![self.input], schema_for(&columns), partitions, &runtime),
            columns,
            ..self
        }
    }

    /// An operator that deals all of its input out to new partitions. Users see no more of them than there are cores.
    pub fn wide(self, operator: impl Operator, columns: Vec<Column>, partitions: usize) -> Self {
        let groups = even_groups(partitions, partitions.min(self.input.runtime.parallelism()));
        Self::over(operator, vec![self], columns, groups)
    }

    pub fn partitions(&self) -> usize {
        self.input.partitions()
    }

    pub fn is_tiny(&self) -> bool {
        self.leaf_rows <= BATCH_ROWS
    }

    /// Whether rows that agree in `keys` are sure to be in the same partition.
    pub fn is_clustered_by(&self, keys: &[Expr]) -> bool {
        self.partitions() == 1 || (!self.clustered.is_empty() && self.clustered.iter().all(|key| keys.contains(key)))
    }

    pub fn program(&self, exprs: Vec<Expr>) -> Program {
        Program::new(exprs, self.columns.iter().map(|column| column.id))
    }

    /// The columns that are `needed`, and where each is.
    pub fn choose(&self, needed: &ColumnSet) -> (Vec<usize>, Vec<Column>) {
        self.columns.iter().cloned().enumerate().filter(|(_, column)| needed.contains(&column.id)).unzip()
    }
}
