//! `foreachBatch`. The function runs in Python, which asks for each batch with the call `NextBatch`.
//!
//! An embedding program keeps the function and asks from a thread of its own. A remote client sends the function, and
//! a process is started for it here, which reaches the client's session over a private socket.

use std::io::Write;
use std::os::unix::net::{UnixListener, UnixStream};
use std::process::{Child, Stdio};
use std::sync::{Arc, Weak};
use std::time::Duration;

use bytes::Bytes;
use firesteel::stream::BatchFunction;
use firesteel::{Frame, Job};
use firesteel_types::{Result, bail, error};
use parking_lot::{Condvar, Mutex};
use serde_json::json;
use tempfile::TempDir;
use uuid::Uuid;

use crate::client::Client;
use crate::convert::Converter;
use crate::decode::required;
use crate::proto::{self, UserContext};
use crate::service::{Caller, Service};

/// In place of a Python version, it says that the command is the token of a function that stays with the client.
const IN_CLIENT: &str = "client";
const POLL: Duration = Duration::from_millis(50);

#[derive(Default)]
enum Turn {
    #[default]
    Idle,
    /// The batch's number and its frame's id, as JSON.
    Offered(String),
    /// With the traceback, or with nothing if it went well.
    Done(Bytes),
    Ended,
}

#[derive(Default)]
pub(crate) struct Handoff {
    turn: Mutex<Turn>,
    changed: Condvar,
}

impl Handoff {
    fn set(&self, turn: Turn) {
        let mut current = self.turn.lock();
        if !matches!(*current, Turn::Ended) {
            *current = turn;
        }
        self.changed.notify_all();
    }

    fn wait<T>(&self, check: &mut dyn FnMut() -> Result<()>, take: impl Fn(&Turn) -> Option<T>) -> Result<T> {
        let mut turn = self.turn.lock();
        loop {
            if let Some(taken) = take(&turn) {
                return Ok(taken);
            }
            check()?;
            self.changed.wait_for(&mut turn, POLL);
        }
    }
}

/// The process that runs a remote client's function.
struct Runner {
    process: Child,
    listener: UnixListener,
    folder: TempDir,
}

impl Runner {
    fn start(converter: &Converter, token: &str, function: &proto::PythonUdf) -> Result<Self> {
        let folder = tempfile::Builder::new()
            .prefix("firesteel-")
            .permissions(std::os::unix::fs::PermissionsExt::from_mode(0o700))
            .tempdir_in("/tmp")?;
        let (socket, client) = (folder.path().join("socket"), converter.client);
        let (listener, (service, _, user)) = (UnixListener::bind(&socket)?, converter.service.handles(client)?);
        let served = listener.try_clone()?;
        let mut command = converter.session.python_command("firesteel.streaming");
        let process = command.stdin(Stdio::piped()).stdout(std::io::stderr()).spawn();
        let process = process.map_err(|cause| {
            error!(Execution, "PYTHON_WORKER_FAILED", "Cannot start Python: {cause}. Set PYSPARK_PYTHON.")
        })?;
        let mut runner = Self { process, listener, folder };
        std::thread::Builder::new().spawn(move || crate::serve_socket(&service, &served))?;
        let files = converter.session.settings().get("spark.firesteel.python.files").map(String::from);
        let given = json!({"socket": socket, "user": user, "session": client.id, "token": token, "version": function.python_ver, "files": files});
        // A process that has gone is noticed at the first batch.
        _ = runner
            .process
            .stdin
            .take()
            .map(|mut input| input.write_all(&[given.to_string().as_bytes(), b"\n", &function.command].concat()));
        Ok(runner)
    }

    fn check(&mut self) -> Result<()> {
        match self.process.try_wait()? {
            Some(status) => bail!(
                Execution,
                "PYTHON_WORKER_FAILED",
                "The Python of foreachBatch exited ({status}). What it printed is on standard error."
            ),
            None => Ok(()),
        }
    }
}

impl Drop for Runner {
    fn drop(&mut self) {
        _ = self.process.kill().and_then(|()| self.process.wait());
        // The serving thread's next `accept` then fails, and a connection brings it there.
        _ = self.listener.set_nonblocking(true).and_then(|()| UnixStream::connect(self.folder.path().join("socket")));
    }
}

/// The query's end of a handoff.
struct Giver {
    handoff: Arc<Handoff>,
    client: Weak<Client>,
    runner: Option<Runner>,
}

impl Giver {
    fn give(&mut self, frame: Frame, batch: u64, job: &Job) -> Result<()> {
        let client = self
            .client
            .upgrade()
            .ok_or_else(|| error!(Execution, "INVALID_HANDLE.SESSION_CLOSED", "The session was closed."))?;
        let id = Uuid::new_v4().to_string();
        client.frames.lock().insert(id.clone(), frame);
        self.handoff.set(Turn::Offered(json!([batch, id]).to_string()));
        let mut check = || job.check().and(self.runner.as_mut().map_or(Ok(()), Runner::check));
        let outcome = self
            .handoff
            .wait(&mut check, |turn| if let Turn::Done(traceback) = turn { Some(traceback.clone()) } else { None });
        client.frames.lock().remove(&id);
        match outcome? {
            traceback if traceback.is_empty() => Ok(()),
            traceback => bail!(
                Python,
                "FOREACH_BATCH_USER_FUNCTION_ERROR",
                "The function of foreachBatch raised an exception:\n{}",
                String::from_utf8_lossy(&traceback)
            ),
        }
    }
}

impl Drop for Giver {
    fn drop(&mut self) {
        self.handoff.set(Turn::Ended);
    }
}

impl Converter<'_> {
    pub(crate) fn batch_function(&self, function: proto::PythonUdf) -> Result<BatchFunction> {
        let is_in_client = function.python_ver == IN_CLIENT;
        let token =
            if is_in_client { String::from_utf8_lossy(&function.command).into() } else { Uuid::new_v4().to_string() };
        let handoff = Arc::new(Handoff::default());
        let mut handoffs = self.client.handoffs.lock();
        handoffs.retain(|_, handoff| handoff.strong_count() > 0);
        handoffs.insert(token.clone(), Arc::downgrade(&handoff));
        drop(handoffs);
        let runner = (!is_in_client).then(|| Runner::start(self, &token, &function)).transpose()?;
        let mut giver = Giver { handoff, client: Arc::downgrade(&self.service.handles(self.client)?.1), runner };
        Ok(Box::new(move |frame, batch, job| giver.give(frame, batch, job)))
    }
}

impl Service {
    /// The request is the user, the session's id, the token and, after the first call, how the last batch went.
    /// There is no answer once the query has ended.
    pub(crate) fn next_batch(&self, caller: &mut dyn Caller) -> Result<()> {
        let mut text = || required(caller.receive(), "part").map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
        let (user_id, id, token) = (text()?, text()?, text()?);
        let client = self.client(&id, &Some(UserContext { user_id, ..Default::default() }), &None)?;
        let Some(handoff) = client.handoffs.lock().get(&token).and_then(Weak::upgrade) else { return Ok(()) };
        if let Some(traceback) = caller.receive() {
            handoff.set(Turn::Done(traceback));
        }
        let offer = handoff.wait(&mut || caller.job().check(), |turn| match turn {
            Turn::Offered(offer) => Some(Some(offer.clone())),
            Turn::Ended => Some(None),
            _ => None,
        })?;
        offer.map_or(Ok(()), |offer| caller.send(offer.into()))
    }
}
