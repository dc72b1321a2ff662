//! Evaluates expressions a batch at a time.
//!
//! An error is raised only for a row that Spark, going row by row, would have evaluated.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, RecordBatch, UInt32Array, new_empty_array, new_null_array};
use arrow::buffer::BooleanBuffer;
use arrow::compute::{and_kleene, concat, or_kleene};
use firesteel_types::arrow::{array_of, value_at};
use firesteel_types::{ErrorClass, Result, Value, descend, internal};
use foldhash::{HashMap, HashSet};

use crate::patchwork::{Patchwork, scatter};
use crate::{Arguments, ColumnId, Expr, Frame, Function, Kernel, Op, Partition, Vector};

/// Expressions over one layout of columns. What they have in common is computed once for each batch.
#[derive(Debug)]
pub struct Program {
    exprs: Vec<Expr>,
    positions: HashMap<ColumnId, usize>,
    shared: HashSet<Expr>,
}

impl Program {
    pub fn new(exprs: Vec<Expr>, layout: impl IntoIterator<Item = ColumnId>) -> Self {
        let (mut seen, mut shared) = (HashSet::default(), HashSet::default());
        let mut pending: Vec<&Expr> = exprs.iter().collect();
        while let Some(expr) = pending.pop() {
            if matches!(expr.op(), Op::Column(_) | Op::Literal(_)) {
                continue;
            }
            if seen.insert(expr) {
                pending.extend(expr.args());
            } else {
                shared.insert(expr.clone());
            }
        }
        let positions = layout.into_iter().enumerate().map(|(position, id)| (id, position)).collect();
        Self { exprs, positions, shared }
    }

    pub fn exprs(&self) -> &[Expr] {
        &self.exprs
    }

    pub fn frame<'a>(&'a self, columns: &'a [ArrayRef], rows: usize, partition: &'a Partition) -> Frame<'a> {
        Frame::new(columns, rows, &self.positions, &self.shared, partition)
    }

    /// One array for each expression.
    pub fn evaluate(&self, batch: &RecordBatch, partition: &Partition) -> Result<Vec<ArrayRef>> {
        let frame = self.frame(batch.columns(), batch.num_rows(), partition);
        self.exprs.iter().map(|expr| frame.array(expr)).collect()
    }

    /// The rows for which every expression is true.
    pub fn select(&self, batch: &RecordBatch, partition: &Partition) -> Result<BooleanBuffer> {
        let frame = self.frame(batch.columns(), batch.num_rows(), partition);
        let mut kept = BooleanBuffer::new_set(frame.rows());
        for condition in self.exprs.iter().flat_map(Expr::conjuncts) {
            kept = &kept & &rows_that_are(true, &frame.condition_where(condition, &kept)?);
        }
        Ok(kept)
    }
}

impl Expr {
    /// The value, if it is the same for all rows.
    pub fn constant(&self) -> Result<Option<Value>> {
        if !self.is_foldable() || self.as_literal().is_some() {
            return Ok(self.as_literal().cloned());
        }
        let (program, partition) = (Program::new(vec![self.clone()], []), Partition::default());
        let array = program.frame(&[], 1, &partition).array(self)?;
        Ok(Some(value_at(&array, 0)))
    }
}

fn rows_that_are(value: bool, conditions: &BooleanArray) -> BooleanBuffer {
    let matching = if value { conditions.values().clone() } else { !conditions.values() };
    conditions.nulls().map(|valid| &matching & valid.inner()).unwrap_or(matching)
}

fn indices_of(rows: &BooleanBuffer) -> UInt32Array {
    let mut indices = Vec::with_capacity(rows.count_set_bits());
    indices.extend(rows.set_indices_u32());
    indices.into()
}

impl Frame<'_> {
    /// One value for each row.
    pub fn array(&self, expr: &Expr) -> Result<ArrayRef> {
        self.evaluate(expr)?.expand(self.rows())
    }

    pub fn evaluate(&self, expr: &Expr) -> Result<Vector> {
        if self.rows() == 0 {
            return Ok(Vector::of(new_empty_array(&expr.data_type().to_arrow())));
        }
        if !self.shared.contains(expr) {
            return descend(|| self.compute(expr));
        }
        if let Some(known) = self.memo.borrow().get(expr) {
            return Ok(known.clone());
        }
        let computed = descend(|| self.compute(expr))?;
        self.memo.borrow_mut().insert(expr.clone(), computed.clone());
        Ok(computed)
    }

    fn compute(&self, expr: &Expr) -> Result<Vector> {
        match expr.op() {
            Op::Column(id) => self.column(*id).map(Vector::of),
            Op::Literal(value) => Ok(Vector { array: array_of([value], expr.data_type())?, constant: true }),
            Op::Function(function) => match &function.kernel {
                Kernel::Rows(kernel) => {
                    let mut vectors = self.operands(function, expr.args())?;
                    let constant = !function.volatile && vectors.iter().all(|vector| vector.constant);
                    vectors.iter_mut().for_each(|vector| vector.constant &= !constant);
                    let rows = if constant { 1 } else { self.rows() };
                    Ok(Vector {
                        array: kernel(&Arguments { vectors: &vectors, rows, partition: self.partition })?,
                        constant,
                    })
                }
                Kernel::Lazy(kernel) => kernel(expr.args(), self).map(Vector::of),
                Kernel::Aggregate(_) | Kernel::Window(_) => {
                    Err(internal!("`{}` was evaluated row by row.", function.name))
                }
            },
            Op::And => self.connect(expr.args(), false),
            Op::Or => self.connect(expr.args(), true),
            Op::Case => self.case(expr),
            Op::Coalesce => self.coalesce(expr),
            Op::Try => self.null_on_error(&expr.args()[0]).map(Vector::of),
            Op::Lambda(_) => self.evaluate(&expr.args()[0]),
        }
    }

    /// Spark stops at a strict function's first null operand. That shows only if a later one fails, so all are tried first.
    fn operands(&self, function: &Function, args: &[Expr]) -> Result<Vec<Vector>> {
        let eagerly = || args.iter().map(|arg| self.evaluate(arg)).collect();
        if !function.strict || args.len() < 2 {
            return eagerly();
        }
        if self.sparing {
            return self.operands_until_null(function, args);
        }
        eagerly().or_else(|cause| {
            if matches!(cause.class(), ErrorClass::Internal | ErrorClass::Execution) {
                return Err(cause);
            }
            let mut all = self.choose(UInt32Array::from_iter_values(0..self.rows() as u32));
            all.sparing = true;
            all.operands_until_null(function, args)
        })
    }

    /// An operand is null in the rows for which it was spared.
    fn operands_until_null(&self, function: &Function, args: &[Expr]) -> Result<Vec<Vector>> {
        let divisor_first = matches!(function.name, "/" | "%" | "div" | "pmod");
        let (mut open, mut vectors) = (BooleanBuffer::new_set(self.rows()), Vec::new());
        for position in 0..args.len() {
            let arg = &args[if divisor_first { args.len() - 1 - position } else { position }];
            let values = if open.count_set_bits() == self.rows() || arg.as_literal().is_some() {
                self.evaluate(arg)?
            } else {
                let mut whole = Patchwork::new(self.rows());
                whole.fill(&open, self.choose(indices_of(&open)).evaluate(arg)?, true);
                Vector::of(whole.finish(&arg.data_type().to_arrow())?)
            };
            if let Some(valid) = values.expand(self.rows())?.logical_nulls() {
                open = &open & valid.inner();
            }
            vectors.insert(if divisor_first { 0 } else { position }, values);
        }
        Ok(vectors)
    }

    /// The values for `needed` rows, and whether the result holds just those rather than all.
    fn evaluate_where(&self, expr: &Expr, needed: &BooleanBuffer) -> Result<(Vector, bool)> {
        let count = needed.count_set_bits();
        if count == self.rows() || matches!(expr.op(), Op::Column(_) | Op::Literal(_)) {
            return Ok((self.evaluate(expr)?, false));
        }
        let worth_trying_all = expr.is_cheap() && count > self.rows() / 8;
        if (worth_trying_all || self.memo.borrow().contains_key(expr))
            && let Ok(values) = self.evaluate(expr)
        {
            return Ok((values, false));
        }
        Ok((self.choose(indices_of(needed)).evaluate(expr)?, true))
    }

    /// A condition's value for every row; for those not `needed` it is arbitrary.
    fn condition_where(&self, condition: &Expr, needed: &BooleanBuffer) -> Result<BooleanArray> {
        let (values, dense) = self.evaluate_where(condition, needed)?;
        if !dense || values.constant {
            return Ok(values.expand(self.rows())?.as_boolean().clone());
        }
        let (values, spread) = (values.array.as_boolean(), |bits: &BooleanBuffer| scatter(bits, needed));
        Ok(BooleanArray::new(spread(values.values()), values.nulls().map(|valid| spread(valid.inner()).into())))
    }

    /// `AND` or `OR`, told apart by the value that decides a row.
    fn connect(&self, conditions: &[Expr], decisive: bool) -> Result<Vector> {
        let mut result = self.array(&conditions[0])?.as_boolean().clone();
        for condition in &conditions[1..] {
            let next = self.condition_where(condition, &!&rows_that_are(decisive, &result))?;
            result = if decisive { or_kleene(&result, &next)? } else { and_kleene(&result, &next)? };
        }
        Ok(Vector::of(Arc::new(result)))
    }

    fn case(&self, case: &Expr) -> Result<Vector> {
        let mut open = BooleanBuffer::new_set(self.rows());
        let mut result = Patchwork::new(self.rows());
        for branch in case.args().chunks(2) {
            let taken = match branch {
                [condition, _] => &open & &rows_that_are(true, &self.condition_where(condition, &open)?),
                _ => open.clone(),
            };
            let value = &branch[branch.len() - 1];
            match taken.count_set_bits() {
                0 => continue,
                all if all == self.rows() => return self.evaluate(value),
                _ => {}
            }
            let (values, dense) = self.evaluate_where(value, &taken)?;
            result.fill(&taken, values, dense);
            open = &open ^ &taken;
        }
        result.finish(&case.data_type().to_arrow()).map(Vector::of)
    }

    fn coalesce(&self, coalesce: &Expr) -> Result<Vector> {
        let mut result = Patchwork::new(self.rows());
        for arg in coalesce.args() {
            let open = !result.valid();
            if open.count_set_bits() == 0 {
                break;
            }
            let (values, dense) = self.evaluate_where(arg, &open)?;
            if open.count_set_bits() == self.rows() && values.array.logical_null_count() == 0 {
                return Ok(values);
            }
            result.fill(&open, values, dense);
        }
        result.finish(&coalesce.data_type().to_arrow()).map(Vector::of)
    }

    /// Halves the rows until each failing one stands alone.
    fn null_on_error(&self, expr: &Expr) -> Result<ArrayRef> {
        match self.array(expr) {
            Err(error) if !matches!(error.class(), ErrorClass::Internal | ErrorClass::Execution) => {
                match self.rows() as u32 {
                    1 => Ok(new_null_array(&expr.data_type().to_arrow(), 1)),
                    rows => {
                        let half = |range| self.choose(UInt32Array::from_iter_values(range)).null_on_error(expr);
                        Ok(concat(&[&half(0..rows / 2)?, &half(rows / 2..rows)?])?)
                    }
                }
            }
            outcome => outcome,
        }
    }
}
