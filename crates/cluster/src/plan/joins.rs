//! Joins. Inputs that already lie alike are joined where they are. Otherwise the side that the table is built from
//! runs first, and its real size decides whether it is broadcast or the other side is shuffled to meet it.

use std::sync::Arc;

use arrow::compute::concat_batches;
use firesteel_expr::Expr;
use firesteel_logical::{Join, JoinKey, JoinKind, Logical, Node, Side};
use firesteel_operators::Route;
use firesteel_types::Result;
use firesteel_types::arrow::schema_of;
use futures::TryStreamExt;
use futures::future::try_join;

use super::exchanges::{by_hash, read_buckets, read_here};
use super::part::translate;
use super::{Part, Planner, Want};
use crate::driver::Stage;

const THRESHOLD: &str = "spark.sql.autoBroadcastJoinThreshold";
/// A row of a cross join costs about this much less than a row that is read.
const PAIRS_PER_ROW: usize = 16;

/// A join as its two roles see it.
struct Roles {
    join: Join,
    probe: Part,
    build: Part,
}

fn other(side: Side) -> Side {
    if side == Side::Left { Side::Right } else { Side::Left }
}

/// Whether the join says nothing of a side's rows that match none, so that each task may have a copy of that side.
fn is_copyable(kind: JoinKind, side: Side) -> bool {
    match kind {
        JoinKind::Inner => true,
        JoinKind::Full => false,
        JoinKind::Right => side == Side::Left,
        _ => side == Side::Right,
    }
}

fn key_of(key: &JoinKey, side: Side) -> &Expr {
    if side == Side::Left { &key.left } else { &key.right }
}

fn pair<T>(build_side: Side, probe: T, build: T) -> Vec<T> {
    if build_side == Side::Right { vec![probe, build] } else { vec![build, probe] }
}

fn rows_of(join: &Join, left: usize, right: usize) -> usize {
    left.max(right).max(if join.keys.is_empty() { left.saturating_mul(right) / PAIRS_PER_ROW } else { 0 })
}

impl Roles {
    fn keys(&self, side: Side) -> Vec<Expr> {
        self.join.keys.iter().map(|key| key_of(key, side).clone()).collect()
    }

    /// The routes that would send the build side's rows to the probe partitions that they match.
    fn routes_to_probe(&self) -> Vec<Route> {
        let (build, probe) = (self.join.build, other(self.join.build));
        let twin = |expr: &Expr| {
            let key = self.join.keys.iter().find(|key| key_of(key, probe) == expr)?;
            Some(key_of(key, build).clone()).filter(|twin| twin.data_type() == expr.data_type())
        };
        let settles = |route: &&Route| self.probe.is_settled(route, &self.keys(probe));
        self.probe.routes.iter().filter(settles).filter_map(|route| translate(route, &twin)).collect()
    }
}

impl Planner {
    pub(super) async fn join(&self, join: &Join, plan: &Logical, want: &Want) -> Result<Part> {
        let planned = if join.kind == JoinKind::Single { Side::Right } else { join.build };
        let input = |place: usize, side: Side| {
            let below = want.below(plan.node());
            self.plan(
                &plan.inputs()[place],
                if side == planned { Want { needed: below.needed, ..Want::default() } } else { below },
            )
        };
        let (left, right) = try_join(input(0, Side::Left), input(1, Side::Right)).await?;
        let rows = rows_of(join, left.rows, right.rows);
        if left.is_here() && right.is_here() && rows <= self.few_rows {
            return Ok(Part { rows, ..Part::over(plan.node().clone(), vec![left, right]) });
        }
        let (probe, build) = if planned == Side::Right { (left, right) } else { (right, left) };
        let is_stuck = !is_copyable(join.kind, planned) && (join.keys.is_empty() || self.stays(&probe));
        let roles = match is_copyable(join.kind, other(planned)) && (is_stuck || (probe.is_hinted && !build.is_hinted))
        {
            true => Roles { join: Join { build: other(planned), ..join.clone() }, probe: build, build: probe },
            false => Roles { join: Join { build: planned, ..join.clone() }, probe, build },
        };
        Ok(Part { is_recut: true, ..self.bring_together(roles, want).await? })
    }

    async fn bring_together(&self, mut roles: Roles, want: &Want) -> Result<Part> {
        let (side, to_probe, partitions) = (roles.join.build, roles.routes_to_probe(), roles.probe.places.len());
        let lie_alike = partitions == 1 || to_probe.iter().any(|route| roles.build.routes.contains(route));
        if lie_alike && partitions == roles.build.places.len() && !roles.build.is_hinted {
            return self.join_partitions(roles, want).await;
        }
        let buckets = match to_probe.is_empty() {
            _ if roles.join.keys.is_empty() => 1,
            true => self.buckets_for(roles.probe.rows.max(roles.build.rows), want),
            false => partitions,
        };
        let route = to_probe.first().cloned().unwrap_or_else(|| by_hash(roles.keys(side)));
        let built = self.run(roles.build.clone(), route, buckets).await?;
        if self.should_broadcast(&roles, &built)? {
            if is_copyable(roles.join.kind, side) {
                return self.broadcast(roles.join, roles.probe, read_here(&built, built.partitions())).await;
            } else if to_probe.is_empty() {
                roles.probe = self.without_lone_rows(&roles, &built).await?;
            }
        }
        roles.build = read_buckets(&built);
        if to_probe.is_empty() {
            let probing = self.run(roles.probe.clone(), by_hash(roles.keys(other(side))), buckets).await?;
            let pairs = rows_of(&roles.join, probing.size().0, built.size().0);
            (roles.probe, roles.build) =
                match self.is_few(&probing, want) && self.is_few(&built, want) && pairs <= self.few_rows {
                    true => (read_here(&probing, probing.partitions()), read_here(&built, built.partitions())),
                    false => (read_buckets(&probing), roles.build),
                };
        }
        self.join_partitions(roles, want).await
    }

    fn should_broadcast(&self, roles: &Roles, built: &Stage) -> Result<bool> {
        let ((rows, bytes), executors) = (built.size(), self.driver.members.all());
        let memories = executors.iter().map(|member| member.profile.memory);
        let memory = memories.fold(self.runtime().budget().limit(), usize::min);
        let is_under_threshold = self.settings.bytes(THRESHOLD)?.is_some_and(|most| bytes as u64 <= most);
        // Every executor builds the table, which must cost less than moving the other side would.
        let pays = !self.settings.explicit().contains_key(THRESHOLD)
            && bytes <= memory / 16
            && rows.saturating_mul(2 * executors.len()) <= roles.probe.rows;
        Ok(bytes <= memory / 4 && (roles.build.is_hinted || roles.join.keys.is_empty() || is_under_threshold || pays))
    }

    /// The build side's rows become part of the plan, which is what executors fetch from each other.
    async fn broadcast(&self, join: Join, probe: Part, build: Part) -> Result<Part> {
        let (columns, rows) = (build.plan.columns().to_vec(), rows_of(&join, probe.rows, build.rows));
        let batches: Vec<_> = self.rows_in(build).await?.try_collect().await?;
        let batch = concat_batches(&schema_of(columns.iter().map(|column| &column.data_type)), &batches)?;
        let probe = if rows <= self.few_rows { probe } else { self.spread(probe).await? };
        let inputs = pair(join.build, probe.plan, Logical::new(Node::Values { batch, columns }, Vec::new()));
        Ok(Part { plan: Logical::new(Node::Join(join), inputs), rows, is_hinted: false, ..probe })
    }

    /// The probe side, less rows that the join would drop for lack of a key, so that those are not shuffled.
    async fn without_lone_rows(&self, roles: &Roles, built: &Arc<Stage>) -> Result<Part> {
        let Roles { join, probe, .. } = roles;
        if join.keys.is_empty() || probe.is_here() || !is_copyable(join.kind, other(join.build)) {
            return Ok(probe.clone());
        }
        let turned = |key: &JoinKey| {
            let (left, right) = (key_of(key, other(join.build)).clone(), key_of(key, join.build).clone());
            JoinKey { left, right, nulls_match: key.nulls_match }
        };
        let semi = Join { keys: join.keys.iter().map(turned).collect(), ..Join::new(JoinKind::Semi, Vec::new()) };
        let read = semi.keys.iter().flat_map(|key| key.right.columns()).collect();
        self.broadcast(semi, probe.clone(), read_here(built, built.partitions()).with_only(&read)).await
    }

    async fn join_partitions(&self, Roles { join, probe, build }: Roles, want: &Want) -> Result<Part> {
        let (rows, parts) = (rows_of(&join, probe.rows, build.rows), pair(join.build, probe, build));
        // A row that is padded with nulls is no longer where the padded side's keys would send it.
        let is_whole = |side: Side| is_copyable(join.kind, other(side));
        let sides = [Side::Left, Side::Right].into_iter().zip(&parts).filter(|(side, _)| is_whole(*side));
        let routes: Vec<Route> = sides.flat_map(|(_, part)| part.routes.clone()).collect();
        let places = parts[usize::from(join.build == Side::Left)].places.clone();
        let joined = self.on_each_partition(Node::Join(join), parts, Some(&want.needed)).await?;
        Ok(Part { rows, places, ..joined.routed_by(&routes) })
    }
}
