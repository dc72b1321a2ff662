//! Aggregates and windows, which need the rows of a group in one partition.

use firesteel_expr::{ColumnSet, Expr, Kernel};
use firesteel_logical::{AggregateCall, Logical, Named, Node};
use firesteel_operators::distinct_in_two_levels;
use firesteel_optimizer::stages_of;
use firesteel_types::Result;

use super::{Part, Planner, Want};

/// Computes a node's volatile values below it: once, in the partition that each row comes from.
pub(super) fn settle_volatile(part: Part, node: &Node) -> (Part, Node) {
    let mut settled = Vec::new();
    let is_per_row =
        |expr: &Expr| expr.as_function().is_none_or(|it| matches!(it.kernel, Kernel::Rows(_) | Kernel::Lazy(_)));
    let node = node.map_exprs(&mut |expr| {
        let mut settle = |value: &Expr| settled.push_mut(Named::fresh(value.clone())).column().expr();
        expr.replace(&mut |value| (value.is_volatile() && is_per_row(value)).then(|| settle(value)))
    });
    let outputs = part.plan.columns().iter().map(Named::pass);
    let all = (!settled.is_empty()).then(|| Node::Project(outputs.chain(settled).collect()));
    (all.into_iter().fold(part, Part::under), node)
}

fn exprs_of(keys: &[Named]) -> Vec<Expr> {
    keys.iter().map(|key| key.expr.clone()).collect()
}

impl Planner {
    pub(super) async fn group(&self, node: &Node, input: &Logical, want: &Want) -> Result<Part> {
        let part = self.plan(input, want.below_exchange(node)).await?;
        if self.stays(&part) {
            return Ok(part.under(node.clone()));
        }
        let (mut part, node) = settle_volatile(part, node);
        let steps = match &node {
            Node::Aggregate { keys, calls } if !part.is_clustered_by(&exprs_of(keys)) => {
                distinct_in_two_levels(keys, calls)?
            }
            _ => Vec::new(),
        };
        for step in if steps.is_empty() { vec![node] } else { steps } {
            part = match step {
                Node::Aggregate { keys, calls } => self.aggregate(part, keys, calls, want).await?,
                Node::Window { ref partition, .. } => {
                    let clustered = self.cluster_by(part, partition.clone(), want).await?;
                    self.in_place(clustered, step, Some(&want.needed)).await?
                }
                narrow => part.under(narrow),
            };
        }
        Ok(Part { is_recut: true, ..part })
    }

    async fn aggregate(
        &self,
        mut part: Part,
        mut keys: Vec<Named>,
        mut calls: Vec<AggregateCall>,
        want: &Want,
    ) -> Result<Part> {
        let must_move = !self.stays(&part) && !part.is_clustered_by(&exprs_of(&keys));
        if let Some((first, last)) = must_move.then(|| stages_of(&calls)).flatten() {
            let passed = keys.iter().map(|key| Named::pass(&key.column())).collect();
            part = self.in_place(part, Node::Aggregate { keys, calls: first }, None).await?;
            (keys, calls) = (passed, last);
        }
        let clustered = self.cluster_by(part, exprs_of(&keys), want).await?;
        self.in_place(clustered, Node::Aggregate { keys, calls }, None).await
    }

    /// A node of one input, on each partition alone.
    pub(super) async fn in_place(&self, part: Part, node: Node, needed: Option<&ColumnSet>) -> Result<Part> {
        let (routes, rows) = part.after(&node);
        let done = self.on_each_partition(node, vec![part], needed).await?;
        Ok(Part { rows, ..done.routed_by(&routes) })
    }
}
