//! Computes an aggregate once when a plan holds it several times, as a view that is used twice does.

use firesteel_expr::{Column, ColumnId};
use firesteel_logical::{Fingerprint, Logical, Node};
use firesteel_types::descend;
use foldhash::HashMap;
use itertools::Itertools;

fn is_aggregate(plan: &Logical) -> bool {
    matches!(plan.node(), Node::Aggregate { .. })
}

pub fn share_repeats(plan: &Logical) -> Logical {
    let (mut aggregates, mut branches) = (Vec::new(), false);
    plan.contains(&mut |plan| {
        aggregates.extend(is_aggregate(plan).then(|| plan.clone()));
        branches |= plan.inputs().len() > 1;
        false
    });
    if aggregates.len() < 2 || !branches {
        return plan.clone();
    }
    let is_stable = |plan: &&Logical| {
        !plan.is_volatile() && !plan.contains(&mut |part| matches!(part.node(), Node::Previous { .. }))
    };
    let repeated = aggregates.iter().duplicates_by(|plan| plan.fingerprint()).filter(is_stable);
    share(plan, &repeated.map(|plan| (plan.fingerprint(), ColumnId::fresh())).collect())
}

fn share(plan: &Logical, repeated: &HashMap<Fingerprint, ColumnId>) -> Logical {
    let Some(id) = is_aggregate(plan).then(|| repeated.get(&plan.fingerprint())).flatten() else {
        return plan.with_inputs(descend(|| plan.inputs().iter().map(|input| share(input, repeated)).collect()));
    };
    let columns: Vec<Column> = plan.columns().to_vec();
    crate::renumber::renumber(plan).under(Node::Shared { id: *id, columns })
}
