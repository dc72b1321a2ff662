//! Unresolved expressions.
//!
//! Every operator is a [`Function`] under Spark's name for it: `+ - * / % div = <=> < <= > >= and or not in like ilike
//! rlike between isnull isnotnull negative positive concat & | ^ ~ shiftleft shiftright shiftrightunsigned`.
//! `a != b` is `not(a = b)`, `in` takes the value and then the candidates, and `like` may take an escape as its third
//! argument. A row such as `(a, b)` is a call of [`ROW`].

use std::sync::Arc;

use firesteel_types::{DataType, Literal, Span};

use crate::{Name, Plan, PythonFunction};

/// The function that `(a, b)` calls. It is `struct`, with another title.
pub const ROW: &str = "row constructor";

#[derive(Clone, Debug)]
pub enum Expr {
    Literal(Literal),
    /// `DATE '..'` and its kin, still as text.
    TypedText {
        kind: TextKind,
        text: String,
        span: Option<Span>,
    },
    /// `plan_id` names the DataFrame that the column was taken from.
    Column {
        parts: Name,
        plan_id: Option<i64>,
        span: Option<Span>,
    },
    /// `*`, `table.*` or `struct.*`. The qualifier is empty for a bare star. `count(*)` has one as its argument.
    Star {
        qualifier: Name,
        except: Vec<Name>,
        plan_id: Option<i64>,
    },
    /// The columns whose whole names match a pattern.
    Regex {
        qualifier: Option<String>,
        pattern: String,
        plan_id: Option<i64>,
    },
    /// A position from 1, made only for a bare integer in `GROUP BY` or `ORDER BY`, and only if the settings allow.
    Ordinal(i64),
    /// Several names are for a generator's columns. The metadata is a JSON object.
    Alias {
        child: Box<Expr>,
        names: Vec<String>,
        metadata: Option<String>,
    },
    Cast {
        child: Box<Expr>,
        to: DataType,
        mode: CastMode,
        span: Option<Span>,
    },
    Function(Box<Function>),
    /// `CASE x WHEN y` arrives as `CASE WHEN x = y`.
    Case {
        branches: Vec<(Expr, Expr)>,
        otherwise: Option<Box<Expr>>,
    },
    /// `child[key]`, or `child.key` with a string literal as the key.
    Extract {
        child: Box<Expr>,
        key: Box<Expr>,
    },
    /// `withField`, or `dropFields` when there is no value.
    UpdateFields {
        child: Box<Expr>,
        path: Name,
        value: Option<Box<Expr>>,
    },
    /// The body refers to a parameter as an ordinary [`Expr::Column`].
    Lambda {
        parameters: Vec<String>,
        body: Box<Expr>,
    },
    /// `name => value`.
    NamedArgument {
        name: String,
        value: Box<Expr>,
    },
    Window {
        function: Box<Expr>,
        window: Box<Window>,
    },
    Python {
        function: Arc<PythonFunction>,
        args: Vec<Expr>,
    },
    ScalarSubquery(Arc<Plan>),
    Exists(Arc<Plan>),
    /// `(a, b) IN (SELECT ..)` has two values.
    InSubquery {
        values: Vec<Expr>,
        query: Arc<Plan>,
    },
    /// Only as an argument of a table function.
    Table(Box<TableArgument>),
    /// Only where a DataFrame call takes ordinary expressions, as `repartitionByRange` and `sort_array` callers do.
    SortOrder(Box<SortOrder>),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum TextKind {
    Date,
    Time,
    /// Plain `TIMESTAMP '..'`: the session's timestamp type, or an instant if the text names a zone.
    Timestamp,
    TimestampLtz,
    TimestampNtz,
    /// Pairs of an amount and a unit, such as `1 day -2.5 seconds`. The units decide the type.
    MultiUnitInterval,
    /// Text such as `1 02:03`, and the interval type that its `DAY TO MINUTE` names.
    UnitToUnitInterval(DataType),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CastMode {
    /// As `spark.sql.ansi.enabled` says.
    Session,
    Legacy,
    Ansi,
    Try,
}

#[derive(Clone, Debug, Default)]
pub struct Function {
    /// As written, in any letter case. A qualified name keeps its dots.
    pub name: String,
    pub args: Vec<Expr>,
    pub distinct: bool,
    pub filter: Option<Expr>,
    /// `IGNORE NULLS` or `RESPECT NULLS`, if either was written.
    pub ignore_nulls: Option<bool>,
    pub within_group: Vec<SortOrder>,
    pub span: Option<Span>,
}

#[derive(Clone, Debug)]
pub struct SortOrder {
    pub expr: Expr,
    pub ascending: bool,
    pub nulls_first: bool,
}

/// `TABLE(query) PARTITION BY .. ORDER BY ..`.
#[derive(Clone, Debug)]
pub struct TableArgument {
    pub query: Arc<Plan>,
    pub single_partition: bool,
    pub partition_by: Vec<Expr>,
    pub order_by: Vec<SortOrder>,
}

/// What follows `OVER`. The parser has already replaced the names of a `WINDOW` clause by their definitions.
#[derive(Clone, Debug, Default)]
pub struct Window {
    pub partition_by: Vec<Expr>,
    pub order_by: Vec<SortOrder>,
    pub frame: Option<Frame>,
}

#[derive(Clone, Debug)]
pub struct Frame {
    pub unit: FrameUnit,
    pub start: Bound,
    pub end: Bound,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FrameUnit {
    Rows,
    Range,
}

#[derive(Clone, Debug)]
pub enum Bound {
    UnboundedPreceding,
    Preceding(Expr),
    CurrentRow,
    /// A DataFrame's offsets all come this way, negative when they precede.
    Following(Expr),
    UnboundedFollowing,
}

impl Expr {
    pub fn literal(value: impl Into<Literal>) -> Self {
        Self::Literal(value.into())
    }

    /// A column by its one-part name, which is not split at dots.
    pub fn column(name: impl Into<String>) -> Self {
        Self::Column { parts: vec![name.into()], plan_id: None, span: None }
    }

    pub fn star() -> Self {
        Self::Star { qualifier: Vec::new(), except: Vec::new(), plan_id: None }
    }

    pub fn call(name: &str, args: impl IntoIterator<Item = Expr>) -> Self {
        Function { name: name.into(), args: args.into_iter().collect(), ..Function::default() }.into()
    }

    #[must_use]
    pub fn alias(self, name: impl Into<String>) -> Self {
        Self::Alias { child: Box::new(self), names: vec![name.into()], metadata: None }
    }

    #[must_use]
    pub fn cast(self, to: DataType) -> Self {
        Self::Cast { child: Box::new(self), to, mode: CastMode::Session, span: None }
    }

    pub fn ascending(self) -> SortOrder {
        SortOrder { expr: self, ascending: true, nulls_first: true }
    }
}

impl Function {
    pub fn is_row(&self) -> bool {
        [ROW, "struct"].contains(&self.name.as_str())
    }
}

impl From<Function> for Expr {
    fn from(function: Function) -> Self {
        Self::Function(Box::new(function))
    }
}
