//! Cuts a table into ranges of one column, where Spark cuts it. The first and last ranges are open, so no row is lost.

use firesteel_expr::text::{parse_date, parse_timestamp, write_date, write_timestamp};
use firesteel_functions_structured::Options;
use firesteel_types::{DataType, Result, Settings, bail};

use crate::columns::Described;

const MOST_RANGES: i128 = 100_000;

/// One condition for each partition. Nothing if no column is named.
pub(crate) fn conditions(options: &Options, columns: &[Described], settings: &Settings) -> Result<Vec<String>> {
    let bounds = [options.get("lowerBound"), options.get("upperBound")];
    let (name, bounds, count) = match (options.get("partitionColumn"), bounds, options.number::<i128>("numPartitions")?)
    {
        (None, [None, None], _) => return Ok(Vec::new()),
        (Some(name), [Some(lower), Some(upper)], Some(count @ 1..=MOST_RANGES)) => (name, [lower, upper], count),
        _ => bail!(
            IllegalArgument,
            "INVALID_OPTIONS.JDBC_PARTITIONS",
            "Give all or none of `partitionColumn`, `lowerBound`, `upperBound` and `numPartitions`, from 1 to {MOST_RANGES}."
        ),
    };
    let Some(column) = columns.iter().find(|it| settings.names_match(&it.field.name, name.trim_matches(['"', '`'])))
    else {
        bail!(Analysis, "UNRESOLVED_COLUMN.WITHOUT_SUGGESTION", "The partition column `{name}` is not in the table.");
    };
    let data_type = &column.field.data_type;
    let parse = |text: &str| match data_type {
        DataType::Date => parse_date(text).map(i128::from),
        _ if data_type.is_timestamp() => parse_timestamp(text, &settings.zone).map(i128::from),
        _ => text.trim().parse::<i64>().ok().filter(|_| data_type.is_numeric()).map(i128::from),
    };
    let (lower, upper) = match bounds.map(parse) {
        [Some(lower), Some(upper)] if lower <= upper => (lower, upper),
        _ => bail!(
            IllegalArgument,
            "INVALID_OPTIONS.JDBC_PARTITIONS",
            "`{name}` must be a number, date or timestamp, and `lowerBound` and `upperBound` two of its values, in order."
        ),
    };
    let count = count.min(upper - lower).max(1);
    let stride = (upper - lower) / count;
    let first = lower + (upper - lower - stride * count + 1) / 2;
    let edge = |index: i128| {
        let (value, mut text) = (first + index * stride, String::new());
        match data_type {
            DataType::Date => write_date(value as i32, &mut text),
            _ if data_type.is_timestamp() => write_timestamp(settings.zone.to_local(value as i64), &mut text),
            _ => return value.to_string(),
        }
        format!("'{text}'")
    };
    let key = &column.selected;
    let range = |index| match index {
        0 => format!("{key} < {} OR {key} IS NULL", edge(1)),
        _ if index == count - 1 => format!("{key} >= {}", edge(index)),
        _ => format!("{key} >= {} AND {key} < {}", edge(index), edge(index + 1)),
    };
    Ok((0..count).filter(|_| count > 1).map(range).collect())
}
