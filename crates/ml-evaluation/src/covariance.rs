//! Sums of the products of features, and from them covariances and correlations.

use firesteel_ml::prelude::*;

pub(crate) const OPERATORS: &[Operator] = &[Operator::helper("correlation", correlation)];

/// A square matrix of this side takes 2 GB, which is the most that one task may give.
const MOST_FEATURES: usize = 16_000;
const CHUNK_ROWS: usize = 256;

/// Weighted sums over rows from which a point near their mean was taken, so that little cancels out later.
#[derive(Serialize, Deserialize)]
pub struct Gram {
    pub weight: f64,
    #[serde(with = "raw")]
    sums: Vec<f64>,
    #[serde(with = "raw")]
    products: Vec<f64>,
}

impl Gram {
    pub fn new(size: usize) -> Self {
        Self { weight: 0.0, sums: vec![0.0; size], products: vec![0.0; size * size] }
    }

    /// The point to take from each row. It is empty for sparse rows, which would lose their zeros.
    pub fn shift_for(examples: &Examples) -> Result<Vec<f64>> {
        if examples.size() > MOST_FEATURES {
            return Err(bad_input!("This takes {MOST_FEATURES} features at most, not {}.", examples.size()));
        }
        Ok(if examples.survey.is_sparse { Vec::new() } else { examples.survey.features.mean() })
    }

    pub fn add(&mut self, features: Vectors, weights: &[f64], shift: &[f64]) {
        let (size, mut scaled) = (self.sums.len(), Vec::new());
        for (start, chunk) in features.chunks(CHUNK_ROWS) {
            scaled.clear();
            wide! {
                for (row, weight) in chunk.rows().zip(&weights[start..]) {
                    self.weight += weight;
                    let Some(indices) = row.indices else {
                        let (first, root) = (scaled.len(), weight.sqrt());
                        scaled.extend_from_slice(row.values);
                        let shifted = &mut scaled[first..];
                        add_scaled(&mut shifted[..shift.len()], -1.0, shift);
                        add_scaled(&mut self.sums, *weight, shifted);
                        shifted.iter_mut().for_each(|value| *value *= root);
                        continue;
                    };
                    row.add_to(&mut self.sums, *weight);
                    for (place, (index, value)) in row.entries().enumerate() {
                        let later = Row { indices: Some(&indices[place..]), values: &row.values[place..], size };
                        later.add_to(&mut self.products[index * size..][..size], weight * value);
                    }
                }
            };
            linalg::add_gram(&mut self.products, &scaled, size);
        }
    }

    pub fn merge(&mut self, more: &Self) {
        self.weight += more.weight;
        add_scaled(&mut self.sums, 1.0, &more.sums);
        add_scaled(&mut self.products, 1.0, &more.products);
    }

    /// The means less the shift, and the covariances of the population.
    pub fn finish(mut self) -> (Vec<f64>, Vec<f64>) {
        let means = self.sums.iter().map(|sum| sum / self.weight).collect_vec();
        linalg::mirror(&mut self.products, means.len());
        for (row, mean) in self.products.chunks_mut(means.len()).zip(&means) {
            row.iter_mut().zip(&means).for_each(|(product, other)| *product = *product / self.weight - mean * other);
        }
        (means, self.products)
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Multiplying(usize, Vec<f64>);

impl Pass for Multiplying {
    type Sum = Gram;

    fn start(&self, _: usize) -> Gram {
        Gram::new(self.0)
    }

    fn add(&self, gram: &mut Gram, batch: &RecordBatch) -> Result<()> {
        Batch::of(batch).map(|batch| gram.add(batch.features, batch.weights, &self.1))
    }

    fn merge(&self, gram: &mut Gram, more: Gram) -> Result<()> {
        gram.merge(&more);
        Ok(())
    }
}

/// Of the population.
pub fn covariance(data: &Data, column: &str) -> Result<Matrix> {
    let examples = Examples::of(data, &Params::default().with("featuresCol", &column.to_owned()), Labels::None)?;
    if examples.survey.rows < 2 {
        return Err(bad_input!("A covariance needs two rows or more."));
    }
    let (size, shift) = (examples.size(), Gram::shift_for(&examples)?);
    Ok(Matrix::by_rows(size, size, examples.data.in_few_partitions()?.sum(Multiplying(size, shift))?.finish().1))
}

/// Each value's place among those of its feature, with ties sharing the mean of theirs.
const RANKS: &str = "
    SELECT array_to_vector(transform(array_sort(collect_list(struct(feature, rank))), it -> it.rank)) AS features FROM (
        SELECT row, feature, rank() OVER (PARTITION BY feature ORDER BY value)
            + (count(*) OVER (PARTITION BY feature, value) - 1) / 2 AS rank
        FROM t LATERAL VIEW posexplode(vector_to_array(features)) AS feature, value)
    GROUP BY row";

fn correlation(ask: &Ask) -> Result<Answer> {
    let (data, column, method) = (ask.data(0)?, ask.value::<String>(1)?, ask.value::<String>(2)?);
    let vectors = data.select([data.vectors(&column)?.alias("features")])?;
    let vectors = match method.as_str() {
        "pearson" => vectors,
        "spearman" => vectors.query("SELECT monotonically_increasing_id() AS row, * FROM t")?.kept()?.query(RANKS)?,
        other => return Err(bad_parameter!("A correlation's method is pearson or spearman, not `{other}`.")),
    };
    let mut matrix = covariance(&vectors, "features")?.shown_by_columns();
    let deviations = (0..matrix.rows).map(|at| matrix.row(at)[at].sqrt()).collect_vec();
    for (place, value) in matrix.values.iter_mut().enumerate() {
        let (row, column) = (place / deviations.len(), place % deviations.len());
        *value = if row == column { 1.0 } else { *value / (deviations[row] * deviations[column]) };
    }
    let field = firesteel_types::Field::new(format!("{method}({column})"), DataType::matrix(), false);
    Ok(Data::of_values(ask.host, vec![field], &[(matrix,).to_value()])?.into())
}
