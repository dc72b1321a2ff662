//! A plan as indented text, for `EXPLAIN`.

use std::fmt;

use firesteel_expr::{Column, SortKey};
use firesteel_types::descend;
use itertools::Itertools;

use crate::{Logical, Named, Node, Scheme};

/// A plan that uses its parts many times over is far longer as a tree than in memory.
const MAX_LINES: usize = 5000;

impl fmt::Display for Logical {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write_tree(self, 0, &mut { MAX_LINES }, f)
    }
}

fn write_tree(plan: &Logical, depth: usize, lines_left: &mut usize, f: &mut fmt::Formatter<'_>) -> fmt::Result {
    if *lines_left == 0 {
        return Ok(());
    }
    *lines_left -= 1;
    writeln!(f, "{}{}", "  ".repeat(depth), describe(plan))?;
    descend(|| plan.inputs().iter().try_for_each(|input| write_tree(input, depth + 1, lines_left, f)))
}

fn definitions(outputs: &[Named]) -> String {
    let define = |named: &Named| {
        if named.expr.as_column() == Some(named.id) {
            named.id.to_string()
        } else {
            format!("{} AS {}", named.expr, named.id)
        }
    };
    outputs.iter().map(define).join(", ")
}

fn order(keys: &[SortKey]) -> String {
    keys.iter().map(|key| format!("{}{}", key.expr, if key.descending { " DESC" } else { "" })).join(", ")
}

fn describe(plan: &Logical) -> String {
    let ids = |columns: &[Column]| columns.iter().map(|column| column.id).join(", ");
    let own = ids(plan.columns());
    match plan.node() {
        Node::Scan { source, fields } => {
            let fields = fields
                .iter()
                .map(|(field, column)| format!("{}{}", source.fields()[*field].name, column.id))
                .join(", ");
            format!("Scan {} [{fields}]", source.describe())
        }
        Node::Values { batch, .. } => format!("Values {} rows [{own}]", batch.num_rows()),
        Node::Range { start, end, step, .. } => format!("Range ({start}, {end}, step {step}) [{own}]"),
        Node::Project(outputs) => format!("Project [{}]", definitions(outputs)),
        Node::Filter(condition) => format!("Filter {condition}"),
        Node::Join(join) => {
            let keys = join
                .keys
                .iter()
                .map(|key| format!("{} {} {}", key.left, if key.nulls_match { "<=>" } else { "=" }, key.right));
            let conditions = keys.chain(join.conditions.iter().map(ToString::to_string)).join(" AND ");
            format!(
                "Join {:?}{}, build {:?} [{conditions}]",
                join.kind,
                if join.lateral { " lateral" } else { "" },
                join.build
            )
        }
        Node::Aggregate { keys, calls } => {
            let calls = calls
                .iter()
                .map(|call| format!("{}{} AS {}", if call.distinct { "DISTINCT " } else { "" }, call.call, call.id))
                .join(", ");
            format!("Aggregate [{}] [{calls}]", definitions(keys))
        }
        Node::Expand { rows, .. } => format!("Expand {} ways [{own}]", rows.len()),
        Node::Window { partition, order: keys, calls } => {
            let calls = calls.iter().map(|call| format!("{} AS {}", call.call, call.id)).join(", ");
            format!("Window [{calls}] partitioned by [{}] ordered by [{}]", partition.iter().join(", "), order(keys))
        }
        Node::Sort { keys, global } => {
            format!("Sort [{}]{}", order(keys), if *global { "" } else { " within partitions" })
        }
        Node::Limit { skip, fetch } => {
            format!("Limit {}, offset {skip}", fetch.map_or("all".into(), |fetch| fetch.to_string()))
        }
        Node::Tail(rows) => format!("Tail {rows}"),
        Node::Union(_) => format!("Union [{own}]"),
        Node::Generate { elements, outer, columns } => {
            format!("Generate{} {elements} [{}]", if *outer { " outer" } else { "" }, ids(columns))
        }
        Node::Repartition { scheme, count } => {
            let scheme = match scheme {
                Scheme::ByValue(value) => format!("by {value}"),
                Scheme::Range(keys) => format!("by range of [{}]", order(keys)),
                other => format!("{other:?}"),
            };
            format!("Repartition {scheme}{}", count.map(|count| format!(", {count}")).unwrap_or_default())
        }
        Node::Sample { lower, upper, seed, .. } => format!("Sample {lower}..{upper}, seed {seed}"),
        Node::Observe { name, .. } => format!("Observe {name}"),
        Node::Recursive { id, .. } => format!("Recursive {id} [{own}]"),
        Node::Previous { id, .. } => format!("Previous {id} [{own}]"),
        Node::Shared { id, .. } => format!("Shared {id} [{own}]"),
        Node::Call { routine, args, column } => {
            format!("Call {}({}) AS {}", routine.name(), args.iter().join(", "), column.id)
        }
        Node::MapPartitions { routine, .. } => format!("MapPartitions {} [{own}]", routine.name()),
    }
}
