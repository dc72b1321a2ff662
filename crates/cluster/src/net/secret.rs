//! TLS with no certificates to manage.
//!
//! The secret is stretched into a signing key, so all who know it make the same certificate. That one certificate is
//! what each end shows, and the only one that each end trusts.

use std::num::NonZeroU32;
use std::sync::Arc;

use firesteel_types::{Error, Result, bail, internal};
use ring::pbkdf2;
use rustls::pki_types::{PrivateKeyDer, PrivatePkcs8KeyDer};
use rustls::server::WebPkiClientVerifier;
use rustls::{ClientConfig, RootCertStore, ServerConfig};
use tokio_rustls::{TlsAcceptor, TlsConnector};

pub(super) const HOST_NAME: &str = "firesteel.invalid";
/// Whoever connects sees the public key, and can test guesses against it at home.
const LEAST_CHARACTERS: usize = 16;
const ROUNDS: NonZeroU32 = NonZeroU32::MIN.saturating_add(20_000);
/// What comes before an Ed25519 seed in PKCS #8 (RFC 8410, section 7).
const KEY_PREFIX: [u8; 16] = [0x30, 0x2E, 2, 1, 0, 0x30, 5, 6, 3, 0x2B, 0x65, 0x70, 4, 0x22, 4, 0x20];

#[derive(Clone)]
pub struct Secret {
    pub(super) acceptor: TlsAcceptor,
    pub(super) connector: TlsConnector,
}

fn failed(cause: impl std::fmt::Display) -> Error {
    internal!("TLS cannot be set up: {cause}.")
}

impl Secret {
    pub fn new(text: &str) -> Result<Self> {
        if text.chars().count() < LEAST_CHARACTERS {
            bail!(
                IllegalArgument,
                "INVALID_CONF_VALUE",
                "The cluster's secret needs {LEAST_CHARACTERS} characters or more."
            );
        }
        let mut seed = [0; 32];
        pbkdf2::derive(pbkdf2::PBKDF2_HMAC_SHA256, ROUNDS, HOST_NAME.as_bytes(), text.as_bytes(), &mut seed);
        let key = PrivatePkcs8KeyDer::from([&KEY_PREFIX[..], &seed].concat());
        let signer = rcgen::KeyPair::from_pkcs8_der_and_sign_algo(&key, &rcgen::PKCS_ED25519).map_err(failed)?;
        let named = rcgen::CertificateParams::new([HOST_NAME.to_owned()]).map_err(failed)?;
        let certificate = named.self_signed(&signer).map_err(failed)?.der().clone();
        let mut trusted = RootCertStore::empty();
        trusted.add(certificate.clone()).map_err(failed)?;

        let (provider, trusted) = (Arc::new(rustls::crypto::aws_lc_rs::default_provider()), Arc::new(trusted));
        let (key, versions) = (PrivateKeyDer::from(key), [&rustls::version::TLS13]);
        let clients = WebPkiClientVerifier::builder_with_provider(trusted.clone(), provider.clone());
        let server = ServerConfig::builder_with_provider(provider.clone()).with_protocol_versions(&versions);
        let server = server.map_err(failed)?.with_client_cert_verifier(clients.build().map_err(failed)?);
        let server = server.with_single_cert(vec![certificate.clone()], key.clone_key()).map_err(failed)?;
        let client = ClientConfig::builder_with_provider(provider).with_protocol_versions(&versions).map_err(failed)?;
        let client = client.with_root_certificates(trusted).with_client_auth_cert(vec![certificate], key);
        Ok(Self { acceptor: Arc::new(server).into(), connector: Arc::new(client.map_err(failed)?).into() })
    }
}
