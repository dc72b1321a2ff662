//! Turns Hadoop's settings into a client for a bucket, a container or a name service.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use firesteel_operators::io_runtime;
use firesteel_types::{Error, Result, bail, error, unsupported};
use foldhash::HashMap;
use hdfs_native_object_store::HdfsObjectStore;
use object_store::aws::{AmazonS3Builder, AwsCredential, resolve_bucket_region};
use object_store::azure::{AzureConfigKey, MicrosoftAzureBuilder};
use object_store::gcp::GoogleCloudStorageBuilder;
use object_store::{ClientOptions, ObjectStore, RetryConfig, StaticCredentialProvider};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::{HadoopSettings, wait};

/// Clients keep connections and tokens. All are let go when there are more than this.
const MOST_CLIENTS: usize = 256;
const SECRET_WORDS: [&str; 5] = ["key", "secret", "token", "password", "sas"];

static CLIENTS: LazyLock<Mutex<HashMap<Arc<Store>, Client>>> = LazyLock::new(Mutex::default);

#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum Kind {
    S3,
    Gcs,
    Azure,
    Hdfs,
}

#[derive(PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Store {
    kind: Kind,
    /// The scheme and the authority.
    pub url: String,
    /// Those that bear on this store.
    settings: BTreeMap<String, String>,
}

#[derive(Clone)]
pub(crate) struct Client {
    pub objects: Arc<dyn ObjectStore>,
    /// For what only a store with folders can do.
    pub hdfs: Option<hdfs_native::Client>,
}

fn misconfigured(cause: impl std::fmt::Display) -> Error {
    error!(IllegalArgument, "INVALID_CONF_VALUE", "{cause}")
}

impl Store {
    pub fn new(scheme: &str, authority: &str, hadoop: &HadoopSettings) -> Result<Self> {
        let (kind, prefixes): (_, &[&str]) = match scheme {
            "s3" | "s3a" | "s3n" => (Kind::S3, &["fs.s3a."]),
            "gs" => (Kind::Gcs, &["fs.gs.", "google.cloud."]),
            "abfs" | "abfss" | "wasb" | "wasbs" => (Kind::Azure, &["fs.azure."]),
            "hdfs" | "viewfs" => (Kind::Hdfs, &["dfs.", "fs.viewfs.", "hadoop.security."]),
            _ => return Err(unsupported!("`{scheme}:` paths")),
        };
        if authority.is_empty() || (kind != Kind::Azure && authority.contains('@')) {
            bail!(IllegalArgument, "INVALID_URL", "A `{scheme}:` path needs a bucket or host, with no user or key.");
        }
        let bearing = hadoop.0.iter().filter(|(key, _)| prefixes.iter().any(|prefix| key.starts_with(prefix)));
        let mut settings: BTreeMap<_, _> = bearing.map(|(key, value)| (key.clone(), value.clone())).collect();
        let own = format!("fs.s3a.bucket.{authority}.");
        let overrides: Vec<_> = settings.extract_if(.., |key, _| key.starts_with("fs.s3a.bucket.")).collect();
        let of_bucket = |(key, value): (String, _)| Some((format!("fs.s3a.{}", key.strip_prefix(&own)?), value));
        settings.extend(overrides.into_iter().filter_map(of_bucket));
        Ok(Self { kind, url: format!("{scheme}://{authority}"), settings })
    }

    /// Equal for all spellings of one store.
    pub fn identity(&self) -> (Kind, &str) {
        (self.kind, self.authority())
    }

    /// Tells apart buckets of one name on different servers.
    pub fn endpoint(&self) -> &str {
        self.get("fs.s3a.endpoint").or(self.get("fs.gs.storage.root.url")).unwrap_or_default()
    }

    pub fn has_folders(&self) -> bool {
        self.kind == Kind::Hdfs
    }

    fn authority(&self) -> &str {
        self.url.split_once("://").unwrap_or_default().1
    }

    fn get(&self, key: &str) -> Option<&str> {
        self.settings.get(key).map(String::as_str).filter(|value| !value.is_empty())
    }

    fn flag(&self, key: &str) -> Option<bool> {
        self.get(key).map(|value| value.eq_ignore_ascii_case("true"))
    }

    /// Servers repeat keys in their errors, and signed URLs hold tokens.
    pub fn redact(&self, text: String) -> String {
        let is_secret = |(key, value): &(&String, &String)| {
            value.len() >= 6 && SECRET_WORDS.iter().any(|word| key.to_lowercase().contains(word))
        };
        let text = self.settings.iter().filter(is_secret).fold(text, |text, (_, value)| text.replace(value, "***"));
        let unsigned =
            |word: &'_ str| word.find("sig=").map_or(word.into(), |start| format!("{}sig=***", &word[..start]));
        text.split(' ').map(unsigned).collect::<Vec<String>>().join(" ")
    }

    pub fn client(self: &Arc<Self>) -> Result<Client> {
        if let Some(known) = CLIENTS.lock().get(self) {
            return Ok(known.clone());
        }
        let of_objects = |objects| Client { objects, hdfs: None };
        let client = match self.kind {
            Kind::S3 => self.s3().map(of_objects),
            Kind::Gcs => self.gcs().map(of_objects),
            Kind::Azure => self.azure().map(of_objects),
            Kind::Hdfs => self.hdfs(),
        };
        let client = client.map_err(|cause| {
            Error::new(cause.class(), cause.condition().to_owned(), self.redact(cause.message().into()))
        })?;
        let mut clients = CLIENTS.lock();
        if clients.len() >= MOST_CLIENTS {
            clients.clear();
        }
        Ok(clients.entry(self.clone()).or_insert(client).clone())
    }

    fn s3(&self) -> Result<Arc<dyn ObjectStore>> {
        let (bucket, get) = (self.authority(), |key: &str| self.get(&format!("fs.s3a.{key}")));
        let variable = |names: &[&str]| names.iter().find_map(|name| std::env::var(name).ok());
        let scheme = if self.flag("fs.s3a.connection.ssl.enabled") == Some(false) { "http" } else { "https" };
        let endpoint = get("endpoint").map(String::from).or(variable(&["AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL"]));
        let endpoint = endpoint.map(|url| if url.contains("://") { url } else { format!("{scheme}://{url}") });
        let mut builder = self.s3_credentials(AmazonS3Builder::from_env().with_bucket_name(bucket))?;
        let region = get("endpoint.region").map(String::from).or_else(|| region_in(endpoint.as_deref()?));
        let region = region.or(variable(&["AWS_REGION", "AWS_DEFAULT_REGION"])).or_else(|| {
            let bucket = endpoint.is_none().then(|| bucket.to_owned())?;
            wait(async move { resolve_bucket_region(&bucket, &ClientOptions::new()).await.map_err(misconfigured) }).ok()
        });
        builder = builder.with_region(region.unwrap_or_else(|| "us-east-1".into()));
        let by_path = self.flag("fs.s3a.path.style.access").unwrap_or(endpoint.is_some()) || bucket.contains('.');
        builder = builder.with_virtual_hosted_style_request(!by_path);
        if let Some(url) = endpoint {
            let url = if by_path { url } else { url.replacen("://", &format!("://{bucket}."), 1) };
            builder = builder.with_allow_http(url.starts_with("http:"));
            builder = builder.with_config(object_store::aws::AmazonS3ConfigKey::S3Endpoint, url);
        }
        if let Some(host) = get("proxy.host") {
            builder = builder.with_proxy_url(format!("http://{host}:{}", get("proxy.port").unwrap_or("80")));
        }
        let key = get("encryption.key").or(get("server-side-encryption.key"));
        let algorithm = "aws_server_side_encryption".parse().map_err(misconfigured)?;
        builder = match (get("encryption.algorithm").or(get("server-side-encryption-algorithm")), key) {
            (None, _) => builder,
            (Some("AES256"), _) => builder.with_config(algorithm, "AES256"),
            (Some("SSE-KMS"), None) => builder.with_config(algorithm, "aws:kms"),
            (Some("SSE-KMS"), Some(key)) => builder.with_sse_kms_encryption(key),
            (Some("DSSE-KMS"), Some(key)) => builder.with_dsse_kms_encryption(key),
            (Some("SSE-C"), Some(key)) => builder.with_ssec_encryption(key),
            (Some(other), _) => return Err(unsupported!("the S3 encryption {other} as it is set up")),
        };
        let max_retries = get("attempts.maximum").and_then(|count| count.parse().ok()).unwrap_or(10);
        let builder = builder
            .with_request_payer(self.flag("fs.s3a.requester.pays.enabled").unwrap_or(false))
            .with_config("timeout".parse().map_err(misconfigured)?, "200s")
            .with_retry(RetryConfig { max_retries, retry_timeout: Duration::from_secs(180), ..Default::default() });
        Ok(Arc::new(builder.build().map_err(misconfigured)?))
    }

    /// The settings, then the environment, then the profile file, and last the container's or the machine's role.
    fn s3_credentials(&self, builder: AmazonS3Builder) -> Result<AmazonS3Builder> {
        let get = |key: &str| self.get(&format!("fs.s3a.{key}")).map(String::from);
        let providers = get("aws.credentials.provider").unwrap_or_default();
        if providers.contains("AssumedRole") || get("security.credential.provider.path").is_some() {
            return Err(unsupported!("S3 credentials from an assumed role or a Hadoop key store"));
        }
        let has = |name: &str| std::env::var(name).is_ok_and(|value| !value.is_empty());
        let has_role = [
            "AWS_WEB_IDENTITY_TOKEN_FILE",
            "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI",
            "AWS_CONTAINER_CREDENTIALS_FULL_URI",
        ];
        let given = match (get("access.key"), get("secret.key")) {
            _ if providers.split(',').next().is_some_and(|first| first.contains("Anonymous")) => {
                return Ok(builder.with_skip_signature(true));
            }
            (Some(key_id), Some(secret_key)) => Some(AwsCredential { key_id, secret_key, token: get("session.token") }),
            (None, None) if has("AWS_ACCESS_KEY_ID") || has(has_role[0]) => return Ok(builder),
            (None, None) => profile_credentials(),
            _ => return Err(misconfigured("`fs.s3a.access.key` and `fs.s3a.secret.key` must be set together.")),
        };
        let may_ask_machine =
            !std::env::var("AWS_EC2_METADATA_DISABLED").is_ok_and(|it| it.eq_ignore_ascii_case("true"));
        match given {
            Some(credential) => Ok(builder.with_credentials(Arc::new(StaticCredentialProvider::new(credential)))),
            None if may_ask_machine || has_role.into_iter().any(has) => Ok(builder),
            None => Err(misconfigured(format!(
                "There are no credentials for {}. Set `spark.hadoop.fs.s3a.access.key` and `.secret.key`.",
                self.url
            ))),
        }
    }

    fn gcs(&self) -> Result<Arc<dyn ObjectStore>> {
        let mut builder = GoogleCloudStorageBuilder::from_env().with_bucket_name(self.authority());
        let keys = ["fs.gs.auth.service.account.json.keyfile", "google.cloud.auth.service.account.json.keyfile"];
        if let Some(file) = keys.iter().find_map(|key| self.get(key)) {
            builder = builder.with_service_account_path(file);
        }
        if let Some(url) = self.get("fs.gs.storage.root.url") {
            builder = builder.with_base_url(url.trim_end_matches('/'));
            builder = builder.with_client_options(ClientOptions::new().with_allow_http(url.starts_with("http:")));
        }
        match self.get("fs.gs.auth.type").unwrap_or("COMPUTE_ENGINE") {
            "UNAUTHENTICATED" => builder = builder.with_skip_signature(true),
            "COMPUTE_ENGINE" | "APPLICATION_DEFAULT" | "SERVICE_ACCOUNT_JSON_KEYFILE" => {}
            other => return Err(unsupported!("`fs.gs.auth.type` {other}")),
        }
        Ok(Arc::new(builder.build().map_err(misconfigured)?))
    }

    fn azure(&self) -> Result<Arc<dyn ObjectStore>> {
        let Some((container, host)) = self.authority().split_once('@') else {
            return Err(misconfigured("An Azure path starts with container@account.dfs.core.windows.net."));
        };
        // A setting may be for this account, or for all.
        let get = |key: &str| self.get(&format!("fs.azure.{key}.{host}")).or(self.get(&format!("fs.azure.{key}")));
        let tenant = get("account.oauth2.client.endpoint").and_then(|url| url.split('/').nth(3));
        let settings = [
            (AzureConfigKey::AccessKey, get("account.key")),
            (AzureConfigKey::SasKey, get("sas.fixed.token").or(get(&format!("sas.{container}")))),
            (AzureConfigKey::ClientId, get("account.oauth2.client.id")),
            (AzureConfigKey::ClientSecret, get("account.oauth2.client.secret")),
            (AzureConfigKey::AuthorityId, tenant.or(get("account.oauth2.msi.tenant"))),
        ];
        let builder = MicrosoftAzureBuilder::from_env()
            .with_url(format!("abfss://{container}@{}", host.replace(".blob.", ".dfs.")));
        let given = settings.into_iter().filter_map(|(key, value)| Some((key, value?)));
        let builder = given.fold(builder, |builder, (key, value)| builder.with_config(key, value));
        Ok(Arc::new(builder.build().map_err(misconfigured)?))
    }

    fn hdfs(&self) -> Result<Client> {
        let builder = hdfs_native::ClientBuilder::new().with_url(&self.url).with_config(self.settings.clone());
        let client = builder.with_io_runtime(io_runtime()?.clone()).build().map_err(misconfigured)?;
        Ok(Client { objects: Arc::new(HdfsObjectStore::new(client.clone())), hdfs: Some(client) })
    }
}

/// That of an endpoint such as `https://s3.eu-west-1.amazonaws.com`.
fn region_in(endpoint: &str) -> Option<String> {
    let (front, _) = endpoint.split_once(".amazonaws.com")?;
    let label = front.rsplit(['.', '/']).find(|label| *label != "vpce")?.trim_start_matches("s3-");
    label.contains('-').then(|| label.into())
}

/// The keys of `AWS_PROFILE` in the shared credentials file.
fn profile_credentials() -> Option<AwsCredential> {
    let named = std::env::var_os("AWS_SHARED_CREDENTIALS_FILE").map(PathBuf::from);
    let text = std::fs::read_to_string(named.or_else(|| Some(std::env::home_dir()?.join(".aws/credentials")))?).ok()?;
    let title = format!("[{}]", std::env::var("AWS_PROFILE").unwrap_or_else(|_| "default".into()));
    let section = text.lines().map(str::trim).skip_while(|line| *line != title).skip(1);
    let pairs = section.take_while(|line| !line.starts_with('[')).filter_map(|line| line.split_once('='));
    let get = |name: &str| pairs.clone().find(|(key, _)| key.trim() == name).map(|(_, value)| value.trim().to_owned());
    Some(AwsCredential {
        key_id: get("aws_access_key_id")?,
        secret_key: get("aws_secret_access_key")?,
        token: get("aws_session_token"),
    })
}
