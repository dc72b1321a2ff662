//! Finds the best split of a node in its histogram, by Spark's rules and with its order of ties.

use firesteel_ml::prelude::*;

use crate::bins::Column;
use crate::histogram::{BinTest, Sums};
use crate::tree::Node;

/// A variance this small beside the mean square is rounding error.
const NOISE: f64 = 1e-14;

pub(crate) struct Criteria {
    pub sums: Sums,
    pub is_entropy: bool,
    pub least_rows: f64,
    pub least_weight: f64,
    pub least_gain: f64,
    /// With more than two classes, a feature with no more categories than this is split in every possible way.
    pub few_categories: usize,
}

pub(crate) struct Split {
    pub gain: f64,
    pub test: BinTest,
    pub left: Vec<f64>,
}

impl Criteria {
    /// Those that Spark keeps in a node.
    fn kept<'a>(&self, sums: &'a [f64]) -> &'a [f64] {
        &sums[..if let Sums::Classes { classes, .. } = self.sums { classes } else { 3 }]
    }

    fn weight(&self, sums: &[f64]) -> f64 {
        if self.sums == Sums::Moments { sums[0] } else { self.kept(sums).iter().sum() }
    }

    pub fn rows(&self, sums: &[f64]) -> f64 {
        sums.get(self.kept(sums).len()).copied().unwrap_or_else(|| sums.iter().sum())
    }

    /// What is no more than this is 0.
    pub fn noise(&self, sums: &[f64]) -> f64 {
        if self.sums == Sums::Moments { NOISE * sums[2] / sums[0] } else { 0.0 }
    }

    pub fn impurity(&self, sums: &[f64]) -> f64 {
        let weight = self.weight(sums);
        let shares = self.kept(sums).iter().filter(|class| **class > 0.0).map(|class| class / weight);
        match self.sums {
            _ if weight <= 0.0 => 0.0,
            Sums::Moments => (sums[2] - sums[1] * sums[1] / weight) / weight,
            _ if self.is_entropy => shares.fold(0.0, |entropy, share| entropy - share * share.log2()),
            _ => shares.fold(1.0, |gini, share| gini - share * share),
        }
    }

    pub fn leaf(&self, sums: &[f64]) -> Node {
        let prediction = match self.sums {
            _ if self.weight(sums) <= 0.0 => 0.0,
            Sums::Moments => sums[1] / sums[0],
            _ => self.kept(sums).iter().position_min_by(|a, b| b.total_cmp(a)).unwrap_or(0) as f64,
        };
        Node {
            prediction,
            impurity: self.impurity(sums),
            sums: self.kept(sums).into(),
            rows: self.rows(sums) as i64,
            fork: None,
        }
    }

    /// Replaces `best` if this column has a better split. `all` is the sum of the histogram's bins.
    pub fn improve(&self, best: &mut Option<Split>, column: &Column, histogram: &[f64], all: &[f64]) -> bool {
        let (bin, impurity, weight) =
            (|bin: usize| &histogram[bin * all.len()..][..all.len()], self.impurity(all), self.weight(all));
        let (mut left, mut right, mut has_improved) = (vec![0.0; all.len()], all.to_vec(), false);
        let mut consider = |left: &[f64], test: &dyn Fn() -> BinTest| {
            izip!(&mut right, all, left).for_each(|(right, all, left)| *right = all - left);
            let sides = [left, &right];
            if sides.iter().all(|side| self.rows(side) >= self.least_rows && self.weight(side) >= self.least_weight) {
                let gain =
                    sides.iter().fold(impurity, |gain, side| gain - self.weight(side) / weight * self.impurity(side));
                if gain >= self.least_gain && gain > best.as_ref().map_or(self.noise(all), |best| best.gain) {
                    (*best, has_improved) = (Some(Split { gain, test: test(), left: left.into() }), true);
                }
            }
        };
        let is_multiclass = matches!(self.sums, Sums::Classes { classes: 3.., .. });
        if column.thresholds.is_some() {
            for last in (0..column.bins - 1).filter(|last| self.rows(bin(*last)) > 0.0) {
                add_scaled(&mut left, 1.0, bin(last));
                consider(&left, &|| BinTest::AtMost(last));
            }
        } else if is_multiclass && column.bins <= self.few_categories {
            for chosen in 1..1usize << (column.bins - 1) {
                let goes_left = (0..column.bins).map(|category| chosen >> category & 1 == 1);
                left.fill(0.0);
                goes_left.clone().positions(|it| it).for_each(|category| add_scaled(&mut left, 1.0, bin(category)));
                consider(&left, &|| BinTest::Among(goes_left.clone().collect()));
            }
        } else {
            let centre = |sums: &[f64]| match self.sums {
                _ if self.weight(sums) == 0.0 => f64::MAX,
                Sums::Moments => sums[1] / sums[0],
                _ if is_multiclass => self.impurity(sums),
                _ => *self.kept(sums).last().unwrap_or(&0.0),
            };
            let mut goes_left = vec![false; column.bins];
            for category in (0..column.bins).sorted_by(|a, b| centre(bin(*a)).total_cmp(&centre(bin(*b)))) {
                goes_left[category] = true;
                add_scaled(&mut left, 1.0, bin(category));
                consider(&left, &|| BinTest::Among(goes_left.clone()));
            }
        }
        has_improved
    }
}
