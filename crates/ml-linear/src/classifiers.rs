//! Logistic regression and the linear support vector classifier.

use firesteel_ml::prelude::*;
use firesteel_ml_evaluation::summarize_classes;

use crate::margins::{Margins, Shape};
use crate::objective::{Loss, Problem, Solution};

pub(crate) const OPERATORS: &[Operator] = &[
    Operator::estimator(
        ["classification.LogisticRegression", "classification.LogisticRegressionModel"],
        r#"{"maxIter": 100, "regParam": 0.0, "elasticNetParam": 0.0, "tol": 1e-6, "threshold": 0.5, "family": "auto"}"#,
        fit_logistic,
        Folder::load::<Logistic>,
    ),
    Operator::estimator(
        ["classification.LinearSVC", "classification.LinearSVCModel"],
        r#"{"maxIter": 100, "regParam": 0.0, "tol": 1e-6, "threshold": 0.0}"#,
        fit_support_vectors,
        Folder::load::<SupportVectors>,
    ),
];

record! {
    struct Logistic {
        num_classes: usize,
        num_features: usize,
        intercept_vector: Vector,
        coefficient_matrix: Matrix,
        is_multinomial: bool,
    }

    struct SupportVectors { coefficients: Vector, intercept: f64 }
}

pub(crate) fn expect_two_classes(examples: &Examples, what: &str) -> Result<()> {
    match examples.survey.classes.len() {
        ..=2 => Ok(()),
        classes => Err(bad_input!("{what} takes the labels 0 and 1, but there are {classes} classes.")),
    }
}

fn take_mean(values: &mut [f64], stride: usize) {
    let mean = values.iter().step_by(stride).sum::<f64>() / values.len().div_ceil(stride) as f64;
    values.iter_mut().step_by(stride).for_each(|value| *value -= mean);
}

const BOUNDS: [&str; 4] =
    ["lowerBoundsOnCoefficients", "upperBoundsOnCoefficients", "lowerBoundsOnIntercepts", "upperBoundsOnIntercepts"];

fn bound(problem: &mut Problem, params: &Params) -> Result<()> {
    let (rows, columns) = (problem.intercepts.len(), problem.centre.len());
    let bounds_intercepts = BOUNDS[2..].iter().any(|name| params.is_set(name));
    if params.number("elasticNetParam")? != 0.0 || (bounds_intercepts && !params.flag("fitIntercept")?) {
        return Err(bad_parameter!("Bounds go with no L1 penalty, and bounds on intercepts need `fitIntercept`."));
    }
    let side = |side: usize, none: f64| {
        let matrix = params
            .optional(BOUNDS[side])?
            .unwrap_or_else(|| Matrix::by_rows(rows, columns, vec![none; rows * columns]));
        let intercepts = params.optional(BOUNDS[side + 2])?.unwrap_or_else(|| Vector::from(vec![none; rows]));
        if (matrix.rows, matrix.columns, intercepts.len()) != (rows, columns, rows) {
            return Err(bad_parameter!(
                "Bounds must be {rows} by {columns} for coefficients, and {rows} for intercepts."
            ));
        }
        let scaled = matrix.values.iter().zip(problem.inverse_deviations.iter().cycle());
        let scaled = scaled.map(|(bound, inverse)| if *inverse == 0.0 { 0.0 } else { bound / inverse });
        Ok(scaled.chain(intercepts.values).chain([none]).collect_vec())
    };
    let bounds = side(0, f64::NEG_INFINITY)?.into_iter().zip(side(1, f64::INFINITY)?).collect_vec();
    if bounds.iter().any(|(least, most)| least > most) {
        return Err(bad_parameter!("A lower bound is above its upper bound."));
    } else if bounds_intercepts {
        problem.centre.fill(0.0);
    }
    problem.bounds = Some(bounds);
    Ok(())
}

fn fit_logistic(data: &Data, params: &Params) -> Result<Fit> {
    let examples = Examples::of(data, params, Labels::Classes)?;
    let (classes, size, fits_intercept) = (&examples.survey.classes, examples.size(), params.flag("fitIntercept")?);
    let is_multinomial =
        params.choose("family", &[("auto", classes.len() > 2), ("binomial", false), ("multinomial", true)])?;
    let mut problem = Problem::new(&examples, params, if is_multinomial { Loss::Softmax } else { Loss::Logistic })?;
    if is_multinomial {
        problem.intercepts = classes.iter().map(|weight| if fits_intercept { weight.ln_1p() } else { 0.0 }).collect();
        take_mean(&mut problem.intercepts, 1);
    } else {
        expect_two_classes(&examples, "The binomial family")?;
        problem.intercepts =
            vec![if fits_intercept { (classes.get(1).unwrap_or(&0.0) / classes[0]).ln() } else { 0.0 }];
    }
    let (is_bounded, rows) = (BOUNDS.iter().any(|name| params.is_set(name)), problem.intercepts.len());
    let (mut coefficients, mut intercepts, history);
    if fits_intercept && !is_bounded && classes.iter().filter(|weight| **weight > 0.0).count() == 1 {
        let certain = classes.iter().map(|weight| if *weight > 0.0 { f64::INFINITY } else { 0.0 });
        intercepts = if is_multinomial { certain.collect() } else { problem.intercepts };
        (coefficients, history) = (Matrix::by_rows(rows, size, vec![0.0; rows * size]), vec![0.0]);
    } else {
        if is_bounded {
            problem.intercepts.iter_mut().filter(|it| it.is_infinite()).for_each(|it| *it = 0.0);
            bound(&mut problem, params)?;
        }
        Solution { margins: Margins { coefficients, intercepts, .. }, history, .. } = problem.solve()?;
        // Adding the same to every class changes nothing, so of all those solutions this is the smallest.
        if is_multinomial && !is_bounded {
            take_mean(&mut intercepts, 1);
            let unpenalized = if params.number("regParam")? == 0.0 { 0..size } else { 0..0 };
            unpenalized.for_each(|feature| take_mean(&mut coefficients.values[feature..], size));
        }
    }
    let (intercept_vector, coefficient_matrix) = (Vector::compressed(intercepts), coefficients.compressed());
    let model = Logistic {
        num_classes: classes.len(),
        num_features: size,
        intercept_vector,
        coefficient_matrix,
        is_multinomial,
    };
    Ok(Fit::of(model).with_history(history))
}

impl Logistic {
    fn as_classifier<T>(&self, params: &Params, work: impl FnOnce(Classifier<Margins>) -> Result<T>) -> Result<T> {
        let (shape, link) =
            if self.is_multinomial { (Shape::Each, Link::Softmax) } else { (Shape::Opposed, Link::Logistic(1.0)) };
        let scores = &Margins {
            coefficients: self.coefficient_matrix.clone(),
            intercepts: self.intercept_vector.to_vec(),
            shape,
        };
        let threshold = params.number("threshold")?;
        if !(0.0..=1.0).contains(&threshold) {
            return Err(bad_parameter!("`threshold` must be from 0 to 1, not {threshold}."));
        }
        let margin =
            (!self.is_multinomial && !params.is_set("thresholds")).then(|| (threshold / (1.0 - threshold)).ln());
        work(Classifier { scores, classes: self.num_classes, features: self.num_features, link: Some(link), margin })
    }
}

impl Model for Logistic {
    fn transform(&self, data: &Data, params: &Params) -> Result<Data> {
        self.as_classifier(params, |classifier| classifier.transform(data, params))
    }

    fn answer(&self, ask: &Ask) -> Result<Answer> {
        Ok(match ask.name {
            "coefficientMatrix" => self.coefficient_matrix.clone().into(),
            "interceptVector" => self.intercept_vector.clone().into(),
            "coefficients" | "intercept" if self.is_multinomial => {
                return Err(bad_parameter!(
                    "A multinomial model has `coefficientMatrix` and `interceptVector` instead."
                ));
            }
            "coefficients" => Vector::compressed(self.coefficient_matrix.values.clone()).into(),
            "intercept" => self.intercept_vector[0].into(),
            _ => self.as_classifier(ask.params, |classifier| classifier.answer(ask))?,
        })
    }

    fn describe(&self, _: &Params) -> Result<String> {
        Ok(format!("numClasses={}, numFeatures={}", self.num_classes, self.num_features))
    }

    fn save(&self, folder: &mut Folder) -> Result<()> {
        folder.write_record(self)
    }

    fn summarize(&self, ask: &Ask, predictions: &Data) -> Result<Answer> {
        summarize_classes(ask, predictions, "probabilityCol")
    }
}

fn fit_support_vectors(data: &Data, params: &Params) -> Result<Fit> {
    let examples = Examples::of(data, params, Labels::Classes)?;
    expect_two_classes(&examples, "LinearSVC")?;
    let Solution { margins, history, .. } = Problem::new(&examples, params, Loss::Hinge)?.solve()?;
    let model = SupportVectors { intercept: margins.intercepts[0], coefficients: margins.coefficients.values.into() };
    Ok(Fit::of(model).with_history(history))
}

impl SupportVectors {
    fn as_classifier<T>(&self, params: &Params, work: impl FnOnce(Classifier<Margins>) -> Result<T>) -> Result<T> {
        let (scores, margin) =
            (&Margins::single(&self.coefficients, self.intercept, Shape::Opposed), params.optional("threshold")?);
        work(Classifier { scores, classes: 2, features: self.coefficients.len(), link: None, margin })
    }
}

impl Model for SupportVectors {
    fn transform(&self, data: &Data, params: &Params) -> Result<Data> {
        self.as_classifier(params, |classifier| classifier.transform(data, params))
    }

    fn answer(&self, ask: &Ask) -> Result<Answer> {
        match ask.name {
            "coefficients" => Ok(self.coefficients.clone().into()),
            "intercept" => Ok(self.intercept.into()),
            _ => self.as_classifier(ask.params, |classifier| classifier.answer(ask)),
        }
    }

    fn describe(&self, _: &Params) -> Result<String> {
        Ok(format!("numClasses=2, numFeatures={}", self.coefficients.len()))
    }

    fn save(&self, folder: &mut Folder) -> Result<()> {
        folder.write_record(self)
    }

    fn summarize(&self, ask: &Ask, predictions: &Data) -> Result<Answer> {
        summarize_classes(ask, predictions, "rawPredictionCol")
    }
}
