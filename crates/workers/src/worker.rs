//! One Python process, and the frames that pass to and from it.
//!
//! A frame is a tag byte, a little-endian 64-bit length, and that many bytes. Two threads move them, so that a task
//! can be polled by any executor, and sending overlaps with computing.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::io::{Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::Child;

use firesteel_types::{Error, Result, error};
use tokio::sync::mpsc;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub(crate) enum Tag {
    /// JSON that opens a task.
    Task = b'T',
    /// The pickled function, or nothing if the worker has kept it.
    Code = b'C',
    /// An Arrow IPC stream.
    Batch = b'B',
    /// From a worker, with what the task added to accumulators, if anything.
    End = b'E',
    /// A traceback, which ends the worker's side of a task.
    Failure = b'X',
}

pub(crate) type Frame = (Tag, Vec<u8>);

pub(crate) struct Worker {
    process: Child,
    pub to: mpsc::Sender<Frame>,
    pub from: mpsc::Receiver<Frame>,
    /// The functions that it has unpickled and kept.
    pub functions: HashSet<u64>,
}

impl Worker {
    pub fn start(python: &OsStr) -> Result<Self> {
        let (mut reading, theirs) = UnixStream::pair()?;
        let mut writing = reading.try_clone()?;
        let process = crate::python_command(python, "firesteel.worker")
            .stdin(OwnedFd::from(theirs))
            .stdout(std::io::stderr())
            // Equal keys must hash alike in every worker. One worker has one core, so libraries get one thread.
            .envs(
                [("PYTHONHASHSEED", "0"), ("OMP_NUM_THREADS", "1")]
                    .into_iter()
                    .filter(|(name, _)| std::env::var_os(name).is_none()),
            )
            // Ctrl-C is for the driver, which then cancels its tasks.
            .process_group(0)
            .spawn()
            .map_err(|cause| {
                error!(
                    Execution,
                    "PYTHON_WORKER_FAILED",
                    "Cannot start {}: {cause}. Set PYSPARK_PYTHON.",
                    python.display()
                )
            })?;
        let ((to, mut outgoing), (incoming, from)) = (mpsc::channel::<Frame>(2), mpsc::channel(2));
        std::thread::Builder::new().name("python-writer".into()).spawn(move || {
            while let Some((tag, bytes)) = outgoing.blocking_recv() {
                writing.write_all(&[[tag as u8].as_slice(), &(bytes.len() as u64).to_le_bytes()].concat())?;
                writing.write_all(&bytes)?;
            }
            std::io::Result::Ok(())
        })?;
        std::thread::Builder::new().name("python-reader".into()).spawn(move || {
            while read_frame(&mut reading).is_some_and(|frame| incoming.blocking_send(frame).is_ok()) {}
        })?;
        Ok(Self { process, to, from, functions: HashSet::new() })
    }

    pub fn is_alive(&mut self) -> bool {
        matches!(self.process.try_wait(), Ok(None))
    }

    /// The error for a worker that hung up.
    pub fn crash(&mut self) -> Error {
        let _ = self.process.kill();
        let cause = self.process.wait().map_or_else(|cause| cause.to_string(), |status| status.to_string());
        error!(
            Execution,
            "PYTHON_WORKER_FAILED",
            "Python worker exited unexpectedly ({cause}). What it printed is on standard error."
        )
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

fn read_frame(socket: &mut UnixStream) -> Option<Frame> {
    let mut head = [0; 9];
    socket.read_exact(&mut head).ok()?;
    let [tag, length @ ..] = head;
    let tag = [Tag::Batch, Tag::End, Tag::Failure].into_iter().find(|known| *known as u8 == tag)?;
    let (length, mut bytes) = (u64::from_le_bytes(length), Vec::new());
    bytes.try_reserve_exact(usize::try_from(length).ok()?).ok()?;
    (socket.take(length).read_to_end(&mut bytes).ok()? as u64 == length).then_some((tag, bytes))
}
