//! Makes operators compare collated strings by their keys, so that nothing below here knows of collations.

use firesteel_expr::Expr;
use firesteel_logical::{AggregateCall, Logical, Named, Node, Scheme};
use firesteel_types::Result;

use crate::Optimizer;

impl Optimizer<'_> {
    pub(crate) fn compare_by_keys(&self, plan: Logical) -> Result<Logical> {
        let is_collated = |expr: &Expr| expr.data_type().has_collation();
        if !plan.node().exprs().iter().any(|expr| is_collated(expr) || expr.args().iter().any(is_collated)) {
            return Ok(plan);
        }
        let key = |expr: &Expr| self.call("collation_key", [expr.clone()]);
        let mut node = plan.node().clone();
        let compared: Vec<&mut Expr> = match &mut node {
            Node::Sort { keys, .. } | Node::Repartition { scheme: Scheme::Range(keys), .. } => {
                keys.iter_mut().map(|key| &mut key.expr).collect()
            }
            Node::Window { partition, order, .. } => {
                partition.iter_mut().chain(order.iter_mut().map(|key| &mut key.expr)).collect()
            }
            Node::Aggregate { keys, calls } => {
                for count in calls.iter_mut().filter(|call| call.distinct) {
                    count.call = count.call.with_args(count.call.args().iter().map(key).collect::<Result<_>>()?);
                }
                // A group shows the first of its spellings.
                for named in keys.iter_mut().filter(|named| is_collated(&named.expr)) {
                    calls.push(AggregateCall {
                        id: named.id,
                        call: self.call("first", [named.expr.clone()])?,
                        distinct: false,
                        filter: None,
                    });
                    *named = Named::fresh(key(&named.expr)?);
                }
                Vec::new()
            }
            _ => return Ok(plan),
        };
        for expr in compared {
            *expr = key(expr)?;
        }
        Ok(Logical::new(node, plan.inputs().to_vec()).select(plan.columns()))
    }
}
