//! The JVM libraries that a job asks for. Those that the engine has built in need nothing, and no other can be loaded.

use firesteel_types::{Result, unsupported};

/// How the names of their artifacts start, with those of the libraries that they depend on.
const BUILT_IN: &[&str] = &[
    "spark-sql-kafka",
    "spark-streaming-kafka",
    "spark-token-provider-kafka",
    "kafka-clients",
    "commons-pool2",
    "spark-avro",
    "spark-csv",
    "spark-xml",
    "spark-hive",
    "spark-connect",
    "delta-spark",
    "delta-core",
    "delta-storage",
    "hadoop-aws",
    "hadoop-common",
    "hadoop-client",
    "spark-hadoop-cloud",
    "aws-java-sdk",
    "postgresql",
    "mysql-connector",
    "mariadb-java-client",
    "graphframes",
];
/// The second AWS SDK, whose artifact is named only `bundle`.
const AWS_BUNDLE: &str = "bundle";

/// `packages` are as `group:artifact:version`, and `jars` are paths. Commas separate both.
pub(crate) fn check_libraries(packages: Option<&String>, jars: Option<&String>) -> Result<()> {
    let items = |list: Option<&String>| -> Vec<String> {
        list.iter().flat_map(|list| list.split(',')).map(|item| item.trim().to_owned()).collect()
    };
    let packages =
        items(packages).into_iter().filter(|package| !is_built_in(package.split(':').nth(1).unwrap_or(package)));
    // Only a jar's name is shown, since its URL may hold a password.
    let jars = items(jars).into_iter().filter_map(|jar| Some(jar.rsplit('/').next()?.to_owned()));
    let missing: Vec<String> =
        packages.chain(jars.filter(|jar| !is_built_in(jar))).filter(|name| !name.is_empty()).collect();
    match missing.is_empty() {
        true => Ok(()),
        false => Err(unsupported!(
            "the jars {}, as it has no JVM. Leave them out if the script runs without them",
            missing.join(", ")
        )),
    }
}

/// A jar that Ivy has fetched has its group and an underscore in front.
fn is_built_in(artifact: &str) -> bool {
    let after_group = artifact.split_once('_').map(|(_, rest)| rest);
    std::iter::once(artifact).chain(after_group).any(|name| {
        BUILT_IN.iter().any(|known| name.starts_with(known)) || name == AWS_BUNDLE || name.starts_with("bundle-2.")
    })
}
