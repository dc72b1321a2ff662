//! `pyspark.ml`: its commands and relations, as calls of the session's library of models.

use std::collections::BTreeMap;

use firesteel::ml::{Argument, Data, Method, Reply, Target};
use firesteel_plan::PlanKind;
use firesteel_types::{DataType, Literal, Result, Value, unsupported};
use prost::Message;

use super::{Converter, export_literal};
use crate::decode::required;
use crate::proto::execute_plan_response::ResponseType;
use crate::proto::fetch::method::args::ArgsType;
use crate::proto::ml_command::{Command, write};
use crate::proto::ml_command_result::{MlOperatorInfo, ResultType, ml_operator_info};
use crate::proto::ml_relation::{MlType, transform};
use crate::proto::{self, MlOperator, MlParams, ObjectRef};

/// A method of our own, whose one argument is an encoded `MlParams`. The protocol sends those only to transform and save.
const SET_PARAMS: &str = "firesteel.setParams";

fn value(literal: Literal) -> ResultType {
    ResultType::Param(export_literal(&literal.value, &literal.data_type))
}

fn model(id: String) -> MlOperatorInfo {
    MlOperatorInfo { r#type: Some(ml_operator_info::Type::ObjRef(ObjectRef { id })), ..Default::default() }
}

fn operator(MlOperator { name, uid, .. }: MlOperator) -> Target {
    Target::Operator { class: name, uid }
}

impl Converter<'_> {
    fn data(&mut self, relation: Option<proto::Relation>) -> Result<Data> {
        let plan = self.relation(required(relation, "dataset")?)?;
        Data::new(&self.session.host(), &plan)
    }

    fn params(&self, params: Option<MlParams>) -> Result<BTreeMap<String, Value>> {
        params.unwrap_or_default().params.into_iter().map(|(name, it)| Ok((name, self.literal(it)?.value))).collect()
    }

    fn fetch(&mut self, fetch: proto::Fetch) -> Result<Reply> {
        let mut argument = |argument: proto::fetch::method::Args| match required(argument.args_type, "argument")? {
            ArgsType::Param(literal) => self.literal(literal).map(Argument::Value),
            ArgsType::Input(relation) => self.data(Some(relation)).map(Argument::Data),
        };
        let method =
            |it: proto::fetch::Method| Ok((it.method, it.args.into_iter().map(&mut argument).collect::<Result<_>>()?));
        let methods = fetch.methods.into_iter().map(method).collect::<Result<Vec<Method>>>()?;
        let id = required(fetch.obj_ref, "model")?.id;
        if let [(name, arguments)] = &methods[..]
            && let (SET_PARAMS, [Argument::Value(Literal { value: Value::Binary(encoded), .. })]) =
                (&**name, &arguments[..])
        {
            let params = required(MlParams::decode(&encoded[..]).ok(), "parameters")?;
            self.client.models.change(&id, self.params(Some(params))?);
            return Ok(Reply::Value(true.into()));
        }
        self.client.models.fetch(&self.session.host(), &id, &methods)
    }

    pub fn ml_relation(&mut self, relation: proto::MlRelation) -> Result<PlanKind> {
        let data = match required(relation.ml_type, "ML relation")? {
            MlType::Transform(it) => {
                let target = match required(it.operator, "transformer")? {
                    transform::Operator::ObjRef(model) => Target::Model(model.id),
                    transform::Operator::Transformer(transformer) => operator(transformer),
                };
                let (params, input) = (self.params(it.params)?, self.data(it.input.map(|input| *input))?);
                self.client.models.transform(&target, params, &input)?
            }
            MlType::Fetch(fetch) => match self.fetch(fetch)? {
                Reply::Data(data) => data,
                _ => return Err(unsupported!("this attribute as a DataFrame")),
            },
        };
        Ok(data.plan.kind.clone())
    }

    pub fn ml_command(&mut self, command: proto::MlCommand) -> Result<ResponseType> {
        let (models, host) = (&self.client.models, self.session.host());
        let result = match required(command.command, "ML command")? {
            Command::Fit(it) => {
                let (estimator, params) = (required(it.estimator, "estimator")?, self.params(it.params)?);
                ResultType::OperatorInfo(model(models.fit(
                    &estimator.name,
                    &estimator.uid,
                    params,
                    &self.data(it.dataset)?,
                )?))
            }
            Command::Evaluate(it) => {
                let (evaluator, params) = (required(it.evaluator, "evaluator")?, self.params(it.params)?);
                value(models.evaluate(&evaluator.name, &evaluator.uid, params, &self.data(it.dataset)?)?.into())
            }
            Command::Fetch(fetch) => match self.fetch(fetch)? {
                Reply::Value(literal) => value(literal),
                Reply::Models(ids) => ResultType::OperatorInfo(model(ids)),
                Reply::Summary(id) => ResultType::Summary(id),
                Reply::Data(_) => return Err(unsupported!("a DataFrame as an attribute's value")),
            },
            Command::Write(it) => {
                let target = match required(it.r#type, "operator")? {
                    write::Type::ObjRef(model) => Target::Model(model.id),
                    write::Type::Operator(written) => operator(written),
                };
                models.save(
                    &host,
                    &target,
                    self.params(it.params.clone())?,
                    &it.path,
                    it.should_overwrite == Some(true),
                )?;
                value(true.into())
            }
            Command::Read(it) => {
                let class = required(it.operator, "operator")?.name;
                let (params, id) = models.load(&host, &class, &it.path)?;
                let set =
                    params.literals().map(|(name, it)| (name, export_literal(&it.value, &it.data_type))).collect();
                let named = MlOperatorInfo { r#type: Some(ml_operator_info::Type::Name(class)), ..Default::default() };
                let (uid, params) = (Some(params.uid), Some(MlParams { params: set }));
                ResultType::OperatorInfo(MlOperatorInfo { uid, params, ..id.map_or(named, model) })
            }
            // Models stay in memory until they are deleted, so there is nothing to evict and no summary is ever lost.
            Command::Delete(it) if it.evict_only == Some(true) => ResultType::OperatorInfo(model(String::new())),
            Command::CreateSummary(_) => value(true.into()),
            Command::Delete(it) => {
                let ids: Vec<_> = it.obj_refs.into_iter().map(|model| model.id).collect();
                ResultType::OperatorInfo(model(models.delete(&ids).join(",")))
            }
            Command::CleanCache(_) => value((models.delete(&models.ids()).len() as i32).into()),
            Command::GetCacheInfo(_) => {
                let ids = models.ids().into_iter().map(|id| Value::String(id.into())).collect();
                value(Literal::new(Value::Array(ids), DataType::array(DataType::String, false)))
            }
            Command::GetModelSize(_) => return Err(unsupported!("estimates of a model's size")),
        };
        Ok(ResponseType::MlCommandResult(proto::MlCommandResult { result_type: Some(result) }))
    }
}
