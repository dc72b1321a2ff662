//! The expression tree: immutable, shared, and typed at every node, with every cast explicit.

use std::fmt;
use std::hash::{BuildHasher, Hash, Hasher};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use firesteel_types::{DataType, Literal, Result, Value, descend};
use serde::{Deserialize, Serialize};

use crate::{Function, Kernel};

/// Names a column wherever it flows, whatever users call it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ColumnId(pub u64);

pub type ColumnSet = foldhash::HashSet<ColumnId>;

static NEXT_ID: AtomicU64 = AtomicU64::new(1 << 32);

impl ColumnId {
    pub fn fresh() -> Self {
        Self(NEXT_ID.fetch_add(1, Ordering::Relaxed))
    }

    /// For a process that is sent plans: its own ids will be apart from any that the sender makes.
    pub fn keep_apart() {
        NEXT_ID.fetch_or(1 << 62, Ordering::Relaxed);
    }
}

impl fmt::Display for ColumnId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "#{}", self.0 as u32)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Column {
    pub id: ColumnId,
    pub data_type: DataType,
    pub nullable: bool,
}

impl Column {
    pub fn fresh(data_type: DataType, nullable: bool) -> Self {
        Self { id: ColumnId::fresh(), data_type, nullable }
    }

    pub fn expr(&self) -> Expr {
        Expr::new(Op::Column(self.id), Vec::new(), self.data_type.clone(), self.nullable)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct SortKey {
    pub expr: Expr,
    pub descending: bool,
    pub nulls_first: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Op {
    Column(ColumnId),
    Literal(Value),
    Function(Function),
    /// Like the next three, evaluates an argument only for the rows that earlier ones left undecided.
    And,
    Or,
    /// Arguments are conditions and values in turn, then the value for the rest.
    Case,
    Coalesce,
    /// Null for each row whose evaluation fails.
    Try,
    /// An argument of a higher-order function: these parameters, and a body.
    Lambda(Vec<ColumnId>),
}

/// Two expressions are equal when they compute the same, whatever they say of nullability.
#[derive(Clone)]
pub struct Expr(Arc<Node>);

struct Node {
    op: Op,
    args: Vec<Expr>,
    data_type: DataType,
    nullable: bool,
    hash: u64,
    size: u32,
    volatile: bool,
    foldable: bool,
    cheap: bool,
}

impl Drop for Node {
    fn drop(&mut self) {
        if !self.args.is_empty() {
            descend(|| self.args.clear());
        }
    }
}

impl Expr {
    pub fn new(op: Op, args: Vec<Expr>, data_type: DataType, nullable: bool) -> Self {
        let function = if let Op::Function(function) = &op { Some(function) } else { None };
        let volatile = function.is_some_and(|function| function.volatile) || args.iter().any(Expr::is_volatile);
        let per_row = function.is_none_or(|function| matches!(function.kernel, Kernel::Rows(_) | Kernel::Lazy(_)));
        let fixed_width = !data_type.is_nested()
            && !matches!(data_type, DataType::String | DataType::Collated(_) | DataType::Binary | DataType::Variant);
        Self(Arc::new(Node {
            hash: foldhash::quality::FixedState::default().hash_one((&op, &args)),
            size: args.iter().fold(1, |size, arg| size.saturating_add(arg.0.size)),
            foldable: !volatile && per_row && !matches!(op, Op::Column(_)) && args.iter().all(Expr::is_foldable),
            cheap: fixed_width && !volatile && args.iter().all(|arg| arg.0.cheap),
            volatile,
            op,
            args,
            data_type,
            nullable,
        }))
    }

    pub fn literal(literal: impl Into<Literal>) -> Self {
        let Literal { value, data_type } = literal.into();
        let nullable = value.is_null();
        Self::new(Op::Literal(value), Vec::new(), data_type, nullable)
    }

    pub fn null(data_type: DataType) -> Self {
        Self::literal(Literal::null(data_type))
    }

    /// True when there are no conditions.
    pub fn all(conditions: impl IntoIterator<Item = Expr>) -> Self {
        Self::connect(Op::And, conditions, true)
    }

    /// False when there are no conditions.
    pub fn any(conditions: impl IntoIterator<Item = Expr>) -> Self {
        Self::connect(Op::Or, conditions, false)
    }

    fn connect(op: Op, conditions: impl IntoIterator<Item = Expr>, empty: bool) -> Self {
        let flat = |condition: Expr| if *condition.op() == op { condition.args().to_vec() } else { vec![condition] };
        let mut args: Vec<Expr> = conditions.into_iter().flat_map(flat).collect();
        if args.len() < 2 {
            return args.pop().unwrap_or_else(|| Self::literal(empty));
        }
        let nullable = args.iter().any(Expr::nullable);
        Self::new(op, args, DataType::Boolean, nullable)
    }

    /// All values must have the type of `otherwise`.
    pub fn case(branches: impl IntoIterator<Item = (Expr, Expr)>, otherwise: Expr) -> Self {
        let mut args: Vec<Expr> = branches.into_iter().flat_map(|(condition, value)| [condition, value]).collect();
        let nullable = otherwise.nullable() || args.iter().skip(1).step_by(2).any(Expr::nullable);
        let data_type = otherwise.data_type().clone();
        args.push(otherwise);
        Self::new(Op::Case, args, data_type, nullable)
    }

    /// All values must have the same type.
    pub fn coalesce(values: Vec<Expr>) -> Self {
        let data_type = values.first().map_or(DataType::Null, |first| first.data_type().clone());
        let nullable = values.iter().all(Expr::nullable);
        Self::new(Op::Coalesce, values, data_type, nullable)
    }

    pub fn null_on_error(self) -> Self {
        let data_type = self.data_type().clone();
        Self::new(Op::Try, vec![self], data_type, true)
    }

    pub fn op(&self) -> &Op {
        &self.0.op
    }

    pub fn args(&self) -> &[Expr] {
        &self.0.args
    }

    pub fn data_type(&self) -> &DataType {
        &self.0.data_type
    }

    /// Tells this very node from an equal one, for as long as it lives.
    pub(crate) fn address(&self) -> usize {
        Arc::as_ptr(&self.0) as usize
    }

    /// What schemas report. Kernels never rely on it.
    pub fn nullable(&self) -> bool {
        self.0.nullable
    }

    /// Whether two evaluations of the same row may differ.
    pub fn is_volatile(&self) -> bool {
        self.0.volatile
    }

    /// Whether it has one value for all rows.
    pub fn is_foldable(&self) -> bool {
        self.0.foldable
    }

    /// Whether computing rows that nobody needs costs less than leaving them out.
    pub fn is_cheap(&self) -> bool {
        self.0.cheap
    }

    /// The number of nodes.
    pub fn size(&self) -> u32 {
        self.0.size
    }

    pub fn as_column(&self) -> Option<ColumnId> {
        if let Op::Column(id) = self.op() { Some(*id) } else { None }
    }

    pub fn as_literal(&self) -> Option<&Value> {
        if let Op::Literal(value) = self.op() { Some(value) } else { None }
    }

    pub fn as_function(&self) -> Option<&Function> {
        if let Op::Function(function) = self.op() { Some(function) } else { None }
    }

    /// The function's name and arguments, for matching on.
    pub fn as_call(&self) -> Option<(&str, &[Expr])> {
        self.as_function().map(|function| (function.name, self.args()))
    }

    /// The parts of an `AND`, or the expression itself.
    pub fn conjuncts(&self) -> &[Expr] {
        if *self.op() == Op::And { self.args() } else { std::slice::from_ref(self) }
    }

    /// The same computation under another type of the same Arrow form, or another nullability.
    #[must_use]
    pub fn relabel(&self, data_type: DataType, nullable: bool) -> Self {
        Self::new(self.op().clone(), self.args().to_vec(), data_type, nullable)
    }

    #[must_use]
    pub fn with_nullable(&self, nullable: bool) -> Self {
        if nullable == self.nullable() { self.clone() } else { self.relabel(self.data_type().clone(), nullable) }
    }

    #[must_use]
    pub fn with_args(&self, args: Vec<Expr>) -> Self {
        if args.len() == self.args().len() && args.iter().zip(self.args()).all(|(new, old)| Arc::ptr_eq(&new.0, &old.0))
        {
            return self.clone();
        }
        Self::new(self.op().clone(), args, self.data_type().clone(), self.nullable())
    }

    /// Top-down: where `replacement` gives an expression it stands in, and is not looked into.
    pub fn try_replace(&self, replacement: &mut dyn FnMut(&Expr) -> Result<Option<Expr>>) -> Result<Self> {
        if let Some(replaced) = replacement(self)? {
            return Ok(replaced);
        }
        let args = descend(|| self.args().iter().map(|arg| arg.try_replace(replacement)).collect::<Result<_>>())?;
        Ok(self.with_args(args))
    }

    #[must_use]
    pub fn replace(&self, replacement: &mut dyn FnMut(&Expr) -> Option<Expr>) -> Self {
        replacement(self).unwrap_or_else(|| {
            self.with_args(descend(|| self.args().iter().map(|arg| arg.replace(replacement)).collect()))
        })
    }

    /// Puts expressions in the place of columns.
    #[must_use]
    pub fn substitute(&self, definition: &dyn Fn(ColumnId) -> Option<Expr>) -> Self {
        self.replace(&mut |expr| {
            let defined = definition(expr.as_column()?)?;
            let same_type = defined.data_type() == expr.data_type();
            Some(if same_type { defined } else { defined.relabel(expr.data_type().clone(), defined.nullable()) })
        })
    }

    pub fn contains(&self, test: &mut dyn FnMut(&Expr) -> bool) -> bool {
        test(self) || descend(|| self.args().iter().any(|arg| arg.contains(test)))
    }

    /// Calls `visit` for each use of a column that comes from outside the expression.
    pub fn each_column(&self, visit: &mut dyn FnMut(ColumnId, &Expr)) {
        match self.op() {
            Op::Column(id) => visit(*id, self),
            Op::Lambda(parameters) => self.args()[0].each_column(&mut |id, column| {
                if !parameters.contains(&id) {
                    visit(id, column);
                }
            }),
            _ => descend(|| self.args().iter().for_each(|arg| arg.each_column(visit))),
        }
    }

    pub fn add_columns_to(&self, set: &mut ColumnSet) {
        self.each_column(&mut |id, _| _ = set.insert(id));
    }

    pub fn columns(&self) -> ColumnSet {
        let mut set = ColumnSet::default();
        self.add_columns_to(&mut set);
        set
    }
}

impl PartialEq for Expr {
    fn eq(&self, other: &Self) -> bool {
        let same_leaf = || match (self.op(), other.op()) {
            (Op::Column(_), _) => true,
            // Values hold 0.0 and -0.0 to be equal, but they print differently.
            (
                Op::Literal(a @ (Value::Float(_) | Value::Array(_) | Value::Struct(_) | Value::Map(_))),
                Op::Literal(b),
            ) => self.data_type() == other.data_type() && format!("{a:?}") == format!("{b:?}"),
            _ => self.data_type() == other.data_type(),
        };
        Arc::ptr_eq(&self.0, &other.0)
            || (self.0.hash == other.0.hash
                && self.op() == other.op()
                && same_leaf()
                && descend(|| self.args() == other.args()))
    }
}

impl Eq for Expr {}

impl Hash for Expr {
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_u64(self.0.hash);
    }
}

impl fmt::Display for Expr {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let args: Vec<String> = descend(|| self.args().iter().map(Expr::to_string).collect());
        match self.op() {
            Op::Column(id) => write!(f, "{id}"),
            Op::Literal(Value::Null) => f.write_str("NULL"),
            Op::Literal(Value::Boolean(value)) => write!(f, "{value}"),
            Op::Literal(Value::Int(value)) => write!(f, "{value}"),
            Op::Literal(Value::Float(value)) => write!(f, "{value:?}"),
            Op::Literal(Value::String(value)) => write!(f, "'{value}'"),
            Op::Literal(value) => write!(f, "{value:?}"),
            Op::Function(function) if function.name == "cast" => {
                write!(f, "cast({} as {})", args.join(", "), self.data_type())
            }
            Op::Function(function) if args.len() == 2 && !function.name.starts_with(char::is_alphabetic) => {
                write!(f, "({} {} {})", args[0], function.name, args[1])
            }
            Op::Function(function) => write!(f, "{}({})", function.name, args.join(", ")),
            Op::And => write!(f, "({})", args.join(" AND ")),
            Op::Or => write!(f, "({})", args.join(" OR ")),
            Op::Case => write!(f, "case({})", args.join(", ")),
            Op::Coalesce => write!(f, "coalesce({})", args.join(", ")),
            Op::Try => write!(f, "try({})", args[0]),
            Op::Lambda(parameters) => {
                write!(
                    f,
                    "({}) -> {}",
                    parameters.iter().map(ColumnId::to_string).collect::<Vec<_>>().join(", "),
                    args[0]
                )
            }
        }
    }
}

impl fmt::Debug for Expr {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
