//! `firesteel launch`: what a container of a cluster manager runs.

use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;

use firesteel::{Launch, Work};
use firesteel_types::{Result, error};

use crate::settings::read_text;
use crate::submit::{become_python, python_on};

/// `places` are where the launch file may be.
pub(crate) fn run(places: &[PathBuf]) -> Result<()> {
    let file = places.iter().find(|file| file.exists()).or(places.first());
    let file = file.ok_or_else(|| error!(IllegalArgument, "INVALID_CONF_VALUE", "No launch file is named."))?;
    let launch = Launch::parse(&read_text(file)?)?;
    // The work is done in this environment, and fetching a script's files may need it too.
    if launch.environment.iter().any(|(name, value)| std::env::var(name).as_ref() != Ok(value)) {
        let mut again = Command::new(std::env::current_exe()?);
        return Err(again.arg("launch").arg(file).envs(launch.environment).exec().into());
    }
    match launch.work {
        Work::Executor(arguments) => Err(Command::new(std::env::current_exe()?).args(arguments).exec().into()),
        Work::Script(script) => {
            script.unpack()?;
            become_python(python_on("firesteel.submit", &script.settings)?.args(&script.program))
        }
    }
}
