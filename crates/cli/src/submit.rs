//! `firesteel submit` and `firesteel shell`: each becomes a Python process, whose exit code and signals are its own.
//!
//! The script's own builder starts the engine, since it may set the cores and the memory.

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use clap::{ArgAction, Args};
use firesteel::{Master, Script};
use firesteel_types::{Result, bail, error, unsupported};
use firesteel_workers::{choose_python, python_command};

use crate::application::Given;
use crate::libraries::check_libraries;
use crate::settings::SettingFlags;

const DEPLOY_MODE: &str = "spark.submit.deployMode";

/// What a script and a shell are both told.
#[derive(Args)]
#[command(args_override_self = true)]
pub(crate) struct PythonFlags {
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
    /// With `cluster`, the script runs in a container of Kubernetes or YARN.
    #[arg(long, value_parser = ["client", "cluster"])]
    deploy_mode: Option<String>,
    /// Kerberos gets and renews the tickets for HDFS from it, as its first principal.
    #[arg(long, value_name = "FILE")]
    keytab: Option<std::path::PathBuf>,
    /// These tune a JVM or Spark's own cluster, and have no effect.
    #[arg(long = "total-executor-cores", hide = true, allow_hyphen_values = true, aliases = [
        "driver-java-options", "driver-library-path", "driver-class-path", "repositories", "exclude-packages",
        "driver-default-class-path", "principal",
    ])]
    tuning: Vec<String>,
    #[arg(short, long, hide = true, action = ArgAction::Count, aliases = ["supervise"])]
    verbose: u8,
    #[arg(long, hide = true)]
    proxy_user: Option<String>,
}

#[derive(Args)]
#[command(args_override_self = true, display_name = "Firesteel, as Spark", version = firesteel::SPARK_VERSION)]
pub(crate) struct Submit {
    #[command(flatten)]
    flags: PythonFlags,
    #[arg(long, hide = true)]
    class: Option<String>,
    #[arg(long = "kill", hide = true, aliases = ["status"])]
    submission: Option<String>,
    /// The script, and then its arguments.
    #[arg(required_unless_present = "submission", trailing_var_arg = true, value_name = "SCRIPT [ARGUMENTS]")]
    program: Vec<OsString>,
}

impl PythonFlags {
    fn settings(&self) -> Result<Given> {
        if self.proxy_user.is_some() {
            return Err(unsupported!("--proxy-user"));
        }
        let mut settings = self.settings.clone().settings()?;
        let named = [
            ("spark.submit.pyFiles", &self.py_files),
            ("spark.files", &self.files),
            ("spark.archives", &self.archives),
            ("spark.jars.packages", &self.packages),
            ("spark.jars", &self.jars),
            (DEPLOY_MODE, &self.deploy_mode),
        ];
        settings.extend(named.into_iter().filter_map(|(key, value)| Some((key.into(), value.clone()?))));
        check_libraries(settings.get("spark.jars.packages"), settings.get("spark.jars")).map(|()| settings)
    }

    fn run(self, module: &str, settings: &Given, arguments: &[OsString]) -> Result<()> {
        let mut command = python_on(module, settings)?;
        command.envs(self.keytab.map(std::path::absolute).transpose()?.map(|file| ("KRB5_CLIENT_KTNAME", file)));
        become_python(command.envs(self.remote.map(|url| ("SPARK_REMOTE", url))).args(arguments))
    }

    pub fn run_shell(self) -> Result<()> {
        match self.settings()? {
            settings if runs_in_cluster(&settings) => Err(unsupported!("a shell with --deploy-mode cluster")),
            settings => self.run("firesteel.shell", &settings, &[]),
        }
    }
}

fn runs_in_cluster(settings: &Given) -> bool {
    settings.get(DEPLOY_MODE).is_some_and(|mode| mode == "cluster")
}

impl Submit {
    pub fn run(self) -> Result<()> {
        let Some(script) = self.program.first().map(Path::new).filter(|_| self.submission.is_none()) else {
            return Err(unsupported!("--kill and --status. Use `kubectl` or `yarn` on a driver that runs there"));
        };
        if self.class.is_some() || script.extension().is_some_and(|extension| extension == "jar") {
            return Err(unsupported!("jars as programs (a .jar or --class), as it has no JVM. It runs Python scripts"));
        }
        let mut settings = self.flags.settings()?;
        settings
            .entry("spark.app.name".into())
            .or_insert(script.file_name().unwrap_or_default().to_string_lossy().into());
        if runs_in_cluster(&settings) && self.flags.keytab.is_some() {
            return Err(unsupported!("--keytab with --deploy-mode cluster"));
        } else if runs_in_cluster(&settings) {
            let words = self.program.iter().map(|word| word.to_str().map(String::from)).collect::<Option<_>>();
            let words = words.ok_or_else(|| unsupported!("arguments that are not UTF-8 with --deploy-mode cluster"))?;
            let master = Master::parse(settings.get("spark.master").map_or("local", String::as_str))?;
            return master.submit(Script::new(settings, words));
        } else if !script.is_file() {
            bail!(Execution, "IO_ERROR", "There is no script {}.", script.display());
        }
        self.flags.run("firesteel.submit", &settings, &self.program)
    }
}

/// A driver's Python, about to run one of our modules.
pub(crate) fn python_on(module: &str, settings: &Given) -> Result<Command> {
    let by_setting =
        ["spark.pyspark.driver.python", "spark.pyspark.python"].map(|key| settings.get(key).map(OsString::from));
    let python = choose_python(by_setting.into_iter().chain([std::env::var_os("PYSPARK_DRIVER_PYTHON")]));
    let mut command = python_command(&python, module);
    // As under `spark-submit`, the script hashes strings as its workers do.
    command.env("PYTHONHASHSEED", std::env::var_os("PYTHONHASHSEED").unwrap_or("0".into()));
    command.env("FIRESTEEL_BINARY", std::env::current_exe()?);
    command.env("FIRESTEEL_SETTINGS", serde_json::json!(settings).to_string());
    Ok(command)
}

pub(crate) fn become_python(python: &mut Command) -> Result<()> {
    let (failure, program) = (python.exec(), python.get_program().display());
    Err(error!(Execution, "IO_ERROR", "Cannot run {program}: {failure}. Set PYSPARK_PYTHON to a Python."))
}
