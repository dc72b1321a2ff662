//! Tests of whether each feature tells something of the label, and of whether a sample is normal.

use std::collections::BTreeMap;

use firesteel_ml::distributions::{chi_square_above, fisher_above, normal_below};
use firesteel_ml::prelude::*;
use foldhash::HashMap;

pub(crate) const OPERATORS: &[Operator] = &[
    Operator::helper("chiSquareTest", chi_square_table),
    Operator::helper("kolmogorovSmirnovTest", kolmogorov_smirnov),
];

/// A feature or a label with more values than this is no category.
const MOST_CATEGORIES: usize = 10_000;

record! {
    pub struct Test { feature_index: usize, pub p_value: f64, degrees_of_freedom: usize, statistic: f64 }
    struct Tests { p_values: Vector, degrees_of_freedom: Vec<usize>, statistics: Vector }
    struct Normality { p_value: f64, statistic: f64 }
}

/// The moments of the features for each label, by its bits.
#[derive(Serialize, Deserialize)]
pub(crate) struct ByClass;

impl Pass for ByClass {
    type Sum = BTreeMap<u64, Moments>;

    fn start(&self, _: usize) -> Self::Sum {
        BTreeMap::new()
    }

    fn add(&self, sum: &mut Self::Sum, batch: &RecordBatch) -> Result<()> {
        let Batch { features, labels, weights, .. } = Batch::of(batch)?;
        for (row, label, weight) in izip!(features.rows(), labels, weights) {
            sum.entry((label + 0.0).to_bits()).or_default().add(row, *weight)?;
        }
        expect_few(sum.len(), "The label")
    }

    fn merge(&self, sum: &mut Self::Sum, more: Self::Sum) -> Result<()> {
        more.into_iter().try_for_each(|(label, more)| sum.entry(label).or_default().merge(more))
    }
}

fn expect_few(count: usize, what: &str) -> Result<()> {
    if count > MOST_CATEGORIES {
        Err(bad_input!("{what} has over {MOST_CATEGORIES} values, and so is no category."))
    } else {
        Ok(())
    }
}

/// For each class that has some weight, in order.
pub fn class_moments(examples: &Examples) -> Result<Vec<Moments>> {
    Ok(examples.data.in_few_partitions()?.sum(ByClass)?.into_values().filter(|class| class.count > 0).collect())
}

pub fn analysis_of_variance(examples: &Examples) -> Result<Vec<Test>> {
    let (classes, mut within) = (class_moments(examples)?, vec![0.0; examples.size()]);
    classes.iter().for_each(|class| add_scaled(&mut within, 1.0, &class.spread()));
    let freedom = [classes.len() as f64 - 1.0, examples.weight() - classes.len() as f64];
    let test = |(feature_index, (all, within)): (usize, (f64, f64))| {
        let statistic = ((all - within) / freedom[0]) / (within / freedom[1]);
        let p_value = fisher_above(statistic, freedom[0], freedom[1]);
        Test { feature_index, p_value, degrees_of_freedom: examples.survey.rows as usize - 1, statistic }
    };
    Ok(examples.survey.features.spread().into_iter().zip(within).enumerate().map(test).collect())
}

/// The sum of each feature times the label's distance from this, its mean.
#[derive(Serialize, Deserialize)]
pub(crate) struct Relating(usize, f64);

impl Pass for Relating {
    type Sum = Vec<f64>;

    fn start(&self, _: usize) -> Vec<f64> {
        vec![0.0; self.0]
    }

    fn add(&self, sum: &mut Vec<f64>, batch: &RecordBatch) -> Result<()> {
        Batch::of(batch)
            .map(|it| it.features.rows().zip(it.labels).for_each(|(row, label)| row.add_to(sum, label - self.1)))
    }

    fn merge(&self, sum: &mut Vec<f64>, more: Vec<f64>) -> Result<()> {
        add_scaled(sum, 1.0, &more);
        Ok(())
    }
}

pub fn regression_test(examples: &Examples) -> Result<Vec<Test>> {
    let Survey { features, labels, rows, .. } = &examples.survey;
    let (products, freedom) = (examples.data.sum(Relating(examples.size(), labels.mean()[0]))?, rows.saturating_sub(2));
    let test = |(feature_index, (product, spread)): (usize, (f64, f64))| {
        let explained = (product * product / (spread * labels.spread()[0])).clamp(0.0, 1.0);
        let statistic = explained / (1.0 - explained) * freedom as f64;
        let p_value = fisher_above(statistic, 1.0, freedom as f64);
        Test { feature_index, p_value, degrees_of_freedom: freedom as usize, statistic }
    };
    Ok(products.into_iter().zip(features.spread()).enumerate().map(test).collect())
}

/// How often each label occurs, by its bits.
type Counts = BTreeMap<u64, f64>;

#[derive(Serialize, Deserialize)]
pub(crate) struct Tabulating(usize);

impl Pass for Tabulating {
    /// In all rows, and for each feature beside each of its values but 0.
    type Sum = (Counts, Vec<HashMap<u64, Counts>>);

    fn start(&self, _: usize) -> Self::Sum {
        (Counts::new(), vec![HashMap::default(); self.0])
    }

    fn add(&self, (all, tables): &mut Self::Sum, batch: &RecordBatch) -> Result<()> {
        let Batch { features, labels, .. } = Batch::of(batch)?;
        for (row, label) in features.rows().zip(labels.iter().map(|label| (label + 0.0).to_bits())) {
            *all.entry(label).or_default() += 1.0;
            for (feature, value) in row.nonzero() {
                *tables[feature].entry(value.to_bits()).or_default().entry(label).or_default() += 1.0;
                expect_few(tables[feature].len(), "A feature")?;
            }
        }
        expect_few(all.len(), "The label")
    }

    fn merge(&self, (all, tables): &mut Self::Sum, more: Self::Sum) -> Result<()> {
        let merge =
            |sum: &mut Counts, more: Counts| more.into_iter().for_each(|(at, it)| *sum.entry(at).or_default() += it);
        merge(all, more.0);
        for (table, more) in tables.iter_mut().zip(more.1) {
            more.into_iter().for_each(|(value, counts)| merge(table.entry(value).or_default(), counts));
            expect_few(table.len(), "A feature")?;
        }
        Ok(())
    }
}

pub fn chi_square(examples: &Examples) -> Result<Vec<Test>> {
    let ((all, tables), total) = (examples.data.sum(Tabulating(examples.size()))?, examples.survey.rows as f64);
    let test = |(feature_index, table): (usize, HashMap<u64, Counts>)| {
        let mut zeros = all.clone();
        table.values().flatten().for_each(|(label, count)| *zeros.entry(*label).or_default() -= count);
        let lines = table.into_iter().sorted_by_key(|(value, _)| *value).map(|(_, line)| line).chain([zeros]);
        let lines = lines.map(|line| (line.values().sum::<f64>(), line)).filter(|(sum, _)| *sum > 0.0).collect_vec();
        let term = |((sum, line), (label, count)): (&(f64, Counts), (&u64, &f64))| {
            let expected = sum * count / total;
            (line.get(label).unwrap_or(&0.0) - expected).powi(2) / expected
        };
        match (lines.len() - 1) * (all.len() - 1) {
            0 => Test { feature_index, p_value: 1.0, degrees_of_freedom: 0, statistic: 0.0 },
            degrees_of_freedom => {
                let statistic = lines.iter().cartesian_product(&all).map(term).sum();
                let p_value = chi_square_above(statistic, degrees_of_freedom as f64);
                Test { feature_index, p_value, degrees_of_freedom, statistic }
            }
        }
    };
    Ok(tables.into_iter().enumerate().map(test).collect())
}

fn chi_square_table(ask: &Ask) -> Result<Answer> {
    let params =
        Params::default().with("featuresCol", &ask.value::<String>(1)?).with("labelCol", &ask.value::<String>(2)?);
    let tests = chi_square(&Examples::of(ask.data(0)?, &params, Labels::Numbers)?)?;
    if ask.value(3).unwrap_or(false) {
        return ask.records(tests);
    }
    let (p_values, degrees_of_freedom, statistics): (Vec<_>, _, Vec<_>) =
        tests.iter().map(|test| (test.p_value, test.degrees_of_freedom, test.statistic)).multiunzip();
    ask.records([Tests { p_values: p_values.into(), degrees_of_freedom, statistics: statistics.into() }])
}

fn kolmogorov_smirnov(ask: &Ask) -> Result<Answer> {
    let (mean, deviation) = match (ask.value::<String>(2)?.as_str(), &ask.value::<Vec<f64>>(3)?[..]) {
        ("norm", []) => (0.0, 1.0),
        ("norm", [mean, deviation]) if *deviation > 0.0 => (*mean, *deviation),
        _ => {
            return Err(bad_parameter!(
                "The distribution is `norm`, with a mean and a positive deviation, or neither."
            ));
        }
    };
    let sample = ask.data(0)?.select([ask.data(0)?.numbers(&ask.value::<String>(1)?)?.alias("value")])?.kept()?;
    let ((count,), mut seen, mut statistic) = (sample.query("SELECT count(*) FROM t")?.only::<(f64,)>()?, 0.0, 0f64);
    sample.query("SELECT value FROM t ORDER BY value")?.each(|batch| {
        for value in doubles(batch.column(0), "value")? {
            let below = normal_below((value - mean) / deviation);
            statistic = statistic.max(below - seen / count).max((seen + 1.0) / count - below);
            seen += 1.0;
        }
        Ok(())
    })?;
    if count == 0.0 {
        Err(no_rows())
    } else {
        ask.records([Normality { p_value: kolmogorov_above(statistic, count), statistic }])
    }
}

/// Exact for a small sample, by Durbin's matrix. For a large one it is the limit, with Vrbik's correction.
fn kolmogorov_above(statistic: f64, count: f64) -> f64 {
    if count > 1000.0 || count * statistic > 150.0 {
        let x = statistic * count.sqrt();
        let x = x + 1.0 / (6.0 * count.sqrt()) + (x - 1.0) / (4.0 * count);
        let term = |k: i32| (-1f64).powi(k - 1) * (-2.0 * f64::from(k * k) * x * x).exp();
        return (2.0 * (1..1000).map(term).sum::<f64>()).clamp(0.0, 1.0);
    }
    let middle = (count * statistic) as usize;
    let (side, excess) = (2 * middle + 1, (middle + 1) as f64 - count * statistic);
    let entry = |(row, column): (usize, usize)| {
        let Some(steps) = (row + 1).checked_sub(column) else { return 0.0 };
        let (edges, power) = (u8::from(column == 0) + u8::from(row == side - 1), |base: f64| base.powi(steps as i32));
        let corner = if edges == 2 { power((2.0 * excess - 1.0).max(0.0)) } else { 0.0 };
        (1.0 - f64::from(edges) * power(excess) + corner) / distributions::ln_gamma(steps as f64 + 1.0).exp()
    };
    let matrix = (0..side).cartesian_product(0..side).map(entry).collect_vec();
    let (mut chances, mut log_scale) = ((0..side).map(|at| f64::from(at == middle)).collect_vec(), 0.0);
    for step in 1..=count as usize {
        let most = chances.iter().copied().fold(f64::MIN_POSITIVE, f64::max);
        chances = matrix.chunks(side).map(|row| dot(row, &chances) / most).collect();
        log_scale += (most * step as f64 / count).ln();
    }
    (1.0 - chances[middle] * log_scale.exp()).clamp(0.0, 1.0)
}
