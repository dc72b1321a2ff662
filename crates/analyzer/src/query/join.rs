//! Joins, and the columns that each kind shows.

use firesteel_expr::{Column, ColumnSet, Expr, wider_type};
use firesteel_logical::{Join, JoinKind, Logical, Named, Node};
use firesteel_plan::{self as ast, JoinCriteria};
use firesteel_types::{Result, bail, error};
use foldhash::HashMap;
use itertools::Itertools;

use crate::Analyzer;
use crate::hoisted::{Hoisted, Item};
use crate::level::Clause;
use crate::relation::{Attribute, Relation};

fn kind_of(kind: ast::JoinKind) -> JoinKind {
    match kind {
        ast::JoinKind::Inner | ast::JoinKind::Cross => JoinKind::Inner,
        ast::JoinKind::Left => JoinKind::Left,
        ast::JoinKind::Right => JoinKind::Right,
        ast::JoinKind::Full => JoinKind::Full,
        ast::JoinKind::Semi => JoinKind::Semi,
        ast::JoinKind::Anti => JoinKind::Anti,
    }
}

fn plan_of(side: &Relation) -> Logical {
    side.logical.clone().select(&side.named_columns())
}

/// Both sides' names, for those columns that `plan` gives, as nullable as it gives them.
fn beside(left: &Relation, right: &Relation, plan: Logical) -> Relation {
    let columns: HashMap<_, &Column> = plan.columns().iter().map(|column| (column.id, column)).collect();
    let given = |attribute: &Attribute| {
        Some(Attribute { column: (*columns.get(&attribute.column.id)?).clone(), ..attribute.clone() })
    };
    let output = left.output.iter().chain(&*right.output).filter_map(given).collect();
    let hidden = left.hidden.iter().chain(&*right.hidden).filter_map(given).collect();
    Relation::new(plan.clone(), output).made_from(left).made_from(right).edit(|parts| parts.hidden = hidden)
}

/// Whether it holds the likes of `df.a == df.a`, which in a self-join means one column from each side.
fn equates_column_with_itself(expr: &ast::Expr) -> bool {
    let ast::Expr::Function(function) = expr else { return false };
    match (function.name.as_str(), function.args.as_slice()) {
        (
            "=" | "==" | "<=>",
            [ast::Expr::Column { parts: a, plan_id: x @ Some(_), .. }, ast::Expr::Column { parts: b, plan_id: y, .. }],
        ) => (a, x) == (b, y),
        (_, args) => args.iter().any(equates_column_with_itself),
    }
}

impl Analyzer<'_> {
    pub(super) fn join(&mut self, join: &ast::Join) -> Result<Relation> {
        let left = self.relation(&join.left)?;
        let right = match join.lateral {
            true => self.over(&left, Clause::Select, |this| this.nested(|this| this.relation(&join.right)))?.0,
            false => self.relation(&join.right)?,
        };
        self.join_relations(&left, right, kind_of(join.kind), &join.criteria, join.lateral)
    }

    pub(crate) fn join_relations(
        &mut self,
        left: &Relation,
        right: Relation,
        kind: JoinKind,
        criteria: &JoinCriteria,
        lateral: bool,
    ) -> Result<Relation> {
        let left_ids: ColumnSet = left.named_columns().iter().map(|column| column.id).collect();
        let shares_ids = right.named_columns().iter().any(|column| left_ids.contains(&column.id));
        let right = if shares_ids { right.with_fresh_ids() } else { right };
        let bare = Join { lateral: lateral && right.logical.is_correlated(), ..Join::new(kind, Vec::new()) };
        match criteria {
            JoinCriteria::None => Ok(beside(left, &right, plan_of(left).join(plan_of(&right), bare))),
            JoinCriteria::On(condition) => self.join_on(left, &right, bare, condition, shares_ids),
            JoinCriteria::Using(names) => self.join_using(left, &right, bare, names),
            JoinCriteria::Natural => {
                let shared = |attribute: &&Attribute| {
                    right.output.iter().any(|other| self.settings.names_match(&attribute.name, &other.name))
                };
                let names = left
                    .output
                    .iter()
                    .filter(shared)
                    .map(|attribute| attribute.name.to_string())
                    .unique()
                    .collect_vec();
                self.join_using(left, &right, bare, &names)
            }
        }
    }

    fn join_on(
        &mut self,
        left: &Relation,
        right: &Relation,
        join: Join,
        written: &ast::Expr,
        shares_ids: bool,
    ) -> Result<Relation> {
        let (left_plan, right_plan) = (plan_of(left), plan_of(right));
        let pairs = beside(
            left,
            right,
            left_plan.clone().join(right_plan.clone(), Join { kind: JoinKind::Inner, ..join.clone() }),
        );
        let clause = if shares_ids && equates_column_with_itself(written) { Clause::SelfJoin } else { Clause::Join };
        let (condition, hoisted) = self.over(&pairs, clause, |this| this.typed(written))?;
        let mut condition = self.condition(condition, "JOIN_CONDITION_IS_NOT_BOOLEAN_TYPE")?;
        if condition.is_volatile() {
            bail!(Analysis, "INVALID_NON_DETERMINISTIC_EXPRESSIONS", "A join's condition must be deterministic.");
        }
        if let Some(item) =
            hoisted.0.iter().find(|item| !matches!(item, Item::Subquery(..) | Item::Operator(Node::Call { .. })))
        {
            return Err(crate::hoisted::misplaced(item));
        }
        if clause == Clause::SelfJoin {
            condition = across_self_join(&condition, right);
        }
        let spans_both = |item: &Item| {
            [&left_plan, &right_plan].iter().all(|side| {
                let needed = hoisted.needed_for(item.provides().into_iter().collect(), |_| false);
                needed.0.iter().any(|item| !item.uses().is_disjoint(&side.id_set()))
            })
        };
        if join.kind == JoinKind::Inner && hoisted.0.iter().any(spans_both) {
            return Ok(beside(left, right, hoisted.attach(pairs.logical.clone())?.filter(vec![condition])));
        }
        let (mut left_plan, mut right_plan) = (left_plan, right_plan);
        for item in hoisted.0 {
            let uses = |plan: &Logical| !item.uses().is_disjoint(&plan.id_set());
            let side = match (uses(&left_plan), uses(&right_plan)) {
                (true, true) => bail!(
                    Analysis,
                    "UNSUPPORTED_SUBQUERY_EXPRESSION_CATEGORY.UNSUPPORTED_CORRELATED_EXPRESSION_IN_JOIN_CONDITION",
                    "A subquery or Python function in an outer join's condition may use the columns of only one side."
                ),
                (_, false) => &mut left_plan,
                (false, true) => &mut right_plan,
            };
            *side = Hoisted(vec![item]).attach(side.clone())?;
        }
        Ok(beside(left, right, left_plan.join(right_plan, Join { conditions: vec![condition], ..join })))
    }

    /// The keys come first, each once.
    fn join_using(&mut self, left: &Relation, right: &Relation, join: Join, names: &[String]) -> Result<Relation> {
        let key = |side: &Relation, which: &str, name: &String| {
            // Of several columns with the name, the first is the key.
            let found = side.output.iter().find(|attribute| self.settings.names_match(&attribute.name, name));
            found.map(|attribute| attribute.column.clone()).ok_or_else(|| {
                let known = side.output.iter().map(|attribute| format!("`{}`", attribute.name)).join(", ");
                error!(
                    Analysis,
                    "UNRESOLVED_USING_COLUMN_FOR_JOIN",
                    "USING column `{name}` cannot be resolved on the {which} side, which has [{known}]."
                )
            })
        };
        let keys = names
            .iter()
            .map(|name| Ok((key(left, "left", name)?, key(right, "right", name)?)))
            .collect::<Result<Vec<_>>>()?;
        let conditions =
            keys.iter().map(|(left, right)| self.call("=", [left.expr(), right.expr()])).collect::<Result<_>>()?;
        let kind = join.kind;
        let joined = beside(left, right, plan_of(left).join(plan_of(right), Join { conditions, ..join }));

        let attribute =
            |column: &Column| joined.output.iter().find(|attribute| attribute.column.id == column.id).cloned();
        let (mut output, mut hidden, mut merged) = (Vec::new(), joined.hidden.to_vec(), Vec::new());
        for (left, right) in &keys {
            match (kind, attribute(left), attribute(right)) {
                (JoinKind::Full, Some(left), Some(right)) => {
                    let types = [left.column.data_type.clone(), right.column.data_type.clone()];
                    let wider = wider_type(&types, self.settings).unwrap_or_else(|| types[0].clone());
                    let either = Named::fresh(Expr::coalesce(vec![
                        self.cast(left.expr(), &wider)?,
                        self.cast(right.expr(), &wider)?,
                    ]));
                    output.push(Attribute::new(left.name.clone(), either.column()));
                    merged.push(either);
                    hidden.extend([left, right]);
                }
                (JoinKind::Right, other, shown) | (_, shown, other) => {
                    output.extend(shown);
                    hidden.extend(other);
                }
            }
        }
        let is_key =
            |attribute: &Attribute| keys.iter().any(|(left, right)| [left.id, right.id].contains(&attribute.column.id));
        output.extend(joined.output.iter().filter(|attribute| !is_key(attribute)).cloned());
        let plan = joined.logical.clone().extend(merged);
        Ok(joined.edit(|parts| (parts.logical, parts.output, parts.hidden) = (plan, output.into(), hidden.into())))
    }
}

/// In `df.join(df, df.a == df.a)` both columns resolve to the left side. As Spark does, take the second from the right.
fn across_self_join(condition: &Expr, right: &Relation) -> Expr {
    condition.replace(&mut |part| match part.as_call()? {
        ("=" | "<=>", [first, second]) if first == second => {
            let id = *right.parents.first()?.renamed.get(&second.as_column()?)?;
            Some(part.with_args(vec![
                first.clone(),
                Column { id, data_type: second.data_type().clone(), nullable: second.nullable() }.expr(),
            ]))
        }
        _ => None,
    })
}
