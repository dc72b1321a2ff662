//! Pools of Python processes, with Arrow in and out.
//!
//! A *task* hands one worker a pickled function and a stream of batches, and takes a stream back. Workers stay warm
//! between tasks and belong to one session. A crash in one fails its task and nothing else.
//! Nothing here knows what the function does: `python/firesteel/worker` is the other end.

mod launch;
mod pieces;
mod pool;
mod shipping;
mod task;
mod worker;

pub use launch::{choose_python, python_command};
pub use pool::Pool;
pub use shipping::forget_ended_sessions;
pub use task::{PythonCode, PythonRoutine};

/// Tells workers the folder whose modules and archives they can import.
pub const FILES_SETTING: &str = "spark.firesteel.python.files";
