//! Changes how a matrix is cut up: each cell goes into a piece of its new tile, and a tile's pieces are added.

use arrow::array::{Float64Array, Int64Array};
use firesteel_expr::kernel::natives;
use firesteel_ml::prelude::*;
use firesteel_types::arrow::{batch_of, schema_of};
use foldhash::HashMap;

use crate::tile::{Sum, Tile, Tiles, tile_types};
use crate::{Shape, tiles};

/// When a tile is stored with its zeros.
#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Density {
    Sparse,
    /// If one of its pieces is.
    AsGiven,
    /// If a tenth of its cells are not zero, as in Spark.
    ByCount,
}

/// The last row and column of tiles may be smaller.
pub fn shape_at((i, j): (i64, i64), tile: Shape, whole: Shape) -> Shape {
    let rest = |index: i64, step: usize, all: usize| step.min(all.saturating_sub(index as usize * step));
    (rest(i, tile.0, whole.0), rest(j, tile.1, whole.1))
}

fn each_cell(
    batch: &RecordBatch,
    from: Option<Shape>,
    mut visit: impl FnMut(i64, i64, f64) -> Result<()>,
) -> Result<()> {
    let Some((height, width)) = from else {
        let (is, js, values) = (natives(batch.column(0))?, natives(batch.column(1))?, natives(batch.column(2))?);
        return izip!(is, js, values).try_for_each(|(i, j, value)| visit(*i, *j, *value));
    };
    Tile::all(batch)?.try_for_each(|tile| {
        let (top, left) = (tile.key.0 * height as i64, tile.key.1 * width as i64);
        tile.cells().try_for_each(|(row, column, value)| visit(top + row as i64, left + column as i64, value))
    })
}

#[derive(Serialize, Deserialize)]
pub struct Cut {
    pub from: Option<Shape>,
    pub to: Shape,
    pub whole: Shape,
}

struct Piece {
    key: (i64, i64),
    shape: Shape,
    corner: (i64, i64),
    places: Vec<i32>,
    values: Vec<f64>,
}

impl Piece {
    fn place_of(&self, i: i64, j: i64) -> Option<usize> {
        let (row, column) = (i.wrapping_sub(self.corner.0) as usize, j.wrapping_sub(self.corner.1) as usize);
        (row < self.shape.0 && column < self.shape.1).then(|| column * self.shape.0 + row)
    }
}

impl Step for Cut {
    type State = ();

    fn types(&self) -> Vec<DataType> {
        tile_types()
    }

    fn next(&self, (): &mut (), batch: Option<&RecordBatch>, _: usize) -> Result<Vec<RecordBatch>> {
        let Some(batch) = batch else { return Ok(Vec::new()) };
        let (mut pieces, mut numbers, mut last) = (Vec::<Piece>::new(), HashMap::default(), 0);
        let (height, width, (rows, columns)) = (self.to.0 as i64, self.to.1 as i64, self.whole);
        each_cell(batch, self.from, |i, j, value| {
            if pieces.get(last).and_then(|piece| piece.place_of(i, j)).is_none() {
                let key = (i.div_euclid(height), j.div_euclid(width));
                last = *numbers.entry(key).or_insert_with(|| {
                    let shape = if i.min(j) < 0 { (0, 0) } else { shape_at(key, self.to, self.whole) };
                    let corner = (key.0 * height, key.1 * width);
                    pieces.push(Piece { key, shape, corner, places: Vec::new(), values: Vec::new() });
                    pieces.len() - 1
                });
            }
            let outside = || bad_input!("The entry at ({i}, {j}) is outside a matrix of {rows} by {columns}.");
            let piece = &mut pieces[last];
            piece.places.push(piece.place_of(i, j).ok_or_else(outside)? as i32);
            piece.values.push(value);
            Ok(())
        })?;
        let mut tiles = Tiles::default();
        for Piece { key, shape, places, values, .. } in pieces {
            tiles.push(Tile { key, shape, places: Some(places.into()), values: values.into() })?;
        }
        tiles.finish()
    }
}

#[derive(Serialize, Deserialize)]
pub struct Paste {
    pub tile: Shape,
    pub whole: Shape,
    pub density: Density,
}

impl Paste {
    pub fn over(self, pieces: &Data) -> Result<Data> {
        let key = Expr::call("struct", [Expr::column("i"), Expr::column("j")]);
        let together = pieces.dealt_by(key, 2 * pieces.host.parallelism())?.query("SELECT * FROM t SORT BY i, j")?;
        tiles(together.map(self)?)
    }
}

impl Step for Paste {
    type State = Option<Sum>;

    fn types(&self) -> Vec<DataType> {
        tile_types()
    }

    fn next(&self, open: &mut Option<Sum>, batch: Option<&RecordBatch>, _: usize) -> Result<Vec<RecordBatch>> {
        let mut tiles = Tiles::default();
        let Some(batch) = batch else {
            open.take().map(|sum| tiles.push(sum.finish(self.density))).transpose()?;
            return tiles.finish();
        };
        let factors = batch.columns().get(6).map(|column| natives::<f64>(column)).transpose()?;
        for (row, piece) in Tile::all(batch)?.enumerate() {
            open.take_if(|sum| sum.key != piece.key).map(|sum| tiles.push(sum.finish(self.density))).transpose()?;
            let (shape, factor) = (shape_at(piece.key, self.tile, self.whole), factors.map_or(1.0, |all| all[row]));
            if piece.shape != shape {
                return Err(bad_input!(
                    "The block at {:?} is {:?}, where {shape:?} is expected.",
                    piece.key,
                    piece.shape
                ));
            }
            let sum = open.get_or_insert_with(|| Sum::new(piece.key, shape));
            match piece.places {
                None => add_scaled(sum.dense(), factor, &piece.values),
                Some(_) => piece.flat().entries().for_each(|(place, value)| sum.add(place, factor * value)),
            }
        }
        tiles.finish()
    }
}

#[derive(Serialize, Deserialize)]
pub struct Entries {
    pub from: Shape,
    pub with_zeros: bool,
}

impl Step for Entries {
    type State = ();

    fn types(&self) -> Vec<DataType> {
        vec![DataType::Long, DataType::Long, DataType::Double]
    }

    fn next(&self, (): &mut (), batch: Option<&RecordBatch>, _: usize) -> Result<Vec<RecordBatch>> {
        let Some(batch) = batch else { return Ok(Vec::new()) };
        let mut all: (Vec<i64>, Vec<i64>, Vec<f64>) = Default::default();
        each_cell(batch, Some(self.from), |i, j, value| {
            all.extend((self.with_zeros || value != 0.0).then_some((i, j, value)));
            Ok(())
        })?;
        let (rows, [is, js]) = (all.2.len(), [all.0, all.1].map(|indices| Arc::new(Int64Array::from(indices))));
        Ok(vec![batch_of(&schema_of(&self.types()), vec![is, js, Arc::new(Float64Array::from(all.2))], rows)?])
    }
}

#[derive(Serialize, Deserialize)]
pub struct Flip;

impl Step for Flip {
    type State = ();

    fn types(&self) -> Vec<DataType> {
        tile_types()
    }

    fn next(&self, (): &mut (), batch: Option<&RecordBatch>, _: usize) -> Result<Vec<RecordBatch>> {
        Tiles::mapping(batch, |tile| {
            let ((i, j), (height, width)) = (tile.key, tile.shape);
            let mut flipped = Sum::new((j, i), (width, height));
            if tile.places.is_none() {
                flipped.dense();
            }
            tile.cells().for_each(|(row, column, value)| flipped.add(row * width + column, value));
            Ok(flipped.finish(Density::AsGiven))
        })
    }
}
