//! Turns an optimized plan into operators.
//!
//! What the operators above want flows down as a [`Demand`], so that nothing below makes a column that nobody
//! reads or a row that a join will drop. A lowered node may have its columns in any order, and more than are needed.

use std::sync::Arc;

use firesteel_expr::{Column, ColumnId, ColumnSet, Expr, SortKey};
use firesteel_logical::{Logical, Named, Node, Scheme};
use firesteel_types::{Result, descend, internal};
use foldhash::HashMap;

use crate::file_names::resolve_file_names;
use crate::join::KeyFilter;
use crate::leaves::Feed;
use crate::physical::Physical;
use crate::window::most_rank;
use crate::{Observations, Runtime};

#[derive(Clone, Default)]
pub(crate) struct Demand {
    pub needed: ColumnSet,
    /// Rows that these turn away may be left out, and need not be.
    pub filters: Vec<(ColumnId, Arc<KeyFilter>)>,
    /// Whether users can tell how the rows are partitioned.
    pub observed: bool,
}

impl Demand {
    /// For the input of an operator that passes its columns on and also evaluates `exprs`.
    pub fn reading<'a>(mut self, exprs: impl IntoIterator<Item = &'a Expr>) -> Self {
        for expr in exprs {
            expr.add_columns_to(&mut self.needed);
            if expr.is_volatile() {
                self = self.observing();
            }
        }
        self
    }

    pub fn unfiltered(self) -> Self {
        Self { filters: Vec::new(), ..self }
    }

    fn observing(self) -> Self {
        Self { observed: true, ..self.unfiltered() }
    }

    fn unobserved(self) -> Self {
        Self { observed: false, ..self }
    }

    /// For the input of an operator whose columns are these.
    fn through(&self, outputs: &[Named]) -> Self {
        let source = |(id, filter): &(ColumnId, Arc<KeyFilter>)| {
            Some((outputs.iter().find(|named| named.id == *id)?.expr.as_column()?, filter.clone()))
        };
        let filters = self.filters.iter().filter_map(source).collect();
        Self { needed: ColumnSet::default(), filters, observed: self.observed }
            .reading(outputs.iter().map(|named| &named.expr))
    }
}

#[derive(Clone)]
pub(crate) struct Lowering {
    pub runtime: Arc<Runtime>,
    pub observations: Observations,
    /// The rows that each [`Node::Previous`] stands for.
    pub previous: HashMap<ColumnId, Feed>,
    /// Whether several processes each run some of the plan's partitions, and so must all cut it alike.
    pub is_fragment: bool,
    /// By an aggregate's address, the places of the keys whose rows a window above it wants together.
    pub dealt_by: HashMap<usize, Vec<usize>>,
    shared: HashMap<ColumnId, Physical>,
}

pub(crate) fn key_exprs(keys: &[SortKey]) -> impl Iterator<Item = &Expr> {
    keys.iter().map(|key| &key.expr)
}

impl Lowering {
    pub fn new(runtime: &Arc<Runtime>, observations: &Observations) -> Self {
        let (runtime, observations) = (runtime.clone(), observations.clone());
        let (previous, dealt_by, shared) = Default::default();
        Self { runtime, observations, previous, is_fragment: false, dealt_by, shared }
    }

    /// For plans that are lowered while this one runs.
    pub fn fork(&self) -> Self {
        Self { previous: self.previous.clone(), ..Self::new(&self.runtime, &self.observations) }
    }

    /// With exactly the plan's columns.
    pub fn whole(&mut self, plan: &Logical, observed: bool) -> Result<Physical> {
        let lowered = self.lower(plan, Demand { needed: plan.id_set(), filters: Vec::new(), observed })?;
        Ok(lowered.project(plan.columns().iter().map(Named::pass).collect()))
    }

    pub fn lower(&mut self, plan: &Logical, demand: Demand) -> Result<Physical> {
        let observed = demand.observed;
        let resolved = resolve_file_names(plan)?;
        let lowered = descend(|| self.lower_node(resolved.as_ref().unwrap_or(plan), demand))?;
        Ok(if lowered.is_tiny() && !observed { lowered.regroup(&[]) } else { lowered })
    }

    /// The input of an operator that evaluates `exprs`: volatile ones see partitions as users do.
    pub fn input_for(&mut self, input: &Logical, demand: Demand, exprs: &[Expr]) -> Result<Physical> {
        let lowered = self.lower(input, demand.reading(exprs))?;
        Ok(if exprs.iter().any(Expr::is_volatile) { lowered.observed() } else { lowered })
    }

    fn lower_node(&mut self, plan: &Logical, demand: Demand) -> Result<Physical> {
        let input = plan.inputs().first().unwrap_or(plan);
        let wanted = |columns: &[Column]| -> Vec<(usize, Column)> {
            columns.iter().cloned().enumerate().filter(|(_, column)| demand.needed.contains(&column.id)).collect()
        };
        Ok(match plan.node() {
            Node::Scan { source, fields } => self.scan(source, fields, &[], demand)?,
            Node::Values { batch, columns } => self.values(batch, columns, demand.observed),
            Node::Range { start, end, step, partitions, column } => {
                self.range(*start, *end, *step, *partitions, column)
            }
            Node::Filter(condition) => match input.node() {
                Node::Scan { source, fields } if !condition.is_volatile() => {
                    self.scan(source, fields, condition.conjuncts(), demand)?
                }
                Node::Window { calls, .. } if !condition.is_volatile() => self
                    .window(input, most_rank(condition, calls), demand.clone().reading([condition]))?
                    .filter(condition, &demand.needed),
                _ => self
                    .input_for(input, demand.clone(), std::slice::from_ref(condition))?
                    .filter(condition, &demand.needed),
            },
            Node::Project(outputs) => {
                let outputs: Vec<Named> =
                    outputs.iter().filter(|named| demand.needed.contains(&named.id)).cloned().collect();
                let exprs: Vec<Expr> = outputs.iter().map(|named| named.expr.clone()).collect();
                self.input_for(input, demand.through(&outputs), &exprs)?.project(outputs)
            }
            Node::Join(join) => self.join(join, plan, demand)?,
            Node::Aggregate { keys, calls } => {
                let (exprs, dealt_by) =
                    (plan.node().exprs(), self.dealt_by.remove(&plan.address()).unwrap_or_default());
                self.input_for(input, demand.unobserved().through(keys), &exprs)?.aggregate(keys, calls, dealt_by)?
            }
            Node::Expand { rows, columns } => {
                let (positions, columns): (Vec<usize>, Vec<Column>) = wanted(columns).into_iter().unzip();
                let exprs: Vec<Expr> =
                    rows.iter().flat_map(|row| positions.iter().map(|at| row[*at].clone())).collect();
                self.input_for(input, demand.through(&[]), &exprs)?.expand(exprs, rows.len(), columns)
            }
            Node::Window { .. } => self.window(plan, None, demand)?,
            Node::Sort { keys, global } => self.sort(input, keys, *global, None, demand)?,
            Node::Limit { skip, fetch } => {
                let (below, end) = (demand.unfiltered().unobserved(), fetch.map(|fetch| fetch.saturating_add(*skip)));
                self.first_rows(input, end, below)?.limit(*skip, *fetch)
            }
            Node::Tail(rows) => self.lower(input, demand.unfiltered().unobserved())?.tail(*rows),
            Node::Union(columns) => {
                let columns = wanted(columns);
                let mut branch = |input: &Logical| {
                    let rename =
                        |(at, column): &(usize, Column)| Named { id: column.id, expr: input.columns()[*at].expr() };
                    let outputs: Vec<Named> = columns.iter().map(rename).collect();
                    Ok(self.lower(input, demand.through(&outputs))?.project(outputs))
                };
                Physical::union(plan.inputs().iter().map(&mut branch).collect::<Result<_>>()?)
            }
            Node::Generate { elements, outer, columns } => {
                let lowered = self.input_for(input, demand.clone(), std::slice::from_ref(elements))?;
                lowered.generate(elements, *outer, wanted(columns), &demand.needed)
            }
            Node::Repartition { scheme: Scheme::Coalesce, count } => {
                self.lower(input, demand)?.coalesce(count.unwrap_or(1))
            }
            Node::Repartition { scheme: Scheme::Broadcast, .. } => self.lower(input, demand)?,
            Node::Repartition { scheme: Scheme::RoundRobin, .. } if !demand.observed => self.lower(input, demand)?,
            Node::Repartition { scheme, count } => {
                let below = Demand { observed: *scheme == Scheme::RoundRobin, ..demand.unfiltered() };
                self.input_for(input, below, &plan.node().exprs())?.repartition(scheme, *count)
            }
            Node::Sample { lower, upper, with_replacement, seed } => {
                self.lower(input, demand.observing())?.observed().sample(*lower..*upper, *with_replacement, *seed)
            }
            Node::Observe { id, name, metrics, plan_id } => {
                let report = crate::Observation { name: name.clone(), plan_id: *plan_id, metrics: Vec::new() };
                self.whole(input, demand.observed)?.observe(self.fork(), *id, &plan.inputs()[1], report, metrics)
            }
            Node::Recursive { id, columns, max_levels, max_rows } => {
                let first = self.whole(input, false)?;
                first.recurse(self.fork(), *id, &plan.inputs()[1], columns, *max_levels, *max_rows)
            }
            Node::Call { routine, args, column } => {
                let below = if routine.is_volatile() { demand.clone().observing() } else { demand.clone() };
                self.input_for(input, below, args)?.call(routine, args, column, &demand.needed)
            }
            Node::MapPartitions { routine, columns } => {
                let inputs = plan.inputs().iter().map(|input| Ok(self.whole(input, true)?.observed()));
                Physical::map_partitions(inputs.collect::<Result<_>>()?, routine, columns)?
            }
            Node::Previous { id, columns } => {
                let rows = self.previous.get(id).ok_or_else(|| internal!("Nothing feeds the rows of {id}."))?;
                self.fed(rows.clone(), columns)
            }
            Node::Shared { id, columns } => {
                let shared = match self.shared.get(id) {
                    Some(shared) => shared.clone(),
                    None => self.whole(input, demand.observed)?.materialize(),
                };
                self.shared.insert(*id, shared.clone());
                Physical { columns: columns.clone(), ..shared }
            }
        })
    }

    fn sort(
        &mut self,
        input: &Logical,
        keys: &[SortKey],
        global: bool,
        fetch: Option<usize>,
        demand: Demand,
    ) -> Result<Physical> {
        let exprs: Vec<Expr> = key_exprs(keys).cloned().collect();
        let lowered = self.input_for(input, if global { demand.unobserved() } else { demand.observing() }, &exprs)?;
        // Computed once, in the partition that each row comes from.
        let named: Vec<Named> = exprs.iter().filter(|key| key.is_volatile()).cloned().map(Named::fresh).collect();
        let settled = |key: &SortKey| match named.iter().find(|named| named.expr == key.expr) {
            Some(named) => SortKey { expr: named.column().expr(), ..key.clone() },
            None => key.clone(),
        };
        let keys: Vec<SortKey> = keys.iter().map(settled).collect();
        let outputs = lowered.columns.iter().map(Named::pass).chain(named).collect();
        let rows = if global { lowered } else { lowered.observed() }.project(outputs);
        Ok(if global && fetch.is_none() { rows.sort_in_ranges(&keys) } else { rows.sort(&keys, global, fetch) })
    }

    /// The input of a limit. A sort below it, even under projections, need find only the first `end` rows.
    fn first_rows(&mut self, plan: &Logical, end: Option<usize>, demand: Demand) -> Result<Physical> {
        match plan.node() {
            Node::Sort { keys, global: true } => self.sort(&plan.inputs()[0], keys, true, end, demand),
            Node::Project(outputs) if !outputs.iter().any(|named| named.expr.is_volatile()) => {
                let outputs: Vec<Named> =
                    outputs.iter().filter(|named| demand.needed.contains(&named.id)).cloned().collect();
                Ok(descend(|| self.first_rows(&plan.inputs()[0], end, demand.through(&outputs)))?.project(outputs))
            }
            _ => self.lower(plan, demand),
        }
    }
}
