//! Measures of predicted numbers.

use firesteel_ml::prelude::*;

pub(crate) const OPERATORS: &[Operator] = &[Operator::evaluator(
    "evaluation.RegressionEvaluator",
    r#"{"metricName": "rmse", "throughOrigin": false}"#,
    evaluate,
)];

/// Weighted sums over all rows.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Errors {
    pub rows: u64,
    pub squared: f64,
    absolute: f64,
    /// Of the label and the prediction.
    both: Moments,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Comparing;

impl Pass for Comparing {
    type Sum = Errors;

    fn start(&self, _: usize) -> Errors {
        Errors::default()
    }

    fn add(&self, sum: &mut Errors, batch: &RecordBatch) -> Result<()> {
        let column = |at, what| doubles(batch.column(at), what);
        sum.rows += batch.num_rows() as u64;
        for (label, prediction, weight) in izip!(column(0, "label")?, column(1, "prediction")?, column(2, "weight")?) {
            sum.squared += weight * (label - prediction).powi(2);
            sum.absolute += weight * (label - prediction).abs();
            sum.both.add(Row::dense(&[*label, *prediction]), *weight)?;
        }
        Ok(())
    }

    fn merge(&self, sum: &mut Errors, more: Errors) -> Result<()> {
        sum.rows += more.rows;
        sum.squared += more.squared;
        sum.absolute += more.absolute;
        sum.both.merge(more.both)
    }
}

impl Errors {
    pub fn of(data: &Data, params: &Params) -> Result<Self> {
        let [label, prediction] = ["labelCol", "predictionCol"].map(|name| data.numbers(&params.text(name)?));
        let errors = data.select([label?, prediction?, params.weights(data)?])?.sum(Comparing)?;
        if errors.both.count == 0 { Err(no_rows()) } else { Ok(errors) }
    }

    pub fn mean_squared(&self) -> f64 {
        self.squared / self.both.weight
    }

    pub fn mean_absolute(&self) -> f64 {
        self.absolute / self.both.weight
    }

    pub fn r2(&self, through_origin: bool) -> f64 {
        let about_mean = self.both.variance()[0] * (self.both.weight - 1.0);
        1.0 - self.squared / if through_origin { self.both.norm_l2()[0].powi(2) } else { about_mean }
    }

    pub fn explained_variance(&self) -> f64 {
        let means = self.both.mean();
        self.both.spread()[1] / self.both.weight + (means[1] - means[0]).powi(2)
    }
}

fn evaluate(data: &Data, params: &Params) -> Result<f64> {
    let (name, errors) =
        (params.choice("metricName", &["rmse", "mse", "r2", "mae", "var"])?, Errors::of(data, params)?);
    Ok(match name {
        "rmse" => errors.mean_squared().sqrt(),
        "mse" => errors.mean_squared(),
        "r2" => errors.r2(params.flag("throughOrigin")?),
        "mae" => errors.mean_absolute(),
        _ => errors.explained_variance(),
    })
}
