//! A session's settings: what the user set, over Spark's defaults.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::{DataType, Result, Zone, bail};

const TIME_ZONE: &str = "spark.sql.session.timeZone";
/// Its default follows ANSI mode.
const NULL_IN_EMPTY_LIST: &str = "spark.sql.legacy.nullInEmptyListBehavior";

/// The settings that the engine or its clients read, with Spark's defaults.
const DEFAULTS: &[(&str, &str)] = &[
    ("spark.connect.execute.manager.detachedTimeoutSeconds", "300"),
    ("spark.connect.session.planCompression.defaultAlgorithm", "ZSTD"),
    ("spark.connect.session.planCompression.threshold", "10485760"),
    ("spark.firesteel.cluster.driverRows", "65536"),
    ("spark.python.sql.dataFrameDebugging.enabled", "false"),
    ("spark.sql.adaptive.enabled", "true"),
    ("spark.sql.ansi.doubleQuotedIdentifiers", "false"),
    ("spark.sql.ansi.enabled", "true"),
    ("spark.sql.autoBroadcastJoinThreshold", "10485760b"),
    ("spark.sql.caseSensitive", "false"),
    ("spark.sql.columnNameOfCorruptRecord", "_corrupt_record"),
    ("spark.sql.connect.serverStacktrace.enabled", "false"),
    ("spark.sql.cteRecursionLevelLimit", "100"),
    ("spark.sql.cteRecursionRowLimit", "1000000"),
    ("spark.sql.decimalOperations.allowPrecisionLoss", "true"),
    ("spark.sql.execution.arrow.maxRecordsPerBatch", "10000"),
    ("spark.sql.execution.arrow.pyspark.enabled", "true"),
    ("spark.sql.execution.arrow.pyspark.fallback.enabled", "true"),
    ("spark.sql.execution.arrow.pyspark.selfDestruct.enabled", "false"),
    ("spark.sql.execution.arrow.useLargeVarTypes", "false"),
    ("spark.sql.execution.pandas.convertToArrowArraySafely", "true"),
    ("spark.sql.execution.pandas.inferPandasDictAsMap", "false"),
    ("spark.sql.execution.pandas.structHandlingMode", "legacy"),
    ("spark.sql.execution.pyspark.binaryAsBytes", "true"),
    ("spark.sql.execution.pythonUDF.arrow.enabled", "true"),
    ("spark.sql.execution.pythonUDTF.arrow.enabled", "true"),
    ("spark.sql.files.ignoreCorruptFiles", "false"),
    ("spark.sql.files.ignoreMissingFiles", "false"),
    ("spark.sql.files.maxPartitionBytes", "134217728b"),
    ("spark.sql.files.maxRecordsPerFile", "0"),
    ("spark.sql.function.concatBinaryAsString", "false"),
    ("spark.sql.function.eltOutputAsString", "false"),
    ("spark.sql.groupByAliases", "true"),
    ("spark.sql.groupByOrdinal", "true"),
    ("spark.sql.jsonGenerator.ignoreNullFields", "true"),
    ("spark.sql.legacy.allowParameterlessCount", "false"),
    ("spark.sql.legacy.allowStarWithSingleTableIdentifierInCount", "false"),
    ("spark.sql.legacy.allowUntypedScalaUDF", "false"),
    ("spark.sql.legacy.bangEqualsNot", "false"),
    ("spark.sql.legacy.codingErrorAction", "false"),
    ("spark.sql.legacy.consecutiveStringLiterals.enabled", "false"),
    ("spark.sql.legacy.exponentLiteralAsDecimal.enabled", "false"),
    ("spark.sql.legacy.followThreeValuedLogicInArrayExists", "true"),
    ("spark.sql.legacy.javaCharsets", "false"),
    ("spark.sql.legacy.negativeIndexInArrayInsert", "false"),
    ("spark.sql.legacy.parser.havingWithoutGroupByAsWhere", "false"),
    ("spark.sql.legacy.replaceDatabricksSparkAvro.enabled", "true"),
    ("spark.sql.legacy.setopsPrecedence.enabled", "false"),
    ("spark.sql.legacy.sizeOfNull", "true"),
    ("spark.sql.legacy.statisticalAggregate", "false"),
    ("spark.sql.legacy.timeParserPolicy", "CORRECTED"),
    ("spark.sql.mapKeyDedupPolicy", "EXCEPTION"),
    ("spark.sql.optimizer.decorrelateExistsSubqueryLegacyIncorrectCountHandling.enabled", "false"),
    ("spark.sql.orderByOrdinal", "true"),
    ("spark.sql.parquet.compression.codec", "snappy"),
    ("spark.sql.parquet.mergeSchema", "false"),
    ("spark.sql.parser.escapedStringLiterals", "false"),
    ("spark.sql.parser.quotedRegexColumnNames", "false"),
    ("spark.sql.pivotMaxValues", "10000"),
    ("spark.sql.pyspark.inferNestedDictAsStruct.enabled", "false"),
    ("spark.sql.pyspark.jvmStacktrace.enabled", "false"),
    ("spark.sql.pyspark.legacy.inferArrayTypeFromFirstElement.enabled", "false"),
    ("spark.sql.pyspark.legacy.inferMapTypeFromFirstPair.enabled", "false"),
    ("spark.sql.repl.eagerEval.enabled", "false"),
    ("spark.sql.repl.eagerEval.maxNumRows", "20"),
    ("spark.sql.repl.eagerEval.truncate", "20"),
    ("spark.sql.retainGroupColumns", "true"),
    ("spark.sql.session.localRelationBatchOfChunksSizeBytes", "1073741824"),
    ("spark.sql.session.localRelationCacheThreshold", "67108864"),
    ("spark.sql.session.localRelationChunkSizeBytes", "16777216"),
    ("spark.sql.session.localRelationChunkSizeRows", "10000"),
    ("spark.sql.session.localRelationSizeLimit", "3221225472"),
    ("spark.sql.shuffle.partitions", "200"),
    ("spark.sql.sources.default", "parquet"),
    ("spark.sql.sources.partitionColumnTypeInference.enabled", "true"),
    ("spark.sql.sources.partitionOverwriteMode", "STATIC"),
    ("spark.sql.stackTracesInDataFrameContext", "1"),
    ("spark.sql.storeAssignmentPolicy", "ANSI"),
    ("spark.sql.timestampType", "TIMESTAMP_LTZ"),
    ("spark.sql.transposeMaxValues", "500"),
    ("spark.sql.variable.substitute", "true"),
    ("spark.sql.warehouse.dir", "spark-warehouse"),
];

/// Set to `3.5`, it selects the defaults below.
const DEFAULTS_VERSION: &str = "spark.firesteel.defaults";

/// Where Spark 3.5's defaults differ.
const DEFAULTS_OF_3_5: &[(&str, &str)] = &[
    ("spark.sql.ansi.enabled", "false"),
    ("spark.sql.execution.pandas.convertToArrowArraySafely", "false"),
    ("spark.sql.execution.pyspark.binaryAsBytes", "false"),
    ("spark.sql.execution.pythonUDF.arrow.enabled", "false"),
    ("spark.sql.execution.pythonUDTF.arrow.enabled", "false"),
    ("spark.sql.legacy.bangEqualsNot", "true"),
    ("spark.sql.legacy.codingErrorAction", "true"),
    ("spark.sql.legacy.javaCharsets", "true"),
    ("spark.sql.legacy.timeParserPolicy", "EXCEPTION"),
    ("spark.sql.pyspark.legacy.inferMapTypeFromFirstPair.enabled", "true"),
];

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Settings {
    explicit: Arc<BTreeMap<String, String>>,
    pub ansi: bool,
    pub case_sensitive: bool,
    pub zone: Zone,
}

impl Default for Settings {
    fn default() -> Self {
        Self { explicit: Arc::default(), ansi: true, case_sensitive: false, zone: machine_zone() }
    }
}

fn machine_zone() -> Zone {
    let name = std::env::var("TZ").ok().or_else(|| iana_time_zone::get_timezone().ok());
    name.and_then(|name| Zone::parse(&name).ok()).unwrap_or_else(Zone::utc)
}

/// A size as the JVM's flags give it. A bare number has the unit `bare`.
pub fn bytes_of(size: &str, bare: &str) -> Result<u64> {
    let lower = size.trim().to_ascii_lowercase();
    let (number, unit) = lower.split_at(lower.find(|c: char| !c.is_ascii_digit()).unwrap_or(lower.len()));
    let unit = if unit.is_empty() { bare } else { unit };
    let power = ["", "k", "m", "g", "t"].iter().position(|known| *known == unit.strip_suffix('b').unwrap_or(unit));
    match power.zip(number.parse::<u64>().ok()).and_then(|(power, number)| number.checked_mul(1 << (10 * power))) {
        Some(bytes) => Ok(bytes),
        None => {
            bail!(IllegalArgument, "INVALID_CONF_VALUE.TYPE_MISMATCH", "`{size}` is not a size such as 512m or 4g.")
        }
    }
}

fn default_of(key: &str) -> Option<&'static str> {
    DEFAULTS.iter().find(|(known, _)| *known == key).map(|(_, value)| *value)
}

impl Settings {
    /// The value that was set, or else the default.
    pub fn get(&self, key: &str) -> Option<&str> {
        self.explicit
            .get(key)
            .map(String::as_str)
            .or_else(|| if key == TIME_ZONE { Some(self.zone.name()) } else { self.default_for(key) })
    }

    /// Whether the engine or its clients read this setting.
    pub fn is_known(key: &str) -> bool {
        [TIME_ZONE, NULL_IN_EMPTY_LIST].contains(&key) || default_of(key).is_some()
    }

    fn default_for(&self, key: &str) -> Option<&'static str> {
        let is_older = self.explicit.get(DEFAULTS_VERSION).is_some_and(|version| version == "3.5");
        DEFAULTS_OF_3_5
            .iter()
            .find(|(known, _)| is_older && *known == key)
            .map(|(_, value)| *value)
            .or_else(|| default_of(key))
    }

    /// False when the setting has no value.
    pub fn flag(&self, key: &str) -> bool {
        self.get(key).is_some_and(|value| value.trim().eq_ignore_ascii_case("true"))
    }

    pub fn number(&self, key: &str) -> Option<i64> {
        self.get(key)?.trim().parse().ok()
    }

    /// A size such as `512m`, where a bare number is in bytes. Below 0 it stands for none.
    pub fn bytes(&self, key: &str) -> Result<Option<u64>> {
        self.get(key).filter(|size| !size.trim().starts_with('-')).map(|size| bytes_of(size, "")).transpose()
    }

    pub fn explicit(&self) -> &BTreeMap<String, String> {
        &self.explicit
    }

    pub fn set(&mut self, key: &str, value: &str) -> Result<()> {
        let is_flag = |text: &str| ["true", "false"].iter().any(|flag| text.trim().eq_ignore_ascii_case(flag));
        let is_number = |text: &str| text.trim().parse::<i64>().is_ok();
        match default_of(key) {
            None if key == DEFAULTS_VERSION && !["3.5", "4.3"].contains(&value) => {
                bail!(
                    IllegalArgument,
                    "INVALID_CONF_VALUE.OUT_OF_RANGE_OF_OPTIONS",
                    "`{key}` must be 3.5 or 4.3, not `{value}`."
                )
            }
            Some(default) if is_flag(default) && !is_flag(value) => {
                bail!(
                    IllegalArgument,
                    "INVALID_CONF_VALUE.TYPE_MISMATCH",
                    "`{key}` must be true or false, not `{value}`."
                )
            }
            Some(default) if is_number(default) && !is_number(value) => {
                bail!(
                    IllegalArgument,
                    "INVALID_CONF_VALUE.TYPE_MISMATCH",
                    "`{key}` must be a whole number, not `{value}`."
                )
            }
            _ => {}
        }
        if key == TIME_ZONE {
            match Zone::parse(value) {
                Ok(zone) => self.zone = zone,
                Err(cause) => bail!(IllegalArgument, "INVALID_CONF_VALUE.TIME_ZONE", "{}", cause.message()),
            }
        }
        Arc::make_mut(&mut self.explicit).insert(key.into(), value.into());
        self.refresh();
        Ok(())
    }

    pub fn unset(&mut self, key: &str) {
        Arc::make_mut(&mut self.explicit).remove(key);
        if key == TIME_ZONE {
            self.zone = machine_zone();
        }
        self.refresh();
    }

    fn refresh(&mut self) {
        self.ansi = self.flag("spark.sql.ansi.enabled");
        self.case_sensitive = self.flag("spark.sql.caseSensitive");
    }

    /// Whether queries run on executors.
    pub fn is_cluster(&self) -> bool {
        self.get("spark.master")
            .is_some_and(|master| !master.starts_with("local") || master.starts_with("local-cluster"))
    }

    /// Whether `NULL IN` a subquery with no rows is null, and not false.
    pub fn null_in_nothing_is_null(&self) -> bool {
        if self.explicit.contains_key(NULL_IN_EMPTY_LIST) { self.flag(NULL_IN_EMPTY_LIST) } else { !self.ansi }
    }

    /// What plain `TIMESTAMP` means.
    pub fn timestamp_type(&self) -> DataType {
        let wall_clock =
            self.get("spark.sql.timestampType").is_some_and(|kind| kind.eq_ignore_ascii_case("TIMESTAMP_NTZ"));
        if wall_clock { DataType::TimestampNtz } else { DataType::Timestamp }
    }

    pub fn names_match(&self, a: &str, b: &str) -> bool {
        match self.case_sensitive {
            true => a == b,
            false => a.eq_ignore_ascii_case(b) || (!a.is_ascii() && a.to_lowercase() == b.to_lowercase()),
        }
    }
}
