//! `firesteel submit`: becomes the Python process that runs the script, so its exit code and signals are the script's.
//!
//! The script's own builder starts the engine, since it may set the cores and the memory.

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::Path;

use clap::Args;
use firesteel_types::{Result, bail, error, unsupported};
use firesteel_workers::{choose_python, python_command};

use crate::settings::SettingFlags;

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
        let python = choose_python(by_setting.into_iter().chain([std::env::var_os("PYSPARK_DRIVER_PYTHON")]));

        let mut command = python_command(&python, "firesteel.submit");
        command.args(&self.program);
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
