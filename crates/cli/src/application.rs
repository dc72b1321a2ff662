//! One script's place on an engine: a service of its own, behind a socket in a private folder.

use std::collections::BTreeMap;
use std::fs::Permissions;
use std::net::IpAddr;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use firesteel::{Engine, SPARK_VERSION};
use firesteel_connect::{Service, serve_socket};
use firesteel_types::Result;
use serde::{Deserialize, Serialize};
use tempfile::TempDir;

/// A socket's path must fit in about a hundred bytes.
const MAX_FOLDER_BYTES: usize = 70;

/// How long cancelled writes get to remove their staging folders.
pub(crate) const GRACE: Duration = Duration::from_secs(3);

pub(crate) type Given = BTreeMap<String, String>;

/// What a script is told once it can begin.
#[derive(Serialize, Deserialize)]
pub(crate) struct Greeting {
    pub socket: PathBuf,
    /// Where the engine looks for the files that the script adds.
    files: PathBuf,
    /// Where executors can reach the script's machine.
    pub host: Option<IpAddr>,
    cores: usize,
    version: String,
    ui: Option<String>,
}

pub(crate) fn private_socket() -> Result<(TempDir, PathBuf, UnixListener)> {
    let parent =
        Some(std::env::temp_dir()).filter(|path| path.as_os_str().len() <= MAX_FOLDER_BYTES).unwrap_or("/tmp".into());
    let folder =
        tempfile::Builder::new().prefix("firesteel-").permissions(Permissions::from_mode(0o700)).tempdir_in(parent)?;
    let socket = folder.path().join("socket");
    let listener = UnixListener::bind(&socket)?;
    std::fs::create_dir(socket.with_file_name("files"))?;
    Ok((folder, socket, listener))
}

/// Dropping it ends its sessions.
pub(crate) struct Application {
    service: Arc<Service>,
    pub socket: PathBuf,
    _folder: TempDir,
}

impl Application {
    /// Each of its sessions starts with these settings, over the engine's.
    pub fn start(engine: &Engine, settings: Given) -> Result<(Self, Greeting)> {
        let (folder, socket, listener) = private_socket()?;
        let files = socket.with_file_name("files");
        let service = Service::of_application(engine.clone(), settings, files.clone())?;
        let served = service.clone();
        std::thread::spawn(move || {
            serve_socket(&served, &listener).inspect_err(|failure| tracing::error!("{failure}"))
        });
        let greeting = Greeting {
            socket: socket.clone(),
            files,
            host: engine.cluster_address().map(|address| address.ip()),
            cores: engine.cores(),
            version: SPARK_VERSION.into(),
            ui: engine.ui_url().map(Into::into),
        };
        Ok((Self { service, socket, _folder: folder }, greeting))
    }
}

impl Drop for Application {
    fn drop(&mut self) {
        self.service.close();
        // Wakes the thread that accepts, which then sees that the service is closed.
        _ = UnixStream::connect(&self.socket);
    }
}
