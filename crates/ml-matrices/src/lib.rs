//! Distributed matrices, for `pyspark.mllib.linalg.distributed`.
//!
//! A matrix is a DataFrame of *tiles*, or of entries `(i, j, value)`. A block matrix's tiles are its blocks, and a row
//! matrix's are one row high. A tile's numbers are binary cells, which joins and exchanges pass on without a copy.
//! What is small enough for one machine, such as a Gramian, goes back to the client to be decomposed.

mod layout;
mod product;
mod rows;
mod tile;

use firesteel_ml::prelude::*;

use layout::{Cut, Density, Entries, Flip, Paste};
use tile::TILE_COLUMNS;

/// Rows and columns.
type Shape = (usize, usize);

#[derive(Deserialize)]
#[serde(tag = "name", rename_all = "snake_case")]
pub enum Call {
    /// From `(index, vector)`.
    TilesOfVectors,
    /// From tiles of the shape `from`, or else from entries.
    Retile {
        from: Option<Shape>,
        to: Shape,
        whole: Shape,
        density: Density,
    },
    Entries {
        from: Shape,
        with_zeros: bool,
    },
    Transpose,
    /// Its input has two matrices' tiles, with a further column that says what each is to be multiplied by.
    Sum {
        tile: Shape,
        whole: Shape,
    },
    /// The same, with a further column that is 0 for the left matrix and 1 for the right.
    Product(product::Plan),
    /// The rest are for row matrices. This one gives each row times a local matrix.
    Times {
        size: usize,
    },
    Moments {
        size: usize,
    },
    /// `AᵀA`, after a local vector is taken from each row if one is given.
    Gram {
        size: usize,
    },
    /// `AᵀA` times a local matrix.
    GramTimes {
        size: usize,
    },
    /// The `R` of `A = QR`.
    Triangle {
        size: usize,
    },
}

impl Call {
    /// `local` is a matrix by columns. A result that is no distributed matrix is one binary cell of doubles.
    pub fn on(self, data: &Data, local: Vec<f64>) -> Result<Data> {
        let numbers = match self {
            Self::TilesOfVectors => {
                let columns = [Expr::column(&*data.fields[0].name), data.vectors(&data.fields[1].name)?];
                return tiles(data.select(columns)?.map(rows::FromVectors)?);
            }
            Self::Retile { from, to, whole, density } => {
                return Paste { tile: to, whole, density }.over(&tiles(data.map(Cut { from, to, whole })?)?);
            }
            Self::Entries { from, with_zeros } => {
                return data.map(Entries { from, with_zeros })?.renamed(&["i", "j", "value"]);
            }
            Self::Transpose => return tiles(data.map(Flip)?),
            Self::Sum { tile, whole } => return Paste { tile, whole, density: Density::AsGiven }.over(data),
            Self::Product(plan) => return plan.over(data),
            Self::Times { size } => return tiles(data.map(rows::Times { size, local })?),
            Self::Moments { size } => rows::moments(data, size)?,
            Self::Gram { size } => rows::gram(data, size, local)?,
            Self::GramTimes { size } => data.in_few_partitions()?.sum(rows::GramTimes { size, local })?.0,
            Self::Triangle { size } => data.in_few_partitions()?.sum(rows::Triangle { size })?.0,
        };
        let field = firesteel_types::Field::new("numbers", DataType::Binary, false);
        Data::of_columns(&data.host, vec![field], vec![raw::cell(numbers)?])
    }
}

fn tiles(data: Data) -> Result<Data> {
    data.renamed(&TILE_COLUMNS)
}

pub const FAMILY: Family = Family {
    operators: &[],
    kinds: &[
        Kind::step::<Cut>(),
        Kind::step::<Entries>(),
        Kind::step::<Flip>(),
        Kind::step::<Paste>(),
        Kind::step::<product::Multiply>(),
        Kind::step::<rows::FromVectors>(),
        Kind::step::<rows::Times>(),
        Kind::pass::<rows::Measuring>(),
        Kind::pass::<rows::Gram>(),
        Kind::pass::<rows::GramTimes>(),
        Kind::pass::<rows::Triangle>(),
    ],
};
