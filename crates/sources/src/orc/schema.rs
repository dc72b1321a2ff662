//! An ORC file's types as Spark sees them. Spark stores some as integers and names them in an attribute. The library
//! drops attributes, so that part of the footer is decoded here.

use arrow::datatypes::{DataType as ArrowType, FieldRef};
use firesteel_types::arrow::import_field;
use firesteel_types::{DataType, Error, Field, Result, error, unsupported};
use orc_rust::proto::column_encoding::Kind as EncodingKind;
use orc_rust::proto::r#type::Kind;
use orc_rust::reader::metadata::FileMetadata;
use orc_rust::schema::{DataType as OrcType, NamedColumn};

use super::chunks::Chunks;
use super::messages::{Footer, PROLEPTIC_CALENDAR, SPARK_TYPE_KEY, StripeFooter};
use crate::batches::map_leaves;
use crate::listing::DataFile;

pub(super) fn bad_footer(file: &DataFile, cause: Error) -> Error {
    if cause.condition() != "IO_ERROR" {
        return cause;
    }
    let (path, cause) = (&file.location, cause.message());
    error!(Execution, "FAILED_READ_FILE.CANNOT_READ_FILE_FOOTER", "{path} is not an ORC file, or is damaged: {cause}")
}

/// Asks for wall clocks as decimal seconds, the one form that holds every year and every nanosecond.
pub(super) fn decoded(field: &FieldRef) -> FieldRef {
    map_leaves(field, &mut |leaf| match leaf {
        ArrowType::Timestamp(_, None) => ArrowType::Decimal128(38, 9),
        other => other.clone(),
    })
}

pub(super) struct Declared {
    footer: Footer,
    /// The draft of ORC 2 stores short decimals as their unscaled integers.
    is_draft: bool,
}

impl Declared {
    pub fn read(file: &Chunks, metadata: &FileMetadata) -> Result<Self> {
        Ok(Self { footer: file.footer(metadata)?, is_draft: metadata.file_format_version().starts_with(['1', '2']) })
    }

    pub fn is_proleptic(&self) -> bool {
        self.footer.calendar == PROLEPTIC_CALENDAR
    }

    pub fn fields(&self, columns: &[NamedColumn]) -> Result<Vec<Field>> {
        columns.iter().map(|column| self.field(column)).collect()
    }

    pub fn field(&self, column: &NamedColumn) -> Result<Field> {
        Ok(Field::new(column.name(), self.type_of(column.data_type())?, true))
    }

    fn type_of(&self, stored: &OrcType) -> Result<DataType> {
        let mut attributes = self.footer.types.get(stored.column_index()).into_iter().flat_map(|node| &node.attributes);
        Ok(match (stored, attributes.find(|attribute| attribute.key == SPARK_TYPE_KEY)) {
            (OrcType::Int { .. } | OrcType::Long { .. }, Some(name)) => {
                DataType::from_json(&name.value.as_str().into())?
            }
            (OrcType::Struct { children, .. }, _) => DataType::structure(self.fields(children)?),
            (OrcType::List { child, .. }, _) => DataType::array(self.type_of(child)?, true),
            (OrcType::Map { key, value, .. }, _) => DataType::map(self.type_of(key)?, self.type_of(value)?, true),
            (OrcType::Union { .. }, _) => return Err(unsupported!("ORC unions")),
            (OrcType::Timestamp { .. }, _) => DataType::Timestamp,
            (OrcType::Decimal { precision: 0, .. }, _) => DataType::Decimal(38, 10),
            _ => import_field(&arrow::datatypes::Field::new("", stored.to_arrow_data_type(), true))?.data_type,
        })
    }

    /// The file, with the decimals that the library would misread declared as what it reads rightly. The stripe that has
    /// its footer at `start` seems written in UTC, so that the library hands over the seconds as they are stored: wall
    /// clocks would not tell apart the two passes of an hour that a zone repeats.
    pub fn amended(mut self, file: Chunks, start: u64, mut stripe: StripeFooter) -> Chunks {
        let mut is_amended = false;
        let columns = self.footer.types.iter_mut().zip(&mut stripe.encodings);
        for (node, encoding) in columns.filter(|(node, _)| node.kind == i32::from(Kind::Decimal)) {
            match node.precision.unwrap_or(0) {
                // Hive 0.11 declared no scale. The library cuts digits off, so it is asked for one more, to round by.
                0 => (node.precision, node.scale) = (Some(38), Some(11)),
                ..=18 if self.is_draft => {
                    (node.kind, encoding.kind) = (Kind::Long.into(), EncodingKind::DirectV2.into())
                }
                _ => continue,
            }
            is_amended = true;
        }
        let file = file.with_stripe_footer(start, &StripeFooter { zone: "UTC".into(), ..stripe });
        if is_amended { file.with_footer(&self.footer) } else { file }
    }
}
