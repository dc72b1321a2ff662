//! The state of resolving one operator's expressions.

use firesteel_expr::{Column, Expr};
use firesteel_types::Result;

use crate::Analyzer;
use crate::expression::Resolved;
use crate::hoisted::Hoisted;
use crate::relation::Relation;

/// Where an expression stands, which decides the names that it can reach.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Clause {
    Select,
    /// A filter, a sort or a repartition: it also reaches the columns that projections below it left out.
    Narrow,
    /// Like `Narrow`, but a grouping column goes before a select alias.
    Having,
    /// The condition of a join.
    Join,
    /// A condition in which a column of a frame that is on both sides means the left one.
    SelfJoin,
}

pub(crate) struct Level {
    pub input: Relation,
    pub clause: Clause,
    /// Select aliases so far. A column of the input goes before them.
    pub aliases: Vec<(String, Expr)>,
    pub lambda_parameters: Vec<(String, Column)>,
    pub hoisted: Hoisted,
    pub in_aggregate: bool,
    /// Whether these are the expressions of a `GROUP BY` and its select list.
    pub makes_groups: bool,
    /// Whether only `AND`, `OR` and an odd number of `NOT` lie between here and the whole condition.
    pub is_negated: bool,
    /// Set while a name that both a column and a select alias have is tried in its other meaning.
    pub second_reading: bool,
    /// The titles of this level's columns that the subquery now being analyzed has used.
    pub lent: Vec<String>,
}

impl Level {
    pub fn new(input: Relation, clause: Clause) -> Self {
        let grouped = input.grouped.as_ref().filter(|_| matches!(clause, Clause::Narrow | Clause::Having));
        let aliases = grouped.and_then(|grouped| grouped.time_window.clone()).into_iter().collect();
        let hoisted = grouped.map(|grouped| grouped.key_parts.clone()).unwrap_or_default();
        Self {
            input,
            clause,
            aliases,
            lambda_parameters: Vec::new(),
            hoisted,
            in_aggregate: false,
            makes_groups: false,
            is_negated: false,
            second_reading: false,
            lent: Vec::new(),
        }
    }
}

impl Analyzer<'_> {
    /// Resolves expressions over `input`, and gives what they need computed first.
    pub(crate) fn over<T>(
        &mut self,
        input: &Relation,
        clause: Clause,
        work: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<(T, Hoisted)> {
        let before = std::mem::replace(&mut self.level, Level::new(input.clone(), clause));
        let outcome = work(self);
        let level = std::mem::replace(&mut self.level, before);
        Ok((outcome?, level.hoisted))
    }

    /// Analyzes a subquery, which can reach the current level's columns.
    pub(crate) fn nested<T>(&mut self, work: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let outer = std::mem::replace(&mut self.level, Level::new(Relation::one_row(), Clause::Select));
        self.enclosing.push(outer);
        let outcome = work(self);
        if let Some(outer) = self.enclosing.pop() {
            self.level = outer;
        }
        outcome
    }

    /// Resolves an expression that has no input.
    pub(crate) fn standalone(&mut self, expr: &firesteel_plan::Expr) -> Result<Resolved> {
        Ok(self.over(&Relation::one_row(), Clause::Select, |analyzer| analyzer.resolve(expr))?.0)
    }
}
