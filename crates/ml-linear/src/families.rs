//! The distributions and links of generalized linear models, and the sums that their summaries need.

use firesteel_ml::distributions::{ln_gamma, normal_below, normal_density, normal_quantile};
use firesteel_ml::prelude::*;

/// A mean stays this far inside its range.
const MARGIN: f64 = 1e-16;
/// A label of 0 starts here, where its link is finite.
const LEAST_START: f64 = 0.1;

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) enum Distribution {
    Binomial,
    /// The variance is the mean to this power: 0 is Gaussian, 1 is Poisson and 2 is gamma.
    Tweedie(f64),
}

use Distribution::{Binomial, Tweedie};

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) enum LinkFunction {
    /// 0 stands for the logarithm.
    Power(f64),
    Logit,
    Probit,
    LogLog,
}

use LinkFunction::{LogLog, Logit, Power, Probit};

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) struct Response {
    pub distribution: Distribution,
    link: LinkFunction,
}

impl Response {
    pub const PLAIN: Self = Self { distribution: Tweedie(0.0), link: Power(1.0) };

    pub fn of(params: &Params) -> Result<Self> {
        let [identity, log, inverse] = [("identity", Power(1.0)), ("log", Power(0.0)), ("inverse", Power(-1.0))];
        let families = [
            ("gaussian", Some((Tweedie(0.0), [identity, log, inverse]))),
            ("binomial", Some((Binomial, [("logit", Logit), ("probit", Probit), ("cloglog", LogLog)]))),
            ("poisson", Some((Tweedie(1.0), [log, identity, ("sqrt", Power(0.5))]))),
            ("gamma", Some((Tweedie(2.0), [inverse, identity, log]))),
            ("tweedie", None),
        ];
        Ok(match (params.choose("family", &families)?, params.number("variancePower")?) {
            (Some((distribution, links)), _) if params.is_set("link") => {
                Self { distribution, link: params.choose("link", &links)? }
            }
            (Some((distribution, links)), _) => Self { distribution, link: links[0].1 },
            (None, power) if power == 0.0 || power >= 1.0 => {
                Self { distribution: Tweedie(power), link: Power(params.optional("linkPower")?.unwrap_or(1.0 - power)) }
            }
            (None, power) => return Err(bad_parameter!("`variancePower` is 0, or 1 or more, not {power}.")),
        })
    }

    pub fn link(self, mean: f64) -> f64 {
        match self.link {
            Power(0.0) => mean.ln(),
            Power(power) => mean.powf(power),
            Logit => (mean / (1.0 - mean)).ln(),
            Probit => normal_quantile(mean),
            LogLog => (-(-mean).ln_1p()).ln(),
        }
    }

    fn slope_of_link(self, mean: f64) -> f64 {
        match self.link {
            Power(0.0) => 1.0 / mean,
            Power(power) => power * mean.powf(power - 1.0),
            Logit => 1.0 / (mean * (1.0 - mean)),
            Probit => 1.0 / normal_density(normal_quantile(mean)),
            LogLog => 1.0 / ((mean - 1.0) * (-mean).ln_1p()),
        }
    }

    fn mean(self, margin: f64) -> f64 {
        let mean = match self.link {
            Power(0.0) => margin.exp(),
            Power(power) => margin.powf(1.0 / power),
            Logit => 1.0 / (1.0 + (-margin).exp()),
            Probit => normal_below(margin),
            LogLog => 1.0 - (-margin.exp()).exp(),
        };
        match self.distribution {
            Binomial => mean.clamp(MARGIN, 1.0 - MARGIN),
            Tweedie(0.0) => mean.clamp(f64::MIN, f64::MAX),
            Tweedie(_) => mean.clamp(MARGIN, f64::MAX),
        }
    }

    fn variance(self, mean: f64) -> f64 {
        if let Tweedie(power) = self.distribution { mean.powf(power) } else { mean * (1.0 - mean) }
    }

    fn deviance(self, label: f64, mean: f64) -> f64 {
        let entropy = |label: f64, mean: f64| if label == 0.0 { 0.0 } else { label * (label / mean).ln() };
        match self.distribution {
            Binomial => 2.0 * (entropy(label, mean) + entropy(1.0 - label, 1.0 - mean)),
            Tweedie(0.0) => (label - mean).powi(2),
            Tweedie(1.0) => 2.0 * (entropy(label, mean) - (label - mean)),
            Tweedie(2.0) => 2.0 * ((label - mean) / mean - (label / mean).ln()),
            Tweedie(power) => {
                let rise = |from: f64, exponent: f64| (from.powf(exponent) - mean.powf(exponent)) / exponent;
                2.0 * (label * rise(if power < 2.0 { label.max(LEAST_START) } else { label }, 1.0 - power)
                    - rise(label, 2.0 - power))
            }
        }
    }

    /// The label and the weight of a round of least squares, after a model that gave this margin.
    pub fn reweigh(self, label: f64, weight: f64, offset: f64, margin: Option<f64>) -> Result<(f64, f64)> {
        if let Some(margin) = margin {
            let mean = self.mean(margin + offset);
            let slope = self.slope_of_link(mean);
            return Ok((margin + (label - mean) * slope, weight / (slope * slope * self.variance(mean))));
        }
        let start = match self.distribution {
            Binomial if (0.0..=1.0).contains(&label) => (weight * label + 0.5) / (weight + 1.0),
            Tweedie(0.0) => label,
            Tweedie(1.0) if label >= 0.0 => label.max(LEAST_START),
            Tweedie(..2.0) if label == 0.0 => LEAST_START,
            Tweedie(_) if label > 0.0 => label,
            _ => f64::NAN,
        };
        let linked = Some(self.link(start) - offset).filter(|linked| linked.is_finite());
        Ok((
            linked.ok_or_else(|| bad_input!("The label {label} is outside what this family and link can fit."))?,
            weight,
        ))
    }
}

/// From margins to means.
#[derive(Serialize, Deserialize)]
pub(crate) struct Unlink(pub Response);

impl Transform for Unlink {
    fn result(&self) -> DataType {
        DataType::Double
    }

    fn apply(&self, columns: &[ArrayRef]) -> Result<ArrayRef> {
        Ok(primitives(doubles(&columns[0], "margin")?.iter().map(|margin| self.0.mean(*margin)).collect(), None))
    }
}

/// The label, the prediction, the weight and the offset.
fn rows_of(columns: &[ArrayRef]) -> Result<impl Iterator<Item = [f64; 4]>> {
    let column = |at: usize| doubles(&columns[at], "label, weight or offset");
    Ok(izip!(column(0)?, column(1)?, column(2)?, column(3)?).map(|(a, b, c, d)| [*a, *b, *c, *d]))
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) enum Residual {
    Deviance,
    Pearson,
    Working,
    Plain,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Residuals(pub Response, pub Residual);

impl Transform for Residuals {
    fn result(&self) -> DataType {
        DataType::Double
    }

    fn apply(&self, columns: &[ArrayRef]) -> Result<ArrayRef> {
        let residual = |[label, mean, weight, _]: [f64; 4]| match self.1 {
            Residual::Deviance => (weight * self.0.deviance(label, mean)).max(0.0).sqrt().copysign(label - mean),
            Residual::Pearson => (label - mean) * (weight / self.0.variance(mean)).sqrt(),
            Residual::Working => (label - mean) * self.0.slope_of_link(mean),
            Residual::Plain => label - mean,
        };
        Ok(primitives(rows_of(columns)?.map(residual).collect(), None))
    }
}

/// The ways in which predictions are compared with labels. Each gives two sums.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) enum Measure {
    /// The rows, and their weight.
    Size,
    /// The deviance, and Pearson's statistic.
    Fit,
    /// The log-likelihood at this dispersion.
    Likelihood(f64),
    /// The deviance of this intercept alone.
    NullDeviance(f64),
    /// The weighted working labels and their weights, for a model that is this intercept alone, or at the start.
    NullRound(Option<f64>),
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Deviating(pub Response, pub Measure);

impl Deviating {
    fn likelihood(&self, [label, mean, weight, _]: [f64; 4], dispersion: f64) -> f64 {
        let ln_factorial = |count: f64| ln_gamma(count + 1.0);
        match self.0.distribution {
            Binomial => {
                let (trials, hits) = (weight.round(), (label * weight).round());
                let ways = ln_factorial(trials) - ln_factorial(hits) - ln_factorial(trials - hits);
                ways + hits * mean.ln() + (trials - hits) * (-mean).ln_1p()
            }
            Tweedie(0.0) => -0.5 * ((std::f64::consts::TAU * dispersion).ln() + 1.0 - weight.ln()),
            Tweedie(1.0) => weight * (label.trunc() * mean.ln() - mean - ln_factorial(label.trunc())),
            Tweedie(_) => {
                let (shape, ratio) = (1.0 / dispersion, label / (mean * dispersion));
                weight * (shape * ratio.ln() - ratio - label.ln() - ln_gamma(shape))
            }
        }
    }
}

impl Pass for Deviating {
    type Sum = [f64; 2];

    fn start(&self, _: usize) -> [f64; 2] {
        [0.0; 2]
    }

    fn add(&self, sums: &mut [f64; 2], batch: &RecordBatch) -> Result<()> {
        for row @ [label, mean, weight, offset] in rows_of(batch.columns())? {
            let terms = match self.1 {
                Measure::Size => [1.0, weight],
                Measure::Fit => {
                    [self.0.deviance(label, mean), (label - mean).powi(2) / self.0.variance(mean)].map(|it| weight * it)
                }
                Measure::Likelihood(dispersion) => [self.likelihood(row, dispersion), 0.0],
                Measure::NullDeviance(intercept) => {
                    [weight * self.0.deviance(label, self.0.mean(intercept + offset)), 0.0]
                }
                Measure::NullRound(intercept) => {
                    self.0.reweigh(label, weight, offset, intercept).map(|it| [it.0 * it.1, it.1])?
                }
            };
            add_scaled(sums, 1.0, &terms);
        }
        Ok(())
    }

    fn merge(&self, sums: &mut [f64; 2], more: [f64; 2]) -> Result<()> {
        add_scaled(sums, 1.0, &more);
        Ok(())
    }
}
