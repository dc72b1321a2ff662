//! The steps of a streaming query that keep state or track event time. Each becomes a marker in the plan.

use std::sync::Arc;

use firesteel_expr::{Column, interval_literal};
use firesteel_logical::{Clock, KeyedFunction, Logical, Named, Node, StreamStep};
use firesteel_plan::{self as ast, Grouped, StreamOperator, WithState};
use firesteel_types::{DataType, DayTimeUnit, Field, Result, Value, bail, error, unsupported};
use itertools::Itertools;

use crate::Analyzer;
use crate::expression::unresolved_column;
use crate::relation::{Attribute, Relation};

/// An interval's text in milliseconds. As in Spark's streams, a month has 31 days.
pub fn duration_millis(text: &str) -> Result<i64> {
    let invalid = || error!(Analysis, "CANNOT_PARSE_INTERVAL", "`{text}` is not a duration such as '10 minutes'.");
    let literal =
        interval_literal(text.trim().to_lowercase().trim_start_matches("interval ")).map_err(|_| invalid())?;
    let (months, days, micros) = match (literal.value, literal.data_type) {
        (Value::Int(months), DataType::YearMonth(..)) => (months, 0, 0),
        (Value::Int(micros), _) => (0, 0, micros),
        (Value::Interval(months, days, micros), _) => (months.into(), days.into(), micros),
        _ => return Err(invalid()),
    };
    match (months * 31 + days).saturating_mul(DayTimeUnit::Day.micros()).saturating_add(micros) {
        ..0 => bail!(IllegalArgument, "INVALID_PARAMETER_VALUE", "The duration `{text}` is negative."),
        micros => Ok(micros / 1000),
    }
}

/// Keeps the first row for each value of the keys, over all batches.
pub(crate) fn deduplicate<'a>(
    input: &Relation,
    keys: impl IntoIterator<Item = &'a Attribute>,
    within_watermark: bool,
) -> Relation {
    let columns = input.output.iter().map(|named| named.column.clone()).unique_by(|column| column.id).collect_vec();
    let place = |key: &Attribute| columns.iter().position(|column| column.id == key.column.id);
    let step =
        StreamStep::Deduplicate { keys: keys.into_iter().filter_map(place).unique().collect(), within_watermark };
    let plan = input.logical.clone().select(&columns).under(Node::MapPartitions { routine: Arc::new(step), columns });
    Relation::new(plan, input.output.to_vec()).made_from(input)
}

impl Relation {
    /// With the columns that have these fields' names first, in this order.
    #[must_use]
    pub fn in_order_of(&self, fields: &[Field]) -> Self {
        let place = |named: &Attribute| fields.iter().position(|field| field.name.eq_ignore_ascii_case(&named.name));
        let output = self.output.iter().cloned().sorted_by_key(|named| place(named).unwrap_or(usize::MAX));
        self.renamed(self.logical.clone(), output.collect())
    }
}

fn clock_of(mode: &str) -> Result<Clock> {
    Ok(match mode.to_lowercase().as_str() {
        "none" | "notimeout" => Clock::None,
        "processingtime" | "processingtimetimeout" => Clock::ProcessingTime,
        "eventtime" | "eventtimetimeout" => Clock::EventTime,
        _ => bail!(IllegalArgument, "STATEFUL_PROCESSOR_UNKNOWN_TIME_MODE", "There is no time mode `{mode}`."),
    })
}

impl Analyzer<'_> {
    pub(crate) fn stream_operator(&mut self, input: Relation, operator: &StreamOperator) -> Result<Relation> {
        match operator {
            StreamOperator::Watermark { column, delay } => self.watermark(input, column, duration_millis(delay)?),
            _ if !input.logical.is_stream() => Err(unsupported!("an operator with streaming state in a batch query")),
            StreamOperator::DropDuplicatesWithinWatermark(None) => Ok(deduplicate(&input, &*input.output, true)),
            StreamOperator::DropDuplicatesWithinWatermark(Some(names)) => {
                let keys: Vec<_> = names.iter().map(|name| self.attribute(&input, name)).try_collect()?;
                Ok(deduplicate(&input, keys, true))
            }
            StreamOperator::WithState(step) => self.with_state(input, step),
        }
    }

    fn attribute<'a>(&self, input: &'a Relation, name: &str) -> Result<&'a Attribute> {
        let found = self.field_named(&input.fields(), name).map(|place| &input.output[place]);
        found.ok_or_else(|| unresolved_column(&[name.into()], &input.output))
    }

    /// A watermark means nothing to a batch query.
    fn watermark(&self, input: Relation, name: &str, delay: i64) -> Result<Relation> {
        if !input.logical.is_stream() {
            return Ok(input);
        }
        let old = self.attribute(&input, name)?.column.clone();
        if old.data_type != DataType::Timestamp {
            bail!(
                Analysis,
                "EVENT_TIME_IS_NOT_ON_TIMESTAMP_TYPE",
                "The event time `{name}` must be a TIMESTAMP, not {}.",
                old.data_type.sql()
            );
        }
        let column = Column::fresh(DataType::Timestamp, old.nullable);
        let marked = |kept: &Column| {
            if kept.id == old.id { Named { id: old.id, expr: column.expr() } } else { Named::pass(kept) }
        };
        let outputs = input.logical.columns().iter().map(marked).collect();
        let routine = Arc::new(StreamStep::Watermark { delay });
        let plan = input.logical.clone().under(Node::Call { routine, args: vec![old.expr()], column }).project(outputs);
        Ok(input.with_plan(plan).edit(|parts| parts.grouped = None))
    }

    /// The keys and then all columns, with the type of a group's rows.
    fn keyed_rows(&mut self, input: Relation, keys: &[ast::Expr]) -> Result<(Relation, DataType)> {
        let rows = DataType::array(DataType::structure(input.fields()).as_nullable(), true);
        Ok((self.project(input, &[keys, &[ast::Expr::star()]].concat())?, rows))
    }

    /// Like [`Self::keyed_rows`], with keys of these types.
    fn initial_rows(&mut self, initial: &Grouped, keys: &[Field]) -> Result<(Logical, DataType)> {
        let input = self.relation(&initial.input)?;
        if input.logical.is_stream() || initial.keys.len() != keys.len() {
            bail!(
                Analysis,
                "STATEFUL_PROCESSOR_INVALID_INITIAL_STATE",
                "The initial state must be a batch query, grouped as the stream is."
            );
        }
        let keys = initial.keys.iter().zip(keys).map(|(key, field)| key.clone().cast(field.data_type.clone()));
        self.keyed_rows(input, &keys.collect_vec()).map(|(keyed, rows)| (keyed.plan(), rows))
    }

    fn with_state(&mut self, input: Relation, step: &WithState) -> Result<Relation> {
        let appends = match step.output_mode.to_lowercase().as_str() {
            "append" => true,
            "update" => false,
            other => return Err(unsupported!("a function with state in the output mode `{other}`")),
        };
        let ((given, rows), results) =
            (self.keyed_rows(input, &step.keys)?, crate::python::row_fields(&step.function)?);
        let keys = &given.fields()[..step.keys.len()];
        let (initial, initial_rows) =
            step.initial.as_ref().map(|initial| self.initial_rows(initial, keys)).transpose()?.unzip();
        let field = |name: &str, data_type| Field::new(name, data_type, true);
        let groups = [field("rows", rows.clone()), field("initial", initial_rows.unwrap_or(rows))];
        let stored = [field("key", DataType::Binary), field("state", DataType::Binary)];
        let taken = [keys, &groups, &stored, &[field("setting", DataType::String)]].concat();
        let made = [
            &[field("row", DataType::structure(results.clone()).as_nullable())],
            &stored[..],
            &[field("due", DataType::Long)],
        ];
        let output = results.iter().map(Attribute::fresh).collect_vec();
        let place =
            |name: &str| self.field_named(&results, name).ok_or_else(|| unresolved_column(&[name.into()], &output));
        let function = KeyedFunction {
            routine: self.environment.routine(&step.function, &taken, &made.concat())?,
            key_count: keys.len(),
            clock: clock_of(&step.time_mode)?,
            event_time: step.event_time.as_deref().map(place).transpose()?,
            appends,
        };
        if function.event_time.is_some_and(|place| results[place].data_type != DataType::Timestamp) {
            bail!(
                Analysis,
                "EVENT_TIME_IS_NOT_ON_TIMESTAMP_TYPE",
                "The result that is an event time must be a TIMESTAMP."
            );
        }
        let columns = output.iter().map(|attribute| attribute.column.clone()).collect();
        let node = Node::MapPartitions { routine: Arc::new(StreamStep::Keyed(function)), columns };
        Ok(Relation::new(Logical::new(node, [given.plan()].into_iter().chain(initial).collect()), output))
    }
}
