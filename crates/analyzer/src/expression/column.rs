//! Finds what a name means: a lambda's parameter, a column, an alias, an outer column or a variable, in that order.

use std::sync::Arc;

use firesteel_expr::Expr;
use firesteel_plan as ast;
use firesteel_types::{Error, Result, Settings, bail, error};
use itertools::Itertools;

use super::Resolved;
use crate::Analyzer;
use crate::level::{Clause, Level};
use crate::relation::{Attribute, Relation};

/// A column, and how many parts of the name it took. The others name fields inside it.
type Found<'a> = Option<(&'a Attribute, usize)>;

pub(crate) fn has_qualifier(attribute: &Attribute, qualifier: &[String], settings: &Settings) -> bool {
    qualifier.len() <= attribute.qualifier.len()
        && qualifier.iter().rev().zip(attribute.qualifier.iter().rev()).all(|(a, b)| settings.names_match(a, b))
}

/// The longest qualifier that matches wins.
pub(crate) fn find<'a>(attributes: &'a [Attribute], parts: &[String], settings: &Settings) -> Result<Found<'a>> {
    for length in (0..parts.len().min(4)).rev() {
        let matches = |attribute: &&Attribute| {
            settings.names_match(&attribute.name, &parts[length])
                && has_qualifier(attribute, &parts[..length], settings)
        };
        let mut candidates = attributes.iter().filter(matches);
        let Some(first) = candidates.next() else { continue };
        if candidates.any(|other| other.column.id != first.column.id) {
            let names =
                attributes.iter().filter(matches).map(|candidate| format!("`{}`", candidate.full_name())).join(", ");
            bail!(
                Analysis,
                "AMBIGUOUS_REFERENCE",
                "Reference `{}` is ambiguous, could be: [{names}].",
                parts.join(".")
            );
        }
        return Ok(Some((first, length + 1)));
    }
    Ok(None)
}

pub(crate) fn find_in<'a>(relation: &'a Relation, parts: &[String], settings: &Settings) -> Result<Found<'a>> {
    match find(&relation.output, parts, settings)? {
        None if parts.len() > 1 || settings.names_match(&parts[0], "_metadata") => {
            find(&relation.hidden, parts, settings)
        }
        found => Ok(found),
    }
}

/// With the reason why the relation's files may have been misread, if their source gave one.
pub(crate) fn missing_from(parts: &[String], relation: &Relation) -> Error {
    let missing = unresolved_column(parts, &relation.output);
    let marks = relation.hidden.iter().filter(|attribute| attribute.is_file_metadata());
    let advice =
        |marks: &str| Some(serde_json::from_str::<serde_json::Value>(marks).ok()?["advice"].as_str()?.to_owned());
    match marks.filter_map(|attribute| advice(attribute.metadata.as_ref()?)).next() {
        Some(advice) => error!(Analysis, missing.condition().to_owned(), "{} {advice}", missing.message()),
        None => missing,
    }
}

/// Keeps the words "cannot be resolved", which programs match on.
pub(crate) fn unresolved_column(parts: &[String], candidates: &[Attribute]) -> Error {
    let quote =
        |parts: &mut dyn Iterator<Item = &str>| parts.map(|part| format!("`{}`", part.replace('`', "``"))).join(".");
    let name = quote(&mut parts.iter().map(String::as_str));
    let spell = |attribute: &Attribute| {
        let qualifier = attribute.qualifier.last().filter(|_| parts.len() > 1).map(String::as_str);
        quote(&mut qualifier.into_iter().chain([&*attribute.name]))
    };
    let nearest = candidates
        .iter()
        .map(spell)
        .sorted_by_cached_key(|candidate| strsim::levenshtein(candidate, &name))
        .take(5)
        .join(", ");
    if nearest.is_empty() {
        return error!(
            Analysis,
            "UNRESOLVED_COLUMN.WITHOUT_SUGGESTION", "The name {name} cannot be resolved: there is no such column."
        );
    }
    error!(
        Analysis,
        "UNRESOLVED_COLUMN.WITH_SUGGESTION",
        "The name {name} cannot be resolved to a column. Did you mean one of [{nearest}]?"
    )
}

impl Level {
    /// The relations whose names this level reaches, nearest first.
    pub(crate) fn scopes(&self) -> impl Iterator<Item = &Relation> {
        let reaches_below = matches!(self.clause, Clause::Narrow | Clause::Having);
        let before_grouping = self.input.grouped.as_ref().filter(|_| reaches_below).map(|grouped| &grouped.input);
        let projections = std::iter::successors(Some(&self.input), move |relation| {
            relation.parents.first().filter(|_| reaches_below && relation.transparent).map(|parent| &parent.relation)
        });
        before_grouping.filter(|_| self.in_aggregate).into_iter().chain(projections).chain(before_grouping)
    }

    fn find(&self, parts: &[String], settings: &Settings) -> Result<Found<'_>> {
        if let (Clause::Having, Some(grouped), false) = (self.clause, &self.input.grouped, self.second_reading)
            && let Ok(Some((attribute, used))) = find_in(&grouped.input, parts, settings)
            && grouped.is_key(&attribute.expr())
        {
            return Ok(Some((attribute, used)));
        }
        let skips_output = self.second_reading && self.clause == Clause::Narrow;
        let scopes = self.scopes().filter(|scope| !skips_output || !Arc::ptr_eq(&scope.output, &self.input.output));
        scopes.filter_map(|relation| find_in(relation, parts, settings).transpose()).next().transpose()
    }

    fn alias(&self, name: &str, settings: &Settings) -> Result<Option<Expr>> {
        match self.aliases.iter().filter(|(alias, _)| settings.names_match(alias, name)).at_most_one() {
            Ok(found) => Ok(found.map(|(_, expr)| expr.clone())),
            Err(_) => bail!(
                Analysis,
                "AMBIGUOUS_LATERAL_COLUMN_ALIAS",
                "More than one selected column has the alias `{name}`."
            ),
        }
    }
}

impl Analyzer<'_> {
    pub(super) fn column(&mut self, parts: &[String]) -> Result<Resolved> {
        let Some((base, used)) = self.meaning(parts)? else {
            return Err(missing_from(parts, &self.level.input));
        };
        self.fields_of(base, &parts[used..])
    }

    pub(crate) fn fields_of(&self, base: Resolved, path: &[String]) -> Result<Resolved> {
        path.iter().try_fold(base, |outer, name| {
            let field = self.extract(outer, Resolved::new(Expr::literal(name.as_str()), name))?;
            Ok(Resolved { name: Some(name.clone()), ..field })
        })
    }

    /// A column keeps the letter case that it was asked for in.
    pub(super) fn as_written(attribute: &Attribute, name: &str) -> Resolved {
        Resolved { title: name.into(), name: Some(name.into()), ..Resolved::of(attribute) }
    }

    fn meaning(&mut self, parts: &[String]) -> Result<Option<(Resolved, usize)>> {
        let (settings, Some(first)) = (self.settings, parts.first()) else { return Ok(None) };
        let titled = |expr: Expr, title: String, name: &str| Resolved { title, ..Resolved::named(expr, name) };
        if let Some((_, parameter)) =
            self.level.lambda_parameters.iter().rev().find(|(name, _)| settings.names_match(name, first))
        {
            return Ok(Some((titled(parameter.expr(), "namedlambdavariable()".into(), first), 1)));
        }
        if let Some((attribute, used)) = self.level.find(parts, settings)? {
            return Ok(Some((Self::as_written(attribute, &parts[used - 1]), used)));
        }
        if let Some(function) = self.bare_function(parts)? {
            return Ok(Some((function, 1)));
        }
        if let Some(aliased) = self.level.alias(first, settings)? {
            return Ok(Some((titled(aliased, format!("lateralAliasReference({first})"), first), 1)));
        }
        if let Some(outer) = self.enclosing.last_mut()
            && let Some((attribute, used)) = outer.find(parts, settings)?
        {
            let resolved = titled(attribute.expr(), format!("outer({})", attribute.full_name()), &parts[used - 1]);
            outer.lent.push(parts[used - 1].clone());
            return Ok(Some((resolved, used)));
        }
        if let Some((parameter, used)) = self.parameter(parts) {
            return Ok(Some((Resolved::named(parameter, &parts[used - 1]), used)));
        }
        Ok((1..=parts.len().min(3)).rev().find_map(|used| {
            let (value, name) = (self.environment.variable(&parts[..used])?, &parts[used - 1]);
            let shown = if value.value.is_null() {
                format!("CAST(NULL AS {})", value.data_type.sql())
            } else {
                self.sql_of(&value).ok()?
            };
            let variable = Expr::literal(value).with_nullable(true).unlike_literal();
            Some((titled(variable, format!("variablereference(system.session.{name}={shown})"), name), used))
        }))
    }

    /// The functions that SQL lets stand without parentheses.
    fn bare_function(&mut self, parts: &[String]) -> Result<Option<Resolved>> {
        let [name] = parts else { return Ok(None) };
        let function = match name.to_lowercase().as_str() {
            name @ ("current_date" | "current_timestamp" | "current_time") => name.to_string(),
            "current_user" | "user" | "session_user" => "current_user".into(),
            "grouping__id" => return Ok(Some(Resolved::named(self.typed(&ast::Expr::call("grouping_id", []))?, name))),
            _ => return Ok(None),
        };
        self.resolve(&ast::Expr::call(&function, [])).map(Some)
    }
}
