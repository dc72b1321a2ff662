//! Latent Dirichlet allocation, by online variational Bayes (Hoffman, Blei and Bach, 2010).

use firesteel_expr::XorShift;
use firesteel_ml::distributions::{digamma, ln_gamma, trigamma};
use firesteel_ml::prelude::*;

pub(crate) const OPERATORS: &[Operator] = &[Operator::estimator(
    ["clustering.LDA", "clustering.LocalLDAModel"],
    r#"{"k": 10, "maxIter": 20, "optimizer": "online", "learningOffset": 1024.0, "learningDecay": 0.51,
        "subsamplingRate": 0.05, "optimizeDocConcentration": true, "topicDistributionCol": "topicDistribution"}"#,
    fit,
    Folder::load::<Topics>,
)];

/// The first weights are near 1, and spread as a gamma distribution of this shape is.
const SHAPE: f64 = 100.0;
/// A document's topics have settled when they change by less than this on average.
const TOLERANCE: f64 = 1e-3;
const MOST_SWEEPS: usize = 1000;
/// What one task may give.
const MOST_WEIGHTS: usize = 1 << 27;

record! {
    /// The matrix has a row for each term, and a column for each topic.
    struct Topics {
        vocab_size: usize,
        topics_matrix: Matrix,
        doc_concentration: Vector,
        topic_concentration: f64,
        gamma_shape: f64,
    }

    struct Described { topic: usize, term_indices: Vec<usize>, term_weights: Vec<f64> }
}

/// The expected logarithms of the shares, under a Dirichlet distribution with these weights.
fn expected_logs(weights: &[f64]) -> Vec<f64> {
    let whole = digamma(weights.iter().sum());
    weights.iter().map(|weight| digamma(*weight) - whole).collect()
}

/// The negative of the Kullback-Leibler divergence of one Dirichlet distribution from its prior.
fn closeness(weights: &[f64], prior: &[f64]) -> f64 {
    let each = izip!(weights, prior, expected_logs(weights))
        .map(|(it, prior, log)| (prior - it) * log + ln_gamma(*it) - ln_gamma(*prior));
    each.sum::<f64>() + ln_gamma(prior.iter().sum()) - ln_gamma(weights.iter().sum())
}

/// From a document to the shares of its topics.
#[derive(Serialize, Deserialize)]
pub(crate) struct Inference {
    /// The exponential of each term's expected logarithm in each topic.
    affinities: Matrix,
    prior: Vec<f64>,
}

impl Inference {
    /// The weights of a document's topics, and the exponentials of their expected logarithms.
    fn infer(&self, document: Row) -> (Vec<f64>, Vec<f64>) {
        let (count, exponentials) =
            (self.prior.len(), |weights: &[f64]| expected_logs(weights).into_iter().map(f64::exp).collect_vec());
        let mut weights = vec![1.0; count];
        for _ in 0..MOST_SWEEPS {
            let (shares, mut pulls) = (exponentials(&weights), vec![0.0; count]);
            for (affinity, uses) in document.nonzero().map(|(term, uses)| (self.affinities.row(term), uses)) {
                add_scaled(&mut pulls, uses / (dot(affinity, &shares) + 1e-100), affinity);
            }
            let next = izip!(shares, pulls, &self.prior).map(|(share, pull, prior)| share * pull + prior).collect();
            let before = std::mem::replace(&mut weights, next);
            if izip!(before, &weights).map(|(old, new)| (old - new).abs()).sum::<f64>() <= TOLERANCE * count as f64 {
                break;
            }
        }
        let shares = exponentials(&weights);
        (weights, shares)
    }
}

impl Transform for Inference {
    fn apply(&self, columns: &[ArrayRef]) -> Result<ArrayRef> {
        let shares = |document: Row| {
            let weights = self.infer(document).0;
            let total = if document.nonzero().next().is_some() { weights.iter().sum() } else { f64::INFINITY };
            weights.into_iter().map(move |weight| weight / total)
        };
        dense_vectors(
            Vectors::sized(&columns[0], self.affinities.rows)?.rows().flat_map(shares).collect(),
            columns[0].len(),
        )
    }
}

/// Over this share of the documents, drawn by this seed.
#[derive(Serialize, Deserialize)]
pub(crate) struct Reading(Inference, f64, u64);

#[derive(Serialize, Deserialize)]
pub(crate) struct Evidence {
    step: u64,
    documents: f64,
    /// The documents' part of the lower bound on the log-likelihood.
    bound: f64,
    logs: Vec<f64>,
    /// How often each term came from each topic.
    #[serde(with = "raw")]
    uses: Vec<f64>,
}

impl Pass for Reading {
    type Sum = Evidence;

    fn start(&self, partition: usize) -> Evidence {
        let (logs, uses) = (vec![0.0; self.0.prior.len()], vec![0.0; self.0.affinities.values.len()]);
        Evidence { step: (partition as u64) << 40, documents: 0.0, bound: 0.0, logs, uses }
    }

    fn add(&self, sum: &mut Evidence, batch: &RecordBatch) -> Result<()> {
        for document in Vectors::sized(batch.column(0), self.0.affinities.rows)?.rows() {
            sum.step += 1;
            if scramble(self.2, sum.step) > (self.1 * u64::MAX as f64) as u64 || document.nonzero().next().is_none() {
                continue;
            }
            let (weights, shares) = self.0.infer(document);
            sum.documents += 1.0;
            sum.bound += closeness(&weights, &self.0.prior);
            add_scaled(&mut sum.logs, 1.0, &expected_logs(&weights));
            for (term, uses) in document.nonzero() {
                let affinity = self.0.affinities.row(term);
                let chance = dot(affinity, &shares) + 1e-100;
                sum.bound += uses * chance.ln();
                izip!(&mut sum.uses[term * shares.len()..], affinity, &shares)
                    .for_each(|(sum, affinity, share)| *sum += uses * affinity * share / chance);
            }
        }
        Ok(())
    }

    fn merge(&self, sum: &mut Evidence, more: Evidence) -> Result<()> {
        sum.documents += more.documents;
        sum.bound += more.bound;
        add_scaled(&mut sum.logs, 1.0, &more.logs);
        add_scaled(&mut sum.uses, 1.0, &more.uses);
        Ok(())
    }
}

fn documents(data: &Data, params: &Params) -> Result<Examples> {
    let examples = Examples::of(data, params, Labels::None)?;
    let is_counts = examples.survey.features.least().iter().all(|least| *least >= 0.0);
    if is_counts { Ok(examples) } else { Err(bad_input!("The count of a term is negative.")) }
}

fn fit(data: &Data, params: &Params) -> Result<Fit> {
    if params.choice("optimizer", &["online", "em"])? == "em" {
        return Err(unsupported!("the optimizer `em` of LDA. Use `online`"));
    }
    let (k, examples, seed) = (crate::cluster_count(params)?, documents(data, params)?, params.get::<i64>("seed")?);
    let (terms, mut random) = (examples.size(), XorShift::new(seed));
    let given = params.optional::<Vec<f64>>("docConcentration")?.unwrap_or(vec![1.0 / k as f64]);
    let topic_concentration = params.optional("topicConcentration")?.unwrap_or(1.0 / k as f64);
    if k * terms > MOST_WEIGHTS
        || ![1, k].contains(&given.len())
        || given.iter().chain([&topic_concentration]).any(|it| *it <= 0.0)
    {
        return Err(bad_parameter!("LDA takes one or `k` concentrations above 0, and {MOST_WEIGHTS} weights at most."));
    }
    let weights = (0..k * terms).map(|_| (1.0 + random.next_gaussian() / (3.0 * SHAPE.sqrt())).powi(3)).collect();
    let (topics_matrix, doc_concentration) =
        (Matrix::by_rows(terms, k, weights).shown_by_columns(), given.repeat(k / given.len()).into());
    let mut topics =
        Topics { vocab_size: terms, topics_matrix, doc_concentration, topic_concentration, gamma_shape: SHAPE };
    let (data, share, mut updates) = (examples.data.in_few_partitions()?, params.number("subsamplingRate")?, 0.0);
    for round in 0..params.count("maxIter")? {
        let evidence = data.sum(Reading(topics.inference(), share, scramble(seed as u64, round as u64)))?;
        if evidence.documents > 0.0 {
            updates += 1.0;
            let step = (params.number("learningOffset")? + updates).powf(-params.number("learningDecay")?);
            let (scale, weights) =
                (examples.weight() / (share * examples.weight()).ceil(), &mut topics.topics_matrix.values);
            izip!(weights, &evidence.uses)
                .for_each(|(weight, uses)| *weight += step * (topic_concentration + scale * uses - *weight));
            if params.flag("optimizeDocConcentration")? {
                improve_prior(&mut topics.doc_concentration.values, &evidence, step);
            }
        }
    }
    Ok(Fit::of(topics))
}

/// A part of a step of Newton's method, unless it would make a concentration negative.
fn improve_prior(prior: &mut Vec<f64>, evidence: &Evidence, step: f64) {
    let slopes =
        izip!(&evidence.logs, expected_logs(prior)).map(|(sum, log)| sum / evidence.documents - log).collect_vec();
    let inverses = prior.iter().map(|it| -1.0 / trigamma(*it)).collect_vec();
    let shared = dot(&slopes, &inverses) / (1.0 / trigamma(prior.iter().sum()) + inverses.iter().sum::<f64>());
    let next = izip!(&*prior, slopes, inverses)
        .map(|(it, slope, inverse)| it - step * (slope - shared) * inverse)
        .collect_vec();
    if next.iter().all(|it| *it > 0.0) {
        *prior = next;
    }
}

impl Topics {
    fn inference(&self) -> Inference {
        let mut by_topic = self.topics_matrix.transposed();
        by_topic.values = by_topic.each_row().flat_map(expected_logs).map(f64::exp).collect();
        Inference { affinities: by_topic.transposed(), prior: self.doc_concentration.to_vec() }
    }

    /// A lower bound on the log-likelihood, and the number of words.
    fn likelihood(&self, ask: &Ask) -> Result<(f64, f64)> {
        let (examples, prior) = (documents(ask.data(0)?, ask.params)?, vec![self.topic_concentration; self.vocab_size]);
        let topics: f64 = self.topics_matrix.transposed().each_row().map(|topic| closeness(topic, &prior)).sum();
        let evidence = examples.data.in_few_partitions()?.sum(Reading(self.inference(), 1.0, 0))?;
        Ok((topics + evidence.bound, examples.survey.features.sum().iter().sum()))
    }
}

impl Model for Topics {
    fn transform(&self, data: &Data, params: &Params) -> Result<Data> {
        let shares = self.inference().of([data.vectors(&params.text("featuresCol")?)?])?;
        data.with(params.text("topicDistributionCol")?, shares, Attributes::sized(self.topics_matrix.columns))
    }

    fn answer(&self, ask: &Ask) -> Result<Answer> {
        Ok(match ask.name {
            "isDistributed" => false.into(),
            "estimatedDocConcentration" => self.doc_concentration.clone().into(),
            "logLikelihood" => self.likelihood(ask)?.0.into(),
            "logPerplexity" => self.likelihood(ask).map(|(bound, words)| -bound / words)?.into(),
            "describeTopics" => {
                let describe = |(topic, weights): (usize, &[f64])| {
                    let (total, most) = (weights.iter().sum::<f64>(), ask.value(0).unwrap_or(10).min(weights.len()));
                    let best = weights
                        .iter()
                        .map(|weight| weight / total)
                        .enumerate()
                        .k_smallest_by(most, |a, b| b.1.total_cmp(&a.1));
                    let (term_indices, term_weights) = best.unzip();
                    Described { topic, term_indices, term_weights }
                };
                ask.records(self.topics_matrix.transposed().each_row().enumerate().map(describe))?
            }
            _ => ask.field_of(self)?,
        })
    }

    fn describe(&self, _: &Params) -> Result<String> {
        Ok(format!("k={}, numFeatures={}", self.topics_matrix.columns, self.vocab_size))
    }

    fn save(&self, folder: &mut Folder) -> Result<()> {
        folder.write_record(self)
    }
}
