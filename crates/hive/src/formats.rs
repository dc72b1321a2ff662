//! Hive's SerDes and input formats, as the file formats that read the same bytes.

use firesteel_catalog::Properties;
use hive_metastore::{SerDeInfo, StorageDescriptor};

use crate::tables::{parameters_of, properties_of, text};

pub(crate) const HIVE_TEXT: &str = "hivetext";
const HIVE: &str = "org.apache.hadoop.hive.";
const TEXT_INPUT: &str = "org.apache.hadoop.mapred.TextInputFormat";
const TEXT_OUTPUT: &str = "org.apache.hadoop.hive.ql.io.HiveIgnoreKeyTextOutputFormat";
const LAZY: &str = "serde2.lazy.LazySimpleSerDe";
/// A format, and within Hive's package its SerDe and how the names of its input and output formats begin.
const BINARY: [(&str, &str, [&str; 2]); 3] = [
    ("parquet", "ql.io.parquet.serde.ParquetHiveSerDe", ["ql.io.parquet.MapredParquet"; 2]),
    ("orc", "ql.io.orc.OrcSerde", ["ql.io.orc.Orc"; 2]),
    ("avro", "serde2.avro.AvroSerDe", ["ql.io.avro.AvroContainer"; 2]),
];

fn serde_of(place: &StorageDescriptor) -> &str {
    place.serde_info.as_ref().and_then(|serde| serde.serialization_lib.as_deref()).unwrap_or_default()
}

pub(crate) fn serde_properties(place: &StorageDescriptor) -> Properties {
    place.serde_info.as_ref().map(|serde| properties_of(&serde.parameters)).unwrap_or_default()
}

/// Whether a partition's files are read as its table's are.
pub(crate) fn are_alike(table: &StorageDescriptor, partition: &StorageDescriptor) -> bool {
    let delimiter = |place| serde_properties(place).remove("field.delim");
    serde_of(table) == serde_of(partition) && delimiter(table) == delimiter(partition)
}

/// The format and options that read a Hive table, or else what it has that none reads.
pub(crate) fn format_of(place: &StorageDescriptor, table: &Properties) -> Result<(&'static str, Properties), String> {
    let (serde, input) = (serde_of(place), place.input_format.as_deref().unwrap_or_default());
    let mut options = serde_properties(place);
    options.remove("path");
    let is_own = |prefix: &str| input.strip_prefix(HIVE).is_some_and(|rest| rest.starts_with(prefix));
    if let Some((format, ..)) = BINARY.iter().find(|(_, known, [prefix, _])| serde.ends_with(known) && is_own(prefix)) {
        let codecs = table.iter().filter(|(key, _)| ["parquet.compression", "orc.compress"].contains(&key.as_str()));
        return Ok((format, codecs.map(|(key, value)| (key.clone(), value.clone())).collect()));
    }
    match serde.rsplit('.').next().unwrap_or_default() {
        _ if input != TEXT_INPUT => Err(format!("Hive tables of the input format {input}")),
        "LazySimpleSerDe" => Ok((HIVE_TEXT, options)),
        _ => Err(format!("Hive tables of the SerDe {serde}")),
    }
}

/// How Hive is told of a format. Nothing if Hive cannot read it.
pub(crate) fn descriptor(format: &str, options: &Properties) -> Option<StorageDescriptor> {
    let (serde, input, output) = match BINARY.iter().find(|(known, ..)| *known == format) {
        Some((_, serde, [input, output])) => {
            (*serde, format!("{HIVE}{input}InputFormat"), format!("{HIVE}{output}OutputFormat"))
        }
        None if format == HIVE_TEXT => (LAZY, TEXT_INPUT.into(), TEXT_OUTPUT.into()),
        None => return None,
    };
    Some(of_classes(serde, &input, &output, options))
}

/// What Spark tells Hive of a table that only Spark can read.
pub(crate) fn placeholder(options: &Properties) -> StorageDescriptor {
    let output = format!("{HIVE}ql.io.HiveSequenceFileOutputFormat");
    of_classes(LAZY, "org.apache.hadoop.mapred.SequenceFileInputFormat", &output, options)
}

fn of_classes(serde: &str, input: &str, output: &str, options: &Properties) -> StorageDescriptor {
    let mut options = options.clone();
    options.entry("serialization.format".into()).or_insert_with(|| "1".into());
    let serde = SerDeInfo {
        name: None,
        serialization_lib: Some(text(&format!("{HIVE}{serde}"))),
        parameters: parameters_of(&options),
    };
    StorageDescriptor {
        input_format: Some(text(input)),
        output_format: Some(text(output)),
        serde_info: Some(serde),
        ..empty()
    }
}

/// The metastore's Java takes some missing lists for errors.
pub(crate) fn empty() -> StorageDescriptor {
    let none = Properties::new();
    StorageDescriptor {
        num_buckets: Some(-1),
        serde_info: Some(SerDeInfo { parameters: parameters_of(&none), ..SerDeInfo::default() }),
        bucket_cols: Some(Vec::new()),
        sort_cols: Some(Vec::new()),
        parameters: parameters_of(&none),
        ..StorageDescriptor::default()
    }
}
