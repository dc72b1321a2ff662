//! Reads a datetime by a pattern, strictly: every field must be in range and agree with the others.

use firesteel_types::Zone;

use super::format::ERAS;
use super::{Part, Pattern, zones};
use crate::calendar::{self, Date, MONTHS, WEEKDAYS};
use crate::text::{Moment, parse_plain_timestamp};

#[derive(Clone, Default)]
struct Fields {
    era: Option<i32>,
    year: Option<i32>,
    month: Option<i32>,
    day: Option<i32>,
    day_of_year: Option<i32>,
    weekday: Option<i32>,
    hour: Option<i32>,
    hour_of_half: Option<i32>,
    half: Option<i32>,
    minute: Option<i32>,
    second: Option<i32>,
    nanos: Option<i32>,
    zone: Option<Zone>,
}

#[inline]
fn set(field: &mut Option<i32>, value: i32) -> Option<()> {
    (*field.get_or_insert(value) == value).then_some(())
}

/// The least and most digits of a numeric field.
#[inline]
fn widths(part: &Part) -> Option<(usize, usize)> {
    match *part {
        Part::Field(b'S', count) => Some((1, count)),
        Part::Field(b'y', count) if count != 2 => Some((count, 9)),
        Part::Field(b'D', count @ 2..) => Some((count, 3)),
        Part::Field(b'y' | b'M' | b'L' | b'd' | b'D' | b'H' | b'h' | b'K' | b'k' | b'm' | b's', count) if count < 3 => {
            Some((count, if count == 1 { 9 } else { 2 }))
        }
        _ => None,
    }
}

#[inline]
fn strip_text<'a>(text: &'a str, expected: &str) -> Option<&'a str> {
    text.split_at_checked(expected.len())
        .filter(|(start, _)| start.eq_ignore_ascii_case(expected))
        .map(|(_, rest)| rest)
}

impl Pattern {
    pub fn parse(&self, text: &str) -> Option<Moment> {
        let mut fields = Fields::default();
        let rest = self.read_parts(&self.parts, text, &mut fields)?;
        (rest.is_empty() || self.lenient).then(|| fields.resolve())?
    }

    pub fn parse_date(&self, text: &str) -> Option<i32> {
        self.parse(text)?.days
    }

    /// An instant. `zone` counts where the text names none.
    #[inline]
    pub fn parse_timestamp(&self, text: &str, zone: &Zone) -> Option<i64> {
        if self.plain
            && text.as_bytes().get(10) == Some(&b' ')
            && let Some(local) = parse_plain_timestamp(text.as_bytes())
        {
            return Some(zone.to_utc(local));
        }
        let moment = self.parse(text)?;
        Some(moment.zone.as_ref().unwrap_or(zone).to_utc(calendar::join(moment.days?, moment.nanos_of_day / 1000)?))
    }

    pub fn parse_wall_clock(&self, text: &str) -> Option<i64> {
        self.parse(text).and_then(|moment| calendar::join(moment.days?, moment.nanos_of_day / 1000))
    }

    fn read_parts<'a>(&self, parts: &[Part], mut text: &'a str, fields: &mut Fields) -> Option<&'a str> {
        for (index, part) in parts.iter().enumerate() {
            text = match part {
                Part::Text(expected) => strip_text(text, expected)?,
                Part::Optional(parts) => {
                    let mut attempt = fields.clone();
                    self.read_parts(parts, text, &mut attempt).inspect(|_| *fields = attempt).unwrap_or(text)
                }
                Part::Field(letter, count) => match widths(part) {
                    Some(widths) => self.read_number(*letter, widths, &parts[index + 1..], text, fields)?,
                    None => self.read_words(*letter, *count, text, fields)?,
                },
            };
        }
        Some(text)
    }

    #[inline]
    fn read_number<'a>(
        &self,
        letter: u8,
        (least, most): (usize, usize),
        later: &[Part],
        text: &'a str,
        fields: &mut Fields,
    ) -> Option<&'a str> {
        let signed = letter == b'y' && most > 2 && (text.starts_with('-') || (least >= 4 && text.starts_with('+')));
        let (sign, text) = text.split_at(signed.into());
        let available = text.bytes().take_while(u8::is_ascii_digit).count();
        // A field of open width leaves their digits to the fixed ones that follow it directly, as in `yyyyMMdd`.
        let reserved =
            || later.iter().map_while(widths).take_while(|(least, most)| least == most).map(|(width, _)| width).sum();
        let width = match self.lenient {
            true if later.first().and_then(widths).is_none() => available.clamp(1, 9),
            _ if least == most || letter == b'S' => available.clamp(least, most),
            _ => available.saturating_sub(reserved()).clamp(least, most),
        };
        let needs_sign = letter == b'y' && least >= 4 && width > least && !self.lenient;
        if width > available || (needs_sign && !signed) || (sign == "+" && !needs_sign) {
            return None;
        }
        let value = text.bytes().take(width).fold(0, |value, byte| value * 10 + i32::from(byte - b'0'));
        let within = |least: i32, most: i32| (least..=most).contains(&value).then_some(value);
        match letter {
            b'y' if most == 2 && width == 2 => {
                let is_last_century =
                    self.lenient && 2000 + value > Date::of(calendar::split(calendar::now()).0).year + 20;
                set(&mut fields.year, value + if is_last_century { 1900 } else { 2000 })
            }
            b'y' => set(&mut fields.year, if sign == "-" { -value } else { value }),
            b'M' | b'L' => set(&mut fields.month, value),
            b'd' => set(&mut fields.day, value),
            b'D' => set(&mut fields.day_of_year, within(1, 366)?),
            b'H' => set(&mut fields.hour, value),
            b'k' => set(&mut fields.hour, within(1, 24)? % 24),
            b'K' => set(&mut fields.hour_of_half, within(0, 11)?),
            b'h' => set(&mut fields.hour_of_half, within(1, 12)? % 12),
            b'm' => set(&mut fields.minute, value),
            b's' => set(&mut fields.second, value),
            _ if self.lenient => set(&mut fields.nanos, within(0, 999)? * 1_000_000),
            _ => set(&mut fields.nanos, value * 10i32.pow(9 - width as u32)),
        }?;
        Some(&text[width..])
    }

    fn read_words<'a>(&self, letter: u8, count: usize, text: &'a str, fields: &mut Fields) -> Option<&'a str> {
        let (names, field, first): (&[&str], _, _) = match letter {
            b'M' | b'L' => (&MONTHS, &mut fields.month, 1),
            b'E' => (&WEEKDAYS, &mut fields.weekday, 0),
            b'a' => (&["AM", "PM"], &mut fields.half, 0),
            b'G' => (&ERAS[usize::from(count == 4)], &mut fields.era, 0),
            _ => {
                let (zone, length) = zones::parse(letter, count, text)?;
                fields.zone = Some(zone);
                return Some(&text[length..]);
            }
        };
        let strip_name = |name: &str| {
            let full = || strip_text(text, name).filter(|_| count == 4 || self.lenient);
            full().or_else(|| strip_text(text, name.get(..3).unwrap_or(name)).filter(|_| count < 4 || self.lenient))
        };
        let (index, rest) = names.iter().enumerate().find_map(|(index, name)| Some((index, strip_name(name)?)))?;
        set(field, first + index as i32).map(|()| rest)
    }
}

impl Fields {
    fn resolve(mut self) -> Option<Moment> {
        let year = self.year.map_or(1970, |year| if self.era == Some(0) { 1 - year } else { year });
        if let Some(day_of_year) = self.day_of_year {
            let date = Date::of(Date { year, month: 1, day: 1 }.days()?.checked_add(day_of_year - 1)?);
            (date.year == year).then_some(())?;
            set(&mut self.month, date.month)?;
            set(&mut self.day, date.day)?;
        }
        let days = Date { year, month: self.month.unwrap_or(1), day: self.day.unwrap_or(1) }.days()?;
        if let Some(hour) = self.hour {
            set(&mut self.half, hour / 12)?;
            set(&mut self.hour_of_half, hour % 12)?;
        }
        let hour = self.half.unwrap_or(0) * 12 + self.hour_of_half.unwrap_or(0);
        let micros =
            calendar::time_of_day(hour.into(), self.minute.unwrap_or(0).into(), self.second.unwrap_or(0).into())?;
        Some(Moment {
            days: Some(days),
            nanos_of_day: micros * 1000 + i64::from(self.nanos.unwrap_or(0)),
            zone: self.zone,
        })
    }
}
