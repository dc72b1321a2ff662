//! Calls to one namespace of a Kubernetes API server.
//!
//! Objects are plain JSON, so that whatever a user's pod template holds is passed on, however new.

use std::time::Duration;

use firesteel_storage::wait;
use firesteel_types::{Error, Result, Settings};
use kube::api::{DeleteParams, GetParams, ListParams, PostParams};
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::core::Request;
use kube::{Client, Config};
use serde_json::Value;

use super::IN_DRIVER;
use crate::{failed, with_causes};

const PATIENCE: Duration = Duration::from_secs(30);

pub(super) struct Api {
    client: Client,
    pub host: String,
    pub namespace: String,
}

fn unusable(cause: impl std::error::Error) -> Error {
    failed(format!("Kubernetes cannot be reached: {}.", with_causes(&cause)))
}

fn has_kubeconfig() -> bool {
    std::env::var_os("KUBECONFIG").is_some() || std::env::home_dir().is_some_and(|it| it.join(".kube/config").exists())
}

/// From the kubeconfig, or else the pod's service account, with the master's URL and the settings over either.
async fn config_of(url: &str, settings: &Settings) -> Result<Config> {
    let url = Some(url).filter(|url| !url.is_empty() && !settings.flag(IN_DRIVER));
    let url = url.map(|url| if url.contains("://") { url.into() } else { format!("https://{url}") });
    let url = url.map(|url| url.parse().map_err(unusable)).transpose()?;
    let mut config = match &url {
        _ if has_kubeconfig() => {
            let context = settings.get("spark.kubernetes.context").map(Into::into);
            let options = KubeConfigOptions { context, ..Default::default() };
            // A parser's message quotes the file, which holds keys.
            let file = Kubeconfig::read().map_err(|_| failed("The kubeconfig is missing, or is not one.".into()))?;
            Config::from_custom_kubeconfig(file, &options).await.map_err(unusable)?
        }
        _ if std::env::var_os("KUBERNETES_SERVICE_HOST").is_some() => Config::incluster().map_err(unusable)?,
        Some(url) => Config::new(Clone::clone(url)),
        None => return Err(failed("There is no kubeconfig. Set KUBECONFIG, or use k8s://HOST:PORT.".into())),
    };
    config.cluster_url = url.unwrap_or(config.cluster_url);
    let given = |name: &str| {
        let get = |scope| settings.get(&format!("spark.kubernetes.authenticate.{scope}{name}"));
        get("submission.").or_else(|| get("")).map(String::from)
    };
    let login = ["oauthToken", "oauthTokenFile", "clientCertFile", "clientKeyFile"].map(given);
    // As with `kubectl`, a kubeconfig's credentials never travel in the clear.
    if login.iter().any(Option::is_some) || config.cluster_url.scheme_str() == Some("http") {
        let [token, token_file, client_certificate, client_key] = login;
        let token = token.map(Into::into);
        config.auth_info =
            kube::config::AuthInfo { token, token_file, client_certificate, client_key, ..Default::default() };
    }
    config.root_cert_file = given("caCertFile").map(Into::into).or(config.root_cert_file);
    Ok(config)
}

impl Api {
    pub fn connect(url: &str, settings: &Settings) -> Result<Self> {
        let (url, settings) = (url.to_owned(), settings.clone());
        wait(async move {
            let config = config_of(&url, &settings).await?;
            let namespace = settings.get("spark.kubernetes.namespace").unwrap_or(&config.default_namespace).to_owned();
            if !namespace.chars().all(|c| c.is_ascii_alphanumeric() || c == '-') {
                return Err(failed(format!("`{namespace}` cannot be a namespace.")));
            }
            let host = config.cluster_url.host().unwrap_or_default().into();
            Ok(Self { client: Client::try_from(config).map_err(unusable)?, host, namespace })
        })
    }

    /// What the server does not have is null, if `may_lack` allows that.
    fn call<R>(&self, kind: &str, may_lack: bool, make: R) -> Result<Value>
    where
        R: FnOnce(Request) -> Result<http::Request<Vec<u8>>, kube::core::request::Error>,
    {
        let request = make(Request::new(format!("/api/v1/namespaces/{}/{kind}", self.namespace)));
        self.send(request.map_err(unusable)?, may_lack)
    }

    fn send(&self, request: http::Request<Vec<u8>>, may_lack: bool) -> Result<Value> {
        let client = self.client.clone();
        wait(async move {
            match tokio::time::timeout(PATIENCE, client.request(request)).await.map_err(unusable)? {
                Err(kube::Error::Api(status)) if may_lack && status.code == 404 => Ok(Value::Null),
                Err(kube::Error::Api(status)) => Err(failed(format!("Kubernetes refused: {}.", status.message))),
                answer => answer.map_err(unusable),
            }
        })
    }

    pub fn create(&self, kind: &str, object: &Value) -> Result<Value> {
        self.call(kind, false, |request| request.create(&PostParams::default(), object.to_string().into()))
    }

    pub fn pod(&self, name: &str) -> Result<Value> {
        self.call("pods", true, |request| request.get(name, &GetParams::default()))
    }

    pub fn pods(&self, labels: &str) -> Result<Vec<Value>> {
        let list = self.call("pods", false, |request| request.list(&ListParams::default().labels(labels)))?;
        Ok(list["items"].as_array().cloned().unwrap_or_default())
    }

    pub fn delete(&self, kind: &str, name: &str) -> Result<()> {
        self.call(kind, true, |request| request.delete(name, &DeleteParams::default())).map(drop)
    }

    pub fn delete_pods(&self, labels: &str) -> Result<()> {
        let chosen = ListParams::default().labels(labels);
        self.call("pods", true, |request| request.delete_collection(&DeleteParams::default(), &chosen)).map(drop)
    }
}
