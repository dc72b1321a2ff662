//! Writes a datetime by a pattern, with English names.

use firesteel_types::{Result, Zone};

use super::{Part, Pattern, zones};
use crate::calendar::{self, Date, MICROS_PER_HOUR, MICROS_PER_MINUTE, MICROS_PER_SECOND, MONTHS, WEEKDAYS};
use crate::text::write_padded;

struct Fields<'a> {
    instant: i64,
    zone: &'a Zone,
    days: i32,
    date: Date,
    micros: i64,
}

impl Pattern {
    /// Writes an instant as a clock in `zone` shows it. For a wall clock, pass UTC.
    pub fn format(&self, instant: i64, zone: &Zone, out: &mut String) -> Result<()> {
        let (days, micros) = calendar::split(zone.to_local(instant));
        self.write_parts(&self.parts, &Fields { instant, zone, days, date: Date::of(days), micros }, out)
    }

    fn write_parts(&self, parts: &[Part], fields: &Fields, out: &mut String) -> Result<()> {
        for part in parts {
            match part {
                Part::Text(text) => out.push_str(text),
                Part::Optional(parts) => self.write_parts(parts, fields, out)?,
                Part::Field(b'z', count) => zones::write_name(fields.zone, fields.instant, *count == 4, out)?,
                Part::Field(letter, count) => match self.number(*letter, *count, fields) {
                    Some(number) => {
                        if number < 0
                            || (*letter == b'y' && !self.lenient && *count >= 4 && number >= 10i64.pow(*count as u32))
                        {
                            out.push(if number < 0 { '-' } else { '+' });
                        }
                        write_padded(number.unsigned_abs(), *count, out);
                    }
                    None => write_words(*letter, *count, fields, out),
                },
            }
        }
        Ok(())
    }

    #[inline]
    fn number(&self, letter: u8, count: usize, fields: &Fields) -> Option<i64> {
        let (date, hour) = (fields.date, fields.micros / MICROS_PER_HOUR);
        let year = if (self.has_era || self.lenient) && date.year < 1 { 1 - date.year } else { date.year };
        Some(match letter {
            b'y' if count == 2 => (year.abs() % 100).into(),
            b'y' => year.into(),
            b'M' | b'L' if count <= 2 => date.month.into(),
            b'q' | b'Q' if count <= 2 => ((date.month + 2) / 3).into(),
            b'd' => date.day.into(),
            b'D' => date.day_of_year().into(),
            b'F' if self.lenient => ((date.day - 1) / 7 + 1).into(),
            b'u' => (calendar::weekday(fields.days) + 1).into(),
            b'W' => ((date.day - 1 + 6 - days_since_sunday(fields.days)) / 7 + 1).into(),
            b'w' => ((end_of_week(fields.days).day_of_year() - 1) / 7 + 1).into(),
            b'Y' if count == 2 => (end_of_week(fields.days).year.abs() % 100).into(),
            b'Y' => end_of_week(fields.days).year.into(),
            b'S' if self.lenient => fields.micros % MICROS_PER_SECOND / 1000,
            b'F' => ((date.day - 1) % 7 + 1).into(),
            b'H' => hour,
            b'k' => (hour + 23) % 24 + 1,
            b'K' => hour % 12,
            b'h' => (hour + 11) % 12 + 1,
            b'm' => fields.micros / MICROS_PER_MINUTE % 60,
            b's' => fields.micros / MICROS_PER_SECOND % 60,
            b'S' => fields.micros % MICROS_PER_SECOND * 1000 / 10i64.pow(9 - count as u32),
            _ => return None,
        })
    }
}

fn days_since_sunday(days: i32) -> i32 {
    (calendar::weekday(days) + 1) % 7
}

/// Spark 2's weeks are those of the US: each starts on a Sunday, and belongs to the year of its Saturday.
fn end_of_week(days: i32) -> Date {
    Date::of(days.saturating_add(6 - days_since_sunday(days)))
}

pub(super) const ERAS: [[&str; 2]; 2] = [["BC", "AD"], ["Before Christ", "Anno Domini"]];

fn write_words(letter: u8, count: usize, fields: &Fields, out: &mut String) {
    const QUARTERS: [[&str; 4]; 2] =
        [["Q1", "Q2", "Q3", "Q4"], ["1st quarter", "2nd quarter", "3rd quarter", "4th quarter"]];
    let (full, month) = (count == 4, fields.date.month as usize - 1);
    let cut = |name: &'static str| if full { name } else { &name[..3] };
    out.push_str(match letter {
        b'G' => ERAS[usize::from(full)][usize::from(fields.date.year > 0)],
        b'M' | b'L' => cut(MONTHS[month]),
        b'q' | b'Q' => QUARTERS[usize::from(full)][month / 3],
        b'E' => cut(WEEKDAYS[calendar::weekday(fields.days) as usize]),
        b'a' if fields.micros < 12 * MICROS_PER_HOUR => "AM",
        b'a' => "PM",
        b'V' => fields.zone.name(),
        _ => return zones::write_offset(letter, count, fields.zone.offset_at(fields.instant), out),
    });
}
