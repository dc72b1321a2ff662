//! One session's models, and all that a client can ask of them and of the operators.

use std::collections::BTreeMap;
use std::sync::Arc;

use firesteel_plan::Plan;
use firesteel_types::{Literal, Result, Value, error, unsupported};
use itertools::Itertools;
use parking_lot::Mutex;

use crate::folder::place_for_model;
use crate::operator::{PACKAGE, Role};
use crate::params::Values;
use crate::{Answer, Argument, Ask, Data, Family, Folder, Host, Model, Operator, Params, Typed, bad_parameter};

/// The id under which the client calls functions that belong to no model.
const HELPER: &str = "______ML_CONNECT_HELPER______";

/// An operator by its class and uid, or a model by its id.
pub enum Target {
    Operator { class: String, uid: String },
    Model(String),
}

pub type Method = (String, Vec<Argument>);

type Resolved = (&'static Operator, Params, Option<Arc<dyn Model>>);

pub enum Reply {
    Value(Literal),
    Data(Data),
    /// Ids, with commas between.
    Models(String),
    Summary(String),
}

#[derive(Clone)]
struct Entry {
    operator: &'static Operator,
    model: Arc<dyn Model>,
    params: Params,
    /// What the client has changed since. Methods see it, and the summary of the training does not.
    changed: Values,
    /// The data that it was trained on, or that it was asked to evaluate.
    summarized: Option<Arc<Plan>>,
    facts: Arc<[(&'static str, Literal)]>,
}

pub struct Library {
    families: &'static [Family],
    /// A summary that `evaluate` made is under its model's id and more, and goes when that does.
    entries: Mutex<BTreeMap<String, Entry>>,
}

impl Operator {
    fn model_class(&self) -> &'static str {
        if let Role::Estimator { model, .. } = self.role { model } else { self.class }
    }

    fn params(&self, uid: &str, set: Values) -> Result<Params> {
        Params::new(uid, &format!("{PACKAGE}{}", self.class), self.defaults, set)
    }
}

impl Library {
    pub fn new(families: &'static [Family]) -> Self {
        Self { families, entries: Mutex::default() }
    }

    /// By its own class or its model's.
    fn operator(&self, class: &str) -> Result<&'static Operator> {
        let name = class.strip_prefix(PACKAGE).unwrap_or(class);
        let mut all = self.families.iter().flat_map(|family| family.operators).copied().flatten();
        all.find(|it| it.class == name || it.model_class() == name).ok_or_else(|| refusal(name))
    }

    fn entry(&self, id: &str) -> Result<Entry> {
        let gone =
            || error!(Execution, "CONNECT_ML.CACHE_INVALID", "The model {id} was deleted, or is another session's.");
        self.entries.lock().get(id).cloned().ok_or_else(gone)
    }

    fn register(&self, prefix: &str, entry: Entry) -> String {
        let id = format!("{prefix}{}", uuid::Uuid::new_v4());
        self.entries.lock().insert(id.clone(), entry);
        id
    }

    fn register_model(&self, operator: &'static Operator, model: Arc<dyn Model>, params: Params) -> String {
        self.register(
            "",
            Entry { operator, model, params, changed: Values::new(), summarized: None, facts: Arc::new([]) },
        )
    }

    /// The new model's id.
    pub fn fit(&self, class: &str, uid: &str, set: Values, data: &Data) -> Result<String> {
        let operator = self.operator(class)?;
        let (Role::Estimator { fit, .. }, params) = (&operator.role, operator.params(uid, set)?) else {
            return Err(bad_parameter!("{class} is no estimator."));
        };
        let fit = fit(data, &params)?;
        // A summary holds on to the training data, so only a model that has one does.
        let summarized = (!fit.facts.is_empty()).then(|| data.plan.clone());
        let (model, changed, facts) = (fit.model, Values::new(), fit.facts.into());
        Ok(self.register("", Entry { operator, model, params, changed, summarized, facts }))
    }

    pub fn evaluate(&self, class: &str, uid: &str, set: Values, data: &Data) -> Result<f64> {
        let operator = self.operator(class)?;
        let Role::Evaluator(evaluate) = operator.role else { return Err(bad_parameter!("{class} is no evaluator.")) };
        evaluate(data, &operator.params(uid, set)?)
    }

    /// A client sends all the parameters that its model has set.
    fn resolve(&self, target: &Target, set: Values) -> Result<Resolved> {
        let (operator, uid, model) = match target {
            Target::Operator { class, uid } => (self.operator(class)?, uid.clone(), None),
            Target::Model(id) => self.entry(id).map(|it| (it.operator, it.params.uid, Some(it.model)))?,
        };
        Ok((operator, operator.params(&uid, set)?, model))
    }

    pub fn transform(&self, target: &Target, set: Values, data: &Data) -> Result<Data> {
        let (operator, params, model) = self.resolve(target, set)?;
        match (model, &operator.role) {
            (Some(model), _) => model.transform(data, &params),
            (None, Role::Transformer(transform)) => transform(data, &params),
            _ => Err(bad_parameter!("{} is no transformer.", operator.class)),
        }
    }

    pub fn save(&self, host: &Arc<dyn Host>, target: &Target, set: Values, path: &str, overwrites: bool) -> Result<()> {
        let (operator, params, model) = self.resolve(target, set)?;
        let class = format!("{PACKAGE}{}", if model.is_some() { operator.model_class() } else { operator.class });
        let defaults = operator.model_defaults.filter(|_| model.is_some()).unwrap_or(operator.defaults);
        Folder::save(host, (path, overwrites), (&class, defaults), params, model.as_deref())
    }

    /// The parameters, and the id of a model.
    pub fn load(&self, host: &Arc<dyn Host>, class: &str, path: &str) -> Result<(Params, Option<String>)> {
        let operator = self.operator(class)?;
        let folder = Folder::open(host, path, class, operator.defaults)?;
        let model = match operator.role {
            Role::Estimator { model, load, .. } if model != operator.class && class.ends_with(model) => {
                Some(load(&folder)?)
            }
            _ => None,
        };
        Ok((folder.params.clone(), model.map(|model| self.register_model(operator, model, folder.params))))
    }

    /// The ids that were there.
    pub fn delete(&self, ids: &[String]) -> Vec<String> {
        let mut entries = self.entries.lock();
        let found = ids.iter().filter(|id| entries.contains_key(*id)).cloned().collect_vec();
        entries.retain(|known, _| !found.iter().any(|id| known.starts_with(id)));
        found
    }

    pub fn ids(&self) -> Vec<String> {
        self.entries.lock().keys().cloned().collect()
    }

    pub fn change(&self, id: &str, set: Values) {
        self.entries.lock().entry(id.into()).and_modify(|entry| entry.changed = set);
    }

    /// Calls a method of a model, of its summary, or of the helper.
    pub fn fetch(&self, host: &Arc<dyn Host>, id: &str, methods: &[Method]) -> Result<Reply> {
        let ([path @ .., (name, arguments)], none) = (methods, Params::default()) else {
            return Err(bad_parameter!("No method is named."));
        };
        let ask = Ask { name, arguments, params: &none, host, facts: &[] };
        if id == HELPER {
            return self.help(&ask).and_then(|answer| self.reply(answer, Values::new()));
        }
        let mut entry = self.entry(id)?;
        if path.is_empty() {
            entry.params.set.extend(std::mem::take(&mut entry.changed));
        }
        let ask = Ask { params: &entry.params, facts: &entry.facts, ..ask };
        let answer = match name.as_str() {
            _ if !path.is_empty() || id.contains('/') => summarize(&entry, &ask)?,
            "toString" => entry.title()?.into(),
            "toDebugString" => match entry.model.answer(&ask)? {
                Answer::Value(Literal { value: Value::String(body), .. }) => {
                    format!("{}\n{body}", entry.title()?).into()
                }
                other => other,
            },
            "evaluate" => {
                let summary = Entry { summarized: Some(ask.data(0)?.plan.clone()), facts: Arc::new([]), ..entry };
                return Ok(Reply::Summary(self.register(&format!("{id}/"), summary)));
            }
            _ => entry.model.answer(&ask)?,
        };
        self.reply(answer, entry.params.set)
    }

    fn help(&self, ask: &Ask) -> Result<Answer> {
        if ask.name == "handleOverwrite" {
            let folder = place_for_model(ask.host, &ask.value::<String>(0)?)?.0;
            return folder.delete_all().map(|()| ask.host.files_changed(&folder)).map(|()| true.into());
        }
        if let Role::Helper(answer) = self.operator(ask.name)?.role { answer(ask) } else { Err(refusal(ask.name)) }
    }

    fn reply(&self, answer: Answer, set: Values) -> Result<Reply> {
        Ok(match answer {
            Answer::Value(value) => Reply::Value(value),
            Answer::Data(data) => Reply::Data(data),
            Answer::Models(class, models) => {
                let operator = self.operator(class)?;
                let register = |(uid, model): (String, _)| {
                    Ok(self.register_model(operator, model, operator.params(&uid, set.clone())?))
                };
                Reply::Models(models.into_iter().map(register).collect::<Result<Vec<_>>>()?.join(","))
            }
        })
    }
}

fn refusal(name: &str) -> firesteel_types::Error {
    unsupported!("`{name}` of pyspark.ml")
}

impl Entry {
    fn title(&self) -> Result<String> {
        let class = self.operator.model_class().rsplit('.').next().unwrap_or_default();
        let details = self.model.describe(&self.params)?;
        Ok(format!("{class}: uid={}{}{details}", self.params.uid, if details.is_empty() { "" } else { ", " }))
    }
}

fn summarize(entry: &Entry, ask: &Ask) -> Result<Answer> {
    if let Some((_, fact)) = entry.facts.iter().find(|(name, _)| *name == ask.name) {
        return Ok(Answer::Value(fact.clone()));
    }
    let data =
        Data::new(ask.host, entry.summarized.as_ref().ok_or_else(|| bad_parameter!("The model has no summary."))?)?;
    // A summary needs the predictions even if the model was told to leave them out.
    let mut params = ask.params.clone();
    for name in ["predictionCol", "probabilityCol", "rawPredictionCol"] {
        if params.column(name)?.is_none() {
            params = params.with(name, &format!("{}_{}", name.trim_end_matches("Col"), params.uid));
        }
    }
    let ask = Ask { params: &params, ..*ask };
    match ask.name {
        "predictions" => entry.model.transform(&data, &params).map(Answer::Data),
        "predictionCol" | "probabilityCol" | "labelCol" | "featuresCol" | "weightCol" => {
            Ok(Answer::Value(params.column(ask.name)?.unwrap_or(ask.name.into()).literal()))
        }
        _ => entry.model.summarize(&ask, &entry.model.transform(&data, &params)?),
    }
}
