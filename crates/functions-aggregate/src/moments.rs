//! Variance, skewness, correlation and regression, from central moments that are updated one row at a time.
//!
//! The operations are in the order that gives Spark's last digits.

use arrow::datatypes::Float64Type;
use firesteel_expr::aggregate;
use firesteel_expr::prelude::*;

use crate::binding::{bound, given};
use crate::fold::{Fold, column_of, natives};

/// The count, the mean, and the sums of the second to fourth powers of the deviations.
type Single = [f64; 5];
/// The count, the two means, the sum of the products of the deviations, and the two sums of their squares.
type Paired = [f64; 6];

type Formula<S> = Arc<dyn Fn(&S) -> Option<f64> + Send + Sync>;

fn single(name: &'static str, doc: &'static str, higher: bool, formula: fn(&Single) -> Option<f64>) -> Definition {
    aggregate(name).doc(doc).takes([DOUBLE]).bind(move |call| bind_single(&call, higher, formula))
}

fn bind_single(
    call: &Call,
    higher: bool,
    formula: impl Fn(&Single) -> Option<f64> + Send + Sync + 'static,
) -> Result<Expr> {
    let fallback = undefined_result(call);
    let formula = move |state: &Single| formula(state).or(fallback.filter(|_| state[0] > 0.0));
    let moments = Moments { higher, formula: Arc::new(formula) };
    bound(call, call.args[..1].to_vec(), DataType::Double, moments.aggregate().ordered(true))
}

fn paired(name: &'static str, doc: &'static str, formula: fn(&Paired) -> Option<f64>) -> Definition {
    aggregate(name).doc(doc).takes([DOUBLE, DOUBLE]).bind(move |call| {
        let fallback = undefined_result(&call).filter(|_| !name.starts_with("regr_"));
        bind_paired(&call, Arc::new(move |state| formula(state).or(fallback.filter(|_| state[0] == 1.0))))
    })
}

fn bind_paired(call: &Call, formula: Formula<Paired>) -> Result<Expr> {
    bound(call, call.args[..2].to_vec(), DataType::Double, CoMoments(formula).aggregate().ordered(true))
}

/// What a statistic gives where it has rows, and would divide by zero.
fn undefined_result(call: &Call) -> Option<f64> {
    call.settings.flag("spark.sql.legacy.statisticalAggregate").then_some(f64::NAN)
}

fn per_freedom(sum: f64, count: f64, lost: f64) -> Option<f64> {
    (count > lost).then(|| sum / (count - lost))
}

/// Is given the slope, and the means of x and y.
fn line(name: &'static str, doc: &'static str, formula: fn(f64, f64, f64) -> f64) -> Definition {
    aggregate(name).doc(doc).takes([DOUBLE, DOUBLE]).bind(move |mut call| {
        call.args.reverse();
        bind_paired(&call, Arc::new(move |[_, x, y, xy, xx, _]| (*xx != 0.0).then(|| formula(xy / xx, *x, *y))))
    })
}

pub(crate) fn definitions() -> Vec<Definition> {
    let lost = |call: &Call| Ok::<_, Error>(given(call, call.args.len() - 1)?.as_int().unwrap_or(1) as f64);
    let flushed = |moment: f64| if moment.abs() < 1e-14 { 0.0 } else { moment };
    vec![
        single("var_pop", "The population variance.", false, |[n, _, m2, ..]| per_freedom(*m2, *n, 0.0)),
        single("var_samp", "The sample variance.", false, |[n, _, m2, ..]| per_freedom(*m2, *n, 1.0))
            .aliases(&["variance"]),
        single("stddev_pop", "The population standard deviation.", false, |[n, _, m2, ..]| {
            per_freedom(*m2, *n, 0.0).map(f64::sqrt)
        }),
        single("stddev_samp", "The sample standard deviation.", false, |[n, _, m2, ..]| {
            per_freedom(*m2, *n, 1.0).map(f64::sqrt)
        })
        .aliases(&["stddev", "std"]),
        single("skewness", "The skewness.", true, |[n, _, m2, m3, _]| {
            (*m2 != 0.0).then(|| n.sqrt() * m3 / (m2 * m2 * m2).sqrt())
        }),
        single("kurtosis", "The excess kurtosis.", true, |[n, _, m2, _, m4]| {
            (*m2 != 0.0).then(|| n * m4 / (m2 * m2) - 3.0)
        }),
        paired("covar_pop", "The population covariance.", |[n, _, _, products, ..]| per_freedom(*products, *n, 0.0)),
        paired("covar_samp", "The sample covariance.", |[n, _, _, products, ..]| per_freedom(*products, *n, 1.0)),
        paired("corr", "Pearson's correlation coefficient.", |[_, _, _, products, a, b]| {
            (a * b != 0.0).then(|| products / (a * b).sqrt())
        }),
        paired("regr_sxx", "The sum of the squared deviations of x in the pairs (y, x).", |[n, .., xx]| {
            (*n > 0.0).then_some(*xx)
        }),
        paired("regr_syy", "The sum of the squared deviations of y in the pairs (y, x).", |[n, .., yy, _]| {
            (*n > 0.0).then_some(*yy)
        }),
        paired("regr_sxy", "The sum of the products of the deviations in the pairs (y, x).", |[n, _, _, xy, ..]| {
            (*n > 0.0).then_some(*xy)
        }),
        line("regr_slope", "The slope of the least-squares line through the pairs (y, x).", |slope, _, _| slope),
        line("regr_intercept", "The intercept of the least-squares line through the pairs (y, x).", |slope, x, y| {
            y - slope * x
        }),
        paired("regr_r2", "The coefficient of determination of the pairs (y, x).", |[_, _, _, xy, yy, xx]| {
            (*xx != 0.0).then(|| if *yy == 0.0 { 1.0 } else { xy * xy / (xx * yy) })
        }),
        aggregate("pandas_var").takes([DOUBLE, INT]).bind(move |call| {
            let lost = lost(&call)?;
            bind_single(&call, false, move |[n, _, m2, ..]| per_freedom(*m2, *n, lost))
        }),
        aggregate("pandas_stddev")
            .arity(2..=2)
            .bind(|call| call.invoke("sqrt", vec![call.invoke("pandas_var", call.args.clone())?])),
        aggregate("pandas_covar").takes([DOUBLE, DOUBLE, INT]).bind(move |call| {
            let lost = lost(&call)?;
            bind_paired(&call, Arc::new(move |[n, _, _, products, ..]| per_freedom(*products, *n, lost)))
        }),
        aggregate("pandas_skew").takes([DOUBLE]).bind(move |call| {
            bind_single(&call, true, move |[n, _, m2, m3, _]| {
                let skew = n * (n - 1.0).sqrt() / (n - 2.0) * flushed(*m3) / (m2 * m2 * m2).sqrt();
                (*n >= 3.0).then(|| if flushed(*m2) == 0.0 { 0.0 } else { skew })
            })
        }),
        aggregate("pandas_kurt").takes([DOUBLE]).bind(move |call| {
            bind_single(&call, true, move |[n, _, m2, _, m4]| {
                let (above, below) =
                    (flushed(n * (n + 1.0) * (n - 1.0) * m4), flushed((n - 2.0) * (n - 3.0) * m2 * m2));
                let correction = (n - 1.0) / (n - 2.0) * ((n - 1.0) / (n - 3.0)) * 3.0;
                (*n >= 4.0).then(|| if below == 0.0 { 0.0 } else { above / below - correction })
            })
        }),
    ]
}

#[derive(Clone)]
struct Moments {
    /// Whether the third and fourth are wanted.
    higher: bool,
    formula: Formula<Single>,
}

impl Fold<5> for Moments {
    type Word = Float64Type;

    fn adder(&self, args: &[ArrayRef]) -> impl Fn(&mut Single, usize) {
        let values = natives::<f64>(&args[0]);
        move |[n, mean, m2, m3, m4], row| {
            *n += 1.0;
            let delta = values[row] - *mean;
            let step = delta / *n;
            *mean += step;
            *m2 += delta * (delta - step);
            if self.higher {
                let (delta2, step2) = (delta * delta, step * step);
                *m3 = *m3 - 3.0 * step * *m2 + delta * (delta2 - step2);
                *m4 = *m4 - 4.0 * step * *m3 - 6.0 * step2 * *m2 + delta * (delta * delta2 - step * step2);
            }
        }
    }

    fn merge(&self, state: &mut Single, later: &Single) {
        let ([n1, mean1, a2, a3, a4], [n2, mean2, b2, b3, b4]) = (*state, *later);
        if n1 == 0.0 || n2 == 0.0 {
            *state = if n1 == 0.0 { *later } else { *state };
            return;
        }
        let delta = mean2 - mean1;
        let step = delta / (n1 + n2);
        let m3 = a3 + b3 + step * step * delta * n1 * n2 * (n1 - n2) + 3.0 * step * (n1 * b2 - n2 * a2);
        let m4 = a4
            + b4
            + step * step * step * delta * n1 * n2 * (n1 * n1 - n1 * n2 + n2 * n2)
            + 6.0 * step * step * (n1 * n1 * b2 + n2 * n2 * a2)
            + 4.0 * step * (n1 * b3 - n2 * a3);
        *state = [n1 + n2, mean1 + step * n2, a2 + b2 + delta * step * n1 * n2, m3, m4];
    }

    fn finish(&self, states: &[Single]) -> Result<ArrayRef> {
        column_of(states.iter().map(&*self.formula).map(Ok), &DataType::Double)
    }
}

#[derive(Clone)]
struct CoMoments(Formula<Paired>);

impl Fold<6> for CoMoments {
    type Word = Float64Type;

    fn adder(&self, args: &[ArrayRef]) -> impl Fn(&mut Paired, usize) {
        let (first, second) = (natives::<f64>(&args[0]), natives::<f64>(&args[1]));
        move |[n, a_mean, b_mean, products, a_squares, b_squares], row| {
            let (a, b) = (first[row], second[row]);
            let (a_delta, b_delta) = (a - *a_mean, b - *b_mean);
            *n += 1.0;
            *a_mean += a_delta / *n;
            *b_mean += b_delta / *n;
            *products += a_delta * (b - *b_mean);
            *a_squares += a_delta * (a - *a_mean);
            *b_squares += b_delta * (b - *b_mean);
        }
    }

    fn merge(&self, state: &mut Paired, later: &Paired) {
        let (n1, n2) = (state[0], later[0]);
        if n1 == 0.0 || n2 == 0.0 {
            *state = if n1 == 0.0 { *later } else { *state };
            return;
        }
        let (a_delta, b_delta) = (later[1] - state[1], later[2] - state[2]);
        let (a_step, b_step) = (a_delta / (n1 + n2), b_delta / (n1 + n2));
        let sum = |index: usize, delta: f64, step: f64| state[index] + later[index] + delta * step * n1 * n2;
        let means = (state[1] + a_step * n2, state[2] + b_step * n2);
        *state = [n1 + n2, means.0, means.1, sum(3, a_delta, b_step), sum(4, a_delta, a_step), sum(5, b_delta, b_step)];
    }

    fn finish(&self, states: &[Paired]) -> Result<ArrayRef> {
        column_of(states.iter().map(&*self.0).map(Ok), &DataType::Double)
    }
}
