//! `firesteel server`.

use std::net::{IpAddr, SocketAddr, TcpListener};
use std::time::Duration;

use clap::Args;
use firesteel_connect::{Service, serve_grpc};
use firesteel_types::{Result, bail, error};

use crate::settings::SettingFlags;

#[derive(Args)]
pub(crate) struct Server {
    /// The address to listen on. The connection is not encrypted, so put a TLS proxy before any but loopback.
    #[arg(long, default_value = "127.0.0.1")]
    host: IpAddr,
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
        if self.no_auth && !self.host.is_loopback() {
            bail!(IllegalArgument, "INVALID_CONF_VALUE", "--no-auth is for loopback only, and {} is not.", self.host);
        } else if self.token.as_deref() == Some("") {
            bail!(IllegalArgument, "INVALID_CONF_VALUE", "The token is empty.");
        }
        let (engine, address) = (self.settings.engine()?, SocketAddr::new(self.host, self.port));
        let listener = TcpListener::bind(address)
            .map_err(|cause| error!(Execution, "IO_ERROR", "Cannot listen on {address}: {cause}."))?;
        let made = (self.token.is_none() && !self.no_auth).then(|| hex::encode(rand::random::<[u8; 24]>()));
        // Clients send a token without TLS only to this very name.
        let bound = listener.local_addr()?;
        let place = if self.host.is_loopback() { format!("localhost:{}", bound.port()) } else { bound.to_string() };
        println!(
            "Listening on sc://{place}{}",
            made.as_ref().map(|token| format!("/;token={token}")).unwrap_or_default()
        );
        let served = serve_grpc(Service::new(engine.clone()), listener, made.or(self.token).filter(|_| !self.no_auth));
        engine.shut_down(Duration::from_secs(3));
        served
    }
}
