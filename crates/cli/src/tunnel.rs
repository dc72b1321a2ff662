//! Joins a script's private socket to its application on a cluster's driver, over the cluster's own TLS.
//!
//! Each connection opens with a line of JSON. One asks for the application, which lives as long as that connection
//! does. Each of the others is then joined to the application's socket.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use firesteel::{Connection, Engine, Secret, Session, connect_client, io_runtime};
use firesteel_types::{Result, bail, error};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{UnixListener, UnixStream};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use crate::application::{Application, Given, Greeting, private_socket};
use crate::cluster::{address_of, known_secret};

const PULSE: Duration = Duration::from_secs(2);
const SILENCE_LIMIT: Duration = Duration::from_secs(60);
const BUFFER_BYTES: usize = 256 << 10;
const WAREHOUSE: &str = "spark.sql.warehouse.dir";

#[derive(Serialize, Deserialize)]
pub(crate) enum Opening {
    Start(Given),
    /// A session for `firesteel sql`.
    Sql(Given),
    /// Names an application by its socket.
    Join(PathBuf),
}

pub(crate) type Line = BufReader<Connection>;

pub(crate) async fn send(line: &mut (impl tokio::io::AsyncWrite + Unpin), message: &impl Serialize) -> Result<()> {
    line.write_all(format!("{}\n", serde_json::json!(message)).as_bytes()).await?;
    Ok(line.flush().await?)
}

pub(crate) async fn receive<T: DeserializeOwned>(line: &mut Line) -> Result<T> {
    let mut text = String::new();
    timeout(SILENCE_LIMIT, line.read_line(&mut text)).await.map_err(std::io::Error::from)??;
    Ok(serde_json::from_str(&text).map_err(std::io::Error::from)?)
}

/// Connects to a driver, and opens with the settings.
pub(crate) fn open_line(driver: &str, mut settings: Given, opening: fn(Given) -> Opening) -> Result<Line> {
    let (address, secret) = (address_of(driver)?, known_secret()?);
    settings.insert("spark.firesteel.workingDirectory".into(), std::env::current_dir()?.to_string_lossy().into());
    io_runtime()?.block_on(async {
        let mut line = BufReader::new(connect_client(address, &secret).await?);
        send(&mut line, &opening(settings)).await.map(|()| line)
    })
}

/// Ends when the other end has gone, or has long been silent.
async fn stay_in_touch(mut line: Line) -> Result<()> {
    loop {
        send(&mut line, &0).await?;
        timeout(SILENCE_LIMIT, line.read_u16()).await.map_err(std::io::Error::from)??;
        tokio::select! {
            () = tokio::time::sleep(PULSE) => {}
            // The next pulse may come early, but an end must be seen at once.
            Ok([]) | Err(_) = line.fill_buf() => return Ok(()),
        }
    }
}

async fn pipe(mut line: Line, mut socket: UnixStream, ended: CancellationToken) {
    // A caller that hangs up wants its call cancelled, so one direction's end is the end of both.
    let (mut from_line, mut to_line) = tokio::io::split(&mut line);
    let (mut from_socket, mut to_socket) = socket.split();
    tokio::select! {
        _ = forward(&mut from_line, &mut to_socket) => {}
        _ = forward(&mut from_socket, &mut to_line) => {}
        () = ended.cancelled() => {}
    }
}

async fn forward(
    from: impl tokio::io::AsyncRead + Unpin,
    mut to: impl tokio::io::AsyncWrite + Unpin,
) -> std::io::Result<u64> {
    tokio::io::copy_buf(&mut BufReader::with_capacity(BUFFER_BYTES, from), &mut to).await
}

/// The script's end.
pub(crate) struct Tunnel {
    _folder: TempDir,
}

impl Tunnel {
    pub fn open(driver: &str, settings: Given) -> Result<(Self, Greeting)> {
        let (address, secret) = (address_of(driver)?, known_secret()?);
        let (folder, socket, listener) = private_socket()?;
        let mut line = open_line(driver, settings, Opening::Start)?;
        io_runtime()?.block_on(async {
            let mut greeting = receive::<Result<Greeting>>(&mut line).await??;
            greeting.host = Some(line.get_ref().get_ref().0.local_addr()?.ip());
            listener.set_nonblocking(true)?;
            let (listener, application) =
                (UnixListener::from_std(listener)?, std::mem::replace(&mut greeting.socket, socket));
            tokio::spawn(async move {
                let ended = CancellationToken::new();
                let _guard = ended.clone().drop_guard();
                tokio::select! {
                    _ = stay_in_touch(line) => {}
                    _ = accept_calls(listener, (address, secret), application, ended) => {}
                }
            });
            Ok((Self { _folder: folder }, greeting))
        })
    }
}

async fn accept_calls(
    listener: UnixListener,
    driver: (SocketAddr, Secret),
    application: PathBuf,
    ended: CancellationToken,
) -> Result<()> {
    loop {
        let (socket, (address, secret)) = (listener.accept().await?.0, driver.clone());
        let (opening, ended) = (Opening::Join(application.clone()), ended.clone());
        tokio::spawn(async move {
            let mut line = BufReader::new(connect_client(address, &secret).await?);
            send(&mut line, &opening).await?;
            pipe(line, socket, ended).await;
            <Result<()>>::Ok(())
        });
    }
}

/// The driver's end.
pub(crate) struct Applications {
    engine: Engine,
    running: Mutex<HashMap<PathBuf, CancellationToken>>,
}

impl Applications {
    pub fn admit_to(engine: &Engine) {
        let applications = Arc::new(Self { engine: engine.clone(), running: Mutex::default() });
        engine.admit_clients(Box::new(move |connection| drop(tokio::spawn(applications.clone().serve(connection)))));
    }

    async fn serve(self: Arc<Self>, connection: Connection) -> Result<()> {
        let mut line = BufReader::new(connection);
        let settings = match receive(&mut line).await? {
            Opening::Start(settings) => settings,
            Opening::Sql(settings) => {
                let session = self.session(&settings);
                send(&mut line, &session.as_ref().map(|_| self.engine.ui_url())).await?;
                return crate::sql::remote::serve(self.engine.clone(), session?, line).await;
            }
            Opening::Join(socket) => {
                let ended = self.running.lock().get(&socket).cloned();
                let ended = ended
                    .ok_or_else(|| error!(Execution, "INVALID_HANDLE.SESSION_CHANGED", "The application ended."))?;
                pipe(line, UnixStream::connect(socket).await?, ended).await;
                return Ok(());
            }
        };
        let (application, greeting) =
            match self.check(&settings).and_then(|()| Application::start(&self.engine, settings)) {
                Ok(started) => started,
                Err(refusal) => return send(&mut line, &Err::<(), _>(refusal)).await,
            };
        self.running.lock().insert(application.socket.clone(), CancellationToken::new());
        if send(&mut line, &Ok::<_, ()>(greeting)).await.is_ok() {
            _ = stay_in_touch(line).await;
        }
        self.running.lock().remove(&application.socket).iter().for_each(CancellationToken::cancel);
        // Closing sessions may wait for the network, which its own threads must not.
        tokio::task::spawn_blocking(|| drop(application));
        Ok(())
    }

    fn session(&self, settings: &Given) -> Result<Session> {
        let session = self.check(settings).map(|()| self.engine.session())?;
        settings.iter().try_for_each(|(key, value)| session.set(key, value)).map(|()| session)
    }

    fn check(&self, settings: &Given) -> Result<()> {
        let ours = self.engine.session().settings();
        if let Some(folder) = settings.get(WAREHOUSE).filter(|folder| Some(folder.as_str()) != ours.get(WAREHOUSE)) {
            bail!(
                Analysis,
                "CANNOT_MODIFY_STATIC_CONFIG",
                "All scripts on a cluster share its warehouse. Give {WAREHOUSE}={folder} to `firesteel server`."
            );
        }
        self.engine.admit().map(drop)
    }
}
