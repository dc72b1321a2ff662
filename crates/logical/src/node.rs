//! The operators of an analyzed plan.

use std::sync::Arc;

use arrow::array::RecordBatch;
use firesteel_expr::{Column, ColumnId, Expr, SortKey};
use serde::{Deserialize, Serialize};

use crate::{Routine, Source};

/// A node that holds a source, rows or a routine is packed by whoever ships the plan.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Node {
    /// Some of a source's fields, each by its position.
    #[serde(skip)]
    Scan {
        source: Arc<dyn Source>,
        fields: Vec<(usize, Column)>,
    },
    /// Rows at hand, in the inside form. As in Spark, they are cut into even partitions, at most one for each core.
    #[serde(skip)]
    Values {
        batch: RecordBatch,
        columns: Vec<Column>,
    },
    Range {
        start: i64,
        end: i64,
        step: i64,
        partitions: Option<usize>,
        column: Column,
    },
    Project(Vec<Named>),
    Filter(Expr),
    /// Gives the left input's columns, then the right's or the mark, as its kind says.
    Join(Join),
    /// Gives the keys, then the calls. With no keys it gives one row, even for no input.
    Aggregate {
        keys: Vec<Named>,
        calls: Vec<AggregateCall>,
    },
    /// Gives each input row once for every list of expressions.
    Expand {
        rows: Vec<Vec<Expr>>,
        columns: Vec<Column>,
    },
    /// Adds the calls to its input's columns.
    Window {
        partition: Vec<Expr>,
        order: Vec<SortKey>,
        calls: Vec<WindowCall>,
    },
    /// Of all rows, or within each partition.
    Sort {
        keys: Vec<SortKey>,
        global: bool,
    },
    Limit {
        skip: usize,
        fetch: Option<usize>,
    },
    Tail(usize),
    /// The inputs' partitions one after another. Their columns match by position.
    Union(Vec<Column>),
    /// Adds a row for each element of an array of structs, with a column for each field. When `outer`, a row
    /// with no elements is kept, with nulls.
    Generate {
        elements: Expr,
        outer: bool,
        columns: Vec<Column>,
    },
    /// Partitions that the user asked for, and can observe. With no count the engine chooses.
    Repartition {
        scheme: Scheme,
        count: Option<usize>,
    },
    /// Spark's sampler, seeded for each partition.
    Sample {
        lower: f64,
        upper: f64,
        with_replacement: bool,
        seed: i64,
    },
    /// Passes its first input on. The second is an aggregate over [`Node::Previous`] with this `id`, which
    /// stands for the rows that passed; its one row is reported under `name`, with these names for its columns.
    Observe {
        id: ColumnId,
        name: Arc<str>,
        metrics: Vec<Arc<str>>,
        plan_id: Option<i64>,
    },
    /// The first input's rows, then the second's, run again on the last round's rows until it gives none.
    Recursive {
        id: ColumnId,
        columns: Vec<Column>,
        max_levels: Option<usize>,
        max_rows: Option<usize>,
    },
    /// The rows that the enclosing node with this `id` feeds it, with columns by position.
    Previous {
        id: ColumnId,
        columns: Vec<Column>,
    },
    /// Its input's rows, with columns by position. All nodes with one `id` have the same input, which runs once.
    Shared {
        id: ColumnId,
        columns: Vec<Column>,
    },
    /// Adds a column: the routine gives one value for each row of arguments.
    #[serde(skip)]
    Call {
        routine: Arc<dyn Routine>,
        args: Vec<Expr>,
        column: Column,
    },
    /// The routine takes each partition that users can observe, with columns by position, and gives any rows.
    /// Several inputs must have as many partitions each, and it takes those of one number together.
    #[serde(skip)]
    MapPartitions {
        routine: Arc<dyn Routine>,
        columns: Vec<Column>,
    },
}

/// An expression whose value becomes a column.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Named {
    pub id: ColumnId,
    pub expr: Expr,
}

impl Named {
    pub fn fresh(expr: Expr) -> Self {
        Self { id: ColumnId::fresh(), expr }
    }

    pub fn pass(column: &Column) -> Self {
        Self { id: column.id, expr: column.expr() }
    }

    pub fn column(&self) -> Column {
        Column { id: self.id, data_type: self.expr.data_type().clone(), nullable: self.expr.nullable() }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Join {
    pub kind: JoinKind,
    /// Found by the optimizer. Rows match when all keys are equal and the conditions hold.
    pub keys: Vec<JoinKey>,
    pub conditions: Vec<Expr>,
    /// The input that is held in a table while the other streams by.
    pub build: Side,
    /// The right input uses the left's columns, and runs as if once for each left row. The optimizer leaves none.
    pub lateral: bool,
}

impl Join {
    pub fn new(kind: JoinKind, conditions: Vec<Expr>) -> Self {
        Self { kind, keys: Vec::new(), conditions, build: Side::Right, lateral: false }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum JoinKind {
    Inner,
    Left,
    Right,
    Full,
    /// Left rows that have a match.
    Semi,
    /// Left rows that have none.
    Anti,
    /// Every left row, with a column that says whether it has a match.
    Mark(ColumnId),
    /// Like `Left`, but a second match is `SCALAR_SUBQUERY_TOO_MANY_ROWS`. It always builds on the right.
    Single,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Side {
    Left,
    Right,
}

/// Two expressions of one Arrow type.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct JoinKey {
    pub left: Expr,
    pub right: Expr,
    pub nulls_match: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct AggregateCall {
    pub id: ColumnId,
    /// A function with `Kernel::Aggregate`, over its arguments.
    pub call: Expr,
    pub distinct: bool,
    pub filter: Option<Expr>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct WindowCall {
    pub id: ColumnId,
    /// A function with `Kernel::Window` or `Kernel::Aggregate`, over its arguments.
    pub call: Expr,
    pub filter: Option<Expr>,
    pub start: Bound,
    pub end: Bound,
}

impl WindowCall {
    /// A new column, of a call over the rows up to each one.
    pub fn running(call: Expr) -> Self {
        Self { id: ColumnId::fresh(), call, filter: None, start: Bound::Unbounded, end: Bound::Rows(0) }
    }
}

/// One end of a window frame.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Bound {
    Unbounded,
    /// This many rows after the current one, or before it when negative.
    Rows(i64),
    /// The first or last row that ties with the current one.
    Peers,
    /// The first or last row whose one order key is within this value, computed from the current row.
    Value(Expr),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Scheme {
    RoundRobin,
    /// Merges neighbouring partitions, and never makes more.
    Coalesce,
    /// Rows go to this `INT` modulo the count: Spark's hash of the keys, or an id that the user gave.
    ByValue(Expr),
    Range(Vec<SortKey>),
    /// A hint that leaves the partitions as they are: a join should send these rows to every executor.
    Broadcast,
}

impl Node {
    /// Calls `visit` with every expression.
    pub fn exprs_mut(&mut self, visit: &mut dyn FnMut(&mut Expr)) {
        match self {
            Self::Project(outputs) => outputs.iter_mut().for_each(|named| visit(&mut named.expr)),
            Self::Filter(expr)
            | Self::Generate { elements: expr, .. }
            | Self::Repartition { scheme: Scheme::ByValue(expr), .. } => {
                visit(expr);
            }
            Self::Join(join) => {
                join.keys
                    .iter_mut()
                    .flat_map(|key| [&mut key.left, &mut key.right])
                    .chain(&mut join.conditions)
                    .for_each(visit);
            }
            Self::Aggregate { keys, calls } => {
                keys.iter_mut().for_each(|named| visit(&mut named.expr));
                calls
                    .iter_mut()
                    .flat_map(|call| std::iter::once(&mut call.call).chain(&mut call.filter))
                    .for_each(visit);
            }
            Self::Call { args, .. } => args.iter_mut().for_each(visit),
            Self::Expand { rows, .. } => rows.iter_mut().flatten().for_each(visit),
            Self::Window { partition, order, calls } => {
                partition.iter_mut().chain(order.iter_mut().map(|key| &mut key.expr)).for_each(&mut *visit);
                for WindowCall { call, filter, start, end, .. } in calls {
                    let limits = [start, end]
                        .into_iter()
                        .filter_map(|bound| if let Bound::Value(limit) = bound { Some(limit) } else { None });
                    std::iter::once(call).chain(filter).chain(limits).for_each(&mut *visit);
                }
            }
            Self::Sort { keys, .. } | Self::Repartition { scheme: Scheme::Range(keys), .. } => {
                keys.iter_mut().for_each(|key| visit(&mut key.expr));
            }
            _ => {}
        }
    }

    /// Whether two runs over the same input may give different rows.
    pub fn is_volatile(&self) -> bool {
        match self {
            Self::Call { routine, .. } | Self::MapPartitions { routine, .. } if routine.is_volatile() => true,
            _ => self.exprs().iter().any(Expr::is_volatile),
        }
    }

    pub fn exprs(&self) -> Vec<Expr> {
        let mut exprs = Vec::new();
        self.clone().exprs_mut(&mut |expr| exprs.push(expr.clone()));
        exprs
    }

    #[must_use]
    pub fn map_exprs(&self, change: &mut dyn FnMut(&Expr) -> Expr) -> Self {
        let mut node = self.clone();
        node.exprs_mut(&mut |expr| *expr = change(expr));
        node
    }

    /// Calls `visit` with the id of every column that this node names in its output.
    pub fn ids_mut(&mut self, visit: &mut dyn FnMut(&mut ColumnId)) {
        match self {
            Self::Scan { fields, .. } => fields.iter_mut().for_each(|(_, column)| visit(&mut column.id)),
            Self::Range { column, .. } | Self::Call { column, .. } => visit(&mut column.id),
            Self::Project(outputs) => outputs.iter_mut().for_each(|named| visit(&mut named.id)),
            Self::Join(Join { kind: JoinKind::Mark(id), .. }) => visit(id),
            Self::Aggregate { keys, calls } => {
                keys.iter_mut().map(|key| &mut key.id).chain(calls.iter_mut().map(|call| &mut call.id)).for_each(visit);
            }
            Self::Window { calls, .. } => calls.iter_mut().for_each(|call| visit(&mut call.id)),
            Self::Values { columns, .. }
            | Self::Expand { columns, .. }
            | Self::MapPartitions { columns, .. }
            | Self::Union(columns)
            | Self::Generate { columns, .. }
            | Self::Recursive { columns, .. }
            | Self::Previous { columns, .. }
            | Self::Shared { columns, .. } => columns.iter_mut().for_each(|column| visit(&mut column.id)),
            _ => {}
        }
    }
}
