//! Aggregates in two stages, where a first one can shrink the rows before they are multiplied or joined.

use firesteel_expr::{Column, ColumnId, ColumnSet, Expr};
use firesteel_functions::{in_two_stages, is_simple_aggregate};
use firesteel_logical::{AggregateCall, Logical, Named, Node};
use foldhash::HashMap;

type Stages = (Vec<AggregateCall>, Vec<AggregateCall>);

/// The stages of calls that gain by being moved apart, and may have their rows in any order.
pub fn split(calls: &[AggregateCall]) -> Option<Stages> {
    calls.iter().all(|whole| is_simple_aggregate(&whole.call)).then(|| stages_of(calls))?
}

/// The calls of the first stage and of the last.
pub fn stages_of(calls: &[AggregateCall]) -> Option<Stages> {
    let stages = |whole: &AggregateCall| {
        let (first, state, last) = in_two_stages(&whole.call).filter(|_| !whole.distinct)?;
        Some((
            AggregateCall { id: state.id, call: first, ..whole.clone() },
            AggregateCall { id: whole.id, call: last, distinct: false, filter: None },
        ))
    };
    calls.iter().map(stages).collect()
}

pub fn inputs_of(calls: &[AggregateCall]) -> impl Iterator<Item = &Expr> {
    calls.iter().flat_map(|call| call.call.args().iter().chain(&call.filter))
}

/// Groups by these columns, which keep their ids.
pub fn first_stage(input: Logical, keys: &ColumnSet, calls: Vec<AggregateCall>) -> Logical {
    let keys = input.columns().iter().filter(|column| keys.contains(&column.id)).map(Named::pass).collect();
    input.under(Node::Aggregate { keys, calls })
}

/// A rollup or cube makes its finest groups first, and expands those rather than the rows.
pub fn before_expanding(plan: Logical) -> Logical {
    finest_groups_first(&plan).unwrap_or(plan)
}

fn finest_groups_first(plan: &Logical) -> Option<Logical> {
    let (Node::Aggregate { keys, calls }, [expand]) = (plan.node(), plan.inputs()) else { return None };
    let Node::Expand { rows, columns } = expand.node() else { return None };
    let same_in_all = |index: usize| rows.iter().all(|row| row[index] == rows[0][index]);
    let constant: HashMap<ColumnId, &Expr> = expand
        .ids()
        .enumerate()
        .filter(|(index, _)| same_in_all(*index))
        .map(|(index, id)| (id, &rows[0][index]))
        .collect();
    if expand.node().is_volatile()
        || !inputs_of(calls).all(|input| input.columns().iter().all(|id| constant.contains_key(id)))
    {
        return None;
    }
    let (first, last) = split(calls)?;
    let first = Node::Aggregate { keys: Vec::new(), calls: first }
        .map_exprs(&mut |expr| expr.substitute(&|id| constant.get(&id).copied().cloned()));
    let Node::Aggregate { calls: first, .. } = first else { return None };

    let kept: Vec<usize> = (0..columns.len())
        .filter(|index| keys.iter().any(|key| key.expr.columns().contains(&columns[*index].id)))
        .collect();
    let mut finest: Vec<Named> = Vec::new();
    let mut grouped = |cell: &Expr| match finest.iter().find(|key| key.expr == *cell) {
        _ if cell.is_foldable() => cell.clone(),
        Some(key) => key.column().expr(),
        None => finest.push_mut(Named::fresh(cell.clone())).column().expr(),
    };
    let mut rows: Vec<Vec<Expr>> =
        rows.iter().map(|row| kept.iter().map(|index| grouped(&row[*index])).collect()).collect();
    // With no keys, the first stage would make a row of none.
    let count = Some(finest.len()).filter(|count| *count > 0)?;
    let groups = expand.inputs()[0].clone().under(Node::Aggregate { keys: finest, calls: first });
    let states: &[Column] = &groups.columns()[count..];
    rows.iter_mut().for_each(|row| row.extend(states.iter().map(Column::expr)));
    let columns = kept.iter().map(|index| &columns[*index]).chain(states).cloned().collect();
    Some(
        groups.clone().under(Node::Expand { rows, columns }).under(Node::Aggregate { keys: keys.clone(), calls: last }),
    )
}
