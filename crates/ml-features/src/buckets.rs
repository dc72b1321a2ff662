//! Numbers cut at thresholds: given ones, or the data's quantiles.

use arrow::array::Float64Array;
use arrow::datatypes::Float64Type;
use firesteel_ml::prelude::*;
use firesteel_plan::{PlanKind, Statistic};

use crate::{Invalid, digits, without_missing};

pub(crate) const OPERATORS: &[Operator] = &[
    Operator::transformer("feature.Binarizer", r#"{"threshold": 0.0}"#, binarize),
    Operator::transformer("feature.Bucketizer", "{}", bucketize),
    // The client asks this model for its splits, and makes a Bucketizer of them.
    Operator::estimator(
        ["feature.QuantileDiscretizer", "feature.QuantileSplits"],
        r#"{"numBuckets": 2}"#,
        fit,
        |folder| Err(folder.damaged("the model of a QuantileDiscretizer is a Bucketizer")),
    ),
];

/// A value for each input column, from the parameter for one or from that for several.
fn for_each_column<T: Typed + Clone>(params: &Params, one: &str, several: &str) -> Result<Vec<T>> {
    let count = params.pairs()?.len();
    match params.optional::<Vec<T>>(several)? {
        None => Ok(vec![params.get(one)?; count]),
        Some(values) if values.len() == count && !params.is_set(one) => Ok(values),
        Some(_) => {
            Err(bad_parameter!("`{several}` needs a value for each input column, and does not go with `{one}`."))
        }
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Binarize(pub f64);

impl Transform for Binarize {
    fn apply(&self, columns: &[ArrayRef]) -> Result<ArrayRef> {
        let mut result = VectorsBuilder::default();
        for row in Vectors::of(&columns[0])?.rows() {
            let spread = (self.0 < 0.0).then(|| row.to_dense());
            let above = spread.as_deref().map_or(row, Row::dense).entries().filter(|(_, value)| *value > self.0);
            above.for_each(|(index, _)| result.push(index, 1.0));
            result.end_compressed(row.size);
        }
        result.finish()
    }
}

fn binarize(data: &Data, params: &Params) -> Result<Data> {
    let column = |((input, output), threshold): ((String, String), f64)| {
        if data.column(&input)?.1.data_type.is_vector() {
            return Ok((
                output,
                Binarize(threshold).of([data.vectors(&input)?])?,
                data.attributes(&input)?.size_alone(),
            ));
        }
        let is_above = Expr::call(
            ">",
            [Expr::call("nanvl", [data.numbers(&input)?, Expr::literal(threshold)]), Expr::literal(threshold)],
        );
        let bit = Expr::Case {
            branches: vec![(is_above, Expr::literal(1.0))],
            otherwise: Some(Box::new(Expr::literal(0.0))),
        };
        Ok((output, bit, Attribute::binary().into()))
    };
    data.with_all(
        params
            .pairs()?
            .into_iter()
            .zip(for_each_column(params, "threshold", "thresholds")?)
            .map(column)
            .collect::<Result<_>>()?,
    )
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Bucket {
    splits: Vec<f64>,
    keeps_nan: bool,
}

impl Transform for Bucket {
    fn result(&self) -> DataType {
        DataType::Double
    }

    fn is_nullable(&self) -> bool {
        true
    }

    fn apply(&self, columns: &[ArrayRef]) -> Result<ArrayRef> {
        let (first, last) = (self.splits[0], self.splits.len() - 1);
        let buckets: Float64Array = columns[0].as_primitive::<Float64Type>().try_unary(|value| match value {
            _ if (first..=self.splits[last]).contains(&value) => {
                Ok(self.splits[1..last].partition_point(|split| *split <= value) as f64)
            }
            _ if value.is_nan() && self.keeps_nan => Ok(last as f64),
            _ if value.is_nan() => {
                Err(bad_input!("A value is NaN. Fill it in, or set `handleInvalid` to skip or keep."))
            }
            _ => Err(bad_input!("{value} is outside the splits, which run from {first} to {}.", self.splits[last])),
        })?;
        Ok(Arc::new(buckets))
    }
}

fn bucketize(data: &Data, params: &Params) -> Result<Data> {
    let (pairs, invalid) = (params.pairs()?, Invalid::of(params)?);
    let data = if invalid == Invalid::Skip {
        without_missing(data, pairs.iter().map(|pair| pair.0.clone()).collect())?
    } else {
        data.clone()
    };
    let column = |((input, output), splits): ((String, String), Vec<f64>)| {
        if splits.len() < 3 || !splits.is_sorted_by(|a, b| a < b) {
            return Err(bad_parameter!("Splits must rise strictly, and there must be three or more, not {splits:?}."));
        }
        let labels = splits.windows(2).map(|ends| format!("{}, {}", digits(ends[0]), digits(ends[1]))).collect();
        let known = Attribute { is_ordinal: Some(true), ..Attribute::nominal(labels) };
        Ok((output, Bucket { splits, keeps_nan: invalid == Invalid::Keep }.of([data.numbers(&input)?])?, known.into()))
    };
    data.with_all(
        pairs.into_iter().zip(for_each_column(params, "splits", "splitsArray")?).map(column).collect::<Result<_>>()?,
    )
}

struct Splits(Vec<Vec<f64>>);

fn fit(data: &Data, params: &Params) -> Result<Fit> {
    let (columns, counts) = (
        params.pairs()?.into_iter().map(|pair| pair.0).collect_vec(),
        for_each_column::<usize>(params, "numBuckets", "numBucketsArray")?,
    );
    columns.iter().try_for_each(|name| data.numbers(name).map(drop))?;
    let shares = |count: usize| (1..count).map(move |at| at as f64 / count as f64);
    let probabilities = counts.iter().flat_map(|count| shares(*count)).sorted_by(f64::total_cmp).dedup().collect_vec();
    let statistic = Statistic::ApproxQuantile {
        columns,
        probabilities: probabilities.clone(),
        relative_error: params.number("relativeError")?,
    };
    let (all,): (Vec<Vec<f64>>,) = data.then(|input| PlanKind::Statistic { input, statistic })?.only()?;
    let splits = |(quantiles, count): (Vec<f64>, usize)| {
        let inner = shares(count)
            .map(|share| Some(quantiles.get(probabilities.partition_point(|known| *known < share))? + 0.0));
        let all = [Some(f64::NEG_INFINITY)].into_iter().chain(inner).chain([Some(f64::INFINITY)]);
        all.dedup().collect::<Option<Vec<_>>>().ok_or_else(no_rows)
    };
    Ok(Fit::of(Splits(all.into_iter().zip(counts).map(splits).collect::<Result<_>>()?)))
}

impl Model for Splits {
    fn transform(&self, data: &Data, params: &Params) -> Result<Data> {
        bucketize(data, &params.with("splitsArray", &self.0))
    }

    fn answer(&self, ask: &Ask) -> Result<Answer> {
        match ask.name {
            "getSplits" => Ok(self.0[0].clone().into()),
            "getSplitsArray" => Ok(self.0.clone().into()),
            _ => Err(ask.unknown()),
        }
    }

    fn describe(&self, _: &Params) -> Result<String> {
        Ok(String::new())
    }

    fn save(&self, _: &mut Folder) -> Result<()> {
        Err(unsupported!("saving splits other than as a Bucketizer"))
    }
}
