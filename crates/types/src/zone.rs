//! Time zones, by the names that Java takes.

use std::sync::Arc;

use jiff::Timestamp;
use jiff::tz::{AmbiguousOffset, Offset, TimeZone};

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

#[derive(Clone, Debug, PartialEq)]
pub struct Zone {
    name: Arc<str>,
    rules: TimeZone,
    fixed_seconds: Option<i32>,
}

impl Zone {
    pub fn utc() -> Self {
        Self { name: "UTC".into(), rules: TimeZone::UTC, fixed_seconds: Some(0) }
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
        Ok(Self { name: name.into(), rules, fixed_seconds })
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn rules(&self) -> &TimeZone {
        &self.rules
    }

    /// Seconds east of UTC at an instant.
    #[inline]
    pub fn offset_at(&self, utc_micros: i64) -> i32 {
        self.fixed_seconds.unwrap_or_else(|| self.rules.to_offset(within_range(utc_micros)).seconds())
    }

    #[inline]
    pub fn to_local(&self, utc_micros: i64) -> i64 {
        utc_micros.wrapping_add(i64::from(self.offset_at(utc_micros)) * MICROS_PER_SECOND)
    }

    /// As in Java, a repeated hour takes its first meaning, and a skipped hour moves forward.
    #[inline]
    pub fn to_utc(&self, local_micros: i64) -> i64 {
        let seconds = self.fixed_seconds.unwrap_or_else(|| {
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
