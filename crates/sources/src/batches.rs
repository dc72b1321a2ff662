//! Formats whose library gives whole Arrow batches. A column is first brought to the Spark type that the file
//! declares, and then to the one that is wanted.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, make_array, new_null_array};
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{DataType as ArrowType, FieldRef};
use arrow::error::ArrowError;
use firesteel_operators::{Reader, Stored};
use firesteel_storage::OpenFile;
use firesteel_types::arrow::export_schema;
use firesteel_types::{Error, Field, Result, Zone, error, internal};

use crate::calendars::Rebase;
use crate::parquet::conform;

/// Converts what [`retype`] cannot take apart.
pub(crate) type Leaf = dyn Fn(&ArrayRef, &ArrowType) -> Result<ArrayRef> + Send;

pub(crate) fn invalid(cause: impl std::fmt::Display) -> Error {
    error!(Execution, "IO_ERROR", "{cause}")
}

/// A cast that fails where Arrow's would give null.
pub(crate) fn cast(array: &ArrayRef, target: &ArrowType) -> Result<ArrayRef> {
    cast_with_options(array, target, &CastOptions { safe: false, ..Default::default() }).map_err(invalid)
}

/// Changes the types that are not nested, in the order in which they are stored.
pub(crate) fn map_leaves(field: &FieldRef, change: &mut dyn FnMut(&ArrowType) -> ArrowType) -> FieldRef {
    let data_type = match field.data_type() {
        ArrowType::Struct(fields) => ArrowType::Struct(fields.iter().map(|field| map_leaves(field, change)).collect()),
        ArrowType::List(element) => ArrowType::List(map_leaves(element, change)),
        ArrowType::Map(entries, sorted) => ArrowType::Map(map_leaves(entries, change), *sorted),
        leaf => change(leaf),
    };
    Arc::new(field.as_ref().clone().with_data_type(data_type))
}

/// Gives an array another type of the same shape.
pub(crate) fn retype(array: &ArrayRef, target: &ArrowType, leaf: &Leaf) -> Result<ArrayRef> {
    let fields = match (array.data_type(), target) {
        (ArrowType::List(_), ArrowType::List(inner)) | (ArrowType::Map(..), ArrowType::Map(inner, _)) => {
            std::slice::from_ref(inner)
        }
        (ArrowType::Struct(_), ArrowType::Struct(fields)) => fields,
        _ => return leaf(array, target),
    };
    let data = array.to_data();
    let children = data.child_data().iter().zip(fields);
    let children =
        children.map(|(child, field)| Ok(retype(&make_array(child.clone()), field.data_type(), leaf)?.to_data()));
    let children = children.collect::<Result<_>>()?;
    Ok(make_array(data.into_builder().data_type(target.clone()).child_data(children).build()?))
}

pub(crate) fn place_of<'a>(
    mut names: impl Iterator<Item = &'a str> + Clone,
    name: &str,
    case_sensitive: bool,
) -> Option<usize> {
    let exact = names.clone().position(|known| known == name);
    exact.or_else(|| names.position(|known| !case_sensitive && known.to_lowercase() == name.to_lowercase()))
}

/// The end of the first sync marker that starts at or after `offset`, or else the end of the file.
pub(crate) fn after_marker(file: &OpenFile, marker: &[u8], mut offset: u64) -> Result<u64> {
    const WINDOW_BYTES: u64 = 64 << 10;
    let length = file.entry().length;
    while offset < length {
        let window = file.read(offset..length.min(offset + WINDOW_BYTES))?;
        match memchr::memmem::find(&window, marker) {
            Some(start) => return Ok(offset + (start + marker.len()) as u64),
            None => offset += WINDOW_BYTES - marker.len() as u64,
        }
    }
    Ok(length)
}

pub(crate) struct BatchReader {
    pub batches: Box<dyn Iterator<Item = Result<RecordBatch, ArrowError>> + Send>,
    pub batch: Option<RecordBatch>,
    pub fields: Arc<[Field]>,
    /// The wanted fields that the file has, each as the file declares it.
    pub found: Vec<(usize, Field)>,
    pub leaf: Box<Leaf>,
    pub rebase: Option<(Rebase, Zone)>,
    pub rows: usize,
}

impl Reader for BatchReader {
    fn rows(&self) -> usize {
        self.rows
    }

    fn advance(&mut self) -> Result<Option<usize>> {
        self.batch = self.batches.next().transpose().map_err(invalid)?;
        Ok(self.batch.as_ref().map(RecordBatch::num_rows))
    }

    fn column(&mut self, field: usize) -> Result<Stored> {
        let (batch, wanted) =
            (self.batch.as_ref().ok_or_else(|| internal!("No batch was read."))?, &self.fields[field]);
        let Some((_, found)) = self.found.iter().find(|(known, _)| *known == field) else {
            return Ok(Stored::Plain(new_null_array(&wanted.data_type.to_arrow(), batch.num_rows())));
        };
        let column = batch.column_by_name(&found.name).ok_or_else(|| internal!("A planned column was not read."))?;
        let declared = export_schema(std::slice::from_ref(found), "+00:00");
        let column = retype(column, declared.field(0).data_type(), &self.leaf)?;
        let column = conform(&column, &wanted.data_type, &wanted.name).map_err(|cause| invalid(cause.message()))?;
        match &self.rebase {
            Some((rebase, zone)) => rebase.apply(&column, &wanted.data_type, zone).map(Stored::Plain),
            None => Ok(Stored::Plain(column)),
        }
    }
}
