//! The silhouette of a clustering, in two passes: the mean distance to a cluster follows from a few sums over it.

use std::collections::BTreeMap;

use firesteel_ml::prelude::*;

pub(crate) const OPERATORS: &[Operator] = &[Operator::evaluator(
    "evaluation.ClusteringEvaluator",
    r#"{"metricName": "silhouette", "distanceMeasure": "squaredEuclidean"}"#,
    evaluate,
)];

#[derive(Serialize, Deserialize)]
pub(crate) struct Cluster {
    weight: f64,
    squares: f64,
    sum: Vec<f64>,
}

/// By the bits of the prediction.
type Sums = BTreeMap<u64, Cluster>;

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Clusters {
    size: usize,
    /// The cosine distance is half of the squared distance between vectors of length 1, and the half cancels out.
    is_cosine: bool,
}

impl Clusters {
    /// What a row is multiplied by, and its squared length after that.
    fn scale(self, row: Row) -> (f64, f64) {
        if self.is_cosine { (row.squared_norm().sqrt().recip(), 1.0) } else { (1.0, row.squared_norm()) }
    }

    fn cluster(self, sums: &mut Sums, key: u64) -> &mut Cluster {
        sums.entry(key).or_insert_with(|| Cluster { weight: 0.0, squares: 0.0, sum: vec![0.0; self.size] })
    }
}

impl Pass for Clusters {
    type Sum = Sums;

    fn start(&self, _: usize) -> Sums {
        Sums::new()
    }

    fn add(&self, sums: &mut Sums, batch: &RecordBatch) -> Result<()> {
        let Batch { features, labels, weights, .. } = Batch::of(batch)?;
        for (row, label, weight) in izip!(features.rows(), labels, weights) {
            let ((scale, square), cluster) = (self.scale(row), self.cluster(sums, label.to_bits()));
            cluster.weight += weight;
            cluster.squares += weight * square;
            row.add_to(&mut cluster.sum, weight * scale);
        }
        Ok(())
    }

    fn merge(&self, sums: &mut Sums, more: Sums) -> Result<()> {
        for (key, more) in more {
            let cluster = self.cluster(sums, key);
            cluster.weight += more.weight;
            cluster.squares += more.squares;
            add_scaled(&mut cluster.sum, 1.0, &more.sum);
        }
        Ok(())
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Widths(Clusters, Sums);

impl Pass for Widths {
    type Sum = f64;

    fn start(&self, _: usize) -> f64 {
        0.0
    }

    fn add(&self, sum: &mut f64, batch: &RecordBatch) -> Result<()> {
        let Batch { features, labels, weights, .. } = Batch::of(batch)?;
        for (row, label, weight) in izip!(features.rows(), labels, weights) {
            let ((scale, square), mut own, mut nearest) = (self.0.scale(row), None, f64::INFINITY);
            for (key, cluster) in &self.1 {
                let distance = square + (cluster.squares - 2.0 * scale * row.dot(&cluster.sum)) / cluster.weight;
                if *key != label.to_bits() {
                    nearest = nearest.min(distance);
                } else if cluster.weight != *weight {
                    own = Some(distance * cluster.weight / (cluster.weight - weight));
                }
            }
            *sum += weight * own.map_or(0.0, |own| crate::ratio(nearest - own, nearest.max(own)));
        }
        Ok(())
    }

    fn merge(&self, sum: &mut f64, more: f64) -> Result<()> {
        *sum += more;
        Ok(())
    }
}

fn evaluate(data: &Data, params: &Params) -> Result<f64> {
    params.choice("metricName", &["silhouette"])?;
    let is_cosine = params.choose("distanceMeasure", &[("squaredEuclidean", false), ("cosine", true)])?;
    let examples = Examples::of(data, &params.with("labelCol", &params.text("predictionCol")?), Labels::Numbers)?;
    let clusters = Clusters { size: examples.size(), is_cosine };
    let sums = examples.data.sum(clusters)?;
    if sums.len() < 2 {
        return Err(bad_input!("A silhouette needs two clusters or more."));
    }
    Ok(examples.data.sum(Widths(clusters, sums))? / examples.weight())
}
