//! The keys of `GROUP BY`, and the sets of them that `ROLLUP`, `CUBE` and `GROUPING SETS` stand for.

use firesteel_expr::Expr;
use firesteel_plan::{self as ast, Grouping, GroupingItem};
use firesteel_types::{Result, bail};
use itertools::Itertools;

use crate::Analyzer;
use crate::expression::{Resolved, equivalent, find};
use crate::hoisted::Item;

const MAX_SETS: usize = 1 << 16;

#[derive(Clone, Debug, Default)]
pub(crate) struct Keys {
    pub exprs: Vec<Expr>,
    /// For each set, the positions of its keys. `None` for a plain `GROUP BY`.
    pub sets: Option<Vec<Vec<usize>>>,
    /// Whether the keys were inferred, by `GROUP BY ALL`.
    pub inferred: bool,
}

type Resolve<'r> = dyn FnMut(&ast::Expr) -> Result<Vec<Resolved>> + 'r;

/// The keys, and how they were written.
pub(super) fn listed_keys(grouping: &Grouping, resolve: &mut Resolve) -> Result<(Keys, Vec<Resolved>)> {
    let Grouping::Items(items) = grouping else { return Ok(Default::default()) };
    let (mut exprs, mut written) = (Vec::<Expr>::new(), Vec::new());
    let mut positions = |keys: &[ast::Expr], repeat: bool| {
        let mut positions = Vec::new();
        for key in keys.iter().map(&mut *resolve).flatten_ok() {
            let key = key?;
            let known = exprs.iter().position(|known| equivalent(known, &key.expr));
            positions.push(known.unwrap_or(exprs.len()));
            exprs.extend(known.is_none().then(|| key.expr.clone()));
            written.extend((repeat || known.is_none()).then_some(key));
        }
        Ok::<_, firesteel_types::Error>(positions)
    };
    let mut sets = vec![Vec::new()];
    for item in items {
        let mut each =
            |lists: &[Vec<ast::Expr>]| lists.iter().map(|list| positions(list, false)).collect::<Result<Vec<_>>>();
        let choices: Vec<Vec<usize>> = match item {
            GroupingItem::Key(key) => vec![positions(std::slice::from_ref(key), true)?],
            GroupingItem::Rollup(lists) => {
                each(lists).map(|lists| (0..=lists.len()).rev().map(|count| lists[..count].concat()).collect())?
            }
            GroupingItem::Cube(lists) => {
                let subsets = each(lists)?.into_iter().map(|list| [list, Vec::new()]).multi_cartesian_product();
                subsets.take(MAX_SETS + 1).map(|lists| lists.concat()).collect()
            }
            GroupingItem::Sets { sets, keys } => {
                each(std::slice::from_ref(keys))?;
                each(sets)?
            }
        };
        if sets.len() * choices.len() > MAX_SETS {
            bail!(Analysis, "GROUPING_SIZE_LIMIT_EXCEEDED", "A query may have at most {MAX_SETS} grouping sets.");
        }
        sets = sets.iter().cartesian_product(&choices).map(|(set, choice)| [set.as_slice(), choice].concat()).collect();
    }
    let plain = items.iter().all(|item| matches!(item, GroupingItem::Key(_)));
    if !plain && exprs.len() > 64 {
        bail!(Analysis, "GROUPING_SIZE_LIMIT_EXCEEDED", "Grouping sets may use at most 64 keys.");
    }
    Ok((Keys { exprs, sets: (!plain).then_some(sets), inferred: false }, written))
}

impl Analyzer<'_> {
    /// SQL's keys may name selected items, by alias or by position.
    pub(super) fn grouping_keys(&mut self, grouping: &Grouping, items: &[Resolved]) -> Result<Keys> {
        if matches!(grouping, Grouping::All) {
            let named_all =
                find(&self.level.input.output, &["all".into()], self.settings)?.map(|(column, _)| column.expr());
            let aliased = || {
                self.level
                    .aliases
                    .iter()
                    .find(|(name, _)| name.eq_ignore_ascii_case("all"))
                    .map(|(_, expr)| expr.clone())
            };
            if let Some(key) = named_all.or_else(aliased) {
                return Ok(Keys { exprs: vec![key], ..Keys::default() });
            }
            let is_key = |expr: &&Expr| !expr.is_foldable() && !self.level.hoisted.reaches(expr, Item::is_aggregate);
            return Ok(Keys {
                exprs: items.iter().map(|item| &item.expr).filter(is_key).unique().cloned().collect(),
                sets: None,
                inferred: true,
            });
        }
        let named =
            items.iter().filter(|item| item.qualifier.is_none() && self.settings.flag("spark.sql.groupByAliases"));
        // Where two items share an alias, the first is meant.
        self.level.aliases = named
            .map(|item| (item.column_name().to_string(), item.expr.clone()))
            .unique_by(|(name, _)| name.to_lowercase())
            .collect();
        let mut resolve = |key: &ast::Expr| {
            let ast::Expr::Ordinal(position) = key else { return self.expand(key) };
            let Some(item) = usize::try_from(*position - 1).ok().and_then(|index| items.get(index)) else {
                bail!(
                    Analysis,
                    "GROUP_BY_POS_OUT_OF_RANGE",
                    "Position {position} is not among the {} selected columns.",
                    items.len()
                )
            };
            if self.level.hoisted.reaches(&item.expr, |item| matches!(item, Item::Aggregate(_))) {
                bail!(
                    Analysis,
                    "GROUP_BY_POS_AGGREGATE",
                    "Position {position} is `{}`, and an aggregate cannot be a key.",
                    item.title
                );
            }
            Ok(vec![item.clone()])
        };
        Ok(listed_keys(grouping, &mut resolve)?.0)
    }
}
