//! Computes constants, and simplifies conditions.

use firesteel_expr::{Expr, Op, QUERY_START};
use firesteel_logical::Logical;
use firesteel_types::{DataType, Literal, Result, Value, descend};
use itertools::Itertools;

use crate::Optimizer;

/// `now` is the time of this run, in microseconds since 1970.
pub fn fold_node(plan: Logical, now: i64) -> Logical {
    let timed = |expr: &Expr| {
        expr.replace(&mut |part| matches!(part.as_call(), Some((QUERY_START, _))).then(|| Expr::literal(now)))
    };
    Logical::new(plan.node().map_exprs(&mut |expr| fold(&timed(expr))), plan.inputs().to_vec())
}

/// A constant whose evaluation fails is left, so that it fails only if a row reaches it.
pub fn fold(expr: &Expr) -> Expr {
    if expr.args().is_empty() && expr.as_function().is_none() {
        return expr.clone();
    }
    let folded = expr.with_args(descend(|| expr.args().iter().map(fold).collect()));
    let literal = |value: Value| Expr::literal(Literal::new(value, expr.data_type().clone()));
    match folded.op() {
        Op::Lambda(_) => folded,
        Op::And => connect(folded.args().to_vec(), false),
        Op::Or => connect(folded.args().to_vec(), true),
        _ => folded.constant().ok().flatten().map_or(folded, literal),
    }
}

pub fn as_flag(expr: &Expr) -> Option<bool> {
    expr.as_literal()?.as_bool()
}

/// `AND` or `OR`, told apart by the value that decides it, without the parts that change nothing.
fn connect(parts: Vec<Expr>, decisive: bool) -> Expr {
    if parts.iter().any(|part| as_flag(part) == Some(decisive)) {
        return Expr::literal(decisive);
    }
    let parts = parts.into_iter().filter(|part| as_flag(part).is_none()).unique();
    if decisive { Expr::any(parts) } else { Expr::all(parts) }
}

/// `(a AND b) OR (a AND c)` is `a AND (b OR c)`, whose `a` may be a join's key.
fn factor(any: Expr) -> Expr {
    let (Op::Or, [first, others @ ..]) = (any.op(), any.args()) else { return any };
    let common = first
        .conjuncts()
        .iter()
        .filter(|part| others.iter().all(|other| other.conjuncts().contains(part)))
        .cloned()
        .collect_vec();
    if common.is_empty() {
        return any;
    }
    let rest = |branch: &Expr| Expr::all(branch.conjuncts().iter().filter(|part| !common.contains(part)).cloned());
    let rests = connect(any.args().iter().map(rest).collect(), true);
    connect(common.into_iter().chain([rests]).collect(), false)
}

impl Optimizer<'_> {
    /// The parts of a condition where only truth counts, so that null is as good as false.
    pub(crate) fn conjuncts(&self, condition: &Expr) -> Result<Vec<Expr>> {
        let simple = self.when_it_is(true, condition)?;
        Ok(simple.conjuncts().iter().filter(|part| as_flag(part) != Some(true)).cloned().collect())
    }

    /// A condition that is true exactly where this one has the given value.
    fn when_it_is(&self, wanted: bool, condition: &Expr) -> Result<Expr> {
        Ok(match (condition.op(), condition.as_call()) {
            (Op::Literal(value), _) => Expr::literal(value.as_bool() == Some(wanted)),
            (Op::And | Op::Or, _) => {
                let parts = descend(|| {
                    condition.args().iter().map(|part| self.when_it_is(wanted, part)).collect::<Result<_>>()
                })?;
                factor(connect(parts, (*condition.op() == Op::Or) == wanted))
            }
            (_, Some(("not", [negated]))) if *negated.data_type() == DataType::Boolean => {
                descend(|| self.when_it_is(!wanted, negated))?
            }
            _ if wanted => condition.clone(),
            _ => self.call("not", [condition.clone()])?,
        })
    }
}
