//! Drops the columns that nobody reads, and reads cached data in the place of a plan whose needed columns it holds.

use firesteel_expr::{Column, ColumnSet, Expr};
use firesteel_logical::{Join, JoinKind, Logical, Named, Node};
use firesteel_types::arrow::{batch_of, schema_of};
use firesteel_types::{Result, descend};
use itertools::Itertools;

use crate::Caches;
use crate::conditions::{at_most_one_row, exactly_one_row};
use crate::projections::merge_side_by_side;

/// The result has exactly the plan's columns.
pub fn prune(plan: &Logical, caches: &dyn Caches) -> Result<Logical> {
    exactly(plan, plan.columns(), caches)
}

fn exactly(plan: &Logical, columns: &[Column], caches: &dyn Caches) -> Result<Logical> {
    Ok(at_least(plan, &columns.iter().map(|column| column.id).collect(), caches)?.select(columns))
}

fn kept<T: Clone>(items: &[T], positions: &[usize]) -> Vec<T> {
    positions.iter().map(|position| items[*position].clone()).collect()
}

fn cached(plan: &Logical, wanted: &[usize], caches: &dyn Caches) -> Option<Logical> {
    if caches.is_empty() {
        return None;
    }
    caches.find(plan.fingerprint()).into_iter().find_map(|(source, held)| {
        let field = |position: &usize| {
            Some((held.iter().position(|known| known == position)?, plan.columns()[*position].clone()))
        };
        Some(Logical::new(Node::Scan { source, fields: wanted.iter().map(field).collect::<Option<_>>()? }, Vec::new()))
    })
}

fn at_least(plan: &Logical, needed: &ColumnSet, caches: &dyn Caches) -> Result<Logical> {
    descend(|| {
        let wanted = plan.ids().positions(|id| needed.contains(&id)).collect_vec();
        if let Some(scan) = cached(plan, &wanted, caches) {
            return Ok(scan);
        }
        let inputs = plan.inputs();
        let node = match plan.node() {
            Node::Scan { source, fields } => Node::Scan { source: source.clone(), fields: kept(fields, &wanted) },
            Node::Values { batch, columns } if wanted.len() < columns.len() => {
                let columns = kept(columns, &wanted);
                let schema = schema_of(columns.iter().map(|column| &column.data_type));
                Node::Values { batch: batch_of(&schema, kept(batch.columns(), &wanted), batch.num_rows())?, columns }
            }
            Node::Project(outputs) => Node::Project(kept(outputs, &wanted)),
            Node::Expand { rows, columns } => Node::Expand {
                rows: rows.iter().map(|row| kept(row, &wanted)).collect(),
                columns: kept(columns, &wanted),
            },
            Node::Aggregate { keys, calls } => Node::Aggregate {
                keys: keys.clone(),
                calls: calls.iter().filter(|call| needed.contains(&call.id)).cloned().collect(),
            },
            Node::Window { partition, order, calls } => {
                let calls = calls.iter().filter(|call| needed.contains(&call.id)).cloned().collect_vec();
                if calls.is_empty() {
                    return at_least(&inputs[0], needed, caches);
                }
                Node::Window { partition: partition.clone(), order: order.clone(), calls }
            }
            Node::Join(join) if adds_nothing(join, &inputs[1], needed) => return at_least(&inputs[0], needed, caches),
            Node::Call { column, .. } if !needed.contains(&column.id) => return at_least(&inputs[0], needed, caches),
            Node::Union(columns) => {
                let inputs = inputs.iter().map(|input| exactly(input, &kept(input.columns(), &wanted), caches));
                return Ok(Logical::new(Node::Union(kept(columns, &wanted)), inputs.collect::<Result<_>>()?));
            }
            Node::Recursive { .. } | Node::Shared { .. } | Node::Observe { .. } | Node::MapPartitions { .. } => {
                return crate::map_inputs(plan, &mut |input| prune(input, caches));
            }
            other => other.clone(),
        };
        if matches!(&node, Node::Aggregate { keys, calls } if keys.is_empty() && calls.is_empty()) {
            return Ok(Logical::one_row());
        }
        let passes_columns = !matches!(node, Node::Project(_) | Node::Aggregate { .. } | Node::Expand { .. });
        let mut used = if passes_columns { needed.clone() } else { ColumnSet::default() };
        node.exprs().iter().for_each(|expr: &Expr| expr.add_columns_to(&mut used));

        // The right input goes first, since a lateral one uses the left's columns.
        let mut pruned = Vec::new();
        for input in inputs.iter().rev() {
            let input = at_least(input, &used, caches)?;
            if matches!(&node, Node::Join(join) if join.lateral) {
                used.extend(input.outer_columns().iter().map(|column| column.id));
            }
            pruned.insert(0, input);
        }
        Ok(match (node, pruned) {
            (Node::Project(outputs), mut pruned) => merge_side_by_side(pruned.remove(0).project(outputs)),
            // These hold or move whole rows, so they should get no column that only their input needed.
            (
                node @ (Node::Sort { .. } | Node::Window { .. } | Node::Repartition { .. } | Node::Generate { .. }),
                mut pruned,
            ) => {
                let input = pruned.remove(0);
                let outputs =
                    input.columns().iter().filter(|column| used.contains(&column.id)).map(Named::pass).collect();
                input.project(outputs).under(node)
            }
            (node, pruned) => Logical::new(node, pruned),
        })
    })
}

/// Whether a join keeps each left row once, and nobody reads what it adds.
fn adds_nothing(join: &Join, right: &Logical, needed: &ColumnSet) -> bool {
    match join.kind {
        JoinKind::Mark(id) => !needed.contains(&id),
        JoinKind::Single => right.ids().all(|id| !needed.contains(&id)),
        JoinKind::Inner => {
            join.keys.is_empty()
                && join.conditions.is_empty()
                && right.ids().all(|id| !needed.contains(&id))
                && exactly_one_row(right)
        }
        JoinKind::Left => right.ids().all(|id| !needed.contains(&id)) && at_most_one_row(right),
        _ => false,
    }
}
