//! An operator's parameters: what the user set, over the operator's defaults, over those that all operators share.

use std::collections::BTreeMap;

use firesteel_types::{DataType, Literal, Result, Value, internal};
use itertools::Itertools;
use serde_json::value::RawValue;
use serde_json::{Value as Json, json};

use crate::{Data, Matrix, Typed, Vector, bad_parameter};

const SHARED_DEFAULTS: &str = r#"{"featuresCol": "features", "labelCol": "label", "predictionCol": "prediction",
    "probabilityCol": "probability", "rawPredictionCol": "rawPrediction", "handleInvalid": "error",
    "relativeError": 0.001, "fitIntercept": true, "standardization": true}"#;

/// The parameters that may hold an infinity or NaN, which JSON has as a string.
const UNBOUNDED: [&str; 6] = ["splits", "splitsArray", "missingValue", "p", "threshold", "bucketLength"];

type Range = (&'static str, fn(f64) -> bool, &'static str);

/// A name means the same to every operator that has it. A list is checked item by item.
const RANGES: [Range; 7] = [
    (
        "maxIter regParam tol minInfoGain smoothing alpha minTF minDF maxDF minDocFreq minTokenLength minCount \
         validationTol varianceThreshold thresholds size featureIndex numBins maxMemoryInMB metricLabel indices",
        |it| it >= 0.0,
        "0 or more",
    ),
    (
        "k rank numTrees minInstancesPerNode numFeatures vocabSize n degree numHashTables vectorSize windowSize \
         maxSentenceLength numPartitions numTopFeatures initSteps numUserBlocks numItemBlocks p factorSize",
        |it| it >= 1.0,
        "1 or more",
    ),
    ("maxBins numBuckets numBucketsArray maxCategories", |it| it >= 2.0, "2 or more"),
    (
        "bucketLength minDivisibleClusterSize beta stepSize initStd learningOffset learningDecay",
        |it| it > 0.0,
        "above 0",
    ),
    (
        "elasticNetParam relativeError minSupport minConfidence percentile fpr fdr fwe lower upper",
        |it| (0.0..=1.0).contains(&it),
        "from 0 to 1",
    ),
    ("subsamplingRate quantileProbabilities miniBatchFraction", |it| it > 0.0 && it <= 1.0, "above 0, and 1 at most"),
    ("maxDepth", |it| (0.0..=30.0).contains(&it), "from 0 to 30"),
];

pub(crate) type Values = BTreeMap<String, Value>;

#[derive(Clone, Debug, Default)]
pub struct Params {
    pub uid: String,
    pub(crate) set: Values,
    pub(crate) defaults: Values,
}

impl Params {
    pub(crate) fn new(uid: &str, class: &str, defaults: &str, set: Values) -> Result<Self> {
        let mut all = from_json(SHARED_DEFAULTS)?;
        let seed = class.bytes().fold(0i32, |hash, byte| hash.wrapping_mul(31).wrapping_add(byte.into()));
        all.extend([("outputCol".into(), format!("{uid}__output").to_value()), ("seed".into(), seed.to_value())]);
        all.extend(from_json(defaults)?);
        for (name, value) in &set {
            let Some((_, fits, range)) = RANGES.iter().find(|(names, ..)| names.split(' ').contains(&name.as_str()))
            else {
                continue;
            };
            let mut numbers =
                value.as_items().unwrap_or(std::slice::from_ref(value)).iter().filter_map(f64::from_value);
            if let Some(number) = numbers.find(|number| !fits(*number)) {
                return Err(bad_parameter!("`{name}` of {uid} must be {range}, not {number}."));
            }
        }
        Ok(Self { uid: uid.into(), set, defaults: all })
    }

    #[must_use]
    pub fn with(&self, name: &str, value: &impl Typed) -> Self {
        let mut changed = self.clone();
        changed.set.insert(name.into(), value.to_value());
        changed
    }

    pub fn is_set(&self, name: &str) -> bool {
        self.set.contains_key(name)
    }

    pub fn optional<T: Typed>(&self, name: &str) -> Result<Option<T>> {
        let unfit = || bad_parameter!("`{name}` of {} must be a valid {}.", self.uid, T::data_type());
        let value = self.set.get(name).or(self.defaults.get(name)).filter(|value| !value.is_null());
        value.map(|value| T::from_value(value).ok_or_else(unfit)).transpose()
    }

    pub fn get<T: Typed>(&self, name: &str) -> Result<T> {
        self.optional(name)?.ok_or_else(|| bad_parameter!("`{name}` of {} must be set.", self.uid))
    }

    pub fn text(&self, name: &str) -> Result<String> {
        self.get(name)
    }

    pub fn number(&self, name: &str) -> Result<f64> {
        self.get(name)
    }

    pub fn count(&self, name: &str) -> Result<usize> {
        self.get(name)
    }

    pub fn flag(&self, name: &str) -> Result<bool> {
        self.get(name)
    }

    /// The name of a column that may be left unset or empty.
    pub fn column(&self, name: &str) -> Result<Option<String>> {
        Ok(self.optional::<String>(name)?.filter(|column| !column.is_empty()))
    }

    /// What goes with the parameter's text, whatever its case.
    pub fn choose<T: Clone>(&self, name: &str, choices: &[(&str, T)]) -> Result<T> {
        let text = self.text(name)?;
        let found = choices.iter().find(|(choice, _)| choice.eq_ignore_ascii_case(&text));
        let all = || choices.iter().map(|(choice, _)| choice).join(", ");
        let unknown = || bad_parameter!("`{name}` of {} is one of {}, not `{text}`.", self.uid, all());
        found.map(|(_, chosen)| chosen.clone()).ok_or_else(unknown)
    }

    /// The one of these words that the parameter is.
    pub fn choice(&self, name: &str, words: &[&'static str]) -> Result<&'static str> {
        self.choose(name, &words.iter().map(|word| (*word, *word)).collect_vec())
    }

    /// Each input column with its output, from `inputCol` or from `inputCols`.
    pub fn pairs(&self) -> Result<Vec<(String, String)>> {
        if self.is_set("inputCol") == self.is_set("inputCols") {
            return Err(bad_parameter!("{} needs exactly one of `inputCol` and `inputCols`.", self.uid));
        } else if self.is_set("inputCol") {
            return Ok(vec![(self.text("inputCol")?, self.text("outputCol")?)]);
        }
        let (inputs, outputs): (Vec<String>, Vec<String>) = (self.get("inputCols")?, self.get("outputCols")?);
        if inputs.len() != outputs.len() || inputs.is_empty() || !outputs.iter().all_unique() {
            return Err(bad_parameter!("{} needs one of `outputCols` of its own for each of `inputCols`.", self.uid));
        }
        Ok(inputs.into_iter().zip(outputs).collect())
    }

    /// As doubles: 1 where there is no `weightCol`.
    pub fn weights(&self, data: &Data) -> Result<firesteel_plan::Expr> {
        self.column("weightCol")?.map_or(Ok(firesteel_plan::Expr::literal(1.0)), |name| data.numbers(&name))
    }

    /// Those that were set, for a client.
    pub fn literals(&self) -> impl Iterator<Item = (String, Literal)> {
        self.set.iter().map(|(name, value)| (name.clone(), Literal::new(value.clone(), type_of(value))))
    }
}

fn type_of(value: &Value) -> DataType {
    match value {
        Value::Boolean(_) => DataType::Boolean,
        Value::Int(_) => DataType::Long,
        Value::Float(_) => DataType::Double,
        Value::Array(items) => DataType::array(items.first().map_or(DataType::String, type_of), true),
        Value::Struct(parts) if parts.len() == 4 => DataType::vector(),
        Value::Struct(_) => DataType::matrix(),
        _ => DataType::String,
    }
}

pub(crate) fn to_json(values: &Values) -> Json {
    Json::Object(values.iter().map(|(name, value)| (name.clone(), value_to_json(value))).collect())
}

fn value_to_json(value: &Value) -> Json {
    let list = |values: &Vec<f64>| value_to_json(&values.to_value());
    match value {
        Value::Boolean(flag) => json!(flag),
        Value::Int(number) => json!(number),
        Value::Float(number) if number.is_nan() => json!("NaN"),
        Value::Float(number) if number.is_infinite() => json!(if *number > 0.0 { "Inf" } else { "-Inf" }),
        Value::Float(number) => json!(number),
        Value::String(text) => json!(&**text),
        Value::Array(items) => items.iter().map(value_to_json).collect(),
        _ if let Some(it) = Matrix::from_value(value) => json!({"class": "matrix", "type": 1, "numRows": it.rows,
            "numCols": it.columns, "values": list(&it.values), "isTransposed": true}),
        _ if let Some(vector) = Vector::from_value(value) => json!({"type": 1, "values": list(&vector.values)}),
        _ => Json::Null,
    }
}

/// From a JSON object. Numbers are read from their own text, so that they come back to the last bit.
pub(crate) fn from_json(text: &str) -> Result<Values> {
    let entries: BTreeMap<String, &RawValue> = serde_json::from_str(text).map_err(|cause| internal!("{cause}"))?;
    let entry = |(name, raw): (String, &RawValue)| {
        let value = value_from_json(raw.get(), UNBOUNDED.contains(&name.as_str()), 0);
        Ok((name.clone(), value.ok_or_else(|| bad_parameter!("The saved value of `{name}` cannot be read."))?))
    };
    entries.into_iter().map(entry).collect()
}

fn value_from_json(text: &str, is_number: bool, depth: usize) -> Option<Value> {
    Some(match text.as_bytes().first().filter(|_| depth < 4)? {
        b'[' => {
            let items: Vec<&RawValue> = serde_json::from_str(text).ok()?;
            Value::Array(items.iter().map(|it| value_from_json(it.get(), is_number, depth + 1)).collect::<Option<_>>()?)
        }
        b'{' => {
            let parts: BTreeMap<String, &RawValue> = serde_json::from_str(text).ok()?;
            let part = |name: &&str| {
                parts.get(*name).map_or(Some(Value::Null), |it| value_from_json(it.get(), true, depth + 1))
            };
            let kind = if parts.contains_key("numRows") { DataType::matrix() } else { DataType::vector() };
            let DataType::Struct(fields) = kind.stored() else { return None };
            Value::Struct(fields.iter().map(|field| part(&&*field.name)).collect::<Option<_>>()?)
        }
        b'"' if is_number => Value::Float(text.trim_matches('"').parse().ok()?),
        b'"' => serde_json::from_str::<String>(text).ok()?.to_value(),
        b'n' => Value::Null,
        b't' | b'f' => Value::Boolean(text == "true"),
        _ => text.parse().map(Value::Int).or_else(|_| text.parse().map(Value::Float)).ok()?,
    })
}
