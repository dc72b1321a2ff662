//! Splits an aggregate into two that a plan can place apart: one gives the state as a struct, the other merges states.

use arrow::array::{ArrayRef, AsArray};
use firesteel_expr::prelude::*;
use firesteel_expr::{Column, Function};
use firesteel_types::arrow::{import_field, struct_array};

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

/// The first stage, the column that it gives, and the last stage over that column, which must not be null.
/// `None` for an aggregate whose result depends on the order of its rows, or whose state is not small.
pub fn in_two_stages(call: &Expr) -> Option<(Expr, Column, Expr)> {
    let (function, whole) = (call.as_function()?, Aggregate::of(call).ok()?);
    if !["count", "count_if", "sum", "avg", "min", "max", "partial"].contains(&function.name) {
        return None;
    }
    let field = |part: &ArrayRef| {
        let field = import_field(&arrow::datatypes::Field::new("", part.data_type().clone(), true)).ok()?;
        (field.data_type.to_arrow() == *part.data_type()).then_some(field)
    };
    let state =
        Column::fresh(DataType::Struct(whole.start().state(0).ok()?.iter().map(field).collect::<Option<_>>()?), true);
    let stage = |name, stage: Stage| {
        let inner = whole.clone();
        let staged = Aggregate::new(move || Staged(stage, inner.start())).ordered(whole.ordered);
        Function::new(name, function, Kernel::Aggregate(Arc::new(staged)))
    };
    let first = stage("partial", Stage::First).apply(call.args().to_vec(), state.data_type.clone());
    let last =
        stage("merge", Stage::Last).apply(vec![state.expr()], call.data_type().clone()).with_nullable(call.nullable());
    Some((first, state, last))
}
