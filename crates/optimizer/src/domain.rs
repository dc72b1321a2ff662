//! Unnests any subquery, as in Neumann and Kemper's "Unnesting Arbitrary Queries".
//!
//! The domain is the distinct values of the outer columns. The subquery is rewritten to give its rows for all of
//! them at once, each row beside the values that it is for, and is then joined back on those values.

use firesteel_expr::{Column, ColumnId, ColumnSet, Expr, SortKey};
use firesteel_logical::{Join, JoinKind, Logical, Named, Node, WindowCall};
use firesteel_types::{Result, descend, unsupported};

use crate::Optimizer;
use crate::decorrelate::{depends_on, set_aside, with_empty_groups};

struct Domain {
    left: Logical,
    outer: Vec<Column>,
    ids: ColumnSet,
}

/// A plan, and its columns that hold the outer values.
type Widened = (Logical, Vec<Column>);

impl Domain {
    fn values(&self) -> Widened {
        let keys = self.outer.iter().map(|column| Named::fresh(column.expr())).collect();
        let plan = self.left.clone().under(Node::Aggregate { keys, calls: Vec::new() });
        (plan.clone(), plan.columns().to_vec())
    }

    fn localize(&self, node: &Node, held: &[Column]) -> Node {
        let local =
            |id: ColumnId| self.outer.iter().position(|column| column.id == id).map(|position| held[position].expr());
        node.map_exprs(&mut |expr| expr.substitute(&local))
    }

    fn fresh_columns(&self) -> Vec<Column> {
        self.outer.iter().map(|column| Column::fresh(column.data_type.clone(), true)).collect()
    }
}

impl Optimizer<'_> {
    pub(crate) fn join_on_domain(&self, mut left: Logical, right: &Logical, mut join: Join) -> Result<Logical> {
        if left.is_volatile() && !left.is_correlated() {
            left = left.clone().under(Node::Shared { id: ColumnId::fresh(), columns: left.columns().to_vec() });
        }
        let ids = left.id_set();
        let outer: Vec<Column> =
            right.outer_columns().iter().filter(|column| ids.contains(&column.id)).cloned().collect();
        let domain = Domain { left, ids, outer };
        let (right, held) = self.widen(right, &domain)?;
        join.conditions.extend(self.same_values(&domain.outer, &held)?);
        Ok(domain.left.join(right, join))
    }

    fn same_values(&self, a: &[Column], b: &[Column]) -> Result<Vec<Expr>> {
        a.iter().zip(b).map(|(a, b)| self.call("identical", [a.expr(), b.expr()])).collect()
    }

    fn widen(&self, plan: &Logical, domain: &Domain) -> Result<Widened> {
        if !depends_on(plan, &domain.ids) {
            let (values, held) = domain.values();
            return Ok((plan.clone().join(values, Join::new(JoinKind::Inner, Vec::new())), held));
        }
        descend(|| match plan.node() {
            Node::Join(join) => self.widen_join(plan, join, domain),
            Node::Union(columns) => {
                let input = |input: &Logical| {
                    self.widen(input, domain).map(|(widened, held)| widened.select(&[input.columns(), &held].concat()))
                };
                let held = domain.fresh_columns();
                Ok((
                    Logical::new(
                        Node::Union([columns.as_slice(), &held].concat()),
                        plan.inputs().iter().map(input).collect::<Result<_>>()?,
                    ),
                    held,
                ))
            }
            Node::Limit { skip, fetch } => self.widen_limit(&plan.inputs()[0], *skip, *fetch, domain),
            Node::Sort { .. } | Node::Repartition { .. } => self.widen(&plan.inputs()[0], domain),
            Node::Filter(_)
            | Node::Project(_)
            | Node::Aggregate { .. }
            | Node::Window { .. }
            | Node::Expand { .. }
            | Node::Call { .. }
            | Node::Generate { .. } => self.widen_unary(plan, domain),
            _ => Err(unsupported!("outer columns below a sample, a tail or a recursive query")),
        })
    }

    fn widen_unary(&self, plan: &Logical, domain: &Domain) -> Result<Widened> {
        let (input, mut held) = self.widen(&plan.inputs()[0], domain)?;
        let mut node = domain.localize(plan.node(), &held);
        match &mut node {
            Node::Project(outputs) => outputs.extend(held.iter().map(Named::pass)),
            Node::Window { partition, .. } => partition.extend(held.iter().map(Column::expr)),
            Node::Expand { rows, columns } => {
                rows.iter_mut().for_each(|row| row.extend(held.iter().map(Column::expr)));
                held = domain.fresh_columns();
                columns.extend(held.iter().cloned());
            }
            Node::Aggregate { keys, calls } if keys.is_empty() => {
                // Values for which there are no rows must still give one.
                let (calls, results) = set_aside(calls);
                let groups =
                    input.under(Node::Aggregate { keys: held.iter().map(Named::pass).collect(), calls: calls.clone() });
                let (values, all) = domain.values();
                let joined = values.join(groups, Join::new(JoinKind::Left, self.same_values(&all, &held)?));
                return Ok((with_empty_groups(joined, &calls, &results), all));
            }
            Node::Aggregate { keys, .. } => keys.extend(held.iter().map(Named::pass)),
            _ => {}
        }
        Ok((input.under(node), held))
    }

    /// A limit for each outer value is a filter on row numbers.
    fn widen_limit(&self, input: &Logical, skip: usize, fetch: Option<usize>, domain: &Domain) -> Result<Widened> {
        let (widened, held) = self.widen(input, domain)?;
        let order = match domain.localize(input.node(), &held) {
            Node::Sort { keys, .. } => keys,
            _ => vec![SortKey { expr: Expr::literal(0), descending: false, nulls_first: true }],
        };
        let call = WindowCall::running(self.call("row_number", [])?);
        let number = Column { id: call.id, data_type: call.call.data_type().clone(), nullable: false }.expr();
        let bounds = std::iter::once((">", skip)).chain(fetch.map(|fetch| ("<=", skip + fetch)));
        let within = bounds
            .map(|(comparison, bound)| self.call(comparison, [number.clone(), Expr::literal(bound as i64)]))
            .collect::<Result<_>>()?;
        let partition = held.iter().map(Column::expr).collect();
        Ok((widened.under(Node::Window { partition, order, calls: vec![call] }).filter(within), held))
    }

    fn widen_join(&self, plan: &Logical, join: &Join, domain: &Domain) -> Result<Widened> {
        let (left, right) = (&plan.inputs()[0], &plan.inputs()[1]);
        let joined = |left: Logical, right: Logical, join: Join, held: Vec<Column>| {
            (Logical::new(domain.localize(&Node::Join(join), &held), vec![left, right]), held)
        };
        if !depends_on(right, &domain.ids) && !matches!(join.kind, JoinKind::Right | JoinKind::Full) {
            let (left, held) = self.widen(left, domain)?;
            return Ok(joined(left, right.clone(), join.clone(), held));
        }
        if !depends_on(left, &domain.ids) && matches!(join.kind, JoinKind::Inner | JoinKind::Right) {
            let (right, held) = self.widen(right, domain)?;
            return Ok(joined(left.clone(), right, join.clone(), held));
        }
        let ((left, left_held), (right, right_held)) = (self.widen(left, domain)?, self.widen(right, domain)?);
        let conditions = [join.conditions.clone(), self.same_values(&left_held, &right_held)?].concat();
        let (plan, left_held) = joined(left, right, Join { conditions, ..join.clone() }, left_held);
        Ok(match join.kind {
            JoinKind::Right => (plan, right_held),
            JoinKind::Full => {
                let either: Vec<Named> = left_held
                    .iter()
                    .zip(&right_held)
                    .map(|(a, b)| Named::fresh(Expr::coalesce(vec![a.expr(), b.expr()])))
                    .collect();
                let held = either.iter().map(Named::column).collect();
                (plan.extend(either), held)
            }
            _ => (plan, left_held),
        })
    }
}
