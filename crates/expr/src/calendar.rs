//! The proleptic Gregorian calendar over days since 1970, for every year that a date can hold.

pub const MICROS_PER_SECOND: i64 = 1_000_000;
pub const MICROS_PER_MINUTE: i64 = 60 * MICROS_PER_SECOND;
pub const MICROS_PER_HOUR: i64 = 60 * MICROS_PER_MINUTE;
pub const MICROS_PER_DAY: i64 = 24 * MICROS_PER_HOUR;

pub const MONTHS: [&str; 12] = [
    "January",
    "February",
    "March",
    "April",
    "May",
    "June",
    "July",
    "August",
    "September",
    "October",
    "November",
    "December",
];
pub const WEEKDAYS: [&str; 7] = ["Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday"];

const DAYS_PER_ERA: i64 = 146_097;
/// From 1 March of the year 0. Years that start in March have their leap day last.
const DAYS_TO_1970: i64 = 719_468;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Date {
    pub year: i32,
    pub month: i32,
    pub day: i32,
}

#[inline]
pub fn days_in_month(year: i32, month: i32) -> i32 {
    match month {
        2 => 28 + i32::from(year % 4 == 0 && (year % 100 != 0 || year % 400 == 0)),
        4 | 6 | 9 | 11 => 30,
        _ => 31,
    }
}

impl Date {
    #[inline]
    pub fn of(days: i32) -> Self {
        let shifted = i64::from(days) + DAYS_TO_1970;
        let (era, day_of_era) = (shifted.div_euclid(DAYS_PER_ERA) as i32, shifted.rem_euclid(DAYS_PER_ERA) as u32);
        let year = (day_of_era - day_of_era / 1460 + day_of_era / 36_524 - day_of_era / 146_096) / 365;
        let day_of_year = day_of_era - (365 * year + year / 4 - year / 100);
        let from_march = (5 * day_of_year + 2) / 153;
        let month = if from_march < 10 { from_march + 3 } else { from_march - 9 } as i32;
        let day = (day_of_year - (153 * from_march + 2) / 5 + 1) as i32;
        Self { year: era * 400 + year as i32 + i32::from(month <= 2), month, day }
    }

    /// Days since 1970, if there is such a date.
    #[inline]
    pub fn days(self) -> Option<i32> {
        let Self { year, month, day } = self;
        if !(1..=12).contains(&month) || !(1..=days_in_month(year, month)).contains(&day) {
            return None;
        }
        let year = i64::from(year) - i64::from(month <= 2);
        let (era, year) = (year.div_euclid(400), year.rem_euclid(400));
        let day_of_year = i64::from((153 * ((month + 9) % 12) + 2) / 5 + day - 1);
        i32::try_from(era * DAYS_PER_ERA + year * 365 + year / 4 - year / 100 + day_of_year - DAYS_TO_1970).ok()
    }

    pub fn day_of_year(self) -> i32 {
        (1..self.month).map(|month| days_in_month(self.year, month)).sum::<i32>() + self.day
    }
}

/// 0 for Monday.
#[inline]
pub fn weekday(days: i32) -> i32 {
    (i64::from(days) + 3).rem_euclid(7) as i32
}

/// A day past the end of the new month becomes its last.
pub fn add_months(days: i32, months: i32) -> Option<i32> {
    let date = Date::of(days);
    let total = i64::from(date.year) * 12 + i64::from(date.month - 1) + i64::from(months);
    let (year, month) = (total.div_euclid(12) as i32, total.rem_euclid(12) as i32 + 1);
    Date { year, month, day: date.day.min(days_in_month(year, month)) }.days()
}

/// A wall clock's day, and the microseconds since its midnight.
#[inline]
pub fn split(local_micros: i64) -> (i32, i64) {
    (local_micros.div_euclid(MICROS_PER_DAY) as i32, local_micros.rem_euclid(MICROS_PER_DAY))
}

#[inline]
pub fn join(days: i32, micros_of_day: i64) -> Option<i64> {
    i64::try_from(i128::from(days) * i128::from(MICROS_PER_DAY) + i128::from(micros_of_day)).ok()
}

/// Microseconds since midnight, if there is such a time.
#[inline]
pub fn time_of_day(hour: i64, minute: i64, second: i64) -> Option<i64> {
    let valid = (0..24).contains(&hour) && (0..60).contains(&minute) && (0..60).contains(&second);
    valid.then(|| hour * MICROS_PER_HOUR + minute * MICROS_PER_MINUTE + second * MICROS_PER_SECOND)
}

/// The present, in microseconds since 1970.
pub fn now() -> i64 {
    std::time::UNIX_EPOCH.elapsed().map_or(0, |elapsed| elapsed.as_micros() as i64)
}

/// Keeps so many digits of the second.
pub fn truncate_time(nanos: i64, digits: u8) -> i64 {
    nanos - nanos % 10i64.pow(9u32.saturating_sub(digits.into()))
}
