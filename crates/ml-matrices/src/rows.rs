//! What is computed of a matrix whose tiles are whole rows, each of `size` values.

use firesteel_expr::kernel::natives;
use firesteel_ml::prelude::*;

use crate::tile::{Tile, Tiles, tile_types};

const CHUNK_ROWS: usize = 256;

#[derive(Serialize, Deserialize)]
pub struct Numbers(#[serde(with = "raw")] pub Vec<f64>);

fn add(sum: &mut Numbers, more: Numbers) -> Result<()> {
    add_scaled(&mut sum.0, 1.0, &more.0);
    Ok(())
}

fn rows_of(batch: &RecordBatch, size: usize) -> Result<Vec<Tile<'_>>> {
    Tile::all(batch)?.map(|tile| expect_size(tile.shape.1, size).map(|()| tile)).collect()
}

/// With their zeros, one after another.
fn spread<'a>(rows: impl IntoIterator<Item = &'a Tile<'a>>) -> Vec<f64> {
    let mut values = Vec::new();
    rows.into_iter().for_each(|row| row.flat().append_to(&mut values));
    values
}

#[derive(Serialize, Deserialize)]
pub struct FromVectors;

impl Step for FromVectors {
    type State = ();

    fn types(&self) -> Vec<DataType> {
        tile_types()
    }

    fn next(&self, (): &mut (), batch: Option<&RecordBatch>, _: usize) -> Result<Vec<RecordBatch>> {
        let (Some(batch), mut tiles) = (batch, Tiles::default()) else { return Ok(Vec::new()) };
        if batch.column(0).null_count() > 0 {
            return Err(bad_input!("A row's index is null."));
        }
        for (index, row) in natives::<i64>(batch.column(0))?.iter().zip(Vectors::of(batch.column(1))?.rows()) {
            let (places, values) = (row.indices.map(Into::into), row.values.into());
            tiles.push(Tile { key: (*index, 0), shape: (1, row.size), places, values })?;
        }
        tiles.finish()
    }
}

#[derive(Serialize, Deserialize)]
pub struct Times {
    pub size: usize,
    #[serde(with = "raw")]
    pub local: Vec<f64>,
}

/// Each row's product with each of `local`'s columns.
fn times(rows: &[Tile], local: &[f64], size: usize) -> Vec<f64> {
    let mut products = Vec::new();
    if rows.iter().all(|row| row.places.is_none()) {
        linalg::products(&spread(rows), local, size, &mut products);
    } else {
        rows.iter().for_each(|row| products.extend(local.chunks(size).map(|column| row.flat().dot(column))));
    }
    products
}

impl Step for Times {
    type State = ();

    fn types(&self) -> Vec<DataType> {
        tile_types()
    }

    fn next(&self, (): &mut (), batch: Option<&RecordBatch>, _: usize) -> Result<Vec<RecordBatch>> {
        let (Some(batch), mut tiles) = (batch, Tiles::default()) else { return Ok(Vec::new()) };
        let width = self.local.len() / self.size;
        for rows in rows_of(batch, self.size)?.chunks(CHUNK_ROWS) {
            for (row, values) in rows.iter().zip(times(rows, &self.local, self.size).chunks(width)) {
                tiles.push(Tile { key: row.key, shape: (1, width), places: None, values: values.into() })?;
            }
        }
        tiles.finish()
    }
}

#[derive(Serialize, Deserialize)]
pub struct Measuring(usize);

impl Pass for Measuring {
    type Sum = Moments;

    fn start(&self, _: usize) -> Moments {
        Moments::default()
    }

    fn add(&self, moments: &mut Moments, batch: &RecordBatch) -> Result<()> {
        rows_of(batch, self.0)?.iter().try_for_each(|row| moments.add(row.flat(), 1.0))
    }

    fn merge(&self, moments: &mut Moments, more: Moments) -> Result<()> {
        moments.merge(more)
    }
}

/// The count, and then each column's mean, variance, count of non-zeros, greatest, least, and two norms.
pub fn moments(data: &Data, size: usize) -> Result<Vec<f64>> {
    let it = Some(data.sum(Measuring(size))?).filter(|moments| moments.count > 0).ok_or_else(no_rows)?;
    let count = vec![it.count as f64];
    Ok([count, it.mean(), it.variance(), it.nonzero(), it.most(), it.least(), it.norm_l1(), it.norm_l2()].concat())
}

#[derive(Serialize, Deserialize)]
pub struct Gram {
    size: usize,
    centre: Vec<f64>,
}

impl Pass for Gram {
    type Sum = Numbers;

    fn start(&self, _: usize) -> Numbers {
        Numbers(vec![0.0; self.size * self.size])
    }

    fn add(&self, sum: &mut Numbers, batch: &RecordBatch) -> Result<()> {
        let is_sparse = |row: &Tile| self.centre.is_empty() && 8 * row.values.len() < self.size;
        let (sparse, dense): (Vec<_>, Vec<_>) = rows_of(batch, self.size)?.into_iter().partition(is_sparse);
        for row in sparse.iter().map(Tile::flat) {
            row.entries().for_each(|(at, value)| row.add_to(&mut sum.0[at * self.size..], value));
        }
        for mut values in dense.chunks(CHUNK_ROWS).map(spread) {
            values.iter_mut().zip(self.centre.iter().cycle()).for_each(|(value, centre)| *value -= centre);
            linalg::add_gram(&mut sum.0, &values, self.size);
        }
        Ok(())
    }

    fn merge(&self, sum: &mut Numbers, more: Numbers) -> Result<()> {
        add(sum, more)
    }
}

pub fn gram(data: &Data, size: usize, centre: Vec<f64>) -> Result<Vec<f64>> {
    let Numbers(mut square) = data.in_few_partitions()?.sum(Gram { size, centre })?;
    linalg::mirror(&mut square, size);
    Ok(square)
}

#[derive(Serialize, Deserialize)]
pub struct GramTimes {
    pub size: usize,
    #[serde(with = "raw")]
    pub local: Vec<f64>,
}

impl Pass for GramTimes {
    type Sum = Numbers;

    fn start(&self, _: usize) -> Numbers {
        Numbers(vec![0.0; self.local.len()])
    }

    fn add(&self, sum: &mut Numbers, batch: &RecordBatch) -> Result<()> {
        for rows in rows_of(batch, self.size)?.chunks(CHUNK_ROWS) {
            let products = times(rows, &self.local, self.size);
            if rows.iter().all(|row| row.places.is_none()) {
                linalg::add_cross_product(&mut sum.0, &products, &spread(rows), rows.len());
                continue;
            }
            for (row, factors) in rows.iter().zip(products.chunks(self.local.len() / self.size)) {
                sum.0
                    .chunks_mut(self.size)
                    .zip(factors)
                    .for_each(|(column, factor)| row.flat().add_to(column, *factor));
            }
        }
        Ok(())
    }

    fn merge(&self, sum: &mut Numbers, more: Numbers) -> Result<()> {
        add(sum, more)
    }
}

#[derive(Serialize, Deserialize)]
pub struct Triangle {
    pub size: usize,
}

impl Pass for Triangle {
    type Sum = Numbers;

    fn start(&self, _: usize) -> Numbers {
        Numbers(Vec::new())
    }

    fn add(&self, sum: &mut Numbers, batch: &RecordBatch) -> Result<()> {
        let rows = rows_of(batch, self.size)?;
        rows.chunks(CHUNK_ROWS.max(4 * self.size)).try_for_each(|rows| self.merge(sum, Numbers(spread(rows))))
    }

    fn merge(&self, sum: &mut Numbers, more: Numbers) -> Result<()> {
        sum.0 = linalg::triangle(&[&sum.0[..], &more.0].concat(), self.size);
        Ok(())
    }
}
