//! Training data: checked once, measured once, and kept in the block store for the passes that follow.

use arrow::array::{Array, RecordBatch};
use firesteel_expr::kernel::natives;
use firesteel_plan::Expr;
use firesteel_types::{Error, Result};
use serde::{Deserialize, Serialize};

use crate::{Data, Moments, Params, Pass, Row, Vectors, bad_input, wide};

/// With fewer values than this, it does not pay to deal the rows out to idle cores.
const VALUES_WORTH_DEALING: usize = 1 << 21;
/// More classes than this are taken for a regression's labels, unless the column's metadata names them.
const MOST_CLASSES: usize = 1 << 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Labels {
    None,
    Numbers,
    /// Whole numbers from 0.
    Classes,
}

/// Its columns are the features, the label, the weight, and one more number that some algorithms take.
pub struct Examples {
    pub data: Data,
    pub survey: Survey,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Survey {
    pub rows: u64,
    pub features: Moments,
    pub labels: Moments,
    /// The weight of each class.
    pub classes: Vec<f64>,
    /// Whether some weight is not 1.
    pub is_weighted: bool,
    /// Whether some row is.
    pub is_sparse: bool,
    size: Option<usize>,
}

/// Some rows of [`Examples`].
#[derive(Clone, Copy)]
pub struct Batch<'a> {
    pub features: Vectors<'a>,
    pub labels: &'a [f64],
    pub weights: &'a [f64],
    pub extras: &'a [f64],
}

/// `what` names one of them, for the error if one is null.
pub fn doubles<'a>(column: &'a dyn Array, what: &str) -> Result<&'a [f64]> {
    if column.null_count() > 0 { Err(bad_input!("A {what} is null.")) } else { natives(column) }
}

pub fn no_rows() -> Error {
    bad_input!("The data has no rows, or none whose weight is above 0.")
}

impl<'a> Batch<'a> {
    pub fn of(batch: &'a RecordBatch) -> Result<Self> {
        Ok(Self {
            features: Vectors::of(batch.column(0))?,
            labels: doubles(batch.column(1), "label")?,
            weights: doubles(batch.column(2), "weight")?,
            extras: doubles(batch.column(3), "censor, offset or validation indicator")?,
        })
    }

    pub fn chunks(self, rows: usize) -> impl Iterator<Item = Self> {
        self.features.chunks(rows).map(move |(start, features)| {
            let part = |all: &'a [f64]| &all[start..start + features.len()];
            Self { features, labels: part(self.labels), weights: part(self.weights), extras: part(self.extras) }
        })
    }
}

impl Examples {
    pub fn of(data: &Data, params: &Params, labels: Labels) -> Result<Self> {
        Self::with_extra(data, params, labels, Expr::literal(0.0))
    }

    pub fn with_extra(data: &Data, params: &Params, labels: Labels, extra: Expr) -> Result<Self> {
        let label = if labels == Labels::None { Expr::literal(0.0) } else { data.numbers(&params.text("labelCol")?)? };
        let columns = [data.vectors(&params.text("featuresCol")?)?, label, params.weights(data)?, extra];
        let mut kept = data.select(columns)?.renamed(&["features", "label", "weight", "extra"])?.kept()?;
        let mut survey = kept.sum(Surveying(labels))?;
        if survey.features.count == 0 {
            return Err(no_rows());
        } else if survey.features.size() == 0 {
            return Err(bad_input!("The vectors of features are empty."));
        }
        let declared =
            if labels == Labels::Classes { data.attributes(&params.text("labelCol")?)? } else { Default::default() };
        if let Some(count) = declared.number().and_then(|label| label.categories()) {
            if survey.classes.len() > count {
                return Err(bad_input!("A label is {}, but the column has {count} classes.", survey.classes.len() - 1));
            }
            survey.classes.resize(count, 0.0);
        }
        let (cores, values) = (data.host.parallelism(), survey.features.nonzero().iter().sum::<f64>() as usize);
        if values >= VALUES_WORTH_DEALING && data.host.partitions(&kept.plan)? < cores {
            kept = kept.dealt(cores)?.kept()?;
        }
        Ok(Self { data: kept, survey })
    }

    /// How many features there are.
    pub fn size(&self) -> usize {
        self.survey.features.size()
    }

    pub fn weight(&self) -> f64 {
        self.survey.features.weight
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Surveying(Labels);

fn all_finite(values: &[f64]) -> bool {
    wide!(values.iter().fold(true, |finite, value| finite & (value.abs() < f64::INFINITY)))
}

impl Pass for Surveying {
    type Sum = Survey;

    fn start(&self, _: usize) -> Survey {
        Survey::default()
    }

    fn add(&self, survey: &mut Survey, batch: &RecordBatch) -> Result<()> {
        let Batch { features, labels, weights, extras } = Batch::of(batch)?;
        Vectors::sized(batch.column(0), *survey.size.get_or_insert(features.row(0).size))?;
        for (start, features) in features.chunks(256) {
            if !all_finite(features.values()) {
                return Err(bad_input!("A feature is NaN or infinite. Drop such rows, or use an Imputer."));
            }
            survey.features.add_all(features, Some(&weights[start..]))?;
        }
        if !all_finite(labels) || !all_finite(extras) {
            return Err(bad_input!("A label, censor or offset is NaN or infinite."));
        }
        survey.rows += labels.len() as u64;
        survey.is_weighted |= weights.iter().any(|weight| *weight != 1.0);
        survey.is_sparse |= features.matrix(features.row(0).size).is_none();
        for (label, weight) in labels.iter().zip(weights).filter(|_| self.0 != Labels::None) {
            let class = *label as usize;
            if self.0 == Labels::Numbers {
                survey.labels.add(Row::dense(&[*label]), *weight)?;
            } else if class as f64 != *label || class >= MOST_CLASSES {
                return Err(bad_input!("A label is {label}. Classes are whole numbers from 0, below {MOST_CLASSES}."));
            } else {
                survey.classes.resize(survey.classes.len().max(class + 1), 0.0);
                survey.classes[class] += weight;
            }
        }
        Ok(())
    }

    fn merge(&self, survey: &mut Survey, more: Survey) -> Result<()> {
        crate::expect_size(more.size.unwrap_or(0), survey.size.unwrap_or(0))?;
        survey.rows += more.rows;
        survey.is_weighted |= more.is_weighted;
        survey.is_sparse |= more.is_sparse;
        survey.classes.resize(survey.classes.len().max(more.classes.len()), 0.0);
        survey.classes.iter_mut().zip(more.classes).for_each(|(sum, more)| *sum += more);
        survey.labels.merge(more.labels).and(survey.features.merge(more.features))
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Measuring;

impl Pass for Measuring {
    type Sum = Moments;

    fn start(&self, _: usize) -> Moments {
        Moments::default()
    }

    fn add(&self, moments: &mut Moments, batch: &RecordBatch) -> Result<()> {
        moments.add_all(Vectors::of(batch.column(0))?, None)
    }

    fn merge(&self, moments: &mut Moments, more: Moments) -> Result<()> {
        moments.merge(more)
    }
}

/// Of a column of vectors, in one pass that keeps nothing.
pub fn moments_of(data: &Data, column: &str) -> Result<Moments> {
    Some(data.select([data.vectors(column)?])?.sum(Measuring)?).filter(|moments| moments.count > 0).ok_or_else(no_rows)
}
