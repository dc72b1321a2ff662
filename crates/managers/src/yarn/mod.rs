//! Executors and drivers as YARN *services*, of one component each.
//!
//! An application that is submitted directly needs a master that speaks Hadoop's RPC. A service brings YARN's own
//! master, which is driven by REST alone, and which replaces containers that die. The launch file is staged in a private
//! folder, from which YARN copies it to each container, because the resource manager logs a service's specification.

mod rest;

use std::sync::Arc;
use std::time::{Duration, Instant};

use firesteel_cluster::Manager;
use firesteel_storage::{HadoopSettings, Location};
use firesteel_types::{Result, Settings, bail, error};
use reqwest::Method;
use serde_json::{Value, json};

use crate::launch::{FILE_NAME, Launch, NAME_VARIABLE, Script, Staging};
use crate::{Platform, Role, Size, await_outcome, failed, is_off, label_of, unique};
use rest::Rest;

const SERVICES: &str = "/app/v1/services";
/// Spark's.
const OVERHEAD_FACTOR: f64 = 0.1;
/// YARN ends the executors' service this long after it was last renewed, and so after its driver is killed.
const LIFETIME: Duration = Duration::from_secs(600);

pub struct Yarn {
    rest: Rest,
    settings: Settings,
}

/// Dropping it destroys the service, and removes what was staged for it.
struct Service {
    yarn: Arc<Yarn>,
    path: String,
    /// Nothing once the service is left to itself.
    staging: Option<Staging>,
}

impl Yarn {
    pub fn connect(settings: &Settings) -> Result<Self> {
        let rest = Rest::new(&HadoopSettings::of(settings, &[])?)?;
        let off = || failed("YARN must be 3.2 or later, with yarn.webapp.api-service.enable=true.".into());
        rest.get(&format!("{SERVICES}/version"))?.ok_or_else(off)?;
        Ok(Self { rest, settings: settings.clone() })
    }

    /// A name for a service, and its folder.
    fn staging(&self) -> (String, Staging) {
        let (name, home) = (unique(&label_of(&self.settings)), format!("/user/{}", self.rest.user));
        let given = self.settings.get("spark.yarn.stagingDir");
        let folder = Location::parse(given.unwrap_or(&home), &self.settings).and_then(|folder| match given {
            None if folder.as_local().is_some() => {
                bail!(IllegalArgument, "INVALID_CONF_VALUE", "Set fs.defaultFS or spark.yarn.stagingDir for YARN.")
            }
            None => Ok(folder),
            Some(_) => Ok(folder.join(&self.rest.user)),
        });
        let staging = Staging::new(folder.map(|folder| folder.join(".sparkStaging").join(&name)));
        (name, staging)
    }

    fn component(&self, role: Role, count: usize, launch: &Location) -> Result<Value> {
        let (settings, size) = (&self.settings, Size::of(&self.settings, role)?);
        let mut files = vec![json!({"type": "STATIC", "src_file": launch.url(), "dest_file": FILE_NAME})];
        let (program, mut search) = (crate::program(settings), "");
        if let Some(archive) = settings.get("spark.firesteel.yarn.archive") {
            let archive = Location::parse(archive, settings)?.url();
            files.push(json!({"type": "ARCHIVE", "src_file": archive, "dest_file": "environment"}));
            search = "env PATH=$PWD/environment/bin:$PWD/resources/environment/bin:$PATH ";
        }
        // YARN gives the command to a shell, inside quotes of its own.
        if !program.chars().all(|c| c.is_ascii_alphanumeric() || "/._-+@".contains(c)) {
            bail!(IllegalArgument, "INVALID_CONF_VALUE", "YARN cannot run a program named `{program}`.");
        }
        let memory = size.container_megabytes(settings, role, OVERHEAD_FACTOR)?.to_string();
        Ok(json!({
            "name": role.to_string(),
            "number_of_containers": count,
            // Hadoop's documentation puts these files in `resources`, and its later code in the container's own folder.
            "launch_command": format!("{search}{program} launch {FILE_NAME} resources/{FILE_NAME}"),
            "resource": {"cpus": size.cores, "memory": memory},
            "restart_policy": if role == Role::Driver { "NEVER" } else { "ALWAYS" },
            "configuration": {
                // A node would otherwise retry for ever, and the service would never hear of a failure.
                "properties": {"yarn.service.container-failure.retry.max": "0"},
                "env": {NAME_VARIABLE: "${COMPONENT_INSTANCE_NAME}", "TMPDIR": "$PWD"},
                "files": files,
            },
        }))
    }
}

impl Service {
    fn create(
        yarn: &Arc<Yarn>,
        (name, mut staging): (String, Staging),
        launch: &Launch,
        (role, count): (Role, usize),
    ) -> Result<Self> {
        let file = staging.place(FILE_NAME)?;
        file.put(launch.text())?;
        let mut service = json!({"name": name, "version": "1", "components": [yarn.component(role, count, &file)?]});
        yarn.settings.get("spark.yarn.queue").inspect(|queue| service["queue"] = json!(queue));
        if role == Role::Executor {
            service["lifetime"] = json!(LIFETIME.as_secs());
        }
        yarn.rest.send(Method::POST, SERVICES, Some(service))?;
        Ok(Self { yarn: yarn.clone(), path: format!("{SERVICES}/{name}"), staging: Some(staging) })
    }

    fn update(&self, part: &str, change: Value) -> Result<()> {
        self.yarn.rest.send(Method::PUT, &format!("{}{part}", self.path), Some(change))
    }

    /// The report of its application, which says more than its own of how it ended. Null once it is destroyed.
    fn report(&self) -> Result<Value> {
        let service = self.yarn.rest.get(&self.path)?.unwrap_or_default();
        let Some(id) = service["id"].as_str() else { return Ok(Value::Null) };
        Ok(self.yarn.rest.get(&format!("/ws/v1/cluster/apps/{id}"))?.unwrap_or_default()["app"].clone())
    }
}

/// Nothing while the application runs or may yet run.
fn outcome_of(report: &Value) -> Option<Result<(), String>> {
    let text = |field: &str| report[field].as_str().unwrap_or_default().trim();
    match text("state") {
        "" => Some(Err("its service was destroyed".into())),
        "FINISHED" if text("finalStatus") == "SUCCEEDED" => Some(Ok(())),
        "FINISHED" | "FAILED" | "KILLED" => Some(Err(format!(
            "{} {}\nFor its output: yarn logs -applicationId {}",
            text("finalStatus"),
            text("diagnostics"),
            text("id")
        ))),
        _ => None,
    }
}

impl Drop for Service {
    fn drop(&mut self) {
        if let Some(Err(failure)) = self.staging.as_ref().map(|_| self.yarn.rest.send(Method::DELETE, &self.path, None))
        {
            tracing::warn!("{} may be left. {}", self.path, failure.message());
        }
    }
}

impl Platform for Yarn {
    fn host(&self) -> String {
        self.rest.host()
    }

    fn executors(self: Box<Self>, launch: Launch) -> Result<Box<dyn Manager>> {
        let yarn = Arc::from(self);
        Ok(Box::new(Containers { yarn, launch, service: None, made: 0, released: 0, renewed: Instant::now() }))
    }

    fn submit(self: Box<Self>, mut script: Script) -> Result<()> {
        let ((name, mut staging), yarn) = (self.staging(), Arc::<Self>::from(self));
        // The folder is made now, so that the driver knows to remove it.
        staging.place(FILE_NAME)?;
        script.pack(&mut staging)?;
        let mut launch = Launch::driver(script, &yarn.settings, "spark.yarn.appMasterEnv.")?;
        launch.environment.insert("HADOOP_USER_NAME".into(), yarn.rest.user.clone());
        let mut service = Service::create(&yarn, (name.clone(), staging), &launch, (Role::Driver, 1))?;
        let id = service.report().unwrap_or_default()["id"].as_str().unwrap_or(&name).to_owned();
        eprintln!("firesteel: the driver is the service {name}. For its output: yarn logs -applicationId {id}");
        let failure = |reason| error!(Execution, "DRIVER_FAILED", "The driver {name} failed: {reason}");
        let look = || Ok(outcome_of(&service.report()?).map(|outcome| outcome.map_err(failure)));
        let waited = (!is_off(&yarn.settings, "spark.yarn.submit.waitAppCompletion")).then(|| await_outcome(look));
        if !matches!(waited, Some(Ok(_))) {
            service.staging.take().into_iter().for_each(Staging::keep);
        }
        waited.unwrap_or(Ok(Ok(())))?
    }
}

/// YARN names a component's instances by a counter, and one that is replaced keeps its name.
struct Containers {
    yarn: Arc<Yarn>,
    launch: Launch,
    service: Option<Service>,
    made: usize,
    released: usize,
    renewed: Instant,
}

impl Manager for Containers {
    fn request(&mut self, count: usize) -> Result<Vec<String>> {
        match &self.service {
            Some(service) => match service.report()? {
                report if report["state"] == "RUNNING" => {
                    let total = self.made + count - self.released;
                    service.update("/components/executor", json!({"number_of_containers": total}))?;
                }
                // While it has containers, their end must first be heard of.
                report if outcome_of(&report).is_some() && self.made == self.released => {
                    self.service = None;
                    return self.request(count);
                }
                _ => return Ok(Vec::new()),
            },
            None => {
                let service = Service::create(&self.yarn, self.yarn.staging(), &self.launch, (Role::Executor, count))?;
                (self.service, self.made, self.released, self.renewed) = (Some(service), 0, 0, Instant::now());
            }
        }
        self.made += count;
        Ok((self.made - count..self.made).map(|number| format!("executor-{number}")).collect())
    }

    fn release(&mut self, name: &str) -> Result<()> {
        let Some(service) = &self.service else { return Ok(()) };
        if outcome_of(&service.report()?).is_none() {
            service.update("", json!({"components": [{"name": "executor", "decommissioned_instances": [name]}]}))?;
        }
        self.released += 1;
        Ok(())
    }

    fn ended(&mut self, names: &[&str]) -> Result<Vec<(String, String)>> {
        let report = self.service.as_ref().map(Service::report).transpose()?.unwrap_or_default();
        let Some(outcome) = outcome_of(&report) else { return Ok(Vec::new()) };
        let reason = outcome.err().unwrap_or("its service was stopped".into());
        self.released += names.len();
        Ok(names.iter().map(|name| ((*name).into(), reason.clone())).collect())
    }

    fn keep_alive(&mut self) -> Result<()> {
        if let Some(service) = self.service.as_ref().filter(|_| self.renewed.elapsed() > LIFETIME / 10) {
            if outcome_of(&service.report()?).is_none() {
                service.update("", json!({"lifetime": LIFETIME.as_secs()}))?;
            }
            self.renewed = Instant::now();
        }
        Ok(())
    }

    fn pace(&self) -> Duration {
        Duration::from_secs(1)
    }
}
