//! `SHOW` and `DESCRIBE`.

use firesteel_catalog::{Body, Properties};
use firesteel_plan::Name;
use firesteel_sql::{DEFAULT_KEY, Inspection, PartitionSpec};
use firesteel_types::{DataType, Field, Result, Value, bail, error, quote_if_needed};
use itertools::Itertools;

use super::describe::COLUMN_STATISTICS;
use crate::monitor::redacted;
use crate::schema::{column_definition, comment_clause, entry, sql_string};
use crate::scope::{Found, Scope};
use crate::view_schema::{ViewSchema, is_hidden};
use crate::{CATALOG, Frame, Session, TableInfo, TableKind, comment_of};

type Row = Vec<Option<String>>;

const DESCRIPTION: &[&str] = &["col_name", "data_type", "comment"];

fn row<const N: usize>(cells: [&str; N]) -> Row {
    cells.map(|cell| Some(cell.into())).into()
}

fn column_row(field: &Field) -> Row {
    vec![Some(field.name.to_string()), Some(field.data_type.to_string()), comment_of(field)]
}

impl Session {
    pub(super) fn inspect(&self, inspection: Inspection) -> Result<Frame> {
        match inspection {
            Inspection::Catalogs => self.strings(&["catalog"], [row([CATALOG])]),
            Inspection::CurrentDatabase => {
                self.strings(&["catalog", "namespace"], [row([CATALOG, &self.current_database()])])
            }
            Inspection::Databases { pattern } => self.strings(
                &["namespace"],
                self.databases(pattern.as_deref())?.iter().map(|database| row([&database.name])),
            ),
            Inspection::Tables { database, pattern } => {
                self.show_tables("tableName", self.tables(database.as_ref(), pattern.as_deref())?)
            }
            Inspection::Views { database, pattern } => {
                let mut views = self.tables(database.as_ref(), pattern.as_deref())?;
                views.retain(|table| matches!(table.kind, TableKind::View | TableKind::Temporary));
                self.show_tables("viewName", views)
            }
            Inspection::Columns(name) => {
                self.strings(&["col_name"], self.declared_columns(&name)?.iter().map(|it| row([&it.name])))
            }
            Inspection::Partitions { table, partition } => self.show_partitions(&table, &partition),
            Inspection::Properties { table, key } => self.show_properties(&table, key),
            Inspection::Functions { built_in, user_defined, pattern } => {
                let functions = self
                    .functions(pattern.as_deref())?
                    .into_iter()
                    .filter(|it| if it.built_in { built_in } else { user_defined });
                let full_name = |it: crate::FunctionInfo| {
                    it.database.map_or(it.name.clone(), |within| format!("{CATALOG}.{within}.{}", it.name))
                };
                self.strings(&["function"], functions.map(|function| vec![Some(full_name(function))]))
            }
            Inspection::CreateTable(name) => {
                self.strings(&["createtab_stmt"], [vec![Some(self.create_statement(&name)?)]])
            }
            Inspection::Database { name, extended } => self.show_database(&name, extended),
            Inspection::Table { name, extended, partition } => {
                if partition.is_empty() {
                    return self.strings(DESCRIPTION, self.describe_table(&name, extended)?);
                }
                let (mut rows, facts) = (self.describe_table(&name, false)?, self.partition_facts(&name, &partition)?);
                if extended {
                    let (table, blank) = (self.table_facts(&name)?, |title| [row(["", "", ""]), row([title, "", ""])]);
                    let of_table = |labels: [&'static str; 2]| table.iter().filter(move |it| labels.contains(&&*it.0));
                    let line = |(label, fact): &(String, String)| row([label, fact, ""]);
                    rows.extend(blank("# Detailed Partition Information"));
                    rows.extend(of_table(["Database", "Table"]).chain(&facts).map(line));
                    rows.extend(blank("# Storage Information"));
                    rows.extend(of_table(["Num Buckets", "Location"]).map(line));
                }
                self.strings(DESCRIPTION, rows)
            }
            Inspection::TableAsJson(name) => self.describe_as_json(&name),
            Inspection::TablesInFull { database, pattern, partition } => {
                self.show_tables_in_full(database.as_ref(), &pattern, &partition)
            }
            Inspection::Collations { pattern } => self.show_collations(pattern.as_deref()),
            Inspection::Column { table, column, extended } => {
                let (columns, name) = (self.declared_columns(&table)?, column.join("."));
                let missing =
                    || error!(Analysis, "UNRESOLVED_COLUMN.WITHOUT_SUGGESTION", "The table has no column `{name}`.");
                let cells = column_row(
                    columns.iter().find(|field| field.name.eq_ignore_ascii_case(&name)).ok_or_else(missing)?,
                );
                let rows =
                    DESCRIPTION.iter().zip(cells).map(|(label, cell)| row([label, cell.as_deref().unwrap_or("NULL")]));
                let statistics = COLUMN_STATISTICS.iter().filter(|_| extended).map(|label| row([label, "NULL"]));
                self.strings(&["info_name", "info_value"], rows.chain(statistics))
            }
            Inspection::Query(query) => self.strings(DESCRIPTION, self.frame(&query)?.fields().iter().map(column_row)),
            Inspection::Function(name) => {
                let function = self.function_info(&name)?;
                let plain = || vec![format!("Function: {}", function.name), format!("Usage: {}", function.description)];
                let lines = if function.built_in { None } else { self.describe_sql_function(&name)? };
                self.strings(&["function_desc"], lines.unwrap_or_else(plain).into_iter().map(|line| vec![Some(line)]))
            }
        }
    }

    fn declared_columns(&self, name: &Name) -> Result<Vec<Field>> {
        Ok(match Scope::new(self).require(name)? {
            Found::Temporary { view, .. } => view.fields.iter().map(Field::with_length_limits).collect(),
            Found::Saved(_, table) if ViewSchema::of(&table.properties).evolves() => self.table(name)?.fields(),
            Found::Saved(_, table) => table.columns.0.iter().map(Field::with_length_limits).collect(),
        })
    }

    fn show_tables(&self, title: &str, tables: Vec<TableInfo>) -> Result<Frame> {
        let columns = [("namespace", DataType::String), (title, DataType::String), ("isTemporary", DataType::Boolean)];
        let values = |table: TableInfo| {
            let (database, temporary) = (table.database.unwrap_or_default(), table.kind == TableKind::Temporary);
            vec![Value::String(database.into()), Value::String(table.name.into()), Value::Boolean(temporary)]
        };
        self.rows(
            columns.map(|(name, data_type)| Field::new(name, data_type, false)).into(),
            &Vec::from_iter(tables.into_iter().map(values)),
        )
    }

    fn show_partitions(&self, name: &Name, spec: &PartitionSpec) -> Result<Frame> {
        let table = self.stored(name)?;
        if table.storage.partition_by.is_empty() {
            bail!(
                Analysis,
                "INVALID_PARTITION_OPERATION.PARTITION_SCHEMA_IS_EMPTY",
                "{} is not partitioned.",
                table.address
            );
        }
        let partitions = table.partitions(&self.select_partitions(&table, spec)?)?;
        let names = partitions.iter().map(|partition| table.partition_name(&partition.values)).sorted();
        self.strings(&["partition"], names.map(|name| row([&name])))
    }

    fn show_properties(&self, name: &Name, key: Option<String>) -> Result<Frame> {
        let mut properties = if let Found::Saved(_, table) = Scope::new(self).require(name)? {
            table.properties
        } else {
            Properties::new()
        };
        properties.retain(|key, _| !is_hidden(key));
        if let Some(key) = key {
            let value = properties
                .remove(&key)
                .unwrap_or_else(|| format!("Table {} does not have property: {key}", name.join(".")));
            properties = [(key, value)].into();
        }
        self.strings(&["key", "value"], properties.iter().map(|(key, value)| row([key, redacted(key, value)])))
    }

    fn show_database(&self, name: &Name, extended: bool) -> Result<Frame> {
        let info = self.database_info(name)?;
        let mut rows = vec![
            ["Catalog Name", CATALOG],
            ["Namespace Name", &info.name],
            ["Comment", &info.comment],
            ["Location", &info.location],
        ];
        let properties = self.catalog()?.database(&info.name)?.properties;
        let pairs: Vec<_> = properties.iter().map(|(key, value)| format!("({key},{value})")).collect();
        let listed = if pairs.is_empty() { String::new() } else { format!("({})", pairs.join(", ")) };
        rows.extend(extended.then_some(["Properties", &listed]));
        self.strings(&["info_name", "info_value"], rows.into_iter().map(row))
    }

    pub(super) fn describe_table(&self, name: &Name, extended: bool) -> Result<Vec<Row>> {
        let (columns, info) = (self.declared_columns(name)?, self.table_info(name)?);
        let mut rows: Vec<_> = columns.iter().map(column_row).collect();
        if !info.partition_by.is_empty() {
            rows.extend([row(["# Partition Information", "", ""]), row(["# col_name", "data_type", "comment"])]);
            let key = |name: &String| columns.iter().find(|column| column.name.eq_ignore_ascii_case(name));
            rows.extend(info.partition_by.iter().filter_map(key).map(column_row));
        }
        let mut section = |title: &str, lines: Vec<Row>| {
            if !lines.is_empty() {
                rows.extend([row(["", "", ""]), row([title, "", ""])].into_iter().chain(lines));
            }
        };
        if let (Found::Saved(address, table), true) = (Scope::new(self).require(name)?, extended) {
            let mut facts = vec![
                ("Catalog", CATALOG.into()),
                ("Database", address.database.clone()),
                ("Table", address.name.clone()),
            ];
            facts.extend(
                [("Type", info.kind.name().into())]
                    .into_iter()
                    .chain(table.comment.map(|comment| ("Comment", comment))),
            );
            let shown = table.properties.iter().filter(|(key, _)| !is_hidden(key));
            let pairs = shown.map(|(key, value)| format!("{key}={}", redacted(key, value))).join(", ");
            let properties = (!pairs.is_empty()).then(|| ("Table Properties", format!("[{pairs}]")));
            match table.body {
                Body::View(saved) => facts.extend([("View Text", saved.text)].into_iter().chain(properties)),
                Body::Files(storage) => {
                    let location = self.table_folder(&address, &storage)?.url();
                    facts.push(("Provider", if storage.is_hive_table { "hive".into() } else { storage.format }));
                    if let Some(buckets) = storage.buckets {
                        let listed =
                            |names: &[String]| format!("[{}]", names.iter().map(|name| format!("`{name}`")).join(", "));
                        facts.extend([
                            ("Num Buckets", buckets.count.to_string()),
                            ("Bucket Columns", listed(&buckets.columns)),
                            ("Sort Columns", listed(&buckets.sort_by)),
                        ]);
                    }
                    facts.extend(properties.into_iter().chain([("Location", location)]));
                }
            }
            section("# Detailed Table Information", facts.iter().map(|(label, fact)| row([label, fact, ""])).collect());
        }
        let default =
            |field: &Field| Some(row([&field.name, &field.data_type.to_string(), &entry(field, DEFAULT_KEY)?]));
        section("# Column Default Values", columns.iter().filter_map(default).collect());
        Ok(rows)
    }

    fn create_statement(&self, name: &Name) -> Result<String> {
        let Found::Saved(address, table) = Scope::new(self).require(name)? else {
            bail!(Analysis, "EXPECT_PERMANENT_VIEW_NOT_TEMP", "`{}` is a temporary view.", name.join("."));
        };
        let block = |title: &str, lines: Vec<String>| {
            if lines.is_empty() { String::new() } else { format!("{title} (\n  {})\n", lines.join(",\n  ")) }
        };
        let pair = |key: &String, value: &String| format!("{} = {}", sql_string(key), sql_string(redacted(key, value)));
        let clause = |word: &str, text: &Option<String>| {
            text.as_ref().map(|text| format!("{word} {}\n", sql_string(text))).unwrap_or_default()
        };
        let comment = clause("COMMENT", &table.comment);
        let properties = block(
            "TBLPROPERTIES",
            table.properties.iter().filter(|(key, _)| !is_hidden(key)).map(|(key, value)| pair(key, value)).collect(),
        );
        let quoted = |name: &str| quote_if_needed(name).into_owned();
        Ok(match &table.body {
            Body::View(saved) => {
                let head = block(
                    &format!("CREATE VIEW {}.{}", address.database, address.name),
                    table.columns.0.iter().map(|it| quoted(&it.name) + &comment_clause(it)).collect(),
                );
                let mode = ViewSchema::of(&table.properties).mode;
                format!("{head}{comment}{properties}WITH SCHEMA {mode}\nAS {}\n", saved.text)
            }
            Body::Files(storage) => {
                let head = block(
                    &format!("CREATE TABLE {}", address.parts().join(".")),
                    table.columns.0.iter().map(column_definition).collect(),
                );
                let options = block("OPTIONS", storage.options.iter().map(|(key, value)| pair(key, value)).collect());
                let keys: Vec<_> = storage.partition_by.iter().map(|name| quoted(name)).collect();
                let partitions =
                    if keys.is_empty() { String::new() } else { format!("PARTITIONED BY ({})\n", keys.join(", ")) };
                let buckets = storage.buckets.iter().map(|buckets| {
                    let [columns, order] = [&buckets.columns, &buckets.sort_by]
                        .map(|names| names.iter().map(|name| quoted(name)).join(", "));
                    let sorted = if order.is_empty() { order } else { format!("SORTED BY ({order})\n") };
                    format!("CLUSTERED BY ({columns})\n{sorted}INTO {} BUCKETS\n", buckets.count)
                });
                let partitions = partitions + &buckets.collect::<String>();
                format!(
                    "{head}USING {}\n{options}{partitions}{comment}{}{properties}",
                    storage.format,
                    clause("LOCATION", &storage.location)
                )
            }
        })
    }
}
