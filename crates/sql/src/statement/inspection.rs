//! `SHOW` and `DESCRIBE`.

use firesteel_plan::Name;
use firesteel_types::{Result, bail, unsupported};

use super::Inspection;
use crate::parser::Parser;

impl Parser<'_> {
    pub(super) fn show(&mut self) -> Result<Inspection> {
        self.expect("SHOW")?;
        let (start, subject) = (self.at, self.advance().to_ascii_uppercase());
        Ok(match subject.as_str() {
            "CATALOGS" => Inspection::Catalogs,
            "CURRENT" if self.eat_any(&["DATABASE", "SCHEMA", "NAMESPACE"]) => Inspection::CurrentDatabase,
            "DATABASES" | "SCHEMAS" | "NAMESPACES" => {
                self.container()?;
                Inspection::Databases { pattern: self.pattern()? }
            }
            "TABLES" => Inspection::Tables { database: self.container()?, pattern: self.pattern()? },
            "VIEWS" => Inspection::Views { database: self.container()?, pattern: self.pattern()? },
            "COLUMNS" => self.show_columns()?,
            "PARTITIONS" => Inspection::Partitions { table: self.name()?, partition: self.partition_spec()? },
            "TBLPROPERTIES" => {
                let table = self.name()?;
                Inspection::Properties {
                    table,
                    key: self.is("(").then(|| self.enclosed(Self::property_key)).transpose()?,
                }
            }
            "CREATE" if self.eat("TABLE") => Inspection::CreateTable(self.name()?),
            "FUNCTIONS" | "ALL" | "USER" | "SYSTEM" if subject == "FUNCTIONS" || self.eat("FUNCTIONS") => {
                self.container()?;
                self.eat("LIKE");
                let pattern = if self.is_identifier(0) { self.name()?.pop() } else { self.pattern()? };
                Inspection::Functions { built_in: subject != "USER", user_defined: subject != "SYSTEM", pattern }
            }
            "TABLE" if self.eat("EXTENDED") => {
                let database = self.container()?;
                self.expect("LIKE")?;
                Inspection::TablesInFull { database, pattern: self.string()?, partition: self.partition_spec()? }
            }
            "COLLATIONS" => Inspection::Collations { pattern: self.pattern()? },
            "PROCEDURES" => return Err(unsupported!("SHOW {subject}")),
            _ => {
                self.at = start;
                return Err(self.expected("what to show, such as TABLES"));
            }
        })
    }

    fn container(&mut self) -> Result<Option<Name>> {
        self.eat_any(&["FROM", "IN"]).then(|| self.name()).transpose()
    }

    fn pattern(&mut self) -> Result<Option<String>> {
        (self.eat("LIKE") || self.is_string(0)).then(|| self.string()).transpose()
    }

    fn show_columns(&mut self) -> Result<Inspection> {
        let table = self.container()?.ok_or_else(|| self.expected("FROM or IN"))?;
        match self.container()? {
            Some(database) if table.len() == 1 => Ok(Inspection::Columns([database, table].concat())),
            Some(database)
                if !database.last().is_some_and(|name| self.settings.names_match(name, &table[table.len() - 2])) =>
            {
                bail!(Analysis, "SHOW_COLUMNS_WITH_CONFLICT_NAMESPACE", "The table is given two different databases.")
            }
            _ => Ok(Inspection::Columns(table)),
        }
    }

    pub(super) fn describe(&mut self) -> Result<Inspection> {
        self.advance();
        let has_more = !self.ends_at(1);
        if has_more && self.eat_any(&["DATABASE", "SCHEMA", "NAMESPACE"]) {
            let extended = self.eat("EXTENDED");
            return Ok(Inspection::Database { name: self.name()?, extended });
        } else if has_more && self.eat("FUNCTION") {
            self.eat("EXTENDED");
            return Ok(Inspection::Function(match self.is_identifier(0) {
                true => self.name()?,
                false => vec![self.raw_rest().trim_matches(['\'', '"']).into()],
            }));
        } else if (has_more && self.eat("QUERY")) || (self.starts_query(0) && !self.is("TABLE")) {
            return self.query().map(Inspection::Query);
        }
        if has_more {
            self.eat("TABLE");
        }
        let extended = !self.ends_at(1) && self.eat_any(&["EXTENDED", "FORMATTED"]);
        let name = self.name()?;
        let partition = self.partition_spec()?;
        let column = if self.is_identifier(0) && !self.is("AS JSON") { Some(self.name()?) } else { None };
        match column {
            _ if self.is("AS JSON") && !extended => {
                Err(self.refuse(self.at, "DESCRIBE_JSON_NOT_EXTENDED", "AS JSON needs EXTENDED."))
            }
            None if partition.is_empty() && self.eat("AS JSON") => Ok(Inspection::TableAsJson(name)),
            _ if self.is("AS JSON") => Err(unsupported!("DESCRIBE AS JSON of a column or a partition")),
            Some(column) => Ok(Inspection::Column { table: name, column, extended }),
            None => Ok(Inspection::Table { name, extended, partition }),
        }
    }
}
