//! One batch may hold a whole partition, as lists of rows or as pickled chunks. A worker gets it a piece at a time, so
//! that sending overlaps with computing, and neither side holds several copies of all of it.

use arrow::array::{AsArray, RecordBatch, UInt32Array};
use firesteel_types::Result;

const PIECE_BYTES: usize = 4 << 20;
/// A guess at the size of a list's item.
const ITEM_BYTES: usize = 64;

/// Counts only the columns in which one value may be large.
fn row_sizes(batch: &RecordBatch) -> Vec<usize> {
    let mut sizes = vec![0; batch.num_rows()];
    for column in batch.columns() {
        if let Some(lists) = column.as_list_opt::<i32>() {
            sizes.iter_mut().zip(lists.offsets().lengths()).for_each(|(size, items)| *size += items * ITEM_BYTES);
        } else if let Some(binaries) = column.as_binary_view_opt() {
            sizes.iter_mut().zip(binaries.lengths()).for_each(|(size, bytes)| *size += bytes as usize);
        }
    }
    sizes
}

pub(crate) fn pieces(batch: RecordBatch) -> impl Iterator<Item = Result<RecordBatch>> {
    let (mut ranges, mut start, mut bytes) = (Vec::new(), 0, 0);
    for (row, size) in (0..).zip(row_sizes(&batch)) {
        if bytes >= PIECE_BYTES {
            ranges.push(start..row);
            (start, bytes) = (row, 0);
        }
        bytes += size;
    }
    ranges.push(start..batch.num_rows() as u32);
    ranges.into_iter().map(move |rows| match rows.len() == batch.num_rows() {
        true => Ok(batch.clone()),
        // A slice would still carry the items of all rows.
        false => Ok(arrow::compute::take_record_batch(&batch, &UInt32Array::from_iter_values(rows))?),
    })
}
