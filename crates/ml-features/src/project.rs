//! Vectors in another basis: principal components, cosines, and monomials.

use firesteel_ml::prelude::*;
use firesteel_ml_evaluation::covariance;

use crate::map_vectors;

pub(crate) const OPERATORS: &[Operator] = &[
    Operator::estimator(["feature.PCA", "feature.PCAModel"], "{}", fit, Folder::load::<Principal>),
    Operator::transformer("feature.DCT", r#"{"inverse": false}"#, |data, params| {
        map_vectors(
            data,
            params,
            &Cosines(params.flag("inverse")?),
            data.attributes(&params.text("inputCol")?)?.size_alone(),
        )
    }),
    Operator::transformer("feature.PolynomialExpansion", r#"{"degree": 2}"#, |data, params| {
        map_vectors(data, params, &Expand(params.count("degree")?), Attributes::Unknown)
    }),
];

record! {
    struct Principal { pc: Matrix, explained_variance: Vector }
}

fn fit(data: &Data, params: &Params) -> Result<Fit> {
    let (k, covariance) = (params.count("k")?, covariance(data, &params.text("inputCol")?)?);
    if k > covariance.rows {
        return Err(bad_parameter!("`k` is {k}, but there are only {} features.", covariance.rows));
    }
    let (variances, directions) = linalg::eigen(&covariance.values, covariance.rows)?;
    let total: f64 = variances.iter().map(|variance| variance.abs()).sum();
    // A component's sign is free. This one is what LAPACK, and so Spark, most often gives.
    let oriented = |direction: &[f64]| {
        let sign = -direction.iter().find(|part| part.abs() > 1e-12).map_or(1.0, |part| part.signum());
        direction.iter().map(|part| sign * part).collect_vec()
    };
    let pc = Matrix::by_rows(k, covariance.rows, directions.each_row().take(k).flat_map(oriented).collect())
        .transposed()
        .shown_by_columns();
    Ok(Fit::of(Principal {
        pc,
        explained_variance: variances[..k].iter().map(|variance| variance.abs() / total).collect_vec().into(),
    }))
}

/// The dot product with each of these rows.
#[derive(Serialize, Deserialize)]
pub(crate) struct Components(pub Matrix);

impl Transform for Components {
    fn apply(&self, columns: &[ArrayRef]) -> Result<ArrayRef> {
        let (vectors, mut values) = (Vectors::sized(&columns[0], self.0.columns)?, Vec::new());
        match vectors.matrix(self.0.columns) {
            Some(rows) => linalg::products(rows, &self.0.values, self.0.columns, &mut values),
            None => vectors.rows().for_each(|row| values.extend(self.0.each_row().map(|direction| row.dot(direction)))),
        }
        dense_vectors(values, vectors.len())
    }
}

impl Model for Principal {
    fn transform(&self, data: &Data, params: &Params) -> Result<Data> {
        map_vectors(data, params, &Components(self.pc.transposed()), Attributes::sized(self.pc.columns))
    }

    fn answer(&self, ask: &Ask) -> Result<Answer> {
        ask.field_of(self)
    }

    fn describe(&self, _: &Params) -> Result<String> {
        Ok(format!("k={}", self.pc.columns))
    }

    fn save(&self, folder: &mut Folder) -> Result<()> {
        folder.write_record(self)
    }
}

/// The orthonormal DCT-II, or its inverse.
#[derive(Serialize, Deserialize)]
pub(crate) struct Cosines(bool);

impl Transform for Cosines {
    fn apply(&self, columns: &[ArrayRef]) -> Result<ArrayRef> {
        let (mut result, mut table) = (VectorsBuilder::default(), Vec::new());
        for row in Vectors::of(&columns[0])?.rows() {
            let size = row.size as f64;
            if table.len() != 4 * row.size {
                table = (0..4 * row.size)
                    .map(|step| (2.0 / size).sqrt() * (std::f64::consts::FRAC_PI_2 * step as f64 / size).cos())
                    .collect();
            }
            let basis = |wave: usize, place: usize| {
                if wave == 0 { size.sqrt().recip() } else { table[wave * (2 * place + 1) % table.len()] }
            };
            let term =
                |to: usize, (from, value): (usize, f64)| value * if self.0 { basis(from, to) } else { basis(to, from) };
            result.values.extend((0..row.size).map(|to| row.nonzero().fold(0.0, |sum, entry| sum + term(to, entry))));
            result.end_dense();
        }
        result.finish()
    }
}

/// All monomials up to this degree but the constant, in rising order of the last feature's power, and so on back.
#[derive(Serialize, Deserialize)]
pub(crate) struct Expand(usize);

/// How many there are with the constant, if an `INT` can count them.
fn monomials(features: usize, degree: usize) -> Option<usize> {
    let step = |count: usize, at: usize| {
        Some(count * (features.max(degree) + at) / at).filter(|count| *count <= i32::MAX as usize)
    };
    (1..=degree.min(features)).try_fold(1, step)
}

/// Emits each product of `factor` with a monomial of the entries, at its place after `base`.
fn expand(entries: &[(usize, f64)], degree: usize, (base, factor): (usize, f64), emit: &mut dyn FnMut(usize, f64)) {
    for (at, (feature, value)) in entries.iter().enumerate().take_while(|_| degree > 0) {
        let (mut place, mut product) = (base, factor);
        for left in (0..degree).rev() {
            (place, product) = (place + monomials(*feature, left + 1).unwrap_or(0), product * value);
            emit(place - 1, product);
            expand(&entries[..at], left, (place, product), emit);
        }
    }
}

impl Transform for Expand {
    fn apply(&self, columns: &[ArrayRef]) -> Result<ArrayRef> {
        let mut result = VectorsBuilder::default();
        for row in Vectors::of(&columns[0])?.rows() {
            let size = monomials(row.size, self.0)
                .ok_or_else(|| bad_input!("The expansion has over two billion features."))?
                - 1;
            let (entries, first) = (row.nonzero().collect_vec(), result.values.len());
            if row.indices.is_some() {
                expand(&entries, self.0, (0, 1.0), &mut |index, value| result.push(index, value));
                result.end_sparse(size);
            } else {
                result.values.resize(first + size, 0.0);
                expand(&entries, self.0, (0, 1.0), &mut |index, value| result.values[first + index] = value);
                result.end_dense();
            }
        }
        result.finish()
    }
}
