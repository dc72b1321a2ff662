//! Keeps every value of every group, for the functions that need them all.

use arrow::array::{Array, ArrayRef, AsArray, ListArray, UInt32Array, new_empty_array};
use arrow::buffer::OffsetBuffer;
use arrow::compute::{concat, take};
use arrow::datatypes::DataType as ArrowType;
use firesteel_types::Result;
use firesteel_types::arrow::list_array;

use crate::{Groups, compact, footprint};

pub struct Lists {
    chunks: Vec<ArrayRef>,
    groups: Vec<u32>,
    bytes: usize,
}

impl Lists {
    pub fn new(element: &ArrowType) -> Self {
        Self { chunks: vec![new_empty_array(element)], groups: Vec::new(), bytes: 0 }
    }

    pub fn push(&mut self, values: &ArrayRef, groups: &[u32]) -> Result<()> {
        self.chunks.push(compact(values)?);
        self.groups.extend_from_slice(groups);
        self.bytes += footprint(values) + 4 * groups.len();
        Ok(())
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// A list for each group, in the order that its values came.
    pub fn finish(self, count: usize) -> Result<ArrayRef> {
        let mut values = concat(&self.chunks.iter().map(AsRef::as_ref).collect::<Vec<_>>())?;
        let (starts, order) = order_by_group(&self.groups, count);
        if !self.groups.is_sorted() {
            values = take(&values, &UInt32Array::from(order), None)?;
        }
        list_array(OffsetBuffer::new(starts.into_iter().map(|start| start as i32).collect()), values, None)
    }

    /// Undoes [`Lists::finish`]: all the elements, and the group of each.
    pub fn flatten(lists: &ArrayRef, groups: Groups) -> (ArrayRef, Vec<u32>) {
        let lists: &ListArray = lists.as_list();
        let (first, last) = (lists.offsets()[0] as usize, lists.offsets()[lists.len()] as usize);
        let mut ids = Vec::with_capacity(last - first);
        lists.offsets().lengths().zip(groups.ids).for_each(|(length, id)| ids.extend(std::iter::repeat_n(*id, length)));
        (lists.values().slice(first, last - first), ids)
    }
}

/// A stable counting sort: where each group starts and the last ends, and the rows in that order.
/// Rows whose group is `count` or more are left out.
pub fn order_by_group(groups: &[u32], count: usize) -> (Vec<u32>, Vec<u32>) {
    let kept = || groups.iter().enumerate().filter(|(_, group)| (**group as usize) < count);
    let mut starts = vec![0u32; count + 2];
    kept().for_each(|(_, group)| starts[*group as usize + 2] += 1);
    (2..starts.len()).for_each(|index| starts[index] += starts[index - 1]);
    let mut order = vec![0; starts[count + 1] as usize];
    for (row, group) in kept() {
        let next = &mut starts[*group as usize + 1];
        order[*next as usize] = row as u32;
        *next += 1;
    }
    starts.pop();
    (starts, order)
}
