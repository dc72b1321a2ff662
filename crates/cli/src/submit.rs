//! `firesteel submit`: becomes the Python process that runs the script, so its exit code and signals are the script's.
//!
//! The script's own builder starts the engine, since it may set the cores and the memory.

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::Path;

use clap::{ArgAction, Args};
use firesteel_types::{Result, bail, error, unsupported};
use firesteel_workers::{choose_python, python_command};

use crate::libraries::check_libraries;
use crate::settings::SettingFlags;

#[derive(Args)]
#[command(args_override_self = true, display_name = "Firesteel, as Spark", version = firesteel::SPARK_VERSION)]
pub(crate) struct Submit {
    #[command(flatten)]
    settings: SettingFlags,
    /// Python files, zips and folders for the script to import, separated by commas.
    #[arg(long, value_name = "FILES")]
    py_files: Option<String>,
    /// Files for SparkFiles.get to find, separated by commas.
    #[arg(long)]
    files: Option<String>,
    /// Archives to unpack where SparkFiles.get finds them, separated by commas. `#name` renames one.
    #[arg(long)]
    archives: Option<String>,
    /// Maven coordinates. Those of connectors that are built in are accepted, and others refused.
    #[arg(long, value_name = "COORDINATES")]
    packages: Option<String>,
    /// The same, for jars by their file names.
    #[arg(long)]
    jars: Option<String>,
    /// Run on this Spark Connect server, not on an engine of the script's own.
    #[arg(long, value_name = "URL", conflicts_with = "master")]
    remote: Option<String>,
    #[arg(long, hide = true, value_parser = ["client"])]
    deploy_mode: Option<String>,
    /// Kerberos gets and renews the tickets for HDFS from it, as its first principal.
    #[arg(long, value_name = "FILE")]
    keytab: Option<std::path::PathBuf>,
    /// These tune a JVM or a cluster, and have no effect.
    #[arg(long = "executor-memory", hide = true, allow_hyphen_values = true, aliases = [
        "executor-cores", "num-executors", "total-executor-cores", "driver-cores", "driver-java-options",
        "driver-library-path", "driver-class-path", "queue", "repositories", "exclude-packages",
        "driver-default-class-path", "principal",
    ])]
    tuning: Vec<String>,
    #[arg(short, long, hide = true, action = ArgAction::Count, aliases = ["supervise"])]
    verbose: u8,
    #[arg(long, hide = true)]
    class: Option<String>,
    #[arg(long, hide = true)]
    proxy_user: Option<String>,
    #[arg(long = "kill", hide = true, aliases = ["status"])]
    submission: Option<String>,
    /// The script, and then its arguments.
    #[arg(required_unless_present = "submission", trailing_var_arg = true, value_name = "SCRIPT [ARGUMENTS]")]
    program: Vec<OsString>,
}

impl Submit {
    pub fn run(self) -> Result<()> {
        let Some(script) = self.program.first().map(Path::new).filter(|_| self.submission.is_none()) else {
            return Err(unsupported!("--kill and --status. A script runs in the process that submits it"));
        };
        if self.proxy_user.is_some() {
            return Err(unsupported!("--proxy-user"));
        } else if self.class.is_some() || script.extension().is_some_and(|extension| extension == "jar") {
            return Err(unsupported!("jars as programs (a .jar or --class), as it has no JVM. It runs Python scripts"));
        } else if !script.is_file() {
            bail!(Execution, "IO_ERROR", "There is no script {}.", script.display());
        }
        let mut settings = self.settings.settings()?;
        let lists = [
            ("spark.submit.pyFiles", self.py_files),
            ("spark.files", self.files),
            ("spark.archives", self.archives),
            ("spark.jars.packages", self.packages),
            ("spark.jars", self.jars),
        ];
        settings.extend(lists.into_iter().filter_map(|(key, list)| Some((key.into(), list?))));
        check_libraries(settings.get("spark.jars.packages"), settings.get("spark.jars"))?;
        settings
            .entry("spark.app.name".into())
            .or_insert(script.file_name().unwrap_or_default().to_string_lossy().into());

        let binary = std::env::current_exe()?;
        let by_setting =
            ["spark.pyspark.driver.python", "spark.pyspark.python"].map(|key| settings.get(key).map(OsString::from));
        let python = choose_python(by_setting.into_iter().chain([std::env::var_os("PYSPARK_DRIVER_PYTHON")]));

        let mut command = python_command(&python, "firesteel.submit");
        // As under `spark-submit`, the script hashes strings as its workers do.
        command.args(&self.program).env("PYTHONHASHSEED", std::env::var_os("PYTHONHASHSEED").unwrap_or("0".into()));
        command.env("FIRESTEEL_BINARY", &binary).env("FIRESTEEL_SETTINGS", serde_json::json!(settings).to_string());
        command.envs(self.keytab.map(std::path::absolute).transpose()?.map(|file| ("KRB5_CLIENT_KTNAME", file)));
        let failure = command.envs(self.remote.map(|url| ("SPARK_REMOTE", url))).exec();
        Err(error!(
            Execution,
            "IO_ERROR",
            "Cannot run {}: {failure}. Set PYSPARK_PYTHON to a Python.",
            python.display()
        ))
    }
}
