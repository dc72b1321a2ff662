//! Window functions and their frames.

use firesteel_expr::{Column, ColumnId, Definition, Expr, FunctionKind, Kernel, SortKey, wider_type};
use firesteel_logical::{Bound, Named, Node, WindowCall};
use firesteel_plan::{self as ast, FrameUnit};
use firesteel_types::{DataType, Result, Value, bail};
use itertools::Itertools;

use super::Resolved;
use crate::Analyzer;
use crate::hoisted::Item;

struct Frame {
    start: Bound,
    end: Bound,
    title: String,
}

impl Frame {
    fn default_for(ordered: bool) -> Self {
        match ordered {
            true => Self {
                start: Bound::Unbounded,
                end: Bound::Peers,
                title: "RANGE BETWEEN UNBOUNDED PRECEDING AND CURRENT ROW".into(),
            },
            false => Self {
                start: Bound::Unbounded,
                end: Bound::Unbounded,
                title: "ROWS BETWEEN UNBOUNDED PRECEDING AND UNBOUNDED FOLLOWING".into(),
            },
        }
    }
}

impl Analyzer<'_> {
    pub(super) fn window_call(
        &mut self,
        definition: &'static Definition,
        function: &ast::Function,
        window: &ast::Window,
    ) -> Result<Resolved> {
        let partition = self.resolve_all(&window.partition_by)?;
        let (mut order, order_title) = self.sort_keys(&window.order_by)?;
        if let Some(key) =
            partition.iter().find(|key| key.expr.data_type().contains(&|part| *part == DataType::Variant))
        {
            bail!(
                Analysis,
                "DATATYPE_MISMATCH.INVALID_ORDERING_TYPE",
                "A window cannot be partitioned by the variant `{}`.",
                key.title
            );
        }
        let (bound, filter) = self.bind_with_modifiers(definition, function, order.clone())?;
        if function.distinct && !self.distinct_is_plain(definition) {
            bail!(Analysis, "DISTINCT_WINDOW_FUNCTION_UNSUPPORTED", "A window function does not take DISTINCT.");
        }
        if definition.kind == FunctionKind::Window && order.is_empty() {
            bail!(Analysis, "WINDOW_FUNCTION_FRAME_NOT_ORDERED", "`{}` needs a window with ORDER BY.", definition.name);
        }
        let mut frame = match &window.frame {
            Some(frame) => self.frame(frame, &mut order)?,
            None => Frame::default_for(!order.is_empty()),
        };
        let is_whole = order.is_empty() && frame.start == Bound::Unbounded && frame.end == Bound::Unbounded;
        let sorts_itself = match definition.name {
            "median" | "percentile_cont" | "percentile_disc" => true,
            name => name == "listagg" && !function.within_group.is_empty(),
        };
        if sorts_itself && !is_whole {
            bail!(
                Analysis,
                "INVALID_WINDOW_SPEC_FOR_AGGREGATION_FUNC",
                "The window of `{}` takes no ORDER BY and no frame.",
                definition.name
            );
        }
        if let Some(required) = self.required_frame(definition, function)? {
            if window.frame.is_some() && frame.title != required {
                bail!(
                    Analysis,
                    "_LEGACY_ERROR_TEMP_1036",
                    "The frame of `{}` can only be {required}.",
                    definition.name
                );
            }
            frame.title = required;
        }
        let partition_title = (!partition.is_empty())
            .then(|| format!("PARTITION BY {}", partition.iter().map(|key| &key.title).join(", ")));
        let order_title = (!order.is_empty()).then(|| format!("ORDER BY {order_title}"));
        let title = format!(
            "{} OVER ({})",
            bound.title,
            partition_title.iter().chain(&order_title).chain([&frame.title]).join(" ")
        );

        let partition: Vec<Expr> = partition.into_iter().map(|key| self.settled(key.expr)).collect();
        order.iter_mut().for_each(|key| key.expr = self.settled(key.expr.clone()));
        let expr = bound.expr.replace(&mut |part| {
            matches!(part.as_function()?.kernel, Kernel::Aggregate(_) | Kernel::Window(_)).then(|| {
                let id = ColumnId::fresh();
                let call = WindowCall {
                    id,
                    call: part.with_args(part.args().iter().map(|arg| self.settled(arg.clone())).collect()),
                    filter: filter.clone(),
                    start: frame.start.clone(),
                    end: frame.end.clone(),
                };
                self.level.hoisted.0.push(Item::Operator(Node::Window {
                    partition: partition.clone(),
                    order: order.clone(),
                    calls: vec![call],
                }));
                Column { id, data_type: part.data_type().clone(), nullable: part.nullable() }.expr()
            })
        });
        Ok(Resolved::new(expr, title))
    }

    /// What varies with a row's place, or by chance, is computed once, before the window moves the row.
    fn settled(&mut self, expr: Expr) -> Expr {
        if !expr.is_volatile() {
            return expr;
        }
        let named = Named::fresh(expr);
        let column = named.column().expr();
        self.level.hoisted.0.push(Item::Operator(Node::Project(vec![named])));
        column
    }

    fn distinct_is_plain(&self, definition: &Definition) -> bool {
        matches!(definition.name, "min" | "max")
    }

    /// The title of the one frame that a ranking or offset function has.
    fn required_frame(&mut self, definition: &Definition, function: &ast::Function) -> Result<Option<String>> {
        Ok(Some(match definition.name {
            "row_number" | "rank" | "dense_rank" | "percent_rank" | "ntile" => {
                "ROWS BETWEEN UNBOUNDED PRECEDING AND CURRENT ROW".into()
            }
            "cume_dist" => Frame::default_for(true).title,
            name @ ("lag" | "lead") => {
                let offset = function.args.get(1).map(|offset| self.typed(offset)?.constant()).transpose()?.flatten();
                let offset =
                    offset.and_then(|offset| offset.as_int()).unwrap_or(1) * if name == "lag" { -1 } else { 1 };
                format!("ROWS BETWEEN {offset} FOLLOWING AND {offset} FOLLOWING")
            }
            _ => return Ok(None),
        }))
    }

    /// A range's limits may be wider than its order key, which is then widened to match.
    fn frame(&mut self, frame: &ast::Frame, order: &mut [SortKey]) -> Result<Frame> {
        use ast::Bound::*;
        let backwards = matches!((&frame.start, &frame.end), (UnboundedFollowing, _) | (_, UnboundedPreceding));
        let (mut start, start_title, first) = self.bound(frame.unit, &frame.start, order)?;
        let (mut end, end_title, last) = self.bound(frame.unit, &frame.end, order)?;
        if backwards || first.zip(last).is_some_and(|(first, last)| first > last) {
            let kind = if backwards { "INVALID_BOUND" } else { "WRONG_COMPARISON" };
            bail!(
                Analysis,
                format!("DATATYPE_MISMATCH.SPECIFIED_WINDOW_FRAME_{kind}"),
                "A frame cannot begin at {start_title} and end at {end_title}."
            );
        }
        let unbounded = start == Bound::Unbounded && end == Bound::Unbounded;
        if frame.unit == FrameUnit::Range && order.is_empty() && !unbounded {
            bail!(Analysis, "DATATYPE_MISMATCH.RANGE_FRAME_WITHOUT_ORDER", "A RANGE frame needs ORDER BY.");
        }
        let mut compared: Vec<&mut Expr> = [&mut start, &mut end]
            .into_iter()
            .filter_map(|bound| if let Bound::Value(limit) = bound { Some(limit) } else { None })
            .collect();
        if let (false, [key]) = (compared.is_empty(), order) {
            compared.push(&mut key.expr);
            let types: Vec<DataType> = compared.iter().map(|expr| expr.data_type().clone()).collect();
            let widest = wider_type(&types, self.settings).unwrap_or_else(|| types[0].clone());
            for expr in compared {
                *expr = self.cast(expr.clone(), &widest)?;
            }
        }
        let unit = if frame.unit == FrameUnit::Rows { "ROWS" } else { "RANGE" };
        Ok(Frame { start, end, title: format!("{unit} BETWEEN {start_title} AND {end_title}") })
    }

    /// The bound, its title, and its signed offset if it has one.
    fn bound(
        &mut self,
        unit: FrameUnit,
        bound: &ast::Bound,
        order: &[SortKey],
    ) -> Result<(Bound, String, Option<Value>)> {
        let (offset, precedes) = match bound {
            ast::Bound::UnboundedPreceding => return Ok((Bound::Unbounded, "UNBOUNDED PRECEDING".into(), None)),
            ast::Bound::UnboundedFollowing => return Ok((Bound::Unbounded, "UNBOUNDED FOLLOWING".into(), None)),
            ast::Bound::CurrentRow => {
                return Ok((
                    if unit == FrameUnit::Rows { Bound::Rows(0) } else { Bound::Peers },
                    "CURRENT ROW".into(),
                    None,
                ));
            }
            ast::Bound::Preceding(offset) => (self.resolve(offset)?, true),
            ast::Bound::Following(offset) => (self.resolve(offset)?, false),
        };
        if !offset.expr.is_foldable() {
            bail!(
                Analysis,
                "DATATYPE_MISMATCH.SPECIFIED_WINDOW_FRAME_WITHOUT_FOLDABLE",
                "A frame's offset must be constant, unlike `{}`.",
                offset.title
            );
        }
        let amount = match unit {
            FrameUnit::Rows if offset.expr.data_type().is_integral() => offset.expr,
            FrameUnit::Rows => bail!(
                Analysis,
                "DATATYPE_MISMATCH.SPECIFIED_WINDOW_FRAME_UNACCEPTED_TYPE",
                "A ROWS offset must be a whole number."
            ),
            FrameUnit::Range => self.range_offset(offset.expr, order)?,
        };
        let signed = if precedes { self.call("negative", [amount])? } else { amount };
        let value = signed.constant()?;
        let title = match (precedes, unit) {
            (true, FrameUnit::Range) if signed.data_type() != &DataType::Int && signed.data_type().is_numeric() => {
                format!("(- {}) FOLLOWING", offset.title)
            }
            (true, _) => format!("{} PRECEDING", offset.title),
            (false, _) => format!("{} FOLLOWING", offset.title),
        };
        let bound = match (unit, order) {
            (FrameUnit::Range, [key]) => {
                Bound::Value(self.call(if key.descending { "-" } else { "+" }, [key.expr.clone(), signed])?)
            }
            _ => Bound::Rows(value.as_ref().and_then(Value::as_int).unwrap_or(0)),
        };
        Ok((bound, title, value))
    }

    /// The offset, in a type that can be added to the order key.
    fn range_offset(&self, offset: Expr, order: &[SortKey]) -> Result<Expr> {
        let key = match order {
            [key] => key.expr.data_type(),
            [] => bail!(Analysis, "DATATYPE_MISMATCH.RANGE_FRAME_WITHOUT_ORDER", "A RANGE frame needs ORDER BY."),
            _ => bail!(
                Analysis,
                "DATATYPE_MISMATCH.RANGE_FRAME_MULTI_ORDER",
                "A RANGE frame with an offset takes one ORDER BY key."
            ),
        };
        match (key, offset.data_type()) {
            (key, kind) if key.is_numeric() && (kind.is_numeric() || *kind == DataType::String) => {
                self.cast(offset, key)
            }
            (DataType::Date, kind) if kind.is_integral() => self.cast(offset, &DataType::Int),
            (DataType::Date, DataType::YearMonth(..) | DataType::DayTime(_, firesteel_types::DayTimeUnit::Day))
            | (DataType::YearMonth(..), DataType::YearMonth(..))
            | (DataType::DayTime(..), DataType::DayTime(..)) => Ok(offset),
            (key, kind) if key.is_timestamp() && (kind.is_ansi_interval() || *kind == DataType::CalendarInterval) => {
                Ok(offset)
            }
            (key, kind) => bail!(
                Analysis,
                "DATATYPE_MISMATCH.RANGE_FRAME_INVALID_TYPE",
                "A RANGE over {} cannot have an offset of {}.",
                key.sql(),
                kind.sql()
            ),
        }
    }
}
