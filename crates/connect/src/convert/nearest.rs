//! The joins that keep only each left row's best matches: as-of joins and `nearestByJoin`.

use std::sync::Arc;

use firesteel_plan::{Expr, Join, JoinCriteria, JoinKind, NamedColumn, Plan, PlanKind, SortOrder, Window};
use firesteel_types::{Result, bail};

use super::Converter;
use crate::proto;

const ROW: &str = "__left_row";
const RANK: &str = "__rank";

fn with_column(input: Arc<Plan>, name: &str, value: Expr) -> Arc<Plan> {
    PlanKind::WithColumns { input, columns: vec![NamedColumn { name: name.into(), value, metadata: None }] }.plan()
}

/// Joins, ranks each left row's matches, and keeps the first `count`.
fn best_matches(
    sides: [Arc<Plan>; 2],
    join_type: &str,
    conditions: Vec<Expr>,
    order: SortOrder,
    count: i32,
    dropped: Vec<Expr>,
) -> Result<PlanKind> {
    let kind = match join_type.to_lowercase().replace('_', "").as_str() {
        "inner" => JoinKind::Inner,
        "left" | "leftouter" => JoinKind::Left,
        other => bail!(Analysis, "UNSUPPORTED_JOIN_TYPE", "This join can be inner or left, not {other}."),
    };
    let [left, right] = sides;
    let left = with_column(left, ROW, Expr::call("monotonically_increasing_id", []));
    let criteria =
        JoinCriteria::On(conditions.into_iter().fold(Expr::literal(true), |all, next| Expr::call("and", [all, next])));
    let joined = PlanKind::Join(Join { left, right, kind, criteria, lateral: false }).plan();
    let window = Window { partition_by: vec![Expr::column(ROW)], order_by: vec![order], frame: None };
    let ranked = with_column(
        joined,
        RANK,
        Expr::Window { function: Expr::call("row_number", []).into(), window: window.into() },
    );
    let best =
        PlanKind::Filter { input: ranked, condition: Expr::call("<=", [Expr::column(RANK), Expr::literal(count)]) };
    Ok(PlanKind::Drop { input: best.plan(), names: vec![ROW.into(), RANK.into()], columns: dropped })
}

impl Converter<'_> {
    pub(super) fn nearest_by_join(&mut self, join: proto::NearestByJoin) -> Result<PlanKind> {
        let order = SortOrder {
            expr: self.needed(join.ranking_expression)?,
            ascending: join.direction == "distance",
            nulls_first: false,
        };
        best_matches(
            [self.input(join.left)?, self.input(join.right)?],
            &join.join_type,
            Vec::new(),
            order,
            join.num_results,
            Vec::new(),
        )
    }

    pub(super) fn as_of_join(&mut self, join: proto::AsOfJoin) -> Result<PlanKind> {
        let sides = [self.input(join.left)?, self.input(join.right)?];
        let (left, right) = (self.needed(join.left_as_of)?, self.needed(join.right_as_of)?);
        let on = |side: usize, name: &String| Expr::Column {
            parts: vec![name.clone()],
            plan_id: sides[side].id,
            span: None,
        };
        let mut conditions: Vec<Expr> =
            join.using_columns.iter().map(|name| Expr::call("=", [on(0, name), on(1, name)])).collect();
        conditions.extend(join.join_expr.map(|condition| self.expression(condition)).transpose()?);
        let at_most = if join.allow_exact_matches { "<=" } else { "<" };
        let (earlier, later) = match join.direction.to_lowercase().as_str() {
            "backward" => (right, left),
            "forward" => (left, right),
            "nearest" => {
                let [earlier, later] =
                    ["least", "greatest"].map(|pick| Expr::call(pick, [left.clone(), right.clone()]));
                conditions.extend([left, right].map(|side| Expr::call("isnotnull", [side])));
                (earlier, later)
            }
            other => bail!(
                IllegalArgument,
                "AS_OF_JOIN.UNSUPPORTED_DIRECTION",
                "The direction is backward, forward or nearest, not {other}."
            ),
        };
        let distance = Expr::call("-", [later.clone(), earlier.clone()]);
        conditions.push(Expr::call(at_most, [earlier, later]));
        conditions.extend(
            join.tolerance
                .map(|most| self.expression(most))
                .transpose()?
                .map(|most| Expr::call(at_most, [distance.clone(), most])),
        );
        let repeated = join.using_columns.iter().map(|name| on(1, name)).collect();
        best_matches(sides, &join.join_type, conditions, distance.ascending(), 1, repeated)
    }
}
