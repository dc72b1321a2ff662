//! Computes an aggregate once when a plan holds it several times, as a view that is used twice does.

use firesteel_expr::{ColumnId, ColumnSet};
use firesteel_logical::{Fingerprint, Logical, Node};
use firesteel_types::descend;
use foldhash::{HashMap, HashSet};

/// An aggregate's rows are few for the work that they took, and fewer still after its filter.
fn is_worth_keeping(plan: &Logical) -> bool {
    let unfiltered = if matches!(plan.node(), Node::Filter(_)) { &plan.inputs()[0] } else { plan };
    matches!(unfiltered.node(), Node::Aggregate { .. })
}

/// Whether it gives the same rows wherever it stands.
pub fn is_stable(plan: &Logical) -> bool {
    !plan.is_volatile() && !plan.contains(&mut |part| matches!(part.node(), Node::Previous { .. }))
}

pub fn share_repeats(plan: &Logical) -> Logical {
    let (mut candidates, mut branches) = (0, false);
    plan.contains(&mut |plan| {
        candidates += usize::from(matches!(plan.node(), Node::Aggregate { .. }));
        branches |= plan.inputs().len() > 1;
        false
    });
    if candidates < 2 || !branches {
        return plan.clone();
    }
    let mut repeats = Repeats::default();
    repeats.find(plan);
    repeats.share(plan)
}

#[derive(Default)]
struct Repeats {
    seen: HashSet<Fingerprint>,
    /// The nodes that were shared already.
    entered: ColumnSet,
    ids: HashMap<Fingerprint, ColumnId>,
}

impl Repeats {
    /// What lies inside a repeat does not run again, and so is not counted again.
    fn find(&mut self, plan: &Logical) {
        if matches!(plan.node(), Node::Shared { id, .. } if !self.entered.insert(*id)) {
            return;
        }
        if is_worth_keeping(plan) && !self.seen.insert(plan.fingerprint()) && is_stable(plan) {
            self.ids.entry(plan.fingerprint()).or_insert_with(ColumnId::fresh);
        } else {
            descend(|| plan.inputs().iter().for_each(|input| self.find(input)));
        }
    }

    fn share(&self, plan: &Logical) -> Logical {
        let within = plan.with_inputs(descend(|| plan.inputs().iter().map(|input| self.share(input)).collect()));
        let Some(id) = is_worth_keeping(plan).then(|| self.ids.get(&plan.fingerprint())).flatten() else {
            return within;
        };
        crate::renumber::renumber(&within).under(Node::Shared { id: *id, columns: plan.columns().to_vec() })
    }
}
