//! `firesteel history`.

use clap::Args;
use firesteel_types::Result;

use crate::settings::SettingFlags;

#[derive(Args)]
pub(crate) struct History {
    /// The folder that `spark.eventLog.dir` named.
    folder: String,
    /// With 0, any free port.
    #[arg(long, default_value_t = 18080)]
    port: u16,
    #[command(flatten)]
    settings: SettingFlags,
}

impl History {
    pub fn run(self) -> Result<()> {
        let ui = firesteel::serve_history(self.settings.settings()?, &self.folder, self.port)?;
        println!("The web UI is at {}", ui.url);
        loop {
            std::thread::park();
        }
    }
}
