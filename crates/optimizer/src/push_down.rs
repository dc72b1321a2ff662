//! Moves filters and limits towards the data, and makes joins as strict as the filters above them allow.
//!
//! Conditions keep their order, the lower ones first, so that one still guards those that could fail without it.

use firesteel_expr::{Column, ColumnId, ColumnSet, Expr};
use firesteel_logical::{Join, JoinKind, Logical, Named, Node};
use firesteel_types::{Result, descend};
use foldhash::HashMap;
use itertools::Itertools;

use crate::conditions::{as_key, at_most_one_row, exactly_one_row, implied_for, is_padded, rejects_nulls, uses_only};
use crate::simplify::{as_flag, fold};
use crate::{Optimizer, map_inputs};

/// Bounds how far a condition may grow as definitions are put into it.
const MAX_CONDITION_SIZE: u32 = 2000;

type Definitions = HashMap<ColumnId, Expr>;

fn definitions_of(outputs: &[Named]) -> Definitions {
    outputs.iter().map(|named| (named.id, named.expr.clone())).collect()
}

fn passed_on<'a>(columns: impl IntoIterator<Item = &'a Column>) -> Definitions {
    columns.into_iter().map(|column| (column.id, column.expr())).collect()
}

impl Optimizer<'_> {
    pub(crate) fn push_down(&self, plan: &Logical) -> Result<Logical> {
        self.filtered(plan, Vec::new())
    }

    /// The plan's rows for which the conditions hold. They are deterministic, and use only its columns.
    fn filtered(&self, plan: &Logical, conditions: Vec<Expr>) -> Result<Logical> {
        if conditions.iter().any(|condition| as_flag(condition) == Some(false)) {
            return Ok(Logical::empty(plan.columns().to_vec()));
        }
        let inputs = plan.inputs();
        let through = |definitions: &dyn Fn() -> Definitions| {
            let (below, above) =
                if conditions.is_empty() { Default::default() } else { self.translate(&conditions, &definitions())? };
            Ok(plan.with_inputs(vec![descend(|| self.filtered(&inputs[0], below))?]).filter(above))
        };
        match plan.node() {
            node if node.is_volatile() => Ok(map_inputs(plan, &mut |input| self.push_down(input))?.filter(conditions)),
            Node::Filter(condition) => {
                // A whole run of filters is taken at once, so that its conditions are gone over only once.
                let (own, mut run, mut input) = (plan.id_set(), vec![self.conjuncts(condition)?], &inputs[0]);
                while let Node::Filter(lower) = input.node()
                    && !lower.is_volatile()
                {
                    run.push(self.conjuncts(lower)?);
                    input = &input.inputs()[0];
                }
                let (local, correlated): (Vec<_>, Vec<_>) =
                    run.into_iter().rev().flatten().partition(|part| uses_only(part, &own));
                Ok(descend(|| self.filtered(input, local.into_iter().chain(conditions).unique().collect()))?
                    .filter(correlated))
            }
            Node::Project(outputs) => {
                let own = inputs[0].id_set();
                through(&|| definitions_of(outputs).into_iter().filter(|(_, expr)| uses_only(expr, &own)).collect())
            }
            Node::Aggregate { keys, .. } if !keys.is_empty() => through(&|| {
                // A group may stand for several spellings of its key, such as 0.0 and -0.0.
                let own = inputs[0].id_set();
                definitions_of(keys)
                    .into_iter()
                    .filter(|(_, key)| uses_only(key, &own) && !key.data_type().is_floating())
                    .collect()
            }),
            Node::Window { partition, .. } => {
                through(&|| passed_on(inputs[0].columns().iter().filter(|column| partition.contains(&column.expr()))))
            }
            Node::Sort { .. } | Node::Repartition { .. } | Node::Generate { .. } | Node::Call { .. } => {
                through(&|| passed_on(inputs[0].columns()))
            }
            Node::Expand { rows, columns } => through(&|| {
                let same_in_all = |(index, column): (usize, &Column)| {
                    Some((column.id, rows.iter().map(|row| &row[index]).all_equal_value().ok()?.clone()))
                };
                columns.iter().enumerate().filter_map(same_in_all).collect()
            }),
            Node::Union(_) => map_inputs(plan, &mut |input| {
                let definitions = plan.ids().zip(input.columns().iter().map(Column::expr)).collect();
                let (below, above) = self.translate(&conditions, &definitions)?;
                let above = above.iter().map(|condition| condition.substitute(&|id| definitions.get(&id).cloned()));
                Ok(self.filtered(input, below)?.filter(above.collect()))
            })
            .map(without_empty_branches),
            Node::Join(join) => descend(|| self.filtered_join(plan, join.clone(), conditions)),
            Node::Limit { skip, fetch } => {
                Ok(limited(descend(|| self.push_down(&inputs[0]))?, *skip, *fetch).filter(conditions))
            }
            _ => Ok(map_inputs(plan, &mut |input| self.push_down(input))?.filter(conditions)),
        }
    }

    /// The conditions that can be said in terms of the definitions, so said, and the others.
    fn translate(&self, conditions: &[Expr], definitions: &Definitions) -> Result<(Vec<Expr>, Vec<Expr>)> {
        let (defined, mut below, mut above) = (definitions.keys().copied().collect(), Vec::new(), Vec::new());
        for condition in conditions {
            let translated =
                uses_only(condition, &defined).then(|| condition.substitute(&|id| definitions.get(&id).cloned()));
            match translated.filter(|translated| translated.size() <= MAX_CONDITION_SIZE.max(condition.size())) {
                Some(translated) if translated == *condition => below.push(translated),
                Some(translated) => below.extend(self.conjuncts(&fold(&translated))?),
                None => above.push(condition.clone()),
            }
        }
        Ok((below, above))
    }

    fn filtered_join(&self, plan: &Logical, mut join: Join, mut conditions: Vec<Expr>) -> Result<Logical> {
        let (left, right) = (&plan.inputs()[0], &plan.inputs()[1]);
        let (left_ids, right_ids) = (left.id_set(), right.id_set());
        let mark = stricten(&mut join, right, &mut conditions, &left_ids, &right_ids);
        let mut own = self.conjuncts(&Expr::all(std::mem::take(&mut join.conditions)))?;
        if join.kind == JoinKind::Inner {
            own.append(&mut conditions);
        }
        let (mut to_left, mut to_right) = (Vec::new(), Vec::new());
        let pads_left = matches!(join.kind, JoinKind::Right | JoinKind::Full);
        let above = split_off(
            conditions,
            [(!pads_left, &left_ids, &mut to_left), (join.kind == JoinKind::Right, &right_ids, &mut to_right)],
        );
        let narrows_left = matches!(join.kind, JoinKind::Inner | JoinKind::Right | JoinKind::Semi);
        let narrows_right = !matches!(join.kind, JoinKind::Right | JoinKind::Full);
        join.conditions =
            split_off(own, [(narrows_left, &left_ids, &mut to_left), (narrows_right, &right_ids, &mut to_right)]);
        for key in join.conditions.iter().filter_map(|condition| as_key(condition, &left_ids, &right_ids)) {
            let (for_right, for_left) =
                (mirrored(&to_left, &key.left, &key.right), mirrored(&to_right, &key.right, &key.left));
            to_right.extend(for_right.into_iter().filter(|_| narrows_right));
            to_left.extend(for_left.into_iter().filter(|_| narrows_left));
            // A null key matches nothing, so an outer join below need not make the rows that have one.
            let sides =
                [(narrows_left, left, key.left, &mut to_left), (narrows_right, right, key.right, &mut to_right)];
            for (_, side, value, taken) in sides.into_iter().filter(|side| side.0 && !key.nulls_match) {
                if value.as_column().is_some_and(|id| is_padded(side, id)) {
                    taken.push(self.call("isnotnull", [value])?);
                }
            }
        }
        let unique = |conditions: Vec<Expr>| conditions.into_iter().unique().collect();
        let joined = self.filtered(left, unique(to_left))?.join(self.filtered(right, unique(to_right))?, join);
        Ok(joined.extend(mark.into_iter().collect()).filter(above))
    }
}

/// Changes the join's kind where the conditions above it drop the rows that tell the kinds apart.
/// A mark that is no longer computed is given back as a constant.
fn stricten(
    join: &mut Join,
    right: &Logical,
    conditions: &mut Vec<Expr>,
    left_ids: &ColumnSet,
    right_ids: &ColumnSet,
) -> Option<Named> {
    if let JoinKind::Mark(id) = join.kind {
        let required = |condition: &Expr| match condition.as_call() {
            Some(("not", [mark])) => (mark.as_column() == Some(id)).then_some(false),
            _ => (condition.as_column() == Some(id)).then_some(true),
        };
        let (position, matched) =
            conditions.iter().enumerate().find_map(|(position, condition)| Some((position, required(condition)?)))?;
        conditions.remove(position);
        join.kind = if matched { JoinKind::Semi } else { JoinKind::Anti };
        return Some(Named { id, expr: Expr::literal(matched) });
    }
    if join.kind == JoinKind::Single && at_most_one_row(right) {
        join.kind = if join.conditions.is_empty() && exactly_one_row(right) { JoinKind::Inner } else { JoinKind::Left };
    }
    let needs = |side: &ColumnSet| conditions.iter().any(|condition| rejects_nulls(condition, side));
    join.kind = match (join.kind, needs(left_ids), needs(right_ids)) {
        (JoinKind::Left, _, true) | (JoinKind::Right, true, _) | (JoinKind::Full, true, true) => JoinKind::Inner,
        (JoinKind::Full, true, false) => JoinKind::Left,
        (JoinKind::Full, false, true) => JoinKind::Right,
        (kind, ..) => kind,
    };
    None
}

/// Gives each open side the conditions on its columns alone, and what the others imply for it. Returns those others.
fn split_off(conditions: Vec<Expr>, mut sides: [(bool, &ColumnSet, &mut Vec<Expr>); 2]) -> Vec<Expr> {
    let mut rest = Vec::new();
    for condition in conditions {
        match sides.iter_mut().find(|(open, columns, _)| *open && uses_only(&condition, columns)) {
            Some((_, _, taken)) => taken.push(condition),
            None => rest.push(condition),
        }
    }
    for (_, columns, taken) in sides.into_iter().filter(|(open, ..)| *open) {
        taken.extend(rest.iter().filter_map(|condition| implied_for(condition, columns)));
    }
    rest
}

/// The comparisons of one key with constants, said of the key that equals it.
fn mirrored(conditions: &[Expr], key: &Expr, other: &Expr) -> Vec<Expr> {
    let mirror = |condition: &Expr| match condition.as_call()? {
        ("=" | "<" | "<=" | ">" | ">=" | "in", [first, constants @ ..])
            if first == key && constants.iter().all(Expr::is_foldable) =>
        {
            other.as_column().map(|_| condition.with_args(std::iter::once(other).chain(constants).cloned().collect()))
        }
        _ => None,
    };
    conditions.iter().filter_map(mirror).collect()
}

fn has_no_rows(plan: &Logical) -> bool {
    match plan.node() {
        Node::Values { batch, .. } => batch.num_rows() == 0,
        Node::Project(_) | Node::Filter(_) => descend(|| has_no_rows(&plan.inputs()[0])),
        _ => false,
    }
}

fn without_empty_branches(union: Logical) -> Logical {
    match union.inputs().iter().filter(|input| !has_no_rows(input)).cloned().collect_vec().as_slice() {
        [] => Logical::empty(union.columns().to_vec()),
        [only] => only
            .clone()
            .project(union.ids().zip(only.columns()).map(|(id, column)| Named { id, expr: column.expr() }).collect()),
        several => union.with_inputs(several.to_vec()),
    }
}

/// A limit goes below projections, where it may meet a sort and make it a top-K.
fn limited(input: Logical, skip: usize, fetch: Option<usize>) -> Logical {
    match input.node() {
        Node::Project(outputs) if !outputs.iter().any(|named| named.expr.is_volatile()) => {
            input.with_inputs(vec![descend(|| limited(input.inputs()[0].clone(), skip, fetch))])
        }
        Node::Call { .. } if !input.node().is_volatile() => {
            input.with_inputs(vec![descend(|| limited(input.inputs()[0].clone(), skip, fetch))])
        }
        // A query that asks for only so many rows need not be guarded against endless ones.
        Node::Recursive { id, columns, max_levels, .. } if fetch.is_some() => {
            let unguarded =
                Node::Recursive { id: *id, columns: columns.clone(), max_levels: *max_levels, max_rows: None };
            Logical::new(unguarded, input.inputs().to_vec()).under(Node::Limit { skip, fetch })
        }
        Node::Limit { skip: first, fetch: most } => {
            let fetch = most.map(|most| most.saturating_sub(skip)).into_iter().chain(fetch).min();
            input.inputs()[0].clone().under(Node::Limit { skip: first + skip, fetch })
        }
        _ => input.under(Node::Limit { skip, fetch }),
    }
}
