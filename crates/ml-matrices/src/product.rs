//! The product of two block matrices.
//!
//! The pairs of tiles to multiply form a box: rows by inner dimension by columns. It is cut into as few smaller boxes as
//! give every core work and fit in memory. A tile is sent once to each box that needs it.

use std::collections::BTreeMap;

use firesteel_expr::kernel::natives;
use firesteel_ml::prelude::*;

use crate::layout::{Density, Paste, shape_at};
use crate::tile::{Sum, Tile, Tiles, tile_types};
use crate::{Shape, tiles};

const TASK_BYTES: f64 = (512 << 20) as f64;

#[derive(Deserialize)]
pub struct Plan {
    /// The product's.
    tile: Shape,
    whole: Shape,
    /// How many tiles there are along the rows, the inner dimension and the columns.
    counts: [usize; 3],
    /// About, of the left matrix, the right one and the product.
    bytes: [f64; 3],
}

impl Plan {
    /// Into how many parts each dimension is cut.
    fn cuts(&self, cores: usize) -> [usize; 3] {
        let ([left, right, product], mut cuts) = (self.bytes, [1; 3]);
        let sent = |[p, r, q]: [usize; 3]| left * q as f64 + right * p as f64 + 2.0 * product * (r - 1) as f64;
        let held = |[p, r, q]: [usize; 3]| left / (p * r) as f64 + right / (r * q) as f64 + product / (p * q) as f64;
        while cuts.iter().product::<usize>() < cores || held(cuts) > TASK_BYTES {
            let finer = (0..3).filter(|axis| cuts[*axis] < self.counts[*axis]).map(|axis| {
                std::array::from_fn(|at| if at == axis { self.counts[at].min(2 * cuts[at]) } else { cuts[at] })
            });
            let Some(best) = finer.min_by(|a, b| sent(*a).total_cmp(&sent(*b))) else { break };
            cuts = best;
        }
        cuts
    }

    pub fn over(self, both: &Data) -> Result<Data> {
        let [p, r, q] = self.cuts(both.host.parallelism());
        let copies = both.query(&format!(
            "SELECT *, int(if(side = 0, (i % {p} * {r} + j % {r}) * {q} + copy, (copy * {r} + i % {r}) * {q} + j % {q})) box
             FROM (SELECT *, explode(sequence(0, if(side = 0, {q}, {p}) - 1)) copy FROM t)"
        ))?;
        let boxes = copies.dealt_by(Expr::call("direct_shuffle_partition_id", [Expr::column("box")]), p * r * q)?;
        let (Self { tile, whole, .. }, density) = (self, Density::AsGiven);
        let products = tiles(boxes.map(Multiply { tile, whole })?)?;
        if r > 1 { Paste { tile, whole, density }.over(&products) } else { Ok(products) }
    }
}

#[derive(Serialize, Deserialize)]
pub struct Multiply {
    tile: Shape,
    whole: Shape,
}

fn add_product(sum: &mut Sum, left: &Tile, right: &Tile) {
    let (height, inner) = left.shape;
    match (&left.places, &right.places) {
        // By rows, each is its own transpose.
        (None, None) => linalg::add_product(sum.dense(), &right.values, &left.values, inner),
        (None, Some(_)) => {
            let (sum, columns) = (sum.dense(), |at: usize| at * height..(at + 1) * height);
            right
                .cells()
                .for_each(|(at, to, value)| add_scaled(&mut sum[columns(to)], value, &left.values[columns(at)]));
        }
        (Some(places), _) => {
            if right.places.is_none() {
                sum.dense();
            }
            let start = |column: usize| places.partition_point(|place| (*place as usize) < column * height);
            let starts = (right.values.len() > inner).then(|| (0..=inner).map(start).collect_vec());
            for (at, to, value) in right.cells() {
                let stored = starts.as_ref().map_or_else(|| start(at)..start(at + 1), |all| all[at]..all[at + 1]);
                stored.for_each(|it| sum.add(to * height + places[it] as usize - at * height, value * left.values[it]));
            }
        }
    }
}

impl Step for Multiply {
    type State = Vec<RecordBatch>;

    fn types(&self) -> Vec<DataType> {
        tile_types()
    }

    fn next(&self, held: &mut Vec<RecordBatch>, batch: Option<&RecordBatch>, _: usize) -> Result<Vec<RecordBatch>> {
        if let Some(batch) = batch {
            held.push(batch.clone());
            return Ok(Vec::new());
        }
        let mut by_inner = BTreeMap::<i64, [Vec<Tile>; 2]>::new();
        for batch in held.iter() {
            for (tile, side) in Tile::all(batch)?.zip(natives::<i32>(batch.column(6))?) {
                let inner = if *side == 0 { tile.key.1 } else { tile.key.0 };
                by_inner.entry(inner).or_default()[usize::from(*side != 0)].push(tile);
            }
        }
        let mut sums = BTreeMap::new();
        for (left, right) in by_inner.values().flat_map(|[lefts, rights]| lefts.iter().cartesian_product(rights)) {
            let key = (left.key.0, right.key.1);
            let shape = shape_at(key, self.tile, self.whole);
            if left.shape.1 != right.shape.0 || (left.shape.0, right.shape.1) != shape {
                let [left, right] = [left, right].map(|tile| format!("{:?} at {:?}", tile.shape, tile.key));
                return Err(bad_input!("Blocks of {left} and of {right} do not give one of {shape:?}."));
            }
            add_product(sums.entry(key).or_insert_with(|| Sum::new(key, shape)), left, right);
        }
        let mut tiles = Tiles::default();
        sums.into_values().try_for_each(|sum| tiles.push(sum.finish(Density::AsGiven)))?;
        tiles.finish()
    }
}
