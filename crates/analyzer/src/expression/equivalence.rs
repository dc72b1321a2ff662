//! Tells whether two expressions differ only in the order of operands that commute, so that `b + a` is the key `a + b`.

use firesteel_expr::{Expr, Op};
use firesteel_types::descend;

/// No two calls of these are equal, and yet two of them give the same for a row.
const PLACED: [&str; 3] = ["spark_partition_id", "input_file_name", "monotonically_increasing_id"];

fn commutes(expr: &Expr) -> bool {
    matches!(expr.op(), Op::And | Op::Or)
        || matches!(expr.as_call(), Some(("+" | "*" | "=" | "<=>" | "&" | "|" | "^" | "greatest" | "least", _)))
}

pub(crate) fn equivalent(a: &Expr, b: &Expr) -> bool {
    // A function's identity covers which of its operands is constant, so only its name can be compared here.
    let swappable = commutes(a) && a.as_call().map(|(name, _)| name) == b.as_call().map(|(name, _)| name);
    let same_operator = a.op() == b.op() || (swappable && a.as_call().is_some());
    if let (Some(call @ (name, args)), true) = (a.as_call(), a.is_volatile())
        && b.as_call() == Some(call)
        && (PLACED.contains(&name) || (["rand", "randn"].contains(&name) && !args.is_empty()))
    {
        return true;
    }
    if a == b || a.size() != b.size() || a.args().is_empty() || !same_operator || a.data_type() != b.data_type() {
        return a == b;
    }
    let pairwise = |others: &mut dyn Iterator<Item = &Expr>| {
        descend(|| a.args().iter().zip(others).all(|(a, b)| equivalent(a, b)))
    };
    a.args().len() == b.args().len()
        && (pairwise(&mut b.args().iter()) || (swappable && pairwise(&mut b.args().iter().rev())))
}
