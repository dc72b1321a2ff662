//! `observe`: aggregates over the rows that pass by.

use firesteel_expr::{Column, ColumnId};
use firesteel_logical::{Logical, Node};
use firesteel_plan::{self as ast, Grouping};
use firesteel_types::{Result, bail};

use crate::Analyzer;
use crate::relation::Relation;

impl Analyzer<'_> {
    pub(crate) fn observe(&mut self, input: Relation, name: &str, metrics: &[ast::Expr]) -> Result<Relation> {
        if metrics.is_empty() {
            bail!(Analysis, "INVALID_OBSERVED_METRICS.MISSING_NAME", "The observation `{name}` has no metrics.");
        }
        let id = ColumnId::fresh();
        let columns: Vec<Column> = input.named_columns();
        let passing = input
            .with_plan(Logical::new(Node::Previous { id, columns: columns.clone() }, Vec::new()))
            .edit(|parts| (parts.grouped, parts.transparent) = (None, false));
        let summary = self.select(passing, Some(&Grouping::keys([])), metrics, None)?;
        let node = Node::Observe {
            id,
            name: name.into(),
            metrics: summary.output.iter().map(|metric| metric.name.clone()).collect(),
            plan_id: None,
        };
        let plan = Logical::new(node, vec![input.logical.clone().select(&columns), summary.plan()]);
        Ok(input.with_plan(plan).edit(|parts| (parts.grouped, parts.transparent) = (None, false)))
    }
}
