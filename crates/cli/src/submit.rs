//! `firesteel submit`: becomes the Python process that runs the script, so its exit code and signals are the script's.
//!
//! The script's own builder starts the engine, since it may set the cores and the memory.

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use clap::Args;
use firesteel_types::{Result, bail, error, unsupported};

use crate::settings::SettingFlags;

/// The first argument is the package that was installed with this program, for a Python that lacks it.
const BOOTSTRAP: &str = "\
import sys
package = sys.argv.pop(1)
if package and 'firesteel' not in sys.modules:
    from importlib import util
    spec = util.spec_from_file_location('firesteel', package)
    sys.modules['firesteel'] = util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules['firesteel'])
from firesteel.submit import main
main()";

#[derive(Args)]
pub(crate) struct Submit {
    #[command(flatten)]
    settings: SettingFlags,
    /// Python files, zips and folders for the script to import, separated by commas.
    #[arg(long, value_name = "FILES")]
    py_files: Option<String>,
    /// Files for SparkFiles.get to find, separated by commas.
    #[arg(long)]
    files: Option<String>,
    /// Run on this Spark Connect server, not on an engine of the script's own.
    #[arg(long, value_name = "URL", conflicts_with = "master")]
    remote: Option<String>,
    #[arg(long, hide = true, value_parser = ["client"])]
    deploy_mode: Option<String>,
    /// These tune a JVM or a cluster, and have no effect.
    #[arg(long = "executor-memory", hide = true, allow_hyphen_values = true, aliases = [
        "executor-cores", "num-executors", "total-executor-cores", "driver-cores", "driver-java-options",
        "driver-library-path", "driver-class-path", "queue", "repositories",
    ])]
    tuning: Vec<String>,
    #[arg(short, long, hide = true)]
    verbose: bool,
    #[arg(long = "class", hide = true, aliases = ["jars", "packages"])]
    jvm_code: Vec<String>,
    /// The script, and then its arguments.
    #[arg(required = true, trailing_var_arg = true, value_name = "SCRIPT [ARGUMENTS]")]
    program: Vec<OsString>,
}

impl Submit {
    pub fn run(self) -> Result<()> {
        let script = Path::new(&self.program[0]);
        if !self.jvm_code.is_empty() || script.extension().is_some_and(|extension| extension == "jar") {
            return Err(unsupported!(
                "jars (a .jar, --class, --jars or --packages), as it has no JVM. It runs Python scripts"
            ));
        } else if !script.is_file() {
            bail!(Execution, "IO_ERROR", "There is no script {}.", script.display());
        }
        let mut settings = self.settings.settings()?;
        settings.extend(self.py_files.map(|files| ("spark.submit.pyFiles".into(), files)));
        settings.extend(self.files.map(|files| ("spark.files".into(), files)));
        settings
            .entry("spark.app.name".into())
            .or_insert(script.file_name().unwrap_or_default().to_string_lossy().into());

        let binary = std::env::current_exe()?;
        let by_setting =
            ["spark.pyspark.driver.python", "spark.pyspark.python"].map(|key| settings.get(key).map(OsString::from));
        let by_variable =
            ["PYSPARK_DRIVER_PYTHON", "PYSPARK_PYTHON"].map(|name| std::env::var_os(name).filter(|it| !it.is_empty()));
        let beside = Some(binary.with_file_name("python3")).filter(|python| python.exists()).map(OsString::from);
        let python =
            by_setting.into_iter().chain(by_variable).chain([beside]).flatten().next().unwrap_or("python3".into());

        let mut command = Command::new(&python);
        command.args(["-c", BOOTSTRAP]).arg(installed_package(&binary).unwrap_or_default()).args(&self.program);
        command.env("FIRESTEEL_BINARY", &binary).env("FIRESTEEL_SETTINGS", serde_json::json!(settings).to_string());
        let failure = command.envs(self.remote.map(|url| ("SPARK_REMOTE", url))).exec();
        Err(error!(
            Execution,
            "IO_ERROR",
            "Cannot run {}: {failure}. Set PYSPARK_PYTHON to a Python.",
            python.display()
        ))
    }
}

fn installed_package(binary: &Path) -> Option<PathBuf> {
    let versions = std::fs::read_dir(binary.parent()?.with_file_name("lib")).ok()?;
    versions
        .flatten()
        .map(|version| version.path().join("site-packages/firesteel/__init__.py"))
        .find(|file| file.is_file())
}
