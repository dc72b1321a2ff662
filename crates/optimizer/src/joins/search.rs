//! Finds the cheapest tree of joins for a graph: exactly when it is small, and greedily when it is not.

use std::rc::Rc;

use firesteel_logical::{Join, JoinKey, JoinKind};
use firesteel_types::descend;
use itertools::Itertools;

use super::graph::{Class, Graph, Set};
use super::{Planned, settle, with_keys};

const MAX_EXHAUSTIVE: usize = 10;

/// What a row costs, relative to one that a join gives.
const BUILD_COST: f64 = 2.0;
const PROBE_COST: f64 = 0.25;

struct Tree {
    set: Set,
    rows: f64,
    cost: f64,
    inputs: Option<(Rc<Tree>, Rc<Tree>)>,
}

pub(super) fn cheapest(graph: &Graph) -> Planned {
    let leaves = graph
        .relations
        .iter()
        .enumerate()
        .map(|(index, leaf)| Rc::new(Tree { set: 1 << index, rows: leaf.estimate.rows, cost: 0.0, inputs: None }));
    let leaves = leaves.collect_vec();
    let best = (leaves.len() <= MAX_EXHAUSTIVE).then(|| graph.exhaustive(&leaves)).flatten();
    graph.build(&best.unwrap_or_else(|| graph.greedy(leaves)))
}

fn crosses(relations: Set, a: Set, b: Set) -> bool {
    relations & a != 0 && relations & b != 0
}

impl Graph {
    /// Dynamic programming over the connected sets. `None` if the whole graph is not one.
    fn exhaustive(&self, leaves: &[Rc<Tree>]) -> Option<Rc<Tree>> {
        let mut best: Vec<Option<Rc<Tree>>> = vec![None; 1 << leaves.len()];
        leaves.iter().for_each(|leaf| best[leaf.set as usize] = Some(leaf.clone()));
        for set in (1..best.len()).filter(|set| set.count_ones() > 1) {
            let subsets = std::iter::successors(Some((set - 1) & set), |subset| Some(subset.checked_sub(1)? & set));
            let splits = subsets.filter(|left| left & set & set.wrapping_neg() != 0);
            let trees = splits.filter_map(|left| self.combine(best[left].as_ref()?, best[set ^ left].as_ref()?, false));
            best[set] = trees.min_by(|a, b| a.cost.total_cmp(&b.cost)).map(Rc::new);
        }
        best.pop().flatten()
    }

    /// Always makes the join that adds the fewest rows, and a cross product only when no other is left.
    fn greedy(&self, mut trees: Vec<Rc<Tree>>) -> Rc<Tree> {
        loop {
            let smallest = |allow_cross| {
                let joins = trees.iter().array_combinations().filter_map(|[a, b]| self.combine(a, b, allow_cross));
                joins.min_by(|a, b| a.rows.total_cmp(&b.rows))
            };
            let Some(joined) = smallest(false).or_else(|| smallest(true)) else { return trees.swap_remove(0) };
            trees.retain(|tree| tree.set & joined.set == 0);
            trees.insert(0, Rc::new(joined));
        }
    }

    fn filtering(&self, set: Set) -> Option<&super::graph::Filtering> {
        self.filters.get(&(set.trailing_zeros() as usize)).filter(|_| set.count_ones() == 1)
    }

    /// The conditions that become decidable when two sets meet.
    fn conditions_between(&self, a: Set, b: Set) -> impl Iterator<Item = &super::graph::Condition> {
        let applied_in = |relations: Set, side: Set| relations & !side == 0 && side.count_ones() > 1;
        self.conditions.iter().filter(move |condition| {
            condition.relations & !(a | b) == 0
                && !applied_in(condition.relations, a)
                && !applied_in(condition.relations, b)
        })
    }

    fn combine(&self, a: &Rc<Tree>, b: &Rc<Tree>, allow_cross: bool) -> Option<Tree> {
        let (left, right) = if self.filtering(a.set).is_some() { (b, a) } else { (a, b) };
        let selectivity: f64 =
            self.conditions_between(left.set, right.set).map(|condition| condition.selectivity).product();
        let (rows, compared) = match self.filtering(right.set) {
            _ if self.filtering(left.set).is_some() => return None,
            Some(filter) if filter.requires & !left.set != 0 => return None,
            Some(filter) => (left.rows * filter.selectivity, 0.0),
            None => {
                let keys = self.classes.iter().filter(|class| crosses(class.relations, a.set, b.set)).collect_vec();
                let related = || {
                    self.conditions_between(a.set, b.set).any(|condition| crosses(condition.relations, a.set, b.set))
                };
                if keys.is_empty() && !allow_cross && !related() {
                    return None;
                }
                let pairs = a.rows * b.rows / self.key_combinations(&keys, a.set, b.set);
                (pairs * selectivity, pairs)
            }
        };
        let work = BUILD_COST * a.rows.min(b.rows) + PROBE_COST * a.rows.max(b.rows) + rows.max(compared);
        Some(Tree {
            set: a.set | b.set,
            rows: rows.max(1.0),
            cost: a.cost + b.cost + work,
            inputs: Some((left.clone(), right.clone())),
        })
    }

    /// Several keys between the same two tables are one composite key, with no more values than either has rows.
    fn key_combinations(&self, keys: &[&Class], a: Set, b: Set) -> f64 {
        let independent: f64 = keys.iter().map(|class| class.distinct).product();
        let holding_all = keys.iter().fold(Set::MAX, |set, class| set & class.relations) & (a | b);
        if keys.len() < 2 || !crosses(holding_all, a, b) {
            return independent;
        }
        let tables = self.relations.iter().enumerate().filter(|(index, _)| holding_all >> index & 1 == 1);
        tables.map(|(_, table)| table.estimate.unfiltered_rows).fold(independent, f64::min)
    }

    fn build(&self, tree: &Tree) -> Planned {
        let Some((a, b)) = &tree.inputs else { return self.relations[tree.set.trailing_zeros() as usize].clone() };
        let (mut left, right) = descend(|| (self.build(a), self.build(b)));
        let conditions = self.conditions_between(a.set, b.set).map(|condition| condition.expr.clone()).collect();
        let join = match self.filtering(b.set) {
            Some(filter) => {
                if !Vec::is_empty(&conditions) {
                    left = Planned::of(left.plan.filter(conditions), left.estimate);
                }
                filter.join.clone()
            }
            None => {
                // The largest table's column is the one that gains most from a filter made at run time.
                let member = |class: &Class, set: Set| {
                    let within = class.members.iter().filter(|(index, _)| set >> index & 1 == 1);
                    within
                        .max_by_key(|(index, _)| self.relations[*index].estimate.rows as u64)
                        .map(|(_, expr)| expr.clone())
                };
                let key = |class| {
                    Some(JoinKey { left: member(class, a.set)?, right: member(class, b.set)?, nulls_match: false })
                };
                Join { keys: self.classes.iter().filter_map(key).collect(), ..Join::new(JoinKind::Inner, conditions) }
            }
        };
        let join = with_keys(join, &left.plan, &right.plan);
        settle(left, right, join, tree.rows)
    }
}
