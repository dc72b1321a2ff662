//! Calls to YARN's resource manager, whose address is in `yarn-site.xml`.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use firesteel_storage::{HadoopSettings, wait};
use firesteel_types::{Result, error, unsupported};
use reqwest::{Client, Method, StatusCode, Url};
use serde_json::Value;

use crate::{failed, with_causes};

/// Stopping a service waits for its application master.
const PATIENCE: Duration = Duration::from_secs(60);
const MOST_EXPANSIONS: usize = 20;

pub(super) struct Rest {
    client: Client,
    /// With high availability there are several, and one that stands by redirects to the active one.
    managers: Vec<Url>,
    last_used: AtomicUsize,
    pub user: String,
}

/// With each `${key}` replaced, as Hadoop does.
fn expanded(hadoop: &HadoopSettings, key: &str) -> Option<String> {
    let mut text = hadoop.get(key)?.to_owned();
    for _ in 0..MOST_EXPANSIONS {
        let Some((before, rest)) = text.split_once("${") else { break };
        let (key, after) = rest.split_once('}')?;
        text = format!("{before}{}{after}", hadoop.get(key)?);
    }
    Some(text)
}

fn managers_of(hadoop: &HadoopSettings) -> Option<Vec<Url>> {
    let get = |name: &str| expanded(hadoop, &format!("yarn.resourcemanager.{name}"));
    let (scheme, address, port) = match hadoop.get("yarn.http.policy") {
        Some("HTTPS_ONLY") => ("https", "webapp.https.address", 8090),
        _ => ("http", "webapp.address", 8088),
    };
    let ids = get("ha.rm-ids").filter(|_| get("ha.enabled").as_deref() == Some("true"));
    let suffixes = ids.map_or(vec![String::new()], |ids| ids.split(',').map(|id| format!(".{}", id.trim())).collect());
    let url = |suffix: &String| {
        let of_host = || Some(format!("{}:{port}", get(&format!("hostname{suffix}"))?));
        format!("{scheme}://{}", get(&format!("{address}{suffix}")).or_else(of_host)?).parse().ok()
    };
    suffixes.iter().map(url).collect()
}

/// A refusal is a service's status, a remote exception, or only text.
fn reason_in(body: &str) -> String {
    let json: Value = serde_json::from_str(body).unwrap_or_default();
    let said = json["diagnostics"].as_str().or(json["RemoteException"]["message"].as_str());
    said.unwrap_or(body).trim().chars().take(1000).collect()
}

impl Rest {
    pub fn new(hadoop: &HadoopSettings) -> Result<Self> {
        let managers = managers_of(hadoop).ok_or_else(|| {
            error!(
                IllegalArgument,
                "INVALID_CONF_VALUE",
                "The master `yarn` needs HADOOP_CONF_DIR, with the resource manager's address in its yarn-site.xml."
            )
        })?;
        let user = ["HADOOP_USER_NAME", "USER", "LOGNAME"].iter().find_map(|name| std::env::var(name).ok());
        let user = user.ok_or_else(|| failed("Set HADOOP_USER_NAME to the user for YARN.".into()))?;
        let client = Client::builder().no_proxy().timeout(PATIENCE).connect_timeout(PATIENCE / 12).build();
        let client = client.map_err(|cause| failed(with_causes(&cause)))?;
        Ok(Self { client, managers, last_used: AtomicUsize::new(0), user })
    }

    pub fn host(&self) -> String {
        self.managers[self.last_used.load(Relaxed)].host_str().unwrap_or_default().into()
    }

    /// Nothing if there is no such thing.
    pub fn get(&self, path: &str) -> Result<Option<Value>> {
        match self.exchange(&Method::GET, path, None)? {
            (StatusCode::NOT_FOUND, _) => Ok(None),
            answer => Self::checked(answer).map(Some),
        }
    }

    pub fn send(&self, method: Method, path: &str, body: Option<Value>) -> Result<()> {
        Self::checked(self.exchange(&method, path, body)?).map(drop)
    }

    fn checked((status, body): (StatusCode, String)) -> Result<Value> {
        match status {
            _ if status.is_success() => Ok(serde_json::from_str(&body).unwrap_or_default()),
            StatusCode::UNAUTHORIZED => Err(unsupported!("a YARN whose REST API wants Kerberos")),
            _ => Err(failed(format!("YARN answered {status}: {}", reason_in(&body)))),
        }
    }

    /// Only a request that was not delivered goes to the next manager.
    fn exchange(&self, method: &Method, path: &str, body: Option<Value>) -> Result<(StatusCode, String)> {
        let mut untried = self.managers.len();
        loop {
            let mut url = self.managers[self.last_used.load(Relaxed)].clone();
            url.set_path(path);
            url.query_pairs_mut().append_pair("user.name", &self.user);
            let request = self.client.request(method.clone(), url).header("Accept", "application/json");
            let request = body.iter().fold(request, |request, body| {
                request.header("Content-Type", "application/json").body(body.to_string())
            });
            let answer = async {
                let response = request.send().await?;
                reqwest::Result::Ok((response.status(), response.text().await?))
            };
            untried -= 1;
            match wait(async { Ok(answer.await) })? {
                Err(cause) if cause.is_connect() && untried > 0 => {
                    self.last_used.store((self.last_used.load(Relaxed) + 1) % self.managers.len(), Relaxed);
                }
                answer => return answer.map_err(|it| failed(format!("YARN cannot be reached: {}.", with_causes(&it)))),
            }
        }
    }
}
