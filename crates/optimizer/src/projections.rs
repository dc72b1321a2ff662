//! Merges neighbouring projections, unions and sorts.

use firesteel_expr::{ColumnId, Expr};
use firesteel_logical::{Logical, Named, Node};
use foldhash::HashMap;

/// Keeps a long chain of columns, each made from the last, from becoming one deep expression.
pub const MAX_INLINED_SIZE: u32 = 100;

pub fn merge(plan: Logical) -> Logical {
    let Some(input) = plan.inputs().first() else { return plan };
    match (plan.node(), input.node()) {
        (Node::Project(upper), Node::Project(lower)) => match inlined(upper, lower) {
            Some(outputs) => input.inputs()[0].clone().project(outputs),
            None => plan,
        },
        (Node::Union(_), _) if plan.inputs().iter().any(|input| matches!(input.node(), Node::Union(_))) => {
            let flat = |input: &Logical| {
                if matches!(input.node(), Node::Union(_)) { input.inputs().to_vec() } else { vec![input.clone()] }
            };
            plan.with_inputs(plan.inputs().iter().flat_map(flat).collect())
        }
        (Node::Sort { global: true, .. }, Node::Sort { .. }) => plan.with_inputs(input.inputs().to_vec()),
        _ => plan,
    }
}

/// As in Spark, a column that is used once is computed where it is used, so that a `CASE` there can skip it.
fn inlined(upper: &[Named], lower: &[Named]) -> Option<Vec<Named>> {
    let definitions: HashMap<ColumnId, &Expr> = lower.iter().map(|named| (named.id, &named.expr)).collect();
    let mut uses: HashMap<ColumnId, usize> = HashMap::default();
    upper.iter().for_each(|named| named.expr.each_column(&mut |id, _| *uses.entry(id).or_default() += 1));
    let has_lambda =
        upper.iter().any(|named| named.expr.contains(&mut |part| matches!(part.op(), firesteel_expr::Op::Lambda(_))));
    let can_inline = |(id, count): (&ColumnId, &usize)| {
        let cheap_here =
            |expr: &Expr| expr.size() == 1 || (*count == 1 && !has_lambda && expr.size() <= MAX_INLINED_SIZE);
        definitions.get(id).is_some_and(|expr| !expr.is_volatile() && cheap_here(expr))
    };
    let inline = |named: &Named| Named {
        id: named.id,
        expr: named.expr.substitute(&|id| definitions.get(&id).copied().cloned()),
    };
    uses.iter().all(can_inline).then(|| upper.iter().map(inline).collect())
}
