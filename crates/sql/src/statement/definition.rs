//! `CREATE` and `DROP`, of databases and views in full.

use firesteel_plan::{Files, PlanKind};
use firesteel_types::{Result, unsupported};

use super::{IfExists, SessionCommand, Statement, ViewDefinition, ViewScope};
use crate::parser::Parser;

pub(super) const DATABASE: &[&str] = &["DATABASE", "SCHEMA", "NAMESPACE"];
const TEMPORARY: &[&str] = &["TEMPORARY", "TEMP"];

impl Parser<'_> {
    pub(super) fn create(&mut self) -> Result<Statement> {
        let replace = self.eat_any(&["CREATE OR REPLACE", "REPLACE"]) || !self.eat("CREATE");
        let global = self.eat("GLOBAL");
        let temporary = self.eat_any(TEMPORARY);
        self.eat("EXTERNAL");
        if self.eat_any(DATABASE) {
            self.create_database()
        } else if self.eat("VIEW") || (temporary && self.eat("TABLE")) {
            let scope = match (temporary, global) {
                (true, true) => ViewScope::Global,
                (true, false) => ViewScope::Session,
                (false, _) => ViewScope::Persistent,
            };
            self.create_view(scope, replace)
        } else if self.eat("TABLE") {
            self.create_table(replace)
        } else if self.eat("FUNCTION") {
            self.create_function(temporary, replace)
        } else if self.is_any_at(0, &["INDEX", "MATERIALIZED", "STREAMING", "FLOW", "ROLE", "MACRO"]) {
            Err(unsupported!("CREATE {}", self.keyword()))
        } else {
            Err(self.expected("what to create, such as TABLE or VIEW"))
        }
    }

    pub(super) fn if_exists(&mut self, replace: bool) -> Result<IfExists> {
        match (self.eat("IF NOT EXISTS"), replace) {
            (true, true) => Err(self.not_allowed(self.at - 3, "OR REPLACE cannot go with IF NOT EXISTS.")),
            (true, false) => Ok(IfExists::Ignore),
            (false, true) => Ok(IfExists::Replace),
            (false, false) => Ok(IfExists::Fail),
        }
    }

    fn create_database(&mut self) -> Result<Statement> {
        let (if_exists, name) = (self.if_exists(false)?, self.name()?);
        let (mut location, mut comment, mut properties) = (None, None, Vec::new());
        loop {
            if self.eat("COMMENT") {
                comment = Some(self.string()?);
            } else if self.eat("LOCATION") {
                location = Some(self.string()?);
            } else if self.eat_any(&["WITH DBPROPERTIES", "WITH PROPERTIES"]) {
                properties.extend(self.properties()?);
            } else if self.eat("DEFAULT COLLATION") {
                properties.push(self.default_collation()?);
            } else {
                return Ok(Statement::CreateDatabase { name, if_exists, location, comment, properties });
            }
        }
    }

    fn create_view(&mut self, scope: ViewScope, replace: bool) -> Result<Statement> {
        let (if_exists, name) = (self.if_exists(replace)?, self.name()?);
        let (mut columns, mut comment, mut properties) = (Vec::new(), None, Vec::new());
        let (query, text) = if self.is_at(if self.is("(") { self.past(0) } else { 0 }, "USING") {
            (PlanKind::Files(self.view_files()?).plan(), None)
        } else {
            if self.is("(") {
                columns =
                    self.enclosed_list(|parser| Ok((parser.identifier()?, parser.after("COMMENT", Self::string)?)))?;
            }
            while !self.eat("AS") {
                if self.eat("COMMENT") {
                    comment = Some(self.string()?);
                } else if self.eat("TBLPROPERTIES") {
                    properties.extend(self.properties()?);
                } else if self.eat("DEFAULT COLLATION") {
                    properties.push(self.default_collation()?);
                } else if self.is("WITH SCHEMA") && scope != ViewScope::Persistent {
                    let condition = "UNSUPPORTED_FEATURE.TEMPORARY_VIEW_WITH_SCHEMA_BINDING_MODE";
                    return Err(self.refuse(self.at, condition, "A temporary view has no WITH SCHEMA."));
                } else if self.eat("WITH SCHEMA") {
                    // Columns that the view names itself cannot come and go.
                    properties.push(self.schema_mode(columns.is_empty())?);
                } else {
                    return Err(self.expected("`AS`"));
                }
            }
            let (query, text) = self.with_text(Self::query)?;
            (query, Some(text))
        };
        Ok(Statement::CreateView(Box::new(ViewDefinition {
            name,
            scope,
            if_exists,
            columns,
            comment,
            properties,
            query,
            text,
        })))
    }

    pub(super) fn schema_mode(&mut self, names_may_evolve: bool) -> Result<(String, String)> {
        let modes = ["BINDING", "COMPENSATION", "TYPE EVOLUTION", "EVOLUTION"];
        let mode = self.choose(&modes.map(|mode| (mode, mode))).ok_or_else(|| self.expected(&modes.join(" or ")))?;
        let mode = if mode == "EVOLUTION" && !names_may_evolve { "TYPE EVOLUTION" } else { mode };
        Ok((crate::SCHEMA_MODE_KEY.into(), mode.into()))
    }

    fn view_files(&mut self) -> Result<Files> {
        let schema = self.is("(").then(|| self.enclosed_list(|parser| parser.field(false))).transpose()?;
        self.expect("USING")?;
        let format = Some(self.name()?.join("."));
        let options = self.after("OPTIONS", Self::properties)?.unwrap_or_default();
        let (paths, options) = options.into_iter().partition::<Vec<_>, _>(|(key, _)| key.eq_ignore_ascii_case("path"));
        Ok(Files { format, paths: paths.into_iter().map(|(_, path)| path).collect(), schema, options })
    }

    pub(super) fn drop(&mut self) -> Result<Statement> {
        self.expect("DROP")?;
        let temporary = self.eat_any(TEMPORARY);
        let kinds: &[&str] = if temporary { &["FUNCTION", "VARIABLE", "VAR"] } else { &["TABLE", "VIEW", "FUNCTION"] };
        if !self.is_any_at(0, kinds) && (temporary || !self.is_any_at(0, DATABASE)) {
            return Err(self.expected("what to drop, such as TABLE or VIEW"));
        }
        let (kind, if_exists, name) = (self.advance().to_ascii_uppercase(), self.eat("IF EXISTS"), self.name()?);
        Ok(match kind.as_str() {
            "TABLE" | "VIEW" => {
                self.eat("PURGE");
                Statement::Drop { name, is_view: kind == "VIEW", if_exists }
            }
            "FUNCTION" => Statement::DropFunction { name, temporary, if_exists },
            "VARIABLE" | "VAR" => Statement::Session(SessionCommand::DropVariable { name, if_exists }),
            _ => {
                let cascade = self.choose(&[("CASCADE", true), ("RESTRICT", false)]).unwrap_or(false);
                Statement::DropDatabase { name, if_exists, cascade }
            }
        })
    }
}
