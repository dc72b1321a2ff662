//! One `SELECT`, from its hints to `QUALIFY`.

use std::sync::Arc;

use firesteel_plan::{Expr, Grouping, GroupingItem, Plan, PlanKind};
use firesteel_types::{Result, unsupported};

use crate::parser::Parser;

/// What comes between `SELECT` and `FROM`.
pub(super) struct SelectList {
    hints: Vec<(String, Vec<Expr>)>,
    distinct: bool,
    pub columns: Vec<Expr>,
}

impl SelectList {
    /// Puts `DISTINCT` and the hints on top of the plan that computes the columns.
    pub fn finish(self, plan: Arc<Plan>) -> Arc<Plan> {
        let plan = if self.distinct { PlanKind::Distinct(plan).plan() } else { plan };
        self.hints
            .into_iter()
            .rev()
            .fold(plan, |input, (name, parameters)| PlanKind::Hint { input, name, parameters }.plan())
    }
}

impl Parser<'_> {
    /// The input is given when `FROM` came first.
    pub(super) fn select(&mut self, input: Option<Arc<Plan>>) -> Result<Arc<Plan>> {
        let mut list = self.select_list()?;
        let columns = std::mem::take(&mut list.columns);
        let input = match input {
            Some(input) => input,
            None if self.is("FROM") => self.source_clause()?,
            None => PlanKind::OneRow.plan(),
        };
        let mut input = self.lateral_views(input)?;
        if let Some(condition) = self.after("WHERE", Self::expression)? {
            input = PlanKind::Filter { input, condition }.plan();
        }
        let grouping = self.after("GROUP BY", Self::grouping)?;
        let having = self.after("HAVING", Self::expression)?;
        let having_filters = self.settings.flag("spark.sql.legacy.parser.havingWithoutGroupByAsWhere");
        let mut plan = match (grouping, having) {
            (None, None) => PlanKind::Project { input, columns }.plan(),
            (None, Some(condition)) if having_filters => {
                PlanKind::Filter { input: PlanKind::Project { input, columns }.plan(), condition }.plan()
            }
            (grouping, having) => {
                let input =
                    PlanKind::Aggregate { input, grouping: grouping.unwrap_or(Grouping::keys([])), columns }.plan();
                if let Some(condition) = having { PlanKind::Having { input, condition }.plan() } else { input }
            }
        };
        self.window_clause()?;
        if let Some(condition) = self.after("QUALIFY", Self::expression)? {
            plan = PlanKind::Qualify { input: plan, condition }.plan();
        }
        Ok(list.finish(plan))
    }

    pub(super) fn select_list(&mut self) -> Result<SelectList> {
        self.expect("SELECT")?;
        self.read_windows_ahead()?;
        let mut hints = Vec::new();
        while self.eat("/*+") {
            while !self.eat("*/") {
                let name = self.identifier()?;
                hints.push((name, if self.is("(") { self.enclosed_list(Self::expression)? } else { Vec::new() }));
                self.deepen()?;
                self.eat(",");
            }
        }
        if self.is("TRANSFORM (") && self.is_any_at(self.past(1), &["USING", "ROW FORMAT"]) {
            return Err(unsupported!("SELECT TRANSFORM with a script"));
        }
        let is_quantifier = !self.ends_at(1) && !self.is_any_at(1, &[",", "FROM", "AS"]);
        let distinct = is_quantifier && self.choose(&[("DISTINCT", true), ("ALL", false)]).unwrap_or(false);
        Ok(SelectList { hints, distinct, columns: self.list(Self::named_expression)? })
    }

    fn grouping(&mut self) -> Result<Grouping> {
        let start = self.at;
        if self.is("ALL") && !self.is_any_at(1, &[",", ".", "(", "+", "-", "*", "["]) && self.eat("ALL") {
            return Ok(Grouping::All);
        }
        let items = self.list(Self::grouping_item)?;
        if !self.is_any_at(0, &["WITH ROLLUP", "WITH CUBE", "GROUPING SETS"]) {
            return Ok(Grouping::Items(items));
        }
        let plain = |item| match item {
            GroupingItem::Key(key) => Ok(key),
            _ => Err(self.refuse(start, "PARSE_SYNTAX_ERROR", "Syntax error: only plain keys can come before this.")),
        };
        let keys: Vec<Expr> = items.into_iter().map(plain).collect::<Result<_>>()?;
        let singly = |keys: Vec<Expr>| keys.into_iter().map(|key| vec![key]).collect();
        Ok(Grouping::Items(vec![if self.eat("WITH ROLLUP") {
            GroupingItem::Rollup(singly(keys))
        } else if self.eat("WITH CUBE") {
            GroupingItem::Cube(singly(keys))
        } else {
            GroupingItem::Sets { sets: self.grouping_sets()?, keys }
        }]))
    }

    fn grouping_item(&mut self) -> Result<GroupingItem> {
        let start = self.at;
        if self.is("GROUPING SETS") {
            return Ok(GroupingItem::Sets { sets: self.grouping_sets()?, keys: Vec::new() });
        }
        if !self.is_any_at(0, &["ROLLUP (", "CUBE ("]) {
            return self.grouping_key().map(GroupingItem::Key);
        }
        let is_cube = self.advance().eq_ignore_ascii_case("CUBE");
        let elements = self.enclosed_list(Self::grouping_set)?;
        if elements.iter().any(Vec::is_empty) {
            return Err(self.refuse(start, "_LEGACY_ERROR_TEMP_0051", "ROLLUP and CUBE cannot hold an empty set."));
        }
        Ok(if is_cube { GroupingItem::Cube(elements) } else { GroupingItem::Rollup(elements) })
    }

    fn grouping_key(&mut self) -> Result<Expr> {
        let key = self.expression()?;
        Ok(self.as_ordinal(key, "spark.sql.groupByOrdinal"))
    }

    fn grouping_set(&mut self) -> Result<Vec<Expr>> {
        let is_list = self.is("(") && !self.starts_query(1) && self.is_any_at(self.past(0), &[",", ")"]);
        if is_list { self.arguments(Self::grouping_key) } else { Ok(vec![self.grouping_key()?]) }
    }

    /// Rollups, cubes and sets inside sets are spelled out.
    fn grouping_sets(&mut self) -> Result<Vec<Vec<Expr>>> {
        const MAX_CUBE: usize = 16;
        self.expect("GROUPING SETS")?;
        let element = |parser: &mut Self| {
            if !parser.is_any_at(0, &["ROLLUP (", "CUBE (", "GROUPING SETS"]) {
                return Ok(vec![parser.grouping_set()?]);
            }
            Ok(match parser.nested(Self::grouping_item)? {
                GroupingItem::Key(key) => vec![vec![key]],
                GroupingItem::Sets { sets, .. } => sets,
                GroupingItem::Rollup(parts) => (0..=parts.len()).rev().map(|kept| parts[..kept].concat()).collect(),
                GroupingItem::Cube(parts) if parts.len() > MAX_CUBE => {
                    return Err(unsupported!("a CUBE of more than {MAX_CUBE} keys inside GROUPING SETS"));
                }
                GroupingItem::Cube(parts) => parts.iter().rev().fold(vec![Vec::new()], |rest, part| {
                    rest.iter().map(|set| [part.as_slice(), set].concat()).chain(rest.iter().cloned()).collect()
                }),
            })
        };
        Ok(self.enclosed_list(element)?.concat())
    }
}
