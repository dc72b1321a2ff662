//! Splits an aggregate into two that a plan can place apart: one gives the state as a struct, the other merges states.

use arrow::array::{ArrayRef, AsArray};
use firesteel_expr::prelude::*;
use firesteel_expr::{Arguments, Column, Function};
use firesteel_types::arrow::{import_field, struct_array};

use crate::binding::function_for_plans;
use crate::{Accumulator, Aggregate, Groups};

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Stage {
    First,
    Last,
}

struct Staged(Stage, Box<dyn Accumulator>);

impl Accumulator for Staged {
    fn update(&mut self, args: &[ArrayRef], groups: Groups) -> Result<()> {
        match self.0 {
            Stage::First => self.1.update(args, groups),
            Stage::Last => self.1.merge(args[0].as_struct().columns(), groups),
        }
    }

    fn merge(&mut self, state: &[ArrayRef], groups: Groups) -> Result<()> {
        self.1.merge(state, groups)
    }

    fn state(self: Box<Self>, count: usize) -> Result<Vec<ArrayRef>> {
        self.1.state(count)
    }

    fn finish(self: Box<Self>, count: usize) -> Result<ArrayRef> {
        match self.0 {
            Stage::First => struct_array(self.1.state(count)?, None, count),
            Stage::Last => self.1.finish(count),
        }
    }

    fn bytes(&self) -> usize {
        self.1.bytes()
    }
}

/// Its arguments are the whole aggregate, and whether to give the first stage or the last. With null for that, it gives
/// a function of the one row in each group.
pub(crate) fn definition() -> Definition {
    scalar("stage of an aggregate").arity(2..=2).bind(|call| {
        let whole = Aggregate::of(&call.args[0])?;
        let (name, kernel) = match call.constant(1)?.as_bool() {
            None => ("alone", Kernel::rows(move |arguments| each_alone(&whole, arguments))),
            Some(is_first) => {
                let (name, stage) = if is_first { ("partial", Stage::First) } else { ("merge", Stage::Last) };
                let ordered = whole.ordered;
                let staged = Aggregate::new(move || Staged(stage, whole.start())).ordered(ordered);
                (name, Kernel::Aggregate(Arc::new(staged)))
            }
        };
        Ok(Function::new(name, call.args[0].as_function(), kernel).apply(Vec::new(), DataType::Null))
    })
}

fn each_alone(whole: &Aggregate, arguments: &Arguments) -> Result<ArrayRef> {
    let (count, mut accumulator) = (arguments.rows, whole.start());
    let args: Vec<ArrayRef> = arguments.vectors.iter().map(|vector| vector.expand(count)).collect::<Result<_>>()?;
    accumulator.update(&args, Groups { ids: &(0..count as u32).collect::<Vec<_>>(), count })?;
    accumulator.finish(count)
}

fn stage_of(call: &Expr, which: Expr) -> Option<Function> {
    function_for_plans(&definition(), vec![call.relabel(DataType::Null, true), which]).ok()
}

/// What the aggregate gives for a group of one row, as a function of that row.
pub fn over_one_row(call: &Expr) -> Option<Expr> {
    let alone = stage_of(call, Expr::null(DataType::Boolean))?;
    Some(alone.apply(call.args().to_vec(), call.data_type().clone()).with_nullable(call.nullable()))
}

/// Whether an aggregate's state is small, and its result the same for any order of its rows.
pub fn is_simple_aggregate(call: &Expr) -> bool {
    call.as_call().is_some_and(|(name, _)| ["count", "count_if", "sum", "avg", "min", "max", "partial"].contains(&name))
}

/// The first stage, the column that it gives, and the last stage over that column, which must not be null.
/// `None` for an aggregate whose state has no type of Spark's.
pub fn in_two_stages(call: &Expr) -> Option<(Expr, Column, Expr)> {
    let whole = Aggregate::of(call).ok().filter(|whole| !whole.distinct)?;
    let field = |part: &ArrayRef| {
        let field = import_field(&arrow::datatypes::Field::new("", part.data_type().clone(), true)).ok()?;
        (field.data_type.to_arrow() == *part.data_type()).then_some(field)
    };
    let state =
        Column::fresh(DataType::Struct(whole.start().state(0).ok()?.iter().map(field).collect::<Option<_>>()?), true);
    let stage = |is_first: bool| stage_of(call, Expr::literal(is_first));
    let first = stage(true)?.apply(call.args().to_vec(), state.data_type.clone());
    let last = stage(false)?.apply(vec![state.expr()], call.data_type().clone()).with_nullable(call.nullable());
    Some((first, state, last))
}
