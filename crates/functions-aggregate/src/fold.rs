//! Aggregates whose state is a few numbers. One definition gives groups, merging and window frames.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayData, ArrayRef, AsArray, PrimitiveArray, make_array};
use arrow::buffer::{Buffer, NullBuffer, ScalarBuffer};
use arrow::datatypes::{ArrowNativeType, ArrowPrimitiveType};
use firesteel_types::{DataType, Result};

use crate::{Accumulator, Aggregate, Groups};

pub(crate) type State<F, const N: usize> = [<<F as Fold<N>>::Word as ArrowPrimitiveType>::Native; N];

/// Rows with a null argument are skipped. A state starts as zeros.
pub(crate) trait Fold<const N: usize>: Clone + Send + Sync + 'static {
    type Word: ArrowPrimitiveType;

    /// Something that adds the row at an index to a state.
    fn adder(&self, args: &[ArrayRef]) -> impl Fn(&mut State<Self, N>, usize);

    fn merge(&self, state: &mut State<Self, N>, later: &State<Self, N>);

    fn finish(&self, states: &[State<Self, N>]) -> Result<ArrayRef>;

    fn aggregate(self) -> Aggregate {
        Aggregate::new(move || Folding { fold: self.clone(), states: Vec::new() })
    }
}

/// A primitive column's values, whatever they mean.
pub(crate) fn natives<T: ArrowNativeType>(array: &ArrayRef) -> ScalarBuffer<T> {
    let data = array.to_data();
    ScalarBuffer::new(data.buffers()[0].clone(), data.offset(), data.len())
}

/// A primitive column of this type, from its stored values.
pub(crate) fn column_of<T: ArrowNativeType>(
    values: impl Iterator<Item = Result<Option<T>>>,
    data_type: &DataType,
) -> Result<ArrayRef> {
    let mut stored = Vec::with_capacity(values.size_hint().0);
    let mut valid = arrow::array::NullBufferBuilder::new(stored.capacity());
    for value in values {
        let value = value?;
        valid.append(value.is_some());
        stored.push(value.unwrap_or_default());
    }
    let data = ArrayData::builder(data_type.to_arrow()).len(stored.len()).nulls(valid.finish());
    Ok(make_array(data.add_buffer(Buffer::from_vec(stored)).build()?))
}

fn all_valid(args: &[ArrayRef]) -> Option<NullBuffer> {
    let nulls = args.iter().fold(None, |all, arg| NullBuffer::union(all.as_ref(), arg.logical_nulls().as_ref()));
    nulls.filter(|valid| valid.null_count() > 0)
}

struct Folding<F: Fold<N>, const N: usize> {
    fold: F,
    states: Vec<State<F, N>>,
}

impl<F: Fold<N>, const N: usize> Folding<F, N> {
    fn empty() -> State<F, N> {
        [Default::default(); N]
    }
}

impl<F: Fold<N>, const N: usize> Accumulator for Folding<F, N> {
    fn update(&mut self, args: &[ArrayRef], groups: Groups) -> Result<()> {
        self.states.resize(groups.count, Self::empty());
        let (add, states) = (self.fold.adder(args), &mut self.states[..]);
        match (all_valid(args), states) {
            (Some(valid), [only]) => {
                let mut state = *only;
                valid.valid_indices().for_each(|row| add(&mut state, row));
                *only = state;
            }
            (Some(valid), states) => {
                valid.valid_indices().for_each(|row| add(&mut states[groups.ids[row] as usize], row))
            }
            (None, [only]) => {
                let mut state = *only;
                (0..groups.ids.len()).for_each(|row| add(&mut state, row));
                *only = state;
            }
            (None, states) => groups.ids.iter().enumerate().for_each(|(row, id)| add(&mut states[*id as usize], row)),
        }
        Ok(())
    }

    fn merge(&mut self, state: &[ArrayRef], groups: Groups) -> Result<()> {
        self.states.resize(groups.count, Self::empty());
        let words: [&[_]; N] = std::array::from_fn(|word| &state[word].as_primitive::<F::Word>().values()[..]);
        for (row, id) in groups.ids.iter().enumerate() {
            self.fold.merge(&mut self.states[*id as usize], &words.map(|column| column[row]));
        }
        Ok(())
    }

    fn state(mut self: Box<Self>, count: usize) -> Result<Vec<ArrayRef>> {
        self.states.resize(count, Self::empty());
        let column = |word| {
            Arc::new(PrimitiveArray::<F::Word>::new(
                self.states.iter().map(|state: &State<F, N>| state[word]).collect(),
                None,
            )) as ArrayRef
        };
        Ok((0..N).map(column).collect())
    }

    fn finish(mut self: Box<Self>, count: usize) -> Result<ArrayRef> {
        self.states.resize(count, Self::empty());
        self.fold.finish(&self.states)
    }

    fn bytes(&self) -> usize {
        self.states.capacity() * size_of::<State<F, N>>()
    }

    fn slide(&self, args: &[ArrayRef], frames: &[Range<u32>]) -> Option<Result<ArrayRef>> {
        let (add, valid) = (self.fold.adder(args), all_valid(args));
        let add_valid = |state: &mut State<F, N>, row| {
            if valid.as_ref().is_none_or(|valid| valid.is_valid(row)) {
                add(state, row);
            }
        };
        let mut states = slide(frames, Self::empty(), add_valid, |state, later| self.fold.merge(state, later));
        if let Some(earlier) = self.states.first() {
            for state in &mut states {
                let later = std::mem::replace(state, *earlier);
                self.fold.merge(state, &later);
            }
        }
        Some(self.fold.finish(&states))
    }
}

/// Each frame's state, in linear time. A frame is the merge of an older part, whose suffixes are all known, and a
/// newer part that only grows. When the older part is used up, the newer takes its place.
pub(crate) fn slide<S: Copy>(
    frames: &[Range<u32>],
    empty: S,
    add: impl Fn(&mut S, usize),
    merge: impl Fn(&mut S, &S),
) -> Vec<S> {
    let (mut suffixes, mut newer, mut middle, mut end) = (Vec::<S>::new(), empty, 0, 0);
    let state_of = |frame: &Range<u32>| {
        let frame = frame.start as usize..frame.end as usize;
        if frame.start >= end || frame.end < end || frame.start + suffixes.len() < middle {
            (newer, middle, end) = (empty, frame.start, frame.start);
            suffixes.clear();
        } else if frame.start > middle {
            suffixes.clear();
            for row in (frame.start..end).rev() {
                let mut state = empty;
                add(&mut state, row);
                suffixes.last().inspect(|later| merge(&mut state, later));
                suffixes.push(state);
            }
            (newer, middle) = (empty, end);
        }
        (end..frame.end).for_each(|row| add(&mut newer, row));
        end = frame.end;
        if frame.start == middle {
            return newer;
        }
        let mut state = suffixes[middle - frame.start - 1];
        merge(&mut state, &newer);
        state
    };
    frames.iter().map(state_of).collect()
}
