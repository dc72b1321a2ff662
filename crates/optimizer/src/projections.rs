//! Merges neighbouring projections, unions, windows and sorts.

use firesteel_expr::{ColumnId, Expr};
use firesteel_logical::{Logical, Named, Node};
use foldhash::HashMap;

use crate::conditions::uses_only;

/// Keeps a long chain of columns, each made from the last, from becoming one deep expression.
pub const MAX_INLINED_SIZE: u32 = 100;

/// From this many columns on, each further projection costs the other passes more than merging it early does.
const WIDE: usize = 64;

/// Merges two wide projections if the upper one computes nothing from what the lower one computes.
pub fn merge_side_by_side(plan: Logical) -> Logical {
    let below = plan.inputs().first().map(Logical::node);
    let (Node::Project(upper), Some(Node::Project(lower))) = (plan.node(), below) else { return plan };
    if upper.len() < WIDE {
        return plan;
    }
    let passed = lower.iter().filter(|named| named.expr.as_column().is_some()).map(|named| named.id).collect();
    let is_apart = upper.iter().all(|named| named.expr.as_column().is_some() || uses_only(&named.expr, &passed));
    if is_apart { merge(plan) } else { plan }
}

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
        (Node::Window { .. }, _) => one_window(&plan).unwrap_or(plan),
        (Node::Sort { global: true, .. }, Node::Sort { .. }) => plan.with_inputs(input.inputs().to_vec()),
        _ => plan,
    }
}

/// Two windows over the same rows, with at most a projection between them that the upper one does not need.
fn one_window(plan: &Logical) -> Option<Logical> {
    let between = &plan.inputs()[0];
    let (lower, outputs) = match between.node() {
        Node::Project(outputs) if !between.node().is_volatile() => (&between.inputs()[0], outputs.clone()),
        _ => (between, between.columns().iter().map(Named::pass).collect()),
    };
    let (Node::Window { partition, order, calls }, Node::Window { partition: by, order: ordered, calls: first }) =
        (plan.node(), lower.node())
    else {
        return None;
    };
    let below = &lower.inputs()[0];
    let available = below.id_set();
    if (partition, order) != (by, ordered) || !plan.node().exprs().iter().all(|expr| uses_only(expr, &available)) {
        return None;
    }
    let both =
        Node::Window { partition: by.clone(), order: ordered.clone(), calls: [first.as_slice(), calls].concat() };
    let added = plan.columns()[outputs.len()..].iter().map(Named::pass);
    Some(below.clone().under(both).project(outputs.into_iter().chain(added).collect()))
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
