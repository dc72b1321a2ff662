//! `aggregate_metrics`, the aggregate behind `pyspark.ml.stat.Summarizer`.

use arrow::array::BinaryViewArray;
use firesteel_expr::kernel::natives;
use firesteel_expr::prelude::*;
use firesteel_expr::{aggregate, pack, unpack};
use firesteel_functions_aggregate::{Accumulator, Aggregate, Groups};
use firesteel_types::arrow::struct_array;

use crate::{Moments, Row, Vectors, VectorsBuilder, bad_input};

/// With no function, it is the count.
type Metric = (&'static str, Option<fn(&Moments) -> Vec<f64>>);

const METRICS: [Metric; 10] = [
    ("mean", Some(Moments::mean)),
    ("sum", Some(Moments::sum)),
    ("variance", Some(Moments::variance)),
    ("std", Some(Moments::deviation)),
    ("count", None),
    ("numNonZeros", Some(Moments::nonzero)),
    ("max", Some(Moments::most)),
    ("min", Some(Moments::least)),
    ("normL2", Some(Moments::norm_l2)),
    ("normL1", Some(Moments::norm_l1)),
];

pub(crate) fn definition() -> Definition {
    aggregate("aggregate_metrics")
        .arity(3..=3)
        .title(|name, args| format!("{name}({})", args[1..].join(", ")))
        .bind(bind)
}

fn bind(mut call: Call) -> Result<Expr> {
    if !call.type_of(1).is_vector() {
        return Err(call.wrong_type(1, "a vector"));
    }
    call.expect(2, DOUBLE)?;
    let metric = |name: &Value| {
        let (name, all) = (name.as_str().unwrap_or_default(), METRICS.map(|(name, _)| name).join(", "));
        let unknown = || error!(IllegalArgument, "INVALID_PARAMETER_VALUE", "No metric is `{name}`. There are {all}.");
        METRICS.into_iter().find(|(known, _)| *known == name).ok_or_else(unknown)
    };
    let metrics = call.constant(0)?.as_items().unwrap_or_default().iter().map(metric).collect::<Result<Vec<_>>>()?;
    let field = |(name, each): &Metric| Field::new(*name, each.map_or(DataType::Long, |_| DataType::vector()), false);
    let result = DataType::structure(metrics.iter().map(field));
    let start = move || Summarizer { metrics: metrics.clone(), groups: Vec::new() };
    let kernel = Kernel::Aggregate(Arc::new(Aggregate::new(start).ordered(true)));
    Ok(call.function(kernel).apply(call.args[1..].to_vec(), result).with_nullable(false))
}

struct Summarizer {
    metrics: Vec<Metric>,
    groups: Vec<Moments>,
}

impl Accumulator for Summarizer {
    fn update(&mut self, args: &[ArrayRef], groups: Groups) -> Result<()> {
        self.groups.resize_with(groups.count, Moments::default);
        if args[1].null_count() > 0 {
            return Err(bad_input!("A weight is null."));
        }
        let mut rows = Vectors::of(&args[0])?.rows().zip(natives::<f64>(&args[1])?).zip(groups.ids);
        rows.try_for_each(|((row, weight), group)| self.groups[*group as usize].add(row, *weight))
    }

    fn merge(&mut self, state: &[ArrayRef], groups: Groups) -> Result<()> {
        self.groups.resize_with(groups.count, Moments::default);
        let mut states = state[0].as_binary_view().iter().zip(groups.ids);
        states.try_for_each(|(state, id)| state.map_or(Ok(()), |it| self.groups[*id as usize].merge(unpack(it)?)))
    }

    fn state(mut self: Box<Self>, count: usize) -> Result<Vec<ArrayRef>> {
        self.groups.resize_with(count, Moments::default);
        let states = self.groups.iter().map(pack).collect::<Result<Vec<_>>>()?;
        Ok(vec![Arc::new(BinaryViewArray::from_iter_values(states))])
    }

    fn finish(mut self: Box<Self>, count: usize) -> Result<ArrayRef> {
        self.groups.resize_with(count, Moments::default);
        let column = |(name, metric): &Metric| {
            let Some(metric) = metric else {
                return Ok(kernel::primitives(self.groups.iter().map(|group| group.count as i64).collect(), None));
            };
            if self.groups.iter().any(|group| group.count == 0) {
                return Err(bad_input!("There is no `{name}` of no vectors, or of vectors whose weights are all 0."));
            }
            let mut vectors = VectorsBuilder::default();
            self.groups.iter().for_each(|group| vectors.push_mapped(Row::dense(&metric(group)), |_, value| value));
            vectors.finish()
        };
        struct_array(self.metrics.iter().map(column).collect::<Result<_>>()?, None, count)
    }

    fn bytes(&self) -> usize {
        self.groups.len() * self.groups.first().map_or(0, Moments::bytes)
    }
}
