//! Categories as vectors of one 1, and the categories among a vector's features as indices.

use std::collections::BTreeSet;

use firesteel_ml::prelude::*;

use crate::{Invalid, digits, input_vectors, map_vectors, not_null, vector_size};

pub(crate) const OPERATORS: &[Operator] = &[
    Operator::estimator(
        ["feature.OneHotEncoder", "feature.OneHotEncoderModel"],
        r#"{"dropLast": true}"#,
        |data, params| fit_encoder(data, params).map(Fit::of),
        Folder::load::<Encoder>,
    ),
    Operator::estimator(
        ["feature.VectorIndexer", "feature.VectorIndexerModel"],
        r#"{"maxCategories": 20}"#,
        fit_indexer,
        Folder::load::<Indexer>,
    ),
];

/// Beyond so many categories, the metadata tells a vector's size and not each place's name.
const MOST_NAMED: usize = 1 << 20;

/// Stored as a map.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Entries<K, V>(pub Vec<(K, V)>);

impl<K: Typed + PartialOrd, V: Typed> Typed for Entries<K, V> {
    fn data_type() -> DataType {
        DataType::map(K::data_type(), V::data_type(), V::field("").nullable)
    }

    fn to_value(&self) -> Value {
        Value::Map(self.0.iter().map(|(key, value)| (key.to_value(), value.to_value())).collect())
    }

    /// In the order of the keys.
    fn from_value(value: &Value) -> Option<Self> {
        let entries =
            value.as_entries()?.iter().sorted().map(|(key, value)| K::from_value(key).zip(V::from_value(value)));
        entries.collect::<Option<_>>().map(Self)
    }
}

record! {
    pub(crate) struct Encoder { category_sizes: Vec<usize> }

    #[derive(Clone, Serialize, Deserialize)]
    struct Indexer { num_features: usize, category_maps: Entries<usize, Entries<f64, usize>> }

    struct Category { feature_index: usize, original_value: f64, category_index: usize }
}

pub(crate) fn fit_encoder(data: &Data, params: &Params) -> Result<Encoder> {
    let size = |(input, _): (String, String)| {
        if let Some(count) = data.attributes(&input)?.number().and_then(Attribute::categories) {
            return Ok(count);
        }
        let checks = "SELECT max(it), count_if(it IS NULL OR it < 0 OR it >= 2147483647 OR it % 1 != 0) FROM t";
        match data.select([data.numbers(&input)?.alias("it")])?.query(checks)?.only::<(Option<f64>, i64)>()? {
            (most, 0) => Ok(most.ok_or_else(no_rows)? as usize + 1),
            _ => Err(bad_input!("The categories in `{input}` must be whole numbers from 0.")),
        }
    };
    Ok(Encoder { category_sizes: params.pairs()?.into_iter().map(size).collect::<Result<_>>()? })
}

#[derive(Serialize, Deserialize)]
pub(crate) struct OneHot {
    categories: usize,
    size: usize,
    keeps_invalid: bool,
}

impl Transform for OneHot {
    fn apply(&self, columns: &[ArrayRef]) -> Result<ArrayRef> {
        let mut result = VectorsBuilder::default();
        for value in doubles(&columns[0], "category")? {
            let place = match (0.0..self.categories as f64).contains(value) {
                true => *value as usize,
                false if self.keeps_invalid => self.categories,
                false => return Err(bad_input!("Unseen value: {value}. Set `handleInvalid` to keep.")),
            };
            if place < self.size {
                result.push(place, 1.0);
            }
            result.end_sparse(self.size);
        }
        result.finish()
    }
}

impl Model for Encoder {
    fn transform(&self, data: &Data, params: &Params) -> Result<Data> {
        let (keeps_invalid, drops_last, pairs) =
            (Invalid::error_or_keep(params)? == Invalid::Keep, params.flag("dropLast")?, params.pairs()?);
        if pairs.len() != self.category_sizes.len() {
            return Err(bad_parameter!(
                "The model encodes {} columns, not {}.",
                self.category_sizes.len(),
                pairs.len()
            ));
        }
        let column = |((input, output), &categories): ((String, String), &usize)| {
            let size = (categories + usize::from(keeps_invalid)).saturating_sub(drops_last.into());
            let labels = data.attributes(&input)?.number().and_then(|known| known.labels.clone()).unwrap_or_default();
            let name = |at: usize| {
                labels
                    .get(at)
                    .cloned()
                    .unwrap_or_else(|| if at < categories { at.to_string() } else { "invalidValues".into() })
            };
            let places =
                (size <= MOST_NAMED).then(|| (0..size).map(|at| Attribute::binary().named(name(at))).collect());
            Ok((
                output,
                OneHot { categories, size, keeps_invalid }.of([data.numbers(&input)?])?,
                Attributes::Vector(size, places),
            ))
        };
        data.with_all(pairs.into_iter().zip(&self.category_sizes).map(column).collect::<Result<_>>()?)
    }

    fn answer(&self, ask: &Ask) -> Result<Answer> {
        if ask.name == "categorySizes" { Ok(self.category_sizes.clone().into()) } else { Err(ask.unknown()) }
    }

    fn describe(&self, params: &Params) -> Result<String> {
        Ok(format!("dropLast={}, handleInvalid={}", params.flag("dropLast")?, params.text("handleInvalid")?))
    }

    fn save(&self, folder: &mut Folder) -> Result<()> {
        folder.write_record(self)
    }
}

/// The distinct values of each feature, up to one more than may be categories.
#[derive(Serialize, Deserialize)]
pub(crate) struct Distinguishing {
    size: usize,
    most: usize,
}

impl Pass for Distinguishing {
    /// The rows, and for each feature how many of them are not 0 there, and the bits of those values.
    type Sum = (u64, Vec<(u64, BTreeSet<u64>)>);

    fn start(&self, _: usize) -> Self::Sum {
        (0, vec![Default::default(); self.size])
    }

    fn add(&self, (rows, features): &mut Self::Sum, batch: &RecordBatch) -> Result<()> {
        *rows += batch.num_rows() as u64;
        for (feature, value) in Vectors::sized(batch.column(0), self.size)?.rows().flat_map(Row::nonzero) {
            let (count, values) = &mut features[feature];
            *count += 1;
            values.extend((values.len() <= self.most).then_some(value.to_bits()));
        }
        Ok(())
    }

    fn merge(&self, sum: &mut Self::Sum, more: Self::Sum) -> Result<()> {
        sum.0 += more.0;
        for ((count, values), more) in sum.1.iter_mut().zip(more.1) {
            *count += more.0;
            values.extend(if values.len() <= self.most { more.1 } else { BTreeSet::new() });
        }
        Ok(())
    }
}

fn fit_indexer(data: &Data, params: &Params) -> Result<Fit> {
    let (size, most) = (vector_size(data, &params.text("inputCol")?)?, params.count("maxCategories")?);
    let (rows, features) = data.select([input_vectors(data, params)?])?.sum(Distinguishing { size, most })?;
    // 0 keeps the index 0, so that sparse vectors stay sparse.
    let categories = |(feature, (nonzero, values)): (usize, (u64, BTreeSet<u64>))| {
        let values = (nonzero < rows)
            .then_some(0.0)
            .into_iter()
            .chain(values.into_iter().map(f64::from_bits).sorted_by(f64::total_cmp));
        Some((feature, Entries(values.zip(0..).collect_vec()))).filter(|(_, categories)| categories.0.len() <= most)
    };
    Ok(Fit::of(Indexer {
        num_features: size,
        category_maps: Entries(features.into_iter().enumerate().filter_map(categories).collect()),
    }))
}

/// To skip is to give null.
#[derive(Serialize, Deserialize)]
pub(crate) struct Recode {
    /// For each feature that is a category, its values with their indices.
    features: Vec<Option<Entries<f64, usize>>>,
    invalid: Invalid,
}

impl Transform for Recode {
    fn apply(&self, columns: &[ArrayRef]) -> Result<ArrayRef> {
        let (mut result, mut valid) = (VectorsBuilder::default(), Vec::new());
        for row in Vectors::sized(&columns[0], self.features.len())?.rows() {
            let unseen = std::cell::Cell::new(None);
            result.push_mapped(row, |feature, value| {
                let Some(Entries(categories)) = &self.features[feature] else { return value };
                let found = categories.iter().find(|(known, _)| *known == value || (known.is_nan() && value.is_nan()));
                found.map_or_else(|| (unseen.set(Some((feature, value))), categories.len()).1, |found| found.1) as f64
            });
            if let (Some((feature, value)), Invalid::Error) = (unseen.get(), self.invalid) {
                return Err(bad_input!(
                    "Feature {feature} never had the value {value}. Set `handleInvalid` to skip or keep."
                ));
            }
            valid.push(unseen.get().is_none() || self.invalid == Invalid::Keep);
        }
        firesteel_expr::kernel::with_nulls(&result.finish()?, Some(&valid.into()))
    }
}

impl Model for Indexer {
    fn transform(&self, data: &Data, params: &Params) -> Result<Data> {
        let (invalid, known) = (Invalid::of(params)?, data.attributes(&params.text("inputCol")?)?);
        let mut places = known.places().map_or_else(|| vec![Attribute::default(); self.num_features], Vec::from);
        let mut features = vec![None; self.num_features];
        expect_size(places.len(), self.num_features)?;
        for (feature, categories) in &self.category_maps.0 {
            let labels = categories.0.iter().sorted_by_key(|(_, index)| *index).map(|(value, _)| digits(*value));
            let nominal =
                Attribute::nominal(labels.chain((invalid == Invalid::Keep).then(|| "__unknown".into())).collect());
            let is_binary = categories.0.len() == 2 && invalid != Invalid::Keep;
            let kind = if is_binary {
                Attribute { scale: attributes::Scale::Binary, ..nominal }
            } else {
                Attribute { is_ordinal: Some(false), ..nominal }
            };
            (places[*feature], features[*feature]) =
                (Attribute { name: places[*feature].name.take(), ..kind }, Some(categories.clone()));
        }
        let result = map_vectors(data, params, &Recode { features, invalid }, Attributes::of_places(places))?;
        if invalid == Invalid::Skip {
            result.filter(not_null(Expr::column(params.text("outputCol")?)))
        } else {
            Ok(result)
        }
    }

    fn answer(&self, ask: &Ask) -> Result<Answer> {
        match ask.name {
            "numFeatures" => Ok(self.num_features.into()),
            "categoryMapsDF" => ask.records(self.category_maps.0.iter().flat_map(|(feature, Entries(categories))| {
                let categories = categories.iter().sorted_by_key(|(_, index)| *index);
                categories.map(|&(original_value, category_index)| Category {
                    feature_index: *feature,
                    original_value,
                    category_index,
                })
            })),
            _ => Err(ask.unknown()),
        }
    }

    fn describe(&self, params: &Params) -> Result<String> {
        Ok(format!("numFeatures={}, handleInvalid={}", self.num_features, params.text("handleInvalid")?))
    }

    fn save(&self, folder: &mut Folder) -> Result<()> {
        folder.write_record(self)
    }
}
