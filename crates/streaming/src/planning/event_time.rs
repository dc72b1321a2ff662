//! Follows event times up a plan: from a watermark, through renames, into time windows and out of them again.

use firesteel_expr::{Column, ColumnId, Expr, Op};
use firesteel_logical::{Logical, Node, StreamStep};
use firesteel_types::{DataType, Literal, Value};
use foldhash::HashMap;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Shape {
    Instant,
    Window,
    /// A row's own session window, which is yet to be merged with its neighbours.
    OpenSession,
}

#[derive(Clone, Copy)]
pub(super) struct Mark {
    pub shape: Shape,
    /// The watermark's, in milliseconds. A window may have none.
    pub delay: Option<i64>,
}

impl Mark {
    pub fn instant(delay: i64) -> Self {
        Self { shape: Shape::Instant, delay: Some(delay) }
    }
}

#[derive(Clone, Default)]
pub(super) struct Marks(HashMap<ColumnId, Mark>);

impl FromIterator<(ColumnId, Mark)> for Marks {
    fn from_iter<I: IntoIterator<Item = (ColumnId, Mark)>>(marks: I) -> Self {
        Self(marks.into_iter().collect())
    }
}

impl Marks {
    /// Those of a plan whose top node keeps no state.
    pub fn above(plan: &Logical, inputs: &[&Marks]) -> Self {
        let below = inputs[0];
        let passed = inputs.iter().flat_map(|input| input.among(plan.columns()));
        match (plan.node(), plan.node().as_stream_step()) {
            // A new watermark takes the place of all earlier ones.
            (Node::Call { column, .. }, Some(StreamStep::Watermark { delay })) => {
                let others = passed.map(|(id, mark)| (id, Mark { delay: None, ..mark }));
                others.chain([(column.id, Mark::instant(*delay))]).collect()
            }
            (Node::Project(outputs), _) => {
                outputs.iter().filter_map(|named| Some((named.id, below.of(&named.expr)?))).collect()
            }
            (Node::Union(columns), _) => {
                let mark = |(column, first): (&Column, &Column)| Some((column.id, below.of(&first.expr())?));
                columns.iter().zip(plan.inputs()[0].columns()).filter_map(mark).collect()
            }
            (Node::Generate { elements, columns, .. }, _) if let Some(shape) = window_shape(elements) => {
                let delay = elements.columns().iter().find_map(|id| below.0.get(id)?.delay);
                passed.chain([(columns[0].id, Mark { shape, delay })]).collect()
            }
            _ => passed.collect(),
        }
    }

    /// A column's, or that of `window_time` of a window.
    pub fn of(&self, expr: &Expr) -> Option<Mark> {
        if let Some(id) = expr.as_column() {
            return self.0.get(&id).copied();
        }
        let (id, offset) = shifted_column(expr)?;
        let window = self.0.get(&id).filter(|mark| mark.shape != Shape::Instant && offset == -1)?;
        Some(Mark { shape: Shape::Instant, ..*window })
    }

    pub fn delay_of(&self, column: &Column) -> Option<i64> {
        self.0.get(&column.id)?.delay
    }

    /// The place of the first column that has a watermark.
    pub fn first_among(&self, columns: &[Column]) -> Option<usize> {
        columns.iter().position(|column| self.delay_of(column).is_some())
    }

    pub fn among(&self, columns: &[Column]) -> impl Iterator<Item = (ColumnId, Mark)> {
        columns.iter().filter_map(|column| Some((column.id, *self.0.get(&column.id)?)))
    }
}

/// The analyzer names the one field of the rows that a time window generates.
fn window_shape(elements: &Expr) -> Option<Shape> {
    let DataType::Array(row, _) = elements.data_type() else { return None };
    let DataType::Struct(fields) = &**row else { return None };
    match &**fields {
        [only] if is_window(&only.data_type) && &*only.name == "window" => Some(Shape::Window),
        [only] if is_window(&only.data_type) && &*only.name == "session_window" => Some(Shape::OpenSession),
        _ => None,
    }
}

fn is_window(data_type: &DataType) -> bool {
    matches!(data_type, DataType::Struct(fields) if fields.len() == 2 && fields.iter().all(|field| field.data_type.is_timestamp()))
}

/// If the expression is a timestamp column, or a window's end, plus a constant: that column and the microseconds.
///
/// It must be a chain of calls whose other arguments are constants. Trying it on times of odd months and fractions
/// then tells a shift from anything else.
pub(super) fn shifted_column(expr: &Expr) -> Option<(ColumnId, i64)> {
    const PROBES: [i64; 3] = [1_580_515_201_234_567, 1_610_712_000_000_001, 1_721_044_799_999_998];
    let mut column = expr.data_type().is_timestamp().then_some(expr)?;
    while let Op::Function(_) = column.op() {
        column = itertools::Itertools::exactly_one(column.args().iter().filter(|arg| !arg.is_foldable())).ok()?;
    }
    let (id, data_type) = (column.as_column()?, column.data_type());
    let offset = |time: i64| {
        let value = match data_type {
            DataType::Timestamp => Value::Int(time),
            window if is_window(window) => Value::Struct(vec![Value::Int(time / 2), Value::Int(time)]),
            _ => return None,
        };
        let probe = Expr::literal(Literal::new(value, data_type.clone()));
        expr.substitute(&|_| Some(probe.clone())).constant().ok()??.as_int()?.checked_sub(time)
    };
    let first = offset(PROBES[0])?;
    PROBES[1..].iter().all(|time| offset(*time) == Some(first)).then_some((id, first))
}
