//! Gathers the values that a database sends row by row into batches.

use std::sync::Arc;

use arrow::array::{
    ArrayRef, BinaryViewBuilder, Decimal128Array, Float64Array, Int64Array, NullBufferBuilder, RecordBatch,
};
use arrow::buffer::OffsetBuffer;
use arrow::compute::cast;
use arrow::datatypes::DataType as ArrowType;
use firesteel_operators::BATCH_ROWS;
use firesteel_types::arrow::{batch_of, list_array, schema_of};
use firesteel_types::{DataType, Field, Result, Settings, Zone, error};
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc::Sender;

const BATCH_BYTES: usize = 16 << 20;

/// A column of a table or query.
#[derive(Clone, Hash, Serialize, Deserialize)]
pub(crate) struct Described {
    pub field: Field,
    /// The SQL that gives its values in a form that is read here.
    pub selected: String,
    /// Whether its timestamps are wall clocks.
    pub is_wall_clock: bool,
    /// Whether the database's values are those that are read, so that it can compare them.
    pub is_exact: bool,
}

/// Only the list that suits its type is filled.
pub(crate) struct Values {
    pub data_type: DataType,
    /// In which its wall clocks are, if they are to become instants.
    zone: Option<Zone>,
    valid: NullBufferBuilder,
    integers: Vec<i64>,
    floats: Vec<f64>,
    decimals: Vec<i128>,
    bytes: BinaryViewBuilder,
    pub elements: Option<Box<Values>>,
}

impl Values {
    fn new(data_type: &DataType, is_wall_clock: bool) -> Self {
        Self {
            elements: if let DataType::Array(element, _) = data_type {
                Some(Box::new(Self::new(element, is_wall_clock)))
            } else {
                None
            },
            zone: (is_wall_clock && *data_type == DataType::Timestamp).then(|| Settings::default().zone),
            data_type: data_type.clone(),
            valid: NullBufferBuilder::new(0),
            integers: Vec::new(),
            floats: Vec::new(),
            decimals: Vec::new(),
            bytes: BinaryViewBuilder::new(),
        }
    }

    /// Also a boolean, a date, a timestamp, or the length of an array whose elements were pushed.
    pub fn push_integer(&mut self, value: i64) {
        self.integers.push(self.zone.as_ref().map_or(value, |zone| zone.to_utc(value)));
        self.valid.append_non_null();
    }

    pub fn push_float(&mut self, value: f64) {
        self.floats.push(value);
        self.valid.append_non_null();
    }

    pub fn push_decimal(&mut self, value: i128) {
        self.decimals.push(value);
        self.valid.append_non_null();
    }

    pub fn push_bytes(&mut self, value: &[u8]) {
        self.bytes.append_value(value);
    }

    pub fn push_null(&mut self) {
        match self.data_type {
            DataType::String | DataType::Binary => return self.bytes.append_null(),
            DataType::Float | DataType::Double => self.floats.push(0.0),
            DataType::Decimal(..) => self.decimals.push(0),
            _ => self.integers.push(0),
        }
        self.valid.append_null();
    }

    fn finish(&mut self) -> Result<ArrayRef> {
        let (nulls, target, integers) =
            (self.valid.finish(), self.data_type.to_arrow(), std::mem::take(&mut self.integers));
        if let Some(elements) = &mut self.elements {
            return list_array(
                OffsetBuffer::from_lengths(integers.iter().map(|length| *length as usize)),
                elements.finish()?,
                nulls,
            );
        }
        Ok(match self.data_type {
            DataType::Binary => Arc::new(self.bytes.finish()),
            DataType::String => Arc::new(self.bytes.finish().to_string_view()?),
            DataType::Float | DataType::Double => {
                cast(&Float64Array::new(std::mem::take(&mut self.floats).into(), nulls), &target)?
            }
            DataType::Decimal(..) => {
                Arc::new(Decimal128Array::new(std::mem::take(&mut self.decimals).into(), nulls).with_data_type(target))
            }
            DataType::Date => cast(&cast(&Int64Array::new(integers.into(), nulls), &ArrowType::Int32)?, &target)?,
            _ => cast(&Int64Array::new(integers.into(), nulls), &target)?,
        })
    }
}

pub(crate) struct Rows {
    pub columns: Vec<Values>,
    names: Vec<Arc<str>>,
    count: usize,
    bytes: usize,
    out: Sender<RecordBatch>,
}

impl Rows {
    pub fn new(columns: &[&Described], out: Sender<RecordBatch>) -> Self {
        let names = columns.iter().map(|column| column.field.name.clone()).collect();
        let columns = columns.iter().map(|column| Values::new(&column.field.data_type, column.is_wall_clock)).collect();
        Self { columns, names, count: 0, bytes: 0, out }
    }

    pub fn misfit(&self, column: usize) -> firesteel_types::Error {
        let (name, data_type) = (&self.names[column], self.columns[column].data_type.sql());
        error!(
            Execution,
            "FAILED_JDBC.UNCLASSIFIED",
            "A value of `{name}` does not fit {data_type}. Cast the column in the option `query`."
        )
    }

    /// Says whether the batch is full.
    pub fn end_row(&mut self, bytes: usize) -> bool {
        (self.count, self.bytes) = (self.count + 1, self.bytes + bytes);
        self.count == BATCH_ROWS || self.bytes >= BATCH_BYTES
    }

    pub async fn send(&mut self) -> Result<()> {
        let arrays = self.columns.iter_mut().map(Values::finish).collect::<Result<_>>()?;
        let batch = batch_of(&schema_of(self.columns.iter().map(|column| &column.data_type)), arrays, self.count)?;
        (self.count, self.bytes) = (0, 0);
        self.out
            .send(batch)
            .await
            .map_err(|_| error!(Execution, "OPERATION_CANCELED", "The rows are no longer wanted."))
    }
}
