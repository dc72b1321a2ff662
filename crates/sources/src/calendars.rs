//! The hybrid calendar of Spark 2, Hive and ORC, which is Julian before 1582-10-15.
//!
//! A value is rebased so that it keeps its written date and time. Java's old classes also knew no zone's history before
//! 1900, and took its present standard offset for those years.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, make_array};
use arrow::datatypes::{Date32Type, TimestampMicrosecondType};
use firesteel_expr::calendar::Date;
use firesteel_functions_structured::Options;
use firesteel_types::{DataType, Result, Settings, Zone, bail};

/// 1582-10-15.
pub(crate) const FIRST_GREGORIAN_DAY: i32 = -141_427;
/// 1900-01-01, from when the two calendars agree on every instant.
pub(crate) const FIRST_AGREED_MICROS: i64 = -25_567 * DAY_MICROS;
pub(crate) const VERSION_KEY: &str = "org.apache.spark.version";
pub(crate) const LEGACY_KEY: &str = "org.apache.spark.legacyDateTime";
pub(crate) const ZONE_KEY: &str = "org.apache.spark.timeZone";
const DAY_MICROS: i64 = 86_400_000_000;
/// From 1 March of the Julian year -4800 to 1970.
const JULIAN_EPOCH_DAYS: i64 = 2_472_670;

fn to_gregorian_day(day: i32) -> i32 {
    if day >= FIRST_GREGORIAN_DAY {
        return day;
    }
    let days = i64::from(day) + JULIAN_EPOCH_DAYS;
    let years = (4 * days + 3).div_euclid(1461);
    let of_year = days - (1461 * years).div_euclid(4);
    let month = (5 * of_year + 2) / 153;
    let first = Date { year: (years - 4800 + month / 10) as i32, month: ((month + 2) % 12 + 1) as i32, day: 1 };
    // A leap day that only the Julian calendar has becomes 1 March.
    first.days().map_or(day, |first| first + (of_year - (153 * month + 2) / 5) as i32)
}

fn to_hybrid_day(day: i32) -> i32 {
    if day >= FIRST_GREGORIAN_DAY {
        return day;
    }
    let date = Date::of(day);
    let (years, month) = (i64::from(date.year) + 4800 - i64::from(date.month < 3), i64::from((date.month + 9) % 12));
    let days = i64::from(date.day) - 1 + (153 * month + 2) / 5 + 365 * years + years.div_euclid(4);
    // The ten days that the hybrid calendar skips become the day after.
    (days - JULIAN_EPOCH_DAYS).min(FIRST_GREGORIAN_DAY.into()) as i32
}

fn on_other_day(clock: i64, rebase: fn(i32) -> i32) -> i64 {
    let day = clock.div_euclid(DAY_MICROS) as i32;
    clock.saturating_add(i64::from(rebase(day) - day) * DAY_MICROS)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Rebase {
    FromHybrid,
    ToHybrid,
    /// Fails on a value on which the calendars differ.
    Refuse,
}

impl Rebase {
    /// What the user asks for where a file does not say: `LEGACY`, `EXCEPTION`, or by default `CORRECTED`.
    pub fn asked(
        options: &Options,
        option: &str,
        settings: &Settings,
        setting: &str,
        legacy: Self,
    ) -> Result<Option<Self>> {
        match options.get(option).or(settings.get(setting)).unwrap_or("CORRECTED").to_uppercase().as_str() {
            "CORRECTED" => Ok(None),
            "LEGACY" => Ok(Some(legacy)),
            "EXCEPTION" => Ok(Some(Self::Refuse)),
            other => bail!(
                IllegalArgument,
                "INVALID_CONF_VALUE.OUT_OF_RANGE_OF_OPTIONS",
                "`{option}` must be LEGACY, CORRECTED or EXCEPTION, not `{other}`."
            ),
        }
    }

    /// What a file needs, by the version of Spark that wrote it: those before `since` knew only the hybrid calendar.
    pub fn of_file(version: Option<&str>, since: &str, is_marked_legacy: bool, asked: Option<Self>) -> Option<Self> {
        version.map_or(asked, |version| (version < since || is_marked_legacy).then_some(Self::FromHybrid))
    }

    /// Changes the dates and instants at any depth in an array of the inside form.
    pub fn apply(self, array: &ArrayRef, data_type: &DataType, zone: &Zone) -> Result<ArrayRef> {
        let parts: Vec<DataType> = match data_type.stored() {
            DataType::Date => return self.dates(array),
            DataType::Timestamp => return self.instants(array, zone),
            _ if !data_type.contains(&|part| matches!(part, DataType::Date | DataType::Timestamp)) => {
                return Ok(array.clone());
            }
            DataType::Array(element, _) => vec![(**element).clone()],
            DataType::Struct(fields) => fields.iter().map(|field| field.data_type.clone()).collect(),
            DataType::Map(key, value, _) => {
                let field = |data_type: &DataType| firesteel_types::Field::new("", data_type.clone(), true);
                vec![DataType::structure([field(key), field(value)])]
            }
            _ => return Ok(array.clone()),
        };
        let data = array.to_data();
        let child = |(child, part): (&arrow::array::ArrayData, _)| {
            Ok(self.apply(&make_array(child.clone()), part, zone)?.to_data())
        };
        let children = data.child_data().iter().zip(&parts).map(child).collect::<Result<_>>()?;
        Ok(make_array(data.into_builder().child_data(children).build()?))
    }

    pub fn dates(self, array: &ArrayRef) -> Result<ArrayRef> {
        let days = array.as_primitive::<Date32Type>();
        Ok(match self {
            _ if arrow::compute::min(days).is_none_or(|first| first >= FIRST_GREGORIAN_DAY) => array.clone(),
            Self::FromHybrid => Arc::new(days.unary::<_, Date32Type>(to_gregorian_day)),
            Self::ToHybrid => Arc::new(days.unary::<_, Date32Type>(to_hybrid_day)),
            Self::Refuse => return ambiguous(),
        })
    }

    pub fn instants(self, array: &ArrayRef, zone: &Zone) -> Result<ArrayRef> {
        let instants = array.as_primitive::<TimestampMicrosecondType>();
        if arrow::compute::min(instants).is_none_or(|first| first >= FIRST_AGREED_MICROS) {
            return Ok(array.clone());
        } else if self == Self::Refuse {
            return ambiguous();
        }
        let standard = standard_offset(zone);
        let rebased = instants.unary::<_, TimestampMicrosecondType>(|instant| match self {
            _ if instant >= FIRST_AGREED_MICROS => instant,
            Self::ToHybrid => on_other_day(zone.to_local(instant), to_hybrid_day).saturating_sub(standard),
            _ => zone.to_utc(on_other_day(instant.saturating_add(standard), to_gregorian_day)),
        });
        Ok(Arc::new(rebased.with_data_type(array.data_type().clone())))
    }
}

/// In microseconds: the lesser of a winter's and a summer's, in 2030.
pub(crate) fn standard_offset(zone: &Zone) -> i64 {
    let offset = |day: i64| zone.to_local(day * DAY_MICROS) - day * DAY_MICROS;
    offset(21_915).min(offset(22_096))
}

fn ambiguous<T>() -> Result<T> {
    bail!(
        Upgrade,
        "INCONSISTENT_BEHAVIOR_CROSS_VERSION.READ_ANCIENT_DATETIME",
        "A date before 1582-10-15 or a timestamp before 1900 depends on the calendar, and the rebase mode is EXCEPTION. \
         Set it to LEGACY for the calendar of Spark 2 and Hive, or to CORRECTED."
    )
}
