//! Select lists, with or without grouping.

use firesteel_expr::{Column, Expr};
use firesteel_logical::{Logical, Named, Node};
use firesteel_plan::{self as ast, Grouping};
use firesteel_types::Result;

use super::grouping_sets::{Keys, listed_keys};
use crate::Analyzer;
use crate::expression::Resolved;
use crate::hoisted::{Hoisted, Item, columns_of};
use crate::level::Clause;
use crate::relation::{Attribute, Parent, Relation};

/// A larger alias becomes a column, since each use copies it and a chain of them would grow exponentially.
const MAX_ALIAS_SIZE: u32 = 500;

impl Analyzer<'_> {
    pub(crate) fn project(&mut self, input: Relation, columns: &[ast::Expr]) -> Result<Relation> {
        self.select(input, None, columns, None)
    }

    pub(crate) fn select(
        &mut self,
        input: Relation,
        grouping: Option<&Grouping>,
        columns: &[ast::Expr],
        having: Option<&ast::Expr>,
    ) -> Result<Relation> {
        let ((items, keys), hoisted) = self.over(&input, Clause::Select, |this| {
            this.level.makes_groups = grouping.is_some();
            this.name_time_windows(grouping)?;
            let items = this.select_list(columns)?;
            let keys = grouping.map(|grouping| this.grouping_keys(grouping, &items)).transpose()?;
            Ok((items, keys))
        })?;
        self.finish_select(&input, items, keys, hoisted, having)
    }

    /// `groupBy(keys).agg(aggregates)`.
    pub(crate) fn group_by(
        &mut self,
        input: Relation,
        grouping: &Grouping,
        aggregates: &[ast::Expr],
    ) -> Result<Relation> {
        let ((items, keys), hoisted) = self.over(&input, Clause::Select, |this| {
            this.level.makes_groups = true;
            let (keys, mut items) = listed_keys(grouping, &mut |key| match key {
                // Unlike in a select list, a cast key is not named for its column.
                ast::Expr::Cast { .. } => Ok(vec![Resolved { name: None, ..this.resolve(key)? }]),
                _ => this.expand(key),
            })?;
            if !this.settings.flag("spark.sql.retainGroupColumns") {
                items.clear();
            }
            items.extend(this.select_list(aggregates)?);
            Ok((items, keys))
        })?;
        self.finish_select(&input, items, Some(keys), hoisted, None)
    }

    /// Later items may use the aliases of earlier ones.
    pub(crate) fn select_list(&mut self, columns: &[ast::Expr]) -> Result<Vec<Resolved>> {
        let mut items = Vec::new();
        for column in columns {
            let (unaliased, names) = match column {
                ast::Expr::Alias { child, names, .. } => (&**child, names.as_slice()),
                other => (other, [].as_slice()),
            };
            let mut resolved = match unaliased {
                ast::Expr::Function(function) if Self::generator_of(function).is_some() => {
                    self.generate(function, false, names)?
                }
                _ => self.expand(column)?,
            };
            for large in resolved.iter_mut().filter(|item| item.aliased && item.expr.size() > MAX_ALIAS_SIZE) {
                let named = Named::fresh(large.expr.clone());
                large.expr = named.column().expr();
                self.level.hoisted.0.push(Item::Operator(Node::Project(vec![named])));
            }
            let aliases = resolved
                .iter()
                .filter(|item| item.aliased || (item.qualifier.is_none() && item.name.is_some()))
                .map(|item| (item.column_name().to_string(), item.expr.clone()));
            self.level.aliases.extend(aliases);
            items.extend(resolved);
        }
        Ok(items)
    }

    pub(crate) fn finish_select(
        &mut self,
        input: &Relation,
        items: Vec<Resolved>,
        keys: Option<Keys>,
        hoisted: Hoisted,
        having: Option<&ast::Expr>,
    ) -> Result<Relation> {
        if keys.is_none() && !hoisted.has(|item| matches!(item, Item::Aggregate(_))) {
            return Ok(Self::named(input, hoisted.attach(input.logical.clone())?, items));
        }
        let mut groups = self.group(input, keys.unwrap_or_default(), &hoisted)?;
        if let Some(condition) = having {
            // Windows and generators see only the groups that HAVING keeps.
            let is_late = |item: &Resolved| {
                hoisted.reaches(&item.expr, |item| {
                    matches!(item, Item::Operator(Node::Window { .. } | Node::Generate { .. }))
                })
            };
            let early = self.select_from_groups(
                input,
                &groups,
                items.iter().filter(|item| !is_late(item)).cloned().collect(),
                &hoisted,
            )?;
            groups = self.filter(early, condition, Clause::Having)?;
        }
        self.select_from_groups(input, &groups, items, &hoisted)
    }

    fn select_from_groups(
        &self,
        input: &Relation,
        groups: &Relation,
        mut items: Vec<Resolved>,
        hoisted: &Hoisted,
    ) -> Result<Relation> {
        let groups = self.after_grouping(
            groups,
            items.iter_mut().map(|item| &mut item.expr).collect(),
            hoisted,
            Clause::Select,
        )?;
        let renamed =
            groups.grouped.iter().flat_map(|grouped| grouped.renamed_keys()).collect::<foldhash::HashMap<_, _>>();
        Ok(Self::named(&groups, groups.logical.clone(), items).edit(|parts| {
            parts.parents = vec![Parent { relation: input.clone(), renamed: renamed.into() }];
            (parts.transparent, parts.grouped, parts.hidden) = (false, groups.grouped.clone(), Default::default());
        }))
    }

    /// Names the items as the output, and adds those to `plan` that are not columns of it already.
    pub(crate) fn named(input: &Relation, plan: Logical, items: Vec<Resolved>) -> Relation {
        let (present, mut added) = (plan.id_set(), Vec::new());
        let attribute = |item: Resolved| {
            let column = match item.expr.as_column().filter(|id| item.qualifier.is_some() && present.contains(id)) {
                Some(id) => Column { id, data_type: item.expr.data_type().clone(), nullable: item.expr.nullable() },
                None => added.push_mut(Named::fresh(item.expr.clone())).column(),
            };
            Attribute {
                name: item.column_name().into(),
                qualifier: item.qualifier.unwrap_or_default(),
                column,
                metadata: item.metadata,
            }
        };
        let output = items.into_iter().map(attribute).collect();
        input.renamed(plan.extend(added), output)
    }

    pub(super) fn lateral_view(
        &mut self,
        input: Relation,
        generator: &ast::Function,
        outer: bool,
        alias: &str,
        names: &[String],
    ) -> Result<Relation> {
        let (columns, hoisted) = self.over(&input, Clause::Select, |this| this.generate(generator, outer, names))?;
        let qualified =
            columns.into_iter().map(|column| Resolved { qualifier: Some([alias.to_string()].into()), ..column });
        let items = input.output.iter().map(Resolved::of).chain(qualified).collect();
        Ok(Self::named(&input, hoisted.attach(input.logical.clone())?, items))
    }

    /// Makes what `exprs` need of `hoisted` part of the relation, which may be grouped.
    pub(crate) fn provide(&self, input: &Relation, exprs: Vec<&mut Expr>, hoisted: Hoisted) -> Result<Relation> {
        if hoisted.has(|item| matches!(item, Item::Operator(Node::Generate { .. }))) {
            firesteel_types::bail!(
                Analysis,
                "UNSUPPORTED_GENERATOR.OUTSIDE_SELECT",
                "A generator must stand in the select list."
            );
        }
        if input.grouped.is_some() {
            return self.after_grouping(input, exprs, &hoisted, Clause::Having);
        }
        let needed = hoisted.needed_for(columns_of(exprs.iter().map(|expr| &**expr)), |_| false);
        Ok(input.with_plan(needed.attach(input.logical.clone())?))
    }
}
