//! One side's factors, and the predictions and recommendations that two sides give.

use arrow::buffer::OffsetBuffer;
use firesteel_expr::kernel::{Lists, natives};
use firesteel_ml::prelude::*;
use firesteel_types::Field;
use firesteel_types::arrow::{list_array, struct_array};

use crate::ratings::{Ids, ids_in};

/// The scores of so many owners for so many others are computed at once.
const TILE: (usize, usize) = (64, 2048);

#[derive(Serialize, Deserialize)]
pub(crate) struct Factors {
    pub ids: Arc<Ids>,
    pub rank: usize,
    /// In the order of the ids.
    #[serde(with = "raw")]
    pub values: Vec<f32>,
}

impl Factors {
    #[inline]
    fn of(&self, id: i32) -> Option<&[f32]> {
        Some(&self.values[self.ids.number(id)? * self.rank..][..self.rank])
    }

    pub fn fields() -> Vec<Field> {
        vec![i32::field("id"), Vec::<f32>::field("features")]
    }

    pub fn to_data(&self, host: &Arc<dyn Host>) -> Result<Data> {
        let rows = (1 << 24) / self.rank;
        let batch = |(ids, values): (&[i32], &[f32])| {
            let lists = list_array(
                OffsetBuffer::from_repeated_length(self.rank, ids.len()),
                primitives(values.to_vec(), None),
                None,
            )?;
            let schema = firesteel_types::arrow::schema_of(Self::fields().iter().map(|field| &field.data_type));
            firesteel_types::arrow::batch_of(&schema, vec![primitives(ids.to_vec(), None), lists], ids.len())
        };
        let batches =
            self.ids.sorted.chunks(rows).zip(self.values.chunks(rows * self.rank)).map(batch).collect::<Result<_>>()?;
        Data::new(host, &firesteel_plan::PlanKind::Local { fields: Self::fields().into(), batches }.plan())
    }

    pub fn load(folder: &Folder, name: &str) -> Result<Self> {
        let (rank, mut ids, mut values) = (folder.count("rank")?, Vec::new(), Vec::new());
        folder.table(name, Some(Self::fields()))?.query("SELECT * FROM t ORDER BY id")?.each(|batch| {
            let lists = Lists::of(batch.column(1))?;
            ids.extend(ids_in(batch.column(0))?);
            values.extend(natives::<f32>(&lists.items)?);
            let is_even = rank > 0 && lists.offsets.lengths().all(|length| length == rank);
            if is_even { Ok(()) } else { Err(folder.damaged("its factors are not of its rank")) }
        })?;
        Ok(Self { ids: Arc::new(Ids::new(ids)), rank, values })
    }
}

/// From a user and an item. NaN if either is unknown.
#[derive(Serialize, Deserialize)]
pub(crate) struct Predict(pub [Arc<Factors>; 2]);

impl Transform for Predict {
    fn result(&self) -> DataType {
        DataType::Float
    }

    fn apply(&self, columns: &[ArrayRef]) -> Result<ArrayRef> {
        let predict =
            |(user, item): (&i32, &i32)| Some(wide::sum_over(self.0[0].of(*user)?, self.0[1].of(*item)?, |a, b| a * b));
        let pairs = ids_in(&columns[0])?.iter().zip(ids_in(&columns[1])?);
        Ok(primitives(pairs.map(|pair| predict(pair).unwrap_or(f32::NAN)).collect(), None))
    }
}

/// From a known owner to the others that score highest with it.
#[derive(Serialize, Deserialize)]
pub(crate) struct Recommend {
    pub owners: Arc<Factors>,
    pub others: Arc<Factors>,
    pub count: usize,
    /// Of the others' column.
    pub name: String,
}

/// Some more than the best so far, so that most scores are turned away by one comparison.
#[derive(Clone)]
struct Best {
    found: Vec<(f32, i32)>,
    floor: f32,
}

impl Best {
    fn trim(&mut self, count: usize) {
        self.found.sort_unstable_by(|a, b| b.0.total_cmp(&a.0).then(a.1.cmp(&b.1)));
        self.found.truncate(count);
        self.floor = self.found.last().map_or(f32::INFINITY, |last| last.0);
    }

    fn offer(&mut self, scores: &[f32], ids: &[i32], count: usize) {
        for (scores, ids) in scores.chunks(32).zip(ids.chunks(32)) {
            if scores.iter().fold(false, |any, score| any | (*score > self.floor)) {
                self.found
                    .extend(scores.iter().copied().zip(ids.iter().copied()).filter(|(score, _)| *score > self.floor));
                if self.found.len() >= 2 * count {
                    self.trim(count);
                }
            }
        }
    }
}

impl Transform for Recommend {
    fn result(&self) -> DataType {
        let fields = [Field::new(self.name.as_str(), DataType::Int, true), Field::new("rating", DataType::Float, true)];
        DataType::array(DataType::structure(fields), true)
    }

    fn apply(&self, columns: &[ArrayRef]) -> Result<ArrayRef> {
        let (Factors { ids, rank, values }, mut scores, mut all) = (&*self.others, Vec::new(), Vec::new());
        for owners in ids_in(&columns[0])?.chunks(TILE.0) {
            let factors =
                owners.iter().flat_map(|id| self.owners.of(*id).map_or(vec![f32::NAN; *rank], Vec::from)).collect_vec();
            let mut best = vec![Best { found: Vec::new(), floor: f32::NEG_INFINITY }; owners.len()];
            for (ids, others) in ids.sorted.chunks(TILE.1).zip(values.chunks(TILE.1 * rank)) {
                linalg::single_products(&factors, others, *rank, &mut scores);
                best.iter_mut()
                    .zip(scores.chunks(ids.len()))
                    .for_each(|(best, scores)| best.offer(scores, ids, self.count));
            }
            best.iter_mut().for_each(|best| best.trim(self.count));
            all.extend(best);
        }
        let (scores, ids): (Vec<f32>, Vec<i32>) = all.iter().flat_map(|best| best.found.iter().copied()).unzip();
        let (count, offsets) = (ids.len(), OffsetBuffer::from_lengths(all.iter().map(|best| best.found.len())));
        list_array(offsets, struct_array(vec![primitives(ids, None), primitives(scores, None)], None, count)?, None)
    }
}
