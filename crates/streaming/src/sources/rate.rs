//! Counted rows with timestamps, for trying things out. `rate` follows the clock, and its offset is whole seconds since
//! the query first started. `rate-micro-batch` gives the same number of rows in each batch, and its offset counts those.

use std::sync::Arc;

use firesteel_expr::{Column, Expr};
use firesteel_functions_structured::Options;
use firesteel_logical::{Logical, Named, Node, Unbounded};
use firesteel_storage::Location;
use firesteel_types::{DataType, Field, Result, Settings, error, unsupported};

use super::{Offset, StreamSource, count_of, positive};
use crate::checkpoint::{read_json, to_json};
use crate::progress::now;

pub struct RateStream {
    follows_clock: bool,
    /// For each step of the offset.
    rows: i64,
    millis: i64,
    /// The time of the first row, in milliseconds since 1970.
    origin: i64,
    partitions: Option<usize>,
    /// When it was frozen, and whether there has been a batch since.
    frozen: Option<(i64, bool)>,
    folder: Location,
    settings: Arc<Settings>,
}

impl RateStream {
    pub fn fields() -> Vec<Field> {
        vec![Field::new("timestamp", DataType::Timestamp, true), Field::new("value", DataType::Long, true)]
    }

    pub fn open(source: &Unbounded, folder: Location, settings: Arc<Settings>) -> Result<Self> {
        let (options, follows_clock) = (Options::new(&source.options), source.format == "rate");
        if options
            .get("rampUpTime")
            .is_some_and(|time| !time.trim_end_matches(char::is_alphabetic).trim_matches('0').is_empty())
        {
            return Err(unsupported!("the option `rampUpTime`"));
        }
        let missing =
            || error!(IllegalArgument, "INVALID_OPTIONS.MISSING", "The source needs the option `rowsPerBatch`.");
        let (rows, millis, origin) = match follows_clock {
            true => (
                positive(&options, "rowsPerSecond")?.unwrap_or(1),
                1000,
                read_json(&folder.join("origin"))?.unwrap_or_else(now),
            ),
            false => (
                positive(&options, "rowsPerBatch")?.ok_or_else(missing)?,
                options.number("advanceMillisPerBatch")?.unwrap_or(1000),
                options.number("startTimestamp")?.unwrap_or(0),
            ),
        };
        let partitions = positive(&options, "numPartitions")?.map(|count| count as usize);
        Ok(Self { follows_clock, rows: rows as i64, millis, origin, partitions, frozen: None, folder, settings })
    }
}

impl StreamSource for RateStream {
    fn describe(&self) -> String {
        format!("RateStream[{} rows a {}]", self.rows, if self.follows_clock { "second" } else { "batch" })
    }

    fn identity(&self) -> String {
        self.describe()
    }

    fn freeze(&mut self, _: Option<&Offset>) -> Result<()> {
        self.frozen = Some((now(), false));
        Ok(())
    }

    fn next_offset(&mut self, start: Option<&Offset>, _: bool) -> Result<Option<Offset>> {
        if start.is_none() && self.follows_clock {
            self.folder.join("origin").put(to_json(&self.origin)?)?;
        }
        let time = match self.frozen {
            Some((_, true)) => return Ok(None),
            Some((time, false)) => self.frozen.insert((time, true)).0,
            None => now(),
        };
        let start = count_of(start)?;
        Ok(Some(if self.follows_clock { start.max((time - self.origin) / 1000) } else { start + 1 }.into()))
    }

    fn read(&mut self, start: Option<&Offset>, end: &Offset, fields: &[usize]) -> Result<Logical> {
        let call = |name, args: &[Expr]| firesteel_functions::call(name, args.to_vec(), &self.settings);
        let (column, rows, millis) =
            (Column::fresh(DataType::Long, false), Expr::literal(self.rows), Expr::literal(self.millis));
        let elapsed = match self.follows_clock {
            true => {
                call("div", &[call("+", &[call("*", &[column.expr(), millis])?, Expr::literal(self.rows / 2)])?, rows])?
            }
            false => call("*", &[call("div", &[column.expr(), rows])?, millis])?,
        };
        let values = [call("timestamp_millis", &[call("+", &[elapsed, Expr::literal(self.origin)])?])?, column.expr()];
        let (start, end) = (count_of(start)?.saturating_mul(self.rows), count_of(Some(end))?.saturating_mul(self.rows));
        let range = Logical::new(Node::Range { start, end, step: 1, partitions: self.partitions, column }, Vec::new());
        Ok(range.project(fields.iter().map(|field| Named::fresh(values[*field].clone())).collect()))
    }
}
