//! `firesteel import-checkpoint`.

use clap::Args;
use firesteel::stream::import_checkpoint;
use firesteel_types::Result;

use crate::settings::SettingFlags;

#[derive(Args)]
pub(crate) struct ImportCheckpoint {
    /// The checkpoint of a stopped Spark query that has no state. It is only read.
    from: String,
    /// An empty or missing folder, to be the query's `checkpointLocation` from now on.
    to: String,
    #[command(flatten)]
    settings: SettingFlags,
}

impl ImportCheckpoint {
    pub fn run(self) -> Result<()> {
        let batch = import_checkpoint(
            &self.from,
            &self.to,
            &firesteel::Engine::new(self.settings.settings()?)?.session().settings(),
        )?;
        println!("The query will go on with batch {batch}.");
        Ok(())
    }
}
