//! Trees as an expression. Several rows walk down a tree together, so that their waits for memory overlap.

use firesteel_ml::prelude::*;

use crate::tree::{Node, Test, Tree};

const ABREAST: usize = 8;
const CHUNK_ROWS: usize = 512;

/// A row goes to `left`, or to the node after it. A leaf's threshold is NaN, and that node is the leaf itself.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct Branch {
    threshold: f64,
    feature: u32,
    left: u32,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct FlatTree {
    branches: Vec<Branch>,
    /// One for each branch, or none if all compare with thresholds.
    tests: Vec<Option<Test>>,
    depth: usize,
    /// As many for each branch.
    #[serde(with = "raw")]
    pub values: Vec<f64>,
}

impl FlatTree {
    /// `values` is given a node, and how many leaves are to its left.
    pub fn new(tree: &Tree, values: impl Fn(&Node, usize) -> Vec<f64>) -> Self {
        let leaves =
            tree.0.iter().scan(0, |seen, node| Some(std::mem::replace(seen, *seen + usize::from(node.fork.is_none()))));
        let (leaves, mut order) = (leaves.collect_vec(), vec![0]);
        let mut flat = Self { branches: Vec::new(), tests: Vec::new(), depth: tree.depth(), values: Vec::new() };
        while let Some(place) = order.get(flat.branches.len()).copied() {
            let (node, own) = (&tree.0[place], flat.branches.len() as u32);
            let mut branch = Branch { threshold: f64::NAN, feature: 0, left: own.wrapping_sub(1) };
            if let Some(fork) = &node.fork {
                let threshold = if let Test::AtMost(threshold) = fork.test { threshold } else { f64::NAN };
                branch = Branch { threshold, feature: fork.feature as u32, left: order.len() as u32 };
                order.extend(fork.children);
            }
            flat.branches.push(branch);
            flat.tests
                .push(node.fork.as_ref().map(|fork| fork.test.clone()).filter(|test| matches!(test, Test::Among(..))));
            flat.values.extend(values(node, leaves[place]));
        }
        if flat.tests.iter().all(Option::is_none) {
            flat.tests.clear();
        }
        flat
    }

    #[inline(always)]
    fn next(&self, place: u32, value_of: impl Fn(usize) -> f64, is_plain: bool) -> u32 {
        let Branch { threshold, feature, left } = self.branches[place as usize];
        let value = value_of(feature as usize);
        let goes_left = match self.tests.get(place as usize) {
            Some(Some(test)) if !is_plain => test.goes_left(value),
            _ => value <= threshold,
        };
        left.wrapping_add(u32::from(!goes_left))
    }

    /// The branch that each row ends at. `dense` is the rows as a matrix, if they are one.
    pub fn walk(&self, rows: Vectors, dense: Option<&[f64]>, ends: &mut Vec<u32>) {
        ends.clear();
        if let Some(dense) = dense.filter(|_| self.tests.is_empty()) {
            let size = dense.len() / rows.len();
            for group in dense.chunks_exact(ABREAST * size) {
                let mut places = [0; ABREAST];
                for _ in 0..self.depth {
                    for (row, place) in places.iter_mut().enumerate() {
                        *place = self.next(*place, |feature| group[row * size + feature], true);
                    }
                }
                ends.extend(places);
            }
        }
        for row in rows.slice(ends.len(), rows.len()).rows() {
            ends.push((0..self.depth).fold(0, |place, _| self.next(place, |feature| row.at(feature), false)));
        }
    }
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) enum Tally {
    /// The sum of the leaves' values, divided by this.
    Number(f64),
    /// The sum's negative, and the sum.
    Opposed,
    /// The sums of this many values.
    Sums(usize),
    /// Each tree's value.
    Each,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Votes {
    pub trees: Vec<FlatTree>,
    pub features: usize,
    pub tally: Tally,
}

impl Transform for Votes {
    fn result(&self) -> DataType {
        if matches!(self.tally, Tally::Number(_)) { DataType::Double } else { DataType::vector() }
    }

    fn apply(&self, columns: &[ArrayRef]) -> Result<ArrayRef> {
        let (vectors, mut ends) = (Vectors::sized(&columns[0], self.features)?, Vec::new());
        let (width, each) = match self.tally {
            Tally::Sums(width) => (width, width),
            Tally::Each => (self.trees.len(), 1),
            _ => (1, 1),
        };
        let mut sums = vec![0.0; vectors.len() * width];
        for (start, rows) in vectors.chunks(CHUNK_ROWS) {
            let dense = rows.matrix(self.features);
            for (number, tree) in self.trees.iter().enumerate() {
                tree.walk(rows, dense, &mut ends);
                for part in 0..each {
                    let first = start * width + if self.tally == Tally::Each { number } else { part };
                    for (row, end) in ends.iter().enumerate() {
                        sums[first + row * width] += tree.values[*end as usize * each + part];
                    }
                }
            }
        }
        match self.tally {
            Tally::Number(divisor) => Ok(primitives(sums.into_iter().map(|sum| sum / divisor).collect(), None)),
            Tally::Opposed => dense_vectors(sums.into_iter().flat_map(|sum| [-sum, sum]).collect(), vectors.len()),
            _ => dense_vectors(sums, vectors.len()),
        }
    }
}
