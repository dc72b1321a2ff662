//! What all classifiers share: from raw scores to probabilities and to a prediction.
//!
//! Each is an expression of its own, so a query computes only the columns that it reads.

use arrow::array::ArrayRef;
use firesteel_expr::kernel::primitives;
use firesteel_plan::Expr;
use firesteel_types::arrow::value_at;
use firesteel_types::{DataType, Literal, Result};
use serde::{Deserialize, Serialize};

use crate::attributes::{Attribute, Attributes};
use crate::{Answer, Ask, Data, Params, Transform, Vector, Vectors, bad_parameter, dense_vectors};

/// How raw scores become probabilities.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Link {
    /// In proportion.
    Shares,
    Softmax,
    /// The logistic function of the second of two scores, times this.
    Logistic(f64),
}

/// Turns scores into probabilities, and gives the logarithm of the sum of their exponentials.
#[inline]
pub fn softmax(scores: &mut [f64]) -> f64 {
    let most = scores.iter().copied().fold(f64::NEG_INFINITY, f64::max);
    let raise = |score: &mut f64| {
        *score = if *score == most { 1.0 } else { (*score - most).exp() };
        *score
    };
    let total: f64 = scores.iter_mut().map(raise).sum();
    scores.iter_mut().for_each(|score| *score /= total);
    most + total.ln()
}

impl Link {
    fn convert(self, scores: &mut [f64]) {
        match self {
            Self::Softmax => _ = softmax(scores),
            Self::Shares => {
                let total: f64 = scores.iter().sum();
                scores.iter_mut().for_each(|score| *score /= total);
            }
            Self::Logistic(factor) => {
                scores[0] = 1.0 / (1.0 + (factor * scores[1]).exp());
                scores[1] = 1.0 - scores[0];
            }
        }
    }
}

impl Transform for Link {
    fn apply(&self, columns: &[ArrayRef]) -> Result<ArrayRef> {
        let scores = Vectors::of(&columns[0])?;
        let mut values = scores.values().to_vec();
        values.chunks_mut(scores.row(0).size).for_each(|scores| self.convert(scores));
        dense_vectors(values, scores.len())
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Decision {
    Highest,
    /// The second class, if its score is above this.
    Above(f64),
    /// The class whose probability is the greatest multiple of its threshold.
    Thresholds(Link, Vec<f64>),
}

fn place_of_highest(scores: impl Iterator<Item = f64>) -> f64 {
    let higher = |best: (usize, f64), next: (usize, f64)| if next.1 > best.1 { next } else { best };
    scores.enumerate().reduce(higher).map_or(0.0, |(class, _)| class as f64)
}

impl Transform for Decision {
    fn result(&self) -> DataType {
        DataType::Double
    }

    fn apply(&self, columns: &[ArrayRef]) -> Result<ArrayRef> {
        let mut chances = Vec::new();
        let decide = |scores: &[f64]| match self {
            Self::Highest => place_of_highest(scores.iter().copied()),
            Self::Above(threshold) => f64::from(scores[1] > *threshold),
            Self::Thresholds(link, thresholds) => {
                scores.clone_into(&mut chances);
                link.convert(&mut chances);
                place_of_highest(
                    chances.iter().zip(thresholds).map(|(chance, threshold)| (chance / threshold).max(0.0)),
                )
            }
        };
        Ok(primitives::<f64>(Vectors::of(&columns[0])?.rows().map(|row| row.values).map(decide).collect(), None))
    }
}

/// With a regression's `predictionCol`.
pub fn predict_numbers(transform: &impl Transform, data: &Data, params: &Params) -> Result<Data> {
    let prediction = transform.of([data.vectors(&params.text("featuresCol")?)?])?;
    data.with(params.text("predictionCol")?, prediction, Attribute::default().into())
}

/// A transform's result for the one vector that a method was given.
pub fn predict_one(transform: &impl Transform, ask: &Ask) -> Result<Answer> {
    Ok(one(&transform.apply(&[ask.value::<Vector>(0)?.to_array()?])?, transform.result()))
}

fn one(column: &ArrayRef, data_type: DataType) -> Answer {
    Answer::Value(Literal::new(value_at(column, 0), data_type))
}

pub struct Classifier<'a, T> {
    /// From features to a dense vector with a score for each class.
    pub scores: &'a T,
    pub classes: usize,
    pub features: usize,
    /// Nothing for a model with no probabilities.
    pub link: Option<Link>,
    /// For two classes, what the second one's score must pass, where `thresholds` has no say.
    pub margin: Option<f64>,
}

impl<T: Transform> Classifier<'_, T> {
    fn decision(&self, params: &Params) -> Result<Decision> {
        Ok(match (self.margin, self.link.zip(params.optional::<Vec<f64>>("thresholds")?)) {
            (Some(margin), _) => Decision::Above(margin),
            (None, None) => Decision::Highest,
            (None, Some((link, thresholds))) if thresholds.len() == self.classes => {
                Decision::Thresholds(link, thresholds)
            }
            _ => return Err(bad_parameter!("`thresholds` needs a value for each of the {} classes.", self.classes)),
        })
    }

    pub fn transform(&self, data: &Data, params: &Params) -> Result<Data> {
        let (asked, each_class) = (params.column("rawPredictionCol")?, Attributes::sized(self.classes));
        let raw = asked.clone().unwrap_or_else(|| format!("{}__raw", params.uid));
        let scores = self.scores.of([data.vectors(&params.text("featuresCol")?)?])?;
        let mut columns = Vec::new();
        if let Some(link) = self.link {
            columns.push((params.text("probabilityCol")?, link.of([Expr::column(&raw)])?, each_class.clone()));
        }
        let prediction = self.decision(params)?.of([Expr::column(&raw)])?;
        columns.push((params.text("predictionCol")?, prediction, Attribute::classes(self.classes).into()));
        let result = data.with(raw.clone(), scores, each_class)?.with_all(columns)?;
        if asked.is_some() { Ok(result) } else { result.without(vec![raw]) }
    }

    pub fn answer(&self, ask: &Ask) -> Result<Answer> {
        let raw = || self.scores.apply(&[ask.value::<Vector>(0)?.to_array()?]);
        Ok(match (ask.name, self.link) {
            ("numClasses", _) => self.classes.into(),
            ("numFeatures", _) => self.features.into(),
            ("predictRaw", _) => one(&raw()?, DataType::vector()),
            ("predictProbability", Some(link)) => one(&link.apply(&[raw()?])?, DataType::vector()),
            ("predict", _) => one(&self.decision(ask.params)?.apply(&[raw()?])?, DataType::Double),
            _ => return Err(ask.unknown()),
        })
    }
}
