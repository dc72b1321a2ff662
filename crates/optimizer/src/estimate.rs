//! Estimates how many rows a plan gives, from its sources' statistics and samples.

use std::sync::Arc;

use firesteel_expr::{ColumnId, Expr, Op, Partition, Program};
use firesteel_logical::{Logical, Node, Source};
use firesteel_types::Value;
use firesteel_types::arrow::{batch_of, schema_of, value_at};
use foldhash::HashMap;
use itertools::Itertools;

/// Below this many rows, no estimate is worth reading a sample for.
const SMALL: f64 = 20.0;
const UNKNOWN_SELECTIVITY: f64 = 0.25;

#[derive(Clone, Default)]
pub struct Estimate {
    pub rows: f64,
    /// The rows before filters, which bound how many combinations of key values there are.
    pub unfiltered_rows: f64,
    pub origins: HashMap<ColumnId, Origin>,
}

/// The field that a column was read from.
#[derive(Clone)]
pub struct Origin {
    source: Arc<dyn Source>,
    field: usize,
    rows: f64,
    statistics: firesteel_logical::ColumnStatistics,
    /// A bound on how many of its values pass the filters so far.
    surviving: f64,
}

fn as_number(value: &Value) -> Option<f64> {
    value.as_float().or(value.as_int().map(|int| int as f64)).or(value.as_decimal().map(|unscaled| unscaled as f64))
}

impl Origin {
    fn distinct(&self) -> f64 {
        let span = match &self.statistics.range {
            Some((Value::Int(least), Value::Int(most))) => *most as f64 - *least as f64 + 1.0,
            _ => f64::MAX,
        };
        // A span far below the row count is a tight bound already.
        let sampled = || (span * 10.0 > self.rows && self.rows > SMALL).then(|| self.sampled_distinct()).flatten();
        self.statistics.distinct.or_else(sampled).unwrap_or(self.rows).min(span).min(self.rows).max(1.0)
    }

    fn sampled_distinct(&self) -> Option<f64> {
        let sample = self.source.sample(self.field).filter(|sample| !sample.is_empty())?;
        // A run of equal values counts once: clustered data would otherwise look as if it had few values.
        let runs = (0..sample.len()).map(|row| value_at(&sample, row)).dedup().collect_vec();
        let mut counts: HashMap<&Value, u32> = HashMap::default();
        runs.iter().for_each(|value| *counts.entry(value).or_default() += 1);
        let seen = |times: u32| counts.values().filter(|count| **count == times).count() as f64;
        let in_proportion = self.rows * counts.len() as f64 / sample.len() as f64;
        if counts.len() == runs.len() && runs.len() > 1 {
            return Some(in_proportion);
        }
        // Chao's estimate of the values that the sample missed.
        Some(in_proportion.min(counts.len() as f64 + seen(1) * (seen(1) - 1.0) / (2.0 * (seen(2) + 1.0))))
    }

    /// Where a value lies between the least and the greatest, from 0 to 1.
    fn quantile(&self, value: &Value) -> Option<f64> {
        let (least, most) = self.statistics.range.as_ref()?;
        let (least, most) = (as_number(least)?, as_number(most)?);
        Some(((as_number(value)? - least) / (most - least)).clamp(0.0, 1.0)).filter(|quantile| quantile.is_finite())
    }
}

impl Estimate {
    fn of_rows(rows: f64) -> Self {
        Self { rows, unfiltered_rows: rows, origins: HashMap::default() }
    }

    /// For any node but a join.
    pub fn of(plan: &Logical, mut inputs: Vec<Estimate>) -> Self {
        let total = inputs.iter().map(|input| input.rows).sum();
        let input = if inputs.is_empty() { Self::of_rows(1000.0) } else { inputs.swap_remove(0) };
        let with_rows = |rows: f64, input: Self| Self {
            rows: rows.max(1.0),
            unfiltered_rows: input.unfiltered_rows.max(rows),
            ..input
        };
        match plan.node() {
            Node::Scan { source, fields } => {
                let statistics = source.statistics();
                let origin = |field: usize| Origin {
                    source: source.clone(),
                    field,
                    rows: statistics.rows,
                    surviving: f64::MAX,
                    statistics: statistics.columns.get(field).cloned().unwrap_or_default(),
                };
                Self {
                    origins: fields.iter().map(|(field, column)| (column.id, origin(*field))).collect(),
                    ..Self::of_rows(statistics.rows.max(1.0))
                }
            }
            Node::Values { batch, .. } => Self::of_rows(batch.num_rows().max(1) as f64),
            Node::Range { start, end, step, .. } => {
                Self::of_rows(((*end as f64 - *start as f64) / *step as f64).max(1.0))
            }
            Node::Filter(condition) => with_rows(input.rows * input.selectivity(condition.conjuncts(), plan), input)
                .narrowed(condition.conjuncts()),
            Node::Aggregate { keys, .. } => {
                let rows = input.groups(keys.iter().map(|key| &key.expr));
                let origins = keys
                    .iter()
                    .filter_map(|key| Some((key.id, input.origins.get(&key.expr.as_column()?)?.clone())))
                    .collect();
                Self { origins, ..Self::of_rows(rows) }
            }
            Node::Limit { fetch: Some(count), .. } | Node::Tail(count) => {
                with_rows(input.rows.min(*count as f64), input)
            }
            Node::Sample { lower, upper, .. } => with_rows(input.rows * (upper - lower), input),
            Node::Expand { rows, .. } => with_rows(input.rows * rows.len() as f64, input),
            Node::Generate { .. } | Node::Recursive { .. } => with_rows(input.rows * 4.0, input),
            Node::Union(_) => Self::of_rows(total),
            _ => input,
        }
    }

    fn narrowed(mut self, conditions: &[Expr]) -> Self {
        self.origins.values_mut().for_each(|origin| origin.surviving = origin.surviving.min(self.rows));
        for condition in conditions {
            if let Some(("=" | "in", [value, candidates @ ..])) = condition.as_call()
                && let Some(origin) = value.as_column().and_then(|id| self.origins.get_mut(&id))
                && candidates.iter().all(Expr::is_foldable)
            {
                origin.surviving = origin.surviving.min(candidates.len() as f64);
            }
        }
        self
    }

    /// How many groups these keys make. The columns of one table have no more combinations than it has rows.
    pub fn groups<'a>(&self, keys: impl IntoIterator<Item = &'a Expr>) -> f64 {
        let columns = keys
            .into_iter()
            .flat_map(Expr::columns)
            .unique()
            .map(|id| self.origins.get(&id))
            .collect::<Option<Vec<_>>>();
        let Some(columns) = columns else { return self.rows };
        let of_table = |origins: Vec<&Origin>| {
            origins.iter().map(|origin| origin.distinct().min(origin.surviving)).product::<f64>().min(origins[0].rows)
        };
        let tables = columns.into_iter().into_group_map_by(|origin| Arc::as_ptr(&origin.source).addr());
        tables.into_values().map(of_table).product::<f64>().min(self.rows).max(1.0)
    }

    /// How many values the expression can take before filters. An upper bound where nothing better is known.
    pub fn distinct(&self, expr: &Expr) -> f64 {
        let of_column = |id: &ColumnId| self.origins.get(id).map_or(self.unfiltered_rows, Origin::distinct);
        expr.columns().iter().map(of_column).product::<f64>().min(self.unfiltered_rows).max(1.0)
    }

    /// Bounds on a column are judged by its range, since a sample of sorted data would mislead. The rest are tried on the sample.
    fn selectivity(&self, conditions: &[Expr], plan: &Logical) -> f64 {
        let mut ranges: HashMap<ColumnId, (f64, f64)> = HashMap::default();
        let mut others = Vec::new();
        for condition in conditions {
            match self.as_bound(condition) {
                Some((id, lower, upper)) => {
                    let range = ranges.entry(id).or_insert((0.0, 1.0));
                    *range = (range.0.max(lower), range.1.min(upper));
                }
                None => others.push(condition.clone()),
            }
        }
        let on_scan = matches!(plan.inputs()[0].node(), Node::Scan { .. }) && self.rows > SMALL && !others.is_empty();
        let sampled = on_scan.then(|| self.sampled_selectivity(&others, plan)).flatten();
        let rest = sampled.unwrap_or_else(|| others.iter().map(|condition| self.guess(condition)).product());
        ranges.values().map(|(lower, upper)| (upper - lower).max(0.001)).product::<f64>() * rest
    }

    fn as_bound(&self, condition: &Expr) -> Option<(ColumnId, f64, f64)> {
        let (name @ ("<" | "<=" | ">" | ">="), [column, value]) = condition.as_call()? else { return None };
        let id = column.as_column()?;
        let quantile = self.origins.get(&id)?.quantile(value.as_literal()?)?;
        Some(if name.starts_with('<') { (id, 0.0, quantile) } else { (id, quantile, 1.0) })
    }

    fn sampled_selectivity(&self, conditions: &[Expr], plan: &Logical) -> Option<f64> {
        let all = Expr::all(conditions.iter().cloned());
        let used = all.columns();
        let columns = plan.columns().iter().filter(|column| used.contains(&column.id)).collect_vec();
        let samples = columns
            .iter()
            .map(|column| self.origins.get(&column.id).and_then(|origin| origin.source.sample(origin.field)))
            .collect::<Option<Vec<_>>>()?;
        let rows = samples.first().map(|sample| sample.len()).filter(|rows| *rows > 0 && !all.is_volatile())?;
        let batch = batch_of(&schema_of(columns.iter().map(|column| &column.data_type)), samples, rows).ok()?;
        let kept = Program::new(vec![all], columns.iter().map(|column| column.id))
            .select(&batch, &Partition::default())
            .ok()?
            .count_set_bits();
        // No hit may only mean that the sample is from another part of sorted data.
        Some(if kept > 0 {
            kept as f64 / rows as f64
        } else {
            conditions.iter().map(|condition| self.guess(condition)).product::<f64>().min(0.01)
        })
    }

    pub fn guess(&self, condition: &Expr) -> f64 {
        match (condition.op(), condition.as_call()) {
            (Op::And, _) => condition.args().iter().map(|part| self.guess(part)).product(),
            (Op::Or, _) => condition.args().iter().map(|part| self.guess(part)).sum::<f64>().min(1.0),
            (_, Some(("=" | "<=>" | "in", [value, candidates @ ..]))) => {
                let known = value.as_column().is_some_and(|id| self.origins.contains_key(&id));
                (candidates.len() as f64 / if known { self.distinct(value) } else { 10.0 }).min(1.0)
            }
            (_, Some(("not", [negated]))) => (1.0 - self.guess(negated)).max(0.1),
            (_, Some(("isnotnull", _))) => 0.95,
            (_, Some(("isnull" | "like", _))) => 0.1,
            _ => UNKNOWN_SELECTIVITY,
        }
    }
}
