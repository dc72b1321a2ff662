//! A pod's specification, from its template and Spark's `spark.kubernetes.*` settings, and what its status means.

use firesteel_types::{Result, Settings, bail, error, unsupported};
use serde_json::{Map, Value, json};

use crate::launch::FILE_NAME;
use crate::sizes::{Role, Size};
use crate::{label_of, under};

const LAUNCH_FOLDER: &str = "/var/run/firesteel";
const WORK_FOLDER: &str = "/var/data/firesteel";
/// As in Spark, a volume with such a name is the place to spill.
const SPILL_VOLUMES: &str = "spark-local-dir-";
/// Spark's for Python.
const OVERHEAD_FACTOR: f64 = 0.4;
/// The reasons for which a container waits, and will go on waiting.
const HOPELESS: [&str; 4] = ["ImagePullBackOff", "InvalidImageName", "ErrImageNeverPull", "CreateContainerConfigError"];

/// The value at a path, made if it is missing.
fn at<'a>(value: &'a mut Value, path: &[&str]) -> &'a mut Value {
    path.iter().fold(value, |value, key| {
        if !value.is_object() {
            *value = Map::new().into();
        }
        &mut value[*key]
    })
}

fn push(list: &mut Value, item: Value) {
    match list.as_array_mut() {
        Some(items) => items.push(item),
        None => *list = json!([item]),
    }
}

/// Kubernetes expands `$(NAME)` in a variable's value, and takes `$$` for a dollar.
fn variable(name: &str, value: &str) -> Value {
    json!({"name": name, "value": value.replace('$', "$$")})
}

#[derive(Clone)]
pub(super) struct Pod {
    whole: Value,
    /// Ours, which is put before the template's others.
    container: Value,
}

/// The settings of one role.
struct Given<'a>(&'a Settings, Role);

impl<'a> Given<'a> {
    fn own(&self, name: &str) -> Option<&'a str> {
        self.0.get(&format!("spark.kubernetes.{}.{name}", self.1))
    }

    fn shared(&self, name: &str) -> Option<&'a str> {
        self.0.get(&format!("spark.kubernetes.{name}"))
    }

    fn under(&self, prefix: &str) -> Vec<(&'a str, &'a str)> {
        under(self.0, &format!("spark.kubernetes.{}.{prefix}.", self.1))
    }
}

impl Pod {
    /// `secret` holds its launch file.
    pub fn new(settings: &Settings, role: Role, application: &str, secret: &str) -> Result<Self> {
        let given = Given(settings, role);
        let mut pod = Self::of_template(&given)?;
        pod.describe(&given, application);
        pod.place(&given);
        pod.equip(&given)?;
        pod.mount(json!({"name": "firesteel-launch", "secret": {"secretName": secret}}), LAUNCH_FOLDER, true, None);
        pod.mount(json!({"name": "firesteel-work", "emptyDir": {}}), WORK_FOLDER, false, None);
        pod.mount_given(&given)?;
        Ok(pod)
    }

    fn of_template(given: &Given) -> Result<Self> {
        let read = |file: &str| {
            let unreadable = |cause: &dyn std::fmt::Display| {
                error!(IllegalArgument, "INVALID_CONF_VALUE", "The pod template {file} cannot be read: {cause}")
            };
            let text = std::fs::read_to_string(file).map_err(|cause| unreadable(&cause))?;
            serde_saphyr::from_str::<Value>(&text).map_err(|cause| unreadable(&cause))
        };
        let mut whole = given.own("podTemplateFile").map(read).transpose()?.unwrap_or_default();
        let container =
            at(&mut whole, &["spec", "containers"]).as_array_mut().filter(|all| !all.is_empty()).map(|all| {
                let named = all.iter().position(|it| it["name"].as_str() == given.own("podTemplateContainerName"));
                all.remove(named.unwrap_or(0))
            });
        Ok(Self {
            whole,
            container: container.unwrap_or_else(|| json!({"name": format!("spark-kubernetes-{}", given.1)})),
        })
    }

    fn describe(&mut self, given: &Given, application: &str) {
        let (name, role) = (label_of(given.0), given.1.to_string());
        let ours = vec![("spark-app-selector", application), ("spark-app-name", &name), ("spark-role", &role)];
        for (field, pairs) in
            [("labels", [given.under("label"), ours].concat()), ("annotations", given.under("annotation"))]
        {
            pairs.iter().for_each(|(key, value)| *at(&mut self.whole, &["metadata", field, key]) = json!(value));
        }
        (self.whole["apiVersion"], self.whole["kind"]) = (json!("v1"), json!("Pod"));
        at(&mut self.whole, &["metadata", "namespace"]).take();
    }

    fn place(&mut self, given: &Given) {
        let spec = at(&mut self.whole, &["spec"]);
        for (key, value) in [under(given.0, "spark.kubernetes.node.selector."), given.under("node.selector")].concat() {
            *at(spec, &["nodeSelector", key]) = json!(value);
        }
        let account = |role: Role| given.shared(&format!("authenticate.{role}.serviceAccountName"));
        let named = [
            ("restartPolicy", Some("Never")),
            ("serviceAccountName", account(given.1).or_else(|| account(Role::Driver))),
            ("schedulerName", given.own("scheduler.name").or_else(|| given.shared("scheduler.name"))),
        ];
        named.iter().filter(|(_, value)| value.is_some()).for_each(|(key, value)| *at(spec, &[key]) = json!(value));
        for name in given.shared("container.image.pullSecrets").iter().flat_map(|names| names.split(',')) {
            push(at(spec, &["imagePullSecrets"]), json!({"name": name.trim()}));
        }
    }

    fn equip(&mut self, given: &Given) -> Result<()> {
        let (container, size) = (&mut self.container, Size::of(given.0, given.1)?);
        let memory = format!("{}Mi", size.container_megabytes(given.0, given.1, OVERHEAD_FACTOR)?);
        let cores = size.cores.to_string();
        let fields: [(&[&str], _); 8] = [
            (&["image"], given.own("container.image").or_else(|| given.shared("container.image"))),
            (&["imagePullPolicy"], given.shared("container.image.pullPolicy")),
            (&["workingDir"], Some(WORK_FOLDER)),
            (&["terminationMessagePolicy"], Some("FallbackToLogsOnError")),
            (&["resources", "requests", "cpu"], given.own("request.cores").or(Some(&cores))),
            (&["resources", "limits", "cpu"], given.own("limit.cores")),
            (&["resources", "requests", "memory"], Some(&memory)),
            (&["resources", "limits", "memory"], Some(&memory)),
        ];
        fields
            .iter()
            .filter(|(_, value)| value.is_some())
            .for_each(|(path, value)| *at(container, path) = json!(value));
        if container["image"].is_null() {
            bail!(IllegalArgument, "INVALID_CONF_VALUE", "Set spark.kubernetes.container.image to Firesteel's image.");
        }
        container["args"] = json!([crate::program(given.0), "launch", format!("{LAUNCH_FOLDER}/{FILE_NAME}")]);
        let address = json!({"fieldRef": {"fieldPath": "status.podIP"}});
        push(&mut container["env"], json!({"name": "SPARK_LOCAL_IP", "valueFrom": address}));
        for (name, reference) in given.under("secretKeyRef") {
            let Some((secret, key)) = reference.split_once(':') else {
                bail!(IllegalArgument, "INVALID_CONF_VALUE", "The secretKeyRef of {name} must be SECRET:KEY.");
            };
            let source = json!({"secretKeyRef": {"name": secret, "key": key}});
            push(&mut container["env"], json!({"name": name, "valueFrom": source}));
        }
        Ok(())
    }

    fn mount(&mut self, volume: Value, path: &str, is_read_only: bool, part: Option<&str>) {
        let mount = json!({"name": volume["name"], "mountPath": path, "readOnly": is_read_only, "subPath": part});
        push(at(&mut self.container, &["volumeMounts"]), mount);
        push(at(&mut self.whole, &["spec", "volumes"]), volume);
    }

    fn mount_given(&mut self, given: &Given) -> Result<()> {
        for (secret, path) in given.under("secrets") {
            self.mount(json!({"name": format!("{secret}-volume"), "secret": {"secretName": secret}}), path, true, None);
        }
        let mut spill = None;
        for (key, path) in given.under("volumes") {
            let Some((kind, name)) = key.strip_suffix(".mount.path").and_then(|it| it.split_once('.')) else {
                continue;
            };
            let how = |option| given.own(&format!("volumes.{kind}.{name}.mount.{option}"));
            let mut source = Map::new();
            for (option, value) in given.under(&format!("volumes.{kind}.{name}.options")) {
                if (option, value) == ("claimName", "OnDemand") {
                    return Err(unsupported!("claims on demand. Give the pod template an ephemeral volume"));
                }
                source.insert(option.into(), if option == "readOnly" { json!(value == "true") } else { json!(value) });
            }
            self.mount(json!({"name": name, kind: source}), path, how("readOnly") == Some("true"), how("subPath"));
            spill = spill.or(name.starts_with(SPILL_VOLUMES).then_some(path));
        }
        self.set_variable("TMPDIR", spill.unwrap_or(WORK_FOLDER));
        Ok(())
    }

    pub fn set_variable(&mut self, name: &str, value: &str) {
        push(at(&mut self.container, &["env"]), variable(name, value));
    }

    pub fn named(mut self, name: &str, owners: &Value) -> Value {
        *at(&mut self.whole, &["metadata", "name"]) = json!(name);
        owners.as_array().into_iter().flatten().for_each(|owner| {
            push(at(&mut self.whole, &["metadata", "ownerReferences"]), owner.clone());
        });
        let containers = at(&mut self.whole, &["spec", "containers"]);
        *containers = [self.container].into_iter().chain(containers.as_array().cloned().unwrap_or_default()).collect();
        self.whole
    }
}

/// Nothing while our container runs or may yet run. A pod that is gone is null.
pub(super) fn outcome_of(pod: &Value) -> Option<Result<(), String>> {
    let (status, text) = (&pod["status"], |value: &Value| value.as_str().unwrap_or_default().trim().to_owned());
    let why = |state: &Value| format!("{}: {}", text(&state["reason"]), text(&state["message"]));
    let mut containers = status["containerStatuses"].as_array().into_iter().flatten();
    let ours = containers.find(|it| it["name"] == pod["spec"]["containers"][0]["name"]).unwrap_or(&Value::Null);
    let (ended, waiting) = (&ours["state"]["terminated"], &ours["state"]["waiting"]);
    match ended["exitCode"].as_i64() {
        Some(0) => Some(Ok(())),
        Some(code) => Some(Err(format!("exit code {code}, {}", why(ended)))),
        None if pod.is_null() => Some(Err("its pod was deleted".into())),
        None if status["phase"] == "Failed" => Some(Err(why(status))),
        None => HOPELESS.iter().any(|reason| waiting["reason"] == *reason).then(|| Err(why(waiting))),
    }
}
