//! What is known of a column beyond its type, as Spark keeps it in a field's metadata under `ml_attr`.
//!
//! That is how a tree learns that a feature is a category, and how users get the names of assembled features.

use std::collections::BTreeMap;

use firesteel_types::Field;
use serde_json::{Map, Value as Json, json};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Scale {
    #[default]
    Numeric,
    Nominal,
    Binary,
}

const SCALES: [(Scale, &str); 3] =
    [(Scale::Numeric, "numeric"), (Scale::Nominal, "nominal"), (Scale::Binary, "binary")];

/// Of one number.
#[derive(Clone, Debug, Default)]
pub struct Attribute {
    pub scale: Scale,
    pub name: Option<String>,
    /// The name of each category.
    pub labels: Option<Vec<String>>,
    pub count: Option<usize>,
    pub is_ordinal: Option<bool>,
}

#[derive(Clone, Debug, Default)]
pub enum Attributes {
    #[default]
    Unknown,
    Number(Attribute),
    /// A vector's size, and the attributes of its places, if they are known.
    Vector(usize, Option<Vec<Attribute>>),
}

impl Attribute {
    pub fn nominal(labels: Vec<String>) -> Self {
        Self { scale: Scale::Nominal, labels: Some(labels), ..Self::default() }
    }

    pub fn classes(count: usize) -> Self {
        Self { scale: Scale::Nominal, count: Some(count), ..Self::default() }
    }

    pub fn binary() -> Self {
        Self { scale: Scale::Binary, ..Self::default() }
    }

    #[must_use]
    pub fn named(self, name: impl Into<String>) -> Self {
        Self { name: Some(name.into()), ..self }
    }

    /// How many values it takes, if it is a category.
    pub fn categories(&self) -> Option<usize> {
        match self.scale {
            Scale::Numeric => None,
            Scale::Binary => Some(2),
            Scale::Nominal => self.count.or(self.labels.as_ref().map(Vec::len)),
        }
    }

    fn from_json(json: &Json, scale: Scale) -> Self {
        let text = |json: &Json| json.as_str().map(String::from);
        Self {
            scale,
            name: text(&json["name"]),
            labels: json["vals"].as_array().map(|labels| labels.iter().filter_map(text).collect()),
            count: json["num_vals"].as_u64().map(|count| count as usize),
            is_ordinal: json["ord"].as_bool(),
        }
    }

    fn to_json(&self, place: (&str, Json)) -> Json {
        let known = [("name", json!(self.name)), ("vals", json!(self.labels)), ("num_vals", json!(self.count))];
        let all = known.into_iter().chain([("ord", json!(self.is_ordinal)), place]);
        Json::Object(all.filter(|(_, value)| !value.is_null()).map(|(key, value)| (key.into(), value)).collect())
    }
}

impl From<Attribute> for Attributes {
    fn from(attribute: Attribute) -> Self {
        Self::Number(attribute)
    }
}

impl Attributes {
    pub fn sized(size: usize) -> Self {
        Self::Vector(size, None)
    }

    pub fn of_places(places: Vec<Attribute>) -> Self {
        Self::Vector(places.len(), Some(places))
    }

    pub fn size(&self) -> Option<usize> {
        if let Self::Vector(size, _) = self { Some(*size) } else { None }
    }

    pub fn places(&self) -> Option<&[Attribute]> {
        if let Self::Vector(_, places) = self { places.as_deref() } else { None }
    }

    pub fn number(&self) -> Option<&Attribute> {
        if let Self::Number(attribute) = self { Some(attribute) } else { None }
    }

    /// Of a vector whose places are the same ones, with other values.
    #[must_use]
    pub fn size_alone(&self) -> Self {
        self.size().map_or(Self::Unknown, Self::sized)
    }

    pub fn of(field: &Field) -> Self {
        let metadata: Json = field.metadata.as_deref().and_then(|it| serde_json::from_str(it).ok()).unwrap_or_default();
        let known = &metadata["ml_attr"];
        if known.is_null() {
            return Self::Unknown;
        } else if !field.data_type.is_vector() {
            let scale = SCALES.iter().find(|(_, name)| known["type"] == *name).map_or(Scale::Numeric, |it| it.0);
            return Attribute::from_json(known, scale).into();
        }
        let Some(size) = known["num_attrs"].as_i64().and_then(|size| i32::try_from(size).ok()?.try_into().ok()) else {
            return Self::Unknown;
        };
        let mut places = known["attrs"].is_object().then(|| vec![Attribute::default(); size]);
        for (scale, name) in SCALES {
            for json in known["attrs"][name].as_array().into_iter().flatten() {
                let place = json["idx"].as_u64().and_then(|index| places.as_mut()?.get_mut(index as usize));
                place.into_iter().for_each(|place| *place = Attribute::from_json(json, scale));
            }
        }
        Self::Vector(size, places)
    }

    pub fn to_metadata(&self) -> Option<String> {
        let known = match self {
            Self::Unknown => return None,
            Self::Number(it) => {
                it.to_json(("type", json!((it.scale != Scale::Numeric).then(|| SCALES[it.scale as usize].1))))
            }
            Self::Vector(size, None) => json!({"num_attrs": size}),
            Self::Vector(size, Some(places)) => {
                let mut by_scale = BTreeMap::<Scale, Vec<Json>>::new();
                for (index, place) in places.iter().enumerate() {
                    if place.scale != Scale::Numeric || place.name.is_some() {
                        by_scale.entry(place.scale).or_default().push(place.to_json(("idx", json!(index))));
                    }
                }
                let named = by_scale.into_iter().map(|(scale, all)| (SCALES[scale as usize].1.into(), all.into()));
                json!({"attrs": named.collect::<Map<_, _>>(), "num_attrs": size})
            }
        };
        Some(json!({"ml_attr": known}).to_string())
    }
}
