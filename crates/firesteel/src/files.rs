//! Reading and writing files.

use std::collections::{BTreeSet, HashSet};
use std::path::Path;
use std::sync::Arc;

use firesteel_analyzer::Relation;
use firesteel_catalog::Storage;
use firesteel_logical::{Logical, Node, Source};
use firesteel_plan::{Files, Options};
use firesteel_sources::{Open, Save, SaveMode, local_path};
use firesteel_types::{Field, Result, Settings, bail};

use crate::{Frame, Session};

/// How a frame is saved.
#[derive(Clone, Debug, Default)]
pub struct Write {
    /// The session's default source when there is none.
    pub format: Option<String>,
    pub options: Options,
    pub partition_by: Vec<String>,
    pub mode: SaveMode,
}

pub(crate) fn format_or_default(format: Option<&str>, settings: &Settings) -> String {
    format.or(settings.get("spark.sql.sources.default")).unwrap_or_default().into()
}

impl Session {
    pub(crate) fn open_files(&self, files: &Files, settings: &Settings) -> Result<Arc<dyn Source>> {
        let Files { format, paths, schema, options } = files.clone();
        let request =
            Open { format: format_or_default(format.as_deref(), settings), paths, options, schema, is_table: false };
        firesteel_sources::open(&request, settings, &self.engine().runtime)
    }

    pub(crate) fn read_table(
        &self,
        folder: &Path,
        storage: &Storage,
        fields: &[Field],
        options: &Options,
        settings: &Arc<Settings>,
    ) -> Result<Relation> {
        let request = Open {
            format: storage.format.clone(),
            paths: vec![folder.display().to_string()],
            options: [options.as_slice(), &storage.options].concat(),
            schema: Some(fields.to_vec()),
            is_table: true,
        };
        self.engine().table_scans.open(request, settings, &self.engine().runtime).map(Relation::scan)
    }
}

impl Frame {
    /// Without a path, the option `path` gives it. If the write fails, what was there stays.
    pub fn save(&self, path: Option<&str>, write: &Write) -> Result<()> {
        let (session, settings) = (&self.session, self.session.settings());
        let Write { format, options, partition_by, mode } = write.clone();
        let format = format_or_default(format.as_deref(), &settings);
        let path = path
            .or_else(|| Some(&options.iter().rfind(|(key, _)| key.eq_ignore_ascii_case("path"))?.1))
            .map(str::to_owned);
        if path.is_none() && !format.eq_ignore_ascii_case("noop") {
            bail!(IllegalArgument, "PATH_NOT_SPECIFIED", "A write to {format} needs a path.");
        }
        let save =
            Save { format, path: path.clone().unwrap_or_default(), options, mode, fields: self.fields(), partition_by };
        let plan = session.optimize(&self.relation.plan())?;
        let written = session.job.wait(firesteel_sources::write(&plan, &save, &settings, &session.engine().runtime))?;
        session.job.record(written.observations);
        path.map_or(Ok(()), |path| local_path(&path).map(|folder| session.engine().files_changed(&folder)))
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
