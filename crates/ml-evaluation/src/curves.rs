//! Measures of scores for two classes, as the threshold falls from the highest score to the lowest.

use firesteel_ml::prelude::*;
use firesteel_types::Field;

use crate::confusion::scored;
use crate::{f_measure, ratio};

pub(crate) const OPERATORS: &[Operator] = &[Operator::evaluator(
    "evaluation.BinaryClassificationEvaluator",
    r#"{"metricName": "areaUnderROC", "numBins": 1000}"#,
    evaluate,
)];

const SUMMARY_BINS: usize = 1000;

/// The weights of the rows that score at least the threshold.
#[derive(Clone, Copy, Default)]
struct Point {
    threshold: f64,
    positive: f64,
    negative: f64,
}

pub(crate) struct Curve {
    points: Vec<Point>,
    all: Point,
}

fn evaluate(data: &Data, params: &Params) -> Result<f64> {
    let line =
        params.choose::<fn(&Curve) -> _>("metricName", &[("areaUnderROC", Curve::roc), ("areaUnderPR", Curve::pr)])?;
    Ok(area_under(&line(&Curve::of(data, params, &params.text("rawPredictionCol")?, params.count("numBins")?)?)))
}

fn area_under(line: &[(f64, f64)]) -> f64 {
    line.windows(2).map(|pair| (pair[1].0 - pair[0].0) * (pair[0].1 + pair[1].1) / 2.0).sum()
}

impl Curve {
    /// With more distinct scores than twice `bins`, runs of them make one point each.
    fn of(data: &Data, params: &Params, column: &str, bins: usize) -> Result<Self> {
        let score = match data.column(column)? {
            (vector, field) if field.data_type.is_vector() => {
                Expr::call("element_at", [Expr::call("vector_to_array", [vector]), Expr::literal(2)])
            }
            _ => data.numbers(column)?,
        };
        let sums = "sum(if(label > 0.5, weight, 0)) AS positive, sum(if(label > 0.5, 0, weight)) AS negative";
        let distinct =
            scored(data, params, score)?.query(&format!("SELECT score, {sums} FROM t GROUP BY score"))?.kept()?;
        let (count,): (usize,) = distinct.query("SELECT count(*) FROM t")?.only()?;
        let (run, mut seen) = (count.checked_div(bins).unwrap_or(0).max(1), 0);
        let mut curve = Self { points: Vec::new(), all: Point::default() };
        distinct.query("SELECT * FROM t ORDER BY score DESC")?.each(|batch| {
            let column = |at| doubles(batch.column(at), "score");
            for (threshold, positive, negative) in izip!(column(0)?, column(1)?, column(2)?) {
                let (positive, negative) = (curve.all.positive + positive, curve.all.negative + negative);
                (curve.all, seen) = (Point { threshold: *threshold, positive, negative }, seen + 1);
                curve.points.extend((seen % run == 0 || seen == count).then_some(curve.all));
            }
            Ok(())
        })?;
        if count == 0 { Err(no_rows()) } else { Ok(curve) }
    }

    fn recall(&self, point: &Point) -> f64 {
        ratio(point.positive, self.all.positive)
    }

    fn precision(&self, point: &Point) -> f64 {
        if point.positive + point.negative == 0.0 { 1.0 } else { point.positive / (point.positive + point.negative) }
    }

    fn roc(&self) -> Vec<(f64, f64)> {
        let points = self.points.iter().map(|point| (ratio(point.negative, self.all.negative), self.recall(point)));
        [(0.0, 0.0)].into_iter().chain(points).chain([(1.0, 1.0)]).collect()
    }

    fn pr(&self) -> Vec<(f64, f64)> {
        let points = self.points.iter().map(|point| (self.recall(point), self.precision(point)));
        [(0.0, self.precision(&self.points[0]))].into_iter().chain(points).collect()
    }

    fn by_threshold(&self, measure: impl Fn(&Self, &Point) -> f64) -> Vec<(f64, f64)> {
        self.points.iter().map(|point| (point.threshold, measure(self, point))).collect()
    }

    pub fn summarize(ask: &Ask, predictions: &Data, column: &str) -> Result<Answer> {
        let curve = || Self::of(predictions, ask.params, column, SUMMARY_BINS);
        let balance = |curve: &Self, point: &Point| f_measure(curve.precision(point), curve.recall(point), 1.0);
        let (names, line) = match ask.name {
            "areaUnderROC" => return Ok(area_under(&curve()?.roc()).into()),
            "roc" => (["FPR", "TPR"], curve()?.roc()),
            "pr" => (["recall", "precision"], curve()?.pr()),
            "precisionByThreshold" => (["threshold", "precision"], curve()?.by_threshold(Self::precision)),
            "recallByThreshold" => (["threshold", "recall"], curve()?.by_threshold(Self::recall)),
            "fMeasureByThreshold" => (["threshold", "F-Measure"], curve()?.by_threshold(balance)),
            _ => return Err(ask.unknown()),
        };
        let (fields, (xs, ys)) =
            (names.map(|name| Field::new(name, DataType::Double, false)), line.into_iter().unzip());
        Ok(Data::of_columns(ask.host, fields.into(), vec![primitives::<f64>(xs, None), primitives::<f64>(ys, None)])?
            .into())
    }
}
