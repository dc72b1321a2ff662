//! `spark.catalog`. Clients read these results by position, so the order of the columns is the contract.

use firesteel::{DatabaseInfo, Frame, FunctionInfo, TableInfo, TableKind};
use firesteel_plan::{Name, PlanKind};
use firesteel_sql::{IfExists, Inspection, SessionCommand, Statement, TableDefinition};
use firesteel_types::{DataType, ErrorClass, Field, Result, Value};

use crate::analyze::storage_level;
use crate::convert::{Converter, options};
use crate::decode::required;
use crate::proto::catalog::CatType;
use crate::proto::{self, CreateTable};

fn text(value: impl Into<std::sync::Arc<str>>) -> Value {
    Value::String(value.into())
}

fn optional(value: Option<String>) -> Value {
    value.map_or(Value::Null, text)
}

/// The catalog and the namespace of something that is in this database, or temporary.
fn place(database: Option<String>) -> [Value; 2] {
    let catalog = database.as_ref().filter(|name| *name != firesteel::GLOBAL_VIEWS).map(|_| firesteel::CATALOG.into());
    [optional(catalog), Value::Array(database.into_iter().map(text).collect())]
}

impl Converter<'_> {
    pub fn catalog(&mut self, request: proto::Catalog) -> Result<Frame> {
        let session = self.session.clone();
        let request = required(request.cat_type, "catalog call")?;
        match &request {
            CatType::CurrentCatalog(_) => self.single(DataType::String, text(firesteel::CATALOG)),
            CatType::CurrentDatabase(_) => self.single(DataType::String, text(session.current_database())),
            CatType::ListCatalogs(list) => {
                let shown = firesteel::matches_pattern(list.pattern.as_deref(), firesteel::CATALOG);
                self.table(
                    &["name", "description"],
                    &[],
                    Vec::from_iter(shown.then(|| vec![text(firesteel::CATALOG), Value::Null])),
                )
            }
            CatType::ListDatabases(list) => self.databases(session.databases(list.pattern.as_deref())?),
            CatType::GetDatabase(get) => self.databases(vec![session.database_info(&self.name(&get.db_name)?)?]),
            CatType::DatabaseExists(asked) => self.exists(session.database_info(&self.name(&asked.db_name)?)),
            CatType::ListTables(list) => {
                self.tables(session.tables(self.database(&list.db_name)?.as_ref(), list.pattern.as_deref())?)
            }
            CatType::ListViews(list) => {
                let all = session.tables(self.database(&list.db_name)?.as_ref(), list.pattern.as_deref())?;
                self.tables(
                    all.into_iter()
                        .filter(|table| matches!(table.kind, TableKind::View | TableKind::Temporary))
                        .collect(),
                )
            }
            CatType::GetTable(get) => {
                self.tables(vec![session.table_info(&self.within(&get.db_name, &get.table_name)?)?])
            }
            CatType::TableExists(asked) => {
                self.exists(session.table_info(&self.within(&asked.db_name, &asked.table_name)?))
            }
            CatType::ListColumns(list) => self.columns(&self.within(&list.db_name, &list.table_name)?),
            CatType::ListFunctions(list) => self.functions(session.functions(list.pattern.as_deref())?),
            CatType::GetFunction(get) => {
                self.functions(vec![session.function_info(&self.within(&get.db_name, &get.function_name)?)?])
            }
            CatType::FunctionExists(asked) => {
                self.exists(session.function_info(&self.within(&asked.db_name, &asked.function_name)?))
            }
            CatType::DropTempView(view) => self.flag(session.drop_view(&view.view_name, false)),
            CatType::DropGlobalTempView(view) => self.flag(session.drop_view(&view.view_name, true)),
            CatType::IsCached(asked) => {
                self.flag(session.table(&self.name(&asked.table_name)?)?.storage_level().is_some())
            }
            CatType::CacheTable(cache) => {
                session.persist_table(&self.name(&cache.table_name)?, storage_level(cache.storage_level))?;
                session.frame(&PlanKind::empty(&[]).plan())
            }
            CatType::CreateTable(create) => self.create_table(create.clone()),
            CatType::CreateExternalTable(create) => {
                let proto::CreateExternalTable { table_name, path, source, schema, options } = create.clone();
                self.create_table(CreateTable { table_name, path, source, schema, options, description: None })
            }
            _ => session.run(self.catalog_statement(request)?),
        }
    }

    /// For the calls that SQL can say.
    fn catalog_statement(&self, request: CatType) -> Result<Statement> {
        Ok(match request {
            CatType::SetCurrentDatabase(set) => Statement::Session(SessionCommand::Use(self.name(&set.db_name)?)),
            CatType::SetCurrentCatalog(set) => Statement::Session(SessionCommand::UseCatalog(set.catalog_name)),
            CatType::UncacheTable(it) => Statement::Uncache { name: self.name(&it.table_name)?, if_exists: false },
            CatType::ClearCache(_) => Statement::ClearCache,
            CatType::RefreshTable(proto::RefreshTable { table_name })
            | CatType::RecoverPartitions(proto::RecoverPartitions { table_name })
            | CatType::AnalyzeTable(proto::AnalyzeTable { table_name, .. }) => {
                Statement::Refresh(self.name(&table_name)?)
            }
            CatType::RefreshByPath(it) => Statement::RefreshPath(it.path),
            CatType::DropTable(it) => {
                Statement::Drop { name: self.name(&it.table_name)?, is_view: false, if_exists: it.if_exists }
            }
            CatType::DropView(it) => {
                Statement::Drop { name: self.name(&it.view_name)?, is_view: true, if_exists: it.if_exists }
            }
            CatType::CreateDatabase(it) => Statement::CreateDatabase {
                name: self.name(&it.db_name)?,
                if_exists: if it.if_not_exists { IfExists::Ignore } else { IfExists::Fail },
                location: None,
                comment: None,
                properties: options(it.properties),
            },
            CatType::DropDatabase(it) => {
                Statement::DropDatabase { name: self.name(&it.db_name)?, if_exists: it.if_exists, cascade: it.cascade }
            }
            CatType::TruncateTable(it) => {
                Statement::Truncate { name: self.name(&it.table_name)?, partition: Vec::new() }
            }
            CatType::ListPartitions(it) => {
                Statement::Inspect(Inspection::Partitions { table: self.name(&it.table_name)?, partition: Vec::new() })
            }
            CatType::GetTableProperties(it) => {
                Statement::Inspect(Inspection::Properties { table: self.name(&it.table_name)?, key: None })
            }
            CatType::GetCreateTableString(it) => {
                Statement::Inspect(Inspection::CreateTable(self.name(&it.table_name)?))
            }
            _ => return required(None, "catalog call"),
        })
    }

    fn create_table(&self, create: CreateTable) -> Result<Frame> {
        let name = self.name(&create.table_name)?;
        let table = TableDefinition {
            name: name.clone(),
            columns: create.schema.map(|schema| self.schema(schema)).transpose()?.unwrap_or_default(),
            format: create.source,
            options: options(create.options),
            location: create.path,
            comment: create.description,
            ..Default::default()
        };
        self.session.run(Statement::CreateTable(Box::new(table)))?;
        self.session.table(&name)
    }

    fn database(&self, name: &Option<String>) -> Result<Option<Name>> {
        name.as_deref().map(|name| self.name(name)).transpose()
    }

    fn within(&self, database: &Option<String>, name: &str) -> Result<Name> {
        database.as_ref().map_or_else(|| self.name(name), |database| Ok(vec![database.clone(), name.into()]))
    }

    /// Columns are strings, but for those that `typed` names.
    fn table(&self, names: &[&str], typed: &[(&str, DataType)], rows: Vec<Vec<Value>>) -> Result<Frame> {
        let field = |name: &&str| {
            Field::new(
                *name,
                typed.iter().find(|(known, _)| known == name).map_or(DataType::String, |(_, it)| it.clone()),
                true,
            )
        };
        self.session.rows(names.iter().map(field).collect(), &rows)
    }

    fn single(&self, data_type: DataType, value: Value) -> Result<Frame> {
        self.table(&["value"], &[("value", data_type)], vec![vec![value]])
    }

    fn flag(&self, value: bool) -> Result<Frame> {
        self.single(DataType::Boolean, Value::Boolean(value))
    }

    fn exists<T>(&self, lookup: Result<T>) -> Result<Frame> {
        match lookup {
            Err(failure) if failure.class() != ErrorClass::Analysis => Err(failure),
            lookup => self.flag(lookup.is_ok()),
        }
    }

    fn databases(&self, databases: Vec<DatabaseInfo>) -> Result<Frame> {
        let row = |it: DatabaseInfo| vec![text(it.name), text(firesteel::CATALOG), text(it.comment), text(it.location)];
        self.table(&["name", "catalog", "description", "locationUri"], &[], databases.into_iter().map(row).collect())
    }

    fn placed(&self, fifth: &str, rows: Vec<Vec<Value>>) -> Result<Frame> {
        let typed = [("namespace", DataType::array(DataType::String, true)), ("isTemporary", DataType::Boolean)];
        self.table(&["name", "catalog", "namespace", "description", fifth, "isTemporary"], &typed, rows)
    }

    fn tables(&self, tables: Vec<TableInfo>) -> Result<Frame> {
        let row = |it: TableInfo| {
            let [catalog, namespace] = place(it.database);
            vec![
                text(it.name),
                catalog,
                namespace,
                optional(it.comment),
                text(it.kind.name()),
                Value::Boolean(it.kind == TableKind::Temporary),
            ]
        };
        self.placed("tableType", tables.into_iter().map(row).collect())
    }

    fn functions(&self, functions: Vec<FunctionInfo>) -> Result<Frame> {
        let row = |it: FunctionInfo| {
            let (temporary, [catalog, namespace]) = (it.database.is_none(), place(it.database));
            let namespace = if temporary { Value::Null } else { namespace };
            vec![text(it.name), catalog, namespace, text(it.description), Value::Null, Value::Boolean(temporary)]
        };
        self.placed("className", functions.into_iter().map(row).collect())
    }

    fn columns(&self, name: &Name) -> Result<Frame> {
        let firesteel::TableInfo { partition_by, bucket_by, .. } = self.session.table_info(name)?;
        let row = |field: Field| {
            let [is_partition, is_bucket] =
                [&partition_by, &bucket_by].map(|names| names.iter().any(|name| **name == *field.name));
            let mut row = vec![
                text(field.name.clone()),
                optional(firesteel::comment_of(&field)),
                text(field.data_type.to_string()),
            ];
            row.extend([field.nullable, is_partition, is_bucket, false].map(Value::Boolean));
            row
        };
        let names = ["name", "description", "dataType", "nullable", "isPartition", "isBucket", "isCluster"];
        let typed: Vec<_> = names[3..].iter().map(|name| (*name, DataType::Boolean)).collect();
        self.table(&names, &typed, self.session.table(name)?.fields().into_iter().map(row).collect())
    }
}
