//! How large a driver's or an executor's container is, by Spark's settings.

use firesteel_types::{Result, Settings, bytes_of, error};

const LEAST_OVERHEAD_MEGABYTES: u64 = 384;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Driver,
    Executor,
}

impl std::fmt::Display for Role {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        out.write_str(if *self == Self::Driver { "driver" } else { "executor" })
    }
}

#[derive(Clone, Copy)]
pub struct Size {
    pub cores: usize,
    /// The engine's memory budget.
    pub megabytes: u64,
}

fn megabytes(settings: &Settings, key: &str) -> Result<Option<u64>> {
    settings.get(key).map(|size| Ok(bytes_of(size, "m")? >> 20)).transpose()
}

pub fn parsed<T: std::str::FromStr>(settings: &Settings, key: &str) -> Result<Option<T>> {
    let refusal = |text| error!(IllegalArgument, "INVALID_CONF_VALUE.TYPE_MISMATCH", "`{key}` cannot be `{text}`.");
    settings.get(key).map(|text| text.trim().parse().map_err(|_| refusal(text))).transpose()
}

impl Size {
    pub fn of(settings: &Settings, role: Role) -> Result<Self> {
        let cores = parsed::<std::num::NonZeroU16>(settings, &format!("spark.{role}.cores"))?;
        let megabytes = megabytes(settings, &format!("spark.{role}.memory"))?.unwrap_or(1024);
        Ok(Self { cores: cores.map_or(1, |cores| cores.get().into()), megabytes })
    }

    /// With room for Python and for what the budget does not count. `factor` is that room's default share.
    pub(crate) fn container_megabytes(self, settings: &Settings, role: Role, factor: f64) -> Result<u64> {
        let general = parsed(settings, "spark.kubernetes.memoryOverheadFactor")?;
        let factor = parsed(settings, &format!("spark.{role}.memoryOverheadFactor"))?.or(general).unwrap_or(factor);
        let usual = ((self.megabytes as f64 * factor) as u64).max(LEAST_OVERHEAD_MEGABYTES);
        let overhead = megabytes(settings, &format!("spark.{role}.memoryOverhead"))?.unwrap_or(usual);
        let python = megabytes(settings, &format!("spark.{role}.pyspark.memory"))?.unwrap_or(0);
        Ok(self.megabytes.saturating_add(overhead).saturating_add(python))
    }
}
