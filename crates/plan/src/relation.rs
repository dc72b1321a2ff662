//! Unresolved relations: the operators of SQL and of the DataFrame API.

use std::any::Any;
use std::sync::Arc;

use arrow::array::RecordBatch;
use firesteel_types::{DataType, Field, Fields, Literal, Span};

use crate::{Expr, Function, Grouped, Name, Options, PythonFunction, SortOrder};

#[derive(Clone, Debug)]
pub struct Plan {
    pub kind: PlanKind,
    /// The DataFrame's id, by which a column can say where it came from.
    pub id: Option<i64>,
}

#[derive(Clone, Debug)]
pub enum PlanKind {
    /// A relation that the analyzer has already resolved.
    Analyzed(Arc<dyn Any + Send + Sync>),
    /// One row of no columns: the input of a `SELECT` without `FROM`.
    OneRow,
    /// A common table expression, a view or a table.
    Table {
        name: Name,
        options: Options,
        span: Option<Span>,
    },
    Files(Files),
    /// Batches already in the engine's own Arrow form.
    Local {
        fields: Fields,
        batches: Vec<RecordBatch>,
    },
    /// Columns are named `col1`, `col2` and so on.
    Values(Vec<Vec<Expr>>),
    Range {
        start: i64,
        end: i64,
        step: i64,
        partitions: Option<usize>,
    },
    /// `range(..)`, `explode(..)` and the like, in `FROM`.
    TableFunction(Function),
    /// Reads a relation of one string column as CSV or JSON lines.
    Parse {
        input: Arc<Plan>,
        format: String,
        schema: Option<Fields>,
        options: Options,
    },

    Project {
        input: Arc<Plan>,
        columns: Vec<Expr>,
    },
    Filter {
        input: Arc<Plan>,
        condition: Expr,
    },
    Aggregate {
        input: Arc<Plan>,
        grouping: Grouping,
        columns: Vec<Expr>,
    },
    /// `groupBy(keys).agg(aggregates)`: the result has the keys and then the aggregates.
    GroupedAggregate {
        input: Arc<Plan>,
        grouping: Grouping,
        aggregates: Vec<Expr>,
    },
    /// Its input is always an [`PlanKind::Aggregate`]: without `GROUP BY`, one with no keys.
    Having {
        input: Arc<Plan>,
        condition: Expr,
    },
    /// Its input is the `Project`, `Aggregate` or `Having` of the same `SELECT`.
    Qualify {
        input: Arc<Plan>,
        condition: Expr,
    },
    Join(Join),
    SetOperation(SetOperation),
    Distinct(Arc<Plan>),
    /// Keeps one row for each value of these columns, or of all columns.
    DropDuplicates {
        input: Arc<Plan>,
        columns: Option<Vec<String>>,
    },
    /// `ORDER BY ALL` is a sort on the one column `all`, which means every column unless one has that name.
    Sort {
        input: Arc<Plan>,
        order: Vec<SortOrder>,
        global: bool,
    },
    Limit {
        input: Arc<Plan>,
        count: Expr,
    },
    Offset {
        input: Arc<Plan>,
        count: Expr,
    },
    Tail {
        input: Arc<Plan>,
        count: usize,
    },
    /// Keeps the rows whose random draw is within the bounds. The front end picks a seed if the user gave none.
    Sample {
        input: Arc<Plan>,
        lower: f64,
        upper: f64,
        with_replacement: bool,
        seed: i64,
    },
    /// `AS name(columns)`. With no columns, they keep their names.
    Alias {
        input: Arc<Plan>,
        name: String,
        columns: Vec<String>,
    },
    With {
        tables: Vec<CommonTable>,
        recursive: bool,
        body: Arc<Plan>,
    },
    /// With no columns, the generator's own names hold.
    LateralView {
        input: Arc<Plan>,
        generator: Function,
        outer: bool,
        alias: String,
        columns: Vec<String>,
    },
    Pivot(Pivot),
    Unpivot(Unpivot),
    /// `repartition(n)`, or `coalesce(n)` without a shuffle.
    Repartition {
        input: Arc<Plan>,
        partitions: usize,
        shuffle: bool,
    },
    /// By hash of the keys, or by range when they are [`Expr::SortOrder`]s.
    RepartitionBy {
        input: Arc<Plan>,
        keys: Vec<Expr>,
        partitions: Option<usize>,
    },
    Hint {
        input: Arc<Plan>,
        name: String,
        parameters: Vec<Expr>,
    },

    /// `toDF(names)`.
    Rename {
        input: Arc<Plan>,
        names: Vec<String>,
    },
    /// Pairs of an old and a new name, applied in order. An old name that is missing is passed over.
    RenameColumns {
        input: Arc<Plan>,
        renames: Vec<(String, String)>,
    },
    /// Replaces columns of the same name in place, and appends the others.
    WithColumns {
        input: Arc<Plan>,
        columns: Vec<NamedColumn>,
    },
    /// Pipe `SET`: like `WithColumns` one column at a time, but each name must match exactly one column.
    SetColumns {
        input: Arc<Plan>,
        columns: Vec<NamedColumn>,
    },
    /// Whatever is missing is passed over. A name is taken whole, dots and all.
    Drop {
        input: Arc<Plan>,
        names: Vec<String>,
        columns: Vec<Expr>,
    },
    /// `to(schema)`.
    ToSchema {
        input: Arc<Plan>,
        schema: Fields,
    },
    /// With no columns, the one value fills every column of its kind. Otherwise one value for all, or one for each.
    FillNulls {
        input: Arc<Plan>,
        columns: Vec<String>,
        values: Vec<Literal>,
    },
    /// With no columns, all count. With no minimum, a row needs every one of them.
    DropNulls {
        input: Arc<Plan>,
        columns: Vec<String>,
        min_non_nulls: Option<usize>,
    },
    Replace {
        input: Arc<Plan>,
        columns: Vec<String>,
        replacements: Vec<(Literal, Literal)>,
    },
    Statistic {
        input: Arc<Plan>,
        statistic: Statistic,
    },
    /// A call of a table function written in Python.
    PythonTable {
        function: Arc<PythonFunction>,
        args: Vec<Expr>,
    },
    MapPartitions {
        input: Arc<Plan>,
        function: Arc<PythonFunction>,
    },
    /// `applyInPandas` and its kin. Two inputs are cogrouped.
    MapGroups {
        inputs: Vec<Grouped>,
        function: Arc<PythonFunction>,
    },
    Stream {
        input: Arc<Plan>,
        operator: crate::StreamOperator,
    },
    Zip(Arc<Plan>, Arc<Plan>),
    Transpose {
        input: Arc<Plan>,
        index: Option<Expr>,
    },
    Observe {
        input: Arc<Plan>,
        name: String,
        metrics: Vec<Expr>,
    },
}

#[derive(Clone, Debug, Default)]
pub struct Files {
    /// The session's default source when there is none.
    pub format: Option<String>,
    pub paths: Vec<String>,
    pub schema: Option<Vec<Field>>,
    pub options: Options,
}

#[derive(Clone, Debug)]
pub enum Grouping {
    /// `GROUP BY ALL`.
    All,
    /// The grouping sets are the cross product of the items. No items means one group of all rows.
    Items(Vec<GroupingItem>),
}

/// In a rollup or a cube, each element is a list of keys that come and go together.
#[derive(Clone, Debug)]
pub enum GroupingItem {
    Key(Expr),
    Rollup(Vec<Vec<Expr>>),
    Cube(Vec<Vec<Expr>>),
    /// `keys` is the order of the keys where it was given apart, as in `GROUP BY a, b GROUPING SETS (..)`.
    Sets {
        sets: Vec<Vec<Expr>>,
        keys: Vec<Expr>,
    },
}

#[derive(Clone, Debug)]
pub struct Join {
    pub left: Arc<Plan>,
    pub right: Arc<Plan>,
    pub kind: JoinKind,
    pub criteria: JoinCriteria,
    /// Whether the right side may refer to the left side's columns.
    pub lateral: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum JoinKind {
    Inner,
    Cross,
    Left,
    Right,
    Full,
    Semi,
    Anti,
}

#[derive(Clone, Debug)]
pub enum JoinCriteria {
    None,
    On(Expr),
    Using(Vec<String>),
    Natural,
}

#[derive(Clone, Debug)]
pub struct SetOperation {
    pub left: Arc<Plan>,
    pub right: Arc<Plan>,
    pub operator: SetOperator,
    /// Whether duplicates stay.
    pub all: bool,
    pub by_name: bool,
    pub allow_missing_columns: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SetOperator {
    Union,
    Intersect,
    Except,
}

#[derive(Clone, Debug)]
pub struct CommonTable {
    pub name: String,
    pub columns: Vec<String>,
    pub query: Arc<Plan>,
    /// `MAX RECURSION LEVEL`.
    pub max_recursion: Option<i64>,
}

#[derive(Clone, Debug)]
pub struct NamedColumn {
    pub name: String,
    pub value: Expr,
    pub metadata: Option<String>,
}

#[derive(Clone, Debug)]
pub struct Pivot {
    pub input: Arc<Plan>,
    /// In SQL there are none: the keys are the columns that the pivot does not mention.
    pub keys: Option<Vec<Expr>>,
    /// A `struct` call when there are several columns.
    pub column: Expr,
    /// Each may have an alias. When there are none, they are the column's distinct values, sorted.
    pub values: Vec<Expr>,
    pub aggregates: Vec<Expr>,
}

#[derive(Clone, Debug)]
pub struct Unpivot {
    pub input: Arc<Plan>,
    /// When absent, every column that is not unpivoted.
    pub ids: Option<Vec<Expr>>,
    /// For each output row, its columns and its alias. When absent, every column that is not an id.
    pub values: Option<Vec<(Vec<Expr>, Option<String>)>>,
    pub name_column: String,
    pub value_columns: Vec<String>,
    /// Whether a row whose values are all null stays.
    pub include_nulls: bool,
}

#[derive(Clone, Debug)]
pub enum Statistic {
    /// Of these columns, or of all.
    Describe(Vec<String>),
    /// These statistics, or the usual ones.
    Summary(Vec<String>),
    Crosstab(String, String),
    Covariance(String, String),
    Correlation(String, String),
    ApproxQuantile {
        columns: Vec<String>,
        probabilities: Vec<f64>,
        relative_error: f64,
    },
    FrequentItems {
        columns: Vec<String>,
        support: f64,
    },
    SampleBy {
        column: Expr,
        fractions: Vec<(Literal, f64)>,
        seed: i64,
    },
}

impl Grouping {
    pub fn keys(keys: impl IntoIterator<Item = Expr>) -> Self {
        Self::Items(keys.into_iter().map(GroupingItem::Key).collect())
    }
}

impl PlanKind {
    /// A node with no id.
    pub fn plan(self) -> Arc<Plan> {
        Arc::new(Plan { kind: self, id: None })
    }

    /// A table with these columns and no rows.
    pub fn empty(columns: &[(&str, DataType)]) -> Self {
        let fields = columns.iter().map(|(name, data_type)| Field::new(*name, data_type.clone(), true)).collect();
        Self::Local { fields, batches: Vec::new() }
    }
}
