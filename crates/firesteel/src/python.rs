//! A session's Python: its registered functions, its workers, and the files that they may import.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::{Arc, OnceLock};

use firesteel_logical::Routine;
use firesteel_plan::{PythonFunction, PythonShape};
use firesteel_types::{Field, Result, Settings, bail};
use firesteel_workers::{FILES_SETTING, Pool, PythonCode, PythonRoutine, choose_python};
use tempfile::TempDir;

use crate::Session;

#[derive(Default)]
pub(crate) struct Python {
    pub functions: BTreeMap<String, Arc<PythonFunction>>,
    workers: OnceLock<Arc<Pool>>,
    files: Option<Arc<TempDir>>,
}

/// Workers are never shared between sessions.
impl Clone for Python {
    fn clone(&self) -> Self {
        Self { functions: self.functions.clone(), workers: OnceLock::new(), files: self.files.clone() }
    }
}

impl Session {
    /// Makes a function callable from SQL.
    pub fn register_python(&self, function: Arc<PythonFunction>) {
        self.state.write().python.functions.insert(function.name.to_lowercase(), function);
    }

    /// Puts a file where this session's Python functions find it, by `import` or through `SparkFiles`.
    pub fn add_file(&self, name: &str, contents: &[u8]) -> Result<()> {
        if Path::new(name).file_name().is_none_or(|last| last != name) {
            bail!(IllegalArgument, "INVALID_ARTIFACT_PATH", "`{name}` is not a plain file name.");
        }
        if self.settings().get(FILES_SETTING).is_none() {
            let folder = TempDir::with_prefix("firesteel-files-")?;
            self.set(FILES_SETTING, &folder.path().to_string_lossy())?;
            self.state.write().python.files = Some(Arc::new(folder));
        }
        Ok(std::fs::write(Path::new(self.settings().get(FILES_SETTING).unwrap_or_default()).join(name), contents)?)
    }

    fn python(&self) -> std::ffi::OsString {
        choose_python([self.engine().settings.get("spark.pyspark.python").map(Into::into)])
    }

    /// Runs the `main` of one of our modules, in the Python that workers run in.
    pub fn python_command(&self, module: &str) -> std::process::Command {
        firesteel_workers::python_command(&self.python(), module)
    }

    pub(crate) fn routine(
        &self,
        function: &PythonFunction,
        input: &[Field],
        output: &[Field],
        settings: &Settings,
    ) -> Arc<dyn Routine> {
        let python = || self.python();
        let pool =
            self.state.read().python.workers.get_or_init(|| Pool::new(python(), self.engine().runtime.cores())).clone();
        let code = PythonCode {
            name: &function.name,
            pickled: function.pickled.clone(),
            evaluation: function.evaluation,
            version: &function.version,
            deterministic: function.deterministic,
            batch_by_batch: matches!(function.shape, PythonShape::Scalar | PythonShape::Aggregate),
            input,
            output,
        };
        Arc::new(PythonRoutine::new(pool, code, settings))
    }
}
