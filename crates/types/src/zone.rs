//! Time zones, by the names that Java takes.

use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, OnceLock};

use jiff::Timestamp;
use jiff::tz::{AmbiguousOffset, Offset, TimeZone};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::{Result, error};

const MICROS_PER_SECOND: i64 = 1_000_000;
/// The Gregorian calendar, and so every rule for daylight saving, repeats after 400 years.
const SECONDS_PER_ERA: i64 = 146_097 * 86_400;

const SHORT_NAMES: [(&str, &str); 28] = [
    ("ACT", "Australia/Darwin"),
    ("AET", "Australia/Sydney"),
    ("AGT", "America/Argentina/Buenos_Aires"),
    ("ART", "Africa/Cairo"),
    ("AST", "America/Anchorage"),
    ("BET", "America/Sao_Paulo"),
    ("BST", "Asia/Dhaka"),
    ("CAT", "Africa/Harare"),
    ("CNT", "America/St_Johns"),
    ("CST", "America/Chicago"),
    ("CTT", "Asia/Shanghai"),
    ("EAT", "Africa/Addis_Ababa"),
    ("ECT", "Europe/Paris"),
    ("EST", "-05:00"),
    ("HST", "-10:00"),
    ("IET", "America/Indiana/Indianapolis"),
    ("IST", "Asia/Kolkata"),
    ("JST", "Asia/Tokyo"),
    ("MIT", "Pacific/Apia"),
    ("MST", "-07:00"),
    ("NET", "Asia/Yerevan"),
    ("NST", "Pacific/Auckland"),
    ("PLT", "Asia/Karachi"),
    ("PNT", "America/Phoenix"),
    ("PRT", "America/Puerto_Rico"),
    ("PST", "America/Los_Angeles"),
    ("SST", "Pacific/Guadalcanal"),
    ("VST", "Asia/Ho_Chi_Minh"),
];

/// The days from 1970 on that have an entry in a zone's table, and the look-ups after which making it pays.
const TABLE_DAYS: usize = 32_768;
const LOOKUPS_BEFORE_TABLE: u32 = 1000;
const UNSTEADY: i32 = i32::MIN;

/// The offset on each day that is more than a day from any change of the clocks.
#[derive(Default)]
struct SteadyDays {
    lookups: AtomicU32,
    offsets: OnceLock<Box<[i32]>>,
}

impl PartialEq for Zone {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

impl Serialize for Zone {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.name.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Zone {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::parse(&String::deserialize(deserializer)?).map_err(serde::de::Error::custom)
    }
}

impl std::fmt::Debug for Zone {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.name)
    }
}

#[derive(Clone)]
pub struct Zone {
    name: Arc<str>,
    rules: TimeZone,
    fixed_seconds: Option<i32>,
    steady: Arc<SteadyDays>,
}

impl Zone {
    pub fn utc() -> Self {
        Self { name: "UTC".into(), rules: TimeZone::UTC, fixed_seconds: Some(0), steady: Arc::default() }
    }

    pub fn parse(name: &str) -> Result<Self> {
        let full = SHORT_NAMES.iter().find(|(short, _)| *short == name).map_or(name, |(_, full)| full);
        let (rules, fixed_seconds) = match fixed_offset(full) {
            Some(offset) => (Some(TimeZone::fixed(offset)), Some(offset.seconds())),
            None => (TimeZone::get(full).ok().filter(|rules| rules.iana_name() == Some(full)), None),
        };
        let rules = rules.ok_or_else(|| {
            error!(
                DateTime,
                "INVALID_TIMEZONE",
                "`{name}` is no time zone. Give a region such as `Europe/Paris`, or an offset such as `+01:00`."
            )
        })?;
        Ok(Self { name: name.into(), rules, fixed_seconds, steady: Arc::default() })
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn rules(&self) -> &TimeZone {
        &self.rules
    }

    /// The offset around an instant or a wall clock, if it is quick to tell.
    #[inline]
    fn steady_offset(&self, micros: i64) -> Option<i32> {
        self.fixed_seconds.or_else(|| {
            let offsets = self.steady.offsets.get().map(|offsets| &**offsets).or_else(|| self.table_once_it_pays())?;
            let day = micros as u64 / (86_400 * MICROS_PER_SECOND as u64);
            offsets.get(day as usize).copied().filter(|offset| *offset != UNSTEADY)
        })
    }

    fn table_once_it_pays(&self) -> Option<&[i32]> {
        let table = || {
            let (mut offsets, mut offset) =
                (Vec::with_capacity(TABLE_DAYS), self.rules.to_offset(Timestamp::UNIX_EPOCH));
            // A change just before 1970 still bears on the first days.
            offsets.resize(2, UNSTEADY);
            for change in self
                .rules
                .following(Timestamp::UNIX_EPOCH)
                .take_while(|change| change.timestamp().as_second() / 86_400 <= TABLE_DAYS as i64)
            {
                let day = (change.timestamp().as_second() / 86_400) as usize;
                offsets.resize(offsets.len().max(day.saturating_sub(1)), offset.seconds());
                offsets.resize(day + 2, UNSTEADY);
                offset = change.offset();
            }
            offsets.resize(TABLE_DAYS, offset.seconds());
            offsets.into()
        };
        let pays = self.steady.lookups.fetch_add(1, Ordering::Relaxed) >= LOOKUPS_BEFORE_TABLE;
        pays.then(|| &**self.steady.offsets.get_or_init(table))
    }

    /// Seconds east of UTC at an instant.
    #[inline]
    pub fn offset_at(&self, utc_micros: i64) -> i32 {
        self.steady_offset(utc_micros).unwrap_or_else(|| self.rules.to_offset(within_range(utc_micros)).seconds())
    }

    #[inline]
    pub fn to_local(&self, utc_micros: i64) -> i64 {
        utc_micros.wrapping_add(i64::from(self.offset_at(utc_micros)) * MICROS_PER_SECOND)
    }

    /// As in Java, a repeated hour takes its first meaning, and a skipped hour moves forward.
    #[inline]
    pub fn to_utc(&self, local_micros: i64) -> i64 {
        let seconds = self.steady_offset(local_micros).unwrap_or_else(|| {
            match self.rules.to_ambiguous_timestamp(Offset::UTC.to_datetime(within_range(local_micros))).offset() {
                AmbiguousOffset::Unambiguous { offset } => offset.seconds(),
                AmbiguousOffset::Gap { before, .. } | AmbiguousOffset::Fold { before, .. } => before.seconds(),
            }
        });
        local_micros.wrapping_sub(i64::from(seconds) * MICROS_PER_SECOND)
    }
}

/// An instant with the same offset, inside the years that `jiff` covers.
fn within_range(micros: i64) -> Timestamp {
    let seconds = micros.div_euclid(MICROS_PER_SECOND).max(-4 * SECONDS_PER_ERA);
    let seconds = if seconds > SECONDS_PER_ERA { SECONDS_PER_ERA + seconds % SECONDS_PER_ERA } else { seconds };
    Timestamp::from_second(seconds).unwrap_or_default()
}

fn fixed_offset(name: &str) -> Option<Offset> {
    if matches!(name, "Z" | "UTC" | "GMT" | "UT" | "Etc/UTC" | "Etc/GMT") {
        return Some(Offset::UTC);
    }
    let signed = ["UTC", "GMT", "UT"].iter().find_map(|prefix| name.strip_prefix(prefix)).unwrap_or(name);
    let (sign, digits) =
        signed.strip_prefix('+').map(|rest| (1, rest)).or(signed.strip_prefix('-').map(|rest| (-1, rest)))?;
    if !digits.bytes().all(|byte| byte.is_ascii_digit() || byte == b':') {
        return None;
    }
    let parts: Vec<&str> = match digits.len() {
        4 | 6 if !digits.contains(':') => (0..digits.len()).step_by(2).map(|start| &digits[start..start + 2]).collect(),
        _ => digits.split(':').collect(),
    };
    let mut seconds = 0;
    for (index, part) in parts.iter().enumerate() {
        let count = part.parse::<i32>().ok().filter(|count| part.len() <= 2 && *count < 60)?;
        seconds += count * [3600, 60, 1].get(index)?;
    }
    Offset::from_seconds(sign * seconds).ok().filter(|_| seconds <= 18 * 3600)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_table_agrees_with_the_rules() {
        for name in ["America/New_York", "Pacific/Apia", "Australia/Lord_Howe", "Africa/Casablanca", "Asia/Tokyo"] {
            let with_table = Zone::parse(name).unwrap();
            for micros in (-100..TABLE_DAYS as i64 * 4).map(|step| step * 22_000 * MICROS_PER_SECOND) {
                let without = Zone { steady: Arc::default(), ..with_table.clone() };
                assert_eq!(with_table.to_local(micros), without.to_local(micros), "{name} at {micros}");
                assert_eq!(with_table.to_utc(micros), without.to_utc(micros), "{name} at {micros}");
            }
        }
    }
}
