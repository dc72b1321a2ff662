//! Keeps some of a vector's features: named ones, or those that a statistic picks.

use firesteel_ml::prelude::*;
use firesteel_ml_evaluation::{Test, analysis_of_variance, chi_square, regression_test};

pub(crate) const OPERATORS: &[Operator] = &[
    Operator::transformer("feature.VectorSlicer", r#"{"indices": [], "names": []}"#, slice),
    Operator::estimator(
        ["feature.ChiSqSelector", "feature.ChiSqSelectorModel"],
        r#"{"selectorType": "numTopFeatures", "numTopFeatures": 50, "percentile": 0.1,
            "fpr": 0.05, "fdr": 0.05, "fwe": 0.05}"#,
        fit_chi_square,
        Folder::load::<Selection>,
    ),
    Operator::estimator(
        ["feature.UnivariateFeatureSelector", "feature.UnivariateFeatureSelectorModel"],
        r#"{"selectionMode": "numTopFeatures"}"#,
        fit_univariate,
        Folder::load::<Selection>,
    ),
    Operator::estimator(
        ["feature.VarianceThresholdSelector", "feature.VarianceThresholdSelectorModel"],
        r#"{"varianceThreshold": 0.0}"#,
        fit_variance,
        Folder::load::<Selection>,
    ),
];

/// Each way to select, with its usual threshold.
const MODES: [(&str, f64); 5] =
    [("numTopFeatures", 50.0), ("percentile", 0.1), ("fpr", 0.05), ("fdr", 0.05), ("fwe", 0.05)];

record! {
    struct Selection { selected_features: Vec<usize> }
}

/// The indices that are kept, and the same in rising order, each with its new place.
#[derive(Serialize, Deserialize)]
pub(crate) struct Slice(Vec<usize>, Vec<(usize, usize)>);

impl Transform for Slice {
    fn apply(&self, columns: &[ArrayRef]) -> Result<ArrayRef> {
        let (mut result, mut kept) = (VectorsBuilder::default(), Vec::new());
        for row in Vectors::of(&columns[0])?.rows() {
            if let Some((last, _)) = self.1.last().filter(|(last, _)| *last >= row.size) {
                return Err(bad_input!("A vector of size {} has no feature {last}.", row.size));
            } else if row.indices.is_none() {
                result.values.extend(self.0.iter().map(|index| row.values[*index]));
                result.end_dense();
                continue;
            }
            let place = |index: usize| self.1.binary_search_by_key(&index, |known| known.0).ok().map(|at| self.1[at].1);
            kept.extend(row.entries().filter_map(|(index, value)| Some((place(index)?, value))));
            kept.sort_unstable_by_key(|entry| entry.0);
            kept.drain(..).for_each(|(index, value)| result.push(index, value));
            result.end_sparse(self.0.len());
        }
        result.finish()
    }
}

/// `unknown` is what each feature is taken for, if the input does not say.
fn keep(data: &Data, params: &Params, input: &str, indices: Vec<usize>, unknown: Option<Attribute>) -> Result<Data> {
    let known = data.attributes(input)?;
    let places = known.places().and_then(|places| indices.iter().map(|index| places.get(*index).cloned()).collect());
    let places = places.or_else(|| Some(vec![unknown?; indices.len()]));
    let (size, rising) = (indices.len(), indices.iter().copied().zip(0..).sorted().collect());
    data.with(
        params.text("outputCol")?,
        Slice(indices, rising).of([data.vectors(input)?])?,
        Attributes::Vector(size, places),
    )
}

fn slice(data: &Data, params: &Params) -> Result<Data> {
    let (input, mut indices) = (params.text("inputCol")?, params.get::<Vec<usize>>("indices")?);
    let known = data.attributes(&input)?;
    for name in params.get::<Vec<String>>("names")? {
        let found =
            known.places().and_then(|places| places.iter().position(|place| place.name.as_ref() == Some(&name)));
        indices.push(found.ok_or_else(|| bad_parameter!("The metadata of `{input}` names no feature `{name}`."))?);
    }
    if indices.is_empty() || !indices.iter().all_unique() {
        return Err(bad_parameter!("`indices` and `names` must choose some feature, and none twice."));
    }
    keep(data, params, &input, indices, None)
}

/// The best first, where the mode ranks them.
fn select(tests: Vec<Test>, mode: &str, threshold: f64) -> Result<Vec<usize>> {
    if threshold < 0.0 || (mode != "numTopFeatures" && threshold > 1.0) {
        return Err(bad_parameter!("{threshold} is no threshold for {mode}."));
    }
    let (all, chances) = (tests.len() as f64, tests.iter().map(|test| test.p_value.abs()).enumerate());
    let ranked = chances.sorted_by(|a, b| a.1.total_cmp(&b.1)).collect_vec();
    let count = match mode {
        "numTopFeatures" => threshold as usize,
        "percentile" => (all * threshold) as usize,
        "fpr" => ranked.partition_point(|test| test.1 < threshold),
        "fwe" => ranked.partition_point(|test| test.1 < threshold / all),
        _ => (1..=ranked.len()).rfind(|rank| ranked[rank - 1].1 <= threshold * *rank as f64 / all).unwrap_or(0),
    };
    let chosen = ranked.iter().take(count).map(|test| test.0);
    Ok(if matches!(mode, "fpr" | "fwe") { chosen.sorted().collect() } else { chosen.collect() })
}

fn fit_chi_square(data: &Data, params: &Params) -> Result<Fit> {
    let mode = params.choice("selectorType", &MODES.map(|mode| mode.0))?;
    let chosen = select(chi_square(&Examples::of(data, params, Labels::Numbers)?)?, mode, params.number(mode)?)?;
    Ok(Fit::of(Selection { selected_features: chosen.into_iter().sorted().collect() }))
}

fn fit_univariate(data: &Data, params: &Params) -> Result<Fit> {
    let (mode, usual) = params.choose("selectionMode", &MODES.map(|mode| (mode.0, mode)))?;
    let is_categorical = |name| params.choose(name, &[("categorical", true), ("continuous", false)]);
    let test = match (is_categorical("featureType")?, is_categorical("labelType")?) {
        (true, true) => chi_square,
        (false, true) => analysis_of_variance,
        (false, false) => regression_test,
        (true, false) => return Err(bad_parameter!("No test takes categorical features with a continuous label.")),
    };
    let (tests, threshold) =
        (test(&Examples::of(data, params, Labels::Numbers)?)?, params.optional("selectionThreshold")?);
    Ok(Fit::of(Selection { selected_features: select(tests, mode, threshold.unwrap_or(usual))? }))
}

fn fit_variance(data: &Data, params: &Params) -> Result<Fit> {
    let (variances, least) =
        (moments_of(data, &params.text("featuresCol")?)?.variance(), params.number("varianceThreshold")?);
    Ok(Fit::of(Selection { selected_features: variances.into_iter().positions(|variance| variance > least).collect() }))
}

impl Model for Selection {
    fn transform(&self, data: &Data, params: &Params) -> Result<Data> {
        let is_chi_square = params.optional::<String>("selectorType")?.is_some();
        let scale = if is_chi_square { attributes::Scale::Nominal } else { attributes::Scale::Numeric };
        let indices = self.selected_features.iter().copied().sorted().collect();
        keep(data, params, &params.text("featuresCol")?, indices, Some(Attribute { scale, ..Attribute::default() }))
    }

    fn answer(&self, ask: &Ask) -> Result<Answer> {
        ask.field_of(self)
    }

    fn describe(&self, _: &Params) -> Result<String> {
        Ok(format!("numSelectedFeatures={}", self.selected_features.len()))
    }

    fn save(&self, folder: &mut Folder) -> Result<()> {
        folder.write_record(self)
    }
}
