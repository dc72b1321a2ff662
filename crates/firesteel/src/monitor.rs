//! Tells an engine's events what it holds, and starts what its settings ask for: the event log and the web UI.

use std::net::{IpAddr, Ipv4Addr};
use std::sync::{Arc, OnceLock};

use firesteel_events::{Application, Event, Events, Executor, Holdings, now};
use firesteel_operators::{Runtime, io_runtime};
use firesteel_storage::Location;
use firesteel_types::{Result, Settings, error};
use firesteel_ui::{Shown, Ui};
use tempfile::TempDir;

use crate::Engine;

const TOKEN_VARIABLE: &str = "FIRESTEEL_UI_TOKEN";
const EXECUTOR_PORT: &str = "spark.firesteel.executor.metricsPort";
const SECRET_WORDS: [&str; 9] =
    ["secret", "password", "token", "access.key", "accesskey", "account.key", "private.key", "credential.", ".sas."];

/// As in Spark, by the words in its name or its value. A URL with a password before its host is one too.
pub fn redacted<'a>(key: &str, value: &'a str) -> &'a str {
    let text = format!("{key} {value}").to_lowercase();
    let authority = value.split_once("://").and_then(|(_, rest)| rest.split_once('@'));
    let is_secret = SECRET_WORDS.iter().any(|word| text.contains(word))
        || authority.is_some_and(|(user, _)| user.contains(':'))
        || key.eq_ignore_ascii_case("url");
    if is_secret { "*********(redacted)" } else { value }
}

pub(crate) struct Monitor {
    events: Arc<Events>,
    /// A log for another store is written here, and goes there at the end.
    upload: Option<(TempDir, Location)>,
    ui: OnceLock<Ui>,
}

fn setting<T: std::str::FromStr>(settings: &Settings, key: &str, default: T) -> Result<T> {
    let invalid = |text| error!(IllegalArgument, "INVALID_CONF_VALUE", "`{text}` is no value for {key}.");
    settings.get(key).map_or(Ok(default), |text| text.trim().parse().map_err(|_| invalid(text)))
}

fn serve(shown: Shown, settings: &Settings, port: u16) -> Result<Ui> {
    let host: IpAddr = setting(settings, "spark.firesteel.ui.host", Ipv4Addr::LOCALHOST.into())?;
    let token = std::env::var(TOKEN_VARIABLE).ok().filter(|token| !token.is_empty());
    Ui::start(shown, (host, port), token, io_runtime()?)
}

/// The web UI of the event logs in a folder, until it is dropped.
pub fn serve_history(given: impl IntoIterator<Item = (String, String)>, folder: &str, port: u16) -> Result<Ui> {
    let settings = crate::engine::settings_of(given)?;
    let folder = Location::parse(folder, &settings)?;
    if !folder.exists()? {
        return Err(error!(IllegalArgument, "PATH_NOT_FOUND", "There is no folder {folder}."));
    }
    serve(Shown::logs(folder), &settings, port)
}

/// An executor's own metrics and health checks, if it is given a port for them.
pub(crate) fn serve_executor(runtime: &Arc<Runtime>, settings: &Settings) -> Result<Option<Ui>> {
    let own = Arc::downgrade(runtime);
    let executors = move || Vec::from_iter(own.upgrade().map(|runtime| runtime.load("executor")));
    runtime.events().find_holdings_by(move || Holdings { executors: executors(), ..Holdings::default() });
    let port = settings.get(EXECUTOR_PORT).map(|_| setting(settings, EXECUTOR_PORT, 0)).transpose()?;
    port.map(|port| serve(Shown::Engine(runtime.events().clone()), settings, port)).transpose()
}

impl Monitor {
    pub fn start(events: &Arc<Events>, settings: &Settings) -> Result<Self> {
        let (started, is_plain) = (now(), |it: char| it.is_ascii_alphanumeric() || "-_".contains(it));
        let id = settings.get("spark.app.id").map_or_else(|| format!("local-{}", started / 1000), String::from);
        let (id, mut upload) = (id.replace(|it| !is_plain(it), "-"), None);
        if settings.flag("spark.eventLog.enabled") {
            let folder = Location::parse(settings.get("spark.eventLog.dir").unwrap_or("/tmp/spark-events"), settings)?;
            let file = folder.join(format!("{id}.{:08x}", uuid::Uuid::new_v4().as_fields().0));
            folder.create_folder()?;
            match file.as_local() {
                Some(path) => events.log_to(path)?,
                None => events.log_to(&upload.insert((TempDir::new()?, file)).0.path().join("log"))?,
            }
        }
        let shown = settings.explicit().iter().map(|(key, value)| (key.clone(), redacted(key, value).into()));
        events.emit(Event::ApplicationStarted(Application {
            name: settings.get("spark.app.name").unwrap_or("Firesteel").into(),
            user: std::env::var("USER").unwrap_or_default(),
            settings: shown.collect(),
            started,
            id,
        }));
        Ok(Self { events: events.clone(), upload, ui: OnceLock::new() })
    }

    pub fn end(&self) {
        self.events.emit(Event::ApplicationEnded(now()));
        if let Some((folder, file)) = &self.upload
            && let Err(cause) = std::fs::read(folder.path().join("log")).map_err(Into::into).and_then(|it| file.put(it))
        {
            tracing::warn!("The event log is lost. {}", cause.message());
        }
    }
}

impl Engine {
    pub fn events(&self) -> &Arc<Events> {
        self.0.runtime.events()
    }

    /// Starts the web UI, unless `spark.ui.enabled` is false.
    pub fn serve_ui(&self) -> Result<()> {
        let (settings, monitor) = (&self.0.settings, &self.0.monitor);
        if settings.get("spark.ui.enabled").is_none() || settings.flag("spark.ui.enabled") {
            let ui = serve(Shown::Engine(self.events().clone()), settings, setting(settings, "spark.ui.port", 4040)?)?;
            monitor.ui.get_or_init(|| ui);
        }
        Ok(())
    }

    /// With its token.
    pub fn ui_url(&self) -> Option<&str> {
        self.0.monitor.ui.get().map(|ui| ui.url.as_str())
    }

    pub(crate) fn report_holdings(self) -> Self {
        let engine = Arc::downgrade(&self.0);
        self.events().find_holdings_by(move || {
            let Some(engine) = engine.upgrade() else { return Holdings::default() };
            let mut holdings = engine.driver.as_ref().map(|driver| driver.holdings()).unwrap_or_default();
            let own: Executor = engine.runtime.load("driver");
            holdings.executors.insert(0, own);
            Holdings { datasets: engine.cache.records(), ..holdings }
        });
        self
    }
}
