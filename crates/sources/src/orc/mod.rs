//! ORC. A piece is a stripe, named by its offset.
//!
//! An ORC timestamp is a wall clock. Spark takes it to be in the machine's zone, whatever the session's is.

mod encode;
mod messages;
mod schema;
mod write;

use std::fs::File;
use std::io::Write;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray};
use arrow::datatypes::{
    DataType as ArrowType, Date32Type, Decimal128Type, Field as ArrowField, Schema, TimestampMicrosecondType,
    TimestampNanosecondType,
};
use firesteel_functions_structured::Options;
use firesteel_operators::{BATCH_ROWS, Reader};
use firesteel_types::{DataType, Field, Result, Settings, Zone, bail, unsupported};
use orc_rust::projection::ProjectionMask;
use orc_rust::proto::CompressionKind;
use orc_rust::reader::metadata::FileMetadata;
use orc_rust::stripe::Stripe;

use crate::batches::{BatchReader, cast, invalid, place_of};
use crate::format::{Format, Piece, Writer, in_parallel};
use crate::listing::DataFile;
use crate::parquet::merge_fields;
use schema::{Declared, builder};

/// 1582-10-15. Before it, Spark's ORC files count days by the Julian calendar.
const FIRST_GREGORIAN_DAY: i64 = -141_427;
/// 2100-01-01. From then on, the library keeps the writer's zone at the offset that it last had.
const END_OF_ZONE_TABLES: i64 = 47_482 * DAY_MICROS;
const REPEATED_HOUR: &str = "ORC timestamps in an hour that the machine's time zone repeats";
const DAY_MICROS: i64 = 86_400_000_000;

#[derive(Debug)]
pub(crate) struct Orc {
    merge_schemas: bool,
    case_sensitive: bool,
    codec: String,
    machine_zone: Zone,
}

impl Orc {
    pub fn new(options: &Options, settings: &Settings) -> Result<Self> {
        options.refuse(&["orc.force.positional.evolution", "orc.encrypt", "orc.mask"])?;
        let codec = options
            .get("compression")
            .or(options.get("orc.compress"))
            .or(settings.get("spark.sql.orc.compression.codec"));
        Ok(Self {
            merge_schemas: options.flag("mergeSchema")?.unwrap_or_else(|| settings.flag("spark.sql.orc.mergeSchema")),
            case_sensitive: settings.case_sensitive,
            codec: codec.unwrap_or("zstd").to_lowercase(),
            machine_zone: Settings::default().zone.clone(),
        })
    }

    fn compression(&self) -> Result<CompressionKind> {
        Ok(match self.codec.as_str() {
            "none" | "uncompressed" => CompressionKind::None,
            "snappy" => CompressionKind::Snappy,
            "zlib" => CompressionKind::Zlib,
            "zstd" => CompressionKind::Zstd,
            "lz4" => CompressionKind::Lz4,
            other @ ("lzo" | "brotli") => return Err(unsupported!("writing ORC with {other}")),
            other => bail!(
                IllegalArgument,
                "CODEC_NOT_AVAILABLE.WITH_AVAILABLE_CODECS_SUGGESTION",
                "ORC has no codec `{other}`. It has none, snappy, zlib, zstd and lz4."
            ),
        })
    }
}

fn check_calendar(array: &ArrayRef) -> Result<()> {
    let first_day = match array.data_type() {
        ArrowType::Date32 => arrow::compute::min(array.as_primitive::<Date32Type>()).map(i64::from),
        ArrowType::Timestamp(..) => arrow::compute::min(array.as_primitive::<TimestampMicrosecondType>())
            .map(|micros| micros.div_euclid(DAY_MICROS)),
        _ => None,
    };
    match first_day {
        Some(day) if day < FIRST_GREGORIAN_DAY => Err(unsupported!("ORC dates and timestamps before 1582-10-15")),
        _ => Ok(()),
    }
}

fn writer_zone(file: &DataFile, metadata: &FileMetadata, offset: u64) -> Result<Zone> {
    let stripe = metadata.stripe_metadatas().iter().find(|stripe| stripe.offset() == offset);
    let stripe = stripe.ok_or_else(|| invalid("It has changed since it was listed."))?;
    let root = metadata.root_data_type();
    let stripe =
        Stripe::new(&mut File::open(&file.path)?, metadata, &root.project(&ProjectionMask::roots(root, [])), stripe);
    stripe.map_err(invalid)?.writer_tz().map_or_else(|| Ok(Zone::utc()), |zone| Zone::parse(zone.name()))
}

fn read_leaf(array: &ArrayRef, target: &ArrowType, writer: &Zone, machine: &Zone) -> Result<ArrayRef> {
    let micros = match (array.data_type(), target) {
        (ArrowType::Decimal128(..), ArrowType::Timestamp(..)) => {
            let last_offset = writer.to_local(END_OF_ZONE_TABLES) - END_OF_ZONE_TABLES;
            let mended = |clock: i64| {
                if clock < END_OF_ZONE_TABLES { clock } else { writer.to_local(clock.saturating_sub(last_offset)) }
            };
            let is_same_zone = writer == machine;
            let instant = |nanos: i128| {
                let clock = mended(i64::try_from(nanos.div_euclid(1000)).map_err(invalid)?);
                let instant = machine.to_utc(clock);
                // Spark would keep the instant here, but the library gives only the clock.
                if is_same_zone && machine.offset_at(instant.saturating_add(DAY_MICROS)) < machine.offset_at(instant) {
                    let next_day = instant.saturating_add(DAY_MICROS);
                    if machine.to_local(clock - (machine.to_local(next_day) - next_day)) == clock {
                        return Err(unsupported!("{REPEATED_HOUR}"));
                    }
                }
                Ok(instant)
            };
            array.as_primitive::<Decimal128Type>().try_unary::<_, TimestampMicrosecondType, _>(instant)?
        }
        (ArrowType::Timestamp(..), _) => {
            array.as_primitive::<TimestampNanosecondType>().unary(|nanos| nanos.div_euclid(1000))
        }
        _ => return check_calendar(array).and_then(|()| cast(array, target)),
    };
    let micros: ArrayRef = Arc::new(micros.with_data_type(target.clone()));
    check_calendar(&micros).map(|()| micros)
}

impl Format for Orc {
    fn name(&self) -> &'static str {
        "orc"
    }

    fn holds(&self, data_type: &DataType) -> bool {
        !data_type.contains(&|part| matches!(part, DataType::CalendarInterval | DataType::Null | DataType::Variant))
    }

    fn infer(&self, files: &[DataFile], cores: usize) -> Result<Option<Vec<Field>>> {
        let fields = |file: &&DataFile| {
            let declared = || {
                let builder = builder(file)?;
                Declared::read(file, builder.file_metadata())?
                    .fields(builder.file_metadata().root_data_type().children())
            };
            declared().map_err(|cause| schema::bad_footer(file, cause))
        };
        let files: Vec<_> = files.iter().filter(|file| file.length > 0).collect();
        if !self.merge_schemas {
            // Hive leaves files with no rows and no columns.
            return files.iter().map(fields).find(|fields| !fields.as_ref().is_ok_and(Vec::is_empty)).transpose();
        }
        let mut schemas = in_parallel(&files, cores, fields)?.into_iter();
        schemas.next().map(|first| schemas.try_fold(first, |known, more| merge_fields(known, &more))).transpose()
    }

    fn is_splittable(&self, _: &DataFile) -> bool {
        true
    }

    fn pieces(&self, file: &DataFile, bytes: Range<u64>) -> Result<Vec<Piece>> {
        let builder = builder(file)?;
        let stripes = builder.file_metadata().stripe_metadatas().iter();
        Ok(stripes
            .filter(|stripe| stripe.number_of_rows() > 0 && bytes.contains(&stripe.offset().min(file.length - 1)))
            .map(|stripe| Piece { range: stripe.offset()..stripe.offset() + 1, rows: stripe.number_of_rows() as usize })
            .collect())
    }

    fn reader(
        &self,
        file: &DataFile,
        piece: &Piece,
        fields: &Arc<[Field]>,
        wanted: &[usize],
    ) -> Result<Box<dyn Reader>> {
        let builder = builder(file)?;
        let (root, declared) =
            (builder.file_metadata().root_data_type(), Declared::read(file, builder.file_metadata())?);
        let names = root.children().iter().map(|column| column.name());
        // Old versions of Hive named no columns, so theirs match by position.
        let is_unnamed = names.clone().all(|name| name.starts_with("_col"));
        let column_of = |field: usize| {
            let named = place_of(names.clone(), &fields[field].name, self.case_sensitive);
            Some((field, root.children().get(named.or(is_unnamed.then_some(field))?)?))
        };
        let columns: Vec<_> = wanted.iter().copied().filter_map(column_of).collect();
        columns.iter().try_for_each(|(_, column)| declared.check_readable(column.data_type()))?;
        let found =
            columns.iter().map(|(field, column)| Ok((*field, declared.field(column)?))).collect::<Result<_>>()?;
        let mask = ProjectionMask::roots(root, columns.iter().map(|(_, column)| column.data_type().column_index()));
        let decoded: Vec<_> = (root.project(&mask).children().iter())
            .map(|column| Arc::new(ArrowField::new(column.name(), column.data_type().to_arrow_data_type(), true)))
            .map(|field| schema::decoded(&field))
            .collect();
        let (writer, machine) =
            (writer_zone(file, builder.file_metadata(), piece.range.start)?, self.machine_zone.clone());
        let batches = builder
            .with_projection(mask)
            .with_schema(Arc::new(Schema::new(decoded)))
            .with_batch_size(BATCH_ROWS)
            .with_file_byte_range(piece.range.start as usize..piece.range.end as usize);
        Ok(Box::new(BatchReader {
            batches: Box::new(batches.build()),
            batch: None,
            fields: fields.clone(),
            found,
            leaf: Box::new(move |array, target| read_leaf(array, target, &writer, &machine)),
            rows: piece.rows,
        }))
    }

    fn suffix(&self) -> Result<String> {
        Ok(if self.compression()? == CompressionKind::None { ".orc".into() } else { format!(".{}.orc", self.codec) })
    }

    fn writer(&self, file: Box<dyn Write + Send>, fields: &[Field]) -> Result<Box<dyn Writer>> {
        Ok(Box::new(write::OrcWriter::new(file, fields, self.compression()?, self.machine_zone.clone())?))
    }
}
