//! Executors and drivers as pods, with Spark's labels. A pod's launch file is in a secret, which is mounted.
//!
//! A driver that is a pod owns its executors and their secret, so Kubernetes removes them even if the driver is killed.

mod api;
mod pod;

use std::time::Duration;

use firesteel_cluster::Manager;
use firesteel_storage::Location;
use firesteel_types::{Result, Settings, error};
use serde_json::{Value, json};

use crate::launch::{FILE_NAME, Launch, NAME_VARIABLE, Script, Staging};
use crate::{Platform, Role, as_many_as_start, await_outcome, failed, is_off, label_of, unique};
use api::Api;
use pod::{Pod, outcome_of};

const IN_DRIVER: &str = "spark.kubernetes.submitInDriver";
const DRIVER_POD: &str = "spark.kubernetes.driver.pod.name";
const APPLICATION: &str = "spark.firesteel.kubernetes.application";
const UPLOADS: &str = "spark.kubernetes.file.upload.path";

pub struct Kubernetes {
    api: Api,
    settings: Settings,
    application: String,
}

fn owned_by(pod: &Value) -> Value {
    let (name, uid) = (&pod["metadata"]["name"], &pod["metadata"]["uid"]);
    json!([{"apiVersion": "v1", "kind": "Pod", "name": name, "uid": uid}])
}

impl Kubernetes {
    /// `url` is what follows `k8s://`. If it is empty, the kubeconfig's server is used.
    pub fn connect(url: &str, settings: &Settings) -> Result<Self> {
        let application = settings.get(APPLICATION).map_or_else(|| unique("spark"), Into::into);
        Ok(Self { api: Api::connect(url, settings)?, settings: settings.clone(), application })
    }

    fn create_secret(&self, name: &str, launch: &Launch, owners: &Value) -> Result<()> {
        let metadata =
            json!({"name": name, "labels": {"spark-app-selector": self.application}, "ownerReferences": owners});
        let secret = json!({
            "apiVersion": "v1", "kind": "Secret", "metadata": metadata, "immutable": true,
            "stringData": {FILE_NAME: launch.text()},
        });
        self.api.create("secrets", &secret).map(drop)
    }

    fn staging(&self) -> Staging {
        let unset = || error!(IllegalArgument, "INVALID_CONF_VALUE", "Files this large need {UPLOADS}, in S3 or HDFS.");
        let folder = self.settings.get(UPLOADS).ok_or_else(unset).and_then(|it| Location::parse(it, &self.settings));
        Staging::new(folder.map(|folder| folder.join(&self.application)))
    }
}

impl Platform for Kubernetes {
    fn host(&self) -> String {
        self.api.host.clone()
    }

    fn executors(self: Box<Self>, launch: Launch) -> Result<Box<dyn Manager>> {
        let given = self.settings.get("spark.kubernetes.executor.podNamePrefix");
        let prefix = given.map_or_else(|| unique(&label_of(&self.settings)), Into::into);
        let secret = unique(&format!("{prefix}-exec"));
        let pod = Pod::new(&self.settings, Role::Executor, &self.application, &secret)?;
        let owners = match self.settings.get(DRIVER_POD).map(|name| self.api.pod(name)).transpose()? {
            Some(Value::Null) => return Err(failed(format!("{DRIVER_POD} names no pod in {}.", self.api.namespace))),
            driver => driver.as_ref().map(owned_by).unwrap_or_default(),
        };
        self.create_secret(&secret, &launch, &owners)?;
        let labels = format!("spark-app-selector={},spark-role=executor", self.application);
        let keeps_ended = is_off(&self.settings, "spark.kubernetes.executor.deleteOnTermination");
        Ok(Box::new(Pods { cluster: *self, pod, prefix, secret, owners, labels, keeps_ended, made: 0 }))
    }

    fn submit(self: Box<Self>, mut script: Script) -> Result<()> {
        let (settings, mut staging) = (&self.settings, self.staging());
        let name = settings.get(DRIVER_POD).map_or_else(|| unique(&label_of(settings)) + "-driver", Into::into);
        let (secret, namespace) = (unique(&name), &self.api.namespace);
        let pod = Pod::new(settings, Role::Driver, &self.application, &secret)?;
        // The driver has its service account, and must not be given the submitter's credentials.
        let is_login = |key: &str| key.starts_with("spark.kubernetes.authenticate.") && !key.ends_with("AccountName");
        script.settings.retain(|key, _| !is_login(key) && key != "spark.kubernetes.context");
        let told = [(IN_DRIVER, "true"), (DRIVER_POD, &name), (APPLICATION, &self.application)];
        let told = told.into_iter().chain([("spark.kubernetes.namespace", namespace.as_str())]);
        script.settings.extend(told.map(|(key, value)| (key.into(), value.into())));
        script.pack(&mut staging)?;
        let launch = Launch::driver(script, settings, "spark.kubernetes.driverEnv.")?;
        // The pod comes first, to own its secret. It waits until that can be mounted.
        let made = self.api.create("pods", &pod.named(&name, &Value::Null))?;
        self.create_secret(&secret, &launch, &owned_by(&made)).inspect_err(|_| _ = self.api.delete("pods", &name))?;
        eprintln!("firesteel: the driver is the pod {name}. For its output: kubectl logs -f -n {namespace} {name}");
        if is_off(settings, "spark.kubernetes.submission.waitAppCompletion") {
            staging.keep();
            return Ok(());
        }
        let failure = |reason| error!(Execution, "DRIVER_FAILED", "The driver {name} failed: {reason}");
        await_outcome(|| {
            let pod = self.api.pod(&name)?;
            let outcome = outcome_of(&pod);
            // It might yet start, and a script that is said to have failed must not run later.
            if outcome.is_some() && pod["status"]["phase"] == "Pending" {
                self.api.delete("pods", &name)?;
            }
            Ok(outcome.map(|outcome| outcome.map_err(failure)))
        })?
    }
}

struct Pods {
    cluster: Kubernetes,
    pod: Pod,
    prefix: String,
    secret: String,
    owners: Value,
    labels: String,
    keeps_ended: bool,
    made: usize,
}

impl Manager for Pods {
    fn request(&mut self, count: usize) -> Result<Vec<String>> {
        let batch = self.cluster.settings.number("spark.kubernetes.allocation.batch.size").unwrap_or(20).max(1);
        as_many_as_start(count.min(batch as usize), || {
            self.made += 1;
            let (name, mut pod) = (format!("{}-exec-{}", self.prefix, self.made), self.pod.clone());
            pod.set_variable(NAME_VARIABLE, &name);
            self.cluster.api.create("pods", &pod.named(&name, &self.owners)).map(|_| name)
        })
    }

    fn release(&mut self, name: &str) -> Result<()> {
        self.cluster.api.delete("pods", name)
    }

    fn ended(&mut self, names: &[&str]) -> Result<Vec<(String, String)>> {
        let (pods, mut ended) = (self.cluster.api.pods(&self.labels)?, Vec::new());
        for name in names {
            let pod = pods.iter().find(|pod| pod["metadata"]["name"] == *name).unwrap_or(&Value::Null);
            // A pod that is being deleted may take long to go, if its node has gone.
            let pod = if pod["metadata"]["deletionTimestamp"].is_null() { pod } else { &Value::Null };
            if let Some(outcome) = outcome_of(pod) {
                if !self.keeps_ended && !pod.is_null() {
                    self.release(name)?;
                }
                ended.push(((*name).into(), outcome.err().unwrap_or("it exited".into())));
            }
        }
        Ok(ended)
    }

    fn pace(&self) -> Duration {
        Duration::from_secs(1)
    }
}

impl Drop for Pods {
    fn drop(&mut self) {
        let api = &self.cluster.api;
        let pods = if self.keeps_ended { Ok(()) } else { api.delete_pods(&self.labels) };
        if let Err(failure) = pods.and(api.delete("secrets", &self.secret)) {
            tracing::warn!("What has the label {} may be left. {}", self.labels, failure.message());
        }
    }
}
