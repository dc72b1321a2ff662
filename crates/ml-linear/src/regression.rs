//! Linear regression, with squared errors or Huber's loss.

use firesteel_ml::prelude::*;
use firesteel_ml_evaluation::Errors;

use crate::least_squares::{self, MOST_FEATURES, Penalty, SIGNIFICANCE, Working, label_unit, significance};
use crate::margins::{Margins, Shape, answer_linear};
use crate::objective::{Loss, Problem, Solution};

pub(crate) const OPERATORS: &[Operator] = &[Operator::estimator(
    ["regression.LinearRegression", "regression.LinearRegressionModel"],
    r#"{"maxIter": 100, "regParam": 0.0, "elasticNetParam": 0.0, "tol": 1e-6, "solver": "auto",
        "loss": "squaredError", "epsilon": 1.35}"#,
    fit,
    Folder::load::<Regression>,
)];

record! {
    struct Regression { intercept: f64, coefficients: Vector, scale: f64 }
}

fn fit(data: &Data, params: &Params) -> Result<Fit> {
    let is_huber = params.choose("loss", &[("squaredError", false), ("huber", true)])?;
    let (solver, epsilon) = (params.choice("solver", &["auto", "normal", "l-bfgs"])?, params.number("epsilon")?);
    let (strength, lasso) = (params.number("regParam")?, params.number("elasticNetParam")?);
    if is_huber && (solver == "normal" || lasso != 0.0 || epsilon <= 1.0) {
        return Err(bad_parameter!("Huber's loss needs an `epsilon` above 1, no L1 penalty, and the solver l-bfgs."));
    }
    let examples = Examples::of(data, params, Labels::Numbers)?;
    if !is_huber && (solver == "normal" || (solver == "auto" && examples.size() <= MOST_FEATURES)) {
        let penalty = Penalty {
            strength,
            lasso,
            standardizes_features: params.flag("standardization")?,
            standardizes_label: true,
        };
        let line = least_squares::solve(&examples, Working::Given, penalty, params)?;
        let model = Regression { intercept: line.intercept, coefficients: line.coefficients.into(), scale: 1.0 };
        return Ok(Fit::of(model).with_history(line.history).noting("leverages", line.leverages));
    }
    let (mean, deviation) = (examples.survey.labels.mean()[0], examples.survey.labels.deviation()[0]);
    let Some(spread) = label_unit(mean, deviation, strength, params)? else {
        let model =
            Regression { intercept: mean, coefficients: Vector::compressed(vec![0.0; examples.size()]), scale: 1.0 };
        return Ok(Fit::of(model).with_history(vec![0.0]));
    };
    let (loss, unit, scale) =
        if is_huber { (Loss::Huber(epsilon), 1.0, spread) } else { (Loss::Squared(spread), spread, 1.0) };
    let mut problem = Problem::new(&examples, params, loss)?;
    (problem.penalty, problem.scale) = (strength / unit, scale);
    problem.intercepts[0] = if params.flag("fitIntercept")? { mean / unit } else { 0.0 };
    let Solution { margins, scale, history } = problem.solve()?;
    let coefficients = Vector::compressed(margins.coefficients.values.iter().map(|it| it * unit).collect());
    Ok(Fit::of(Regression { intercept: margins.intercepts[0] * unit, coefficients, scale }).with_history(history))
}

impl Model for Regression {
    fn transform(&self, data: &Data, params: &Params) -> Result<Data> {
        predict_numbers(&Margins::single(&self.coefficients, self.intercept, Shape::Number), data, params)
    }

    fn answer(&self, ask: &Ask) -> Result<Answer> {
        if ask.name == "scale" {
            Ok(self.scale.into())
        } else {
            answer_linear(ask, &self.coefficients, self.intercept, Shape::Number)
        }
    }

    fn describe(&self, _: &Params) -> Result<String> {
        Ok(format!("numFeatures={}", self.coefficients.len()))
    }

    fn save(&self, folder: &mut Folder) -> Result<()> {
        folder.write_record(self)
    }

    fn summarize(&self, ask: &Ask, predictions: &Data) -> Result<Answer> {
        let [label, prediction] =
            ["labelCol", "predictionCol"].map(|name| predictions.numbers(&ask.params.text(name)?));
        let residual = Expr::call("-", [label?, prediction?]).alias("residuals");
        if ask.name == "residuals" {
            return Ok(predictions.select([residual])?.into());
        } else if ask.name == "devianceResiduals" {
            let weighted = predictions.select([residual, ask.params.weights(predictions)?.alias("weight")])?;
            let ends = weighted.query("SELECT min(residuals * sqrt(weight)), max(residuals * sqrt(weight)) FROM t")?;
            return ends.only().map(|(least, most): (f64, f64)| vec![least, most].into());
        }
        let (errors, fits_intercept) = (Errors::of(predictions, ask.params)?, ask.params.flag("fitIntercept")?);
        let (spare, r2) = (errors.rows as i64 - i64::from(fits_intercept), errors.r2(!fits_intercept));
        let freedom = spare - self.coefficients.len() as i64;
        Ok(match ask.name {
            "explainedVariance" => errors.explained_variance().into(),
            "meanAbsoluteError" => errors.mean_absolute().into(),
            "meanSquaredError" => errors.mean_squared().into(),
            "rootMeanSquaredError" => errors.mean_squared().sqrt().into(),
            "r2" => r2.into(),
            "r2adj" => (1.0 - (1.0 - r2) * spare as f64 / freedom as f64).into(),
            "numInstances" => (errors.rows as i64).into(),
            "degreesOfFreedom" => freedom.into(),
            name => {
                let place = SIGNIFICANCE.iter().position(|known| *known == name).ok_or_else(|| ask.unknown())?;
                let (estimates, freedom) = ((&self.coefficients[..], self.intercept), freedom as f64);
                significance(ask, estimates, errors.squared / freedom, Some(freedom))?.swap_remove(place).into()
            }
        })
    }
}
