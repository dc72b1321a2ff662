//! Scalers. Each fitted one is two vectors or so, from which a shift and a factor for each feature follow.

use firesteel_ml::prelude::*;

use crate::{input_vectors, map_vectors, vector_size};

pub(crate) const OPERATORS: &[Operator] = &[
    Operator::estimator(
        ["feature.StandardScaler", "feature.StandardScalerModel"],
        r#"{"withMean": false, "withStd": true}"#,
        |data, params| {
            measure(data, params).map(|it| Fit::of(Standard { std: it.deviation().into(), mean: it.mean().into() }))
        },
        Folder::load::<Standard>,
    ),
    Operator::estimator(
        ["feature.MinMaxScaler", "feature.MinMaxScalerModel"],
        r#"{"min": 0.0, "max": 1.0}"#,
        |data, params| {
            measure(data, params)
                .map(|it| Fit::of(MinMax { original_min: it.least().into(), original_max: it.most().into() }))
        },
        Folder::load::<MinMax>,
    ),
    Operator::estimator(
        ["feature.MaxAbsScaler", "feature.MaxAbsScalerModel"],
        "{}",
        fit_magnitudes,
        Folder::load::<MaxAbs>,
    ),
    Operator::estimator(
        ["feature.RobustScaler", "feature.RobustScalerModel"],
        r#"{"lower": 0.25, "upper": 0.75, "withCentering": false, "withScaling": true}"#,
        fit_quantiles,
        Folder::load::<Robust>,
    ),
    Operator::estimator(
        ["feature.IDF", "feature.IDFModel"],
        r#"{"minDocFreq": 0}"#,
        fit_rarities,
        Folder::load::<Rarities>,
    ),
    Operator::transformer("feature.ElementwiseProduct", "{}", |data, params| {
        Affine::times(params.get::<Vector>("scalingVec")?.values).map(data, params)
    }),
    Operator::transformer("feature.Normalizer", r#"{"p": 2.0}"#, |data, params| {
        map_vectors(
            data,
            params,
            &Normalize(params.number("p")?),
            data.attributes(&params.text("inputCol")?)?.size_alone(),
        )
    }),
];

record! {
    struct Standard { std: Vector, mean: Vector }
    struct MinMax { original_min: Vector, original_max: Vector }
    struct MaxAbs { max_abs: Vector }
    struct Robust { range: Vector, median: Vector }
    struct Rarities { idf: Vector, doc_freq: Vec<i64>, num_docs: i64 }
}

/// `(feature - shift) * factor + offset`. With no shifts, a sparse vector stays sparse.
#[derive(Serialize, Deserialize)]
pub(crate) struct Affine {
    #[serde(with = "raw")]
    factors: Vec<f64>,
    shifts: Option<Vec<f64>>,
    /// With these, a result takes the form that needs less room.
    offsets: Option<Vec<f64>>,
}

impl Affine {
    fn times(factors: Vec<f64>) -> Self {
        Self { factors, shifts: None, offsets: None }
    }

    /// The flags are the parameters that ask for each.
    fn standardizing(
        params: &Params,
        (centres, shifts): (&Vector, &str),
        (spreads, scales): (&Vector, &str),
    ) -> Result<Self> {
        let scales = params.flag(scales)?;
        let factors = spreads.iter().map(|spread| {
            if !scales {
                1.0
            } else if *spread == 0.0 {
                0.0
            } else {
                1.0 / spread
            }
        });
        Ok(Self { shifts: params.flag(shifts)?.then(|| centres.to_vec()), ..Self::times(factors.collect()) })
    }

    fn map(&self, data: &Data, params: &Params) -> Result<Data> {
        map_vectors(data, params, self, Attributes::sized(self.factors.len()))
    }
}

impl Transform for Affine {
    fn apply(&self, columns: &[ArrayRef]) -> Result<ArrayRef> {
        let (size, mut result) = (self.factors.len(), VectorsBuilder::default());
        let vectors = Vectors::sized(&columns[0], size)?;
        if self.shifts.is_none() && vectors.matrix(size).is_none() {
            vectors.rows().for_each(|row| result.push_mapped(row, |index, value| value * self.factors[index]));
            return result.finish();
        }
        let mut values = Vec::with_capacity(if self.offsets.is_some() { size } else { size * vectors.len() });
        for row in vectors.rows() {
            let first = values.len();
            row.append_to(&mut values);
            self.shifts.iter().for_each(|shifts| add_scaled(&mut values[first..], -1.0, shifts));
            values[first..].iter_mut().zip(&self.factors).for_each(|(value, factor)| *value *= factor);
            if let Some(offsets) = &self.offsets {
                add_scaled(&mut values, 1.0, offsets);
                Row::dense(&values).nonzero().for_each(|(index, value)| result.push(index, value));
                result.end_compressed(size);
                values.clear();
            }
        }
        if self.offsets.is_some() { result.finish() } else { dense_vectors(values, vectors.len()) }
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Normalize(f64);

impl Transform for Normalize {
    fn apply(&self, columns: &[ArrayRef]) -> Result<ArrayRef> {
        let mut result = VectorsBuilder::default();
        for row in Vectors::of(&columns[0])?.rows() {
            let magnitudes = row.values.iter().map(|value| value.abs());
            let norm = match self.0 {
                1.0 => magnitudes.sum(),
                2.0 => row.squared_norm().sqrt(),
                f64::INFINITY => magnitudes.fold(0.0, f64::max),
                power => magnitudes.map(|it| it.powf(power)).sum::<f64>().powf(1.0 / power),
            };
            result.push_mapped(row, |_, value| if norm == 0.0 { value } else { value / norm });
        }
        result.finish()
    }
}

fn measure(data: &Data, params: &Params) -> Result<Moments> {
    moments_of(data, &params.text("inputCol")?)
}

fn fit_magnitudes(data: &Data, params: &Params) -> Result<Fit> {
    let moments = measure(data, params)?;
    Ok(Fit::of(MaxAbs {
        max_abs: Vector::compressed(
            izip!(moments.least(), moments.most()).map(|(least, most)| least.abs().max(most.abs())).collect(),
        ),
    }))
}

fn fit_quantiles(data: &Data, params: &Params) -> Result<Fit> {
    let (lower, upper, accuracy) =
        (params.number("lower")?, params.number("upper")?, (1.0 / params.number("relativeError")?).ceil() as i32);
    if lower >= upper {
        return Err(bad_parameter!("`lower` must be below `upper`."));
    }
    let size = vector_size(data, &params.text("inputCol")?)?;
    let vectors =
        data.select([Affine::times(vec![1.0; size]).of([input_vectors(data, params)?])?.alias("features")])?;
    let quantiles = vectors.query(&format!(
        "SELECT approx_percentile(nullif(col, double('NaN')), array({lower:e}, 0.5, {upper:e}), {accuracy})
         FROM t LATERAL VIEW posexplode(vector_to_array(features)) AS pos, col GROUP BY pos ORDER BY pos"
    ))?;
    let (range, median): (Vec<_>, Vec<_>) =
        quantiles.collect::<(Vec<f64>,)>()?.into_iter().map(|(it,)| (it[2] - it[0], it[1])).unzip();
    if range.is_empty() {
        Err(no_rows())
    } else {
        Ok(Fit::of(Robust { range: Vector::compressed(range), median: Vector::compressed(median) }))
    }
}

fn fit_rarities(data: &Data, params: &Params) -> Result<Fit> {
    let present = data.select([crate::buckets::Binarize(0.0).of([input_vectors(data, params)?])?.alias("terms")])?;
    let (moments, least) = (moments_of(&present.in_few_partitions()?, "terms")?, params.number("minDocFreq")?);
    let each = |count: f64| {
        if count >= least { (((moments.weight + 1.0) / (count + 1.0)).ln(), count as i64) } else { (0.0, 0) }
    };
    let (idf, doc_freq): (Vec<_>, _) = moments.nonzero().into_iter().map(each).unzip();
    Ok(Fit::of(Rarities { idf: idf.into(), doc_freq, num_docs: moments.count as i64 }))
}

/// A fitted scaler's attributes are the fields that it is saved with.
trait Scaler: Typed {
    fn affine(&self, params: &Params) -> Result<Affine>;
}

macro_rules! models {
    ($($scaler:ty: |$model:ident, $params:ident| $affine:expr;)+) => {$(
        impl Scaler for $scaler {
            fn affine(&self, $params: &Params) -> Result<Affine> {
                let $model = self;
                $affine
            }
        }

        impl Model for $scaler {
            fn transform(&self, data: &Data, params: &Params) -> Result<Data> {
                self.affine(params)?.map(data, params)
            }

            fn answer(&self, ask: &Ask) -> Result<Answer> {
                ask.field_of(self)
            }

            fn describe(&self, params: &Params) -> Result<String> {
                Ok(format!("numFeatures={}", self.affine(params)?.factors.len()))
            }

            fn save(&self, folder: &mut Folder) -> Result<()> {
                folder.write_record(self)
            }
        }
    )+};
}

models! {
    Standard: |model, params| Affine::standardizing(params, (&model.mean, "withMean"), (&model.std, "withStd"));
    Robust: |it, params| Affine::standardizing(params, (&it.median, "withCentering"), (&it.range, "withScaling"));
    MaxAbs: |model, _params| {
        Ok(Affine::times(model.max_abs.iter().map(|most| if *most == 0.0 { 1.0 } else { 1.0 / most }).collect()))
    };
    Rarities: |model, _params| Ok(Affine::times(model.idf.to_vec()));
    MinMax: |model, params| model.stretch(params.number("min")?, params.number("max")?);
}

impl MinMax {
    /// A constant feature goes to the middle.
    fn stretch(&self, low: f64, high: f64) -> Result<Affine> {
        if low >= high {
            return Err(bad_parameter!("`min` must be below `max`."));
        }
        let each = |(least, most): (&f64, &f64)| {
            if most > least { ((high - low) / (most - least), low) } else { (0.0, f64::midpoint(low, high)) }
        };
        let (factors, offsets) = self.original_min.iter().zip(self.original_max.iter()).map(each).unzip();
        Ok(Affine { factors, shifts: Some(self.original_min.to_vec()), offsets: Some(offsets) })
    }
}
