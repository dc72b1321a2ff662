//! Turns a lateral join, whose right side runs once for each left row, into ordinary joins.
//!
//! Mostly the outer columns are only compared in filters, which can move up into the join's condition.
//! Every other shape is joined to its domain, the distinct outer values: see [`crate::domain`].

use firesteel_expr::{ColumnId, ColumnSet, Expr};
use firesteel_logical::{AggregateCall, Join, JoinKind, Logical, Named, Node};
use firesteel_types::{DataType, Literal, Result, Value, descend};

use crate::Optimizer;
use crate::conditions::{as_key, exactly_one_row, uses_any, uses_only};

pub fn depends_on(plan: &Logical, outer: &ColumnSet) -> bool {
    plan.outer_columns().iter().any(|column| outer.contains(&column.id))
}

/// After a left join to groups: the aggregates' values, with what each gives for no rows where a group was missing.
pub fn with_empty_groups(joined: Logical, calls: &[AggregateCall], results: &[ColumnId]) -> Logical {
    let found = joined.columns()[joined.columns().len() - calls.len()..].to_vec();
    let value = |((call, column), id): ((&AggregateCall, firesteel_expr::Column), &ColumnId)| {
        let for_no_rows = match call.call.data_type() {
            DataType::Long if !call.call.nullable() => Value::Int(0),
            DataType::Array(..) if !call.call.nullable() => Value::Array(Vec::new()),
            _ => return Named { id: *id, expr: column.expr() },
        };
        Named {
            id: *id,
            expr: Expr::coalesce(vec![column.expr(), Expr::literal(Literal::new(for_no_rows, column.data_type))]),
        }
    };
    joined.extend(calls.iter().zip(found).zip(results).map(value).collect())
}

/// The calls under new ids, and their old ids.
pub fn set_aside(calls: &[AggregateCall]) -> (Vec<AggregateCall>, Vec<ColumnId>) {
    calls.iter().map(|call| (AggregateCall { id: ColumnId::fresh(), ..call.clone() }, call.id)).unzip()
}

impl Optimizer<'_> {
    pub(crate) fn decorrelate(&self, plan: Logical) -> Result<Logical> {
        match (plan.node(), plan.inputs()) {
            (Node::Join(join), [left, right]) if join.lateral => {
                Ok(self.unnest(left.clone(), right, Join { lateral: false, ..join.clone() })?.select(plan.columns()))
            }
            // Checked for a second row on its own, the value is one row that joins can be ordered around.
            (Node::Join(join), [left, right])
                if join.kind == JoinKind::Single && join.conditions.is_empty() && !exactly_one_row(left) =>
            {
                Ok(left
                    .clone()
                    .join(Logical::one_row().join(right.clone(), join.clone()), Join::new(JoinKind::Inner, Vec::new())))
            }
            _ => Ok(plan),
        }
    }

    /// The result has at least the join's columns.
    fn unnest(&self, left: Logical, right: &Logical, mut join: Join) -> Result<Logical> {
        let outer = left.id_set();
        let adds_columns = matches!(join.kind, JoinKind::Single | JoinKind::Left);
        if adds_columns && join.conditions.is_empty() && exactly_one_row(right) {
            join.kind = JoinKind::Inner;
        }
        if join.kind == JoinKind::Inner && right.columns().is_empty() && exactly_one_row(right) {
            return Ok(left.filter(join.conditions));
        }
        if !depends_on(right, &outer) {
            return Ok(left.join(right.clone(), join));
        }
        let asks_existence = !adds_columns && join.kind != JoinKind::Inner;
        let below = |join: Join| descend(|| self.unnest(left.clone(), &right.inputs()[0], join));
        let unconditional = || below(Join::new(JoinKind::Inner, Vec::new()));
        match right.node() {
            Node::Sort { .. } => return below(join),
            Node::Limit { skip: 0, fetch: Some(1..) } if asks_existence && join.conditions.is_empty() => {
                return below(join);
            }
            Node::Project(outputs) if join.kind == JoinKind::Inner => {
                let computed =
                    outputs.iter().filter(|named| named.expr.as_column() != Some(named.id)).cloned().collect();
                return Ok(unconditional()?.extend(computed).filter(join.conditions));
            }
            Node::Filter(_) | Node::Generate { .. } | Node::Call { .. } if join.kind == JoinKind::Inner => {
                return Ok(unconditional()?.under(right.node().clone()).filter(join.conditions));
            }
            Node::Aggregate { keys, calls } if keys.is_empty() && join.kind == JoinKind::Inner => {
                let (calls, results) = set_aside(calls);
                let aggregate =
                    right.inputs()[0].clone().under(Node::Aggregate { keys: Vec::new(), calls: calls.clone() });
                if let Some((groups, conditions)) = self.grouped_by_outer(&aggregate, &outer)? {
                    let joined = left.join(groups, Join::new(JoinKind::Left, conditions));
                    return Ok(with_empty_groups(joined, &calls, &results).filter(join.conditions));
                }
            }
            _ => {}
        }
        match self.pull_up(right, &outer)? {
            Some((independent, conditions)) => {
                join.conditions.splice(0..0, conditions);
                Ok(left.join(independent, join))
            }
            None => self.join_on_domain(left, right, join),
        }
    }

    /// The plan without its filters on outer columns, and those filters, whose own columns it then gives too.
    fn pull_up(&self, plan: &Logical, outer: &ColumnSet) -> Result<Option<(Logical, Vec<Expr>)>> {
        if !depends_on(plan, outer) {
            return Ok(Some((plan.clone(), Vec::new())));
        }
        let computes_from_outer = plan.node().exprs().iter().any(|expr| uses_any(expr, outer));
        let from_input = |index: usize| descend(|| self.pull_up(&plan.inputs()[index], outer));
        let separate = |conditions: &[Expr], pulled: &mut Vec<Expr>| {
            let (correlated, local): (Vec<_>, Vec<_>) =
                conditions.iter().cloned().partition(|part| uses_any(part, outer));
            pulled.extend(correlated);
            local
        };
        Ok(match plan.node() {
            Node::Filter(condition) => from_input(0)?
                .map(|(input, mut pulled)| (input.filter(separate(condition.conjuncts(), &mut pulled)), pulled)),
            Node::Project(outputs) if !computes_from_outer => from_input(0)?.map(|(input, pulled)| {
                let computed =
                    outputs.iter().filter(|named| named.expr.as_column() != Some(named.id)).cloned().collect();
                (input.extend(computed), pulled)
            }),
            Node::Aggregate { keys, .. } if !keys.is_empty() => self.grouped_by_outer(plan, outer)?,
            Node::Join(join) if join.kind == JoinKind::Inner => {
                from_input(0)?.zip(from_input(1)?).map(|((left, mut pulled), (right, more))| {
                    pulled.extend(more);
                    let conditions = separate(&join.conditions, &mut pulled);
                    (left.join(right, Join { conditions, ..join.clone() }), pulled)
                })
            }
            Node::Join(join)
                if !matches!(join.kind, JoinKind::Right | JoinKind::Full)
                    && !computes_from_outer
                    && !depends_on(&plan.inputs()[1], outer) =>
            {
                from_input(0)?.map(|(left, pulled)| (left.join(plan.inputs()[1].clone(), join.clone()), pulled))
            }
            _ => None,
        })
    }

    /// An aggregate whose input is tied to the outer row only by equalities can group by their inner sides instead.
    fn grouped_by_outer(&self, aggregate: &Logical, outer: &ColumnSet) -> Result<Option<(Logical, Vec<Expr>)>> {
        let Node::Aggregate { keys, calls } = aggregate.node() else { return Ok(None) };
        if aggregate.node().exprs().iter().any(|expr| uses_any(expr, outer)) {
            return Ok(None);
        }
        let Some((input, pulled)) = descend(|| self.pull_up(&aggregate.inputs()[0], outer))? else { return Ok(None) };
        let (inner, mut keys, mut conditions) = (input.id_set(), keys.clone(), Vec::new());
        for condition in pulled {
            match as_key(&condition, outer, &inner) {
                Some(key) => {
                    let group = keys.push_mut(Named::fresh(key.right)).column();
                    conditions.push(condition.with_args(vec![key.left, group.expr()]));
                }
                None if uses_only(&condition, outer) => conditions.push(condition),
                None => return Ok(None),
            }
        }
        Ok(Some((input.under(Node::Aggregate { keys, calls: calls.clone() }), conditions)))
    }
}
