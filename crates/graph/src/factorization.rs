//! Koren's SVD++ by gradient descent, on edges that go from users to items and whose weights are ratings.

use firesteel_expr::XorShift;
use firesteel_operators::take_turns;
use firesteel_types::Result;

use crate::block::Blocks;
use crate::{Graph, Neighbours};

#[derive(Clone, Copy, Debug)]
pub struct Training {
    pub rank: usize,
    pub iterations: usize,
    /// Predictions are kept between these.
    pub limits: (f64, f64),
    pub bias_rate: f64,
    pub factor_rate: f64,
    pub bias_penalty: f64,
    pub factor_penalty: f64,
}

/// `rank` numbers for each vertex in the first two, and one in the others.
#[derive(Clone)]
pub struct Factors {
    /// A user's p, or an item's q.
    pub explicit: Vec<f64>,
    /// A user's p with what its items imply, or an item's y.
    pub implicit: Vec<f64>,
    pub biases: Vec<f64>,
    /// One over the square root of the number of ratings.
    pub norms: Vec<f64>,
}

struct Model<'a> {
    ratings: &'a Blocks,
    training: Training,
    mean: f64,
    factors: Factors,
}

fn each_rating(ratings: &Blocks) -> impl Iterator<Item = (usize, usize, f64)> {
    let of =
        |user| ratings.holding(user).weighted(user).map(move |(item, rating)| (user as usize, item as usize, rating));
    ratings.vertices().flat_map(of)
}

impl Model<'_> {
    fn places(&self, vertex: usize) -> std::ops::Range<usize> {
        vertex * self.training.rank..(vertex + 1) * self.training.rank
    }

    fn imply(&mut self) {
        for user in self.ratings.vertices().filter(|user| !self.ratings.of(*user).is_empty()) {
            for (factor, place) in self.places(user as usize).enumerate() {
                let Factors { explicit, implicit, norms, .. } = &mut self.factors;
                let implied =
                    self.ratings.of(user).iter().map(|item| implicit[*item as usize * self.training.rank + factor]);
                implicit[place] = explicit[place] + norms[user as usize] * implied.sum::<f64>();
            }
        }
    }

    fn error(&self, (user, item, rating): (usize, usize, f64)) -> f64 {
        let (Factors { explicit, implicit, biases, .. }, (least, most)) = (&self.factors, self.training.limits);
        let fit: f64 =
            self.places(user).zip(self.places(item)).map(|(user, item)| implicit[user] * explicit[item]).sum();
        rating - (self.mean + biases[user] + biases[item] + fit).max(least).min(most)
    }

    fn descend(&mut self) {
        let Training { bias_rate, factor_rate, bias_penalty, factor_penalty, .. } = self.training;
        let (old, mut new) = (&self.factors, self.factors.clone());
        for rating @ (user, item, _) in each_rating(self.ratings) {
            let error = self.error(rating);
            for (p, q) in self.places(user).zip(self.places(item)) {
                new.explicit[p] += factor_rate * (error * old.explicit[q] - factor_penalty * old.explicit[p]);
                new.explicit[q] += factor_rate * (error * old.implicit[p] - factor_penalty * old.explicit[q]);
                new.implicit[q] +=
                    factor_rate * (error * old.norms[user] * old.explicit[q] - factor_penalty * old.implicit[q]);
            }
            [user, item]
                .into_iter()
                .for_each(|end| new.biases[end] += bias_rate * (error - bias_penalty * old.biases[end]));
        }
        self.factors = new;
    }
}

impl Graph {
    /// Also gives the sum of the squared errors. The graph must have weights.
    pub async fn svd_plus_plus(&self, training: Training) -> Result<(Factors, f64)> {
        let (ratings, mut totals) = (self.in_hand(Neighbours::Targets).await?, vec![(0.0, 0.0); self.vertices()]);
        for (end, rating) in each_rating(&ratings).flat_map(|(user, item, rating)| [(user, rating), (item, rating)]) {
            totals[end] = (totals[end].0 + rating, totals[end].1 + 1.0);
        }
        let mean = totals.iter().map(|total| total.0).sum::<f64>() / totals.iter().map(|total| total.1).sum::<f64>();
        let start = |(sum, count): &(f64, f64)| {
            if *count > 0.0 { (sum / count - mean, count.sqrt().recip()) } else { (0.0, 0.0) }
        };
        let ((biases, norms), mut random) = (totals.iter().map(start).unzip(), XorShift::new(0));
        let [explicit, implicit] =
            [(); 2].map(|()| (0..self.vertices() * training.rank).map(|_| random.next_double()).collect());
        let mut model =
            Model { ratings: &ratings, training, mean, factors: Factors { explicit, implicit, biases, norms } };
        model.imply();
        for _ in 0..training.iterations {
            model.descend();
            model.imply();
            take_turns().await;
        }
        let loss = each_rating(&ratings).map(|rating| model.error(rating).powi(2)).sum();
        Ok((model.factors, loss))
    }
}
