//! Reads one batch that is at hand, for sources whose rows arrive in the inside form.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::RecordBatch;
use firesteel_types::{Result, internal};

use super::{Reader, Stored};
use crate::BATCH_ROWS;

pub struct BatchReader {
    batch: RecordBatch,
    fields: Arc<[usize]>,
    current: Range<usize>,
}

impl BatchReader {
    /// `fields` says which of the source's fields each column is.
    pub fn of(batch: RecordBatch, fields: Arc<[usize]>) -> Box<dyn Reader> {
        Box::new(Self { batch, fields, current: 0..0 })
    }
}

impl Reader for BatchReader {
    fn rows(&self) -> usize {
        self.batch.num_rows()
    }

    fn advance(&mut self) -> Result<Option<usize>> {
        self.current = self.current.end..self.rows().min(self.current.end + BATCH_ROWS);
        Ok(Some(self.current.len()).filter(|rows| *rows > 0))
    }

    fn column(&mut self, field: usize) -> Result<Stored> {
        let place = self.fields.iter().position(|held| *held == field);
        let column = self.batch.column(place.ok_or_else(|| internal!("A batch lacks field {field}."))?);
        Ok(Stored::Plain(column.slice(self.current.start, self.current.len())))
    }
}
