//! Functions written in Python, and the relations that apply them.

use std::sync::Arc;

use firesteel_plan::{Expr, Grouped, PlanKind, PythonFunction, PythonShape};
use firesteel_types::{DataType, Result, unsupported};

use super::Converter;
use crate::decode::required;
use crate::proto::{
    self, common_inline_user_defined_function as inline, common_inline_user_defined_table_function as table,
};

/// The numbers are those of PySpark's `PythonEvalType`.
fn shape_of(evaluation: i32) -> Result<PythonShape> {
    Ok(match evaluation {
        100 | 101 | 200 | 250 => PythonShape::Scalar,
        204 | 251 => PythonShape::ScalarIterator,
        202 | 217 | 252 | 254 => PythonShape::Aggregate,
        0 | 1 | 201 | 205..=214 | 215 | 216 | 300..=302 => PythonShape::Rows,
        other => return Err(unsupported!("Python functions of evaluation type {other}")),
    })
}

impl Converter<'_> {
    pub fn python_function(
        &self,
        message: Option<proto::CommonInlineUserDefinedFunction>,
    ) -> Result<(Arc<PythonFunction>, Vec<Expr>)> {
        let message = required(message, "function")?;
        let Some(inline::Function::PythonUdf(python)) = message.function else {
            return Err(unsupported!("functions written in Scala or Java"));
        };
        let function = PythonFunction {
            name: message.function_name,
            pickled: python.command.as_ref().into(),
            evaluation: python.eval_type,
            shape: shape_of(python.eval_type)?,
            version: python.python_ver,
            returns: self.data_type(required(python.output_type, "result type")?)?,
            deterministic: message.deterministic,
        };
        Ok((Arc::new(function), self.expressions(message.arguments)?))
    }

    pub fn python_table(
        &self,
        message: proto::CommonInlineUserDefinedTableFunction,
    ) -> Result<(Arc<PythonFunction>, Vec<Expr>)> {
        let table::Function::PythonUdtf(python) = required(message.function, "function")?;
        let returns = python.return_type.map(|schema| self.schema(schema)).transpose()?;
        let function = PythonFunction {
            name: message.function_name,
            pickled: python.command.as_ref().into(),
            evaluation: python.eval_type,
            shape: shape_of(python.eval_type)?,
            version: python.python_ver,
            returns: returns.map_or(DataType::Null, DataType::structure),
            deterministic: message.deterministic,
        };
        Ok((Arc::new(function), self.expressions(message.arguments)?))
    }

    pub(super) fn map_partitions(&mut self, map: proto::MapPartitions) -> Result<PlanKind> {
        Ok(PlanKind::MapPartitions { function: self.python_function(map.func)?.0, input: self.input(map.input)? })
    }

    pub(super) fn group_map(&mut self, map: proto::GroupMap) -> Result<PlanKind> {
        let grouped = Grouped { input: self.input(map.input)?, keys: self.expressions(map.grouping_expressions)? };
        Ok(PlanKind::MapGroups { function: self.python_function(map.func)?.0, inputs: vec![grouped] })
    }

    pub(super) fn co_group_map(&mut self, map: proto::CoGroupMap) -> Result<PlanKind> {
        let first = Grouped { input: self.input(map.input)?, keys: self.expressions(map.input_grouping_expressions)? };
        let second = Grouped { input: self.input(map.other)?, keys: self.expressions(map.other_grouping_expressions)? };
        Ok(PlanKind::MapGroups { function: self.python_function(map.func)?.0, inputs: vec![first, second] })
    }
}
