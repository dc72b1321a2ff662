//! The file that tells a container what to run, and how a script's files reach its driver.

use std::collections::BTreeMap;
use std::path::Path;

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use firesteel_storage::Location;
use firesteel_types::{Result, Settings, bail, error, unsupported};
use serde::{Deserialize, Serialize};

use crate::sizes::{Role, Size};
use crate::under;

/// Where executors and scripts find the cluster's secret.
pub const SECRET_VARIABLE: &str = "FIRESTEEL_CLUSTER_SECRET";
/// Where an executor finds the name that its manager knows it by.
pub const NAME_VARIABLE: &str = "FIRESTEEL_EXECUTOR_NAME";
pub(crate) const FILE_NAME: &str = "launch.json";

const VERSION: u32 = 1;
/// In Base64 and with the settings, this fits the mebibyte that a Kubernetes secret may hold.
const MOST_ENCLOSED_BYTES: u64 = 640 << 10;
/// The settings that name files which the driver reads, separated by commas.
const FILE_LISTS: [&str; 5] = [
    "spark.submit.pyFiles",
    "spark.files",
    "spark.archives",
    "spark.scheduler.allocation.file",
    "spark.kubernetes.executor.podTemplateFile",
];

#[derive(Serialize, Deserialize)]
pub struct Launch {
    version: u32,
    pub environment: BTreeMap<String, String>,
    pub work: Work,
}

#[derive(Serialize, Deserialize)]
pub enum Work {
    /// The arguments of `firesteel`.
    Executor(Vec<String>),
    Script(Script),
}

#[derive(Serialize, Deserialize)]
pub struct Script {
    pub settings: BTreeMap<String, String>,
    /// The script, and then its arguments.
    pub program: Vec<String>,
    /// By their names in the driver's folder.
    files: BTreeMap<String, Content>,
    /// The folder that was made for this launch alone.
    staging: Option<String>,
}

#[derive(Serialize, Deserialize)]
enum Content {
    Base64(String),
    At(String),
}

fn owned(pairs: Vec<(&str, &str)>) -> BTreeMap<String, String> {
    pairs.into_iter().map(|(key, value)| (key.into(), value.into())).collect()
}

fn copy(from: &Location, to: &Location) -> Result<()> {
    let found = from.status()?.ok_or_else(|| error!(Execution, "IO_ERROR", "There is no file {from}."))?;
    let (source, mut target) = (found.open()?, to.create()?);
    std::io::copy(&mut source.stream(0..source.entry().length), &mut target)?;
    target.finish().map(drop)
}

impl Launch {
    pub fn executor(settings: &Settings, size: Size, driver: &str, secret: String) -> Self {
        let Size { cores, megabytes } = size;
        let flags = [format!("--master={driver}"), format!("--cores={cores}"), format!("--memory={megabytes}m")];
        let mut environment = owned(under(settings, "spark.executorEnv."));
        environment.insert(SECRET_VARIABLE.into(), secret);
        Self { version: VERSION, environment, work: Work::Executor([&["executor".into()], &flags[..]].concat()) }
    }

    /// `variables` is the prefix of the settings that give the driver's environment.
    pub(crate) fn driver(mut script: Script, settings: &Settings, variables: &str) -> Result<Self> {
        let budget = format!("{}m", Size::of(settings, Role::Driver)?.megabytes);
        script.settings.insert("spark.driver.memory".into(), budget);
        // These were meant for the machine that submits.
        script.settings.retain(|key, _| !["spark.driver.host", "spark.driver.bindAddress"].contains(&key.as_str()));
        Ok(Self { version: VERSION, environment: owned(under(settings, variables)), work: Work::Script(script) })
    }

    pub fn parse(text: &str) -> Result<Self> {
        let unreadable = |_| error!(IllegalArgument, "INVALID_CONF_VALUE", "This is not a launch file.");
        let whole: serde_json::Value = serde_json::from_str(text).map_err(unreadable)?;
        if whole["version"] != VERSION {
            bail!(
                IllegalArgument,
                "CLUSTER_VERSION_MISMATCH",
                "Another version of Firesteel asked for this container. A cluster runs one version."
            );
        }
        serde_json::from_value(whole).map_err(unreadable)
    }

    pub(crate) fn text(&self) -> String {
        serde_json::json!(self).to_string()
    }
}

/// A private folder in a store that the containers reach. It is made when first needed, and removed unless it is kept.
pub(crate) struct Staging {
    folder: Result<Location>,
    is_made: bool,
}

impl Staging {
    /// An error is raised only if something must be staged.
    pub fn new(folder: Result<Location>) -> Self {
        Self { folder, is_made: false }
    }

    pub fn place(&mut self, name: &str) -> Result<Location> {
        let folder = self.folder.clone()?;
        if !std::mem::replace(&mut self.is_made, true) {
            folder.create_folder()?;
            folder.keep_private()?;
        }
        Ok(folder.join(name))
    }

    /// For a driver that is on its way, and removes the folder itself.
    pub fn keep(mut self) {
        self.is_made = false;
    }

    pub fn url(&self) -> Option<String> {
        self.folder.as_ref().ok().filter(|_| self.is_made).map(Location::url)
    }
}

impl Drop for Staging {
    fn drop(&mut self) {
        if let Some(Err(failure)) = self.folder.as_ref().ok().filter(|_| self.is_made).map(Location::delete_all) {
            tracing::warn!("{}", failure.message());
        }
    }
}

impl Script {
    pub fn new(settings: BTreeMap<String, String>, program: Vec<String>) -> Self {
        Self { settings, program, files: BTreeMap::new(), staging: None }
    }

    pub fn parsed_settings(&self) -> Result<Settings> {
        let mut settings = Settings::default();
        self.settings.iter().try_for_each(|(key, value)| settings.set(key, value)).map(|()| settings)
    }

    /// Encloses or stages its local files, and names all files as the driver will find them.
    pub(crate) fn pack(&mut self, staging: &mut Staging) -> Result<()> {
        let (mut room, mut origins) = (MOST_ENCLOSED_BYTES, BTreeMap::new());
        let mut send = |given: &str| -> Result<String> {
            let (path, alias) = given.split_at(given.find('#').unwrap_or(given.len()));
            if let Some(in_container) = given.strip_prefix("local:") {
                return Ok(in_container.strip_prefix("//").unwrap_or(in_container).into());
            }
            let name = Path::new(path).file_name().unwrap_or_default().to_string_lossy().into_owned();
            match origins.insert(name.clone(), path.to_owned()) {
                None => drop(self.files.insert(name.clone(), content_of(path, &mut room, staging)?)),
                Some(earlier) if earlier == path => {}
                Some(_) => bail!(IllegalArgument, "INVALID_CONF_VALUE", "Two of the script's files are named {name}."),
            }
            Ok(format!("./{name}{alias}"))
        };
        if let Some(script) = self.program.first_mut() {
            *script = send(script)?;
        }
        for (_, list) in self.settings.iter_mut().filter(|(key, _)| FILE_LISTS.contains(&key.as_str())) {
            let paths = list.split(',').filter(|path| !path.is_empty());
            *list = paths.map(&mut send).collect::<Result<Vec<_>>>()?.join(",");
        }
        self.staging = staging.url();
        Ok(())
    }

    /// Puts its files in the current folder, and removes those that were staged.
    pub fn unpack(&self) -> Result<()> {
        let (settings, here) = (self.parsed_settings()?, Location::local(".")?);
        for (name, content) in &self.files {
            match content {
                Content::At(url) => copy(&Location::parse(url, &settings)?, &here.join(name))?,
                Content::Base64(text) => {
                    here.join(name).put(BASE64_STANDARD.decode(text).map_err(std::io::Error::other)?)?
                }
            }
        }
        // The driver may have only the right to read them.
        drop(self.staging.as_ref().map(|url| Staging { folder: Location::parse(url, &settings), is_made: true }));
        Ok(())
    }
}

/// `room` is how many more bytes may be enclosed.
fn content_of(path: &str, room: &mut u64, staging: &mut Staging) -> Result<Content> {
    let file = match path.strip_prefix("file:") {
        None if path.contains("://") => return Ok(Content::At(path.into())),
        local => Location::local(local.map_or(path, |rest| rest.strip_prefix("//").unwrap_or(rest)))?,
    };
    match file.status()? {
        None => bail!(Execution, "IO_ERROR", "There is no file {path}."),
        Some(found) if found.is_folder => Err(unsupported!("sending the folder {path} to a driver. Zip it")),
        Some(found) if found.length <= *room => {
            *room -= found.length;
            Ok(Content::Base64(BASE64_STANDARD.encode(file.read()?)))
        }
        Some(_) => {
            let staged = staging.place(&format!("file-{}", file.name()))?;
            copy(&file, &staged).map(|()| Content::At(staged.url()))
        }
    }
}
