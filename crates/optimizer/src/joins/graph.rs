//! A run of inner, semi and anti joins as a graph: the relations, and the conditions between them.

use firesteel_expr::{ColumnId, Expr};
use firesteel_logical::{Join, JoinKind, Logical, Named, Node};
use firesteel_types::descend;
use foldhash::HashMap;

use super::Planned;
use crate::Optimizer;

/// A set of relations, a bit for each.
pub type Set = u64;

const MAX_RELATIONS: usize = Set::BITS as usize;

pub struct Graph {
    pub relations: Vec<Planned>,
    /// The relations that only filter the others, by index.
    pub filters: HashMap<usize, Filtering>,
    pub classes: Vec<Class>,
    pub conditions: Vec<Condition>,
}

/// The right side of a semi or anti join. It can be applied to any set that holds what its conditions use.
pub struct Filtering {
    pub join: Join,
    pub requires: Set,
    pub selectivity: f64,
}

/// Expressions that are all equal, each of a different relation.
pub struct Class {
    pub members: Vec<(usize, Expr)>,
    pub relations: Set,
    /// How many values they have. As each member's count is an upper bound, it is the least of them.
    pub distinct: f64,
}

pub struct Condition {
    pub expr: Expr,
    pub relations: Set,
    pub selectivity: f64,
}

#[derive(Default)]
struct Parts {
    relations: Vec<Logical>,
    filters: Vec<(usize, Join)>,
    conditions: Vec<Expr>,
    /// Relations that were met and not yet added.
    pending: usize,
}

impl Parts {
    fn gather(&mut self, plan: &Logical) {
        let has_room = self.relations.len() + self.pending + 2 <= MAX_RELATIONS;
        match (plan.node(), plan.inputs()) {
            (Node::Join(join), [left, right])
                if has_room && matches!(join.kind, JoinKind::Inner | JoinKind::Semi | JoinKind::Anti) =>
            {
                self.pending += 1;
                descend(|| self.gather(left));
                self.pending -= 1;
                if join.kind == JoinKind::Inner {
                    descend(|| self.gather(right));
                    self.conditions.extend(join.conditions.iter().cloned());
                } else {
                    self.filters.push((self.relations.len(), join.clone()));
                    self.relations.push(right.clone());
                }
            }
            (Node::Project(outputs), [input])
                if outputs.iter().all(is_passed) && matches!(input.node(), Node::Join(_) | Node::Project(_)) =>
            {
                descend(|| self.gather(input));
            }
            _ => self.relations.push(plan.clone()),
        }
    }
}

fn is_passed(named: &Named) -> bool {
    named.expr.as_column() == Some(named.id)
}

impl Graph {
    /// `None` when there is no order to choose.
    pub fn of(plan: &Logical, optimizer: &Optimizer) -> Option<Self> {
        let mut parts = Parts::default();
        parts.gather(plan);
        if parts.relations.len() < 3 || parts.conditions.iter().any(Expr::is_volatile) {
            return None;
        }
        let owners: HashMap<ColumnId, usize> = parts
            .relations
            .iter()
            .enumerate()
            .flat_map(|(index, plan)| plan.ids().map(move |id| (id, index)))
            .collect();
        let set_of = |expr: &Expr| {
            expr.columns().iter().filter_map(|id| owners.get(id)).fold(0, |set: Set, index| set | 1 << index)
        };
        let relations = parts.relations.iter().map(|relation| optimizer.plan_joins(relation)).collect();
        let mut graph = Self { relations, filters: HashMap::default(), classes: Vec::new(), conditions: Vec::new() };
        for condition in parts.conditions {
            let joined = match condition.as_call() {
                Some(("=", [a, b])) if a.data_type().to_arrow() == b.data_type().to_arrow() => {
                    graph.equate([(set_of(a), a), (set_of(b), b)])
                }
                _ => false,
            };
            if !joined {
                let selectivity = crate::estimate::Estimate::default().guess(&condition);
                // One relation's own condition waits for its first join.
                graph.conditions.push(Condition { relations: set_of(&condition).max(1), expr: condition, selectivity });
            }
        }
        for (index, join) in parts.filters {
            let requires =
                (join.conditions.iter().fold(0, |set, condition| set | set_of(condition)) & !(1 << index)).max(1);
            let selectivity = graph.filtering_selectivity(index, &join, &set_of);
            graph.filters.insert(index, Filtering { join, requires, selectivity });
        }
        Some(graph)
    }

    /// Puts two expressions in one class, unless that would hold two of one relation.
    fn equate(&mut self, sides: [(Set, &Expr); 2]) -> bool {
        let position =
            |expr: &Expr| self.classes.iter().position(|class| class.members.iter().any(|(_, member)| member == expr));
        let known = sides.map(|(_, expr)| position(expr));
        let [a, b] = [0, 1].map(|side| known[side].map_or(sides[side].0, |index| self.classes[index].relations));
        if known[0].is_some() && known[0] == known[1] {
            return true;
        }
        if sides.iter().any(|(set, _)| set.count_ones() != 1) || a & b != 0 {
            return false;
        }
        let mut merged = Class { members: Vec::new(), relations: a | b, distinct: f64::MAX };
        for (set, expr) in sides {
            let relation = set.trailing_zeros() as usize;
            let (members, distinct) =
                match self.classes.iter().position(|class| class.members.iter().any(|(_, member)| member == expr)) {
                    Some(index) => {
                        let class = self.classes.remove(index);
                        (class.members, class.distinct)
                    }
                    None => (vec![(relation, expr.clone())], self.relations[relation].estimate.distinct(expr)),
                };
            merged.members.extend(members);
            merged.distinct = merged.distinct.min(distinct);
        }
        self.classes.push(merged);
        true
    }

    fn filtering_selectivity(&self, index: usize, join: &Join, set_of: &dyn Fn(&Expr) -> Set) -> f64 {
        let own = &self.relations[index].estimate;
        let covered = |condition: &Expr| {
            let ("=" | "<=>", [a, b]) = condition.as_call()? else { return None };
            let (theirs, ours) = if set_of(a) == 1 << index { (a, b) } else { (b, a) };
            let ours = self.relations.get(set_of(ours).trailing_zeros() as usize)?.estimate.distinct(ours);
            Some(own.rows.min(own.distinct(theirs)) / ours)
        };
        let matched = join.conditions.iter().filter_map(covered).fold(0.9, f64::min);
        if join.kind == JoinKind::Semi { matched } else { (1.0 - matched).max(0.2) }
    }
}
