//! `DISTINCT` for any aggregate: keeps each group's different values, and hands them over at the end.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, UInt32Array};
use arrow::datatypes::{DataType as ArrowType, UInt32Type};
use firesteel_expr::Expr;
use firesteel_functions_aggregate::{Accumulator, Aggregate, Groups, Lists};
use firesteel_types::Result;

use crate::KeyTable;

pub fn accumulator_for(function: &Aggregate, call: &Expr, distinct: bool) -> Result<Box<dyn Accumulator>> {
    if !(distinct || function.distinct) || call.args().is_empty() {
        return Ok(function.start());
    }
    let types: Vec<ArrowType> = call.args().iter().map(|arg| arg.data_type().to_arrow()).collect();
    let seen = KeyTable::new(types.iter().chain([&ArrowType::UInt32]))?;
    Ok(Box::new(Distinct { seen, ids: Vec::new(), inner: function.start() }))
}

struct Distinct {
    /// Keyed by the arguments, then the group.
    seen: KeyTable,
    ids: Vec<u32>,
    inner: Box<dyn Accumulator>,
}

fn split(seen: KeyTable) -> Result<(Vec<ArrayRef>, UInt32Array)> {
    let mut columns = seen.finish()?;
    let groups = columns.remove(columns.len() - 1).as_primitive::<UInt32Type>().clone();
    Ok((columns, groups))
}

impl Accumulator for Distinct {
    fn update(&mut self, args: &[ArrayRef], groups: Groups) -> Result<()> {
        let ids: ArrayRef = Arc::new(UInt32Array::from(groups.ids.to_vec()));
        self.seen.intern(&[args, &[ids]].concat(), groups.ids.len(), &mut self.ids)
    }

    fn merge(&mut self, state: &[ArrayRef], groups: Groups) -> Result<()> {
        let (args, ids): (Vec<ArrayRef>, Vec<Vec<u32>>) =
            state.iter().map(|lists| Lists::flatten(lists, groups)).unzip();
        self.update(&args, Groups { ids: &ids[0], ..groups })
    }

    fn state(self: Box<Self>, count: usize) -> Result<Vec<ArrayRef>> {
        let (args, groups) = split(self.seen)?;
        let listed = |values: &ArrayRef| {
            let mut lists = Lists::new(values.data_type());
            lists.push(values, groups.values())?;
            lists.finish(count)
        };
        args.iter().map(listed).collect()
    }

    fn finish(mut self: Box<Self>, count: usize) -> Result<ArrayRef> {
        let (args, groups) = split(self.seen)?;
        self.inner.update(&args, Groups { ids: groups.values(), count })?;
        self.inner.finish(count)
    }

    fn bytes(&self) -> usize {
        self.seen.bytes()
    }
}
