//! Reads one row group. Each column is opened when it is first asked for, by our decoder or else by Arrow's.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use arrow::array::new_null_array;
use firesteel_operators::{BATCH_ROWS, Reader, Stored};
use firesteel_storage::OpenFile;
use firesteel_types::{DataType, Field, Result, Zone, internal};
use foldhash::HashMap;
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{ParquetRecordBatchReader, ParquetRecordBatchReaderBuilder};

use super::chunk::Windowed;
use super::conform::conform;
use super::footer::Footer;
use super::hybrid::truncated;
use super::pages::PagedColumn;
use super::{Parquet, invalid};
use crate::calendars::Rebase;

enum Column {
    Missing,
    Paged(Box<PagedColumn>),
    /// With the number of batches that it has given.
    General(ParquetRecordBatchReader, usize, Option<(Rebase, Zone)>),
}

pub(super) struct RowGroupReader {
    pub file: OpenFile,
    pub footer: Arc<Footer>,
    pub group: usize,
    pub fields: Arc<[Field]>,
    pub parquet: Parquet,
}

pub(super) struct Reading {
    source: RowGroupReader,
    columns: HashMap<usize, Column>,
    batch: std::ops::Range<usize>,
}

impl RowGroupReader {
    pub fn start(self, wanted: &[usize]) -> Reading {
        if self.file.is_remote() {
            let columns =
                wanted.iter().filter_map(|field| self.footer.column(&self.fields[*field], self.parquet.case_sensitive));
            for (start, bytes) in
                columns.flat_map(|column| self.footer.chunks(self.group, column)).map(|it| it.byte_range())
            {
                self.file.prefetch(start..start + bytes);
            }
        }
        Reading { source: self, columns: HashMap::default(), batch: 0..0 }
    }

    fn rows(&self) -> usize {
        self.footer.row_groups()[self.group].num_rows() as usize
    }

    fn open(&self, field: &Field) -> Result<Column> {
        let Some(column) = self.footer.column(field, self.parquet.case_sensitive) else { return Ok(Column::Missing) };
        let has_dates = field.data_type.contains(&|part| matches!(part, DataType::Date | DataType::Timestamp));
        let rebase = has_dates.then(|| self.footer.rebase(self.group, column, &self.parquet)).flatten();
        if rebase.is_none()
            && let Some(leaf) = self.footer.verbatim_leaf(column, &field.data_type)
            && let chunk = self.footer.row_groups()[self.group].column(leaf)
            && let Some(paged) = PagedColumn::new(&self.file, chunk, self.rows(), field.data_type.to_arrow())?
        {
            return Ok(Column::Paged(Box::new(paged)));
        }
        let builder = ParquetRecordBatchReaderBuilder::new_with_metadata(
            Windowed::new(&self.file, self.file.entry().length),
            self.footer.arrow.clone(),
        );
        let only = ProjectionMask::roots(self.footer.arrow.parquet_schema(), [column]);
        Ok(Column::General(
            builder
                .with_row_groups(vec![self.group])
                .with_projection(only)
                .with_batch_size(BATCH_ROWS)
                .build()
                .map_err(invalid)?,
            0,
            rebase,
        ))
    }
}

impl Reader for Reading {
    fn rows(&self) -> usize {
        self.source.rows()
    }

    fn advance(&mut self) -> Result<Option<usize>> {
        self.batch = self.batch.end..self.rows().min(self.batch.end + BATCH_ROWS);
        Ok(Some(self.batch.len()).filter(|rows| *rows > 0))
    }

    /// The library's decoders panic on some damaged pages. The reader is not used again after an error.
    fn column(&mut self, index: usize) -> Result<Stored> {
        let outcome = catch_unwind(AssertUnwindSafe(|| self.decode(index)));
        outcome.unwrap_or_else(|_| Err(internal!("A page of `{}` cannot be decoded.", self.source.fields[index].name)))
    }
}

impl Reading {
    fn decode(&mut self, index: usize) -> Result<Stored> {
        let field = &self.source.fields[index];
        let column = match self.columns.entry(index) {
            std::collections::hash_map::Entry::Occupied(entry) => entry.into_mut(),
            std::collections::hash_map::Entry::Vacant(entry) => entry.insert(self.source.open(field)?),
        };
        match column {
            Column::Missing => Ok(Stored::Plain(new_null_array(&field.data_type.to_arrow(), self.batch.len()))),
            Column::Paged(paged) => paged.read(self.batch.start, self.batch.len()),
            Column::General(batches, given, rebase) => {
                let wanted = self.batch.start / BATCH_ROWS;
                let batch = batches.nth(wanted - std::mem::replace(given, wanted + 1)).transpose()?;
                let batch = batch.filter(|batch| batch.num_rows() == self.batch.len()).ok_or_else(truncated)?;
                let values = conform(batch.column(0), &field.data_type, &field.name)?;
                match rebase {
                    Some((rebase, zone)) => rebase.apply(&values, &field.data_type, zone).map(Stored::Plain),
                    None => Ok(Stored::Plain(values)),
                }
            }
        }
    }
}
