//! The flags and files that give settings, for every subcommand.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use clap::Args;
use firesteel_types::{Result, error};

#[derive(Args, Clone)]
pub(crate) struct SettingFlags {
    /// Where to run: local, local[N], local[*], local-cluster[N,CORES,MB], firesteel://HOST:PORT, k8s://HOST:PORT or yarn.
    #[arg(long)]
    master: Option<String>,
    /// The application's name.
    #[arg(long)]
    name: Option<String>,
    /// The engine's memory budget, such as 4g.
    #[arg(long, value_name = "SIZE")]
    driver_memory: Option<String>,
    /// For a driver in a container.
    #[arg(long, value_name = "N")]
    driver_cores: Option<String>,
    /// How many executors to ask Kubernetes or YARN for. By default, 2.
    #[arg(long, value_name = "N")]
    num_executors: Option<String>,
    /// The cores of each of those. By default, 1.
    #[arg(long, value_name = "N")]
    executor_cores: Option<String>,
    /// The memory budget of each of those. By default, 1g.
    #[arg(long, value_name = "SIZE")]
    executor_memory: Option<String>,
    /// YARN's queue.
    #[arg(long)]
    queue: Option<String>,
    /// A Spark setting. May be repeated.
    #[arg(short, long, value_name = "KEY=VALUE", value_parser = assignment)]
    pub conf: Vec<(String, String)>,
    /// Read in place of spark-defaults.conf, which is in $SPARK_CONF_DIR or $SPARK_HOME/conf.
    #[arg(long, value_name = "FILE")]
    properties_file: Option<PathBuf>,
    /// Read spark-defaults.conf too, before the properties file.
    #[arg(long, hide = true)]
    load_spark_defaults: bool,
    /// Read after the properties file. May be repeated.
    #[arg(long, hide = true)]
    extra_properties_file: Vec<PathBuf>,
}

pub(crate) fn assignment(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=').map(|(key, value)| (key.into(), value.into())).ok_or("expected KEY=VALUE")
}

impl SettingFlags {
    /// A flag of its own wins over `--conf`, which wins over the file.
    pub fn settings(self) -> Result<BTreeMap<String, String>> {
        let folder = std::env::var_os("SPARK_CONF_DIR").map(PathBuf::from);
        let folder = folder.or_else(|| std::env::var_os("SPARK_HOME").map(|home| Path::new(&home).join("conf")));
        let defaults = folder.map(|folder| folder.join("spark-defaults.conf")).filter(|file| file.is_file());
        let defaults = defaults.filter(|_| self.load_spark_defaults || self.properties_file.is_none());
        let files = defaults.into_iter().chain(self.properties_file).chain(self.extra_properties_file);
        let text = files.map(|file| read_text(&file)).collect::<Result<Vec<_>>>()?.join("\n\n");
        let named = [
            ("spark.master", self.master),
            ("spark.app.name", self.name),
            ("spark.driver.memory", self.driver_memory),
            ("spark.driver.cores", self.driver_cores),
            ("spark.executor.instances", self.num_executors),
            ("spark.executor.cores", self.executor_cores),
            ("spark.executor.memory", self.executor_memory),
            ("spark.yarn.queue", self.queue),
        ];
        let named = named.into_iter().filter_map(|(key, value)| Some((key.into(), value?)));
        Ok(properties(&text).into_iter().chain(self.conf).chain(named).collect())
    }

    /// For a program that has no use for the count of cores, and so can begin before its executors have joined.
    pub fn settings_without_waiting(self) -> Result<BTreeMap<String, String>> {
        let mut settings = self.settings()?;
        if settings.get("spark.master").is_some_and(|master| master == "yarn" || master.starts_with("k8s:")) {
            settings.entry("spark.scheduler.minRegisteredResourcesRatio".into()).or_insert("0".into());
        }
        Ok(settings)
    }
}

/// Our folder in one of the user's, which a variable may move from its usual place in their home.
pub(crate) fn user_folder(variable: &str, usual: &str) -> PathBuf {
    let usual = || std::env::home_dir().unwrap_or_default().join(usual);
    std::env::var_os(variable).map_or_else(usual, PathBuf::from).join("firesteel")
}

pub(crate) fn read_text(file: &Path) -> Result<String> {
    std::fs::read_to_string(file)
        .map_err(|cause| error!(Execution, "IO_ERROR", "Cannot read {}: {cause}.", file.display()))
}

/// Java's properties format: a key, then `=`, `:` or spaces, then a value that a final backslash carries on.
fn properties(text: &str) -> Vec<(String, String)> {
    let mut lines = text.lines().map(str::trim_start);
    let mut found = Vec::new();
    while let Some(first) = lines.find(|line| !line.is_empty() && !line.starts_with(['#', '!'])) {
        let mut line = first.to_owned();
        while (line.len() - line.trim_end_matches('\\').len()) % 2 == 1 {
            line.pop();
            line.push_str(lines.next().unwrap_or_default());
        }
        let (key, rest) =
            line.split_at(line.find(|c: char| c == '=' || c == ':' || c.is_whitespace()).unwrap_or(line.len()));
        let rest = rest.trim_start();
        found.push((key.into(), unescape(rest.strip_prefix(['=', ':']).unwrap_or(rest).trim())));
    }
    found
}

fn unescape(value: &str) -> String {
    let mut characters = value.chars();
    std::iter::from_fn(|| match characters.next()? {
        '\\' => match characters.next()? {
            't' => Some('\t'),
            'n' => Some('\n'),
            'r' => Some('\r'),
            'u' => {
                u32::from_str_radix(&characters.by_ref().take(4).collect::<String>(), 16).ok().and_then(char::from_u32)
            }
            other => Some(other),
        },
        plain => Some(plain),
    })
    .collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn properties_follow_javas_format() {
        let found = super::properties("# note\n a.b   1 \nc = x=y\nd:one,\\\n   two\ne C\\:\\\\tmp\\u0021\n");
        let expected = [("a.b", "1"), ("c", "x=y"), ("d", "one,two"), ("e", "C:\\tmp!")];
        assert_eq!(found, expected.map(|(key, value)| (key.to_owned(), value.to_owned())));
    }
}
