//! Executors that are this process's children. Each ends when its input does, so none outlives the driver.

use std::collections::HashMap;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use firesteel_cluster::Manager;
use firesteel_types::{Result, Settings, internal};

use crate::launch::{Launch, NAME_VARIABLE, Work};

const EXIT_LIMIT: Duration = Duration::from_secs(2);

pub struct Children {
    command: Command,
    running: HashMap<String, Child>,
    started: usize,
}

impl Children {
    pub fn new(settings: &Settings, launch: Launch) -> Result<Self> {
        let Work::Executor(arguments) = launch.work else { return Err(internal!("A child must be an executor.")) };
        let program =
            std::env::var_os("FIRESTEEL_BINARY").map_or_else(std::env::current_exe, |path| Ok(path.into()))?;
        let mut command = Command::new(program);
        command.args(arguments).arg("--until-input-ends");
        command.args(settings.get("spark.local.dir").map(|folder| format!("--conf=spark.local.dir={folder}")));
        command.envs(settings.get("spark.pyspark.python").map(|it| ("PYSPARK_PYTHON", it))).envs(launch.environment);
        // In a group of its own, a Ctrl-C meant for one query does not reach it.
        command.stdin(Stdio::piped()).stdout(std::io::stderr()).process_group(0);
        Ok(Self { command, running: HashMap::new(), started: 0 })
    }
}

fn end(mut children: Vec<Child>) {
    children.iter_mut().for_each(|child| child.stdin = None);
    let began = Instant::now();
    while began.elapsed() < EXIT_LIMIT && children.iter_mut().any(|child| matches!(child.try_wait(), Ok(None))) {
        std::thread::sleep(Duration::from_millis(2));
    }
    children.iter_mut().for_each(|child| _ = child.kill().and_then(|()| child.wait()));
}

impl Manager for Children {
    fn request(&mut self, count: usize) -> Result<Vec<String>> {
        crate::as_many_as_start(count, || {
            self.started += 1;
            let name = format!("executor-{}", self.started);
            self.running.insert(name.clone(), self.command.env(NAME_VARIABLE, &name).spawn()?);
            Ok(name)
        })
    }

    fn release(&mut self, name: &str) -> Result<()> {
        end(Vec::from_iter(self.running.remove(name)));
        Ok(())
    }

    fn ended(&mut self, _: &[&str]) -> Result<Vec<(String, String)>> {
        let ended = self.running.extract_if(|_, child| !matches!(child.try_wait(), Ok(None)));
        let reason = |child: &mut Child| child.wait().map_or_else(|cause| cause.to_string(), |it| it.to_string());
        Ok(ended.map(|(name, mut child)| (name, reason(&mut child))).collect())
    }

    fn pace(&self) -> Duration {
        Duration::ZERO
    }
}

impl Drop for Children {
    fn drop(&mut self) {
        end(self.running.drain().map(|(_, child)| child).collect());
    }
}
