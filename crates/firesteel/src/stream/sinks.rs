//! Where a stream's batches go. Files and databases record the batch's number with its rows, and so take each once.

use std::io::Write as _;
use std::sync::Arc;
use std::time::{Duration, Instant};

use firesteel_analyzer::Relation;
use firesteel_functions_structured::Options as Lookup;
use firesteel_kafka::KafkaWriter;
use firesteel_logical::{Logical, Node};
use firesteel_operators::Spool;
use firesteel_plan::{Name, Options, PlanKind, PythonFunction};
use firesteel_sources::{Save, format_name, write_files};
use firesteel_sql::{IfExists, Statement, TableDefinition, ViewDefinition, ViewScope};
use firesteel_storage::{Entry, Location};
use firesteel_streaming::{Batch, FileLog, HeldRows, OutputMode, Sink};
use firesteel_types::{Field, Result, Settings, bail, error, unsupported};

use super::{BatchFunction, Destination, WriteStream, option};
use crate::files::format_or_default;
use crate::stored::Stored;
use crate::{Frame, SaveMode, Session, Write};

/// Tells the worker of `foreach` the batch's number.
const BATCH_SETTING: &str = "spark.firesteel.python.batchId";
const DATABASE_PATIENCE: Duration = Duration::from_secs(120);
const RETRY_DELAY: Duration = Duration::from_millis(250);

enum Target {
    Nowhere,
    /// With the user's session, in which the table is a view of this name.
    Memory(Arc<HeldRows>, Session, String),
    Console {
        rows: usize,
        truncate: usize,
    },
    EachRow(Arc<PythonFunction>),
    EachBatch(BatchFunction),
    /// The plan ends in the writer.
    Kafka,
    Files(Box<FileSink>),
    /// With the path.
    Delta(Write, String),
    Database(Write, Duration),
}

struct FileSink {
    save: Save,
    folder: Location,
    log: FileLog,
    table: Option<Stored>,
}

struct SessionSink {
    target: Target,
    fields: Vec<Field>,
    mode: OutputMode,
    /// The query's own.
    session: Session,
}

/// The plan to run for a sink, and the sink.
pub(super) fn open(
    frame: &Frame,
    own: &Session,
    write: WriteStream,
    has_checkpoint: bool,
) -> Result<(Logical, Box<dyn Sink>)> {
    let WriteStream { destination, format, mut options, mut partition_by, mode, name, .. } = write;
    let (mut frame, settings) = (frame.clone(), own.settings());
    let check_checkpoint = |format: &str| match format {
        _ if has_checkpoint => Ok(()),
        "memory" | "console" | "noop" => Ok(()),
        _ => Err(error!(
            Analysis,
            "STREAMING_CHECKPOINT_LOCATION_NOT_SPECIFIED",
            "checkpointLocation must be specified for a stream that writes {format}."
        )),
    };
    options.retain(|(key, _)| !["checkpointLocation", "queryName"].iter().any(|own| key.eq_ignore_ascii_case(own)));
    let sink = |frame: &Frame, target| {
        Box::new(SessionSink { target, fields: frame.fields(), mode, session: own.clone() }) as Box<dyn Sink>
    };
    let mut table = None;
    let (format, path) = match destination {
        Destination::EachRow(function) => return Ok((frame.relation.plan(), sink(&frame, Target::EachRow(function)))),
        Destination::EachBatch(function) => {
            return Ok((frame.relation.plan(), sink(&frame, Target::EachBatch(function))));
        }
        Destination::Format(path) => {
            (format_or_default(format.as_deref(), &settings), path.or_else(|| option(&options, "path").map(Into::into)))
        }
        Destination::Table(name) => {
            check_checkpoint("a table")?;
            let Stored { columns, storage, folder, .. } =
                table.insert(table_for(&frame, name, format, &options, &partition_by)?);
            frame = frame
                .session
                .frame(&PlanKind::ToSchema { input: frame.plan(), schema: columns.as_slice().into() }.plan())?;
            (options, partition_by) = ([storage.options.clone(), options].concat(), storage.partition_by.clone());
            (storage.format.clone(), Some(folder.url()))
        }
    };
    let (format, lookup, mut plan) = (format.to_lowercase(), Lookup::new(&options), frame.relation.plan());
    check_checkpoint(&format)?;
    let target = match format.as_str() {
        "noop" => Target::Nowhere,
        "memory" => {
            let name = name.ok_or_else(|| {
                error!(Analysis, "MEMORY_SINK_NEEDS_NAME", "queryName must be specified for the memory sink.")
            })?;
            Target::Memory(HeldRows::new(frame.fields(), Spool::default()), frame.session.clone(), name)
        }
        "console" => Target::Console {
            rows: lookup.number("numRows")?.unwrap_or(20),
            truncate: if lookup.flag("truncate")?.unwrap_or(true) { 20 } else { 0 },
        },
        "kafka" => {
            plan = KafkaWriter::plan(plan, &frame.fields(), &options, &settings)?;
            Target::Kafka
        }
        "jdbc" => database(options, mode)?,
        "delta" => Target::Delta(
            Write { format: Some(format.clone()), options, partition_by, mode: save_mode(mode), ..Write::default() },
            path_for(&format, path, mode)?,
        ),
        _ => {
            let path = path_for(format_name(&format)?, path, mode)?;
            let (folder, save) = (
                Location::parse(&path, &settings)?,
                Save { format, path, options, partition_by, fields: frame.fields(), ..Save::default() },
            );
            Target::Files(Box::new(FileSink { log: FileLog::open(&folder, &lookup)?, folder, save, table }))
        }
    };
    Ok((plan, sink(&frame, target)))
}

fn table_for(
    frame: &Frame,
    name: Name,
    format: Option<String>,
    options: &Options,
    partition_by: &[String],
) -> Result<Stored> {
    let (session, fields) = (&frame.session, frame.fields());
    session.run(Statement::CreateTable(Box::new(TableDefinition {
        name: name.clone(),
        if_exists: IfExists::Ignore,
        columns: fields
            .iter()
            .map(|field| Field::new(field.name.clone(), field.data_type.as_nullable(), true))
            .collect(),
        format,
        partition_by: partition_by.to_vec(),
        location: option(options, "path").map(Into::into),
        ..TableDefinition::default()
    })))?;
    let table = session.stored(&name)?;
    if table.storage.buckets.is_some() {
        return Err(unsupported!("writing a stream to a bucketed table"));
    }
    match fields
        .iter()
        .find(|field| table.columns.iter().all(|column| !session.settings().names_match(&column.name, &field.name)))
    {
        Some(extra) => {
            bail!(Analysis, "INCOMPATIBLE_DATA_FOR_TABLE.EXTRA_COLUMNS", "The table has no column `{}`.", extra.name)
        }
        None => Ok(table),
    }
}

/// Files can only be added to, and a Delta table can also be replaced.
fn path_for(format: &str, path: Option<String>, mode: OutputMode) -> Result<String> {
    if mode == OutputMode::Update || (mode == OutputMode::Complete && format != "delta") {
        bail!(
            Analysis,
            "STREAMING_OUTPUT_MODE.UNSUPPORTED_DATASOURCE",
            "The format {format} takes no stream in {mode} mode."
        );
    }
    path.ok_or_else(|| error!(IllegalArgument, "PATH_NOT_SPECIFIED", "A write to {format} needs a path."))
}

fn save_mode(mode: OutputMode) -> SaveMode {
    if mode == OutputMode::Complete { SaveMode::Overwrite } else { SaveMode::Append }
}

fn database(options: Options, mode: OutputMode) -> Result<Target> {
    if mode == OutputMode::Update && option(&options, "upsertKeys").is_none() {
        bail!(
            Analysis,
            "STREAMING_OUTPUT_MODE.UNSUPPORTED_DATASOURCE",
            "In update mode a database needs the option `upsertKeys`."
        );
    }
    let patience = Lookup::new(&options).number("retryTimeoutMs")?.map_or(DATABASE_PATIENCE, Duration::from_millis);

    Ok(Target::Database(
        Write { format: Some("jdbc".into()), options, mode: save_mode(mode), ..Write::default() },
        patience,
    ))
}

/// With the options by which a sink records the batch, and skips one that it has.
fn once(write: &Write, batch: &Batch) -> Write {
    let marks = [("txnAppId".into(), batch.query_id.into()), ("txnVersion".into(), batch.id.to_string())];
    Write { options: [&write.options[..], &marks].concat(), ..write.clone() }
}

/// A commit whose answer was lost is safe to try again, since the database knows the batch.
fn save_patiently(rows: &Frame, write: &Write, patience: Duration) -> Result<()> {
    let started = Instant::now();
    loop {
        match rows.save(None, write) {
            Err(cause) if cause.condition() == "FAILED_JDBC.CONNECTION" && started.elapsed() < patience => {
                rows.session.job.check()?
            }
            outcome => return outcome,
        }
        std::thread::sleep(RETRY_DELAY);
    }
}

fn add_files(session: &Session, FileSink { save, folder, log, table }: &mut FileSink, batch: &Batch) -> Result<u64> {
    let written =
        session.job.wait(write_files(&batch.plan()?, save, &session.settings(), &session.engine().runtime))?;
    session.job.record(written.observations);
    let now = firesteel_expr::calendar::now();
    let files: Vec<Entry> =
        written.files.iter().map(|file| Entry::immutable(folder.join(&file.path), file.length, now)).collect();
    files.iter().try_for_each(|file| file.location.sync())?;
    table.as_ref().map(|table| table.register(&written.files, Vec::new())).transpose()?;
    log.add(batch.id, &files)?;
    session.engine().files_changed(folder);
    Ok(written.rows as u64)
}

impl Sink for SessionSink {
    fn describe(&self) -> String {
        match &self.target {
            Target::Nowhere => "noop-table",
            Target::Memory(..) => "MemorySink",
            Target::Console { .. } => "ConsoleSink",
            Target::EachRow(_) => "ForeachSink",
            Target::EachBatch(_) => "ForeachBatchSink",
            Target::Kafka => "KafkaSink",
            Target::Files(files) => return format!("FileSink[{}]", files.folder.url()),
            Target::Delta(..) => "DeltaSink",
            Target::Database(..) => "JdbcSink",
        }
        .into()
    }

    fn begin(&mut self, batch: u64) -> Result<()> {
        match &self.target {
            Target::Memory(..) if batch > 0 && self.mode != OutputMode::Complete => bail!(
                Analysis,
                "STREAMING_CHECKPOINT_MISMATCH",
                "A memory sink can take up from a checkpoint only in complete mode, since its earlier rows are gone."
            ),
            Target::Memory(rows, session, name) => {
                let view = ViewDefinition::temporary(
                    vec![name.clone()],
                    ViewScope::Session,
                    IfExists::Replace,
                    Relation::scan(rows.source()).to_plan(),
                );
                session.run(Statement::CreateView(Box::new(view))).map(drop)
            }
            Target::Files(files) => files.log.begin(batch),
            _ => Ok(()),
        }
    }

    fn add(&mut self, batch: &Batch) -> Result<Option<u64>> {
        let Self { target, fields, mode, session } = self;
        let held = |rows: Spool| {
            (rows.rows as u64, session.frame_of(Relation::scan(HeldRows::new(fields.clone(), rows).source())))
        };
        match target {
            Target::Nowhere => session
                .execute_optimized(&batch.plan()?)?
                .map(|rows| Ok(rows?.num_rows() as u64))
                .sum::<Result<_>>()
                .map(Some),
            Target::Memory(table, ..) => {
                let rows = batch.rows()?;
                table.add(rows.clone(), *mode == OutputMode::Complete);
                Ok(Some(rows.rows as u64))
            }
            Target::Console { rows, truncate } => {
                let ((count, frame), rule) = (held(batch.rows()?), "-".repeat(43));
                writeln!(
                    std::io::stdout(),
                    "{rule}\nBatch: {}\n{rule}\n{}",
                    batch.id,
                    frame.show(*rows, *truncate, false)?
                )?;
                Ok(Some(count))
            }
            Target::EachRow(function) => {
                let mut settings = Settings::clone(&session.settings());
                settings.set(BATCH_SETTING, &batch.id.to_string())?;
                let node = Node::MapPartitions {
                    routine: session.routine(function, fields, &[], &settings),
                    columns: Vec::new(),
                };
                batch.host.run(&batch.plan()?.under(node), &mut |_| Ok(())).map(|()| None)
            }
            Target::EachBatch(function) => {
                let (count, frame) = held(batch.rows()?);
                function(frame, batch.id, &session.job).map(|()| Some(count))
            }
            Target::Kafka => session.send_records(&batch.plan()?).map(Some),
            Target::Files(files) if files.log.has(batch.id) => Ok(None),
            Target::Files(files) => add_files(session, files, batch).map(Some),
            Target::Delta(write, path) => session
                .frame_of(Relation::of(batch.plan()?, fields))
                .save(Some(path), &once(write, batch))
                .map(|()| None),
            Target::Database(write, patience) => {
                let (count, frame) = held(batch.rows()?);
                save_patiently(&frame, &once(write, batch), *patience).map(|()| Some(count))
            }
        }
    }
}
