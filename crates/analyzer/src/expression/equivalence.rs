//! Tells whether two expressions differ only in the order of operands that commute, so that `b + a` is the key `a + b`.

use firesteel_expr::{Expr, Op};
use firesteel_types::descend;

fn commutes(expr: &Expr) -> bool {
    matches!(expr.op(), Op::And | Op::Or)
        || matches!(expr.as_call(), Some(("+" | "*" | "=" | "<=>" | "&" | "|" | "^" | "greatest" | "least", _)))
}

pub(crate) fn equivalent(a: &Expr, b: &Expr) -> bool {
    if a == b || a.size() != b.size() || a.args().is_empty() || a.op() != b.op() || a.data_type() != b.data_type() {
        return a == b;
    }
    let pairwise = |others: &mut dyn Iterator<Item = &Expr>| {
        descend(|| a.args().iter().zip(others).all(|(a, b)| equivalent(a, b)))
    };
    a.args().len() == b.args().len()
        && (pairwise(&mut b.args().iter()) || (commutes(a) && pairwise(&mut b.args().iter().rev())))
}
