//! The longer descriptions: of a table as text or as JSON, of a column, and of a function written in SQL.

use firesteel_analyzer::{Environment, FunctionBody};
use firesteel_plan::{Expr, Function, Name, PlanKind};
use firesteel_sql::PartitionSpec;
use firesteel_types::{DataType, Field, Result, Value, bail};
use itertools::Itertools;
use serde_json::{Map, Value as Json, json};

use crate::scope::Scope;
use crate::{CATALOG, Frame, Session, TableInfo, TableKind, comment_of, matches_pattern, schema_tree};

/// What `DESCRIBE EXTENDED` shows of a column after its comment. Queries read them from the files, so none is kept.
pub(super) const COLUMN_STATISTICS: [&str; 7] =
    ["min", "max", "num_nulls", "distinct_count", "avg_col_len", "max_col_len", "histogram"];

fn full_name(table: &TableInfo) -> Name {
    table.database.iter().chain([&table.name]).cloned().collect()
}

fn type_json(data_type: &DataType) -> Json {
    match data_type {
        DataType::Array(element, nulls) => {
            json!({"name": "array", "element_type": type_json(element), "element_nullable": nulls})
        }
        DataType::Map(key, value, nulls) => {
            json!({"name": "map", "key_type": type_json(key), "value_type": type_json(value), "value_nullable": nulls})
        }
        DataType::Struct(fields) => json!({"name": "struct", "fields": fields.iter().map(field_json).collect_vec()}),
        DataType::Decimal(precision, scale) => json!({"name": "decimal", "precision": precision, "scale": scale}),
        DataType::Collated(collation) => json!({"name": "string", "collation": collation.to_string()}),
        DataType::String | DataType::Char(_) | DataType::Varchar(_) => {
            json!({"name": "string", "collation": "UTF8_BINARY"})
        }
        DataType::Timestamp => json!({"name": "timestamp_ltz"}),
        other => json!({"name": other.to_string()}),
    }
}

fn field_json(field: &Field) -> Json {
    let mut described = json!({"name": &*field.name, "type": type_json(&field.data_type), "nullable": field.nullable});
    if let Some(comment) = comment_of(field) {
        described["comment"] = comment.into();
    }
    described
}

/// A line for each field, with the types under each other.
fn aligned(label: &str, fields: &[Field]) -> Vec<String> {
    let width = fields.iter().map(|field| field.name.chars().count()).max().unwrap_or(0);
    let labels = std::iter::once(label).chain(std::iter::repeat(""));
    let lines =
        labels.zip(fields).map(|(label, field)| format!("{label:9} {:width$} {}", field.name, field.data_type.sql()));
    if fields.is_empty() { vec![format!("{label:9} ()")] } else { lines.collect() }
}

impl Session {
    /// The labelled lines that `DESCRIBE EXTENDED` has after the columns.
    pub(super) fn table_facts(&self, name: &Name) -> Result<Vec<(String, String)>> {
        let rows = self
            .describe_table(name, true)?
            .into_iter()
            .filter_map(|row| row.into_iter().flatten().next_tuple::<(_, _)>());
        let details = rows.skip_while(|(label, _)| label != "# Detailed Table Information").skip(1);
        Ok(details.take_while(|(label, _)| !label.is_empty()).collect())
    }

    pub(super) fn partition_facts(&self, name: &Name, spec: &PartitionSpec) -> Result<Vec<(String, String)>> {
        let table = self.stored(name)?;
        let partition = self.existing_partitions(&table, spec, false)?.swap_remove(0);
        let values = table.storage.partition_by.iter().zip(self.whole_partition(&table, spec)?);
        let values =
            values.map(|(column, value)| format!("{column}={}", value.as_deref().unwrap_or("null"))).join(", ");
        Ok(vec![("Partition Values".into(), format!("[{values}]")), ("Location".into(), partition.location)])
    }

    pub(super) fn show_tables_in_full(
        &self,
        database: Option<&Name>,
        pattern: &str,
        partition: &PartitionSpec,
    ) -> Result<Frame> {
        let named = database.into_iter().flatten().cloned().chain([pattern.into()]).collect();
        let of_partition = (!partition.is_empty()).then(|| self.partition_facts(&named, partition)).transpose()?;
        let lines =
            |facts: &[(String, String)]| facts.iter().map(|(label, fact)| format!("{label}: {fact}\n")).join("");
        let row = |table: TableInfo| {
            let name = full_name(&table);
            let facts = match table.kind {
                TableKind::Temporary => vec![("Table".into(), table.name.clone()), ("Type".into(), "VIEW".into())],
                _ => self.table_facts(&name)?,
            };
            let information = match &of_partition {
                Some(facts) => lines(facts),
                None => format!("{}Schema: {}\n", lines(&facts), schema_tree(&self.table(&name)?.fields(), None)),
            };
            let [database, name, information] =
                [table.database.unwrap_or_default(), table.name, information].map(|text| Value::String(text.into()));
            Ok(vec![database, name, Value::Boolean(table.kind == TableKind::Temporary), information])
        };
        let field =
            |name| Field::new(name, if name == "isTemporary" { DataType::Boolean } else { DataType::String }, false);
        let rows = self.tables(database, Some(pattern))?.into_iter().map(row).collect::<Result<Vec<_>>>()?;
        self.rows(["namespace", "tableName", "isTemporary", "information"].map(field).into(), &rows)
    }

    pub(super) fn describe_as_json(&self, name: &Name) -> Result<Frame> {
        let (table, mut described) = (self.table_info(name)?, Map::new());
        let mut add = |key: &str, value: Json| drop(described.insert(key.into(), value));
        if let Some(database) = &table.database {
            add("table_name", json!(table.name));
            add("catalog_name", json!(CATALOG));
            add("namespace", json!([database]));
            add("schema_name", json!(database));
        }
        add("columns", self.table(name)?.fields().iter().map(field_json).collect());
        for (label, fact) in self.table_facts(name)? {
            if !["Catalog", "Database", "Table", "Table Properties"].contains(&label.as_str()) {
                add(&label.to_lowercase().replace(' ', "_"), json!(fact));
            }
        }
        if !table.partition_by.is_empty() {
            add("partition_columns", json!(table.partition_by));
        }
        self.strings(&["json_metadata"], [vec![Some(Json::Object(described).to_string())]])
    }

    pub(super) fn show_collations(&self, pattern: Option<&str>) -> Result<Frame> {
        let input = PlanKind::TableFunction(Function { name: "collations".into(), ..Function::default() }).plan();
        let named = |name: &str| vec![name.to_owned()];
        let columns =
            vec![Expr::Star { qualifier: Vec::new(), except: vec![named("CATALOG"), named("SCHEMA")], plan_id: None }];
        let wanted = firesteel_types::Collation::all()
            .map(|collation| collation.to_string())
            .filter(|name| matches_pattern(pattern, name));
        let names = [Expr::column("NAME"), Expr::literal("")].into_iter().chain(wanted.map(Expr::literal));
        let input = PlanKind::Filter { input, condition: Expr::call("in", names) }.plan();
        self.frame(&PlanKind::Project { input, columns }.plan())
    }

    /// The lines of `DESCRIBE FUNCTION`, if the function is written in SQL.
    pub(super) fn describe_sql_function(&self, name: &Name) -> Result<Option<Vec<String>>> {
        let Some(function) = Scope::new(self).function(&name.join("."))? else { return Ok(None) };
        let result = self.frame(&super::function::trial_call(&function))?.fields();
        let (kind, returns) = match (&function.body, result.first()) {
            (FunctionBody::Table(..), _) => ("TABLE", aligned("Returns:", &result)),
            (_, Some(value)) => ("SCALAR", vec![format!("Returns:  {}", value.data_type.sql())]),
            (_, None) => bail!(Analysis, "UNRESOLVED_ROUTINE", "`{}` gives nothing.", function.name),
        };
        let parameters = function.parameters.iter().map(|(field, _)| field.clone()).collect_vec();
        let head = vec![format!("Function: {}", function.name), format!("Type:     {kind}")];
        Ok(Some([head, aligned("Input:", &parameters), returns].concat()))
    }
}
