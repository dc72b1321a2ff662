//! Tables and views as a metastore holds them.
//!
//! Hive's own description has lower-case names and few types, so Spark adds its own in properties: the schema, the data
//! source, the partition and bucket columns, and what gave a view its meaning. Where they are there, they decide.

use firesteel_catalog::{Body, Bucketing, Columns, MetastoreFacts, Properties, SavedText, Storage, Table};
use firesteel_types::{DataType, Field, Result, Settings};
use hive_metastore::{self as hms, FieldSchema};
use pilota::{AHashMap, FastStr};

use crate::formats::{self, serde_properties};

const SCHEMA: &str = "spark.sql.sources.schema";
const PROVIDER: &str = "spark.sql.sources.provider";
const PARTITION_PROVIDER: &str = "spark.sql.partitionProvider";
const VIEW_SETTING: &str = "view.sqlConfig.";
const VIEW_DATABASE: &str = "view.catalogAndNamespace.part.1";
/// The metastore's database may hold no longer value.
const MOST_VALUE_BYTES: usize = 4000;
/// Properties that say what other parts of an entry say.
const OWN_PREFIXES: [&str; 7] = [
    "spark.sql.",
    "view.sqlConfig.",
    "view.catalogAndNamespace.",
    "view.query.",
    "view.referred",
    "EXTERNAL",
    "transient_lastDdlTime",
];

type Parameters = Option<AHashMap<FastStr, FastStr>>;

pub(crate) fn text(text: &str) -> FastStr {
    FastStr::new(text)
}

/// The metastore would take a bare path to be in its own default file system.
pub(crate) fn url(location: &str) -> FastStr {
    if location.starts_with('/') { format!("file:{location}").into() } else { text(location) }
}

pub(crate) fn properties_of(parameters: &Parameters) -> Properties {
    parameters.iter().flatten().map(|(key, value)| (key.to_string(), value.to_string())).collect()
}

pub(crate) fn parameters_of(properties: &Properties) -> Parameters {
    Some(properties.iter().map(|(key, value)| (text(key), text(value))).collect())
}

pub(crate) fn is_managed(table: &hms::Table) -> bool {
    table.table_type.as_deref() == Some("MANAGED_TABLE")
}

fn is_own(key: &str) -> bool {
    key == "comment" || OWN_PREFIXES.iter().any(|prefix| key.starts_with(prefix))
}

/// The values of `prefix.0`, `prefix.1` and so on.
fn numbered(properties: &Properties, prefix: &str) -> Vec<String> {
    (0..).map_while(|index| properties.get(&format!("{prefix}.{index}")).cloned()).collect()
}

fn put_numbered(properties: &mut Properties, count_key: &str, prefix: &str, values: &[String]) {
    if !values.is_empty() {
        properties.insert(count_key.into(), values.len().to_string());
        properties.extend(values.iter().enumerate().map(|(index, value)| (format!("{prefix}.{index}"), value.clone())));
    }
}

fn field_of(column: &FieldSchema) -> Result<Field> {
    let data_type = firesteel_sql::parse_data_type(column.r#type.as_deref().unwrap_or_default(), &Settings::default())?;
    let metadata =
        column.comment.as_deref().map(|comment| serde_json::json!({ "comment": comment }).to_string().into());
    Ok(Field { metadata, ..Field::new(column.name.as_deref().unwrap_or_default(), data_type, true) })
}

fn column_of(field: &Field) -> FieldSchema {
    let marks: serde_json::Value =
        field.metadata.as_ref().and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default();
    let data_type = field.with_length_limits().data_type;
    FieldSchema {
        name: Some(text(&field.name)),
        r#type: Some(data_type.to_string().into()),
        comment: marks["comment"].as_str().map(text),
    }
}

/// Hive may have added columns since Spark wrote its schema down, and a Hive table then goes by Hive's.
fn columns_of(table: &hms::Table, properties: &Properties) -> Result<Vec<Field>> {
    let own = table.sd.iter().flat_map(|place| &place.cols).chain(&table.partition_keys).flatten();
    let json =
        properties.get(SCHEMA).cloned().unwrap_or_else(|| numbered(properties, &format!("{SCHEMA}.part")).concat());
    let Some(DataType::Struct(fields)) =
        serde_json::from_str(&json).ok().map(|json| DataType::from_json(&json)).transpose()?
    else {
        return own.map(field_of).collect();
    };
    let is_key = |field: &Field| {
        numbered(properties, &format!("{SCHEMA}.partCol")).iter().position(|name| **name == *field.name)
    };
    let mut fields = fields.iter().map(Field::with_length_limits).collect::<Vec<_>>();
    fields.sort_by_key(is_key);
    let hives = own.map(field_of).collect::<Result<Vec<_>>>().unwrap_or_default();
    let agree = |(a, b): (&Field, &Field)| {
        a.name.eq_ignore_ascii_case(&b.name) && a.data_type.to_arrow() == b.data_type.to_arrow()
    };
    let is_stale = hives.len() != fields.len() || !hives.iter().zip(&fields).all(agree);
    let is_hives = !properties.contains_key(PROVIDER) && table.view_expanded_text.is_none() && !hives.is_empty();
    Ok(if is_hives && is_stale { hives } else { fields })
}

pub(crate) fn from_hive(table: &hms::Table) -> Table {
    let mut properties = properties_of(&table.parameters);
    let columns = columns_of(table, &properties);
    let body = match table.view_expanded_text.as_deref().filter(|_| table.table_type.as_deref() == Some("VIRTUAL_VIEW"))
    {
        Some(query) => {
            let settings = properties
                .iter()
                .filter_map(|(key, value)| Some((key.strip_prefix(VIEW_SETTING)?.to_owned(), value.clone())));
            let database = properties.get(VIEW_DATABASE).map(String::as_str).or(table.db_name.as_deref());
            let settings = settings.filter(|(key, _)| Settings::is_known(key)).collect();
            Body::View(SavedText { text: query.into(), database: database.unwrap_or_default().into(), settings })
        }
        None => {
            let mut storage = storage_of(table, &properties, columns.as_deref().unwrap_or_default());
            columns.as_ref().err().into_iter().for_each(|cause| {
                storage.metastore.unreadable = Some(format!("this table's types: {}", cause.message()))
            });
            Body::Files(storage)
        }
    };
    let comment = properties.get("comment").cloned();
    properties.retain(|key, _| !is_own(key));
    Table { columns: Columns(columns.unwrap_or_default()), comment, properties, body }
}

fn storage_of(table: &hms::Table, properties: &Properties, columns: &[Field]) -> Storage {
    let (place, get) =
        (table.sd.clone().unwrap_or_default(), |key: &str| properties.get(key).map(|it| it.to_lowercase()));
    let provider = get(PROVIDER).filter(|provider| provider != "hive");
    let (mut facts, mut options) = (MetastoreFacts::default(), serde_properties(&place));
    let mut location =
        options.remove("path").filter(|_| provider.is_some()).or(place.location.as_deref().map(String::from));
    let mut partition_by = numbered(properties, &format!("{SCHEMA}.partCol"));
    let format = match &provider {
        _ if get("table_type").as_deref() == Some("iceberg") => {
            (location, options) = (properties.get("metadata_location").cloned(), Properties::new());
            "iceberg".into()
        }
        Some(provider) => {
            options.remove("serialization.format");
            provider.clone()
        }
        None => {
            let keys = table.partition_keys.as_ref().map_or(0, Vec::len);
            partition_by =
                columns[columns.len().saturating_sub(keys)..].iter().map(|field| field.name.to_string()).collect();
            let (format, own) = formats::format_of(&place, properties)
                .inspect_err(|what| facts.unreadable = Some(what.clone()))
                .unwrap_or(("hive", options));
            options = own;
            facts.unwritable =
                (place.num_buckets > Some(0)).then(|| "writing a table that is bucketed by Hive's hash".into());
            format.into()
        }
    };
    if columns.is_empty() && provider.is_none() && format != "iceberg" {
        facts.unreadable = Some("a Hive table whose columns only its SerDe knows".into());
    }
    if get("transactional").as_deref() == Some("true") {
        facts.unreadable = Some("Hive's transactional tables".into());
    }
    facts.lists_partitions = !partition_by.is_empty()
        && format != "delta"
        && (provider.is_none() || get(PARTITION_PROVIDER).as_deref() == Some("catalog"));
    let count = get(&format!("{SCHEMA}.numBuckets"))
        .and_then(|count| count.parse().ok())
        .filter(|count| *count > 0 && provider.is_some());
    let names = |kind: &str| numbered(properties, &format!("{SCHEMA}.{kind}"));
    if is_managed(table) && format != "iceberg" {
        facts.folder = location.take();
    }
    Storage {
        buckets: count.map(|count| Bucketing { columns: names("bucketCol"), sort_by: names("sortCol"), count }),
        is_hive_table: provider.is_none(),
        options: options.into_iter().collect(),
        metastore: facts,
        format,
        partition_by,
        location,
    }
}

fn put_schema(properties: &mut Properties, fields: &[Field]) {
    properties.retain(|key, _| {
        key != SCHEMA && !key.starts_with(&format!("{SCHEMA}.part.")) && *key != format!("{SCHEMA}.numParts")
    });
    let json = DataType::structure(fields.iter().map(Field::without_length_limits)).to_json().to_string();
    let (mut rest, mut parts) = (json.as_str(), Vec::new());
    while !rest.is_empty() {
        let part;
        (part, rest) = rest.split_at(rest.floor_char_boundary(MOST_VALUE_BYTES));
        parts.push(part.to_owned());
    }
    put_numbered(properties, &format!("{SCHEMA}.numParts"), &format!("{SCHEMA}.part"), &parts);
}

fn is_for_hive(fields: &[Field]) -> bool {
    let is_name = |name: &str| name.chars().all(|letter| letter.is_ascii_alphanumeric() || letter == '_');
    let is_foreign = |part: &DataType| match part {
        DataType::UserDefined(_) => true,
        DataType::Struct(fields) => !fields.iter().all(|field| is_name(&field.name)),
        other => {
            use DataType::*;
            matches!(
                other,
                Null | TimestampNtz | Time(_) | YearMonth(..) | DayTime(..) | CalendarInterval | Variant | Collated(_)
            )
        }
    };
    fields.iter().all(|field| is_name(&field.name) && !field.data_type.contains(&is_foreign))
}

/// What Hive is told are the columns of a table whose real ones it cannot hold.
fn placeholder_columns() -> Vec<FieldSchema> {
    vec![FieldSchema {
        name: Some(text("col")),
        r#type: Some(text("array<string>")),
        comment: Some(text("from deserializer")),
    }]
}

pub(crate) fn to_hive(database: &str, name: &str, table: &Table, database_folder: &str) -> Result<hms::Table> {
    let (mut properties, fields) = (table.properties.clone(), &table.columns.0[..]);
    properties.extend(table.comment.clone().map(|comment| ("comment".into(), comment)));
    properties.insert("spark.sql.create.version".into(), "4.3.0".into());
    put_schema(&mut properties, fields);
    let owner = ["HADOOP_USER_NAME", "USER"].iter().find_map(|name| std::env::var(name).ok()).map(FastStr::from);
    let mut stored = hms::Table {
        db_name: Some(text(database)),
        table_name: Some(text(name)),
        owner,
        partition_keys: Some(Vec::new()),
        ..Default::default()
    };
    match &table.body {
        Body::Files(storage) => {
            let managed = || format!("{}/{name}", database_folder.trim_end_matches('/'));
            let folder = url(&storage.location.clone().or(storage.metastore.folder.clone()).unwrap_or_else(managed));
            describe_files(storage, fields, folder, &mut stored, &mut properties)?;
        }
        Body::View(saved) => {
            let names: Option<Vec<String>> =
                properties.get("firesteel.view.queryNames").and_then(|json| serde_json::from_str(json).ok());
            put_numbered(&mut properties, "view.query.out.numCols", "view.query.out.col", &names.unwrap_or_default());
            let place = ["spark_catalog".into(), saved.database.clone()];
            put_numbered(&mut properties, "view.catalogAndNamespace.numParts", "view.catalogAndNamespace.part", &place);
            properties
                .extend(saved.settings.iter().map(|(key, value)| (format!("{VIEW_SETTING}{key}"), value.clone())));
            let cols =
                Some(if is_for_hive(fields) { fields.iter().map(column_of).collect() } else { placeholder_columns() });
            (stored.table_type, stored.sd) =
                (Some(text("VIRTUAL_VIEW")), Some(hms::StorageDescriptor { cols, ..formats::empty() }));
            (stored.view_original_text, stored.view_expanded_text) = (Some(text(&saved.text)), Some(text(&saved.text)));
        }
    }
    Ok(hms::Table { parameters: parameters_of(&properties), ..stored })
}

fn describe_files(
    storage: &Storage,
    fields: &[Field],
    folder: FastStr,
    stored: &mut hms::Table,
    properties: &mut Properties,
) -> Result<()> {
    // A Delta table's log holds its partitions.
    let keys = if storage.format == "delta" { &[] } else { &storage.partition_by[..] };
    let (own, key_fields) = fields.split_at(fields.len() - keys.len());
    let mut options: Properties = storage.options.iter().cloned().collect();
    put_numbered(properties, &format!("{SCHEMA}.numPartCols"), &format!("{SCHEMA}.partCol"), keys);
    if !storage.is_hive_table {
        options.insert("path".into(), folder.to_string());
        properties.insert(PROVIDER.into(), storage.format.clone());
        properties.extend((!keys.is_empty()).then(|| (PARTITION_PROVIDER.into(), "catalog".into())));
    }
    if let Some(buckets) = &storage.buckets {
        properties.insert(format!("{SCHEMA}.numBuckets"), buckets.count.to_string());
        put_numbered(properties, &format!("{SCHEMA}.numBucketCols"), &format!("{SCHEMA}.bucketCol"), &buckets.columns);
        put_numbered(properties, &format!("{SCHEMA}.numSortCols"), &format!("{SCHEMA}.sortCol"), &buckets.sort_by);
    }
    let place = match formats::descriptor(&storage.format, &options)
        .filter(|_| is_for_hive(own) && storage.buckets.is_none())
    {
        Some(place) => hms::StorageDescriptor { cols: Some(own.iter().map(column_of).collect()), ..place },
        None if storage.is_hive_table => {
            return Err(firesteel_types::unsupported!(
                "a Hive table with these types, names or buckets. Make it with USING"
            ));
        }
        None => hms::StorageDescriptor { cols: Some(placeholder_columns()), ..formats::placeholder(&options) },
    };
    properties.extend(storage.location.is_some().then(|| ("EXTERNAL".into(), "TRUE".into())));
    stored.table_type = Some(text(if storage.location.is_some() { "EXTERNAL_TABLE" } else { "MANAGED_TABLE" }));
    stored.partition_keys = Some(key_fields.iter().map(column_of).collect());
    stored.sd = Some(hms::StorageDescriptor { location: Some(folder), ..place });
    Ok(())
}

/// The stored table with what differs in `new`, and with all else that it has. Nothing if `new` is of another shape.
pub(crate) fn altered(stored: &hms::Table, new: &Table) -> Result<Option<hms::Table>> {
    let old = from_hive(stored);
    let (before, after) = match (&old.body, &new.body) {
        (Body::Files(before), Body::Files(after)) => (before, after),
        (Body::View(before), Body::View(after)) => {
            let is_same = before.text == after.text
                && old.columns.0 == new.columns.0
                && (&old.properties, &old.comment) == (&new.properties, &new.comment);
            let [database, name] =
                [&stored.db_name, &stored.table_name].map(|name| name.as_deref().unwrap_or_default());
            return if is_same { Ok(Some(stored.clone())) } else { to_hive(database, name, new, "").map(Some) };
        }
        _ => return Ok(None),
    };
    let kept = |storage: &'_ Storage| {
        (storage.format.clone(), storage.options.clone(), storage.partition_by.clone(), storage.buckets.clone())
    };
    let has_all_columns = old
        .columns
        .0
        .iter()
        .all(|was| new.columns.0.iter().any(|is| is.name == was.name && is.data_type == was.data_type));
    if kept(before) != kept(after) || !has_all_columns || (before.location.is_some() && after.location.is_none()) {
        return Ok(None);
    }
    let (mut table, mut properties) = (stored.clone(), properties_of(&stored.parameters));
    properties.retain(|key, _| is_own(key) && key != "comment");
    properties.extend(
        new.properties.clone().into_iter().chain(new.comment.clone().map(|comment| ("comment".into(), comment))),
    );
    let place = table.sd.get_or_insert_default();
    if old.columns.0 != new.columns.0 {
        put_schema(&mut properties, &new.columns.0);
        let own = &new.columns.0[..new.columns.0.len() - table.partition_keys.as_ref().map_or(0, Vec::len)];
        if place.cols.iter().flatten().any(|column| column.name.as_deref() != Some("col"))
            && (after.is_hive_table || is_for_hive(own))
        {
            place.cols = Some(own.iter().map(column_of).collect());
        }
    }
    if let Some(location) = after.location.as_deref().filter(|_| before.location != after.location) {
        place.location = Some(url(location));
        properties.insert("EXTERNAL".into(), "TRUE".into());
        table.table_type = Some(text("EXTERNAL_TABLE"));
        table = with_path_at_location(table.clone()).unwrap_or(table);
    }
    Ok(Some(hms::Table { parameters: parameters_of(&properties), ..table }))
}

/// Spark keeps a data source table's location a second time. Nothing if this table has no such copy.
pub(crate) fn with_path_at_location(mut table: hms::Table) -> Option<hms::Table> {
    let place = table.sd.as_mut()?;
    *place.serde_info.as_mut()?.parameters.as_mut()?.get_mut("path")? = place.location.clone()?;
    Some(table)
}
