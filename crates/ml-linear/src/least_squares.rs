//! Weighted least squares by the normal equations: one pass, and a small system on the driver.

use firesteel_ml::linalg::Cholesky;
use firesteel_ml::prelude::*;
use firesteel_ml_evaluation::Gram;

use crate::families::Response;
use crate::margins::Margins;
use crate::minimize::{Constraint, minimize};

/// Spark's limit, above which linear regression iterates instead.
pub(crate) const MOST_FEATURES: usize = 4096;

/// Which labels and weights are fitted.
#[derive(Serialize, Deserialize)]
pub(crate) enum Working {
    Given,
    /// Those of a generalized model's first round, or of the round after this model.
    Reweighted(Response, Option<Margins>),
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Equations {
    size: usize,
    shift: Vec<f64>,
    label_shift: f64,
    working: Working,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Sums {
    gram: Gram,
    /// Of each feature times the shifted label.
    products: Vec<f64>,
    labels: Moments,
}

impl Pass for Equations {
    type Sum = Sums;

    fn start(&self, _: usize) -> Sums {
        Sums { gram: Gram::new(self.size), products: vec![0.0; self.size], labels: Moments::default() }
    }

    fn add(&self, sums: &mut Sums, batch: &RecordBatch) -> Result<()> {
        let (batch, mut margins) = (Batch::of(batch)?, Vec::new());
        let (mut labels, mut weights) = (batch.labels.to_vec(), batch.weights.to_vec());
        if let Working::Reweighted(response, model) = &self.working {
            model.iter().for_each(|model| model.compute(batch.features, &mut margins));
            for (row, (label, weight, offset)) in izip!(&mut labels, &mut weights, batch.extras).enumerate() {
                (*label, *weight) = response.reweigh(*label, *weight, *offset, margins.get(row).copied())?;
            }
        }
        sums.gram.add(batch.features, &weights, &self.shift);
        for (row, label, weight) in izip!(batch.features.rows(), labels, weights) {
            sums.labels.add(Row::dense(&[label]), weight)?;
            let factor = weight * (label - self.label_shift);
            match self.shift.is_empty() {
                true => row.add_to(&mut sums.products, factor),
                false => izip!(&mut sums.products, row.values, &self.shift)
                    .for_each(|(sum, it, shift)| *sum += factor * (it - shift)),
            }
        }
        Ok(())
    }

    fn merge(&self, sums: &mut Sums, more: Sums) -> Result<()> {
        sums.gram.merge(&more.gram);
        add_scaled(&mut sums.products, 1.0, &more.products);
        sums.labels.merge(more.labels)
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Penalty {
    pub strength: f64,
    pub lasso: f64,
    pub standardizes_features: bool,
    pub standardizes_label: bool,
}

pub(crate) struct Line {
    pub coefficients: Vec<f64>,
    pub intercept: f64,
    /// What the variance of an error is multiplied by to give each coefficient's, and then the intercept's.
    pub leverages: Option<Vec<f64>>,
    pub history: Vec<f64>,
}

/// The system for standardized features and labels.
struct System {
    matrix: Vec<f64>,
    right: Vec<f64>,
    /// The mean square of the label.
    constant: f64,
}

impl System {
    fn descend(&self, constraint: &Constraint, params: &Params) -> Result<(Vec<f64>, Vec<f64>)> {
        let mut function = |at: &[f64]| {
            let gradient =
                self.matrix.chunks(at.len()).zip(&self.right).map(|(row, right)| dot(row, at) - right).collect_vec();
            Ok((0.5 * (self.constant + dot(at, &gradient) - dot(at, &self.right)), gradient))
        };
        minimize(&mut function, constraint, vec![0.0; self.right.len()], params)
    }
}

/// What the label is divided by, or nothing if it is constant and the intercept alone fits it.
pub(crate) fn label_unit(mean: f64, deviation: f64, penalty: f64, params: &Params) -> Result<Option<f64>> {
    match deviation > 0.0 {
        true => Ok(Some(deviation)),
        false if params.flag("fitIntercept")? || mean == 0.0 => Ok(None),
        false if penalty > 0.0 => Err(bad_input!("The label is constant, so the model cannot be regularized.")),
        false => Ok(Some(mean.abs())),
    }
}

pub(crate) fn solve(examples: &Examples, working: Working, penalty: Penalty, params: &Params) -> Result<Line> {
    let (size, shift, fits_intercept) = (examples.size(), Gram::shift_for(examples)?, params.flag("fitIntercept")?);
    let label_shift = if matches!(working, Working::Given) { examples.survey.labels.mean()[0] } else { 0.0 };
    let sums =
        examples.data.in_few_partitions()?.sum(Equations { size, shift: shift.clone(), label_shift, working })?;
    let (weight, label_mean) = (sums.gram.weight, *sums.labels.mean().first().ok_or_else(no_rows)?);
    let (label_variance, (mut means, mut matrix)) = (sums.labels.spread()[0] / weight, sums.gram.finish());
    let mut right =
        izip!(sums.products, &means).map(|(sum, mean)| sum / weight - mean * (label_mean - label_shift)).collect_vec();
    add_scaled(&mut means[..shift.len()], 1.0, &shift);
    let regularizes_label = if penalty.standardizes_label { penalty.strength } else { 0.0 };
    let Some(unit) = label_unit(label_mean, label_variance.sqrt(), regularizes_label, params)? else {
        return Ok(Line { coefficients: vec![0.0; size], intercept: label_mean, leverages: None, history: vec![0.0] });
    };
    let varies = examples
        .survey
        .features
        .variance()
        .into_iter()
        .enumerate()
        .map(|(at, it)| it > 0.0 && matrix[at * (size + 1)] > 0.0);
    let inverses = varies
        .enumerate()
        .map(|(at, varies)| if varies { matrix[at * (size + 1)].sqrt().recip() } else { 0.0 })
        .collect_vec();
    let uncentred = f64::from(!fits_intercept);
    let units = inverses.iter().map(|inverse| if penalty.standardizes_features { 1.0 } else { *inverse }).collect_vec();
    let ridge = (1.0 - penalty.lasso) * penalty.strength / if penalty.standardizes_label { unit } else { 1.0 };
    for (at, row) in matrix.chunks_mut(size).enumerate() {
        izip!(&mut *row, &means, &inverses)
            .for_each(|(it, mean, inverse)| *it = (*it + uncentred * mean * means[at]) * inverse * inverses[at]);
        row[at] += ridge * units[at] * units[at];
        right[at] = (right[at] + uncentred * means[at] * label_mean) * inverses[at] / unit;
    }
    let system =
        System { matrix, right, constant: (label_variance + uncentred * label_mean * label_mean) / (unit * unit) };
    let lasso = penalty.lasso * penalty.strength / unit;
    let factors = (lasso == 0.0).then(|| Cholesky::of(&system.matrix, size)).flatten();
    let (mut solution, mut history) = (system.right.clone(), vec![0.0]);
    match &factors {
        Some(factors) => factors.solve(&mut solution),
        None if lasso == 0.0 => (solution, history) = system.descend(&Constraint::None, params)?,
        None => {
            (solution, history) =
                system.descend(&Constraint::Sparse(units.iter().map(|it| lasso * it).collect()), params)?
        }
    }
    let leverages = factors.map(|factors| {
        let centre = izip!(&means, &inverses).map(|(mean, inverse)| mean * inverse).collect_vec();
        let mut solved = centre.clone();
        factors.solve(&mut solved);
        let each = izip!(factors.diagonal_of_inverse(), &inverses).map(|(entry, inverse)| entry * inverse * inverse);
        each.chain(fits_intercept.then(|| 1.0 + dot(&centre, &solved))).map(|it| it / weight).collect()
    });
    let coefficients = izip!(solution, inverses).map(|(it, inverse)| it * inverse * unit).collect_vec();
    let intercept = if fits_intercept { label_mean - dot(&coefficients, &means) } else { 0.0 };
    Ok(Line { coefficients, intercept, leverages, history })
}

/// `coefficientStandardErrors`, `tValues` or `pValues`, the intercept's last. With no freedom given, t is normal.
pub(crate) fn significance(
    ask: &Ask,
    estimates: (&[f64], f64),
    dispersion: f64,
    freedom: Option<f64>,
) -> Result<Vec<Vec<f64>>> {
    let leverages: Vec<f64> = ask.fact("leverages").ok_or_else(|| {
        bad_parameter!(
            "There is no `{}`: it needs the training summary of a model that the normal equations solved.",
            ask.name
        )
    })?;
    let errors = leverages.iter().map(|leverage| (leverage * dispersion).sqrt()).collect_vec();
    let statistics =
        estimates.0.iter().chain([&estimates.1]).zip(&errors).map(|(estimate, error)| estimate / error).collect_vec();
    let chance = |t: &f64| {
        freedom.map_or(2.0 * distributions::normal_below(-t.abs()), |it| distributions::student_beyond(*t, it))
    };
    let chances = statistics.iter().map(chance).collect();
    Ok(vec![errors, statistics, chances])
}

/// What [`significance`] gives, in order.
pub(crate) const SIGNIFICANCE: [&str; 3] = ["coefficientStandardErrors", "tValues", "pValues"];
