//! The present, counts since 1970, and moves between time zones.

use firesteel_expr::calendar::{self, MICROS_PER_SECOND};
use firesteel_expr::decimal;
use firesteel_expr::prelude::*;

use crate::in_range;

fn present(name: &'static str, result: DataType, value: fn(i64, &Zone) -> i64) -> Definition {
    scalar(name).arity(0..=0).bind(move |call| {
        let zone = call.settings.zone.clone();
        Ok(call.of_clock(result.clone(), move |now| value(now, &zone)))
    })
}

fn count_of<const UNIT: i64>(name: &'static str, doc: &'static str) -> Definition {
    scalar(name)
        .doc(doc)
        .takes([ANY_TIMESTAMP])
        .exact()
        .returns(LONG)
        .kernel(kernel!(|micros: i64| micros.div_euclid(UNIT)))
}

fn from_count(name: &'static str, doc: &'static str, unit: i64) -> Definition {
    scalar(name).doc(doc).takes([INTEGRAL]).bind(move |mut call| {
        call.expect(0, LONG)?;
        Ok(call.strict(TIMESTAMP, kernel!(|count: i64| in_range(count.checked_mul(unit))?)))
    })
}

fn zone_shift(name: &'static str, shift: fn(&Zone, i64) -> i64) -> Definition {
    scalar(name).takes([TIMESTAMP, STRING]).returns(TIMESTAMP).prepare(move |call| {
        let zones = call.prepared(1, Zone::parse);
        Ok(kernel!(|micros: i64, zone: &str| shift(&*zones.get(zone)?, micros)))
    })
}

pub(crate) fn definitions() -> Vec<Definition> {
    vec![
        present("current_timestamp", DataType::Timestamp, |now, _| now).aliases(&["now"]).doc("When the query began."),
        present("localtimestamp", DataType::TimestampNtz, |now, zone| zone.to_local(now))
            .doc("The wall clock when the query began."),
        present("current_date", DataType::Date, |now, zone| calendar::split(zone.to_local(now)).0.into())
            .aliases(&["curdate"])
            .titled("current_date")
            .doc("The date when the query began."),
        scalar("current_timezone")
            .doc("The session's time zone.")
            .arity(0..=0)
            .bind(|call| Ok(Expr::literal(call.settings.zone.name()))),
        count_of::<MICROS_PER_SECOND>("unix_seconds", "The seconds since 1970."),
        count_of::<1000>("unix_millis", "The milliseconds since 1970."),
        count_of::<1>("unix_micros", "The microseconds since 1970."),
        count_of::<MICROS_PER_SECOND>("timestamp_ntz_to_long", ""),
        from_count("timestamp_millis", "The timestamp so many milliseconds after 1970.", 1000),
        from_count("timestamp_micros", "The timestamp so many microseconds after 1970.", 1),
        scalar("timestamp_seconds")
            .doc("The timestamp so many seconds after 1970.")
            .takes([NUMERIC])
            .bind(from_seconds),
        scalar("unix_date").doc("The days since 1970.").takes([DATE]).returns(INT).kernel(kernel!(|days: i32| days)),
        scalar("date_from_unix_date")
            .doc("The date so many days after 1970.")
            .takes([INT])
            .returns(DATE)
            .kernel(kernel!(|days: i32| days)),
        zone_shift("from_utc_timestamp", Zone::to_local)
            .doc("What a clock in the zone shows when one in UTC shows this."),
        zone_shift("to_utc_timestamp", Zone::to_utc).doc("What a clock in UTC shows when one in the zone shows this."),
        scalar("convert_timezone")
            .doc("Moves a wall clock from one zone, or the session's, to another.")
            .title(|name, args| {
                format!("{name}({}{})", if args.len() == 2 { "current_timezone(), " } else { "" }, args.join(", "))
            })
            .arity(2..=3)
            .bind(|mut call| {
                if call.args.len() == 2 {
                    call.args.insert(0, Expr::literal(call.settings.zone.name()));
                }
                call.expect_all(&[STRING, STRING, TIMESTAMP_NTZ])?;
                let (sources, targets) = (call.prepared(0, Zone::parse), call.prepared(1, Zone::parse));
                let kernel = kernel!(|from: &str, to: &str, local: i64| targets
                    .get(to)?
                    .to_local(sources.get(from)?.to_utc(local)));
                Ok(call.strict(TIMESTAMP_NTZ, kernel))
            }),
    ]
}

fn from_seconds(mut call: Call) -> Result<Expr> {
    if let DataType::Decimal(_, scale) = *call.type_of(0) {
        let extra = 6 - i32::from(scale);
        return Ok(call.strict(
            TIMESTAMP,
            kernel!(|seconds: i128| {
                let exact =
                    decimal::shift(seconds, extra).filter(|micros| decimal::shift(*micros, -extra) == Some(seconds));
                in_range(exact.and_then(|micros| i64::try_from(micros).ok()))?
            }),
        ));
    }
    if call.type_of(0).is_floating() {
        call.expect(0, DOUBLE)?;
        return Ok(call
            .strict(TIMESTAMP, kernel!(|seconds: f64| seconds.is_finite().then_some((seconds * 1e6) as i64)))
            .with_nullable(true));
    }
    call.expect(0, LONG)?;
    Ok(call.strict(TIMESTAMP, kernel!(|seconds: i64| in_range(seconds.checked_mul(MICROS_PER_SECOND))?)))
}
