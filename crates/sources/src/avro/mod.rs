//! Avro container files. A piece owns the blocks whose leading sync marker starts within its bytes.

mod schema;
mod write;

use std::io::{BufReader, Read, Write};
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, Int32Array, StringArray, StructArray, new_null_array};
use arrow::compute::kernels::zip::zip;
use arrow::compute::take;
use arrow::datatypes::DataType as ArrowType;
use arrow::error::ArrowError;
use arrow_avro::compression::CompressionCodec;
use arrow_avro::reader::ReaderBuilder;
use firesteel_functions_structured::Options;
use firesteel_operators::{BATCH_ROWS, Reader};
use firesteel_storage::OpenFile;
use firesteel_types::{DataType, Field, Result, Settings, Zone, bail, unsupported};
use itertools::Itertools;

use crate::batches::{BatchReader, after_marker, cast, invalid, place_of, retype};
use crate::calendars::{LEGACY_KEY, Rebase, VERSION_KEY, ZONE_KEY};
use crate::format::{Format, Piece, Writer, while_reading};
use crate::listing::DataFile;

/// The option that leaves out records with no fields, on which the library fails. Iceberg's manifests have them.
pub(crate) const DROP_EMPTY_RECORDS: &str = "firesteel.dropEmptyRecords";
const PIECE_BYTES: u64 = 8 << 20;
const BUFFER_BYTES: usize = 64 << 10;
/// For estimates of rows.
const ROW_BYTES: u64 = 32;

#[derive(Debug)]
pub(crate) struct Avro {
    case_sensitive: bool,
    codec: String,
    record_name: String,
    namespace: Option<String>,
    /// For files that do not name their calendar.
    rebase: Option<Rebase>,
    zone: Zone,
    drops_empty_records: bool,
}

impl Avro {
    pub fn new(options: &Options, settings: &Settings) -> Result<Self> {
        options.refuse(&["avroSchema", "avroSchemaUrl", "recursiveFieldMaxDepth"])?;
        for (name, refused) in [
            ("positionalFieldMatching", "true"),
            ("enableStableIdentifiersForUnionType", "true"),
            ("ignoreExtension", "false"),
        ] {
            if options.get(name).is_some_and(|value| value.eq_ignore_ascii_case(refused)) {
                return Err(unsupported!("the Avro option `{name}` as {refused}"));
            }
        }
        let codec = options.get("compression").or(settings.get("spark.sql.avro.compression.codec"));
        Ok(Self {
            case_sensitive: settings.case_sensitive,
            codec: codec.unwrap_or("snappy").to_lowercase(),
            rebase: Rebase::asked(
                options,
                "datetimeRebaseMode",
                settings,
                "spark.sql.avro.datetimeRebaseModeInRead",
                Rebase::FromHybrid,
            )?,
            zone: settings.zone.clone(),
            drops_empty_records: options.get(DROP_EMPTY_RECORDS).is_some(),
            record_name: options.get("recordName").unwrap_or("topLevelRecord").into(),
            namespace: options.get("recordNamespace").filter(|name| !name.is_empty()).map(String::from),
        })
    }

    fn compression(&self) -> Result<Option<CompressionCodec>> {
        Ok(Some(match self.codec.as_str() {
            "uncompressed" => return Ok(None),
            "snappy" => CompressionCodec::Snappy,
            "deflate" => CompressionCodec::Deflate,
            "zstandard" => CompressionCodec::ZStandard,
            "bzip2" => CompressionCodec::Bzip2,
            "xz" => return Err(unsupported!("Avro with xz")),
            other => bail!(
                IllegalArgument,
                "CODEC_NOT_AVAILABLE.WITH_AVAILABLE_CODECS_SUGGESTION",
                "Avro has no codec `{other}`. It has uncompressed, snappy, deflate, zstandard and bzip2."
            ),
        }))
    }
}

struct Header {
    fields: Vec<Field>,
    /// It ends with this marker, as each block does.
    marker: [u8; 16],
    length: u64,
    /// What the library is given in its place.
    bytes: Vec<u8>,
    rebase: Option<(Rebase, Zone)>,
}

impl Header {
    fn read(file: &OpenFile, avro: &Avro) -> Result<Self> {
        let mut bytes = BufReader::new(file.stream(0..u64::MAX).take(u64::MAX));
        let header = ReaderBuilder::new().build(&mut bytes).map_err(invalid)?.avro_header().clone();
        let mut json = serde_json::from_slice(header.get("avro.schema").unwrap_or_default()).map_err(invalid)?;
        let text = |key: &str| std::str::from_utf8(header.get(key)?).ok();
        let rebase = Rebase::of_file(text(VERSION_KEY), "3.0.0", text(LEGACY_KEY).is_some(), avro.rebase);
        let zone = text(ZONE_KEY).and_then(|name| Zone::parse(name).ok()).unwrap_or_else(|| avro.zone.clone());
        let length = u64::MAX - bytes.get_ref().limit() - bytes.buffer().len() as u64;
        if avro.drops_empty_records {
            drop_empty_records(&mut json);
        }
        let fields = schema::fields_of(&json)?;
        let (schema, mut bytes) = (json.to_string(), b"Obj\x01\x04".to_vec());
        for text in ["avro.schema", &schema, "avro.codec", text("avro.codec").unwrap_or("null")] {
            prost::encoding::encode_varint(2 * text.len() as u64, &mut bytes);
            bytes.extend(text.bytes());
        }
        bytes.extend([0].into_iter().chain(header.sync()));
        Ok(Self { fields, marker: header.sync(), length, bytes, rebase: rebase.zip(Some(zone)) })
    }
}

/// They take no bytes.
fn drop_empty_records(record: &mut serde_json::Value) {
    let Some(fields) = record.get_mut("fields").and_then(serde_json::Value::as_array_mut) else { return };
    fields.iter_mut().filter_map(|field| field.get_mut("type")).for_each(drop_empty_records);
    fields.retain(|field| field["type"]["fields"].as_array().is_none_or(|inner| !inner.is_empty()));
}

fn read_leaf(array: &ArrayRef, target: &ArrowType) -> Result<ArrayRef> {
    match (array.data_type(), target) {
        (ArrowType::Union(..), _) => read_union(array, target),
        (ArrowType::FixedSizeBinary(16), ArrowType::Utf8) => {
            let text = |bytes: Option<&[u8]>| Some(uuid::Uuid::from_slice(bytes?).ok()?.to_string());
            Ok(Arc::new(array.as_fixed_size_binary().iter().map(text).collect::<StringArray>()))
        }
        _ => cast(array, target),
    }
}

/// A struct with a field for each branch, or one column if the branches share a type.
fn read_union(array: &ArrayRef, target: &ArrowType) -> Result<ArrayRef> {
    let union = array.as_union();
    let is_value = |id: &i8| *union.child(*id).data_type() != ArrowType::Null;
    let branches = union.fields().iter().map(|(id, _)| id).filter(is_value).collect_vec();
    let branch = |id: i8, target: &ArrowType| {
        let places: Int32Array =
            (0..union.len()).map(|row| (union.type_id(row) == id).then(|| union.value_offset(row) as i32)).collect();
        Ok::<_, firesteel_types::Error>(take(&retype(union.child(id), target, &read_leaf)?, &places, None)?)
    };
    match target {
        ArrowType::Struct(members) if branches.len() > 1 => {
            let columns = branches.iter().zip(members).map(|(id, member)| branch(*id, member.data_type()));
            let nulls = union.type_ids().iter().map(is_value).collect();
            Ok(Arc::new(StructArray::try_new(members.clone(), columns.collect::<Result<_>>()?, Some(nulls))?))
        }
        _ => branches.iter().try_fold(new_null_array(target, union.len()), |others, id| {
            let chosen: BooleanArray = union.type_ids().iter().map(|own| Some(own == id)).collect();
            Ok(zip(&chosen, &branch(*id, target)?, &others)?)
        }),
    }
}

impl Format for Avro {
    fn name(&self) -> &'static str {
        "avro"
    }

    fn holds(&self, data_type: &DataType) -> bool {
        !data_type.contains(&|part| matches!(part, DataType::CalendarInterval | DataType::Variant))
    }

    fn infer(&self, files: &[DataFile], _: usize) -> Result<Option<Vec<Field>>> {
        let first = files.iter().find(|file| file.length > 0);
        first
            .map(|file| {
                Ok(file
                    .open()
                    .and_then(|opened| Header::read(&opened, self))
                    .map_err(|cause| while_reading(file, cause))?
                    .fields)
            })
            .transpose()
    }

    fn is_splittable(&self, _: &DataFile) -> bool {
        true
    }

    fn pieces(&self, _: &DataFile, bytes: Range<u64>) -> Result<Vec<Piece>> {
        let ranges = bytes.clone().step_by(PIECE_BYTES as usize).map(|start| start..bytes.end.min(start + PIECE_BYTES));
        Ok(ranges
            .map(|range| Piece::new(range.clone(), (range.end - range.start).div_ceil(ROW_BYTES) as usize))
            .collect())
    }

    fn reader(
        &self,
        file: &DataFile,
        piece: &Piece,
        fields: &Arc<[Field]>,
        wanted: &[usize],
    ) -> Result<Box<dyn Reader>> {
        let file = file.open()?;
        let Header { fields: stored, marker, length: first, bytes: header, rebase } = Header::read(&file, self)?;
        let edge = |offset: u64| after_marker(&file, &marker, offset.max(first.saturating_sub(marker.len() as u64)));
        let (start, end) = (edge(piece.range.start)?, edge(piece.range.end)?);
        // The library would drop a block that is cut short.
        let is_cut = start < end && file.read(end.saturating_sub(marker.len() as u64)..end)? != marker[..];
        let cut = is_cut.then(|| Err(ArrowError::AvroError("its last block is cut short".into())));
        let bytes = std::io::Cursor::new(header.clone()).chain(file.stream(start..end));
        let names = stored.iter().map(|field| &*field.name);
        let place = |field: &usize| Some((*field, place_of(names.clone(), &fields[*field].name, self.case_sensitive)?));
        let places = wanted.iter().filter_map(place).collect_vec();
        // Rows are counted by a column, so one is read even if none is wanted.
        let projection = places.iter().map(|(_, place)| *place).sorted().dedup().pad_using(1, |_| 0).collect_vec();
        let builder = || ReaderBuilder::new().with_batch_size(BATCH_ROWS);
        let projected = || builder().with_projection(projection.clone());
        // The library cannot leave out a field that defines a type which a wanted field names.
        let projects = projection.len() < stored.len() && projected().build(&header[..]).is_ok();
        let builder = if projects { projected() } else { builder() };
        Ok(Box::new(BatchReader {
            batches: Box::new(
                builder.build(BufReader::with_capacity(BUFFER_BYTES, bytes)).map_err(invalid)?.chain(cut),
            ),
            batch: None,
            fields: fields.clone(),
            found: places.into_iter().map(|(field, place)| (field, stored[place].clone())).collect(),
            leaf: Box::new(read_leaf),
            rebase,
            rows: piece.rows,
        }))
    }

    fn suffix(&self) -> Result<String> {
        Ok(self.compression()?.map_or(".avro".into(), |_| format!(".{}.avro", self.codec)))
    }

    fn writer(&self, file: Box<dyn Write + Send>, fields: &[Field]) -> Result<Box<dyn Writer>> {
        Ok(Box::new(write::AvroWriter::new(file, fields, self)?))
    }
}
