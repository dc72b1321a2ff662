//! Ratings, numbered and laid out as compressed sparse rows: once by user, and once by item.

use std::borrow::Cow;

use firesteel_expr::kernel::natives;
use firesteel_ml::prelude::*;
use foldhash::HashSet;

/// A task takes turns with others after a block of about this many.
const BLOCK_RATINGS: usize = 1 << 16;
const ABSENT: u32 = u32::MAX;

/// The ids of users or of items, each of which has its place as its number.
#[derive(Serialize, Deserialize)]
pub(crate) struct Ids {
    #[serde(with = "raw")]
    pub sorted: Vec<i32>,
    /// The number of every id from the least on. Empty if they are too far apart.
    #[serde(with = "raw")]
    numbers: Vec<u32>,
}

impl Ids {
    pub fn new(sorted: Vec<i32>) -> Self {
        let span = sorted.first().zip(sorted.last()).map_or(0, |(least, most)| most.abs_diff(*least) as usize + 1);
        let mut numbers = vec![ABSENT; if span <= 32 * sorted.len() { span } else { 0 }];
        if !numbers.is_empty() {
            (0..).zip(&sorted).for_each(|(number, id)| numbers[id.abs_diff(sorted[0]) as usize] = number);
        }
        Self { sorted, numbers }
    }

    #[inline]
    pub fn number(&self, id: i32) -> Option<usize> {
        if self.numbers.is_empty() {
            return self.sorted.binary_search(&id).ok();
        }
        let number = *self.numbers.get(usize::try_from(i64::from(id) - i64::from(self.sorted[0])).ok()?)?;
        (number != ABSENT).then_some(number as usize)
    }
}

pub(crate) fn ids_in(column: &dyn Array) -> Result<&[i32]> {
    if column.null_count() > 0 { Err(bad_input!("A user's or an item's id is null.")) } else { natives(column) }
}

/// From doubles.
#[derive(Serialize, Deserialize)]
pub(crate) struct WholeIds;

impl WholeIds {
    pub fn column(data: &Data, name: &str) -> Result<Expr> {
        let (column, field) = data.column(name)?;
        if field.data_type == DataType::Int { Ok(column) } else { Self.of([data.numbers(name)?]) }
    }
}

impl Transform for WholeIds {
    fn result(&self) -> DataType {
        DataType::Int
    }

    fn apply(&self, columns: &[ArrayRef]) -> Result<ArrayRef> {
        let ids = doubles(&columns[0], "user's or an item's id")?;
        match ids.iter().find(|id| f64::from(**id as i32) != **id) {
            Some(id) => {
                Err(bad_input!("The id {id} is no whole number that fits an INT. A StringIndexer can number ids."))
            }
            None => Ok(primitives(ids.iter().map(|id| *id as i32).collect(), None)),
        }
    }
}

/// Checks the ratings, and gives their number with the distinct users and items.
#[derive(Serialize, Deserialize)]
pub(crate) struct Listing;

impl Pass for Listing {
    type Sum = (usize, [HashSet<i32>; 2]);

    fn start(&self, _: usize) -> Self::Sum {
        Default::default()
    }

    fn add(&self, (count, sides): &mut Self::Sum, batch: &RecordBatch) -> Result<()> {
        if batch.column(2).null_count() > 0 || !natives::<f32>(batch.column(2))?.iter().all(|rating| rating.is_finite())
        {
            return Err(bad_input!("A rating is null, NaN or infinite."));
        }
        *count += batch.num_rows();
        for (known, column) in sides.iter_mut().zip(batch.columns()) {
            ids_in(column)?.iter().for_each(|id| _ = known.insert(*id));
        }
        Ok(())
    }

    fn merge(&self, sum: &mut Self::Sum, more: Self::Sum) -> Result<()> {
        sum.0 += more.0;
        sum.1.iter_mut().zip(more.1).for_each(|(known, more)| known.extend(more));
        Ok(())
    }
}

/// From a partition that has all the ratings of its owners, who are of this side, to [`Block`]s.
#[derive(Serialize, Deserialize)]
pub(crate) struct Grouping {
    pub side: usize,
    pub ids: [Arc<Ids>; 2],
}

impl Step for Grouping {
    /// The owner, the other and the rating.
    type State = Vec<(u32, u32, f32)>;

    fn types(&self) -> Vec<DataType> {
        vec![DataType::Binary; 4]
    }

    fn next(&self, all: &mut Self::State, batch: Option<&RecordBatch>, _: usize) -> Result<Vec<RecordBatch>> {
        let Some(batch) = batch else { return self.blocks(std::mem::take(all)) };
        let (own, other) = (self.side, 1 - self.side);
        for (owner, partner, rating) in
            izip!(ids_in(batch.column(own))?, ids_in(batch.column(other))?, natives::<f32>(batch.column(2))?)
        {
            let numbers = self.ids[own].number(*owner).zip(self.ids[other].number(*partner));
            let (owner, partner) = numbers.ok_or_else(|| bad_input!("The ratings changed while they were read."))?;
            all.push((owner as u32, partner as u32, *rating));
        }
        Ok(Vec::new())
    }
}

impl Grouping {
    fn blocks(&self, all: Vec<(u32, u32, f32)>) -> Result<Vec<RecordBatch>> {
        let mut places = vec![0u32; self.ids[self.side].sorted.len()];
        all.iter().for_each(|(owner, ..)| places[*owner as usize] += 1);
        let (mut owners, mut starts) = (Vec::new(), vec![0u32]);
        for (owner, place) in (0u32..).zip(&mut places).filter(|(_, count)| **count > 0) {
            let start = starts[owners.len()];
            starts.push(start + std::mem::replace(place, start));
            owners.push(owner);
        }
        let (mut others, mut ratings) = (vec![0; all.len()], vec![0.0; all.len()]);
        for (owner, other, rating) in all {
            let place = &mut places[owner as usize];
            (others[*place as usize], ratings[*place as usize]) = (other, rating);
            *place += 1;
        }
        let (mut blocks, mut first) = (Vec::new(), 0);
        while first < owners.len() {
            let count =
                starts[first..owners.len()].partition_point(|start| ((start - starts[first]) as usize) < BLOCK_RATINGS);
            let (own, range) = (&starts[first..=first + count], starts[first] as usize..starts[first + count] as usize);
            blocks.push(row_of_cells(vec![
                raw::cell(owners[first..first + count].to_vec())?,
                raw::cell(own.iter().map(|start| start - own[0]).collect())?,
                raw::cell(others[range.clone()].to_vec())?,
                raw::cell(ratings[range].to_vec())?,
            ])?);
            first += count;
        }
        Ok(blocks)
    }
}

pub(crate) struct Block<'a> {
    pub owners: Cow<'a, [u32]>,
    starts: Cow<'a, [u32]>,
    others: Cow<'a, [u32]>,
    ratings: Cow<'a, [f32]>,
}

impl<'a> Block<'a> {
    pub fn of(batch: &'a RecordBatch, row: usize) -> Self {
        let [owners, starts, others] = [0, 1, 2].map(|at| raw::in_cell(batch.column(at), row));
        Self { owners, starts, others, ratings: raw::in_cell(batch.column(3), row) }
    }

    /// Those whom the owner at this place has ratings with, and the ratings.
    #[inline(always)]
    pub fn rated(&self, place: usize) -> (&[u32], &[f32]) {
        let range = self.starts[place] as usize..self.starts[place + 1] as usize;
        (&self.others[range.clone()], &self.ratings[range])
    }
}
