//! Makes each grouping set of a large rollup or cube from the next finer one, rather than all from the finest.
//!
//! It starts from what [`crate::stages::before_expanding`] leaves: the finest groups with their states, expanded once
//! for each set and merged. Each set's states are shared by its own rows and by the sets that are made from it.

use firesteel_expr::{Column, ColumnId, Expr};
use firesteel_functions::{in_two_stages, over_one_row};
use firesteel_logical::{AggregateCall, Logical, Named, Node};
use itertools::Itertools;

use crate::renumber::renumber;

/// With fewer expanded rows than this, one aggregate is quicker than many.
const LEAST_ROWS: f64 = 100_000.0;
/// Each set's part of the plan holds a copy of all that is below it.
const MOST_SETS: usize = 32;

/// The groups of one set.
struct Level {
    /// The columns of the finest groups that its first columns stand for. The states are its last.
    keys: Vec<ColumnId>,
    plan: Logical,
    id: ColumnId,
}

impl Level {
    fn read(&self) -> Logical {
        let fresh = |column: &Column| Column { id: ColumnId::fresh(), ..column.clone() };
        renumber(&self.plan)
            .under(Node::Shared { id: self.id, columns: self.plan.columns().iter().map(fresh).collect() })
    }

    fn key(&self, rows: &Logical, id: ColumnId) -> Option<Expr> {
        Some(rows.columns()[self.keys.iter().position(|key| *key == id)?].expr())
    }

    /// The calls, each over its state in `rows`.
    fn merges(rows: &Logical, calls: &[AggregateCall]) -> Vec<Expr> {
        let states = &rows.columns()[rows.columns().len() - calls.len()..];
        calls.iter().zip(states).map(|(call, state)| call.call.with_args(vec![state.expr()])).collect()
    }

    fn coarser(&self, keys: &[ColumnId], calls: &[AggregateCall]) -> Option<Self> {
        let rows = self.read();
        let mut named: Vec<Named> =
            keys.iter().map(|id| self.key(&rows, *id).map(Named::fresh)).collect::<Option<_>>()?;
        // With no key, there would be a group even of no rows.
        named.extend(keys.is_empty().then(|| Named::fresh(Expr::literal(true))));
        let carried = |merge: &Expr| {
            let (call, state, _) = in_two_stages(merge)?;
            Some(AggregateCall { id: state.id, call, distinct: false, filter: None })
        };
        let calls = Self::merges(&rows, calls).iter().map(carried).collect::<Option<_>>()?;
        Some(Self {
            keys: keys.to_vec(),
            plan: rows.under(Node::Aggregate { keys: named, calls }),
            id: ColumnId::fresh(),
        })
    }

    /// The set's rows: these cells, then the results.
    fn results(&self, cells: &[&Expr], calls: &[AggregateCall]) -> Option<Logical> {
        let rows = self.read();
        let keys = cells.iter().map(|cell| cell.as_column().map_or(Some((*cell).clone()), |id| self.key(&rows, id)));
        let results = Self::merges(&rows, calls).iter().map(over_one_row).collect_vec();
        let outputs = keys.chain(results).map(|expr| expr.map(Named::fresh)).collect::<Option<_>>()?;
        Some(rows.project(outputs))
    }
}

/// `expanded_rows` is an estimate of the plan's input.
pub fn level_by_level(plan: &Logical, expanded_rows: f64) -> Option<Logical> {
    let (Node::Aggregate { keys, calls }, [expand]) = (plan.node(), plan.inputs()) else { return None };
    let (Node::Expand { rows, .. }, [finest]) = (expand.node(), expand.inputs()) else { return None };
    let Node::Aggregate { keys: finest_keys, .. } = finest.node() else { return None };
    if expanded_rows < LEAST_ROWS || rows.len() > MOST_SETS || !crate::share::is_stable(plan) {
        return None;
    }
    let place = |expr: &Expr| expand.ids().position(|id| expr.as_column() == Some(id));
    let places: Vec<usize> = keys.iter().map(|key| place(&key.expr)).collect::<Option<_>>()?;
    let sets: Vec<Vec<&Expr>> = rows.iter().map(|row| places.iter().map(|place| &row[*place]).collect()).collect();
    let is_constant = |cell: &Expr| cell.as_literal().is_some();
    let labels = (0..places.len()).filter(|key| sets.iter().all(|set| is_constant(set[*key]))).collect_vec();
    let are_apart = sets.iter().map(|set| labels.iter().map(|key| set[*key]).collect_vec()).all_unique();
    if !are_apart || !sets.iter().flatten().all(|cell| is_constant(cell) || cell.as_column().is_some()) {
        return None;
    }
    let state = |call: &AggregateCall| match call.call.as_call()? {
        ("merge", [state]) if call.filter.is_none() => {
            let place = place(state)?;
            rows.iter().map(|row| &row[place]).all_equal_value().ok().cloned().map(Named::fresh)
        }
        _ => None,
    };
    let passed = finest_keys.iter().map(|key| Some(Named::pass(&key.column())));
    let states = finest.clone().project(passed.chain(calls.iter().map(state)).collect::<Option<_>>()?);
    let mut levels =
        vec![Level { keys: finest.ids().take(finest_keys.len()).collect(), plan: states, id: ColumnId::fresh() }];
    let keys_of = |set: &[&Expr]| set.iter().filter_map(|cell| cell.as_column()).unique().collect_vec();
    let mut branches = Vec::new();
    for set in sets.iter().sorted_by_key(|set| std::cmp::Reverse(keys_of(set).len())) {
        let keys = keys_of(set);
        let mut level = levels.iter().rfind(|level| keys.iter().all(|key| level.keys.contains(key)))?;
        if level.keys.len() > keys.len() {
            level = levels.push_mut(level.coarser(&keys, calls)?);
        }
        branches.push(level.results(set, calls)?);
    }
    Some(Logical::new(Node::Union(plan.columns().to_vec()), branches))
}
