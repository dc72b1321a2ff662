//! Measures of predicted classes, from the weight of each pair of a label and a prediction.

use firesteel_ml::prelude::*;

use crate::curves::Curve;
use crate::{f_measure, ratio};

pub(crate) const OPERATORS: &[Operator] = &[Operator::evaluator(
    "evaluation.MulticlassClassificationEvaluator",
    r#"{"metricName": "f1", "metricLabel": 0.0, "beta": 1.0, "eps": 1e-15}"#,
    evaluate,
)];

/// One for each label that occurs, in order.
struct Confusion(Vec<Class>);

struct Class {
    label: f64,
    weight: f64,
    predicted: f64,
    correct: f64,
    /// Of all classes.
    total: f64,
}

type Measure = fn(&Class, f64) -> f64;

const PRECISION: Measure = |class, _| ratio(class.correct, class.predicted);
const RECALL: Measure = |class, _| class.correct / class.weight;

/// The names of each measure for one class and weighted over all.
const MEASURES: [(&str, &str, Measure); 5] = [
    ("precisionByLabel", "weightedPrecision", PRECISION),
    ("recallByLabel", "weightedRecall", RECALL),
    ("truePositiveRateByLabel", "weightedTruePositiveRate", RECALL),
    ("falsePositiveRateByLabel", "weightedFalsePositiveRate", |it, _| {
        (it.predicted - it.correct) / (it.total - it.weight)
    }),
    ("fMeasureByLabel", "weightedFMeasure", |class, beta| f_measure(PRECISION(class, beta), RECALL(class, beta), beta)),
];

/// The columns `score`, `label` and `weight`. A null or a weight that is no weight fails the query.
pub(crate) fn scored(data: &Data, params: &Params, score: Expr) -> Result<Data> {
    let columns = [score, data.numbers(&params.text("labelCol")?)?, params.weights(data)?];
    data.select(columns)?.renamed(&["score", "label", "weight"])?.query(
        "SELECT * FROM t WHERE if(score IS NOT NULL AND label IS NOT NULL AND weight >= 0 AND NOT isnan(weight), true,
            raise_error('A prediction, label or weight is null, or a weight is NaN or negative.'))",
    )
}

impl Confusion {
    fn of(data: &Data, params: &Params) -> Result<Self> {
        let pairs = scored(data, params, data.numbers(&params.text("predictionCol")?)?)?;
        let cells: Vec<(f64, f64, f64)> =
            pairs.query("SELECT label, score, sum(weight) FROM t GROUP BY 1, 2 ORDER BY 1, 2")?.collect()?;
        let total = cells.iter().map(|cell| cell.2).sum();
        let class = |cells: &[(f64, f64, f64)]| Class {
            label: cells[0].0,
            weight: cells.iter().map(|cell| cell.2).sum(),
            correct: cells.iter().find(|cell| cell.0 == cell.1).map_or(0.0, |cell| cell.2),
            predicted: 0.0,
            total,
        };
        let mut classes = cells.chunk_by(|a, b| a.0 == b.0).map(class).collect_vec();
        for (_, prediction, weight) in &cells {
            if let Ok(place) = classes.binary_search_by(|class| class.label.total_cmp(prediction)) {
                classes[place].predicted += weight;
            }
        }
        if classes.is_empty() { Err(no_rows()) } else { Ok(Self(classes)) }
    }

    fn weighted(&self, measure: Measure, beta: f64) -> f64 {
        self.0.iter().map(|class| measure(class, beta) * class.weight / class.total).sum()
    }

    fn accuracy(&self) -> f64 {
        self.0.iter().map(|class| class.correct).sum::<f64>() / self.0[0].total
    }
}

fn evaluate(data: &Data, params: &Params) -> Result<f64> {
    let names = MEASURES.iter().flat_map(|(each, all, _)| [*each, *all]);
    let name = params.choice("metricName", &names.chain(["f1", "accuracy", "hammingLoss", "logLoss"]).collect_vec())?;
    if name == "logLoss" {
        return log_loss(data, params);
    }
    let (confusion, beta, label) =
        (Confusion::of(data, params)?, params.number("beta")?, params.number("metricLabel")?);
    Ok(match MEASURES.iter().find(|(each, all, _)| [*each, *all].contains(&name)) {
        Some((_, all, measure)) if *all == name => confusion.weighted(*measure, beta),
        Some((.., measure)) => {
            let class = confusion.0.iter().find(|class| class.label == label);
            measure(class.ok_or_else(|| bad_parameter!("No row has the `metricLabel` {label}."))?, beta)
        }
        None if name == "f1" => confusion.weighted(MEASURES[4].2, 1.0),
        None if name == "accuracy" => confusion.accuracy(),
        None => confusion.0.iter().map(|class| class.weight - class.correct).sum::<f64>() / confusion.0[0].total,
    })
}

fn log_loss(data: &Data, params: &Params) -> Result<f64> {
    let (eps, chances) = (params.number("eps")?, data.vectors(&params.text("probabilityCol")?)?);
    if !(eps > 0.0 && eps < 0.5) {
        return Err(bad_parameter!("`eps` must be between 0 and 0.5, not {eps}."));
    }
    let chance = format!("greatest({eps:e}, least(1 - {eps:e}, vector_to_array(score)[int(label)]))");
    let loss = scored(data, params, chances)?
        .query(&format!("SELECT try_divide(-sum(weight * ln({chance})), sum(weight)) FROM t"))?;
    loss.only::<(Option<f64>,)>()?.0.ok_or_else(no_rows)
}

/// A classifier's summary. `scores` is the parameter that names the column by which two classes are told apart.
pub fn summarize_classes(ask: &Ask, predictions: &Data, scores: &str) -> Result<Answer> {
    let (beta, confusion) = (ask.value(0).unwrap_or(1.0), || Confusion::of(predictions, ask.params));
    Ok(match (ask.name, MEASURES.iter().find(|(each, all, _)| [*each, *all].contains(&ask.name))) {
        (name, Some((_, all, measure))) if *all == name => confusion()?.weighted(*measure, beta).into(),
        (_, Some((.., measure))) => confusion()?.0.iter().map(|class| measure(class, beta)).collect_vec().into(),
        ("labels", _) => confusion()?.0.iter().map(|class| class.label).collect_vec().into(),
        ("accuracy", _) => confusion()?.accuracy().into(),
        ("scoreCol", _) => ask.params.text(scores)?.into(),
        _ => Curve::summarize(ask, predictions, &ask.params.text(scores)?)?,
    })
}
