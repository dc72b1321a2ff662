//! Cuts each feature into bins at the quantiles of a sample, and lays the rows out as blocks of bin numbers.

use std::borrow::Cow;

use arrow::datatypes::ArrowNativeType;
use firesteel_ml::prelude::*;

/// A row's number in its block takes this many bits.
pub(crate) const ROW_BITS: u32 = 14;
/// A block's bins should stay in the processor's second cache while every tree visits them.
const BLOCK_BYTES: usize = 700 << 10;
const LEAST_BLOCK_ROWS: usize = 512;
const LEAST_SAMPLE: usize = 10_000;
const MOST_BINS: usize = 1 << 16;

/// A feature that can tell rows apart.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Column {
    pub feature: usize,
    /// The greatest value of each bin but the last. Nothing for a category, whose values are its bins.
    pub thresholds: Option<Vec<f64>>,
    pub bins: usize,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Binning {
    /// Never empty.
    pub columns: Arc<[Column]>,
    /// `maxBins`, or the number of rows if that is less.
    pub limit: usize,
    pub is_weighted: bool,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Sampling {
    size: usize,
    share: f64,
    seed: u64,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Sample {
    step: u64,
    weight: f64,
    /// For each feature, its values other than 0 with their weights.
    values: Vec<Vec<(f64, f64)>>,
}

impl Pass for Sampling {
    type Sum = Sample;

    fn start(&self, partition: usize) -> Sample {
        Sample { step: (partition as u64) << 40, weight: 0.0, values: vec![Vec::new(); self.size] }
    }

    fn add(&self, sample: &mut Sample, batch: &RecordBatch) -> Result<()> {
        let Batch { features, weights, .. } = Batch::of(batch)?;
        for (row, weight) in weights.iter().enumerate() {
            sample.step += 1;
            if scramble(self.seed, sample.step) <= (self.share * u64::MAX as f64) as u64 {
                sample.weight += weight;
                features.row(row).nonzero().for_each(|(feature, value)| sample.values[feature].push((value, *weight)));
            }
        }
        Ok(())
    }

    fn merge(&self, sample: &mut Sample, more: Sample) -> Result<()> {
        sample.weight += more.weight;
        sample.values.iter_mut().zip(more.values).for_each(|(all, more)| all.extend(more));
        Ok(())
    }
}

/// Between neighbouring values: all such places if there are few, or else those nearest to even shares of the weight.
fn thresholds(mut values: Vec<(f64, f64)>, weight: f64, bins: usize) -> Vec<f64> {
    let zeros = weight - values.iter().map(|value| value.1).sum::<f64>();
    values.extend((zeros > 1e-12 * weight).then_some((0.0, zeros)));
    values.sort_unstable_by(|a, b| a.0.total_cmp(&b.0));
    let values =
        values.into_iter().coalesce(|a, b| if a.0 == b.0 { Ok((a.0, a.1 + b.1)) } else { Err((a, b)) }).collect_vec();
    let stride = weight / bins as f64;
    let (mut below, mut target) = (0.0, stride);
    let is_cut = |pair: &&[(f64, f64)]| {
        below += pair[0].1;
        let is_nearest = (below - target).abs() < (below + pair[1].1 - target).abs();
        target += if is_nearest { stride } else { 0.0 };
        is_nearest || values.len() <= bins
    };
    values.windows(2).filter(is_cut).map(|pair| f64::midpoint(pair[0].0, pair[1].0)).take(bins - 1).collect()
}

impl Binning {
    pub fn new(examples: &Examples, known: &Attributes, params: &Params) -> Result<Self> {
        let (rows, size) = (examples.survey.rows as usize, examples.size());
        let limit = params.count("maxBins")?.min(rows);
        if limit > MOST_BINS {
            return Err(bad_parameter!("`maxBins` is {MOST_BINS} at most."));
        }
        let share = (limit * limit).max(LEAST_SAMPLE) as f64 / rows as f64;
        let sample = examples.data.in_few_partitions()?.sum(Sampling {
            size,
            share,
            seed: params.get::<i64>("seed")? as u64,
        })?;
        let mut columns = Vec::new();
        for (feature, values) in sample.values.into_iter().enumerate() {
            let column = match known.places().and_then(|places| places.get(feature)?.categories()) {
                Some(bins) if bins > limit => {
                    return Err(bad_parameter!(
                        "Feature {feature} has {bins} categories. `maxBins` and the number of rows must be as many."
                    ));
                }
                Some(bins @ 2..) => Column { feature, thresholds: None, bins },
                _ => {
                    let thresholds = thresholds(values, sample.weight, limit);
                    Column { feature, bins: thresholds.len() + 1, thresholds: Some(thresholds) }
                }
            };
            columns.extend((column.bins > 1 || (columns.is_empty() && feature == size - 1)).then_some(column));
        }
        Ok(Self { columns: columns.into(), limit, is_weighted: examples.survey.is_weighted })
    }

    /// The most bins of any column.
    pub fn bins(&self) -> usize {
        self.columns.iter().map(|column| column.bins).max().unwrap_or(1)
    }

    pub fn shape(&self) -> Shape {
        Shape { columns: self.columns.len(), bins: self.bins() }
    }

    pub fn blocks(&self, examples: &Examples) -> Result<Data> {
        examples.data.in_few_partitions()?.map(self.clone())?.kept()
    }

    fn append(&self, rows: Vectors, bins: &mut Vec<u16>, room: &mut Vec<f64>) -> Result<()> {
        let (first, size) = (bins.len(), rows.row(0).size);
        let (values, width) = (rows.spread(size, room), self.columns.len());
        bins.resize(first + rows.len() * width, 0);
        for (at, Column { feature, thresholds, bins: count }) in self.columns.iter().enumerate() {
            let cells = bins[first + at..].iter_mut().step_by(width).zip(values[*feature..].iter().step_by(size));
            let Some(thresholds) = thresholds else {
                for (bin, value) in cells {
                    *bin = *value as u16;
                    if f64::from(*bin) != *value || usize::from(*bin) >= *count {
                        return Err(bad_input!(
                            "Feature {feature} is a category below {count}, but one row has {value}."
                        ));
                    }
                }
                continue;
            };
            // With few thresholds, comparing with all of them in vector registers beats a search.
            let mut few = [f64::INFINITY; 32];
            if let Some(part) = few.get_mut(..thresholds.len()) {
                part.copy_from_slice(thresholds);
                wide!(|width| for (bin, value) in cells {
                    *bin = width.count_below(&few, *value) as u16;
                });
            } else {
                cells.for_each(|(bin, value)| *bin = thresholds.partition_point(|threshold| threshold < value) as u16);
            }
        }
        Ok(())
    }
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Shape {
    pub columns: usize,
    pub bins: usize,
}

impl Shape {
    /// Whether a bin's number takes two bytes.
    pub fn is_wide(self) -> bool {
        self.bins > 256
    }
}

#[derive(Default)]
pub(crate) struct Unfinished {
    bins: Vec<u16>,
    labels: Vec<f64>,
    weights: Vec<f64>,
    finished: u64,
}

impl Step for Binning {
    type State = Unfinished;

    fn types(&self) -> Vec<DataType> {
        vec![DataType::Binary; 4]
    }

    fn next(&self, block: &mut Unfinished, batch: Option<&RecordBatch>, partition: usize) -> Result<Vec<RecordBatch>> {
        let finish = |block: &mut Unfinished| {
            let next = Unfinished { finished: block.finished + 1, ..Unfinished::default() };
            let Unfinished { bins, labels, weights, finished } = std::mem::replace(block, next);
            let bins = if self.shape().is_wide() {
                raw::cell(bins)
            } else {
                raw::cell(bins.iter().map(|bin| *bin as u8).collect())
            };
            let seed = vec![scramble(partition as u64, finished)];
            row_of_cells(vec![bins?, raw::cell(labels)?, raw::cell(weights)?, raw::cell(seed)?])
        };
        let Some(batch) = batch else { return (!block.labels.is_empty()).then(|| finish(block)).into_iter().collect() };
        let (all, mut start, mut room, mut done) = (Batch::of(batch)?, 0, Vec::new(), Vec::new());
        let block_rows = (BLOCK_BYTES / self.columns.len()).clamp(LEAST_BLOCK_ROWS, 1 << ROW_BITS);
        let chunk_rows = (4096 / all.features.row(0).size).max(4);
        while start < all.labels.len() {
            let end = all.labels.len().min(start + chunk_rows.min(block_rows - block.labels.len()));
            self.append(all.features.slice(start, end), &mut block.bins, &mut room)?;
            block.labels.extend(&all.labels[start..end]);
            block.weights.extend(if self.is_weighted { &all.weights[start..end] } else { &[] });
            done.extend((block.labels.len() == block_rows).then(|| finish(block)).transpose()?);
            start = end;
        }
        Ok(done)
    }
}

pub(crate) trait Bin: ArrowNativeType + Into<usize> {}
impl Bin for u8 {}
impl Bin for u16 {}

/// One row of [`Binning::blocks`], perhaps beside the margins and the targets that boosting has reached.
pub(crate) struct Block<'a, B: Bin> {
    /// By rows.
    pub bins: Cow<'a, [B]>,
    pub labels: Cow<'a, [f64]>,
    /// Empty if all are 1.
    pub weights: Cow<'a, [f64]>,
    /// What the block's rows are drawn into samples by.
    pub seed: u64,
    pub margins: Option<Cow<'a, [f64]>>,
    /// What the next tree should predict.
    pub targets: Cow<'a, [f64]>,
}

impl<'a, B: Bin> Block<'a, B> {
    pub fn of(batch: &'a RecordBatch, row: usize) -> Self {
        let (doubles, is_boosted) = (|at| raw::in_cell::<f64>(batch.column(at), row), batch.num_columns() > 4);
        Self {
            bins: raw::in_cell(batch.column(0), row),
            labels: doubles(1),
            weights: doubles(2),
            seed: raw::in_cell(batch.column(3), row)[0],
            margins: is_boosted.then(|| doubles(4)),
            targets: doubles(if is_boosted { 5 } else { 1 }),
        }
    }
}
