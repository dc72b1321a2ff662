//! Parquet footers, read once for each version of a file, with their types as Spark sees them.

use std::sync::{Arc, LazyLock};

use arrow::datatypes::{DataType as ArrowType, FieldRef, Schema, TimeUnit};
use firesteel_operators::Bounds;
use firesteel_types::arrow::import_field;
use firesteel_types::{DataType, Field, Result, Value, Zone, error};
use foldhash::HashMap;
use parking_lot::Mutex;
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions};
use parquet::basic::Type as Physical;
use parquet::file::metadata::{ColumnChunkMetaData, RowGroupMetaData};
use parquet::file::statistics::Statistics;

use super::Parquet;
use super::chunk::Windowed;
use super::conform::place_by_id;
use crate::batches::map_leaves;
use crate::calendars::{FIRST_AGREED_MICROS, FIRST_GREGORIAN_DAY, LEGACY_KEY, Rebase, VERSION_KEY, ZONE_KEY};
use crate::listing::DataFile;

pub(super) const SPARK_SCHEMA_KEY: &str = "org.apache.spark.sql.parquet.row.metadata";
/// The cache starts afresh when its footers take more than this.
const CACHE_BYTES: usize = 64 << 20;

#[derive(Default)]
struct Cache {
    footers: HashMap<DataFile, Arc<Footer>>,
    bytes: usize,
}

static CACHE: LazyLock<Mutex<Cache>> = LazyLock::new(Mutex::default);

pub(super) struct Footer {
    pub arrow: ArrowReaderMetadata,
    /// For each top-level field: its type unless Spark has none, and its leaf if it is not nested.
    pub columns: Vec<(Option<DataType>, Option<usize>)>,
    by_name: HashMap<String, usize>,
}

/// The field as it is best decoded: strings as views, and `INT96` as the instant that it is.
fn preferred(field: &FieldRef, leaves: &mut dyn Iterator<Item = Physical>) -> FieldRef {
    map_leaves(field, &mut |leaf| match (leaf, leaves.next()) {
        (ArrowType::Utf8, _) => ArrowType::Utf8View,
        (ArrowType::Binary, _) => ArrowType::BinaryView,
        (_, Some(Physical::INT96)) => ArrowType::Timestamp(TimeUnit::Microsecond, Some("UTC".into())),
        (other, _) => other.clone(),
    })
}

/// Spark gives a column that is marked as always null the type that it is stored as, for which writers choose `INT32`.
fn without_null_type(field: &FieldRef) -> FieldRef {
    map_leaves(field, &mut |leaf| if leaf.is_null() { ArrowType::Int32 } else { leaf.clone() })
}

impl Footer {
    pub fn of(file: &DataFile) -> Result<Arc<Self>> {
        if let Some(known) = CACHE.lock().footers.get(file) {
            return Ok(known.clone());
        }
        let footer = Arc::new(
            Self::read(&Windowed::new(&file.open()?.expect_length(file.length)?, file.length)).map_err(|cause| {
                let path = &file.location;
                if path.exists().is_ok_and(|exists| !exists) {
                    return super::invalid(cause);
                }
                error!(
                    Execution,
                    "FAILED_READ_FILE.CANNOT_READ_FILE_FOOTER", "{path} is not a Parquet file, or is damaged: {cause}"
                )
            })?,
        );
        let mut cache = CACHE.lock();
        if cache.bytes > CACHE_BYTES {
            *cache = Cache::default();
        }
        cache.bytes += footer.arrow.metadata().memory_size();
        cache.footers.insert(file.clone(), footer.clone());
        Ok(footer)
    }

    fn read(file: &Windowed) -> parquet::errors::Result<Self> {
        let plain = ArrowReaderMetadata::load(file, ArrowReaderOptions::new().with_skip_arrow_metadata(true))?;
        let is_misplaced = |chunk: &ColumnChunkMetaData| {
            chunk.dictionary_page_offset().unwrap_or(chunk.data_page_offset()) < 0 || chunk.compressed_size() < 0
        };
        if plain.metadata().row_groups().iter().flat_map(RowGroupMetaData::columns).any(is_misplaced) {
            return Err(parquet::errors::ParquetError::General("A column has a negative place or size.".into()));
        }
        let schema = plain.parquet_schema();
        let mut leaves = schema.columns().iter().map(|leaf| leaf.physical_type());
        let fields: Vec<FieldRef> = plain.schema().fields().iter().map(|field| preferred(field, &mut leaves)).collect();
        let mut columns: Vec<_> =
            fields.iter().map(|field| (import_field(field).ok().map(|field| field.data_type), None)).collect();
        for leaf in (0..schema.num_columns())
            .filter(|leaf| schema.get_column_root(*leaf).is_primitive() && schema.column(*leaf).max_rep_level() == 0)
        {
            columns.get_mut(schema.get_column_root_idx(leaf)).into_iter().for_each(|column| column.1 = Some(leaf));
        }
        let named = fields.iter().enumerate().map(|(index, field)| (field.name().clone(), index));
        let by_name = named.clone().map(|(name, index)| (name.to_lowercase(), index)).chain(named).collect();
        let options = ArrowReaderOptions::new().with_schema(Arc::new(Schema::new(fields)));
        let arrow = ArrowReaderMetadata::try_new(plain.metadata().clone(), options).unwrap_or(plain);
        Ok(Self { arrow, columns, by_name })
    }

    pub fn row_groups(&self) -> &[RowGroupMetaData] {
        self.arrow.metadata().row_groups()
    }

    /// The schema that Spark stored, or else the one that the file's types give.
    pub fn fields(&self) -> Result<Vec<Field>> {
        let stored = self.value_of(SPARK_SCHEMA_KEY).and_then(|json| serde_json::from_str(json).ok());
        match stored.and_then(|json| DataType::from_json(&json).ok()) {
            Some(DataType::Struct(fields)) => Ok(fields.to_vec()),
            _ => self.arrow.schema().fields().iter().map(|field| import_field(&without_null_type(field))).collect(),
        }
    }

    fn value_of(&self, key: &str) -> Option<&str> {
        let pair = self.arrow.metadata().file_metadata().key_value_metadata()?.iter().find(|pair| pair.key == key)?;
        Some(pair.value.as_deref().unwrap_or_default())
    }

    /// Those that make up a top-level column in a row group.
    pub fn chunks(&self, group: usize, column: usize) -> impl Iterator<Item = &ColumnChunkMetaData> {
        let chunks = self.row_groups()[group].columns().iter().enumerate();
        chunks
            .filter(move |(leaf, _)| self.arrow.parquet_schema().get_column_root_idx(*leaf) == column)
            .map(|(_, chunk)| chunk)
    }

    /// What a column's dates and instants need, and in which zone. Nothing if statistics show that none is old enough.
    pub fn rebase(&self, group: usize, column: usize, parquet: &Parquet) -> Option<(Rebase, Zone)> {
        let of_file =
            |since, key, asked| Rebase::of_file(self.value_of(VERSION_KEY), since, self.value_of(key).is_some(), asked);
        let plain = of_file("3.0.0", LEGACY_KEY, parquet.rebase);
        let int96 = of_file("3.1.0", "org.apache.spark.legacyINT96", parquet.int96_rebase);
        plain.or(int96)?;
        let rebase = self.chunks(group, column).find_map(|chunk| match (chunk.column_type(), chunk.statistics()) {
            (Physical::INT96, _) => int96,
            (_, Some(Statistics::Int32(days))) if days.min_opt() >= Some(&FIRST_GREGORIAN_DAY) => None,
            // That of milliseconds, so that it holds in any unit.
            (_, Some(Statistics::Int64(times))) if times.min_opt() >= Some(&(FIRST_AGREED_MICROS / 1000)) => None,
            (Physical::INT32 | Physical::INT64, _) => plain,
            _ => None,
        })?;
        let zone = self.value_of(ZONE_KEY).and_then(|name| Zone::parse(name).ok());
        Some((rebase, zone.unwrap_or_else(|| parquet.zone.clone())))
    }

    pub fn column(&self, field: &Field, case_sensitive: bool) -> Option<usize> {
        if let Some(found) = place_by_id(self.arrow.schema().fields(), field) {
            return found;
        }
        let name = &*field.name;
        let index = *self.by_name.get(name).or_else(|| self.by_name.get(&name.to_lowercase()))?;
        (!case_sensitive || self.arrow.schema().field(index).name() == name).then_some(index)
    }

    /// A flat column's leaf, if its stored values are those of this type as they are.
    pub fn verbatim_leaf(&self, column: usize, data_type: &DataType) -> Option<usize> {
        let (found, leaf) = self.columns.get(column)?;
        let is_verbatim = match self.arrow.schema().field(column).data_type() {
            ArrowType::Timestamp(unit, _) => *unit == TimeUnit::Microsecond,
            other => *other == data_type.to_arrow(),
        };
        leaf.filter(|_| is_verbatim && found.as_ref() == Some(data_type))
    }
}

/// Floats have none, since writers disagree on NaN.
pub(super) fn bounds_of(chunk: &ColumnChunkMetaData, data_type: &DataType) -> Option<Bounds> {
    let number = |value: i64| {
        if matches!(data_type, DataType::Decimal(..)) { Value::Decimal(value.into()) } else { Value::Int(value) }
    };
    let (least, most) = match chunk.statistics()? {
        Statistics::Int32(values) => (number((*values.min_opt()?).into()), number((*values.max_opt()?).into())),
        Statistics::Int64(values) => (number(*values.min_opt()?), number(*values.max_opt()?)),
        all @ Statistics::ByteArray(values) if *data_type == DataType::String && !all.is_min_max_deprecated() => (
            Value::String(values.min_opt()?.as_utf8().ok()?.into()),
            Value::String(values.max_opt()?.as_utf8().ok()?.into()),
        ),
        _ => return None,
    };
    Some(Bounds { least, most })
}
