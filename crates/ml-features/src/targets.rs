//! Target encoding: each category becomes the mean of its labels, drawn towards the mean of all.

use arrow::datatypes::Float64Type;
use firesteel_ml::prelude::*;

use crate::Invalid;

pub(crate) const OPERATORS: &[Operator] = &[Operator::estimator(
    ["feature.TargetEncoder", "feature.TargetEncoderModel"],
    r#"{"targetType": "binary", "smoothing": 0.0}"#,
    fit,
    load,
)];

/// The categories under which Spark keeps nulls, and all rows together.
const NULL: f64 = -1.0;
const ALL: f64 = i32::MAX as f64;

record! {
    /// A statistic is the sum of binary labels, or the mean of others.
    struct Feature { index: usize, categories: Vec<f64>, counts: Vec<f64>, stats: Vec<f64> }
}

struct Targets(Vec<Feature>);

fn is_binary(params: &Params) -> Result<bool> {
    params.choose("targetType", &[("binary", true), ("continuous", false)])
}

fn fit(data: &Data, params: &Params) -> Result<Fit> {
    let columns = params.pairs()?.iter().map(|(input, _)| data.numbers(input)).collect::<Result<Vec<_>>>()?;
    let mut features = (0..columns.len())
        .map(|index| Feature { index, categories: Vec::new(), counts: Vec::new(), stats: Vec::new() })
        .collect_vec();
    let rows = data.select([
        Expr::call("array", columns).alias("categories"),
        data.numbers(&params.text("labelCol")?)?.alias("label"),
    ])?;
    let (statistic, is_unfit) = if is_binary(params)? { ("sum", "label NOT IN (0, 1)") } else { ("avg", "false") };
    let groups = rows.query(&format!(
        "SELECT pos, if(grouping(col) = 1, {ALL}, coalesce(col, {NULL})), array(count(*), {statistic}(label)),
            any(col < 0 OR col % 1 != 0 OR {is_unfit})
         FROM t LATERAL VIEW posexplode(categories) AS pos, col WHERE NOT isnan(label) AND label IS NOT NULL
         GROUP BY pos, ROLLUP(col) ORDER BY 1, 2"
    ))?;
    for (index, category, sums, is_unfit) in groups.collect::<(usize, f64, Vec<f64>, Option<bool>)>()? {
        if is_unfit == Some(true) {
            return Err(bad_input!("Categories must be whole numbers from 0, and binary labels 0 or 1."));
        }
        features[index].categories.push(category);
        features[index].counts.push(sums[0]);
        features[index].stats.push(sums[1]);
    }
    if features[0].categories.is_empty() { Err(no_rows()) } else { Ok(Fit::of(Targets(features))) }
}

fn load(folder: &Folder) -> Result<Arc<dyn Model>> {
    Ok(Arc::new(Targets(
        folder.records::<Feature>("data")?.into_iter().sorted_by_key(|feature| feature.index).collect(),
    )))
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Blend {
    /// By the bits of the category.
    means: SteadyMap<u64, f64>,
    unseen: Option<f64>,
}

impl Transform for Blend {
    fn result(&self) -> DataType {
        DataType::Double
    }

    fn is_nullable(&self) -> bool {
        true
    }

    fn apply(&self, columns: &[ArrayRef]) -> Result<ArrayRef> {
        let blend = |category: Option<f64>| {
            let known = self.means.get(&(category.unwrap_or(NULL) + 0.0).to_bits()).filter(|_| category != Some(NULL));
            let shown = || category.map_or("NULL".into(), crate::digits);
            known
                .copied()
                .or(self.unseen)
                .ok_or_else(|| bad_input!("Unseen value: {}. Set `handleInvalid` to keep.", shown()))
        };
        Ok(primitives(columns[0].as_primitive::<Float64Type>().iter().map(blend).collect::<Result<_>>()?, None))
    }
}

impl Model for Targets {
    fn transform(&self, data: &Data, params: &Params) -> Result<Data> {
        let (pairs, smoothing, is_binary) = (params.pairs()?, params.number("smoothing")?, is_binary(params)?);
        if pairs.len() != self.0.len() {
            return Err(bad_parameter!("The model encodes {} columns, not {}.", self.0.len(), pairs.len()));
        }
        let column = |((input, output), feature): ((String, String), &Feature)| {
            let each = izip!(&feature.categories, &feature.counts, &feature.stats);
            let each = each.map(|(category, count, stat)| {
                (*category, count / (count + smoothing), if is_binary { stat / count } else { *stat })
            });
            let overall = each.clone().find(|(category, ..)| *category == ALL).map_or(f64::NAN, |all| all.2);
            let means = each
                .map(|(category, share, mean)| (category.to_bits(), share * mean + (1.0 - share) * overall))
                .collect();
            let unseen = (Invalid::error_or_keep(params)? == Invalid::Keep).then_some(overall);
            Ok((output, Blend { means, unseen }.of([data.numbers(&input)?])?, Attributes::Unknown))
        };
        data.with_all(pairs.into_iter().zip(&self.0).map(column).collect::<Result<_>>()?)
    }

    fn answer(&self, ask: &Ask) -> Result<Answer> {
        Err(ask.unknown())
    }

    fn describe(&self, params: &Params) -> Result<String> {
        Ok(format!("handleInvalid={}, targetType={}", params.text("handleInvalid")?, params.text("targetType")?))
    }

    fn save(&self, folder: &mut Folder) -> Result<()> {
        folder.write_records("data", &self.0)
    }
}
