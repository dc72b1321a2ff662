//! Functions on dates, times, timestamps and intervals.
//!
//! Calendar work is done on a wall clock. A `TIMESTAMP` is moved onto one by the session's zone, and a
//! `TIMESTAMP_NTZ` by UTC, so that one kernel serves both.

mod arithmetic;
mod construct;
mod epoch;
mod fields;
mod intervals;
mod operators;
mod text;
mod time_of_day;
mod truncate;

use firesteel_expr::prelude::*;

pub fn definitions() -> Vec<Definition> {
    let families = [
        arithmetic::definitions(),
        construct::definitions(),
        epoch::definitions(),
        fields::definitions(),
        intervals::definitions(),
        operators::definitions(),
        text::definitions(),
        time_of_day::definitions(),
        truncate::definitions(),
    ];
    families.into_iter().flatten().collect()
}

/// The zone whose clock shows an argument's values.
fn zone_of(call: &Call, argument: usize) -> Zone {
    if *call.type_of(argument) == DataType::TimestampNtz { Zone::utc() } else { call.settings.zone.clone() }
}

fn in_range<T>(value: Option<T>) -> Result<T> {
    value.ok_or_else(|| error!(Arithmetic, "DATETIME_OVERFLOW", "The result is beyond the range of dates and times."))
}

/// The instant at which a clock in `zone` shows `local`. In a repeated hour it keeps the offset that `near` has.
fn to_utc_near(zone: &Zone, local: i64, near: i64) -> i64 {
    let kept = local.wrapping_sub(zone.to_local(near).wrapping_sub(near));
    if zone.to_local(kept) == local { kept } else { zone.to_utc(local) }
}

/// An error under ANSI, and null otherwise.
fn null_unless<T>(ansi: bool, outcome: Result<T>) -> Result<Option<T>> {
    if ansi { outcome.map(Some) } else { Ok(outcome.ok()) }
}
