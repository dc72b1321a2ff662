//! Dense linear algebra on matrices by rows. `faer` does it, and this is the one place where its generics are compiled.

use faer::linalg::matmul::matmul;
use faer::linalg::matmul::triangular::{self, BlockStructure};
use faer::linalg::solvers::{DenseSolveCore, Solve};
use faer::{Accum, MatMut, MatRef, Par, Side};
use firesteel_types::Result;

use crate::{Matrix, bad_input};

fn rows_of<T>(values: &[T], columns: usize) -> MatRef<'_, T> {
    MatRef::from_row_major_slice(values, values.len() / columns.max(1), columns)
}

macro_rules! products {
    ($($name:ident: $number:ty),+) => {$(
        /// The dot product of each row of `a` with each row of `b`, with a row of `products` for each of `a`.
        pub fn $name(a: &[$number], b: &[$number], size: usize, products: &mut Vec<$number>) {
            let (a, b) = (rows_of(a, size), rows_of(b, size));
            products.resize(a.nrows() * b.nrows(), 0.0);
            let transposed = MatMut::from_column_major_slice_mut(products, b.nrows(), a.nrows());
            matmul(transposed, Accum::Replace, b, a.transpose(), 1.0, Par::Seq);
        }
    )+};
}

products!(products: f64, single_products: f32);

/// `sum += aᵀ b`, where both have `rows` rows.
pub fn add_cross_product(sum: &mut [f64], a: &[f64], b: &[f64], rows: usize) {
    let (a, b) = (rows_of(a, a.len() / rows), rows_of(b, b.len() / rows));
    let transposed = MatMut::from_column_major_slice_mut(sum, b.ncols(), a.ncols());
    matmul(transposed, Accum::Add, b.transpose(), a, 1.0, Par::Seq);
}

/// `sum += rowsᵀ rows`, on and above the diagonal. See [`mirror`].
pub fn add_gram(sum: &mut [f64], rows: &[f64], size: usize) {
    let (rows, whole) = (rows_of(rows, size), BlockStructure::Rectangular);
    let transposed = MatMut::from_column_major_slice_mut(sum, size, size);
    let half = BlockStructure::TriangularLower;
    triangular::matmul(transposed, half, Accum::Add, rows.transpose(), whole, rows, whole, 1.0, Par::Seq);
}

/// Copies what is above the diagonal to below it.
pub fn mirror(square: &mut [f64], size: usize) {
    (0..size).for_each(|row| (0..row).for_each(|column| square[row * size + column] = square[column * size + row]));
}

/// The eigenvalues of a symmetric matrix from the greatest down, and a row for the vector of each.
pub fn eigen(square: &[f64], size: usize) -> Result<(Vec<f64>, Matrix)> {
    let solved = square.iter().all(|it| it.is_finite()).then(|| rows_of(square, size).self_adjoint_eigen(Side::Lower));
    let solved = solved.and_then(Result::ok).ok_or_else(|| bad_input!("A feature is NaN, infinite or too large."))?;
    let (values, vectors) = (solved.S().column_vector(), solved.U());
    let all = (0..size).rev().flat_map(|vector| (0..size).map(move |place| vectors[(place, vector)]));
    Ok(((0..size).rev().map(|at| values[at]).collect(), Matrix::by_rows(size, size, all.collect())))
}

/// The factors of a symmetric matrix.
pub struct Cholesky(faer::linalg::solvers::Llt<f64>);

impl Cholesky {
    /// A pivot that is this small a part of its diagonal entry is rounding error.
    const LEAST_PIVOT: f64 = 1e-14;

    /// Nothing if it is not positive definite.
    pub fn of(square: &[f64], size: usize) -> Option<Self> {
        let factors = rows_of(square, size).llt(Side::Lower).ok()?;
        let is_sound = |at: usize| factors.L()[(at, at)].powi(2) > Self::LEAST_PIVOT * square[at * size + at];
        (0..size).all(is_sound).then_some(Self(factors))
    }

    pub fn solve(&self, right: &mut [f64]) {
        let size = right.len();
        self.0.solve_in_place(MatMut::from_column_major_slice_mut(right, size, 1));
    }

    pub fn diagonal_of_inverse(&self) -> Vec<f64> {
        let inverse = self.0.inverse();
        (0..inverse.nrows()).map(|at| inverse[(at, at)]).collect()
    }
}

/// `sum += a b`, where `a` has `inner` columns.
pub fn add_product(sum: &mut [f64], a: &[f64], b: &[f64], inner: usize) {
    let (a, b) = (rows_of(a, inner), rows_of(b, b.len() / inner.max(1)));
    let transposed = MatMut::from_column_major_slice_mut(sum, b.ncols(), a.nrows());
    matmul(transposed, Accum::Add, b.transpose(), a.transpose(), 1.0, Par::Seq);
}

/// The `R` of `rows = QR`. It has no more rows than they have.
pub fn triangle(rows: &[f64], size: usize) -> Vec<f64> {
    let factors = rows_of(rows, size).qr();
    factors.thin_R().row_iter().flat_map(|row| row.iter().copied()).collect()
}
