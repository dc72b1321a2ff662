//! The `firesteel` program.

mod application;
mod cluster;
mod embedded;
mod import;
mod libraries;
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
    /// Run SQL statements and print their results.
    Sql(sql::Sql),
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
}

fn run(command: Command) -> Result<()> {
    let work: Box<dyn FnOnce() -> Result<()> + Send> = match command {
        Command::Submit(submit) => return submit.run(),
        Command::Server(server) => Box::new(|| server.run()),
        Command::Executor(executor) => Box::new(|| executor.run()),
        Command::Sql(sql) => Box::new(|| sql.run()),
        Command::ImportCheckpoint(import) => Box::new(|| import.run()),
        Command::KafkaSandbox { brokers } => Box::new(move || firesteel_kafka::run_sandbox(brokers as i32)),
        Command::Embedded => Box::new(embedded::run),
    };
    let thread =
        std::thread::Builder::new().stack_size(firesteel::STACK_BYTES).spawn(|| firesteel::contain_panic(work))?;
    thread.join().map_err(|_| internal!("The main thread panicked."))?
}

fn main() -> ExitCode {
    let mut args: Vec<_> = std::env::args_os().collect();
    // Schedulers insist on a program of this name, and a link can give them one.
    if args.first().is_some_and(|program| std::path::Path::new(program).ends_with("spark-submit")) {
        args.insert(1, "submit".into());
    }
    match run(Command::parse_from(args)) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("{error}");
            ExitCode::FAILURE
        }
    }
}
