//! Log lines on standard error: a time, a level, a message and `name=value` fields. Only warnings, unless asked.

use firesteel_types::{Result, error};
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::prelude::*;

const LEVEL_VARIABLE: &str = "FIRESTEEL_LOG";

pub(crate) fn start_logging() -> Result<()> {
    let level = std::env::var(LEVEL_VARIABLE).map_or(Ok(LevelFilter::WARN), |level| level.parse());
    let level = level
        .map_err(|_| error!(IllegalArgument, "INVALID_CONF_VALUE", "{LEVEL_VARIABLE} is off, error, warn or info."))?;
    let lines = tracing_subscriber::fmt::layer().with_writer(std::io::stderr).with_ansi(false).with_target(false);
    // Libraries' own lines may hold addresses with credentials.
    tracing_subscriber::registry().with(lines).with(Targets::new().with_target("firesteel", level)).init();
    Ok(())
}
