//! Hadoop's and Hive's settings: those in the site files, under those that a session sets.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use firesteel_types::{Result, Settings, error};

const SITE_FILES: [&str; 4] = ["core-site.xml", "hdfs-site.xml", "yarn-site.xml", "hive-site.xml"];
/// A session may set keys with these prefixes without `spark.hadoop.` before them.
const BARE_PREFIXES: [&str; 6] = ["fs.", "dfs.", "hadoop.", "hive.", "google.cloud.", WORKING_FOLDER];
/// Where relative paths start, for a script that runs apart from its driver.
pub(crate) const WORKING_FOLDER: &str = "spark.firesteel.workingDirectory";

type Pairs = BTreeMap<String, String>;

/// As in Spark, the files are read once.
static SITE: LazyLock<Result<Pairs>> = LazyLock::new(|| {
    let variable = |name: &str| std::env::var_os(name).map(PathBuf::from);
    let spark = variable("SPARK_CONF_DIR").or_else(|| Some(variable("SPARK_HOME")?.join("conf")));
    let folders =
        ["HADOOP_CONF_DIR", "YARN_CONF_DIR", "HIVE_CONF_DIR"].map(variable).into_iter().chain([spark]).flatten();
    let files = folders.flat_map(|folder| SITE_FILES.map(|name| folder.join(name))).filter(|file| file.is_file());
    Ok(files.map(|file| site_file(&file)).collect::<Result<Vec<_>>>()?.into_iter().flatten().collect())
});

fn site_file(file: &Path) -> Result<Pairs> {
    let unreadable = |cause: &dyn std::fmt::Display| {
        error!(IllegalArgument, "INVALID_CONF_VALUE", "{} cannot be read: {cause}", file.display())
    };
    let text = std::fs::read_to_string(file).map_err(|cause| unreadable(&cause))?;
    let document = roxmltree::Document::parse(&text).map_err(|cause| unreadable(&cause))?;
    let pair = |property: roxmltree::Node| {
        let part = |tag| Some(property.children().find(|child| child.has_tag_name(tag))?.text()?.trim().to_owned());
        part("name").zip(part("value"))
    };
    Ok(document.descendants().filter(|node| node.has_tag_name("property")).filter_map(pair).collect())
}

#[derive(Clone, Default)]
pub struct HadoopSettings(pub(crate) Pairs);

impl HadoopSettings {
    /// A reader's or writer's options count as settings too.
    pub fn of(settings: &Settings, options: &[(String, String)]) -> Result<Self> {
        let is_bare = |key: &&str| BARE_PREFIXES.iter().any(|prefix| key.starts_with(prefix));
        let prefixed = settings.explicit().iter().filter_map(|(key, value)| {
            let hive = key.strip_prefix("spark.").filter(|rest| rest.starts_with("hive."));
            Some((key.strip_prefix("spark.hadoop.").or(hive)?, value))
        });
        let given = settings.explicit().iter().chain(options.iter().map(|(key, value)| (key, value)));
        let bare = given.map(|(key, value)| (key.as_str(), value)).filter(|(key, _)| is_bare(key));
        let mut pairs = SITE.clone()?;
        pairs.extend(prefixed.chain(bare).map(|(key, value)| (key.to_owned(), value.trim().to_owned())));
        Ok(Self(pairs))
    }

    /// An empty value is no value.
    pub fn get(&self, key: &str) -> Option<&str> {
        self.0.get(key).map(String::as_str).filter(|value| !value.is_empty())
    }
}
