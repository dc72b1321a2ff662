//! `window(time, length, slide, start)`: a row for each tumbling or sliding window that a time falls in.

use firesteel_expr::{Expr, interval_literal};
use firesteel_logical::Node;
use firesteel_plan as ast;
use firesteel_types::{DataType, DayTimeUnit, Literal, Result, Value, bail, error};

use super::Resolved;
use crate::Analyzer;
use crate::hoisted::Item;

pub(crate) const WINDOW_COLUMN: &str = "window";
const MAX_OVERLAPPING_WINDOWS: i64 = 100_000;

impl Analyzer<'_> {
    /// A window that is a key of `GROUP BY` is known to the select list as the column `window`.
    pub(crate) fn name_time_windows(&mut self, grouping: Option<&ast::Grouping>) -> Result<()> {
        let Some(ast::Grouping::Items(items)) = grouping else { return Ok(()) };
        for item in items {
            if let ast::GroupingItem::Key(ast::Expr::Function(function)) = item
                && function.name.eq_ignore_ascii_case(WINDOW_COLUMN)
            {
                let window = self.time_window(&function.args)?;
                self.level.aliases.push((WINDOW_COLUMN.into(), window.expr));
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
        let time = self.typed(time)?;
        let time_type =
            if *time.data_type() == DataType::TimestampNtz { DataType::TimestampNtz } else { DataType::Timestamp };
        let micros = self.call("unix_micros", [self.cast(time, &time_type)?.relabel(DataType::Timestamp, true)])?;
        let shifted = |base: &Expr, by: i64| self.call("+", [base.clone(), Expr::literal(by)]);
        let last_start =
            self.call("-", [micros.clone(), self.call("pmod", [shifted(&micros, -offset)?, Expr::literal(slide)])?])?;
        let moment = |micros: Expr| {
            Ok::<_, firesteel_types::Error>(self.call("timestamp_micros", [micros])?.relabel(time_type.clone(), true))
        };
        let rows = (0..(length + slide - 1) / slide).map(|back| {
            let (start, end) = (shifted(&last_start, -back * slide)?, shifted(&last_start, length - back * slide)?);
            let covers = self.call("<", [micros.clone(), end.clone()])?;
            let window = self.named_struct([("start", moment(start)?), ("end", moment(end)?)])?;
            let row = self.named_struct([(WINDOW_COLUMN, window)])?;
            Ok(Expr::case([(covers, row.clone())], Expr::null(row.data_type().clone())))
        });
        let rows = self.call("array", rows.collect::<Result<Vec<_>>>()?)?;
        let elements = self.call("array_compact", [rows])?;

        // The call in the select list must be the same column as the one in GROUP BY.
        let known = self.level.hoisted.0.iter().find_map(|item| match item {
            Item::Operator(Node::Generate { elements: known, columns, .. }) if *known == elements => columns.first(),
            _ => None,
        });
        match known {
            Some(column) => Ok(Resolved::named(column.expr(), WINDOW_COLUMN)),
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
