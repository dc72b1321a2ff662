//! Plans joins. One with a table needs no state. One of two streams keeps rows for as long as its conditions on event
//! time leave them a chance of a match.

use firesteel_expr::{ColumnId, ColumnSet, Expr};
use firesteel_logical::{Join, JoinKind, Logical, Node};
use firesteel_types::{DataType, Result};
use itertools::Itertools;

use super::event_time::shifted_column;
use super::{Planned, Planner, Spec, describe, fresh, refusal, refusal_in};
use crate::OutputMode;
use crate::stateful::{JoinSide, Operation, StreamJoin};

/// Spark counts watermarks in milliseconds, and keeps a row for one more where a bound includes its end.
const INCLUSIVE_MICROS: i64 = 1000;

/// A table's row can never be known to have no match.
pub(super) fn check_with_table(join: &Join, plan: &Logical) -> Result<()> {
    match (join.kind, plan.inputs()[0].is_stream()) {
        (JoinKind::Inner, _) | (JoinKind::Right, false) => Ok(()),
        (JoinKind::Right | JoinKind::Full, true) | (_, false) => {
            Err(refusal("a join that keeps a table's rows, or that asks whether a stream matches them"))
        }
        _ => Ok(()),
    }
}

/// A filter on an inner join of streams may hold the keys and the bounds in time.
pub(super) fn with_filter_inside(plan: &Logical) -> Option<Logical> {
    let (Node::Filter(condition), [input]) = (plan.node(), plan.inputs()) else { return None };
    let Node::Join(join) = input.node() else { return None };
    let fits =
        join.kind == JoinKind::Inner && !condition.is_volatile() && input.inputs().iter().all(Logical::is_stream);
    let conditions = [&join.conditions[..], std::slice::from_ref(condition)].concat();
    fits.then(|| Logical::new(Node::Join(Join { conditions, ..join.clone() }), input.inputs().to_vec()))
}

/// A join's conditions by what they read. Arrays have the left side's and then the right's.
#[derive(Default)]
struct Conditions {
    keys: [Vec<Expr>; 2],
    /// Keys that match nothing when they are null.
    strict: [Vec<Expr>; 2],
    own: [Vec<Expr>; 2],
    shared: Vec<Expr>,
}

impl Conditions {
    fn of(join: &Join, sides: [ColumnSet; 2]) -> Self {
        let side_of = |expr: &Expr| (0..2).find(|side| !expr.is_foldable() && expr.columns().is_subset(&sides[*side]));
        let mut sorted = Self::default();
        for condition in join.conditions.iter().flat_map(Expr::conjuncts) {
            match (side_of(condition), condition.as_call()) {
                (Some(side), _) => sorted.own[side].push(condition.clone()),
                (_, Some((name @ ("=" | "<=>"), [a, b])))
                    if side_of(a).and(side_of(b)).is_some() && a.data_type().to_arrow() == b.data_type().to_arrow() =>
                {
                    for (side, key) in [a, b].into_iter().filter_map(|key| Some((side_of(key)?, key))) {
                        sorted.keys[side].push(key.clone());
                        sorted.strict[side].extend((name == "=").then(|| key.clone()));
                    }
                }
                _ => sorted.shared.push(condition.clone()),
            }
        }
        sorted
    }

    /// How long after its own time a row can match no later row of the other side, by the loosest bound that says so.
    fn reach(&self, own: ColumnId, other: ColumnId) -> Option<i64> {
        let reach = |condition: &Expr| {
            let (name, less, more) = match condition.as_call()? {
                (name @ ("<" | "<="), [less, more]) | (name @ (">" | ">="), [more, less]) => (name, less, more),
                _ => return None,
            };
            let (less, more) = (shifted_column(less)?, shifted_column(more)?);
            ((less.0, more.0) == (other, own))
                .then(|| more.1 - less.1 + if name.ends_with('=') { INCLUSIVE_MICROS } else { 0 })
        };
        self.shared.iter().filter_map(reach).max()
    }
}

impl Planner<'_> {
    pub(super) fn join(&mut self, inputs: &[Planned], join: &Join, plan: &Logical) -> Result<Planned> {
        let kind = join.kind;
        let must_expire = match kind {
            JoinKind::Inner => [false, false],
            JoinKind::Left | JoinKind::Semi => [true, false],
            JoinKind::Right => [false, true],
            JoinKind::Full => [true, true],
            _ => return Err(refusal("an anti join or a subquery over another stream")),
        };
        let conditions = Conditions::of(join, [0, 1].map(|side| inputs[side].plan.id_set()));
        let is_outer = !matches!(kind, JoinKind::Inner | JoinKind::Semi);
        if self.mode == OutputMode::Complete {
            return Err(refusal_in(self.mode, "a join of two streams"));
        } else if self.mode == OutputMode::Update && is_outer {
            return Err(refusal("an outer join of two streams in update mode"));
        } else if join.lateral || conditions.keys[0].is_empty() {
            return Err(refusal("a join of two streams with no equality between them"));
        }
        let is_timed = |side: usize, key: &Expr| inputs[side].marks.of(key).is_some_and(|mark| mark.delay.is_some());
        let timed_key = (0..2).find_map(|side| conditions.keys[side].iter().position(|key| is_timed(side, key)));
        let times = [0, 1].map(|side| inputs[side].marks.first_among(inputs[side].plan.columns()));
        let sides = [0, 1].map(|side| {
            let (columns, time_of) =
                (inputs[side].plan.columns(), |side: usize| Some(inputs[side].plan.columns()[times[side]?].id));
            let by_bounds = || times[side].zip(conditions.reach(time_of(side)?, time_of(1 - side)?));
            let expiry = timed_key.map(|key| (columns.len() + key, 0)).or_else(by_bounds);
            JoinSide { columns: columns.to_vec(), time: times[side], expiry }
        });
        if sides.iter().zip(must_expire).any(|(side, must)| must && side.expiry.is_none()) {
            return Err(refusal(
                "an outer or semi join of two streams unless both have watermarks, and their event times are equal or bounded",
            ));
        }
        let distributed =
            (0..2).map(|side| self.join_input(&inputs[side].plan, &conditions, side, is_outer && must_expire[side]));
        let distributed = distributed.try_collect()?;
        let stored = |side: usize| {
            let (plan, keys) = (&inputs[side].plan, conditions.keys[side].iter().cloned());
            format!(
                "({}) by {}",
                plan.columns().iter().map(|column| &column.data_type).join(", "),
                describe(plan, keys)
            )
        };
        let layout = format!("{kind:?} join of {} with {}", stored(0), stored(1));
        let held_back = sides.iter().filter_map(|side| Some(side.expiry?.1)).fold(0, i64::max);
        let operation = Operation::Join(StreamJoin { kind, sides, conditions: conditions.shared });
        let planned = self.stateful(
            &[&inputs[0], &inputs[1]],
            distributed,
            plan.columns(),
            Spec { operation, function: None, layout },
        )?;
        Ok(Planned { lag: planned.lag + held_back, ..planned })
    }

    /// A side whose rows are all kept carries its own conditions as a column. Any other is filtered by them.
    fn join_input(&self, plan: &Logical, conditions: &Conditions, side: usize, is_kept: bool) -> Result<Logical> {
        let present = conditions.strict[side].iter().map(|key| self.call("isnotnull", [key.clone()]));
        let (own, present) = (conditions.own[side].clone(), present.try_collect::<_, Vec<_>, _>()?);
        let (filter, can_match) = if is_kept {
            let has_keys = Expr::case([(Expr::all(present), Expr::literal(true))], Expr::null(DataType::Boolean));
            (Vec::new(), vec![Expr::coalesce(vec![Expr::all(own), Expr::literal(false)]), has_keys])
        } else {
            ([own, present].concat(), Vec::new())
        };
        let (keys, width) = (&conditions.keys[side], plan.columns().len());
        let columns =
            plan.columns().iter().map(|column| column.expr()).chain(keys.iter().cloned()).chain([Expr::all(can_match)]);
        self.distribute(plan.clone().filter(filter).project(fresh(columns)), width..width + keys.len())
    }
}
