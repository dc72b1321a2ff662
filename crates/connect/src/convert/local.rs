//! Relations whose rows the client sent, or that the server holds for it.

use arrow::array::RecordBatch;
use arrow::ipc::reader::StreamReader;
use bytes::Bytes;
use firesteel_plan::PlanKind;
use firesteel_types::arrow::{batch_of, import, import_field, schema_of};
use firesteel_types::{Field, Result, bail, error};

use super::Converter;
use crate::decode::required;
use crate::proto;

impl Converter<'_> {
    /// Each chunk is a whole Arrow stream. Without a schema, Arrow's decides.
    pub(super) fn local(&self, chunks: &[Bytes], schema: Option<&str>) -> Result<PlanKind> {
        let unreadable = |cause| {
            error!(IllegalArgument, "CONNECT_INVALID_PLAN.CANNOT_PARSE", "The rows are not valid Arrow: {cause}")
        };
        let mut fields = schema.map(|text| self.schema_from_text(text)).transpose()?;
        let mut outside: Vec<RecordBatch> = Vec::new();
        for chunk in chunks.iter().filter(|chunk| !chunk.is_empty()) {
            let reader = StreamReader::try_new(chunk.as_ref(), None).map_err(unreadable)?;
            if fields.is_none() {
                fields = Some(reader.schema().fields().iter().map(|field| import_field(field)).collect::<Result<_>>()?);
            }
            outside.extend(reader.collect::<Result<Vec<_>, _>>().map_err(unreadable)?);
        }
        let plain = |field: Field| Field { data_type: field.data_type.without_length_limits(), ..field };
        let fields: Vec<Field> = required(fields, "schema")?.into_iter().map(plain).collect();
        let inside = schema_of(fields.iter().map(|field| &field.data_type));
        let convert = |batch: RecordBatch| {
            if batch.num_columns() != fields.len() {
                bail!(
                    Analysis,
                    "ASSIGNMENT_ARITY_MISMATCH",
                    "The rows have {} columns, but the schema {}.",
                    batch.num_columns(),
                    fields.len()
                );
            }
            let columns = batch.columns().iter().zip(&fields).map(|(column, field)| import(column, &field.data_type));
            batch_of(&inside, columns.collect::<Result<_>>()?, batch.num_rows())
        };
        Ok(PlanKind::Local { batches: outside.into_iter().map(convert).collect::<Result<_>>()?, fields: fields.into() })
    }

    pub(super) fn chunked(&self, relation: proto::ChunkedCachedLocalRelation) -> Result<PlanKind> {
        let chunks = relation.data_hashes.iter().map(|hash| self.client.artifact(hash)).collect::<Result<Vec<_>>>()?;
        let schema = relation.schema_hash.map(|hash| self.client.artifact(&hash)).transpose()?;
        self.local(&chunks, schema.as_deref().map(String::from_utf8_lossy).as_deref())
    }

    /// A retained DataFrame is named by its plan id, and a checkpoint by a UUID.
    pub(super) fn held(&self, id: &str) -> Result<PlanKind> {
        let plan = match id.parse() {
            Ok(plan_id) => self.service.retained.lock().get(&plan_id).map(|frame| frame.plan()),
            Err(_) => self.client.frames.lock().get(id).map(|frame| frame.plan()),
        };
        let missing = || {
            error!(
                IllegalArgument,
                "CONNECT_INVALID_PLAN.DATAFRAME_NOT_FOUND", "The DataFrame {id} is of a stopped session."
            )
        };
        Ok(plan.ok_or_else(missing)?.kind.clone())
    }
}
