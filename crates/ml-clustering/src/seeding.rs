//! The first centres, by k-means‖ (Bahmani and others, 2012): a few passes draw candidates that are far from those so
//! far, and the driver clusters the candidates.

use firesteel_expr::XorShift;
use firesteel_ml::prelude::*;

use crate::centres::{Assigning, Centres, Finder};

/// In the candidates, which one task must be able to give.
const MOST_NUMBERS: usize = 1 << 27;
const LOCAL_ROUNDS: usize = 30;
/// The candidates are clustered several times, as far as this many multiplications for each round allow.
const LOCAL_WORK: usize = 1 << 22;
const MOST_ATTEMPTS: usize = 10;

/// Draws rows without replacement, each with a chance in proportion to its weight and its cost.
#[derive(Serialize, Deserialize)]
pub(crate) struct Drawing {
    count: usize,
    seed: u64,
    /// With none, every cost is 1.
    finder: Option<Finder>,
}

/// The rows whose exponential clocks rang first.
#[derive(Serialize, Deserialize)]
pub(crate) struct Drawn {
    step: u64,
    latest: f64,
    rows: Vec<(f64, Vector)>,
}

impl Drawn {
    fn trim(&mut self, count: usize) {
        self.rows.sort_by(|a, b| a.0.total_cmp(&b.0));
        self.rows.truncate(count);
        self.latest = self.rows.get(count - 1).map_or(f64::INFINITY, |row| row.0);
    }
}

impl Pass for Drawing {
    type Sum = Drawn;

    fn start(&self, partition: usize) -> Drawn {
        Drawn { step: (partition as u64) << 40, latest: f64::INFINITY, rows: Vec::new() }
    }

    fn add(&self, drawn: &mut Drawn, batch: &RecordBatch) -> Result<()> {
        let Batch { features, weights, .. } = Batch::of(batch)?;
        let mut offer = |row: Row, rate: f64| {
            drawn.step += 1;
            let chance = (scramble(self.seed, drawn.step) >> 11) as f64 / (1u64 << 53) as f64;
            // The logarithm is never less than its argument here, so most rows need none.
            if rate > 0.0 && chance < drawn.latest * rate {
                drawn.rows.push((-(-chance).ln_1p() / rate, row.to_dense().into()));
                if drawn.rows.len() >= 2 * self.count {
                    drawn.trim(self.count);
                }
            }
        };
        match &self.finder {
            None => features.rows().zip(weights).for_each(|(row, weight)| offer(row, *weight)),
            Some(finder) => finder.each_chunk(features, |chunk, start, found| {
                izip!(chunk.rows(), found, &weights[start..])
                    .for_each(|(row, at, weight)| offer(row, weight * finder.centres.cost(row, *at)));
            })?,
        }
        Ok(())
    }

    fn end(&self, drawn: &mut Drawn) -> Result<()> {
        drawn.trim(self.count);
        Ok(())
    }

    fn merge(&self, drawn: &mut Drawn, more: Drawn) -> Result<()> {
        drawn.rows.extend(more.rows);
        self.end(drawn)
    }
}

fn centres_of(points: &[Vector], is_cosine: bool) -> Centres {
    Centres::new(
        Matrix::by_rows(points.len(), points[0].len(), points.iter().flat_map(|point| point.to_vec()).collect()),
        is_cosine,
    )
}

/// At most `k`, and fewer if the rows have fewer distinct values. With no steps they are drawn at random.
pub(crate) fn first_centres(
    examples: &Examples,
    k: usize,
    steps: usize,
    is_cosine: bool,
    seed: i64,
) -> Result<Centres> {
    if k.saturating_mul(2 * steps).max(k).saturating_mul(examples.size()) > MOST_NUMBERS {
        return Err(bad_input!(
            "The candidates for {k} centres take over 1 GB. Use fewer features, or fewer `initSteps`."
        ));
    }
    let (data, mut candidates) = (examples.data.in_few_partitions()?, Vec::<Vector>::new());
    for step in 0..=steps {
        let count = if steps == 0 {
            k
        } else if step == 0 {
            1
        } else {
            2 * k
        };
        let finder = (step > 0).then(|| Finder { centres: centres_of(&candidates, is_cosine), tree: None });
        let drawn = data.sum(Drawing { count, seed: scramble(seed as u64, step as u64), finder })?;
        let all = candidates.into_iter().chain(drawn.rows.into_iter().map(|(_, row)| row));
        candidates = all.unique_by(|row| row.iter().map(|part| (part + 0.0).to_bits()).collect_vec()).collect();
    }
    let candidates = centres_of(&candidates, is_cosine);
    if candidates.points.rows <= k {
        return Ok(candidates);
    }
    let clusters = data.sum(Assigning(Finder { centres: candidates.clone(), tree: None }))?;
    let weights = (0..candidates.points.rows).map(|candidate| clusters.totals(candidate).weight).collect_vec();
    let (mut random, mut best) = (XorShift::new(seed), (f64::INFINITY, candidates.clone()));
    for _ in 0..(LOCAL_WORK / (k * candidates.points.values.len())).clamp(1, MOST_ATTEMPTS) {
        data.host.check_cancelled()?;
        let attempt = settle(spread_out(&candidates, &weights, k, &mut random), &candidates.points, &weights);
        best = if attempt.0 < best.0 || best.1.points.rows > k { attempt } else { best };
    }
    Ok(best.1)
}

/// Greedy k-means++: of a few draws for each centre, the one that lowers the cost most.
fn spread_out(candidates: &Centres, weights: &[f64], k: usize, random: &mut XorShift) -> Centres {
    let (points, mut chosen, mut costs) = (&candidates.points, Vec::new(), None::<Vec<f64>>);
    for _ in 0..k {
        let trial = |_| {
            let shares = costs.as_deref().unwrap_or(weights);
            let mut left = random.next_double() * shares.iter().sum::<f64>();
            let passes = |share: &f64| {
                left -= share;
                left < 0.0
            };
            let drawn = shares.iter().position(passes).unwrap_or(0);
            let cost = |(at, point): (usize, &[f64])| {
                (weights[at] * candidates.cost(Row::dense(point), drawn))
                    .min(costs.as_ref().map_or(f64::MAX, |it| it[at]))
            };
            (drawn, points.each_row().enumerate().map(cost).collect_vec())
        };
        let total = |(_, costs): &(usize, Vec<f64>)| costs.iter().sum::<f64>();
        if let Some((drawn, lowered)) = (0..2 + k.ilog2()).map(trial).min_by(|a, b| total(a).total_cmp(&total(b))) {
            chosen.push(Vector::from(points.row(drawn).to_vec()));
            costs = Some(lowered);
        }
    }
    centres_of(&chosen, candidates.is_cosine)
}

/// Lloyd's rounds over weighted points. It gives the cost too.
fn settle(mut centres: Centres, points: &Matrix, weights: &[f64]) -> (f64, Centres) {
    let (mut cost, mut before, mut products) = (0.0, Vec::new(), Vec::new());
    for _ in 0..LOCAL_ROUNDS {
        let (mut nearest, mut means, mut totals) = (Vec::new(), centres.points.clone(), vec![0.0; centres.points.rows]);
        centres.nearest_in(&points.values, &mut products, &mut nearest);
        cost = izip!(points.each_row(), &nearest, weights)
            .map(|(point, at, weight)| weight * centres.cost(Row::dense(point), *at))
            .sum();
        if nearest == before {
            break;
        }
        for (point, centre, weight) in izip!(points.each_row(), &nearest, weights).filter(|(.., weight)| **weight > 0.0)
        {
            totals[*centre] += weight;
            let mean = means.values[centre * points.columns..].iter_mut().zip(point);
            mean.for_each(|(mean, part)| *mean += (part - *mean) * weight / totals[*centre]);
        }
        (centres, before) = (Centres::new(means, centres.is_cosine), nearest);
    }
    (cost, centres)
}
