//! Takes a field or a size of a nested value before `explode` copies that value for each of its elements.
//!
//! Without this, `SELECT size(a), explode(a)` needs time and memory in the square of the array's length.

use firesteel_expr::{ColumnId, Expr};
use firesteel_logical::{Logical, Named, Node};
use firesteel_types::descend;

/// The column that this is a part of. These calls cannot fail, so they may also see rows that have no elements.
fn root_of(mut part: &Expr) -> Option<ColumnId> {
    while let Some(("get_field" | "size" | "cardinality" | "array_size", [whole, ..])) = part.as_call() {
        part = whole;
    }
    part.as_column()
}

/// Whether the column comes to this plan's rows through a generator.
fn is_copied(mut plan: &Logical, id: Option<ColumnId>) -> bool {
    while let (Node::Generate { .. } | Node::Filter(_) | Node::Project(_), [input]) = (plan.node(), plan.inputs())
        && input.ids().any(|own| Some(own) == id)
    {
        if matches!(plan.node(), Node::Generate { .. }) {
            return true;
        }
        plan = input;
    }
    false
}

/// The plan with these columns too, each computed below the lowest generator that copies its root.
fn with_parts(plan: &Logical, parts: Vec<Named>) -> Logical {
    let (lower, own): (Vec<Named>, _) = parts.into_iter().partition(|part| is_copied(plan, root_of(&part.expr)));
    if lower.is_empty() {
        return plan.clone().extend(own);
    }
    let mut node = plan.node().clone();
    if let Node::Project(outputs) = &mut node {
        outputs.extend(lower.iter().map(|part| Named::pass(&part.column())));
    }
    descend(|| with_parts(&plan.inputs()[0], lower)).under(node).extend(own)
}

pub fn take_parts_first(plan: Logical) -> Logical {
    let (Node::Project(_) | Node::Filter(_) | Node::Aggregate { .. } | Node::Generate { .. }, [input]) =
        (plan.node(), plan.inputs())
    else {
        return plan;
    };
    let mut parts: Vec<Named> = Vec::new();
    let node = plan.node().map_exprs(&mut |expr| {
        expr.replace(&mut |part| {
            let is_early = part.as_call().is_some() && root_of(part).is_some() && is_copied(input, root_of(part));
            is_early.then(|| parts.push_mut(Named::fresh(part.clone())).column().expr())
        })
    });
    if parts.is_empty() { plan } else { with_parts(input, parts).under(node).select(plan.columns()) }
}
