//! The parts of expressions that are operators of their own: aggregates, windows, subqueries and generators.
//!
//! Resolving puts a column in the place of each and notes it here, after all that it depends on.
//! Then those that are really used are attached to the plan.

use firesteel_expr::{Column, ColumnId, ColumnSet, Expr};
use firesteel_logical::{AggregateCall, Join, JoinKind, Logical, Node};
use firesteel_types::Result;

#[derive(Clone, Debug)]
pub(crate) enum Item {
    Aggregate(AggregateCall),
    /// `grouping` or `grouping_id` of these keys, or of all.
    GroupingId {
        column: Column,
        keys: Vec<Expr>,
    },
    /// A window with one call, a generator, a Python call, or a projection of columns to add.
    Operator(Node),
    Subquery(Join, Logical),
}

impl Item {
    pub fn provides(&self) -> Vec<ColumnId> {
        match self {
            Self::Aggregate(call) => vec![call.id],
            Self::GroupingId { column, .. } => vec![column.id],
            Self::Subquery(Join { kind: JoinKind::Mark(id), .. }, _) => vec![*id],
            Self::Subquery(_, plan) => plan.ids().collect(),
            Self::Operator(node) => {
                let mut ids = Vec::new();
                node.clone().ids_mut(&mut |id| ids.push(*id));
                ids
            }
        }
    }

    pub fn uses(&self) -> ColumnSet {
        match self {
            Self::Aggregate(call) => columns_of(std::iter::once(&call.call).chain(&call.filter)),
            Self::GroupingId { .. } => ColumnSet::default(),
            Self::Operator(node) => columns_of(&node.exprs()),
            Self::Subquery(join, plan) => {
                let outer = plan.outer_columns().iter().map(|column| column.id);
                columns_of(&join.conditions).difference(&plan.id_set()).copied().chain(outer).collect()
            }
        }
    }

    pub fn is_window(&self) -> bool {
        matches!(self, Self::Operator(Node::Window { .. }))
    }

    pub fn is_aggregate(&self) -> bool {
        matches!(self, Self::Aggregate(_) | Self::GroupingId { .. })
    }
}

pub(crate) fn columns_of<'a>(exprs: impl IntoIterator<Item = &'a Expr>) -> ColumnSet {
    let mut columns = ColumnSet::default();
    exprs.into_iter().for_each(|expr| expr.add_columns_to(&mut columns));
    columns
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Hoisted(pub Vec<Item>);

impl Hoisted {
    /// The id of this aggregate, which equal calls share.
    pub fn aggregate(&mut self, call: Expr, distinct: bool, filter: Option<Expr>) -> ColumnId {
        let known = self.0.iter().find_map(|item| match item {
            Item::Aggregate(known) if (&known.call, known.distinct, &known.filter) == (&call, distinct, &filter) => {
                Some(known.id)
            }
            _ => None,
        });
        known.unwrap_or_else(|| {
            let id = ColumnId::fresh();
            self.0.push(Item::Aggregate(AggregateCall { id, call, distinct, filter }));
            id
        })
    }

    /// The items that these columns need, in order, not looking below those for which `stop` holds.
    pub fn needed_for(&self, mut columns: ColumnSet, stop: fn(&Item) -> bool) -> Hoisted {
        let mut needed = Vec::new();
        for item in self.0.iter().rev() {
            if item.provides().iter().any(|id| columns.contains(id)) {
                if !stop(item) {
                    columns.extend(item.uses());
                }
                needed.push(item.clone());
            }
        }
        needed.reverse();
        Hoisted(needed)
    }

    /// Whether an expression depends on an item that passes the test.
    pub fn reaches(&self, expr: &Expr, test: fn(&Item) -> bool) -> bool {
        self.0.iter().any(test) && self.needed_for(expr.columns(), |_| false).0.iter().any(test)
    }

    pub fn has(&self, test: fn(&Item) -> bool) -> bool {
        self.0.iter().any(test)
    }

    /// Adds the items' columns to a plan. Windows over the same partitions and order share one operator.
    pub fn attach(self, mut plan: Logical) -> Result<Logical> {
        let mut windows: Vec<Node> = Vec::new();
        let mut waiting = ColumnSet::default();
        for item in self.0 {
            if !waiting.is_disjoint(&item.uses()) {
                plan = windows.drain(..).fold(plan, Logical::under);
                waiting.clear();
            }
            match item {
                Item::Operator(Node::Window { partition, order, calls }) => {
                    waiting.extend(calls.iter().map(|call| call.id));
                    let alike = windows.iter_mut().find_map(|known| match known {
                        Node::Window { partition: by, order: ordered, calls }
                            if *by == partition && *ordered == order =>
                        {
                            Some(calls)
                        }
                        _ => None,
                    });
                    match alike {
                        Some(known) => known.extend(calls),
                        None => windows.push(Node::Window { partition, order, calls }),
                    }
                }
                Item::Operator(Node::Project(added)) => plan = plan.extend(added),
                Item::Operator(node) => plan = plan.under(node),
                Item::Subquery(join, subquery) => plan = plan.join(subquery, join),
                Item::Aggregate(_) | Item::GroupingId { .. } => return Err(misplaced(&item)),
            }
        }
        Ok(windows.into_iter().fold(plan, Logical::under))
    }
}

pub(crate) fn misplaced(item: &Item) -> firesteel_types::Error {
    match item {
        Item::GroupingId { .. } => {
            firesteel_types::error!(
                Analysis,
                "UNSUPPORTED_GROUPING_EXPRESSION",
                "`grouping` and `grouping_id` need GROUPING SETS, CUBE or ROLLUP."
            )
        }
        _ => firesteel_types::error!(
            Analysis,
            "UNSUPPORTED_EXPR_FOR_OPERATOR",
            "An aggregate, window or generator function is not allowed here."
        ),
    }
}
