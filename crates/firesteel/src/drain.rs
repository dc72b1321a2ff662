//! How long a server waits for its clients. Told to stop, it finishes the queries that it has begun, and begins no others.

use std::sync::Arc;
use std::time::Duration;

use firesteel_types::{Result, bail};

use crate::Engine;
use crate::cluster::duration_of;

/// Held for as long as a client's query is under way.
#[derive(Clone, Default)]
pub struct Admission(Arc<()>);

impl Engine {
    pub fn admit(&self) -> Result<Admission> {
        // Taken first, so that a drain either sees it or is seen.
        let admission = self.0.admissions.clone();
        if self.events().is_draining() {
            bail!(Execution, "SERVER_SHUTTING_DOWN", "The server is stopping, and begins no more queries.");
        }
        Ok(admission)
    }

    pub fn has_admitted_work(&self) -> bool {
        Arc::strong_count(&self.0.admissions.0) > 1
    }

    /// How long a client's session may go unused before it is closed.
    pub fn session_idle_limit(&self) -> Result<Duration> {
        let given = duration_of(&self.0.settings, "spark.connect.session.manager.defaultSessionTimeout", "ms")?;
        Ok(given.unwrap_or(Duration::from_secs(3600)))
    }

    /// By default, less than the 30 seconds that Kubernetes gives a pod.
    pub fn drain_limit(&self) -> Result<Duration> {
        Ok(duration_of(&self.0.settings, "spark.firesteel.drainTimeout", "s")?.unwrap_or(Duration::from_secs(20)))
    }
}
