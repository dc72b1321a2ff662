//! The engine of one Python program, which holds the other end of this process's input and output.
//!
//! One line of JSON comes in with the settings and one goes out with the socket. Anything more on the input, or its
//! end, stops the engine, so it cannot outlive the program.

use std::collections::BTreeMap;
use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixListener;
use std::sync::Arc;
use std::time::Duration;

use firesteel::{Engine, SPARK_VERSION};
use firesteel_connect::{Service, serve_socket};
use firesteel_types::{Result, error};
use serde_json::json;
use tempfile::TempDir;

/// A socket's path must fit in about a hundred bytes.
const MAX_FOLDER_BYTES: usize = 70;

/// How long cancelled writes get to remove their staging folders.
const GRACE: Duration = Duration::from_secs(3);

pub(crate) fn run() -> Result<()> {
    let mut lines = std::io::stdin().lines();
    match start(&lines.next().transpose()?.unwrap_or_default()) {
        Ok((engine, service, _folder)) => {
            lines.next();
            service.close();
            engine.shut_down(GRACE);
        }
        Err(failure) => println!("{}", json!({ "error": failure.to_string() })),
    }
    Ok(())
}

fn start(settings: &str) -> Result<(Engine, Arc<Service>, TempDir)> {
    let settings: BTreeMap<String, String> =
        serde_json::from_str(settings).map_err(|cause| error!(IllegalArgument, "INVALID_CONF_VALUE", "{cause}"))?;
    let engine = Engine::new(settings)?;
    let parent =
        Some(std::env::temp_dir()).filter(|path| path.as_os_str().len() <= MAX_FOLDER_BYTES).unwrap_or("/tmp".into());
    let folder =
        tempfile::Builder::new().prefix("firesteel-").permissions(Permissions::from_mode(0o700)).tempdir_in(parent)?;
    let socket = folder.path().join("socket");
    let (service, listener) = (Service::new(engine.clone()), UnixListener::bind(&socket)?);
    let served = service.clone();
    std::thread::spawn(move || {
        serve_socket(&served, &listener).inspect_err(|failure| eprintln!("firesteel: {failure}"))
    });
    println!("{}", json!({ "socket": socket.to_string_lossy(), "cores": engine.cores(), "version": SPARK_VERSION }));
    Ok((engine, service, folder))
}
