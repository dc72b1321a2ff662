//! Weighted statistics of each place in a column of vectors, in one stable pass that never visits a sparse row's zeros.

use firesteel_types::Result;
use serde::{Deserialize, Serialize};

use crate::{Row, bad_input, expect_size, raw, wide};

/// Each list is of the stored values alone.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Moments {
    /// Of the rows whose weight is not 0.
    pub count: u64,
    pub weight: f64,
    squared_weight: f64,
    /// The lists of [`Places`], one after another.
    #[serde(with = "raw")]
    lists: Vec<f64>,
}

const LISTS: usize = 8;

struct Places<T> {
    weights: T,
    means: T,
    /// Squares of distances from the mean.
    spreads: T,
    stored: T,
    nonzero: T,
    magnitudes: T,
    least: T,
    most: T,
}

impl<T> Places<T> {
    #[inline(always)]
    fn of(mut next: impl FnMut() -> T) -> Self {
        let (weights, means, spreads, stored) = (next(), next(), next(), next());
        Self { weights, means, spreads, stored, nonzero: next(), magnitudes: next(), least: next(), most: next() }
    }
}

impl Places<&mut [f64]> {
    #[inline(always)]
    fn add(&mut self, at: usize, value: f64, weight: f64) {
        let (total, distance) = (self.weights[at] + weight, value - self.means[at]);
        let mean = self.means[at] + distance * (weight / total);
        (self.weights[at], self.means[at]) = (total, mean);
        self.spreads[at] += weight * distance * (value - mean);
        self.stored[at] += 1.0;
        self.nonzero[at] += if value != 0.0 { 1.0 } else { 0.0 };
        self.magnitudes[at] += weight * value.abs();
        self.least[at] = if value < self.least[at] { value } else { self.least[at] };
        self.most[at] = if value > self.most[at] { value } else { self.most[at] };
    }

    /// Eight places at once, on copies, which the compiler can keep in registers.
    #[inline(always)]
    fn add_eight(&mut self, start: usize, values: &[f64; 8], weight: f64) {
        let Self { weights, means, spreads, stored, nonzero, magnitudes, least, most } = self;
        let mut lists = [weights, means, spreads, stored, nonzero, magnitudes, least, most];
        let mut copies = [[0.0; 8]; LISTS];
        for list in 0..LISTS {
            copies[list].copy_from_slice(&lists[list][start..start + 8]);
        }
        let mut each = copies.iter_mut();
        let mut places = Places::of(|| each.next().map_or(&mut [][..], |copy| &mut copy[..]));
        for (at, value) in values.iter().enumerate() {
            places.add(at, *value, weight);
        }
        for (list, copy) in lists.iter_mut().zip(&copies) {
            list[start..start + 8].copy_from_slice(copy);
        }
    }
}

impl Moments {
    pub fn size(&self) -> usize {
        self.lists.len() / LISTS
    }

    fn places(&self) -> Places<&[f64]> {
        let mut lists = self.lists.chunks(self.size().max(1));
        Places::of(|| lists.next().unwrap_or_default())
    }

    #[inline(always)]
    fn places_mut(&mut self) -> Places<&mut [f64]> {
        let size = self.size().max(1);
        let mut lists = self.lists.chunks_mut(size);
        Places::of(|| lists.next().unwrap_or_default())
    }

    #[inline(always)]
    pub fn add(&mut self, row: Row, weight: f64) -> Result<()> {
        if !(weight >= 0.0 && weight.is_finite()) {
            return Err(bad_input!("A weight is {weight}. Weights must be finite, and not negative."));
        } else if weight == 0.0 {
            return Ok(());
        } else if self.count == 0 {
            self.lists = vec![0.0; LISTS * row.size];
            self.places_mut().least.fill(f64::INFINITY);
            self.places_mut().most.fill(f64::NEG_INFINITY);
        } else if row.size != self.size() {
            return expect_size(row.size, self.size());
        }
        self.count += 1;
        self.weight += weight;
        self.squared_weight += weight * weight;
        let mut places = self.places_mut();
        let eights = if row.indices.is_none() { row.values.as_chunks::<8>().0 } else { &[] };
        for (at, values) in eights.iter().enumerate() {
            places.add_eight(8 * at, values, weight);
        }
        for at in 8 * eights.len()..row.values.len() {
            places.add(row.indices.map_or(at, |indices| indices[at] as usize), row.values[at], weight);
        }
        Ok(())
    }

    /// With no weights, each is 1.
    pub fn add_all(&mut self, vectors: crate::Vectors, weights: Option<&[f64]>) -> Result<()> {
        wide! {
            for at in 0..vectors.len() {
                self.add(vectors.row(at), weights.map_or(1.0, |weights| weights[at]))?;
            }
            Ok(())
        }
    }

    pub fn merge(&mut self, other: Self) -> Result<()> {
        if self.count == 0 {
            *self = other;
        } else if other.count > 0 {
            expect_size(other.size(), self.size())?;
            self.count += other.count;
            self.weight += other.weight;
            self.squared_weight += other.squared_weight;
            let (all, more) = (self.places_mut(), other.places());
            for at in (0..other.size()).filter(|at| more.weights[*at] > 0.0) {
                let distance = more.means[at] - all.means[at];
                let share = more.weights[at] / (all.weights[at] + more.weights[at]);
                all.spreads[at] += more.spreads[at] + distance * distance * all.weights[at] * share;
                all.means[at] += distance * share;
                all.weights[at] += more.weights[at];
                all.stored[at] += more.stored[at];
                all.nonzero[at] += more.nonzero[at];
                all.magnitudes[at] += more.magnitudes[at];
                all.least[at] = all.least[at].min(more.least[at]);
                all.most[at] = all.most[at].max(more.most[at]);
            }
        }
        Ok(())
    }

    /// `statistic` is told whether some row did not store the place.
    fn each(&self, statistic: impl Fn(&Places<&[f64]>, usize, bool) -> f64) -> Vec<f64> {
        let places = self.places();
        (0..self.size()).map(|at| statistic(&places, at, places.stored[at] < self.count as f64)).collect()
    }

    pub fn mean(&self) -> Vec<f64> {
        self.each(|it, at, has_gaps| it.means[at] * if has_gaps { it.weights[at] / self.weight } else { 1.0 })
    }

    pub fn sum(&self) -> Vec<f64> {
        self.each(|it, at, _| it.means[at] * it.weights[at])
    }

    /// The weighted squares of distances from the mean.
    pub fn spread(&self) -> Vec<f64> {
        self.each(|it, at, has_gaps| {
            let missing = if has_gaps { 1.0 - it.weights[at] / self.weight } else { 0.0 };
            (it.spreads[at] + it.means[at] * it.means[at] * it.weights[at] * missing).max(0.0) + 0.0 * it.means[at]
        })
    }

    /// Unbiased.
    pub fn variance(&self) -> Vec<f64> {
        let freedom = self.weight - self.squared_weight / self.weight;
        self.spread().into_iter().map(|spread| if self.count > 1 { spread / freedom } else { 0.0 }).collect()
    }

    pub fn deviation(&self) -> Vec<f64> {
        self.variance().into_iter().map(f64::sqrt).collect()
    }

    pub fn least(&self) -> Vec<f64> {
        self.each(|it, at, has_gaps| if has_gaps { it.least[at].min(0.0) } else { it.least[at] })
    }

    pub fn most(&self) -> Vec<f64> {
        self.each(|it, at, has_gaps| if has_gaps { it.most[at].max(0.0) } else { it.most[at] })
    }

    pub fn nonzero(&self) -> Vec<f64> {
        self.places().nonzero.to_vec()
    }

    pub fn norm_l1(&self) -> Vec<f64> {
        self.places().magnitudes.to_vec()
    }

    pub fn norm_l2(&self) -> Vec<f64> {
        self.each(|it, at, _| (it.spreads[at] + it.means[at] * it.means[at] * it.weights[at]).sqrt())
    }

    pub(crate) fn bytes(&self) -> usize {
        size_of::<Self>() + size_of_val(&*self.lists)
    }
}
