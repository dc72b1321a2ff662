//! Reading and writing by format and path: files, Delta and Iceberg tables, and databases.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use firesteel_analyzer::Relation;
use firesteel_jdbc::Existing;
use firesteel_logical::{Logical, Node, Source};
use firesteel_plan::{Expr, Files, Options, PlanKind};
use firesteel_sources::{Open, Save, SaveMode, Written};
use firesteel_sql::Buckets;
use firesteel_storage::{HadoopSettings, Location};
use firesteel_types::{Field, Result, Settings, bail, unsupported};

use crate::delta::DeltaWrite;
use crate::{Frame, Session};

/// How a frame is saved.
#[derive(Clone, Debug, Default)]
pub struct Write {
    /// The session's default source when there is none.
    pub format: Option<String>,
    pub options: Options,
    pub partition_by: Vec<String>,
    pub mode: SaveMode,
    /// Only for a table.
    pub buckets: Option<Buckets>,
}

/// Delta, Iceberg and JDBC go by their short names.
pub(crate) fn format_or_default(format: Option<&str>, settings: &Settings) -> String {
    let name = format.or(settings.get("spark.sql.sources.default")).unwrap_or_default();
    let lower = name.to_lowercase();
    let is_named = |short: &&str| {
        lower == *short || (lower.starts_with("org.apache.") && lower.split('.').any(|part| part == *short))
    };
    ["delta", "iceberg", "jdbc"].into_iter().find(is_named).unwrap_or(name).into()
}

/// The last value of an option, whatever the case of its name.
pub(crate) fn option_of<'a>(options: &'a [(String, String)], name: &str) -> Option<&'a str> {
    options.iter().rfind(|(key, _)| key.eq_ignore_ascii_case(name)).map(|(_, value)| value.as_str())
}

pub(crate) fn is_on(options: &[(String, String)], name: &str) -> bool {
    option_of(options, name).is_some_and(|value| value.eq_ignore_ascii_case("true"))
}

/// Options may hold credentials too.
pub(crate) fn locate(path: &str, options: &Options, settings: &Settings) -> Result<Location> {
    Location::parse_with(path, &HadoopSettings::of(settings, options)?)
}

impl Session {
    pub(crate) fn open_files(&self, files: &Files, settings: &Arc<Settings>) -> Result<Relation> {
        if crate::stream::is_kafka(files.format.as_deref()) {
            return self.read_kafka(files).map(Relation::scan);
        } else if crate::ml::is_libsvm(files.format.as_deref()) {
            return self.read_libsvm(files);
        }
        let Files { format, paths, schema, options } = files.clone();
        let (format, runtime) = (format_or_default(format.as_deref(), settings), &self.engine().runtime);
        let path = || match (&paths[..], option_of(&options, "path")) {
            ([path], _) => Ok(path.as_str()),
            ([], Some(path)) => Ok(path),
            _ => bail!(IllegalArgument, "PATH_NOT_SPECIFIED", "A read of {format} needs one path."),
        };
        let relation = match format.as_str() {
            "delta" => self.read_delta(&locate(path()?, &options, settings)?, &options, settings)?,
            "iceberg" => {
                Relation::scan(firesteel_iceberg::file_set(path()?, &options, settings)?.open(settings, runtime)?)
            }
            "jdbc" => self.read_database(&options, settings)?,
            _ => {
                refuse_time_travel(&options)?;
                let request = Open { format, paths, options, schema, ..Open::default() };
                let relation = Relation::scan(firesteel_sources::open(&request, settings, runtime)?);
                return crate::stream::ordered_if_streamed(relation, &request, settings);
            }
        };
        let agree = |(given, own): (&Field, &Field)| {
            given.name == own.name && given.data_type.as_nullable() == own.data_type.as_nullable()
        };
        let own = relation.fields();
        if schema.is_some_and(|given| given.len() != own.len() || !given.iter().zip(&own).all(agree)) {
            bail!(
                Analysis,
                "USER_SPECIFIED_SCHEMA_NOT_SUPPORTED",
                "A {format} table has columns of its own, and takes no others."
            );
        }
        Ok(relation)
    }

    fn read_database(&self, options: &Options, settings: &Settings) -> Result<Relation> {
        let relation = Relation::scan(firesteel_jdbc::open(options, settings)?);
        let Some(custom) = option_of(options, "customSchema") else { return Ok(relation) };
        let custom = firesteel_sql::parse_schema(custom, settings)?;
        let column = |field: &Field| match custom.iter().find(|given| settings.names_match(&given.name, &field.name)) {
            Some(given) => Expr::column(&*field.name).cast(given.data_type.without_length_limits()).alias(&*field.name),
            None => Expr::column(&*field.name),
        };
        let columns = relation.fields().iter().map(column).collect();
        Ok(self.frame(&PlanKind::Project { input: relation.to_plan(), columns }.plan())?.relation)
    }
}

pub(crate) fn refuse_time_travel(options: &Options) -> Result<()> {
    if ["versionAsOf", "timestampAsOf"].iter().any(|name| option_of(options, name).is_some()) {
        bail!(Analysis, "UNSUPPORTED_FEATURE.TIME_TRAVEL", "Only Delta and Iceberg tables have earlier versions.");
    }
    Ok(())
}

impl Frame {
    /// Without a path, the option `path` gives it. If the write fails, what was there stays.
    pub fn save(&self, path: Option<&str>, write: &Write) -> Result<()> {
        if crate::stream::is_kafka(write.format.as_deref()) {
            return self.write_kafka(write);
        } else if crate::ml::is_libsvm(write.format.as_deref()) {
            return self.write_libsvm(path, write);
        }
        let (Write { format, options, partition_by, mode, buckets }, settings) =
            (write.clone(), self.session.settings());
        let format = format_or_default(format.as_deref(), &settings);
        let path = match (format.to_lowercase().as_str(), path.or(option_of(&options, "path"))) {
            _ if buckets.is_some() => return Err(unsupported!("bucketBy outside a table")),
            ("jdbc", _) => return self.save_to_database(&options, mode),
            ("iceberg", _) => return Err(unsupported!("writing Iceberg tables")),
            ("noop", _) => String::new(),
            (_, None) => bail!(IllegalArgument, "PATH_NOT_SPECIFIED", "A write to {format} needs a path."),
            ("delta", Some(path)) => {
                let folder = locate(path, &options, &settings)?;
                return self.save_to_delta(&DeltaWrite { partition_by, ..DeltaWrite::new(folder, mode, options) });
            }
            (_, Some(path)) => path.into(),
        };
        self.save_files(Save { format, path, options, mode, fields: self.fields(), partition_by, ..Save::default() })
            .map(drop)
    }

    pub(crate) fn save_files(&self, save: Save) -> Result<Written> {
        let (session, settings) = (&self.session, self.session.settings());
        let plan = session.optimize(&self.relation.plan())?;
        let written = session.job.wait(firesteel_sources::write(&plan, &save, &settings, &session.engine().runtime));
        if !save.path.is_empty() && (written.is_ok() || save.mode != SaveMode::ErrorIfExists) {
            session.engine().files_changed(&locate(&save.path, &save.options, &settings)?);
        }
        written.inspect(|written| session.job.record(written.observations.clone()))
    }

    pub(crate) fn save_to_database(&self, options: &Options, mode: SaveMode) -> Result<()> {
        let (session, settings) = (&self.session, self.session.settings());
        let declared =
            option_of(options, "createTableColumnTypes").map(|text| firesteel_sql::parse_schema(text, &settings));
        let (fields, declared) = (self.fields(), declared.transpose()?.unwrap_or_default());
        let existing = match mode {
            SaveMode::ErrorIfExists => Existing::Fail,
            SaveMode::Ignore => Existing::Keep,
            SaveMode::Append => Existing::Append,
            SaveMode::Overwrite => Existing::Replace,
        };
        let (plan, runtime) = (session.optimize(&self.relation.plan())?, &session.engine().runtime);
        let written = firesteel_jdbc::write(&plan, (&fields, &declared), options, existing, &settings, runtime);
        session.job.wait(written).map(|observations| session.job.record(observations))
    }

    pub fn input_files(&self) -> Vec<String> {
        BTreeSet::from_iter(sources_of(&self.relation.plan()).iter().flat_map(|source| source.files()))
            .into_iter()
            .collect()
    }
}

/// A subplan that is used twice is visited once.
pub(crate) fn sources_of(plan: &Logical) -> Vec<Arc<dyn Source>> {
    let (mut open, mut seen, mut sources) = (vec![plan], HashSet::new(), Vec::new());
    while let Some(plan) = open.pop() {
        if let Node::Scan { source, .. } = plan.node() {
            sources.push(source.clone());
        }
        open.extend(plan.inputs().iter().filter(|input| seen.insert(input.address())));
    }
    sources
}
