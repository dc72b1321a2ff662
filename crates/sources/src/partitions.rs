//! Hive's layout, in which folders named `column=value` hold the rows with those values.

use std::path::Path;

use firesteel_expr::{CastMode, Expr, cast, text};
use firesteel_types::{DataType, Field, MAX_PRECISION, Result, Settings, Value, bail, error};
use foldhash::{HashMap, HashSet};
use itertools::Itertools;
use percent_encoding::percent_decode_str;

use crate::listing::DataFile;

const NULL_VALUE: &str = "__HIVE_DEFAULT_PARTITION__";

fn escape(text: &str) -> String {
    let is_special = |letter: char| letter.is_ascii_control() || "\"#%'*/:=?\\{[]^".contains(letter);
    text.chars()
        .map(|letter| if is_special(letter) { format!("%{:02X}", letter as u8) } else { letter.into() })
        .collect()
}

/// The name of the folder for one value of a column. Null and the empty string share one.
pub fn partition_folder(column: &str, value: Option<&str>) -> String {
    format!("{}={}", escape(column), value.filter(|value| !value.is_empty()).map_or_else(|| NULL_VALUE.into(), escape))
}

/// The column and value that a folder's name stands for.
pub fn parse_partition_folder(name: &str) -> Option<(String, Option<String>)> {
    let unescape = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
    let (column, value) = name.split_once('=').filter(|(column, _)| !column.is_empty())?;
    Some((unescape(column), (value != NULL_VALUE && !value.is_empty()).then(|| unescape(value))))
}

/// The partition columns, and each file's values.
#[derive(Debug, Default)]
pub(crate) struct Partitioning {
    pub fields: Vec<Field>,
    pub values: Vec<Vec<Value>>,
}

fn name_of(path: &Path) -> std::borrow::Cow<'_, str> {
    path.file_name().unwrap_or_default().to_string_lossy()
}

fn folders_of(file: &Path, bases: &HashSet<&Path>) -> Vec<(String, Option<String>)> {
    let below_base = file.ancestors().skip(1).take_while(|folder| !bases.contains(folder));
    let mut found: Vec<_> = below_base.filter_map(|folder| parse_partition_folder(&name_of(folder))).collect();
    found.reverse();
    found
}

/// As in Spark, where there are partitions only their files are read, and elsewhere only a folder's own files.
pub(crate) fn keep_visible(files: &mut Vec<DataFile>, roots: &[DataFile], bases: &HashSet<&Path>) -> Result<()> {
    let table_folder = |file: &DataFile| {
        let below_base = file.location.path().ancestors().skip(1).take_while(|folder| !bases.contains(folder));
        below_base
            .filter(|folder| parse_partition_folder(&name_of(folder)).is_some())
            .last()?
            .parent()
            .map(Path::to_owned)
    };
    let tables: Vec<_> = files.iter().filter_map(table_folder).unique().take(2).collect();
    let roots: HashSet<&Path> = roots.iter().map(|root| root.location.path()).collect();
    match &tables[..] {
        [] => files.retain(|file| file.location.path().ancestors().take(2).any(|path| roots.contains(path))),
        [_] => files.retain(|file| table_folder(file).is_some()),
        [a, b, ..] => bail!(
            Analysis,
            "CONFLICTING_DIRECTORY_STRUCTURES",
            "{} and {} are partitioned apart. Read each and take their union, or set `basePath`.",
            a.display(),
            b.display()
        ),
    }
    Ok(())
}

fn type_of(value: &str, settings: &Settings) -> DataType {
    let digits = value.strip_prefix(['-', '+']).unwrap_or(value);
    let is_whole = !digits.is_empty() && digits.bytes().all(|byte| byte.is_ascii_digit());
    let is_number = digits.starts_with(|letter: char| letter.is_ascii_digit() || letter == '.')
        || ["NaN", "Infinity"].contains(&digits);
    match value.as_bytes() {
        _ if value.parse::<i32>().is_ok() => DataType::Int,
        _ if value.parse::<i64>().is_ok() => DataType::Long,
        _ if is_whole && digits.len() <= MAX_PRECISION.into() => DataType::Decimal(digits.len() as u8, 0),
        _ if is_number && text::parse_double(value).is_some() => DataType::Double,
        [_, _, _, _, b'-', _, _, b'-', _, _] if text::parse_date(value).is_some() => DataType::Date,
        [_, _, _, _, b'-', _, _, b'-', _, _, b' ', _, _, b':', _, _, b':', _, _]
        | [_, _, _, _, b'-', _, _, b'-', _, _, b' ', _, _, b':', _, _, b':', _, _, b'.', _]
            if text::parse_wall_clock(value).is_some() =>
        {
            settings.timestamp_type()
        }
        _ => DataType::String,
    }
}

/// The type that holds both without loss.
fn wider(a: DataType, b: DataType) -> DataType {
    use DataType::*;
    match (a, b) {
        (a, b) if a == b => a,
        (Int, wide @ (Long | Double | Decimal(..))) | (wide @ (Long | Double | Decimal(..)), Int) => wide,
        (Long, Decimal(digits, _)) | (Decimal(digits, _), Long) => Decimal(digits.max(20), 0),
        (Decimal(a, _), Decimal(b, _)) => Decimal(a.max(b), 0),
        (Date, moment) | (moment, Date) if moment.is_timestamp() => moment,
        _ => String,
    }
}

impl Partitioning {
    /// Folders at or above `bases` say nothing. A column that is in `schema` has the type given there.
    pub fn discover(files: &[DataFile], bases: &HashSet<&Path>, schema: &[Field], settings: &Settings) -> Result<Self> {
        let folders: Vec<_> = files.iter().map(|file| folders_of(file.location.path(), bases)).collect();
        let names = |index: usize| folders[index].iter().map(|(name, _)| name.to_lowercase()).collect_vec();
        if let Some(other) = (1..files.len()).find(|index| names(*index) != names(0)) {
            let (a, b) = (&files[0].location, &files[other].location);
            bail!(
                Analysis,
                "CONFLICTING_PARTITION_COLUMN_NAMES",
                "{a} and {b} are not partitioned by the same columns."
            );
        }
        let infers = settings.flag("spark.sql.sources.partitionColumnTypeInference.enabled");
        let mut found = Self { fields: Vec::new(), values: vec![Vec::new(); files.len()] };
        for (index, (name, _)) in folders.first().into_iter().flatten().enumerate() {
            let texts = folders.iter().filter_map(|folder| folder[index].1.as_deref()).unique();
            let field =
                schema.iter().find(|field| settings.names_match(&field.name, name)).cloned().unwrap_or_else(|| {
                    let inferred = texts
                        .clone()
                        .map(|text| if infers { type_of(text, settings) } else { DataType::String })
                        .reduce(wider);
                    Field::new(name.as_str(), inferred.unwrap_or(DataType::Null), true)
                });
            let values: HashMap<&str, Value> =
                texts.map(|text| Ok((text, partition_value(text, &field, settings)?))).collect::<Result<_>>()?;
            for (row, folder) in found.values.iter_mut().zip(&folders) {
                row.push(folder[index].1.as_deref().and_then(|text| values.get(text)).cloned().unwrap_or_default());
            }
            found.fields.push(field);
        }
        Ok(found)
    }
}

/// The value that a folder or a log gives as text.
pub fn partition_value(text: &str, field: &Field, settings: &Settings) -> Result<Value> {
    let value =
        cast(Expr::literal(text), &field.data_type.without_length_limits(), CastMode::Try, settings)?.constant()?;
    value.filter(|value| !value.is_null()).ok_or_else(|| {
        error!(
            Runtime,
            "INVALID_PARTITION_VALUE",
            "The partition column `{}` is {}, and `{text}` is not.",
            field.name,
            field.data_type.sql()
        )
    })
}
