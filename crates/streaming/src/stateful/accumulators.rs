//! The accumulators of batch queries, run over stored states: old states are merged in, and then new rows are added.

use arrow::array::{ArrayRef, AsArray, UInt32Array};
use arrow::datatypes::DataType as ArrowType;
use firesteel_expr::Expr;
use firesteel_functions_aggregate::{Accumulator, Aggregate, Groups};
use firesteel_operators::accumulator_for;
use firesteel_state::RowReader;
use firesteel_types::Result;
use serde::{Deserialize, Serialize};

use super::take_all;

/// Its input columns are its arguments and then, if it has one, its filter.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct StoredCall {
    pub call: Expr,
    pub is_filtered: bool,
}

pub(crate) struct Accumulators<'a> {
    calls: &'a [StoredCall],
    /// Those of each call's state.
    pub types: Vec<Vec<ArrowType>>,
}

fn start(stored: &StoredCall) -> Result<Box<dyn Accumulator>> {
    accumulator_for(&*Aggregate::of(&stored.call)?, &stored.call, false)
}

impl<'a> Accumulators<'a> {
    pub fn new(calls: &'a [StoredCall]) -> Result<Self> {
        let types = |call| Ok(start(call)?.state(0)?.iter().map(|column| column.data_type().clone()).collect());
        Ok(Self { calls, types: calls.iter().map(types).collect::<Result<_>>()? })
    }

    pub fn reader(&self) -> Result<RowReader> {
        RowReader::new(self.types.iter().flatten())
    }

    fn resume(&self, states: RowReader, groups: Groups) -> Result<Vec<Box<dyn Accumulator>>> {
        let mut states = states.finish()?.into_iter();
        let resume = |(call, types): (&StoredCall, &Vec<ArrowType>)| {
            let mut accumulator = start(call)?;
            accumulator.merge(&states.by_ref().take(types.len()).collect::<Vec<_>>(), groups)?;
            Ok(accumulator)
        };
        self.calls.iter().zip(&self.types).map(resume).collect()
    }

    /// Each group's state. `owners` has the group of each old state. With no input columns there are no new rows.
    pub fn advance(
        &self,
        old: RowReader,
        owners: &[u32],
        mut input: &[ArrayRef],
        groups: Groups,
    ) -> Result<Vec<ArrayRef>> {
        let mut states = Vec::new();
        for (stored, mut accumulator) in self.calls.iter().zip(self.resume(old, Groups { ids: owners, ..groups })?) {
            let width = stored.call.args().len();
            let own = input.split_off(..width + usize::from(stored.is_filtered)).unwrap_or_default();
            match own.get(width) {
                _ if groups.ids.is_empty() => {}
                None => accumulator.update(own, groups)?,
                Some(filter) => {
                    let passes = filter.as_boolean().iter().zip(0..).filter(|(passes, _)| *passes == Some(true));
                    let rows = UInt32Array::from_iter_values(passes.map(|(_, row)| row));
                    let ids: Vec<u32> = rows.values().iter().map(|row| groups.ids[*row as usize]).collect();
                    accumulator.update(&take_all(&own[..width], &rows)?, Groups { ids: &ids, ..groups })?;
                }
            }
            states.extend(accumulator.state(groups.count)?);
        }
        Ok(states)
    }

    /// Each call's result for each state.
    pub fn results(&self, states: RowReader) -> Result<Vec<ArrayRef>> {
        let count = states.rows();
        let accumulators = self.resume(states, Groups { ids: &(0..count as u32).collect::<Vec<_>>(), count })?;
        accumulators.into_iter().map(|accumulator| accumulator.finish(count)).collect()
    }
}
