//! Gives every column an id of its own, and removes the projections that only rename.
//!
//! An analyzed plan may hold one subtree several times. After this pass an id means one column in the whole plan.

use firesteel_expr::{Column, ColumnId, ColumnSet, Expr};
use firesteel_logical::{JoinKind, Logical, Named, Node};
use firesteel_types::descend;
use foldhash::HashMap;

type Renames = HashMap<ColumnId, ColumnId>;

/// The result has the plan's columns by position, under new ids.
pub fn renumber(plan: &Logical) -> Logical {
    by_position(plan, &Renames::default())
}

fn by_position(plan: &Logical, outer: &Renames) -> Logical {
    let (renumbered, renames) = walk(plan, outer);
    let mut seen = ColumnSet::default();
    let output = |column: &Column| {
        let column = Column { id: renames[&column.id], ..column.clone() };
        if seen.insert(column.id) { Named::pass(&column) } else { Named::fresh(column.expr()) }
    };
    renumbered.project(plan.columns().iter().map(output).collect())
}

fn rename(expr: &Expr, own: &Renames, outer: &Renames) -> Expr {
    expr.replace(&mut |part| {
        let old = part.as_column()?;
        let id = *own.get(&old).or_else(|| outer.get(&old))?;
        Some(Column { id, data_type: part.data_type().clone(), nullable: part.nullable() }.expr())
    })
}

/// The new plan, and the new id of each of the old one's columns.
fn walk(plan: &Logical, outer: &Renames) -> (Logical, Renames) {
    let (mut inputs, mut renames) = (Vec::new(), Renames::default());
    for (index, input) in plan.inputs().iter().enumerate() {
        let lent: Renames;
        let outer = match plan.node() {
            Node::Join(join) if join.lateral && index == 1 => {
                lent = outer.iter().chain(&renames).map(|(old, new)| (*old, *new)).collect();
                &lent
            }
            _ => outer,
        };
        if matches!(
            plan.node(),
            Node::Union(_)
                | Node::Recursive { .. }
                | Node::Shared { .. }
                | Node::Observe { .. }
                | Node::MapPartitions { .. }
        ) {
            let renumbered = descend(|| by_position(input, outer));
            renames.extend(input.ids().zip(renumbered.ids()).filter(|_| index == 0));
            inputs.push(renumbered);
        } else {
            let (renumbered, own) = descend(|| walk(input, outer));
            renames.extend(own);
            inputs.push(renumbered);
        }
    }
    let mut node = plan.node().map_exprs(&mut |expr| rename(expr, &renames, outer));
    match &mut node {
        Node::Project(outputs) => {
            let (outputs, renames) = without_aliases(outputs, &inputs[0]);
            return (inputs.remove(0).project(outputs), renames);
        }
        Node::Join(join) if matches!(join.kind, JoinKind::Semi | JoinKind::Anti | JoinKind::Mark(_)) => {
            let left = plan.inputs()[0].id_set();
            renames.retain(|id, _| left.contains(id));
        }
        Node::Aggregate { .. }
        | Node::MapPartitions { .. }
        | Node::Expand { .. }
        | Node::Union(_)
        | Node::Recursive { .. }
        | Node::Shared { .. } => renames.clear(),
        _ => {}
    }
    node.ids_mut(&mut |id| {
        let old = std::mem::replace(id, ColumnId::fresh());
        renames.insert(old, *id);
    });
    (Logical::new(node, inputs), renames)
}

fn without_aliases(outputs: &[Named], input: &Logical) -> (Vec<Named>, Renames) {
    let (own, mut seen, mut kept, mut renames) = (input.id_set(), ColumnSet::default(), Vec::new(), Renames::default());
    for named in outputs {
        let id = named.expr.as_column().filter(|id| own.contains(id)).unwrap_or_else(ColumnId::fresh);
        kept.extend(seen.insert(id).then(|| Named { id, expr: named.expr.clone() }));
        renames.insert(named.id, id);
    }
    (kept, renames)
}
