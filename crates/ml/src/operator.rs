//! An entry in the table of estimators, transformers and evaluators, and what a fitted model can do.

use std::sync::Arc;

use firesteel_types::{Error, Literal, Result, unsupported};

use crate::{Data, Folder, Host, Kind, Params, Typed, bad_parameter};

pub(crate) const PACKAGE: &str = "org.apache.spark.ml.";

/// All that one crate offers.
pub struct Family {
    pub operators: &'static [&'static [Operator]],
    pub kinds: &'static [Kind],
}

type Apply<T> = fn(&Data, &Params) -> Result<T>;
type Load = fn(&Folder) -> Result<Arc<dyn Model>>;

pub struct Operator {
    /// Spark's class, after `org.apache.spark.ml.`.
    pub(crate) class: &'static str,
    /// A JSON object, less what all operators share. It is saved with the operator and with its model.
    pub(crate) defaults: &'static str,
    /// What is saved with a model that lacks some of its estimator's parameters.
    pub(crate) model_defaults: Option<&'static str>,
    pub(crate) role: Role,
}

pub(crate) enum Role {
    Transformer(Apply<Data>),
    Evaluator(Apply<f64>),
    Estimator {
        fit: Apply<Fit>,
        model: &'static str,
        load: Load,
    },
    /// What the client calls on its helper object. The class is the method's name.
    Helper(fn(&Ask) -> Result<Answer>),
}

impl Operator {
    pub const fn transformer(class: &'static str, defaults: &'static str, transform: Apply<Data>) -> Self {
        Self { class, defaults, model_defaults: None, role: Role::Transformer(transform) }
    }

    pub const fn evaluator(class: &'static str, defaults: &'static str, evaluate: Apply<f64>) -> Self {
        Self { class, defaults, model_defaults: None, role: Role::Evaluator(evaluate) }
    }

    /// The classes are the estimator's and its model's.
    pub const fn estimator(classes: [&'static str; 2], defaults: &'static str, fit: Apply<Fit>, load: Load) -> Self {
        Self {
            class: classes[0],
            defaults,
            model_defaults: None,
            role: Role::Estimator { fit, model: classes[1], load },
        }
    }

    pub const fn helper(method: &'static str, answer: fn(&Ask) -> Result<Answer>) -> Self {
        Self { class: method, defaults: "{}", model_defaults: None, role: Role::Helper(answer) }
    }

    #[must_use]
    pub const fn with_model_defaults(self, defaults: &'static str) -> Self {
        Self { model_defaults: Some(defaults), ..self }
    }
}

pub trait Model: Send + Sync {
    fn transform(&self, data: &Data, params: &Params) -> Result<Data>;

    /// An attribute, or a method's result.
    fn answer(&self, ask: &Ask) -> Result<Answer>;

    /// What `repr` shows after the uid, such as `numFeatures=3`.
    fn describe(&self, params: &Params) -> Result<String>;

    fn save(&self, folder: &mut Folder) -> Result<()>;

    /// An attribute of its summary, given the data that the summary is of, transformed.
    fn summarize(&self, ask: &Ask, _predictions: &Data) -> Result<Answer> {
        Err(ask.unknown())
    }
}

/// A model, with the attributes of its summary that only training can tell.
pub struct Fit {
    pub(crate) model: Arc<dyn Model>,
    pub(crate) facts: Vec<(&'static str, Literal)>,
}

impl Fit {
    pub fn of(model: impl Model + 'static) -> Self {
        Self { model: Arc::new(model), facts: Vec::new() }
    }

    #[must_use]
    pub fn noting(mut self, name: &'static str, fact: impl Typed) -> Self {
        self.facts.push((name, fact.literal()));
        self
    }

    /// The objective's value at the start and after each iteration.
    #[must_use]
    pub fn with_history(self, history: Vec<f64>) -> Self {
        self.noting("totalIterations", history.len().saturating_sub(1)).noting("objectiveHistory", history)
    }
}

pub enum Argument {
    Value(Literal),
    Data(Data),
}

pub struct Ask<'a> {
    pub name: &'a str,
    pub arguments: &'a [Argument],
    pub params: &'a Params,
    pub host: &'a Arc<dyn Host>,
    pub(crate) facts: &'a [(&'static str, Literal)],
}

pub enum Answer {
    Value(Literal),
    Data(Data),
    /// New models of this class, each with its uid.
    Models(&'static str, Vec<(String, Arc<dyn Model>)>),
}

impl<T: Typed> From<T> for Answer {
    fn from(value: T) -> Self {
        Self::Value(value.literal())
    }
}

impl From<Data> for Answer {
    fn from(data: Data) -> Self {
        Self::Data(data)
    }
}

impl Ask<'_> {
    pub fn value<T: Typed>(&self, place: usize) -> Result<T> {
        let found =
            if let Some(Argument::Value(it)) = self.arguments.get(place) { T::from_value(&it.value) } else { None };
        found.ok_or_else(|| {
            bad_parameter!("Argument {} of `{}` must be a valid {}.", place + 1, self.name, T::data_type())
        })
    }

    pub fn data(&self, place: usize) -> Result<&Data> {
        match self.arguments.get(place) {
            Some(Argument::Data(data)) => Ok(data),
            _ => Err(bad_parameter!("Argument {} of `{}` must be a DataFrame.", place + 1, self.name)),
        }
    }

    /// What training noted, if this is asked of its summary.
    pub fn fact<T: Typed>(&self, name: &str) -> Option<T> {
        T::from_value(&self.facts.iter().find(|(known, _)| *known == name)?.1.value)
    }

    /// For a model whose attributes are the fields that it is saved with.
    pub fn field_of<T: Typed>(&self, record: &T) -> Result<Answer> {
        let firesteel_types::Value::Struct(values) = record.to_value() else { return Err(self.unknown()) };
        let found = T::fields().into_iter().zip(values).find(|(field, _)| *field.name == *self.name);
        found.map(|(field, value)| Answer::Value(Literal::new(value, field.data_type))).ok_or_else(|| self.unknown())
    }

    pub fn records<T: Typed>(&self, records: impl IntoIterator<Item = T>) -> Result<Answer> {
        Data::of_records(self.host, &Vec::from_iter(records)).map(Answer::Data)
    }

    pub fn unknown(&self) -> Error {
        unsupported!("`{}` of {}", self.name, self.params.uid)
    }
}
