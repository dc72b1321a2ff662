//! Grouping, and expressions over groups.
//!
//! Grouping first makes an aggregate node with keys alone. The select list, `HAVING` and `ORDER BY` then each
//! resolve against the ungrouped input, add the aggregates that they use, and are rewritten over the keys.

use std::sync::Arc;

use firesteel_expr::{Column, ColumnId, ColumnSet, Expr, Op};
use firesteel_logical::{AggregateCall, Join, Logical, Named, Node};
use firesteel_types::{DataType, Error, Result, bail, descend, error, internal, unsupported};

use super::grouping_sets::Keys;
use crate::Analyzer;
use crate::expression::{SESSION_COLUMN, equivalent, unresolved_column};
use crate::hoisted::{Hoisted, Item, columns_of, misplaced};
use crate::level::Clause;
use crate::relation::Relation;

#[derive(Clone, Debug)]
pub(crate) struct Grouped {
    pub input: Relation,
    /// The subqueries and Python calls inside the keys, which a later clause may repeat.
    pub key_parts: Hoisted,
    /// The time window among the keys, which later clauses know by name.
    pub time_window: Option<(String, Expr)>,
    keys: Vec<(Expr, Column)>,
    /// A bit for each key that a row's set leaves out, the last key lowest.
    grouping_id: Option<Column>,
    inferred: bool,
    aggregate: Logical,
}

impl Grouped {
    pub fn is_key(&self, expr: &Expr) -> bool {
        self.keys.iter().any(|(key, _)| key == expr)
    }

    pub(super) fn renamed_keys(&self) -> impl Iterator<Item = (ColumnId, ColumnId)> {
        self.keys.iter().filter_map(|(key, column)| Some((key.as_column().filter(|id| *id != column.id)?, column.id)))
    }

    /// Puts the keys' columns in the place of their expressions.
    fn lift(&self, expr: &Expr) -> Expr {
        if let Some((_, column)) = self
            .keys
            .iter()
            .find(|(key, _)| equivalent(key, expr) && (!key.is_foldable() || self.grouping_id.is_some()))
        {
            return column.expr();
        }
        if expr.is_foldable() {
            return expr.clone();
        }
        let lifted = expr.with_args(descend(|| expr.args().iter().map(|arg| self.lift(arg)).collect()));
        let gained_nulls = lifted.args().iter().zip(expr.args()).any(|(new, old)| new.nullable() && !old.nullable());
        match lifted.op() {
            _ if !gained_nulls => lifted,
            Op::Coalesce => lifted.with_nullable(lifted.args().iter().all(Expr::nullable)),
            Op::Function(function) if !function.strict => lifted,
            _ => lifted.with_nullable(true),
        }
    }

    fn lift_item(&self, item: &Item) -> Item {
        match item {
            Item::Operator(node) => Item::Operator(node.map_exprs(&mut |expr| self.lift(expr))),
            Item::Subquery(join, plan) => {
                let key =
                    |id| self.keys.iter().find(|(key, _)| key.as_column() == Some(id)).map(|(_, column)| column.expr());
                let conditions = join.conditions.iter().map(|condition| self.lift(condition)).collect();
                Item::Subquery(Join { conditions, ..join.clone() }, plan.substitute_outer(&key))
            }
            other => other.clone(),
        }
    }

    fn ungrouped_column(&self, id: ColumnId, clause: Clause, visible: &Relation) -> Error {
        let name = self
            .input
            .output
            .iter()
            .find(|attribute| attribute.column.id == id)
            .map_or("?", |attribute| &attribute.name);
        match clause {
            Clause::Select if self.inferred && self.keys.is_empty() => {
                error!(
                    Analysis,
                    "UNRESOLVED_ALL_IN_GROUP_BY", "GROUP BY ALL cannot infer a key for `{name}`. List the keys."
                )
            }
            Clause::Select if self.keys.is_empty() => {
                error!(
                    Analysis,
                    "MISSING_GROUP_BY",
                    "`{name}` is selected beside an aggregate. Add GROUP BY, or compute the aggregate OVER a window."
                )
            }
            Clause::Select => error!(
                Analysis,
                "MISSING_AGGREGATION",
                "`{name}` is neither grouped nor aggregated. Add it to GROUP BY, or use any_value({name})."
            ),
            _ => unresolved_column(&[name.to_string()], &visible.output),
        }
    }
}

/// The items that `columns` need and that `plan` does not give yet.
fn still_needed(hoisted: &Hoisted, columns: ColumnSet, plan: &Logical, stop: fn(&Item) -> bool) -> Hoisted {
    let present = plan.id_set();
    let absent = hoisted.0.iter().filter(|item| item.provides().iter().all(|id| !present.contains(id)));
    Hoisted(absent.cloned().collect()).needed_for(columns, stop)
}

/// The name and the column of the time window that an item makes.
fn window_column(item: &Item) -> Option<(String, Expr)> {
    let Item::Operator(Node::Generate { elements, columns, .. }) = item else { return None };
    let DataType::Array(row, _) = elements.data_type() else { return None };
    let DataType::Struct(fields) = &**row else { return None };
    Some((fields.first()?.name.to_string(), columns.first()?.expr()))
}

/// Replaces the aggregate node deep in a plan, and passes its new columns up.
fn with_aggregate(plan: &Logical, old: &Logical, new: &Logical) -> Result<Logical> {
    if plan.address() == old.address() {
        return Ok(new.clone());
    }
    let mut inputs = plan.inputs().to_vec();
    let first = inputs.first_mut().ok_or_else(|| internal!("A grouped relation has lost its aggregate."))?;
    *first = descend(|| with_aggregate(first, old, new))?;
    let mut node = plan.node().clone();
    if let Node::Project(outputs) = &mut node {
        outputs.extend(new.columns()[old.columns().len()..].iter().map(Named::pass));
    }
    Ok(Logical::new(node, inputs))
}

impl Analyzer<'_> {
    /// A relation with a row for each group, and no names yet.
    pub(super) fn group(&self, input: &Relation, keys: Keys, hoisted: &Hoisted) -> Result<Relation> {
        let needed = still_needed(hoisted, columns_of(&keys.exprs), &input.logical, |_| false);
        if needed.has(|item| matches!(item, Item::Aggregate(_))) {
            bail!(Analysis, "GROUP_BY_AGGREGATE", "An aggregate cannot be a key of GROUP BY.");
        }
        if let Some(window) = needed.0.iter().find(|item| item.is_window()) {
            return Err(misplaced(window));
        }
        if let Some(key) = keys.exprs.iter().find(|key| key.data_type().contains(&|part| *part == DataType::Variant)) {
            bail!(
                Analysis,
                "GROUP_EXPRESSION_TYPE_IS_NOT_ORDERABLE",
                "A {} cannot be a key of GROUP BY.",
                key.data_type().sql()
            );
        }
        let time_window = needed.0.iter().find_map(window_column);
        let key_parts = Hoisted(
            needed.0.iter().filter(|item| !matches!(item, Item::Operator(Node::Generate { .. }))).cloned().collect(),
        );
        let mut plan = needed.attach(input.logical.clone())?;
        let comparable = |key: &Expr| match key.data_type().contains(&|part| matches!(part, DataType::Map(..))) {
            true => self.call("sort_maps", [key.clone()]),
            false => Ok(key.clone()),
        };
        let mut values = keys.exprs.iter().map(comparable).collect::<Result<Vec<_>>>()?;
        // A key that depends on a row's place is computed while the row is still there.
        for value in values.iter_mut().filter(|value| value.is_volatile()) {
            let settled = Named::fresh(value.clone());
            *value = settled.column().expr();
            plan = plan.extend(vec![settled]);
        }
        if let Some((_, session)) = time_window.as_ref().filter(|(name, _)| name == SESSION_COLUMN) {
            let place = values.iter().position(|key| key == session).filter(|_| keys.sets.is_none());
            let place =
                place.ok_or_else(|| unsupported!("a session window inside another key, or in grouping sets"))?;
            plan = self.merge_sessions(plan, &mut values, place)?;
        }
        let keep_id = |key: &Expr| Named {
            id: key.as_column().filter(|id| plan.id_set().contains(id)).unwrap_or_else(ColumnId::fresh),
            expr: key.clone(),
        };
        let mut named: Vec<Named> = values.iter().map(keep_id).collect();
        if let Some(sets) = &keys.sets {
            let count = keys.exprs.len();
            let row = |(position, set): (usize, &Vec<usize>)| {
                let key = |(index, key): (usize, &Expr)| {
                    if set.contains(&index) { key.clone() } else { Expr::null(key.data_type().clone()) }
                };
                let left_out = (0..count).fold(0_i64, |bits, index| bits << 1 | i64::from(!set.contains(&index)));
                // The position keeps a repeated set's rows apart.
                let labels = [Expr::literal(left_out), Expr::literal(position as i64)];
                plan.columns()
                    .iter()
                    .map(Column::expr)
                    .chain(values.iter().enumerate().map(key))
                    .chain(labels)
                    .collect()
            };
            let added = keys.exprs.iter().map(|key| Column::fresh(key.data_type().clone(), true));
            let added: Vec<Column> = added.chain([0, 1].map(|_| Column::fresh(DataType::Long, false))).collect();
            named = added.iter().map(Named::pass).collect();
            let expand = Node::Expand {
                rows: sets.iter().enumerate().map(row).collect(),
                columns: [plan.columns(), &added].concat(),
            };
            plan = plan.under(expand);
        }
        let grouping_id = named.get(keys.exprs.len()).map(Named::column);
        let paired = keys.exprs.into_iter().zip(named.iter().map(Named::column)).collect();
        let aggregate = plan.under(Node::Aggregate { keys: named, calls: Vec::new() });
        let grouped = Grouped {
            input: input.clone(),
            key_parts,
            time_window,
            keys: paired,
            grouping_id,
            inferred: keys.inferred,
            aggregate: aggregate.clone(),
        };
        Ok(Relation::new(aggregate, Vec::new()).edit(|parts| parts.grouped = Some(Arc::new(grouped))))
    }

    /// Rewrites `exprs` over the groups, and gives the relation with all that they need added.
    pub(super) fn after_grouping(
        &self,
        groups: &Relation,
        mut exprs: Vec<&mut Expr>,
        hoisted: &Hoisted,
        clause: Clause,
    ) -> Result<Relation> {
        let mut grouped = groups.grouped.as_deref().ok_or_else(|| internal!("The relation is not grouped."))?.clone();
        exprs.iter_mut().for_each(|expr| **expr = grouped.lift(expr));
        let mut used = columns_of(exprs.iter().map(|expr| &**expr));
        let lifted = Hoisted(hoisted.0.iter().map(|item| grouped.lift_item(item)).collect());

        let (mut calls, mut labels, mut later) = (Vec::new(), Vec::new(), Vec::new());
        for item in still_needed(&lifted, used.clone(), &groups.logical, Item::is_aggregate).0 {
            match item {
                Item::Aggregate(call) => calls.push(call),
                Item::GroupingId { column, keys } => {
                    labels.push(Named { id: column.id, expr: self.grouping_bits(&grouped, &column, &keys)? })
                }
                other => {
                    used.extend(other.uses());
                    later.push(other);
                }
            }
        }
        let (ungrouped, present) = (grouped.aggregate.inputs()[0].id_set(), groups.logical.id_set());
        if let Some(id) = used.iter().filter(|id| ungrouped.contains(id) && !present.contains(id)).min() {
            return Err(grouped.ungrouped_column(*id, clause, groups));
        }
        let aggregate = add_calls(&grouped, groups, calls, hoisted)?;
        let plan = with_aggregate(&groups.logical, &grouped.aggregate, &aggregate)?;
        grouped.aggregate = aggregate;
        let plan = Hoisted(later).attach(plan.extend(labels))?;
        Ok(groups.with_plan(plan).edit(|parts| parts.grouped = Some(Arc::new(grouped))))
    }

    fn grouping_bits(&self, grouped: &Grouped, result: &Column, keys: &[Expr]) -> Result<Expr> {
        let Some(all) = &grouped.grouping_id else {
            return Err(misplaced(&Item::GroupingId { column: result.clone(), keys: Vec::new() }));
        };
        let position = |key: &Expr| {
            grouped.keys.iter().position(|(known, column)| known == key || key.as_column() == Some(column.id))
        };
        if result.data_type == DataType::Long {
            if !keys.is_empty() && !keys.iter().map(position).eq((0..grouped.keys.len()).map(Some)) {
                bail!(
                    Analysis,
                    "GROUPING_ID_COLUMN_MISMATCH",
                    "`grouping_id` takes all keys of GROUP BY in their order, or none."
                );
            }
            return Ok(all.expr());
        }
        let Some(index) = keys.first().and_then(position) else {
            bail!(Analysis, "GROUPING_COLUMN_MISMATCH", "`grouping` takes one of the keys of GROUP BY.")
        };
        let shifted = self.call("shiftright", [all.expr(), Expr::literal((grouped.keys.len() - 1 - index) as i32)])?;
        self.cast(self.call("&", [shifted, Expr::literal(1_i64)])?, &DataType::Byte)
    }
}

fn add_calls(grouped: &Grouped, groups: &Relation, added: Vec<AggregateCall>, hoisted: &Hoisted) -> Result<Logical> {
    let (Node::Aggregate { keys, calls }, [input]) = (grouped.aggregate.node(), grouped.aggregate.inputs()) else {
        return Err(internal!("A grouped relation has no aggregate."));
    };
    if added.is_empty() {
        return Ok(grouped.aggregate.clone());
    }
    let used = columns_of(added.iter().flat_map(|call| std::iter::once(&call.call).chain(&call.filter)));
    let ungrouped = input.id_set();
    if let Some(alias) = groups
        .output
        .iter()
        .find(|attribute| used.contains(&attribute.column.id) && !ungrouped.contains(&attribute.column.id))
    {
        bail!(
            Analysis,
            "MISSING_ATTRIBUTES.RESOLVED_ATTRIBUTE_MISSING_FROM_INPUT",
            "`{}` is a result of the grouping, and cannot be aggregated again.",
            alias.name
        );
    }
    let input = still_needed(hoisted, used, input, |_| false).attach(input.clone())?;
    Ok(input.under(Node::Aggregate { keys: keys.clone(), calls: calls.iter().cloned().chain(added).collect() }))
}
