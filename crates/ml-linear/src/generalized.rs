//! Generalized linear regression, by iteratively reweighted least squares.

use std::fmt::Write;

use firesteel_ml::prelude::*;

use crate::families::Distribution::{Binomial, Tweedie};
use crate::families::{Deviating, Measure, Residual, Residuals, Response, Unlink};
use crate::least_squares::{MOST_FEATURES, Penalty, SIGNIFICANCE, Working, significance, solve};
use crate::margins::{Margins, Shape, answer_linear};

pub(crate) const OPERATORS: &[Operator] = &[Operator::estimator(
    ["regression.GeneralizedLinearRegression", "regression.GeneralizedLinearRegressionModel"],
    r#"{"family": "gaussian", "maxIter": 25, "tol": 1e-6, "regParam": 0.0, "solver": "irls", "variancePower": 0.0}"#,
    fit,
    Folder::load::<Generalized>,
)];

record! {
    struct Generalized { intercept: f64, coefficients: Vector }
}

fn offsets(data: &Data, params: &Params) -> Result<Expr> {
    params.column("offsetCol")?.map_or(Ok(Expr::literal(0.0)), |name| data.numbers(&name))
}

fn fit(data: &Data, params: &Params) -> Result<Fit> {
    let (response, solver) = (Response::of(params)?, params.choice("solver", &["irls"])?);
    let examples = Examples::with_extra(data, params, Labels::Numbers, offsets(data, params)?)?;
    if examples.size() > MOST_FEATURES {
        return Err(bad_input!("A generalized model takes {MOST_FEATURES} features at most, not {}.", examples.size()));
    }
    let first = Penalty {
        strength: params.number("regParam")?,
        lasso: 0.0,
        standardizes_features: true,
        standardizes_label: true,
    };
    let later = Penalty { standardizes_features: false, standardizes_label: false, ..first };
    let (mut line, mut rounds) = (solve(&examples, Working::Reweighted(response, None), first, params)?, 0);
    while response != Response::PLAIN && rounds < params.count("maxIter")? {
        let model = Margins::single(&line.coefficients, line.intercept, Shape::Number);
        let before =
            std::mem::replace(&mut line, solve(&examples, Working::Reweighted(response, Some(model)), later, params)?);
        let changes = izip!(&before.coefficients, &line.coefficients).map(|(old, new)| (old - new).abs());
        rounds += 1;
        if changes.fold((before.intercept - line.intercept).abs(), f64::max) < params.number("tol")? {
            break;
        }
    }
    let fit = Fit::of(Generalized { intercept: line.intercept, coefficients: line.coefficients.into() });
    Ok(fit
        .noting("numIterations", rounds.max(1))
        .noting("solver", solver.to_owned())
        .noting("leverages", line.leverages))
}

impl Model for Generalized {
    fn transform(&self, data: &Data, params: &Params) -> Result<Data> {
        let inputs = [data.vectors(&params.text("featuresCol")?)?, offsets(data, params)?];
        let margin = Margins::single(&self.coefficients, self.intercept, Shape::Number).of(inputs)?;
        data.with_all(vec![
            (params.column("linkPredictionCol")?.unwrap_or_default(), margin.clone(), Attributes::Unknown),
            (params.text("predictionCol")?, Unlink(Response::of(params)?).of([margin])?, Attribute::default().into()),
        ])
    }

    fn answer(&self, ask: &Ask) -> Result<Answer> {
        if ask.name != "predict" {
            return answer_linear(ask, &self.coefficients, self.intercept, Shape::Number);
        }
        let margin = Margins::single(&self.coefficients, self.intercept, Shape::Number)
            .apply(&[ask.value::<Vector>(0)?.to_array()?])?;
        Ok(doubles(&Unlink(Response::of(ask.params)?).apply(&[margin])?, "prediction")?[0].into())
    }

    fn describe(&self, params: &Params) -> Result<String> {
        let link = params.optional::<String>("link")?.map(|link| format!(", link={link}")).unwrap_or_default();
        Ok(format!("family={}{link}, numFeatures={}", params.text("family")?, self.coefficients.len()))
    }

    fn save(&self, folder: &mut Folder) -> Result<()> {
        folder.write_record(self)
    }

    fn summarize(&self, ask: &Ask, predictions: &Data) -> Result<Answer> {
        let (params, response) = (ask.params, Response::of(ask.params)?);
        let [label, prediction] = ["labelCol", "predictionCol"].map(|name| predictions.numbers(&params.text(name)?));
        let columns = [label?, prediction?, params.weights(predictions)?, offsets(predictions, params)?];
        if ask.name == "residuals" {
            let kinds = [
                ("deviance", Residual::Deviance),
                ("pearson", Residual::Pearson),
                ("working", Residual::Working),
                ("response", Residual::Plain),
            ];
            let name = ask.value(0).unwrap_or("deviance".to_owned());
            let kind = params.with("residualsType", &name).choose("residualsType", &kinds)?;
            return Ok(predictions
                .select([Residuals(response, kind).of(columns)?.alias(format!("{name}Residuals"))])?
                .into());
        }
        let (rows, intercepts) = (predictions.select(columns)?, i64::from(params.flag("fitIntercept")?));
        let [count, weight] = rows.sum(Deviating(response, Measure::Size))?;
        let rank = self.coefficients.len() as i64 + intercepts;
        let summary = Summary { model: self, ask, response, rows, weight, count: count as i64, rank, intercepts };
        Ok(match ask.name {
            "numInstances" => summary.count.into(),
            "rank" => rank.into(),
            "degreesOfFreedom" | "residualDegreeOfFreedom" => (summary.count - rank).into(),
            "residualDegreeOfFreedomNull" => (summary.count - intercepts).into(),
            "deviance" => summary.measure(Measure::Fit)?[0].into(),
            "nullDeviance" => summary.null_deviance()?.into(),
            "dispersion" => summary.dispersion()?.into(),
            "aic" => summary.information()?.ok_or_else(|| unsupported!("the AIC of the tweedie family"))?.into(),
            "toString" => summary.report(predictions)?.into(),
            name => {
                let place = SIGNIFICANCE.iter().position(|known| *known == name).ok_or_else(|| ask.unknown())?;
                summary.significance()?.swap_remove(place).into()
            }
        })
    }
}

struct Summary<'a> {
    model: &'a Generalized,
    ask: &'a Ask<'a>,
    response: Response,
    rows: Data,
    weight: f64,
    count: i64,
    rank: i64,
    intercepts: i64,
}

impl Summary<'_> {
    fn measure(&self, measure: Measure) -> Result<[f64; 2]> {
        self.rows.sum(Deviating(self.response, measure))
    }

    fn has_known_dispersion(&self) -> Result<bool> {
        Ok(matches!(self.ask.params.text("family")?.to_lowercase().as_str(), "binomial" | "poisson"))
    }

    fn dispersion(&self) -> Result<f64> {
        Ok(if self.has_known_dispersion()? {
            1.0
        } else {
            self.measure(Measure::Fit)?[1] / (self.count - self.rank) as f64
        })
    }

    fn null_deviance(&self) -> Result<f64> {
        let mut intercept = None::<f64>;
        for _ in 0..100 * self.intercepts {
            let [labels, weight] = self.measure(Measure::NullRound(intercept))?;
            if intercept.replace(labels / weight).is_some_and(|before| (before - labels / weight).abs() < 1e-10) {
                break;
            }
        }
        Ok(self.measure(Measure::NullDeviance(intercept.unwrap_or(0.0)))?[0])
    }

    /// Akaike's criterion.
    fn information(&self) -> Result<Option<f64>> {
        let (over, estimated) = match self.response.distribution {
            Binomial | Tweedie(1.0) => (1.0, 0),
            Tweedie(0.0) => (self.count as f64, 1),
            Tweedie(2.0) => (self.weight, 1),
            Tweedie(_) => return Ok(None),
        };
        let likelihood = self.measure(Measure::Likelihood(self.measure(Measure::Fit)?[0] / over))?[0];
        Ok(Some(2.0 * ((self.rank + estimated) as f64 - likelihood)))
    }

    fn significance(&self) -> Result<Vec<Vec<f64>>> {
        let freedom = (!self.has_known_dispersion()?).then_some((self.count - self.rank) as f64);
        significance(self.ask, (&self.model.coefficients, self.model.intercept), self.dispersion()?, freedom)
    }

    /// As R prints it.
    fn report(&self, data: &Data) -> Result<String> {
        let (columns, features) = (self.significance()?, self.ask.params.text("featuresCol")?);
        let (known, size) = (data.attributes(&features)?, self.model.coefficients.len());
        let name = |at: usize| {
            known.places().and_then(|places| places.get(at)?.name.clone()).unwrap_or(format!("{features}_{at}"))
        };
        let mut lines = vec![["Feature", "Estimate", "Std Error", "T Value", "P Value"].map(String::from).to_vec()];
        for at in (size..columns[0].len()).chain(0..size) {
            let (name, estimate) = self
                .model
                .coefficients
                .get(at)
                .map_or(("(Intercept)".into(), self.model.intercept), |it| (name(at), *it));
            let numbers = [estimate].into_iter().chain(columns.iter().map(|column| column[at]));
            lines.push([name].into_iter().chain(numbers.map(|number| format!("{number:.4}"))).collect());
        }
        let widths =
            (0..5).map(|at| lines.iter().map(|line| line[at].chars().count()).max().unwrap_or(0)).collect_vec();
        let table = lines
            .iter()
            .map(|line| izip!(line, &widths).map(|(cell, width)| format!("{cell:>width$}")).join(" "))
            .join("\n");
        let (family, mut text) = (self.ask.params.text("family")?, format!("Coefficients:\n{table}\n\n"));
        _ = writeln!(text, "(Dispersion parameter for {family} family taken to be {:.4})", self.dispersion()?);
        _ = writeln!(
            text,
            "    Null deviance: {:.4} on {} degrees of freedom",
            self.null_deviance()?,
            self.count - self.intercepts
        );
        _ = write!(
            text,
            "Residual deviance: {:.4} on {} degrees of freedom",
            self.measure(Measure::Fit)?[0],
            self.count - self.rank
        );
        Ok(text + &self.information()?.map(|information| format!("\nAIC: {information:.4}")).unwrap_or_default())
    }
}
