//! Half a round of ALS: with one side's factors fixed, a small system of equations for each owner of the other.
//!
//! Sixteen systems are factored at once in single precision, one in each lane of a vector register. One that turns out
//! too ill-conditioned for that is solved again in double precision.

use firesteel_ml::linalg::Cholesky;
use firesteel_ml::prelude::*;
use firesteel_ml::wide::{LANES, Lanes, Width};

use crate::ratings::Block;

const ZEROS: Lanes = [0.0; LANES];
const ONES: Lanes = [1.0; LANES];

/// So many gathered factors stay in the first cache while each tile of the Gram matrix visits them.
const CHUNK_RATINGS: usize = 128;
/// A pivot that is a smaller part of its diagonal entry has lost too many digits.
const LEAST_PIVOT: f32 = 2e-4;
const MOST_SWEEPS: usize = 1000;

#[derive(Serialize, Deserialize)]
pub(crate) struct Solving {
    pub rank: usize,
    /// The fixed side's factors, each padded with zeros to whole lanes.
    #[serde(with = "raw")]
    pub fixed: Vec<f32>,
    pub penalty: f64,
    /// For implicit feedback, `alpha` and the Gram matrix of all the fixed factors.
    pub implicit: Option<(f32, Vec<f64>)>,
    pub is_nonnegative: bool,
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Solved {
    #[serde(with = "raw")]
    pub owners: Vec<u32>,
    /// With no padding.
    #[serde(with = "raw")]
    pub factors: Vec<f32>,
}

/// What a task works in. A side of a matrix is the padded rank.
struct Bench {
    /// For each run of lanes, that part of each gathered factor: as it is, and times its weight.
    gathered: [Vec<[Lanes; CHUNK_RATINGS]>; 2],
    /// By rows, with the right side as the last.
    gram: Vec<Lanes>,
    /// The lower triangles by rows, and then the right sides.
    systems: Vec<Lanes>,
}

#[inline(always)]
fn add_product(width: Width, sum: &mut Lanes, a: Lanes, b: Lanes) {
    *sum = width.multiply_add(a, b, *sum);
}

/// `from` less the dot product, in two chains that the processor runs side by side.
#[inline(always)]
fn less_dot(width: Width, from: Lanes, a: &[Lanes], b: &[Lanes]) -> Lanes {
    let ((pairs, rest), mut even, mut odd) = (a.as_chunks::<2>(), ZEROS, ZEROS);
    for (a, b) in pairs.iter().zip(b.as_chunks::<2>().0) {
        add_product(width, &mut even, a[0], b[0]);
        add_product(width, &mut odd, a[1], b[1]);
    }
    if let [last] = rest {
        add_product(width, &mut even, *last, b[2 * pairs.len()]);
    }
    width.multiply_add(width.multiply_add(even, ONES, odd), [-1.0; LANES], from)
}

/// The sums of the products of eight of `left`'s lanes, from `FIRST` on, with all of `right`'s.
#[inline(always)]
fn tile<const FIRST: usize>(width: Width, left: &[Lanes], right: &[Lanes]) -> [Lanes; 8] {
    let mut sums = [ZEROS; 8];
    for (left, right) in left.iter().zip(right) {
        for row in 0..8 {
            add_product(width, &mut sums[row], width.splat(left[FIRST + row]), *right);
        }
    }
    sums
}

/// Never inlined into a loop with wide registers, where it would become a scatter, which is slower.
#[inline(never)]
fn put_in_lane(systems: &mut [Lanes], lane: usize, gram: &[f32], rank: usize, penalty: f32) {
    let (side, lane) = (rank.next_multiple_of(LANES), lane % LANES);
    let put = |entries: &mut [Lanes], row: usize| {
        izip!(entries, &gram[row * side..]).for_each(|(entry, sum)| entry[lane] = *sum)
    };
    for row in 0..rank {
        put(&mut systems[triangle(row)..triangle(row + 1)], row);
        systems[triangle(row) + row][lane] += penalty;
    }
    put(&mut systems[triangle(rank)..], side);
}

fn triangle(row: usize) -> usize {
    row * (row + 1) / 2
}

impl Solving {
    fn runs(&self) -> usize {
        self.rank.div_ceil(LANES)
    }

    /// What a rating's factor counts for in the matrix, in the right side, and in the penalty.
    #[inline(always)]
    fn weights(&self, rating: f32) -> [f32; 3] {
        match self.implicit {
            None => [1.0, rating, 1.0],
            Some((alpha, _)) if rating > 0.0 => [alpha * rating, 1.0 + alpha * rating, 1.0],
            Some((alpha, _)) => [-alpha * rating, 0.0, 0.0],
        }
    }

    /// Sets up one owner's system in a lane.
    #[inline(always)]
    fn set_up(&self, width: Width, (others, ratings): (&[u32], &[f32]), bench: &mut Bench, lane: usize) {
        let (Bench { gathered: [plain, weighted], gram, systems }, runs) = (bench, self.runs());
        let (fixed, is_implicit, mut count) = (self.fixed.as_chunks::<LANES>().0, self.implicit.is_some(), 0.0);
        gram.fill(ZEROS);
        for (others, ratings) in others.chunks(CHUNK_RATINGS).zip(ratings.chunks(CHUNK_RATINGS)) {
            for run in 0..runs {
                let mut right = ZEROS;
                for (((plain, weighted), other), rating) in
                    plain[run].iter_mut().zip(&mut weighted[run]).zip(others).zip(ratings)
                {
                    let (factor, [in_matrix, in_right, in_penalty]) =
                        (fixed[*other as usize * runs + run], self.weights(*rating));
                    *plain = factor;
                    if is_implicit {
                        *weighted = width.multiply_add(factor, width.splat(in_matrix), ZEROS);
                    }
                    add_product(width, &mut right, factor, width.splat(in_right));
                    count += in_penalty;
                }
                add_product(width, &mut gram[runs * LANES * runs + run], right, ONES);
            }
            for first in (0..self.rank).step_by(8) {
                let left = &plain[first / LANES][..others.len()];
                for run in 0..=first / LANES {
                    let right = if is_implicit { &weighted[run] } else { &plain[run] };
                    let sums =
                        if first % LANES == 0 { tile::<0>(width, left, right) } else { tile::<8>(width, left, right) };
                    for (row, sum) in sums.iter().enumerate() {
                        add_product(width, &mut gram[(first + row) * runs + run], *sum, ONES);
                    }
                }
            }
        }
        put_in_lane(systems, lane, gram.as_flattened(), self.rank, self.penalty as f32 * count / runs as f32);
    }

    /// Cholesky's method, in place. The right sides are one more row. It gives each lane's least share of a pivot.
    #[inline(always)]
    fn solve_lanes(&self, width: Width, systems: &mut [Lanes]) -> Lanes {
        let (rank, mut least) = (self.rank, ONES);
        for (row, shared) in self.implicit.iter().flat_map(|(_, gram)| gram.chunks(rank).enumerate()) {
            for (entry, shared) in systems[triangle(row)..triangle(row + 1)].iter_mut().zip(shared) {
                add_product(width, entry, width.splat(*shared as f32), ONES);
            }
        }
        // Column by column, so that the entries of one do not wait for each other. The diagonal holds inverses.
        for column in 0..rank {
            let (above, below) = systems.split_at_mut(triangle(column + 1));
            let (known, diagonal) = above[triangle(column)..].split_at_mut(column);
            let pivot = less_dot(width, diagonal[0], known, known);
            for (least, entry, pivot) in izip!(&mut least, &mut diagonal[0], pivot) {
                *least = if pivot > 0.0 { least.min(pivot / *entry) } else { 0.0 };
                *entry = pivot.sqrt().recip();
            }
            for row in column + 1..=rank {
                let entries = &mut below[triangle(row) - triangle(column + 1)..][..=column];
                entries[column] =
                    width.multiply_add(less_dot(width, entries[column], known, entries), diagonal[0], ZEROS);
            }
        }
        let (factors, right) = systems.split_at_mut(triangle(rank));
        for row in (0..rank).rev() {
            right[row] = width.multiply_add(right[row], factors[triangle(row) + row], ZEROS);
            let negative = width.multiply_add(right[row], [-1.0; LANES], ZEROS);
            for (rest, factor) in right[..row].iter_mut().zip(&factors[triangle(row)..]) {
                add_product(width, rest, *factor, negative);
            }
        }
        least
    }

    fn solve_precisely(&self, (others, ratings): (&[u32], &[f32])) -> Result<Vec<f64>> {
        let (rank, mut right, mut rows, mut count) = (self.rank, vec![0.0; self.rank], Vec::new(), 0.0);
        let mut matrix = self.implicit.as_ref().map_or_else(|| vec![0.0; rank * rank], |(_, gram)| gram.clone());
        for (others, ratings) in others.chunks(CHUNK_RATINGS).zip(ratings.chunks(CHUNK_RATINGS)) {
            rows.clear();
            for (other, rating) in others.iter().zip(ratings) {
                let [in_matrix, in_right, in_penalty] = self.weights(*rating).map(f64::from);
                let (factor, root) = (
                    self.fixed[*other as usize * self.runs() * LANES..][..rank].iter().map(|it| f64::from(*it)),
                    in_matrix.sqrt(),
                );
                right.iter_mut().zip(factor.clone()).for_each(|(sum, part)| *sum += in_right * part);
                rows.extend(factor.map(|part| part * root));
                count += in_penalty;
            }
            linalg::add_gram(&mut matrix, &rows, rank);
        }
        linalg::mirror(&mut matrix, rank);
        matrix.iter_mut().step_by(rank + 1).for_each(|entry| *entry += self.penalty * count);
        if self.is_nonnegative {
            return Ok(descend_by_coordinates(&matrix, right));
        } else if right.iter().any(|sum| *sum != 0.0) {
            let singular =
                || bad_input!("A user or an item has too few ratings for this `rank`. Use a `regParam` above 0.");
            Cholesky::of(&matrix, rank).ok_or_else(singular)?.solve(&mut right);
        }
        Ok(right)
    }

    fn solve_block(&self, block: &Block, bench: &mut Bench, factors: &mut Vec<f32>) -> Result<()> {
        for first in (0..block.owners.len()).step_by(LANES) {
            let (count, mut least) = (LANES.min(block.owners.len() - first), [0.0; LANES]);
            // With most lanes empty, single precision saves nothing.
            if !self.is_nonnegative && count > LANES / 4 {
                wide!(|width| for lane in 0..LANES {
                    self.set_up(width, if lane < count { block.rated(first + lane) } else { (&[], &[]) }, bench, lane);
                });
                least = wide!(|width| self.solve_lanes(width, &mut bench.systems));
            }
            for (lane, least) in least.iter().enumerate().take(count) {
                match *least > LEAST_PIVOT {
                    true => factors.extend(bench.systems[triangle(self.rank)..].iter().map(|solved| solved[lane])),
                    false => {
                        factors.extend(self.solve_precisely(block.rated(first + lane))?.into_iter().map(|it| it as f32))
                    }
                }
            }
        }
        Ok(())
    }
}

/// The least squares solution with no negative part.
fn descend_by_coordinates(matrix: &[f64], mut residual: Vec<f64>) -> Vec<f64> {
    let mut solution = vec![0.0; residual.len()];
    wide! {
        for _ in 0..MOST_SWEEPS {
            let mut longest = 0f64;
            for (at, row) in matrix.chunks(solution.len()).enumerate().filter(|(at, row)| row[*at] > 0.0) {
                let step = (residual[at] / row[at]).max(-solution[at]);
                solution[at] += step;
                add_scaled(&mut residual, -step, row);
                longest = longest.max(step.abs());
            }
            if longest * longest <= 1e-13 * dot(&solution, &solution) {
                break;
            }
        }
    };
    solution
}

impl Pass for Solving {
    type Sum = Solved;

    fn start(&self, _: usize) -> Solved {
        Solved::default()
    }

    fn add(&self, solved: &mut Solved, batch: &RecordBatch) -> Result<()> {
        let runs = self.runs();
        let mut bench = Bench {
            gathered: [(); 2].map(|()| vec![[ZEROS; CHUNK_RATINGS]; runs]),
            gram: vec![ZEROS; (runs * LANES + 1) * runs],
            systems: vec![ZEROS; triangle(self.rank) + self.rank],
        };
        for block in (0..batch.num_rows()).map(|row| Block::of(batch, row)) {
            solved.owners.extend_from_slice(&block.owners);
            self.solve_block(&block, &mut bench, &mut solved.factors)?;
        }
        Ok(())
    }

    fn merge(&self, solved: &mut Solved, more: Solved) -> Result<()> {
        solved.owners.extend(more.owners);
        solved.factors.extend(more.factors);
        Ok(())
    }
}
