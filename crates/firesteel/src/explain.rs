//! Plans as text.

use firesteel_logical::{Logical, Node};
use firesteel_operators::Partitions;
use firesteel_types::{Result, descend};

use crate::Frame;

/// A plan that uses its parts many times over is far longer as a tree than in memory.
const MAX_BYTES: usize = 1 << 20;

impl Frame {
    /// The physical plan, after the analyzed and the optimized ones if `extended`.
    pub fn explain(&self, extended: bool) -> Result<String> {
        let analyzed = self.relation.plan();
        let optimized = self.session.optimize(&analyzed)?;
        let mut text = String::new();
        for (title, plan) in [("Analyzed", &analyzed), ("Optimized", &optimized)].into_iter().filter(|_| extended) {
            text += &format!("== {title} Logical Plan ==\n");
            print_tree(plan, 0, &mut text);
            text.push('\n');
        }
        Ok(text
            + "== Physical Plan ==\n"
            + &self.session.engine().runtime.prepare(&optimized, Partitions::Any)?.describe())
    }
}

fn print_tree(plan: &Logical, depth: usize, text: &mut String) {
    if text.len() < MAX_BYTES {
        let exprs: Vec<_> = plan.node().exprs().iter().map(ToString::to_string).collect();
        let ids: Vec<_> = plan.columns().iter().map(|column| column.expr().to_string()).collect();
        *text +=
            &format!("{}{} [{}] -> [{}]\n", "  ".repeat(depth), title(plan.node()), exprs.join(", "), ids.join(", "));
        descend(|| plan.inputs().iter().for_each(|input| print_tree(input, depth + 1, text)));
    }
}

fn title(node: &Node) -> String {
    match node {
        Node::Scan { source, .. } => format!("Scan {}", source.describe()),
        Node::Values { batch, .. } => format!("Values of {} rows", batch.num_rows()),
        Node::Range { start, end, step, .. } => format!("Range from {start} to {end} by {step}"),
        Node::Join(join) => format!("Join {:?}", join.kind),
        Node::Limit { .. } | Node::Tail(_) | Node::Sample { .. } => format!("{node:?}"),
        Node::Project(_) => "Project".into(),
        Node::Filter(_) => "Filter".into(),
        Node::Aggregate { .. } => "Aggregate".into(),
        Node::Expand { .. } => "Expand".into(),
        Node::Window { .. } => "Window".into(),
        Node::Sort { .. } => "Sort".into(),
        Node::Union(_) => "Union".into(),
        Node::Generate { .. } => "Generate".into(),
        Node::Repartition { .. } => "Repartition".into(),
        Node::Observe { name, .. } => format!("Observe {name}"),
        Node::Recursive { .. } => "Recursive".into(),
        Node::Previous { .. } => "Previous".into(),
        Node::Shared { .. } => "Shared".into(),
    }
}
