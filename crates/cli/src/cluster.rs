//! `firesteel executor`, and how a cluster's processes find each other and their secret.

use std::io::{Read, Write};
use std::net::{IpAddr, SocketAddr, ToSocketAddrs};
use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;

use clap::Args;
use firesteel::{SECRET_VARIABLE, Secret};
use firesteel_types::{Result, error};
use tokio::signal::unix::{SignalKind, signal};

use crate::settings::{assignment, read_text, user_folder};

pub(crate) const DEFAULT_PORT: u16 = 7077;

#[derive(Args)]
pub(crate) struct Executor {
    /// The driver, as `firesteel server --cluster` printed it.
    #[arg(long, value_name = "HOST:PORT")]
    master: String,
    /// The address at which the other machines reach this one. By default, the one from which it reaches the driver.
    #[arg(long)]
    host: Option<IpAddr>,
    /// With 0, any free port.
    #[arg(long, default_value_t = 0)]
    port: u16,
    /// By default, all.
    #[arg(long)]
    cores: Option<u16>,
    /// The memory budget, such as 4g. By default, 60% of the machine's or the container's.
    #[arg(long, value_name = "SIZE")]
    memory: Option<String>,
    /// A setting, such as spark.local.dir. May be repeated.
    #[arg(short, long, value_name = "KEY=VALUE", value_parser = assignment)]
    conf: Vec<(String, String)>,
    #[arg(long, hide = true, env = firesteel::NAME_VARIABLE)]
    name: Option<String>,
    /// For an executor that must not outlive its parent.
    #[arg(long, hide = true)]
    until_input_ends: bool,
}

impl Executor {
    pub fn run(self) -> Result<()> {
        let sizes = [
            ("spark.executor.cores", self.cores.map(|cores| cores.to_string())),
            ("spark.executor.memory", self.memory),
        ];
        let settings =
            self.conf.into_iter().chain(sizes.into_iter().filter_map(|(key, size)| Some((key.into(), size?))));
        let (orphaned, is_orphan) = tokio::sync::oneshot::channel();
        if self.until_input_ends {
            std::thread::spawn(move || orphaned.send(std::io::stdin().read(&mut [0])));
        }
        let stop = async {
            let asked = |kind| async move { signal(kind).ok()?.recv().await };
            tokio::select! {
                Some(()) = asked(SignalKind::terminate()) => true,
                Some(()) = asked(SignalKind::interrupt()) => true,
                Ok(_) = is_orphan => false,
            }
        };
        firesteel::run_executor(
            settings,
            (address_of(&self.master)?, self.host, self.port),
            self.name,
            known_secret()?,
            stop,
        )
    }
}

pub(crate) fn address_of(master: &str) -> Result<SocketAddr> {
    let place = master.strip_prefix("firesteel://").unwrap_or(master).trim_end_matches('/');
    let found = place.to_socket_addrs().or_else(|_| (place, DEFAULT_PORT).to_socket_addrs());
    // A name may have both kinds of address, and a driver listens on IPv4 unless it is told otherwise.
    let found = found.ok().and_then(|addresses| addresses.min_by_key(SocketAddr::is_ipv6));
    found.ok_or_else(|| error!(IllegalArgument, "INVALID_CONF_VALUE", "`{place}` is not a known host and a port."))
}

fn secret_file() -> PathBuf {
    user_folder("XDG_CONFIG_HOME", ".config").join("cluster-secret")
}

pub(crate) fn known_secret() -> Result<Secret> {
    match (std::env::var(SECRET_VARIABLE), secret_file()) {
        (Ok(secret), _) => Secret::new(secret.trim()),
        (_, file) if file.exists() => Secret::new(read_text(&file)?.trim()),
        (_, file) => Err(error!(
            IllegalArgument,
            "CLUSTER_SECRET_MISSING",
            "The cluster's secret is needed. Set {SECRET_VARIABLE}, or copy {} from the driver's machine.",
            file.display()
        )),
    }
}

/// The driver makes one if it has none.
pub(crate) fn drivers_secret() -> Result<Secret> {
    let file = secret_file();
    if let Some(folder) = file.parent().filter(|_| std::env::var_os(SECRET_VARIABLE).is_none() && !file.exists()) {
        std::fs::DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
        let mut draft = tempfile::NamedTempFile::new_in(folder)?;
        writeln!(draft, "{}", hex::encode(rand::random::<[u8; 32]>()))?;
        if draft.persist_noclobber(&file).is_ok() {
            eprintln!("firesteel: made the cluster's secret in {}. Copy it to the other machines.", file.display());
        }
    }
    known_secret()
}
