//! `Config`: reading and changing a session's settings.

use firesteel_types::{Result, Settings, error};

use crate::decode::required;
use crate::proto::config_request::operation::OpType;
use crate::proto::{self, KeyValue};
use crate::service::{Service, client_of, response};

/// Spark's defaults for settings that have no effect here, but that programs read to log or to restore them.
const UNUSED_DEFAULTS: &[(&str, &str)] = &[
    ("spark.sql.adaptive.advisoryPartitionSizeInBytes", "67108864b"),
    ("spark.sql.adaptive.coalescePartitions.enabled", "true"),
    ("spark.sql.adaptive.coalescePartitions.minPartitionSize", "1048576b"),
    ("spark.sql.adaptive.coalescePartitions.parallelismFirst", "true"),
    ("spark.sql.adaptive.localShuffleReader.enabled", "true"),
    ("spark.sql.adaptive.skewJoin.enabled", "true"),
    ("spark.sql.adaptive.skewJoin.skewedPartitionFactor", "5.0"),
    ("spark.sql.adaptive.skewJoin.skewedPartitionThresholdInBytes", "268435456b"),
    ("spark.sql.broadcastTimeout", "300000ms"),
    ("spark.sql.cbo.enabled", "false"),
    ("spark.sql.cbo.joinReorder.enabled", "false"),
    ("spark.sql.codegen.wholeStage", "true"),
    ("spark.sql.debug.maxToStringFields", "25"),
    ("spark.sql.files.openCostInBytes", "4194304b"),
    ("spark.sql.inMemoryColumnarStorage.batchSize", "10000"),
    ("spark.sql.inMemoryColumnarStorage.compressed", "true"),
    ("spark.sql.join.preferSortMergeJoin", "true"),
    ("spark.sql.optimizer.dynamicPartitionPruning.enabled", "true"),
    ("spark.sql.orc.filterPushdown", "true"),
    ("spark.sql.orc.impl", "native"),
    ("spark.sql.parquet.enableVectorizedReader", "true"),
    ("spark.sql.parquet.filterPushdown", "true"),
    ("spark.sql.sources.bucketing.enabled", "true"),
    ("spark.submit.deployMode", "client"),
];

impl Service {
    pub(crate) fn config(&self, request: proto::ConfigRequest) -> Result<proto::ConfigResponse> {
        let client = client_of!(self, request)?;
        let (session, settings) = (&client.session, client.session.settings());
        let unused = |key: &str| UNUSED_DEFAULTS.iter().find(|(known, _)| *known == key).map(|(_, value)| *value);
        let get = |key: &str| settings.get(key).or_else(|| unused(key)).map(str::to_owned);
        let pair = |key: String, value| KeyValue { key, value };
        let (mut pairs, mut warnings) = (Vec::new(), Vec::new());
        match required(request.operation.and_then(|operation| operation.op_type), "operation")? {
            OpType::Set(set) => {
                for KeyValue { key, value } in set.pairs {
                    client.refused_settings.lock().remove(&key);
                    match session.set(&key, &required(value, "value")?) {
                        Err(refusal) if set.silent == Some(true) => {
                            warnings.push(refusal.to_string());
                            client.refused_settings.lock().insert(key, refusal);
                        }
                        other => other?,
                    }
                }
            }
            OpType::Unset(unset) => unset.keys.iter().for_each(|key| {
                client.refused_settings.lock().remove(key);
                session.unset(key);
            }),
            OpType::Get(asked) => {
                for key in asked.keys {
                    let missing = || error!(NoSuchElement, "SQL_CONF_NOT_FOUND", "The setting `{key}` has no value.");
                    pairs.push(pair(key.clone(), Some(get(&key).ok_or_else(missing)?)));
                }
            }
            OpType::GetOption(asked) => pairs.extend(asked.keys.iter().map(|key| pair(key.clone(), get(key)))),
            OpType::GetWithDefault(asked) => pairs.extend(asked.pairs.into_iter().map(|KeyValue { key, value }| {
                let value = settings.explicit().get(&key).cloned().or(value).or_else(|| get(&key));
                pair(key, value)
            })),
            OpType::GetAll(all) => {
                let within = settings
                    .explicit()
                    .iter()
                    .filter_map(|(key, value)| Some((key.strip_prefix(all.prefix())?, value)));
                pairs.extend(within.map(|(key, value)| pair(key.into(), Some(value.clone()))));
            }
            OpType::IsModifiable(asked) => {
                pairs.extend(asked.keys.iter().map(|key| pair(key.clone(), Some(Settings::is_known(key).to_string()))));
            }
        }
        Ok(response!(client, ConfigResponse { pairs: pairs, warnings: warnings }))
    }
}
