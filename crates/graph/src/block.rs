//! The neighbours of a range of vertices, as compressed sparse rows. In a plan, a block is one row.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Float64Array, Int32Array, ListArray, RecordBatch};
use arrow::buffer::{Buffer, OffsetBuffer, ScalarBuffer};
use arrow::datatypes::{ArrowNativeType, DataType as ArrowType, Float64Type, Int32Type};
use firesteel_types::arrow::{batch_of, schema_of};
use firesteel_types::{DataType, Result, bail, internal};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::Vertex;

/// Numbers that are shared in this process, and sent to another as bytes.
#[derive(Clone)]
pub(crate) struct Numbers<T: ArrowNativeType>(pub ScalarBuffer<T>);

impl<T: ArrowNativeType> From<Vec<T>> for Numbers<T> {
    fn from(numbers: Vec<T>) -> Self {
        Self(numbers.into())
    }
}

impl<T: ArrowNativeType> std::ops::Deref for Numbers<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        &self.0
    }
}

impl<T: ArrowNativeType> Serialize for Numbers<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(self.0.inner())
    }
}

impl<'de, T: ArrowNativeType> Deserialize<'de> for Numbers<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        // The copy is aligned.
        <&[u8]>::deserialize(deserializer).map(|bytes| Self(Buffer::from_slice_ref(bytes).into()))
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Block {
    pub first: Vertex,
    /// Where each vertex's neighbours start, and the last one's end.
    pub starts: Numbers<u32>,
    pub neighbours: Numbers<Vertex>,
    /// One for each neighbour, or none.
    pub weights: Numbers<f64>,
}

/// Edges as the routines get them, checked.
pub(crate) struct Edges {
    pub owners: ScalarBuffer<Vertex>,
    pub neighbours: ScalarBuffer<Vertex>,
    weights: ScalarBuffer<f64>,
}

fn unsigned(numbers: &dyn Array) -> ScalarBuffer<u32> {
    numbers.as_primitive::<Int32Type>().values().inner().clone().into()
}

impl Edges {
    pub fn of(batch: &RecordBatch) -> Result<Self> {
        let (ends, weights) = batch.columns().split_at(2);
        if ends.iter().any(|end| end.null_count() > 0) {
            bail!(
                IllegalArgument,
                "INVALID_GRAPH.UNKNOWN_VERTEX",
                "An edge's `src` or `dst` is null, or is the id of no vertex."
            );
        } else if weights.iter().any(|weights| weights.null_count() > 0) {
            bail!(IllegalArgument, "INVALID_GRAPH.NULL_WEIGHT", "An edge's weight is null.");
        }
        let weights = weights.first().map(|weights| weights.as_primitive::<Float64Type>().values().clone());
        Ok(Self { owners: unsigned(&ends[0]), neighbours: unsigned(&ends[1]), weights: weights.unwrap_or_default() })
    }
}

fn list_of(items: ArrayRef, data_type: &DataType) -> Result<ArrayRef> {
    let ArrowType::List(item) = data_type.to_arrow() else { return Err(internal!("{data_type} is not a list.")) };
    Ok(Arc::new(ListArray::try_new(item, OffsetBuffer::from_lengths([items.len()]), items, None)?))
}

impl Block {
    pub fn types() -> [DataType; 4] {
        let [ints, doubles] = [DataType::Int, DataType::Double].map(|item| DataType::array(item, false));
        [DataType::Int, ints.clone(), ints, doubles]
    }

    /// A counting sort of edges whose owners are in the range. Each vertex's neighbours keep their order.
    pub fn build(vertices: Range<Vertex>, edges: &[Edges]) -> Result<Self> {
        let count: usize = edges.iter().map(|part| part.owners.len()).sum();
        if count > i32::MAX as usize {
            bail!(IllegalArgument, "INVALID_GRAPH.TOO_LARGE", "A few vertices have more than two billion edges.");
        }
        let mut starts = vec![0; vertices.len() + 2];
        edges
            .iter()
            .flat_map(|part| part.owners.iter())
            .for_each(|owner| starts[(owner - vertices.start) as usize + 2] += 1);
        (1..starts.len()).for_each(|place| starts[place] += starts[place - 1]);
        let is_weighted = edges.iter().any(|part| !part.weights.is_empty());
        let (mut neighbours, mut weights) = (vec![0; count], vec![0.0; if is_weighted { count } else { 0 }]);
        for part in edges {
            for (edge, (owner, neighbour)) in part.owners.iter().zip(part.neighbours.iter()).enumerate() {
                let next: &mut u32 = &mut starts[(owner - vertices.start) as usize + 1];
                neighbours[*next as usize] = *neighbour;
                if is_weighted {
                    weights[*next as usize] = part.weights[edge];
                }
                *next += 1;
            }
        }
        starts.pop();
        Ok(Self {
            first: vertices.start,
            starts: starts.into(),
            neighbours: neighbours.into(),
            weights: weights.into(),
        })
    }

    /// With no weights, and with the neighbours that `choose` adds to the list for each vertex.
    pub fn thinned(&self, mut choose: impl FnMut(Vertex, &[Vertex], &mut Vec<Vertex>)) -> Self {
        let (mut starts, mut kept, mut chosen) = (vec![0], Vec::new(), Vec::new());
        for vertex in self.vertices() {
            choose(vertex, self.of(vertex), &mut chosen);
            kept.append(&mut chosen);
            starts.push(kept.len() as u32);
        }
        kept.shrink_to_fit();
        Self { first: self.first, starts: starts.into(), neighbours: kept.into(), weights: Vec::new().into() }
    }

    pub fn vertices(&self) -> Range<Vertex> {
        self.first..self.first + self.starts.len() as u32 - 1
    }

    #[inline]
    fn span(&self, vertex: Vertex) -> Range<usize> {
        let place = (vertex - self.first) as usize;
        self.starts[place] as usize..self.starts[place + 1] as usize
    }

    #[inline]
    pub fn of(&self, vertex: Vertex) -> &[Vertex] {
        &self.neighbours[self.span(vertex)]
    }

    #[inline]
    pub fn weighted(&self, vertex: Vertex) -> impl ExactSizeIterator<Item = (Vertex, f64)> + Clone {
        self.of(vertex).iter().copied().zip(self.weights[self.span(vertex)].iter().copied())
    }

    pub fn to_row(&self) -> Result<RecordBatch> {
        let (types, signed) =
            (Self::types(), |it: &Numbers<u32>| Arc::new(Int32Array::new(it.0.inner().clone().into(), None)));
        let columns = vec![
            Arc::new(Int32Array::from(vec![self.first as i32])),
            list_of(signed(&self.starts), &types[1])?,
            list_of(signed(&self.neighbours), &types[2])?,
            list_of(Arc::new(Float64Array::new(self.weights.0.clone(), None)), &types[3])?,
        ];
        batch_of(&schema_of(&types), columns, 1)
    }

    pub fn all_in(batch: &RecordBatch) -> impl Iterator<Item = Self> {
        (0..batch.num_rows()).map(|row| {
            let list = |column: usize| batch.column(column).as_list::<i32>().value(row);
            Self {
                first: unsigned(batch.column(0))[row],
                starts: Numbers(unsigned(&list(1))),
                neighbours: Numbers(unsigned(&list(2))),
                weights: Numbers(list(3).as_primitive::<Float64Type>().values().clone()),
            }
        })
    }
}

/// All of an adjacency's blocks, in one process. Each but the last has `1 << shift` vertices.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Blocks {
    pub blocks: Vec<Block>,
    pub shift: u32,
}

impl Blocks {
    #[inline]
    pub fn holding(&self, vertex: Vertex) -> &Block {
        &self.blocks[(vertex >> self.shift) as usize]
    }

    #[inline]
    pub fn of(&self, vertex: Vertex) -> &[Vertex] {
        self.holding(vertex).of(vertex)
    }

    pub fn vertices(&self) -> Range<Vertex> {
        0..self.blocks.last().map_or(0, |last| last.vertices().end)
    }
}
