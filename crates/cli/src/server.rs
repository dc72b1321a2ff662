//! `firesteel server`.

use std::net::{IpAddr, Ipv4Addr, SocketAddr, TcpListener};

use clap::Args;
use firesteel::Engine;
use firesteel_connect::{Service, serve_grpc};
use firesteel_types::{Result, bail, error};

use crate::application::GRACE;
use crate::cluster::{DEFAULT_PORT, drivers_secret};
use crate::settings::SettingFlags;
use crate::tunnel::Applications;

#[derive(Args)]
pub(crate) struct Server {
    /// The address to listen on. The connection is not encrypted, so put a TLS proxy before any but loopback.
    /// With --cluster it is for the cluster's port, which is encrypted, and Spark Connect stays on loopback.
    #[arg(long, default_value = "127.0.0.1")]
    host: IpAddr,
    /// Be the driver of a cluster, which executors and scripts join.
    #[arg(long, conflicts_with = "master")]
    cluster: bool,
    /// With 0, any free port.
    #[arg(long, default_value_t = DEFAULT_PORT, requires = "cluster")]
    cluster_port: u16,
    /// With 0, any free port.
    #[arg(long, default_value_t = 15002)]
    port: u16,
    /// The token that clients must bear. Its holder can do all that this process can. Made at start if not given.
    #[arg(long, env = "SPARK_CONNECT_AUTHENTICATE_TOKEN", hide_env_values = true)]
    token: Option<String>,
    /// Want no token. For loopback only.
    #[arg(long)]
    no_auth: bool,
    #[command(flatten)]
    settings: SettingFlags,
}

impl Server {
    pub fn run(self) -> Result<()> {
        let host = if self.cluster { Ipv4Addr::LOCALHOST.into() } else { self.host };
        if self.no_auth && !host.is_loopback() {
            bail!(IllegalArgument, "INVALID_CONF_VALUE", "--no-auth is for loopback only, and {} is not.", self.host);
        } else if self.token.as_deref() == Some("") {
            bail!(IllegalArgument, "INVALID_CONF_VALUE", "The token is empty.");
        }
        let engine = match self.cluster {
            true => {
                Engine::driver(self.settings.settings()?, (self.host, self.cluster_port).into(), drivers_secret()?)?
            }
            false => Engine::new(self.settings.settings_without_waiting()?)?,
        };
        let address = SocketAddr::new(host, self.port);
        let listener = TcpListener::bind(address)
            .map_err(|cause| error!(Execution, "IO_ERROR", "Cannot listen on {address}: {cause}."))?;
        let made = (self.token.is_none() && !self.no_auth).then(|| hex::encode(rand::random::<[u8; 24]>()));
        // Clients send a token without TLS only to this very name.
        let bound = listener.local_addr()?;
        let place = if host.is_loopback() { format!("localhost:{}", bound.port()) } else { bound.to_string() };
        println!(
            "Listening on sc://{place}{}",
            made.as_ref().map(|token| format!("/;token={token}")).unwrap_or_default()
        );
        if let Some(address) = engine.cluster_address().filter(|_| self.cluster) {
            Applications::admit_to(&engine);
            println!("Executors and scripts join at firesteel://{address}");
        }
        engine.serve_ui()?;
        engine.ui_url().inspect(|url| println!("The web UI is at {url}"));
        let served = serve_grpc(Service::new(engine.clone()), listener, made.or(self.token).filter(|_| !self.no_auth));
        engine.shut_down(GRACE);
        served
    }
}
