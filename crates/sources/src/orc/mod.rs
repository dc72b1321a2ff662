//! ORC. A piece is a stripe, named by its offset.

mod chunks;
mod clocks;
mod encode;
mod messages;
mod schema;
mod write;

use std::io::Write;
use std::ops::Range;
use std::sync::Arc;

use arrow::datatypes::{Field as ArrowField, Schema};
use firesteel_functions_structured::Options;
use firesteel_operators::{BATCH_ROWS, Reader};
use firesteel_types::{DataType, Field, Result, Settings, Zone, bail, unsupported};
use orc_rust::projection::ProjectionMask;
use orc_rust::proto::CompressionKind;

use crate::batches::{BatchReader, invalid, place_of};
use crate::format::{Format, Piece, Writer, in_parallel, threads_for};
use crate::listing::DataFile;
use crate::parquet::merge_fields;
use chunks::Chunks;
use clocks::Clocks;
use messages::StripeFooter;
use schema::Declared;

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

fn chunks_of(file: &DataFile) -> Result<Chunks> {
    Chunks::of(file.open()?.expect_length(file.length)?)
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
                let file = &chunks_of(file)?;
                let builder = file.builder()?;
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
        let mut schemas = in_parallel(&files, threads_for(files.iter().copied(), cores), fields)?.into_iter();
        schemas.next().map(|first| schemas.try_fold(first, |known, more| merge_fields(known, &more))).transpose()
    }

    fn is_splittable(&self, _: &DataFile) -> bool {
        true
    }

    fn pieces(&self, file: &DataFile, bytes: Range<u64>) -> Result<Vec<Piece>> {
        let builder = chunks_of(file)?.builder()?;
        let stripes = builder.file_metadata().stripe_metadatas().iter();
        Ok(stripes
            .filter(|stripe| stripe.number_of_rows() > 0 && bytes.contains(&stripe.offset().min(file.length - 1)))
            .map(|stripe| Piece::new(stripe.offset()..stripe.offset() + 1, stripe.number_of_rows() as usize))
            .collect())
    }

    fn reader(
        &self,
        file: &DataFile,
        piece: &Piece,
        fields: &Arc<[Field]>,
        wanted: &[usize],
    ) -> Result<Box<dyn Reader>> {
        let file = chunks_of(file)?;
        let plain = file.builder()?;
        let metadata = plain.file_metadata();
        let stripe = metadata.stripe_metadatas().iter().find(|stripe| stripe.offset() == piece.range.start);
        let stripe = stripe.ok_or_else(|| invalid("It has changed since it was listed."))?;
        let footer: StripeFooter = file.message(metadata, stripe.footer_offset(), stripe.footer_length())?;
        let (root, declared) = (metadata.root_data_type(), Declared::read(&file, metadata)?);
        let names = root.children().iter().map(|column| column.name());
        // Old versions of Hive named no columns, so theirs match by position.
        let is_unnamed = names.clone().all(|name| name.starts_with("_col"));
        let column_of = |field: usize| {
            let named = place_of(names.clone(), &fields[field].name, self.case_sensitive);
            Some((field, root.children().get(named.or(is_unnamed.then_some(field))?)?))
        };
        let columns: Vec<_> = wanted.iter().copied().filter_map(column_of).collect();
        let found =
            columns.iter().map(|(field, column)| Ok((*field, declared.field(column)?))).collect::<Result<_>>()?;
        let clocks = Clocks::new(&footer.zone, self.machine_zone.clone(), declared.is_proleptic());
        let builder = declared.amended(file, stripe.footer_offset(), footer).builder()?;
        let root = builder.file_metadata().root_data_type();
        let mask = ProjectionMask::roots(root, columns.iter().map(|(_, column)| column.data_type().column_index()));
        let decoded: Vec<_> = (root.project(&mask).children().iter())
            .map(|column| Arc::new(ArrowField::new(column.name(), column.data_type().to_arrow_data_type(), true)))
            .map(|field| schema::decoded(&field))
            .collect();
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
            leaf: Box::new(move |array, target| clocks.read_leaf(array, target)),
            rebase: None,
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
