//! Plans an aggregation. Where its calls allow it, the batch's rows are first grouped by the ordinary operator, so
//! that only one row for each key is moved and looked up.

use firesteel_expr::{Column, Expr};
use firesteel_functions::in_two_stages;
use firesteel_logical::{AggregateCall, Logical, Named, Node};
use firesteel_types::Result;
use itertools::Itertools;

use super::event_time::{Mark, Shape};
use super::{Planned, Planner, Spec, describe, fresh, refusal, refusal_in};
use crate::OutputMode;
use crate::stateful::{Accumulators, Aggregation, Operation, StoredCall};

impl Planner<'_> {
    pub(super) fn aggregate(
        &mut self,
        input: &Planned,
        keys: &[Named],
        calls: &[AggregateCall],
        plan: &Logical,
    ) -> Result<Planned> {
        let marks = keys.iter().map(|key| input.marks.of(&key.expr)).collect_vec();
        let session = marks.iter().position(|mark| mark.is_some_and(|mark| mark.shape == Shape::OpenSession));
        let is_timed = |place: &usize| marks[*place].is_some_and(|mark| mark.delay.is_some());
        let timed = if session.is_some() { session.filter(is_timed) } else { (0..keys.len()).find(is_timed) };
        match self.mode {
            _ if calls.iter().any(|call| call.distinct) => {
                return Err(refusal("a DISTINCT aggregate. Use approx_count_distinct"));
            }
            OutputMode::Append if timed.is_none() => {
                return Err(refusal_in(self.mode, "an aggregation with no watermark among its keys"));
            }
            OutputMode::Update if session.is_some() => return Err(refusal_in(self.mode, "session windows")),
            _ if session.is_some() && keys.len() == 1 => return Err(refusal("a session window as its only key")),
            _ => {}
        }
        let key_exprs = || keys.iter().map(|key| key.expr.clone());
        let (rows, stored) =
            grouped_first(&input.plan, key_exprs(), calls).filter(|_| session.is_none()).unwrap_or_else(|| {
                let taken = calls.iter().flat_map(|call| call.call.args().iter().chain(&call.filter)).cloned();
                let stored =
                    calls.iter().map(|call| StoredCall { call: call.call.clone(), is_filtered: call.filter.is_some() });
                (input.plan.clone().project(fresh(key_exprs().chain(taken))), stored.collect())
            });
        let state = |(call, types): (&AggregateCall, &Vec<_>)| {
            let name = call.call.as_call().map_or("", |(name, _)| name);
            let types = types.iter().map(shape_of).join(" ");
            format!("{name}{} in [{types}]", describe(&input.plan, call.call.args().iter().cloned()))
        };
        let states = calls.iter().zip(&Accumulators::new(&stored)?.types).map(state).join(", ");
        let kind = if session.is_some() { "sessions" } else { "aggregation" };
        let layout = format!("{kind} in {} mode by {}: {states}", self.mode, describe(&input.plan, key_exprs()));
        let time = timed.filter(|_| self.mode != OutputMode::Complete);
        let operation = Operation::Aggregate(Aggregation {
            keys: keys.iter().map(|key| key.expr.data_type().clone()).collect(),
            calls: stored,
            mode: self.mode,
            time,
            late: if session.is_some() { timed } else { time },
            session,
        });
        let distributed = self.distribute(rows, (0..keys.len()).filter(|place| Some(*place) != session))?;
        let planned =
            self.stateful(&[input], vec![distributed], plan.columns(), Spec { operation, function: None, layout })?;
        let closed =
            |mark: Mark| if mark.shape == Shape::OpenSession { Mark { shape: Shape::Window, ..mark } } else { mark };
        let marks = keys.iter().zip(marks).filter_map(|(key, mark)| Some((key.id, closed(mark?)))).collect();
        Ok(Planned { marks, revises: self.mode != OutputMode::Append, is_aggregated: true, ..planned })
    }
}

fn grouped_first(
    input: &Logical,
    keys: impl Iterator<Item = Expr>,
    calls: &[AggregateCall],
) -> Option<(Logical, Vec<StoredCall>)> {
    let stages = |whole: &AggregateCall| {
        let (first, Column { id, .. }, last) = in_two_stages(&whole.call)?;
        Some((AggregateCall { id, call: first, ..whole.clone() }, StoredCall { call: last, is_filtered: false }))
    };
    let (first, last) = calls.iter().map(stages).collect::<Option<_>>()?;
    Some((input.clone().under(Node::Aggregate { keys: fresh(keys), calls: first }), last))
}

/// How a state's column is stored, in words that do not depend on Arrow's version.
fn shape_of(data_type: &arrow::datatypes::DataType) -> String {
    use arrow::datatypes::DataType::{List, Map, Struct};
    match (data_type, data_type.primitive_width()) {
        (List(element) | Map(element, _), _) => format!("<{}>", shape_of(element.data_type())),
        (Struct(fields), _) => format!("({})", fields.iter().map(|field| shape_of(field.data_type())).join(" ")),
        (_, Some(width)) => format!("{}{}", if data_type.is_floating() { 'f' } else { 'i' }, 8 * width),
        (_, None) => "bytes".into(),
    }
}
