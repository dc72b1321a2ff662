//! Rewrites an analyzed plan into the cheapest one that gives the same rows.
//!
//! A fixed list of passes, each one walk of the tree. What comes out has no lateral joins, defines each column id
//! once, reads only the columns that it needs, and has the keys and build side of every join chosen.
//! Nothing here knows where a plan will run.

mod before_exploding;
mod collations;
mod conditions;
mod decorrelate;
mod domain;
mod estimate;
mod joins;
mod projections;
mod prune;
mod push_down;
mod renumber;
mod rollups;
mod share;
mod simplify;
mod stages;

use std::sync::Arc;

use firesteel_expr::Expr;
use firesteel_logical::{Fingerprint, Logical, Node, Source};
use firesteel_types::{Result, Settings, descend};
pub use stages::stages_of;

/// The datasets that users asked to keep, each under its [`Logical::cache_key`].
pub trait Caches {
    /// Spares fingerprinting a plan when nothing could match it.
    fn is_empty(&self) -> bool;

    /// Each source that keeps columns of the plan with this fingerprint, and for each of its fields the column's position.
    fn find(&self, fingerprint: Fingerprint) -> Vec<(Arc<dyn Source>, Vec<usize>)>;
}

pub struct NoCaches;

impl Caches for NoCaches {
    fn is_empty(&self) -> bool {
        true
    }

    fn find(&self, _fingerprint: Fingerprint) -> Vec<(Arc<dyn Source>, Vec<usize>)> {
        Vec::new()
    }
}

/// The result has the plan's columns, by position.
pub fn optimize(plan: &Logical, settings: &Settings, caches: &dyn Caches) -> Result<Logical> {
    let (optimizer, now) = (Optimizer { settings }, firesteel_expr::calendar::now());
    let mut plan = bottom_up(&prune::prune(plan, caches)?, &mut |plan| optimizer.compare_by_keys(plan))?;
    plan = renumber::renumber(&plan);
    plan = optimizer.push_down(&bottom_up(&plan, &mut |plan| Ok(simplify::fold_node(plan, now)))?)?;
    let has = |plan: &Logical, test: fn(&Node) -> bool| plan.contains(&mut |part| test(part.node()));
    let has_joins = has(&plan, |node| matches!(node, Node::Join(_)));
    if has_joins {
        // Filters went first, so that a subquery's domain is taken from joined rows and not from a cross product.
        plan = prune::prune(&plan, &NoCaches)?;
        plan = renumber::renumber(&bottom_up(&plan, &mut |plan| optimizer.decorrelate(plan))?);
        plan = prune::prune(&optimizer.push_down(&plan)?, &NoCaches)?;
    }
    let has_sets = has(&plan, |node| matches!(node, Node::Expand { .. }));
    if has_sets {
        plan = renumber::renumber(&bottom_up(&plan, &mut |plan| Ok(stages::before_expanding(plan)))?);
    }
    if has_joins || has_sets {
        plan = optimizer.plan_joins(&plan).plan;
    }
    if has(&plan, |node| matches!(node, Node::Generate { .. })) {
        plan = bottom_up(&plan, &mut |plan| Ok(before_exploding::take_parts_first(plan)))?;
    }
    plan = bottom_up(&prune::prune(&plan, &NoCaches)?, &mut |plan| Ok(projections::merge(plan)))?;
    Ok(share::share_repeats(&plan))
}

struct Optimizer<'a> {
    settings: &'a Settings,
}

impl Optimizer<'_> {
    fn call(&self, name: &str, args: impl IntoIterator<Item = Expr>) -> Result<Expr> {
        firesteel_functions::call(name, args.into_iter().collect(), self.settings)
    }
}

fn map_inputs(plan: &Logical, change: &mut dyn FnMut(&Logical) -> Result<Logical>) -> Result<Logical> {
    Ok(plan.with_inputs(descend(|| plan.inputs().iter().map(change).collect::<Result<_>>())?))
}

fn bottom_up(plan: &Logical, rule: &mut dyn FnMut(Logical) -> Result<Logical>) -> Result<Logical> {
    let plan = map_inputs(plan, &mut |input| bottom_up(input, rule))?;
    rule(plan)
}
