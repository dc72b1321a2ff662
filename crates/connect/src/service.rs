//! Finds each call's session and its handler.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::{Duration, Instant};

use bytes::Bytes;
use firesteel::{Engine, Frame, Job, Session, contain_panic};
use firesteel_types::{Error, Result, bail, error, unsupported};
use parking_lot::Mutex;
use prost::Message;
use tonic::Status;
use uuid::Uuid;

use crate::client::Client;
use crate::convert::Converter;
use crate::decode::{decode, required};
use crate::proto::{self, UserContext};
use crate::status;

const DETACHED_LIMIT_IN_DRAIN: Duration = Duration::from_secs(5);
const REMEMBERED_ERRORS: usize = 64;
const DETACHED_LIMIT: &str = "spark.connect.execute.manager.detachedTimeoutSeconds";

/// The other end of a call.
pub(crate) trait Caller {
    /// The next message of the request.
    fn receive(&mut self) -> Option<Bytes>;
    fn send(&mut self, response: Bytes) -> Result<()>;
    /// Sends what was held back to go out with the next response.
    fn flush(&mut self) -> Result<()> {
        Ok(())
    }
    /// Cancelled when the caller goes.
    fn job(&self) -> &Job;
}

/// The name of a session: its user and its id.
type Key = (String, String);

pub struct Service {
    pub(crate) engine: Engine,
    this: std::sync::Weak<Self>,
    clients: Mutex<HashMap<Key, Arc<Client>>>,
    /// The DataFrames of an embedding program, by plan id. All of its sessions share them, as in classic Spark.
    pub(crate) retained: Arc<Mutex<HashMap<i64, Frame>>>,
    errors: Mutex<VecDeque<(String, Error)>>,
    /// What each new session starts as.
    template: Session,
    /// For an application, the folder of the files that it adds.
    pub(crate) files: Option<PathBuf>,
    pub(crate) is_closed: AtomicBool,
}

/// The session that a request names.
macro_rules! client_of {
    ($service:expr, $request:expr) => {
        $service.client(&$request.session_id, &$request.user_context, &$request.client_observed_server_side_session_id)
    };
}
pub(crate) use client_of;

/// A response of this type, with the session's two ids filled in.
macro_rules! response {
    ($client:expr, $kind:ident { $($field:ident: $value:expr),* $(,)? }) => {{
        #[allow(clippy::needless_update)]
        $crate::proto::$kind {
            session_id: $client.id.clone(),
            server_side_session_id: $client.server_id.clone(),
            $($field: $value,)*
            ..Default::default()
        }
    }};
}
pub(crate) use response;

impl Service {
    pub fn new(engine: Engine) -> Arc<Self> {
        Self::of(engine.session(), engine, None)
    }

    /// For one script, whose sessions all start with these settings.
    pub fn of_application(engine: Engine, settings: BTreeMap<String, String>, files: PathBuf) -> Result<Arc<Self>> {
        let template = engine.session();
        settings.iter().try_for_each(|(key, value)| template.set(key, value))?;
        Ok(Self::of(template, engine, Some(files)))
    }

    fn of(template: Session, engine: Engine, files: Option<PathBuf>) -> Arc<Self> {
        let (clients, retained, errors, is_closed) = Default::default();
        Arc::new_cyclic(|this| Self {
            engine,
            this: this.clone(),
            clients,
            retained,
            errors,
            template,
            files,
            is_closed,
        })
    }

    /// Sessions that were copied from one another share their reports.
    pub(crate) fn reports(&self) -> Vec<Vec<u8>> {
        self.template.take_reports()
    }

    /// Runs a handler so that its error or panic becomes the call's status.
    pub(crate) fn answer(&self, handler: impl FnOnce() -> Result<()>) -> Result<(), Status> {
        contain_panic(handler).map_err(|error| {
            let id = status::has_details(&error).then(|| Uuid::new_v4().to_string());
            if let Some(id) = &id {
                let mut errors = self.errors.lock();
                errors.push_front((id.clone(), error.clone()));
                errors.truncate(REMEMBERED_ERRORS);
            }
            status::status(&error, id)
        })
    }

    pub(crate) fn call(self: &Arc<Self>, method: &str, caller: &mut dyn Caller) -> Result<()> {
        let request = required(caller.receive(), "message")?;
        let response = match method {
            "ExecutePlan" => return self.execute(decode(request)?, caller),
            "ReattachExecute" => return self.reattach(decode(request)?, caller),
            "AnalyzePlan" => self.analyze(decode(request)?, caller.job())?.encode_to_vec(),
            "Config" => self.config(decode(request)?)?.encode_to_vec(),
            "AddArtifacts" => self.add_artifacts(decode(request)?, caller)?.encode_to_vec(),
            "ArtifactStatus" => self.artifact_statuses(decode(request)?)?.encode_to_vec(),
            "Interrupt" => self.interrupt(decode(request)?)?.encode_to_vec(),
            "ReleaseExecute" => self.release_execute(decode(request)?)?.encode_to_vec(),
            "ReleaseSession" => self.release_session(decode(request)?).encode_to_vec(),
            "FetchErrorDetails" => self.error_details(decode(request)?)?.encode_to_vec(),
            "CloneSession" => self.clone_session(decode(request)?)?.encode_to_vec(),
            "GetStatus" => self.statuses(decode(request)?)?.encode_to_vec(),
            _ => return Err(unsupported!("the call {method}")),
        };
        caller.send(response.into())
    }

    /// Analyzes a DataFrame and keeps it, so that those built on it need only name it.
    ///
    /// The request is the user, the session's id, the relation, and the plan ids that are no longer used.
    pub(crate) fn retain(&self, caller: &mut dyn Caller) -> Result<()> {
        let mut part = || required(caller.receive(), "part");
        let text = |bytes: Bytes| String::from_utf8_lossy(&bytes).into_owned();
        let (user_id, id, relation, unused) = (text(part()?), text(part()?), part()?, part()?);
        for plan_id in unused.as_chunks().0 {
            self.retained.lock().remove(&i64::from_le_bytes(*plan_id));
        }
        let client = self.client(&id, &Some(UserContext { user_id, ..Default::default() }), &None)?;
        let relation: proto::Relation = decode(relation)?;
        let plan_id = required(relation.common.as_ref().and_then(|common| common.plan_id), "plan id")?;
        let frame = Converter::new(self, &client, caller.job())?.frame(relation)?;
        self.retained.lock().insert(plan_id, frame);
        Ok(())
    }

    /// A session that is not known yet is made.
    pub(crate) fn client(
        &self,
        id: &str,
        user: &Option<UserContext>,
        observed: &Option<String>,
    ) -> Result<Arc<Client>> {
        let (key, observed) = (key(id, user), observed.as_deref().filter(|observed| !observed.is_empty()));
        let mut clients = self.clients.lock();
        if observed.is_some_and(|observed| clients.get(&key).is_none_or(|known| known.server_id != observed)) {
            bail!(Execution, "INVALID_HANDLE.SESSION_CHANGED", "The session {id} was closed or lost. Make a new one.");
        }
        check_uuid(id)?;
        let client = clients.entry(key).or_insert_with(|| Arc::new(Client::new(id.into(), self.template.fork())));
        *client.last_used.lock() = Instant::now();
        Ok(client.clone())
    }

    /// This service and a session of it, with that session's user, for work that outlives a call.
    pub(crate) fn handles(&self, client: &Client) -> Result<(Arc<Self>, Arc<Client>, String)> {
        let clients = self.clients.lock();
        let found = clients.iter().find(|(_, known)| known.server_id == client.server_id).zip(self.this.upgrade());
        let closed = || error!(Execution, "INVALID_HANDLE.SESSION_CLOSED", "The session was closed.");
        found.map(|(((user, _), client), service)| (service, client.clone(), user.clone())).ok_or_else(closed)
    }

    /// Frees what vanished clients left behind.
    pub(crate) fn sweep(&self, idle_limit: Duration) {
        let is_abandoned = |_: &Key, client: &mut Arc<Client>| {
            let patience =
                client.session.settings().number(DETACHED_LIMIT).and_then(|seconds| u64::try_from(seconds).ok());
            let limit = if self.engine.events().is_draining() { DETACHED_LIMIT_IN_DRAIN } else { Duration::MAX };
            client.release_detached(Duration::from_secs(patience.unwrap_or_default()).min(limit));
            client.session.streams().active().is_empty()
                && client.operations.lock().is_empty()
                && client.last_used.lock().elapsed() >= idle_limit
        };
        let abandoned: Vec<_> = self.clients.lock().extract_if(is_abandoned).collect();
        abandoned.iter().for_each(|(_, client)| client.close());
    }

    /// Ends every session and cancels its work.
    pub fn close(&self) {
        self.is_closed.store(true, SeqCst);
        let clients = std::mem::take(&mut *self.clients.lock());
        clients.values().for_each(|client| client.close());
        self.retained.lock().clear();
    }

    fn release_session(&self, request: proto::ReleaseSessionRequest) -> proto::ReleaseSessionResponse {
        let client = self.clients.lock().remove(&key(&request.session_id, &request.user_context));
        let server_side_session_id = client.inspect(|client| client.close()).map(|client| client.server_id.clone());
        proto::ReleaseSessionResponse {
            session_id: request.session_id,
            server_side_session_id: server_side_session_id.unwrap_or_default(),
        }
    }

    fn clone_session(&self, request: proto::CloneSessionRequest) -> Result<proto::CloneSessionResponse> {
        let client = client_of!(self, request)?;
        let id = request.new_session_id.unwrap_or_else(|| Uuid::new_v4().to_string());
        check_uuid(&id)?;
        let mut clients = self.clients.lock();
        let std::collections::hash_map::Entry::Vacant(free) = clients.entry(key(&id, &request.user_context)) else {
            bail!(
                Execution,
                "INVALID_CLONE_SESSION_REQUEST.TARGET_SESSION_ID_ALREADY_EXISTS",
                "The session {id} exists."
            );
        };
        let server_id = free.insert(Arc::new(client.fork(id.clone()))).server_id.clone();
        Ok(response!(client, CloneSessionResponse { new_session_id: id, new_server_side_session_id: server_id }))
    }

    fn error_details(&self, request: proto::FetchErrorDetailsRequest) -> Result<proto::FetchErrorDetailsResponse> {
        let client = client_of!(self, request)?;
        let found =
            self.errors.lock().iter().find(|(id, _)| *id == request.error_id).map(|(_, error)| status::describe(error));
        Ok(response!(
            client,
            FetchErrorDetailsResponse { root_error_idx: found.as_ref().map(|_| 0), errors: Vec::from_iter(found) }
        ))
    }
}

fn key(id: &str, user: &Option<UserContext>) -> Key {
    (user.as_ref().map(|user| user.user_id.clone()).unwrap_or_default(), id.into())
}

fn check_uuid(id: &str) -> Result<()> {
    Uuid::parse_str(id)
        .map(drop)
        .map_err(|_| error!(Execution, "INVALID_HANDLE.FORMAT", "The id `{id}` is not a UUID."))
}
