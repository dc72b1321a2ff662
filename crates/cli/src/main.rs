//! The `firesteel` program.

mod embedded;
mod server;
mod settings;
mod sql;
mod submit;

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
    /// Run SQL statements and print their results.
    Sql(sql::Sql),
    /// Serve the Python program that started this process.
    #[command(hide = true)]
    Embedded,
}

fn run(command: Command) -> Result<()> {
    let work: Box<dyn FnOnce() -> Result<()> + Send> = match command {
        Command::Submit(submit) => return submit.run(),
        Command::Server(server) => Box::new(|| server.run()),
        Command::Sql(sql) => Box::new(|| sql.run()),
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
