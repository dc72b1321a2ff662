//! An offset for each partition, and Spark's JSON for that: `{"topic": {"0": 23, "1": -1}}`.

use std::collections::BTreeMap;

use firesteel_types::{Result, error};
use serde_json::{Value as Json, json};

/// A topic and a partition's number.
pub(crate) type Partition = (String, i32);
pub(crate) type Offsets = BTreeMap<Partition, i64>;

/// These stand for a partition's ends, in users' JSON and in Kafka's requests alike.
pub(crate) const LATEST: i64 = -1;
pub(crate) const EARLIEST: i64 = -2;

pub(crate) fn from_json(json: &Json) -> Result<Offsets> {
    let topics: BTreeMap<String, BTreeMap<i32, i64>> = serde_json::from_value(json.clone()).map_err(|_| {
        error!(
            IllegalArgument,
            "INVALID_OPTIONS.KAFKA", r#"Expected the likes of {{"topic":{{"0":23,"1":-1}}}}, not {json}."#
        )
    })?;
    Ok(topics
        .iter()
        .flat_map(|(topic, offsets)| offsets.iter().map(|(number, offset)| ((topic.clone(), *number), *offset)))
        .collect())
}

pub(crate) fn to_json(offsets: &Offsets) -> Json {
    let mut topics = json!({});
    for ((topic, number), offset) in offsets {
        topics[topic][number.to_string()] = json!(offset);
    }
    topics
}

/// Shares `most` records among the partitions by how many each has waiting. Each that has any gets at least one.
pub(crate) fn limited(starts: &Offsets, ends: &Offsets, most: u64) -> Offsets {
    let waiting = |(partition, end): (&Partition, &i64)| (end - starts.get(partition).unwrap_or(&0)).max(0);
    let total = ends.iter().map(waiting).sum::<i64>().max(1);
    let limit = |(partition, end): (&Partition, &i64)| {
        let own = waiting((partition, end));
        let share = (i128::from(own) * i128::from(most) / i128::from(total)).max(1).min(own.into());
        (partition.clone(), end - own + share as i64)
    };
    ends.iter().map(limit).collect()
}
