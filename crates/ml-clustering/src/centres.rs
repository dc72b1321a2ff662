//! Finds each row's nearest centre, and adds up the rows of each.
//!
//! The nearest is the one with the least `offset + slope · row`, which for dense rows is one product of matrices.

use firesteel_ml::prelude::*;

const CHUNK_ROWS: usize = 256;

pub(crate) fn is_cosine(params: &Params) -> Result<bool> {
    params.choose("distanceMeasure", &[("euclidean", false), ("cosine", true)])
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Centres {
    /// Of length 1 for the cosine distance.
    pub points: Matrix,
    pub is_cosine: bool,
    slopes: Matrix,
    offsets: Vec<f64>,
    squares: Vec<f64>,
}

impl Centres {
    pub fn new(mut points: Matrix, is_cosine: bool) -> Self {
        // Measured from the centres' mean, so that little cancels out when the data is far from the origin.
        let mut mean = vec![0.0; points.columns];
        for point in points.values.chunks_mut(points.columns) {
            let length = dot(point, point).sqrt();
            match is_cosine {
                true => point.iter_mut().for_each(|part| *part /= length.max(f64::MIN_POSITIVE)),
                false => add_scaled(&mut mean, 1.0 / points.rows as f64, point),
            }
        }
        let slopes = points.values.iter().zip(mean.iter().cycle()).map(|(part, mean)| 2.0 * (mean - part)).collect();
        let offset = |point: &[f64]| point.iter().zip(&mean).map(|(part, mean)| (part - mean) * (part + mean)).sum();
        let (offsets, squares) =
            points.each_row().map(|point| -> (f64, f64) { (offset(point), dot(point, point)) }).unzip();
        Self { slopes: Matrix::by_rows(points.rows, points.columns, slopes), offsets, squares, points, is_cosine }
    }

    /// The squared distance, or the cosine distance.
    #[inline(always)]
    pub fn cost(&self, row: Row, centre: usize) -> f64 {
        let point = self.points.row(centre);
        match row.indices {
            _ if self.is_cosine => 1.0 - row.dot(point) / row.squared_norm().sqrt(),
            None => squared_distance(row.values, point),
            Some(_) => (row.squared_norm() + self.squares[centre] - 2.0 * row.dot(point)).max(0.0),
        }
    }

    pub fn nearest_of(&self, row: Row, candidates: impl Iterator<Item = usize>) -> usize {
        let scores = candidates.map(|centre| (centre, self.offsets[centre] + row.dot(self.slopes.row(centre))));
        scores.reduce(|best, next| if next.1 < best.1 { next } else { best }).map_or(0, |best| best.0)
    }

    /// For rows of a matrix.
    pub fn nearest_in(&self, rows: &[f64], products: &mut Vec<f64>, nearest: &mut Vec<usize>) {
        for rows in rows.chunks(CHUNK_ROWS * self.points.columns) {
            let (count, mut least, mut best) =
                (rows.len() / self.points.columns, [f64::INFINITY; CHUNK_ROWS], [0; CHUNK_ROWS]);
            linalg::products(&self.slopes.values, rows, self.points.columns, products);
            wide! {
                for (centre, (products, offset)) in products.chunks_exact(count).zip(&self.offsets).enumerate() {
                    for ((least, best), product) in least.iter_mut().zip(&mut best).zip(products) {
                        let (score, before) = (offset + product, (*least, *best));
                        (*least, *best) = if score < before.0 { (score, centre) } else { before };
                    }
                }
            };
            nearest.extend(&best[..count]);
        }
    }
}

/// Finds a row's cluster: by the nearest of all centres, or down a tree of them.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Finder {
    pub centres: Centres,
    /// For a tree whose root is the first centre, the children of each, and the number of each leaf.
    pub tree: Option<Vec<(Vec<usize>, usize)>>,
}

impl Finder {
    /// Gives `take` a chunk of rows, the number of its first, and each one's centre.
    pub fn each_chunk(&self, rows: Vectors, mut take: impl FnMut(Vectors, usize, &[usize])) -> Result<()> {
        let (Centres { points, is_cosine, .. }, mut products, mut found) = (&self.centres, Vec::new(), Vec::new());
        for (start, chunk) in rows.chunks(CHUNK_ROWS) {
            if *is_cosine && chunk.rows().any(|row| row.squared_norm() == 0.0) {
                return Err(bad_input!("A vector is all zeros, and so has no cosine distance."));
            }
            found.clear();
            match (&self.tree, chunk.matrix(points.columns)) {
                (None, Some(dense)) => self.centres.nearest_in(dense, &mut products, &mut found),
                (None, None) => found.extend(chunk.rows().map(|row| self.centres.nearest_of(row, 0..points.rows))),
                (Some(tree), _) => found.extend(chunk.rows().map(|row| {
                    let mut node = 0;
                    while !tree[node].0.is_empty() {
                        node = self.centres.nearest_of(row, tree[node].0.iter().copied());
                    }
                    node
                })),
            }
            take(chunk, start, &found);
        }
        Ok(())
    }

    pub fn predict(&self, data: &Data, params: &Params, clusters: usize) -> Result<Data> {
        let prediction = self.of([data.vectors(&params.text("featuresCol")?)?])?;
        data.with(params.text("predictionCol")?, prediction, Attribute::classes(clusters).into())
    }
}

impl Transform for Finder {
    fn result(&self) -> DataType {
        DataType::Int
    }

    fn apply(&self, columns: &[ArrayRef]) -> Result<ArrayRef> {
        let (rows, mut clusters) = (Vectors::sized(&columns[0], self.centres.points.columns)?, Vec::new());
        let number = |centre: &usize| self.tree.as_ref().map_or(*centre, |tree| tree[*centre].1) as i32;
        self.each_chunk(rows, |_, _, centres| clusters.extend(centres.iter().map(number)))?;
        Ok(primitives(clusters, None))
    }
}

/// For each centre, the weighted sum of its rows and then their [`Totals`].
#[derive(Serialize, Deserialize)]
pub(crate) struct Clusters(#[serde(with = "raw")] Vec<f64>, usize);

#[derive(Clone, Copy)]
pub(crate) struct Totals {
    pub rows: f64,
    pub weight: f64,
    pub cost: f64,
}

impl Clusters {
    pub fn totals(&self, centre: usize) -> Totals {
        let last = &self.0[(centre + 1) * (self.1 + 3) - 3..];
        Totals { rows: last[0], weight: last[1], cost: last[2] }
    }

    /// Nothing for a centre that drew no weight.
    pub fn mean(&self, centre: usize) -> Option<Vec<f64>> {
        let weight = Some(self.totals(centre).weight).filter(|weight| *weight > 0.0)?;
        Some(self.0[centre * (self.1 + 3)..][..self.1].iter().map(|sum| sum / weight).collect())
    }

    pub fn cost(&self) -> f64 {
        self.0.chunks(self.1 + 3).map(|cluster| cluster[self.1 + 2]).sum()
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Assigning(pub Finder);

impl Pass for Assigning {
    type Sum = Clusters;

    fn start(&self, _: usize) -> Clusters {
        let points = &self.0.centres.points;
        Clusters(vec![0.0; points.rows * (points.columns + 3)], points.columns)
    }

    fn add(&self, Clusters(sums, size): &mut Clusters, batch: &RecordBatch) -> Result<()> {
        let (Batch { features, weights, .. }, centres) = (Batch::of(batch)?, &self.0.centres);
        self.0.each_chunk(features, |chunk, start, found| {
            wide! {
                for (at, (centre, weight)) in found.iter().zip(&weights[start..]).enumerate() {
                    let row = chunk.row(at);
                    let (sum, totals) = sums[centre * (*size + 3)..][..*size + 3].split_at_mut(*size);
                    row.add_to(sum, if centres.is_cosine { weight / row.squared_norm().sqrt() } else { *weight });
                    totals[0] += 1.0;
                    totals[1] += weight;
                    totals[2] += weight * centres.cost(row, *centre);
                }
            }
        })
    }

    fn merge(&self, sum: &mut Clusters, more: Clusters) -> Result<()> {
        add_scaled(&mut sum.0, 1.0, &more.0);
        Ok(())
    }
}
