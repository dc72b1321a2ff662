//! Dates, times and timestamps in the forms that casts and literals take.

use std::ops::RangeInclusive;

use firesteel_types::Zone;

use super::{trim, write_padded};
use crate::calendar::{self, Date, MICROS_PER_HOUR, MICROS_PER_MINUTE, MICROS_PER_SECOND};

struct Cursor<'a>(&'a str);

impl Cursor<'_> {
    fn skip(&mut self, expected: char) -> bool {
        self.0.strip_prefix(expected).map(|rest| self.0 = rest).is_some()
    }

    fn digits(&mut self) -> &[u8] {
        let (digits, rest) = self.0.split_at(self.0.bytes().take_while(u8::is_ascii_digit).count());
        self.0 = rest;
        digits.as_bytes()
    }

    fn number(&mut self, widths: RangeInclusive<usize>) -> Option<i32> {
        let digits = Some(self.digits()).filter(|digits| widths.contains(&digits.len()))?;
        Some(digits.iter().fold(0, |value, byte| value * 10 + i32::from(byte - b'0')))
    }

    /// The date, and whether it was given down to the day.
    fn date(&mut self, year_width: usize) -> Option<(i32, bool)> {
        let negative = !self.skip('+') && self.skip('-');
        let year = self.number(4..=year_width)?;
        let month = if self.skip('-') { self.number(1..=2)? } else { 1 };
        let complete = self.skip('-');
        let day = if complete { self.number(1..=2)? } else { 1 };
        Some((Date { year: if negative { -year } else { year }, month, day }.days()?, complete))
    }

    /// Nanoseconds since midnight. Only a time with seconds may be followed by more text.
    fn time(&mut self) -> Option<i64> {
        let hour = self.number(1..=2)?;
        let minute = if self.skip(':') { self.number(1..=2)? } else { 0 };
        let second = if self.skip(':') { self.number(1..=2)? } else { self.0.is_empty().then_some(0)? };
        let fraction = if self.skip('.') { self.digits() } else { &[] };
        let nanos =
            (0..9).fold(0, |nanos, place| nanos * 10 + fraction.get(place).map_or(0, |byte| i64::from(byte - b'0')));
        Some(calendar::time_of_day(hour.into(), minute.into(), second.into())? * 1000 + nanos)
    }
}

/// A timestamp as it was written.
pub struct Moment {
    /// `None` for a time alone.
    pub days: Option<i32>,
    pub nanos_of_day: i64,
    pub zone: Option<Zone>,
}

pub fn parse_moment(text: &str) -> Option<Moment> {
    let mut cursor = Cursor(trim(text));
    let mut days = None;
    if !cursor.skip('T') && !cursor.0.trim_start_matches(|c: char| c.is_ascii_digit()).starts_with(':') {
        let (date, complete) = cursor.date(6)?;
        days = Some(date);
        if cursor.0.is_empty() {
            return Some(Moment { days, nanos_of_day: 0, zone: None });
        }
        (complete && (cursor.skip(' ') || cursor.skip('T'))).then_some(())?;
    }
    let nanos_of_day = cursor.time()?;
    let zone = if cursor.0.is_empty() { None } else { Some(Zone::parse(cursor.0.trim_start()).ok()?) };
    Some(Moment { days, nanos_of_day, zone })
}

#[inline]
fn pair(tens: u8, units: u8) -> Option<i32> {
    let (tens, units) = (tens.wrapping_sub(b'0'), units.wrapping_sub(b'0'));
    (tens < 10 && units < 10).then(|| i32::from(tens * 10 + units))
}

#[inline]
fn plain_date(text: &[u8]) -> Option<i32> {
    let [a, b, c, d, b'-', e, f, b'-', g, h] = *text else { return None };
    Date { year: pair(a, b)? * 100 + pair(c, d)?, month: pair(e, f)?, day: pair(g, h)? }.days()
}

/// The wall clock, for text in exactly the commonest form: `2024-01-31 23:59:59`.
#[inline]
pub fn parse_plain_timestamp(text: &[u8]) -> Option<i64> {
    let (date, &[b' ' | b'T', a, b, b':', c, d, b':', e, f]) = text.split_at_checked(10)? else { return None };
    let time = calendar::time_of_day(pair(a, b)?.into(), pair(c, d)?.into(), pair(e, f)?.into())?;
    Some(i64::from(plain_date(date)?) * calendar::MICROS_PER_DAY + time)
}

#[inline]
pub fn parse_date(text: &str) -> Option<i32> {
    plain_date(text.as_bytes()).or_else(|| {
        let mut cursor = Cursor(trim(text));
        let (days, complete) = cursor.date(7)?;
        (cursor.0.is_empty() || (complete && cursor.0.starts_with([' ', 'T']))).then_some(days)
    })
}

/// An instant. `zone` counts where the text names none.
#[inline]
pub fn parse_timestamp(text: &str, zone: &Zone) -> Option<i64> {
    if let Some(local) = parse_plain_timestamp(text.as_bytes()) {
        return Some(zone.to_utc(local));
    }
    let moment = parse_moment(text)?;
    let zone = moment.zone.as_ref().unwrap_or(zone);
    let days = moment.days.unwrap_or_else(|| calendar::split(zone.to_local(calendar::now())).0);
    let local = calendar::join(days, moment.nanos_of_day / 1000)?;
    local.checked_add(zone.to_utc(local).wrapping_sub(local))
}

/// A timestamp without a zone. One in the text is ignored.
#[inline]
pub fn parse_wall_clock(text: &str) -> Option<i64> {
    parse_plain_timestamp(text.as_bytes())
        .or_else(|| parse_moment(text).and_then(|moment| calendar::join(moment.days?, moment.nanos_of_day / 1000)))
}

/// Nanoseconds since midnight.
pub fn parse_time(text: &str) -> Option<i64> {
    const HALF_DAY: i64 = 12 * MICROS_PER_HOUR * 1000;
    let text = trim(text);
    let (clock, suffix) = text.split_at_checked(text.len().saturating_sub(2))?;
    let half = ["AM", "PM"].iter().position(|half| suffix.eq_ignore_ascii_case(half));
    let moment = parse_moment(if half.is_some() { clock } else { text })?;
    let nanos = (moment.days.is_none() && moment.zone.is_none()).then_some(moment.nanos_of_day)?;
    let on_the_dial = (1..=12).contains(&(nanos / (HALF_DAY / 12)));
    half.map_or(Some(nanos), |half| on_the_dial.then_some(nanos % HALF_DAY + half as i64 * HALF_DAY))
}

pub fn write_date(days: i32, out: &mut String) {
    let date = Date::of(days);
    if !(0..=9999).contains(&date.year) {
        out.push(if date.year < 0 { '-' } else { '+' });
    }
    write_padded(date.year.unsigned_abs().into(), 4, out);
    for part in [date.month, date.day] {
        out.push('-');
        write_padded(part as u64, 2, out);
    }
}

/// A point and the digits up to the last that is not zero, if there is one.
pub(super) fn write_fraction(nanos: u64, out: &mut String) {
    if nanos > 0 {
        out.push('.');
        write_padded(nanos, 9, out);
        out.truncate(out.trim_end_matches('0').len());
    }
}

pub fn write_time(nanos_of_day: i64, out: &mut String) {
    let micros = nanos_of_day / 1000;
    write_padded((micros / MICROS_PER_HOUR) as u64, 2, out);
    for unit in [MICROS_PER_MINUTE, MICROS_PER_SECOND] {
        out.push(':');
        write_padded((micros / unit % 60) as u64, 2, out);
    }
    write_fraction((nanos_of_day % 1_000_000_000) as u64, out);
}

pub fn write_timestamp(local_micros: i64, out: &mut String) {
    let (days, micros) = calendar::split(local_micros);
    write_date(days, out);
    out.push(' ');
    write_time(micros * 1000, out);
}
