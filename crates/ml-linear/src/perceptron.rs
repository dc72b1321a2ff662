//! The multilayer perceptron: sigmoid layers under a softmax. One seed gives the weights that Spark starts from.

use firesteel_expr::XorShift;
use firesteel_ml::prelude::*;
use firesteel_ml_evaluation::summarize_classes;

use crate::minimize::{Constraint, Descent, descend, minimize};

pub(crate) const OPERATORS: &[Operator] = &[Operator::estimator(
    ["classification.MultilayerPerceptronClassifier", "classification.MultilayerPerceptronClassificationModel"],
    r#"{"maxIter": 100, "tol": 1e-6, "stepSize": 0.03, "solver": "l-bfgs"}"#,
    fit,
    Folder::load::<Perceptron>,
)];

const CHUNK_ROWS: usize = 128;
const MOST_WEIGHTS: usize = 1 << 27;

record! {
    struct Perceptron { weights: Vector }
}

/// Each layer's weights are a row for each input, and then one of biases.
#[derive(Serialize, Deserialize)]
pub(crate) struct Network {
    sizes: Vec<usize>,
    #[serde(with = "raw")]
    weights: Vec<f64>,
}

fn weight_count(sizes: &[usize]) -> usize {
    sizes.windows(2).fold(0, |count: usize, pair| count.saturating_add((pair[0] + 1) * pair[1]))
}

fn sizes_of(params: &Params) -> Result<Vec<usize>> {
    let is_sound = |sizes: &Vec<usize>| sizes.len() > 1 && !sizes.contains(&0) && weight_count(sizes) <= MOST_WEIGHTS;
    Some(params.get("layers")?)
        .filter(is_sound)
        .ok_or_else(|| bad_parameter!("`layers` needs two sizes or more, none 0, and {MOST_WEIGHTS} weights at most."))
}

impl Network {
    fn new(params: &Params, weights: &[f64]) -> Result<Self> {
        let sizes = sizes_of(params)?;
        expect_size(weights.len(), weight_count(&sizes)).map(|()| Self { sizes, weights: weights.into() })
    }

    /// The places of a layer's weights, and of its biases.
    fn places(&self, layer: usize) -> [std::ops::Range<usize>; 2] {
        let [start, end] = [layer, layer + 1].map(|last| weight_count(&self.sizes[..=last]));
        [start..end - self.sizes[layer + 1], end - self.sizes[layer + 1]..end]
    }

    /// The input and what each layer makes of it, by rows. The last is raw scores.
    fn forward(&self, rows: Vectors) -> Vec<Vec<f64>> {
        let mut outputs = vec![rows.spread(self.sizes[0], &mut Vec::new()).to_vec()];
        for layer in 0..self.sizes.len() - 1 {
            let ([weights, biases], size) = (self.places(layer), self.sizes[layer]);
            let mut output = self.weights[biases].repeat(rows.len());
            linalg::add_product(&mut output, &outputs[layer], &self.weights[weights], size);
            output.iter_mut().filter(|_| layer + 2 < self.sizes.len()).for_each(|it| *it = 1.0 / (1.0 + (-*it).exp()));
            outputs.push(output);
        }
        outputs
    }
}

impl Transform for Network {
    fn apply(&self, columns: &[ArrayRef]) -> Result<ArrayRef> {
        let chunks = Vectors::sized(&columns[0], self.sizes[0])?.chunks(CHUNK_ROWS);
        dense_vectors(
            chunks.flat_map(|(_, rows)| self.forward(rows).pop().unwrap_or_default()).collect(),
            columns[0].len(),
        )
    }
}

impl Pass for Network {
    type Sum = crate::objective::Derivatives;

    fn start(&self, _: usize) -> Self::Sum {
        crate::objective::Derivatives(vec![0.0; self.weights.len() + 1])
    }

    fn add(&self, sum: &mut Self::Sum, batch: &RecordBatch) -> Result<()> {
        for chunk in Batch::of(batch)?.chunks(CHUNK_ROWS) {
            let mut outputs = self.forward(chunk.features);
            let mut errors = outputs.pop().unwrap_or_default();
            for (scores, label) in errors.chunks_mut(self.sizes[outputs.len()]).zip(chunk.labels) {
                let own = scores[*label as usize];
                sum.0[self.weights.len()] += softmax(scores) - own;
                scores[*label as usize] -= 1.0;
            }
            for (layer, input) in outputs.iter().enumerate().rev() {
                let ([weights, biases], size, mut before) = (self.places(layer), self.sizes[layer + 1], Vec::new());
                linalg::add_cross_product(&mut sum.0[weights.clone()], input, &errors, chunk.labels.len());
                errors.chunks(size).for_each(|errors| add_scaled(&mut sum.0[biases.clone()], 1.0, errors));
                if layer > 0 {
                    linalg::products(&errors, &self.weights[weights], size, &mut before);
                    before.iter_mut().zip(input).for_each(|(error, output)| *error *= output * (1.0 - output));
                    errors = before;
                }
            }
        }
        Ok(())
    }

    fn merge(&self, sum: &mut Self::Sum, more: Self::Sum) -> Result<()> {
        add_scaled(&mut sum.0, 1.0, &more.0);
        Ok(())
    }
}

fn fit(data: &Data, params: &Params) -> Result<Fit> {
    let (sizes, examples, mut random) =
        (sizes_of(params)?, Examples::of(data, params, Labels::Classes)?, XorShift::new(params.get("seed")?));
    expect_size(examples.size(), sizes[0])?;
    if examples.survey.classes.len() > sizes[sizes.len() - 1] {
        return Err(bad_input!(
            "There are {} classes, which is more than the last of `layers`.",
            examples.survey.classes.len()
        ));
    }
    let inputs = sizes.windows(2).flat_map(|pair| std::iter::repeat_n(pair[0] as f64, weight_count(pair)));
    let drawn = || inputs.map(|inputs| (random.next_double() * 4.8 - 2.4) / inputs.sqrt()).collect();
    let (start, data) = (
        params.optional::<Vector>("initialWeights")?.map_or_else(drawn, |it| it.values),
        examples.data.in_few_partitions()?,
    );
    let mut function = |weights: &[f64]| Ok(data.sum(Network::new(params, weights)?)?.mean(examples.weight()));
    let (weights, history) = match params.choice("solver", &["l-bfgs", "gd"])? {
        "gd" => descend(&mut function, start, Descent::Steady, params)?,
        _ => minimize(&mut function, &Constraint::None, start, params)?,
    };
    Ok(Fit::of(Perceptron { weights: weights.into() }).with_history(history))
}

impl Network {
    fn classifier(&self) -> Classifier<'_, Self> {
        Classifier {
            scores: self,
            classes: self.sizes[self.sizes.len() - 1],
            features: self.sizes[0],
            link: Some(Link::Softmax),
            margin: None,
        }
    }
}

impl Model for Perceptron {
    fn transform(&self, data: &Data, params: &Params) -> Result<Data> {
        Network::new(params, &self.weights)?.classifier().transform(data, params)
    }

    fn answer(&self, ask: &Ask) -> Result<Answer> {
        if ask.name == "weights" {
            ask.field_of(self)
        } else {
            Network::new(ask.params, &self.weights)?.classifier().answer(ask)
        }
    }

    fn describe(&self, params: &Params) -> Result<String> {
        sizes_of(params)
            .map(|it| format!("numLayers={}, numClasses={}, numFeatures={}", it.len(), it[it.len() - 1], it[0]))
    }

    fn save(&self, folder: &mut Folder) -> Result<()> {
        folder.write_record(self)
    }

    fn summarize(&self, ask: &Ask, predictions: &Data) -> Result<Answer> {
        summarize_classes(ask, predictions, "probabilityCol")
    }
}
