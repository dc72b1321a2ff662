//! `zip`: the columns of two frames that only add columns to the same rows.

use firesteel_expr::{Column, ColumnId, Expr};
use firesteel_logical::{Logical, Named, Node};
use firesteel_types::{Result, bail};
use foldhash::HashMap;

use crate::Analyzer;
use crate::expression::Resolved;
use crate::relation::Relation;

/// The plan, and those below it that have the same rows.
fn same_rows(plan: &Logical) -> Vec<&Logical> {
    let below = |plan: &&'_ Logical| matches!(plan.node(), Node::Project(_) | Node::Call { .. });
    std::iter::successors(Some(plan), |plan| Some(*plan).filter(below).map(|plan| &plan.inputs()[0])).collect()
}

impl Analyzer<'_> {
    /// Does the right's steps again, on top of the left's.
    pub(crate) fn zip(left: &Relation, right: &Relation) -> Result<Relation> {
        let (lefts, mut rights) = (same_rows(&left.logical), same_rows(&right.logical));
        let Some((ours, theirs)) = lefts.last().zip(rights.pop()).filter(|(a, b)| a.fingerprint() == b.fingerprint())
        else {
            bail!(Analysis, "ZIP_PLANS_NOT_MERGEABLE", "`zip` needs two DataFrames that differ only in their columns.")
        };
        let mut known: HashMap<ColumnId, Expr> = theirs.ids().zip(ours.columns().iter().map(Column::expr)).collect();
        let mut plan = left.logical.clone();
        for step in rights.into_iter().rev() {
            let mut node = step.node().map_exprs(&mut |expr| expr.substitute(&|id| known.get(&id).cloned()));
            node.ids_mut(&mut |id| *id = ColumnId::fresh());
            let added: Vec<Column> = match &node {
                Node::Project(outputs) => outputs.iter().map(Named::column).collect(),
                Node::Call { column, .. } => vec![column.clone()],
                _ => Vec::new(),
            };
            known.extend(step.ids().skip(step.columns().len() - added.len()).zip(added.iter().map(Column::expr)));
            plan = if let Node::Project(outputs) = node { plan.extend(outputs) } else { plan.under(node) };
        }
        let moved = right
            .output
            .iter()
            .map(|attribute| Resolved { expr: known[&attribute.column.id].clone(), ..Resolved::of(attribute) });
        Ok(Self::named(left, plan, left.output.iter().map(Resolved::of).chain(moved).collect()))
    }
}
