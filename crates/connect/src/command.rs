//! Commands: SQL statements, views, writes and checkpoints.

use arrow::compute::concat_batches;
use firesteel::{SaveMode, Write};
use firesteel_plan::Expr;
use firesteel_sql::{Buckets, IfExists, Insert, Statement, TableDefinition, ViewDefinition, ViewScope};
use firesteel_types::{DataType, Result, unsupported};
use uuid::Uuid;

use crate::analyze::storage_level;
use crate::convert::{Converter, options};
use crate::decode::required;
use crate::execute::encode_batch;
use crate::proto::command::CommandType;
use crate::proto::execute_plan_response::{ResponseType, SqlCommandResult};
use crate::proto::relation::RelType;
use crate::proto::write_operation::save_table::TableSaveMethod;
use crate::proto::write_operation::{self, SaveType};
use crate::proto::write_operation_v2::Mode;
use crate::proto::{self, Relation};

impl Converter<'_> {
    pub fn command(&mut self, command: proto::Command) -> Result<Option<ResponseType>> {
        match required(command.command_type, "command")? {
            CommandType::SqlCommand(sql) => return self.sql_command(sql).map(Some),
            CommandType::CreateDataframeView(view) => self.create_view(view)?,
            CommandType::WriteOperation(write) => self.write(write)?,
            CommandType::WriteOperationV2(write) => self.write_to(write)?,
            CommandType::CheckpointCommand(checkpoint) => {
                let frame = self.frame(required(checkpoint.relation, "relation")?)?;
                let frame = match checkpoint.local {
                    true => frame.local_checkpoint(checkpoint.eager, storage_level(checkpoint.storage_level))?,
                    false => frame.checkpoint(checkpoint.eager)?,
                };
                let relation_id = Uuid::new_v4().to_string();
                self.client.frames.lock().insert(relation_id.clone(), frame);
                let relation = Some(proto::CachedRemoteRelation { relation_id });
                return Ok(Some(ResponseType::CheckpointCommandResult(proto::CheckpointCommandResult { relation })));
            }
            CommandType::RemoveCachedRemoteRelationCommand(remove) => {
                self.client.frames.lock().remove(&required(remove.relation, "relation")?.relation_id);
                // The client makes this call as a unary one, so it needs exactly one response.
                return Ok(Some(ResponseType::ResultComplete(Default::default())));
            }
            CommandType::GetResourcesCommand(_) => {
                return Ok(Some(ResponseType::GetResourcesCommandResult(Default::default())));
            }
            CommandType::RegisterFunction(it) => self.session.register_python(self.python_function(Some(it))?.0),
            CommandType::RegisterTableFunction(it) => self.session.register_python(self.python_table(it)?.0),
            CommandType::RegisterDataSource(_) => return Err(unsupported!("data sources written in Python")),
            CommandType::WriteStreamOperationStart(start) => return self.start_stream(start).map(Some),
            CommandType::StreamingQueryCommand(command) => return self.ask_query(command).map(Some),
            CommandType::StreamingQueryManagerCommand(command) => return self.ask_manager(command).map(Some),
            CommandType::StreamingQueryListenerBusCommand(_) => self.session.streams().dismiss_listeners(),
            CommandType::MlCommand(command) => return self.ml_command(command).map(Some),
            CommandType::MergeIntoTableCommand(merge) => self.merge_into(merge)?,
            CommandType::CreateResourceProfileCommand(_) => return Err(unsupported!("resource profiles")),
            CommandType::PipelineCommand(_) => return Err(unsupported!("declarative pipelines")),
            CommandType::ExecuteExternalCommand(_) | CommandType::Extension(_) => {
                return Err(unsupported!("extension commands"));
            }
        }
        Ok(None)
    }

    /// A query goes back as it came, to be run later. A command runs now, and its rows go back.
    #[allow(deprecated)]
    fn sql_command(&mut self, command: proto::SqlCommand) -> Result<ResponseType> {
        let proto::SqlCommand { sql: query, args, pos_args, named_arguments, pos_arguments, input } = command;
        let plain = RelType::Sql(proto::Sql { query, args, pos_args, named_arguments, pos_arguments });
        let mut relation = input.unwrap_or(Relation { common: None, rel_type: Some(plain) });
        let frame = self.frame(relation.clone())?;
        if self.ran_command {
            let batches = frame.execute()?;
            let rows = concat_batches(&batches.schema(), &batches.collect::<Result<Vec<_>>>()?)?;
            let schema = DataType::structure(frame.fields()).to_json().to_string();
            let local = proto::LocalRelation { data: Some(encode_batch(&rows)?), schema: Some(schema) };
            relation.rel_type = Some(RelType::LocalRelation(local));
        }
        Ok(ResponseType::SqlCommandResult(SqlCommandResult { relation: Some(relation) }))
    }

    fn create_view(&mut self, view: proto::CreateDataFrameViewCommand) -> Result<()> {
        let scope = if view.is_global { ViewScope::Global } else { ViewScope::Session };
        let if_exists = if view.replace { IfExists::Replace } else { IfExists::Fail };
        let query = self.relation(required(view.input, "input")?)?;
        let definition = ViewDefinition::temporary(self.name(&view.name)?, scope, if_exists, query);
        self.session.run(Statement::CreateView(Box::new(definition))).map(drop)
    }

    fn write(&mut self, request: proto::WriteOperation) -> Result<()> {
        let has_layout = request.bucket_by.is_some() || !request.clustering_columns.is_empty();
        if has_layout && !matches!(request.save_type, Some(SaveType::Table(_))) {
            return Err(unsupported!("bucketBy and clusterBy outside a table"));
        }
        let mode = match request.mode() {
            write_operation::SaveMode::Append => SaveMode::Append,
            write_operation::SaveMode::Overwrite => SaveMode::Overwrite,
            write_operation::SaveMode::Ignore => SaveMode::Ignore,
            write_operation::SaveMode::ErrorIfExists | write_operation::SaveMode::Unspecified => {
                SaveMode::ErrorIfExists
            }
        };
        let frame = self.frame(required(request.input, "input")?)?;
        let write = Write {
            format: request.source,
            options: options(request.options),
            partition_by: request.partitioning_columns,
            buckets: request.bucket_by.map(|it| Buckets {
                columns: it.bucket_column_names,
                sort_by: request.sort_column_names,
                count: it.num_buckets.max(0) as usize,
            }),
            mode,
        };
        match request.save_type {
            Some(SaveType::Table(table)) if table.save_method() == TableSaveMethod::InsertInto => {
                let (table, overwrite) = (self.name(&table.table_name)?, mode == SaveMode::Overwrite);
                let insert = Insert { options: write.options, ..Insert::new(table, overwrite, false, frame.plan()) };
                self.session.run(Statement::Insert(insert)).map(drop)
            }
            Some(SaveType::Table(table)) => frame.save_as_table(self.name(&table.table_name)?, write),
            Some(SaveType::Path(path)) => frame.save(Some(&path), &write),
            None => frame.save(None, &write),
        }
    }

    fn write_to(&mut self, request: proto::WriteOperationV2) -> Result<()> {
        let (mode, name) = (request.mode(), self.name(&request.table_name)?);
        let query = self.relation(required(request.input, "input")?)?;
        let if_exists = match mode {
            Mode::Append | Mode::Overwrite | Mode::OverwritePartitions => {
                let mut insert = Insert {
                    options: options(request.options),
                    ..Insert::new(name, mode != Mode::Append, true, query)
                };
                insert.replace_where = request.overwrite_condition.map(|it| self.condition(it)).transpose()?;
                insert.options.extend(
                    (mode == Mode::OverwritePartitions).then(|| ("partitionOverwriteMode".into(), "dynamic".into())),
                );
                return self.session.run(Statement::Insert(insert)).map(drop);
            }
            Mode::Create => IfExists::Fail,
            Mode::Replace => self.session.table_info(&name).map(|_| IfExists::Replace)?,
            Mode::CreateOrReplace => IfExists::Replace,
            Mode::Unspecified => return Err(unsupported!("writeTo with no mode")),
        };
        let column = |key| match key {
            Expr::Column { parts, .. } => Ok(parts.join(".")),
            _ => Err(unsupported!("partitioning by a transform")),
        };
        let table = TableDefinition {
            name,
            if_exists,
            format: request.provider,
            options: options(request.options),
            properties: options(request.table_properties),
            partition_by: self
                .expressions(request.partitioning_columns)?
                .into_iter()
                .map(column)
                .collect::<Result<_>>()?,
            query: Some(query),
            ..Default::default()
        };
        self.session.run(Statement::CreateTable(Box::new(table))).map(drop)
    }
}
