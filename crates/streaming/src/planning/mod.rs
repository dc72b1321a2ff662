//! Turns an analyzed plan into one that can run batch after batch, or says why it cannot.
//!
//! It goes from the leaves up. Each operator that must remember earlier batches becomes a [`Stateful`] routine over a
//! hash repartition, and takes only the columns that it needs, so the ordinary optimizer does the rest.

mod aggregate;
mod event_time;
mod join;

use std::collections::BTreeSet;
use std::sync::Arc;

use firesteel_expr::{Column, ColumnSet, Expr};
use firesteel_logical::{Clock, KeyedFunction, Logical, Named, Node, Routine, Scheme, StreamStep};
use firesteel_operators::Runtime;
use firesteel_storage::Location;
use firesteel_types::{DataType, Error, Field, Result, Settings, bail, descend, error, unsupported};
use itertools::Itertools;

use crate::OutputMode;
use crate::stateful::{Assignment, Deduplication, KeyedState, Moment, Operation, Stateful};
use event_time::{Mark, Marks};

/// A stateful operator, as far as the driver needs to know it.
pub(crate) struct Operator {
    pub routine: Stateful,
    /// How many microseconds its watermark is behind the query's, because a join below it holds rows back.
    pub lag: i64,
    /// What its state holds. A checkpoint fits a query only if these are the same.
    pub layout: String,
}

pub(crate) struct Planner<'a> {
    pub mode: OutputMode,
    pub partitions: usize,
    pub folder: Location,
    pub settings: &'a Settings,
    pub runtime: &'a Arc<Runtime>,
    pub operators: Vec<Operator>,
}

#[derive(Clone)]
struct Planned {
    plan: Logical,
    marks: Marks,
    lag: i64,
    /// Whether a row may stand in for one of an earlier batch.
    revises: bool,
    is_aggregated: bool,
}

/// Spark has one condition for most of what streams cannot do.
fn refusal(what: &str) -> Error {
    error!(Analysis, "_LEGACY_ERROR_TEMP_3102", "A streaming query cannot have {what}.")
}

fn refusal_in(mode: OutputMode, what: &str) -> Error {
    error!(Analysis, "STREAMING_OUTPUT_MODE.UNSUPPORTED_OPERATION", "The output mode `{mode}` does not go with {what}.")
}

impl Planner<'_> {
    pub fn plan(&mut self, analyzed: &Logical) -> Result<Logical> {
        let planned = self.rewrite(analyzed)?;
        if self.mode == OutputMode::Complete && !planned.is_aggregated {
            return Err(refusal_in(self.mode, "a query that has no aggregation"));
        }
        Ok(planned.plan)
    }

    fn call(&self, name: &str, args: impl IntoIterator<Item = Expr>) -> Result<Expr> {
        firesteel_functions::call(name, args.into_iter().collect(), self.settings)
    }

    fn rewrite(&mut self, plan: &Logical) -> Result<Planned> {
        let plain =
            Planned { plan: plan.clone(), marks: Marks::default(), lag: 0, revises: false, is_aggregated: false };
        if !plan.is_stream() || plan.inputs().is_empty() {
            return Ok(plain);
        }
        let numbers_rows = |part: &Expr| matches!(part.as_call(), Some(("monotonically_increasing_id", _)));
        if plan.node().exprs().iter().any(|expr| expr.is_volatile() && expr.contains(&mut { numbers_rows })) {
            return Err(refusal("monotonically_increasing_id"));
        }
        if let Some(joined) = join::with_filter_inside(plan) {
            return self.rewrite(&joined);
        }
        let inputs: Vec<Planned> = descend(|| plan.inputs().iter().map(|input| self.rewrite(input)).try_collect())?;
        let (input, is_complete) = (&inputs[0], self.mode == OutputMode::Complete);
        match (plan.node(), plan.node().as_stream_step()) {
            (_, Some(StreamStep::Deduplicate { keys, within_watermark })) => {
                return self.deduplicate(input, keys, *within_watermark);
            }
            (_, Some(StreamStep::Keyed(function))) => return self.keyed(&inputs, function, plan.columns()),
            (Node::Aggregate { keys, calls }, _) => return self.aggregate(input, keys, calls, plan),
            (Node::Join(join), _) if plan.inputs().iter().all(Logical::is_stream) => {
                return self.join(&inputs, join, plan);
            }
            (Node::Join(join), _) => join::check_with_table(join, plan)?,
            (Node::Limit { skip: 0, fetch: Some(most) }, _) if !(is_complete && input.is_aggregated) => {
                return self.limit(input, *most);
            }
            (Node::Limit { skip: 1.., .. } | Node::Tail(_), _) => return Err(refusal("an offset or a tail")),
            (Node::Sort { .. }, _) if !(is_complete && input.is_aggregated) => {
                return Err(refusal("a sort, except after an aggregation in complete mode"));
            }
            (Node::Union(_), _) if !plan.inputs().iter().all(Logical::is_stream) => {
                return Err(refusal("a union with a table"));
            }
            (Node::Window { .. }, _) => bail!(
                Analysis,
                "NON_TIME_WINDOW_NOT_SUPPORTED_IN_STREAMING",
                "A streaming query cannot have a window function. Group by a time window, or use foreachBatch."
            ),
            (Node::Recursive { .. }, _) => return Err(refusal("a recursive query")),
            _ => {}
        }
        Ok(Planned {
            plan: plan.with_inputs(inputs.iter().map(|input| input.plan.clone()).collect()),
            marks: Marks::above(plan, &inputs.iter().map(|input| &input.marks).collect_vec()),
            lag: inputs.iter().map(|input| input.lag).max().unwrap_or(0),
            revises: inputs.iter().any(|input| input.revises),
            is_aggregated: inputs.iter().any(|input| input.is_aggregated),
        })
    }

    /// The rows with equal keys, at these places, go to one of the state's partitions. With no keys there is one.
    fn distribute(&self, plan: Logical, keys: impl IntoIterator<Item = usize>) -> Result<Logical> {
        let keys = keys.into_iter().map(|place| plan.columns()[place].expr()).collect_vec();
        if keys.iter().any(|key| key.data_type().has_collation()) {
            return Err(unsupported!("collated strings as the keys of a stream's state"));
        }
        Ok(plan.under(match keys.is_empty() {
            true => Node::Repartition { scheme: Scheme::Coalesce, count: Some(1) },
            false => {
                Node::Repartition { scheme: Scheme::ByValue(self.call("hash", keys)?), count: Some(self.partitions) }
            }
        }))
    }

    /// The operation over inputs that are already distributed. `from` is what they were made from.
    fn stateful(&mut self, from: &[&Planned], inputs: Vec<Logical>, columns: &[Column], spec: Spec) -> Result<Planned> {
        if from.iter().any(|input| input.revises) {
            return Err(refusal("an operator with state after one that revises its rows. Use append mode"));
        }
        let Spec { operation, function, layout } = spec;
        let report = Column::fresh(DataType::String, true);
        let all = [columns, std::slice::from_ref(&report)].concat();
        let partitions = if let Node::Repartition { count: Some(count), .. } = inputs[0].node() { *count } else { 1 };
        let (number, lag) = (self.operators.len(), from.iter().map(|input| input.lag).max().unwrap_or(0));
        let assignment = Assignment {
            operation: Arc::new(operation),
            output: all.iter().map(|column| column.data_type.clone()).collect(),
            folder: self.folder.join(number.to_string()),
            versions: vec![None; partitions],
            moment: Moment::default(),
        };
        let routine = Stateful { number, assignment, function, runtime: self.runtime.clone() };
        self.operators.push(Operator { routine: routine.clone(), lag, layout });
        let plan = Logical::new(Node::MapPartitions { routine: Arc::new(routine), columns: all }, inputs);
        Ok(Planned {
            plan: plan.filter(vec![self.call("isnull", [report.expr()])?]).select(columns),
            marks: from.iter().flat_map(|input| input.marks.among(columns)).collect(),
            lag,
            revises: false,
            is_aggregated: from.iter().any(|input| input.is_aggregated),
        })
    }

    fn deduplicate(&mut self, input: &Planned, keys: &[usize], within_watermark: bool) -> Result<Planned> {
        let columns = input.plan.columns();
        let timed_key = keys.iter().copied().find(|place| input.marks.delay_of(&columns[*place]).is_some());
        let time = timed_key.or_else(|| input.marks.first_among(columns));
        let lifetime = match time.and_then(|place| input.marks.delay_of(&columns[place])) {
            None if within_watermark => return Err(refusal("dropDuplicatesWithinWatermark with no watermark")),
            Some(delay) if within_watermark => Some(delay.saturating_mul(1000)),
            _ => timed_key.map(|_| 0),
        };
        let keyed_by = describe(&input.plan, keys.iter().map(|place| columns[*place].expr()));
        let layout =
            format!("deduplication{} by {keyed_by}", if within_watermark { " within the watermark" } else { "" });
        let operation = Operation::Deduplicate(Deduplication { keys: keys.to_vec(), time, lifetime });
        let distributed = self.distribute(input.plan.clone(), keys.iter().copied())?;
        self.stateful(&[input], vec![distributed], columns, Spec { operation, function: None, layout })
    }

    fn limit(&mut self, input: &Planned, most: usize) -> Result<Planned> {
        if self.mode == OutputMode::Update {
            return Err(refusal("a limit in update mode"));
        }
        let spec = Spec { operation: Operation::Limit(most as u64), function: None, layout: "limit".into() };
        self.stateful(&[input], vec![self.distribute(input.plan.clone(), [])?], input.plan.columns(), spec)
    }

    fn keyed(&mut self, inputs: &[Planned], function: &KeyedFunction, output: &[Column]) -> Result<Planned> {
        let input = &inputs[0];
        let &KeyedFunction { key_count, clock, appends, event_time, .. } = function;
        if self.mode == OutputMode::Update && appends || self.mode != OutputMode::Update && !appends {
            return Err(refusal(&format!(
                "a function with state whose output mode is not the query's, `{}`",
                self.mode
            )));
        }
        let keys = &input.plan.columns()[..key_count];
        let time = input.marks.first_among(input.plan.columns());
        if clock == Clock::EventTime && time.is_none() {
            return Err(refusal("timers in event time with no watermark"));
        }
        let rows = |input: &Planned| {
            let fields =
                input.plan.columns()[key_count..].iter().map(|column| Field::new("", column.data_type.clone(), true));
            DataType::array(DataType::structure(fields), true)
        };
        let state = KeyedState {
            keys: keys.iter().map(|key| key.data_type.clone()).collect(),
            rows: [rows(input), rows(inputs.last().unwrap_or(input))],
            clock,
            time,
        };
        let layout =
            format!("a function with {clock:?} timers by {}", describe(&input.plan, keys.iter().map(Column::expr)));
        let spec = Spec { operation: Operation::Keyed(state), function: Some(function.routine.clone()), layout };
        let distributed = inputs.iter().map(|input| self.distribute(input.plan.clone(), 0..key_count)).try_collect()?;
        let planned = self.stateful(&[input], distributed, output, spec)?;
        let marks = event_time.map(|place| (output[place].id, Mark::instant(0))).into_iter().collect();
        Ok(Planned { marks, revises: !appends, ..planned })
    }
}

struct Spec {
    operation: Operation,
    function: Option<Arc<dyn Routine>>,
    layout: String,
}

fn fresh(exprs: impl IntoIterator<Item = Expr>) -> Vec<Named> {
    exprs.into_iter().map(Named::fresh).collect()
}

/// Each expression's type, and the sources' fields that it is made from. Neither depends on how functions are bound.
fn describe(plan: &Logical, exprs: impl IntoIterator<Item = Expr>) -> String {
    let describe = |expr: Expr| {
        let mut names = BTreeSet::new();
        add_origins(plan, expr.columns(), &mut names);
        format!("{} of {}", expr.data_type(), names.iter().join("+"))
    };
    format!("({})", exprs.into_iter().map(describe).join(", "))
}

fn add_origins(plan: &Logical, mut wanted: ColumnSet, names: &mut BTreeSet<Arc<str>>) {
    let mut below = ColumnSet::default();
    match plan.node() {
        Node::Scan { source, fields } => {
            let read = fields.iter().filter(|(_, column)| wanted.contains(&column.id));
            names.extend(read.map(|(field, _)| source.fields()[*field].name.clone()));
        }
        Node::Project(outputs) => {
            outputs
                .iter()
                .filter(|named| wanted.contains(&named.id))
                .for_each(|named| named.expr.add_columns_to(&mut below));
        }
        node => {
            let (own, given) = (plan.id_set(), plan.input_ids());
            wanted.retain(|id| own.contains(id));
            if !wanted.is_subset(&given) {
                node.exprs().iter().for_each(|expr| expr.add_columns_to(&mut below));
            }
            below.extend(wanted);
        }
    }
    if !below.is_empty() {
        descend(|| plan.inputs().iter().for_each(|input| add_origins(input, below.clone(), names)));
    }
}
