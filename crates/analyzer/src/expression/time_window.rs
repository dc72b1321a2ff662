//! `window(time, length, slide, start)`: a row for each tumbling or sliding window that a time falls in.

use firesteel_expr::{Expr, interval_literal};
use firesteel_logical::Node;
use firesteel_plan as ast;
use firesteel_types::{DataType, DayTimeUnit, Literal, Result, Value, bail, error};

use super::{Resolved, SESSION_COLUMN};
use crate::Analyzer;
use crate::hoisted::Item;

const WINDOW_COLUMN: &str = "window";
const MAX_OVERLAPPING_WINDOWS: i64 = 100_000;

impl Analyzer<'_> {
    /// A window that is a key of `GROUP BY` is known to the select list as the column `window` or `session_window`.
    pub(crate) fn name_time_windows(&mut self, grouping: Option<&ast::Grouping>) -> Result<()> {
        let Some(ast::Grouping::Items(items)) = grouping else { return Ok(()) };
        for item in items {
            if let ast::GroupingItem::Key(ast::Expr::Function(function)) = item
                && let name @ (WINDOW_COLUMN | SESSION_COLUMN) = function.name.to_ascii_lowercase().as_str()
            {
                let window = self.function(function, None)?;
                self.level.aliases.push((name.into(), window.expr));
            }
        }
        Ok(())
    }

    pub(super) fn time_window(&mut self, args: &[ast::Expr]) -> Result<Resolved> {
        let Some((time, durations)) = args.split_first().filter(|_| (2..=4).contains(&args.len())) else {
            bail!(Analysis, "WRONG_NUM_ARGS.WITHOUT_SUGGESTION", "`window` takes 2 to 4 arguments, not {}.", args.len())
        };
        let durations =
            durations.iter().map(|duration| micros_of(&self.typed(duration)?)).collect::<Result<Vec<_>>>()?;
        let (length, slide) = (durations[0], *durations.get(1).unwrap_or(&durations[0]));
        let offset = durations.get(2).copied().unwrap_or(0);
        if slide <= 0 || slide > length || offset.abs() >= slide || length / slide > MAX_OVERLAPPING_WINDOWS {
            bail!(
                Analysis,
                "DATATYPE_MISMATCH.PARAMETER_CONSTRAINT_VIOLATION",
                "A window's slide must be positive, above its start, at most its length, and at least 1/{MAX_OVERLAPPING_WINDOWS} of that."
            );
        }
        let time = self.event_time(time)?;
        let time_type = time.data_type();
        let micros = self.call("unix_micros", [time.relabel(DataType::Timestamp, true)])?;
        let shifted = |base: &Expr, by: i64| self.call("+", [base.clone(), Expr::literal(by)]);
        let last_start =
            self.call("-", [micros.clone(), self.call("pmod", [shifted(&micros, -offset)?, Expr::literal(slide)])?])?;
        let moment = |micros: Expr| {
            Ok::<_, firesteel_types::Error>(self.call("timestamp_micros", [micros])?.relabel(time_type.clone(), true))
        };
        let rows = (0..(length + slide - 1) / slide).map(|back| {
            let (start, end) = (shifted(&last_start, -back * slide)?, shifted(&last_start, length - back * slide)?);
            Ok((self.call("<", [micros.clone(), end.clone()])?, moment(start)?, moment(end)?))
        });
        let windows = rows.collect::<Result<_>>()?;
        self.hoist_windows(WINDOW_COLUMN, windows)
    }

    pub(super) fn event_time(&mut self, time: &ast::Expr) -> Result<Expr> {
        let time = self.typed(time)?;
        let time =
            if matches!(time.data_type(), DataType::Struct(_)) { self.call("window_time", [time])? } else { time };
        if *time.data_type() == DataType::TimestampNtz { Ok(time) } else { self.cast(time, &DataType::Timestamp) }
    }

    /// A row for each of the windows whose condition holds. Each is a condition, a start and an end.
    pub(super) fn hoist_windows(&mut self, name: &str, windows: Vec<(Expr, Expr, Expr)>) -> Result<Resolved> {
        let rows = windows.into_iter().map(|(holds, start, end)| {
            let row = self.named_struct([(name, self.named_struct([("start", start), ("end", end)])?)])?;
            Ok(Expr::case([(holds, row.clone())], Expr::null(row.data_type().clone())))
        });
        let rows = self.call("array", rows.collect::<Result<Vec<_>>>()?)?;
        let elements = self.call("array_compact", [rows])?;

        // The call in the select list must be the same column as the one in GROUP BY.
        let known = self.level.hoisted.0.iter().find_map(|item| match item {
            Item::Operator(Node::Generate { elements: known, columns, .. }) if *known == elements => columns.first(),
            _ => None,
        });
        match known {
            Some(column) => Ok(Resolved::named(column.expr(), name)),
            None => Ok(self.hoist_generator(elements, false, &[])?.remove(0)),
        }
    }
}

fn micros_of(duration: &Expr) -> Result<i64> {
    let invalid = || {
        error!(
            Analysis,
            "CANNOT_PARSE_INTERVAL",
            "A window's durations must be constant intervals with no months, such as '10 minutes'."
        )
    };
    let literal = match duration.constant()?.ok_or_else(invalid)? {
        Value::String(text) => interval_literal(text.trim_start_matches("interval ")).map_err(|_| invalid())?,
        value => Literal::new(value, duration.data_type().clone()),
    };
    match (literal.value, literal.data_type) {
        (Value::Int(micros), DataType::DayTime(..) | DataType::Int | DataType::Long) => Ok(micros),
        (Value::Interval(0, days, micros), _) => {
            Ok(i64::from(days).saturating_mul(DayTimeUnit::Day.micros()).saturating_add(micros))
        }
        _ => Err(invalid()),
    }
}
