//! The tails of the distributions that tests and summaries need.

use std::f64::consts::{PI, SQRT_2};

pub use libm::lgamma as ln_gamma;

const MOST_TERMS: usize = 100_000;

/// The derivative of [`ln_gamma`], by its recurrence and then its asymptotic series.
pub fn digamma(mut x: f64) -> f64 {
    let mut taken = 0.0;
    while (0.0..8.0).contains(&x) {
        (taken, x) = (taken + 1.0 / x, x + 1.0);
    }
    let small = 1.0 / (x * x);
    x.ln() - 0.5 / x - small * (1.0 / 12.0 - small * (1.0 / 120.0 - small * (1.0 / 252.0 - small / 240.0))) - taken
}

/// The derivative of [`digamma`].
pub fn trigamma(mut x: f64) -> f64 {
    let mut added = 0.0;
    while (0.0..8.0).contains(&x) {
        (added, x) = (added + 1.0 / (x * x), x + 1.0);
    }
    let small = 1.0 / (x * x);
    added + small / 2.0 + (1.0 + small * (1.0 / 6.0 - small * (1.0 / 30.0 - small / 42.0))) / x
}

pub fn normal_density(x: f64) -> f64 {
    (-0.5 * x * x).exp() / (2.0 * PI).sqrt()
}

pub fn normal_below(x: f64) -> f64 {
    0.5 * libm::erfc(-x / SQRT_2)
}

/// The inverse of [`normal_below`], by Newton's method on its logarithm, which is concave and so never misleads it.
pub fn normal_quantile(chance: f64) -> f64 {
    if chance > 0.5 {
        return -normal_quantile(1.0 - chance);
    }
    let mut x = -(-2.0 * chance.ln()).sqrt();
    for _ in 0..50 {
        let below = normal_below(x);
        let step = (below / chance).ln() * below / normal_density(x);
        if !step.is_finite() || step.abs() < 1e-15 {
            break;
        }
        x -= step;
    }
    x
}

/// `first + a₁ / (b₁ + a₂ / (b₂ + …))`, by Lentz's method. `terms` gives `a` and `b`.
fn continued_fraction(first: f64, terms: impl Fn(f64) -> (f64, f64)) -> f64 {
    let nonzero = |value: f64| if value.abs() < 1e-300 { 1e-300 } else { value };
    let (mut value, mut above, mut below) = (nonzero(first), nonzero(first), 0.0);
    for (a, b) in (1..MOST_TERMS).map(|term| terms(term as f64)) {
        (above, below) = (nonzero(b + a / above), 1.0 / nonzero(b + a * below));
        value *= above * below;
        if (above * below - 1.0).abs() < 1e-15 || value.is_nan() {
            break;
        }
    }
    value
}

pub fn chi_square_above(statistic: f64, freedom: f64) -> f64 {
    let (a, x) = (freedom / 2.0, statistic / 2.0);
    let front = (a * x.ln() - x - ln_gamma(a)).exp();
    if x >= a + 1.0 {
        return front / continued_fraction(x + 1.0 - a, |n| (n * (a - n), x + 2.0 * n + 1.0 - a));
    }
    let terms = (0..MOST_TERMS).scan(1.0 / x, |term, n| {
        *term *= x / (a + n as f64);
        Some(*term)
    });
    1.0 - front * terms.take_while(|term| *term > 1e-20 / a).sum::<f64>()
}

/// The regularized incomplete beta function.
fn beta_below(x: f64, a: f64, b: f64) -> f64 {
    if x > (a + 1.0) / (a + b + 2.0) {
        return 1.0 - beta_below(1.0 - x, b, a);
    }
    let front = (ln_gamma(a + b) - ln_gamma(a) - ln_gamma(b) + a * x.ln() + b * (-x).ln_1p()).exp() / a;
    let term = |n: f64| {
        let m = (n / 2.0).floor();
        let above = if n == 2.0 * m { m * (b - m) } else { -(a + m) * (a + b + m) };
        (above * x / ((a + n - 1.0) * (a + n)), 1.0)
    };
    front / continued_fraction(1.0, term)
}

/// Of the F distribution.
pub fn fisher_above(statistic: f64, between: f64, within: f64) -> f64 {
    beta_below(within / (within + between * statistic), within / 2.0, between / 2.0)
}

/// Of Student's t distribution, on both sides.
pub fn student_beyond(statistic: f64, freedom: f64) -> f64 {
    fisher_above(statistic * statistic, 1.0, freedom)
}
