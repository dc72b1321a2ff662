//! A rectangle of a matrix: read from a row of a DataFrame, added up, and written to one.

use std::borrow::Cow;

use arrow::array::{BinaryViewBuilder, Int32Array, Int64Array};
use arrow::buffer::Buffer;
use arrow::datatypes::{ArrowNativeType, ToByteSlice};
use firesteel_expr::kernel::natives;
use firesteel_ml::prelude::*;
use firesteel_types::arrow::{batch_of, schema_of};

use crate::Shape;
use crate::layout::Density;

pub const TILE_COLUMNS: [&str; 6] = ["i", "j", "height", "width", "places", "values"];
/// A cell of more bytes keeps its own memory.
const COPIED_BYTES: usize = 1 << 16;

pub fn tile_types() -> Vec<DataType> {
    vec![DataType::Long, DataType::Long, DataType::Int, DataType::Int, DataType::Binary, DataType::Binary]
}

pub struct Tile<'a> {
    /// Its row and its column among the tiles.
    pub key: (i64, i64),
    pub shape: Shape,
    /// Of the values, counting down each column in turn. Nothing if it is dense.
    pub places: Option<Cow<'a, [i32]>>,
    pub values: Cow<'a, [f64]>,
}

impl<'a> Tile<'a> {
    pub fn all(batch: &'a RecordBatch) -> Result<impl Iterator<Item = Self>> {
        let (is, js) = (natives::<i64>(batch.column(0))?, natives::<i64>(batch.column(1))?);
        let (heights, widths) = (natives::<i32>(batch.column(2))?, natives::<i32>(batch.column(3))?);
        Ok((0..batch.num_rows()).map(move |row| Self {
            key: (is[row], js[row]),
            shape: (heights[row] as usize, widths[row] as usize),
            places: batch.column(4).is_valid(row).then(|| raw::in_cell(batch.column(4), row)),
            values: raw::in_cell(batch.column(5), row),
        }))
    }

    /// As one vector.
    pub fn flat(&self) -> Row<'_> {
        Row { size: self.shape.0 * self.shape.1, indices: self.places.as_deref(), values: &self.values }
    }

    /// Each stored value's row and column.
    pub fn cells(&self) -> impl Iterator<Item = (usize, usize, f64)> {
        let height = self.shape.0 as u32;
        let cell = move |(place, value): (usize, f64)| {
            ((place as u32 % height) as usize, (place as u32 / height) as usize, value)
        };
        self.flat().entries().map(cell)
    }
}

#[derive(Default)]
pub struct Tiles {
    keys: Vec<(i64, i64)>,
    shapes: Vec<Shape>,
    places: BinaryViewBuilder,
    values: BinaryViewBuilder,
}

fn append<T: ArrowNativeType>(cells: &mut BinaryViewBuilder, numbers: Cow<[T]>) -> Result<()> {
    let bytes = i32::try_from(size_of_val(&*numbers)).map_err(|_| bad_input!("A block takes more than 2 GB."))?;
    if bytes as usize <= COPIED_BYTES {
        cells.append_value(numbers.to_byte_slice());
        return Ok(());
    }
    let block = cells.append_block(Buffer::from_vec(numbers.into_owned()));
    Ok(cells.try_append_view(block, 0, bytes as u32)?)
}

impl Tiles {
    pub fn push(&mut self, tile: Tile) -> Result<()> {
        self.keys.push(tile.key);
        self.shapes.push(tile.shape);
        match tile.places {
            Some(places) => append(&mut self.places, places)?,
            None => self.places.append_null(),
        }
        append(&mut self.values, tile.values)
    }

    pub fn finish(mut self) -> Result<Vec<RecordBatch>> {
        let columns: Vec<ArrayRef> = vec![
            Arc::new(Int64Array::from_iter_values(self.keys.iter().map(|key| key.0))),
            Arc::new(Int64Array::from_iter_values(self.keys.iter().map(|key| key.1))),
            Arc::new(Int32Array::from_iter_values(self.shapes.iter().map(|shape| shape.0 as i32))),
            Arc::new(Int32Array::from_iter_values(self.shapes.iter().map(|shape| shape.1 as i32))),
            Arc::new(self.places.finish()),
            Arc::new(self.values.finish()),
        ];
        Ok(vec![batch_of(&schema_of(&tile_types()), columns, self.keys.len())?])
    }

    /// A step that makes tiles from each tile alone.
    pub fn mapping(batch: Option<&RecordBatch>, change: impl Fn(Tile) -> Result<Tile>) -> Result<Vec<RecordBatch>> {
        let (Some(batch), mut tiles) = (batch, Self::default()) else { return Ok(Vec::new()) };
        Tile::all(batch)?.try_for_each(|tile| tiles.push(change(tile)?))?;
        tiles.finish()
    }
}

/// A tile that is being added up. It lists its terms until a dense form takes less room.
pub struct Sum {
    pub key: (i64, i64),
    shape: Shape,
    terms: Vec<(i32, f64)>,
    dense: Vec<f64>,
    has_dense_term: bool,
}

impl Sum {
    pub fn new(key: (i64, i64), shape: Shape) -> Self {
        Self { key, shape, terms: Vec::new(), dense: Vec::new(), has_dense_term: false }
    }

    fn size(&self) -> usize {
        self.shape.0 * self.shape.1
    }

    fn spread(&mut self) {
        if self.dense.is_empty() {
            self.dense = vec![0.0; self.size()];
            std::mem::take(&mut self.terms).into_iter().for_each(|(place, value)| self.dense[place as usize] += value);
        }
    }

    pub fn dense(&mut self) -> &mut [f64] {
        self.has_dense_term = true;
        self.spread();
        &mut self.dense
    }

    #[inline]
    pub fn add(&mut self, place: usize, value: f64) {
        if let Some(sum) = self.dense.get_mut(place) {
            return *sum += value;
        }
        self.terms.push((place as i32, value));
        if 2 * self.terms.len() > self.size() {
            self.spread();
        }
    }

    pub fn finish(mut self, density: Density) -> Tile<'static> {
        let count = || self.terms.len() + self.dense.iter().filter(|value| **value != 0.0).count();
        let is_dense = match density {
            Density::Sparse => false,
            Density::AsGiven => self.has_dense_term,
            Density::ByCount => 10 * count() >= self.size(),
        };
        if is_dense {
            self.spread();
            return Tile { key: self.key, shape: self.shape, places: None, values: self.dense.into() };
        }
        self.terms.extend(Row::dense(&self.dense).nonzero().map(|(place, value)| (place as i32, value)));
        self.terms.sort_by_key(|(place, _)| *place);
        let merged =
            self.terms.chunk_by(|a, b| a.0 == b.0).map(|run| (run[0].0, run.iter().map(|it| it.1).sum::<f64>()));
        let (places, values): (Vec<i32>, Vec<f64>) = merged.unzip();
        Tile { key: self.key, shape: self.shape, places: Some(places.into()), values: values.into() }
    }
}
