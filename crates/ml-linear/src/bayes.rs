//! Naive Bayes: multinomial, Bernoulli, complement and Gaussian. All follow from each class's moments.

use firesteel_ml::prelude::*;
use firesteel_ml_evaluation::class_moments;

use crate::margins::{Margins, Shape};

pub(crate) const OPERATORS: &[Operator] = &[Operator::estimator(
    ["classification.NaiveBayes", "classification.NaiveBayesModel"],
    r#"{"smoothing": 1.0, "modelType": "multinomial"}"#,
    fit,
    Folder::load::<Bayes>,
)];

/// This part of the greatest variance is added to every variance.
const VARIANCE_SMOOTHING: f64 = 1e-9;

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
enum Events {
    Multinomial,
    Bernoulli,
    Complement,
    Gaussian,
}

use Events::*;

impl Events {
    fn of(params: &Params) -> Result<Self> {
        let all = [
            ("multinomial", Multinomial),
            ("bernoulli", Bernoulli),
            ("complement", Complement),
            ("gaussian", Gaussian),
        ];
        params.choose("modelType", &all)
    }
}

record! {
    struct Bayes { pi: Vector, theta: Matrix, sigma: Matrix }
}

fn fit(data: &Data, params: &Params) -> Result<Fit> {
    let (events, examples) = (Events::of(params)?, Examples::of(data, params, Labels::Classes)?);
    let (all, size, smoothing) = (&examples.survey.features, examples.size(), params.number("smoothing")?);
    let other_than_bits = "SELECT 1 FROM t WHERE exists(unwrap_udt(features).values, it -> it NOT IN (0, 1)) LIMIT 1";
    if events == Bernoulli && !examples.data.query(other_than_bits)?.values()?.is_empty() {
        return Err(not_bits());
    } else if events != Gaussian && all.least().iter().any(|least| *least < 0.0) {
        return Err(bad_input!("A feature is negative. Only the gaussian model of naive Bayes takes such."));
    }
    let (classes, prior) = (class_moments(&examples)?, if events == Gaussian { 0.0 } else { smoothing });
    let pi = classes.iter().map(|class| (class.weight + prior).ln() - (all.weight + classes.len() as f64 * prior).ln());
    let shares = |counts: Vec<f64>, whole: Option<f64>| {
        let whole = whole.unwrap_or_else(|| counts.iter().sum::<f64>() + size as f64 * smoothing).ln();
        counts.into_iter().map(move |count| (count + smoothing).ln() - whole)
    };
    let theta = |class: &Moments| match events {
        Multinomial => shares(class.sum(), None).collect(),
        Bernoulli => shares(class.sum(), Some(class.weight + 2.0 * smoothing)).collect(),
        Complement => shares(izip!(all.sum(), class.sum()).map(|(all, own)| (all - own).max(0.0)).collect(), None)
            .map(|it| -it)
            .collect(),
        Gaussian => class.mean(),
    };
    let floor = VARIANCE_SMOOTHING * all.spread().into_iter().fold(0.0, f64::max) / all.weight;
    let variances =
        classes.iter().flat_map(|class| class.spread().into_iter().map(|spread| spread / class.weight + floor));
    let sigma =
        if events == Gaussian { Matrix::by_rows(classes.len(), size, variances.collect()) } else { Matrix::default() };
    let theta = Matrix::by_rows(classes.len(), size, classes.iter().flat_map(theta).collect());
    Ok(Fit::of(Bayes { pi: pi.collect_vec().into(), theta, sigma }))
}

fn not_bits() -> firesteel_types::Error {
    bad_input!("The bernoulli model of naive Bayes takes features that are 0 or 1.")
}

/// For the Gaussian model, the margins' coefficients are the means, and their intercepts all that is constant.
#[derive(Serialize, Deserialize)]
pub(crate) struct Scores {
    events: Events,
    margins: Margins,
    variances: Matrix,
}

impl Transform for Scores {
    fn apply(&self, columns: &[ArrayRef]) -> Result<ArrayRef> {
        let Margins { coefficients, intercepts, .. } = &self.margins;
        let (features, mut scores) = (Vectors::sized(&columns[0], coefficients.columns)?, Vec::new());
        match self.events {
            Bernoulli if features.values().iter().any(|value| *value != 0.0 && *value != 1.0) => return Err(not_bits()),
            Gaussian => {
                for row in features.rows().map(Row::to_dense) {
                    for (means, variances, constant) in
                        izip!(coefficients.each_row(), self.variances.each_row(), intercepts)
                    {
                        let distance: f64 = izip!(&row, means, variances)
                            .map(|(it, mean, variance)| (it - mean).powi(2) / variance)
                            .sum();
                        scores.push(constant - distance / 2.0);
                    }
                }
            }
            _ => self.margins.compute(features, &mut scores),
        }
        let mut chances = Vec::new();
        for scores in scores.chunks_mut(intercepts.len()).filter(|_| self.events == Complement) {
            scores.clone_into(&mut chances);
            let total = softmax(&mut chances);
            scores.iter_mut().for_each(|score| *score -= total);
        }
        dense_vectors(scores, features.len())
    }
}

impl Bayes {
    fn as_classifier<T>(&self, params: &Params, work: impl FnOnce(Classifier<Scores>) -> Result<T>) -> Result<T> {
        let (events, mut coefficients, mut intercepts) = (Events::of(params)?, self.theta.clone(), self.pi.to_vec());
        for (class, (row, intercept)) in
            coefficients.values.chunks_mut(self.theta.columns).zip(&mut intercepts).enumerate()
        {
            match events {
                Multinomial => {}
                Complement => *intercept = 0.0,
                Gaussian => *intercept -= self.sigma.row(class).iter().map(|variance| variance.ln()).sum::<f64>() / 2.0,
                Bernoulli => row.iter_mut().for_each(|present| {
                    let absent = (-present.exp()).ln_1p();
                    (*present, *intercept) = (*present - absent, *intercept + absent);
                }),
            }
        }
        let scores = &Scores {
            events,
            margins: Margins { coefficients, intercepts, shape: Shape::Each },
            variances: self.sigma.clone(),
        };
        work(Classifier {
            scores,
            classes: self.pi.len(),
            features: self.theta.columns,
            link: Some(Link::Softmax),
            margin: None,
        })
    }
}

impl Model for Bayes {
    fn transform(&self, data: &Data, params: &Params) -> Result<Data> {
        self.as_classifier(params, |classifier| classifier.transform(data, params))
    }

    fn answer(&self, ask: &Ask) -> Result<Answer> {
        match ask.name {
            "pi" => Ok(self.pi.clone().into()),
            "theta" => Ok(self.theta.clone().into()),
            "sigma" => Ok(self.sigma.clone().into()),
            _ => self.as_classifier(ask.params, |classifier| classifier.answer(ask)),
        }
    }

    fn describe(&self, params: &Params) -> Result<String> {
        Ok(format!(
            "modelType={}, numClasses={}, numFeatures={}",
            params.text("modelType")?,
            self.pi.len(),
            self.theta.columns
        ))
    }

    fn save(&self, folder: &mut Folder) -> Result<()> {
        folder.write_record(self)
    }
}
