//! The `firesteel` program.

mod application;
mod cluster;
mod embedded;
mod history;
mod import;
mod launch;
mod libraries;
mod logging;
mod progress;
mod server;
mod settings;
mod sql;
mod submit;
mod tunnel;

use std::process::ExitCode;

use clap::Parser;
use firesteel_types::{Result, internal};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Runs Spark programs and Spark SQL, with no JVM.
#[derive(Parser)]
#[command(name = "firesteel", version)]
enum Command {
    /// Run a PySpark script, as spark-submit does.
    Submit(Box<submit::Submit>),
    /// Serve Spark Connect clients.
    Server(server::Server),
    /// Join a cluster, and run its tasks.
    Executor(cluster::Executor),
    /// Run SQL statements and print their results. On a terminal, this is a shell.
    Sql(sql::Sql),
    /// Start Python with `spark` and `sc` ready, as pyspark does.
    Shell(Box<submit::PythonFlags>),
    /// Serve the web UI of the event logs in a folder.
    History(history::History),
    /// Make a streaming query's checkpoint from the one that Spark wrote for it.
    ImportCheckpoint(import::ImportCheckpoint),
    /// Stand in for Kafka on loopback, for examples and tests, until the input ends.
    KafkaSandbox {
        #[arg(long, default_value_t = 1, value_parser = 1..=9)]
        brokers: i64,
    },
    /// Serve the Python program that started this process.
    #[command(hide = true)]
    Embedded,
    /// Do what the first of these files says, in a container of a cluster manager.
    #[command(hide = true)]
    Launch { files: Vec<std::path::PathBuf> },
}

fn run(command: Command) -> Result<()> {
    logging::start_logging()?;
    let work: Box<dyn FnOnce() -> Result<()> + Send> = match command {
        Command::Submit(submit) => return submit.run(),
        Command::Shell(flags) => return flags.run_shell(),
        Command::Launch { files } => return launch::run(&files),
        Command::Server(server) => Box::new(|| server.run()),
        Command::Executor(executor) => Box::new(|| executor.run()),
        Command::Sql(sql) => Box::new(|| sql.run()),
        Command::History(history) => Box::new(|| history.run()),
        Command::ImportCheckpoint(import) => Box::new(|| import.run()),
        Command::KafkaSandbox { brokers } => Box::new(move || firesteel_kafka::run_sandbox(brokers as i32)),
        Command::Embedded => Box::new(embedded::run),
    };
    let thread =
        std::thread::Builder::new().stack_size(firesteel::STACK_BYTES).spawn(|| firesteel::contain_panic(work))?;
    thread.join().map_err(|_| internal!("The main thread panicked."))?
}

/// By default the allocator gives freed memory back each second, and the next operator pays to have it zeroed again.
fn keep_freed_memory() {
    const PURGE_DELAY: std::ffi::c_int = 15;
    unsafe extern "C" {
        safe fn mi_option_set_default(option: std::ffi::c_int, milliseconds: std::ffi::c_long);
    }
    mi_option_set_default(PURGE_DELAY, 10_000);
}

fn main() -> ExitCode {
    keep_freed_memory();
    let mut args: Vec<_> = std::env::args_os().collect();
    // Schedulers and habits insist on programs of these names, and links can give them those.
    let is_named = |name: &str| args.first().is_some_and(|program| std::path::Path::new(program).ends_with(name));
    let sparks = [("spark-submit", "submit"), ("spark-sql", "sql"), ("pyspark", "shell")];
    if let Some((_, command)) = sparks.into_iter().find(|(name, _)| is_named(name)) {
        args.insert(1, command.into());
    }
    match run(Command::parse_from(args)) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("{error}");
            ExitCode::FAILURE
        }
    }
}
