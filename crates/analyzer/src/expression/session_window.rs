//! `session_window(time, gap)`: each row opens a window of its gap, and a group's windows that touch become one.

use firesteel_expr::{Column, ColumnId, Expr, SortKey};
use firesteel_logical::{Bound, Logical, Node, WindowCall};
use firesteel_plan as ast;
use firesteel_types::{DataType, Result, bail};

use super::Resolved;
use crate::Analyzer;

pub(crate) const SESSION_COLUMN: &str = "session_window";

impl Analyzer<'_> {
    /// A row's own window. Rows with no time, or a gap that is not positive, are dropped.
    pub(super) fn session_window(&mut self, args: &[ast::Expr]) -> Result<Resolved> {
        let [time, gap] = args else {
            bail!(
                Analysis,
                "WRONG_NUM_ARGS.WITHOUT_SUGGESTION",
                "`session_window` takes 2 arguments, not {}.",
                args.len()
            )
        };
        let (start, gap) = (self.event_time(time)?, self.typed(gap)?);
        let gap = if gap.data_type().is_ansi_interval() { gap } else { self.cast(gap, &DataType::CalendarInterval)? };
        let end = self.call("+", [start.clone(), gap])?;
        self.hoist_windows(SESSION_COLUMN, vec![(self.call("<", [start.clone(), end.clone()])?, start, end)])
    }

    /// Replaces the key at `place`, each row's own window, with its session among the rows that share the other keys.
    pub(crate) fn merge_sessions(&self, mut plan: Logical, keys: &mut [Expr], place: usize) -> Result<Logical> {
        // A stream merges them in its state, with those of earlier batches.
        if plan.is_stream() {
            return Ok(plan);
        }
        let own = keys[place].clone();
        let part = |name: &str| {
            let name = Resolved::new(Expr::literal(name), "");
            Ok::<_, firesteel_types::Error>(self.extract(Resolved::new(own.clone(), ""), name)?.expr)
        };
        let (start, end) = (part("start")?, part("end")?);
        let others = [&keys[..place], &keys[place + 1..]].concat();
        // Ties are ordered too, so that each pass sees the rows in one order.
        let order = [&start, &end].map(|expr| SortKey { expr: expr.clone(), descending: false, nulls_first: true });
        let mut latest = |value: Expr, partition: Vec<Expr>, up_to: Bound| {
            let column = Column { id: ColumnId::fresh(), data_type: value.data_type().clone(), nullable: true };
            let call = self.call("max", [value])?;
            let calls = vec![WindowCall { id: column.id, call, filter: None, start: Bound::Unbounded, end: up_to }];
            plan = plan.clone().under(Node::Window { partition, order: order.to_vec(), calls });
            Ok::<_, firesteel_types::Error>(column.expr())
        };
        let open_until = latest(end.clone(), others.clone(), Bound::Rows(-1))?;
        let continues = self.call("<=", [start.clone(), open_until])?;
        let opening = Expr::case([(continues, Expr::null(start.data_type().clone()))], start.clone());
        let first = latest(opening, others.clone(), Bound::Peers)?;
        let last = latest(end.clone(), [others, vec![first.clone()]].concat(), Bound::Unbounded)?;
        keys[place] =
            self.named_struct([("start", first), ("end", last)])?.relabel(own.data_type().clone(), own.nullable());
        Ok(plan)
    }
}
