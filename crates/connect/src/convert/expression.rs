//! Expressions.

use firesteel_plan::{Bound, CastMode, Expr, Frame, FrameUnit, Function, SortOrder, TableArgument, Window};
use firesteel_sql::{parse_column_name, parse_expression};
use firesteel_types::{Result, descend, unsupported};

use super::Converter;
use crate::decode::required;
use crate::proto::expression::cast::{CastToType, EvalMode};
use crate::proto::expression::sort_order::{NullOrdering, SortDirection};
use crate::proto::expression::window::window_frame::frame_boundary::Boundary;
use crate::proto::expression::window::window_frame::{FrameBoundary, FrameType};
use crate::proto::expression::{self, ExprType};
use crate::proto::subquery_expression::SubqueryType;
use crate::proto::{self, Expression};

impl Converter<'_> {
    pub fn expressions(&self, messages: Vec<Expression>) -> Result<Vec<Expr>> {
        messages.into_iter().map(|message| self.expression(message)).collect()
    }

    pub fn needed(&self, message: Option<Expression>) -> Result<Expr> {
        self.expression(required(message, "expression")?)
    }

    pub fn child(&self, message: Option<Box<Expression>>) -> Result<Box<Expr>> {
        self.expression(*required(message, "expression")?).map(Box::new)
    }

    pub fn expression(&self, message: Expression) -> Result<Expr> {
        descend(|| self.convert_expression(required(message.expr_type, "expression")?))
    }

    fn convert_expression(&self, message: ExprType) -> Result<Expr> {
        Ok(match message {
            ExprType::Literal(it) => Expr::Literal(self.literal(it)?),
            ExprType::UnresolvedAttribute(it) => {
                Expr::Column { parts: parse_column_name(&it.unparsed_identifier)?, plan_id: it.plan_id, span: None }
            }
            ExprType::UnresolvedNamedLambdaVariable(it) => {
                Expr::Column { parts: it.name_parts, plan_id: None, span: None }
            }
            ExprType::UnresolvedStar(it) => {
                let target = it.unparsed_target.as_deref().and_then(|target| target.strip_suffix(".*"));
                let qualifier = target.map(parse_column_name).transpose()?.unwrap_or_default();
                Expr::Star { qualifier, except: Vec::new(), plan_id: it.plan_id }
            }
            ExprType::UnresolvedRegex(it) => {
                match it.col_name.strip_suffix('`').and_then(|name| name.split_once('`')) {
                    Some((qualifier, pattern)) => Expr::Regex {
                        qualifier: qualifier.strip_suffix('.').map(Into::into),
                        pattern: pattern.into(),
                        plan_id: it.plan_id,
                    },
                    None => Expr::Column { parts: parse_column_name(&it.col_name)?, plan_id: it.plan_id, span: None },
                }
            }
            ExprType::UnresolvedFunction(it) => call(it.function_name, self.expressions(it.arguments)?, it.is_distinct),
            ExprType::CallFunction(it) => call(it.function_name, self.expressions(it.arguments)?, false),
            ExprType::ExpressionString(it) => parse_expression(&it.expression, &self.settings)?,
            ExprType::Alias(it) => Expr::Alias {
                child: self.child(it.expr)?,
                names: it.name,
                metadata: it.metadata.filter(|json| !json.is_empty()),
            },
            ExprType::Cast(it) => self.cast(*it)?,
            ExprType::SortOrder(it) => Expr::SortOrder(Box::new(self.sort_order(*it)?)),
            ExprType::LambdaFunction(it) => {
                let parameters = it.arguments.into_iter().map(|argument| argument.name_parts.join(".")).collect();
                Expr::Lambda { parameters, body: self.child(it.function)? }
            }
            ExprType::Window(it) => self.window(*it)?,
            ExprType::UnresolvedExtractValue(it) => {
                Expr::Extract { child: self.child(it.child)?, key: self.child(it.extraction)? }
            }
            ExprType::UpdateFields(it) => Expr::UpdateFields {
                child: self.child(it.struct_expression)?,
                path: parse_column_name(&it.field_name)?,
                value: it.value_expression.map(|value| self.child(Some(value))).transpose()?,
            },
            ExprType::NamedArgumentExpression(it) => Expr::NamedArgument { name: it.key, value: self.child(it.value)? },
            ExprType::SubqueryExpression(it) => self.subquery(it)?,
            ExprType::CommonInlineUserDefinedFunction(it) => {
                let (function, args) = self.python_function(Some(it))?;
                Expr::Python { function, args }
            }
            ExprType::TypedAggregateExpression(_) => return Err(unsupported!("functions written in Scala or Java")),
            ExprType::MergeAction(_) => return Err(unsupported!("MERGE INTO")),
            ExprType::DirectShufflePartitionId(it) => {
                Expr::call("direct_shuffle_partition_id", [*self.child(it.child)?])
            }
            ExprType::Extension(it) => return Err(unsupported!("the extension {}", it.type_url)),
        })
    }

    fn cast(&self, cast: expression::Cast) -> Result<Expr> {
        let mode = match cast.eval_mode() {
            EvalMode::Unspecified => CastMode::Session,
            EvalMode::Legacy => CastMode::Legacy,
            EvalMode::Ansi => CastMode::Ansi,
            EvalMode::Try => CastMode::Try,
        };
        let to = match required(cast.cast_to_type, "type")? {
            CastToType::Type(message) => self.data_type(message)?,
            CastToType::TypeStr(text) => firesteel_sql::parse_data_type(&text, &self.settings)?,
        };
        Ok(Expr::Cast { child: self.child(cast.expr)?, to, mode, span: None })
    }

    pub fn sort_order(&self, order: expression::SortOrder) -> Result<SortOrder> {
        let ascending = order.direction() != SortDirection::Descending;
        let nulls_first = match order.null_ordering() {
            NullOrdering::SortNullsUnspecified => ascending,
            given => given == NullOrdering::SortNullsFirst,
        };
        Ok(SortOrder { expr: *self.child(order.child)?, ascending, nulls_first })
    }

    fn window(&self, window: expression::Window) -> Result<Expr> {
        let bound = |message: Option<Box<FrameBoundary>>, unbounded| {
            Ok::<_, firesteel_types::Error>(match required(message.and_then(|it| it.boundary), "bound")? {
                Boundary::CurrentRow(_) => Bound::CurrentRow,
                Boundary::Unbounded(_) => unbounded,
                Boundary::Value(offset) => Bound::Following(self.expression(*offset)?),
            })
        };
        let frame = match window.frame_spec {
            Some(frame) => Some(Frame {
                unit: if frame.frame_type() == FrameType::Range { FrameUnit::Range } else { FrameUnit::Rows },
                start: bound(frame.lower, Bound::UnboundedPreceding)?,
                end: bound(frame.upper, Bound::UnboundedFollowing)?,
            }),
            None => None,
        };
        let order_by = window.order_spec.into_iter().map(|order| self.sort_order(order)).collect::<Result<_>>()?;
        let spec = Window { partition_by: self.expressions(window.partition_spec)?, order_by, frame };
        Ok(Expr::Window { function: self.child(window.window_function)?, window: Box::new(spec) })
    }

    fn subquery(&self, subquery: proto::SubqueryExpression) -> Result<Expr> {
        let query = required(self.references.get(&subquery.plan_id).cloned(), "subquery")?;
        Ok(match subquery.subquery_type() {
            SubqueryType::Scalar => Expr::ScalarSubquery(query),
            SubqueryType::Exists => Expr::Exists(query),
            SubqueryType::In => match <[Expr; 1]>::try_from(self.expressions(subquery.in_subquery_values)?) {
                Ok([Expr::Function(row)]) if row.name == "struct" => Expr::InSubquery { values: row.args, query },
                Ok(single) => Expr::InSubquery { values: single.into(), query },
                Err(values) => Expr::InSubquery { values, query },
            },
            SubqueryType::TableArg => {
                let options = subquery.table_arg_options.unwrap_or_default();
                Expr::Table(Box::new(TableArgument {
                    query,
                    single_partition: options.with_single_partition(),
                    partition_by: self.expressions(options.partition_spec)?,
                    order_by: options.order_spec.into_iter().map(|key| self.sort_order(key)).collect::<Result<_>>()?,
                }))
            }
            SubqueryType::Unknown => return Err(unsupported!("a subquery of an unknown kind")),
        })
    }
}

/// The plan's own forms for the operators that clients send as functions.
fn call(name: String, args: Vec<Expr>, distinct: bool) -> Expr {
    match name.as_str() {
        "==" => Expr::call("=", args),
        "!=" => Expr::call("not", [Expr::call("=", args)]),
        "!" => Expr::call("not", args),
        "distributed_sequence_id" => {
            let order_by = vec![Expr::call("monotonically_increasing_id", []).ascending()];
            let (function, window) =
                (Expr::call("row_number", []).into(), Window { order_by, ..Window::default() }.into());
            Expr::call("-", [Expr::Window { function, window }, Expr::literal(1_i64)])
        }
        "when" if args.len() >= 2 => {
            let (mut rest, mut branches) = (args.into_iter(), Vec::new());
            loop {
                match (rest.next(), rest.next()) {
                    (Some(condition), Some(value)) => branches.push((condition, value)),
                    (otherwise, _) => return Expr::Case { branches, otherwise: otherwise.map(Box::new) },
                }
            }
        }
        _ => Function { name, args, distinct, ..Function::default() }.into(),
    }
}
