//! Routes a block's rows down unfinished trees, and adds them to the histograms of the nodes that they reach.

use firesteel_ml::prelude::*;

use crate::bins::{Bin, Block, ROW_BITS, Shape};

/// A row in a tree's sample: its number in the block, above that how often it was drawn, and above that its class.
#[derive(Clone, Copy, Default)]
pub(crate) struct Drawn(pub u32);

const COUNT_BITS: u32 = 4;
pub(crate) const MOST_CLASSES: usize = 1 << (32 - ROW_BITS - COUNT_BITS);

impl Drawn {
    #[inline(always)]
    pub fn row(self) -> usize {
        (self.0 & ((1 << ROW_BITS) - 1)) as usize
    }

    #[inline(always)]
    fn count(self) -> f64 {
        f64::from((self.0 >> ROW_BITS) & ((1 << COUNT_BITS) - 1))
    }

    #[inline(always)]
    fn class(self) -> usize {
        (self.0 >> (ROW_BITS + COUNT_BITS)) as usize
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum BinTest {
    AtMost(usize),
    /// Whether each bin goes left.
    Among(Vec<bool>),
}

/// As much of a tree as leads to nodes of interest.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum Route<T> {
    Nowhere,
    Fork(usize, BinTest, Box<[Route<T>; 2]>),
    End(T),
}

/// Puts the rows that pass first, in order and with no branch, and tells how many they are.
#[inline(always)]
fn partition(rows: &mut [Drawn], room: &mut [Drawn], passes: impl Fn(usize) -> bool) -> usize {
    let (room, mut left) = (&mut room[..rows.len()], 0);
    for at in 0..rows.len() {
        let row = rows[at];
        (rows[left], room[at - left]) = (row, row);
        left += usize::from(passes(row.row()));
    }
    let right = rows.len() - left;
    rows[left..].copy_from_slice(&room[..right]);
    left
}

impl<T> Route<T> {
    /// `bins` has `width` for each row, and `room` is as long as `rows`.
    pub fn follow<B: Bin>(
        &self,
        (bins, width): (&[B], usize),
        rows: &mut [Drawn],
        room: &mut [Drawn],
        arrive: &mut dyn FnMut(&T, &[Drawn]),
    ) {
        match self {
            Self::Fork(column, test, children) if !rows.is_empty() => {
                let column = &bins[*column..];
                let left = match test {
                    &BinTest::AtMost(last) => partition(rows, room, |row| column[row * width].into() <= last),
                    BinTest::Among(left) => partition(rows, room, |row| left[column[row * width].into()]),
                };
                children[0].follow((bins, width), &mut rows[..left], room, arrive);
                children[1].follow((bins, width), &mut rows[left..], room, arrive);
            }
            Self::End(end) => arrive(end, rows),
            _ => {}
        }
    }
}

/// What a histogram holds for each bin.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) enum Sums {
    /// The weight of each class, and then the number of rows if they are weighted.
    Classes { classes: usize, is_weighted: bool },
    /// The weight, the weighted targets, their squares, and the number of rows.
    Moments,
}

impl Sums {
    pub fn len(self) -> usize {
        if let Self::Classes { classes, is_weighted } = self { classes + usize::from(is_weighted) } else { 4 }
    }
}

/// How often each row is drawn: once for each of these that 16 random bits reach. With none, always once.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Bagging(Vec<u16>);

impl Bagging {
    pub fn new(rate: f64, replaces: bool) -> Self {
        let bits = |chance: f64| (chance * 65536.0).round().min(65535.0) as u16;
        let poisson = (1..=8).scan(((-rate).exp(), 0.0), |(chance, below), count| {
            (*below, *chance) = (*below + *chance, *chance * rate / f64::from(count));
            Some(bits(*below)).filter(|_| count == 1 || *below < 1.0 - 1.0 / 65536.0)
        });
        Self(if replaces { poisson.collect() } else { Vec::from_iter((rate < 1.0).then(|| bits(1.0 - rate))) })
    }

    /// Draws from `all`, whose counts are 0, to the front of `sample`, and tells how many it drew.
    fn draw(&self, seed: u64, all: &[Drawn], sample: &mut [Drawn]) -> usize {
        if self.0.is_empty() {
            sample.iter_mut().zip(all).for_each(|(drawn, row)| drawn.0 = row.0 | 1 << ROW_BITS);
            return all.len();
        }
        let mut drawn = 0;
        wide! {
            for (step, rows) in all.chunks(32).enumerate() {
                let words: [u64; 8] = std::array::from_fn(|word| scramble(seed, (8 * step + word) as u64));
                let bits: [u16; 32] = std::array::from_fn(|at| (words[at / 4] >> (16 * (at % 4))) as u16);
                let mut counts = [0u16; 32];
                for least in &self.0 {
                    counts = std::array::from_fn(|at| counts[at] + u16::from(bits[at] >= *least));
                }
                for (row, count) in rows.iter().zip(counts) {
                    sample[drawn] = Drawn(row.0 | u32::from(count) << ROW_BITS);
                    drawn += usize::from(count > 0);
                }
            }
        };
        drawn
    }
}

/// A node whose histogram is wanted.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Wanted {
    /// Where it starts among all.
    pub offset: usize,
    /// Nothing for all.
    pub columns: Option<Vec<usize>>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Counting {
    pub shape: Shape,
    pub sums: Sums,
    pub bagging: Bagging,
    /// Each tree's seed and route.
    pub trees: Vec<(u64, Route<Wanted>)>,
    /// Of all histograms.
    pub length: usize,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Histograms(#[serde(with = "raw")] pub Vec<f64>);

/// Four numbers that one instruction can load.
#[repr(C, align(32))]
struct Aligned([f64; 4]);

impl Aligned {
    /// How many numbers come before the first that is aligned.
    fn padding(numbers: &[f64]) -> usize {
        numbers.as_ptr().addr().wrapping_neg() % size_of::<Self>() / size_of::<f64>()
    }

    #[inline(always)]
    fn all_in(numbers: &mut [f64]) -> &mut [Self] {
        // SAFETY: it is nothing but numbers.
        unsafe { numbers.align_to_mut().1 }
    }
}

impl Counting {
    fn add_block<B: Bin>(&self, block: &Block<B>, histograms: &mut [f64]) {
        let class =
            |label: &f64| if self.sums == Sums::Moments { 0 } else { (*label as u32) << (ROW_BITS + COUNT_BITS) };
        let all = (0..).zip(block.targets.iter()).map(|(row, label)| Drawn(row | class(label))).collect_vec();
        let (mut sample, mut room) = (all.clone(), all.clone());
        for (seed, route) in &self.trees {
            let drawn = self.bagging.draw(scramble(*seed, block.seed), &all, &mut sample);
            route.follow((&block.bins, self.shape.columns), &mut sample[..drawn], &mut room, &mut |wanted, rows| {
                let histogram = &mut histograms[wanted.offset..];
                match &wanted.columns {
                    None => wide!(self.count(block, rows, histogram, |bins| bins.iter().copied())),
                    Some(columns) => {
                        wide!(self.count(block, rows, histogram, |bins| columns.iter().map(|column| bins[*column])))
                    }
                }
            });
        }
    }

    /// `chosen` gives the bins that count, of those of a row.
    #[inline(always)]
    fn count<'a, B: Bin, I: Iterator<Item = B>>(
        &self,
        block: &'a Block<B>,
        rows: &[Drawn],
        histogram: &mut [f64],
        chosen: impl Fn(&'a [B]) -> I,
    ) {
        let (Shape { columns, bins: stride }, all, weights) = (self.shape, &block.bins[..], &block.weights[..]);
        let weight_of = |drawn: Drawn| drawn.count() * weights.get(drawn.row()).unwrap_or(&1.0);
        let bins_of = |drawn: Drawn| chosen(&all[drawn.row() * columns..][..columns]);
        let Sums::Classes { classes, is_weighted } = self.sums else {
            let (cells, targets) = (Aligned::all_in(histogram), &block.targets[..]);
            for drawn in rows {
                let (weight, target, mut first) = (weight_of(*drawn), targets[drawn.row()], 0);
                let terms = [weight, weight * target, weight * target * target, drawn.count()];
                for bin in bins_of(*drawn) {
                    let cell = &mut cells[first + bin.into()].0;
                    (*cell, first) = (std::array::from_fn(|at| cell[at] + terms[at]), first + stride);
                }
            }
            return;
        };
        let length = self.sums.len();
        let mut add = |drawn: Drawn, mut first: usize, term: f64| {
            for bin in bins_of(drawn) {
                histogram[first + bin.into() * length] += term;
                first += stride * length;
            }
        };
        for drawn in rows {
            add(*drawn, drawn.class(), weight_of(*drawn));
            if is_weighted {
                add(*drawn, classes, drawn.count());
            }
        }
    }
}

impl Pass for Counting {
    type Sum = Histograms;

    fn start(&self, _: usize) -> Histograms {
        Histograms(vec![0.0; self.length + 3])
    }

    fn add(&self, sum: &mut Histograms, batch: &RecordBatch) -> Result<()> {
        let padding = Aligned::padding(&sum.0);
        for row in 0..batch.num_rows() {
            match self.shape.is_wide() {
                true => self.add_block(&Block::<u16>::of(batch, row), &mut sum.0[padding..]),
                false => self.add_block(&Block::<u8>::of(batch, row), &mut sum.0[padding..]),
            }
        }
        Ok(())
    }

    fn end(&self, sum: &mut Histograms) -> Result<()> {
        sum.0.drain(..Aligned::padding(&sum.0));
        sum.0.truncate(self.length);
        Ok(())
    }

    fn merge(&self, sum: &mut Histograms, more: Histograms) -> Result<()> {
        add_scaled(&mut sum.0, 1.0, &more.0);
        Ok(())
    }
}
