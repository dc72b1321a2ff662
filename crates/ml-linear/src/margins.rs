//! The product of coefficients and features.

use firesteel_ml::prelude::*;

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) enum Shape {
    Number,
    Exponential,
    /// The scores of two classes: the margin's negative, and the margin.
    Opposed,
    /// A score for each row of coefficients.
    Each,
}

/// A second column, if there is one, is added to each margin.
#[derive(Serialize, Deserialize)]
pub(crate) struct Margins {
    pub coefficients: Matrix,
    pub intercepts: Vec<f64>,
    pub shape: Shape,
}

impl Margins {
    pub fn single(coefficients: &[f64], intercept: f64, shape: Shape) -> Self {
        Self {
            coefficients: Matrix::by_rows(1, coefficients.len(), coefficients.into()),
            intercepts: vec![intercept],
            shape,
        }
    }

    /// By rows of features, and within those by rows of coefficients.
    pub fn compute(&self, features: Vectors, margins: &mut Vec<f64>) {
        let (coefficients, count) = (&self.coefficients, self.intercepts.len());
        margins.clear();
        if let Some(rows) = features.matrix(coefficients.columns).filter(|_| count > 1) {
            linalg::products(rows, &coefficients.values, coefficients.columns, margins);
            return margins.chunks_mut(count).for_each(|margins| add_scaled(margins, 1.0, &self.intercepts));
        }
        margins.resize(features.len() * count, 0.0);
        wide! {
            for (at, intercept) in self.intercepts.iter().enumerate() {
                let coefficients = coefficients.row(at);
                for row in 0..features.len() {
                    margins[row * count + at] = features.row(row).dot(coefficients) + intercept;
                }
            }
        }
    }
}

impl Transform for Margins {
    fn result(&self) -> DataType {
        if matches!(self.shape, Shape::Number | Shape::Exponential) { DataType::Double } else { DataType::vector() }
    }

    fn apply(&self, columns: &[ArrayRef]) -> Result<ArrayRef> {
        let (features, mut margins) = (Vectors::sized(&columns[0], self.coefficients.columns)?, Vec::new());
        self.compute(features, &mut margins);
        if let Some(offsets) = columns.get(1) {
            add_scaled(&mut margins, 1.0, doubles(offsets, "offset")?);
        }
        match self.shape {
            Shape::Number => Ok(primitives(margins, None)),
            Shape::Exponential => Ok(primitives(margins.into_iter().map(f64::exp).collect(), None)),
            Shape::Opposed => dense_vectors(margins.into_iter().flat_map(|it| [-it, it]).collect(), features.len()),
            Shape::Each => dense_vectors(margins, features.len()),
        }
    }
}

/// The attributes that every model with one row of coefficients has.
pub(crate) fn answer_linear(ask: &Ask, coefficients: &Vector, intercept: f64, shape: Shape) -> Result<Answer> {
    Ok(match ask.name {
        "coefficients" => coefficients.clone().into(),
        "intercept" => intercept.into(),
        "numFeatures" => coefficients.len().into(),
        "predict" => predict_one(&Margins::single(coefficients, intercept, shape), ask)?,
        _ => return Err(ask.unknown()),
    })
}
