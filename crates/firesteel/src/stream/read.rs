//! `readStream`. A DataFrame only describes its source and knows its columns. Each query that starts opens the source.

use std::sync::Arc;

use firesteel_analyzer::Relation;
use firesteel_functions_structured::Options as Lookup;
use firesteel_kafka::KafkaStream;
use firesteel_logical::Unbounded;
use firesteel_plan::{Files, Name, Options, PlanKind};
use firesteel_sources::{Open, format_name};
use firesteel_storage::Location;
use firesteel_streaming::{FileLog, FileStream, RateStream, SocketStream, StreamSource};
use firesteel_types::{Field, Result, Settings, bail, unsupported};

use super::delta::DeltaStream;
use super::option;
use crate::files::format_or_default;
use crate::stored::Stored;
use crate::{Frame, Session, TableKind};

/// As in Spark, a batch read of a file sink's folder leaves partition columns where the given schema has them.
pub(crate) fn ordered_if_streamed(relation: Relation, request: &Open, settings: &Settings) -> Result<Relation> {
    let (Some(schema), [path]) = (&request.schema, &request.paths[..]) else { return Ok(relation) };
    let ordered = relation.in_order_of(schema);
    let is_streamed = ordered.fields() != relation.fields() && FileLog::exists_in(&Location::parse(path, settings)?)?;
    Ok(if is_streamed { ordered } else { relation })
}

impl Session {
    pub fn read_stream(&self, files: Files) -> Result<Frame> {
        self.describe_stream(files, false).map(|relation| self.frame_of(relation))
    }

    /// A table's new files, or a view of a stream.
    pub fn stream_table(&self, name: &Name, given: &Options) -> Result<Frame> {
        if matches!(self.table_info(name)?.kind, TableKind::View | TableKind::Temporary) {
            let view = self.table(name)?;
            return if view.is_stream() { Ok(view) } else { Err(unsupported!("reading a view of tables as a stream")) };
        }
        let Stored { columns, storage, folder, .. } = self.stored(name)?;
        let options = [storage.options, given.clone()].concat();
        let files = Files { format: Some(storage.format), paths: vec![folder.url()], schema: Some(columns), options };
        Ok(self.frame_of(self.describe_stream(files, true)?.qualified(name)))
    }

    fn describe_stream(&self, files: Files, is_table: bool) -> Result<Relation> {
        let Files { format, paths, schema, options } = files;
        let (format, lookup) =
            (format_or_default(format.as_deref(), &self.settings()).to_lowercase(), Lookup::new(&options));
        let path = paths.first().map(String::as_str).or(option(&options, "path")).map(String::from);
        let own = match format.as_str() {
            "rate" | "rate-micro-batch" => Some(RateStream::fields()),
            "socket" => Some(SocketStream::fields(&lookup)?),
            "kafka" => Some(firesteel_kafka::fields(lookup.flag("includeHeaders")?.unwrap_or(false))),
            _ => None,
        };
        let fields = match own {
            Some(_) if schema.is_some() => bail!(
                Analysis,
                "USER_SPECIFIED_SCHEMA_NOT_SUPPORTED",
                "The {format} source has columns of its own, and takes no schema."
            ),
            Some(fields) => fields,
            None if format == "delta" => {
                let paths = Vec::from_iter(path.clone());
                self.frame(&PlanKind::Files(Files { format: Some(format.clone()), paths, ..Files::default() }).plan())?
                    .fields()
            }
            None => {
                let paths = Vec::from_iter(path.clone());
                self.columns_of_files(Open {
                    format: format.clone(),
                    paths,
                    options: options.clone(),
                    schema,
                    is_table,
                    ..Open::default()
                })?
            }
        };
        Ok(Relation::scan(Arc::new(Unbounded { format, path, options, fields })))
    }

    fn columns_of_files(&self, mut request: Open) -> Result<Vec<Field>> {
        let (format, settings) = (format_name(&request.format)?, self.settings());
        let Some(path) = request.paths.first() else {
            bail!(IllegalArgument, "PATH_NOT_SPECIFIED", "A stream of {format} needs a path.")
        };
        if request.schema.is_none()
            && !matches!(format, "text" | "binaryfile")
            && !settings.flag("spark.sql.streaming.schemaInference")
        {
            bail!(
                IllegalArgument,
                "STREAMING_SCHEMA_NOT_SPECIFIED",
                "Schema must be specified when creating a streaming source of {format}. Or set spark.sql.streaming.schemaInference."
            );
        }
        // What a pattern matches may be yet to come.
        request.is_table |= request.schema.is_some() && path.contains(['*', '?', '[', '{']);
        Ok(firesteel_sources::open(&request, &settings, &self.engine().runtime)?.fields().to_vec())
    }

    pub(super) fn open_stream(&self, source: &Unbounded, folder: Location) -> Result<Box<dyn StreamSource>> {
        Ok(match source.format.as_str() {
            "rate" | "rate-micro-batch" => Box::new(RateStream::open(source, folder, self.settings())?),
            "socket" => Box::new(SocketStream::open(source)?),
            "kafka" => Box::new(KafkaStream::open(&source.options, &folder, self.kafka_check())?),
            "delta" => Box::new(DeltaStream::open(self, source, &folder)?),
            _ => Box::new(FileStream::open(source, folder, self.settings(), self.engine().runtime.clone())?),
        })
    }
}
