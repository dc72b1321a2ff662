//! The web page, Spark's monitoring REST API and Prometheus metrics, of a running engine or of event logs.
//!
//! It listens on loopback unless it is told otherwise, and wants a token for all but the health checks.
//! It shows histories, and can do nothing to an engine but cancel a job.

mod guard;
mod logs;
mod metrics;
mod page;
mod rest;

use std::net::{IpAddr, SocketAddr, TcpListener};
use std::sync::Arc;

use axum::Router;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::routing::{get, post};
use firesteel_events::{Events, History};
use firesteel_storage::Location;
use firesteel_types::{Result, error};
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio_util::task::AbortOnDropHandle;

/// As in Spark, this many ports after the first are tried. After those, any will do.
const FURTHER_PORTS: u16 = 16;

#[derive(Clone)]
pub enum Shown {
    Engine(Arc<Events>),
    Logs(Arc<Mutex<logs::Logs>>),
}

type Reply<T> = Result<T, (StatusCode, String)>;

fn not_found<T>(found: Option<T>, what: &str) -> Reply<T> {
    found.ok_or_else(|| (StatusCode::NOT_FOUND, format!("There is no such {what}.")))
}

impl Shown {
    pub fn logs(folder: Location) -> Self {
        Self::Logs(Arc::new(Mutex::new(logs::Logs::new(folder))))
    }

    /// The application with this id, or all.
    fn read(&self, id: Option<&str>) -> Result<Vec<History>> {
        let is_wanted = |history: &History| id.is_none_or(|id| history.application.id == id);
        match self {
            Self::Engine(events) => Ok(Vec::from_iter(Some(events.history()).filter(is_wanted))),
            Self::Logs(logs) => logs.lock().read(id),
        }
    }

    async fn all(&self, id: Option<String>) -> Reply<Vec<History>> {
        let (shown, failed) = (self.clone(), |cause: String| (StatusCode::INTERNAL_SERVER_ERROR, cause));
        let read = tokio::task::spawn_blocking(move || shown.read(id.as_deref())).await;
        read.map_err(|cause| failed(cause.to_string()))?.map_err(|cause| failed(cause.to_string()))
    }

    async fn one(&self, id: String) -> Reply<History> {
        not_found(self.all(Some(id)).await?.pop(), "application")
    }
}

async fn cancel(State(shown): State<Shown>, Path((_, job)): Path<(String, u64)>) -> Reply<()> {
    not_found(matches!(shown, Shown::Engine(events) if events.cancel(job)).then_some(()), "running job")
}

async fn readiness(State(shown): State<Shown>) -> (StatusCode, &'static str) {
    match shown {
        Shown::Engine(events) if events.is_draining() => (StatusCode::SERVICE_UNAVAILABLE, "draining"),
        _ => (StatusCode::OK, "ok"),
    }
}

/// It serves until this is dropped.
pub struct Ui {
    /// With the token.
    pub url: String,
    _server: AbortOnDropHandle<std::io::Result<()>>,
}

impl Ui {
    /// Makes a token if it is given none.
    pub fn start(shown: Shown, (host, port): (IpAddr, u16), token: Option<String>, threads: &Handle) -> Result<Self> {
        let ports = (port..=port.saturating_add(FURTHER_PORTS)).take_while(|_| port > 0);
        let listener = ports.into_iter().find_map(|port| TcpListener::bind((host, port)).ok());
        let listener = listener.map_or_else(|| TcpListener::bind((host, 0)), Ok);
        let listener =
            listener.map_err(|cause| error!(Execution, "IO_ERROR", "The web UI cannot listen on {host}: {cause}."))?;
        let (address, token): (SocketAddr, _) = (listener.local_addr()?, token.unwrap_or_else(guard::new_token));
        let url = format!(
            "http://{address}/?token={}",
            String::from_iter(url::form_urlencoded::byte_serialize(token.as_bytes()))
        );
        listener.set_nonblocking(true)?;
        let server = threads.spawn(async move {
            let guarded = page::routes()
                .nest("/api/v1", rest::routes())
                .route("/metrics", get(metrics::exposition))
                .route("/data/{application}/jobs/{job}/cancel", post(cancel))
                .layer(axum::middleware::from_fn_with_state(Arc::new(guard::Guard { token, address }), guard::check));
            let open = Router::new().route("/healthz", get(async || "ok")).route("/readyz", get(readiness));
            axum::serve(tokio::net::TcpListener::from_std(listener)?, open.merge(guarded).with_state(shown)).await
        });
        Ok(Self { url, _server: AbortOnDropHandle::new(server) })
    }
}
