//! Statements that change some of a table's rows, and those that look after a Delta table.

use std::sync::Arc;

use firesteel_plan::{Expr, Name, Options, Plan};
use firesteel_types::{Result, unsupported};

use super::Statement;
use crate::lexer::Kind;
use crate::parser::Parser;

/// With its text, for the table's history.
#[derive(Clone, Debug)]
pub struct Condition {
    pub expr: Expr,
    pub text: String,
}

#[derive(Clone, Debug)]
pub struct RowChange {
    pub table: Name,
    pub alias: Option<String>,
    pub kind: RowChangeKind,
}

#[derive(Clone, Debug)]
pub enum RowChangeKind {
    /// `UPDATE` or `DELETE`.
    Where(Option<Condition>, RowAction),
    Merge(Merge),
}

#[derive(Clone, Debug)]
pub struct Merge {
    pub source: Arc<Plan>,
    pub on: Condition,
    pub matched: Vec<MergeClause>,
    pub not_matched: Vec<MergeClause>,
    pub not_matched_by_source: Vec<MergeClause>,
    pub evolves_schema: bool,
}

#[derive(Clone, Debug)]
pub struct MergeClause {
    pub condition: Option<Expr>,
    pub action: RowAction,
}

#[derive(Clone, Debug)]
pub enum RowAction {
    Delete,
    Assign(Vec<(Name, Expr)>),
    /// Each column takes the source's of its name.
    AssignAll,
}

#[derive(Clone, Debug)]
pub enum Upkeep {
    History {
        limit: Option<usize>,
    },
    Detail,
    Optimize {
        condition: Option<Condition>,
        order: Vec<Name>,
    },
    Vacuum {
        hours: Option<f64>,
        is_dry: bool,
    },
    /// With the option that names a version.
    Restore(Options),
}

impl Parser<'_> {
    pub(super) fn condition(&mut self) -> Result<Condition> {
        self.with_text(Self::expression).map(|(expr, text)| Condition { expr, text })
    }

    /// The name, and the alias if one follows.
    pub fn target(&mut self) -> Result<(Name, Option<String>)> {
        let name = self.name()?;
        let has_alias = self.eat("AS") || (self.is_identifier(0) && !self.is_any_at(0, &["SET", "WHERE", "USING"]));
        Ok((name, has_alias.then(|| self.identifier()).transpose()?))
    }

    fn assignments(&mut self) -> Result<RowAction> {
        let assignment =
            |parser: &mut Self| Ok((parser.name()?, parser.expect("=").and_then(|()| parser.expression())?));
        self.expect("SET")?;
        if self.eat("*") { Ok(RowAction::AssignAll) } else { self.list(assignment).map(RowAction::Assign) }
    }

    pub(super) fn row_change(&mut self) -> Result<Statement> {
        let evolves_schema = self.eat("MERGE WITH SCHEMA EVOLUTION INTO");
        let is_merge = evolves_schema || self.eat("MERGE INTO");
        let is_update = !is_merge
            && self.choose(&[("UPDATE", true), ("DELETE FROM", false)]).ok_or_else(|| self.expected("FROM or INTO"))?;
        let (table, alias) = self.target()?;
        let kind = if is_merge {
            RowChangeKind::Merge(self.merge(evolves_schema)?)
        } else {
            let action = match is_update {
                true if self.is("SET *") => return Err(self.expected("a column")),
                true => self.assignments()?,
                false => RowAction::Delete,
            };
            RowChangeKind::Where(self.after("WHERE", Self::condition)?, action)
        };
        Ok(Statement::ChangeRows(Box::new(RowChange { table, alias, kind })))
    }

    fn merge(&mut self, evolves_schema: bool) -> Result<Merge> {
        let source = self.expect("USING").and_then(|()| self.relation_primary())?;
        let (on, start) = (self.expect("ON").and_then(|()| self.condition())?, self.at);
        let (matched, not_matched, not_matched_by_source) = Default::default();
        let mut merge = Merge { source, on, matched, not_matched, not_matched_by_source, evolves_schema };
        while self.eat("WHEN") {
            let inserts = !self.is("NOT MATCHED BY SOURCE") && self.eat_any(&["NOT MATCHED BY TARGET", "NOT MATCHED"]);
            let clauses = match inserts {
                true => &mut merge.not_matched,
                false if self.eat("NOT MATCHED BY SOURCE") => &mut merge.not_matched_by_source,
                false => self.expect("MATCHED").map(|()| &mut merge.matched)?,
            };
            let condition = self.after("AND", Self::expression)?;
            self.expect("THEN")?;
            let action = match inserts {
                true => self.inserted_values()?,
                false if self.eat("DELETE") => RowAction::Delete,
                false => self.expect("UPDATE").and_then(|()| self.assignments())?,
            };
            clauses.push(MergeClause { condition, action });
        }
        if self.at == start {
            return Err(self.refuse(start, "MERGE_WITHOUT_WHEN", "A MERGE needs at least one WHEN clause."));
        }
        Ok(merge)
    }

    fn inserted_values(&mut self) -> Result<RowAction> {
        self.expect("INSERT")?;
        if self.eat("*") {
            return Ok(RowAction::AssignAll);
        }
        let (start, names) = (self.at, self.enclosed_list(Self::name)?);
        let values = self.expect("VALUES").and_then(|()| self.enclosed_list(Self::expression))?;
        if names.len() != values.len() {
            return Err(self.not_allowed(start, "Give as many values as columns."));
        }
        Ok(RowAction::Assign(names.into_iter().zip(values).collect()))
    }

    /// Whether Delta's `DESCRIBE HISTORY` or `DESCRIBE DETAIL` comes next.
    pub(super) fn describes_delta(&self) -> bool {
        self.is_any_at(1, &["HISTORY", "DETAIL"]) && (self.is_identifier(2) || self.is_string(2))
    }

    pub(super) fn upkeep(&mut self) -> Result<Statement> {
        if self.is("CONVERT") {
            return Err(unsupported!("CONVERT TO DELTA"));
        }
        self.eat_any(&["DESCRIBE", "DESC"]);
        let verb = self.advance().to_ascii_uppercase();
        self.eat("TABLE");
        let table = if self.is_string(0) { vec!["delta".into(), self.string()?] } else { self.name()? };
        let task = match verb.as_str() {
            "HISTORY" => Upkeep::History { limit: self.after("LIMIT", Self::integer)? },
            "DETAIL" => Upkeep::Detail,
            "OPTIMIZE" => {
                let condition = self.after("WHERE", Self::condition)?;
                let names = |parser: &mut Self| {
                    if parser.is("(") { parser.enclosed_list(Self::name) } else { parser.list(Self::name) }
                };
                Upkeep::Optimize { condition, order: self.after("ZORDER BY", names)?.unwrap_or_default() }
            }
            "VACUUM" => {
                let hours = self.after("RETAIN", |parser| {
                    let hours = (parser.kind(0) == Kind::Number).then(|| parser.advance().parse().ok()).flatten();
                    hours.filter(|_| parser.eat("HOURS")).ok_or_else(|| parser.expected("a number of HOURS"))
                })?;
                Upkeep::Vacuum { hours, is_dry: self.eat("DRY RUN") }
            }
            _ => {
                self.eat("TO");
                Upkeep::Restore(vec![
                    self.point_in_time()?.ok_or_else(|| self.expected("VERSION AS OF or TIMESTAMP AS OF"))?,
                ])
            }
        };
        Ok(Statement::Upkeep { table, task })
    }

    /// `VERSION AS OF` or `TIMESTAMP AS OF`, as the reader's option that means the same.
    pub fn point_in_time(&mut self) -> Result<Option<(String, String)>> {
        if self.eat_any(&["VERSION AS OF", "FOR VERSION AS OF", "SYSTEM_VERSION AS OF", "FOR SYSTEM_VERSION AS OF"]) {
            let version = if self.kind(0) == Kind::Number { self.advance().into() } else { self.string()? };
            return Ok(Some(("versionAsOf".into(), version)));
        } else if !self.eat_any(&[
            "TIMESTAMP AS OF",
            "FOR TIMESTAMP AS OF",
            "SYSTEM_TIME AS OF",
            "FOR SYSTEM_TIME AS OF",
        ]) {
            return Ok(None);
        }
        let moment = self.expression()?.cast(firesteel_types::DataType::String);
        Ok(Some(("timestampAsOf".into(), self.constant_text(&moment)?)))
    }
}
