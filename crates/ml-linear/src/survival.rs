//! Accelerated failure time regression, with Weibull's distribution.

use firesteel_ml::prelude::*;

use crate::margins::{Margins, Shape, answer_linear};
use crate::objective::{Loss, Problem, Solution};

pub(crate) const OPERATORS: &[Operator] = &[Operator::estimator(
    ["regression.AFTSurvivalRegression", "regression.AFTSurvivalRegressionModel"],
    r#"{"censorCol": "censor", "quantileProbabilities": [0.01, 0.05, 0.1, 0.25, 0.5, 0.75, 0.9, 0.95, 0.99],
        "maxIter": 100, "tol": 1e-6}"#,
    fit,
    Folder::load::<Survival>,
)];

record! {
    struct Survival { coefficients: Vector, intercept: f64, scale: f64 }
}

fn fit(data: &Data, params: &Params) -> Result<Fit> {
    let examples = Examples::with_extra(data, params, Labels::Numbers, data.numbers(&params.text("censorCol")?)?)?;
    if !examples.data.query("SELECT 1 FROM t WHERE label <= 0 OR extra NOT IN (0, 1) LIMIT 1")?.values()?.is_empty() {
        return Err(bad_input!("A lifetime must be above 0, and a censor must be 0 or 1."));
    }
    let Solution { margins, scale, .. } = Problem::new(&examples, params, Loss::Weibull)?.solve()?;
    Ok(Fit::of(Survival { intercept: margins.intercepts[0], coefficients: margins.coefficients.values.into(), scale }))
}

/// Each is the predicted lifetime times a factor.
#[derive(Serialize, Deserialize)]
pub(crate) struct Quantiles(Margins, Vec<f64>);

impl Transform for Quantiles {
    fn apply(&self, columns: &[ArrayRef]) -> Result<ArrayRef> {
        let lifetimes = self.0.apply(columns)?;
        let each = doubles(&lifetimes, "lifetime")?.iter().flat_map(|it| self.1.iter().map(move |factor| it * factor));
        dense_vectors(each.collect(), lifetimes.len())
    }
}

impl Survival {
    fn quantiles(&self, params: &Params) -> Result<Quantiles> {
        let factors =
            params.get::<Vec<f64>>("quantileProbabilities")?.into_iter().map(|it| (-(-it).ln_1p()).powf(self.scale));
        Ok(Quantiles(Margins::single(&self.coefficients, self.intercept, Shape::Exponential), factors.collect()))
    }
}

impl Model for Survival {
    fn transform(&self, data: &Data, params: &Params) -> Result<Data> {
        let (quantiles, features) = (self.quantiles(params)?, data.vectors(&params.text("featuresCol")?)?);
        let name = params.column("quantilesCol")?.unwrap_or_default();
        predict_numbers(&quantiles.0, data, params)?.with(
            name,
            quantiles.of([features])?,
            Attributes::sized(quantiles.1.len()),
        )
    }

    fn answer(&self, ask: &Ask) -> Result<Answer> {
        match ask.name {
            "scale" => Ok(self.scale.into()),
            "predictQuantiles" => predict_one(&self.quantiles(ask.params)?, ask),
            _ => answer_linear(ask, &self.coefficients, self.intercept, Shape::Exponential),
        }
    }

    fn describe(&self, _: &Params) -> Result<String> {
        Ok(format!("numFeatures={}", self.coefficients.len()))
    }

    fn save(&self, folder: &mut Folder) -> Result<()> {
        folder.write_record(self)
    }
}
