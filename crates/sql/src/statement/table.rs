//! Statements on tables: creating, altering, filling and caching them.

use std::sync::Arc;

use firesteel_plan::Plan;
use firesteel_types::{Result, unsupported};

use super::definition::DATABASE;
use super::{Alteration, Insert, PartitionSpec, Statement, TableDefinition};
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
        if self.eat_any(&["USING", "STORED AS"]) {
            table.format = Some(self.name()?.join("."));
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
        } else if self.eat_any(&["CLUSTERED BY", "CLUSTER BY"]) {
            // Buckets and clustering only tune Spark's planner, and change no answer.
            self.enclosed_list(Self::name)?;
            self.after("SORTED BY", |parser| parser.enclosed_list(Self::sort_order))?;
            self.after("INTO", |parser| parser.integer::<u32>().and_then(|_| parser.expect("BUCKETS")))?;
        } else if self.is_any_at(0, &["SKEWED BY", "ROW FORMAT", "STORED BY"]) {
            return Err(unsupported!("{} {} on a table", self.keyword(), self.word(1).to_ascii_uppercase()));
        } else {
            return Ok(false);
        }
        Ok(true)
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
            return Ok(Statement::Refresh(name));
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
        } else if self.eat("SET LOCATION") {
            Alteration::SetLocation(self.string()?)
        } else if self.is_any_at(0, &["ADD PARTITION", "ADD IF"]) && self.eat("ADD") {
            Alteration::AddPartitions { if_not_exists: self.eat("IF NOT EXISTS"), partitions: self.partition_specs()? }
        } else if self.is_any_at(0, &["DROP PARTITION", "DROP IF"]) && self.eat("DROP") {
            Alteration::DropPartitions { if_exists: self.eat("IF EXISTS"), partitions: self.partition_specs()? }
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

    fn partition_specs(&mut self) -> Result<Vec<PartitionSpec>> {
        let mut partitions = Vec::new();
        while self.is("PARTITION") {
            partitions.push(self.partition_spec()?);
            self.eat_any(&[",", "PURGE"]);
        }
        if self.is("LOCATION") { Err(unsupported!("a partition with a location of its own")) } else { Ok(partitions) }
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
        if self.is_any_at(0, &["IF NOT EXISTS", "REPLACE"]) {
            return Err(unsupported!("INSERT with IF NOT EXISTS or REPLACE"));
        }
        let by_name = self.eat("BY NAME");
        let columns = if self.is("(") && !self.starts_query(1) { self.identifiers()? } else { Vec::new() };
        Ok(Statement::Insert(Insert { table, overwrite, partition, columns, by_name, query: query(self)? }))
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
        } else if self.eat_any(&["REFRESH TABLE", "MSCK REPAIR TABLE", "REPAIR TABLE", "ANALYZE TABLE"]) {
            let name = self.name()?;
            // Partitions and statistics are read from the files at each query, so the options change nothing.
            self.raw_rest();
            Ok(Statement::Refresh(name))
        } else if self.eat("REFRESH") {
            Ok(Statement::RefreshPath(if self.is_string(0) { self.string()? } else { self.raw_rest().into() }))
        } else {
            self.expect("CLEAR CACHE").map(|()| Statement::ClearCache)
        }
    }
}
