//! One table of groups with an accumulator for each call.

use std::sync::{Arc, OnceLock};

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, UInt32Array};
use arrow::compute::prep_null_mask_filter;
use arrow::datatypes::DataType as ArrowType;
use datafusion_execution::memory_pool::MemoryReservation;
use firesteel_expr::{Expr, Frame, Partition, Program};
use firesteel_functions_aggregate::{Accumulator, Aggregate, Groups, footprint};
use firesteel_logical::AggregateCall;
use firesteel_types::{Result, internal};

use super::accumulator_for;
use crate::batches::{concatenate, loose_batch, set_rows};
use crate::physical::Physical;
use crate::{KeyTable, Runtime};

/// What all tables of one aggregate have in common.
pub(super) struct Grouping {
    program: Program,
    keys: Vec<Expr>,
    key_types: Vec<ArrowType>,
    calls: Vec<(AggregateCall, Arc<Aggregate>)>,
    /// How many columns each call's state has, once one has been seen.
    state_widths: OnceLock<Vec<usize>>,
    pub ordered: bool,
    /// Whether every call keeps all of its rows.
    pub collects: bool,
}

impl Grouping {
    pub fn new(input: &Physical, keys: Vec<Expr>, calls: &[AggregateCall]) -> Result<Self> {
        let reads = calls.iter().flat_map(|call| call.call.args().iter().chain(&call.filter));
        let program = input.program(keys.iter().chain(reads).cloned().collect());
        let calls: Vec<_> =
            calls.iter().map(|call| Ok((call.clone(), Aggregate::of(&call.call)?))).collect::<Result<_>>()?;
        let ordered = calls.iter().any(|(_, function)| function.ordered);
        let collects = !calls.is_empty()
            && calls.iter().all(|(call, _)| !call.distinct && matches!(call.call.as_call(), Some(("collect_list", _))));
        let key_types = keys.iter().map(|key| key.data_type().to_arrow()).collect();
        Ok(Self { program, keys, key_types, calls, state_widths: OnceLock::new(), ordered, collects })
    }

    pub fn has_keys(&self) -> bool {
        !self.keys.is_empty()
    }

    pub fn keys_in<'a>(&self, states: &'a RecordBatch) -> &'a [ArrayRef] {
        &states.columns()[..self.keys.len()]
    }
}

enum Keys {
    /// All rows are one group.
    None,
    Table(KeyTable),
    /// Each row is a group of its own.
    Rows(Vec<RecordBatch>, usize),
}

pub(super) struct Grouper {
    grouping: Arc<Grouping>,
    keys: Keys,
    accumulators: Vec<Box<dyn Accumulator>>,
    ids: Vec<u32>,
    count: usize,
    room: MemoryReservation,
}

pub(crate) fn passing_rows(filter: &Expr, frame: &Frame) -> Result<UInt32Array> {
    let passes = frame.array(filter)?;
    let passes = passes.as_boolean();
    Ok(if passes.null_count() > 0 {
        set_rows(prep_null_mask_filter(passes).values())
    } else {
        set_rows(passes.values())
    })
}

impl Grouper {
    pub fn new(grouping: &Arc<Grouping>, group: bool, runtime: &Runtime) -> Result<Self> {
        let keys = match (grouping.has_keys(), group) {
            (false, _) => Keys::None,
            (true, true) => Keys::Table(KeyTable::new(&grouping.key_types)?),
            (true, false) => Keys::Rows(Vec::new(), 0),
        };
        let start =
            |(call, function): &(AggregateCall, Arc<Aggregate>)| accumulator_for(function, &call.call, call.distinct);
        Ok(Self {
            accumulators: grouping.calls.iter().map(start).collect::<Result<_>>()?,
            grouping: grouping.clone(),
            keys,
            ids: Vec::new(),
            count: usize::from(!grouping.has_keys()),
            room: runtime.budget().reservation("groups"),
        })
    }

    pub fn count(&self) -> usize {
        self.count
    }

    pub fn bytes(&self) -> usize {
        self.room.size()
    }

    /// Whether its keys need no hashing, so that even a large table is quick to fill and to merge.
    pub fn is_direct(&self) -> bool {
        matches!(&self.keys, Keys::Table(table) if table.is_direct())
    }

    pub fn reserve(&mut self, groups: usize) {
        if let Keys::Table(table) = &mut self.keys {
            table.reserve(groups);
        }
    }

    fn assign(&mut self, keys: &[ArrayRef], rows: usize) -> Result<()> {
        match &mut self.keys {
            Keys::None => self.ids.resize(rows, 0),
            Keys::Table(table) => {
                table.intern(keys, rows, &mut self.ids)?;
                self.count = table.count();
            }
            Keys::Rows(batches, bytes) => {
                *bytes += keys.iter().map(|key| footprint(key)).sum::<usize>();
                batches.push(loose_batch(keys.to_vec(), rows)?);
                self.ids.clear();
                self.ids.extend(self.count as u32..(self.count + rows) as u32);
                self.count += rows;
            }
        }
        Ok(())
    }

    fn account(&self) {
        let keys = match &self.keys {
            Keys::None => 0,
            Keys::Table(table) => table.bytes(),
            Keys::Rows(_, bytes) => *bytes,
        };
        self.room.resize(keys + self.accumulators.iter().map(|accumulator| accumulator.bytes()).sum::<usize>());
    }

    pub fn update(&mut self, batch: &RecordBatch, partition: &Partition) -> Result<()> {
        let grouping = self.grouping.clone();
        let frame = grouping.program.frame(batch.columns(), batch.num_rows(), partition);
        let arrays =
            |frame: &Frame, exprs: &[Expr]| exprs.iter().map(|expr| frame.array(expr)).collect::<Result<Vec<_>>>();
        self.assign(&arrays(&frame, &grouping.keys)?, batch.num_rows())?;
        let groups = Groups { ids: &self.ids, count: self.count };
        for ((call, _), accumulator) in grouping.calls.iter().zip(&mut self.accumulators) {
            let Some(filter) = &call.filter else {
                accumulator.update(&arrays(&frame, call.call.args())?, groups)?;
                continue;
            };
            let rows = passing_rows(filter, &frame)?;
            let ids: Vec<u32> = rows.values().iter().map(|row| groups.ids[*row as usize]).collect();
            accumulator.update(&arrays(&frame.choose(rows), call.call.args())?, Groups { ids: &ids, ..groups })?;
        }
        self.account();
        Ok(())
    }

    pub fn merge(&mut self, states: &RecordBatch) -> Result<()> {
        let (keys, mut rest) = states.columns().split_at(self.grouping.keys.len());
        self.assign(keys, states.num_rows())?;
        let widths = self.grouping.state_widths.get().ok_or_else(|| internal!("States came from nowhere."))?;
        for (accumulator, width) in self.accumulators.iter_mut().zip(widths) {
            let state;
            (state, rest) = rest.split_at(*width);
            accumulator.merge(state, Groups { ids: &self.ids, count: self.count })?;
        }
        self.account();
        Ok(())
    }

    /// A row for each group: its keys, then each call's state.
    pub fn states(self) -> Result<RecordBatch> {
        let states: Vec<_> =
            self.accumulators.into_iter().map(|accumulator| accumulator.state(self.count)).collect::<Result<_>>()?;
        self.grouping.state_widths.get_or_init(|| states.iter().map(Vec::len).collect());
        let mut columns = self.keys.finish(&self.grouping.key_types)?;
        columns.extend(states.into_iter().flatten());
        loose_batch(columns, self.count)
    }

    pub fn finish(self) -> Result<Vec<ArrayRef>> {
        let keys = self.keys.finish(&self.grouping.key_types)?.into_iter().map(Ok);
        keys.chain(self.accumulators.into_iter().map(|accumulator| accumulator.finish(self.count))).collect()
    }
}

impl Keys {
    fn finish(self, types: &[ArrowType]) -> Result<Vec<ArrayRef>> {
        match self {
            Self::None => Ok(Vec::new()),
            Self::Table(table) => table.finish(),
            Self::Rows(batches, _) => Ok(match concatenate(batches)? {
                Some(all) => all.into_parts().1,
                None => types.iter().map(arrow::array::new_empty_array).collect(),
            }),
        }
    }
}
