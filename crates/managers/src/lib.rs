//! Starts executors and drivers on Kubernetes, on YARN and on this machine.
//!
//! A [`Platform`] runs `firesteel launch FILE` in containers, and that [`Launch`] file says all else. So no secret and
//! no text of a user's is ever in a container's specification or in a command for a shell.
//! Nothing here knows of plans, or decides how many executors there should be.

mod kubernetes;
mod launch;
mod local;
mod sizes;
mod yarn;

use std::net::IpAddr;
use std::time::{Duration, Instant};

use firesteel_cluster::Manager;
use firesteel_types::{Error, Result, Settings, error};

pub use kubernetes::Kubernetes;
pub use launch::{Launch, NAME_VARIABLE, SECRET_VARIABLE, Script, Work};
pub use local::Children;
pub use sizes::{Role, Size, parsed};
pub use yarn::Yarn;

const OUTAGE_LIMIT: Duration = Duration::from_secs(600);

pub trait Platform {
    /// The host of its API.
    fn host(&self) -> String;
    fn executors(self: Box<Self>, launch: Launch) -> Result<Box<dyn Manager>>;
    /// Starts a script's driver there. Unless the settings say not to wait, fails if the script does.
    fn submit(self: Box<Self>, script: Script) -> Result<()>;
}

/// This machine's address on the way to a platform.
pub fn address_towards(platform: &dyn Platform) -> Result<IpAddr> {
    let host = platform.host();
    let found = std::net::ToSocketAddrs::to_socket_addrs(&(host.trim_matches(['[', ']']), 1));
    let address = found?.min_by_key(|it| it.is_ipv6()).ok_or_else(|| failed(format!("{host} has no address.")))?;
    firesteel_storage::wait(async move { Ok(firesteel_cluster::address_towards(address).await?) })
}

fn failed(message: String) -> Error {
    error!(Execution, "CLUSTER_MANAGER_FAILED", "{message}")
}

/// A network client's error says little without those under it.
fn with_causes(failure: &dyn std::error::Error) -> String {
    let root = std::iter::successors(failure.source(), |cause| cause.source()).last();
    root.map_or_else(|| failure.to_string(), |root| format!("{failure}: {root}"))
}

/// The settings under a prefix, by the rest of their names.
fn under<'a>(settings: &'a Settings, prefix: &str) -> Vec<(&'a str, &'a str)> {
    settings.explicit().iter().filter_map(|(key, value)| Some((key.strip_prefix(prefix)?, value.as_str()))).collect()
}

fn is_off(settings: &Settings, key: &str) -> bool {
    settings.get(key).is_some() && !settings.flag(key)
}

/// The application's name as a DNS label, with room for suffixes.
fn label_of(settings: &Settings) -> String {
    let name = settings.get("spark.app.name").unwrap_or_default().to_ascii_lowercase();
    let words: Vec<_> = name.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty()).collect();
    let joined: String = words.join("-").chars().skip_while(|c| !c.is_ascii_alphabetic()).take(32).collect();
    Some(joined.trim_end_matches('-')).filter(|label| !label.is_empty()).unwrap_or("firesteel").into()
}

fn unique(prefix: &str) -> String {
    format!("{prefix}-{}", hex::encode(rand::random::<[u8; 6]>()))
}

/// Fails only if none starts, since those that did must be known. The next request meets the failure again.
fn as_many_as_start(count: usize, mut start: impl FnMut() -> Result<String>) -> Result<Vec<String>> {
    let first = start()?;
    Ok(std::iter::once(first).chain((1..count).map_while(|_| start().ok())).collect())
}

/// How a container names this program.
fn program(settings: &Settings) -> &str {
    settings.get("spark.firesteel.program").unwrap_or("firesteel")
}

/// Polls a driver until it has an outcome. The platform may be out of reach for a while, as the driver runs on.
fn await_outcome(mut look: impl FnMut() -> Result<Option<Result<()>>>) -> Result<Result<()>> {
    let (began, mut last_answer) = (Instant::now(), Instant::now());
    loop {
        match look() {
            Ok(Some(outcome)) => return Ok(outcome),
            Ok(None) => last_answer = Instant::now(),
            Err(failure) if last_answer.elapsed() > OUTAGE_LIMIT => return Err(failure),
            Err(_) => {}
        }
        std::thread::sleep((began.elapsed() / 10).clamp(Duration::from_millis(100), Duration::from_secs(5)));
    }
}
