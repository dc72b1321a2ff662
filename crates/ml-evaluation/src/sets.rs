//! Measures of rows whose label and prediction are lists: rankings, and sets of labels.

use std::collections::BTreeMap;

use firesteel_expr::kernel::Lists;
use firesteel_ml::prelude::*;
use foldhash::HashSet;

use crate::{f_measure, ratio};

pub(crate) const OPERATORS: &[Operator] = &[
    Operator::evaluator("evaluation.RankingEvaluator", r#"{"metricName": "meanAveragePrecision", "k": 10}"#, rank),
    Operator::evaluator(
        "evaluation.MultilabelClassificationEvaluator",
        r#"{"metricName": "f1Measure", "metricLabel": 0.0}"#,
        overlap,
    ),
];

fn lists(data: &Data, params: &Params) -> Result<Data> {
    let of_doubles = |found: &DataType| matches!(found, DataType::Array(element, _) if **element == DataType::Double);
    let [prediction, label] =
        ["predictionCol", "labelCol"].map(|it| data.column_that(&params.text(it)?, "an array of doubles", of_doubles));
    data.select([prediction?.0, label?.0])
}

/// Gives `take` each row's predictions, its labels, and the set of its labels, all by their bits.
fn each_row(batch: &RecordBatch, mut take: impl FnMut(&[u64], &[u64], &HashSet<u64>)) -> Result<()> {
    let read = |column: &ArrayRef| {
        let lists = Lists::of(column)?;
        let bits = doubles(&lists.items, "label or prediction")?.iter().map(|it| (it + 0.0).to_bits()).collect_vec();
        if column.null_count() > 0 {
            Err(bad_input!("A list of labels or predictions is null."))
        } else {
            Ok((lists, bits))
        }
    };
    let ((predictions, predicted), (labels, labelled), mut set) =
        (read(batch.column(0))?, read(batch.column(1))?, HashSet::default());
    for row in 0..batch.num_rows() {
        set.clear();
        set.extend(&labelled[labels.range(row)]);
        take(&predicted[predictions.range(row)], &labelled[labels.range(row)], &set);
    }
    Ok(())
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) enum Ranking {
    AveragePrecision(usize),
    Precision(usize),
    Recall(usize),
    Gain(usize),
}

impl Ranking {
    fn score(self, predictions: &[u64], relevant: &HashSet<u64>) -> f64 {
        let (Self::AveragePrecision(k) | Self::Precision(k) | Self::Recall(k) | Self::Gain(k)) = self;
        let (hits, best) = (predictions.iter().take(k).positions(|it| relevant.contains(it)), relevant.len().min(k));
        let gain = |place: usize| 1.0 / (place as f64 + 2.0).ln();
        match self {
            Self::AveragePrecision(_) => {
                ratio((1..).zip(hits).map(|(found, at)| f64::from(found) / (at + 1) as f64).sum(), best as f64)
            }
            Self::Precision(_) => hits.count() as f64 / k as f64,
            Self::Recall(_) => ratio(hits.count() as f64, relevant.len() as f64),
            Self::Gain(_) => ratio(hits.map(gain).sum(), (0..best).map(gain).sum()),
        }
    }
}

impl Pass for Ranking {
    /// Of the scores, and of the rows.
    type Sum = [f64; 2];

    fn start(&self, _: usize) -> [f64; 2] {
        [0.0; 2]
    }

    fn add(&self, sum: &mut [f64; 2], batch: &RecordBatch) -> Result<()> {
        each_row(batch, |predictions, _, relevant| add_scaled(sum, 1.0, &[self.score(predictions, relevant), 1.0]))
    }

    fn merge(&self, sum: &mut [f64; 2], more: [f64; 2]) -> Result<()> {
        add_scaled(sum, 1.0, &more);
        Ok(())
    }
}

fn rank(data: &Data, params: &Params) -> Result<f64> {
    let k = params.count("k")?;
    let measures = [
        ("meanAveragePrecision", Ranking::AveragePrecision(usize::MAX)),
        ("meanAveragePrecisionAtK", Ranking::AveragePrecision(k)),
        ("precisionAtK", Ranking::Precision(k)),
        ("ndcgAtK", Ranking::Gain(k)),
        ("recallAtK", Ranking::Recall(k)),
    ];
    let [scores, rows] = lists(data, params)?.sum(params.choose("metricName", &measures)?)?;
    if rows == 0.0 { Err(no_rows()) } else { Ok(scores / rows) }
}

/// The measures that are means over the rows.
const ROW_MEASURES: [&str; 6] = ["subsetAccuracy", "accuracy", "hammingLoss", "precision", "recall", "f1Measure"];

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Overlap {
    rows: f64,
    measures: [f64; 6],
    /// How often each label is rightly predicted, predicted, and true.
    labels: BTreeMap<u64, [f64; 3]>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Overlapping;

impl Pass for Overlapping {
    type Sum = Overlap;

    fn start(&self, _: usize) -> Overlap {
        Overlap::default()
    }

    fn add(&self, sum: &mut Overlap, batch: &RecordBatch) -> Result<()> {
        each_row(batch, |predictions, labels, set| {
            let right = predictions.iter().filter(|it| set.contains(it));
            let [both, predicted, labelled] =
                [right.clone().count(), predictions.len(), labels.len()].map(|it| it as f64);
            let either = predicted + labelled - both;
            let same = f64::from(predictions == labels);
            let measures = [
                same,
                both / either,
                either - both,
                ratio(both, predicted),
                both / labelled,
                2.0 * both / (either + both),
            ];
            add_scaled(&mut sum.measures, 1.0, &measures);
            sum.rows += 1.0;
            let seen = right
                .map(|it| (it, 0))
                .chain(predictions.iter().map(|it| (it, 1)))
                .chain(labels.iter().map(|it| (it, 2)));
            seen.for_each(|(label, role)| sum.labels.entry(*label).or_default()[role] += 1.0);
        })
    }

    fn merge(&self, sum: &mut Overlap, more: Overlap) -> Result<()> {
        sum.rows += more.rows;
        add_scaled(&mut sum.measures, 1.0, &more.measures);
        more.labels.iter().for_each(|(label, counts)| add_scaled(sum.labels.entry(*label).or_default(), 1.0, counts));
        Ok(())
    }
}

fn overlap(data: &Data, params: &Params) -> Result<f64> {
    let others =
        ["precisionByLabel", "recallByLabel", "f1MeasureByLabel", "microPrecision", "microRecall", "microF1Measure"];
    let name = params.choice("metricName", &[ROW_MEASURES, others].concat())?;
    let (sum, label) = (lists(data, params)?.sum(Overlapping)?, params.number("metricLabel")?);
    if sum.rows == 0.0 {
        return Err(no_rows());
    } else if let Some(place) = ROW_MEASURES.iter().position(|known| *known == name) {
        let labels =
            if name == "hammingLoss" { sum.labels.values().filter(|counts| counts[2] > 0.0).count() } else { 1 };
        return Ok(sum.measures[place] / sum.rows / labels as f64);
    }
    let mut counts = [0.0; 3];
    let chosen = sum.labels.iter().filter(|(known, _)| name.starts_with("micro") || **known == label.to_bits());
    chosen.for_each(|(_, more)| add_scaled(&mut counts, 1.0, more));
    let (precision, recall) = (ratio(counts[0], counts[1]), ratio(counts[0], counts[2]));
    Ok([precision, recall, f_measure(precision, recall, 1.0)]
        [others.iter().position(|it| *it == name).unwrap_or(0) % 3])
}
