//! The mean loss of a linear model with its penalty, as a function for [`minimize`].
//!
//! The variables are the coefficients by rows, an intercept for each row, and the logarithm of a scale. They belong to
//! standardized features, but the data is never changed: each pass scales the coefficients, and the gradient back.

use firesteel_ml::prelude::*;

use crate::margins::{Margins, Shape};
use crate::minimize::{Constraint, minimize};

/// So many rows stay in the processor's cache between their margins and their gradient.
const CHUNK_ROWS: usize = 128;

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) enum Loss {
    Logistic,
    Softmax,
    Hinge,
    /// With the label divided by this.
    Squared(f64),
    Huber(f64),
    /// Of the logarithm of a lifetime, which is whole if the extra column is 1.
    Weibull,
}

impl Loss {
    /// The loss, and its derivatives by the margin and by the logarithm of the scale.
    #[inline(always)]
    pub fn at(self, margin: f64, label: f64, extra: f64, scale: f64) -> [f64; 3] {
        match self {
            Self::Logistic | Self::Softmax => {
                let odds = (-margin.abs()).exp();
                let chance = if margin > 0.0 { 1.0 } else { odds } / (1.0 + odds);
                [(1.0 + odds).ln() + margin.max(0.0) - label * margin, chance - label, 0.0]
            }
            Self::Hinge => {
                let side = 2.0 * label - 1.0;
                if side * margin < 1.0 { [1.0 - side * margin, -side, 0.0] } else { [0.0; 3] }
            }
            Self::Squared(unit) => [0.5 * (margin - label / unit).powi(2), margin - label / unit, 0.0],
            Self::Huber(limit) => {
                let error = (margin - label) / scale;
                let held = error.clamp(-limit, limit);
                [0.5 * scale * (1.0 + held * (2.0 * error - held)), held, 0.5 * scale * (1.0 - held * held)]
            }
            Self::Weibull => {
                let error = (label.ln() - margin) / scale;
                let pull = extra - error.exp();
                [extra * (scale.ln() - error) + error.exp(), pull / scale, extra + pull * error]
            }
        }
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Gradient {
    loss: Loss,
    margins: Margins,
    scale: f64,
}

/// A derivative for each variable, and then the loss.
#[derive(Serialize, Deserialize)]
pub(crate) struct Derivatives(#[serde(with = "raw")] pub Vec<f64>);

impl Derivatives {
    /// The loss and its gradient, for each unit of weight.
    pub fn mean(mut self, weight: f64) -> (f64, Vec<f64>) {
        self.0.iter_mut().for_each(|sum| *sum /= weight);
        (self.0.pop().unwrap_or_default(), self.0)
    }
}

impl Gradient {
    /// Turns margins into the weighted derivatives by them, and gives those by the scale with the loss.
    fn differentiate(&self, batch: Batch, margins: &mut [f64]) -> [f64; 2] {
        let mut sums = [0.0; 2];
        let rows = izip!(margins.chunks_mut(self.margins.intercepts.len()), batch.labels, batch.weights, batch.extras);
        for (margins, label, weight, extra) in rows {
            if *weight == 0.0 {
                margins.fill(0.0);
            } else if self.loss == Loss::Softmax {
                let own = margins[*label as usize];
                sums[1] += weight * (softmax(margins) - own);
                margins[*label as usize] -= 1.0;
                margins.iter_mut().for_each(|margin| *margin *= weight);
            } else {
                let [loss, by_margin, by_scale] = self.loss.at(margins[0], *label, *extra, self.scale);
                (margins[0], sums) = (weight * by_margin, [sums[0] + weight * by_scale, sums[1] + weight * loss]);
            }
        }
        sums
    }
}

impl Pass for Gradient {
    type Sum = Derivatives;

    fn start(&self, _: usize) -> Derivatives {
        Derivatives(vec![0.0; self.margins.coefficients.values.len() + self.margins.intercepts.len() + 2])
    }

    fn add(&self, sum: &mut Derivatives, batch: &RecordBatch) -> Result<()> {
        let (Matrix { rows, columns, .. }, mut factors) = (&self.margins.coefficients, Vec::new());
        let (coefficients, rest) = sum.0.split_at_mut(rows * columns);
        for chunk in Batch::of(batch)?.chunks(CHUNK_ROWS) {
            self.margins.compute(chunk.features, &mut factors);
            add_scaled(&mut rest[*rows..], 1.0, &self.differentiate(chunk, &mut factors));
            (0..*rows).for_each(|row| rest[row] += factors[row..].iter().step_by(*rows).sum::<f64>());
            match chunk.features.matrix(*columns).filter(|_| *rows > 1) {
                Some(dense) => linalg::add_cross_product(coefficients, &factors, dense, chunk.labels.len()),
                None => wide! {
                    for (at, coefficients) in coefficients.chunks_mut(*columns).enumerate() {
                        for row in 0..chunk.labels.len() {
                            chunk.features.row(row).add_to(coefficients, factors[row * rows + at]);
                        }
                    }
                },
            }
        }
        Ok(())
    }

    fn merge(&self, sum: &mut Derivatives, more: Derivatives) -> Result<()> {
        add_scaled(&mut sum.0, 1.0, &more.0);
        Ok(())
    }
}

pub(crate) struct Problem<'a> {
    examples: &'a Examples,
    params: &'a Params,
    loss: Loss,
    /// 0 for a feature that is constant, whose coefficient therefore stays 0.
    pub inverse_deviations: Vec<f64>,
    /// What is taken from the features. All 0 with no intercept.
    pub centre: Vec<f64>,
    /// Where the intercepts start. There is one for each row of coefficients.
    pub intercepts: Vec<f64>,
    pub scale: f64,
    /// `regParam`, in the units of the loss.
    pub penalty: f64,
    /// Of the variables.
    pub bounds: Option<Vec<(f64, f64)>>,
}

pub(crate) struct Solution {
    pub margins: Margins,
    pub scale: f64,
    pub history: Vec<f64>,
}

impl<'a> Problem<'a> {
    pub fn new(examples: &'a Examples, params: &'a Params, loss: Loss) -> Result<Self> {
        let features = &examples.survey.features;
        Ok(Self {
            examples,
            params,
            loss,
            inverse_deviations: features
                .deviation()
                .into_iter()
                .map(|it| if it > 0.0 { 1.0 / it } else { 0.0 })
                .collect(),
            centre: if params.flag("fitIntercept")? { features.mean() } else { vec![0.0; features.size()] },
            intercepts: vec![0.0],
            scale: 1.0,
            penalty: params.optional("regParam")?.unwrap_or(0.0),
            bounds: None,
        })
    }

    /// For the features as they are.
    fn model_at(&self, variables: &[f64]) -> Gradient {
        let (rows, columns) = (self.intercepts.len(), self.centre.len());
        let scaled = variables[..rows * columns].iter().zip(self.inverse_deviations.iter().cycle());
        let coefficients =
            Matrix::by_rows(rows, columns, scaled.map(|(variable, inverse)| variable * inverse).collect());
        let intercepts =
            coefficients.each_row().zip(&variables[rows * columns..]).map(|(row, it)| it - dot(row, &self.centre));
        let margins = Margins { intercepts: intercepts.collect(), coefficients, shape: Shape::Each };
        Gradient { loss: self.loss, margins, scale: variables[rows * (columns + 1)].exp() }
    }

    pub fn solve(mut self) -> Result<Solution> {
        let (count, fits_intercept) = (self.intercepts.len() * self.centre.len(), self.params.flag("fitIntercept")?);
        let (is_standardized, lasso) =
            (self.params.flag("standardization")?, self.params.optional("elasticNetParam")?.unwrap_or(0.0));
        let units = self.inverse_deviations.iter().map(|inverse| if is_standardized { 1.0 } else { *inverse });
        let units = units.cycle().take(count).collect_vec();
        let start =
            vec![0.0; count].into_iter().chain(self.intercepts.iter().copied()).chain([self.scale.ln()]).collect_vec();
        let constraint = match self.bounds.take() {
            Some(bounds) => Constraint::Bounds(bounds),
            None if lasso * self.penalty == 0.0 && self.loss != Loss::Hinge => Constraint::None,
            None => Constraint::Sparse(
                units.iter().map(|unit| lasso * self.penalty * unit).pad_using(start.len(), |_| 0.0).collect(),
            ),
        };
        // Each partition gives a whole gradient, so a wide model wants few of them.
        let data = if count > 1 << 12 { self.examples.data.in_few_partitions()? } else { self.examples.data.clone() };
        let mut function = |variables: &[f64]| {
            let (mut value, mut gradient) = data.sum(self.model_at(variables))?.mean(self.examples.weight());
            let (coefficients, intercepts) = gradient.split_at_mut(count);
            for (row, intercept) in coefficients.chunks_mut(self.centre.len()).zip(intercepts) {
                izip!(row, &self.centre, &self.inverse_deviations)
                    .for_each(|(it, centre, inverse)| *it = (*it - centre * *intercept) * inverse);
                *intercept *= f64::from(fits_intercept);
            }
            for (slope, variable, unit) in izip!(coefficients, variables, &units) {
                let ridge = (1.0 - lasso) * self.penalty * unit * unit * variable;
                value += 0.5 * ridge * variable;
                *slope += ridge;
            }
            Ok((value, gradient))
        };
        let (minimum, history) = minimize(&mut function, &constraint, start, self.params)?;
        let Gradient { margins, scale, .. } = self.model_at(&minimum);
        Ok(Solution { margins, scale, history })
    }
}
