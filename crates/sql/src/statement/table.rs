//! Statements on tables: creating, altering, filling and caching them.

use std::sync::Arc;

use firesteel_plan::Plan;
use firesteel_types::{Result, unsupported};

use super::definition::DATABASE;
use super::{Alteration, Buckets, Insert, PartitionSpec, Statement, TableDefinition};
use crate::parser::Parser;

impl Parser<'_> {
    pub(super) fn create_table(&mut self, replace: bool) -> Result<Statement> {
        let mut table =
            TableDefinition { if_exists: self.if_exists(replace)?, name: self.name()?, ..Default::default() };
        table.like = self.after("LIKE", Self::name)?;
        if self.is("(") && !self.starts_query(1) {
            table.columns = self.enclosed_list(|parser| parser.field(false))?;
        }
        while self.table_clause(&mut table)? {}
        let start = self.at;
        if self.eat("AS") || self.starts_query(0) {
            table.query = Some(self.query()?);
            if !table.columns.is_empty() {
                return Err(self.not_allowed(start, "A table made from a query takes its columns from the query."));
            }
        }
        Ok(Statement::CreateTable(Box::new(table)))
    }

    /// False when no clause comes next.
    fn table_clause(&mut self, table: &mut TableDefinition) -> Result<bool> {
        if self.is_any_at(0, &["STORED AS INPUTFORMAT", "ROW FORMAT SERDE", "SKEWED BY", "STORED BY"]) {
            return Err(unsupported!(
                "a table with a SerDe, an input format or a storage handler of its own, or SKEWED BY"
            ));
        } else if let Some(is_hive) = self.choose(&[("USING", false), ("STORED AS", true)]) {
            (table.format, table.is_hive_table) = (Some(self.name()?.join(".")), is_hive);
        } else if self.eat("ROW FORMAT DELIMITED") {
            self.delimiters(table)?;
        } else if self.eat("OPTIONS") {
            table.options = self.properties()?;
        } else if self.eat("PARTITIONED BY") {
            table.partition_by = self.enclosed_list(|parser| {
                if parser.is_at(1, "(") {
                    return Err(unsupported!("partitioning by a transform"));
                } else if parser.is_any_at(1, &[",", ")"]) {
                    return parser.identifier();
                }
                let column = parser.field(false)?;
                table.columns.push(column.clone());
                Ok(column.name.to_string())
            })?;
        } else if self.eat("LOCATION") {
            table.location = Some(self.string()?);
        } else if self.eat("COMMENT") {
            table.comment = Some(self.string()?);
        } else if self.eat("TBLPROPERTIES") {
            table.properties.extend(self.properties()?);
        } else if self.eat("DEFAULT COLLATION") {
            table.properties.push(self.default_collation()?);
        } else if self.eat("CLUSTER BY") {
            // Clustering only tunes Spark's planner, and changes no answer.
            self.enclosed_list(Self::name)?;
        } else if self.eat("CLUSTERED BY") {
            let ascending = |parser: &mut Self| parser.identifier().inspect(|_| _ = parser.eat("ASC"));
            let (columns, sort_by) =
                (self.identifiers()?, self.after("SORTED BY", |parser| parser.enclosed_list(ascending))?);
            let count = self.expect("INTO").and_then(|()| self.integer())?;
            self.expect("BUCKETS")?;
            table.buckets = Some(Buckets { columns, sort_by: sort_by.unwrap_or_default(), count });
        } else {
            return Ok(false);
        }
        Ok(true)
    }

    fn delimiters(&mut self, table: &mut TableDefinition) -> Result<()> {
        let properties = [
            ("FIELDS TERMINATED BY", "field.delim"),
            ("ESCAPED BY", "escape.delim"),
            // Hive 2 misspells it, and later versions still know that spelling.
            ("COLLECTION ITEMS TERMINATED BY", "colelction.delim"),
            ("MAP KEYS TERMINATED BY", "mapkey.delim"),
            ("LINES TERMINATED BY", "line.delim"),
            ("NULL DEFINED AS", "serialization.null.format"),
        ];
        while let Some(key) = self.choose(&properties) {
            table.options.push((key.into(), self.string()?));
        }
        table.format.get_or_insert_with(|| "textfile".into());
        table.is_hive_table = true;
        Ok(())
    }

    /// A comment is set as the property of that name.
    pub(super) fn comment_on(&mut self) -> Result<Statement> {
        self.expect("COMMENT ON")?;
        let is_database = self.eat_any(DATABASE);
        let name = if is_database { self.name()? } else { self.expect("TABLE").and_then(|()| self.name())? };
        self.expect("IS")?;
        let properties = vec![("comment".into(), if self.eat("NULL") { String::new() } else { self.string()? })];
        Ok(match is_database {
            true => Statement::AlterDatabase { name, properties },
            false => Statement::Alter { name, change: Alteration::SetProperties(properties) },
        })
    }

    pub(super) fn alter(&mut self) -> Result<Statement> {
        self.expect("ALTER")?;
        if self.eat_any(DATABASE) {
            let name = self.name()?;
            if self.eat("DEFAULT COLLATION") {
                return Ok(Statement::AlterDatabase { name, properties: vec![self.default_collation()?] });
            }
            if !self.eat_any(&["SET DBPROPERTIES", "SET PROPERTIES"]) {
                return Err(unsupported!("this form of ALTER DATABASE"));
            }
            return Ok(Statement::AlterDatabase { name, properties: self.properties()? });
        }
        if !self.eat("VIEW") {
            self.expect("TABLE")?;
        }
        let name = self.name()?;
        if self.eat("RECOVER PARTITIONS") {
            return Ok(Statement::Repair(name));
        }
        Ok(Statement::Alter { name, change: self.alteration()? })
    }

    fn alteration(&mut self) -> Result<Alteration> {
        Ok(if self.eat("RENAME TO") {
            Alteration::Rename(self.name()?)
        } else if self.eat_any(&["ADD COLUMNS", "ADD COLUMN"]) {
            let column = |parser: &mut Self| parser.field(false);
            Alteration::AddColumns(if self.is("(") { self.enclosed_list(column)? } else { self.list(column)? })
        } else if self.eat("SET TBLPROPERTIES") {
            Alteration::SetProperties(self.properties()?)
        } else if self.eat_any(&["UNSET TBLPROPERTIES IF EXISTS", "UNSET TBLPROPERTIES"]) {
            Alteration::UnsetProperties(self.enclosed_list(Self::property_key)?)
        } else if self.eat("DEFAULT COLLATION") {
            Alteration::SetProperties(vec![self.default_collation()?])
        } else if self.eat("WITH SCHEMA") {
            Alteration::SetProperties(vec![self.schema_mode(true)?])
        } else if self.eat("ADD CONSTRAINT") {
            let name = self.identifier().and_then(|name| self.expect("CHECK").map(|()| name))?;
            Alteration::AddConstraint { name, check: self.enclosed(Self::condition)?.text }
        } else if self.eat("DROP CONSTRAINT") {
            Alteration::DropConstraint { if_exists: self.eat("IF EXISTS"), name: self.identifier()? }
        } else if self.is("PARTITION") && self.is_at(self.past(1), "RENAME TO") {
            let from = self.partition_spec()?;
            Alteration::RenamePartition { from, to: self.expect("RENAME TO").and_then(|()| self.partition_spec())? }
        } else if self.eat("SET LOCATION") {
            Alteration::SetLocation(self.string()?)
        } else if self.is_any_at(0, &["ADD PARTITION", "ADD IF"]) && self.eat("ADD") {
            Alteration::AddPartitions { if_not_exists: self.eat("IF NOT EXISTS"), partitions: self.partition_specs()? }
        } else if self.is_any_at(0, &["DROP PARTITION", "DROP IF"]) && self.eat("DROP") {
            let if_exists = self.eat("IF EXISTS");
            Alteration::DropPartitions {
                if_exists,
                partitions: self.partition_specs()?.into_iter().map(|(spec, _)| spec).collect(),
            }
        } else if self.eat_any(&["ALTER", "CHANGE"]) {
            self.eat("COLUMN");
            self.column_alteration()?
        } else if self.eat("AS") || self.starts_query(0) {
            let (query, text) = self.with_text(Self::query)?;
            Alteration::Query { query, text }
        } else if self.is_identifier(0) {
            return Err(unsupported!("ALTER with {} {}", self.keyword(), self.word(1).to_ascii_uppercase()));
        } else {
            return Err(self.expected("a change"));
        })
    }

    fn column_alteration(&mut self) -> Result<Alteration> {
        let (start, column) = (self.at, self.identifier()?);
        if self.eat("COMMENT") {
            Ok(Alteration::CommentColumn { column, comment: self.string()? })
        } else if self.eat("SET DEFAULT") {
            Ok(Alteration::DefaultColumn { column, default: Some(self.with_text(Self::expression)?.1) })
        } else if self.eat("DROP DEFAULT") {
            Ok(Alteration::DefaultColumn { column, default: None })
        } else if self.eat("TYPE") {
            Ok(Alteration::TypeColumn { column, data_type: self.data_type()? })
        } else if self.ends_at(0) {
            Err(self.not_allowed(start, "Say what to change about the column."))
        } else {
            Err(unsupported!("changing more of a column than its comment or its default"))
        }
    }

    fn partition_specs(&mut self) -> Result<Vec<(PartitionSpec, Option<String>)>> {
        let mut partitions = Vec::new();
        while self.is("PARTITION") {
            partitions.push((self.partition_spec()?, self.after("LOCATION", Self::string)?));
            self.eat_any(&[",", "PURGE"]);
        }
        Ok(partitions)
    }

    pub(super) fn insert(&mut self, query: &dyn Fn(&mut Self) -> Result<Arc<Plan>>) -> Result<Statement> {
        self.expect("INSERT")?;
        let overwrite =
            self.choose(&[("OVERWRITE", true), ("INTO", false)]).ok_or_else(|| self.expected("INTO or OVERWRITE"))?;
        if overwrite && self.eat_any(&["DIRECTORY", "LOCAL DIRECTORY"]) {
            let path = self.is_string(0).then(|| self.string()).transpose()?;
            self.expect("USING")?;
            let format = self.name()?.join(".");
            let options = self.after("OPTIONS", Self::properties)?.unwrap_or_default();
            let named = options.iter().find(|(key, _)| key.eq_ignore_ascii_case("path")).map(|(_, path)| path.clone());
            let path = path.or(named).ok_or_else(|| self.expected("a path"))?;
            return Ok(Statement::InsertDirectory { path, format, options, query: query(self)? });
        }
        self.eat("TABLE");
        let (table, partition) = (self.name()?, self.partition_spec()?);
        let replace_where = self.after("REPLACE WHERE", Self::condition)?;
        if self.is_any_at(0, &["IF NOT EXISTS", "REPLACE"]) {
            return Err(unsupported!("INSERT with IF NOT EXISTS, REPLACE ON or REPLACE USING"));
        }
        let by_name = self.eat("BY NAME");
        let columns = if self.is("(") && !self.starts_query(1) { self.identifiers()? } else { Vec::new() };
        let insert = Insert::new(table, overwrite || replace_where.is_some(), by_name, query(self)?);
        Ok(Statement::Insert(Insert { partition, columns, replace_where, ..insert }))
    }

    pub(super) fn maintenance(&mut self) -> Result<Statement> {
        if self.eat("CACHE") {
            let lazy = self.eat("LAZY");
            self.expect("TABLE")?;
            let name = self.name()?;
            let options = self.after("OPTIONS", Self::properties)?.unwrap_or_default();
            let level =
                options.into_iter().find(|(key, _)| key.eq_ignore_ascii_case("storageLevel")).map(|(_, level)| level);
            let query = (self.eat("AS") || self.starts_query(0)).then(|| self.query()).transpose()?;
            Ok(Statement::Cache { name, lazy, level, query })
        } else if self.eat("UNCACHE TABLE") {
            Ok(Statement::Uncache { if_exists: self.eat("IF EXISTS"), name: self.name()? })
        } else if self.eat("TRUNCATE TABLE") {
            Ok(Statement::Truncate { name: self.name()?, partition: self.partition_spec()? })
        } else if self.eat_any(&["MSCK REPAIR TABLE", "REPAIR TABLE"]) {
            let name = self.name()?;
            // A listed partition whose folder is gone has no rows, so leaving it changes no answer.
            self.eat_any(&["ADD PARTITIONS", "SYNC PARTITIONS"]);
            Ok(if self.eat("DROP PARTITIONS") { Statement::Refresh(name) } else { Statement::Repair(name) })
        } else if self.eat_any(&["REFRESH TABLE", "ANALYZE TABLE"]) {
            let name = self.name()?;
            // Statistics are read from the files at each query, so the options change nothing.
            self.raw_rest();
            Ok(Statement::Refresh(name))
        } else if self.eat("REFRESH") {
            Ok(Statement::RefreshPath(if self.is_string(0) { self.string()? } else { self.raw_rest().into() }))
        } else {
            self.expect("CLEAR CACHE").map(|()| Statement::ClearCache)
        }
    }
}
