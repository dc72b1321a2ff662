//! Gives each job its claim on the cores.
//!
//! By default each session is a pool, whose jobs share evenly. A job that names a pool joins that one instead, with
//! the weight and least share that Spark's `fairscheduler.xml` gives it.

use std::collections::HashMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::path::{Path, PathBuf};

use firesteel_operators::Share;
use firesteel_types::{Result, Settings, error};

const DEFAULT_POOL: &str = "default";

#[derive(Default)]
pub(crate) struct Pools(HashMap<String, Share>);

/// As Spark makes a pool that the file does not have.
fn pool_named(name: &str) -> Share {
    Share { pool: BuildHasherDefault::<DefaultHasher>::default().hash_one(name), fifo: true, ..Share::default() }
}

fn parse(text: &str) -> Result<Pools, String> {
    let document = roxmltree::Document::parse(text).map_err(|cause| cause.to_string())?;
    let pool = |element: roxmltree::Node| {
        let name = element.attribute("name").ok_or("a pool has no name")?;
        let value =
            |tag| element.children().find(|child| child.has_tag_name(tag)).and_then(|it| it.text()).map(str::trim);
        let number = |tag, default| {
            value(tag).map_or(Ok(default), str::parse).map_err(|_| format!("the {tag} of `{name}` is no whole number"))
        };
        let fifo = match value("schedulingMode").unwrap_or("FIFO").to_uppercase().as_str() {
            "FIFO" => true,
            "FAIR" => false,
            other => return Err(format!("the schedulingMode of `{name}` is {other}, and not FIFO or FAIR")),
        };
        Ok((
            name.into(),
            Share { weight: number("weight", 1)?, min_share: number("minShare", 0)?, fifo, ..pool_named(name) },
        ))
    };
    document.descendants().filter(|element| element.has_tag_name("pool")).map(pool).collect::<Result<_, _>>().map(Pools)
}

impl Pools {
    pub fn read(settings: &Settings) -> Result<Self> {
        let given =
            settings.get("spark.scheduler.allocation.file").map(|file| file.trim_start_matches("file://").into());
        let usual = || {
            Some(Path::new(&std::env::var_os("SPARK_CONF_DIR")?).join("fairscheduler.xml")).filter(|it| it.is_file())
        };
        let Some(file): Option<PathBuf> = given.or_else(usual) else { return Ok(Self::default()) };
        let pools = std::fs::read_to_string(&file).map_err(|cause| cause.to_string()).and_then(|text| parse(&text));
        pools.map_err(|cause| {
            error!(IllegalArgument, "INVALID_CONF_VALUE", "{} gives no pools: {cause}.", file.display())
        })
    }

    pub fn share_of(&self, settings: &Settings, named: Option<&str>, session: u64, job: u64) -> Share {
        let fifo = settings.get("spark.scheduler.mode").is_some_and(|mode| mode.eq_ignore_ascii_case("FIFO"));
        let pool = match named {
            _ if fifo => None,
            Some(name) => Some(self.0.get(name).copied().unwrap_or_else(|| pool_named(name))),
            None => self.0.get(DEFAULT_POOL).copied(),
        };
        Share { job, ..pool.unwrap_or(Share { pool: session, fifo, ..Share::default() }) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_job_gets_the_pool_that_it_names_or_else_its_sessions() {
        let file = "<?xml version='1.0'?><allocations><pool name='a'><schedulingMode>FAIR</schedulingMode>\
            <weight> 3 </weight><minShare>2</minShare></pool></allocations>";
        let (pools, mut settings) = (parse(file).unwrap(), Settings::default());
        let claim = |share: Share| (share.weight, share.min_share, share.fifo, share.pool == 7);
        assert_eq!(claim(pools.share_of(&settings, Some("a"), 7, 0)), (3, 2, false, false));
        assert_eq!(claim(pools.share_of(&settings, Some("b"), 7, 0)), (1, 0, true, false));
        assert_eq!(claim(pools.share_of(&settings, None, 7, 0)), (1, 0, false, true));
        settings.set("spark.scheduler.mode", "FIFO").unwrap();
        assert_eq!(claim(pools.share_of(&settings, Some("a"), 7, 0)), (1, 0, true, true));
        assert!(parse(&file.replace(" 3 ", "x")).err().unwrap().contains("weight of `a`"));
    }
}
