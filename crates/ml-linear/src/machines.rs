//! Factorization machines (Rendle, 2010): a linear model, and a product of two short vectors for each pair of features.

use firesteel_ml::prelude::*;
use firesteel_ml_evaluation::summarize_classes;

use crate::minimize::{Descent, descend};
use crate::objective::{Derivatives, Loss};

const DEFAULTS: &str = r#"{"factorSize": 8, "fitLinear": true, "regParam": 0.0, "miniBatchFraction": 1.0,
    "initStd": 0.01, "maxIter": 100, "stepSize": 1.0, "tol": 1e-6, "solver": "adamW"}"#;

pub(crate) const OPERATORS: &[Operator] = &[
    Operator::estimator(
        ["classification.FMClassifier", "classification.FMClassificationModel"],
        DEFAULTS,
        |data, params| fit(data, params, true),
        |folder| Ok(Arc::new(Machine { terms: folder.record()?, classifies: true })),
    ),
    Operator::estimator(
        ["regression.FMRegressor", "regression.FMRegressionModel"],
        DEFAULTS,
        |data, params| fit(data, params, false),
        |folder| Ok(Arc::new(Machine { terms: folder.record()?, classifies: false })),
    ),
];

const MOST_FACTORS: usize = 1 << 27;

record! {
    #[derive(Serialize, Deserialize)]
    struct Terms { intercept: f64, linear: Vector, factors: Matrix }
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Machine {
    terms: Terms,
    classifies: bool,
}

impl Terms {
    /// It leaves in `sums` the sum of the row's factors.
    fn margin(&self, row: Row, sums: &mut Vec<f64>) -> f64 {
        let mut squares = 0.0;
        sums.clear();
        sums.resize(self.factors.columns, 0.0);
        for (factor, value) in row.nonzero().map(|(feature, value)| (self.factors.row(feature), value)) {
            add_scaled(sums, value, factor);
            squares += value * value * dot(factor, factor);
        }
        self.intercept + row.dot(&self.linear) + 0.5 * (dot(sums, sums) - squares)
    }
}

impl Transform for Machine {
    fn result(&self) -> DataType {
        if self.classifies { DataType::vector() } else { DataType::Double }
    }

    fn apply(&self, columns: &[ArrayRef]) -> Result<ArrayRef> {
        let (rows, mut sums) = (Vectors::sized(&columns[0], self.terms.linear.len())?, Vec::new());
        let margins = rows.rows().map(|row| self.terms.margin(row, &mut sums));
        if self.classifies {
            dense_vectors(margins.flat_map(|it| [-it, it]).collect(), rows.len())
        } else {
            Ok(primitives(margins.collect(), None))
        }
    }
}

/// The derivatives by the factors, the linear terms and the intercept, over this share of the rows.
#[derive(Serialize, Deserialize)]
pub(crate) struct Sampled(Machine, f64, u64);

impl Pass for Sampled {
    /// With the weight of the rows that were drawn, and the number of the next row.
    type Sum = (Derivatives, f64, u64);

    fn start(&self, partition: usize) -> Self::Sum {
        (
            Derivatives(vec![0.0; self.0.terms.factors.values.len() + self.0.terms.linear.len() + 2]),
            0.0,
            (partition as u64) << 40,
        )
    }

    fn add(&self, (sum, drawn, step): &mut Self::Sum, batch: &RecordBatch) -> Result<()> {
        let (Batch { features, labels, weights, .. }, Machine { terms, classifies }, mut sums) =
            (Batch::of(batch)?, &self.0, Vec::new());
        let (factors, rest) = sum.0.split_at_mut(terms.factors.values.len());
        let ((linear, last), (loss, times)) = (
            rest.split_at_mut(terms.linear.len()),
            if *classifies { (Loss::Logistic, 1.0) } else { (Loss::Squared(1.0), 2.0) },
        );
        for (row, label, weight) in izip!(features.rows(), labels, weights) {
            *step += 1;
            if scramble(self.2, *step) <= (self.1 * u64::MAX as f64) as u64 {
                let [loss, slope, _] =
                    loss.at(terms.margin(row, &mut sums), *label, 0.0, 1.0).map(|it| it * times * weight);
                for (feature, value) in row.nonzero() {
                    let own = &mut factors[feature * sums.len()..][..sums.len()];
                    izip!(own, &sums, terms.factors.row(feature))
                        .for_each(|(it, all, factor)| *it += slope * value * (all - factor * value));
                }
                row.add_to(linear, slope);
                add_scaled(last, 1.0, &[slope, loss]);
                *drawn += weight;
            }
        }
        Ok(())
    }

    fn merge(&self, sum: &mut Self::Sum, more: Self::Sum) -> Result<()> {
        add_scaled(&mut sum.0.0, 1.0, &more.0.0);
        sum.1 += more.1;
        Ok(())
    }
}

fn fit(data: &Data, params: &Params, classifies: bool) -> Result<Fit> {
    let examples = Examples::of(data, params, if classifies { Labels::Classes } else { Labels::Numbers })?;
    let (size, rank, deviation, data) =
        (examples.size(), params.count("factorSize")?, params.number("initStd")?, examples.data.in_few_partitions()?);
    crate::classifiers::expect_two_classes(&examples, "FMClassifier")?;
    if size * rank > MOST_FACTORS {
        return Err(bad_parameter!("There may be {MOST_FACTORS} factors in all."));
    }
    let (mut random, mut round) = (JavaRandom::new(params.get("seed")?), 0);
    let start = (0..size * rank)
        .map(|_| random.next_gaussian() * deviation)
        .pad_using(size * (rank + 1) + 1, |_| 0.0)
        .collect();
    let machine = |all: &[f64]| {
        let (factors, linear) =
            (Matrix::by_rows(size, rank, all[..size * rank].into()), all[size * rank..][..size].to_vec().into());
        Machine { terms: Terms { intercept: all[size * (rank + 1)], linear, factors }, classifies }
    };
    let mut function = |all: &[f64]| {
        round += 1;
        let (sums, drawn, _) =
            data.sum(Sampled(machine(all), params.number("miniBatchFraction")?, scramble(42, round)))?;
        let (loss, mut gradient) = sums.mean(drawn.max(f64::MIN_POSITIVE));
        for (name, places) in
            [("fitLinear", size * rank..size * (rank + 1)), ("fitIntercept", size * (rank + 1)..all.len())]
        {
            if !params.flag(name)? {
                gradient[places].fill(0.0);
            }
        }
        Ok((loss, gradient))
    };
    let (all, history) = descend(
        &mut function,
        start,
        params.choose("solver", &[("gd", Descent::Falling), ("adamW", Descent::AdamW)])?,
        params,
    )?;
    Ok(if classifies { Fit::of(machine(&all)).with_history(history) } else { Fit::of(machine(&all)) })
}

impl Machine {
    fn classifier(&self) -> Classifier<'_, Self> {
        Classifier {
            scores: self,
            classes: 2,
            features: self.terms.linear.len(),
            link: Some(Link::Logistic(1.0)),
            margin: None,
        }
    }
}

impl Model for Machine {
    fn transform(&self, data: &Data, params: &Params) -> Result<Data> {
        if self.classifies { self.classifier().transform(data, params) } else { predict_numbers(self, data, params) }
    }

    fn answer(&self, ask: &Ask) -> Result<Answer> {
        match ask.name {
            "intercept" | "linear" | "factors" => ask.field_of(&self.terms),
            "predict" if !self.classifies => predict_one(self, ask),
            _ => self.classifier().answer(ask),
        }
    }

    fn describe(&self, _: &Params) -> Result<String> {
        Ok(format!("numFeatures={}, factorSize={}", self.terms.factors.rows, self.terms.factors.columns))
    }

    fn save(&self, folder: &mut Folder) -> Result<()> {
        folder.write_record(&self.terms)
    }

    fn summarize(&self, ask: &Ask, predictions: &Data) -> Result<Answer> {
        summarize_classes(ask, predictions, "probabilityCol")
    }
}
