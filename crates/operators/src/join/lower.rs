//! Plans a join: which side reports what, which columns are gathered, and which filters go to which side.

use std::sync::Arc;

use firesteel_expr::{Column, ColumnId, ColumnSet, Expr, Program};
use firesteel_logical::{Join, JoinKind, Logical, Named, Side};
use firesteel_types::{Result, internal};
use tokio::sync::Semaphore;

use super::band::Band;
use super::filter::is_integer;
use super::probe::{Matcher, Origin, Report, Shape};
use super::{HashJoin, KeyFilter};
use crate::lower::{Demand, Lowering};
use crate::physical::{Physical, schema_for};
use crate::workers::Once;

struct Role<'a> {
    plan: &'a Logical,
    keys: Vec<Expr>,
    report: Report,
    demand: Demand,
}

/// Whether there are pairs, and what is reported on the left and right sides.
fn reports_of(kind: JoinKind) -> (bool, Report, Report) {
    match kind {
        JoinKind::Inner => (true, Report::Nothing, Report::Nothing),
        JoinKind::Left | JoinKind::Single => (true, Report::Unmatched, Report::Nothing),
        JoinKind::Right => (true, Report::Nothing, Report::Unmatched),
        JoinKind::Full => (true, Report::Unmatched, Report::Unmatched),
        JoinKind::Semi => (false, Report::Matched, Report::Nothing),
        JoinKind::Anti => (false, Report::Unmatched, Report::Nothing),
        JoinKind::Mark(_) => (false, Report::Marked, Report::Nothing),
    }
}

/// The demand on one side. A filter from above turns nulls away, so it holds on a padded side too; one on a key of
/// the other side holds for this side's key, unless this side's lone rows are given.
fn demand_on(
    plan: &Logical,
    keys: &[Expr],
    other_keys: &[Expr],
    report: Report,
    join: &Join,
    above: &Demand,
) -> Demand {
    let ids = plan.id_set();
    let mut demand = Demand { observed: above.observed, ..Demand::default() };
    if join.kind != JoinKind::Single || report != Report::Nothing {
        demand.filters.extend(above.filters.iter().filter(|(id, _)| ids.contains(id)).cloned());
    }
    for (key, other) in keys.iter().zip(other_keys).filter(|_| report == Report::Nothing) {
        let equal = above.filters.iter().filter(|(id, _)| other.as_column() == Some(*id));
        demand.filters.extend(equal.filter_map(|(_, filter)| Some((key.as_column()?, filter.clone()))));
    }
    demand.needed = above.needed.clone();
    let mut demand = demand.reading(keys.iter().chain(&join.conditions));
    demand.needed.retain(|id| ids.contains(id));
    demand
}

fn shape_of(columns: &[Column], probe: &Physical, build: &Physical) -> Shape {
    let place = |side: &Physical, id: ColumnId| side.columns.iter().position(|column| column.id == id);
    let origin = |column: &Column| {
        place(probe, column.id)
            .map(Origin::Probe)
            .or_else(|| place(build, column.id).map(Origin::Build))
            .unwrap_or(Origin::Mark)
    };
    Shape { origins: columns.iter().map(origin).collect(), schema: schema_for(columns) }
}

impl Lowering {
    pub fn join(&mut self, join: &Join, plan: &Logical, demand: Demand) -> Result<Physical> {
        if join.lateral {
            return Err(internal!("A lateral join was left in the plan."));
        }
        let (gives_pairs, left_report, right_report) = reports_of(join.kind);
        let (left_keys, right_keys): (Vec<Expr>, Vec<Expr>) =
            join.keys.iter().map(|key| (key.left.clone(), key.right.clone())).unzip();
        let role = |plan, keys: &[Expr], other: &[Expr], report| Role {
            plan,
            keys: keys.to_vec(),
            report,
            demand: demand_on(plan, keys, other, report, join, &demand),
        };
        let left = role(&plan.inputs()[0], &left_keys, &right_keys, left_report);
        let right = role(&plan.inputs()[1], &right_keys, &left_keys, right_report);
        let (mut probe, mut build) =
            if join.build == Side::Right || join.kind == JoinKind::Single { (left, right) } else { (right, left) };

        let nulls_match: Vec<bool> = join.keys.iter().map(|key| key.nulls_match).collect();
        let kept =
            super::kept::slot_for(build.plan, &build.keys, &nulls_match).filter(|_| build.report == Report::Nothing);
        if kept.is_some() {
            build.demand = Demand { needed: build.plan.id_set(), ..Demand::default() };
        }
        let drops_lone_rows = kept.is_none() && matches!(probe.report, Report::Nothing | Report::Matched);
        let offer = |(key, nulls_match): (&Expr, bool)| {
            let id = key.as_column().filter(|_| drops_lone_rows && !nulls_match && is_integer(key.data_type()))?;
            let filter = Arc::new(KeyFilter::new());
            probe.demand.filters.push((id, filter.clone()));
            Some(filter)
        };
        let offered: Vec<_> = probe.keys.iter().zip(nulls_match.iter().copied()).map(offer).collect();
        let probe_input = self.lower(probe.plan, probe.demand)?;
        let held = build.demand.needed.clone();
        let build_input = self.lower(build.plan, Demand { observed: false, ..build.demand })?;
        let held = build_input.choose(&held).1.iter().map(Named::pass).collect();
        let build_input = build_input.project(held);

        let columns: Vec<Column> =
            plan.columns().iter().filter(|column| demand.needed.contains(&column.id)).cloned().collect();
        let mut groups = probe_input.groups.clone();
        if build.report != Report::Nothing && !(probe_input.partitions() == 1 && build_input.is_tiny()) {
            groups.push(self.runtime.cores());
        }
        let partitions = groups.iter().sum();
        let may_band = join.keys.is_empty() && kept.is_none();
        let operator = HashJoin {
            may_rank: nulls_match == [false] && is_integer(build.keys[0].data_type()),
            matcher: Matcher {
                probe_keys: probe_input.program(probe.keys),
                condition: condition_of(&join.conditions, &probe_input, &build_input),
                band: may_band.then(|| Band::of(&join.conditions, &probe_input, &build_input)).flatten(),
                output: shape_of(&columns, &probe_input, &build_input),
                gives_pairs,
                probe_report: probe.report,
                build_report: build.report,
                at_most_one: join.kind == JoinKind::Single,
            },
            build_keys: build_input.program(build.keys),
            build_schema: build_input.input.schema(),
            nulls_match,
            filters: offered.into_iter().map(|filter| filter.filter(|filter| Arc::strong_count(filter) > 1)).collect(),
            built: Once::new(partitions),
            kept,
            probed: Semaphore::new(0),
            partitions,
            must_fit: self.is_fragment,
            runtime: self.runtime.clone(),
        };
        Ok(Physical::over(operator, vec![probe_input, build_input], columns, groups))
    }
}

fn condition_of(conditions: &[Expr], probe: &Physical, build: &Physical) -> Option<(Program, Shape)> {
    let mut read = ColumnSet::default();
    conditions.iter().for_each(|condition| condition.add_columns_to(&mut read));
    let columns = [probe.choose(&read).1, build.choose(&read).1].concat();
    let program = || Program::new(conditions.to_vec(), columns.iter().map(|column| column.id));
    (!conditions.is_empty()).then(|| (program(), shape_of(&columns, probe, build)))
}
