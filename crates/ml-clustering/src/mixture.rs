//! Gaussian mixtures with full covariances, by expectation and maximization.

use firesteel_ml::prelude::*;

use crate::seeding::first_centres;

pub(crate) const OPERATORS: &[Operator] = &[Operator::estimator(
    ["clustering.GaussianMixture", "clustering.GaussianMixtureModel"],
    r#"{"k": 2, "tol": 0.01, "maxIter": 100}"#,
    fit,
    Folder::load::<Mixture>,
)];

const CHUNK_ROWS: usize = 256;
/// The covariances' numbers: what one task may give.
const MOST_NUMBERS: usize = 1 << 27;

record! {
    struct Mixture { weights: Vec<f64>, mus: Vec<Old<Vector>>, sigmas: Vec<Old<Matrix>> }
    struct Gaussian { mean: Old<Vector>, cov: Old<Matrix> }
}

#[derive(Clone, Serialize, Deserialize)]
struct Component {
    mean: Vec<f64>,
    /// Takes a row's distance from the mean to one whose covariance is the identity. It ignores flat directions.
    whitening: Matrix,
    /// The logarithm of the weighted density at the mean.
    peak: f64,
}

/// Each component's share in a row, or the number of the one with the greatest.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Chances {
    components: Vec<Component>,
    decides: bool,
}

impl Mixture {
    fn chances(&self, decides: bool) -> Result<Chances> {
        let component = |(weight, Old(mean), Old(covariance)): (&f64, &Old<Vector>, &Old<Matrix>)| {
            let (variances, mut whitening) = linalg::eigen(&covariance.values, mean.len())?;
            let mut peak = weight.ln() - 0.5 * mean.len() as f64 * std::f64::consts::TAU.ln();
            for (variance, direction) in variances.iter().zip(whitening.values.chunks_mut(mean.len())) {
                let is_flat = *variance <= f64::EPSILON * variances[0] * mean.len() as f64;
                direction.iter_mut().for_each(|part| *part = if is_flat { 0.0 } else { *part / variance.sqrt() });
                peak -= if is_flat { 0.0 } else { 0.5 * variance.ln() };
            }
            Ok(Component { mean: mean.to_vec(), whitening, peak })
        };
        Ok(Chances {
            components: izip!(&self.weights, &self.mus, &self.sigmas).map(component).collect::<Result<_>>()?,
            decides,
        })
    }
}

fn less(rows: &[f64], mean: &[f64]) -> Vec<f64> {
    let mut rows = rows.to_vec();
    rows.chunks_mut(mean.len()).for_each(|row| add_scaled(row, -1.0, mean));
    rows
}

impl Chances {
    fn size(&self) -> usize {
        self.components[0].mean.len()
    }

    /// The logarithm of each component's weighted density, by rows.
    fn densities(&self, rows: &[f64]) -> Vec<f64> {
        let (size, count, mut whitened) = (self.size(), self.components.len(), Vec::new());
        let mut densities = vec![0.0; rows.len() / size * count];
        for (at, Component { mean, whitening, peak }) in self.components.iter().enumerate() {
            linalg::products(&less(rows, mean), &whitening.values, size, &mut whitened);
            densities[at..]
                .iter_mut()
                .step_by(count)
                .zip(whitened.chunks(size))
                .for_each(|(it, row)| *it = peak - 0.5 * dot(row, row));
        }
        densities
    }
}

impl Transform for Chances {
    fn result(&self) -> DataType {
        if self.decides { DataType::Int } else { DataType::vector() }
    }

    fn apply(&self, columns: &[ArrayRef]) -> Result<ArrayRef> {
        let (rows, mut room) = (Vectors::sized(&columns[0], self.size())?, Vec::new());
        let mut chances = rows
            .chunks(CHUNK_ROWS)
            .flat_map(|(_, chunk)| self.densities(chunk.spread(self.size(), &mut room)))
            .collect_vec();
        chances.chunks_mut(self.components.len()).for_each(|row| _ = softmax(row));
        let likeliest = |row: &[f64]| row.iter().position_min_by(|a, b| b.total_cmp(a)).unwrap_or(0) as i32;
        match self.decides {
            true => Ok(primitives(chances.chunks(self.components.len()).map(likeliest).collect(), None)),
            false => dense_vectors(chances, rows.len()),
        }
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Expecting(Chances);

/// The log-likelihood. And for each component its weight, and the sums and products of distances from its mean.
#[derive(Serialize, Deserialize)]
pub(crate) struct Expectation(f64, #[serde(with = "raw")] Vec<f64>);

impl Pass for Expecting {
    type Sum = Expectation;

    fn start(&self, _: usize) -> Expectation {
        Expectation(0.0, vec![0.0; self.0.components.len() * (1 + self.0.size() * (1 + self.0.size()))])
    }

    fn add(&self, Expectation(likelihood, sums): &mut Expectation, batch: &RecordBatch) -> Result<()> {
        let (size, count, mut room) = (self.0.size(), self.0.components.len(), Vec::new());
        for chunk in Batch::of(batch)?.chunks(CHUNK_ROWS) {
            let rows = chunk.features.spread(size, &mut room);
            let mut shares = self.0.densities(rows);
            *likelihood +=
                shares.chunks_mut(count).zip(chunk.weights).map(|(row, weight)| weight * softmax(row)).sum::<f64>();
            for (at, (component, sums)) in
                self.0.components.iter().zip(sums.chunks_mut(1 + size * (1 + size))).enumerate()
            {
                let mut distances = less(rows, &component.mean);
                for (row, share, weight) in
                    izip!(distances.chunks_mut(size), shares[at..].iter().step_by(count), chunk.weights)
                {
                    sums[0] += share * weight;
                    add_scaled(&mut sums[1..=size], share * weight, row);
                    row.iter_mut().for_each(|part| *part *= (share * weight).sqrt());
                }
                linalg::add_gram(&mut sums[1 + size..], &distances, size);
            }
        }
        Ok(())
    }

    fn merge(&self, sum: &mut Expectation, more: Expectation) -> Result<()> {
        sum.0 += more.0;
        add_scaled(&mut sum.1, 1.0, &more.1);
        Ok(())
    }
}

fn fit(data: &Data, params: &Params) -> Result<Fit> {
    let (k, examples) = (crate::cluster_count(params)?, Examples::of(data, params, Labels::None)?);
    let (size, data) = (examples.size(), examples.data.in_few_partitions()?);
    if k.saturating_mul(size * size) > MOST_NUMBERS {
        return Err(bad_input!("{k} covariances of {size} features take over 1 GB. Use fewer features, as PCA gives."));
    }
    let (centres, mut spread) =
        (first_centres(&examples, k, 2, false, params.get("seed")?)?.points, vec![0.0; size * size]);
    spread
        .iter_mut()
        .step_by(size + 1)
        .zip(examples.survey.features.variance())
        .for_each(|(entry, variance)| *entry = variance / k as f64);
    let square = |values| Old(Matrix::by_rows(size, size, values).shown_by_columns());
    let mut mixture = Mixture {
        weights: vec![1.0 / k as f64; k],
        mus: centres.each_row().cycle().take(k).map(|centre| Old(centre.to_vec().into())).collect(),
        sigmas: (0..k).map(|_| square(spread.clone())).collect(),
    };
    let (mut rounds, mut likelihood, mut change) = (0, f64::MIN, f64::INFINITY);
    while rounds < params.count("maxIter")? && change > params.number("tol")? {
        let Expectation(reached, sums) = data.sum(Expecting(mixture.chances(false)?))?;
        for (at, sums) in sums.chunks(1 + size * (1 + size)).enumerate() {
            mixture.weights[at] = sums[0] / examples.weight();
            if sums[0] > 0.0 {
                let (step, mut products) =
                    (sums[1..=size].iter().map(|sum| sum / sums[0]).collect_vec(), sums[1 + size..].to_vec());
                linalg::mirror(&mut products, size);
                products
                    .iter_mut()
                    .zip(step.iter().cartesian_product(&step))
                    .for_each(|(it, (a, b))| *it = *it / sums[0] - a * b);
                add_scaled(&mut mixture.mus[at].0.values, 1.0, &step);
                mixture.sigmas[at] = square(products);
            }
        }
        (change, likelihood, rounds) = ((reached - likelihood).abs(), reached, rounds + 1);
    }
    Ok(Fit::of(mixture).noting("numIter", rounds).noting("logLikelihood", likelihood))
}

impl Model for Mixture {
    fn transform(&self, data: &Data, params: &Params) -> Result<Data> {
        let (features, chances, k) =
            (data.vectors(&params.text("featuresCol")?)?, self.chances(false)?, self.weights.len());
        data.with_all(vec![
            (params.text("probabilityCol")?, chances.of([features.clone()])?, Attributes::sized(k)),
            (
                params.text("predictionCol")?,
                Chances { decides: true, ..chances }.of([features])?,
                Attribute::classes(k).into(),
            ),
        ])
    }

    fn answer(&self, ask: &Ask) -> Result<Answer> {
        match ask.name {
            "weights" => Ok(self.weights.clone().into()),
            "numFeatures" => Ok(self.mus[0].0.len().into()),
            "predict" | "predictProbability" => predict_one(&self.chances(ask.name == "predict")?, ask),
            "gaussiansDF" => ask.records(
                izip!(&self.mus, &self.sigmas)
                    .map(|(mean, cov)| Gaussian { mean: Old(mean.0.clone()), cov: Old(cov.0.clone()) }),
            ),
            _ => Err(ask.unknown()),
        }
    }

    fn describe(&self, _: &Params) -> Result<String> {
        Ok(format!("k={}, numFeatures={}", self.weights.len(), self.mus[0].0.len()))
    }

    fn save(&self, folder: &mut Folder) -> Result<()> {
        folder.write_record(self)
    }

    fn summarize(&self, ask: &Ask, predictions: &Data) -> Result<Answer> {
        crate::summarize_clusters(ask, predictions)
    }
}
