//! Adds, renames and drops columns.

use firesteel_expr::ColumnSet;
use firesteel_plan::{self as ast, NamedColumn};
use firesteel_types::{Result, bail};
use itertools::Itertools;

use crate::Analyzer;
use crate::expression::{Resolved, find, unresolved_column};
use crate::level::Clause;
use crate::relation::{Attribute, Relation};

impl Analyzer<'_> {
    pub(crate) fn rename(input: Relation, names: &[String]) -> Result<Relation> {
        if names.len() != input.output.len() {
            bail!(
                Analysis,
                "ASSIGNMENT_ARITY_MISMATCH",
                "There are {} columns, and {} names for them.",
                input.output.len(),
                names.len()
            );
        }
        let items = input.output.iter().zip(names).map(|(attribute, name)| Resolved::of(attribute).alias(name, None));
        Ok(Self::named(&input, input.logical.clone(), items.collect()))
    }

    pub(crate) fn rename_columns(&self, input: Relation, renames: &[(String, String)]) -> Relation {
        let renamed = |attribute: &Attribute| {
            let rename = |item: Resolved, (old, new): &(String, String)| {
                if self.settings.names_match(item.column_name(), old) { item.alias(new, None) } else { item }
            };
            renames.iter().fold(Resolved::of(attribute), rename)
        };
        Self::named(&input, input.logical.clone(), input.output.iter().map(renamed).collect())
    }

    pub(crate) fn with_columns(&mut self, input: Relation, columns: &[NamedColumn]) -> Result<Relation> {
        if let Some([repeated, _]) =
            columns.iter().array_combinations().find(|[a, b]| self.settings.names_match(&a.name, &b.name))
        {
            bail!(Analysis, "COLUMN_ALREADY_EXISTS", "The column `{}` is given twice.", repeated.name);
        }
        let aliased = |column: &NamedColumn| ast::Expr::Alias {
            child: column.value.clone().into(),
            names: vec![column.name.clone()],
            metadata: column.metadata.clone(),
        };
        let (added, hoisted) =
            self.over(&input, Clause::Select, |this| this.select_list(&columns.iter().map(aliased).collect_vec()))?;
        let mut items = input.output.iter().map(Resolved::of).collect_vec();
        for column in added {
            let places = items
                .iter()
                .positions(|item| self.settings.names_match(item.column_name(), column.column_name()))
                .collect_vec();
            places.iter().for_each(|place| items[*place] = column.clone());
            items.extend(places.is_empty().then_some(column));
        }
        self.finish_select(&input, items, None, hoisted, None)
    }

    /// A table's name still reaches the old values.
    pub(crate) fn set_columns(&mut self, input: Relation, columns: &[NamedColumn]) -> Result<Relation> {
        columns.iter().try_fold(input, |input, column| {
            let name = std::slice::from_ref(&column.name);
            let old = find(&input.output, name, self.settings)?
                .ok_or_else(|| unresolved_column(name, &input.output))?
                .0
                .clone();
            let hidden = input.hidden.iter().cloned().chain([old]).collect();
            Ok(self.with_columns(input, std::slice::from_ref(column))?.edit(|parts| parts.hidden = hidden))
        })
    }

    pub(crate) fn drop_columns(
        &mut self,
        input: Relation,
        names: &[String],
        columns: &[ast::Expr],
    ) -> Result<Relation> {
        let mut dropped = ColumnSet::default();
        for column in columns {
            match self.over(&input, Clause::Select, |this| this.expand(column)) {
                Ok((found, _)) => dropped.extend(found.iter().filter_map(|item| item.expr.as_column())),
                Err(cause) if cause.condition().starts_with("AMBIGUOUS") => return Err(cause),
                Err(_) => {}
            }
        }
        let is_kept = |attribute: &&Attribute| {
            !dropped.contains(&attribute.column.id)
                && !names.iter().any(|name| self.settings.names_match(name, &attribute.name))
        };
        Ok(input.renamed(input.logical.clone(), input.output.iter().filter(is_kept).cloned().collect()))
    }

    /// The columns with these names, which may be qualified or quoted; with no names, all.
    pub(super) fn chosen_columns(&mut self, input: &Relation, names: &[String]) -> Result<Vec<Resolved>> {
        if names.is_empty() {
            return Ok(input.output.iter().map(Resolved::of).collect());
        }
        Ok(self
            .over(input, Clause::Select, |this| {
                this.resolve_all(&names.iter().map(|name| column_named(input, name)).collect_vec())
            })?
            .0)
    }
}

/// A name that a DataFrame method took as text: a column's whole name, or else parts between dots.
pub(super) fn column_named(input: &Relation, name: &str) -> ast::Expr {
    let parts = match name.strip_prefix('`').and_then(|rest| rest.strip_suffix('`')) {
        _ if name == "*" => return ast::Expr::star(),
        _ if input.output.iter().any(|attribute| &*attribute.name == name) => vec![name.into()],
        Some(quoted) => quoted.split("`.`").map(|part| part.replace("``", "`")).collect(),
        None => name.split('.').map(|part| part.trim_matches('`').into()).collect(),
    };
    ast::Expr::Column { parts, plan_id: None, span: None }
}
